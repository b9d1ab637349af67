"""What the proxy writes down of one session's turns, in the native protocol."""

import logging
import os
import time
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from turnwatch.channels.repair import repair
from turnwatch.core import events as ev
from turnwatch.runtimes.docker_agent.routes import STEER_WARNING
from turnwatch.runtimes.docker_agent.stream import EVENTS, StreamDecoder
from turnwatch.runtimes.docker_agent.thread import Thread
from turnwatch.runtimes.native.decode import VERSION, Header
from turnwatch.runtimes.native.write import SpoolFile, spool_path

PROGRESS_EVERY = 1.0
_ANSWERS = ("approve", "deny")
log = logging.getLogger(__name__)


class Recording:
    """Nothing in here may fail the client's request."""

    def __init__(self, session: str, socket: str) -> None:
        self.session = session
        self._decoder = StreamDecoder()
        self._progress: dict[tuple[str, str], float] = {}
        self._failing = False
        # No pid_start: `terminate` would end the proxy, and with it every other session's turn.
        header = Header(
            VERSION,
            session,
            time.time(),
            runtime=EVENTS.runtime,
            role=EVENTS.role,
            blind=EVENTS.blind,
            pid=os.getpid(),
            socket=socket,
            actions=("cancel", "steer", *_ANSWERS),
            warnings={"cancel": "Its client sees the turn end as cancelled.", "steer": STEER_WARNING},
        )
        self._file = SpoolFile(spool_path(f"docker-agent-proxy-{session}"), header)

    def thread(self, session: str | None) -> Thread | None:
        return next((thread for thread in self._decoder.threads() if thread.id == session), None)

    def add(self, frames: bytes) -> None:
        for line in frames.split(b"\n"):
            parts = repair(line)
            for record in parts.records:
                try:
                    self.write(self._decoder.decode(record))
                except msgspec.DecodeError as error:
                    self.write([ev.Notice(text=f"An event could not be read: {error}")])
            if parts.lost:
                self.write([ev.Notice(text="An event could not be read: it is no JSON object")])

    def close_turn(self) -> None:
        self.write(self._decoder.close_turn(time.time()))

    def write(self, events: Iterable[ev.Event]) -> None:
        now = time.time()
        kept = [_completed(event, now) for event in events if self._is_news(event, now)]
        try:
            if kept:
                self._file.write(*kept)
                self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("cannot record session %s, and will keep trying: %s", self.session, error)
            self._failing = True

    def _is_news(self, event: ev.Event, now: float) -> bool:
        if not isinstance(event, ev.Progress):
            self._progress.clear()
            return True
        if now - self._progress.get((event.session, event.call), 0) < PROGRESS_EVERY:
            return False
        self._progress[event.session, event.call] = now
        return True


def _completed(event: ev.Event, now: float) -> ev.Event:
    if isinstance(event, ev.SessionInfo) and event.parent:
        event = replace(event, agent=ev.Agent(actions=_ANSWERS))  # the other actions are its root's
    return event if event.time else replace(event, time=now)
