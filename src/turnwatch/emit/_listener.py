"""One action socket for all the sessions of a process, so that their number costs no descriptors or threads."""

import threading
from collections.abc import Callable
from pathlib import Path

from turnwatch.emit._values import log
from turnwatch.paths import state_folder
from turnwatch.protocol.control import Listener
from turnwatch.protocol.messages import Message, Refused

Take = Callable[[Message], str]


class SharedListener:
    """Passes each action to the session that it names. Any thread may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: list[tuple[str, Take]] = []
        self._listener = Listener(self._take, log)
        self.path = self._listener.path

    @classmethod
    def join(cls, session: str, take: Take) -> "SharedListener":
        folder = state_folder()
        with _lock:
            shared = _by_state_folder[folder] = _by_state_folder.get(folder) or cls(folder)
            shared._sessions.append((session, take))
        return shared

    def leave(self, session: str, take: Take) -> None:
        """The last session to leave closes the socket."""
        with _lock:
            self._sessions.remove((session, take))
            if not self._sessions:
                del _by_state_folder[self._folder]
                self._listener.close()

    def _take(self, message: Message) -> str:
        with _lock:
            named = [take for session, take in self._sessions if message.session in (None, session)]
        if not named:
            raise Refused("that is another session's socket")
        if message.session is None and len(named) > 1:
            raise Refused("name the session: this socket serves several")
        return named[-1](message)  # of two with one id, the later has taken the file over


_by_state_folder: dict[Path, SharedListener] = {}
_lock = threading.RLock()


def unlock_after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _lock
    _lock = threading.RLock()
