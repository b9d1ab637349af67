"""The state of a run's sessions, for checking orders and for recording how the run ended."""

import threading
from collections.abc import Iterator, Sequence

from turnwatch.core import events as ev
from turnwatch.core.actions import ACTIONS, REQUEST_ACTIONS, Order
from turnwatch.core.fold import Fold
from turnwatch.core.limits import MOST_OPEN
from turnwatch.core.view import SessionKey, View
from turnwatch.protocol.messages import DENY_MESSAGE, Message, check_binding
from turnwatch.runtimes.api import Format, Refused
from turnwatch.wrap.child import Exit


class RunSessions:
    """Folds a run's events. `order_for` may be called from any thread, and the rest from one."""

    def __init__(self, format: Format, actions: Sequence[str]) -> None:
        """`actions` are as in the header."""
        self._format, self._actions = format, actions
        self._folds: dict[str, Fold] = {}
        self._lock = threading.Lock()

    def follow(self, event: ev.Event) -> None:
        if isinstance(event, ev.UnknownRecord):
            return  # it names no session
        with self._lock:
            if event.session not in self._folds:
                if len(self._folds) >= MOST_OPEN:
                    self._forget_one()
                own_id = event.id if isinstance(event, ev.SessionInfo) else ""
                key = SessionKey("", self._format.runtime, own_id or event.session)
                self._folds[event.session] = Fold(View(key, self._format.role))
            fold = self._folds[event.session]
            fold.apply(event)
            fold.forget_rows()

    def _forget_one(self) -> None:
        views = {name: fold.view for name, fold in self._folds.items()}
        del self._folds[min(views, key=lambda n: (not (views[n].parent or views[n].ended), views[n].updated))]

    def order_for(self, message: Message) -> Order:
        """Raises `Refused` unless the run is still where the operator saw it."""
        action = next((a for a in ACTIONS if a == message.action and a in self._actions), None)
        with self._lock:
            view = next((f.view for f in self._folds.values() if f.view.key.id == message.session), None)
            if view is None or view.ended:
                raise Refused("this run is not in that session")
            if action is None or (view.parent and action not in REQUEST_ACTIONS):
                raise Refused("the agent does not take that action")
            if action == "deny" and message.text and DENY_MESSAGE not in self._actions:
                raise Refused("the agent takes no message with a denial")
            check_binding(message, view.open_turn.id if view.open_turn else None, view.requests)
        return Order(action, view.key, message.text, message.turn, message.request, answers=message.answers)

    def closing(self, end: Exit) -> list[ev.Event]:
        return [event for name, fold in self._folds.items() for event in _closing(name, fold.view, end)]


def _closing(session: str, view: View, end: Exit) -> Iterator[ev.Event]:
    """Some agents exit without ending their turn. Only if the exit explains nothing is it left abandoned."""
    if view.ended:
        return
    if view.open_turn and end.asked_to_stop:
        yield ev.TurnEnded(session, outcome="cancelled", tentative=True)  # its turn may run on in a server
    elif view.open_turn and end.status > 0:
        if view.failure is None:
            yield ev.Failure(session, message=f"The agent exited with status {end.status}", fatal=True)
        yield ev.TurnEnded(session, outcome="failed")
    yield ev.SessionEnded(session)
