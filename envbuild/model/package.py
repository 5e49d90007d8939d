"""Packages as lists name them, and the stack of versions that the rules judge."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

# Where a build of JAX or torch is published: PyPI, conda-forge, PyTorch's own index or JAX's release page.
Origin = Literal["pypi", "conda", "pytorch", "jax-releases"]


def canonical(name: str) -> str:
    """A package name in PEP 503 form. (`packaging.utils` is slow to import.)"""
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement_name(requirement: str) -> str:
    """The canonical name that a requirement or a conda spec starts with."""
    return canonical(re.split(r"[^\w.-]", requirement.strip())[0])


class Package(Struct, frozen=True):
    """One entry of a lock, of an installed environment or of a pasted list."""

    name: str
    version: str  # with any local tag: "0.4.25+cuda11.cudnn86"
    source: Literal["pypi", "conda"] = "pypi"
    build: str = ""  # conda's build string


class Stack(Struct, frozen=True):
    """What is known of one environment, whether planned, locked, installed or pasted.

    Keys of `versions`: python, jax, jaxlib, plugin, pjrt, torch, torchvision, torchaudio, numpy, scipy,
    ml-dtypes, cuda (the toolkit, X.Y), and each library of the matrix: cudnn, nccl, ptxas, cublas...
    A missing key is unknown.
    """

    versions: Mapping[str, str] = field(default_factory=dict)
    jax_gpu: bool | None = None  # False: a CPU-only jaxlib, with no plugin
    jax_cuda: tuple[int, ...] = ()  # the CUDA major of each GPU build of JAX; one is sound
    jax_origin: Origin | None = None
    jax_local: str = ""  # "cuda11.cudnn86"
    torch_gpu: bool | None = None
    torch_cuda: str | None = None  # "12.1"
    torch_origin: Origin | None = None
    library_majors: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # CUDA majors of each library

    def __hash__(self) -> int:
        """So that verdicts can be cached. A stack's mappings are never changed once it is made."""
        return hash((frozenset(self.versions.items()), self.jax_cuda, self.jax_local, self.torch_cuda))
