"""What was read from a source, encoded and masked beforehand so that saving it holds the lock briefly."""

from collections.abc import Mapping

import msgspec

from turnwatch.core.events import Event
from turnwatch.core.fold import Fold
from turnwatch.core.merge import RANK
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.view import SessionKey, View

EXTRA_RANK = max(RANK.values()) + 1  # of an error that no other view tells
LONGEST_RUN = 256  # events in a row of the table, so that a long turn can be read in pages

_ErrorRows = tuple[tuple[object, ...], tuple[int, int, bytes]]  # the error, and its place
_encode = msgspec.json.Encoder().encode
_check_view = msgspec.json.Decoder(View).decode
_check_events = msgspec.json.Decoder(list[Event]).decode


class Bookmark(msgspec.Struct, gc=False):
    """How far a source has been read. Its `state` must be masked already."""

    name: str
    format: str = ""
    version: int = 0
    token: int = 0
    generation: int = 0
    signature: str = ""
    position: str = ""
    state: bytes = b""


class ViewRows(msgspec.Struct, gc=False):
    handle: str
    key: SessionKey
    parent: str
    rank: int
    updated: float
    state: bytes
    turns: list[tuple[int, bytes]]
    compactions: list[tuple[int, bytes]]
    runs: list[tuple[int, int, float, bytes]]
    errors: list[_ErrorRows]
    rebuilt: bool


class Change(msgspec.Struct, gc=False):
    follows: int  # the token of the bookmark that was read on from
    bookmark: Bookmark
    views: list[ViewRows]


def prepare(follows: int, bookmark: Bookmark, folds: Mapping[str, Fold]) -> Change:
    return Change(follows, bookmark, [_view_rows(handle, fold) for handle, fold in folds.items()])


def _view_rows(handle: str, fold: Fold) -> ViewRows:
    view, rows = fold.view, fold.rows
    state, rare_events = _encode(view), _encode(rows.rare_events)
    # Structs check no types until they are read back, and by then a decoder's slip would look like damage.
    _check_view(state)
    _check_events(rare_events)
    turns = [(turn.number, _encode(turn)) for turn in rows.turns]
    compactions = [(number, _encode(attempt)) for number, attempt in rows.compactions.items()]
    runs = []
    for run in rows.runs:
        for start in range(0, len(run.entries), LONGEST_RUN):
            page = run.entries[start : start + LONGEST_RUN]
            runs.append((run.turn, run.first + start, page[0].event.time, _encode(page)))
    # Secrets are rare, and one search costs far less than one for each row.
    quoted = b"\n".join(
        (
            state,
            rare_events,
            _encode((rows.turns, rows.compactions)),
            "\n".join(rows.common_texts).encode(errors="replace"),
        )
    )
    if mask_bytes(quoted) is not quoted:
        state = mask_bytes(state)
        turns = [(number, mask_bytes(blob)) for number, blob in turns]
        compactions = [(number, mask_bytes(blob)) for number, blob in compactions]
        runs = [(turn, first, time, mask_bytes(blob)) for turn, first, time, blob in runs]
    errors = _error_rows(fold) if rows.errors else []
    about = (view.key, view.parent, RANK[view.role], view.updated)
    return ViewRows(handle, *about, state, turns, compactions, runs, errors, rows.rebuilt)


def _error_rows(fold: Fold) -> list[_ErrorRows]:
    """The last word on each."""
    view = fold.view
    errors: dict[str, _ErrorRows] = {}
    for row in fold.rows.errors:
        error = row.failure
        coding = (error.code, error.native_code, error.http_status, error.retry, error.fatal, error.inferred)
        rank = EXTRA_RANK if error.extra else RANK[view.role]
        columns = (*view.key, error.key, error.time, *coding, error.tool, view.cwd, rank, mask(error.message))
        record = mask_bytes(row.record) or (errors[error.key][1][2] if error.key in errors else b"")
        errors[error.key] = (columns, (row.turn, row.place, record))
    return list(errors.values())
