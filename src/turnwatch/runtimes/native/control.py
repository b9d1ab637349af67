"""Whether a native agent lives, and sending actions to its socket."""

import os
import stat
from functools import partial

import msgspec

from turnwatch.channels.processes import ProcessId, started_before
from turnwatch.core.actions import ACTIONS, ANSWERS, Order
from turnwatch.core.events import Action, Agent
from turnwatch.core.session import Session, Sighting, Status
from turnwatch.core.view import View
from turnwatch.runtimes.api import Control, Presence, Refused
from turnwatch.runtimes.terminating import terminate

ANSWER_WITHIN = 5.0
LATER_PROCESS_AFTER = 5.0  # seconds by which another source must be ahead to show one


class _Answer(msgspec.Struct):
    ok: bool
    reason: str = "the agent gave no reason"


def presence_of(session: Session) -> Presence | None:
    alive: bool | None = None
    pid = None
    controls: dict[Action, Control] = {}
    for sighting in session.sightings:
        view, agent = sighting.view, sighting.view.agent
        if agent is None or not _is_own_file(sighting):
            continue
        lives = False if view.ended else _lives(agent)
        if lives is False:
            # A session can go on in a later process that does not report here.
            if not alive and view.updated >= session.updated - LATER_PROCESS_AFTER:
                alive = False
            continue
        alive, pid = lives or alive, agent.pid or pid
        if is_own_socket(agent.socket):
            for action in ACTIONS:
                answers_request = session.pending is None or session.pending.request in view.requests
                if action in agent.actions and (answers_request or action not in ANSWERS):
                    send = partial(send_order, agent.socket, view)
                    controls.setdefault(
                        action, Control("agent's socket", send, agent.warnings.get(action, ""))
                    )
        if agent.pid and agent.pid_start and not session.parent:
            controls["terminate"] = terminate(ProcessId(agent.pid, agent.pid_start))
    if alive is None and not controls:
        return None
    return Presence(Status(alive), controls, "the agent does not offer that action", pid)


def _lives(agent: Agent) -> bool | None:
    if agent.pid is None:
        return None
    if agent.pid_start:
        return ProcessId(agent.pid, agent.pid_start).is_alive()
    return started_before(agent.pid, agent.since or float("inf"))


def _is_own_file(sighting: Sighting) -> bool:
    """Somebody else's file must not choose which process is signalled."""
    try:
        return os.stat(sighting.source).st_uid == os.getuid()
    except OSError:  # a pipe, or deleted
        return not (os.path.isabs(sighting.source) and os.path.lexists(sighting.source))


def is_own_socket(path: str) -> bool:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return False
    return stat.S_ISSOCK(found.st_mode) and found.st_uid == os.getuid()


def send_order(path: str, view: View, order: Order, session: Session) -> None:
    import socket

    turn = view.open_turn
    message = {
        "action": order.action,
        "session": session.id,
        "turn": (turn.id or None) if turn else None,
        "request": order.request,
        "text": order.text,
    }
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(ANSWER_WITHIN)
        try:
            link.connect(path)
        except OSError as error:
            raise Refused(f"the agent is not listening: {error}") from error
        link.sendall(msgspec.json.encode(message) + b"\n")
        with link.makefile("rb") as lines:
            line = lines.readline(1 << 16)
    if not line:
        raise ConnectionError("the agent closed the connection without an answer")
    answer = msgspec.json.decode(line, type=_Answer)
    if not answer.ok:
        raise Refused(answer.reason)
