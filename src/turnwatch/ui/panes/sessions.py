"""The list of sessions, by need."""

import time
from collections.abc import Callable, Sequence
from operator import attrgetter

from turnwatch.core.session import Session
from turnwatch.core.text import age
from turnwatch.core.view import SessionKey
from turnwatch.ui.glyphs import STATES, leading_finding, state_word
from turnwatch.ui.lines import Line, fit, length
from turnwatch.ui.orders import Orders
from turnwatch.ui.panes.session_columns import (
    COLUMNS,
    RIGHT_ALIGNED,
    Longest,
    column_widths,
    gap_after,
    gauge_width,
)
from turnwatch.ui.panes.summary import spending, summary
from turnwatch.ui.repositories import branch_label, by_repository, repository_of
from turnwatch.ui.widgets.charts import gauge
from turnwatch.ui.widgets.row_list import RowList
from turnwatch.ui.wording import relative, short_path

FRAME_LINES = 6  # the border, the column headers and the summary
MEASURED_ROWS = 300  # around the cursor, for the columns' widths


class SessionsPane(RowList[Session]):
    title = "Sessions"

    def __init__(self, orders: Orders) -> None:
        super().__init__("sessions")
        self.marked: set[SessionKey] = set()
        self.filter_note: Line = []
        self.nothing: Callable[[int], list[Line]] = lambda width: []
        self._orders = orders
        self._depths: dict[SessionKey | None, int] = {}  # empty if no row is a sub-agent
        self._longest = Longest()
        self.grouped = False  # by repository
        self.last_line: Line = []  # under the rows

    def show(self, rows: Sequence[Session]) -> None:
        dividers: dict[int, Line] = {}
        if self.grouped:
            groups, rows = by_repository(rows), []
            for repository, members in groups.items():
                place = (
                    f"{repository.host}:{repository.folder}"
                    if repository.host
                    else short_path(repository.folder)
                )
                title = [(repository.name or "no folder", "accent bold"), (f"  {place}", "muted")]
                dividers[len(rows) + len(dividers)] = title
                rows += members
        if self.last_line:
            dividers[len(rows) + len(dividers)] = self.last_line
        self.dividers = dividers
        depths = self._depths
        depths.clear()
        if any(map(attrgetter("parent"), rows)):
            for session in rows:
                depths[session.key] = depths.get(session.parent_key, -1) + 1 if session.parent else 0
        start = max(min(self.cursor - MEASURED_ROWS // 2, len(rows) - MEASURED_ROWS), 0)
        self._longest = self._measure(rows[start : start + MEASURED_ROWS])
        super().show(rows)

    def _measure(self, rows: Sequence[Session]) -> Longest:
        places = {(s.key.host, s.cwd, s.repository, s.branch): s for s in rows}.values()
        return Longest(
            max((len(s.name) + 2 * self._depths.get(s.key, 0) for s in rows), default=0),
            max((len(s.key.runtime_at_host) for s in rows), default=0),
            max((len(self._project(s)) for s in places), default=0),
            max((len(branch_label(s)) for s in places), default=0),
            max((len(_plan(s)) for s in rows if s.tasks), default=0),
        )

    def identity(self, row: Session) -> SessionKey:
        return row.key

    def note(self) -> Line:
        marks = [(f"{len(self.marked)} marked", "accent bold")] if self.marked else []
        return marks + [("  ", "")] * bool(marks and self.filter_note) + self.filter_note

    def when_empty(self, width: int) -> list[Line]:
        return self.nothing(width)

    def footing(self, width: int) -> list[Line]:
        session = self.current
        return summary(session, self.context.keys, self._orders, width) if session else []

    def heading(self, width: int, height: int) -> list[Line]:
        titles = {name: [(name, "muted")] for name in COLUMNS}
        if not gauge_width(width):
            titles["context"] = [("ctx", "muted")]
        return [self._laid_out(titles, width, "")] if self.rows else []

    def line(self, row: Session, width: int) -> Line:
        word = state_word(row)
        glyph, color = STATES[word]
        quiet = "muted" if word in ("idle", "ended", "unknown") else ""
        depth = self._depths.get(row.key, 0)
        name = f"{'  ' * (depth - 1)}└ {row.name}" if depth else row.name
        finding = leading_finding(row)
        doing = relative(finding.evidence if finding else row.activity, row.cwd)
        note = "dismissed " if row.dismissed else "snoozed " if row.findings and not finding else ""
        errors, since = row.counts.errors, finding.since if finding else row.since or row.updated
        cells: dict[str, Line] = {
            "state": [(f"{glyph} {word}", color)],
            "session": [(name, quiet or "bold" * (not depth))],
            "agent": [(row.key.runtime_at_host, "muted")],
            "project": [(self._project(row), "muted")],
            "branch": [(branch_label(row), "muted")],
            "doing": [(note, "warning"), (doing, "bad" if finding else quiet)],
            "plan": [(_plan(row), quiet or "info")],
            "for": [(age(time.time() - since) if since else "", "muted")],
            "model": [(row.model, "muted")],
            "spent": [(spending(row, short=True), "muted")],
            "context": gauge(row.context_tokens, row.context_limit, gauge_width(width)),
            "errors": [(str(min(errors, 99_999) or ""), "muted")],
        }
        return self._laid_out(cells, width, "✓" * (row.key in self.marked))

    def _project(self, session: Session) -> str:
        return "" if self.grouped else repository_of(session).name

    def _laid_out(self, cells: dict[str, Line], width: int, mark: str) -> Line:
        line: Line = [(f"{mark:2}" if self.marked else "", "accent bold")]
        for name, size in column_widths(width, width - length(line), self._longest).items():
            content = cells[name]
            if name in RIGHT_ALIGNED:
                content = [(" " * (size - length(content)), ""), *content]
            line += [*fit(content, size), (" " * gap_after(name, width), "")]
        return line[:-1]


def _plan(session: Session) -> str:
    return f"{session.tasks[0]}/{session.tasks[1]}" if session.tasks else ""
