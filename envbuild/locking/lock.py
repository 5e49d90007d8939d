"""The entry point of locking: open both solvers, search the plans, and gather the warnings."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envbuild.errors import InputError
from envbuild.lockfile.schema import Lock
from envbuild.locking.attempt import NeedsTorch
from envbuild.locking.context import LockContext
from envbuild.locking.fit import lock_for_the_code
from envbuild.locking.order import age_warnings, keeps_jax, ordered_plans
from envbuild.locking.outcome import Locked, Unlockable
from envbuild.locking.report import passed_over, unlockable
from envbuild.locking.search import (
    Search,
)
from envbuild.locking.solvers.pip import PipSolver
from envbuild.locking.venv import on_usable_pythons, with_python_explained
from envbuild.matrix.load import load_package_facts
from envbuild.matrix.lookup import Matrix
from envbuild.model.package import canonical
from envbuild.model.plan import Request
from envbuild.model.progress import Progress, silent
from envbuild.model.site import SiteLibrary
from envbuild.model.spelling import did_you_mean
from envbuild.model.target import Node
from envbuild.network.mirrors import in_process, load_mirrors
from envbuild.system.files import cache_folder
from envbuild.system.process import in_background
from envbuild.system.storage import lockable

if TYPE_CHECKING:
    from envbuild.locking.solvers.conda import CondaSolver


def make_lock(
    request: Request,
    node: Node,
    matrix: Matrix,
    *,
    offers: Sequence[SiteLibrary] | None = None,
    previous: Lock | None = None,
    upgrade_packages: Sequence[str] = (),
    afresh: bool = False,
    base: Path = Path(),
    progress: Progress = silent,
) -> Locked | Unlockable:
    """Lock the best plan that the mirrors can supply.

    What `previous` holds is kept wherever it can be, apart from `upgrade_packages`. `base` is the lock's
    folder, where the request's relative paths start. With `afresh`, no kept copy of conda's index is used.
    """
    upgrade = _checked_upgrades(upgrade_packages, previous)
    mirrors, facts = load_mirrors(base=base, conda=not request.venv), load_package_facts()
    mirrors.require_index()
    with _solver_cache() as cache, in_process(mirrors):
        pip = PipSolver(mirrors, cache / "uv")
        context = LockContext(
            request, node, matrix, facts, offers, None, pip, base, progress, previous, upgrade
        )
        if request.venv:
            return with_python_explained(context, lock_for_the_code(context, _lock_with_needed_torch))
        return _lock_with_conda(context, cache / "conda", afresh=afresh)


def _lock_with_conda(context: LockContext, cache: Path, *, afresh: bool) -> Locked | Unlockable:
    """A "no" never rests on a kept index, since the user may just have had the mirror mended."""
    with in_background(lambda: _open_channel(context, cache, afresh=afresh)) as conda:
        result = lock_for_the_code(replace(context, conda=conda), _lock_with_needed_torch)
    if isinstance(result, Unlockable) and not conda.exception() and conda.result().refused_on_kept_index:
        return _lock_with_conda(context, cache, afresh=True)
    return result


def _open_channel(context: LockContext, cache: Path, *, afresh: bool) -> "CondaSolver":
    """Runs in the background, so that importing rattler and reading the channel overlap uv's first run."""
    from envbuild.locking.solvers.conda import CondaSolver

    mirrors, node, matrix = context.pip.mirrors, context.node, context.matrix
    branch = matrix.driver_branch(node.forward_compat or node.driver or "")
    glibc = node.glibc or matrix.defaults.glibc
    solver = CondaSolver(
        mirrors, cache, arch=node.arch or "x86_64", glibc=glibc, cuda=branch.cuda if branch else "0"
    )
    solver.load(afresh=afresh)
    return solver


def _lock_with_needed_torch(context: LockContext) -> Locked | Unlockable:
    """Search, and search again whenever one of the user's packages turns out to need torch.

    torch must share JAX's CUDA, so the resolver has to choose it. Only the request that is planned for
    grows: the lock keeps the user's own.
    """
    planned, notes = context.request, []
    while True:
        try:
            result = _search(context, planned)
        except NeedsTorch as need:
            planned = replace(planned, packages=(*planned.packages, *need.names))
            notes.append(f"{' and '.join(need.names)} joins the stack, for {', '.join(need.owners)}")
            continue
        if isinstance(result, Locked):
            return replace(result, warnings=(*notes, *result.warnings))
        if not notes:
            return result
        advice = [] if context.node.cpu else ["A CPU build may fit: --with torch-cpu."]
        if planned.venv:
            advice = ["More builds of torch are to be had with --source pytorch, or with --conda."]
        return replace(result, reasons=(*notes, *result.reasons, *advice))


def _search(context: LockContext, planned: Request) -> Locked | Unlockable:
    # A rehearsal only fills the wait for the conda channel.
    search = Search(context, rehearsed=context.conda is None or context.conda.done())
    plans = ordered_plans(context, planned)
    if planned.venv:
        plans = on_usable_pythons(context, plans)
    locked = search.first(plans)
    if locked is None:
        return unlockable(search)
    kept = (
        keeps_jax(context)
        and context.previous is not None
        and context.previous.stack.jax == locked.lock.stack.jax
    )
    warnings = (
        *passed_over(locked, search.failures),
        *age_warnings(context, planned, locked),
        *locked.warnings,
        *filter(None, [context.pip.mirrors.passed_over_channels()]),
    )
    return replace(locked, warnings=warnings, kept=kept)


def _checked_upgrades(names: Sequence[str], previous: Lock | None) -> frozenset[str]:
    """The names in canonical form. A mistyped one is refused, since it would silently upgrade nothing."""
    wanted = frozenset(map(canonical, names))
    if previous is not None:
        facts = load_package_facts()
        locked = {"python", *(canonical(package.name) for package in previous.packages())}
        locked |= {name for file in previous.conda for name in facts.pypi_names(file.name)}
        if unknown := sorted(wanted - locked):
            raise InputError(
                f"The lock has no package called {unknown[0]!r} to upgrade.",
                f"{did_you_mean(unknown[0], locked)}Give a bare name; `envbuild add` takes new packages.",
            )
    return wanted


@contextlib.contextmanager
def _solver_cache() -> Iterator[Path]:
    """Both solvers lock files in their caches. Where that cannot be done, they get a temporary one."""
    folder = cache_folder() / "solve"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK) and lockable(folder):
        yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="envbuild-cache-") as temporary:
            yield Path(temporary)
