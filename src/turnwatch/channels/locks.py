"""Locks between monitors. The system frees one when its holder dies."""

import fcntl
import os
from pathlib import Path


def open_lock(path: Path) -> int:
    """Closing the descriptor frees the lock."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def take(lock: int, wait: bool = False) -> bool:
    """False if another holds it."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
