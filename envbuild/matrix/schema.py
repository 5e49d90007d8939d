"""The kinds of row. These classes are the schema of `matrices/*.toml` and of `matrices/packages/`.

A field's name is also its key in those files and in every site's overlay, so it cannot be renamed freely. A
*capability* is a GPU's compute capability, such as 7.0 for a V100.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from envbuild.model.package import Origin, canonical
from envbuild.model.processor import CpuFeature
from envbuild.model.text import Spec, Version
from envbuild.model.verdict import Cause

# Strongest first: run on a GPU, read from the binary, seen against the audit's stand-in for the driver,
# declared by metadata or docs, reported by users.
EvidenceLevel = Literal["gpu", "binary", "stand-in", "declared", "reported", "unconfirmed"]
# A row blocks where the stack won't start or common operations go wrong. For anything less, it warns.
Severity = Literal["blocks", "warns"]

Platforms = Mapping[str, Version]  # each processor that has a file, with the glibc that the file needs


class Fact(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What every row has: where it comes from, and how well it is known."""

    source: str
    evidence: EvidenceLevel
    unconfirmed: tuple[str, ...] = ()  # fields that are weaker than the row's evidence

    def doubts(self, name: str) -> bool:
        """Whether a field is unconfirmed, so that a rule which rests on it may warn but not block."""
        return self.evidence == "unconfirmed" or name in self.unconfirmed


class Defaults(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What to assume where the user says nothing."""

    updated: str  # the day that the matrix was last compared with the indexes
    gpus: tuple[str, ...]  # what a stack must run on when no GPU is named
    glibc: Version  # the newest glibc to assume
    pythons: tuple[Version, ...]  # the Pythons that conda-forge has as final releases


class Driver(Fact, frozen=True, kw_only=True):
    """One branch of NVIDIA's driver."""

    branch: int
    first: Version  # its earliest release
    cuda: Version  # what nvidia-smi prints


class CudaMajor(Fact, frozen=True, kw_only=True):
    """A major version of CUDA, with the oldest driver that can run it."""

    major: int
    min_driver: Version  # the floor of minor-version compatibility


class ForwardCompat(Fact, frozen=True, kw_only=True):
    """One of NVIDIA's forward-compatibility packages: a driver's libcuda that also runs on older drivers."""

    version: Version  # of the driver that it was taken from, which is also that of conda-forge's package
    cuda: Version  # what its libcuda reports
    branches: tuple[int, ...]  # the older drivers
    conda: Platforms


class Toolkit(Fact, frozen=True, kw_only=True):
    """The last update of one CUDA X.Y (of those with wheels, the last that has none yanked)."""

    version: Version  # "12.9.1"
    min_capability: Version
    max_capability: Version  # the newest GPU that its ptxas compiles for
    libraries: Mapping[str, Version] = field(default_factory=dict)  # as NVIDIA's wheels number them
    platforms: Platforms = field(default_factory=dict)  # of the wheels together; empty unless all exist
    conda: Platforms = field(default_factory=dict)  # of conda-forge's packages


class Library(Fact, frozen=True, kw_only=True):
    """One library's names. The keys are CUDA majors."""

    name: str  # cudart, cublas, cufft, cusolver, cusparse, cupti, nvrtc, nvjitlink, ptxas, cudnn, nccl...
    wheel: Mapping[str, str] = field(default_factory=dict)
    conda: Mapping[str, str] = field(default_factory=dict)  # CUDA 11 has one package for most: cudatoolkit
    conda_parts: tuple[str, ...] = ()  # other conda packages that hold it, under the same version
    soname: Mapping[str, str] = field(default_factory=dict)  # a glob pattern where releases differ
    # Patterns for the wheel's file whose GPU code `matrix audit` reads. The first that matches counts.
    code_in: tuple[str, ...] = ()
    # A later release of the same major serves what was built for an earlier one, so torch's pin can rise.
    later_serves: bool = False


class LibraryRelease(Fact, frozen=True, kw_only=True):
    """A release of a library that is numbered apart from the toolkit: cuDNN, NCCL, NVSHMEM."""

    library: str
    version: Version
    cuda: int
    min_capability: Version
    max_capability: Version
    platforms: Platforms = field(default_factory=dict)  # of its wheel; empty if it has none, or is yanked
    conda: Platforms = field(default_factory=dict)
    spack: str | None = None  # Spack's version: "8.7.0.84-11.8"


class Architecture(Fact, frozen=True, kw_only=True):
    """One compute capability, with its cards and the toolkits and drivers that support it."""

    capability: Version
    name: str
    cards: tuple[str, ...]  # as NVIDIA writes them, without brand words: "V100", "RTX 2080 Ti"
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names in use -> card
    data_centre: tuple[str, ...] = ()  # those of the cards on which forward compatibility works
    first_cuda: Version  # the first toolkit whose ptxas knows it
    first_driver: int  # branch
    last_driver: int | None = None
    arch: str | None = None  # the host processor, where the card fixes it
    card_arch: Mapping[str, str] = field(default_factory=dict)  # the same for single cards: GH200


class AmbiguousName(Fact, frozen=True, kw_only=True):
    """A name that fits several cards, so that the user must say which is meant."""

    name: str
    cards: tuple[str, ...]


class OtherMaker(Fact, frozen=True, kw_only=True):
    """A maker of GPUs that do not run CUDA."""

    name: str
    models: tuple[str, ...]  # globs in lower case, each for one word of a GPU's name or for two joined
    shown_by: tuple[str, ...]  # phrases that the maker's own tools print


class JaxRelease(Fact, frozen=True, kw_only=True):
    """One release of jax, with the jaxlib and the Pythons that go with it."""

    version: Version
    date: str
    jaxlib: Version  # the one to install with it
    min_jaxlib: Version  # the oldest that it imports with
    python: Spec  # those that its jaxlib has wheels for
    requires: Mapping[str, Spec] = field(default_factory=dict)  # declared: numpy, scipy, ml-dtypes
    yanked: bool = False
    sdist_only: bool = False


class JaxBuild(Fact, frozen=True, kw_only=True):
    """A GPU build of a range of jaxlib releases: a plugin on PyPI, or one wheel on JAX's release page."""

    jaxlib: Spec
    cuda: int
    origin: Origin
    local: str = ""  # the release page's tag: "cuda11.cudnn86"
    platforms: Platforms
    built: Mapping[str, Version]  # cuda, cudnn
    needs: Mapping[str, Spec]  # what really runs: cuda (the toolkit), cudnn, and any other library
    declares: Mapping[str, Spec]  # each library to install, with the bound in JAX's metadata ("" for none)
    min_capability: Version
    max_capability: Version  # the newest GPU that it works on


class JaxFeature(Fact, frozen=True, kw_only=True):
    """A behaviour that only some JAX releases have. Code asks for it by name, with `Matrix.jax_has`."""

    name: str
    jax: Spec


class ProcessorNeed(Fact, frozen=True, kw_only=True):
    """A feature of the processor without which the x86-64 wheels of some jaxlib releases do not start."""

    feature: CpuFeature
    jaxlib: Spec


class TorchRelease(Fact, frozen=True, kw_only=True):
    """One release of torch, with the releases of its companions that go with it."""

    version: Version
    date: str
    python: Spec
    companions: Mapping[str, Spec]  # torchvision, torchaudio


class TorchBuild(Fact, frozen=True, kw_only=True):
    """A build of a range of torch releases, for one origin, CUDA and processor."""

    torch: Spec
    origin: Origin
    cuda: Version | None = None  # X.Y; None for a CPU build
    platforms: Platforms
    python: Spec = Spec("")  # where it has fewer Pythons than the release
    sms: tuple[int, ...] = ()  # machine code
    ptx: tuple[int, ...] = ()  # a driver as new as `cuda` compiles it for any later GPU
    cudnn: Version | None = None  # what it was compiled against
    bundled_cudnn: bool = False  # inside the wheel, where no pin can replace it
    pins: Mapping[str, Spec] = field(default_factory=dict)  # library -> what its metadata demands
    build: str = ""  # a pattern for conda's build string


class Bound(Fact, frozen=True, kw_only=True):
    """A bound on a Python package that the metadata lacks."""

    when: Mapping[str, Spec]  # keys of `Stack.versions`
    package: str
    spec: Spec
    severity: Severity
    symptom: str


class KnownBad(Fact, frozen=True, kw_only=True):
    """A stack that the general rules admit but that goes wrong. It applies if all of `when` holds."""

    name: str
    when: Mapping[str, Spec]  # keys of `Stack.versions`; torch_cuda, driver, driver_cuda, any capability
    newer_than: Mapping[str, str] = field(default_factory=dict)  # and each key's X.Y is above its value's
    jax_origin: Origin | None = None  # only JAX from this origin
    severity: Severity
    cause: Cause
    subject: str  # the key that is best changed
    wanted: Spec = Spec("")  # the versions of the subject that avoid the fault
    symptom: str
    remedy: str
    avoid: bool = False  # though it only warns, `resolve` takes such a stack only where no other will do
    only_slows: bool = False  # it costs only time, so it is preferred to any other warning
    fails_check: str = ""  # the check of `verify` that such a stack fails, though all else works
    fails_with: tuple[str, ...] = ()  # that check's error then holds one of these, in any case of letters


class GpuRun(Fact, frozen=True, kw_only=True):
    """A stack that passed `verify`."""

    date: str
    driver: Version
    gpu: str
    capability: Version
    versions: Mapping[str, str]  # keys of `Stack.versions`


# What follows is the schema of `matrices/packages/`.


class CondaNames(Fact, frozen=True, kw_only=True):
    """The PyPI distributions that a conda package holds, where their names differ from its own."""

    pypi: Mapping[str, tuple[str, ...]]


class Ecosystem(Fact, frozen=True, kw_only=True):
    """The release days of JAX's usual libraries, by which an old JAX gets libraries of its own time."""

    updated: str  # the lists are whole up to this day
    releases: Mapping[str, str]  # package -> "VERSION@DAY VERSION@DAY ..."


class OwnCuda(Fact, frozen=True, kw_only=True):
    """A package that uses CUDA, and whose name does not say which."""

    packages: tuple[str, ...]
    risk: str


class Imports(Fact, frozen=True, kw_only=True):
    """The requirement that provides each module which libraries import without declaring it."""

    small: Mapping[str, str]
    large: Mapping[str, str]
    standard: tuple[str, ...]  # modules that some Pythons have built in


class Steady(Fact, frozen=True, kw_only=True):
    """The packages that stay new beside an old library."""

    packages: tuple[str, ...]


class NumpyBreak(Fact, frozen=True, kw_only=True):
    """A NumPy release that broke older code."""

    version: Version
    day: str  # of its release
    names: tuple[str, ...]  # that it removed from the top module
    binaries_before: str = ""  # a wheel that was compiled before this day does not load with it


class PackageFacts(Struct, frozen=True, forbid_unknown_fields=True):
    """Facts about the packages around JAX. Each field is the TOML table of the same name."""

    conda_names: CondaNames
    ecosystem: Ecosystem
    own_cuda: tuple[OwnCuda, ...]
    imports: Imports
    steady: Steady
    numpy_break: tuple[NumpyBreak, ...]

    def provider_of(self, module: str) -> str | None:
        """The requirement that provides a top-level module. None where that would be a guess."""
        return self.imports.small.get(module) or self.imports.large.get(module)

    def pypi_names(self, conda: str) -> tuple[str, ...]:
        """The distributions that a conda package holds."""
        return self.conda_names.pypi.get(conda, (canonical(conda),))

    def conda_spellings(self, pypi: str) -> set[str]:
        """Every name under which conda may hold a distribution."""
        renamed = {conda for conda, names in self.conda_names.pypi.items() if pypi in names}
        return renamed | {name for name in (pypi, pypi.replace("-", "_")) if pypi in self.pypi_names(name)}
