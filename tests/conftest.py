import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.toy_matrix import TOY

ROOT = Path(__file__).resolve().parent.parent
NO_SLURM = ROOT / "tests" / "support" / "no-slurm"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_user_settings(monkeypatch):
    for name in ("ENVBUILD_SITE", "ENVBUILD_OVERLAY", "ENVBUILD_ALLOW_CPU"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ENVBUILD_DEBUG", "1")  # a crash must not pass for exit 3
    # Off a test cluster, the real sinfo would look for a controller on the network.
    monkeypatch.setenv("PATH", f"{NO_SLURM}:{os.environ['PATH']}")


@pytest.fixture(scope="module")
def real_caches(tmp_path_factory):
    """Caches for one file's real packages. A whole run would leave over 44 GB in the developer's own."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ENVBUILD_CACHE", "UV_CACHE_DIR", "CONDA_PKGS_DIRS"):
            patch.setenv(name, str(folder / name))
        yield folder
    shutil.rmtree(folder)


@pytest.fixture
def emptied_cache(real_caches):
    """Each test's stack is several gigabytes that the next has little use for."""
    yield
    shutil.rmtree(real_caches / "ENVBUILD_CACHE", ignore_errors=True)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("full"):
            item.fixturenames = ["emptied_cache", *item.fixturenames]


@pytest.fixture
def envbuild(tmp_path):
    """Run the real command line in `tmp_path`. With --json, the result has `.json`."""

    def run(*words, env=None, stdin=None, cwd=tmp_path):
        result = subprocess.run(
            [sys.executable, "-m", "envbuild", *map(str, words)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert "envbuild/cli/main.py" not in result.stderr, result.stderr
        if "--json" in words:
            result.json = json.loads(result.stdout)
        return result

    return run


@pytest.fixture
def toy(tmp_path):
    """A copy of the toy matrix, to change freely."""
    return shutil.copytree(TOY, tmp_path / "toy")


@pytest.fixture
def edit(toy):
    """Replace a text once in the toy matrix's releases."""

    def replace(old, new):
        path = toy / "releases.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    return replace
