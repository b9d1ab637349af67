"""Which sessions the list shows, and what it says when there are none."""

import time
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from operator import attrgetter

from turnwatch.core.query import ERROR_FIELDS, Query, session_matches
from turnwatch.core.session import BUSY, Session
from turnwatch.core.view import SessionKey
from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.lookup import matching
from turnwatch.ui.background import JobThread
from turnwatch.ui.glyphs import STATES
from turnwatch.ui.keys import Keymap
from turnwatch.ui.lines import Line, wrap
from turnwatch.ui.wording import short_path

ASK_HISTORY_EVERY = 2.0
FINISHED_SUB_AGENTS = 3  # of each parent: one busy agent can leave dozens


def _with_few_finished_sub_agents(
    sessions: Sequence[Session], keep: Container[SessionKey]
) -> Iterator[Session]:
    finished: Counter[SessionKey | None] = Counter()
    listed: set[SessionKey] = set()
    for session in sessions:
        listed.add(session.key)
        if (
            session.parent
            and session.parent_key in listed
            and not (session.state in BUSY or session.findings)
        ):
            finished[session.parent_key] += 1
            if finished[session.parent_key] > FINISHED_SUB_AGENTS and session.key not in keep:
                continue
        yield session


def _folded_away(sessions: Sequence[Session], keep: Container[SessionKey]) -> list[list[Session]]:
    """Each ended or dismissed session that needs no row, followed by its sub-agents."""
    families: dict[SessionKey | None, list[Session]] = {}
    ended: list[list[Session]] = []
    for session in sessions:
        if session.parent and (family := families.get(session.parent_key)):
            family.append(session)
            families[session.key] = family
        elif session.dismissed or (session.state == "ended" and not (session.unread or session.findings)):
            ended.append(families.setdefault(session.key, [session]))
    ended = [family for family in ended if not any(session.state in BUSY for session in family)]
    plain = [family for family in ended if not family[0].dismissed]
    # One line saves nothing on one session, and files that are opened to be read have often all ended.
    folds = len(plain) > 1 and sum(map(len, ended)) < len(sessions)
    return [
        family
        for family in ended
        if family[0].dismissed or (folds and not any(session.key in keep for session in family))
    ]


class Listing:
    """Picks the list's rows from the snapshot. Use it on the screen's thread."""

    def __init__(self, monitor: Monitor, thread: JobThread, changed: Callable[[], None]) -> None:
        self._monitor, self._thread, self._changed = monitor, thread, changed
        self.old_session: Session | None = None  # an old session, reached from the error history
        self.all_sub_agents = self.all_ended = False
        # What the latest rows leave out:
        self.hidden_sub_agents = self.hidden_ended = self.hidden_dismissed = 0
        self._with_errors: set[SessionKey] = set()
        self._asked: tuple[Query, int, float] = (Query(), 0, 0.0)
        self._searched: list[str] | None = None

    def everything(self) -> Sequence[Session]:
        snapshot, old_session = self._monitor.snapshot, self.old_session
        return (
            [*snapshot.sessions, old_session]
            if old_session and not snapshot.session(old_session.key)
            else snapshot.sessions
        )

    def sessions(self, query: Query, keep: Container[SessionKey]) -> Sequence[Session]:
        sessions = self.everything()
        self.hidden_sub_agents = self.hidden_ended = self.hidden_dismissed = 0
        if query == Query():
            return self._unfiltered(sessions, keep)
        if any(term.field in ERROR_FIELDS for term in query.terms):
            self._ask_history(sessions, query)
            return [session for session in sessions if session.key in self._with_errors]
        return [session for session in sessions if session_matches(query, session)]

    def _unfiltered(self, sessions: Sequence[Session], keep: Container[SessionKey]) -> Sequence[Session]:
        if not self.all_ended and (folded := _folded_away(sessions, keep)):
            self.hidden_dismissed = sum(family[0].dismissed for family in folded)
            self.hidden_ended = len(folded) - self.hidden_dismissed
            hidden = {session.key for family in folded for session in family}
            sessions = [session for session in sessions if session.key not in hidden]
        rows = sessions
        if not self.all_sub_agents and any(map(attrgetter("parent"), sessions)):
            rows = list(_with_few_finished_sub_agents(sessions, keep))
        self.hidden_sub_agents = len(sessions) - len(rows)
        return rows

    def fold_line(self, keys: Keymap) -> Line:
        """The line that stands for the ended sessions that have no row."""
        if not self.hidden_ended:
            return []
        offers = ((keys.shown("ended"), " show"), (keys.shown("dismiss_all"), " dismiss all"))
        hints = (
            span for key, label in offers if key for span in ((f"  {key}", "accent bold"), (label, "muted"))
        )
        return [(f"{STATES['ended'][0]} {self.hidden_ended} ended", "muted"), *hints]

    def _ask_history(self, sessions: Sequence[Session], query: Query) -> None:
        def found(keys: set[SessionKey]) -> None:
            self._with_errors = keys
            self._changed()

        asked, version, when = self._asked
        latest = self._monitor.snapshot.version
        if query != asked or (version != latest and time.monotonic() - when > ASK_HISTORY_EVERY):
            self._asked = (query, latest, time.monotonic())
            self._thread.run(
                lambda: {session.key for session in matching(self._monitor, sessions, query)},
                found,
                supersede=query != asked,
            )

    def nothing_found(self, keys: Keymap, width: int) -> list[Line]:
        def found(places: list[str]) -> None:
            self._searched = places
            self._changed()

        snapshot = self._monitor.snapshot
        if not snapshot.version or snapshot.indexing is not None:
            return [[], [("Looking for agents…", "muted")]]
        if self._searched is None:
            self._searched = []
            self._thread.run(self._monitor.searched, found)
        offers = (
            (keys.shown("demo"), "opens the demo (`turnwatch demo`): scripted agents to try every key on"),
            (keys.shown("history"), "opens the errors of older sessions"),
        )
        return [
            [],
            [("No agents found.", "bold"), (" One that you start will show here by itself.", "")],
            [],
            *(line for key, text in offers for line in wrap(text, width, "", (f"  {key}  ", "accent bold"))),
            [],
            [("Looked for live sessions, and those of the last 24 hours, in:", "muted")],
            *([(f"  {short_path(place)}", "")] for place in self._searched),
            [],
            [("`turnwatch doctor` says what was found where, and how to get the rest.", "muted")],
        ]
