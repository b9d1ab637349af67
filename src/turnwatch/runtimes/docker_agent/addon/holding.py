"""Holding an approval for the operator, where nothing could answer the agent's own dialog from outside.

That dialog opens only once the hook has ended, so the hold ends at the first sign of somebody at the terminal.
"""

import os
import socket
import time
from typing import Any

from turnwatch.runtimes import hook_sockets
from turnwatch.runtimes.docker_agent.addon.mailbox import Mailbox
from turnwatch.runtimes.hook_files import is_attended

LONGEST = 3600
LONGEST_IF_IN_USE = 10  # somebody may be waiting for the dialog, or there is no terminal to tell
IN_USE_FOR = 60  # seconds after its last input
LOOK_EVERY = 0.05
_COARSENESS = 16  # Linux notes a terminal's input only if the last note is 8 seconds old


class Hold:
    """One call's. It listens from the start, so that an answer can follow the request's record at once."""

    def __init__(self, state: str, box: Mailbox, call: str, terminal: str | None) -> None:
        self._state, self._box, self._call, self._terminal = state, box, call, terminal
        idle = _watch_for_input(terminal) if terminal else 0
        self._input_before = self._last_input()
        self._ends = time.monotonic() + (LONGEST_IF_IN_USE if idle < IN_USE_FOR else LONGEST)
        self._listener = hook_sockets.listen(box.socket(call))
        self._listener.settimeout(LOOK_EVERY)

    def wait(self) -> dict[str, Any] | None:
        """The operator's order, or None if the agent is to ask in its own dialog."""
        agent, order = os.getppid(), None
        try:
            while order is None and os.getppid() == agent and self._goes_on():
                order = self._take_order()
        finally:
            os.unlink(self._box.socket(self._call))
            self._listener.close()
        return order

    def _last_input(self) -> float:
        return os.stat(self._terminal).st_atime if self._terminal else 0

    def _goes_on(self) -> bool:
        return (
            self._last_input() <= self._input_before
            and time.monotonic() < self._ends
            and is_attended(self._state)
            and not self._box.is_cancelled
        )

    def _take_order(self) -> dict[str, Any] | None:
        link: socket.socket
        try:
            link, _ = self._listener.accept()
            with link:
                order = hook_sockets.read_order(link)
                fits = order.get("request") == self._call and order.get("action") in ("approve", "deny")
                hook_sockets.reply(link, "" if fits else "that request is not waiting")
        except (OSError, ValueError):
            return None  # none came, or its sender has given up on it
        return order if fits else None


def _watch_for_input(terminal: str) -> float:
    """Makes its next input move its access time. Returns the seconds since its last."""
    seen = os.stat(terminal)
    idle = time.time() - seen.st_atime
    if idle < _COARSENESS / 2:
        os.utime(terminal, (time.time() - _COARSENESS, seen.st_mtime))
    return idle
