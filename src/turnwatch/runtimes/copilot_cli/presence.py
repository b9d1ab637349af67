"""Each session's presence: its process, its title and its controls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from turnwatch.channels.processes import ProcessId
from turnwatch.channels.tmux import pane_of
from turnwatch.core.actions import ANSWERS, Order
from turnwatch.core.events import Action
from turnwatch.core.session import Session, Sighting, Status
from turnwatch.core.view import SessionKey, View
from turnwatch.paths import spool_folder
from turnwatch.protocol.control import is_own_socket
from turnwatch.runtimes.api import Control, Presence, Refused
from turnwatch.runtimes.copilot_cli.key_controls import IN_BACKGROUND, NO_REASON, Keys
from turnwatch.runtimes.copilot_cli.owners import OpenSessions, lock_holders, open_sessions
from turnwatch.runtimes.copilot_cli.places import EVENTS, NAME, Instance, sessions_folder, workspace
from turnwatch.runtimes.native.control import send_order
from turnwatch.runtimes.native.ownership import is_written_by_its_agent, process_of
from turnwatch.runtimes.terminating import terminate

_INSTALL = "run `turnwatch install copilot-cli` and restart Copilot"
_CONSENT = "Copilot lets an extension answer approvals only with your consent: type /turnwatch there"
_SOCKET = "/copilot-extension"  # `turnwatch run` reports a socket for such a session too
_SERVES = "it serves an editor: have that start `turnwatch run -- copilot --acp`"
_ENDED = Presence(Status(alive=False))
_SUB_AGENT = "a sub-agent takes only answers to its approvals: act on its parent"


class _Owner(NamedTuple):
    """A process that has a session open."""

    process: ProcessId
    instance: Instance | None = None  # None for another program, or a Copilot with another HOME
    sessions: OpenSessions = OpenSessions(frozenset(), None)

    def has_used(self, session: str) -> bool:
        """Whether it has taken the session's lock, as it does at the first prompt."""
        return self.instance is None or session in self.sessions.held


def presences(
    homes: Sequence[Path], running: Sequence[Instance], sessions: Sequence[Session]
) -> Iterator[tuple[SessionKey, Presence]]:
    by_id = {session.id: session for session in sessions}
    sub_agents: dict[str, list[Session]] = defaultdict(list)  # of any depth, by the main session's id
    for child in sessions:
        if child.parent:
            sub_agents[_root_id(child, by_id)].append(child)
    for folder, owners in _owners(homes, running, by_id).items():
        session, children = by_id.get(folder.name), sub_agents[folder.name]
        if owners:
            yield from _Running(folder, list(owners.values()), session, children).presences()
        elif session and not _is_from_before_locks(session):
            yield session.key, Presence(Status(alive=False, title=workspace(folder).get("name", "")))
            yield from ((child.key, _ENDED) for child in children)


def _is_from_before_locks(session: Session) -> bool:
    return any(sighting.view.version.startswith("0.") for sighting in session.sightings)


def _root_id(session: Session, by_id: dict[str, Session]) -> str:
    name = session.parent
    for _ in by_id:  # a damaged file could make a circle
        if not (name in by_id and by_id[name].parent):
            break
        name = by_id[name].parent
    return name


def _owners(
    homes: Sequence[Path], running: Sequence[Instance], by_id: dict[str, Session]
) -> dict[Path, dict[ProcessId, _Owner]]:
    """For the folder of each session that is open, or whose own file is being watched."""
    found: dict[Path, dict[ProcessId, _Owner]] = defaultdict(dict)
    for instance in running:
        owner = _Owner(instance.process, instance, open_sessions(instance.process))
        for name in owner.sessions.ids:
            found[sessions_folder(instance.home) / name][owner.process] = owner
    bases = {str(sessions_folder(home)) for home in homes}
    copies = set()
    for session in by_id.values():
        records = [s.source for s in session.sightings if s.view.role == "record" and not session.parent]
        own = [base for base in bases if f"{base}/{session.id}/{EVENTS}" in records]
        for folder in (Path(base, session.id) for base in own):
            found[folder] = {process: _Owner(process) for process in lock_holders(folder)} | found[folder]
        if records and not own:
            copies.add(session.id)  # which would never show what an action did
    return {folder: owners for folder, owners in found.items() if folder.name not in copies}


class _Running:
    """A session that a process has open, with its sub-agents. `session` is None until a source shows it."""

    def __init__(
        self, folder: Path, owners: Sequence[_Owner], session: Session | None, children: Sequence[Session]
    ) -> None:
        self.folder, self.owners, self.session, self.children = folder, owners, session, children
        self.owner = owners[0]
        self.obstacle = _obstacle(owners)
        self.why_no_keys = self.obstacle or _why_no_keys(self.owner, folder.name)
        self.keys = None if self.why_no_keys else Keys.of(self.owner.process, folder)
        self.extension = _extension(session)
        since = min(owner.process.started for owner in owners)
        self.working = {c.id: c for c in children if c.last_turn == "running" and c.updated >= since}
        self.members = [*([session] if session else []), *self.working.values()]

    def presences(self) -> Iterator[tuple[SessionKey, Presence]]:
        key, status = SessionKey("", NAME, self.folder.name), self._status()
        has_file = (self.folder / EVENTS).exists()
        if has_file and not (self.session and self.session.sightings):
            yield key, Presence(replace(status, unreachable=True), hint="its file has not been read yet")
            return
        instance = self.owner.instance
        pid = instance.process.pid if instance and instance.has_terminal and not self.obstacle else None
        hint = self._hint(has_file)
        yield key, Presence(status, self._controls() | self._answers(self.session), hint, pid)
        for child in self.children:
            if child.id in self.working:
                yield (
                    child.key,
                    Presence(Status(True), self._answers(child), hint if child.pending else _SUB_AGENT, pid),
                )
            else:
                yield child.key, _ENDED

    def _status(self) -> Status:
        facts, session = workspace(self.folder), self.session
        status = Status(True, title=facts.get("name", ""), cwd=facts.get("cwd", ""))
        if (
            session
            and session.last_turn == "running"
            and not any(o.has_used(session.id) for o in self.owners)
        ):
            return replace(status, state="idle", since=session.updated)  # resumed after a kill in that turn
        return status

    def _controls(self) -> dict[Action, Control]:
        awaited = {call.id for member in self.members for call in member.calls}
        parent_calls = {child.parent_call for child in self.working.values()}
        controls = self.keys.for_session(bool(parent_calls) and parent_calls <= awaited) if self.keys else {}
        if not self.obstacle and self.owner.sessions.ids == {self.folder.name}:
            controls["terminate"] = _terminate(self.owner.process, self.folder.name)
        return controls

    def _answers(self, asker: Session | None) -> dict[Action, Control]:
        request = asker.pending if asker else None
        if self.session is None or request is None or request.kind != "approval":
            return {}
        if self.extension and (agent := self.extension.view.agent) and "approve" in agent.actions:
            send = partial(_answer_by_extension, agent.socket, self.extension.view, self.session)
            return dict.fromkeys(ANSWERS, Control("extension", send, takes_message=True, any_request=True))
        waiting = [other for member in self.members for other in member.requests if other.kind == "approval"]
        return self.keys.for_approval(waiting) if self.keys else {}

    def _hint(self, has_file: bool) -> str:
        asked = self.session.pending if self.session else None
        if self.obstacle:
            is_wrapped = self.session and any(sighting.view.agent for sighting in self.session.sightings)
            return "" if is_wrapped and self.obstacle == _SERVES else self.obstacle
        if self.extension and asked and asked.kind == "question":
            hint = "its extension has not seen this question: answer it in Copilot"
        elif self.extension:
            hint = _CONSENT
        elif self.keys and not has_file:
            hint = "it has had no prompt yet, so there is nothing to compact or cancel"
        else:
            hint = f"{self.why_no_keys or 'keys cannot answer this'}: act in Copilot, or {_INSTALL}"
        is_shared = len(self.owner.sessions.ids) > 1
        return f"{hint}. Its process runs other sessions too, so it is not terminated" if is_shared else hint


def _obstacle(owners: Sequence[_Owner]) -> str:
    """Why the session's process takes neither keys nor a signal."""
    if len(owners) > 1:
        pids = " and ".join(str(owner.process.pid) for owner in owners)
        return f"processes {pids} both have it open: quit one"
    if (instance := owners[0].instance) is None:
        return "it runs inside another program, or with another HOME: act there"
    return _SERVES if instance.serves else ""


def _why_no_keys(owner: _Owner, session: str) -> str:
    if not (owner.instance and owner.instance.has_terminal):
        return "with no terminal it takes no keys"
    if not pane_of(owner.process):
        return "outside tmux it takes no keys"
    if owner.sessions.foreground is None:
        return "its log does not name the session that keys would reach, as with a --log-level below info"
    return "" if owner.sessions.foreground == session else IN_BACKGROUND


def _extension(session: Session | None) -> Sighting | None:
    """What a running extension has reported of the session."""
    for sighting in session.sightings if session else ():
        agent = sighting.view.agent
        if agent and agent.socket.endswith(_SOCKET) and is_own_socket(agent.socket) and process_of(agent):
            if is_written_by_its_agent(sighting, spool_folder()):
                return sighting
    return None


def _answer_by_extension(socket: str, report: View, main: Session, order: Order, asker: Session) -> None:
    """The session's file shows approvals, also those of sub-agents, so the extension does not report them."""
    order = replace(order, text=order.text or NO_REASON) if order.action == "deny" else order
    send_order(socket, report, order, main)


def _terminate(process: ProcessId, name: str) -> Control:
    control = terminate(process)

    def send(order: Order, session: Session) -> None:
        if open_sessions(process).ids != {name}:
            raise Refused("its process has opened another session")
        control.send(order, session)

    return replace(control, send=send)
