"""Finding the stored views of sessions."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence

import msgspec

from turnwatch.core.session import Sighting
from turnwatch.core.view import SessionKey, View
from turnwatch.history.store import History, storable

Scope = Collection[str] | None  # the names of the sources that the user gave; None for all of history

PAGE = 200  # sessions in one query

_decode_view = msgspec.json.Decoder(View).decode
_VIEWS = "views JOIN sources ON sources.id = views.source"


def scope_condition(scope: Scope) -> tuple[str, list[str]]:
    """On `views JOIN sources`. A given source shows only the sessions that it holds now."""
    if scope is None:
        return "1", []
    names = json.dumps([storable(name) for name in list(scope)])  # the engine's thread adds to it
    return "views.generation = sources.generation AND sources.name IN (SELECT value FROM json_each(?))", [
        names
    ]


def _keys(history: History, scope: Scope, condition: str, *values: object) -> Iterator[SessionKey]:
    in_scope, names = scope_condition(scope)
    rows = history.db.execute(
        f"SELECT host, runtime, session FROM {_VIEWS} WHERE {condition} AND {in_scope}"
        " GROUP BY 1, 2, 3 ORDER BY max(updated) DESC",
        (*values, *names),
    )
    return map(SessionKey._make, rows.fetchall())


def keys_since(history: History, scope: Scope, time: float) -> Iterator[SessionKey]:
    """The latest first."""
    return _keys(history, scope, "updated >= ?", time)


def keys_with_prefix(history: History, scope: Scope, prefix: str) -> Iterator[SessionKey]:
    prefix = storable(prefix)
    return _keys(history, scope, "session >= ? AND session < ?", prefix, prefix + "\U0010ffff")


def children_of(history: History, key: SessionKey) -> Iterator[SessionKey]:
    return _keys(history, None, "host = ? AND runtime = ? AND parent = ?", *key)


def changed_since(history: History, revision: int) -> list[tuple[str, str, str, float, int]]:
    """A session's key, when it was last updated, and the revision, for each view written after a revision."""
    return history.db.execute(
        "SELECT host, runtime, session, updated, revision FROM views WHERE revision > ?", (revision,)
    ).fetchall()


def sightings(history: History, scope: Scope, keys: Sequence[SessionKey]) -> dict[SessionKey, list[Sighting]]:
    found: dict[SessionKey, list[Sighting]] = {key: [] for key in keys}
    for start in range(0, len(keys), PAGE):
        ids = [storable(key.id) for key in keys[start : start + PAGE]]
        page = set(keys[start : start + PAGE])
        rows = history.db.execute(
            "SELECT host, runtime, session, views.id, name, views.generation = sources.generation, views.state"
            f" FROM {_VIEWS} WHERE session IN ({','.join('?' * len(ids))})",
            ids,
        )
        for row in rows.fetchall():
            key, (view, source, current, state) = row[:3], row[3:]
            if key in page and (scope is None or (current and source in scope)):
                found[key].append(Sighting(view, source, decode_view(state)))
    return found


def decode_view(state: bytes) -> View:
    try:
        return _decode_view(state)
    except (msgspec.DecodeError, UnicodeError) as error:  # SQLite keeps no checksums of values
        raise sqlite3.DatabaseError(f"a stored session cannot be read: {error}") from error


def any_below(history: History, folder: str) -> bool:
    folder = storable(folder)
    row = history.db.execute(
        f"SELECT 1 FROM {_VIEWS} WHERE name > ? AND name < ?", (folder, folder + "\U0010ffff")
    )
    return row.fetchone() is not None
