"""What each solver is asked, for one plan and one Python."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from envbuild.environment.pythons import LocalPython, local_python
from envbuild.lockfile.contents import WheelPlatform, distributions
from envbuild.lockfile.schema import PROJECT_INDEX, PROJECT_LINKS, CondaFile
from envbuild.locking.authors import unweighed
from envbuild.locking.context import LockContext, early_wheel_platform, wheel_platform
from envbuild.locking.direct import direct_lines
from envbuild.locking.solvers.opt_in import OptInFiles
from envbuild.locking.solvers.uv import PipProblem, Stub
from envbuild.model.package import Stack, canonical
from envbuild.model.plan import Need, Plan
from envbuild.model.target import COMPAT_PACKAGE
from envbuild.model.versions import matches, numbers
from envbuild.resolver.libraries import SEPARATE
from envbuild.resolver.problem import COMPANIONS, objections_to, other_packages, with_versions

_OTHER_ACCELERATORS = ("libtpu", "libtpu-nightly")  # what `jax[tpu]` brings


def solve_conda(
    context: LockContext, plan: Plan, python: str, bounds: Sequence[Need] = ()
) -> tuple[CondaFile, ...]:
    """The conda half. `bounds` are the moves that the pip half has asked of it. Raises NoSolution."""
    if context.conda is None:
        return ()
    major, minor = numbers(python)
    # A final release of CPython. Free-threaded builds end in `t`.
    specs = [f"python >={python}.0,<{major}.{minor + 1}.0a0 ^.*_(cpython|cp{major}{minor})$", "pip"]
    specs += [f"python {clause}" for clause in _micro_bounds(context.request.python or "")]
    specs += [_match_spec(need.name, need) for need in plan.needs if need.origin == "conda"]
    if context.node.forward_compat:
        specs.append(f"{COMPAT_PACKAGE} =={context.node.forward_compat}")
    constraints = []
    for need in (*plan.constraints, *bounds):
        # A bound on a PyPI name also holds if conda brings the package, under any of its names there.
        names = [need.name] if need.origin == "conda" else sorted(context.facts.conda_spellings(need.name))
        constraints += [_match_spec(name, need) for name in names]
    earlier = context.previous.conda if context.previous else ()
    kept = [
        file
        for file in earlier
        if context.upgrade.isdisjoint((canonical(file.name), *context.facts.pypi_names(file.name)))
        and not _spoils(context, plan, file.name, file.version)
    ]
    return context.conda.result().solve([*specs, *context.request.conda_packages], constraints, kept)


def python_here(context: LockContext, python: str) -> LocalPython | None:
    """This machine's Python of that X.Y, if the request allows its patch release."""
    found = local_python(python)
    if found and matches(found.version, ",".join(_micro_bounds(context.request.python or ""))):
        return found
    return None


def platform_of(context: LockContext, python: str, conda: Sequence[CondaFile]) -> WheelPlatform:
    """What the wheels must fit, under the patch release that conda chose or that a venv will have."""
    if conda:
        return wheel_platform(context, next(file.version for file in conda if file.name == "python"))
    if found := python_here(context, python):
        return wheel_platform(context, found.version)
    return early_wheel_platform(context, python)


def users_problem(context: LockContext, platform: WheelPlatform) -> PipProblem:
    """The user's own packages, with nothing of any plan."""
    direct = direct_lines(context, platform)
    request, matrix = context.request, context.matrix
    libraries = frozenset(wheel for row in matrix.library for wheel in row.wheel.values())
    plugins = (f"jax-cuda{row.major}-{part}" for row in matrix.cuda for part in ("plugin", "pjrt"))
    return PipProblem(
        platform,
        requirements=(*other_packages(request, matrix, cpu=context.node.cpu), *direct.values()),
        constraints=request.constraints,
        from_source=frozenset(name for name, line in direct.items() if ".whl" not in line),
        sources=(
            *(PROJECT_INDEX + url for url in request.indexes),
            *(PROJECT_LINKS + place for place in request.find_links),
        ),
        overrides=request.overrides,
        exclude_newer=request.exclude_newer,
        undated=libraries,
        jax_builds=libraries | {"jaxlib", *plugins, *_OTHER_ACCELERATORS},
    )


def pip_problem(
    context: LockContext,
    plan: Plan,
    users: PipProblem,
    conda: Sequence[CondaFile],
    opt_in: OptInFiles,
    *,
    settled: bool,
) -> PipProblem:
    """The pip half's problem: the plan's needs and the user's packages, on top of the conda half.

    A package that conda was asked for is a stub, so uv must take conda's version. One that conda merely
    brought along is only a preference, until the conda half is `settled`. As a stub, conda's newest fsspec
    or packaging would quietly push the user's packages back by years.
    """
    supplied = distributions(conda, context.facts)
    asked = {need.name for need in plan.needs if need.origin == "conda"}
    asked |= {re.split(r"[^\w.-]", spec)[0].lower() for spec in context.request.conda_packages}
    stubs = [Stub(name, file.version) for name, file in supplied.items() if settled or file.name in asked]
    if "torch" not in {*supplied, *(need.name for need in plan.needs)}:  # to see whether anything needs it
        stubs += torch_stubs(context)
    from_source = users.from_source or frozenset()
    release = context.matrix.jax_release(plan.stack.versions["jax"])
    if release and release.sdist_only:
        from_source |= {"jax"}
    needs = []
    for need in plan.needs:
        if need.name in opt_in:
            needs.append(f"{need.name} @ {opt_in[need.name][1].url}")
        elif need.origin != "conda":
            needs.append(need.name + need.spec)
    bounds = [need.name + need.spec for need in plan.constraints if need.origin != "conda"]
    return replace(
        users,
        requirements=(*needs, *users.requirements),
        constraints=(*bounds, *users.constraints),
        overrides=(*users.overrides, *(need.name + need.spec for need in plan.needs if need.overrides)),
        stubs=tuple(stubs),
        preferred=_preferred(context, plan, {name: file.version for name, file in supplied.items()}),
        from_source=from_source,
    )


def torch_stubs(context: LockContext) -> list[Stub]:
    """Every torch of the matrix, with no dependencies.

    They let uv show that a package needs torch, without choosing a CUDA for it or reading torch's large
    wheels.
    """
    return [Stub("torch", row.version) for row in context.matrix.torch]


def unplanned_torch(plan: Plan, installed: Mapping[str, str]) -> list[str]:
    """torch and its companions, where the user's packages brought them into a plan that has none."""
    planned = {"torch" if need.name == "pytorch" else need.name for need in plan.needs}
    return [name for name in ("torch", *COMPANIONS) if name in installed and name not in planned]


def _micro_bounds(wanted: str) -> list[str]:
    """The parts of a wish for Python that X.Y does not settle: `3.11.4`, `>=3.10.2`."""
    clauses = (
        re.fullmatch(r"([<>!=~]=?)?(\d+\.\d+\.\d+)", part) for part in wanted.replace(" ", "").split(",")
    )
    return [(found[1] or "==") + found[2] for found in clauses if found]


def _preferred(context: LockContext, plan: Plan, from_conda: Mapping[str, str]) -> dict[str, str]:
    """The versions for uv to keep. conda's rank above the previous lock's, since it has kept its own."""
    kept = {file.name: file.version for file in (context.previous.pip if context.previous else ())}
    authors = unweighed(context.request, context.node, context.previous)
    versions = {**context.request.preferences(), **kept, **from_conda, **authors}
    wanted = {
        name: version
        for name, version in versions.items()
        if name not in context.upgrade and not _spoils(context, plan, name, version)
    }
    return {name: version for name, version in {**from_conda, **wanted}.items() if name != "python"}


def _spoils(context: LockContext, plan: Plan, package: str, version: str) -> bool:
    """Whether this is a release of a CUDA library to which the rules object more than to the plan's own.

    A plan also admits the earlier releases, for a mirror with holes. So a solver would keep one that suited
    the previous JAX or node, and does not suit these.
    """
    node, matrix = context.node, context.matrix
    names = (row.name for row in matrix.library if package in (*row.wheel.values(), *row.conda.values()))
    library = next((name for name in names if name in SEPARATE), None)
    if library is None:
        return False

    def broken(stack: Stack) -> set[str]:
        return {verdict.rule for verdict in objections_to(stack, node, matrix)}

    return not broken(with_versions(plan.stack, {library: version})) <= broken(plan.stack)


def _match_spec(name: str, need: Need) -> str:
    """The need in conda's syntax, which writes `==1.2.*` as `1.2.*`."""
    spec = re.sub(r"==([\d.]+\.\*)", r"\1", need.spec)
    return f"{name} {spec or '*'} {need.build}".strip()
