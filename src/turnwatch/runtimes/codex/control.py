"""Actions through an app-server. Each has a connection of its own, and first checks what the server sees."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from turnwatch.core.actions import Order
from turnwatch.core.answers import accepts_plan
from turnwatch.core.events import Action, Event, RequestClosed, RequestOpened, Steer
from turnwatch.core.previews import preview, same_text
from turnwatch.core.session import Session
from turnwatch.runtimes.api import Control, Refused
from turnwatch.runtimes.codex.home import Address
from turnwatch.runtimes.codex.messages import Message
from turnwatch.runtimes.codex.questions import IMPLEMENT, readable, reply_message
from turnwatch.runtimes.codex.requests import COMMAND, REQUESTS, answer_result, decision, request_in
from turnwatch.runtimes.codex.rpc import Connection, Rejected, connect, introduce, snapshot_in
from turnwatch.runtimes.codex.threads import ThreadState

REPLAY_WITHIN = 5.0
STARTS_WITHIN = 5.0  # seconds for an approved command to get a process
PAUSES_GOAL = "An active /goal is paused."
_STOPS_WORK = f"The commands that the turn started are stopped; those of earlier turns go on. {PAUSES_GOAL}"
_GONE = "that request is no longer waiting"


def approval_seen(request: RequestOpened) -> list[Event]:
    """The events that record an approval which only its sender saw take effect."""
    opened = RequestOpened(request.session, 0, request.request, preview(request.text), call=request.call)
    return [opened, RequestClosed(request.session, 0, request.request, "approved")]


class _LoadedThread:
    """A loaded thread, as its server sees it right now. It serves one order, on that order's thread."""

    def __init__(self, connection: Connection, session: Session) -> None:
        self._connection, self._session, self._id = connection, session, session.id
        self._heard: list[Message] = []
        connection.overhear = lambda heard: self._heard.append(heard.message)
        introduce(connection)
        if self._id not in connection.listing("thread/loaded/list"):
            raise Refused("its app-server no longer runs this thread")
        snapshot = snapshot_in(connection.subscribe(self._id))
        self._thread, latest = snapshot.thread, snapshot.turns[-1:]
        self._turn = latest[0] if latest and latest[0].status == "inProgress" else None
        self._state = ThreadState(self._id)
        for turn in latest:
            self._state.catch_up(turn)

    def check_turn(self, order: Order) -> None:
        seen = (self._session.turn or "") if order.turn is None else order.turn
        if self._turn is None and seen:
            raise Refused("the turn has already ended")
        if self._turn and self._turn.id != seen:
            raise Refused("another turn has started since you looked")

    def _call(self, method: str, **params: object) -> Any:
        return msgspec.json.decode(self._connection.call(method, threadId=self._id, **params).message.result)

    def _terminals(self) -> list[Any]:
        """The thread's running commands."""
        return self._connection.listing("thread/backgroundTerminals/list", threadId=self._id)

    # Turns

    def cancel(self, order: Order) -> None:
        if self._turn is None:
            raise Refused("no turn is running")
        self._call("turn/interrupt", turnId=self._turn.id)
        undone = []
        for finish, otherwise in (
            (self._pause_goal, "its goal may still be active"),
            (self._stop_commands, "its commands may still run"),
        ):
            try:
                finish()
            except Rejected as error:
                undone.append(f"{otherwise}: {error}")
        if undone:
            raise RuntimeError(f"the turn was interrupted, but {'; '.join(undone)}")

    def _pause_goal(self) -> None:
        """As Escape does. An active goal would set the agent going again after its next turn."""
        try:
            goal = self._call("thread/goal/get").get("goal")
        except Rejected as error:
            if error.is_final:
                return  # this server or thread has no goals
            raise
        if goal and goal["status"] == "active":
            self._call("thread/goal/set", status="paused", origin="user")

    def _stop_commands(self) -> None:
        """An interrupt leaves them running. One that has only just begun may be in the rollout alone."""
        assert self._turn
        terminals = self._terminals()
        told = [m.params.item for m in self._heard if m.params and m.params.turn_id == self._turn.id]
        own = {item.id for item in (*self._turn.items, *told, *self._session.calls) if item}
        for terminal in terminals:
            if terminal["itemId"] in own:
                self._call("thread/backgroundTerminals/terminate", processId=terminal["processId"])

    def compact(self, order: Order) -> None:
        if self._turn is None:
            self._call("thread/compact/start")
            return
        self.cancel(order)  # Codex would interrupt the turn anyway, and leave its commands running
        try:
            self._call("thread/compact/start")
        except Rejected as error:
            raise RuntimeError(f"the turn was interrupted, but no compaction began: {error}") from error

    def steer(self, order: Order) -> Sequence[Event]:
        return self._say(order.text)

    def _say(self, text: str, **settings: object) -> Sequence[Event]:
        """Sends a user message. `settings` are for a new turn."""
        message = [{"type": "text", "text": text}]
        if self._turn is None:
            self._call("turn/start", input=message, **settings)
            return ()
        sent = time.time()
        self._call("turn/steer", expectedTurnId=self._turn.id, input=message)
        # The server names the turn whose queue took it, and tells nobody else until it is delivered.
        return [Steer(self._id, sent, readable(text), "queued", turn=self._turn.id)]

    # Requests

    @property
    def _pending(self) -> RequestOpened:
        if self._session.pending is None:
            raise Refused(_GONE)
        return self._session.pending

    def decide(self, order: Order) -> Sequence[Event]:
        pending, message = self._pending, self._server_request()
        events: list[Event] = []
        if order.action == "deny" and order.text:
            # A refusal has no room for words. Sent first, they reach the model before it acts on the refusal.
            if self._turn is None:
                raise Refused("no turn is running, so no message can go with the denial")
            events += self._say(f"I denied this request: {preview(pending.text)}\n\n{order.text}")
        self._reply(message, decision(message, order.action == "approve"))
        if message.method == COMMAND and pending.call and self._starts(pending.call, order):
            events += approval_seen(pending)
        return events

    def _starts(self, call: str, order: Order) -> bool:
        """Whether the command gets a process. No event tells of that, and it may print nothing for long."""

        def ends_it(message: Message) -> bool:
            item = message.params and message.params.item
            return message.method == "turn/completed" or bool(
                message.method == "item/completed" and item and item.id == call
            )

        deadline = time.monotonic() + min(STARTS_WITHIN, order.patience)
        with contextlib.suppress(Rejected):  # an older server; the reply is sent, and events may yet confirm
            while not any(terminal["itemId"] == call for terminal in self._terminals()):
                if any(map(ends_it, self._heard)) or time.monotonic() >= deadline:
                    return False
                time.sleep(0.05)
            return True
        return False

    def answer(self, order: Order) -> Sequence[Event]:
        pending, unanswered = self._pending, self._state.unanswered
        if pending.plan:
            if pending.request != unanswered.plan:
                raise Refused(_GONE)
            return self._answer_plan(order)
        if pending.request in unanswered.questions:
            return self._say(reply_message(pending, order.answers))
        if not pending.complete and not pending.questions:
            raise Refused("only Codex's own screen can show this request: answer it there")
        message = self._server_request()
        self._reply(message, answer_result(message, order.answers))
        return ()

    def _answer_plan(self, order: Order) -> Sequence[Event]:
        if self._turn or self._thread is None:
            raise Refused("it is still planning: answer once the turn has ended")
        if not accepts_plan(self._pending, order.answers):
            if order.answers[0][0] == IMPLEMENT:
                raise Refused("those words would leave it in Plan mode: answer Accept instead")
            return self._say(order.answers[0][0])
        # Plan mode has a reasoning effort of its own, so go back to the user's.
        config = self._connection.call("config/read", cwd=self._thread.cwd).message.result
        effort = msgspec.json.decode(config)["config"].get("model_reasoning_effort")
        settings = {"model": self._thread.model, "reasoning_effort": effort, "developer_instructions": None}
        return self._say(IMPLEMENT, collaborationMode={"mode": "default", "settings": settings})

    def _server_request(self) -> Message:
        """The pending request as the server sends it again to each new subscriber, if it is still open."""
        pending = self._pending

        def is_the_request(message: Message) -> bool:
            params = message.params
            if message.method not in REQUESTS or params is None or params.thread_id != self._id:
                return False
            asked = request_in(message, 0, self._state.open_patches.get(params.item_id or ""))
            # Ids start again from 0 when the server does. A rollout knows a question only by its call.
            return (
                pending.request in (asked.request, asked.call)
                and (pending.call == asked.call or not params.item_id)
                and pending.kind == asked.kind
                and same_text(pending.text, asked.text)
            )

        try:
            found = next(filter(is_the_request, self._heard), None)
            found = found or self._connection.wait_for(is_the_request, REPLAY_WITHIN).message
        except TimeoutError:
            raise Refused(_GONE) from None
        resolved = (m.params for m in self._heard if m.method == "serverRequest/resolved")
        if any(params and params.request_id == found.id for params in resolved):
            raise Refused(_GONE)
        return found

    def _reply(self, request: Message, result: Any) -> None:
        self._connection.send(id=request.id, result=result)
        with contextlib.suppress(Rejected):  # any answer shows that the reply was read before the goodbye
            self._connection.call("thread/loaded/list", limit=1)


def _answer_warning(request: RequestOpened | None) -> str:
    if request and request.plan:
        return (
            "Accepting leaves Plan mode and starts the work. "
            "Codex's own menu for this plan stays open: close it with Escape."
        )
    if request and request.blocking and not request.call:
        return "Codex does not record the answer to a form, so the receipt cannot confirm it."
    return ""


def server_controls(address: Address, via: str, session: Session) -> Mapping[Action, Control]:
    def control(
        act: Callable[[_LoadedThread, Order], Sequence[Event] | None],
        warning: str = "",
        takes_message: bool = False,
    ) -> Control:
        def send(order: Order, session: Session) -> Sequence[Event] | None:
            try:
                with connect(address) as connection:
                    thread = _LoadedThread(connection, session)
                    thread.check_turn(order)
                    return act(thread, order)
            except Rejected as error:
                raise Refused(f"Codex said: {error}") from error

        return Control(via, send, warning, takes_message=takes_message, any_request=True)

    lost = " A queued steer is lost." if any(steer.status == "queued" for steer in session.steers) else ""
    interrupts = f"This also interrupts the running turn. {_STOPS_WORK}{lost}"
    waits = "It is delivered once the present call or model request ends."
    return {
        "cancel": control(_LoadedThread.cancel, f"{_STOPS_WORK}{lost}"),
        "compact": control(_LoadedThread.compact, interrupts if session.turn else ""),
        "steer": control(_LoadedThread.steer, waits if session.turn else "This starts a new turn."),
        "approve": control(_LoadedThread.decide),
        "deny": control(_LoadedThread.decide, "The turn goes on without it.", takes_message=True),
        "answer": control(_LoadedThread.answer, _answer_warning(session.pending)),
    }
