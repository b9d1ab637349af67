"""Telling hooks that an operator has the app open on this host, so that a wait would be seen."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from turnwatch.channels import locks
from turnwatch.paths import make_private, state_folder

log = logging.getLogger(__name__)


def _path() -> Path:
    return state_folder() / "attended.lock"


@contextlib.contextmanager
def attending(can_answer: bool = True) -> Iterator[None]:
    """Any number of apps share the lock."""
    with contextlib.ExitStack() as held:
        try:
            if can_answer:
                make_private(state_folder())
                lock = locks.open_lock(_path())
                held.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH)
        except OSError as error:  # the app warns of an unwritable state folder already
            log.debug("agents cannot be told that the app is open: %s", error)
        yield
