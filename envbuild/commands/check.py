"""`envbuild check`: does a lock still fit its inputs, today's matrix and a node? It needs no network."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from envbuild.cluster.target import resolve_target
from envbuild.commands.inputs import changed_inputs
from envbuild.errors import InputError
from envbuild.lockfile.contents import needing_newer_glibc, stack_of
from envbuild.lockfile.files import read_lock
from envbuild.lockfile.place import Place, name_of, place_in
from envbuild.lockfile.question import inputs_of, options_of
from envbuild.lockfile.schema import Lock
from envbuild.lockfile.words import driver_words
from envbuild.locking.current import request_changes
from envbuild.locking.own_code import unmet_needs
from envbuild.matrix.load import load_matrix
from envbuild.matrix.lookup import Matrix
from envbuild.model.fix import Fix, Run, Say, advice
from envbuild.model.package import Stack
from envbuild.model.plan import Plan
from envbuild.model.resolve_options import ResolveOptions
from envbuild.model.target import Node, Target
from envbuild.model.verdict import Check, Verdict
from envbuild.model.versions import version_key
from envbuild.model.wording import first_few
from envbuild.resolver.explain import headline
from envbuild.resolver.rules.judge import judge
from envbuild.resolver.select import plans
from envbuild.resolver.stack import jax_build_of, torch_build_of
from envbuild.resolver.target.node import merge_nodes, stated_node

_MISFITS_NAMED = 4

_BestPlan = Callable[[], Plan | None]  # a whole search, so it is made once, and only if a check asks


def check(path: Path, target: Target, site: Path | None = None) -> list[Check]:
    """Judge the lock for the site profile's nodes; with no profile, for its own node under the flags."""
    matrix, lock = load_matrix(), read_lock(path)
    gone = []
    if site:
        profiled = resolve_target(target, site, lock.partitions, matrix)
        node = replace(profiled.node, forward_compat=lock.node.forward_compat)
        gone = [library.load[-1] for library in lock.site if library not in (profiled.offers or ())]
    else:
        node = merge_nodes([stated_node(target, matrix), lock.node], matrix)

    options = options_of(lock, str(path), str(site) if site else None).for_node(node)
    again, upgrade = _running(options), _running(replace(options, upgrade=True))
    other_stack = _running(replace(options, upgrade_packages=("jax",)))
    if not site and node.cpu == lock.node.cpu:  # the lock remembers the rest
        typed = ResolveOptions(target=target).words()[2:]
        place = Place(path, Path())
        again, upgrade, other_stack = (
            Fix.of(Run(tuple(place.resolve_words(*typed, *more))))
            for more in ((), ("--upgrade",), ("--upgrade-package", "jax"))
        )
    verdicts = judge(stack_of(lock, matrix), node, matrix)
    best_plan = cache(lambda: _best_plan(lock, node, matrix))
    checks = [_inputs(lock, path.parent, matrix, again)]
    checks += _fit(lock, verdicts, best_plan, node, matrix, again)
    checks += _warnings(verdicts, best_plan, node, matrix, other_stack)
    checks += _code(lock, path.parent, matrix, again)
    if gone:
        checks.append(Check("site", "failed", f"the site no longer offers {', '.join(gone)}", fix=again))
    if node.arch != lock.node.arch:
        detail = f"the lock is for {lock.node.arch}, not {node.arch}"
        checks.append(Check("processor", "failed", detail, fix=again))
    default = place_in(path.parent).lock
    if name_of(path) and default.is_file():  # being like that one is the point of most named locks
        return [*checks, *_like_the_default(lock, read_lock(default), path)]
    return [*checks, *_newer(lock, best_plan(), upgrade)]


def _running(options: ResolveOptions) -> Fix:
    return Fix.of(Run(tuple(options.words())))


def _inputs(lock: Lock, base: Path, matrix: Matrix, fix: Fix) -> Check:
    """Whether the user's files still ask for what was locked."""
    files = inputs_of(lock).files
    try:
        changes = changed_inputs(lock, base, matrix)
    except InputError as error:
        return Check("inputs", "failed", error.message, fix=advice(error.hint))
    if changes:
        return Check("inputs", "failed", "\n".join(changes), fix=fix)
    return Check("inputs", "passed", f"as in {', '.join(files)}" if files else "it came from no file")


def _code(lock: Lock, base: Path, matrix: Matrix, fix: Fix) -> list[Check]:
    """What the user's own code has come to need. It only warns where no other lock could do better."""
    try:
        unmet = unmet_needs(lock, base, matrix)
    except InputError as error:
        return [Check("code", "failed", error.message, fix=advice(error.hint))]
    return [
        Check("code", "failed", one.text, fix=fix) if one.mendable else Check("code", "warning", one.text)
        for one in unmet
    ]


def _fit(
    lock: Lock, verdicts: Sequence[Verdict], best_plan: _BestPlan, node: Node, matrix: Matrix, fix: Fix
) -> list[Check]:
    """Whether the lock suits the node: by today's rules, and by what its own files demand."""
    faults = [one for one in verdicts if one.fault]
    if faults and best_plan() is None:
        fix = Fix.of(Say("No stack fits this node and request. This says why, and what would:"), *fix.steps)
    checks = [Check(one.rule, "failed", one.reason, one.cause, fix) for one in faults]

    if node.glibc and (misfits := list(needing_newer_glibc(lock, node.glibc))):
        detail = f"a glibc newer than {node.glibc} is needed by {first_few(misfits, _MISFITS_NAMED)}"
        checks.append(Check("files", "failed", detail, "glibc-too-old", fix))

    # With no row for a build the rules answer unknown, which must not read as a pass.
    if unlisted := list(_without_a_row(stack_of(lock, matrix), node, matrix)):
        detail = f"the matrix has no row for this build of {' or '.join(unlisted)}, so it cannot vouch for it"
        other_matrix = advice("upgrade envbuild, or set ENVBUILD_OVERLAY as before")
        checks.append(Check("matrix", "failed", detail, fix=other_matrix))

    if not checks:
        answers = [verdict.answer for verdict in verdicts]
        where = f"{driver_words(node)}, {', '.join(gpu.name for gpu in node.gpus)}, glibc {node.glibc}"
        if node.cpu:
            where = f"a machine with no GPU, glibc {node.glibc}"
        detail = f"{answers.count('yes')} rules hold on {where}"
        if "unknown" in answers:
            detail += f"; {answers.count('unknown')} could not be decided"
        checks.append(Check("matrix", "passed", detail))
    return checks


def _warnings(
    verdicts: Sequence[Verdict], best_plan: _BestPlan, node: Node, matrix: Matrix, other_stack: Fix
) -> Iterator[Check]:
    """What the rules hold against a sound lock. Where today's choice is free of it, the fix leads there."""
    warnings = [one for one in verdicts if one.warning]
    best = best_plan() if warnings else None
    remaining = {one.rule for one in judge(best.stack, node, matrix) if one.warning} if best else set()
    for one in warnings:
        fix = advice(one.remedy)
        if best and one.rule not in remaining:
            lead = Say(f"The same request now gives {headline(best.stack.versions)}, which is free of this:")
            fix = Fix.of(lead, *other_stack.steps)
        yield Check(one.rule, "warning", one.reason, one.cause, fix)


def _without_a_row(stack: Stack, node: Node, matrix: Matrix) -> Iterator[str]:
    if stack.jax_gpu is not False and jax_build_of(stack, matrix) is None:
        yield "JAX"
    if "torch" in stack.versions and torch_build_of(stack, node, matrix) is None:
        yield "torch"


def _like_the_default(lock: Lock, default: Lock, path: Path) -> Iterator[Check]:
    differences = request_changes(lock.request, default.request)
    if lock.stack.jax != default.stack.jax:
        differences.append(f"jax went from {lock.stack.jax} to {default.stack.jax}")
    if differences:
        follow = Fix.of(Run(tuple(Place(path, Path()).resolve_words("--follow"))))
        yield Check(
            "twin", "warning", f"from this lock to the default one, {'; '.join(differences)}", fix=follow
        )


def _best_plan(lock: Lock, node: Node, matrix: Matrix) -> Plan | None:
    """What the matrix would choose today for the lock's request, within what its code can use."""
    request = lock.request
    if any(limit.package == "jax" and limit.kind == "code" for limit in lock.limits):
        request = replace(request, constraints=(*request.constraints, f"jax<={lock.stack.jax}"))
    if request.venv:  # an upgrade brings no Python, so only what runs on this one counts
        request = replace(request, python=lock.stack.python)
    return next(plans(request, node, matrix, lock.site or None), None)


def _newer(lock: Lock, best: Plan | None, upgrade: Fix) -> Iterator[Check]:
    """A warning if the matrix would now choose a newer JAX or torch for the same request."""
    versions = best.stack.versions if best else {}
    locked = {"jax": lock.stack.jax, "torch": lock.stack.torch or ""}
    newer = [key for key, own in locked.items() if version_key(versions.get(key, "")) > version_key(own)]
    if newer:
        names = " and ".join(f"{key} {versions[key]}" for key in newer)
        yield Check("newer", "warning", f"the matrix allows {names}", fix=upgrade)
