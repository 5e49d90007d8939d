"""Tell what users saved or changed in a build from what envbuild put there, and remove only the latter."""

import contextlib
import os
import re
from base64 import urlsafe_b64decode
from collections import defaultdict
from pathlib import Path, PurePosixPath

from msgspec import Struct

from envbuild.environment.contents import FILENAME, read_contents
from envbuild.environment.installed import records_of
from envbuild.environment.listings import conda_package
from envbuild.environment.marking import MARKS
from envbuild.environment.prefix import started_at
from envbuild.environment.schema import Distribution
from envbuild.lockfile.files import RECEIPT_FILE
from envbuild.model.wording import first_few
from envbuild.system.files import MEGABYTE, sha256_of
from envbuild.system.storage import Listing, remove, walk

# What envbuild or Python writes after the list of files is made, or writes again.
_OWN = re.compile(
    rf"{re.escape(FILENAME)}|\.?{re.escape(RECEIPT_FILE)}(\.\w+\.tmp)?|{re.escape(MARKS)}/.*"
    r"|.*(\.pyc|/site-packages/envbuild_hook\.py)|(.*/)?\.nfs[0-9a-f]+"
)
# Where packages keep what they can make again: Numba's compiled code, fontconfig's index.
_CACHES = re.compile(r"(^|/)(__pycache__|\.cache|\.\w+_cache)/|^var/cache/|/site-packages/.+/_*cache_*/")
_RECORDED = re.compile(r"(?m)^([^,\n]+),sha256=([\w-]{43}),")
_MOST_NAMED = 5
_USUAL_BUILD = 3600  # seconds; a longer build only has more of its files hashed


class Sorted(Struct, frozen=True):
    """The files of a build."""

    own: Listing
    saved: tuple[str, ...]  # a folder that is all the user's stands for its files, and ends in a slash

    def saved_words(self) -> str:
        return first_few(self.saved, _MOST_NAMED)


def sort_files(build: Path) -> Sorted:
    """A file is envbuild's if the build's list has it, and it is unchanged. With the list lost, none is."""
    sizes = read_contents(build) or {}
    files = walk(build)
    edited = _edited(build, [file for file in files if file[0] in sizes]) if sizes else set()
    own, saved = [], []
    for name, status in files:
        size = sizes.get(name)
        if (
            (size == status.st_size and name not in edited)
            or _OWN.fullmatch(name)
            or (size is None and _CACHES.search(name))
        ):
            own.append((name, status))
        else:
            saved.append(name)
    if not saved:
        return Sorted(own, ())
    folders = {os.path.dirname(name) for name in sizes}
    built = {str(above) for folder in folders for above in PurePosixPath(folder, "x").parents}
    names = {_outermost(name, built) for name in saved}
    theirs = tuple(name for name in names if name.endswith("/"))  # even a cache in there is not a package's
    own = [file for file in own if not file[0].startswith(theirs)]
    return Sorted(own, tuple(sorted(names, key=lambda name: (name.count("/"), name))))


def remove_own(build: Path, files: Sorted) -> bool:
    """Whether all went. Saved files stay where they are. The list goes last, so a later run can finish."""
    remove(build / RECEIPT_FILE)  # it is no environment from here on
    whole = True
    for name in (name for name, _ in files.own if name != FILENAME):
        try:
            os.unlink(f"{build}/{name}")
        except OSError as error:
            whole = whole and isinstance(error, FileNotFoundError)
    if whole:
        remove(build / FILENAME)
    # The user's empty folders matter too: git does not know a repository without its refs/.
    theirs = tuple(f"{build}/{name}" for name in files.saved if name.endswith("/"))
    for folder, _, _ in os.walk(build, topdown=False):
        if not f"{folder}/".startswith(theirs):
            with contextlib.suppress(OSError):  # it is not empty
                os.rmdir(folder)
    return whole


def _edited(build: Path, files: Listing) -> set[str]:
    """Those that were written since the build, and no longer have a hash that a package gave.

    This finds an edit that keeps the size. The time alone would not do: users touch files against a purge.
    """
    finished = min((build / FILENAME).stat().st_mtime, started_at(build) + _USUAL_BUILD)  # it is touched too
    newer = {name for name, status in files if status.st_mtime > finished and status.st_size < MEGABYTE}
    given = _given_hashes(build, [name for name, _ in files]) if newer else {}
    edited = set()
    for name in newer.intersection(given):
        with contextlib.suppress(OSError):
            if sha256_of(build / name) not in given[name]:
                edited.add(name)
    return edited


def _given_hashes(build: Path, names: list[str]) -> dict[str, set[bytes]]:
    """The hashes that the build's packages give for each file. Two packages may hold one path.

    A wheel's list inside a conda package does not count: it is older than the scripts that conda wrote.
    """
    given, from_conda = defaultdict(set), set()
    for folder, _, filename in (name.rpartition("/") for name in names):
        if folder == "conda-meta" and (package := conda_package(filename)):
            with contextlib.suppress(OSError, ValueError):
                for record in records_of(Distribution(package, "", str(build / folder / filename))):
                    from_conda.add(record.path)
                    if record.sha256:
                        given[record.path].add(bytes.fromhex(record.sha256))
    for listing in names:
        if listing.endswith(".dist-info/RECORD") and listing not in from_conda:
            with contextlib.suppress(OSError):
                for path, digest in _RECORDED.findall((build / listing).read_text(errors="replace")):
                    given[os.path.normpath(f"{listing}/../../{path}")].add(urlsafe_b64decode(f"{digest}="))
    return given


def _outermost(name: str, built: set[str]) -> str:
    """The file, or the highest folder above it that the build did not make."""
    for above in reversed(PurePosixPath(name).parents[:-1]):
        if str(above) not in built:
            return f"{above}/"
    return name
