"""Encoding one view's events, progress and presence as lines for the link."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.previews import MESSAGE, preview
from turnwatch.core.requests import request_preview
from turnwatch.core.session import Session, Sighting
from turnwatch.core.view import View
from turnwatch.protocol.messages import DENY_MESSAGE
from turnwatch.runtimes.api import Presence

LONGEST_LINE = 32_000
ROOM_FOR_REQUESTS = (
    600_000  # bytes: with a full packet, still below the 1 MB that a line and a message may have
)

_encode = msgspec.json.Encoder().encode


def handle_of(sighting: Sighting) -> str:
    """A view's name on the link. It is the same in a new history, so a view that is sent again replaces itself."""
    view = sighting.view
    return _digest("\0".join((sighting.source, view.role, *view.key)))


@lru_cache(maxsize=4096)
def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def lines_of(sighting: Sighting, events: Sequence[ev.Event]) -> bytes:
    """The events, after a line that names their session: a watcher may have missed all earlier lines."""
    view, handle = sighting.view, handle_of(sighting)
    key, time = view.key, events[0].time
    introduction = ev.SessionInfo(
        handle, time, parent=view.parent, blind=view.blind, id=key.id, runtime=key.runtime, role=view.role
    )
    return b"".join(map(_line, (introduction, *(_for_the_link(handle, event) for event in events))))


def _for_the_link(handle: str, event: ev.Event) -> ev.Event:
    if isinstance(event, ev.SessionInfo):
        return replace(event, session=handle, blind=None, agent=event.agent and ev.Agent())
    if isinstance(event, ev.RequestClosed):
        return replace(event, session=handle, answers=())  # only receipts need them, and the host gives those
    return replace(event, session=handle)


def _line(event: ev.Event) -> bytes:
    line = _encode(event)
    room = LONGEST_LINE + (ROOM_FOR_REQUESTS if isinstance(event, ev.RelayedPresence) else 0)
    if len(line) > room:  # texts are previews, so only an absurd id can do this
        if isinstance(event, ev.RelayedProgress):
            return b""
        line = _encode(ev.Notice(event.session, event.time, "An event was too large to be relayed"))
    return line + b"\n"


def progress_of(view: View) -> ev.RelayedProgress:
    results = view.call_results
    repeating = results and results[-1] in results[:-1]
    return ev.RelayedProgress(
        time=view.updated,
        calls={call.id: call.last_output for call in view.calls.values()},
        retries=view.retries,
        results=tuple(results) if repeating else (),
        last_call=view.last_call if repeating else "",
        skipped_lines=view.counts.skipped_lines,
        unknown_records=view.counts.unknown_records,
        unknown_kinds=tuple(view.unknown_kinds),
        empty_steps=view.empty_steps,
    )


def _fitting(requests: Iterable[ev.RequestOpened]) -> Iterator[ev.RequestOpened]:
    """Those that there is room for. The watcher shows any other as the preview that its timeline has."""
    room = ROOM_FOR_REQUESTS
    for request in requests:
        if (size := len(_encode(request)) + 1) <= room:
            room -= size
            yield request


def has_same_presences(before: Session, after: Session) -> bool:
    """Whether all that `presences_of` takes from a session is unchanged."""
    return _facts_of(before) == _facts_of(after)


def _facts_of(session: Session) -> object:
    links = [(sighting.source, sighting.linked) for sighting in session.sightings]
    return session.state == "unknown", session.branch, session.repository, session.requests, links


def presences_of(
    session: Session, presence: Presence, epoch: str, barred: str
) -> dict[str, ev.RelayedPresence]:
    """The session's presence, by the source of each of its views. It goes only by what `_facts_of` names.

    `barred` says why no order is taken, if none is. Nothing can be approved then, so only previews leave the host.
    """
    status, controls = presence.status, {} if barred else presence.controls
    routes: dict[str, str] = {action: control.via for action, control in controls.items()}
    if "deny" in controls and controls["deny"].takes_message:
        routes[DENY_MESSAGE] = routes["deny"]
    relayed = ev.RelayedPresence(
        epoch=epoch,
        alive=status.alive,
        state=status.state,
        since=status.since,
        request=status.request and request_preview(status.request),
        unknown=session.state == "unknown",
        title=preview(status.title, MESSAGE),
        cwd=preview(status.cwd, MESSAGE),
        context_limit=status.context_limit,
        controls=routes,
        warnings={action: control.warning for action, control in controls.items() if control.warning},
        hint=barred or presence.hint,
        takes_answers=True,
        branch=session.branch,
        repository=preview(session.repository, MESSAGE),
        requests=tuple(_fitting(map(request_preview, session.requests) if barred else session.requests)),
    )
    return {s.source: relayed if s.linked else replace(relayed, linked=False) for s in sightings_of(session)}


def sightings_of(session: Session) -> list[Sighting]:
    """A session that only its process shows has no view, so its presence goes under an empty, unlinked one."""
    return session.sightings or [Sighting(0, "", View(session.key, "notes"), linked=False)]
