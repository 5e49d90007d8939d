"""`envbuild try`: run the user's command on this machine's CPU as a job would, and explain a failure."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from envbuild.cluster.this_job import LAUNCHERS
from envbuild.doctor.evidence import GivenFacts, gather
from envbuild.doctor.explain import circumstances_in, load_catalog, load_knowledge
from envbuild.doctor.failures import unexplained_errors
from envbuild.doctor.findings import diagnose
from envbuild.doctor.log import clean_log
from envbuild.doctor.messages import anchors
from envbuild.doctor.privacy import without_secrets
from envbuild.doctor.schema import Diagnosis, Quote
from envbuild.doctor.sieve import sift
from envbuild.doctor.tracebacks import last_traceback
from envbuild.doctor.unmet import find_unmet
from envbuild.environment.enter import find_program, job_environment
from envbuild.environment.installed import (
    Environment,
    ask_interpreter,
    find_distributions,
    find_environment,
    packages_of,
)
from envbuild.environment.probing import leaving_no_mark
from envbuild.errors import InputError
from envbuild.lockfile.files import read_receipt
from envbuild.matrix.load import load_matrix
from envbuild.model.ending import Ending
from envbuild.model.target import Node
from envbuild.network.secrets import hide_secrets
from envbuild.repair.installation import Installation, Location
from envbuild.resolver.stack import stack_from_packages
from envbuild.system.limits import CAPPED, THREAD_COUNTS, hit_resource_limit, thread_limit
from envbuild.system.supervised import Program, Running, Stream, supervised

_MOST_THREADS = 4
_LAST_LINES, _LINE_LENGTH = 5, 300
# Without the last, JAX's CUDA plugin logs a traceback as it finds no device.
_ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
_ANYWHERE = ("jax-jaxlib-mismatch", "python-dependency")  # the broken rules that matter with no GPU
_NEEDS_THE_JOB = (
    "The program asks for what only a job has, such as a GPU or other tasks, so it cannot be tried past "
    "this point. That shows no fault in the environment."
)
_NO_NETWORK = "It ran with no network. If it downloads anything, fetch that before the job starts."

Show = Callable[[Stream, bytes], None]


class TrialOptions(Struct, frozen=True):
    command: Sequence[str]
    prefix: Path
    gpus: int
    seconds: int
    offline: bool = False


class Trial(Struct, frozen=True):
    ending: Ending
    diagnosis: Diagnosis

    @property
    def passed(self) -> bool:
        """A training run is not meant to end within the limit, so getting that far is a pass."""
        return self.ending.timed_out or self.ending.code == 0


def try_command(options: TrialOptions, show: Show) -> Trial:
    """`show` gets the program's output as it comes. Only what doctor would read of it is kept."""
    if os.path.basename(options.command[0]) in LAUNCHERS:
        raise InputError(
            f"`try` runs a program on this machine, and {options.command[0]} would start a job.",
            "Give it the command that the job runs: envbuild try -- python train.py",
        )
    hide_secrets()
    environment = find_environment(options.prefix)
    program = _program(environment, options)
    wanted = anchors(load_catalog())
    with leaving_no_mark(environment.python), supervised(program) as running:
        excerpt = sift(_shown(running, show), wanted)
        ending = running.ending()
    log = clean_log(excerpt.decode(errors="replace"))
    trial = Trial(ending, Diagnosis("clean"))
    if not trial.passed:
        return Trial(ending, _explained(log, ending, environment, program))
    # A worker or a thread can die while the program waits for it.
    if ending.timed_out and (traceback := last_traceback(log)):
        said = without_secrets(traceback.error.partition("\n")[0])[:_LINE_LENGTH]
        return Trial(ending, Diagnosis("clean", notes=(f"It printed an error, and may have hung: {said}",)))
    return trial


def _program(environment: Environment, options: TrialOptions) -> Program:
    """The job's own variables, and over them those that put it on a few cores of the CPU."""
    threads = min(thread_limit(), _MOST_THREADS)
    variables = job_environment(environment, {**os.environ, "ENVBUILD_ALLOW_CPU": "1"})
    variables |= _ON_THE_CPU | dict.fromkeys(THREAD_COUNTS, str(threads))
    variables |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    stand_ins = f"--xla_force_host_platform_device_count={options.gpus}"
    variables["XLA_FLAGS"] = f"{variables.get('XLA_FLAGS', '')} {stand_ins}".strip()
    variables.pop("JAX_NUM_CPU_DEVICES", None)  # it would win over the flag
    path = find_program(options.command[0], variables, options.prefix)
    return Program(path, options.command, variables, options.seconds, threads, options.offline)


def _shown(running: Running, show: Show) -> Iterator[bytes]:
    for stream, piece in running.output():
        show(stream, piece)
        yield piece


def _explained(log: str, ending: Ending, environment: Environment, program: Program) -> Diagnosis:
    """Doctor's reading of the log, beside the environment's packages.

    Preflight is not run: what it finds about the node's GPU cannot be why a program failed on the CPU. And a
    message about a missing GPU means nothing here, where doctor would take it for a fault.
    """
    traceback = last_traceback(log)
    if "needs-the-job" in circumstances_in(traceback.error if traceback else "\n".join(_last_lines(log))):
        return Diagnosis("unknown", notes=(_NEEDS_THE_JOB,), unexplained=_showing_lines(log))
    evidence = gather([log], _known_of(environment, program, log), load_knowledge())
    verdicts = [
        one for one in evidence.verdicts if one.answer == "yes" or (one.fault and one.cause in _ANYWHERE)
    ]
    diagnosis = diagnose(replace(evidence, verdicts=verdicts))
    if diagnosis.findings:
        return diagnosis
    notes = list(diagnosis.notes)
    if hit_resource_limit(log, ending):
        notes.append(f"This machine may have stopped it. {CAPPED}")
    elif program.offline:
        notes.append(_NO_NETWORK)
    return replace(diagnosis, status="unknown", notes=tuple(notes), unexplained=_showing_lines(log))


def _known_of(environment: Environment, program: Program, log: str) -> GivenFacts:
    interpreter = ask_interpreter(environment, program.variables)
    distributions = find_distributions(environment, interpreter)
    packages = packages_of(interpreter, distributions)
    receipt = read_receipt(environment.prefix)
    node = receipt.lock.node if receipt else Node(arch=os.uname().machine)
    stack = stack_from_packages(packages, load_matrix(), complete=True, arch=node.arch)
    location = Location(str(environment.prefix), str(environment.python), receipt)
    installation = Installation(stack, packages, node, (), location)
    return GivenFacts(live=installation, unmet=find_unmet(log, distributions))


def _showing_lines(log: str) -> tuple[Quote, ...]:
    """The lines that look like errors, or else the last ones."""
    return unexplained_errors(log) or tuple(Quote(line, "") for line in _last_lines(log))


def _last_lines(log: str) -> list[str]:
    return [without_secrets(line)[:_LINE_LENGTH] for line in log.splitlines()[-_LAST_LINES:]]
