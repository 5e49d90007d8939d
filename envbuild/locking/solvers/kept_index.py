"""When conda-forge's index may be used again without asking the mirror.

Most servers say how long an index lasts, or can tell that it has not changed, and rattler follows them. From
a server that does neither, rattler would download the whole index for every lock. That copy is kept for a
short while.
"""

import contextlib
import json
import time
from collections.abc import Iterable
from pathlib import Path

LIFETIME_SECONDS = 600
_CACHE_HEADERS = ("etag", "mod", "cache_control")  # as rattler notes them beside each index


def has_recent_index(cache: Path, folders: Iterable[str]) -> bool:
    """Whether each of the channel's folders was read lately, from a server that sent no cache header."""
    recent = []
    for path in cache.glob("*.info.json"):
        with contextlib.suppress(OSError, ValueError, LookupError):
            note, age = json.loads(path.read_bytes()), time.time() - path.stat().st_mtime
            if 0 <= age < LIFETIME_SECONDS and not any(key in note for key in _CACHE_HEADERS):
                recent.append(note["url"])
    return all(any(url.startswith(folder) for url in recent) for folder in folders)
