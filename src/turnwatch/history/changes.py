"""What was read from a source, encoded and masked before the transaction, so that saving it holds the lock briefly."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import CallEnded, Event
from turnwatch.core.fold import Fold
from turnwatch.core.merge import RANK, UNDATED
from turnwatch.core.rows import NO_TURN
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.view import SessionKey, View

EXTRA_RANK = max(RANK.values()) + 1  # of an error that no other view tells
LONGEST_RUN = 256  # events in a row of the table, so that a long turn can be read in pages
SEARCHED_TOGETHER = 16 << 10  # bytes, below which a piece is searched for secrets with others

Reread = Literal["", "whole", "with faults"]

_encode = msgspec.json.Encoder().encode
_check_events = msgspec.json.Decoder(list[Event]).decode


class Bookmark(msgspec.Struct, gc=False):
    """How far a source has been read."""

    name: str
    format: str = ""
    version: int = 0
    token: int = 0
    generation: int = 0
    signature: str = ""
    position: str = ""
    state: bytes = b""


class ErrorRow(msgspec.Struct, gc=False):
    """An error as one view tells it, masked."""

    key: str
    time: float
    code: str
    native_code: str | None
    http_status: int | None
    retry: str | None
    fatal: bool
    inferred: bool
    tool: str | None
    project: str
    rank: int
    message: str
    turn: int
    place: int
    offset: int
    record: bytes
    recorded_time: float  # the latest that the records up to it state, whenever they are read; 0 if none does
    of_call: bool


class ViewRows(msgspec.Struct, gc=False):
    """A view's new state, and the rows that it has gained."""

    handle: str
    key: SessionKey
    parent: str
    rank: int
    updated: float
    state: bytes
    turns: list[tuple[int, bytes]]
    compactions: list[tuple[int, bytes]]
    runs: list[tuple[int, int, float, bytes]]
    errors: list[ErrorRow]
    rebuilt: bool
    copied: bool  # the errors that this view has saved are another session's
    quoted: bytes  # all the text of the state and the rows that may hold a secret
    view: View | None  # a copy, equal to `state`


class Rereading(msgspec.Struct, gc=False):
    """What a source that is read again gave before. Errors are named by their rows in `error_places`."""

    unchanged: bool  # it still holds all that was read, so a session that is not found again was wrong
    doubted: list[int]  # errors whose records are still there, and so are wrong if not found again
    kept: list[int]  # errors whose records may have been updated


class Change(msgspec.Struct, gc=False):
    """One piece of a source, and the bookmark after it. It is saved whole or not at all."""

    follows: int  # the token of the bookmark that was read on from
    bookmark: Bookmark
    views: list[ViewRows]
    rereading: Rereading | None = None  # on the first change of a source that is read again
    # On the last one. If the decoder has failed on a record, what it did not find again may still be right.
    reread: Reread = ""


def prepare(
    follows: int, bookmark: Bookmark, folds: Mapping[str, Fold], recorded_times: Mapping[int, float]
) -> Change:
    """`recorded_times` has the offsets of records that state no time, each with the last time stated before it."""
    return Change(follows, bookmark, [_view_rows(name, fold, recorded_times) for name, fold in folds.items()])


def _view_rows(handle: str, fold: Fold, recorded_times: Mapping[int, float]) -> ViewRows:
    view, rows = fold.view, fold.rows
    encoded, rare_events = fold.encoder.encode(view), _encode(rows.rare_events)
    _check_events(rare_events)  # for a decoder's slip, as the encoder does
    turns = [(turn.number, _encode(turn)) for turn in rows.turns]
    compactions = [(number, _encode(attempt)) for number, attempt in rows.compactions.items()]
    runs = []
    for run in rows.runs:
        for start in range(0, len(run.entries), LONGEST_RUN):
            page = run.entries[start : start + LONGEST_RUN]
            runs.append((run.turn, run.first + start, page[0].event.time, _encode(page)))
    texts = "\n".join(rows.common_texts).encode(errors="replace")
    quoted = b"\n".join([encoded.to_search, rare_events, texts, *[blob for _, blob in turns + compactions]])
    errors = list(_error_rows(fold, recorded_times)) if rows.errors else []
    about = (view.key, view.parent, RANK[view.role], view.updated)
    gained = (turns, compactions, runs, errors)
    return ViewRows(handle, *about, encoded.state, *gained, rows.rebuilt, rows.copied, quoted, encoded.copy)


def mask_changes(changes: Sequence[Change]) -> None:
    """Secrets are rare, and one search costs far less than one for each row, or for each small piece."""
    views = [rows for change in changes for rows in change.views]
    pieces = [*(change.bookmark.state for change in changes), *(rows.quoted for rows in views)]
    small = b"\n".join(piece for piece in pieces if len(piece) < SEARCHED_TOGETHER)
    plain_below = SEARCHED_TOGETHER if mask_bytes(small) is small else 0
    for change in changes:
        if len(change.bookmark.state) >= plain_below:
            change.bookmark = replace(change.bookmark, state=mask_bytes(change.bookmark.state))
    for rows in views:
        if len(rows.quoted) >= plain_below and mask_bytes(rows.quoted) is not rows.quoted:
            rows.state, rows.view = mask_bytes(rows.state), None
            rows.turns = [(number, mask_bytes(blob)) for number, blob in rows.turns]
            rows.compactions = [(number, mask_bytes(blob)) for number, blob in rows.compactions]
            rows.runs = [(turn, first, time, mask_bytes(blob)) for turn, first, time, blob in rows.runs]


def _error_rows(fold: Fold, recorded_times: Mapping[int, float]) -> Iterator[ErrorRow]:
    view, runs = fold.view, fold.rows.runs
    project = mask(view.cwd)
    undated = bool(view.key.host) and UNDATED in view.blind  # the times are the other host's guesses
    for row in fold.rows.errors:
        error = row.failure
        run = runs[max(bisect_right(runs, row.place, key=lambda run: run.first) - 1, 0)]
        in_run = row.turn != NO_TURN and 0 <= row.place - run.first < len(run.entries)
        entry = run.entries[row.place - run.first] if in_run else None
        offset = entry.offset if entry else -1
        yield ErrorRow(
            error.key,
            error.time,
            error.code,
            error.native_code and mask(error.native_code),
            error.http_status,
            error.retry,
            error.fatal,
            error.inferred,
            error.tool and mask(error.tool),
            project,
            EXTRA_RANK if error.extra else RANK[view.role],
            mask(error.message),
            row.turn,
            row.place,
            offset,
            row.record,
            0.0 if undated else recorded_times.get(offset, error.time),
            of_call=entry is not None and type(entry.event) is CallEnded,
        )
