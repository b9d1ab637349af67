"""What a fold has produced for history since it was last saved."""

import msgspec

from turnwatch.core.events import Event, Failure
from turnwatch.core.view import Compaction, Entry, Turn, View

NO_TURN = -1


class ErrorRow(msgspec.Struct, gc=False):
    """An error, with its place in the timeline and the start of its raw record, masked."""

    failure: Failure
    turn: int  # NO_TURN if the view has been rebuilt since
    place: int  # among the view's events, from 1
    record: bytes


class Run(msgspec.Struct, gc=False):
    """Consecutive entries of one turn."""

    turn: int
    first: int
    entries: list[Entry]


class UnsavedRows(msgspec.Struct, gc=False):
    """The turns, events, errors and compactions that history has yet to get from a fold."""

    turns: list[Turn]
    runs: list[Run]
    entries: list[Entry]  # those of the last run
    errors: list[ErrorRow] = []
    compactions: dict[int, Compaction] = {}
    # Between them, all that may hold a secret: far less to search than the entries themselves.
    rare_events: list[Event] = []
    common_texts: list[str] = []
    rebuilt: bool = False  # the rows that are already saved must go, but for the errors
    copied: bool = False  # and the errors too, since they are another session's

    @classmethod
    def following(cls, view: View) -> "UnsavedRows":
        run = Run(view.turn.number if view.turn else 0, view.events + 1, [])
        return cls([view.turn] if view.turn else [], [run], run.entries)

    def begin_turn(self, turn: Turn, first: int) -> None:
        self.turns.append(turn)
        self.entries = []
        self.runs.append(Run(turn.number, first, self.entries))

    def for_rebuilt(self, view: View, copied: bool = False) -> "UnsavedRows":
        """The rows of a view that is rebuilt from its start: only the errors are kept, unless they were `copied`."""
        rows = UnsavedRows.following(view)
        if not copied:
            rows.errors = [msgspec.structs.replace(error, turn=NO_TURN) for error in self.errors]
        rows.rebuilt, rows.copied = True, copied or self.copied
        return rows
