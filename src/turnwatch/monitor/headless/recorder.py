"""Turning a run's output into a native-protocol file, and actions into its input.

All of it happens beside the run: when it is slow or fails, the run goes on.
"""

import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from turnwatch.channels.records import LONGEST_LINE, split_lines
from turnwatch.channels.repair import repair
from turnwatch.core import events as ev
from turnwatch.core.actions import Order
from turnwatch.core.fold import MOST_OPEN, Fold
from turnwatch.core.view import SessionKey, View
from turnwatch.monitor.headless.child import Exit
from turnwatch.monitor.headless.pipes import Input
from turnwatch.runtimes.api import Decoder, Headless, Refused
from turnwatch.runtimes.native.listen import Listener, Message
from turnwatch.runtimes.native.write import SpoolFile, header_for, spool_path

MOST_WAITING = 2 * LONGEST_LINE
FINISH_WITHIN = 10.0
ANSWERS = ("approve", "deny")

log = logging.getLogger(__name__)


def _closing(session: str, view: View, end: Exit) -> Iterator[ev.Event]:
    """Some agents exit without ending their turn. Only if the exit explains nothing is it left abandoned."""
    if view.ended:
        return
    if view.open_turn and end.asked_to_stop:
        yield ev.TurnEnded(session, outcome="cancelled")
    elif view.open_turn and end.status > 0:
        if view.failure is None:
            yield ev.Failure(session, message=f"The agent exited with status {end.status}", fatal=True)
        yield ev.TurnEnded(session, outcome="failed")
    yield ev.SessionEnded(session)


class Recorder:
    def __init__(self, plan: Headless, pid: int, feed: Input | None) -> None:
        self._plan, self._feed = plan, feed
        self._header = header_for(pid, time.time())
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._taken = self._read = 0  # bytes; each is counted by one thread only
        self._exit: queue.SimpleQueue[Exit] = queue.SimpleQueue()
        self._recording = True
        self._folds: dict[str, Fold] = {}
        self._lock = threading.Lock()
        self._listener: Listener | None = None
        self._told: set[str] = set()
        if feed:
            try:
                self._listener = Listener(self._act, log)
                warnings = {str(action): text for action, text in plan.warnings.items()}
                self._header = replace(
                    self._header, socket=self._listener.path, actions=tuple(plan.messages), warnings=warnings
                )
            except (OSError, RuntimeError) as error:
                self._tell("this run cannot be controlled", error)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self, data: bytes) -> None:
        if self._taken - self._read > MOST_WAITING:
            self._give_up("the spool is too slow")
        if self._recording:
            self._taken += len(data)
            self._chunks.put(data)

    def stop_listening(self) -> None:
        if self._listener:
            try:
                self._listener.close()
            except OSError as error:
                self._tell("its socket cannot be removed", error)

    def finish(self, end: Exit) -> None:
        self._exit.put(end)
        self._chunks.put(b"")
        self._thread.join(FINISH_WITHIN)
        if self._thread.is_alive():
            self._give_up("the spool is too slow")

    def _tell(self, what: str, why: object) -> None:
        if what not in self._told:
            self._told.add(what)
            log.warning("%s: %s", what, why)

    def _give_up(self, why: object) -> None:
        self._recording = False
        self.stop_listening()  # with no view of the run, an action could hit the wrong turn
        self._tell("this run is no longer recorded", why)

    def _next_chunk(self, size: int) -> bytes:
        data = self._chunks.get()
        self._read += len(data)
        return data

    def _run(self) -> None:
        try:
            format = self._plan.format
            path = spool_path(f"run-{self._header.pid}-{os.urandom(4).hex()}")
            header = replace(self._header, runtime=format.runtime, role=format.role, blind=format.blind)
            file, decoder = SpoolFile(path, header), format.decoder(source=str(path))
            for chunk in split_lines(self._next_chunk):
                self._write(file, (event for line in chunk.lines for event in self._decoded(decoder, line)))
            end = self._exit.get()
            self._write(
                file, [e for name, fold in self._folds.items() for e in _closing(name, fold.view, end)]
            )
        except Exception as error:
            log.debug("recording failed", exc_info=True)
            self._give_up(error)

    def _decoded(self, decoder: Decoder, line: bytes) -> Iterator[ev.Event]:
        try:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                yield from decoder.decode(line)
                return
            records, lost = repair(line)
            for record in records:
                yield from decoder.decode(record)
            if not lost:
                return
        except Exception:  # one line must not end the recording
            log.debug("cannot decode a line", exc_info=True)
        if self._folds:
            yield ev.Notice(next(iter(self._folds)), text="A line of the run's output could not be read")

    def _write(self, file: SpoolFile, decoded: Iterable[ev.Event]) -> None:
        """Each event is followed before the next is decoded, so a bad line knows the session before it."""
        now = time.time()
        events = [self._followed(replace(event, time=event.time or now)) for event in decoded]
        if not events:
            return
        try:
            file.write(*events)
        except OSError as error:
            self._tell("this run's spool cannot be written", error)
        if self._feed and self._plan.greeting and any(isinstance(event, ev.SessionEnded) for event in events):
            with contextlib.suppress(Refused):  # the run is over
                self._feed.insert(self._plan.greeting)

    def _followed(self, event: ev.Event) -> ev.Event:
        with self._lock:
            if event.session not in self._folds:
                if len(self._folds) >= MOST_OPEN:
                    self._forget_one()
                own_id = event.id if isinstance(event, ev.SessionInfo) else ""
                key = SessionKey("", self._plan.format.runtime, own_id or event.session)
                self._folds[event.session] = Fold(View(key, self._plan.format.role))
            fold = self._folds[event.session]
            fold.apply(event)
            fold.forget_rows()
        if isinstance(event, ev.SessionInfo) and event.parent:
            # Input goes to the main agent: a cancel meant for a sub-agent would end far more.
            answers = tuple(action for action in self._header.actions if action in ANSWERS)
            return replace(event, agent=ev.Agent(actions=answers))
        return event

    def _forget_one(self) -> None:
        views = {name: fold.view for name, fold in self._folds.items()}
        del self._folds[min(views, key=lambda n: (not (views[n].parent or views[n].ended), views[n].updated))]

    def _act(self, message: Message) -> None:
        action = next((action for action in self._plan.messages if action == message.action), None)
        with self._lock:
            view = next((f.view for f in self._folds.values() if f.view.key.id == message.session), None)
            if view is None or view.ended:
                raise Refused("this run is not in that session")
            if action is None or (view.parent and action not in ANSWERS):
                raise Refused("the agent does not take that action")
            if message.turn and (view.open_turn is None or view.open_turn.id != message.turn):
                raise Refused("that turn is over")
            if action in ANSWERS and message.request not in view.requests:
                raise Refused("that request is no longer waiting")
        assert self._feed
        order = Order(action, view.key, message.text, message.turn, message.request)
        self._feed.insert(self._plan.messages[action](order))
