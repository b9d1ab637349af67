"""The tasks of a session's plan, which the model keeps with SQL in the session's own database."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Decoder, Format

if TYPE_CHECKING:
    import sqlite3


class _Counts(msgspec.Struct):
    done: int
    total: int


class TodoRows:
    """Gives one record whenever the counts have changed. The last such record is its cursor."""

    def recognise(self, connection: "sqlite3.Connection") -> bool:
        return any(column[1] == "status" for column in connection.execute("PRAGMA table_info(todos)"))

    def poll(self, connection: "sqlite3.Connection", cursor: str) -> tuple[Sequence[tuple[int, bytes]], str]:
        record = self.record_at(connection, 0)
        if record.decode() == cursor or (not cursor and record == msgspec.json.encode(_Counts(0, 0))):
            return (), cursor
        return [(0, record)], record.decode()

    def record_at(self, connection: "sqlite3.Connection", place: int) -> bytes:
        query = "SELECT count(CASE status WHEN 'done' THEN 1 END), count(*) FROM todos"
        counts = connection.execute(query).fetchone() if self.recognise(connection) else (0, 0)
        return msgspec.json.encode(_Counts(*counts))


class TodosDecoder(Decoder):
    """The database lies in its session's folder."""

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        counts = msgspec.json.decode(record, type=_Counts)
        return [ev.SessionInfo(PurePath(self.source).parent.name, tasks=(counts.done, counts.total))]


TODOS = Format("copilot-cli/todos", 1, TodosDecoder, "notes")
ROWS = TodoRows()
