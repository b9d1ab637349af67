"""Docker Agent, formerly cagent. The manual is docs/runtimes/docker-agent.md."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import (
    Check,
    Database,
    Format,
    Headless,
    Installer,
    Presence,
    Refused,
    Rows,
    Runtime,
    Source,
    Stream,
)
from turnwatch.runtimes.docker_agent.address import Address
from turnwatch.runtimes.docker_agent.find import PROGRAMS, Instance, Instances, data_folder, usual_data_folder

if TYPE_CHECKING:
    import click

    from turnwatch.runtimes.docker_agent.presence import GivenServer
    from turnwatch.runtimes.docker_agent.status import StatusPoller

_SESSION_URL = re.compile(r"(.+)/api/sessions/([^/?]+)(?:/events)?/?")


class DockerAgent(Runtime):
    """The Docker Agent runtime. Only the monitor's loop calls it."""

    name = "docker-agent"

    def __init__(self) -> None:
        self._instances = Instances()
        self._given: dict[str, GivenServer] = {}
        self.failing_servers: dict[str, str] = {}

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.docker_agent.hook_log import HOOK_LOG
        from turnwatch.runtimes.docker_agent.store import SNAPSHOTS
        from turnwatch.runtimes.docker_agent.stream import EVENTS, EXEC

        return EVENTS, EXEC, SNAPSHOTS, HOOK_LOG

    @cached_property
    def databases(self) -> Sequence[tuple[Format, Rows]]:  # type: ignore[override]
        from turnwatch.runtimes.docker_agent.rows import SessionRows
        from turnwatch.runtimes.docker_agent.store import DATABASE

        return ((DATABASE, SessionRows()),)

    @cached_property
    def spellings(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        from turnwatch.runtimes.docker_agent.errors import spellings

        return spellings()

    @cached_property
    def installer(self) -> Installer:  # type: ignore[override]
        from turnwatch.runtimes.docker_agent.drop_in import DropIn

        return DropIn()

    @cached_property
    def _statuses(self) -> "StatusPoller":
        from turnwatch.runtimes.docker_agent.status import StatusPoller

        poller = StatusPoller()
        self.failing_servers = poller.failing
        return poller

    def _own_databases(self) -> set[Path]:
        usual = (usual_data_folder() / "session.db").resolve()  # earlier releases know no other
        chosen = (data_folder() / "session.db").resolve()
        return {chosen, *([usual] if usual.is_file() else []), *self._instances.databases}

    def discover(self) -> Iterable[Source]:
        streams = [_stream_of(instance) for instance in self._instances.scan() if instance.session]
        return [
            *(Database(path, *self.databases[0]) for path in self._own_databases() if path.is_file()),
            *streams,
        ]

    def wake_folders(self) -> Iterable[Path]:
        return {data_folder() / "runs", usual_data_folder() / "runs"}

    def open_url(self, url: str) -> Iterable[Source]:
        from turnwatch.runtimes.docker_agent import live
        from turnwatch.runtimes.docker_agent.client import recognise_server
        from turnwatch.runtimes.docker_agent.presence import GivenServer
        from turnwatch.runtimes.docker_agent.store import SNAPSHOTS
        from turnwatch.runtimes.docker_agent.stream import EVENTS

        named = _SESSION_URL.fullmatch(url)
        try:
            address = Address.parse(named[1] if named else url)
        except ValueError:
            return ()
        for instance in self._instances.scan():
            if instance.session and instance.address == address:
                return [_stream_of(instance)]
        server = recognise_server(address)
        if server is None:
            return ()
        serves_api = bool(server.get("/api/agents", list[object]))  # a `run --listen` lists none
        session = unquote(named[2]) if named and not serves_api else ""
        name = f"docker-agent {address} {session}".strip()
        self._given[name] = GivenServer(server, serves_api, session)
        if serves_api:
            return [Stream(name, SNAPSHOTS, partial(live.follow_snapshots, server))]
        return [Stream(name, EVENTS, partial(live.follow_events, server, session))]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        self.failing_servers.clear()
        own = self.own(sessions)
        if not own:
            return {}
        from turnwatch.runtimes.docker_agent.presence import Holders, count_approvals

        instances, databases = self._instances.scan(), set(map(str, self._own_databases()))
        holders = Holders(instances, self._given, databases, self._statuses, count_approvals(own))
        return {session.key: found for session in own if (found := holders.presence(session))}

    def doctor(self) -> Iterable[Check]:
        from turnwatch.runtimes.docker_agent.checks import checks

        return checks(self._instances.scan(), self._own_databases())

    def headless(self, command: Sequence[str]) -> Headless | None:
        program = PurePath(command[0]).name if command else ""
        if not (program.startswith(PROGRAMS) or (program == "docker" and "agent" in command[1:2])):
            return None
        if not ({"--exec", "exec"} & set(command) and "--json" in command):
            raise Refused("Docker Agent prints events only with `run --exec --json`")
        from turnwatch.runtimes.docker_agent.stream import EXEC

        return Headless(EXEC)

    def commands(self) -> Iterable["click.Command"]:
        from turnwatch.runtimes.docker_agent.proxy.command import proxy

        return [proxy]


def _stream_of(instance: Instance) -> Stream:
    from turnwatch.runtimes.docker_agent import live
    from turnwatch.runtimes.docker_agent.presence import server_of
    from turnwatch.runtimes.docker_agent.stream import EVENTS

    return Stream(instance.stream, EVENTS, partial(live.follow_events, server_of(instance), instance.session))


RUNTIME = DockerAgent()
