"""Writing a run's native-protocol file, and listening for its orders.

All of it happens beside the run: when it is slow or fails, the run goes on.
"""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Generic, TypeVar

from msgspec.structs import replace

from turnwatch.channels.records import LONGEST_LINE
from turnwatch.core.actions import Order
from turnwatch.protocol.control import Listener
from turnwatch.protocol.spool_file import header_for, spool_path
from turnwatch.runtimes.api import Format
from turnwatch.runtimes.recording import StreamRecorder
from turnwatch.wrap.child import Exit
from turnwatch.wrap.sessions import RunSessions

MOST_WAITING = 2 * LONGEST_LINE
FINISH_WITHIN = 10.0

Piece = TypeVar("Piece")

log = logging.getLogger(__name__)


class RunRecorder(Generic[Piece]):
    """Records the pieces of a run on a thread of its own. A subclass says what a piece is."""

    def __init__(self, format: Format, pid: int, actions: Sequence[str]) -> None:
        self._format, self._actions = format, tuple(actions)
        self._header = header_for(pid, time.time())
        self._pieces: queue.SimpleQueue[tuple[Piece | None, int]] = queue.SimpleQueue()
        self._taken = self._read = 0  # bytes; each is counted by one thread at a time
        self._exit: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        self._recording = True
        self._sessions = RunSessions(format, actions)
        self._listener: Listener | None = None
        self._told: set[str] = set()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _record_all(self) -> StreamRecorder:
        """Takes each `_next_piece` to a file from `_open`, and returns that file."""
        raise NotImplementedError

    def start(self, act: Callable[[Order], None], warnings: Mapping[str, str]) -> None:
        """`act` is called on the listener's threads, with orders that fit the run as it was last recorded."""
        if self._actions:
            try:
                self._listener = Listener(lambda message: act(self._sessions.order_for(message)), log)
                self._header = replace(
                    self._header, socket=self._listener.path, actions=self._actions, warnings=dict(warnings)
                )
            except (OSError, RuntimeError) as error:
                self.tell("this run cannot be controlled", error)
        self._thread.start()

    def put(self, piece: Piece, size: int) -> None:
        """For one thread at a time. `size` is about its bytes."""
        if self._taken - self._read > MOST_WAITING:
            self._give_up("the spool is too slow")
        if self._recording:
            self._taken += size
            self._pieces.put((piece, size))

    def stop_listening(self) -> None:
        if self._listener:
            try:
                self._listener.close()
            except OSError as error:
                self.tell("its socket cannot be removed", error)

    def finish(self, end: Exit) -> None:
        self._exit.put(end)
        self._pieces.put((None, 0))
        self._thread.join(FINISH_WITHIN)
        if self._thread.is_alive():
            self._give_up("the spool is too slow")

    def tell(self, what: str, why: object) -> None:
        """Warns on standard error, once."""
        if what not in self._told:
            self._told.add(what)
            log.warning("%s: %s", what, why)

    def _give_up(self, why: object) -> None:
        self._recording = False
        self.stop_listening()  # with no view of the run, an action could hit the wrong turn
        self.tell("this run is no longer recorded", why)

    def _next_piece(self) -> Piece | None:
        """None at the end."""
        piece, size = self._pieces.get()
        self._read += size
        return piece

    def _open(self, runtime: str = "") -> StreamRecorder:
        format = self._format
        path = spool_path(f"run-{self._header.pid}-{os.urandom(4).hex()}")
        header = replace(
            self._header, runtime=runtime or format.runtime, role=format.role, blind=format.blind
        )
        unwritable = partial(self.tell, "this run's spool cannot be written")
        decoder = format.decoder(source=str(path))
        return StreamRecorder(path, header, decoder, unwritable, self._sessions.follow)

    def _run(self) -> None:
        try:
            self._record_all().write(self._sessions.closing(self._exit.get()))
        except Exception as error:
            log.debug("recording failed", exc_info=True)
            self._give_up(error)
