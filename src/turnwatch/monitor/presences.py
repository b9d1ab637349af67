"""Asking the runtimes about sessions' present, and joining what several say of one."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from turnwatch.core.events import Action
from turnwatch.core.session import Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Control, Presence, Runtime

NOWHERE = Presence()


class Presences:
    def __init__(self) -> None:
        self.known: dict[SessionKey, Presence] = {}  # replaced, never changed: other threads read it
        self.troubles: dict[str, str] = {}
        self._said: dict[Runtime, dict[SessionKey, Presence]] = {}

    def of(self, key: SessionKey) -> Presence:
        return self.known.get(key, NOWHERE)

    def ask(self, sessions: Sequence[Session], changed: Sequence[Session] | None = None) -> set[SessionKey]:
        """Returns the sessions whose presence may be new. With `changed`, asks only what those can affect."""
        touched: set[SessionKey] = set()
        only_afar = changed is not None and all(session.key.host for session in changed)
        for runtime in registry.runtimes():
            before = self._said.get(runtime, {})
            if changed is not None and runtime.probes_each_alone:
                keys = {session.key for session in changed}
                for key in keys:
                    before.pop(key, None)
                self._said[runtime] = before | self._probe(runtime, changed)
                touched |= keys
            elif not only_afar:
                self._said[runtime] = self._probe(runtime, sessions)
                touched.update(before, self._said[runtime])
        known = {key: presence for key, presence in self.known.items() if key not in touched}
        for said in self._said.values():
            for key in touched.intersection(said):
                known[key] = joined(known[key], said[key]) if key in known else said[key]
        self.known = known
        return touched

    def _probe(self, runtime: Runtime, sessions: Sequence[Session]) -> dict[SessionKey, Presence]:
        try:
            found = dict(runtime.probe(sessions))
        except Exception as error:  # its sessions get no controls, and the others are not harmed
            logging.getLogger(__name__).debug("probing %s", runtime.name, exc_info=True)
            self.troubles[runtime.name] = f"its sessions cannot be checked: {type(error).__name__}: {error}"
            return {}
        self.troubles.pop(runtime.name, None)
        return found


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
