"""`envbuild resolve`: choose a stack, and lock it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envbuild.commands.answer import Answer, Suggestion, change_lines
from envbuild.commands.choose import best_answer, with_caveats
from envbuild.commands.question import Question, pose
from envbuild.commands.suggest import around_failure, other_torches
from envbuild.errors import UnfinishedError
from envbuild.lockfile.files import previous_lock, write_lock
from envbuild.lockfile.schema import Inputs, Limit, Lock
from envbuild.matrix.load import load_matrix
from envbuild.model.package import canonical
from envbuild.model.progress import Progress, silent
from envbuild.model.resolve_options import ResolveOptions
from envbuild.model.target import COMPAT_PACKAGE
from envbuild.project.read import Project
from envbuild.resolver.explain import Reason
from envbuild.resolver.problem import PlanningProblem, is_of_the_stack, parse_line
from envbuild.resolver.rules.case import title
from envbuild.resolver.select import make_problem

if TYPE_CHECKING:
    from envbuild.locking.outcome import Locked, Unlockable

_NOT_READ = "The libraries' source was not read, nor your own. A lock reads it, and may take an older JAX."


def answer_only(options: ResolveOptions, *, remember: bool = True) -> Answer:
    """The matrix's answer, with no network."""
    problem, answer = _ask_the_matrix(pose(options, remember=remember))
    if answer.summary and _has_code(problem):
        answer = replace(answer, reasons=(*answer.reasons, Reason(_NOT_READ)))
    return _with_warnings(answer, problem)


def _has_code(problem: PlanningProblem) -> bool:
    """Whether the request holds more than the stack, all of which the matrix knows."""
    request = problem.request
    known = (is_of_the_stack(parse_line(text).name, problem.matrix) for text in request.packages)
    return bool(request.code or request.direct or not all(known))


def answer_and_lock(options: ResolveOptions, progress: Progress = silent) -> Answer:
    from envbuild.system.dirlock import changing  # `--no-lock` takes no turn

    with changing(Path(options.lock), progress):
        return lock_question(pose(options), progress)


def lock_question(question: Question, progress: Progress) -> Answer:
    """Lock the newest stack that the mirrors hold. What is locked already stays, unless upgraded.

    The imports here and below are late so that `--no-lock` loads no locking code, and a lock that still
    stands no solver. The caller holds `changing` from before it reads the lock.
    """
    answer = _solve(question, progress)
    if answer.lock is None:
        return _with_checked_suggestions(answer, question.options, progress)
    if answer.lock != question.previous:
        path = Path(question.options.lock)
        if previous_lock(path) != question.previous:  # git and editors wait for no turn
            raise UnfinishedError(
                f"Something else changed {path} meanwhile, so it is left as it is.", "Run the command again."
            )
        write_lock(path, answer.lock)
    return answer


def _with_checked_suggestions(answer: Answer, options: ResolveOptions, progress: Progress) -> Answer:
    """A refusal of `options`, with only those ways out that lock. Nothing is written."""
    from envbuild.commands.trials import tried

    def trial(suggestion: Suggestion) -> Answer:
        progress(f"Trying a way out: {suggestion.change}")
        question = pose(suggestion.options)
        if suggestion.offers is not None:  # the site's libraries, once the suggested one is installed
            question = replace(question, target=replace(question.target, offers=suggestion.offers))
        return _solve(question, silent)

    return tried(answer, options, trial)


def _solve(question: Question, progress: Progress) -> Answer:
    """The new lock is not yet written, nor any way out tried."""
    from envbuild.locking.outcome import Unlockable

    options, target, project = question.options, question.target, question.project
    problem, answer = _ask_the_matrix(question)
    if answer.summary is None:
        return answer
    result = _lock(question, problem, progress)
    if isinstance(result, Unlockable):
        return Answer(
            target.node,
            reasons=tuple(map(Reason, (*result.reasons, *_other_channels(project, result)))),
            assumptions=target.assumptions,
            warnings=project.notes,
            suggestions=(*around_failure(options, problem, result), *other_torches(options, problem)),
        )

    reasons = _true_of_the_lock(answer, result, follows=question.start is not question.previous)
    lock = replace(
        result.lock,
        site_setup=target.setup,
        partitions=tuple(target.partitions),
        inputs=None if question.inputs == Inputs(given=problem.request) else question.inputs,
    )
    if result.plan:  # a lock that still stands keeps its own
        lock = replace(lock, limits=(*_stack_limits(reasons, result), *lock.limits))
    answer = replace(
        answer,
        summary=lock.stack,
        stack=result.stack,
        site=lock.site,
        lock=lock,
        previous=question.previous,
        reasons=reasons,
        warnings=(*answer.warnings, *result.warnings, *_unlike_the_default(question, lock)),
        changes=tuple(change_lines(question.previous, lock)),
    )
    return _with_warnings(answer, problem)


def _lock(question: Question, problem: PlanningProblem, progress: Progress) -> "Locked | Unlockable":
    from envbuild.locking.current import kept_lock

    options, start, base = question.options, question.start, Path(question.options.lock).parent
    asked = (problem.request, problem.node, problem.matrix)
    again = bool(options.upgrade or options.upgrade_packages or options.refresh)
    if not again and (kept := kept_lock(start, *asked, offers=problem.offers, base=base)):
        return kept
    from envbuild.locking.lock import make_lock

    if (
        start and start is not question.previous
    ):  # another node would get the newest JAX, but a twin wants the same
        lasting = tuple(limit for limit in start.limits if limit.kind != "files")
        start = replace(start, node=problem.node, limits=lasting)
    return make_lock(
        *asked,
        offers=problem.offers,
        previous=None if options.upgrade else start,
        upgrade_packages=options.upgrade_packages,
        afresh=again,
        base=base,
        progress=progress,
    )


def _ask_the_matrix(question: Question) -> tuple[PlanningProblem, Answer]:
    target, project = question.target, question.project
    problem = make_problem(project.request, target.node, load_matrix(), target.offers)
    answer = best_answer(question.options, target, problem)
    return problem, replace(answer, warnings=(*project.notes, *answer.warnings))


def _with_warnings(answer: Answer, problem: PlanningProblem) -> Answer:
    """Add what there is to say of the versions that were chosen in the end."""
    if answer.summary is None or answer.stack is None:
        return answer
    if problem.request.preferred:
        from envbuild.locking.authors import departures

        changed = departures(problem.request, answer.summary, answer.lock)
        return with_caveats(replace(answer, warnings=(*answer.warnings, *changed)), problem, answer.stack)
    return with_caveats(answer, problem, answer.stack)


def _other_channels(project: Project, failed: "Unlockable") -> Iterator[str]:
    """The likely cause of a failure among the user's conda packages, if their file names other channels."""
    asked = {canonical(spec.split()[0]) for spec in project.request.conda_packages}
    cause = failed.cause
    if project.channels and cause and cause.kind == "conda-conflict" and (names := asked & cause.packages):
        yield (
            f"The likely cause: your files take packages from {' and '.join(project.channels)}, and envbuild "
            f"uses conda-forge alone. Take {', '.join(sorted(names))} out of the file, and get it from PyPI, "
            "the site's modules or a conda environment of its own."
        )


def _unlike_the_default(question: Question, lock: Lock) -> Iterator[str]:
    """A named lock that follows the default one is its twin, so a framework that differs is named."""
    if question.start is None or question.start is question.previous or question.options.upgrade:
        return
    for key in ("jax", "torch"):
        theirs, own = getattr(question.start.stack, key), getattr(lock.stack, key)
        if theirs and own and theirs != own:
            yield f"This lock has {key} {own}, since the default lock's {theirs} does not lock for its node."


def _from_code(locked: "Locked") -> dict[str, str]:
    return {limit.package: limit.reason for limit in locked.lock.limits if limit.kind == "code"}


def _stack_limits(reasons: Iterable[Reason], locked: "Locked") -> Iterator[Limit]:
    """The reasons, for `envbuild why`. Those that the code gave are in the lock already."""
    if (node := locked.lock.node).forward_compat:
        yield Limit(
            COMPAT_PACKAGE, "stack", f"--forward-compat chose it for driver {node.driver} and the GPUs."
        )
    for reason in reasons:
        if (key := reason.about or reason.holds_back) and reason.about not in _from_code(locked):
            yield Limit(key, "kept" if reason.kept else "stack", " ".join(reason.text.split()))


def _true_of_the_lock(answer: Answer, locked: "Locked", *, follows: bool) -> tuple[Reason, ...]:
    """The matrix's reasons, corrected for each part that the lock holds in another version."""
    why = "the newest with which the whole request locks"
    if locked.kept:
        why = f"as {'in the default lock' if follows else 'locked before'}; --upgrade looks again"
    reasons = list(answer.reasons)
    for key in ("jax", "torch", "cuda", "cudnn", "python"):
        best, own = getattr(answer.summary, key), getattr(locked.lock.stack, key)
        if best and own != best:
            text = f"{title(key)} {own} is {why}. The matrix's choice is {best}."
            reason = Reason(text, key, kept=locked.kept)
            if because := _from_code(locked).get(key):
                reason = Reason(f"{title(key)} {own}, because {because}", key, holds_back=key)
            reasons = [*(one for one in reasons if one.about != key), reason]
    return (*reasons, *map(Reason, locked.notes))
