"""Exit 0 means done and checked, and an unchecked environment says so wherever it is used."""

import platform

import numpy
import pytest

from envbuild.environment.marking import MARKS
from envbuild.model.plan import Summary
from envbuild.model.target import Node
from tests.building.conftest import PYTHON
from tests.preflight.toy import jax_wheels

CAPPED = ("sh", "-c", 'ulimit -v 3000000; exec "$@"', "sh")
# As the real one, this JAX needs more address space than the cap allows.
HUNGRY_JAX = """
import mmap, jax.numpy
mmap.mmap(-1, 4 << 30, prot=mmap.PROT_READ).close()
__version__ = "0.4.30"
jit = lambda function: function
"""


@pytest.fixture
def hungry(project):
    """A CPU lock that passes its checks, unless memory is capped."""
    wheels = []
    for name, (version, files) in jax_wheels().items():
        if name not in ("jax", "jaxlib"):
            continue
        texts = {path: data.decode() for path, data in files.items()}
        if name == "jax":
            texts["jax/__init__.py"] += HUNGRY_JAX
            texts["jax/numpy.py"] = "from numpy import *"
            texts["suite.pth"] = f"{numpy.__path__[0]}/..\n"
        wheels.append(project.mirror.add_wheel(name, version, files=texts))
    project.change(
        node=Node(glibc="2.99", arch=platform.machine(), cpu=True),
        stack=Summary(PYTHON, "0.4.30", "0.4.30", None, None, None, None, None),
        pip=tuple(wheels),
    )
    return project


def test_a_check_that_a_limit_stops_exits_3_and_a_later_build_only_checks(hungry):
    stopped = hungry.run("build", "--json", under=CAPPED, code=3).json
    assert (stopped["status"], stopped["preflighted"]) == ("error", False)
    assert "in a job" in hungry.run("build", under=CAPPED, code=3).stdout
    assert "is unchecked" in hungry.run("run", "true").stderr
    checked = hungry.run("build", "--json").json
    assert (checked["status"], checked["folder"], checked["preflighted"]) == (
        "unchanged",
        stopped["folder"],
        True,
    )
    assert "unchecked" not in hungry.run("run", "true").stderr


@pytest.mark.parametrize("error", ["MemoryError()", """RuntimeError("can't start new thread")"""])
def test_a_limit_that_stops_envbuild_itself_during_the_check_keeps_the_build(project, error):
    """No real cap lets the install through and then surely stops the check, so the error is put in."""
    program = f"""
import sys, envbuild.building.check, envbuild.cli.main
def stopped(*_): raise {error}
envbuild.building.check._all_checks = stopped
sys.exit(envbuild.cli.main.main())
"""
    assert "stopped its check" in project.run("build", program=("-c", program), code=3).stdout
    assert project.version() == "1.0"


def test_the_checks_leave_no_mark_that_would_keep_the_build_from_another_nodes_clean(hungry):
    hungry.run("build", under=CAPPED, code=3)
    assert not list((hungry.env / MARKS).iterdir())
    hungry.run("build")
    assert not list((hungry.env / MARKS).iterdir())


def test_each_command_that_uses_an_unchecked_environment_says_so(project):
    assert "Next, to check it: envbuild build --prefix other" in project.build("--prefix", "other").stdout
    for name, *rest in map(
        str.split, ("snippet", "activate", "sbatch true", "run true", "try true", "verify")
    ):
        _, said = project.start(name, "--prefix", "other", *rest).communicate(timeout=120)
        assert "other is unchecked" in said and "`envbuild build --prefix other`" in said, name
