"""Keeping the list of sources: those given, those that the runtimes discover, and the files in their folders."""

import fnmatch
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from turnwatch.channels.database import DatabaseReader
from turnwatch.channels.files import FileReader
from turnwatch.channels.records import Reader
from turnwatch.channels.spool import SpoolReader, spool_reader
from turnwatch.monitor.given import File, Pipe, as_database, label, resolve
from turnwatch.monitor.problems import Problem, cause_of
from turnwatch.monitor.reading import Tracked
from turnwatch.runtimes.api import Database, Folder, Format, Runtime, Source, Stream, Unreadable

if TYPE_CHECKING:
    from turnwatch.channels.feed import Feed

DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


class Finder:
    def __init__(self, runtimes: Sequence[Runtime], spools: Path, wake: Callable[[str], None]) -> None:
        self.tracked: dict[str, Tracked] = {}
        self.feeds: dict[str, Feed] = {}
        self.folders: dict[Folder, bool] = {}  # whether it existed when it was last looked at
        self.single_files: set[str] = set()
        self.wake_folders: list[str] = []
        self.spools = spools
        self._runtimes = runtimes
        self._wake = wake
        self._new: list[Tracked] = []
        self._streams: dict[str, Stream] = {}
        self._discovered_streams: set[str] = set()
        self._given_folders: set[Folder] = set()
        self._unresolved: dict[str, Problem] = {}
        self._troubles: dict[str, str] = {}

    def add_given(self, text: str) -> None:
        try:
            for source in resolve(text):
                self._add(source, given=True)
        except (OSError, Unreadable) as error:
            self._unresolved[text] = Problem(label(text), cause_of(error), given=True)
        else:
            self._unresolved.pop(text, None)

    def retry_given(self) -> None:
        for text in [text for text in self._unresolved if text != "-"]:
            self.add_given(text)

    def discover(self) -> None:
        streams = set()
        self.wake_folders = []
        for runtime in self._runtimes:
            try:
                sources = list(runtime.discover())
                self.wake_folders += map(str, runtime.wake_folders())
            except Exception as error:  # one failing runtime never takes down another
                logging.getLogger(__name__).debug("discovering %s", runtime.name, exc_info=True)
                self._troubles[runtime.name] = f"its agents cannot be looked for: {cause_of(error)}"
                continue
            self._troubles.pop(runtime.name, None)
            streams |= {source.name for source in sources if isinstance(source, Stream)}
            for source in sources:
                self._add(source, given=False)
        for name in self._discovered_streams - streams:
            if not self.tracked[name].given:
                self.feeds.pop(name).stop()
                self._wake(name)
        self._discovered_streams = streams

    def add_folder(self, folder: Folder) -> None:
        self._add(folder, given=False)

    def add_file(self, path: Path) -> None:
        self._add(File(path), given=False)

    def take_new(self) -> list[Tracked]:
        new, self._new = self._new, []
        return new

    def _add(self, source: Source | File, given: bool) -> None:
        if isinstance(source, Folder):
            if given:
                self._given_folders.add(source)
            if not self.folders.get(source):
                self.folders[source] = os.path.isdir(source.path)
                if self.folders[source]:
                    self.scan(source)
        elif isinstance(source, Stream):
            self._add_stream(source, given)
        elif isinstance(source, File):
            self.single_files.add(self._track(FileReader(str(source.path)), None, given).name)
        elif str(source.path) not in self.tracked and (given or source.path.exists()):
            self._add_database(source, given)

    def _add_database(self, database: Database, given: bool) -> None:
        name = str(database.path)
        self._track(DatabaseReader(name, database.rows.poll, database.rows.record_at), database.format, given)
        self.single_files |= {name, f"{name}-wal"}

    def _add_stream(self, stream: Stream, given: bool) -> None:
        from turnwatch.channels.feed import Feed

        self._streams[stream.name] = stream
        if stream.name not in self.feeds:
            reader = spool_reader(self.spools, stream.name)
            self._track(reader, stream.format, given).reader = reader
            # By name, so that a reconnect uses the newest address and credentials that were discovered.
            connect = lambda feed: self._streams[stream.name].connect(feed)  # noqa: E731
            self.feeds[stream.name] = Feed(
                reader, connect, self._wake, reconnect=not isinstance(stream, Pipe)
            )

    def _track(self, reader: Reader, format: Format | None, given: bool) -> Tracked:
        tracked = self.tracked.get(reader.name)
        if tracked is None:
            tracked = self.tracked[reader.name] = Tracked(reader, format)
            self._new.append(tracked)
        tracked.given |= given
        return tracked

    def scan(self, folder: Folder, below: str | None = None) -> None:
        wanted = re.compile(fnmatch.translate(folder.pattern)).match
        for path in self._files(below or str(folder.path)):
            if path not in self.tracked and wanted(os.path.basename(path)):
                self._add_found(folder, path)

    def _add_found(self, folder: Folder, path: str) -> None:
        if folder.format or not path.removesuffix("-wal").removesuffix("-shm").endswith(DATABASE_SUFFIXES):
            self._track(FileReader(path), folder.format, given=False)
        elif path.endswith(DATABASE_SUFFIXES):
            try:
                if database := as_database(Path(path)):
                    self._add_database(database, given=False)
                self._troubles.pop(path, None)
            except OSError as error:
                self._troubles[path] = cause_of(error)
            except Unreadable:
                return  # a folder may hold any number of things that are no agent's

    def _files(self, folder: str) -> Iterator[str]:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self._troubles[folder] = cause_of(error)
            return
        self._troubles.pop(folder, None)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in (".git", "node_modules"):
                    yield from self._files(entry.path)
            elif entry.is_file():
                yield entry.path

    def rescan(self) -> None:
        for folder in self.folders:
            self.folders[folder] = os.path.isdir(folder.path)
            self.scan(folder)

    def notice(self, path: str) -> Tracked | None:
        """The source that a changed path belongs to. New files become sources."""
        if tracked := self.tracked.get(path) or self.tracked.get(path.removesuffix("-wal")):
            return tracked
        for folder in self.folders:
            if path.startswith(f"{folder.path}/"):
                if os.path.isdir(path):
                    self.scan(folder, below=path)
                elif fnmatch.fnmatchcase(os.path.basename(path), folder.pattern) and os.path.isfile(path):
                    self._add_found(folder, path)
        return None

    def is_stream(self, source: str) -> bool:
        """Of any source in history. A stream may be named after its socket, so a path is no proof of a file."""
        if tracked := self.tracked.get(source):
            return isinstance(tracked.reader, SpoolReader)
        return not os.path.isabs(source) or spool_reader(self.spools, source).folder.exists()

    def watched_paths(self) -> Iterable[str]:
        folders = (str(folder.path) for folder in self.folders)
        spools = (str(feed.reader.folder) for feed in self.feeds.values() if feed.following)
        return (*folders, *self.single_files, *self.wake_folders, *spools)

    def problems(self, holds_sessions: Callable[[Folder], bool]) -> Iterator[Problem]:
        from_streams = ((name, feed.problem()) for name, feed in self.feeds.items())
        yield from self._unresolved.values()
        yield from (Problem(name, cause) for name, cause in self._troubles.items())
        yield from (Problem(name, cause, self.tracked[name].given) for name, cause in from_streams if cause)
        for folder in self._given_folders:
            if not holds_sessions(folder):
                yield Problem(str(folder.path), "it holds no agent log")

    def move_spools(self, folder: Path) -> None:
        self.spools = folder
        for name in [name for name, feed in self.feeds.items() if not feed.ends]:
            self.feeds.pop(name).stop()
            self._add_stream(self._streams[name], given=False)

    def close(self) -> None:
        for feed in self.feeds.values():
            feed.stop()


def size_and_age(tracked: Tracked) -> tuple[str | None, int]:
    """A source's signature and size; sets when it last changed. No signature if it cannot be read."""
    try:
        signature = tracked.reader.signature()
    except OSError:
        return None, 0  # reading it will tell the cause
    size, modified, *_ = signature.split(":")
    tracked.changed = int(modified) / 1e9 if modified else time.time()
    return signature, int(size)
