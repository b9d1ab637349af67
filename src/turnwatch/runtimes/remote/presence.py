"""The presence of relayed sessions: what their host last sent, for as long as it answers."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from turnwatch.core.actions import ACTIONS, Order, Receipt
from turnwatch.core.events import RelayedPresence
from turnwatch.core.session import RECENT, Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.protocol.link import in_background
from turnwatch.protocol.messages import DENY_MESSAGE
from turnwatch.runtimes.api import Control, Presence
from turnwatch.runtimes.presence_cache import PresenceCache
from turnwatch.runtimes.remote.route import Route
from turnwatch.runtimes.remote.schemes import SCHEMES

UNREACHABLE = Presence(Status(unreachable=True), hint="its host is not connected, or no longer tells of it")
ENDED = Presence(Status(alive=False))
LONG_QUIET = Presence()

Epochs = Mapping[str, Mapping[str, str] | None]  # by source, then by host


class Routes:
    """The routes that were opened, by source name. Any thread may add one."""

    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}
        self._cache = PresenceCache()

    def add(self, route: Route) -> None:
        self._routes[route.name] = route

    def probe(self, sessions: Sequence[Session]) -> dict[SessionKey, Presence]:
        epochs = {name: route.epochs() for name, route in list(self._routes.items())}
        # The routes too: a control sends through the one that it was made with.
        facts, make = (epochs, dict(self._routes)), partial(self._presence_of, epochs=epochs)
        return {s.key: found for s in sessions if (found := self._cache.of(s, facts, make))}

    def _presence_of(self, session: Session, epochs: Epochs) -> Presence | None:
        """None if no link relayed this session: a file can name a host too."""
        otherwise = None
        for sighting in session.sightings:
            if not sighting.source.startswith(SCHEMES):
                continue
            otherwise = otherwise or UNREACHABLE
            hosts = epochs.get(sighting.source) if sighting.linked else None
            if hosts is None:
                continue
            route, standing = self._routes[sighting.source], sighting.view.standing
            epoch = hosts.get(session.key.host)
            if standing and standing.epoch == epoch:
                return _presence(route, session, standing)
            if epoch and time.time() - session.updated > RECENT:
                otherwise = LONG_QUIET  # a host tells only of sessions that are live or recent
            elif route.hosts_leave and sighting is session.sightings[0] and _had_ended(session, standing):
                otherwise = ENDED
        return otherwise


def _had_ended(session: Session, last: RelayedPresence | None) -> bool:
    if session.last_turn == "running":
        return False  # it would show as abandoned, with nobody there to look
    return session.sightings[0].view.ended or bool(last and last.alive is False)


def _presence(route: Route, session: Session, told: RelayedPresence) -> Presence:
    host, hint = session.key.host, told.hint
    if told.controls and not told.takes_answers and session.pending and session.pending.kind == "question":
        hint = "; ".join(filter(None, (f"answers need a newer turnwatch on {host}", hint)))
    status = Status(
        told.alive,
        told.state,
        told.since,
        told.request,
        told.unknown,
        told.title,
        told.cwd,
        told.context_limit,
    )
    controls = {
        action: Control(
            f"{told.controls[action]} on {host}",
            partial(_send, route),
            told.warnings.get(action, ""),
            takes_message=DENY_MESSAGE in told.controls,
            any_request=True,  # the host refuses if its own control cannot
        )
        for action in ACTIONS
        if action in told.controls
    }
    return Presence(status, controls, hint)


def _send(route: Route, order: Order, session: Session) -> Future[Receipt]:
    return in_background(partial(route.carry_out, order))
