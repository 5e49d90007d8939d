"""A build, beside `micromamba create` and then `uv pip install` of the very same files.

    python benchmarks/build.py [--rounds N] [--no-check] [JOB or LOCK...]

The peers are told every file, so they solve nothing. Runs are interleaved, and the tools take turns to go
first. Cold: an empty cache. Warm: the cache that the cold run left, and a new prefix. It needs about 14 GB
under $TMPDIR.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from uv import find_uv_bin

from envbuild.lockfile.files import read_lock
from envbuild.network.mirrors import load_mirrors, uv_environment

LOCKS = Path(__file__).resolve().parent.parent / "lockfiles"
JOBS = {"B": "cuda11-jax-torch", "C": "cuda12-jax-torch-flax", "D": "cuda12-jax-v100"}
OURS, PEERS = "envbuild", "micromamba + uv"


def envbuild_commands(lock_path, prefix, flags=("--no-check",)):
    build = [sys.executable, "-m", "envbuild", "build", "--lock", lock_path, "--prefix", prefix]
    return [[*build, "--cache", prefix.with_name("cache"), *flags]]


def peer_commands(lock_path, prefix):
    lock, mirrors, folder = read_lock(lock_path), load_mirrors(), prefix.parent
    urls = "".join(f"{mirrors.conda_url(file)}#{file.md5}\n" for file in lock.conda)
    (folder / "explicit.txt").write_text(f"@EXPLICIT\n{urls}")
    pins = "".join(f"{file.name}=={file.version} --hash=sha256:{file.sha256}\n" for file in lock.pip)
    (folder / "pins.txt").write_text(pins)
    create = [
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--root-prefix",
        folder / "mamba",
        "--prefix",
        prefix,
    ]
    install = [find_uv_bin(), "pip", "install", "--no-deps", "--cache-dir", folder / "uv"]
    return [
        [*create, "--file", folder / "explicit.txt"],
        [*install, "--python", prefix / "bin" / "python", "-r", folder / "pins.txt"],
    ]


def measure(commands, folder):
    """Seconds and CPU seconds."""
    environ = uv_environment(load_mirrors()) | {"CONDA_PKGS_DIRS": str(folder / "mamba" / "pkgs")}
    os.sync()  # so that one run does not pay for the writes of the last
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    for command in commands:
        done = subprocess.run(command, env=environ, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{command[0]} failed: {(done.stdout + done.stderr)[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def one_round(tool, lock, check):
    commands = envbuild_commands if tool == OURS else peer_commands
    with tempfile.TemporaryDirectory(prefix="envbuild-bench-") as name:
        folder = Path(name)
        for state, prefix in (("cold", "a"), ("warm", "b"), ("warm", "c"), ("warm", "d")):
            yield state, measure(commands(lock, folder / prefix), folder)
        if tool == OURS:
            for _ in range(9):
                yield "a bare Python start", measure([[sys.executable, "-c", "pass"]], folder)
                yield "nothing to do", measure(commands(lock, folder / "d"), folder)
            if check:
                yield "preflight and CPU computation", measure(commands(lock, folder / "d", ()), folder)


def compare(job, rounds, check):
    lock = LOCKS / f"{JOBS[job]}.lock" if job in JOBS else Path(job).absolute()
    runs = defaultdict(lambda: defaultdict(list))
    for number in range(rounds):
        for tool in (OURS, PEERS)[:: -1 if number % 2 else 1]:
            for state, result in one_round(tool, lock, check):
                runs[state][tool].append(result)
    for state, tools in runs.items():
        medians = {tool: [*map(statistics.median, zip(*found, strict=True))] for tool, found in tools.items()}
        cells = [f"{wall:.3g} ({cpu:.3g})" for wall, cpu in medians.values()]
        if PEERS in medians:
            wall, cpu = (ours / theirs for ours, theirs in zip(medians[OURS], medians[PEERS], strict=True))
            cells.append(f"{wall:.2f}x ({cpu:.2f}x)")
        print(f"| {Path(job).stem} | {state} | {' | '.join([*cells, '', ''][:3])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--no-check", action="store_true", help="do not time preflight")
    args = parser.parse_args()
    if not shutil.which("micromamba"):
        raise SystemExit("This benchmark needs micromamba on PATH.")
    print(f"| Job | Work | {OURS}: seconds (CPU) | {PEERS} | Ratio |\n|---|---|---|---|---|")
    for job in args.jobs:
        compare(job, args.rounds, not args.no_check)


if __name__ == "__main__":
    main()
