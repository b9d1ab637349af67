"""Saving a view's errors: each updates the stored error that it is, or becomes a new one."""

import json
import sqlite3
from collections.abc import Sequence

from msgspec.structs import replace

from turnwatch.core.rows import NO_TURN
from turnwatch.core.view import SessionKey
from turnwatch.history.candidates import OF_SESSION, candidates
from turnwatch.history.changes import ErrorRow, ViewRows
from turnwatch.history.matching import KEY_SUFFIX, match
from turnwatch.history.schema import checksum

_FACTS = "time, code, native_code, http_status, retry, fatal, inferred, tool, project, rank, message, hidden"

# A place with no `lead_up` is in the view's present timeline. Those are inserted in the timeline's order.
_LATEST_OF_KEYS = """
SELECT told_key, error, turn, place FROM json_each(:keys) AS wanted CROSS JOIN error_places ON error_places.rowid = (
    SELECT rowid FROM error_places INDEXED BY error_places_by_key
    WHERE view = :view AND told_key = wanted.value AND lead_up IS NULL ORDER BY rowid DESC LIMIT 1
)
"""
_REPEATED = """
SELECT error FROM error_places INDEXED BY error_places_by_content JOIN errors ON errors.id = error
WHERE (view, message_sum, told_key, recorded_time, message) = (?, ?, ?, ?, ?) AND lead_up IS NULL
ORDER BY error_places.rowid DESC LIMIT 1
"""
_INSERT = f"""
INSERT INTO errors (host, runtime, session, key, {_FACTS}) VALUES ({", ".join("?" * 16)})
ON CONFLICT (session, key, runtime, host) DO NOTHING
"""
_UPDATE = f"""
UPDATE errors SET ({_FACTS}) = (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
WHERE id = ?13 AND (?10 >= rank OR NOT EXISTS (SELECT 1 FROM error_places WHERE error = ?13 AND view != ?14))
"""
_PLACE = """
INTO error_places (view, error, turn, place, record, lead_up, told_key, record_offset, recorded_time, message_sum)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""


def save_errors(db: sqlite3.Connection, view: int, format: str, rows: ViewRows) -> None:
    # Those from before a relayed view was rebuilt come first, and may come again in its timeline.
    outliving = {(e.key, e.time): e for e in rows.errors if e.turn == NO_TURN}
    if outliving:
        _save(db, view, format, rows.key, list(outliving.values()), {})
    if errors := [error for error in rows.errors if error.turn != NO_TURN]:
        _save(db, view, format, rows.key, *_without_repeats(db, view, errors))


def _without_repeats(
    db: sqlite3.Connection, view: int, errors: Sequence[ErrorRow]
) -> tuple[list[ErrorRow], dict[int, ErrorRow]]:
    """The errors that the view tells for the first time, and the last word on those that it has told, by id.

    A key that comes again is the same error if the record is repeated, or if it corrects one of the same turn.
    A call fails only once, so another failed call is another error.
    """
    first: list[ErrorRow] = []
    again: dict[int, ErrorRow] = {}
    # Each is known by its id, or until it has one by the complement of its index in `first`.
    keys = json.dumps(list({error.key for error in errors}))
    rows = db.execute(_LATEST_OF_KEYS, {"view": view, "keys": keys})
    latest: dict[str, tuple[int, int, int]] = {key: (known, turn, place) for key, known, turn, place in rows}
    stored_keys = set(latest)
    by_content: dict[tuple[str, float, str], int] = {}
    for error in errors:
        content = (error.key, error.recorded_time, error.message)
        known, turn, place = latest.get(error.key, (None, NO_TURN, 0))
        if turn != error.turn or (error.of_call and place != error.place):
            known = by_content.get(content) if error.recorded_time else None
            if known is None and error.recorded_time and error.key in stored_keys:
                (known,) = db.execute(_REPEATED, (view, checksum(error.message), *content)).fetchone() or (
                    None,
                )
        if known is None:
            known = by_content[content] = ~len(first)
            first.append(error)
        elif known < 0:
            told = first[~known]
            where = {name: getattr(told, name) for name in ("turn", "place", "offset", "recorded_time")}
            first[~known] = replace(error, record=told.record, **where)
        else:
            again[known] = error
        latest[error.key] = (known, error.turn, error.place)
    return first, again


def _save(
    db: sqlite3.Connection,
    view: int,
    format: str,
    session: SessionKey,
    errors: Sequence[ErrorRow],
    again: dict[int, ErrorRow],
) -> None:
    (best,) = db.execute(f"SELECT max(rank) FROM views WHERE {OF_SESSION}", session._asdict()).fetchone()
    ids = match(errors, candidates(db, view, format, session, errors)) if errors else {}
    updated = {**again, **{ids[index]: errors[index] for index in ids}}
    db.executemany(_UPDATE, [(*_facts(error, best), known, view) for known, error in updated.items()])
    db.executemany(
        "UPDATE error_places SET message_sum = ? WHERE view = ? AND error = ?",
        [(checksum(error.message), view, known) for known, error in again.items()],
    )
    added = []
    for index, error in enumerate(errors):
        if index not in ids:
            ids[index] = _insert(db, session, error, best)
            added.append((ids[index], error.message))
    # After the inserts: a trigger would make the index flush for every row.
    db.executemany("INSERT INTO error_words (rowid, message) VALUES (?, ?)", added)
    outliving = bool(errors) and errors[0].turn == NO_TURN
    lead_up = b"[]" if outliving else None
    db.executemany(
        f"INSERT OR {'IGNORE' if outliving else 'REPLACE'} {_PLACE}",
        [
            (view, ids[index], e.turn, e.place, e.record, lead_up, *_identity(e))
            for index, e in enumerate(errors)
        ],
    )


def _identity(error: ErrorRow) -> tuple[object, ...]:
    """What a place is recognised by when its source is read again."""
    return error.key, error.offset, error.recorded_time, checksum(error.message)


def _facts(error: ErrorRow, best_rank: int) -> tuple[object, ...]:
    coding = (error.code, error.native_code, error.http_status, error.retry, error.fatal, error.inferred)
    return (error.time, *coding, error.tool, error.project, error.rank, error.message, error.rank < best_rank)


def _insert(db: sqlite3.Connection, session: SessionKey, error: ErrorRow, best_rank: int) -> int:
    """Under its own key if that is free, since its public id is made from the stored key."""
    key, attempts = error.key, 0
    while True:
        inserted = db.execute(_INSERT, (*session, key, *_facts(error, best_rank)))
        if inserted.rowcount:
            return inserted.lastrowid or 0
        key = f"{error.key}{KEY_SUFFIX}{error.recorded_time:.3f}/{error.place}/{attempts}"
        attempts += 1
