"""Reading one source on from its bookmark: decode each record once, fold it, and prepare what to save."""

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import force_setattr, replace

from turnwatch.channels.files import FileReader
from turnwatch.channels.records import BadInput, Batch, Reader
from turnwatch.channels.repair import repair
from turnwatch.core.events import Event, Prompt, SessionInfo, TurnStarted, UnknownRecord
from turnwatch.core.fold import MOST_UNKNOWN_KINDS, Fold, quotes_are_plain
from turnwatch.core.merge import UNDATED
from turnwatch.core.previews import preview
from turnwatch.core.view import SessionKey, View
from turnwatch.history.changes import Bookmark, Change, Reread, Rereading, prepare
from turnwatch.history.store import History, storable
from turnwatch.history.writer import load_bookmark, load_view
from turnwatch.monitor.sources.compatibility import unread_records
from turnwatch.monitor.sources.headers import Header, header_of, with_header
from turnwatch.monitor.sources.recognition import NotRecognised, recognised
from turnwatch.monitor.sources.rereading import plan_rereading
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Decoder, Format, Unreadable

BATCHES_PER_CHANGE = 6
TRUSTED_AFTER = 10
MOST_FOLDS_KEPT = 2048  # one source can hold a whole fleet
LATEST_TIME = 1e11


class _State(msgspec.Struct):
    """Saved with the bookmark, so that reading can go on from it."""

    decoder: msgspec.Raw = msgspec.Raw(b"{}")
    last_time: float = 0.0  # of the latest record that had one
    last_arrival: float = 0.0  # of that same record
    last_handle: str | None = None  # the session that a bad line is counted against
    skipped: int = 0  # bad lines before any session
    unknown: dict[str, int] = {}  # records of unknown types before any session, by type
    reread: Reread = ""  # set while content that history has rows from is read again
    header: Header | None = None  # it outlasts a truncation


class _HeaderState(msgspec.Struct):
    """The part of any version's `_State` that a new start needs."""

    header: Header | None = None


class _Lost(UnknownRecord, frozen=True):
    """Stands among the events for lines that could not be read, so that they count against the right session."""

    lines: int = 1


class Indexer:
    """Turns what is new in one source into changes to history. One thread at a time may use it."""

    def __init__(self, history: History, reader: Reader, format: Format | None) -> None:
        self._history = history
        self._reader = reader
        self._given_format = format
        self._format: Format | None = None
        self.bookmark = Bookmark(reader.name, token=-1)
        self.fault: str | None = None  # a decoder's own bug, which cost a record
        self._uncontested_reads = 0  # in a row, with no other monitor moving the bookmark
        self._tokens = itertools.count(int.from_bytes(os.urandom(7)) + 1)
        self._decoder = Decoder()
        self._state = _State()
        self._folds: dict[str, Fold] = {}
        self._touched: dict[str, Fold] = {}
        self._timeless: list[tuple[Event, int, bytes, float]] = []
        self._recorded_times: dict[int, float] = {}  # see `prepare`
        self._rereading: Rereading | None = None  # for the next change

    @property
    def has_shown_session(self) -> bool:
        return self._state.last_handle is not None

    def changes(self, signature: str) -> Iterator[Change]:
        """What is new since the bookmark. Save the changes in order, and before calling this again.

        After an exception, or if another writer has saved this source first, use a new indexer.
        """
        stored = self.bookmark
        if self._uncontested_reads < TRUSTED_AFTER:  # then the check when saving is enough
            stored = load_bookmark(self._history, self._reader.name)
            self._uncontested_reads = (
                self._uncontested_reads + 1 if stored.token == self.bookmark.token else 0
            )
        known = self._format if self._format and self._format.name == stored.format else None
        format = self._given_format or known or registry.format_named(stored.format)
        current = format is not None and (format.name, format.version) == (stored.format, stored.version)
        pruned = not stored.position
        if (current or pruned) and stored.signature == signature:
            self.bookmark = stored if stored.token == self.bookmark.token else replace(stored, token=-1)
            return
        batches = self._read_on(stored, format) if format and current and stored.position else None
        if batches is None:
            batches = self._read_from_start(stored)
        unsaved = 0
        for batch in self._recognised(batches):
            if batch.records:
                if unsaved == BATCHES_PER_CHANGE:
                    yield self._change("")
                    unsaved = 0
                self._take(batch)
                unsaved += 1
            self.bookmark = replace(self.bookmark, position=batch.position)
        if self._format is None and not self._given_format:
            if stored.token:  # emptied: what it held is no longer in it
                yield self._change("")
            raise NotRecognised(
                "it is empty" if signature.startswith("0:") else "it holds no whole record yet"
            )
        if self._state.last_handle is None and self._state.skipped:
            raise Unreadable(f"{self._state.skipped} of its lines are damaged, and the rest hold no session")
        if self._state.last_handle is None and self._state.unknown:
            raise Unreadable(unread_records(sum(self._state.unknown.values()), list(self._state.unknown)))
        yield self._change(signature)

    def _read_on(self, stored: Bookmark, format: Format) -> Iterator[Batch] | None:
        """None if the saved position or state cannot be read."""
        try:
            if stored.token != self.bookmark.token:
                self._resume(stored, format)
            batches = self._reader.read(self.bookmark.position)
            return itertools.chain([next(batches)], batches)
        except BadInput as error:
            raise Unreadable(str(error)) from error
        except (msgspec.DecodeError, ValueError):
            logging.getLogger(__name__).debug("resuming %s", self._reader.name, exc_info=True)
            self._history.warning = (
                f"the saved position in {storable(stored.name)} could not be read: that source is read again"
            )
            return None

    def _read_from_start(self, stored: Bookmark) -> Iterator[Batch]:
        self._restart(stored)
        if stored.token:
            # If the old header is lost, the file either has its own or is reported as unreadable.
            with suppress(msgspec.DecodeError, UnicodeError):
                self._state.header = msgspec.json.decode(stored.state, type=_HeaderState).header
            self._rereading, self._state.reread = plan_rereading(self._history, self._reader, stored), "whole"
        return self._reader.read("")

    def _recognised(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The batches, with a decoder ready for each."""
        for format, batch in recognised(self._headed(batches), self._format, self._given_format):
            if batch.restart:
                self._restart(self.bookmark)
            if format and self._format is None:
                self._format, self._decoder = format, format.decoder(source=storable(self._reader.name))
                if isinstance(self._reader, FileReader):
                    self._state.header = header_of(format, batch)
            if format:
                yield batch

    def _headed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        at_start = self._format is None
        for batch in batches:
            at_start |= batch.restart
            header = self._state.header if at_start and batch.records else None
            at_start &= not batch.records
            yield with_header(batch, header) if header else batch

    def _resume(self, stored: Bookmark, format: Format) -> None:
        self.bookmark, self._format, self._folds = stored, format, {}
        self._state = msgspec.json.decode(stored.state, type=_State)
        self._decoder = msgspec.json.decode(self._state.decoder, type=format.decoder)

    def _restart(self, stored: Bookmark) -> None:
        self.bookmark = Bookmark(stored.name, token=stored.token, generation=stored.generation + 1)
        self._format, self._state, self._folds, self._touched = (
            None,
            _State(header=self._state.header),
            {},
            {},
        )
        self._rereading, self._recorded_times = None, {}

    def _change(self, signature: str) -> Change:
        before, format = self.bookmark, self._format or self._given_format
        self._state.decoder = msgspec.Raw(msgspec.json.encode(self._decoder))
        reread: Reread = ""
        if signature:
            reread, self._state.reread = self._state.reread, ""
        self.bookmark = Bookmark(
            before.name,
            format.name if format else "",
            format.version if format else 0,
            next(self._tokens),
            before.generation,
            signature,
            before.position if self._format else "",
            msgspec.json.encode(self._state),
        )
        change = prepare(before.token, self.bookmark, self._touched, self._recorded_times)
        change.rereading, change.reread = self._rereading, reread
        for fold in self._touched.values():
            fold.forget_rows()
        self._touched, self._recorded_times, self._rereading = {}, {}, None
        return change

    def forget_saved_folds(self) -> None:
        """Call once every change is saved. Folds go only if there are many, and come back from history."""
        if len(self._folds) > MOST_FOLDS_KEPT:
            self._folds = dict(list(self._folds.items())[-MOST_FOLDS_KEPT // 2 :])

    def _take(self, batch: Batch) -> None:
        """Decoding all and then folding all is far quicker than taking turns, as each keeps to its own code."""
        state = self._state
        last_time, last_arrival = state.last_time, state.last_arrival
        handle, fold = None, None
        decoded = self._decoded(batch.records)
        plain = quotes_are_plain(itertools.chain.from_iterable(decoded))
        for events, place, record, arrival in zip(
            decoded, batch.places, batch.records, batch.arrivals, strict=True
        ):
            for event in events:
                if 0.0 < event.time < LATEST_TIME:
                    if not last_time and self._timeless:
                        self._apply_timeless(event.time)
                    # A process may have announced itself long before the lines with no time that follow.
                    if last_time or not (isinstance(event, SessionInfo) and event.agent):
                        last_time, last_arrival = event.time, arrival
                elif type(event) is _Lost:
                    self._skip(event.lines)
                    continue
                elif type(event) is UnknownRecord:
                    self._count_unknown(event.kind)
                    continue
                elif last_time:
                    # The time of the record before it, plus however much later it arrived.
                    force_setattr(event, "time", last_time + max(arrival - last_arrival, 0))
                    self._recorded_times[place] = last_time
                else:
                    self._timeless.append((event, place, record, arrival))
                    continue
                if event.session != handle or fold is None:
                    handle, fold = event.session, self._fold(event)
                    fold.plain = plain
                fold.apply(event, place, record)
        state.last_time, state.last_arrival = last_time, last_arrival
        if self._timeless:
            self._apply_timeless(None)

    def _decoded(self, records: Sequence[bytes]) -> list[Sequence[Event]]:
        decode = self._decoder.decode
        decoded: list[Sequence[Event]] = []
        for record in records:
            try:
                decoded.append(tuple(decode(record)))
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                decoded.append(self._salvage(record))
            except OverflowError:  # JSON allows numbers that no arithmetic does
                decoded.append([_Lost()])
            except Unreadable:
                raise
            except Exception as error:  # noqa: BLE001
                self._blame_decoder(error)
                decoded.append([_Lost()])
        return decoded

    def _apply_timeless(self, first_time: float | None) -> None:
        """Events before a source's first timed record take its time, or with none in sight their arrival."""
        for event, place, record, arrival in self._timeless:
            force_setattr(event, "time", first_time or arrival)
            self._recorded_times[place] = 0.0
            fold = self._fold(event)
            fold.plain = False  # it may be left from another batch
            fold.apply(event, place, record)
            if first_time is None and isinstance(event, Prompt | TurnStarted):
                if isinstance(self._reader, FileReader) and UNDATED not in fold.view.blind:
                    fold.apply(SessionInfo(time=arrival, blind=(*fold.view.blind, UNDATED)))
        self._timeless = []

    def _fold(self, event: Event) -> Fold:
        handle = event.session
        fold = self._folds.get(handle)
        if fold is None:
            stored = load_view(self._history, self.bookmark, handle) if self.bookmark.token else None
            fold = self._folds[handle] = Fold(stored or self._new_view(event))
        self._touched[handle] = fold
        state = self._state
        if state.last_handle is None or not (fold.view.parent or getattr(event, "parent", "")):
            state.last_handle = handle
            if state.skipped:
                fold.view.counts.skipped_lines += state.skipped
                state.skipped = 0
            while state.unknown:
                fold.count_unknown(*state.unknown.popitem())
        return fold

    def _new_view(self, first: Event) -> View:
        assert self._format is not None
        info = first if isinstance(first, SessionInfo) else SessionInfo()
        session = info.id or first.session or self._decoder.fallback_id
        key = SessionKey(info.host, info.runtime or self._format.runtime, session)
        return View(key, info.role or self._format.role, self._format.blind)

    def _salvage(self, record: bytes) -> list[Event]:
        records, lost = repair(record)
        events: list[Event] = []
        for repaired in records:
            try:
                events += self._decoder.decode(repaired)
            except (msgspec.DecodeError, RecursionError, OverflowError):
                lost += 1
            except Unreadable:
                raise
            except Exception as error:  # noqa: BLE001
                self._blame_decoder(error)
                lost += 1
        return [_Lost(lines=lost), *events] if lost else events

    def _blame_decoder(self, error: Exception) -> None:
        logging.getLogger(__name__).debug("decoding %s", self._reader.name, exc_info=error)
        self.fault = f"a record was skipped because of a fault in turnwatch ({type(error).__name__}: {error})"
        if self._state.reread:
            self._state.reread = "with faults"

    def _skip(self, lines: int) -> None:
        handle = self._state.last_handle
        if handle is None:
            self._state.skipped += lines
        else:
            self._fold(SessionInfo(handle)).view.counts.skipped_lines += lines

    def _count_unknown(self, kind: str) -> None:
        state = self._state
        if state.last_handle is not None:
            self._fold(SessionInfo(state.last_handle)).count_unknown(kind)
            return
        kind = preview(kind)
        if kind not in state.unknown and len(state.unknown) >= MOST_UNKNOWN_KINDS:
            kind = next(iter(state.unknown))
        state.unknown[kind] = state.unknown.get(kind, 0) + 1
