"""Against the real indexes. The first run downloads about 6 GB, in pieces that are not kept."""

import re
import shutil

import pytest

from envbuild.matrix.load import matrix_folder, read_tables
from envbuild.matrix.rows import RANGES, label, releases, row_of
from envbuild.model.versions import version_key

pytestmark = pytest.mark.full


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(matrix_folder(), tmp_path / "matrices")


def wrong_rows(result):
    """A release since the last refresh is news, and a fuller conda mirror's too.

    Nor is it wrong that a mirror lacks a conda build which the matrix knows only from its recipe.
    """
    tables = read_tables(matrix_folder())
    from_recipes = {
        (label("torch_build", row | {"torch": version}), "")
        for row in tables["torch_build"]
        if row["origin"] == "conda" and "platforms" in row.get("unconfirmed", ())
        for version in releases(tables, "torch_build", row)
    }
    found = result.json["differences"]
    return {
        (one["row"], one["field"])
        for one in found
        if one["matrix"] and one["field"] not in ("conda", "companions")
    } - from_recipes


def test_the_audit_finds_only_what_is_planted(envbuild, copy):
    assert wrong_rows(envbuild("matrix", "audit", "--json")) == set()
    path = copy / "jax-builds.toml"
    path.write_text(path.read_text().replace('cudnn = "9.10.2"', 'cudnn = "9.10.1"'))
    planted = wrong_rows(envbuild("matrix", "audit", "--folder", copy, "--json"))
    assert ("jax_build 0.11.2 cuda 12 pypi", "built") in planted and {field for _, field in planted} == {
        "built"
    }


def test_a_real_plugin_fails_on_a_driver_that_lacks_what_it_asks_for(envbuild, copy):
    """It builds the release for two CUDA majors, which downloads about 6 GB."""
    for path in copy.glob("known-bad*.toml"):
        path.unlink()
    done = envbuild("matrix", "audit", "--drivers", "0.8.1", "--folder", copy, "--json")
    multicast = ["CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED"]
    fault = {"jax": "0.8.1", "cuda": 12, "branches": [525], "step": "start", "calls": multicast}
    assert (done.returncode, done.json["silent_faults"]) == (1, [fault])
    assert [result["starts_from"] for result in done.json["results"]] == [530, 580]


def test_refresh_restores_the_newest_jax_and_torch(envbuild, copy):
    before = read_tables(copy)
    newest = {
        table: max((row["version"] for row in before[table]), key=version_key) for table in ("jax", "torch")
    }
    for table, files in (("jax", ("jax", "jax-builds")), ("torch", ("torch", "torch-pypi", "torch-index"))):
        version = re.escape(newest[table])
        for path in (copy / f"{name}.toml" for name in files):
            rows = path.read_text().split("\n\n")
            named = re.compile(rf'^(version|jaxlib|torch) = "(==|[^"]*<=)?{version}"', re.MULTILINE)
            path.write_text("\n\n".join(row for row in rows if not named.search(row)))
    assert row_of(read_tables(copy), "jax", {"version": newest["jax"]}) is None

    assert envbuild("matrix", "refresh", "--folder", copy).returncode == 0
    after = read_tables(copy)
    for table in ("jax", "torch", *RANGES):
        key = RANGES.get(table)
        for row in (row for row in before[table] if row.get("origin", "pypi") == "pypi"):
            for version in releases(before, table, row) if key else [None]:
                restored = row_of(after, table, row | ({key: f"=={version}"} if key else {}))
                assert {**restored, "source": "", key: ""} == {**row, "source": "", key: ""}
