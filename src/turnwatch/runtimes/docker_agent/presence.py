"""Which live process or server holds a session, and so what can be done to it."""

import os
import signal
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from turnwatch.channels.processes import started_before
from turnwatch.core.limits import SLACK
from turnwatch.core.session import Session, Status
from turnwatch.core.view import View
from turnwatch.paths import spool_folder
from turnwatch.runtimes.api import Presence
from turnwatch.runtimes.docker_agent.addon.mailbox import log_writer
from turnwatch.runtimes.docker_agent.client import Server
from turnwatch.runtimes.docker_agent.control import SessionApi
from turnwatch.runtimes.docker_agent.find import RUN_PREFIX, Instance
from turnwatch.runtimes.docker_agent.hook_control import HookedTurn
from turnwatch.runtimes.docker_agent.live import attached_session
from turnwatch.runtimes.docker_agent.status import StatusPoller
from turnwatch.runtimes.terminating import terminate

_NO_CANCEL = (
    "it has no cancel route: run it in tmux on this machine, or after `turnwatch install docker-agent`,"
    " or press Esc in its terminal"
)
_NO_PROXY = (
    "`serve api` cannot compact on request, and only a turn's own client can cancel it or see what it asks:"
    " point its clients at `turnwatch proxy`"
)
_HANG_UP = "Its other tabs end too, a running command may outlive it, and its terminal may need `reset`."
_SUB_SESSION = "a sub-session runs inside its parent's turn: act on the parent"
_NOT_LISTENING = "start it after `turnwatch install docker-agent`, or with `--listen 127.0.0.1:0` in tmux"
_HOOKS_ONLY = (
    "hooks reach only a running turn, and neither compact nor answer questions: start it with "
    "`--listen 127.0.0.1:0`, or use its terminal"
)
_UNKNOWN_PROGRAM = (
    "its hooks are run by a process that is not named `docker-agent*` or `cagent*`, or has another HOME, "
    "so it gets no keys, signals or requests: use its terminal"
)
_NO_ANSWERS = (
    "its approvals can be answered only in the agent itself, with `--exec` or, outside tmux, beside a "
    "`permission_request` hook of your own; to compact, start it with `--listen 127.0.0.1:0`"
)


class GivenServer(msgspec.Struct, frozen=True):
    """A server that the user gave as a URL."""

    server: Server
    serves_api: bool
    session: str = ""


class Holders(msgspec.Struct, frozen=True):
    """The processes and servers that may hold a session, as one probe found them."""

    instances: Sequence[Instance]
    given: Mapping[str, GivenServer]  # by their stream's name
    databases: Collection[str]  # the user's own, and not copies
    statuses: StatusPoller
    approvals: Counter[str]  # by source: how many of its sessions wait for one

    def presence(self, session: Session) -> Presence | None:
        views = {sighting.source: sighting.view for sighting in session.sightings}
        logs = _hook_logs(views)
        hooked = [pid for pid, log in logs.items() if started_before(pid, log.updated)]
        for instance in self.instances:
            view = views.get(instance.stream)
            if instance.address and instance.session and _holds(instance, view, session):
                named = partial(str, instance.session)
                api = SessionApi(server_of(instance), named, self.approvals[instance.stream])
                found, pid = _of_run(session, api, instance, self.statuses), instance.process.pid
                if pid in hooked and not session.parent and (turn := HookedTurn.of(pid, instance, logs[pid])):
                    return replace(found, controls={**found.controls, **turn.cancel()})
                return found
        for sighting in session.sightings:
            given = self.given.get(sighting.source)
            if given and sighting.linked and not sighting.view.ended:
                if given.serves_api:
                    return _of_api(session, [given.server], self.statuses) or Presence(
                        Status(state="idle"), hint=_NO_PROXY
                    )
                named = (
                    partial(str, given.session) if given.session else partial(attached_session, given.server)
                )
                api = SessionApi(given.server, named, self.approvals[sighting.source])
                return _of_run(session, api, None, self.statuses)
        if hooked:
            pid = max(hooked, key=lambda pid: logs[pid].updated)
            known = next((each for each in self.instances if each.process.pid == pid), None)
            return _of_hooked(session, pid, known, logs[pid])
        of_processes = [
            *logs.values(),
            *(view for name, view in views.items() if name.startswith(RUN_PREFIX)),
        ]
        if any(view.updated >= session.updated - SLACK for view in of_processes):
            return Presence(Status(alive=False))
        return self._of_stored(session, views) if any(source in self.databases for source in views) else None

    def _of_stored(self, session: Session, sources: Collection[str]) -> Presence | None:
        # A process that started later cannot have a turn open in it without having written to it.
        open_since = session.updated + SLACK if session.last_turn == "running" else float("inf")
        writers = [
            each for each in self.instances if str(each.database) in sources and each.started <= open_since
        ]
        if not writers:
            return Presence(Status(alive=False))
        if session.parent:
            return Presence(hint=_SUB_SESSION)
        servers = [server_of(each) for each in writers if each.serves_api and each.address]
        hint = _NO_PROXY if any(each.serves_api for each in writers) else _NOT_LISTENING
        return _of_api(session, servers, self.statuses) or Presence(hint=hint)


def count_approvals(sessions: Sequence[Session]) -> Counter[str]:
    return Counter(
        sighting.source
        for session in sessions
        for sighting in session.sightings
        if any(request.kind == "approval" for request in sighting.view.requests.values())
    )


def server_of(instance: Instance) -> Server:
    assert instance.address
    return Server(instance.address, instance.wants_token)


def _holds(instance: Instance, view: View | None, session: Session) -> bool:
    return not view.ended if view else instance.session == session.id


def _hook_logs(views: Mapping[str, View]) -> dict[int, View]:
    """By pid. A copy, or the log of a process in a container, says nothing of a process here."""
    found = {}
    for source, view in views.items():
        folder, name = os.path.split(source)
        if (pid := log_writer(name)) and os.path.realpath(folder) == os.path.realpath(spool_folder()):
            found[pid] = view
    return found


def _of_hooked(session: Session, pid: int, instance: Instance | None, log: View) -> Presence:
    if log.ended:
        return Presence(Status(alive=False))
    # No hook tells of /clear or a closed tab, so between turns the process may no longer hold it.
    if (turn := HookedTurn.of(pid, instance, log)) is None:
        return Presence(hint=_SUB_SESSION if session.parent else _HOOKS_ONLY)
    status, answers = turn.status(session), turn.answers()
    if session.parent:
        return Presence(status, {**answers, **turn.steer()}, _SUB_SESSION, pid)
    controls = {**answers, **turn.steer(), **turn.cancel()}
    if instance is None:
        return Presence(status, controls, _UNKNOWN_PROGRAM, pid)
    controls["terminate"] = terminate(instance.process, signal.SIGHUP, _HANG_UP)
    return Presence(status, controls, _HOOKS_ONLY if answers else _NO_ANSWERS, pid)


def _of_run(session: Session, api: SessionApi, instance: Instance | None, statuses: StatusPoller) -> Presence:
    pid = instance.process.pid if instance else None
    if session.parent:
        return Presence(Status(alive=True), api.answers(), _SUB_SESSION, pid)
    controls = {**api.steer(), **api.answers(), **api.compact(session)}
    if instance:
        controls |= api.cancel(session, instance)
        # On SIGTERM or SIGINT the TUI often stops serving and then never exits.
        controls["terminate"] = terminate(instance.process, signal.SIGHUP, _HANG_UP)
    # A stop event can be lost. A turn with fresh events needs no asking.
    quiet = session.last_turn == "running" and time.time() - session.updated > SLACK
    status = statuses.ask(api, session.id) if quiet else None
    return Presence(status if status and status.alive else Status(alive=True), controls, _NO_CANCEL, pid)


def _of_api(session: Session, servers: Sequence[Server], statuses: StatusPoller) -> Presence | None:
    """Several servers can share a database: the one that runs the turn says so."""
    if session.last_turn != "running":
        return None
    found = None
    for server in servers:
        api = SessionApi(server, partial(str, session.id))
        if status := statuses.ask(api, session.id):
            if status.alive and status.state != "idle":
                return Presence(status, api.steer(), _NO_PROXY)
            if found is None or not status.alive:  # one that did not answer may be running it
                found = Presence(status, hint=_NO_PROXY)
    return found
