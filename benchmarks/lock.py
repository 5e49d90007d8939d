"""A full lock, beside the best that an expert could do with the pins already known.

    python benchmarks/lock.py [--rounds N] [--conda-lock EXE] [JOB...]

The peers are micromamba's solve followed by uv's, and conda-lock on the same conda and pip packages. Runs are
interleaved. Cold: each tool starts with an empty cache. Warm: with the cache that its cold run left.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from uv import find_uv_bin

from envbuild.lockfile.files import read_lock
from envbuild.matrix.load import load_matrix
from envbuild.network.mirrors import load_mirrors, uv_environment
from envbuild.resolver.problem import other_packages
from envbuild.resolver.select import plans

LARGE = """torch flax optax jupyter pandas matplotlib seaborn scikit-learn scikit-image xarray dask[complete]
zarr h5py datasets transformers wandb mlflow tensorboard hydra-core pytest sphinx plotly streamlit"""
JOBS = {
    "B": ("510.47.03", "V100", ["torch"]),
    "C": ("535.104.05", "A100", ["torch", "flax", "optax"]),
    "D": ("550.90.07", "V100", []),
    "large": ("535.104.05", "A100", LARGE.split()),
}


def envbuild_commands(job):
    driver, gpu, packages = JOBS[job]
    target = ["--driver", driver, "--gpu", gpu, "--glibc", "2.28", "--arch", "x86_64"]
    return [[sys.executable, "-m", "envbuild", "resolve", *target, *(f"--with={name}" for name in packages)]]


def known_pins(lock):
    """The conda specs, pip requirements and overrides of the plan that envbuild ended on."""
    matrix = load_matrix()
    wanted = (lock.stack.jax, lock.stack.torch, lock.stack.cuda)
    plan = next(
        plan
        for plan in plans(lock.request, lock.node, matrix)
        if tuple(map(plan.stack.versions.get, ("jax", "torch", "cuda"))) == wanted
    )
    versions = {package.name: package.version for package in lock.packages()}
    conda = [f"python={lock.stack.python}", "pip"]
    conda += [f"{n.name}={versions[n.name]}={n.build or '*'}" for n in plan.needs if n.origin == "conda"]
    pip = [f"{need.name}=={versions[need.name]}" for need in plan.needs if need.origin != "conda"]
    pip += [need.name + need.spec for need in plan.constraints if need.name in versions]
    pip += other_packages(lock.request, matrix)
    overrides = [need.name + need.spec for need in plan.needs if need.overrides]
    return conda, pip, overrides, matrix.driver_branch(lock.node.driver).cuda


def peer_commands(lock, folder, conda_lock):
    conda, pip, overrides, cuda = known_pins(lock)
    channel, micromamba = load_mirrors().channel_url(), shutil.which("micromamba")
    (folder / "wanted.in").write_text("\n".join(pip))
    (folder / "overrides.in").write_text("\n".join(overrides))
    solve = [
        "env",
        f"CONDA_OVERRIDE_CUDA={cuda}",
        "CONDA_OVERRIDE_GLIBC=2.28",
        micromamba,
        "create",
        "--dry-run",
    ]
    solve += ["--json", "--name=bench", "--override-channels", f"--channel={channel}", *conda]
    compile_ = [find_uv_bin(), "pip", "compile", folder / "wanted.in", "--format=pylock.toml"]
    compile_ += [f"--python={sys.executable}", f"--python-version={lock.stack.python}"]
    compile_ += ["--overrides", folder / "overrides.in"]
    peers = {"micromamba + uv": [solve, [*compile_, "--python-platform=x86_64-manylinux_2_28"]]}
    if conda_lock:
        files = {
            "environment.yml": {"channels": [channel], "dependencies": [*conda, {"pip": pip}]},
            "virtual.yml": {
                "subdirs": {
                    "linux-64": {
                        "packages": {"__cuda": cuda, "__glibc": "2.28", "__unix": "0", "__linux": "3.10"}
                    }
                }
            },
            "names.json": {
                "torch": {
                    "conda_name": "pytorch",
                    "pypi_name": "torch",
                    "import_name": "torch",
                    "mapping_source": "static",
                }
            },
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        command = [
            conda_lock,
            "lock",
            "--conda",
            micromamba,
            "-p",
            "linux-64",
            "-f",
            folder / "environment.yml",
        ]
        command += ["--virtual-package-spec", folder / "virtual.yml"]
        peers["conda-lock"] = [[*command, "--pypi_to_conda_lookup_file", (folder / "names.json").as_uri()]]
    return peers


def measure(commands, cache, work):
    """Seconds, CPU seconds and the largest process's megabytes; None if a command fails."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    folders = ("ENVBUILD_CACHE", "UV_CACHE_DIR", "MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS", "XDG_CACHE_HOME")
    environ = uv_environment(load_mirrors()) | {name: str(cache / name.lower()) for name in folders}
    start, cpu, memory = time.perf_counter(), 0.0, 0
    for command in commands:
        with tempfile.TemporaryFile("w+") as log:
            child = subprocess.Popen(command, cwd=work, env=environ, stdout=subprocess.DEVNULL, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                log.seek(0)
                print(f"{Path(command[0]).name} failed: {log.read()[-600:]}", file=sys.stderr)
                return None
        cpu, memory = cpu + usage.ru_utime + usage.ru_stime, max(memory, usage.ru_maxrss)
    return time.perf_counter() - start, cpu, memory / 1024


def compare(job, folder, rounds, conda_lock):
    work, tools = folder / "work", {"envbuild": envbuild_commands(job)}
    if measure(tools["envbuild"], folder / "cache", work) is None:
        raise SystemExit(f"Job {job} does not lock.")
    lock = read_lock(work / "envbuild.lock")
    tools |= peer_commands(lock, folder, conda_lock if job != "large" else None)
    runs = {(state, tool): [] for state in ("cold", "warm") for tool in tools}
    for _ in range(rounds):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        for (_, tool), results in runs.items():
            results.append(measure(tools[tool], folder / "cache" / tool.split()[0], work))
    for (state, tool), results in runs.items():
        start = f"| {job} ({len(lock.packages())}) | {state} | {tool} |"
        if None in results or None in runs[state, "envbuild"]:
            if tool != "conda-lock":  # it finds no jaxlib for some jobs, which is its result
                raise SystemExit(f"{tool} failed on job {job}, so there is nothing to compare.")
            print(f"{start} failed | | | |")
            continue
        wall, cpu, memory = map(statistics.median, zip(*results, strict=True))
        own = statistics.median(result[0] for result in runs[state, "envbuild"])
        print(f"{start} {wall:.2f} | {cpu:.2f} | {memory:.0f} | {own / wall:.2f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--conda-lock", default=shutil.which("conda-lock"))
    args = parser.parse_args()
    if not shutil.which("micromamba"):
        raise SystemExit("This benchmark needs micromamba on PATH.")
    print("| Job (packages) | Cache | Tool | Seconds | CPU seconds | Peak MB | envbuild / this |")
    print("|---|---|---|---|---|---|---|")
    for job in args.jobs:
        with tempfile.TemporaryDirectory(prefix="envbuild-bench-") as folder:
            compare(job, Path(folder), args.rounds, args.conda_lock)


if __name__ == "__main__":
    main()
