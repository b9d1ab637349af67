"""Saving what was read from a source, with its read position, in one transaction."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from turnwatch.core.rows import NO_TURN
from turnwatch.core.view import View
from turnwatch.history.changes import Bookmark, Change, ViewRows
from turnwatch.history.sessions import decode_view
from turnwatch.history.store import History, storable
from turnwatch.history.timeline import forget_timeline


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
    columns = msgspec.structs.astuple(bookmark)[1:]
    stored = db.execute("SELECT id, token, generation FROM sources WHERE name = ?", (name,)).fetchone()
    source, token, generation = stored or (None, 0, bookmark.generation)
    if token != change.follows:
        return False
    if source is None:
        source = db.execute(
            "INSERT INTO sources VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (name, *columns)
        ).lastrowid
    else:
        db.execute(
            "UPDATE sources SET format = ?, version = ?, token = ?, generation = ?, signature = ?, position = ?,"
            " state = ? WHERE id = ?",
            (*columns, source),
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
    db: sqlite3.Connection, source: int | None, generation: int, revision: int, rows: ViewRows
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


def _save_errors(db: sqlite3.Connection, view: int, rows: ViewRows) -> None:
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
    return decode_view(row[0]) if row else None
