"""The present of relayed sessions: what their host last said, for as long as it answers."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial

from turnwatch.core.actions import ACTIONS, Order, Receipt
from turnwatch.core.events import Standing
from turnwatch.core.session import RECENT, Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Control, Presence
from turnwatch.runtimes.remote.route import Route
from turnwatch.runtimes.remote.wire import in_background

UNREACHABLE = Presence(Status(unreachable=True), hint="its host is not connected, or no longer tells of it")
ENDED = Presence(Status(alive=False))
LONG_QUIET = Presence()


class Routes:
    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}
        self._built: dict[SessionKey, tuple[Standing, Presence]] = {}

    def add(self, route: Route) -> None:
        self._routes[route.name] = route

    def probe(self, sessions: Sequence[Session]) -> dict[SessionKey, Presence]:
        epochs = {name: route.epochs() for name, route in list(self._routes.items())}
        built, self._built = self._built, {}
        recently = time.time() - RECENT
        found = {}
        for session in sessions:
            route, standing, otherwise = self._told(session, epochs, recently)
            if route is None or standing is None:
                found[session.key] = otherwise
                continue
            known = built.get(session.key)
            if known is None or known[0] != standing:
                known = (standing, _presence(route, session.key.host, standing))
            self._built[session.key], found[session.key] = known, known[1]
        return found

    def _told(
        self, session: Session, epochs: Mapping[str, Mapping[str, str] | None], recently: float
    ) -> tuple[Route | None, Standing | None, Presence]:
        """The standing that holds now and its route, or else what can be said without one."""
        otherwise = UNREACHABLE
        for sighting in session.sightings:
            hosts = epochs.get(sighting.source) if sighting.linked else None
            if hosts is None:
                continue
            route, standing = self._routes[sighting.source], sighting.view.standing
            epoch = hosts.get(session.key.host)
            if standing and standing.epoch == epoch:
                return route, standing, otherwise
            if epoch and session.updated < recently:
                otherwise = LONG_QUIET  # a host tells only of sessions that are live or recent
            elif (
                route.hosts_leave and standing and standing.alive is False and session.last_turn != "running"
            ):
                otherwise = ENDED if sighting is session.sightings[0] else otherwise
        return None, None, otherwise


def _presence(route: Route, host: str, told: Standing) -> Presence:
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
            f"{told.controls[action]} on {host}", partial(_send, route), told.warnings.get(action, "")
        )
        for action in ACTIONS
        if action in told.controls
    }
    return Presence(status, controls, told.hint)


def _send(route: Route, order: Order, session: Session) -> Future[Receipt]:
    return in_background(partial(route.carry_out, order))
