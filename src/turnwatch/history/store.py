"""Opening the history, and what happens when it is damaged, deleted, too new or cannot be written."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from turnwatch.core.secrets import mask_bytes
from turnwatch.core.view import View
from turnwatch.history.schema import APPLICATION_ID, MIGRATIONS, VERSION, checksum
from turnwatch.paths import make_private

BUSY_TIMEOUT = 20.0
MOST_FRESH_STARTS = 3  # damage that keeps coming back must not fill the disk with files set aside
LARGEST_COPY = 64 << 20  # a larger history is not copied into memory when its disk fails

T = TypeVar("T")
SavedViews = dict[int, tuple[bytes, View]]


class NewerHistory(Exception):
    """The history has a format that this version does not know."""


class UnreadableRow(sqlite3.DatabaseError):
    """Work cannot go on until a source has been read again. `History.recover` sees to that."""


class History:
    """The database. Any thread may use it, and gets its own connection from `db`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warning: str | None = None
        self.in_memory = False
        # The views of the last two saves by id, each with its state, so that they need not be decoded again.
        self.just_saved: tuple[SavedViews, SavedViews] = ({}, {})
        self._address = self._new_address()
        self._local = threading.local()
        self._anchor: sqlite3.Connection | None = None
        self._inode = self._fresh_starts = 0
        self._unreadable: set[int] = set()  # views with a row that could not be read
        self._mended: set[tuple[int, int]] = set()  # each such view, with its generation
        try:
            self._open()
        except (sqlite3.DatabaseError, OSError) as error:
            self.recover(error)

    @property
    def db(self) -> sqlite3.Connection:
        if getattr(self._local, "address", None) != self._address:
            self._local.db, self._local.address = self._connect(), self._address
        connection: sqlite3.Connection = self._local.db
        return connection

    def _new_address(self) -> str:
        """Every thread reconnects when the address changes. Only `_open` may create the file."""
        return f"{self.path.absolute().as_uri()}?mode=rw&fresh={os.urandom(4).hex()}"

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._address, uri=True, timeout=BUSY_TIMEOUT, isolation_level=None)
        connection.text_factory = partial(str, encoding="utf-8", errors="replace")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA temp_store = MEMORY")  # or pieces of history pass through /var/tmp
        return connection

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        db = self.db
        db.execute("BEGIN IMMEDIATE")
        try:
            yield db
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Several queries see one moment, and hold no writer up."""
        db = self.db
        db.execute("BEGIN")
        try:
            yield
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    def skip_syncing(self) -> None:
        """Spares this thread waiting for the disk. Only while history is new, and a power cut may lose it."""
        self.db.execute("PRAGMA synchronous = OFF")

    def resume_syncing(self) -> None:
        self.db.execute("PRAGMA synchronous = NORMAL")

    def meta(self, name: str) -> object:
        kind = "TEXT" if name == "identity" else "INTEGER"
        return self.db.execute(
            f"SELECT CAST(coalesce(max(value), 0) AS {kind}) FROM meta WHERE name = ?", (name,)
        ).fetchone()[0]

    def decoded(self, decode: Callable[[bytes], T], view: int, value: bytes) -> T | None:
        """None if this value from one of a view's rows cannot be read. SQLite keeps no checksums of values."""
        try:
            return decode(value)
        except (msgspec.DecodeError, UnicodeError, TypeError):
            self.note_unreadable(view)
            return None

    def note_unreadable(self, view: int) -> None:
        found = self.db.execute("SELECT id, generation FROM views WHERE id = ?", (view,)).fetchone()
        if found and found not in self._mended:
            self._unreadable.add(view)

    def note_rebuilt(self, view: int) -> None:
        """The view is being rebuilt, so its unreadable rows are gone."""
        self._unreadable.discard(view)

    @property
    def has_unreadable_rows(self) -> bool:
        return bool(self._unreadable)

    def mend(self) -> bool:
        """Begins a new history if the file is gone, and marks the sources of unreadable rows to be read again.

        True if the sources must be looked at anew; `warning` then says why. One thread at a time may call it.
        """
        if self._is_gone():
            self.recover(FileNotFoundError())
        elif self._unreadable:
            self._mark_for_rereading()
        else:
            return False
        return True

    def _is_gone(self) -> bool:
        if self.in_memory or not self._inode:
            return False
        try:
            return self.path.stat().st_ino != self._inode
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # the next write meets any other fault

    def _mark_for_rereading(self) -> None:
        names = set()
        with self.transaction() as db:
            while self._unreadable:
                view = self._unreadable.pop()
                for generation, source, name, current in db.execute(
                    "SELECT views.generation, source, name, views.generation = sources.generation"
                    " FROM views JOIN sources ON sources.id = source WHERE views.id = ?",
                    (view,),
                ).fetchall():
                    self._mended.add((view, generation))
                    names.add((name, bool(current) and (os.path.exists(name) or not os.path.isabs(name))))
                    if current:
                        db.execute(
                            "UPDATE sources SET version = 0, token = token + 1 WHERE id = ?", (source,)
                        )
        if names:
            name, rereadable = min(names, key=lambda each: each[::-1])
            more = f" (and from {len(names) - 1} more)" if len(names) > 1 else ""
            outcome = (
                "that source is read again"
                if rereadable
                else "its content is gone, so its errors are kept but its counts and timeline may be incomplete"
            )
            self.warning = f"a row stored from {name}{more} could not be read: {outcome}"

    def close(self) -> None:
        """Closes this thread's connection. Those of other threads close when they end."""
        if connection := self._local.__dict__.pop("db", None):
            connection.close()
        self._local.address = None

    def _open(self) -> None:
        make_private(self.path.parent)
        if not self.path.exists():
            self._create()
        self._inode = self.path.stat().st_ino
        if (version := self._version()) < VERSION:
            if not version:
                self.skip_syncing()
            self._use_write_ahead_log()
            self._migrate()
            self.resume_syncing()
        if self.meta("needs vacuum"):
            self._vacuum()

    def _create(self) -> None:
        """The log of a deleted history must go first: running monitors still have it open."""
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # or this could delete the log of another's new history
            if not self.path.exists():
                for suffix in ("-wal", "-shm"):
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        finally:
            os.close(folder)

    def _vacuum(self) -> None:
        """Erases what a migration has masked from free pages and the log. Tried at each start until it works."""
        db = self.db
        try:
            db.execute("PRAGMA temp_store = FILE")  # it makes a whole copy
            db.execute("VACUUM")
            busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if busy:
                raise sqlite3.OperationalError("another program is reading it")
            db.execute("DELETE FROM meta WHERE name = 'needs vacuum'")
        except sqlite3.OperationalError as error:
            self.warning = f"secrets may remain in unused parts of {self.path} until a later start ({error})"
        finally:
            db.execute("PRAGMA temp_store = MEMORY")

    def _version(self) -> int:
        identity, version, tables = self.db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if version > VERSION:
            self.close()
            raise NewerHistory(
                f"{self.path} was written by a newer turnwatch (format {version}; this one reads up to {VERSION}). "
                "Upgrade, or set TURNWATCH_STATE_DIR to another folder"
            )
        if identity != APPLICATION_ID and tables:
            raise sqlite3.DatabaseError("it is not a turnwatch history")
        return int(version)

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for a lock here, and two first starts can meet.
        deadline = time.monotonic() + BUSY_TIMEOUT
        while True:
            try:
                self.db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _migrate(self) -> None:
        self.db.create_function("masked", 2, _masked, deterministic=True)
        self.db.create_function("checksum", 1, checksum, deterministic=True)
        with self.transaction() as db:
            for script in MIGRATIONS[self._version() :]:
                statement = ""
                for line in script.splitlines(keepends=True):  # executescript would commit too early
                    statement += line
                    if sqlite3.complete_statement(statement):
                        db.execute(statement)
                        statement = ""
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")

    def recover(self, error: Exception) -> None:
        """Go on with a new history if this one is damaged or gone, or else with one in memory."""
        if isinstance(error, UnreadableRow):
            self._mark_for_rereading()
            return
        if self.in_memory:
            raise error
        self.close()
        self._unreadable.clear()
        self._mended.clear()
        if self._is_gone():
            self._address = self._new_address()
            try:
                self._open()
            except (sqlite3.DatabaseError, OSError) as second:
                error = second
            else:
                self.warning = f"{self.path} was deleted or replaced: watching goes on with a new history"
                return
        # Its subclasses are faults of the disk or of a statement.
        if type(error) is sqlite3.DatabaseError and self._fresh_starts < MOST_FRESH_STARTS:
            self._fresh_starts += 1
            try:
                aside = self._set_aside()
                self._open()
            except (sqlite3.DatabaseError, OSError) as second:
                error = second
            else:
                self.warning = (
                    f"the history was damaged ({error}): it is kept as {aside}, and a new one was begun"
                )
                return
        self._move_to_memory()
        self.warning = (
            f"{self.path} cannot be written ({error}): watching goes on, but nothing is being saved"
        )

    def _set_aside(self) -> Path:
        aside = self.path.with_name(
            f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        )
        if self.path.exists() and self.path.stat().st_ino == self._inode:
            for suffix in ("-wal", "-shm", ""):
                if os.path.exists(f"{self.path}{suffix}"):
                    os.rename(f"{self.path}{suffix}", f"{aside}{suffix}")
        else:  # another monitor has done it, and what is there now is its new history
            aside = self.path.with_name(f"{self.path.name}.damaged-*")
        self._address = self._new_address()
        return aside

    def _move_to_memory(self) -> None:
        self._address = f"file:/turnwatch-{os.urandom(8).hex()}?vfs=memdb"
        self._anchor = self._connect()  # the database lasts as long as one connection to it does
        self.in_memory = True
        for access in ("mode=ro", "immutable=1"):
            if self._copy_saved(access):
                break
        self._migrate()

    def _copy_saved(self, access: str) -> bool:
        """Past errors stay in view if the file can at least be read."""
        try:
            if self.path.stat().st_size > LARGEST_COPY:
                return False
            with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?{access}", uri=True)) as saved:
                saved.execute("VACUUM INTO ?", (self._address,))
        except (sqlite3.DatabaseError, OSError):
            return False  # `warning` already says that the file is unusable
        return True


def _masked(data: bytes | None, kind: str) -> bytes | str | None:
    """None if it holds no secret."""
    if not data or (masked := mask_bytes(data)) == data:
        return None
    return masked.decode(errors="replace") if kind == "text" else masked


def is_busy(error: sqlite3.Error) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def storable(text: str) -> str:
    """File names need not be UTF-8, but SQLite text must be."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
