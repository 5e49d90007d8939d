"""A prefix is a symbolic link to one of the builds that lie beside it.

    env -> .env.20261225-135830-870d

A conda environment cannot be moved once it is installed, so each build is made where it will stay and the
link is swapped last. Until then the old build is in use, however the new one ends.

`find_prefix` gives a `Prefix`. A rebuild then calls its `locked`, `new_build` and `use`, in that order.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from envbuild.errors import InputError, UnfinishedError
from envbuild.model.progress import Progress
from envbuild.system.dirlock import folder_lock
from envbuild.system.storage import remove

UNFINISHED = ".unfinished"  # in a build, until it is in use: its scratch space, and the sign to discard it
FOLLOWING = "_ENVBUILD_FOLLOWING"  # set by an activated shell that moves to the new build by itself
_BUILD = re.compile(r"\.(?P<name>[^/]+)\.\d{8}-\d{6}-[0-9a-f]{4}")
_STAMP = "%Y%m%d-%H%M%S"  # in a build's name, in UTC
_MOST_LINKS = 20


class Prefix(Struct, frozen=True):
    link: Path

    def current(self) -> Path | None:
        """The build that the link points at, which may have been removed since; None before the first."""
        return self.link.with_name(os.readlink(self.link)) if _links_to_a_build(self.link) else None

    def others(self) -> list[Path]:
        """The builds that no link beside them points at, oldest first. `mv env env-old` keeps one."""
        beside = list(self.link.parent.iterdir()) if self.link.parent.is_dir() else []
        builds = {path for path in beside if _prefix_name(path.name) == self.link.name and path.is_dir()}
        links = {path for path in beside if os.path.islink(path)}
        return sorted(builds - links - {Path(os.path.realpath(link)) for link in links})

    @contextlib.contextmanager
    def locked(self, progress: Progress) -> Iterator[Path]:
        """Keep other builds out, and discard what killed ones left."""
        lock = self.link.with_name(f".{self.link.name}.lock")
        with folder_lock(lock, progress, f"Waiting for another envbuild that holds {lock}...") as held:
            for folder in self.others():
                if (folder / UNFINISHED).exists() or not any(folder.iterdir()):
                    discard(folder)
            yield held

    @contextlib.contextmanager
    def new_build(self) -> Iterator[Path]:
        """An empty build, discarded afterwards unless it has been put in use."""
        stamp = f"{time.strftime(_STAMP, time.gmtime())}-{os.urandom(2).hex()}"
        folder = self.link.with_name(f".{self.link.name}.{stamp}")
        folder.mkdir()
        try:
            (folder / UNFINISHED).mkdir()
            yield folder
        finally:
            if self.current() != folder:
                discard(folder)

    def use(self, folder: Path, held: Path) -> None:
        """Point the link at a finished build, in one step.

        `held` is what `locked` gave. It is gone if another envbuild has taken this one for dead, and that one
        may have discarded this build.
        """
        if not held.exists():
            raise UnfinishedError(
                "This build was silent for so long that another envbuild took over.", "Run it again."
            )
        remove(folder / UNFINISHED)
        draft = held / "link"
        draft.symlink_to(folder.name)
        if self.link.exists() and not self.link.is_symlink():
            self.link.rmdir()  # it was empty; if it is no longer, this fails and nothing is lost
        draft.replace(self.link)


def find_prefix(given: Path) -> Prefix:
    """The prefix that a path names, through the user's own links.

    The path of a build stands for its prefix. A path that holds anything of the user's is refused, since the
    link would replace it.
    """
    path = _absolute(given)
    for _ in range(_MOST_LINKS):
        if name := _prefix_name(path.name):
            path = path.with_name(name)
        if _links_to_a_build(path):
            return Prefix(path)
        if not path.is_symlink():
            break
        path = _absolute(path.parent / os.readlink(path))
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise InputError(
            f"{path} exists and is not an environment that envbuild made, so it is left alone.",
            "Name a new folder with --prefix, or move this one away.",
        )
    if os.path.ismount(path) or path == Path.cwd():
        raise InputError(
            f"{path} can't be replaced by a link, as a prefix must be.", f"Use --prefix {path / 'env'}."
        )
    return Prefix(path)


def build_at(path: Path) -> Path | None:
    """The build that a path leads to; None for an environment that envbuild will never remove."""
    real = Path(os.path.realpath(path))
    return real if _prefix_name(real.name) else None


def started_at(build: Path) -> float:
    """When a build began, by its name: unlike its files' times, no `touch` changes that. 0 if unknown."""
    import calendar  # the quick commands load this module

    try:
        return calendar.timegm(time.strptime(build.name.rpartition(".")[2].rpartition("-")[0], _STAMP))
    except ValueError:
        return 0


def discard(folder: Path) -> None:
    """Remove a build. Interrupted, it stays marked, and the next build finishes the job."""
    with contextlib.suppress(OSError):
        (folder / UNFINISHED).mkdir()
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.name != UNFINISHED:
                remove(path)
    remove(folder)


def _absolute(path: Path) -> Path:
    """Absolute, with the links in its parents followed but not the last part, which may be the prefix."""
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _prefix_name(name: str) -> str | None:
    """The name of the prefix that a build's name belongs to; None if it is no build's name."""
    found = _BUILD.fullmatch(name)
    return found["name"] if found else None


def _links_to_a_build(link: Path) -> bool:
    return link.is_symlink() and _prefix_name(os.readlink(link)) is not None
