"""Reading this host's own views and events, to pass them on to another monitor."""

import json
from collections.abc import Iterable, Mapping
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
    "SELECT views.id, name, session, updated, revision <= ?, views.state"
    " FROM views JOIN sources ON sources.id = source WHERE host = ''"
)


class Run(NamedTuple):
    """Consecutive events of one view, as one row holds them."""

    row: int
    view: int
    first: int  # 1 where the view begins, or begins again
    entries: list[Entry]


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


def own_views(
    history: History, ids: Iterable[int], decoded: Mapping[int, Sighting], as_of: int
) -> dict[int, Sighting]:
    """Those that are `decoded` already, and were not written after that revision, are not decoded again."""
    wanted = "views.id IN (SELECT value FROM json_each(?))"
    rows = history.db.execute(f"{_OWN_VIEWS} AND {wanted}", (as_of, json.dumps(list(ids))))
    found = {}
    for view, source, session, updated, is_older, state in rows.fetchall():
        known = decoded.get(view) if is_older else None
        # A history that has just been replaced uses the same ids again, and a merge corrects wrong dates.
        stored = (source, session, updated)
        if known is None or (known.source, known.view.key.id, known.view.updated) != stored:
            known = Sighting(view, source, stored_view(history, view, state))
        found[view] = known
    return found


def own_views_changed(history: History, revision: int) -> list[int]:
    rows = history.db.execute("SELECT id FROM views WHERE revision > ? AND host = ''", (revision,))
    return [view for (view,) in rows.fetchall()]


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
