"""A run whose output is decoded beside it, and whose actions are lines of its input."""

import contextlib
import logging
import threading
from collections.abc import Callable

from turnwatch.channels.records import split_lines
from turnwatch.core import events as ev
from turnwatch.core.actions import Order
from turnwatch.protocol.messages import DENY_MESSAGE
from turnwatch.runtimes.api import Headless, Refused
from turnwatch.runtimes.recording import StreamRecorder
from turnwatch.wrap.pipes import Input
from turnwatch.wrap.recorder import RunRecorder

log = logging.getLogger(__name__)


def _safely(look: Callable[[bytes], bool | None], line: bytes) -> bool:
    """A runtime's fault over one line must not harm the run."""
    try:
        return bool(look(line))
    except Exception:
        log.debug("cannot look at a line", exc_info=True)
        return False


class OutputRecorder(RunRecorder[bytes]):
    """Records a run from its output, and takes its orders. Any thread may call it."""

    def __init__(self, plan: Headless, pid: int, feed: Input | None) -> None:
        super().__init__(
            plan.format, pid, (*plan.messages, *[DENY_MESSAGE] * plan.takes_message) if feed else ()
        )
        self._plan, self._feed = plan, feed
        self._taking = threading.Lock()
        self._in_mid_line = False  # of the output
        self._held_replies = b""  # until that line is whole
        if feed:
            feed.before_write = self._take_replies
        self.start(self._act, {str(action): text for action, text in plan.warnings.items()})

    def take(self, data: bytes) -> None:
        """A piece of the run's output."""
        with self._taking:
            if self._held_replies and (end := data.find(b"\n") + 1):
                data, self._held_replies = data[:end] + self._held_replies + data[end:], b""
            self._in_mid_line = not data.endswith(b"\n")
            self.put(data, len(data))

    def _take_replies(self, lines: bytes) -> None:
        if self._plan.is_reply is None:
            return
        is_reply = self._plan.is_reply
        replies = b"".join(line + b"\n" for line in lines.split(b"\n")[:-1] if _safely(is_reply, line))
        with self._taking:
            if self._in_mid_line:
                self._held_replies += replies
            elif replies:
                self.put(replies, len(replies))

    def _record_all(self) -> StreamRecorder:
        file = self._open()
        for chunk in split_lines(lambda size: self._next_piece() or b""):
            if any(isinstance(e, ev.SessionEnded) for e in file.record(map(self._observed, chunk.lines))):
                self._greet_again()
        return file

    def _observed(self, line: bytes) -> bytes:
        if self._plan.observe:
            _safely(self._plan.observe, line)
        return line

    def _greet_again(self) -> None:
        if self._feed and self._plan.greeting:
            with contextlib.suppress(Refused):  # the run is over
                self._feed.insert(self._plan.greeting)

    def _act(self, order: Order) -> None:
        assert self._feed
        self._feed.insert(self._plan.messages[order.action](order))
