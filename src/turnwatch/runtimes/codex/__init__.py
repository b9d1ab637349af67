"""OpenAI's Codex CLI. See docs/runtimes/codex.md."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Check, Folder, Format, Headless, Presence, Refused, Runtime, Source, Stream
from turnwatch.runtimes.codex.errors import SPELLINGS
from turnwatch.runtimes.codex.home import Address, Home


class Codex(Runtime):
    name = "codex"
    spellings = SPELLINGS
    tested_version = "0.177.3"

    def __init__(self) -> None:
        self._servers: dict[str, Address] = {}  # those that the user gave, by their stream's name

    @functools.cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.codex.app_server import APP_SERVER
        from turnwatch.runtimes.codex.exec_json import EXEC_JSON
        from turnwatch.runtimes.codex.rollout import ROLLOUT

        return ROLLOUT, APP_SERVER, EXEC_JSON

    def discover(self) -> Iterable[Source]:
        home = Home.find()
        for folder in home.rollout_folders:
            yield Folder(folder, "rollout-*.jsonl*", "codex/rollout")
        # A server names all its threads after its first client, so that must not be turnwatch.
        if home.has_daemon() and home.daemon_has_threads():
            yield _daemon_stream(home)

    def open_url(self, url: str) -> Iterable[Source]:
        if not url.startswith(("ws://", "wss://")):
            return ()
        from turnwatch.runtimes.codex.app_server import APP_SERVER
        from turnwatch.runtimes.codex.watch import watch

        parts = urlsplit(url)
        name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        address = self._servers[name] = Address(url)
        return [Stream(name, APP_SERVER, functools.partial(watch, address, with_history=True))]

    def wake_folders(self) -> Iterable[Path]:
        home = Home.find()
        return home.socket_link.parent, home.locks

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        home = Home.find()
        if not (home.path.is_dir() or self._servers):
            return {}
        from turnwatch.runtimes.codex.presence import local_presences, served_presence

        own = self.own(sessions)
        found = local_presences(home, own)
        for session in own if self._servers else ():
            if presence := served_presence(session, self._servers):
                found[session.key] = presence
        return found

    def doctor(self) -> Iterable[Check]:
        from turnwatch.runtimes.codex.doctor import checks

        return checks(Home.find())

    def headless(self, command: Sequence[str]) -> Headless | None:
        if not command or os.path.basename(command[0]) != "codex":
            return None
        if {"exec", "e"}.isdisjoint(command) or {"--json", "--experimental-json"}.isdisjoint(command):
            raise Refused("only `codex exec --json` can be wrapped; any other `codex` is found without that")
        from turnwatch.runtimes.codex.exec_json import EXEC_JSON

        return Headless(EXEC_JSON)


def _daemon_stream(home: Home) -> Stream:
    from turnwatch.runtimes.codex.app_server import APP_SERVER
    from turnwatch.runtimes.codex.watch import watch

    return Stream(str(home.socket_link), APP_SERVER, lambda feed: watch(home.daemon_address, feed))


RUNTIME = Codex()
