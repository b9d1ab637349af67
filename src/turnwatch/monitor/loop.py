"""The monitor's one loop: when it updates, how other threads hand it work, and how it outlasts a damaged history."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from turnwatch.history.checkpoints import Checkpoints
from turnwatch.history.store import History, is_busy
from turnwatch.monitor.problems import Problem
from turnwatch.monitor.sessions import SessionTable
from turnwatch.monitor.snapshot import SnapshotPublisher
from turnwatch.monitor.sources.manager import SourceManager
from turnwatch.monitor.updater import Updater

TICK = 2.0
QUIET_TICK = 5.0  # when nothing has been written for a while
ACTIVE = 1.0  # files that changed this lately are polled between the reports of the watch
PACED_ACTIVE = 10.0  # with few updates, each can poll more
POLL_ACTIVE = 0.015
POLL_UNWATCHED = 0.25
POLL_PINNED = 0.2  # some signs, such as a process ending, come with no event
PACE_PER_SESSION = 0.0001
SLOWEST_PACE = 0.1

T = TypeVar("T")


class Loop:
    """Only the loop touches the sources and the session table. Other threads hand it work through `run`.

    Until `start`, the thread that calls `run` acts as the loop. Any thread may call the public methods, but for
    `open_sessions` and `mend`, which are work for `run`.
    """

    def __init__(
        self,
        history: History,
        sources: SourceManager,
        sessions: SessionTable,
        updater: Updater,
        snapshots: SnapshotPublisher,
        closing: threading.Event,
    ) -> None:
        self._history, self._sources, self._sessions = history, sources, sessions
        self._updater, self._snapshots, self._closing = updater, snapshots, closing
        self._watchdog = sources.watchdog
        self.pace = 0.0
        self.is_running = False  # on its own thread
        self._checkpoints = Checkpoints(history)
        self._lock = threading.RLock()  # decides who is the loop. Its own thread holds it for no work
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._hurry = threading.Event()  # a call has come, or the monitor is closing
        self._thread: threading.Thread | None = None
        self._opened = self._starting_over = False
        self._next_pinned_poll = 0.0

    # Starting and stopping

    def start(self) -> None:
        with self._lock:
            if self._thread is None:
                self._history.resume_syncing()
                self.is_running = self._sources.background = True
                self._thread = threading.Thread(target=self._supervise, name="engine", daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._wake()
        self._snapshots.wake_waiters()
        if self._thread:
            self._thread.join()
        self._checkpoints.finish()
        with self._lock:
            self._sources.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        holding, resumed = threading.Event(), threading.Event()

        def hold() -> None:
            self._checkpoints.finish()
            with self._sources.without_workers():
                holding.set()
                resumed.wait()

        held: Future[None] = Future()
        held.add_done_callback(lambda _: holding.set())
        try:
            with self._lock:
                if self.is_running:
                    self._calls.append((hold, held))
                else:
                    holding.set()
            self._wake()
            holding.wait()
            yield
        finally:
            resumed.set()

    # Work for other threads

    def run(self, work: Callable[[], T]) -> T:
        """Waits for the loop to do it. Work that reads sources may be begun more than once."""
        if self._watchdog.is_supervising_this_thread():
            return self._recovering(work)
        done: Future[T] = Future()
        with self._lock:
            if not self.is_running:
                return self._recovering(work)
            self._calls.append((work, done))
        self._wake()
        return done.result()

    def poll_pinned_now(self) -> None:
        self._next_pinned_poll = 0.0
        self._wake()

    def open_sessions(self) -> None:
        self._sessions.open(time.time())
        self._opened = True

    def _wake(self) -> None:
        self._hurry.set()
        self._sources.woken.set()

    def _serve_calls(self) -> None:
        self._hurry.clear()
        with self._lock:
            count = len(self._calls)
        for _ in range(count):
            work, done = self._calls[0]  # it stays there in case this thread is replaced
            try:
                done.set_result(self._recovering(work))
            except Exception as error:  # noqa: BLE001 - raised on the caller's thread
                done.set_exception(error)
            self._calls.popleft()

    # The loop's own thread

    def _supervise(self) -> None:
        try:
            self._watchdog.supervise(self._loop)
        finally:
            with self._lock:
                self.is_running = False
                self._serve_calls()
            self._history.close()

    def _loop(self) -> None:
        """Begun again, on another thread, whenever it stalls in a source."""
        self._checkpoints.finish()
        self._checkpoints = Checkpoints(self._history)  # it sets up the thread's own connection
        self._sessions.merge_again()  # a change of presence may have been lost with the last thread
        next_tick = 0.0
        while not self._closing.is_set():
            began = time.monotonic()
            tick = began >= next_tick
            try:
                self._serve_calls()
                self._recovering(self.mend)
                self._recovering(partial(self._iterate, tick))
                if tick:
                    quiet = not self._sources.changed_within(10)
                    next_tick = time.monotonic() + (max(TICK, QUIET_TICK) if quiet else TICK)
                self._rest(began, next_tick)
            except Exception as error:  # a frozen screen that looks alive would be worse than any message
                logging.getLogger(__name__).debug("the loop failed", exc_info=True)
                cause = f"what is shown may be out of date ({type(error).__name__}: {error})"
                self._snapshots.publish(
                    self._snapshots.latest._replace(problems=[Problem("turnwatch", cause)])
                )
                self._hurry.wait(TICK)
        self._history.close()

    def _iterate(self, tick: bool) -> None:
        sources, sessions = self._sources, self._sessions
        if not self._opened:
            sources.find(background=True)
            self.open_sessions()
            sources.read(0.1, live=False)
        elif tick:
            sources.tick()
            sessions.load_acknowledgements(time.time())
        elif sources.unwatched:
            sources.poll_recent()
        sources.poll_active(PACED_ACTIVE if self.pace else ACTIVE)
        due = time.monotonic() >= self._next_pinned_poll
        if due and sessions.pinned:
            self._next_pinned_poll = time.monotonic() + POLL_PINNED
        self._updater.update(ask=tick, about=list(sessions.pinned) if due else (), pace=self.pace)
        sources.keep_watching(tick)
        self._checkpoints.keep_up(sessions.revision)

    def _rest(self, began: float, next_tick: float) -> None:
        snapshot = self._snapshots.latest
        if snapshot.busy:
            time.sleep(0.001)  # lets the screen's thread have the interpreter
        elif not (self._closing.is_set() or self._calls):  # the update may have used up their wake-up
            # Counted from its end, a pace slows the updates when the cores are full.
            paced_until = time.monotonic() + self.pace
            self._wait_for_news(min(next_tick, self._watchdog.next_overdue(after=began)))
            # With a thousand sessions, updates that follow at once would leave the screen no time.
            pace = max(POLL_ACTIVE, min(len(snapshot.sessions) * PACE_PER_SESSION, SLOWEST_PACE))
            self._hurry.wait(max(paced_until, began + pace) - time.monotonic())

    def _wait_for_news(self, until: float) -> None:
        """A watch that reports sooner would cost too much all day, so files that are being written are polled."""
        sources = self._sources
        if sources.needs_polling:
            until = min(until, time.monotonic() + POLL_UNWATCHED)
        if self._sessions.pinned:
            until = min(until, self._next_pinned_poll)
        while (left := until - time.monotonic()) > 0:
            active = not self.pace and sources.changed_within(ACTIVE)
            if sources.woken.wait(min(left, POLL_ACTIVE) if active else left):
                return
            if active and sources.poll_active(ACTIVE):
                return

    # A damaged history

    def mend(self) -> bool:
        """True if history was deleted, or had a row that could not be read. The next work then starts over."""
        self._starting_over = self._history.mend()
        return self._starting_over

    def recover(self, error: sqlite3.DatabaseError) -> None:
        self.run(partial(self._recover, error))
        self.run(lambda: None)  # which begins by starting over

    def _recover(self, error: sqlite3.DatabaseError) -> None:
        self._history.recover(error)
        self._starting_over = True

    def _recovering(self, work: Callable[[], T]) -> T:
        """If history fails under the work, it is replaced, and the work is done again."""
        while True:
            try:
                if self._starting_over:
                    self._sources.start_over(background=self.is_running)
                    self._sessions.open(time.time())
                    self._starting_over = False
                return work()
            except sqlite3.DatabaseError as error:
                if is_busy(error) and self._thread:
                    raise
                self._recover(error)
