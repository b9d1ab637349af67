"""Whether each session is alive, and by which route it can be controlled."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from turnwatch.core.actions import Order
from turnwatch.core.events import Action
from turnwatch.core.session import Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Control, Presence
from turnwatch.runtimes.codex.clients import terminal_pid
from turnwatch.runtimes.codex.commands import commands_since, stop
from turnwatch.runtimes.codex.control import server_controls
from turnwatch.runtimes.codex.home import Address, Home
from turnwatch.runtimes.codex.terminal import SEVERAL_THREADS, key_controls, request_on_screen
from turnwatch.runtimes.codex.writers import Writer, survey
from turnwatch.runtimes.terminating import terminate

USE_THE_DAEMON = "a plain `codex`, with no --no-daemon or -c, has every action"
_SHARED = "its process also runs other sessions, so it is never ended: cancel the turn, or quit Codex itself"


def local_presences(home: Home, sessions: Sequence[Session]) -> dict[SessionKey, Presence]:
    if not home.path.is_dir():
        return {}
    known = {session.id: session for session in sessions}
    titles, daemon = home.titles(), home.daemon_pid()
    found = {}
    writers, uncertain = survey(home)
    for writer in writers:
        # A thread has no rollout until its first prompt, and nothing to show either.
        for thread in writer.rollouts | (writer.locks & known.keys()):
            session = known.get(thread) or Session(key=SessionKey("", "codex", thread))
            status = Status(alive=True, title=titles.get(thread, ""))
            if writer.process.pid == daemon:
                controls = server_controls(home.daemon_address, "daemon socket", session)
                find_pid = partial(terminal_pid, home, thread)
                found[session.key] = Presence(status, controls, _SHARED, find_pid=find_pid)
            else:
                found[session.key] = _without_daemon(writer, home, session, status, known)
    folders = tuple(f"{path}{os.sep}" for path in {home.path, home.path.resolve()})
    for session in sessions:
        if session.key not in found and any(seen.source.startswith(folders) for seen in session.sightings):
            alive = None if session.id in uncertain else False
            found[session.key] = Presence(Status(alive=alive, title=titles.get(session.id, "")))
    return found


def _without_daemon(
    writer: Writer, home: Home, session: Session, status: Status, known: Mapping[str, Session]
) -> Presence:
    if writer.arguments is None:
        return Presence(status, hint=f"pid {writer.process.pid} runs it, under another name, user or HOME")
    if writer.is_server:
        hint = "another app-server runs it: if that listens on a WebSocket, give its ws:// URL as a source"
        return Presence(status, hint=hint)
    controls: dict[Action, Control] = {}
    others = writer.threads - {session.id}
    if all(other in known and known[other].parent in writer.threads for other in others):
        controls["terminate"] = _termination(writer)
    if writer.is_headless:
        return Presence(status, controls, "`codex exec` takes no commands: it can only be terminated")
    if others:
        reason = SEVERAL_THREADS
    elif not writer.locks:
        reason = "this release of Codex does not say which thread its terminal shows"
    elif keys := key_controls(writer.process, home, session.id):
        controls |= keys
        if request := request_on_screen(writer.process, session):
            status = replace(status, state="waiting", since=session.updated, request=request)
        reason = "keys cannot answer a question, nor deny a call without ending the turn, which cancel does"
    else:
        reason = "it runs outside tmux and without its daemon"
    return Presence(status, controls, f"{reason}; {USE_THE_DAEMON}", writer.process.pid)


def _termination(writer: Writer) -> Control:
    resumable = "`codex resume` can take the session up again."
    if writer.is_headless:
        return terminate(writer.process, warning=resumable)
    # A signal ends the TUI at once, with no tidying up.
    warning = f"All its commands are stopped, and its terminal may need `reset`. {resumable}"
    signalling = terminate(writer.process, warning=warning)

    def send(order: Order, session: Session) -> None:
        commands = commands_since(writer.process, writer.threads, 0)
        signalling.send(order, session)
        stop(commands)

    return replace(signalling, send=send)


def served_presence(session: Session, servers: Mapping[str, Address]) -> Presence | None:
    """For a session that is being seen through a server whose URL the user gave."""
    for seen in session.sightings:
        if seen.source in servers and seen.linked and not seen.view.ended:
            controls = server_controls(servers[seen.source], seen.source, session)
            return Presence(Status(alive=True), controls, _SHARED)
    return None
