"""Following a server's event stream. It replays nothing, so the present is fetched after each connect."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from turnwatch.channels.processes import environment_of
from turnwatch.core.limits import SLACK
from turnwatch.runtimes.opencode.bus import PRESENT, is_read, is_unknown, read_envelope, record
from turnwatch.runtimes.opencode.database import unfinished_folders
from turnwatch.runtimes.opencode.places import database_paths
from turnwatch.runtimes.opencode.plans import with_plan
from turnwatch.runtimes.opencode.processes import Instance
from turnwatch.runtimes.opencode.replay import Message, replay
from turnwatch.runtimes.opencode.server import LATEST_SESSIONS, SILENCE, Server, session_path
from turnwatch.runtimes.opencode.tables import columns
from turnwatch.runtimes.opencode.v2.events import WINDOW
from turnwatch.runtimes.opencode.v2.follow import Follower as Follower2
from turnwatch.runtimes.opencode.v2.service import service_login

if TYPE_CHECKING:
    from turnwatch.channels.feed import Feed

LATEST_MESSAGES = 4  # of a busy session whose past the database tells


class _Limit(msgspec.Struct):
    context: float = 0


class _Model(msgspec.Struct):
    limit: _Limit = msgspec.field(default_factory=_Limit)


class _Provider(msgspec.Struct):
    id: str
    models: dict[str, _Model] = {}


class _Providers(msgspec.Struct):
    """The answer holds API keys too, so it is never written anywhere."""

    providers: list[_Provider] = []


class _Follower:
    """Copies a 1.x server's events to a stream spool. It runs on that stream's thread."""

    def __init__(self, server: Server, feed: "Feed") -> None:
        self.server, self.feed = server, feed
        self._providers: dict[str, _Providers] = {}  # by folder
        self._models: dict[str, tuple[str, str]] = {}  # by session
        self._deltas: dict[str, float] = {}

    def run(self, look_back: Callable[[], Iterable[str]]) -> None:
        with self.server.endpoint.events("/global/event", SILENCE) as events:
            self._write_present(look_back())
            self.feed.caught_up()
            for event in events:
                self._pass_on(event.data)

    def replay_latest(self) -> set[str]:
        """Returns their folders, and the server's own."""
        try:
            sessions = self.server.get("/experimental/session", list[dict[str, Any]], limit=LATEST_SESSIONS)
        except OSError:  # an older release, which lists only its own project
            sessions = self.server.get("/session", list[dict[str, Any]], limit=LATEST_SESSIONS)
        for info in reversed(sessions):
            self._replay(info, 0)
        return {"", *(info["directory"] for info in sessions)}

    def _replay(self, info: dict[str, Any], limit: int) -> None:
        messages = self.server.messages(info["id"], info["directory"], limit)
        self.feed.write(record("session.updated", {"info": info}))
        for _, line in replay(map(Message.stored, messages)):
            self.feed.write(line)
        if messages:
            self._write_window(messages[-1].info, info["directory"])

    def _write_present(self, folders: Iterable[str]) -> None:
        still_open: list[str] = []
        for folder in sorted(folders):
            statuses = self.server.statuses(folder)
            for session, status in statuses.items():
                info = self.server.get(session_path(session), dict[str, Any], directory=folder)
                self._replay(info, LATEST_MESSAGES)
                self.feed.write(record("session.status", {"sessionID": session, "status": status}))
            still_open += statuses
            for kind in ("permission", "question") if statuses else ():
                for request in self.server.get(f"/{kind}", list[dict[str, Any]], directory=folder):
                    self.feed.write(record(f"{kind}.asked", with_plan(self.server, request, folder)))
                    still_open.append(request["id"])
        self.feed.write(record(PRESENT, {"open": still_open}))

    def _pass_on(self, data: bytes) -> None:
        try:
            envelope = read_envelope(data)
            event = envelope.payload or envelope
            if not is_read(event):
                if is_unknown(event):  # only its type, since nothing says what else it holds
                    self.feed.write(record(event.type, {}))
                return
            properties = msgspec.json.decode(event.properties, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            self.feed.write(data)  # to be repaired, or counted as skipped
            return
        if event.type.endswith(".delta"):  # only a sign of life, so one a second is enough
            session, now = properties.get("sessionID", ""), time.monotonic()
            if now < self._deltas.get(session, 0.0):
                return
            self._deltas[session] = now + 1
        if event.type == "question.asked":
            data = record(event.type, with_plan(self.server, properties, envelope.directory))
        self.feed.write(data)
        if event.type == "message.updated":
            self._write_window(properties["info"], envelope.directory)

    def _write_window(self, info: dict[str, Any], folder: str) -> None:
        session, model = info.get("sessionID", ""), (info.get("providerID", ""), info.get("modelID", ""))
        if not all(model) or info.get("summary") is True or self._models.get(session) == model:
            return
        self._models[session] = model
        if folder not in self._providers:
            self._providers[folder] = self.server.get("/config/providers", _Providers, directory=folder)
        for provider in self._providers[folder].providers:
            if provider.id == model[0] and model[1] in provider.models:
                limit = int(provider.models[model[1]].limit.context)
                self.feed.write(record(WINDOW, {"sessionID": session, "limit": limit}))


def follow_url(server: Server, feed: "Feed") -> None:
    if (release := server.release()).is_2:
        Follower2(server, release.version, feed).run(with_past=True)
    else:
        follower = _Follower(server, feed)
        follower.run(follower.replay_latest)


def follow_process(instance: Instance, server: Server, feed: "Feed") -> None:
    def folders() -> set[str]:
        """Asking about a folder makes a server load it, so it is asked only where it may be at work."""
        from turnwatch.channels.database import open_read_only

        found = set()
        for path in database_paths():
            with open_read_only(path) as connection:
                if columns(connection, "message"):
                    found |= unfinished_folders(connection, instance.started - SLACK)
        return {instance.cwd, *filter(instance.could_run, found)}

    if server.process and server.mode == "service" and not server.login:  # it listens before it registers
        pid = server.process.pid
        server = replace(server, login=service_login(pid, environment_of(pid)))
    if (release := server.release()).is_2:
        Follower2(server, release.version, feed).run(with_past=False)
    else:
        _Follower(server, feed).run(folders)
