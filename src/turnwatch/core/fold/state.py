"""What every part of the fold works on, and its limits."""

from typing import TypeVar
from zlib import crc32

from turnwatch.core import events as ev
from turnwatch.core.limits import REMEMBERED
from turnwatch.core.previews import PREVIEW, begins_with_secret, preview
from turnwatch.core.rows import UnsavedRows
from turnwatch.core.view import Entry, RequestEnd, Turn, TurnEnd, View

EARLIER_TURNS = 4
OUTPUT = PREVIEW // 2  # of a call that did not fail
LARGEST = 1 << 53  # any amount above is nonsense
MOST_UNKNOWN_KINDS = 5
MOST_BRIEF = 10_000  # further calls whose end is still to come, and ids of failed calls

Key = TypeVar("Key")
Value = TypeVar("Value")


def amount(value: int | None) -> int | None:
    return value if value is not None and 0 <= value < LARGEST else None


def checksum(text: str, start: int = 0) -> int:
    return crc32(text.encode("utf-8", "replace"), start)


def put(mapping: dict[Key, Value], key: Key, value: Value, most: int) -> None:
    """Adds an item, and forgets the oldest if there are too many."""
    mapping[key] = value
    if len(mapping) > most:
        del mapping[next(iter(mapping))]


class FoldState:
    """A view, the rows produced since it was last saved, and the record that is being folded."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.offset = 0
        self.record = b""
        self.forget_rows()

    def forget_rows(self) -> None:
        """Call once the rows are saved."""
        self.rows = UnsavedRows.following(self.view)
        self.plain = False  # true only while the events are those that `quotes_are_plain` has cleared

    def keep(self, event: ev.Event) -> None:
        self.view.events += 1
        self.rows.rare_events.append(event)
        self.rows.entries.append(Entry(self.offset, event))

    def keep_common(self, event: ev.Event) -> None:
        """A quicker `keep` for the frequent events. They have no session, and no agent text but from `quote`."""
        self.view.events += 1
        self.rows.entries.append(Entry(self.offset, event))

    def quote(self, text: str, limit: int = PREVIEW) -> str:
        """A preview for a frequent event. Only one with a secret is searched again when it is stored."""
        if self.plain or not begins_with_secret(text, limit):
            return text[:limit]
        start = preview(text, limit)
        self.rows.common_texts.append(start)
        return start

    def working(self) -> None:
        """Clears failures and retries, since the model has answered."""
        view = self.view
        # Reading a struct's field is far quicker than setting it.
        if (
            view.failure
            or view.retries
            or view.compactions_in_a_row
            or view.empty_steps
            or view.just_compacted
        ):
            view.failure = None
            view.retries = view.compactions_in_a_row = view.empty_steps = 0
            view.just_compacted = False

    def begin_turn(self, time: float, turn_id: str = "") -> Turn:
        """Starts a new turn. Close the previous turn's calls first."""
        view = self.view
        if last := view.turn:
            if view.compaction_turn and not view.only_compacts:
                view.compaction_turn = 0
            end = TurnEnd(
                last.number, last.id, last.started, last.ended, last.outcome, last.tentative, last.prompted
            )
            view.earlier_turns = [*view.earlier_turns[1 - EARLIER_TURNS :], end]
        turn = view.turn = Turn(last.number + 1 if last else 1, time, turn_id)
        view.ended = False
        view.reply = ""
        if view.tasks and view.tasks[0] == view.tasks[1]:
            view.tasks = None  # a finished plan says nothing of this turn
        view.steps += 1
        if view.requests:
            self.drop_requests(time)
        view.call_results.clear()
        self.working()
        self.rows.begin_turn(turn, view.events + 1)
        return turn

    def drop_requests(self, time: float, blocking_only: bool = False) -> None:
        view = self.view
        for request in [r for r in view.requests.values() if r.blocking or not blocking_only]:
            del view.requests[request.request]
            view.closed_requests.append(RequestEnd(request.request, time, dropped=True))
        del view.closed_requests[:-REMEMBERED]

    def count_unknown(self, kind: str, records: int = 1) -> None:
        view, kind = self.view, preview(kind, PREVIEW // 4)
        view.counts.unknown_records += records
        if len(view.unknown_kinds) < MOST_UNKNOWN_KINDS and kind not in view.unknown_kinds:
            view.unknown_kinds.append(kind)
