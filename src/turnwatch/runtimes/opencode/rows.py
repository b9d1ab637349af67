"""OpenCode's database, which holds the tables of 1.x, those of 2, or after an upgrade both."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from turnwatch.channels.database import Replaced
from turnwatch.runtimes.api import Unreadable
from turnwatch.runtimes.opencode import database as v1
from turnwatch.runtimes.opencode.tables import Records, columns, table_and_rowid
from turnwatch.runtimes.opencode.v2 import database as v2

if TYPE_CHECKING:
    from sqlite3 import Connection

_CHANGED = "OpenCode may have changed its format, so upgrade turnwatch"


def session_tables(connection: "Connection") -> list[str]:
    """Which of `session` (1.x) and `session_v2` can be read. Raises `Unreadable` if sessions would be missed."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    names = {row[0] for row in connection.execute(query)}
    found = []
    for sessions, needed in (("session", v1.NEEDED), ("session_v2", v2.NEEDED)):
        if sessions not in names:
            continue
        lacking = [f"{t}.{name}" for t in needed for name in sorted(needed[t] - columns(connection, t))]
        if not lacking:
            found.append(sessions)
        elif _has_rows(connection, sessions):  # an empty one is still being created
            raise Unreadable(f"it lacks the column {lacking[0]}: {_CHANGED}")
    for name in sorted(names - {"session_v2"}):
        if name.startswith("session_v") and name[-1].isdigit() and _has_rows(connection, name):
            raise Unreadable(f"its sessions are in the unknown table {name}: {_CHANGED}")
    if not found and "event_sequence" in names and _has_rows(connection, "event_sequence"):
        raise Unreadable(f"it is in use, but has no known table of sessions: {_CHANGED}")
    return found


def _has_rows(connection: "Connection", table: str) -> bool:
    quoted = table.replace('"', '""')
    return connection.execute(f'SELECT 1 FROM "{quoted}"').fetchone() is not None


class _Cursor(msgspec.Struct, array_like=True):
    old: v1.Cursor = msgspec.field(default_factory=v1.Cursor)
    new: v2.Cursor = msgspec.field(default_factory=v2.Cursor)
    oldest: dict[str, str] = {}  # each table's first session, which tells one database from another
    upgraded: bool = False


class OpenCodeRows:
    """Turns the database's rows into records. Its state is all in the cursor, so any thread may call it."""

    def recognise(self, connection: "Connection") -> bool:
        return bool(columns(connection, "session_v2")) or (
            "message_id" in columns(connection, "part") and "directory" in columns(connection, "session")
        )

    def poll(self, connection: "Connection", cursor: str) -> tuple[Sequence[tuple[int, bytes]], str]:
        if not (tables := session_tables(connection)):
            return (), cursor  # OpenCode is still creating it
        at = msgspec.json.decode(cursor, type=_Cursor) if cursor else _Cursor()
        query = "SELECT id FROM {} ORDER BY rowid LIMIT 1"
        oldest = {table: str(row[0]) for table in tables for row in connection.execute(query.format(table))}
        upgraded = len(tables) > 1 and _is_upgraded(connection)
        # An upgrade empties the log of 1.x, with whatever in it was not read yet.
        if cursor and (not at.oldest.items() <= oldest.items() or upgraded != at.upgraded):
            raise Replaced
        at.oldest, at.upgraded = oldest, upgraded
        before = msgspec.json.encode(at.old)
        records: Records = v1.poll(connection, at.old) if "session" in tables else []
        if "session_v2" in tables and msgspec.json.encode(at.old) == before:  # a session's older turns first
            records += v2.Tables(connection).poll(at.new)
        return records, msgspec.json.encode(at).decode()

    def record_at(self, connection: "Connection", place: int) -> bytes | None:
        table, rowid = table_and_rowid(place)
        if table.startswith("session_"):
            return v2.Tables(connection).record_at(table, rowid)
        return v1.record_at(connection, table, rowid)


def _is_upgraded(connection: "Connection") -> bool:
    query = "SELECT 1 FROM kv WHERE key = 'migration.v1-v2' AND value LIKE '%\"completed\"%'"
    return bool(columns(connection, "kv") and connection.execute(query).fetchone())
