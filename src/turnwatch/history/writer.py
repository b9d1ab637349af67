"""Saving what was read from a source, with its read position, in one transaction."""

from collections.abc import Mapping, Sequence

import msgspec

from turnwatch.core.view import View
from turnwatch.history import rereading
from turnwatch.history.changes import Bookmark, Change, ViewRows, mask_changes
from turnwatch.history.error_writer import save_errors
from turnwatch.history.sessions import decode_view
from turnwatch.history.store import History, UnreadableRow, storable
from turnwatch.history.timeline import forget_timeline

# From the views too, so that it rises even if its own row is damaged.
_NEXT_REVISION = """
SELECT 1 + max(
    (SELECT CAST(coalesce(max(revision), 0) AS INTEGER) FROM views),
    (SELECT CAST(coalesce(max(value), 0) AS INTEGER) FROM meta WHERE name = 'revision')
)
"""


def save(history: History, changes: Sequence[Change]) -> set[str]:
    """Returns the sources that another writer had moved on meanwhile. Nothing of theirs is saved."""
    mask_changes(changes)
    overtaken = set()
    history.just_saved = ({}, history.just_saved[0])
    with history.transaction() as db:
        (revision,) = db.execute(_NEXT_REVISION).fetchone()
        db.execute("REPLACE INTO meta VALUES ('revision', ?)", (revision,))
        for change in changes:
            if not _save_change(history, change, revision):
                overtaken.add(change.bookmark.name)
    return overtaken


def _save_change(history: History, change: Change, revision: int) -> bool:
    db, bookmark = history.db, change.bookmark
    name = storable(bookmark.name)
    columns = msgspec.structs.astuple(bookmark)[1:]
    stored = db.execute(
        "SELECT id, CAST(token AS INTEGER), CAST(generation AS INTEGER) FROM sources WHERE name = ?", (name,)
    ).fetchone()
    source, token, generation = stored or (None, 0, bookmark.generation)
    if token != change.follows:
        return False
    if source is None:
        source = (
            db.execute(
                "INSERT INTO sources VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (name, *columns)
            ).lastrowid
            or 0
        )
    else:
        db.execute(
            "UPDATE sources SET format = ?, version = ?, token = ?, generation = ?, signature = ?, position = ?,"
            " state = ? WHERE id = ?",
            (*columns, source),
        )
    if generation != bookmark.generation:  # so that monitors notice the sessions that have left the source
        db.execute("UPDATE views SET revision = ? WHERE source = ?", (revision, source))
        rereading.begin(db, source, generation, change.rereading)
    for rows in change.views:
        view = _save_view(history, source, bookmark.generation, revision, rows)
        if rows.view:
            history.just_saved[0][view] = (rows.state, rows.view)
        if rows.turns:
            db.executemany("REPLACE INTO turns VALUES (?, ?, ?)", [(view, *row) for row in rows.turns])
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", [(view, *row) for row in rows.runs])
        if rows.compactions:
            db.executemany(
                "REPLACE INTO compactions VALUES (?, ?, ?)", [(view, *row) for row in rows.compactions]
            )
        if rows.errors:
            save_errors(db, view, bookmark.format, rows)
    if change.reread == "whole":
        rereading.finish(db, source, revision)
    elif change.reread:
        rereading.keep_all(db, source)
    return True


_OF_SESSION = "host = ? AND runtime = ? AND session = ?"


def _save_view(history: History, source: int, generation: int, revision: int, rows: ViewRows) -> int:
    db = history.db
    found = db.execute(
        "SELECT id, generation, host, runtime, session FROM views WHERE source = ? AND handle = ?",
        (source, rows.handle),
    )
    view, stored_generation, *session = found.fetchone() or (None, None)
    moving = (rows.parent, generation, revision, rows.updated, rows.state)
    if view is not None and stored_generation == generation and not rows.rebuilt:
        db.execute(
            "UPDATE views SET parent = ?, generation = ?, revision = ?, updated = ?, state = ? WHERE id = ?",
            (*moving, view),
        )
        return int(view)
    if view is not None:
        if rows.copied and stored_generation == generation:
            rereading.forget_errors_of_timeline(db, source, view)
        forget_timeline(history, view)
        if tuple(session) != rows.key:
            db.execute("INSERT INTO removed_views VALUES (?, ?, ?, ?)", (revision, *session))
    db.execute(f"UPDATE errors SET hidden = 1 WHERE {_OF_SESSION} AND rank < ?", (*rows.key, rows.rank))
    inserted = db.execute(
        "REPLACE INTO views (id, source, handle, host, runtime, session, rank, parent, generation, revision,"
        " updated, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (view, source, rows.handle, *rows.key, rows.rank, *moving),
    )
    return inserted.lastrowid or 0


def load_bookmark(history: History, name: str) -> Bookmark:
    """A value of the wrong type is cast, and the source is read again if it then makes no sense."""
    row = history.db.execute(
        "SELECT CAST(format AS TEXT), CAST(version AS INTEGER), CAST(token AS INTEGER), CAST(generation AS INTEGER),"
        " CAST(signature AS TEXT), CAST(position AS TEXT), CAST(state AS BLOB) FROM sources WHERE name = ?",
        (storable(name),),
    ).fetchone()
    return Bookmark(name, *row or ())


def stored_formats(history: History) -> list[str]:
    return [name for (name,) in history.db.execute("SELECT DISTINCT CAST(format AS TEXT) FROM sources")]


def load_signatures(history: History, versions: Mapping[str, int]) -> dict[str, str]:
    """Of the sources that were read to their end by today's decoders, or have been pruned since."""
    rows: Sequence[tuple[str, str, str, int, bool]] = history.db.execute(
        "SELECT name, CAST(signature AS TEXT), format, version, position = '' FROM sources"
    ).fetchall()
    return {
        name: signature
        for name, signature, format, version, pruned in rows
        if (pruned or versions.get(format) == version) and (signature.partition(":")[0] or "0").isdecimal()
    }


def outdated_sources(history: History, versions: Mapping[str, int]) -> list[str]:
    """The paths that an earlier version of their decoder has read. They may no longer exist."""
    rows = history.db.execute(
        "SELECT name, format, version FROM sources WHERE name GLOB '/*' AND position != ''"
    )
    return [name for name, format, version in rows.fetchall() if versions.get(format, version) != version]


def load_view(history: History, bookmark: Bookmark, handle: str) -> View | None:
    """Raises UnreadableRow, since reading cannot go on from a view that is lost."""
    row = history.db.execute(
        "SELECT views.id, views.state FROM views JOIN sources ON sources.id = source"
        " WHERE name = ? AND handle = ? AND views.generation = ?",
        (storable(bookmark.name), handle, bookmark.generation),
    ).fetchone()
    if row is None:
        return None
    if (view := history.decoded(decode_view, *row)) is None:
        raise UnreadableRow(bookmark.name)
    return view
