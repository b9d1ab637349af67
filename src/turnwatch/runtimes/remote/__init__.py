"""Sessions on other hosts, relayed by the turnwatch there. See docs/remote.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Format, Presence, Runtime, Source, Stream
from turnwatch.runtimes.remote.schemes import COMMAND_SCHEMES, SCHEMES

if TYPE_CHECKING:
    from turnwatch.runtimes.remote.presence import Routes


class Remote(Runtime):
    """The runtime that opens the URLs of other hosts."""

    name = "remote"
    probes_each_alone = True
    _routes: "Routes | None" = None

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.remote.decode import RELAYED

        return (RELAYED,)

    def open_url(self, url: str) -> Iterable[Source]:
        if not url.startswith(SCHEMES):
            return ()
        from turnwatch.runtimes.remote.route import Route

        route: Route
        if url.startswith(COMMAND_SCHEMES):
            from turnwatch.runtimes.remote.link import CommandRoute

            route = CommandRoute(url)
        else:
            from turnwatch.runtimes.remote.broker import Broker

            broker = Broker(url)  # first, because it says so if the extra is missing
            from turnwatch.runtimes.remote.fleet import FleetRoute

            route = FleetRoute(broker)
        self._known_routes().add(route)
        return [Stream(route.name, self.formats[0], route.connect)]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        relayed = [session for session in sessions if session.key.host]
        return self._known_routes().probe(relayed) if relayed else {}

    def _known_routes(self) -> "Routes":
        if self._routes is None:
            from turnwatch.runtimes.remote.presence import Routes

            self._routes = Routes()
        return self._routes


RUNTIME = Remote()
