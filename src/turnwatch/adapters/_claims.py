"""One run at a time in a conversation, across processes too: two programs may well both call theirs "1"."""

import fcntl
import os
from pathlib import Path

from turnwatch.channels import locks
from turnwatch.emit._values import contained
from turnwatch.emit._writer import session_path
from turnwatch.paths import make_private


class Claim:
    """A lock on a session's file, held while one of its runs is running."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path, self._lock, self._owner = path, lock, os.getpid()

    @classmethod
    def of(cls, runtime: str, conversation: str) -> "Claim | None":
        """None if another run holds it, or if that cannot be known."""
        with contained("claiming a conversation"):
            path = session_path(runtime, conversation)
            make_private(path.parent)
            lock, taken = locks.open_lock(path), False
            try:
                taken = locks.take(lock)
            finally:
                if not taken:
                    os.close(lock)
            return cls(path, lock) if taken else None
        return None

    def release(self) -> None:
        with contained("releasing a conversation"):
            if os.getpid() == self._owner:
                fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child's copy would keep it locked
            os.close(self._lock)
