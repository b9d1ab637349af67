"""Both ends of an agent's action socket."""

import contextlib
import logging
import os
import socket
import stat
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from turnwatch.channels.sockets import LONGEST_PATH, connect_unix
from turnwatch.paths import make_private, state_folder
from turnwatch.protocol.messages import Message, Refused

ANSWER_WITHIN = 5.0
LONGEST_MESSAGE = 4 << 20


class Listener:
    """The agent's end. Any thread may close it.

    `take` is called on a new thread for each message. It must return at once, or raise `Refused`.
    What it returns is a note for the receipt.
    """

    def __init__(self, take: Callable[[Message], str | None], log: logging.Logger) -> None:
        self._take, self._log = take, log
        self._closed = threading.Event()
        self._owner = os.getpid()
        self._own_folder: str | None = None
        name = f"{os.getpid()}-{os.urandom(4).hex()}"
        path = state_folder() / "sockets" / name
        if len(os.fsencode(path)) > LONGEST_PATH:
            self._own_folder = tempfile.mkdtemp(prefix="turnwatch-", dir="/tmp")
            path = Path(self._own_folder, name)
        make_private(path.parent).chmod(0o700)
        self.path = str(path)
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.settimeout(None)  # the program may have set a default
            self._socket.bind(self.path)
            path.chmod(0o600)
            self._socket.listen()
            threading.Thread(target=self._accept, name="turnwatch listener", daemon=True).start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """In a forked child, this leaves the parent's socket working."""
        if os.getpid() == self._owner:
            self._closed.set()
            # A connection wakes `accept` on any system. On Linux a shutdown does, even if the file is gone.
            with contextlib.suppress(OSError):
                connect_unix(self.path, timeout=0).close()
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
                if self._own_folder:
                    os.rmdir(self._own_folder)
        self._socket.close()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                link, _ = self._socket.accept()
                if self._closed.is_set():
                    link.close()
                    return
                threading.Thread(target=self._answer, args=(link,), daemon=True).start()
            except (OSError, RuntimeError) as error:  # closed, or out of descriptors or threads
                if not self._closed.wait(1):
                    self._log.warning("cannot take an action: %s", error)

    def _answer(self, link: socket.socket) -> None:
        try:
            link.settimeout(ANSWER_WITHIN)
            with link, link.makefile("rb") as lines:
                answer = self._answer_to(lines.readline(LONGEST_MESSAGE))
                link.sendall(msgspec.json.encode(answer) + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError as error:
            self._log.info("the monitor hung up: %s", error)

    def _answer_to(self, line: bytes) -> "_Answer":
        try:
            message = msgspec.json.decode(line, type=Message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _Answer(False, f"that is no action: {error}")
        try:
            return _Answer(True, note=self._take(message) or "")
        except Refused as refusal:
            return _Answer(False, str(refusal))
        except Exception as error:  # noqa: BLE001 (it is logged)
            self._log.warning("an action failed", exc_info=True)
            return _Answer(False, f"the agent failed to take it: {error!r}")


class _Answer(msgspec.Struct, omit_defaults=True):
    ok: bool
    reason: str = "the agent gave no reason"
    note: str | None = ""


def is_own_socket(path: str) -> bool:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return False
    return stat.S_ISSOCK(found.st_mode) and found.st_uid == os.getuid()


def send_message(path: str, message: Message) -> str:
    """Returns the agent's note for the receipt. Raises `Refused` if the agent is not listening, or says no."""
    try:
        link = connect_unix(path, ANSWER_WITHIN)
    except OSError as error:
        raise Refused(f"the agent is not listening: {error}") from error
    with link:
        link.sendall(message.as_line())
        with link.makefile("rb") as lines:
            line = lines.readline(1 << 16)
    if not line:
        raise ConnectionError("the agent closed the connection without an answer")
    answer = msgspec.json.decode(line, type=_Answer)
    if not answer.ok:
        raise Refused(answer.reason)
    return answer.note or ""
