"""What `make env` passes on. A recorder stands where .venv's envbuild would be."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def make(tmp_path):
    checkout = tmp_path / "my checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    shutil.copy(ROOT / "Makefile", checkout)
    (checkout / "scripts" / "bootstrap").write_text("#!/bin/sh\n")
    recorder = checkout / ".venv" / "bin" / "envbuild"
    recorder.parent.mkdir(parents=True)
    recorder.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    recorder.chmod(0o755)

    def run(*words, **variables):
        env = {"PATH": os.environ["PATH"], "HOME": "/home/user", **variables}
        result = subprocess.run(
            ["make", "env", *words], cwd=checkout, env=env, capture_output=True, text=True
        )
        result.calls = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
        return result

    run.checkout = checkout
    return run


def test_it_resolves_then_builds_and_ends_with_the_next_command(make):
    result = make("DRIVER=510.47", "GPU=Tesla V100", "WITH=torch jax>=0.4,<0.5")
    assert result.calls == [
        [
            "resolve",
            "--driver=510.47",
            "--gpu=Tesla V100",
            "--with=torch",
            "--with=jax>=0.4,<0.5",
            "-oenvbuild.lock",
        ],
        ["build", "--lock=envbuild.lock", "--prefix=env"],
    ]
    again = subprocess.run(["bash", "-c", result.stdout.splitlines()[-1]], capture_output=True, text=True)
    assert json.loads(again.stdout) == ["verify", "--prefix", str(make.checkout / "env")]


def test_a_cpu_lock_is_not_sent_to_verify(make):
    (make.checkout / "envbuild.lock").write_text(json.dumps({"node": {"cpu": True}}, indent=1))
    assert " run --prefix " in make().stdout.splitlines()[-1]


def test_exported_variables_do_not_count(make):
    (make.checkout / "envbuild.lock").touch()
    result = make(PREFIX="/usr/local", DRIVER="1", GPU="2", WITH="3", LOCK="4", MAKE_ENV_PREFIX="/usr")
    assert result.calls == [["build", "--lock=envbuild.lock", "--prefix=env"]]


def test_values_stay_text(make):
    odd = "a b'$(touch x)`touch x`;*"
    result = make("DRIVER=535", f"PREFIX={odd}", "LOCK=~/my.lock")
    assert result.calls[1] == ["build", "--lock=/home/user/my.lock", f"--prefix={odd}"]
    assert not (make.checkout / "x").exists()


def test_with_no_lock_it_says_how_to_get_one(make):
    result = make()
    assert (result.returncode, result.calls) == (2, [])
    assert "make env DRIVER=" in result.stderr
