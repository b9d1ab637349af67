"""Controlling Copilot by keys in its tmux pane."""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from turnwatch.channels.processes import ProcessId
from turnwatch.channels.terminal import Screen, TerminalError
from turnwatch.core.actions import Order
from turnwatch.core.events import Action, Event, RequestOpened, TurnEnded
from turnwatch.core.session import BUSY, Session
from turnwatch.runtimes.api import Control, Refused
from turnwatch.runtimes.copilot_cli import screen as shown
from turnwatch.runtimes.copilot_cli.owners import open_sessions
from turnwatch.runtimes.copilot_cli.places import EVENTS
from turnwatch.runtimes.keys import ECHO_WITHIN, LONGEST_TEXT, Keyboard, LeftUnfinished, Reading

T = TypeVar("T")
NO_REASON = "The operator denied this."  # with no message, a denial would end the turn
IN_BACKGROUND = "its terminal shows another session, which keys would reach"
_CANCEL = (
    "Pending steers are dropped, and sub-agents go on if any is in the background. "
    "Before the model's first reply, the prompt goes back into the input box."
)
_DENY = "The model is told and goes on, unless the dialog has a plain No, which ends the turn."
_COMMAND_WORDS = ("exit", "quit", "help")  # which need no slash
_ESCAPE_ROUNDS = 3
_SETTLES_WITHIN = 3.0
_OPENS_A_LIST = re.compile(r"(^|\s)[@#/]\S*$|\\$")


def _wait(found: Callable[[], T | None], seconds: float) -> T | None:
    deadline = time.monotonic() + seconds
    while not (result := found()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


class Keys:
    """The key controls of the session that a terminal shows."""

    def __init__(self, keyboard: Keyboard, process: ProcessId, folder: Path) -> None:
        self._keyboard = replace(keyboard, read=self._read)
        self._pane, self._process, self._folder = keyboard.pane, process, folder

    @classmethod
    def of(cls, process: ProcessId, folder: Path) -> "Keys | None":
        keyboard = Keyboard.of(process, shown.read_screen)
        return cls(keyboard, process, folder) if keyboard else None

    def for_session(self, awaits_every_sub_agent: bool) -> dict[Action, Control]:
        """Escape can stop only all sub-agents, so it does so only if the turn waits for each that works."""
        prompt = self._once_drawn(self._keyboard.prompt(reserved="/!$&?"))

        def steer(order: Order, session: Session) -> None:
            if _OPENS_A_LIST.search(order.text.strip()):
                raise Refused(
                    "after a last word with @, # or / in front or \\ behind, Enter would not send it"
                )
            if order.text.strip().lower() in _COMMAND_WORDS:
                raise Refused("Copilot would take that word alone for a command")
            prompt.send(order, session)

        controls: dict[Action, Control] = {"steer": replace(prompt, send=steer)}
        if (self._folder / EVENTS).exists():  # it appears at the first prompt
            cancel = partial(self._cancel, awaits_every_sub_agent)
            controls["cancel"] = replace(self._keyboard.cancel("Escape", warning=_CANCEL), send=cancel)
            controls["compact"] = self._once_drawn(self._keyboard.command("/compact"))
        return controls

    def for_approval(self, waiting: Sequence[RequestOpened]) -> dict[Action, Control]:
        """`waiting`: the requests of the session and its sub-agents, which Copilot shows in an order of its own."""

        def answer(order: Order, session: Session) -> None:
            _wait(lambda: _shows_request(waiting, self._look(), session), _SETTLES_WITHIN)
            if (dialog := shown.dialog(self._look())) and (others := _others(waiting, dialog, session)):
                if session.pending and dialog.is_for(session.pending):
                    raise Refused("the dialog could also be that of another request: answer it there")
                raise Refused(f"Copilot asks about request {others[0].request} first: answer that one")
            if order.action == "deny":
                self._deny(partial(_shows_request, waiting), order, session)
            else:
                approve.send(order, session)

        approve = self._keyboard.answer("1", partial(_shows_request, waiting))
        control = replace(approve, send=answer, any_request=True)
        return {"approve": control, "deny": replace(control, warning=_DENY, takes_message=True)}

    def _once_drawn(self, control: Control) -> Control:
        """The screen follows the record by a moment, and at the start shows that it is loading."""

        def send(order: Order, session: Session) -> None:
            if session.state not in BUSY:
                _wait(lambda: self._read(self._look()).state == "idle", _SETTLES_WITHIN)
            control.send(order, session)

        return replace(control, send=send)

    def _read(self, screen: Screen) -> Reading:
        if open_sessions(self._process).foreground != self._folder.name:
            raise Refused(IN_BACKGROUND)
        return shown.read_screen(screen)

    def _look(self) -> Screen:
        try:
            return self._pane.capture()
        except TerminalError as error:
            raise Refused(str(error)) from error

    def _cancel(self, stops_sub_agents: bool, order: Order, session: Session) -> Sequence[Event]:
        """One Escape in a permission dialog, and else two within half a second. One alone does nothing."""
        before, footer = self._stamp(), self._footer()
        if shown.BACKGROUND in footer:
            raise Refused("only background work is running, and Escape would stop all of it")
        self._keyboard.cancel("Escape", in_dialog=True).send(order, session)
        if not footer and not (session.pending and session.pending.kind == "question"):
            return ()
        try:
            if not footer:  # that only dismissed the question, and the model is asked again
                _wait(self._footer, _SETTLES_WITHIN)
                time.sleep(self._keyboard.pause)
                if self._read(self._look()).state != "busy" or shown.BACKGROUND in self._footer():
                    return ()
                before = self._stamp()
                self._pane.press("Escape")
            self._escape_again(before, lambda now: bool(now) and shown.BACKGROUND not in now)
            # The sub-agents that it waited for work on, until Escape is pressed twice more.
            if stops_sub_agents and _wait(lambda: shown.STOP_AGENTS in self._footer(), _SETTLES_WITHIN):
                before = self._stamp()
                self._pane.press("Escape")
                self._escape_again(before, lambda now: shown.STOP_AGENTS in now)
        except (TerminalError, Refused) as error:
            raise LeftUnfinished(f"Escape was pressed, but not often enough: {error}") from error
        return self._taken_back(session) if "edit prompt" in footer else ()

    def _escape_again(self, before: tuple[int, int], is_same_work: Callable[[str], bool]) -> None:
        def awaits_second() -> bool:
            footer = self._footer()
            return "esc again to" in footer and is_same_work(footer)

        for attempt in range(_ESCAPE_ROUNDS):
            if attempt:  # the half second was missed, and nothing has been recorded since
                if self._read(self._look()).state != "busy" or not is_same_work(self._footer()):
                    return
                self._pane.press("Escape")
            if _wait(awaits_second, 1.0):
                self._pane.press("Escape")
            if _wait(lambda: self._stamp() != before, _SETTLES_WITHIN):
                return

    def _footer(self) -> str:
        """Empty if no input box is showing."""
        screen = self._look()
        self._read(screen)
        box = shown.input_box(screen)
        return box.footer if box else ""

    def _stamp(self) -> tuple[int, int]:
        found = (self._folder / EVENTS).stat()
        return found.st_size, found.st_mtime_ns

    def _taken_back(self, session: Session) -> Sequence[Event]:
        """Copilot removes a turn that had no reply yet from its file, so the cancel's only record is that gap."""
        turn = session.turn or ""
        mark, events = f'"id":"{turn}"'.encode(), self._folder / EVENTS
        is_in_record = any(
            s.view.role == "record" and s.view.turn and s.view.turn.id == turn for s in session.sightings
        )
        if turn and is_in_record and _wait(lambda: mark not in events.read_bytes(), _SETTLES_WITHIN):
            return [TurnEnded(session.id, outcome="cancelled", turn=turn)]
        return ()

    def _deny(self, shows: Callable[[Screen, Session], bool], order: Order, session: Session) -> None:
        """Escape would cancel the request, which is no denial."""
        message = " ".join(order.text.split())
        if len(message) > LONGEST_TEXT or not message.isprintable():
            raise Refused(f"at most {LONGEST_TEXT} printable characters can be typed")
        screen = self._look()
        no = _option_no(screen) if shows(screen, session) else None
        if no is None:
            raise Refused("the pane does not show the dialog for this request: answer it there")
        if message and not no.takes_message:
            raise Refused("this dialog takes no message: deny without one")
        self._keyboard.answer(no.key, shows).send(order, session)
        if no.takes_message:
            try:
                self._tell(message or NO_REASON, no, session)
            except (TerminalError, Refused) as error:
                raise LeftUnfinished(f"No was chosen in the dialog, but not sent: {error}") from error

    def _tell(self, message: str, no: shown.Option, session: Session) -> None:
        def holds(text: str) -> bool:
            screen = self._pane.capture()
            dialog = shown.dialog(screen) if self._read(screen).state == "dialog" else None
            if not (dialog and session.pending and dialog.is_for(session.pending)):
                return False
            last = dialog.options[-1]
            return last.is_selected and shown.unspaced(last.message) == shown.unspaced(text)

        if not _wait(lambda: holds(no.message), ECHO_WITHIN):
            raise Refused("the dialog did not ask for a message")
        self._pane.paste(message)
        time.sleep(self._keyboard.pause)
        if not _wait(lambda: holds(message), ECHO_WITHIN):
            raise Refused("the dialog does not hold exactly that message")
        self._pane.press("Enter")


def _others(waiting: Sequence[RequestOpened], dialog: shown.Dialog, session: Session) -> list[RequestOpened]:
    """The requests that the dialog could be for, but for the one to be answered."""
    own = session.pending.request if session.pending else None
    return [other for other in waiting if other.request != own and dialog.is_for(other)]


def _shows_request(waiting: Sequence[RequestOpened], screen: Screen, session: Session) -> bool:
    dialog, request = shown.dialog(screen), session.pending
    if dialog is None or request is None or dialog.options[0].label != "Yes":
        return False
    is_typing = any(option.is_selected and option.takes_message for option in dialog.options)
    # Else the digit would go into the user's message.
    return not is_typing and dialog.is_for(request) and not _others(waiting, dialog, session)


def _option_no(screen: Screen) -> shown.Option | None:
    dialog = shown.dialog(screen)
    last = dialog.options[-1] if dialog else None
    return last if last and last.label.startswith(("No, and tell", "No (Esc)")) else None
