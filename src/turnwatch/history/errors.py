"""Searching past errors."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from turnwatch.core.query import SESSION_FIELDS, BadQuery, Query, Term, as_pattern, known_codes
from turnwatch.core.timeline import Item, Placed, pair
from turnwatch.core.view import SessionKey
from turnwatch.history.sessions import Scope, scope_condition
from turnwatch.history.store import History, storable
from turnwatch.history.timeline import decode_entries, entries_before

GroupBy = Literal["code", "session", "project", "tool"]
Condition = tuple[str, list[object]]


class StoredError(NamedTuple):
    row: int
    host: str
    runtime: str
    session: str
    key: str
    time: float
    code: str
    native_code: str | None
    http_status: int | None
    retry: str
    fatal: bool
    inferred: bool
    tool: str | None
    project: str
    message: str

    @property
    def session_key(self) -> SessionKey:
        return SessionKey(self.host, self.runtime, self.session)

    @property
    def id(self) -> str:
        """The same in every history that holds this error."""
        from hashlib import sha256

        return sha256("\0".join((*self.session_key, self.key)).encode()).hexdigest()[:16]


class Group(NamedTuple):
    value: str | None
    errors: int
    first: float
    last: float


class Evidence(NamedTuple):
    """What history keeps about an error, whatever has become of its source."""

    record: bytes  # the start of the original record
    lead_up: list[Item]
    view: int
    turn: int | None  # None once the source was rewritten without it
    place: int


_COLUMNS = f"errors.id, {', '.join(StoredError._fields[1:])}"
_HAS_WORDS = "errors.id IN (SELECT rowid FROM error_words WHERE error_words MATCH ?"
NEAREST = 5000  # errors in which a page is looked for first


def _like(pattern: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", storable(pattern))


def _value_condition(field: str, value: str) -> Condition:
    if field == "text" and re.search(r"[^\W_]", value):
        # A phrase whose last word may be unfinished, so that results show while it is being typed.
        words = '"{}" *'.format(storable(value).replace('"', '""'))
        return f"{_HAS_WORDS})", [words]
    if field in ("text", "grep"):
        return r"message LIKE ? ESCAPE '\'", [f"%{_like(value)}%"]
    if field == "code" and (codes := known_codes(value)):
        return f"code IN ({', '.join('?' * len(codes))})", list(codes)
    column = {"code": "native_code", "status": "http_status", "host": "iif(host = '', 'local', host)"}.get(
        field, field
    )
    pattern = _like(as_pattern(field, value)).replace("*", "%").replace("?", "_")
    return rf"coalesce({column}, '') LIKE ? ESCAPE '\'", [pattern]


def _term_condition(term: Term) -> Condition:
    if term.field in SESSION_FIELDS:
        raise BadQuery(f'"{term.field}" applies to sessions, not to errors')
    parts = (
        [("fatal", [])] if term.field == "fatal" else [_value_condition(term.field, v) for v in term.values]
    )
    either = " OR ".join(sql for sql, _ in parts)
    return f"{'NOT ' * term.negated}({either})", [value for _, values in parts for value in values]


class ErrorSearch:
    def __init__(
        self, history: History, scope: Scope, query: Query, session: SessionKey | None = None
    ) -> None:
        """Raises BadQuery if the query has terms that errors lack."""
        self._history = history
        parts = [_term_condition(term) for term in query.terms]
        if query.since is not None:
            parts.append(("time >= ?", [query.since]))
        if query.until is not None:
            parts.append(("time < ?", [query.until]))
        if session is not None:
            parts.append(("host = ? AND runtime = ? AND session = ?", list(session)))
        parts.append(("NOT hidden", []) if scope is None else _in_scope(scope))
        self._where = " AND ".join(sql for sql, _ in parts)
        self._values = [value for _, values in parts for value in values]

    def _select(self, columns: str, rest: str = "", values: Sequence[object] = ()) -> Iterator[Any]:
        return self._history.db.execute(
            f"SELECT {columns} FROM errors WHERE {self._where} {rest}", [*self._values, *values]
        )

    def within(self, by: GroupBy, value: str | None) -> "ErrorSearch":
        """Exactly the errors of one of `groups`."""
        narrowed = copy.copy(self)
        narrowed._where, narrowed._values = f"{self._where} AND {by} IS ?", [*self._values, value]
        return narrowed

    def oldest_first(self) -> Iterator[StoredError]:
        return map(StoredError._make, self._select(_COLUMNS, "ORDER BY time, id"))

    def page(self, size: int, after: StoredError | None = None) -> list[StoredError]:
        """The newest first. `after` is the last error of the page before."""
        older, values = ("AND (time, id) < (?, ?)", [after.time, after.row]) if after else ("", [])
        rest = (f"{older} ORDER BY time DESC, id DESC LIMIT ?", [*values, size])
        rows = list(self._nearest(after)._select(_COLUMNS, *rest)) if _HAS_WORDS in self._where else []
        return list(map(StoredError._make, rows if len(rows) == size else self._select(_COLUMNS, *rest)))

    def _nearest(self, after: StoredError | None) -> "ErrorSearch":
        """Only the next few thousand errors. Sorting all the matches of a common word takes far longer."""
        until = f"WHERE time <= {after.time!r}" if after else ""
        nearest = f"FROM (SELECT id, time FROM errors {until} ORDER BY time DESC LIMIT {NEAREST})"
        bounds = f"rowid BETWEEN (SELECT min(id) {nearest}) AND (SELECT max(id) {nearest})"
        where = self._where.replace(
            _HAS_WORDS, f"+{_HAS_WORDS} AND {bounds} AND +rowid IN (SELECT id {nearest})"
        )
        narrowed = copy.copy(self)
        narrowed._where = f"{where} AND time > (SELECT min(time) {nearest})"
        return narrowed

    def total(self) -> Group:
        """Reads every match: on a large history, keep it off the screen's thread."""
        count, first, last = next(self._select("count(*), min(time), max(time)"))
        return Group(None, count, first or 0.0, last or 0.0)

    def groups(self, by: GroupBy) -> list[Group]:
        """The largest first."""
        rows = self._select(f"{by}, count(*), min(time), max(time)", "GROUP BY 1 ORDER BY 2 DESC, 4 DESC")
        return list(map(Group._make, rows))

    def histogram(self, start: float, end: float, buckets: int) -> list[int]:
        counts = [0] * buckets
        width = max(end - start, 1e-3) / buckets
        bucket = f"CAST((time - {float(start)!r}) / {width!r} AS INTEGER)"
        for index, count in self._select(
            f"{bucket}, count(*)", "AND time BETWEEN ? AND ? GROUP BY 1", [start, end]
        ):
            counts[min(index, buckets - 1)] += count
        return counts

    def sessions(self) -> set[SessionKey]:
        return set(map(SessionKey._make, self._select("DISTINCT host, runtime, session")))


def _in_scope(scope: Scope) -> Condition:
    in_scope, names = scope_condition(scope)
    views = f"views JOIN sources ON sources.id = views.source WHERE {in_scope}"
    seen = f"errors.id IN (SELECT error FROM error_places WHERE view IN (SELECT views.id FROM {views}))"
    same_session = (
        "(views.host, views.runtime, views.session) = (errors.host, errors.runtime, errors.session)"
    )
    outranked = f"EXISTS (SELECT 1 FROM {views} AND {same_session} AND views.rank > errors.rank)"
    return f"{seen} AND NOT (hidden AND {outranked})", [*names, *names]


def evidence(history: History, error: StoredError) -> Evidence:
    row = history.db.execute(
        "SELECT view, turn, place, record, lead_up, name FROM error_places"
        " JOIN views ON views.id = view JOIN sources ON sources.id = source"
        " WHERE error = ? ORDER BY lead_up IS NULL DESC, rank DESC, updated DESC",
        (error.row,),
    ).fetchone()
    if row is None:
        return Evidence(b"", [], 0, None, 0)
    view, turn, place, record, kept, source = row
    entries = decode_entries(kept) if kept else entries_before(history.db, view, turn, place)
    items = pair(Placed(entry.event, view, 0, source, -1 if kept else entry.offset) for entry in entries)
    return Evidence(record, items, view, None if kept else turn, place)
