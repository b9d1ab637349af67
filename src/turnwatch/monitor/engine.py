"""`Monitor`: the facade through which the screen, the commands and the relay use this package."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from turnwatch.channels.watchdog import GIVE_UP, Pending
from turnwatch.config import Config
from turnwatch.core.alerts import Alert
from turnwatch.core.findings import Clock
from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.history import operator
from turnwatch.history.sessions import Scope
from turnwatch.history.store import History
from turnwatch.monitor.loop import POLL_ACTIVE, Loop
from turnwatch.monitor.presences import Presences
from turnwatch.monitor.sessions import SessionTable
from turnwatch.monitor.snapshot import Snapshot, SnapshotPublisher
from turnwatch.monitor.sources.arguments import is_address
from turnwatch.monitor.sources.manager import SourceManager
from turnwatch.monitor.updater import Updater
from turnwatch.paths import state_folder
from turnwatch.runtimes.api import Presence

if TYPE_CHECKING:
    from turnwatch.monitor.queries import Queries

__all__ = ["Monitor", "Snapshot"]

MOST_ROUNDS = 5  # of one `catch_up`, if history or a stream's connection keeps being replaced

T = TypeVar("T")


class Monitor:
    """Follows sources, records them in history, and publishes snapshots of their sessions.

    Call `catch_up` for one look, `start` to keep looking, or both in that order. Any thread may use it.
    Read the past through `queries`. `history` is the store itself, for code that writes to it or relays it.
    """

    def __init__(
        self,
        sources: Sequence[str] = (),
        config: Config | None = None,
        *,
        read_only: bool = False,
        local: bool = False,
    ) -> None:
        """With sources, shows those alone, unless `local` adds what is discovered."""
        self.config = config or Config()
        self.read_only = read_only
        self.on_change: Callable[[], object] | None = None  # called from the loop's thread: be quick
        self.closing = threading.Event()  # once set, all that waits on the monitor gives up
        self.history = history = History(state_folder() / "history.db")
        self._sources = manager = SourceManager(history, sources, self.config.sources, local or not sources)
        self._watchdog = manager.watchdog
        presences = Presences(self._watchdog)
        self._sessions = SessionTable(
            history, self.scope, self.config, manager.is_linked, manager.is_behind, read_only, presences
        )
        self._snapshots = SnapshotPublisher(self._tell_of_change, self.closing)
        self._updater = Updater(history, manager, self._sessions, self._snapshots)
        self._loop = Loop(history, manager, self._sessions, self._updater, self._snapshots, self.closing)
        manager.open()

    @cached_property
    def queries(self) -> "Queries":
        from turnwatch.monitor.queries import Queries

        return Queries(self.history, self.scope)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _tell_of_change(self) -> None:
        if listener := self.on_change:
            listener()

    # Running

    def catch_up(self, progress: Callable[[float], None] | None = None, drain_pipes: bool = True) -> Snapshot:
        """Reads everything that the sources hold now, but for those that hang."""
        loop, read = self._loop, partial(self._sources.catch_up, progress, drain_pipes)
        loop.run(loop.mend)
        loop.run(lambda: self._sources.find(background=loop.is_running))
        for _ in range(MOST_ROUNDS):
            loop.run(read)
            loop.run(loop.open_sessions)
            loop.run(lambda: self._updater.update(ask=True))
            self._finish_slow_calls(read)
            if not loop.run(loop.mend) and loop.run(self._updater.saw_all_streams):
                break
        # Sessions that were found while the first folders were being read need a second round.
        self._sessions.checkouts.wait()
        loop.run(self._sessions.refresh_checkouts)
        if self._sessions.checkouts.wait():
            loop.run(lambda: self._updater.update(ask=False))
        return self.snapshot

    def _finish_slow_calls(self, read: Callable[[], None]) -> None:
        """Each call that returns may bring new sources, so this goes on until a round in which none did."""
        watchdog, returns = self._watchdog, 0
        while (watchdog.returns != returns or not watchdog.is_settled()) and not self.closing.is_set():
            watchdog.wait()
            returns = watchdog.returns
            self._loop.run(read)
            self._loop.run(self._sessions.refresh_unknown)
            self._loop.run(lambda: self._updater.update(ask=False))

    def start(self) -> None:
        """Starts the loop's thread, unless it is running."""
        self._loop.start()

    def close(self) -> None:
        self._loop.close()
        self.history.close()

    @property
    def pace(self) -> float:
        """The least rest between updates, for a monitor that only relays.

        With one, a session that merely gets on with its turn is renewed in the snapshot only every few seconds.
        """
        return self._loop.pace

    @pace.setter
    def pace(self, seconds: float) -> None:
        self._loop.pace = seconds

    def paused(self) -> AbstractContextManager[None]:
        """Meanwhile no thread or worker is in a transaction, so the process can be stopped and lock nobody out."""
        return self._loop.paused()

    def make_way(self, seconds: float) -> None:
        """Pauses reading, so that the caller's thread has the interpreter to itself."""
        self._sources.rest(seconds)

    # The present

    @property
    def snapshot(self) -> Snapshot:
        return self._snapshots.latest

    def wait_for_change(self, version: int, timeout: float) -> Snapshot:
        """Returns once the snapshot has another version, the time is up, or the monitor closes."""
        return self._snapshots.wait_for_change(version, timeout)

    def clock(self) -> Clock:
        return self._updater.clock()

    def presence(self, key: SessionKey) -> Presence:
        return self._sessions.presences.offered(key)

    def take_alerts(self) -> list[Alert]:
        """The episodes that began since the last call, of the kinds that the user wants."""
        return [alert for alert in self._updater.take_alerts() if alert.kind in self.config.notifications.on]

    def refresh(self, key: SessionKey) -> tuple[Session | None, Presence]:
        """A session's very latest state, however old it is. A runtime that does not answer gives no controls."""
        asked, sessions = time.monotonic(), self._sessions

        def look() -> tuple[Session | None, Presence, list[str]]:
            sessions.load([key])
            self._updater.update(ask=True, about=[key])
            late = [*sessions.presences.unheard_since(asked, key)]
            late += set(sessions.sources_of([key])).intersection(self._watchdog.left_behind())
            awaited = [name for name in late if not self._watchdog.is_given_up(name)]
            return self.snapshot.session(key), self.presence(key), awaited

        with sessions.pin(key):
            while True:
                session, presence, awaited = self._loop.run(look)
                if not awaited:
                    return session, presence
                if self.closing.is_set() or time.monotonic() - asked > 2 * GIVE_UP:
                    hint = f"{awaited[0]} answers too slowly for its present to be known"
                    return session, Presence(presence.status, hint=hint)
                while self._is_waiting_for(awaited) and not self.closing.wait(POLL_ACTIVE):
                    continue

    def _is_waiting_for(self, names: Sequence[str]) -> bool:
        running = self._watchdog.left_behind()
        return any(name in running and not self._watchdog.is_given_up(name) for name in names)

    @contextmanager
    def watch(self, key: SessionKey) -> Iterator[None]:
        """Keeps a session in the snapshot, however old, and checks its sources and its runtime often.

        Starts the loop's thread if need be, so the caller has only to `wait_for_change`.
        """
        with self._sessions.pin(key):
            if self.snapshot.session(key) is None:
                self.refresh(key)
            self.start()
            self._loop.poll_pinned_now()
            yield

    # Sessions that are not in the snapshot

    def all_sessions(self) -> Iterator[Session]:
        """Old ones too. Not while the monitor is started."""
        return self._sessions.all_sessions(self.clock())

    def look_up(self, key: SessionKey) -> Session | None:
        """Any session in history, without adding it to the snapshot."""
        return self.snapshot.session(key) or next(iter(self._sessions.look_up([key], self.clock())), None)

    def look_up_all(self, keys: Sequence[SessionKey]) -> list[Session]:
        found = {session.key: session for session in self.snapshot.sessions}
        if missing := [key for key in keys if key not in found]:
            found |= {session.key: session for session in self._sessions.look_up(missing, self.clock())}
        return [found[key] for key in keys if key in found]

    # Sources

    @property
    def scope(self) -> Scope:
        """The names of the given sources; None if agents are discovered."""
        return self._sources.scope

    def searched(self) -> list[str]:
        """Where sessions are being looked for."""
        return self._sources.searched()

    def changed_within(self, seconds: float) -> bool:
        """Whether any source has."""
        return self._sources.changed_within(seconds)

    def also_read(self, path: Path) -> None:
        self._loop.run(lambda: self._sources.add_file(path))
        self._sources.wake([str(path)])

    @property
    def has_streams(self) -> bool:
        """Some source is a pipe, a server or another host."""
        return bool(self._sources.feeds)

    def reaches_none(self) -> bool:
        """True if only servers and hosts were given, and none of them answers."""
        failing = {problem.source for problem in self.snapshot.problems}
        return all(is_address(source) and source in failing for source in self.searched())

    def has_nothing_to_read(self) -> bool:
        """True if every given source is unreadable, or a pipe that has ended and been read."""
        if self.scope is None or self._is_waiting_for(self._watchdog.left_behind()):
            return False
        if not all(feed.finished for feed in list(self._sources.feeds.values())):
            return False  # spares the loop a call for each event that `tail` prints
        if not self._loop.run(self._sources.has_only_ended_sources):
            return False
        read = partial(self._sources.catch_up, None, drain_pipes=True)
        self._loop.run(read)
        self._loop.run(lambda: self._updater.update(ask=False))
        self._finish_slow_calls(read)
        return True

    def record_at(self, source: str, offset: int) -> bytes | None:
        """One whole record, or None if the source no longer holds it. Raises OSError or Unreadable."""
        read = partial(self._sources.record_at, source, offset)
        return self.call(source, f"reading its record at {offset}", read)

    def records_at(self, source: str, offsets: Sequence[int]) -> dict[int, bytes]:
        """Those of these records that the source still holds, by offset. Raises like `record_at`."""
        read = partial(self._sources.records_at, source, offsets)
        return self.call(source, f"reading {len(offsets)} of its records", read)

    def call(self, name: str, doing: str, work: Callable[[], T]) -> T:
        """Runs work on a source or a runtime, in turn with the loop's. Raises TimeoutError if that one hangs."""
        try:
            return self._watchdog.call_and_wait(name, doing, work)
        except Pending:
            raise TimeoutError(f"it hangs, with no answer in {GIVE_UP:g} s") from None

    # Changing history

    def write(self, work: Callable[[History], T]) -> T:
        """Changes history on the loop's thread. It may wait for another writer."""

        def change() -> T:
            result = work(self.history)
            self._sessions.load_acknowledgements(time.time())
            return result

        return self._loop.run(change)

    def mark_seen(self, session: Session) -> None:
        seen = operator.Acknowledgement(max(time.time(), session.turn_ended or 0))
        self.write(lambda history: operator.save_acknowledgement(history, session.key, operator.SEEN, seen))

    def dismiss(self, sessions: Sequence[Session], dismissed: bool = True) -> None:
        """Takes ended sessions off the list until they move again, or with False puts them back."""

        def save(history: History) -> None:
            for session in sessions:
                dismissal = operator.Acknowledgement(session.updated, time.time() if dismissed else 0)
                operator.save_acknowledgement(history, session.key, operator.DISMISSED, dismissal)

        self.write(save)

    def snooze(self, session: Session, seconds: float) -> None:
        """Its present findings, until their episodes end or the time is up. 0 wakes them."""
        for finding in session.findings:
            key, snoozed = (
                finding.source or session.key,
                operator.Acknowledgement(finding.since, time.time() + seconds),
            )
            self.write(partial(operator.save_acknowledgement, key=key, name=finding.kind, value=snoozed))

    def recover(self, error: sqlite3.DatabaseError) -> None:
        """For a caller whose own query has met a damaged history: replaces it, and reads the sources again."""
        self._loop.recover(error)
