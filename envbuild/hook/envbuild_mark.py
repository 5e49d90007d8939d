"""Mark this environment as in use, so that `envbuild clean` on another node keeps it.

envbuild_mark.pth imports this as Python starts, since `env/bin/python` needs no snippet. It starts no thread
and no process, and no failure of it may trouble the program. envbuild's environment/marking.py explains the
marks' names.
"""

from __future__ import annotations

import atexit
import os


def start() -> None:
    """This file lies in BUILD/lib/pythonX.Y/site-packages."""
    try:
        _mark(os.path.realpath(__file__).rsplit("/", 4)[0] + "/.in-use")
    except (OSError, ValueError):  # an image, or someone else's environment
        return


def this_machine() -> str:
    """The same for all processes that see the same process ids."""
    with open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return "".join(filter(str.isalnum, file.read().decode() + os.readlink("/proc/self/ns/pid")))


def forget_ended(marks: str) -> None:
    """Remove the marks of this machine's Pythons that ended abruptly, which no other node can tell."""
    try:
        names, machine = os.listdir(marks), this_machine()
    except OSError:
        return
    for name in names:
        parts = name.split("+")
        if parts[0] == "python" and parts[3:4] == [machine] and _has_ended(parts[2]):
            _unlink(f"{marks}/{name}")


def _has_ended(pid: str) -> bool:
    """A signal tells even where /proc hides other users' processes."""
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def _mark(marks: str) -> None:
    get = os.environ.get
    if get("SLURMD_NODENAME") and get("SLURM_JOB_ID") and get("SLURM_CLUSTER_NAME"):
        job = get("SLURM_ARRAY_JOB_ID") or get("SLURM_JOB_ID")
        _create(f"{marks}/slurm+{job}+++{get('SLURM_CLUSTER_NAME')}")
        return
    job = get("PBS_JOBID") or get("LSB_JOBID") or (get("SGE_JOB_SPOOL_DIR") and get("JOB_ID")) or ""
    number = job[: len(job) - len(job.lstrip("0123456789"))]
    machine = this_machine()

    def named(kind: str, pid: int) -> str:
        return f"{marks}/{kind}+{number}+{pid}+{machine}+{os.uname().nodename}"

    # A parent's mark would not do: a launcher may end long before the program that it started.
    if os.path.exists(named("shell", os.getpid())):
        return
    _create(named("python", os.getpid()))
    atexit.register(_remove, named("python", os.getpid()), os.getpid())


def _create(path: str) -> None:
    if not os.path.exists(path):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))


def _remove(path: str, owner: int) -> None:
    """A forked child runs this too. A pool's workers are often killed, and leave their marks behind."""
    if os.getpid() == owner:
        _unlink(path)
        forget_ended(os.path.dirname(path))


def _unlink(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return
