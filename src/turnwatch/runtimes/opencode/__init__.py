"""OpenCode. See docs/runtimes/opencode.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import PurePath

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Check, Database, Headless, Presence, Refused, Runtime, Source, Stream
from turnwatch.runtimes.opencode.bus import DATABASE, EVENTS
from turnwatch.runtimes.opencode.database import OpenCodeRows, data_folder, database_paths
from turnwatch.runtimes.opencode.follow import follow_process, follow_url
from turnwatch.runtimes.opencode.presence import presence_of
from turnwatch.runtimes.opencode.processes import Instance, Instances
from turnwatch.runtimes.opencode.records import ERROR_CODES
from turnwatch.runtimes.opencode.run_output import RUN_OUTPUT
from turnwatch.runtimes.opencode.server import Server, is_opencode

_ROWS = OpenCodeRows()
_SPELLINGS = {code: (name,) for name, code in ERROR_CODES.items()} | {
    "llm.auth": ("APIError 401", "ProviderAuthError"),
    "llm.rate_limit": ("APIError 429",),
    "llm.provider": ("APIError 5xx",),
    "llm.invalid_request": ("APIError 400", "Model not found"),
    "tool.denied": ("The user rejected permission",),
    "tool.not_found": ("the tool `invalid`",),
    "unknown": ("UnknownError",),
}


class OpenCode(Runtime):
    name = "opencode"
    formats = (EVENTS, RUN_OUTPUT)
    databases = ((DATABASE, _ROWS),)
    spellings = _SPELLINGS

    def __init__(self) -> None:
        self._instances = Instances()
        self._given: dict[str, Server] = {}

    def discover(self) -> Iterable[Source]:
        for path in database_paths():
            yield Database(path, DATABASE, _ROWS)
        for instance in self._instances.scan():
            if server := instance.server:
                yield Stream(server.name, EVENTS, partial(follow_process, instance, server))

    def open_url(self, url: str) -> Iterable[Source]:
        server = Server.at(url)
        if server is None or not is_opencode(server):
            return ()
        self._given[server.name] = server
        return [Stream(server.name, EVENTS, partial(follow_url, server))]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        ours = self.own(sessions)
        if not ours:
            return {}
        instances, databases = self._instances.scan(), list(map(str, database_paths()))
        found = {session.key: presence_of(session, instances, self._given, databases) for session in ours}
        return {key: presence for key, presence in found.items() if presence}

    def doctor(self) -> Iterable[Check]:
        paths = database_paths()
        yield from (Check(True, f"database {path}") for path in paths)
        if not paths and (data_folder() / "storage/session").is_dir():
            yield Check(
                False, "this OpenCode keeps JSON files, which are not read: upgrade it, or give it a --port"
            )
        elif not paths:
            yield Check(False, f"not found: there is no database in {data_folder()}")
        yield from map(_check, self._instances.scan())

    def headless(self, command: Sequence[str]) -> Headless | None:
        if not command or PurePath(command[0]).stem != "opencode":
            return None
        if "run" in command and ("--format=json" in command or ("--format", "json") in pairwise(command)):
            return Headless(RUN_OUTPUT)
        raise Refused("OpenCode must print JSON: use `opencode run --format json`")


def _check(instance: Instance) -> Check:
    process = f"pid {instance.process.pid} in {instance.cwd}"
    if instance.server is None:
        return Check(
            False, f"{process} has no server: start it with `--port` for retries, approvals and control"
        )
    try:
        instance.server.endpoint.request("GET", "/global/health")
    except OSError as error:
        return Check(False, f"{process} listens at {instance.server.url}, but: {error}")
    return Check(True, f"{process} at {instance.server.url}: cancel, compact, steer, approve and deny")


RUNTIME = OpenCode()
