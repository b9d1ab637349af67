"""The main screen's layout and selection. Its commands are in `main`."""

import time
from functools import partial
from typing import Any

from textual import events
from textual.app import ComposeResult

from turnwatch.core.query import Query
from turnwatch.core.session import Session
from turnwatch.ui import status
from turnwatch.ui.lines import Line, joined, wrap
from turnwatch.ui.listing import Listing
from turnwatch.ui.orders import Orders
from turnwatch.ui.panes.lower import LowerPanes
from turnwatch.ui.panes.sessions import FRAME_LINES, SessionsPane
from turnwatch.ui.panes.summary import SUMMARY_LINES, session_facts
from turnwatch.ui.screens.base import FilteredScreen
from turnwatch.ui.widgets.canvas import Bar
from turnwatch.ui.widgets.row_list import RowList
from turnwatch.ui.wording import counted

ROOMY = (100, 32)  # below this size the lower panes become tabs
NARROW = 56  # below this width the list stands alone, until another pane is asked for
GLANCE = 1.0  # seconds on a session before it counts as read
RATE_MINUTES = 12


class MainLayout(FilteredScreen):
    """The list of sessions, and the panes that follow its selection."""

    example = "stuck  runtime:codex  project:api  state:idle  code:llm.*"

    def __init__(self, orders: Orders) -> None:
        super().__init__()
        monitor = self.context.monitor
        self.orders, orders.changed = orders, self._orders_changed
        self.listing = Listing(monitor, self.new_job_thread(), self.update)
        self.sessions = SessionsPane(self.orders)
        self.sessions.moved, self.sessions.nothing = self._selection_moved, self._nothing
        self.sessions.caption = self._selected_facts
        self.lower = LowerPanes(monitor, self.new_job_thread, self.orders)
        self.panes = [self.sessions, *self.lower.panes]
        self.pane, self.sessions.active = self.sessions, True
        self.header = Bar(self._header_lines, "surface")
        self.banner = Bar(lambda width: self._notices())
        self.zoomed = False
        self.settled = False  # until then the selection keeps to the neediest session
        self._tab: RowList[Any] = self.lower.now
        self._arranged: object = None
        self._selected_at = time.monotonic()
        self.place_when_selected = 0  # of the selected session in the list
        self._rate_thread, self.writes = self.new_job_thread(), self.new_job_thread(finishes=True)
        self._error_rate: list[int] = []
        self._rate_asked: tuple[object, float] = (None, 0.0)

    def compose(self) -> ComposeResult:
        yield from (self.header, self.banner, self.sessions, self.lower, self.footer)

    def on_mount(self) -> None:
        self.update()

    def on_screen_resume(self) -> None:
        self.update()

    def on_resize(self) -> None:
        self.arrange_panes()

    async def take_key(self, event: events.Key) -> None:
        self.settled |= bool(self.sessions.rows)
        await super().take_key(event)

    def update(self) -> None:
        monitor, pane = self.context.monitor, self.sessions
        in_use = {
            session.key for session in (pane.current, self.listing.old_session) if session
        } | pane.marked
        everything, rows = self.listing.everything(), self.listing.sessions(self.wanted, in_use)
        if pane.marked:
            pane.marked &= {session.key for session in everything}
        pane.filter_note = self._filter_note(len(rows), len(everything))
        if not self.settled:
            pane.reset()
            self._selected_at = time.monotonic()  # nobody chose it, so leaving it does not read it
            # Other hosts' sessions are unknown at first, and so in no order yet.
            self.settled = bool(rows) and rows[0].state != "unknown" and not monitor.snapshot.busy
        pane.last_line = self.listing.fold_line(self.context.keys)
        pane.show(rows)
        self._follow_selection()
        self.arrange_panes()
        self._ask_error_rate()
        for bar in (self.header, self.banner, self.footer):
            bar.redraw()

    def filter_changed(self) -> None:
        self.update()

    def _orders_changed(self) -> None:
        self.lower.reload()
        self.context.update_screens()

    def _selection_moved(self) -> None:
        self.settled = True
        self._follow_selection()
        self.footer.redraw()

    def _follow_selection(self) -> None:
        left, now = self.lower.session, self.sessions.current
        if (left and left.key) != (now and now.key):
            # On leaving, since a session that is read sinks in the list and would take the cursor along.
            if left and time.monotonic() - self._selected_at >= GLANCE:
                self.mark_seen(left)
            self._selected_at, self.place_when_selected = time.monotonic(), self.sessions.cursor
        self.lower.follow(now)

    def mark_seen(self, session: Session) -> None:
        if session.unread:
            self.writes.queue(partial(self.context.monitor.mark_seen, session), lambda _: None)

    # Layout

    def activate(self, pane: RowList[Any]) -> None:
        if not self.sessions.rows:
            pane = self.sessions
        if pane is not self.sessions:
            self._tab = pane
        super().activate(pane)
        self.arrange_panes()

    def show_now(self) -> None:
        """Makes it the tab that shows, and gives the keys to the list."""
        self._tab = self.lower.now
        self.activate(self.sessions)

    def arrange_panes(self) -> None:
        width, height = self.app.size
        # Not the rows that a filter leaves, or the panes would jump at each letter.
        count = len(self.listing.everything()) if self.filter_text else self.sessions.line_count
        notices = len(self._notices())
        state = (width, height, count, notices, self.zoomed, self.pane, self._tab)
        if state == self._arranged:
            return
        self._arranged = state
        roomy = width >= ROOMY[0] and height >= ROOMY[1]
        self.banner.display = bool(notices)
        self.banner.set_height(notices)
        self.sessions.display = not self.zoomed or self.pane is self.sessions
        self.lower.display = (
            bool(count) and height >= 16 and width >= NARROW and not self.zoomed
        ) or self.pane is not self.sessions
        self.sessions.shows_footing = not self.lower.display
        most = (height - notices) * (42 if roomy else 46) // 100
        wanted = max(count, 3) + FRAME_LINES - SUMMARY_LINES
        self.sessions.set_height(min(wanted, most) if self.lower.display else "1fr")
        self.lower.arrange_panes(None if roomy and not self.zoomed else self._tab)
        if self.lower.tools.with_steps != self.zoomed:
            self.lower.tools.with_steps = self.zoomed
            self.lower.reload()

    # Above and below

    def _header_lines(self, width: int) -> list[Line]:
        monitor = self.context.monitor
        return [status.header(monitor.snapshot, self._error_rate, monitor.read_only, width)]

    def _selected_facts(self, width: int) -> Line:
        session = self.sessions.current
        return session_facts(session, width + 2) if session and not self.sessions.shows_footing else []

    def _filter_note(self, shown: int, known: int) -> Line:
        if self.filter_text:
            return [(f"/{self.filter_text}", "accent"), (f"  {shown} of {known}", "muted")]
        sub_agents, dismissed = self.listing.hidden_sub_agents, self.listing.hidden_dismissed
        hidden = (
            ("sub_agents", sub_agents and counted(sub_agents, "more sub-agent")),
            ("ended", dismissed and f"{dismissed} dismissed"),
        )
        shown_key = self.context.keys.shown
        return joined(
            [(shown_key(name), "accent bold"), (f" shows {what}", "muted")] for name, what in hidden if what
        )

    def _notices(self) -> list[Line]:
        monitor = self.context.monitor
        lines = status.quota_lines(monitor.snapshot, monitor.read_only, self.app.size.width)
        lines += status.notices(monitor.snapshot, self.context.keys.shown("sources"))
        if self.mistake:
            lines.append([(" ✗ ", "bad"), (self.mistake, "")])
        if self.zoomed and self.pane is not self.sessions and (session := self.sessions.current):
            lines.append(self.sessions.line(session, self.app.size.width - 2))
            lines[-1].insert(0, (" ", ""))
        return lines

    def _nothing(self, width: int) -> list[Line]:
        if not self.listing.everything():
            return self.listing.nothing_found(self.context.keys, width)
        if not self.filter_text:
            return wrap("Every session has ended and been dismissed.", width, "muted")
        return wrap(self.nothing_matches("session"), width, "muted")

    def _ask_error_rate(self) -> None:
        def found(counts: list[int]) -> None:
            self._error_rate = counts
            self.header.redraw()

        monitor, now = self.context.monitor, time.time()
        if abs(now - self._rate_asked[1]) <= 2:
            return
        end = (now // 60 + 1) * 60
        facts = (end, sum(session.counts.errors for session in monitor.snapshot.sessions))
        if facts != self._rate_asked[0]:
            self._rate_asked = (facts, now)
            search = monitor.queries.errors(Query())
            self._rate_thread.run(
                partial(search.histogram, end - RATE_MINUTES * 60, end, RATE_MINUTES), found
            )
