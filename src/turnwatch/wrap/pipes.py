"""Copying a child's standard input and output, byte for byte."""

import contextlib
import logging
import os
import select
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from typing import IO

from turnwatch.runtimes.api import Refused

CHUNK = 1 << 16
MOST_IN_A_PIPE = 1 << 20
PATIENCE = 2.0

log = logging.getLogger(__name__)


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # the launcher made it non-blocking
            select.select([], [descriptor], [])


def read_some(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, CHUNK)
        except BlockingIOError:
            select.select([descriptor], [], [])


def whole_lines(held: bytearray, data: bytes) -> bytes:
    """Adds `data` to what is held, and takes out everything up to the last newline."""
    head, newline, tail = data.rpartition(b"\n")
    lines = b""
    if newline:
        lines = bytes(held) + head + newline
        held.clear()
    held += tail
    return lines


class Input:
    """Copies the launcher's input to the child in whole lines, so that any thread can `insert` one between."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self.before_write: Callable[[bytes], None] = lambda lines: None  # called in the order of writing

    def copy(self, greeting: bytes, on_end: Callable[[], None]) -> None:
        held = bytearray()
        try:
            self._pass(greeting)
            while data := read_some(0):
                self._pass(whole_lines(held, data))
        except BrokenPipeError:
            held.clear()  # the agent has closed its input
        except OSError as error:
            log.warning("cannot read standard input: %s", error)
        on_end()
        with self._lock, contextlib.suppress(BrokenPipeError), self._pipe:
            write_all(self._pipe.fileno(), held)

    def _pass(self, lines: bytes) -> None:
        with self._lock:
            self.before_write(lines)
            write_all(self._pipe.fileno(), lines)

    def insert(self, message: bytes) -> None:
        if not self._lock.acquire(timeout=PATIENCE):
            raise Refused("the agent is not reading its input")
        try:
            if self._pipe.closed:
                raise Refused("the run's input has ended")
            if not select.select([], [self._pipe], [], PATIENCE)[1]:
                raise Refused("the agent is not reading its input")
            self.before_write(message)
            write_all(self._pipe.fileno(), message)
        except BrokenPipeError as error:
            raise Refused("the agent has closed its input") from error
        finally:
            self._lock.release()


class Outbox:
    """What is to be written to one side, in the order of `put`, which never blocks. Any thread may use it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[bytes] = deque()
        self._writing = threading.Lock()

    def put(self, data: bytes) -> None:
        if data:
            self._waiting.append(data)

    def flush(self) -> None:
        with self._writing:
            while self._waiting:
                write_all(self._descriptor, self._waiting.popleft())

    def flush_soon(self) -> None:
        """For a thread that must not wait for this side: that side may be waiting for it."""
        if self._waiting:
            threading.Thread(target=self._flush_aside, daemon=True).start()

    def _flush_aside(self) -> None:
        try:
            self.flush()
        except OSError as error:
            log.warning("cannot pass a message on: %s", error)


class Output:
    """Reads the child's output on a thread of its own. `pass_on` gets each piece, and at the end an empty one."""

    def __init__(self, pipe: IO[bytes], pass_on: Callable[[bytes], None]) -> None:
        self._pipe, self._pass_on = pipe, pass_on
        self._child_ended, self._tell_ended = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Call once the child has ended. Returns when all that it wrote is passed on."""
        os.close(self._tell_ended)
        self._thread.join()

    def _copy(self) -> None:
        # Closing the pipe tells the child that nobody reads its output, as it would be told without us.
        with self._pipe:
            try:
                at_end = self._copy_until_child_ends()
                self._pass_on(b"")
                if not at_end:  # something that the child started still has its output
                    subprocess.Popen(["cat"], stdin=self._pipe, stderr=subprocess.DEVNULL)
            except BrokenPipeError:
                return
            except OSError as error:
                log.warning("cannot pass the output on: %s", error)

    def _copy_until_child_ends(self) -> bool:
        allowance = MOST_IN_A_PIPE
        while allowance > 0:
            ready = select.select([self._pipe.fileno(), self._child_ended], [], [])[0]
            if not select.select([self._pipe], [], [], 0)[0]:
                break
            data = read_some(self._pipe.fileno())
            if not data:
                return True
            self._pass_on(data)
            if self._child_ended in ready:
                allowance -= len(data)
        return False


class OutputCopy:
    """Copies the child's output to the recorder, and to the launcher but for the lines that are withheld."""

    def __init__(self, record: Callable[[bytes], None], withhold: Callable[[bytes], bool] | None) -> None:
        self._record, self._withhold = record, withhold
        self._held = bytearray()

    def pass_on(self, data: bytes) -> None:
        if data:
            self._record(data)
        write_all(1, self._for_launcher(data) if data else self._held)

    def _for_launcher(self, data: bytes) -> bytes:
        if self._withhold is None:
            return data
        lines = whole_lines(self._held, data).split(b"\n")[:-1]
        return b"".join(line + b"\n" for line in lines if not self._is_withheld(self._withhold, line))

    @staticmethod
    def _is_withheld(withhold: Callable[[bytes], bool], line: bytes) -> bool:
        try:
            return withhold(line)
        except Exception:
            log.debug("cannot tell whom a line answers", exc_info=True)
            return False
