"""Choosing one library's version for a stack that is otherwise decided.

Three kinds of bound apply. What JAX's build *needs* at run time, and what torch or the user has *pinned*,
must hold. What JAX's metadata *declares* is only a preference.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from envbuild.matrix.schema import Toolkit
from envbuild.model.package import Stack
from envbuild.model.plan import Need
from envbuild.model.site import SiteLibrary
from envbuild.model.versions import both, exact, major, matches, satisfiable, version_key
from envbuild.resolver.candidates import JaxOption, TorchOption
from envbuild.resolver.problem import PlanningProblem, parse_line, with_versions
from envbuild.resolver.rules.case import title
from envbuild.resolver.stack import library_releases

T = TypeVar("T")

SEPARATE = ("cudnn", "nccl", "nvshmem")  # numbered apart from the toolkit
COMPILER = ("ptxas", "nvvm")


class NoSupplyError(Exception):
    """No version of a library will do. The message says why."""


class Supply(Struct, frozen=True):
    """A pairing of JAX and torch, and the libraries chosen for it so far."""

    problem: PlanningProblem
    jax: JaxOption
    torch: TorchOption | None
    stack: Stack
    needs: tuple[Need, ...] = ()
    constraints: tuple[Need, ...] = ()
    site: tuple[SiteLibrary, ...] = ()

    @property
    def cuda(self) -> int:
        return self.jax.build.cuda

    def wants(self, library: str) -> bool:
        """Whether JAX's build, or the request, asks for the library to be installed."""
        return library in self.jax.build.declares or library in self.problem.wishes.libraries

    def pinned(self, library: str) -> str:
        """What torch and the user demand."""
        return both(self.pinned_by_torch(library), self.problem.wishes.spec(library))

    def pinned_by_torch(self, library: str) -> str:
        """What torch's metadata demands, unless the user's `--override` replaces that."""
        if self.torch is None:
            return ""
        overridden = (parse_line(text).name for text in self.problem.request.overrides)
        if self.torch.build.origin != "conda" and any(name == self.package(library) for name in overridden):
            return ""
        return self.torch.build.pins.get(library, "")

    def declared(self, library: str) -> str:
        """The bound in JAX's metadata."""
        return self.jax.build.declares.get(library, "")

    def package(self, library: str, *, conda: bool = False) -> str | None:
        """The name of the library's wheel or conda package for this CUDA major, if it has one."""
        row = self.problem.matrix.library_named(library)
        if row is None:
            return None
        names = row.conda if conda else row.wheel
        return names.get(str(self.cuda))

    def adding(self, versions: Mapping[str, str], needs: Iterable[Need] = ()) -> "Supply":
        return replace(self, stack=with_versions(self.stack, versions), needs=(*self.needs, *needs))

    def toolkits(self) -> list[Toolkit]:
        """Those of JAX's CUDA major, newest first."""
        rows = [row for row in self.problem.matrix.toolkit if major(row.version) == self.cuda]
        return sorted(rows, key=lambda row: version_key(row.version), reverse=True)


def add_release(supply: Supply, library: str, *, conda: bool = False) -> Supply:
    """Download cuDNN, NCCL or NVSHMEM.

    The need is a range that ends at the chosen release, so a mirror that lacks it can supply the one before.
    """
    spec = both(supply.jax.build.needs.get(library, ""), supply.pinned(library))
    if not supply.wants(library) and not supply.pinned(library):
        return supply
    if not conda and (later := _above_torchs_pin(supply, library)):
        need = Need(supply.package(library) or library, f"=={later}", overrides=True)
        return supply.adding({library: later}, [need])
    try:
        versions = releases_on_offer(supply, library, conda=conda)
    except NoSupplyError:
        if library == "nvshmem" and not spec:
            return supply  # JAX runs without it
        raise
    version, _ = best(supply, library, [(version, None) for version in versions])
    declared = supply.declared(library)
    if not matches(version, declared):
        declared = ""  # the preference could not be met, so the solver must not be held to it
    if exact(spec):
        spec = f"=={version}"
    elif conda:
        spec = both(spec, declared, f"<={version}.99")  # conda-forge may add a number of its own
    else:
        spec = both(spec, declared, f"<={version}")
    need = Need(supply.package(library, conda=conda) or library, spec, "conda" if conda else "pypi")
    return supply.adding({library: version}, [need])


def _above_torchs_pin(supply: Supply, library: str) -> str | None:
    """A later release to take in place of the one that torch pins, where that one is known to fail JAX.

    It is the last patch of the nearest series that has no such fault, so as to stay close to what torch was
    tested with. A user's own pin on the library is never overruled.
    """
    problem, pin = supply.problem, exact(supply.pinned_by_torch(library))
    row = problem.matrix.library_named(library)
    if not (pin and row and row.later_serves):
        return None

    if not any(verdict.avoid for verdict in problem.against_release(supply.stack, library, pin)):
        return None
    allowed = both(f">{pin},<{major(pin) + 1}", problem.wishes.spec(library))
    later = [
        str(release.version)
        for release in library_releases(problem.matrix, library, supply.cuda)
        if matches(release.version, allowed) and problem.has_file(release.platforms)
    ]
    later.sort(key=lambda version: version_key(version)[:2])  # stable, so the last patch of each leads
    return next((one for one in later if not problem.against_release(supply.stack, library, one)), None)


def add_compiler(supply: Supply) -> Supply:
    """Download ptxas and libdevice, as NVIDIA's wheels.

    The toolkit's own release is taken where it is as good as any. A GPU or a known-bad row can need another.
    """
    pinned, declared = supply.pinned("ptxas"), supply.declared("ptxas")
    rows = [
        row
        for row in supply.toolkits()
        if "ptxas" in row.libraries and supply.problem.has_file(row.platforms)
    ]
    own = supply.problem.matrix.toolkit_of(supply.stack.versions.get("cuda", ""))
    rows.sort(key=lambda row: (not matches(row.libraries["ptxas"], declared), row is not own))
    options: list[tuple[str, str | None]]
    options = [(row.libraries["ptxas"], row.libraries.get("nvvm")) for row in rows]
    options = [option for option in options if matches(option[0], pinned)]
    if (fixed := exact(pinned)) and all(option[0] != fixed for option in options):
        options = [(fixed, exact(supply.pinned("nvvm")))]
    if not options:
        wanted = f"ptxas {pinned}".strip()
        raise NoSupplyError(
            f"no {wanted} for CUDA {supply.cuda} exists as a wheel for {supply.problem.platform}"
        )
    ptxas, nvvm = best(supply, "ptxas", options)
    chosen = {"ptxas": ptxas, "nvvm": nvvm or ptxas}
    names = {library: name for library in COMPILER if (name := supply.package(library))}
    needs = [Need(name, f"=={chosen[library]}") for library, name in names.items()]
    as_wheel = replace(supply.stack, library_majors={"ptxas": (supply.cuda,)})
    return replace(supply, stack=as_wheel).adding({"ptxas": ptxas}, needs)


def held_to_toolkit(supply: Supply, only: str | None = None) -> Supply:
    """Constrain the toolkit's wheels to the release that the site or conda supplies.

    A downloaded wheel, such as cuDNN's, depends on others with no bound. JAX would load those before the
    site's or conda's copies, and so mix two releases.
    """
    toolkit = supply.problem.matrix.toolkit_of(supply.stack.versions["cuda"])
    if toolkit is None or not supply.problem.has_file(toolkit.platforms):
        return replace(supply, constraints=())
    held = [
        Need(name, f"=={version}")
        for library, version in toolkit.libraries.items()
        if library not in COMPILER and only in (None, library) and (name := supply.package(library))
    ]
    return replace(supply, constraints=tuple(held))


def releases_on_offer(supply: Supply, library: str, *, conda: bool) -> list[str]:
    """The releases that JAX and the pins allow and that have a file for the node, best first; never none."""
    problem = supply.problem
    needed, pinned = supply.jax.build.needs.get(library, ""), supply.pinned(library)
    spec = both(needed, pinned)
    if not satisfiable(spec):
        raise NoSupplyError(f"JAX needs {title(library)} {needed}, and {_who_pins(supply, library)} {pinned}")
    rows = library_releases(problem.matrix, library, supply.cuda)
    known = [row for row in rows if matches(row.version, spec)]
    versions = [str(row.version) for row in known if problem.has_file(row.conda if conda else row.platforms)]
    if not known and (fixed := exact(spec)):
        versions = [fixed]  # a pin on a release that the matrix lacks is taken on trust
    if not versions or supply.package(library, conda=conda) is None:
        wanted = f"{title(library)} {_tightest(spec)}".strip()
        where = "on conda-forge" if conda else "as a wheel"
        raise NoSupplyError(f"no {wanted} for CUDA {supply.cuda} exists {where} for {problem.platform}")
    return sorted(versions, key=lambda version: not matches(version, supply.declared(library)))


def best(supply: Supply, library: str, options: Sequence[tuple[str, T]]) -> tuple[str, T]:
    """The first sound option among those that add the mildest warnings. There must be an option.

    Each option is a version, with anything that the caller wants back beside it. If none is sound, this
    raises the last one's fault.
    """
    problem = supply.problem
    before = {verdict.rule for verdict in problem.objections(supply.stack)}
    sound: list[tuple[tuple[int, int], tuple[str, T]]] = []
    faults = []
    for option in options:
        objections = problem.objections(with_versions(supply.stack, {library: option[0]}))
        if fault := next((verdict.reason for verdict in objections if verdict.blocks), None):
            faults.append(fault)
        elif warnings := [verdict for verdict in objections if verdict.rule not in before]:
            sound.append(((sum(not one.only_slows for one in warnings), len(warnings)), option))
        else:
            return option
    if sound:
        return min(sound, key=lambda entry: entry[0])[1]
    raise NoSupplyError(faults[-1])


def _tightest(spec: str) -> str:
    """A specifier for a message, with only its highest floor and its lowest ceiling."""
    parts = spec.split(",")
    floors = sorted((part for part in parts if part.startswith(">=")), key=lambda part: version_key(part[2:]))
    ceilings = sorted(
        (part for part in parts if re.match(r"<\d", part)), key=lambda part: version_key(part[1:])
    )
    return ",".join([*floors[-1:], *ceilings[:1], *(part for part in parts if part not in floors + ceilings)])


def _who_pins(supply: Supply, library: str) -> str:
    return "the pins come to" if supply.problem.wishes.spec(library) else "torch needs"
