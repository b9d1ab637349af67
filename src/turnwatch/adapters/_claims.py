"""One run at a time in a conversation, across processes too: two programs may well both call theirs "1"."""

import fcntl
import os
from pathlib import Path

from turnwatch.channels import locks
from turnwatch.emit._values import contained
from turnwatch.emit._writer import session_path
from turnwatch.paths import make_private

MOST_LOCKS = 64  # each costs the application a descriptor, so further claims hold only within this process

_held: dict[Path, "Claim"] = {}
os.register_at_fork(after_in_child=_held.clear)


class Claim:
    """A hold on a session's file, while one of its runs is running. Any thread may use it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None

    @classmethod
    def of(cls, runtime: str, conversation: str) -> "Claim | None":
        """None if another run holds it."""
        with contained("claiming a conversation"):
            claim = cls(session_path(runtime, conversation))
            if _held.setdefault(claim.path, claim) is claim:
                if len(_held) > MOST_LOCKS or claim._is_free_elsewhere():
                    return claim
                claim.release()
        return None

    def _is_free_elsewhere(self) -> bool:
        with contained("locking a conversation"):
            make_private(self.path.parent)
            self._lock = locks.open_lock(self.path)
            return locks.take(self._lock)
        return True

    def release(self) -> None:
        if _held.get(self.path) is not self:  # in a forked child, where unlocking would free the parent's
            return
        if self._lock is not None:
            with contained("unlocking a conversation"):
                fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child's copy would keep it locked
                os.close(self._lock)
        del _held[self.path]
