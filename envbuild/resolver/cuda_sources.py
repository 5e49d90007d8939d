"""The CUDA libraries for one pairing of JAX and torch, from each of the three sources.

`from_wheels`, `from_conda` and `from_site` each yield a finished supply for every toolkit that works, best
first, or raise `NoSupplyError`. A toolkit's libraries are taken from one release, unless a pin says
otherwise. cuDNN, NCCL, NVSHMEM and the compiler are then chosen one by one, in `libraries`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from envbuild.matrix.lookup import Matrix
from envbuild.matrix.schema import Toolkit
from envbuild.model.package import Stack
from envbuild.model.plan import Need
from envbuild.model.site import SiteLibrary
from envbuild.model.versions import exact, major, matches, satisfiable, series, version_key
from envbuild.resolver.libraries import (
    COMPILER,
    SEPARATE,
    NoSupplyError,
    Supply,
    add_compiler,
    add_release,
    best,
    held_to_toolkit,
    releases_on_offer,
)
from envbuild.resolver.rules.case import title

T = TypeVar("T")


class UnfitToolkitError(NoSupplyError):
    """The toolkit itself will not do, whatever the other libraries."""


def from_wheels(supply: Supply) -> Iterator[Supply]:
    """NVIDIA's wheels. Beside a GPU build of torch, only the toolkit that it was built for will do."""
    _require_what_no_toolkit_brings(supply, conda=False)
    toolkits = supply.toolkits()
    if supply.torch and supply.torch.build.cuda:
        toolkits = [row for row in toolkits if series(row.version) == supply.torch.build.cuda]
    toolkits.sort(key=lambda row: _bounds_missed(supply, row))
    return _each_sound(toolkits, lambda toolkit: _add_the_rest(_with_wheels(supply, toolkit), conda=False))


def from_conda(supply: Supply) -> Iterator[Supply]:
    """conda-forge's packages. The compiler still comes from NVIDIA's wheel."""
    _require_what_no_toolkit_brings(supply, conda=True)
    toolkits = [row for row in supply.toolkits() if matches(series(row.version), supply.pinned("cuda"))]
    toolkits.sort(key=lambda row: _bounds_missed(supply, row))
    return _each_sound(toolkits, lambda toolkit: _add_the_rest(_with_conda(supply, toolkit), conda=True))


def from_site(supply: Supply, *, replace_unfit: bool) -> Iterator[Supply]:
    """The site's modules or Spack packages, with downloads only for what the site lacks.

    With `replace_unfit`, a cuDNN or NCCL is also downloaded where the site has one that this JAX cannot use.
    """
    problem = supply.problem
    offers = usual_offers(problem.matrix) if problem.offers is None else problem.offers
    offers = sorted(
        offers, key=lambda offer: (version_key(offer.version), offer.via == "module"), reverse=True
    )
    toolkits = [offer for offer in offers if offer.name == "cuda" and major(offer.version) == supply.cuda]
    if not toolkits:
        raise NoSupplyError(f"it needs CUDA {supply.cuda}, and the site has none")

    def complete(toolkit: SiteLibrary) -> Supply:
        chosen = _checked_toolkit(replace(supply.adding({"cuda": series(toolkit.version)}), site=(toolkit,)))
        for library in ("cudnn", "nccl"):
            chosen = _add_site_library(chosen, library, offers, replace_unfit)
        return _add_site_compiler(chosen)

    return _each_sound(toolkits, complete)


def usual_offers(matrix: Matrix) -> list[SiteLibrary]:
    """What a site might have, under the usual names, for a request with no site profile."""
    toolkits = [
        SiteLibrary("cuda", row.version, "module", (f"cuda/{series(row.version)}",)) for row in matrix.toolkit
    ]
    cudnns = [
        SiteLibrary("cudnn", row.version, "spack", (f"cudnn@{row.spack}",), str(row.cuda))
        for row in matrix.library_release
        if row.library == "cudnn" and row.spack
    ]
    return toolkits + cudnns


def _require_what_no_toolkit_brings(supply: Supply, *, conda: bool) -> None:
    """Raise at once if there is no cuDNN, or no compiler for JAX's build: every toolkit would fail on it."""
    releases_on_offer(supply, "cudnn", conda=conda)
    add_compiler(replace(supply, stack=supply.jax.stack))


def _each_sound(toolkits: Iterable[T], complete: Callable[[T], Supply]) -> Iterator[Supply]:
    """A supply from each toolkit that gives one. Those whose own libraries draw a warning come last.

    If none does, this raises the failure of the first toolkit that was fit in itself, since what it lacked is
    the real obstacle. Failing that, it raises the first toolkit's.
    """
    warned, failures, found = [], [], False
    for toolkit in toolkits:
        try:
            supply = complete(toolkit)
        except NoSupplyError as failure:
            failures.append(failure)
            continue
        found = True
        if any(
            _belongs_to_toolkit(supply, verdict.subject)
            for verdict in supply.problem.objections(supply.stack)
        ):
            warned.append(supply)
        else:
            yield supply
    yield from warned
    if not found:
        if not failures:
            raise NoSupplyError("no CUDA toolkit of that version is to be had")
        of_fit_toolkits = (failure for failure in failures if not isinstance(failure, UnfitToolkitError))
        raise next(of_fit_toolkits, failures[0])


def _checked_toolkit(supply: Supply) -> Supply:
    """Judge a supply as soon as it has its toolkit, so that a fault is blamed on that and not on cuDNN."""
    if fault := supply.problem.fault(supply.stack):
        raise UnfitToolkitError(fault)
    return supply


def _belongs_to_toolkit(supply: Supply, subject: str) -> bool:
    return subject not in (*SEPARATE, *COMPILER) and supply.problem.matrix.library_named(subject) is not None


def _toolkit_libraries(supply: Supply) -> list[str]:
    """The libraries to install that are released with the toolkit, such as cuBLAS."""
    names = (
        row.name for row in supply.problem.matrix.library if row.name not in (*SEPARATE, *COMPILER, "cuda")
    )
    return [name for name in names if (supply.wants(name) or supply.pinned(name)) and supply.package(name)]


def _bounds_missed(supply: Supply, toolkit: Toolkit) -> tuple[int, bool]:
    """A sort key: how many pins the toolkit's versions miss, then whether they miss a bound of JAX's.

    The bounds in JAX's metadata are only a preference, so a toolkit that misses one is still tried.
    """
    own = {name: toolkit.libraries[name] for name in _toolkit_libraries(supply) if name in toolkit.libraries}
    return (
        sum(not matches(version, supply.pinned(name)) for name, version in own.items()),
        any(not matches(version, supply.declared(name)) for name, version in own.items()),
    )


def _with_wheels(supply: Supply, toolkit: Toolkit) -> Supply:
    """Pin each library to the toolkit's own version, unless torch or the user has fixed another."""
    versions = {}
    for name in _toolkit_libraries(supply):
        pinned, own = supply.pinned(name), toolkit.libraries.get(name)
        if not satisfiable(pinned):
            raise UnfitToolkitError(f"the pins on {title(name)} clash: {pinned}")
        if fixed := exact(pinned):
            versions[name] = fixed
        elif own is None or not supply.problem.has_file(toolkit.platforms):
            raise UnfitToolkitError(
                f"CUDA {series(toolkit.version)} has no wheels for {supply.problem.platform}"
            )
        elif matches(own, pinned):
            versions[name] = own
        else:
            raise UnfitToolkitError(f"no CUDA {supply.cuda} toolkit has {title(name)} {pinned}")
    needs = [Need(supply.package(name) or name, f"=={version}") for name, version in versions.items()]
    return _checked_toolkit(
        supply.adding({**versions, "cuda": series(versions.get("cudart", toolkit.version))}, needs)
    )


def _with_conda(supply: Supply, toolkit: Toolkit) -> Supply:
    """Pin only the package that marks the toolkit's version. conda's solver matches the rest to it."""
    cuda, marker = series(toolkit.version), supply.package("cuda", conda=True)
    if marker is None or not supply.problem.has_file(toolkit.conda):
        raise UnfitToolkitError(f"conda-forge has no CUDA {cuda} for {supply.problem.platform}")
    versions = {
        name: toolkit.libraries[name] for name in _toolkit_libraries(supply) if name in toolkit.libraries
    }
    if wheels := sorted(supply.problem.wishes.libraries.difference(COMPILER)):
        raise UnfitToolkitError(
            f"the request names {supply.package(wheels[0])}, a second copy beside conda's"
        )
    names = dict.fromkeys(supply.package(name, conda=True) for name in _toolkit_libraries(supply))
    needs = [Need(marker, f"=={cuda}.*", "conda")]
    needs += [Need(name, origin="conda") for name in names if name and name != marker]
    return _checked_toolkit(supply.adding({**versions, "cuda": cuda}, needs))


def _add_the_rest(supply: Supply, *, conda: bool) -> Supply:
    for library in SEPARATE:
        supply = add_release(supply, library, conda=conda)
    supply = add_compiler(supply)
    if conda:  # the nvcc wheel may bring a runtime wheel, which must agree with conda's toolkit
        return held_to_toolkit(supply, only="cudart")
    return supply


def _add_site_library(
    supply: Supply, library: str, offers: Sequence[SiteLibrary], replace_unfit: bool
) -> Supply:
    """The site's cuDNN or NCCL where it has one that fits, unless the request names the wheel."""
    if not supply.wants(library):
        return supply
    own = [offer for offer in offers if offer.name == library and _offer_fits(supply, offer)]
    if own and library not in supply.problem.wishes.libraries:
        try:
            version, offer = best(supply, library, [(offer.version, offer) for offer in own])
            return replace(supply.adding({library: version}), site=(*supply.site, offer))
        except NoSupplyError as failure:
            if not replace_unfit:
                raise NoSupplyError(f"the site's {title(library)} does not fit: {failure}") from None
    return held_to_toolkit(add_release(supply, library))


def _offer_fits(supply: Supply, offer: SiteLibrary) -> bool:
    """Whether it goes with the chosen toolkit and the node, whatever the JAX."""
    cuda = supply.stack.versions["cuda"]
    if major(offer.cuda or cuda) != supply.cuda or series(offer.needs_cuda or cuda) != cuda:
        return False
    alone = Stack({offer.name: offer.version}, jax_cuda=(supply.cuda,))
    return supply.problem.fault(alone) is None and matches(offer.version, supply.pinned(offer.name))


def _add_site_compiler(supply: Supply) -> Supply:
    """The site's ptxas, unless a rule or a pin asks for another.

    A site profile does not give the version of ptxas, so that of the toolkit's last update stands in.
    """
    cuda = supply.stack.versions["cuda"]
    toolkit = supply.problem.matrix.toolkit_of(cuda)
    ptxas = toolkit.libraries.get("ptxas") if toolkit else None
    own = supply.adding({"ptxas": ptxas or cuda})
    objections = supply.problem.objections(own.stack)
    unfit = any(verdict.blocks or (verdict.subject == "ptxas" and verdict.wanted) for verdict in objections)
    if unfit or supply.pinned("ptxas"):
        return held_to_toolkit(add_compiler(supply))
    return own
