"""The repository and branch of each local session's folder, read in the background."""

import logging
import threading
import time
from collections.abc import Iterable
from math import inf

from turnwatch.channels.git import Checkout, checkout_of
from turnwatch.core.secrets import mask

REREAD = 5.0  # seconds
REREAD_PER_FOLDER = 0.02  # with hundreds of folders, each is read less often
PATIENCE = 1.0  # after which a folder is taken to hang, as on a lost network mount


class Checkouts:
    """Reads git's files on threads of its own. `refresh` and `take_news` are for one thread, the rest for any."""

    def __init__(self) -> None:
        self._known: dict[str, Checkout | None] = {}
        self._reading: set[str] = set()
        self._news = threading.Event()
        self._reader: threading.Thread | None = None
        self._began = self._read_all = -inf

    def of(self, folder: str) -> Checkout | None:
        return self._known.get(folder)

    def refresh(self, folders: set[str]) -> None:
        """Starts reading those that are new or due, and never waits."""
        now = time.monotonic()
        if self._reader and self._reader.is_alive() and now - self._began < PATIENCE:
            return
        known = set(self._known)
        due = folders - known
        if now - self._read_all >= max(REREAD, len(folders) * REREAD_PER_FOLDER):
            self._read_all, due = now, folders
            for folder in known - folders:
                del self._known[folder]
        if due := due - self._reading:
            reader = threading.Thread(target=self._read, args=(due,), name="checkouts", daemon=True)
            reader.start()
            self._reader, self._began = reader, now

    def wait(self) -> bool:
        """Until the reading is done or seems to hang. True if there is news to take."""
        if reader := self._reader:
            reader.join(max(self._began + PATIENCE - time.monotonic(), 0))
        return self._news.is_set()

    def take_news(self) -> bool:
        """Whether anything has changed since the last call."""
        if news := self._news.is_set():
            self._news.clear()
        return news

    def _read(self, folders: Iterable[str]) -> None:
        for folder in folders:
            self._reading.add(folder)
            try:
                found = checkout_of(folder)
            except OSError:  # such as another user's repository: the session is whole without it
                logging.getLogger(__name__).debug("reading git's files for %s", folder, exc_info=True)
                found = None
            found = found and Checkout(mask(found.repository), mask(found.branch))
            before, self._known[folder] = self._known.get(folder), found
            if found != before:
                self._news.set()
            self._reading.discard(folder)
