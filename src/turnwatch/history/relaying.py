"""Reading this host's own views and events, to pass them on to another monitor."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from turnwatch.core.events import Failure
from turnwatch.core.session import Sighting
from turnwatch.core.view import Entry
from turnwatch.history.changes import EXTRA_RANK
from turnwatch.history.sessions import stored_view
from turnwatch.history.store import History
from turnwatch.history.timeline import stored_entries

# What came from another host is never passed on, so two hosts that watch each other make no loop.
_OWN_VIEWS = (
    "SELECT views.id, name, revision, views.state FROM views JOIN sources ON sources.id = source"
    " WHERE host = '' AND views.id IN (SELECT value FROM json_each(?))"
)


class Run(NamedTuple):
    """Consecutive events of one view, as one row holds them."""

    row: int
    view: int
    first: int  # 1 where the view begins, or begins again
    entries: list[Entry]


class OwnView(NamedTuple):
    """A view, and the revision that last wrote it."""

    sighting: Sighting
    revision: int


def own_runs_after(history: History, row: int, most: int) -> list[Run]:
    rows = history.db.execute(
        "SELECT events.id, view, CAST(first AS INTEGER), entries FROM events CROSS JOIN views ON views.id = view"
        " WHERE events.id > ? AND host = '' ORDER BY events.id LIMIT ?",
        (row, most),
    )
    return [
        Run(row, view, first, entries)
        for row, view, first, blob in rows.fetchall()
        if (entries := stored_entries(history, view, blob))
    ]


def own_views(history: History, ids: Iterable[int]) -> dict[int, OwnView]:
    rows = history.db.execute(_OWN_VIEWS, (json.dumps(list(ids)),))
    return {
        view: OwnView(Sighting(view, source, stored_view(history, view, state)), revision)
        for view, source, revision, state in rows.fetchall()
    }


def own_views_changed(history: History, revision: int) -> list[tuple[int, int]]:
    """The id and the revision of each that was written after this revision."""
    query = "SELECT id, revision FROM views WHERE revision > ? AND host = ''"
    return history.db.execute(query, (revision,)).fetchall()


def outliving_errors(history: History, view: int) -> list[Failure]:
    """Those that the view's source held before it was rewritten, and that its events no longer tell."""
    names = (
        "time",
        "code",
        "message",
        "key",
        "fatal",
        "native_code",
        "http_status",
        "inferred",
        "retry",
        "tool",
    )
    rows = history.db.execute(
        f"SELECT {', '.join(names)}, rank = ? FROM error_places JOIN errors ON errors.id = error"
        " WHERE view = ? AND lead_up IS NOT NULL ORDER BY time",
        (EXTRA_RANK, view),
    )
    fields = (dict(zip((*names, "extra"), row, strict=True)) for row in rows.fetchall())
    return [msgspec.convert(error, Failure, strict=False) for error in fields]
