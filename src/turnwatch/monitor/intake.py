"""Getting everything that the sources hold into history, and keeping up with them."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from turnwatch.config import Sources
from turnwatch.history.sessions import Scope, any_below
from turnwatch.history.store import History
from turnwatch.history.writer import load_signatures
from turnwatch.monitor.backlog import Backlog
from turnwatch.monitor.finder import Finder, size_and_age
from turnwatch.monitor.problems import Problem
from turnwatch.monitor.reading import SAVE_EVERY, Reading, Tracked
from turnwatch.monitor.watching import Watching
from turnwatch.paths import state_folder
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Folder

HOT = 900.0  # sources that changed this lately are polled on every tick
RESCAN_EVERY = 300.0
RESCAN_UNWATCHED_EVERY = 5.0
CONNECT_WITHIN = 20.0
NOTES = "notes"  # the folder for what only an action's sender learned


class Intake:
    def __init__(self, history: History, given: Sequence[str], settings: Sources, discover: bool) -> None:
        self._history = history
        self._given = (
            [*given, *settings.extra, *(f"via:{c}" for c in settings.via)] if discover else list(given)
        )
        self._discovers = discover
        wanted = [
            r for r in registry.runtimes() if discover and settings.discover and r.name not in settings.ignore
        ]
        self.woken = threading.Event()
        self._changed: set[str] = set()
        self._changed_lock = threading.Lock()
        self.finder = Finder(wanted, state_folder() / "streams", self._wake_one)
        self.backlog = Backlog(history)
        self.reading = Reading(history, self.backlog.take)
        self._hot: set[Tracked] = set()
        self._lively: dict[Tracked, float] = {}
        self._last_change = time.monotonic()
        self._troubled: set[Tracked] = set()
        self._watching = Watching(self.wake)
        self._rescanned = time.monotonic()

    @property
    def unwatched(self) -> str | None:
        """Why files are being polled."""
        return self._watching.trouble

    @property
    def scope(self) -> Scope:
        return None if self._discovers else self.finder.tracked.keys()

    def _wake_one(self, name: str) -> None:
        self.wake((name,))

    def wake(self, names: Iterable[str]) -> None:
        """From any thread: these paths or streams may have changed."""
        with self._changed_lock:
            self._changed.update(names)
        self.woken.set()

    def open(self) -> None:
        if self._history.in_memory:
            self.finder.spools = _scratch_folder()
        for text in self._given:
            self.finder.add_given(text)

    def find(self, background: bool) -> None:
        """The first look: what is new since history was last written becomes the backlog."""
        if self._discovers:
            self.finder.add_folder(Folder(state_folder() / NOTES, "*.jsonl"))
            self.finder.discover()
        self.finder.take_new()
        known = load_signatures(self._history, {f.name: f.version for f in registry.formats().values()})
        unread = []
        recently = time.time() - HOT
        for tracked in self.finder.tracked.values():
            signature, size = size_and_age(tracked)
            stored = known.get(tracked.name)
            tracked.signature, tracked.ingest = stored if signature == stored else None, None
            if tracked.changed > recently or tracked.given:
                self._hot.add(tracked)
            if tracked.name in self.finder.feeds:
                tracked.signature = None
                self.reading.add(tracked)
            elif tracked.signature is None:
                unread.append(
                    (tracked, max(size - int(stored.partition(":")[0] or 0), 0) if stored else size)
                )
        self.backlog.add(unread, background)

    def start_over(self, background: bool) -> None:
        """History has been replaced, so everything is read again."""
        self.backlog.clear()
        self.reading.clear()
        if self._history.in_memory:
            self.finder.move_spools(_scratch_folder())
        self.find(background)

    def catch_up(self, progress: Callable[[float], None] | None, drain_pipes: bool) -> None:
        while self.backlog.behind:
            if not self.busy:
                time.sleep(0.002)
            if progress and (share := self.backlog.progress()) is not None:
                progress(share)
            self.read(SAVE_EVERY, live=False)
        began = time.monotonic()
        while True:
            feeds = self.finder.feeds.values()
            late = time.monotonic() > max([began, *(feed.last_sign for feed in feeds)]) + CONNECT_WITHIN
            awaited = [
                f for f in feeds if not f.finished and (drain_pipes if f.ends else not (f.state() or late))
            ]
            self.woken.clear()
            self.poll(self.finder.feeds)
            while self.reading:
                self.read(SAVE_EVERY, live=bool(awaited))
            if not awaited:
                break
            self.woken.wait(0.05)
        for feed in self.finder.feeds.values():
            feed.give_up_waiting(f"no answer within {CONNECT_WITHIN:g} s")

    def notice_changes(self) -> bool:
        """Queues what has changed. True if the runtimes should be asked at once."""
        self.woken.clear()
        with self._changed_lock:
            names, self._changed = self._changed, set()
        ask = False
        spools = {str(feed.reader.folder): name for name, feed in self.finder.feeds.items()}
        for name in names:
            ask = ask or any(name.startswith(folder) for folder in self.finder.wake_folders)
            if tracked := self.finder.notice(spools.get(os.path.dirname(name), name)):
                self._queue(tracked)
        if ask and self._discovers:
            self.finder.discover()
        self._queue_new()
        return ask

    def _queue(self, tracked: Tracked) -> None:
        tracked.changed = time.time()
        self._last_change = self._lively[tracked] = time.monotonic()
        self._hot.add(tracked)
        self.reading.add(tracked)

    def _queue_new(self) -> None:
        new = self.finder.take_new()
        if len(new) < 20:
            for tracked in new:
                self._queue(tracked)
        else:
            self.backlog.add([(tracked, size_and_age(tracked)[1]) for tracked in new], background=True)

    def poll(self, names: Iterable[str]) -> None:
        for name in names:
            if tracked := self.finder.tracked.get(name):
                self.reading.add(tracked)

    def poll_hot(self) -> None:
        recently, now = time.time() - HOT, time.monotonic()
        for tracked in list(self._hot):
            if tracked.changed < recently and not tracked.given and tracked.name not in self.finder.feeds:
                self._hot.remove(tracked)
                tracked.ingest = None
            elif now >= tracked.retry_at and tracked.name not in self.backlog.behind:
                self._poll(tracked)

    def changed_within(self, seconds: float) -> bool:
        return time.monotonic() - self._last_change < seconds

    def poll_lively(self, within: float) -> bool:
        """True if there is now something to read."""
        since = time.monotonic() - within
        self._lively = {tracked: changed for tracked, changed in self._lively.items() if changed > since}
        for tracked in list(self._lively):
            if not tracked.pause and tracked.name not in self.finder.feeds:  # a stream wakes us itself
                self._poll(tracked)
        return bool(self.reading)

    def _poll(self, tracked: Tracked) -> None:
        try:
            if tracked.reader.signature() == tracked.signature:
                return
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not tracked.given:
                return
        self._queue(tracked)

    def tick(self) -> None:
        """The slow poll, which finds whatever a watch missed."""
        if self._discovers:
            self.finder.discover()
        if time.monotonic() - self._rescanned > (RESCAN_UNWATCHED_EVERY if self.unwatched else RESCAN_EVERY):
            self._rescan()
        self._queue_new()
        self.poll_hot()

    def _rescan(self) -> None:
        self._rescanned = now = time.monotonic()
        self.finder.retry_given()
        self.finder.rescan()
        for tracked in self.finder.tracked.values():
            if (tracked.signature is not None or now >= tracked.retry_at > 0) and tracked not in self._hot:
                self._poll(tracked)

    def keep_watching(self, tick: bool) -> None:
        self._watching.notice_failure()
        if tick and self._watching.cover(self.finder.watched_paths()):
            self._rescanned = time.monotonic() - RESCAN_EVERY  # so that the next tick looks at everything

    def read(self, seconds: float, live: bool) -> bool:
        """True if a source that was behind has caught up."""
        if not self.busy:
            return False
        done = self.reading.run(seconds, keep_state=live and not self.backlog.behind)
        for tracked in done:
            if tracked.problem or tracked.fault:
                self._troubled.add(tracked)
            else:
                self._troubled.discard(tracked)
        for name, feed in self.finder.feeds.items():
            tracked = self.finder.tracked[name]
            if tracked.problem and tracked.signature:  # nothing of it will be read, so do not hold it up
                feed.mark_read(size_and_age(tracked)[1])
            elif tracked.position:
                feed.mark_read(int(tracked.position))
        return self.backlog.settle(done)

    @property
    def busy(self) -> bool:
        return self.backlog.step() or bool(self.reading)

    def is_linked(self, source: str) -> bool:
        """Whether a source is being followed now. A file that was given to an earlier run is not."""
        feed = self.finder.feeds.get(source)
        return feed.is_up() if feed else source in self.finder.tracked and not self.finder.is_stream(source)

    def problems(self) -> Iterator[Problem]:
        yield from self.finder.problems(self._holds_sessions)
        for tracked in self._troubled:
            feed = self.finder.feeds.get(tracked.name)
            still_silent = feed and not feed.finished and (tracked.signature or "").startswith("0:")
            if tracked.problem and not still_silent:
                yield Problem(tracked.name, tracked.problem, tracked.given)
            elif tracked.fault:
                yield Problem(tracked.name, tracked.fault)
        if self.unwatched:
            yield Problem(
                "file watching", f"{self.unwatched}; polling instead, so changes show a little later"
            )

    def _holds_sessions(self, folder: Folder) -> bool:
        return bool(self.backlog.behind) or any_below(self._history, f"{folder.path}/")

    def close(self) -> None:
        self.backlog.stop()
        self.finder.close()
        self._watching.stop()


def _scratch_folder() -> Path:
    """For spools, when the state folder cannot be written."""
    import atexit
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="turnwatch-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
