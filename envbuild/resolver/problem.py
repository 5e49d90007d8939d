"""One question put to the resolver, and the refusals with which it turns a stack down.

Most of a request is only the solvers' business. `read_wishes` picks out the part that bears on the choice
of JAX, torch and CUDA.
"""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum, auto
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier

from envbuild.errors import InputError
from envbuild.matrix.lookup import Matrix
from envbuild.model.package import Stack, canonical
from envbuild.model.plan import OPT_IN_SOURCES, Request
from envbuild.model.site import SiteLibrary
from envbuild.model.target import Node
from envbuild.model.verdict import Verdict
from envbuild.model.versions import both, matches, series, specifier, version_key
from envbuild.resolver.rules.judge import judge
from envbuild.resolver.stack import PLUGIN, PYTHON_PACKAGES, bounded_packages

COMPANIONS = ("torchvision", "torchaudio")  # each of their releases goes with one release of torch
TORCH_NAMES = ("torch", "torch-cpu")

# Most requirements are this simple, and the full parser is slow to import.
_SIMPLE_REQUIREMENT = re.compile(r"\s*([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)\s*((?:[<>=!~]=?=?[\w.*+]+,?)*)\s*")
# CUDA's own wheels, and those built for one CUDA, such as cupy-cuda12x. nvidia-ml-py is neither.
_OF_CUDA = re.compile(r"nvidia-(cu.+|nvjitlink|nvtx|nvvm)|cuda-toolkit|.+-cu(da)?1\d[x\d]?")


class RequirementLine(NamedTuple):
    name: str
    spec: str
    marker: str


class Pin(NamedTuple):
    """What one entry of the request demands of one part of the stack."""

    key: str  # of `Stack.versions`
    spec: str
    pythons: frozenset[str]  # those for which its marker holds


class StackWishes(Struct):
    """What a request says of the stack, by the keys of `Stack.versions` and not by packages' names."""

    pythons: tuple[str, ...]  # newest first
    pins: list[Pin] = field(default_factory=list)
    torch: Literal["gpu", "cpu"] | None = None
    companions: set[str] = field(default_factory=set)
    libraries: set[str] = field(default_factory=set)  # NVIDIA libraries asked for by name
    cuda_majors: set[int] = field(default_factory=set)  # those that package names imply
    tags: dict[str, str] = field(default_factory=dict)  # local versions: torch -> "cu118"

    def spec(self, key: str) -> str:
        """What the pins demand whatever the Python."""
        return both(*(pin.spec for pin in self.pins if pin.key == key and pin.pythons >= set(self.pythons)))

    def pythons_for(self, key: str, version: str) -> set[str]:
        """The Pythons under which the pins allow this version."""
        against = [pin.pythons for pin in self.pins if pin.key == key and not matches(version, pin.spec)]
        return set(self.pythons).difference(*against)


class RefusalStage(IntEnum):
    """How far a stack got before it was refused. A release's furthest refusal is the one worth telling."""

    WITHDRAWN = auto()  # its makers yanked the release
    UNAVAILABLE = auto()  # no build of it suits the node's platform and the allowed sources
    UNSOUND = auto()  # the build breaks a rule on its own
    UNWANTED = auto()  # the build is sound, but the request excludes it
    CLASHING = auto()  # JAX, torch and the source of CUDA are at odds at a glance
    UNPAIRED = auto()  # they share no Python or NumPy; also a refusal of the whole request
    UNSUPPLIED = auto()  # no CUDA libraries serve them both
    SOUND = auto()  # not refused: it marks the end of a run of refused releases


class Refusal(NamedTuple):
    """Why a candidate was turned down.

    With one version given, it is about that release, whatever goes beside it. With both, it is about the two
    together. With neither, it is about the whole request.
    """

    reason: str
    stage: RefusalStage
    jax: str | None = None
    torch: str | None = None


class PlanningProblem(Struct, frozen=True):
    """All that a search depends on."""

    request: Request
    wishes: StackWishes
    node: Node
    matrix: Matrix
    offers: Sequence[SiteLibrary] | None  # the site's libraries; None if there is no site profile
    cautious: bool = False  # the warnings that are best avoided count as faults

    def objections(self, stack: Stack) -> list[Verdict]:
        """Every "no" of the rules, whether it blocks or only warns."""
        found = objections_to(stack, self.node, self.matrix)
        if self.cautious:
            return [replace(verdict, blocks=verdict.blocks or verdict.avoid) for verdict in found]
        return list(found)

    def best_avoided(self, stack: Stack) -> bool:
        """Whether the stack is one to take only where no other will do."""
        return any(verdict.avoid for verdict in self.objections(stack))

    def against_release(self, stack: Stack, library: str, version: str) -> list[Verdict]:
        """The objections to a library, were the stack to have this release of it."""
        verdicts = self.objections(with_versions(stack, {library: version}))
        return [verdict for verdict in verdicts if verdict.subject == library]

    def fault(self, stack: Stack) -> str | None:
        """The reason of the first objection that blocks, or None if the stack is sound."""
        return next((verdict.reason for verdict in self.objections(stack) if verdict.blocks), None)

    def has_file(self, platforms: Mapping[str, str]) -> bool:
        """Whether a package has a file for the node's processor and glibc."""
        floor, glibc = platforms.get(self.arch), self.node.glibc
        if floor is None:
            return False
        return glibc is None or version_key(floor) <= version_key(glibc)

    def may_use(self, origin: str) -> bool:
        """Whether the origin is a default one, or an opt-in source that the request names."""
        return origin in ("pypi", "conda", *self.request.sources)

    def too_new(self, released: str) -> str | None:
        """Why `--exclude-newer` rules out a release of that day, if it does."""
        last = self.request.exclude_newer
        if last and released > last:
            return f"it came out after {last} (--exclude-newer)"
        return None

    @property
    def arch(self) -> str:
        return self.node.arch or "x86_64"

    @property
    def platform(self) -> str:
        return f"{self.arch} with glibc {self.node.glibc or 'unknown'}"


@lru_cache(maxsize=4096)
def objections_to(stack: Stack, node: Node, matrix: Matrix) -> tuple[Verdict, ...]:
    """Every "no" of the rules. Nearly half of the stacks that a search judges, it has judged before."""
    return tuple(verdict for verdict in judge(stack, node, matrix) if verdict.answer == "no")


def with_versions(stack: Stack, versions: Mapping[str, str]) -> Stack:
    return replace(stack, versions={**stack.versions, **versions})


def read_wishes(request: Request, arch: str | None, matrix: Matrix) -> StackWishes:
    """Both packages and constraints pin versions, but only a package asks for something to be installed."""
    if unknown := sorted(set(request.sources) - set(OPT_IN_SOURCES)):
        raise InputError(f"There is no source called {unknown[0]!r}.", f"Use {' or '.join(OPT_IN_SOURCES)}.")
    wishes = StackWishes(_allowed_pythons(request.python, matrix))
    for wanted, texts in ((True, request.packages), (False, (*request.constraints, *request.overrides))):
        for line in map(parse_line, texts):
            key, cuda = key_of(line.name, matrix)
            if key is None:
                continue
            pythons = pythons_of_marker(line.marker, arch, wishes.pythons)
            if line.marker and not pythons:
                continue
            # The matrix's versions have no local tags, so "+cu118" chooses among a release's builds instead.
            if tag := re.search(r"\+([\w.]+)", line.spec):
                wishes.tags[key] = tag[1]
            wishes.pins.append(Pin(key, re.sub(r"\+[\w.]+", "", line.spec), pythons))
            if wanted:
                _note_wanted(wishes, line.name, key, cuda, matrix)
    return wishes


def _note_wanted(wishes: StackWishes, name: str, key: str, cuda: int | None, matrix: Matrix) -> None:
    if name == "torch-cpu" or wishes.tags.get("torch") == "cpu":
        wishes.torch = "cpu"
    elif key in ("torch", *COMPANIONS):
        wishes.torch = wishes.torch or "gpu"
    if key in COMPANIONS:
        wishes.companions.add(key)
    if matrix.library_named(key):
        wishes.libraries.add(key)
    if cuda is not None:
        wishes.cuda_majors.add(cuda)


def other_packages(request: Request, matrix: Matrix, *, cpu: bool = False) -> tuple[str, ...]:
    """The requested packages that a plan does not install, and so the solver must be asked for.

    NumPy and its like are among them, since a plan only bounds those. With `cpu`, CUDA's packages are not.
    """
    keys = (None, *bounded_packages(matrix))
    wanted = (text for text in request.packages if not (cpu and is_of_cuda(text)))
    return tuple(text for text in wanted if key_of(parse_line(text).name, matrix)[0] in keys)


def is_of_cuda(requirement: str) -> bool:
    """Whether the package's name shows that it is of no use without a GPU."""
    return bool(_OF_CUDA.fullmatch(parse_line(requirement).name))


def key_of(name: str, matrix: Matrix) -> tuple[str | None, int | None]:
    """The key in `Stack.versions` that a package decides, and the CUDA major that its name implies."""
    if name in TORCH_NAMES:
        return "torch", None
    if name in ("jax", "jaxlib", *COMPANIONS, *bounded_packages(matrix)):
        return name, None
    if plugin := PLUGIN.fullmatch(name):
        return "jaxlib", int(plugin[1])
    return _library_wheels(matrix).get(name, (None, None))


@cache
def _library_wheels(matrix: Matrix) -> dict[str, tuple[str, int]]:
    return {wheel: (row.name, int(cuda)) for row in matrix.library for cuda, wheel in row.wheel.items()}


def parse_line(text: str) -> RequirementLine:
    """Read one PEP 508 requirement. The name comes back in canonical form."""
    if simple := _SIMPLE_REQUIREMENT.fullmatch(text):
        try:
            specifier(simple[2])
            return RequirementLine(canonical(simple[1]), simple[2], "")
        except InvalidSpecifier:
            pass
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        hint = "Write it as pip would take it, such as flax or 'jax==0.4.30'."
        raise InputError(f"{text[:200]!r} is not a package requirement.", hint) from None
    return RequirementLine(canonical(parsed.name), str(parsed.specifier), str(parsed.marker or ""))


def _allowed_pythons(wanted: str | None, matrix: Matrix) -> tuple[str, ...]:
    """The matrix's Pythons (X.Y) that the request allows, newest first.

    A specifier such as `>=3.11.4` allows 3.11, since some patch release of 3.11 meets it.
    """
    known = sorted(matrix.defaults.pythons, key=version_key, reverse=True)
    if wanted is None:
        return tuple(known)
    if re.fullmatch(r"\d\.\d{1,2}(\.\d{1,3})?", wanted.strip()):
        return tuple(python for python in known if python == series(wanted.strip()))
    try:
        specifier(wanted)
    except InvalidSpecifier:
        raise InputError(f"{wanted[:60]!r} is not a Python version.", "Write it as --python 3.12.") from None
    return tuple(python for python in known if any(matches(f"{python}.{n}", wanted) for n in range(30)))


def pythons_of_marker(marker: str, arch: str | None, pythons: tuple[str, ...]) -> frozenset[str]:
    """The Pythons under which a marker holds on the compute node, which need not be like this machine."""
    if not marker:
        return frozenset(pythons)
    from packaging.markers import Marker

    linux = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "extra": ""}
    node = {**linux, "platform_machine": arch or "x86_64"}
    return frozenset(
        python
        for python in pythons
        if Marker(marker).evaluate({**node, "python_version": python, "python_full_version": f"{python}.0"})
    )


def is_of_the_stack(name: str, matrix: Matrix) -> bool:
    """JAX, torch, NumPy and the CUDA libraries. The matrix knows all that bears on them."""
    key = key_of(name, matrix)[0]
    only_bounded = key in bounded_packages(matrix) and key not in PYTHON_PACKAGES
    return (key is not None and not only_bounded) or name.startswith("nvidia-")
