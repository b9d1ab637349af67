"""Whether a native agent lives, and sending actions to its socket."""

from functools import partial
from typing import NamedTuple

from turnwatch.channels.processes import ProcessId, started_before
from turnwatch.core.actions import ACTIONS, REQUEST_ACTIONS, Order
from turnwatch.core.events import Action, Agent
from turnwatch.core.session import Session, Sighting, Status
from turnwatch.core.view import View
from turnwatch.paths import spool_folder
from turnwatch.protocol.control import is_own_socket, send_message
from turnwatch.protocol.messages import DENY_MESSAGE, Message
from turnwatch.runtimes.api import Control, Presence
from turnwatch.runtimes.native.ownership import in_another_namespace, is_written_by_its_agent, process_of
from turnwatch.runtimes.terminating import terminate

LATER_PROCESS_AFTER = 5.0  # seconds by which another source must be ahead to show one
NOT_OFFERED = "the agent does not offer that action"
NOT_SHOWN = (
    "nothing shows that the process in its header wrote this source; "
    "an agent takes actions when it writes to turnwatch's spool folder, or keeps its file or pipe open"
)


class _Facts(NamedTuple):
    """What the system shows of the agent in one sighting."""

    process: ProcessId | None
    listens: bool
    wrote_it: bool  # true for any file in the user's own spool folder, whose owner is still to be checked


class Agents:
    """The agents as one probe finds them. A process that runs many sessions is looked at once."""

    def __init__(self) -> None:
        self._spool = spool_folder()
        self._spool_name = str(self._spool)
        self._seen: dict[tuple[object, ...], _Facts] = {}

    def facts_of(self, session: Session) -> list[_Facts | None]:
        return [self._facts(sighting) for sighting in session.sightings]

    def _facts(self, sighting: Sighting) -> _Facts | None:
        agent = sighting.view.agent
        if agent is None or sighting.view.ended:
            return None
        identity = (agent.pid, agent.pid_start or agent.since, agent.pid_namespace, agent.socket)
        facts = self._seen.get(identity)
        if facts is None:
            facts = self._seen[identity] = _Facts(_running_process(agent), is_own_socket(agent.socket), True)
        if sighting.source.rpartition("/")[0] == self._spool_name:
            return facts
        return facts._replace(wrote_it=is_written_by_its_agent(sighting, self._spool))

    def presence_of(self, session: Session) -> Presence | None:
        alive: bool | None = None
        pid = None
        controls: dict[Action, Control] = {}
        unproven, reached = False, Agent()
        for sighting in session.sightings:
            view, agent = sighting.view, sighting.view.agent
            if agent is None:
                continue
            facts = self._facts(sighting)
            if facts is None or not (facts.process or agent.pid is None or in_another_namespace(agent)):
                # A session can go on in a later process that does not report here.
                if not alive and view.updated >= session.updated - LATER_PROCESS_AFTER:
                    alive = False
                continue
            if not is_written_by_its_agent(sighting, self._spool):
                unproven = True
                continue
            if process := facts.process:
                alive, pid = True, process.pid
            if facts.listens:
                controls, reached = _controls(session, view, agent) | controls, agent
            if process and agent.pid_start and not session.parent:
                controls["terminate"] = terminate(process)
        if alive is None and not controls and not unproven:
            return None
        hint = NOT_SHOWN if unproven and not controls else reached.hint or NOT_OFFERED
        controls = {action: control for action, control in controls.items() if action not in reached.barred}
        status = Status(alive, unreachable=reached.unreachable)
        return Presence(status, controls, hint, pid, barred=reached.barred)


def _controls(session: Session, view: View, agent: Agent) -> dict[Action, Control]:
    holds_first = session.pending is None or session.pending.request in view.requests
    return {
        action: Control(
            "agent's socket",
            partial(send_order, agent.socket, view),
            agent.warnings.get(action, ""),
            takes_message=DENY_MESSAGE in agent.actions,
            any_request=all(request.request in view.requests for request in session.requests),
        )
        for action in ACTIONS
        if action in agent.actions and (holds_first or action not in REQUEST_ACTIONS)
    }


def _running_process(agent: Agent) -> ProcessId | None:
    process = process_of(agent)
    if process and not agent.pid_start and not started_before(process.pid, agent.since or float("inf")):
        return None  # the pid has been used again
    return process


def send_order(path: str, view: View, order: Order, session: Session) -> str:
    turn = view.open_turn
    return send_message(
        path,
        Message(
            order.action,
            session.id,
            (turn.id or None) if turn else None,
            order.request,
            order.text,
            order.answers,
            idle=turn is None and not session.turn and order.request is None,
        ),
    )
