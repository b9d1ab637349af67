"""Waking up when files change. A change is only a hint: signatures and a slow poll decide what is read."""

import contextlib
import os
import stat
import threading
from collections.abc import Callable, Iterable
from functools import partial

from turnwatch.channels.watchdog import Pending, Watchdog


class Watch:
    """Watches these files and folders until stopped, or until it fails and sets `problem`."""

    def __init__(self, paths: Iterable[str], changed: Callable[[Iterable[str]], None]) -> None:
        self.problem: OSError | RuntimeError | None = None
        self._paths = list(paths)
        self._changed = changed
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watch", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        import watchfiles

        try:
            for changes in watchfiles.watch(
                *self._paths,
                watch_filter=None,  # the default drops paths through .git, node_modules and the like
                force_polling=False,  # or on WSL it walks every tree three times a second
                step=25,  # ms. It reports one or two steps after a change
                debounce=1,
                stop_event=self._stop,
                ignore_permission_denied=True,
                raise_interrupt=False,
            ):
                self._changed(path for _, path in changes)
        except (OSError, RuntimeError) as error:
            self.problem = error
            self._changed(())

    def stop(self) -> None:
        # The interpreter aborts if it exits while the thread is inside the watcher's native code.
        self._stop.set()
        self._thread.join()


class PathWatcher:
    """Keeps one `Watch` on a set of paths that come, go and are replaced. For one thread at a time."""

    def __init__(self, changed: Callable[[Iterable[str]], None], watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self.trouble: str | None = None  # why files must be polled instead
        self._changed = changed
        self._watch: Watch | None = None
        self._watched: set[tuple[str, int, bool]] = set()  # each with its inode, and whether it is a folder

    def notice_failure(self) -> None:
        if self._watch and (problem := self._watch.problem):
            self._watch = None
            if isinstance(problem, FileNotFoundError):  # a path went while the watch was starting
                self.trouble, self._watched = None, set()
            else:  # not tried again until the paths change
                self.trouble = str(problem)

    def cover(self, paths: Iterable[str], hanging: Iterable[str]) -> bool:
        """True if a folder is newly watched, and so may hold files that came before the watch was up.

        `hanging`: paths that cannot be listed. A new watch would walk into them while it holds the interpreter.
        """
        present = set()
        for path in paths:
            try:
                found = self._watchdog.call_here(path, "watching it", partial(os.stat, path), keep=False)
                present.add((path, found.st_ino, stat.S_ISDIR(found.st_mode)))
            except OSError:
                continue  # not there yet; the next call looks again
            except Pending:
                present.update(known for known in self._watched if known[0] == path)
        if present == self._watched:
            return False
        if any(f"{below}/".startswith(f"{path}/") for below in hanging for path, *_ in present):
            self.trouble = "a folder does not answer"
            return False
        old, new = self._watch, present - self._watched
        self._watch = Watch((path for path, *_ in present), self._changed) if present else None
        self._watched, self.trouble = present, None
        if old:
            with contextlib.suppress(Pending):
                self._watchdog.call(f"file watch {id(old):x}", "stopping it", old.stop, keep=False)
        return any(is_folder for *_, is_folder in new)

    def stop(self) -> None:
        if self._watch:
            self._watch.stop()
