"""Joining what several runtimes say of one session."""

from msgspec.structs import replace

from turnwatch.core.events import Action
from turnwatch.core.session import Status
from turnwatch.runtimes.api import Control, Presence


def joined(one: Presence, other: Presence) -> Presence:
    """Two runtimes can know one session, as with an add-on that speaks the native protocol."""
    if one.status.alive is False and other.status.alive:
        return other
    if other.status.alive is False and one.status.alive:
        return one
    told, rest = (other.status, one.status) if other.status.state else (one.status, other.status)
    status = Status(
        rest.alive if told.alive is None else told.alive,
        told.state,
        told.since,
        told.request,
        told.unreachable or rest.unreachable,
        told.title or rest.title,
        told.cwd or rest.cwd,
        told.context_limit or rest.context_limit,
        told.sees + rest.sees,
    )
    controls: dict[Action, Control] = dict(one.controls)
    for action, control in other.controls.items():
        if action not in controls or controls[action].last_resort:
            controls[action] = control
    hint = max(one.hint, other.hint, key=len)
    return replace(one, status=status, controls=controls, hint=hint, pid=one.pid or other.pid)
