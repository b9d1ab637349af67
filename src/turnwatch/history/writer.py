"""Saving what was read from a source, with its read position, in one transaction."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from turnwatch.core.fold import NO_TURN, Fold
from turnwatch.core.merge import RANK
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.view import SessionKey, View
from turnwatch.history.store import History, storable
from turnwatch.history.timeline import forget_timeline

EXTRA_RANK = max(RANK.values()) + 1  # of an error that no other view tells
LONGEST_RUN = 256  # events in a row of the table, so that a long turn can be read in pages

_ErrorRows = tuple[tuple[object, ...], tuple[int, int, bytes]]  # the error, and its place
_encode = msgspec.json.Encoder().encode


class Bookmark(NamedTuple):
    """How far a source has been read. Its `state` must be masked already."""

    name: str
    format: str = ""
    version: int = 0
    token: int = 0
    generation: int = 0
    signature: str = ""
    position: str = ""
    state: bytes = b""


class _ViewRows(NamedTuple):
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


class Change(NamedTuple):
    """Encoded and masked beforehand, so that the transaction is short."""

    follows: int  # the token of the bookmark that was read on from
    bookmark: Bookmark
    views: list[_ViewRows]


def prepare(follows: int, bookmark: Bookmark, folds: Mapping[str, Fold]) -> Change:
    views = [_rows(handle, fold) for handle, fold in folds.items()]
    return Change(follows, bookmark, views)


def _rows(handle: str, fold: Fold) -> _ViewRows:
    view = fold.view
    pages = [
        (run.turn, run.first + start, run.entries[start : start + LONGEST_RUN])
        for run in fold.runs
        for start in range(0, len(run.entries), LONGEST_RUN)
    ]
    quoted = _encode(fold.rare_events) + "\n".join(fold.common_texts).encode(errors="replace")
    encoded = [_encode(entries) for _, _, entries in pages]
    runs = encoded if mask_bytes(quoted) is quoted else map(mask_bytes, encoded)
    # One pass of masking costs far less than one for each row. JSON holds no raw newline.
    things = [view, *fold.turns, *fold.compactions.values()]
    blobs = iter(mask_bytes(b"\n".join(map(_encode, things))).split(b"\n"))
    rank = RANK[view.role]
    errors: dict[str, _ErrorRows] = {}
    for error, turn, place, record in fold.errors:
        coding = (error.code, error.native_code, error.http_status, error.retry, error.fatal, error.inferred)
        rest = (error.tool, view.cwd, EXTRA_RANK if error.extra else rank, mask(error.message))
        row: tuple[object, ...] = (*view.key, error.key, error.time, *coding, *rest)
        record = mask_bytes(record) or (errors[error.key][1][2] if error.key in errors else b"")
        errors[error.key] = (row, (turn, place, record))  # the last word on each
    return _ViewRows(
        handle,
        view.key,
        view.parent,
        rank,
        view.updated,
        state=next(blobs),
        turns=[(turn.number, next(blobs)) for turn in fold.turns],
        compactions=[(number, next(blobs)) for number in fold.compactions],
        runs=[
            (turn, first, entries[0].event.time, run)
            for (turn, first, entries), run in zip(pages, runs, strict=True)
        ],
        errors=list(errors.values()),
        rebuilt=fold.rebuilt,
    )


def save(history: History, changes: Iterable[Change]) -> set[str]:
    """Returns the sources that another writer had moved on meanwhile. Nothing of theirs is saved."""
    overtaken = set()
    with history.transaction() as db:
        db.execute("UPDATE meta SET value = value + 1 WHERE name = 'revision'")
        (revision,) = db.execute("SELECT value FROM meta WHERE name = 'revision'").fetchone()
        for change in changes:
            if not _save_change(db, change, revision):
                overtaken.add(change.bookmark.name)
    return overtaken


def _save_change(db: sqlite3.Connection, change: Change, revision: int) -> bool:
    bookmark = change.bookmark
    name = storable(bookmark.name)
    stored = db.execute("SELECT id, token, generation FROM sources WHERE name = ?", (name,)).fetchone()
    source, token, generation = stored or (None, 0, bookmark.generation)
    if token != change.follows:
        return False
    if source is None:
        source = db.execute(
            "INSERT INTO sources VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (name, *bookmark[1:])
        ).lastrowid
    else:
        db.execute(
            "UPDATE sources SET format = ?, version = ?, token = ?, generation = ?, signature = ?, position = ?,"
            " state = ? WHERE id = ?",
            (*bookmark[1:], source),
        )
    if generation != bookmark.generation:  # so that monitors notice the sessions that have left the source
        db.execute("UPDATE views SET revision = ? WHERE source = ?", (revision, source))
    for rows in change.views:
        view = _save_view(db, source, bookmark.generation, revision, rows)
        db.executemany("REPLACE INTO turns VALUES (?, ?, ?)", [(view, *row) for row in rows.turns])
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", [(view, *row) for row in rows.runs])
        if rows.compactions:
            db.executemany(
                "REPLACE INTO compactions VALUES (?, ?, ?)", [(view, *row) for row in rows.compactions]
            )
        if rows.errors:
            _save_errors(db, view, rows)
    return True


_OF_SESSION = "host = ? AND runtime = ? AND session = ?"


def _save_view(
    db: sqlite3.Connection, source: int | None, generation: int, revision: int, rows: _ViewRows
) -> int:
    found = db.execute(
        "SELECT id, generation FROM views WHERE source = ? AND handle = ?", (source, rows.handle)
    )
    view, stored_generation = found.fetchone() or (None, None)
    moving = (rows.parent, generation, revision, rows.updated, rows.state)
    if view is not None and stored_generation == generation and not rows.rebuilt:
        db.execute(
            "UPDATE views SET parent = ?, generation = ?, revision = ?, updated = ?, state = ? WHERE id = ?",
            (*moving, view),
        )
        return int(view)
    if view is not None:
        forget_timeline(db, view)
    db.execute(f"UPDATE errors SET hidden = 1 WHERE {_OF_SESSION} AND rank < ?", (*rows.key, rows.rank))
    inserted = db.execute(
        "REPLACE INTO views (id, source, handle, host, runtime, session, rank, parent, generation, revision,"
        " updated, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (view, source, rows.handle, *rows.key, rows.rank, *moving),
    )
    return inserted.lastrowid or 0


_UPSERT_ERROR = """
INSERT INTO errors (host, runtime, session, key, time, code, native_code, http_status, retry, fatal, inferred,
                    tool, project, rank, message, hidden)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?14 < ?16)
ON CONFLICT (session, key, runtime, host) DO UPDATE
SET (time, code, native_code, http_status, retry, fatal, inferred, tool, project, rank, message, hidden)
  = (?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?14 < ?16)
WHERE ?14 >= rank
"""
_UPSERT_PLACE = """
INSERT INTO error_places (view, error, turn, place, record)
SELECT ?, id, ?, ?, ? FROM errors WHERE host = ? AND runtime = ? AND session = ? AND key = ?
ON CONFLICT (view, error) DO UPDATE SET turn = excluded.turn, place = excluded.place, lead_up = NULL,
    record = iif(length(excluded.record), excluded.record, record)
"""
_KEEP_PLACE = """
INSERT OR IGNORE INTO error_places (view, error, turn, place, record, lead_up)
SELECT ?, id, ?, ?, ?, '[]' FROM errors WHERE host = ? AND runtime = ? AND session = ? AND key = ?
"""


def _save_errors(db: sqlite3.Connection, view: int, rows: _ViewRows) -> None:
    (best,) = db.execute(f"SELECT max(rank) FROM views WHERE {_OF_SESSION}", rows.key).fetchone()
    (newest,) = db.execute("SELECT coalesce(max(id), 0) FROM errors").fetchone()
    db.executemany(_UPSERT_ERROR, [(*error, best) for error, _ in rows.errors])
    # In one statement: a trigger would make the index flush for every row.
    db.execute(
        "INSERT INTO error_words (rowid, message) SELECT id, message FROM errors WHERE id > ?", (newest,)
    )
    places = [(view, *place, *error[:4]) for error, place in rows.errors]
    if rows.rebuilt:
        db.executemany(_KEEP_PLACE, [place for place in places if place[1] == NO_TURN])
    db.executemany(_UPSERT_PLACE, [place for place in places if place[1] != NO_TURN])


def load_bookmark(history: History, name: str) -> Bookmark:
    row = history.db.execute(
        "SELECT format, version, token, generation, signature, position, state FROM sources WHERE name = ?",
        (storable(name),),
    ).fetchone()
    return Bookmark(name, *row or ())


def load_signatures(history: History, versions: Mapping[str, int]) -> dict[str, str]:
    """Of the sources that were read to their end by today's decoders."""
    rows: Sequence[tuple[str, str, str, int]] = history.db.execute(
        "SELECT name, signature, format, version FROM sources"
    ).fetchall()
    return {name: signature for name, signature, format, version in rows if versions.get(format) == version}


def load_view(history: History, bookmark: Bookmark, handle: str) -> View | None:
    row = history.db.execute(
        "SELECT views.state FROM views JOIN sources ON sources.id = source"
        " WHERE name = ? AND handle = ? AND views.generation = ?",
        (storable(bookmark.name), handle, bookmark.generation),
    ).fetchone()
    return msgspec.json.decode(row[0], type=View) if row else None
