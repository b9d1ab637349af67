"""Following another program's SQLite database without changing it."""

import os
import sqlite3
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from turnwatch.channels.records import Batch

SQLITE_MAGIC = b"SQLite format 3\0"
# A commit is written to the log, and only later, with no change to any file's time, shown to readers.
# So a database is read again this many seconds after its log last changed.
READ_AGAIN_AFTER = (0.1, 0.5, 2.0, 10.0)


class Replaced(Exception):
    """Raised by a poll whose cursor belongs to another database, as after a backup is copied over the file."""


@contextmanager
def open_read_only(path: str | Path) -> Iterator[sqlite3.Connection]:
    """Rows can be indexed by column name. Text that is not UTF-8 is repaired, not refused."""
    # With no log beside it, a plain read-only open of a WAL database would create one.
    quiet = not any(os.path.exists(f"{path}{suffix}") for suffix in ("-wal", "-journal"))
    with open(path, "rb") as file:
        quiet = quiet and file.read(20)[18:19] == b"\2"
    address = f"{Path(path).absolute().as_uri()}?{'immutable=1' if quiet else 'mode=ro'}"
    with closing(sqlite3.connect(address, uri=True, timeout=2)) as connection:
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda data: data.decode(errors="replace")
        yield connection


class DatabaseReader(msgspec.Struct, frozen=True):
    """The `Reader` of a database, given a runtime's queries. It keeps no state, so any thread may use it."""

    name: str  # its absolute path
    poll: Callable[[sqlite3.Connection, str], tuple[Sequence[tuple[int, bytes]], str]]
    fetch: Callable[[sqlite3.Connection, int], bytes | None]

    def _files(self) -> list[os.stat_result]:
        found = [os.stat(self.name)]
        try:
            found.append(os.stat(f"{self.name}-wal"))
        except FileNotFoundError:
            return found
        return found

    def signature(self) -> str:
        files = self._files()
        facts = [f"{found.st_size}:{found.st_mtime_ns}:{found.st_ino}" for found in files]
        ages = [str(bisect(READ_AGAIN_AFTER, time.time() - log.st_mtime)) for log in files[1:]]
        return ":".join([*facts, *ages])

    def read(self, position: str) -> Iterator[Batch]:
        files = self._files()
        modified = max(found.st_mtime for found in files)
        inode, _, cursor = position.partition(" ")
        restart = bool(position) and int(inode) != files[0].st_ino
        if restart:
            cursor = ""
        while True:
            try:
                with open_read_only(self.name) as connection:
                    connection.execute("BEGIN")  # one consistent moment for the whole poll
                    rows, later = self.poll(connection, cursor)
            except Replaced:
                cursor, restart = "", True
                continue
            except sqlite3.Error as error:  # must not be taken for a fault of our own history
                raise OSError(f"the database cannot be read: {error}") from error
            places, records = [place for place, _ in rows], [record for _, record in rows]
            yield Batch(places, records, [modified] * len(rows), f"{files[0].st_ino} {later}", restart)
            if later == cursor:
                return
            cursor, restart = later, False

    def record_at(self, place: int) -> bytes | None:
        try:
            with open_read_only(self.name) as connection:
                return self.fetch(connection, place)
        except sqlite3.Error as error:
            raise OSError(f"the database cannot be read: {error}") from error
