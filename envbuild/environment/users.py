"""Who uses a build, on any node: read the marks that `environment.marking` describes.

A wrong "nobody" takes the environment from a running job, and a wrong "somebody" only costs space. So where
nothing can tell whether a mark's job has ended, the mark holds for longer than jobs usually run.
"""

import os
import re
import time
from pathlib import Path

from msgspec import Struct

from envbuild.cluster.running import RunningJobs
from envbuild.environment.marking import MARKS
from envbuild.hook.envbuild_mark import this_machine
from envbuild.system.dirlock import SILENCE_SECONDS, start_of, users_of

_LONGEST_DAYS = 30
_NAME = re.compile(r"(slurm|shell|python)\+(\d*)\+(\d{0,10})\+(\w*)\+(.*)", re.ASCII)


class Mark(Struct, frozen=True):
    path: Path
    kind: str
    job: str
    pid: int
    machine: str
    where: str
    mine: bool  # this user's; /proc and a scheduler may hide other people's work
    age: float  # seconds since it was last touched


def marks_in(build: Path) -> list[Mark]:
    """List these before asking a scheduler, or a job that starts in between would count as ended."""
    marks = []
    for path in sorted((build / MARKS).glob("*")):
        if not (found := _NAME.fullmatch(path.name)):
            continue
        try:
            status = path.lstat()
        except FileNotFoundError:
            continue
        kind, job, pid, machine, where = found.groups()
        mine, age = status.st_uid == os.getuid(), time.time() - status.st_mtime
        marks.append(Mark(path, kind, job, int(pid or 0), machine, where, mine, age))
    return marks


def why_in_use(build: Path, marks: list[Mark], jobs: RunningJobs) -> str | None:
    """A clause that names one user of the build; None if it has none."""
    if pids := users_of(build):
        return f"process {pids[0]} is using it"
    return why_marked(marks, jobs)


def why_marked(marks: list[Mark], jobs: RunningJobs) -> str | None:
    """The same by the marks alone, which is all that an image has."""
    return next(filter(None, (why_held(mark, jobs) for mark in marks)), None)


def why_held(mark: Mark, jobs: RunningJobs) -> str | None:
    """None once the mark has expired."""
    if mark.kind == "slurm":
        who = f"job {mark.job} of the cluster {mark.where}"
        running = jobs.on_slurm(mark.where, mark.job, mine=mark.mine)
    else:
        who = f"job {mark.job} on {mark.where}" if mark.job else f"process {mark.pid} on {mark.where}"
        running = _process_runs(mark, jobs)
    if running:
        return f"{who} is using it"
    if running is None and mark.age < _LONGEST_DAYS * 86400:
        return f"{who} may be using it. If that has ended, run this there or delete {mark.path}"
    return None


def _process_runs(mark: Mark, jobs: RunningJobs) -> bool | None:
    """None where nothing tells."""
    if mark.mine and mark.machine == _this_machine():
        return bool(start_of(mark.pid))
    if mark.kind == "python":  # its job's number could be another cluster's, so absence proves nothing
        return (bool(mark.job) and jobs.listed(mark.job)) or None
    if mark.age < SILENCE_SECONDS:
        return True
    return jobs.listed(mark.job) if mark.job else False  # a suspended job is silent too


def _this_machine() -> str | None:
    try:
        return this_machine()
    except OSError:
        return None
