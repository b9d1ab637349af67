"""One thread that ends the idle sessions of a process. It runs only while a session can expire."""

import threading
import time
from collections.abc import Callable

from turnwatch.emit._values import contained

LOOK_EVERY = 0.5


class Expiry:
    """Calls each check again and again, until it is removed. Any thread may use it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """For a forked child, which has neither the thread nor the sessions."""
        self._checks: set[Callable[[], None]] = set()
        self._lock = threading.Lock()
        self._running = False

    def add(self, check: Callable[[], None]) -> None:
        with self._lock:
            self._checks.add(check)
            if not self._running:
                threading.Thread(target=self._run, name="turnwatch expiry", daemon=True).start()
                self._running = True

    def remove(self, check: Callable[[], None]) -> None:
        with self._lock:
            self._checks.discard(check)

    def _run(self) -> None:
        while True:
            time.sleep(LOOK_EVERY)
            with self._lock:
                if not (checks := list(self._checks)):
                    self._running = False
                    return
            for check in checks:
                with contained("ending an idle session"):
                    check()
