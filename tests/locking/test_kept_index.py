"""conda's index is kept for a while only where the mirror gives no way to tell that it is unchanged."""

import os
import time

import pytest

from envbuild.lockfile.files import read_lock
from envbuild.locking.solvers.kept_index import LIFETIME_SECONDS


@pytest.fixture
def bare(site):
    """A mirror with no cache headers, which gained a release just after the first lock."""
    site.mirror.etags = False
    site.mirror.add_conda("tool", "1")
    assert tool(site) == "1"
    site.mirror.add_conda("tool", "2")
    site.mirror.requests.clear()
    return site


def tool(site, spec="tool"):
    return site.versions(conda_packages=(spec,))["tool"]


def cached(site, pattern):
    return list((site.mirror.root / "cache/solve/conda").glob(pattern))


def test_the_next_lock_asks_the_channel_nothing(bare):
    assert tool(bare) == "1"
    assert not [path for path in bare.mirror.requests if path.startswith("/conda-forge")]


@pytest.mark.parametrize("age", [LIFETIME_SECONDS + 1, -3600])
def test_an_old_copy_is_read_again_and_so_is_one_from_a_wrong_clock(bare, age):
    for note in cached(bare, "*.info.json"):
        os.utime(note, (time.time() - age,) * 2)
    assert tool(bare) == "2"


def test_a_refusal_never_rests_on_the_kept_copy(bare):
    assert tool(bare, "tool >=2") == "2"


def test_a_lost_copy_is_read_again(bare):
    for index in set(cached(bare, "*.json")) - set(cached(bare, "*.info.json")):
        index.unlink()
    assert tool(bare) == "2"


def test_a_mirror_with_cache_headers_is_asked_every_time(site):
    site.mirror.add_conda("tool", "1")
    assert tool(site) == "1"
    site.mirror.add_conda("tool", "2")
    assert tool(site) == "2"


def test_an_upgrade_reads_it_again(bare, envbuild):
    def locked(*flags):
        done = envbuild("resolve", *bare.flags, *flags)
        assert done.returncode == 0, done.stderr
        return {file.name: file.version for file in read_lock(bare.folder / "envbuild.lock").conda}["tool"]

    (bare.folder / "environment.yml").write_text("dependencies:\n  - conda-forge::tool\n")
    assert locked("-r", "environment.yml") == "1"
    assert locked("--upgrade") == "2"
