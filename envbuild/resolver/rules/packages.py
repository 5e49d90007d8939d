"""Rules on the Python packages, and the two that apply rows of the matrix: known-bad stacks and bounds."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from envbuild.matrix.lookup import Matrix
from envbuild.matrix.schema import Bound, KnownBad
from envbuild.model.package import Stack
from envbuild.model.target import Node
from envbuild.model.text import Spec
from envbuild.model.verdict import WITHOUT_A_GPU, Verdict
from envbuild.model.versions import matches, version_key
from envbuild.resolver.rules.case import Case, no, title, unknown, yes
from envbuild.resolver.stack import PYTHON_PACKAGES


def jax_has_one_gpu_build(case: Case) -> Iterator[Verdict]:
    rule, stack = "jax-gpu-build", case.stack
    jaxlib = stack.versions.get("jaxlib")
    if stack.jax_gpu is False:
        reason = f"jaxlib {jaxlib} is a CPU build, and no CUDA plugin is installed"
        yield no(rule, reason, "cpu-only-jaxlib", subject="jaxlib")
    elif len(stack.jax_cuda) > 1:
        builds = " and ".join(f"CUDA {cuda}" for cuda in stack.jax_cuda)
        reason = f"JAX has two GPU builds installed ({builds}), and one hides the other"
        yield no(rule, reason, "jax-jaxlib-mismatch", subject="plugin", remedy="keep only one of them")
    elif stack.jax_gpu and case.jax_build is None:
        yield unknown(rule, f"the matrix has no row for this CUDA build of jaxlib {jaxlib or ''}".strip())
    elif stack.jax_gpu:
        yield yes(rule, f"JAX has a CUDA {stack.jax_cuda[0]} build")
    elif "jax" in stack.versions or jaxlib:
        yield unknown(rule, "nothing shows whether this JAX is a CUDA build")


def jaxlib_fits_jax(case: Case) -> Iterator[Verdict]:
    """jax refuses a jaxlib that is newer than itself, or older than its own minimum."""
    rule, jax, jaxlib = "jax-jaxlib", case.stack.versions.get("jax"), case.stack.versions.get("jaxlib")
    if jax is None or jaxlib is None:
        return
    release = case.matrix.jax_release(jax)
    wanted = f"=={release.jaxlib if release else jax}"
    if version_key(jaxlib) > version_key(jax):
        reason = f"jax {jax} refuses the newer jaxlib {jaxlib}"
        yield no(rule, reason, "jax-jaxlib-mismatch", subject="jaxlib", wanted=wanted)
    elif release and version_key(jaxlib) < version_key(release.min_jaxlib):
        reason = f"jax {jax} needs jaxlib {release.min_jaxlib} or newer, and this is {jaxlib}"
        doubted = release.doubts("min_jaxlib")
        yield no(rule, reason, "jax-jaxlib-mismatch", subject="jaxlib", wanted=wanted, doubted=doubted)
    elif release or version_key(jaxlib) == version_key(jax):
        yield yes(rule, f"jax {jax} accepts jaxlib {jaxlib}")
    else:
        yield unknown(rule, f"the matrix has no jax {jax}")


def plugin_fits_jaxlib(case: Case) -> Iterator[Verdict]:
    rule, versions = "jax-plugin", case.stack.versions
    jaxlib = versions.get("jaxlib") or versions.get("plugin")
    for part in ("plugin", "pjrt"):
        version = versions.get(part)
        if version is None or jaxlib is None:
            continue
        if version_key(version) == version_key(jaxlib):
            yield yes(rule, f"the CUDA {part} is {version}, as jaxlib is")
            continue
        # JAX's own extras have installed a plugin between jaxlib and jax, which old releases load.
        between = version_key(jaxlib) < version_key(version) <= version_key(versions.get("jax", jaxlib))
        blocks = not between or case.matrix.jax_has("refuses_other_plugin", jaxlib)
        reason = f"the CUDA {part} is {version}, but jaxlib is {jaxlib}"
        yield no(rule, reason, "jax-jaxlib-mismatch", subject=part, wanted=f"=={jaxlib}", blocks=blocks)


def python_packages_fit(case: Case) -> Iterator[Verdict]:
    """What the metadata of jax, and of torch's companions, declares."""
    versions, matrix = case.stack.versions, case.matrix
    jax, torch = matrix.jax_release(versions.get("jax", "")), matrix.torch_release(versions.get("torch", ""))
    if jax:
        yield from _declared(case, f"jax {jax.version}", jax.requires, jax.doubts("requires"))
    if torch:
        yield from _declared(case, f"torch {torch.version}", torch.companions, torch.doubts("companions"))


def known_bad(case: Case) -> Iterator[Verdict]:
    """A "no" for each row of known-bad stacks whose conditions are all known to hold."""
    values = _condition_values(case.stack, case.node, case.matrix)
    for row in case.matrix.known_bad_rows.met_by(values):
        if row.jax_origin not in (None, case.stack.jax_origin):
            continue
        if case.node.cpu and row.cause not in WITHOUT_A_GPU:
            continue
        met = _conditions_met(row.when, values)
        if met is None or (ahead := _pairs_ahead(row.newer_than, values)) is None:
            continue
        # An empty specifier only asks that a package is there, so its version is named only if no other is.
        named = {key: value for key, value in met.items() if row.when[key]} | ahead
        first, *others = (f"{title(key)} {value}" for key, value in (named or met).items())
        scope = f"{first} with {' and '.join(others)}" if others else first
        verdict = no(
            row.name,
            f"{scope}: {row.symptom}",
            row.cause,
            subject=row.subject,
            wanted=row.wanted,
            remedy=row.remedy,
            blocks=row.severity == "blocks",
            doubted=row.evidence == "unconfirmed",
        )
        yield replace(verdict, avoid=row.avoid, only_slows=row.only_slows)


def feared_on(stack: Stack, node: Node, matrix: Matrix) -> list[KnownBad]:
    """The rows that hold of this node's driver, and that nothing known of the stack rules out.

    A log often comes with no package list. Its failure can then still be one that the driver is known for.
    """
    values = _condition_values(stack, node, matrix)
    feared = []
    for row in matrix.known_bad:
        known = {key: spec for key, spec in row.when.items() if values.get(key)}
        if row.avoid and known.keys() & {"driver", "driver_cuda"} and _conditions_met(known, values):
            feared.append(row)
    return feared


def bounds_hold(case: Case) -> Iterator[Verdict]:
    """The bounds that packages' metadata lacks, such as an old jaxlib's need for NumPy 1."""
    for row in bounds_for(case.stack.versions, case.matrix):
        rule, version = f"bound-{row.package}", case.stack.versions.get(row.package)
        scope = " with ".join(f"{title(key)} {case.stack.versions[key]}" for key in row.when)
        demand = f"{scope} needs {row.package}{row.spec}"
        if version is None:
            if row.package in PYTHON_PACKAGES:  # any other may well not be installed
                yield unknown(rule, f"{demand}, and its version is not known")
        elif matches(version, row.spec):
            yield yes(rule, f"{demand}, and this is {version}")
        else:
            yield no(
                rule,
                f"{demand}, and this is {version}: {row.symptom}",
                "python-dependency",
                subject=row.package,
                wanted=row.spec,
                blocks=row.severity == "blocks",
                doubted=row.evidence == "unconfirmed",
            )


def bounds_for(versions: Mapping[str, str], matrix: Matrix) -> list[Bound]:
    """The bounds that apply to a stack with these versions."""
    return list(matrix.bound_rows.met_by({key: (version,) for key, version in versions.items()}))


def _declared(case: Case, owner: str, specs: Mapping[str, str], doubted: bool) -> Iterator[Verdict]:
    for name, spec in specs.items():
        rule, version = f"declared-{name}", case.stack.versions.get(name)
        if version is not None and matches(version, spec):
            yield yes(rule, f"{name} {version} fits {owner}")
        elif version is not None:
            reason = f"{owner} needs {name}{spec}, and this is {version}"
            yield no(rule, reason, "python-dependency", subject=name, wanted=spec, doubted=doubted)


def _condition_values(stack: Stack, node: Node, matrix: Matrix) -> dict[str, tuple[str, ...]]:
    """All that a known-bad row can ask about. Each key has a tuple, since a node can have several GPUs."""
    values = {key: (version,) for key, version in stack.versions.items()}
    branch = matrix.driver_branch(node.driver) if node.driver else None
    return {
        **values,
        "torch_cuda": (stack.torch_cuda,) if stack.torch_cuda else (),
        "capability": tuple(gpu.capability for gpu in node.gpus),
        "driver": (node.driver,) if node.driver else (),
        "driver_cuda": (branch.cuda,) if branch else (),
    }


def _conditions_met(when: Mapping[str, Spec], values: Mapping[str, tuple[str, ...]]) -> dict[str, str] | None:
    """The value that meets each condition; None unless all are known and met."""
    met = {}
    for key, spec in when.items():
        for value in values.get(key, ()):
            if matches(value, spec):
                met[key] = value
                break
        else:
            return None
    return met


def _pairs_ahead(pairs: Mapping[str, str], values: Mapping[str, tuple[str, ...]]) -> dict[str, str] | None:
    """The values of each pair; None unless all are known, with the first of a later X.Y than the second."""
    met: dict[str, str] = {}
    for newer, older in pairs.items():
        if not (values.get(newer) and values.get(older)):
            return None
        if version_key(values[newer][0])[:2] <= version_key(values[older][0])[:2]:
            return None
        met |= {newer: values[newer][0], older: values[older][0]}
    return met
