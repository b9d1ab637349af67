"""What a watcher has yet to be sent. History is the queue, so nothing is lost while none is connected."""

import os
import sqlite3
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.secrets import mask_bytes
from turnwatch.core.session import Session, Sighting
from turnwatch.core.view import SessionKey
from turnwatch.history import relaying
from turnwatch.history.store import is_busy
from turnwatch.monitor.engine import Monitor
from turnwatch.relay.lines import has_same_presences, lines_of, presences_of, progress_of, sightings_of
from turnwatch.runtimes.api import Presence

PAGE = 200  # rows read at once
PIECE = 16  # events that stay together; with the packet's size this keeps below NATS's usual limit of 1 MiB
PACKET_BYTES = 256_000
SIGNS_OF_LIFE_EVERY = 1.0
RETELL_EVERY = 3600.0  # or a broker's retention would drop the presence of a session that is long idle


class Cursor(NamedTuple):
    """How far a watcher has been sent this host's history."""

    history: str = ""
    row: int = 0
    told: int = 0  # of that row's events
    revision: int = 0  # the views' progress is sent up to this

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        history, *numbers = text.split(":")
        valid = len(numbers) == 3 and all(n.isdecimal() and len(n) < 19 for n in numbers)
        return cls(history, *map(int, numbers)) if valid else cls()

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Packet(NamedTuple):
    """Lines that are sent together."""

    lines: bytes
    cursor: str  # from which to go on, once these lines are safe


class _Told(Struct):
    session: Session
    presence: Presence
    presences: dict[str, ev.RelayedPresence]  # by source


class Outbox:
    """Reads history and the snapshot into packets. One for each connection, and for one thread at a time."""

    def __init__(self, monitor: Monitor, cursor: str, barred: str) -> None:
        self.epoch = os.urandom(6).hex()
        self._monitor, self._barred = monitor, barred
        self._cursor = Cursor.parse(cursor)
        # By view, the revision of the progress that was told since the views were last looked through.
        self._progress_told: dict[int, int] = {}
        self._presences: dict[SessionKey, _Told] = {}
        self._looked_through = 0.0
        self._retold = time.monotonic()

    def packets(self) -> Iterator[Packet]:
        """Up to the present. After a ConnectionError, go on with a new outbox."""
        pending = bytearray()
        try:
            for piece in self._pieces():
                pending += piece
                if len(pending) >= PACKET_BYTES:
                    yield Packet(mask_bytes(bytes(pending)), str(self._cursor))
                    pending.clear()
        except sqlite3.DatabaseError as error:
            if not is_busy(error):
                self._monitor.recover(error)
            raise ConnectionError(f"the history cannot be read: {error}") from error
        if pending:
            yield Packet(mask_bytes(bytes(pending)), str(self._cursor))

    def _pieces(self) -> Iterator[bytes]:
        """The cursor has passed each piece by the time that it is yielded."""
        presences = list(self._changed_presences())  # first, so that they are never ahead of the events
        history = self._monitor.history
        # A copy in memory goes its own way, so its rows mean nothing to the file or to another copy.
        identity = self.epoch if history.in_memory else str(history.meta("identity"))
        newest = int(str(history.meta("revision")))
        if identity != self._cursor.history or self._cursor.revision > newest:
            self._cursor, self._progress_told = Cursor(identity), {}
        yield from self._new_events()
        if time.monotonic() - self._looked_through >= SIGNS_OF_LIFE_EVERY:
            self._looked_through = time.monotonic()
            written = relaying.own_views_changed(history, self._cursor.revision)
            changed = [view for view, revision in written if self._progress_told.get(view) != revision]
            for start in range(0, len(changed), PAGE):
                yield from self._new_events(also=changed[start : start + PAGE])
            self._cursor = self._cursor._replace(revision=newest)
            self._progress_told.clear()
        for sighting, relayed in presences:
            view = sighting.view
            yield lines_of(sighting, [replace(relayed, time=view.updated or relayed.since or time.time())])

    def _new_events(self, also: list[int] | None = None) -> Iterator[bytes]:
        """The events after the cursor, then the progress of their views and of the views in `also`."""
        history = self._monitor.history
        touched = set(also or ())
        while True:
            at = self._cursor
            with history.unchanging():
                runs = relaying.own_runs_after(history, at.row - 1, PAGE)
                complete = len(runs) < PAGE
                runs = [run for run in runs if run.row != at.row or at.told < len(run.entries)]
                touched |= (in_runs := {run.view for run in runs})
                views = relaying.own_views(history, touched if complete else in_runs)
                outliving = {r.view: relaying.outliving_errors(history, r.view) for r in runs if r.first == 1}
            last_runs = {run.view: run for run in runs} if complete else {}
            for run in runs:
                self._progress_told.pop(run.view, None)
                told = at.told if run.row == at.row else 0
                yield from self._run(
                    views[run.view], run, told, outliving.get(run.view, []), last_runs.get(run.view) is run
                )
            if complete:
                break
        for view, own in views.items():
            if self._progress_told.get(view) != own.revision:
                yield lines_of(own.sighting, [self._progress(own)])

    def _progress(self, own: relaying.OwnView) -> ev.RelayedProgress:
        self._progress_told[own.sighting.id] = own.revision
        return progress_of(own.sighting.view)

    def _run(
        self, own: relaying.OwnView, run: relaying.Run, told: int, outliving: list[ev.Failure], is_last: bool
    ) -> Iterator[bytes]:
        """The view's progress goes with its last run, under the same introduction."""
        sighting, events = own.sighting, [entry.event for entry in run.entries]
        if run.first == 1 and not told:
            rebuilt = ev.Rebuilt(time=events[0].time)
            for start in range(0, len(outliving), PIECE):
                yield lines_of(sighting, [rebuilt, *outliving[start : start + PIECE]])
            yield lines_of(sighting, [rebuilt])
        for start in range(told, len(events), PIECE):
            piece = events[start : start + PIECE]
            self._cursor = self._cursor._replace(row=run.row, told=start + len(piece))
            if is_last and start + PIECE >= len(events):
                piece.append(self._progress(own))
            yield lines_of(sighting, piece)

    def _changed_presences(self) -> Iterator[tuple[Sighting, ev.RelayedPresence]]:
        monitor = self._monitor
        if everything := time.monotonic() - self._retold > RETELL_EVERY:
            self._retold = time.monotonic()
        before, self._presences = self._presences, {}
        for session in monitor.snapshot.sessions:
            if session.key.host:
                continue
            presence, told = monitor.presence(session.key), before.pop(session.key, None)
            if told and told.presence is presence and not everything:
                if told.session is session or has_same_presences(told.session, session):
                    told.session, self._presences[session.key] = session, told
                    continue
            now = self._presences[session.key] = _Told(
                session, presence, presences_of(session, presence, self.epoch, self._barred)
            )
            for sighting in sightings_of(session):
                relayed = now.presences[sighting.source]
                if everything or told is None or told.presences.get(sighting.source) != relayed:
                    yield sighting, relayed
            if told:
                yield from self._gone(told, but_for=now.presences)
        for told in before.values():  # no session that lives leaves the snapshot
            yield from self._gone(told)

    def _gone(
        self, told: _Told, but_for: Container[str] = ()
    ) -> Iterator[tuple[Sighting, ev.RelayedPresence]]:
        for sighting in sightings_of(told.session):
            if sighting.source not in but_for:
                last = told.presences[sighting.source]
                alive = None if last.alive is None else False
                yield sighting, ev.RelayedPresence(epoch=self.epoch, alive=alive, linked=last.linked)
