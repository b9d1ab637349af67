"""OpenCode. See docs/runtimes/opencode.md."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import (
    Check,
    Database,
    Format,
    Headless,
    Presence,
    Refused,
    Rows,
    Runtime,
    Source,
    Stream,
)
from turnwatch.runtimes.opencode.places import database_paths
from turnwatch.runtimes.opencode.processes import Instances
from turnwatch.runtimes.opencode.v2.service import registry_folder

if TYPE_CHECKING:
    from turnwatch.runtimes.opencode.server import Server


class OpenCode(Runtime):
    """The OpenCode runtime, for 1.x and 2. Only the monitor's loop calls it."""

    name = "opencode"
    tested_version = "2.2.5"

    def __init__(self) -> None:
        self._instances = Instances()
        self._given: dict[str, Server] = {}

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.opencode.bus import EVENTS
        from turnwatch.runtimes.opencode.export import EXPORT
        from turnwatch.runtimes.opencode.run_output import RUN_OUTPUT

        return EVENTS, RUN_OUTPUT, EXPORT

    @cached_property
    def databases(self) -> Sequence[tuple[Format, Rows]]:  # type: ignore[override]
        from turnwatch.runtimes.opencode.bus import DATABASE
        from turnwatch.runtimes.opencode.rows import OpenCodeRows

        return ((DATABASE, OpenCodeRows()),)

    @cached_property
    def spellings(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        from turnwatch.runtimes.opencode.spellings import SPELLINGS

        return SPELLINGS

    def discover(self) -> Iterable[Source]:
        for path in database_paths():
            yield Database(path, *self.databases[0])
        for instance in self._instances.scan():
            if server := instance.server:
                from turnwatch.runtimes.opencode.bus import EVENTS
                from turnwatch.runtimes.opencode.follow import follow_process

                yield Stream(server.name, EVENTS, partial(follow_process, instance, server))

    def open_url(self, url: str) -> Iterable[Source]:
        from dataclasses import replace

        from turnwatch.runtimes.opencode.bus import EVENTS
        from turnwatch.runtimes.opencode.follow import follow_url
        from turnwatch.runtimes.opencode.server import Server, is_opencode

        server = Server.at(url)
        if server is None or not is_opencode(server):
            return ()
        for instance in self._instances.scan():
            if instance.server and instance.server.mode and instance.server.url == server.url:
                server = replace(instance.server, name=server.name)  # the user never chose its password
        self._given[server.name] = server
        return [Stream(server.name, EVENTS, partial(follow_url, server))]

    def wake_folders(self) -> Iterable[Path]:
        return (registry_folder(os.environ),)

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        ours = self.own(sessions)
        if not ours:
            return {}
        from turnwatch.runtimes.opencode.presence import presence_of

        instances, databases = self._instances.scan(), list(map(str, database_paths()))
        found = {session.key: presence_of(session, instances, self._given, databases) for session in ours}
        return {key: presence for key, presence in found.items() if presence}

    def doctor(self) -> Iterable[Check]:
        from turnwatch.runtimes.opencode.doctor import checks

        return checks(self._instances.scan())

    def headless(self, command: Sequence[str]) -> Headless | None:
        if not command or PurePath(command[0]).stem not in ("opencode", "opencode2"):
            return None
        if "run" in command and ("--format=json" in command or ("--format", "json") in pairwise(command)):
            from turnwatch.runtimes.opencode.run_output import RUN_OUTPUT

            return Headless(RUN_OUTPUT)
        raise Refused("OpenCode must print JSON: use `opencode run --format json`")


RUNTIME = OpenCode()
