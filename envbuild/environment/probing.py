"""The one way to run a script of `envbuild/probe` inside an environment."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from envbuild.environment.crashes import watchdog_fired
from envbuild.environment.marking import MARKS
from envbuild.errors import UnfinishedError
from envbuild.hook.envbuild_mark import forget_ended
from envbuild.model.ending import Ending
from envbuild.probe.protocol import FORMAT, MARK
from envbuild.system import process

PROBE_FOLDER = Path(__file__).resolve().parent.parent / "probe"

Event = dict[str, Any]


class ProbeRun(Struct, frozen=True):
    """What a probe reported before it ended, however it ended."""

    events: tuple[Event, ...]
    finished: process.Finished

    def last(self, event: str) -> Event | None:
        return next((found for found in reversed(self.events) if found["event"] == event), None)

    @property
    def ending(self) -> Ending:
        """A probe that its own watchdog stopped has timed out, although it left by an ordinary exit."""
        if watchdog_fired(self.finished.err):
            return Ending(timed_out=True)
        return self.finished.ending


def run_probe(
    python: Path,
    script: str,
    request: Mapping[str, object] | None = None,
    *,
    timeout: float,
    environ: Mapping[str, str] | None = None,
) -> ProbeRun:
    """Call `main(request)` of `envbuild/probe/SCRIPT.py`. A crash or a hang is a result, not an error."""
    variables = os.environ if environ is None else environ
    with leaving_no_mark(python):
        finished = process.run(probe_command(python, script, request), timeout=timeout, env=variables)
    return ProbeRun(read_events(finished.out), finished)


@contextlib.contextmanager
def leaving_no_mark(python: Path) -> Iterator[None]:
    """For running a Python that may be killed or skip its exit handlers, and so leave its build marked."""
    marks = os.path.realpath(python.parent.parent / MARKS)  # now, as a rebuild may move the link
    try:
        yield
    finally:
        forget_ended(marks)


def probe_command(python: Path | str, script: str, request: Mapping[str, object] | None = None) -> list[str]:
    """A probe's command. It has no `-I`, which would hide the faults of PYTHONPATH and the user site."""
    return [str(python), str(PROBE_FOLDER / "launch.py"), script, json.dumps(request or {})]


def read_events(output: str) -> tuple[Event, ...]:
    """The events in a probe's output, or in a job log that holds it."""
    events = []
    for line in output.split("\n"):
        try:
            event = json.loads(line.partition(MARK)[2])
        except ValueError:  # other output, or a line that a crash cut short
            continue
        if not isinstance(event, dict) or event.get("format") != FORMAT or "event" not in event:
            raise UnfinishedError(
                "The probe answered in a format that this envbuild does not read.",
                "Install envbuild again: its files come from different releases.",
            )
        events.append(event)
    return tuple(events)
