"""A run in which every line, either way, goes through a runtime's `Mediator`."""

import contextlib
import io
import logging
import select
import threading
import time
from collections.abc import Callable
from typing import IO

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.actions import Order
from turnwatch.runtimes.api import Mediator, Refused, Routed
from turnwatch.runtimes.recording import StreamRecorder
from turnwatch.wrap.pipes import PATIENCE, Outbox, read_some, whole_lines
from turnwatch.wrap.recorder import RunRecorder

log = logging.getLogger(__name__)


class EventRecorder(RunRecorder[list[ev.Event]]):
    """Records events that are already decoded."""

    def _record_all(self) -> StreamRecorder:
        events = self._next_piece()
        first = events[0] if events else None
        file = self._open(first.runtime if isinstance(first, ev.SessionInfo) else "")
        while events:
            file.write(events)
            events = self._next_piece()
        return file


class MediatedRun:
    """Has a thread for each direction. Neither waits for the other's side, so a full pipe cannot jam the two."""

    def __init__(self, mediator: Mediator, pid: int, agent_input: IO[bytes]) -> None:
        self._mediator, self._agent_input = mediator, agent_input
        self._to_agent, self._to_launcher = Outbox(agent_input.fileno()), Outbox(1)
        self._lock = threading.Lock()  # so that the sides and the record get the messages in one order
        self._input_open = True
        self._unfinished_output = bytearray()
        self.recorder = EventRecorder(mediator.format, pid, mediator.actions)
        self.recorder.start(self._act, {})

    def copy_input(self, first: bytes) -> None:
        """`first` is what has been read of it already."""
        unfinished, data = bytearray(), first
        try:
            while data:
                self._from_launcher(whole_lines(unfinished, data))
                data = read_some(0)
        except BrokenPipeError:
            unfinished.clear()  # the agent has closed its input
        except OSError as error:
            log.warning("cannot read standard input: %s", error)
        self.recorder.stop_listening()
        with contextlib.suppress(BrokenPipeError), self._agent_input:
            with self._lock:
                self._route(self._guarded(lambda _: self._mediator.input_ended(), b"") or Routed(), 0)
                self._input_open = False
            self._from_launcher(bytes(unfinished))

    def pass_on(self, data: bytes) -> None:
        """A piece of the agent's output, or an empty one at its end."""
        lines = whole_lines(self._unfinished_output, data) if data else self._unfinished_output
        for line in io.BytesIO(lines):
            with self._lock:
                routed = self._guarded(self._mediator.from_agent, line) or Routed(to_launcher=line)
                self._route(routed if self._input_open else replace(routed, to_agent=b""), len(line))
            if routed.to_agent:
                self._to_agent.flush_soon()
        self._to_launcher.flush()

    def _from_launcher(self, lines: bytes) -> None:
        for line in io.BytesIO(lines):
            with self._lock:
                routed = self._guarded(self._mediator.from_launcher, line) or Routed(to_agent=line)
                self._route(routed, len(line))
            if routed.to_launcher:
                self._to_launcher.flush_soon()
        self._to_agent.flush()

    def _act(self, order: Order) -> None:
        with contextlib.suppress(ValueError):  # it is closed, which is told below
            if not select.select([], [self._agent_input], [], PATIENCE)[1]:
                raise Refused("the agent is not reading its input")
        with self._lock:
            if not self._input_open:
                raise Refused("the run's input has ended")
            self._route(self._mediator.carry_out(order), len(order.text))
        self._to_agent.flush_soon()
        self._to_launcher.flush_soon()

    def _guarded(self, take: Callable[[bytes], Routed], line: bytes) -> Routed | None:
        try:
            return take(line)
        except Exception as error:
            log.debug("cannot mediate a line", exc_info=True)
            self.recorder.tell("a message was passed on unread", repr(error))
            return None

    def _route(self, routed: Routed, size: int) -> None:
        self._to_agent.put(routed.to_agent)
        self._to_launcher.put(routed.to_launcher)
        if routed.events:
            now = time.time()
            self.recorder.put([e if e.time else replace(e, time=now) for e in routed.events], size)
