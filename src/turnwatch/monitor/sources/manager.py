"""Getting everything that the sources hold into history, and keeping up with them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from turnwatch.channels.files import FileReader
from turnwatch.channels.watch import PathWatcher
from turnwatch.channels.watchdog import Watchdog
from turnwatch.config import Sources
from turnwatch.core.view import View
from turnwatch.history.sessions import Scope, any_below
from turnwatch.history.store import History
from turnwatch.history.writer import load_signatures, outdated_sources, stored_formats
from turnwatch.monitor.problems import Problem
from turnwatch.monitor.sources.arguments import label
from turnwatch.monitor.sources.backlog import WORTH_A_WORKER, Backlog
from turnwatch.monitor.sources.discovery import Discovery
from turnwatch.monitor.sources.health import SourceHealth
from turnwatch.monitor.sources.poller import Poller
from turnwatch.monitor.sources.provisional import ProvisionalViews
from turnwatch.monitor.sources.scheduler import SAVE_EVERY, Scheduler
from turnwatch.monitor.sources.source_set import SourceSet
from turnwatch.monitor.sources.tracked_source import TrackedSource, size_in
from turnwatch.paths import state_folder
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Folder

RESCAN_EVERY = 300.0
RESCAN_UNWATCHED_EVERY = 5.0
CONNECT_WITHIN = 20.0
POLLED_EACH_TICK = 1000  # of the recent sources, while the watch works
MANY_NEW = 20  # this many new sources at once go to the backlog
NOTES = "notes"  # the folder for what only an action's sender learned


class SourceManager:
    """Owns the sources, and passes each from discovery and polling to the scheduler or the backlog.

    For the loop's thread, unless a method says otherwise. All that touches a source goes through the watchdog.
    The thread may be replaced in any `call_here`, and its method then called again, so what is still to do is kept
    in objects and not on the stack.
    """

    def __init__(self, history: History, given: Sequence[str], settings: Sources, discover: bool) -> None:
        self._history, self._discovers = history, discover
        self._given = (
            [*given, *settings.extra, *(f"via:{c}" for c in settings.via)] if discover else list(given)
        )
        self.woken = threading.Event()
        self.watchdog = Watchdog(self.woken.set, tidy_up=history.close)
        self.background = False  # nobody waits for the backlog
        asked = discover and settings.discover
        runtimes = [r for r in registry.runtimes() if r.name not in settings.ignore] if asked else []
        self._is_wanted: Callable[[str], bool] = lambda runtime: asked and runtime not in settings.ignore
        self._changed: set[str] = set()
        self._changed_lock = threading.Lock()
        self._new: list[TrackedSource] = []
        self._rescanned = time.monotonic()
        self._holding_sessions: set[Folder] = set()  # spares a query for each snapshot
        self._sources = SourceSet(lambda name: self.wake((name,)))
        self._discovery = Discovery(self._sources, runtimes, self._given, self.watchdog)
        self._watcher = PathWatcher(self.wake, self.watchdog)
        self._poller = Poller(self.watchdog, self._sources.feeds, self._queue)
        self._backlog = Backlog(history, self.watchdog)
        self._scheduler = Scheduler(history, self.watchdog, self._backlog.take)
        self._provisional = ProvisionalViews(self.watchdog)
        self._health = SourceHealth(history, self._sources)
        self.feeds = self._sources.feeds
        self.is_linked = self._sources.is_linked

    # For any thread

    @property
    def scope(self) -> Scope:
        """The names of the given sources, which grow as folders are listed. None if agents are discovered."""
        return None if self._discovers else self._sources.by_name.keys()

    def wake(self, names: Iterable[str]) -> None:
        """These paths or streams may have changed."""
        with self._changed_lock:
            self._changed.update(names)
        self.woken.set()

    def changed_within(self, seconds: float) -> bool:
        return self._poller.changed_within(seconds)

    def rest(self, seconds: float) -> None:
        """No source is read meanwhile."""
        self._scheduler.resting_until = time.monotonic() + seconds

    def searched(self) -> list[str]:
        return self._discovery.searched()

    def record_at(self, name: str, offset: int) -> bytes | None:
        """From any source in history. It may block, so call it through the watchdog."""
        return self._sources.reader_of(name).record_at(offset)

    def records_at(self, name: str, offsets: Sequence[int]) -> dict[int, bytes]:
        """Like `record_at`, for many."""
        reader = self._sources.reader_of(name)
        if isinstance(reader, FileReader):
            return reader.records_at(offsets)
        return {offset: record for offset in offsets if (record := reader.record_at(offset)) is not None}

    def is_behind(self, name: str) -> bool:
        """What history holds of this source is not its present."""
        return name in self._backlog.behind or self.watchdog.is_overdue(name)

    # Finding sources

    def open(self) -> None:
        if self._history.in_memory:
            self._sources.use_scratch_spools()
        self._discovery.open_given()

    def find(self, background: bool) -> None:
        """The first look: what is new since history was last written becomes the backlog."""
        self.background = background
        if self._discovers:
            self._discovery.add_folder(Folder(state_folder() / NOTES, "*.jsonl"))
        self._discovery.ask_runtimes()
        formats = list(filter(None, map(registry.format_named, stored_formats(self._history))))
        wanted = {format.name: format.version for format in formats if self._is_wanted(format.runtime)}
        for path in outdated_sources(self._history, wanted):
            self._discovery.add_if_still_there(path)
        self._sources.take_new()
        self._new = []
        known = load_signatures(self._history, {format.name: format.version for format in formats})
        sources = list(self._sources.by_name.values())
        measured = self._poller.measure(sources)
        self._poller.adopt_recent(sources)
        unread = []
        for source, (signature, size) in zip(sources, measured, strict=True):
            stored, is_stream = known.get(source.name), source.name in self.feeds
            source.assume_read(stored if signature == stored and not is_stream else None)
            if is_stream:
                self._scheduler.add(source)
            elif source.signature is None:
                unread.append((source, max(size - size_in(stored), 0)))
            elif source.given:
                self._health.check_for_session(source)
        self._add_to_backlog(unread)

    def start_over(self, background: bool) -> None:
        """History has been replaced, so everything is read again."""
        self._backlog.clear()
        self._scheduler.clear()
        self._provisional.clear()
        self._holding_sessions.clear()
        if self._history.in_memory:
            self._sources.use_scratch_spools()
        self.find(background)

    def add_file(self, path: Path) -> None:
        self._discovery.add_file(path)

    # Noticing changes

    def notice_changes(self) -> bool:
        """Queues what `wake` was told of. True if the runtimes should be asked at once."""
        self.woken.clear()
        ask = False
        if self._changed:
            with self._changed_lock:
                names, self._changed = self._changed, set()
            streams = {str(feed.reader.folder): name for name, feed in self.feeds.items()}
            for name in names:
                ask = ask or self._discovery.is_in_wake_folder(name)
                if source := self._discovery.notice(streams.get(name.rpartition("/")[0], name)):
                    self._queue(source)
        if ask:
            self._discovery.ask_runtimes()
        self._resume_returned()
        self._queue_new()
        return ask

    def poll(self, names: Iterable[str]) -> None:
        """Queues these sources, changed or not."""
        for name in names:
            if (source := self._sources.by_name.get(name)) and not self._backlog.is_left_to_workers(source):
                self._scheduler.add(source)

    def poll_active(self, within: float) -> bool:
        """Polls the files that changed this lately. True if there is now something to read."""
        self._poller.poll_active(within, skipped=self._changed)
        return bool(self._scheduler)

    def poll_recent(self) -> None:
        self._poller.poll_recent(skipped=self._backlog.behind)

    def tick(self) -> None:
        """The slow poll, which finds whatever a watch missed."""
        self._holding_sessions.clear()
        self._discovery.ask_runtimes()
        now = time.monotonic()
        if now - self._rescanned > (RESCAN_UNWATCHED_EVERY if self.unwatched else RESCAN_EVERY):
            self._discovery.rescan()
            self._poller.poll_old(self._sources.by_name.values())
            self._rescanned = now
        self._queue_new()
        self._poller.poll_recent(self._backlog.behind, most=None if self.unwatched else POLLED_EACH_TICK)

    def keep_watching(self, tick: bool) -> None:
        self._watcher.notice_failure()
        if tick and self._watcher.cover(self._discovery.watched_paths(), self._discovery.unanswered):
            self._rescanned = time.monotonic() - RESCAN_EVERY  # so that the next tick looks at everything

    def _resume_returned(self) -> None:
        """Goes on with whatever had to be left because a call took too long."""
        if names := self.watchdog.take_returned():
            for name in names:
                if source := self._sources.by_name.get(name):
                    self._scheduler.resume(source)
            self._discovery.resume(names)

    def _queue(self, source: TrackedSource) -> None:
        source.note_change()
        left_to_workers = self._backlog.is_left_to_workers(source)
        self._poller.note_change(source, active=not left_to_workers)
        if left_to_workers:
            self._provisional.follow([source])
        else:
            self._scheduler.add(source)

    def _queue_new(self) -> None:
        self._new += self._sources.take_new()
        if len(self._new) < MANY_NEW:
            for source in self._new:
                self._queue(source)
        else:
            sizes = [size for _, size in self._poller.measure(self._new)]
            self._add_to_backlog(list(zip(self._new, sizes, strict=True)))
        self._new = []

    def _add_to_backlog(self, sizes: Sequence[tuple[TrackedSource, int]]) -> None:
        self._backlog.add(sizes, self.background)
        if self.background:
            self._provisional.follow(source for source, _ in sizes if self._backlog.takes_long(source))

    # Reading

    def read(self, seconds: float, live: bool) -> bool:
        """Reads what is queued, for about this long. True if a source that was behind has caught up."""
        self._backlog.hear_from_workers()
        if held := self._scheduler.held:
            self._backlog.stop_waiting_for(source for source in held if self.watchdog.is_overdue(source.name))
        if not self.busy:
            return False
        done = self._scheduler.run(seconds, keep_state=live and not self._backlog)
        self._notice_long_reads()
        self._provisional.forget(done)
        for source in done:
            self._health.check(source)
        self._sources.release_spools()
        return self._backlog.settle(done)

    def catch_up(self, progress: Callable[[float], None] | None, drain_pipes: bool) -> None:
        """Reads the whole backlog, and then the streams until each is live, has ended or is too slow."""
        self.notice_changes()
        while self._backlog:
            self._resume_returned()
            if not self.busy:
                time.sleep(0.002)
            if progress and (share := self._backlog.progress()) is not None:
                progress(share)
            self.read(SAVE_EVERY, live=False)
        began = time.monotonic()
        while True:
            waiting = self._is_waiting_for_streams(began, drain_pipes)
            self.woken.clear()
            self._resume_returned()
            self.poll(self.feeds)
            while self._scheduler:
                self.read(SAVE_EVERY, live=waiting)
            if not waiting:
                break
            self.woken.wait(0.05)
        for feed in self.feeds.values():
            feed.give_up_waiting(f"no answer within {CONNECT_WITHIN:g} s")

    def _is_waiting_for_streams(self, began: float, drain_pipes: bool) -> bool:
        late = (
            time.monotonic()
            > max([began, *(feed.last_sign for feed in self.feeds.values())]) + CONNECT_WITHIN
        )
        return any(
            drain_pipes if feed.ends else not (feed.state() or late)
            for name, feed in self.feeds.items()
            if not (feed.finished or self.watchdog.is_given_up(name))
        )

    def _notice_long_reads(self) -> None:
        """A file that arrives huge, or grows by much at once, must not show its past as its present."""
        for source in self._scheduler.under_way:
            if source.name not in self._backlog.behind and self._provisional.can_follow(source):
                if source.growth >= WORTH_A_WORKER:
                    self._backlog.count(source, source.growth)
                    self._provisional.follow([source] if self.background else [])

    def provisional_views(self, seconds: float) -> dict[str, Sequence[View]]:
        return self._provisional.views(seconds)

    def without_workers(self) -> AbstractContextManager[None]:
        return self._backlog.without_workers()

    # How things stand

    @property
    def busy(self) -> bool:
        """There is something for this process to read."""
        return self._backlog.has_work or bool(self._scheduler)

    @property
    def has_only_appends(self) -> bool:
        """There is something to read, and no backlog."""
        return bool(self._scheduler) and not self._backlog

    @property
    def unwatched(self) -> str | None:
        """Why files cannot be watched, and are polled instead."""
        return self._watcher.trouble

    @property
    def needs_polling(self) -> bool:
        """Some news will come with no wake-up: from unwatched files, from workers, or in provisional views."""
        return bool(self.unwatched or self._backlog or self._provisional)

    def progress(self) -> float | None:
        return self._backlog.progress()

    def has_only_ended_sources(self) -> bool:
        self._resume_returned()
        files = (source for name, source in self._sources.by_name.items() if name not in self.feeds)
        ended = all(feed.finished for feed in self.feeds.values())
        return ended and not self._discovery.has_folders and all(source.problem for source in files)

    def problems(self) -> Iterator[Problem]:
        yield from (Problem(*trouble) for trouble in registry.troubles().items())
        yield from self._discovery.problems(self._holds_sessions)
        for name, cause in self.watchdog.troubles().items():
            source = self._sources.by_name.get(name)
            if name in self._given:
                yield Problem(label(name), cause, given=True)
            else:
                yield Problem(name, cause, bool(source and source.given))
        yield from self._health.problems()
        if self.unwatched:
            yield Problem(
                "file watching", f"{self.unwatched}; polling instead, so changes show a little later"
            )

    def _holds_sessions(self, folder: Folder) -> bool:
        if folder in self._holding_sessions or self._backlog.behind or self._discovery.unanswered:
            return True
        if any_below(self._history, f"{folder.path}/"):
            self._holding_sessions.add(folder)
        return folder in self._holding_sessions

    def close(self) -> None:
        self._backlog.stop()
        self._sources.close()
        self._watcher.stop()
        self.watchdog.close()
