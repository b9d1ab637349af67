"""Keeping one file watch on a set of paths that come, go and are replaced."""

import os
from collections.abc import Callable, Iterable

from turnwatch.channels.watch import Watch


class Watching:
    def __init__(self, changed: Callable[[Iterable[str]], None]) -> None:
        self.trouble: str | None = None  # why files must be polled instead
        self._changed = changed
        self._watch: Watch | None = None
        self._watched: set[tuple[str, int]] = set()

    def notice_failure(self) -> None:
        if self._watch and (problem := self._watch.problem):
            self._watch = None
            if isinstance(problem, FileNotFoundError):  # a path went while the watch was starting
                self.trouble, self._watched = None, set()
            else:  # not tried again until the paths change
                self.trouble = str(problem)

    def cover(self, paths: Iterable[str]) -> bool:
        """True if a folder is newly watched, and so may hold files that came before the watch was up."""
        present = set()
        for path in paths:
            try:
                present.add((path, os.stat(path).st_ino))
            except OSError:
                continue  # not there yet; the next call looks again
        if present == self._watched:
            return False
        old, new = self._watch, present - self._watched
        self._watch = Watch((path for path, _ in present), self._changed) if present else None
        self._watched, self.trouble = present, None
        if old:
            old.stop()
        return any(os.path.isdir(path) for path, _ in new)

    def stop(self) -> None:
        if self._watch:
            self._watch.stop()
