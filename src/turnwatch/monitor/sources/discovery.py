"""Finding sources: those given, those that the runtimes discover, and the files in their folders."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from turnwatch.channels.watchdog import Watchdog
from turnwatch.monitor.problems import Problem, cause_of
from turnwatch.monitor.sources.arguments import STDIN, File, as_database, label, resolve
from turnwatch.monitor.sources.listing import Target, is_within, list_folder, look_at, name_matcher
from turnwatch.monitor.sources.path_calls import PathCalls
from turnwatch.monitor.sources.runtime_discovery import RuntimeDiscovery
from turnwatch.monitor.sources.source_set import SourceSet
from turnwatch.monitor.sources.tracked_source import TrackedSource
from turnwatch.runtimes.api import Database, Folder, Runtime, Source, Stream, Unreadable
from turnwatch.runtimes.registry import format_named

DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
SKIPPED_FOLDERS = (".git", "node_modules")


class Discovery:
    """Finds sources and adds them to the source set. For the loop's thread, but any may call `searched`."""

    def __init__(
        self, sources: SourceSet, runtimes: Sequence[Runtime], given: Sequence[str], watchdog: Watchdog
    ) -> None:
        self._sources, self._known, self._given = sources, sources.by_name, given
        self._runtimes = [RuntimeDiscovery(runtime, watchdog) for runtime in runtimes]
        self._calls = PathCalls(watchdog)
        self._folders: dict[Folder, bool] = {}  # whether it existed when it was last looked at
        self._single_files: set[str] = set()  # watched one by one
        self._wake_folders: tuple[str, ...] = ()
        self._real_paths: dict[Folder, str] = {}
        self._linked_from: dict[Folder, set[Folder]] = {}  # the folders that a folder's links lead to
        self._folder_links: set[str] = set()
        self._file_links: set[str] = set()
        self._discovered_streams: set[str] = set()
        self._given_folders: set[Folder] = set()
        self._unresolved: dict[str, Problem | None] = {}  # None while it is being opened
        self._troubles: dict[str, str] = {}

    @property
    def unanswered(self) -> set[str]:
        """The paths whose listing or opening has not returned yet."""
        return self._calls.unanswered

    @property
    def has_folders(self) -> bool:
        return bool(self._folders)

    def searched(self) -> list[str]:
        """Where sessions are being looked for."""
        files = (name for name in list(self._single_files) if name in self._known)
        return sorted({*(str(folder.path) for folder in list(self._folders)), *files, *self._sources.feeds})

    def open_given(self) -> None:
        for text in self._given:
            self._add_given(text)

    def _add_given(self, text: str) -> None:
        try:
            work = partial(resolve, text)
            sources = work() if text in STDIN else self._calls.attempt(text, "opening it", work)
            for source in sources or ():
                self._add(source, given=True)
        except (OSError, Unreadable) as error:
            self._unresolved[text] = Problem(label(text), cause_of(error), given=True)
        else:
            if sources is None:
                self._unresolved[text] = None
            else:
                self._unresolved.pop(text, None)

    def ask_runtimes(self, anew: bool = True) -> None:
        """Without `anew`, only the runtimes that were slow are heard."""
        for runtime in self._runtimes:
            runtime.due |= anew
            runtime.ask()
        self._wake_folders = tuple(folder for runtime in self._runtimes for folder in runtime.wake_folders)
        found = [source for runtime in self._runtimes for source in runtime.sources]
        for source in found:
            self._add(source, given=False)
        streams = {source.name for source in found if isinstance(source, Stream)}
        for name in self._discovered_streams - streams:
            if not self._known[name].given:
                self._sources.disconnect(name)
        self._discovered_streams = streams

    def is_in_wake_folder(self, path: str) -> bool:
        """A change there means that an agent may have started or stopped."""
        return path.startswith(self._wake_folders)

    def resume(self, returned: set[str]) -> None:
        """Takes up the calls for these names, which had been too slow to wait for."""
        answered = self._calls.take_answered(returned)
        for text in self._given:
            if text in answered:
                self._add_given(text)
        for folder in [f for f, exists in self._folders.items() if exists and str(f.path) in answered]:
            self._scan(folder)
        for path in answered:
            self.notice(path)
        if answered or any(runtime.due for runtime in self._runtimes):
            self.ask_runtimes(anew=False)

    def add_folder(self, folder: Folder) -> None:
        self._add(folder, given=False)

    def add_file(self, path: Path) -> None:
        self._add(File(path), given=False)

    def add_if_still_there(self, path: str) -> None:
        """A file or database that an earlier run has read."""
        if path in self._known or self._sources.is_stream(path):
            return
        try:
            source = self._calls.attempt(path, "opening it", partial(_file_or_database, Path(path)))
        except OSError as error:
            self._troubles[path] = cause_of(error)
            return
        except Unreadable:
            return  # something else has taken its name, so its rows stay as those of a file that is gone
        if source:
            self._add(source, given=False)

    def _add(self, source: Source | File, given: bool) -> None:
        if isinstance(source, Folder):
            if given:
                self._given_folders.add(source)
            if not self._folders.get(source):
                self._open_folder(source)
        elif isinstance(source, Stream):
            self._sources.add_stream(source, given)
        elif isinstance(source, File):
            self._sources.add_file(str(source.path), None, given)
            self._single_files.add(str(source.path))
        elif str(source.path) not in self._known:
            if given or ((found := self._look_at(str(source.path))) and found.kind == "file"):
                self._add_database(source, given)

    def _look_at(self, path: str) -> Target | None:
        """None if that fails, or takes too long."""
        try:
            target = self._calls.attempt(path, "looking at it", partial(look_at, path))
        except OSError as error:
            self._troubles[path] = cause_of(error)
            return None
        if target:
            self._troubles.pop(path, None)
        return target

    def _open_folder(self, folder: Folder) -> None:
        self._folders.setdefault(folder, False)
        if target := self._look_at(str(folder.path)):
            self._real_paths[folder] = target.real_path
            self._folders[folder] = target.kind == "folder"
            if self._folders[folder]:
                self._scan(folder)

    def _add_database(self, database: Database, given: bool) -> None:
        self._sources.add_database(database, given)
        self._single_files |= {str(database.path), f"{database.path}-wal"}

    def _scan(self, folder: Folder, below: str | None = None) -> None:
        wanted = name_matcher(folder.pattern)
        unlisted = [below or str(folder.path)]
        while unlisted:
            listed = unlisted.pop()
            try:
                entries = self._calls.attempt(listed, "listing it", partial(list_folder, listed))
            except OSError as error:
                self._troubles[listed] = cause_of(error)
                continue
            if entries is None:
                continue
            for path in [path for path in self._troubles if listed in (path, os.path.dirname(path))]:
                del self._troubles[path]
            for path, kind in entries:
                if kind == "folder":
                    if os.path.basename(path) not in SKIPPED_FOLDERS:
                        unlisted.append(path)
                elif kind != "file":
                    self._add_path(folder, path)
                elif path not in self._known and wanted(path):
                    self._add_found(folder, path)

    def _add_path(self, folder: Folder, path: str) -> None:
        """Whatever it may be: a file, a folder, a link to either, or nothing that can be read."""
        name = os.path.basename(path)
        if name in SKIPPED_FOLDERS or not (target := self._look_at(path)):
            return
        wanted = name_matcher(folder.pattern)(path)
        like_a_log = wanted and ".json" in name and not name.startswith(".")
        if target.kind == "folder":
            if target.is_link:
                self._follow(folder, path, target.real_path)
            else:
                self._scan(folder, below=path)
        elif target.kind == "file":
            if wanted and path not in self._known:
                self._add_found(folder, path)
                if target.is_link:
                    self._file_links.add(path)
        elif target.kind == "special":
            if like_a_log:
                self._troubles[path] = "it is a pipe, a socket or a device, not a file"
        elif target.is_link and (like_a_log or (folder.format and "." not in name)):
            self._troubles[path] = "it is a link to something that is not there"

    def _follow(self, folder: Folder, link: str, target: str) -> None:
        """A link's target becomes a folder of its own. So it is watched, and no loop lists a file twice."""
        self._folder_links.add(link)
        alike = {
            known: real
            for known, real in self._real_paths.items()
            if (known.pattern, known.format) == (folder.pattern, folder.format)
        }
        linked = next((known for known, real in alike.items() if is_within(target, real)), None)
        if linked is None:
            if is_within(alike.get(folder, link), target):
                self._troubles[link] = "it is a link to a folder above itself, so it is not followed"
                return
            linked = Folder(Path(target), folder.pattern, folder.format)
            self._open_folder(linked)
        self._linked_from.setdefault(folder, set()).add(linked)

    def _add_found(self, folder: Folder, path: str) -> None:
        if folder.format or not path.removesuffix("-wal").removesuffix("-shm").endswith(DATABASE_SUFFIXES):
            format = format_named(folder.format) if isinstance(folder.format, str) else folder.format
            self._sources.add_file(path, format, given=False)
        elif path.endswith(DATABASE_SUFFIXES):
            try:
                if database := self._calls.attempt(path, "opening it", partial(as_database, Path(path))):
                    self._add_database(database, given=False)
                self._troubles.pop(path, None)
            except OSError as error:
                self._troubles[path] = cause_of(error)
            except Unreadable:
                return  # a folder may hold any number of things that are no agent's

    def rescan(self) -> None:
        """Lists every folder again, and tries the given sources that could not be opened."""
        for text in [text for text in self._unresolved if text not in STDIN]:
            self._add_given(text)
        for folder in list(self._folders):
            self._open_folder(folder)

    def notice(self, path: str) -> TrackedSource | None:
        """The source that a changed path belongs to. New files become sources."""
        if source := self._known.get(path) or self._known.get(path.removesuffix("-wal")):
            return source
        if any(path.startswith(f"{link}/") for link in self._folder_links):
            return self._notice_through_link(path)
        for folder, exists in list(self._folders.items()):
            if path.startswith(f"{folder.path}/"):
                self._add_path(folder, path)
            elif path == str(folder.path) and not exists:
                self._open_folder(folder)
        return None

    def _notice_through_link(self, path: str) -> TrackedSource | None:
        """A watch tells of a change under any one of the paths that lead to it."""
        parent, name = os.path.split(path)
        if target := self._look_at(parent):
            for folder, real in list(self._real_paths.items()):
                if is_within(target.real_path, real):
                    known = os.path.join(f"{folder.path}{target.real_path.removeprefix(real)}", name)
                    if known in self._known:
                        return self._known[known]
                    self._add_path(folder, known)
        return None

    def watched_paths(self) -> Iterable[str]:
        folders = (str(folder.path) for folder in self._folders)
        spools = (str(feed.reader.folder) for feed in self._sources.feeds.values() if feed.following)
        return (*folders, *self._single_files, *self._file_links, *self._wake_folders, *spools)

    def problems(self, holds_sessions: Callable[[Folder], bool]) -> Iterator[Problem]:
        from_streams = ((name, feed.problem()) for name, feed in self._sources.feeds.items())
        yield from filter(None, self._unresolved.values())
        yield from (Problem(name, cause) for name, cause in self._troubles.items())
        yield from (Problem(runtime.name, runtime.trouble) for runtime in self._runtimes if runtime.trouble)
        yield from (Problem(name, cause, self._known[name].given) for name, cause in from_streams if cause)
        for folder in self._given_folders:
            if not any(map(holds_sessions, self._with_linked(folder))):
                yield Problem(str(folder.path), "it holds no agent log")

    def _with_linked(self, folder: Folder) -> list[Folder]:
        reached = [folder]
        for known in reached:
            reached += self._linked_from.get(known, set()).difference(reached)
        return reached


def _file_or_database(path: Path) -> File | Database | None:
    return as_database(path) or File(path) if path.is_file() else None
