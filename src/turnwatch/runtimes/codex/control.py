"""Actions through an app-server. Each has a connection of its own, and first checks what the server sees."""

import time
from collections.abc import Callable, Mapping, Sequence

from turnwatch.core.actions import Order
from turnwatch.core.events import Action, Event, Steer
from turnwatch.core.session import Session
from turnwatch.runtimes.api import Control, Refused
from turnwatch.runtimes.codex.messages import APPROVALS, Message
from turnwatch.runtimes.codex.rpc import Address, Connection, Heard, Rejected, connect, introduce, snapshot_in

REPLAY_WITHIN = 5.0
_STOPS_COMMANDS = "The commands that the turn started are stopped; those of earlier turns go on."


class _Thread:
    """A loaded thread, as its server sees it right now."""

    def __init__(self, connection: Connection, session: Session) -> None:
        self._connection, self._session, self._id = connection, session, session.id
        self._heard: list[Message] = []
        connection.overhear = lambda heard: self._heard.append(heard.message)
        introduce(connection)
        if self._id not in connection.listing("thread/loaded/list"):
            raise Refused("its app-server no longer runs this thread")
        turns = snapshot_in(connection.subscribe(self._id)).turns
        self._turn = turns[-1] if turns and turns[-1].status == "inProgress" else None

    def check_turn(self, order: Order) -> None:
        seen = (self._session.turn or "") if order.turn is None else order.turn
        if self._turn is None and seen:
            raise Refused("the turn has already ended")
        if self._turn and self._turn.id != seen:
            raise Refused("another turn has started since you looked")

    def _call(self, method: str, **params: object) -> Heard:
        return self._connection.call(method, threadId=self._id, **params)

    def cancel(self, order: Order) -> None:
        if self._turn is None:
            raise Refused("no turn is running")
        turn = self._turn
        self._call("turn/interrupt", turnId=turn.id)
        try:
            # An interrupt leaves commands running. One that has only just begun may be in the rollout alone.
            terminals = self._connection.listing("thread/backgroundTerminals/list", threadId=self._id)
            told = [m.params.item for m in self._heard if m.params and m.params.turn_id == turn.id]
            own = {item.id for item in (*turn.items, *told, *self._session.calls) if item}
            for terminal in terminals:
                if terminal["itemId"] in own:
                    self._call("thread/backgroundTerminals/terminate", processId=terminal["processId"])
        except Rejected as error:
            raise RuntimeError(
                f"the turn was interrupted, but its commands may still run: {error}"
            ) from error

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
        message = [{"type": "text", "text": order.text}]
        if self._turn is None:
            self._call("turn/start", input=message)
            return ()
        sent = time.time()
        self._call("turn/steer", expectedTurnId=self._turn.id, input=message)
        # The server names the turn whose queue took it, and tells nobody else until it is delivered.
        return [Steer(self._id, sent, order.text, "queued", turn=self._turn.id)]

    def answer(self, order: Order) -> None:
        pending = self._session.pending

        def is_the_request(message: Message) -> bool:
            # Ids start again from 0 when the server does, so the call must match too.
            params = message.params
            found = params and (str(message.id), params.thread_id, params.item_id)
            return message.method in APPROVALS and bool(
                pending and found == (pending.request, self._id, pending.call)
            )

        try:
            request = next(filter(is_the_request, self._heard), None)
            request = request or self._connection.wait_for(is_the_request, REPLAY_WITHIN).message
        except TimeoutError:
            raise Refused("that request is no longer waiting") from None
        self._connection.send(
            id=request.id, result={"decision": "accept" if order.action == "approve" else "decline"}
        )
        self._connection.call("thread/loaded/list", limit=1)  # so that the answer is read before the goodbye


def server_controls(address: Address, via: str, session: Session) -> Mapping[Action, Control]:
    def control(act: Callable[[_Thread, Order], Sequence[Event] | None], warning: str = "") -> Control:
        def send(order: Order, session: Session) -> Sequence[Event] | None:
            try:
                with connect(address) as connection:
                    thread = _Thread(connection, session)
                    thread.check_turn(order)
                    return act(thread, order)
            except Rejected as error:
                raise Refused(f"Codex said: {error}") from error

        return Control(via, send, warning)

    lost = " A queued steer is lost." if any(steer.status == "queued" for steer in session.steers) else ""
    interrupts = f"This also interrupts the running turn. {_STOPS_COMMANDS}{lost}"
    waits = "It is delivered once the present call or model request ends."
    return {
        "cancel": control(_Thread.cancel, f"{_STOPS_COMMANDS}{lost}"),
        "compact": control(_Thread.compact, interrupts if session.turn else ""),
        "steer": control(_Thread.steer, waits if session.turn else "This starts a new turn."),
        "approve": control(_Thread.answer),
        "deny": control(_Thread.answer, "The turn goes on without it."),
    }
