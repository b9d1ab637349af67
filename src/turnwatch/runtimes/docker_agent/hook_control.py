"""The actions that the hooks add to a running turn."""

import logging
import os
import time
from collections.abc import Sequence

import msgspec

from turnwatch.channels.terminal import Screen, Terminal
from turnwatch.channels.tmux import pane_of
from turnwatch.core.actions import Order
from turnwatch.core.events import Action, Event, RequestOpened, Steer
from turnwatch.core.session import Session, Status
from turnwatch.core.view import View
from turnwatch.paths import state_folder
from turnwatch.protocol.control import is_own_socket, send_message
from turnwatch.protocol.messages import Message
from turnwatch.runtimes.api import Control, Refused
from turnwatch.runtimes.docker_agent import dialogs, tui
from turnwatch.runtimes.docker_agent.addon import launch
from turnwatch.runtimes.docker_agent.addon.mailbox import Mailbox, mailboxes, request_name
from turnwatch.runtimes.docker_agent.addon.wording import CANCELLED
from turnwatch.runtimes.docker_agent.elicitations import ONLY_IN_AGENT
from turnwatch.runtimes.docker_agent.find import Instance
from turnwatch.runtimes.docker_agent.interrupt import interrupt
from turnwatch.runtimes.keys import Keyboard, LeftUnfinished, Reading

STANDS_STILL_AFTER = 5.0
_STANDS_STILL = "It has stopped between two steps, as it does at its iteration limit or after /pause"
_BETWEEN_STEPS = (
    "It stops before its next model call. A running call finishes first, "
    "and so do the calls that a reply under way asks for, unless they need approval."
)
_WITH_ESC = f"Esc is pressed if its screen allows. Otherwise: {_BETWEEN_STEPS}"
_QUEUED = "A message queued in its terminal may start the next turn."
_STEER = (
    "It is read before this session's next model call, so a running call holds it back. "
    "It lasts for this turn: the agent does not store it."
)
_IN_ITS_DIALOG = (
    "its own dialog has the request: answer it there. To answer the next from here, run the agent in tmux "
    "or with `--listen 127.0.0.1:0`, or keep the app open (`tail` is not enough) and its terminal untouched"
)
_OVER = "that turn is over"


class HookedTurn(msgspec.Struct, frozen=True):
    """A turn whose hooks report, and the controls built on them. Any thread may call it."""

    pid: int
    instance: Instance | None  # if it is known to be Docker Agent: no other process gets keys
    box: Mailbox

    @classmethod
    def of(cls, pid: int, instance: Instance | None, view: View) -> "HookedTurn | None":
        """`view` is that of the process's hook log."""
        if (turn := view.open_turn) is None:
            return None
        boxes = mailboxes(str(state_folder()), pid, view.key.id)
        return next((cls(pid, instance, box) for box in boxes if box.turn == turn.id), None)

    def status(self, session: Session) -> Status:
        """No hook may run when it asks for more iterations, so only its standing still shows that."""
        since = float(self.box.get("between-steps").get("since", "inf"))
        if time.time() - since < STANDS_STILL_AFTER:
            return Status(alive=True)
        name, detail = f"stopped-{since * 1000:.0f}", f"{ONLY_IN_AGENT.capitalize()}."
        asked = RequestOpened(session.id, since, name, _STANDS_STILL, "question", detail=detail)
        return Status(True, "waiting", since, asked)

    def steer(self) -> dict[Action, Control]:
        return {"steer": Control("hook", self._steer, _STEER)}

    def answers(self) -> dict[Action, Control]:
        if pane := self._dialog_pane():
            decide = Control(f"keys to {pane.name}", self._press, takes_message=True, any_request=True)
        elif self._route() == launch.HELD:
            decide = Control("permission hook", self._release, takes_message=True, any_request=True)
        else:
            return {}
        return {"approve": decide, "deny": decide}

    def cancel(self) -> dict[Action, Control]:
        if pane := self._pane():
            via, warning = f"hook, and keys to {pane.name}", _WITH_ESC
        else:
            via, warning = "hook, once a running call has finished", _BETWEEN_STEPS
        return {"cancel": Control(via, self._cancel, f"{warning} {_QUEUED}")}

    def _route(self) -> str:
        return self.box.get("about").get("route", "")

    def _pane(self) -> Terminal | None:
        return pane_of(self.instance.process) if self.instance else None

    def _dialog_pane(self) -> Terminal | None:
        return self._pane() if self._route() == launch.KEYS else None

    def _put(self, name: str, **fields: str) -> None:
        try:
            self.box.put(name, **fields)
        except FileNotFoundError:
            raise Refused(_OVER) from None

    def _in_dialogs(self) -> dict[str, str]:
        """The calls of this turn, its root's and their sub-sessions' that wait for a dialog, by tag."""
        root, found = self.box.root.path, {}
        for box in mailboxes(str(state_folder()), self.pid):
            for asked in map(box.get, box.names("asked-")) if box.root.path == root else ():
                if asked and not os.path.exists(box.socket(asked["call"])):
                    found[asked["tag"]] = asked["call"]
        return found

    def _steer(self, order: Order, session: Session) -> Sequence[Event]:
        queued = Steer(session.id, time.time(), order.text, "queued")
        self._put(f"steer-{time.time_ns()}", text=order.text)
        return [queued]

    def _release(self, order: Order, session: Session) -> None:
        path = self.box.socket(order.request or "")
        if not is_own_socket(path):
            raise Refused(_IN_ITS_DIALOG)
        send_message(path, Message(order.action, session.id, None, order.request, order.text))

    def _press(self, order: Order, session: Session) -> None:
        pane, tag = self._dialog_pane(), self.box.get(request_name(order.request or "")).get("tag")
        if not (pane and tag):
            raise Refused("that request is not waiting")
        dialogs.answer_call(pane, tag, self._in_dialogs(), order.action == "approve", order.text)

    def _cancel(self, order: Order, session: Session) -> None:
        waiting, pane = self._in_dialogs(), self._dialog_pane()
        if (waiting and not pane) or any(r.kind == "question" or not r.call for r in session.requests):
            raise Refused("a dialog waits in its terminal, and no hook runs meanwhile: answer it there first")
        if pane and waiting:
            dialogs.shown_tag(pane, waiting)
        # From here on the hook denies what would ask, so no further dialog can open and take the `y` after Esc.
        self._put("cancel", turn=self.box.turn)
        waiting = self._in_dialogs()
        try:
            if not waiting:
                self._press_escape(order, session)
            elif pane:
                self._reject(pane, waiting)
        except (Refused, LeftUnfinished) as error:  # the hook has the order all the same
            logging.getLogger(__name__).debug("no keys for the cancel: %s", error)

    def _reject(self, pane: Terminal, waiting: dict[str, str]) -> None:
        while waiting:
            tag = dialogs.shown_tag(pane, waiting)
            dialogs.answer_call(pane, tag, waiting, approve=False, message=CANCELLED)
            del waiting[tag]

    def _press_escape(self, order: Order, session: Session) -> None:
        def read(screen: Screen) -> Reading:
            if not os.path.isdir(self.box.path):  # or Esc would reach a queued message's turn
                raise Refused(_OVER)
            return tui.read(screen)

        if self.instance and (keyboard := Keyboard.of(self.instance.process, read)):
            interrupt(keyboard, self.instance.config_folder, order, session)
