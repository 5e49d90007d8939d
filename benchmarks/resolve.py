"""Time `resolve --no-lock` beside a bare Python start, and on a matrix ten times the size."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomlkit

from envbuild.matrix.load import matrix_folder, read_tables

JOBS = {
    "B": "--driver 510.47.03 --gpu V100 --with torch",
    "C": "--driver 535.104.05 --gpu A100 --with torch --with flax --with optax",
    "D": "--driver 550.90.07 --gpu V100",
    "B, no GPU named": "--driver 510.47 --with torch",
}
RESOLVE = [str(Path(sys.executable).with_name("envbuild")), "resolve", "--no-lock", "--json"]
LIBRARIES = "argparse, hashlib, json, msgspec, packaging.specifiers, pathlib, tomllib, webencodings"
IN_FOLDER = (
    "import sys, pathlib, envbuild.matrix.load as m; folder = pathlib.Path(sys.argv.pop(1));"
    "m.matrix_folder = lambda: folder; from envbuild.cli.main import main; sys.exit(main())"
)


def measure(commands, runs):
    """Median seconds and peak megabytes of each command, taking turns. The first round fills the caches."""
    seconds, peak = {name: [] for name in commands}, {}
    for _ in range(runs + 1):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
            seconds[name].append(time.perf_counter() - start)
    for name, command in commands.items():
        peak[name] = peak_megabytes(command)
    return {name: (statistics.median(seconds[name][1:]), peak[name]) for name in commands}


def peak_megabytes(command):
    """Through a small parent, since a child starts with its parent's peak."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-S", "-c", parent, *command])) / 1024


def later(value, era):
    """A version of JAX or torch, or a range of them, moved `era` hundreds up."""
    return re.sub(r"(?<![\d.])\d+", lambda major: str(int(major[0]) + 100 * era), value)


def copy_of(row, era):
    """The row for a later era, whose files need a glibc that no node has."""
    moved = {key: later(row[key], era) for key in ("version", "jaxlib", "min_jaxlib", "torch") if key in row}
    if "platforms" in row:
        moved["platforms"] = dict.fromkeys(row["platforms"], "2.99")
    for key in {"jaxlib", "torch"} & moved.keys() if "platforms" in row else ():
        moved[key] += f",>={100 * era},<{100 * era + 100}"
    if "when" in row:
        moved["when"] = {**row["when"], "jax": f"=={100 * era}.*"}
    return {**row, **moved}


def tenfold(folder):
    """Ten times the releases, builds and known-bad rows. The worst case: each new one must be refused."""
    tables = read_tables(matrix_folder())
    for name in ("jax", "jax_build", "torch", "torch_build", "library_release", "known_bad", "bound"):
        tables[name] += [copy_of(row, era) for row in tables[name] for era in range(1, 10)]
    for data in filter(Path.is_dir, matrix_folder().iterdir()):
        (folder / data.name).symlink_to(data)
    (folder / "all.toml").write_text(tomlkit.dumps({"format": 1, **json.loads(json.dumps(tables))}))


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ENVBUILD_CACHE"] = str(Path(folder, "cache"))
        tenfold(Path(folder))
        commands = {"A bare Python start": [sys.executable, "-c", "pass"]}
        commands["Importing only its libraries"] = [sys.executable, "-c", f"import {LIBRARIES}"]
        commands |= {f"Job {job}": [*RESOLVE, *flags.split()] for job, flags in JOBS.items()}
        larger = [sys.executable, "-c", IN_FOLDER, folder, *RESOLVE[1:]]
        tens = {f"Job {job}, ten times the matrix": [*larger, *JOBS[job].split()] for job in "BD"}
        results = measure(commands | tens, 11)
    bare = results["A bare Python start"][0]
    print("| `resolve --no-lock` | Seconds | Times a bare start | Peak MB |\n|---|---|---|---|")
    for name, (seconds, megabytes) in results.items():
        print(f"| {name} | {seconds:.3f} | {seconds / bare:.1f} | {megabytes:.0f} |")
    for job in "BD":
        growth = results[f"Job {job}, ten times the matrix"][0] / results[f"Job {job}"][0]
        print(f"\nTen times the matrix takes job {job} {growth:.1f} times as long.")


if __name__ == "__main__":
    main()
