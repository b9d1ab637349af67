"""Answering the TUI's own dialogs with keys. The hook puts a tag into each, which tells whose it is."""

import time
from collections.abc import Callable, Collection, Mapping

from turnwatch.channels.terminal import Screen, Terminal, TerminalError
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.docker_agent import tui
from turnwatch.runtimes.docker_agent.addon.wording import TAG
from turnwatch.runtimes.keys import LONGEST_TEXT, LeftUnfinished

DRAWN_WITHIN = 3.0
BETWEEN_LOOKS = 0.05
NOT_ON_SCREEN = "its terminal does not show the dialog for this request: answer it there"
_REASON = "Why reject this tool call?"


def shown_tag(pane: Terminal, tags: Collection[str]) -> str:
    """Whichever of these is in the dialog on screen. Raises `Refused` if none is."""

    def find(screen: Screen) -> str:
        if tui.count_dialogs(screen) != 1:  # another would take the keys
            return ""
        return next((tag for tag in tags if any(f"{TAG}: {tag}" in line for line in screen.lines)), "")

    return _await(pane, find)


def answer_call(pane: Terminal, tag: str, calls: Mapping[str, str], approve: bool, message: str = "") -> None:
    """`calls`: all that wait, by their tags."""
    if len(message) > LONGEST_TEXT or not message.isprintable():
        raise Refused(f"its dialog takes one line of at most {LONGEST_TEXT} characters")
    if (shown := shown_tag(pane, calls)) != tag:
        raise Refused(f"its terminal asks about request {calls[shown]} before this one")
    _press(pane, "y" if approve else "n")
    if approve:
        return
    try:
        _await(pane, _asks_why)
        if message:
            pane.paste(message)
        _await(pane, _asks_why)
        pane.press("Enter")
    except (TerminalError, Refused) as error:
        raise LeftUnfinished(f"`n` was pressed, and its terminal may wait for a reason: {error}") from error


def _asks_why(screen: Screen) -> str:
    return next((line for line in screen.lines if _REASON in line), "")


def _await(pane: Terminal, find: Callable[[Screen], str]) -> str:
    """A dialog is drawn a moment after its hook has ended."""
    deadline = time.monotonic() + DRAWN_WITHIN
    try:
        while not (found := find(pane.capture())):
            if time.monotonic() > deadline:
                raise Refused(NOT_ON_SCREEN)
            time.sleep(BETWEEN_LOOKS)
    except TerminalError as error:
        raise Refused(str(error)) from error
    return found


def _press(pane: Terminal, key: str) -> None:
    try:
        pane.press(key)
    except TerminalError as error:
        raise Refused(str(error)) from error
