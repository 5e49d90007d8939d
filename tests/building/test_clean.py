"""`clean` keeps what is in use on any node, what envbuild did not make, and what any lock still needs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from envbuild.environment.marking import MARKS
from envbuild.system.dirlock import SILENCE_SECONDS
from tests.building.conftest import ROOT
from tests.support.cluster import (
    ENVBUILD,
    assert_shellcheck_passes,
    needs,
    on_grid_engine,
    on_slurm,
    succeeded,
    write,
)

OTHER_NODE = ("unshare", "--pid", "--fork", "--mount-proc")
VERSION = "python -c 'import alpha; print(alpha.version)'"
WAITS = f"echo ready; read -r _; {VERSION}"
LATE = "import alpha; print('ready', flush=True); input(); import alpha.late; print(alpha.late.version)"
JOBS = {
    "snippet": ("bash", f'set -eu; eval "$(envbuild snippet)"; wait; {WAITS}'),
    "snippet under sh": ("bash", f'set -o posix; eval "$(envbuild snippet)"; {WAITS}'),
    "sbatch": ("bash", f'envbuild sbatch -o job.sh >&2; exec bash job.sh bash -c "{WAITS}"'),
    "activate": ("bash", f'eval "$(envbuild activate)"; (envbuild_deactivate); {WAITS}'),
    "activate in zsh": ("zsh", f'eval "$(envbuild activate)"; {WAITS}'),
    "run": ("bash", f'envbuild run -- bash -c "{WAITS}"'),
    "bare python": ("bash", f'exec env/bin/python -c "{LATE}"'),
}


@contextlib.contextmanager
def started(project, shell, script):
    needs(shell)
    command = [shell, "-c", f"{ENVBUILD}\n{script}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.folder, start_new_session=True, **pipes) as job:
        assert job.stdout.readline() == "ready\n"
        yield job


def until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def marks(build):
    return sorted((build / MARKS).glob("*"))


@pytest.mark.parametrize("way", JOBS)
def test_another_node_keeps_a_jobs_build_until_the_job_ends(upgrading, namespaces, way):
    old = upgrading.env.resolve()
    with started(upgrading, *JOBS[way]) as job:
        upgrading.build()
        assert "using it" in upgrading.run("clean", under=OTHER_NODE).stderr
        assert job.communicate("\n")[0] == "1.0\n"
    until(lambda: not marks(old))
    upgrading.run("clean", under=OTHER_NODE)
    assert upgrading.leftovers() == []


def test_a_killed_job_loses_its_mark(upgrading):
    with started(upgrading, *JOBS["snippet"]) as job:
        assert len(marks(upgrading.env)) == 1
        os.killpg(job.pid, signal.SIGKILL)
    until(lambda: not marks(upgrading.env))
    with started(upgrading, *JOBS["bare python"]) as job:
        job.kill()
    upgrading.build()
    upgrading.run("clean")
    assert upgrading.leftovers() == []


@pytest.mark.parametrize(("umask", "mode"), [("027", 0o1770), ("077", 0o700)])
def test_a_group_that_may_read_a_build_may_mark_it(project, umask, mode):
    project.build(under=("sh", "-c", f'umask {umask}; exec "$@"', "sh"))
    assert (project.env / MARKS).stat().st_mode & 0o1777 == mode


def test_one_process_leaves_one_mark(upgrading):
    count = f"import os; print(len(os.listdir('env/{MARKS}')))"
    assert upgrading.run("run", "python", "-c", count).stdout == "1\n"


def test_a_python_that_outlives_its_launcher_keeps_the_build(upgrading, namespaces):
    write(upgrading.folder / "train.py", "open('up', 'w').close(); open('go').read()\n" + LATE)
    os.mkfifo(upgrading.folder / "go")
    launcher = """
import os, subprocess, sys, time
subprocess.Popen([sys.executable, 'train.py'])
while not os.path.exists('up'):
    time.sleep(0.05)
"""
    with started(upgrading, "bash", f'env/bin/python -c "{launcher}"; echo >go') as job:
        upgrading.build()
        said = upgrading.run("clean", under=OTHER_NODE).stderr
        assert job.communicate("\n")[0] == "1.0\n" and "using it" in said


def test_a_python_takes_away_the_marks_of_its_killed_workers_and_no_others(upgrading):
    write(upgrading.env / MARKS / "python++4194999+other+node9")
    worker = "import os; os.kill(os.getpid(), 9)"
    with started(upgrading, *JOBS["bare python"]) as job:
        others = marks(upgrading.env)
        upgrading.python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {worker!r}])")
        assert marks(upgrading.env) == others and len(others) == 2
        job.kill()


def test_a_program_that_try_stops_leaves_no_mark(upgrading):
    said = upgrading.run(
        "try", "--seconds", "2", "--", "python", "-c", "import time; print('up'); time.sleep(60)"
    )
    assert "up" in said.stdout.splitlines() and marks(upgrading.env) == []


def test_a_shell_that_leaves_the_environment_lets_go_of_it(upgrading):
    with started(upgrading, "bash", f'eval "$(envbuild activate)"; envbuild_deactivate; {WAITS}') as job:
        assert marks(upgrading.env) == []
        job.kill()


@pytest.mark.parametrize(
    ("name", "seconds", "kept"),
    [
        ("shell++7+other+node9", 0, True),
        ("shell++7+other+node9", SILENCE_SECONDS, False),
        ("shell+12+7+other+node9", SILENCE_SECONDS, True),  # it may be suspended, and no scheduler answers
        ("python++7+other+node9", 86400, True),
        ("slurm+12+++far", 86400, True),
        ("slurm+12+++far", 31 * 86400, False),
    ],
)
def test_the_mark_of_a_node_that_says_no_more(upgrading, name, seconds, kept):
    os.utime(write(upgrading.env / MARKS / name), (time.time() - seconds,) * 2)
    upgrading.build()
    upgrading.run("clean")
    assert bool(upgrading.leftovers()) == kept


@pytest.mark.parametrize(
    "job", ["bash job.sh bash wait.sh", "env/bin/python -c 'import os; os.system(\"bash wait.sh\")'"]
)
def test_slurm_says_when_a_mark_has_expired(upgrading, job):
    write(upgrading.folder / "wait.sh", "touch ready; sleep 600")
    write(upgrading.folder / "outer.sh", f"#!/bin/bash\n{job}")
    clean = f"{' '.join(OTHER_NODE)} {sys.executable} -m envbuild clean"
    script = f"""
        envbuild sbatch -o job.sh >&2 && job=$(sbatch --parsable outer.sh) || exit
        until [[ -e ready ]]; do sleep 0.1; done
        rm env; ln -s .env.20990101-000000-0000 env
        {clean} 2>&1
        scancel --signal=KILL --full "$job"; scancel "$job"
        while [[ $(squeue -h) ]]; do sleep 0.2; done
        {clean}
    """
    said = succeeded(on_slurm(script, upgrading.folder, {"PYTHONPATH": ROOT}))
    assert "of the cluster testbed is using it" in said and upgrading.leftovers() == []
    assert_shellcheck_passes(upgrading.folder / "job.sh")


def test_grid_engine_knows_a_job_that_is_silent(upgrading):
    old = upgrading.env.resolve()
    upgrading.build()
    script = f"""
        job=$(qsub -terse -h -b y true) || exit
        touch -d yesterday "{old}/{MARKS}/shell+$job+7+other+node9"
        envbuild clean 2>&1
        qdel "$job"; drain
        envbuild clean
    """
    assert "on node9 is using it" in succeeded(on_grid_engine(script, upgrading.folder))
    assert upgrading.leftovers() == []


def test_files_that_no_build_put_there_are_named_and_kept(upgrading):
    old = upgrading.env.resolve()
    upgrading.version()  # it writes bytecode
    edited = str((upgrading.site / "alpha/late.py").relative_to(upgrading.env))
    mine = {"results.txt": "42", "runs/1/weights": "w", edited: "version = '1.1'\n"}  # of the same size
    for name, text in mine.items():
        write(old / name, text)
    write(upgrading.site / "alpha/__pycache__/kernel.nbi")
    write(old / "var/cache/fontconfig/index")
    named = f"results.txt, runs/, {edited}."
    assert named in upgrading.build().stderr
    assert named in upgrading.run("clean", "--dry-run").stderr and (old / "bin/python").exists()
    cleaned = upgrading.run("clean")
    assert named in cleaned.stderr and f"Removed {old}, but for the saved files\n" in cleaned.stdout
    upgrading.build("--force")
    assert str(old / "results.txt") in upgrading.run("clean", "--all", "--json").json["saved"]
    assert {str(path.relative_to(old)): path.read_text() for path in old.rglob("*") if path.is_file()} == mine
    assert upgrading.leftovers() == [old]


def test_an_edit_to_a_conda_packages_file_is_kept_though_the_size_is_the_same(upgrading):
    old = upgrading.env.resolve()
    (old / "share/tool.txt").unlink()  # as an editor does
    write(old / "share/tool.txt", "my words")
    for path in (old / "pyvenv.cfg", upgrading.site.resolve() / "alpha/late.py"):
        path.touch()  # against a purge
    upgrading.build()
    assert upgrading.run("clean", "--json").json["saved"] == [str(old / "share/tool.txt")]


def test_a_script_that_conda_wrote_is_not_judged_by_its_packages_stale_record(project):
    files = {
        "site-packages/kit-1.dist-info/RECORD": f"../../../bin/kit,sha256={'A' * 43},9\n",
        "info/link.json": '{"noarch": {"type": "python", "entry_points": ["kit = kit:main"]}, '
        '"package_metadata_version": 1}',
    }
    project.change(conda=(*project.conda, project.mirror.add_conda("kit", "1", files=files, subdir="noarch")))
    project.build()
    old = project.env.resolve()
    subprocess.run(["touch", "-c", "-d", "2099-01-01", old / "bin/kit"], check=True)
    assert (old / "bin/kit").exists()
    project.build("--force")
    assert project.run("clean", "--json").json["saved"] == [] and not old.exists()


def test_an_edit_is_kept_after_every_file_was_touched_against_a_purge(upgrading):
    old = upgrading.env.resolve()
    edited = write(upgrading.site.resolve() / "alpha/late.py", "version = '1.1'\n")
    subprocess.run(["find", old, "-exec", "touch", "-h", "-d", "2099-01-01", "{}", "+"], check=True)
    upgrading.build()
    assert upgrading.run("clean", "--json").json["saved"] == [str(edited)]


def test_a_folder_of_the_users_stays_whole(upgrading):
    needs("git")
    checkout = upgrading.env.resolve() / "src/mine"  # where `pip install -e git+...` puts one
    cached = write(checkout / ".cache/features")
    git = "git -c user.name=a -c user.email=a@example.org"
    subprocess.run(f"git init -q; git add .; {git} commit -qm work; git gc -q", shell=True, cwd=checkout)
    upgrading.build()
    upgrading.run("clean")
    log = subprocess.run(["git", "--git-dir=.git", "log", "--format=%s"], cwd=checkout, capture_output=True)
    assert (log.stdout, cached.exists()) == (b"work\n", True), log.stderr


def test_what_cannot_be_removed_is_no_success(upgrading, namespaces):
    old = upgrading.env.resolve()
    upgrading.build()
    read_only = ("unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', old / "bin")
    assert "Could not remove" in upgrading.run("clean", "--json", under=read_only, code=3).json["error"]
    upgrading.run("clean")
    assert upgrading.leftovers() == []


@pytest.mark.parametrize("command", ["fetch", "build --no-check --prefix ../theirs/env"])
def test_another_projects_downloads_stay_while_its_lock_needs_them(project, tmp_path, command):
    def wheels():
        return sorted(path.name.split("-")[1] for path in project.cache.glob("archives/*/alpha-*"))

    theirs = write(tmp_path / "theirs/envbuild.lock")
    shutil.copy(project.folder / "envbuild.lock", theirs)
    project.run(*command.split(), "--lock", theirs)
    project.build()
    project.relock("2.0")
    project.build()
    project.run("clean")
    assert wheels() == ["1.0", "2.0"]

    theirs.rename(tmp_path / "moved.lock")
    said = project.run("clean").stderr
    assert wheels() == ["1.0", "2.0"] and (str(theirs) in said) == (command == "fetch")

    shutil.copy(project.folder / "envbuild.lock", theirs)
    project.run("clean")
    assert wheels() == (["2.0"] if command == "fetch" else ["1.0", "2.0"])  # their environment is of 1.0


def test_a_download_that_this_project_gives_up_stays_for_one_that_only_built_it(project, tmp_path):
    theirs = write(tmp_path / "theirs/envbuild.lock")
    shutil.copy(project.folder / "envbuild.lock", theirs)
    project.run("fetch")
    project.build("--lock", theirs, "--prefix", theirs.with_name("env"))
    project.relock("2.0")
    project.run("clean")
    assert list(project.cache.glob("archives/*/alpha-1.0-*"))


def test_downloads_from_before_the_cache_knew_its_locks_stay(upgrading):
    shutil.rmtree(upgrading.cache / "claims", ignore_errors=True)
    upgrading.build()
    upgrading.run("clean")
    assert len(list(upgrading.cache.glob("archives/*/alpha-*"))) == 2
