"""Finding the stored views of sessions."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

import msgspec

from turnwatch.core.events import Role
from turnwatch.core.merge import RANK
from turnwatch.core.session import Sighting
from turnwatch.core.view import SessionKey, View
from turnwatch.history.store import History, storable

Scope = Collection[str] | None  # the names of the sources that the user gave; None for all of history

UNREADABLE = "counts"  # what a view whose stored state cannot be read is blind to
PAGE = 200  # sessions in one query

decode_view = msgspec.json.Decoder(View).decode
_VIEWS = "views JOIN sources ON sources.id = views.source"


def scope_condition(scope: Scope) -> tuple[str, list[str]]:
    """On `views JOIN sources`. A given source shows only the sessions that it holds now."""
    if scope is None:
        return "1", []
    names = json.dumps([storable(name) for name in list(scope)])  # the loop's thread adds to it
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
        "SELECT host, runtime, session, CAST(updated AS REAL), CAST(revision AS INTEGER) FROM views"
        " WHERE revision > ?1 UNION ALL SELECT host, runtime, session, 0.0, CAST(revision AS INTEGER)"
        " FROM removed_views WHERE revision > ?1",
        (revision,),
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
                found[key].append(Sighting(view, source, stored_view(history, view, state)))
    return found


def stored_view(history: History, view: int, state: bytes) -> View:
    """If its state cannot be read, what the other columns tell, so that its session and errors can be found."""
    for views in history.just_saved:
        if (saved := views.get(view)) and saved[0] == state:
            return saved[1]
    if (found := history.decoded(decode_view, view, state)) is not None:
        return found
    *key, parent, rank, updated = history.db.execute(
        "SELECT host, runtime, session, CAST(parent AS TEXT), rank, CAST(updated AS REAL) FROM views WHERE id = ?",
        (view,),
    ).fetchone()
    role: Role = next((role for role in get_args(Role) if RANK[role] == rank), "notes")
    return View(SessionKey(*key), role, blind=(UNREADABLE,), parent=parent, started=updated, updated=updated)


def any_below(history: History, folder: str) -> bool:
    folder = storable(folder)
    row = history.db.execute(
        f"SELECT 1 FROM {_VIEWS} WHERE name > ? AND name < ?", (folder, folder + "\U0010ffff")
    )
    return row.fetchone() is not None
