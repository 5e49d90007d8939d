"""Run every benchmark, one at a time. Each prints a Markdown table for docs/benchmarks.md."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CACHES = ("ENVBUILD_CACHE", "UV_CACHE_DIR", "CONDA_PKGS_DIRS")
NAMES = (
    "resolve",
    "everyday",
    "matrix",
    "project",
    "readers",
    "lock",
    "build",
    "preflight",
    "cluster",
    "doctor",
    "first_try",
    "scan",
    "programs",
)

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed envbuild has its bytecode
    failed = []
    for name in sys.argv[1:] or NAMES:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="envbuild-bench-") as folder:  # tens of gigabytes, for some
            environ = os.environ | {cache: f"{folder}/{cache}" for cache in CACHES}
            script = Path(__file__).with_name(f"{name}.py")
            if subprocess.run([sys.executable, script], env=environ).returncode:
                failed.append(name)
    sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
