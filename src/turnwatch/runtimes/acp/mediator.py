"""Standing between an editor and its agent: carrying out orders without confusing either."""

import os

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.actions import Order
from turnwatch.core.limits import MOST_OPEN
from turnwatch.runtimes.acp import wire
from turnwatch.runtimes.acp.connection import WIRE, Connection
from turnwatch.runtimes.acp.conversation import Conversation
from turnwatch.runtimes.acp.requests import Request
from turnwatch.runtimes.acp.wire import Json, as_line, id_of, messages_in, object_at, text_at
from turnwatch.runtimes.api import Mediator, Refused, Routed
from turnwatch.runtimes.decoding import cap

_HOLDS_PROMPTS = "A prompt sent from the editor meanwhile waits until this is over."
_DIALOG = "An editor that cannot withdraw its own dialog leaves it open. What is chosen there is dropped."
_DISMISSED = {"outcome": {"outcome": "cancelled"}}


class AcpMediator(Mediator):
    """Decodes each message as it passes, so that an order is checked against the very present."""

    format = WIRE
    actions = ("cancel", "approve", "deny", "steer", "compact")

    def __init__(self) -> None:
        name = os.urandom(4).hex()
        self._connection = Connection(name, relays_as=f"turnwatch-{name}-")
        self._sent = 0
        self._answered: dict[str, None] = {}  # the agent's requests, to which the editor's answer is dropped
        self._held: list[tuple[Json, bytes]] = []  # the editor's prompts, while one of ours runs
        self._input_open = True
        self._cancelled: dict[str, str] = {}  # session -> the turn that the operator last cancelled
        self._offers: dict[str, ev.Agent] = {}
        self._routed = Routed()

    def from_launcher(self, line: bytes) -> Routed:
        messages = self._read(line)
        if len(messages) != 1 or line.lstrip().startswith(b"[") or not self._intercept(messages[0], line):
            self._to_agent(line, messages)
        return self._finish()

    def from_agent(self, line: bytes) -> Routed:
        messages = self._read(line)
        is_own = (
            len(messages) == 1 and "method" not in messages[0] and self._connection.is_own(id_of(messages[0]))
        )
        if not is_own:
            self._routed.to_launcher += line
        for message in messages:
            self._routed.events += self._connection.take(message, by_client=False)
            if "method" in message and "id" in message:
                self._answered.pop(id_of(message), None)  # the id is used again
                self._dismiss_if_cancelled(object_at(message, "params"))
        return self._finish()

    def input_ended(self) -> Routed:
        self._input_open = False
        return self._finish()

    def carry_out(self, order: Order) -> Routed:
        if order.action in ("approve", "deny"):
            self._decide(order)
        elif (session := self._connection.sessions.get(order.key.id)) is None:
            raise Refused("the editor has closed that session")
        elif (order.turn or "") != (session.turn.name if session.turn else ""):
            raise Refused("that turn is over" if order.turn else "a turn has started since you looked")
        elif obstacle := self._obstacle(session, order.action):
            raise Refused(obstacle)
        elif order.action == "cancel":
            self._cancel(session)
        elif order.action == "steer":
            self._steer(session, order.text)
        else:
            self._ask(wire.PROMPT, session, "/compact")
        return self._finish()

    # Passing on

    def _read(self, line: bytes) -> list[Json]:
        """Plain text, such as a banner, is no damage."""
        self._routed = Routed()  # if the last line raised, it was passed on, and must not be again
        messages = messages_in(line)
        if (
            not messages
            and line.startswith(b"{")
            and (latest := next(reversed(self._connection.sessions), ""))
        ):
            self._routed.events.append(
                ev.Notice(latest, text="A message on its connection could not be read")
            )
        return messages

    def _to_agent(self, line: bytes, messages: list[Json]) -> None:
        self._routed.to_agent += line
        for message in messages:
            self._routed.events += self._connection.take(message, by_client=True)

    def _say(self, message: Json) -> None:
        line = as_line(message)
        self._to_agent(line, wire.parse(line))

    def _finish(self) -> Routed:
        while due := next((held for held in self._held if not self._must_wait(held[0])), None):
            self._held.remove(due)
            self._to_agent(due[1], [due[0]])
        routed, self._routed = self._routed, Routed()
        if not self._connection.sessions and not self._offers:
            routed.events.clear()  # an unknown record, with no session to count it against
        if not all(isinstance(event, ev.Progress) for event in routed.events):
            routed.events += self._new_offers()
        return routed

    def _must_wait(self, prompt: Json) -> bool:
        """The editor thinks the session idle, and some agents would drop our turn for its prompt."""
        session = self._connection.session_named(object_at(prompt, "params"))
        turns = (session.turn, *session.queued) if session and self._input_open else ()
        return any(turn and self._connection.is_own(turn.prompt_id) for turn in turns)

    def _intercept(self, message: Json, line: bytes) -> bool:
        """Whether the editor's message is kept from the agent, for now or for good."""
        method, params = text_at(message, "method"), object_at(message, "params")
        if not method and id_of(message) in self._answered:
            del self._answered[id_of(message)]
            return True
        if method == wire.PROMPT and self._must_wait(message):
            self._held.append((message, line))
            return True
        for held in list(self._held):
            if method == wire.WITHDRAW and id_of(params, "requestId") == id_of(held[0]):
                self._give_back(held, withdrawn=True)
                return True
            same_session = text_at(params, "sessionId") == text_at(held[0], "params", "sessionId")
            if method in (wire.CANCEL, *wire.CLOSINGS) and same_session:
                self._give_back(held, withdrawn=self._connection.protocol > 1)
        return False

    def _give_back(self, held: tuple[Json, bytes], withdrawn: bool) -> None:
        """Answers a prompt that the editor cancelled before the agent had it."""
        self._held.remove(held)
        error = {"error": {"code": wire.WITHDRAWN, "message": "Request cancelled"}}
        answer = error if withdrawn else {"result": {"stopReason": "cancelled"}}
        self._routed.to_launcher += as_line({"id": held[0].get("id"), **answer})

    # What is safe

    def _obstacle(self, session: Conversation, action: ev.Action) -> str:
        compacts, turn = session.dialect.compacts, session.turn
        if action == "compact":
            if compacts == "never":
                return "this agent is not known to compact when asked over ACP"
            if any(each and each.compacts for each in (turn, *session.queued)):
                return "a compaction is already running, or waits for the turn"
            if turn and (compacts != "always" or self._connection.protocol > 1):
                return "a compaction would cut the running turn short: wait, or cancel first"
        if action == "steer" and turn and (turn.compacts or not self._connection.takes_steering):
            return "over ACP this agent cannot safely take a message while it works: wait, or cancel first"
        return ""

    def _new_offers(self) -> list[ev.SessionInfo]:
        """For each session whose actions have changed."""
        roots = [session for session in self._connection.sessions.values() if not session.parent]
        before, self._offers = self._offers, {root.id: self._offer(root, len(roots) > 1) for root in roots}
        changed = (name for name, offer in self._offers.items() if offer != before.get(name))
        return [ev.SessionInfo(name, agent=self._offers[name]) for name in changed]

    def _offer(self, session: Conversation, shared: bool) -> ev.Agent:
        obstacles = {action: self._obstacle(session, action) for action in self.actions}
        hints = [f"no {action}, as {obstacle}" for action, obstacle in obstacles.items() if obstacle]
        hints += ["no terminate, as its process runs other sessions too"] * shared
        warnings = {"cancel": session.dialect.cancel_warning, "approve": _DIALOG, "deny": _DIALOG}
        warnings["compact"] = f"{'It waits for the running turn. ' * bool(session.turn)}{_HOLDS_PROMPTS}"
        warnings["steer"] = "" if session.turn else _HOLDS_PROMPTS
        # The editor would take such a turn for finished, also if the agent's own server were asked.
        cuts_turn = bool(session.turn) and session.dialect.compacts == "when idle"
        return ev.Agent(
            actions=tuple(action for action, obstacle in obstacles.items() if not obstacle),
            warnings={action: text for action, text in warnings.items() if text},
            hint="; ".join([*hints, "questions are answered in the editor"]),
            barred=("terminate",) * shared + ("compact",) * cuts_turn,
        )

    # Actions

    def _ask(self, method: str, session: Conversation, text: str) -> None:
        self._sent += 1
        params: Json = {"sessionId": session.id, "prompt": [{"type": "text", "text": text}]}
        self._say({"id": f"{self._connection.relays_as}{self._sent}", "method": method, "params": params})
        if self._connection.protocol == 1:  # in version 2 the agent itself tells the editor
            update = {"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": text}}
            params = {"sessionId": session.id, "update": update}
            self._routed.to_launcher += as_line({"method": wire.UPDATE, "params": params})

    def _steer(self, session: Conversation, text: str) -> None:
        if text.lstrip().startswith("/"):
            raise Refused("the agent would take a message that starts with / for a command")
        self._ask(wire.STEERING if session.turn else wire.PROMPT, session, text)

    def _cancel(self, session: Conversation) -> None:
        self._say({"method": wire.CANCEL, "params": {"sessionId": session.id}})
        if session.turn:
            self._cancelled[session.id] = session.turn.name
            cap(self._cancelled, MOST_OPEN)
        self._dismiss_requests(session)

    def _dismiss_if_cancelled(self, params: Json) -> None:
        """For a request that crossed the cancel. The editor knows of no cancel, so the agent would wait."""
        session = self._connection.session_named(params)
        if (
            session
            and (turn := session.turn)
            and turn.cancelling
            and self._cancelled.get(session.id) == turn.name
        ):
            self._dismiss_requests(session)

    def _dismiss_requests(self, session: Conversation) -> None:
        for member in self._connection.family_of(session.id):
            for request_id, request in list(member.requests.items()):
                self._answer(request_id, {"action": "cancel"} if request.options is None else _DISMISSED)

    def _decide(self, order: Order) -> None:
        waiting = (
            each for session in self._connection.sessions.values() for each in session.requests.items()
        )
        meant = (order.key.id, order.request)
        found = next((each for each in waiting if (each[1].session, each[1].name) == meant), None)
        if found is None:
            raise Refused("that request is no longer waiting")
        request_id, request = found
        option = _option_for(request, order.action)
        request.ordered = "approved" if order.action == "approve" else "denied"
        chosen = {"outcome": {"outcome": "selected", "optionId": option}}
        self._answer(request_id, _DISMISSED if option is None else chosen)

    def _answer(self, request_id: str, result: Json) -> None:
        self._answered[request_id] = None
        cap(self._answered, 16 * MOST_OPEN)
        self._say({"id": msgspec.Raw(request_id), "result": result})
        withdrawal = {"method": wire.WITHDRAW, "params": {"requestId": msgspec.Raw(request_id)}}
        self._routed.to_launcher += as_line(withdrawal)


def _option_for(request: Request, action: ev.Action) -> str | None:
    """Never one that holds for later calls too. None denies by dismissing the request."""
    if request.options is None:
        raise Refused("it is a question: answer it in the editor")
    wanted = "allow_once" if action == "approve" else "reject_once"
    fitting = [option for option, kind in request.options.items() if kind == wanted]
    if action == "approve" and len(fitting) != 1:
        ways = "several ways" if fitting else "no way"
        raise Refused(f"the agent offers {ways} to allow just this call: choose in the editor")
    return fitting[0] if fitting else None
