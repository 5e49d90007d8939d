"""Answers: a rule's verdict, and a check made on a real environment."""

from typing import Literal

from msgspec import Struct

from envbuild.model.fix import Fix

# These names are part of the JSON output. Each needs an `[[advice]]` in matrices/signatures/causes.toml.
Cause = Literal[
    "driver-too-old",
    "driver-broken",
    "gpu-unsupported",
    "no-gpu-visible",
    "gpu-exclusive",
    "gpu-memory",
    "slurm-binding",
    "fork-after-init",
    "cudnn-mismatch",
    "cuda-library-mismatch",
    "library-shadowed",
    "ptxas",
    "cpu-only-jaxlib",
    "jax-jaxlib-mismatch",
    "python-dependency",
    "glibc-too-old",
    "cpu-unsupported",
    "damaged-install",
    "network",
    "host-memory",
    "host-limits",
    "disk-full",
    "time-limit",
    "install-conflict",
    "user-code",
]
# The causes that can also stop a program on a machine with no GPU.
WITHOUT_A_GPU: tuple[Cause, ...] = (
    "jax-jaxlib-mismatch",
    "python-dependency",
    "glibc-too-old",
    "cpu-unsupported",
    "damaged-install",
)


class Verdict(Struct, frozen=True):
    """One rule's answer about one stack on one node."""

    rule: str
    answer: Literal["yes", "no", "unknown"]
    reason: str
    cause: Cause | None = None
    blocks: bool = True  # False: a "no" is only a warning
    subject: str = ""  # the key of `Stack.versions` that is best changed
    wanted: str = ""  # a specifier for `subject` that would satisfy this rule, where there is one
    remedy: str = ""  # other advice
    demand: str = ""  # what the rule asks of a library, without the version that fell short
    avoid: bool = False  # a warning that `resolve` accepts only where no other stack will do
    only_slows: bool = False  # a warning that `resolve` prefers to any other

    @property
    def fault(self) -> bool:
        """Whether the stack is unsound."""
        return self.answer == "no" and self.blocks

    @property
    def warning(self) -> bool:
        return self.answer == "no" and not self.blocks


class Check(Struct, frozen=True):
    """One thing that preflight or verify looked at."""

    name: str
    status: Literal["passed", "failed", "warning", "skipped"]
    detail: str
    cause: Cause | None = None
    fix: Fix | None = None
    hit_limit: bool = False  # this machine's cap on memory or threads stopped it, so it shows nothing
