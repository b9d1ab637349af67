"""Writing a session's events to its spool file."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.emit._values import amount, contained, log
from turnwatch.protocol.messages import Header
from turnwatch.protocol.spool_file import SpoolFile, spool_path


def session_path(runtime: str, id: str) -> Path:
    """Two frameworks may well give the same id."""
    return spool_path(id if runtime == "native" else f"{runtime}.{id}")


class EventWriter:
    """Stamps events and writes them. Any thread may call it, and it never raises."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.last_error: object = None  # if it goes on to end the turn, it is not a second error
        self._clock = clock
        self._file: SpoolFile | None = None
        self._failing = False

    @property
    def works(self) -> bool:
        return self._file is not None and not self._failing

    @property
    def taken_over(self) -> bool:
        """Whether another process has continued the session since this one last wrote."""
        return self._file is not None and self._file.has_grown()

    def now(self) -> float:
        with contained("the clock"):
            return amount("the time", self._clock()) or time.time()
        return time.time()

    def open(self, header: Header, info: ev.SessionInfo) -> None:
        self._file = SpoolFile(
            session_path(header.runtime, header.session), header, replace(info, time=header.time)
        )
        self.send()

    def close(self) -> None:
        self._file = None

    def send(self, *events: ev.Event) -> None:
        if (file := self._file) is None:
            return
        now = self.now()
        with contained("reporting an event"):
            try:
                file.write(*(replace(event, time=now) for event in events))
                self._failing = self._failing and file.is_behind
            except OSError as error:
                already, self._failing = self._failing, True
                if not already:
                    log.warning("cannot write %s, and will keep trying: %s", file.path, error)
