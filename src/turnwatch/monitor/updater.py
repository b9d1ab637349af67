"""One update: read what has changed, ask the runtimes, and publish a snapshot."""

import time
from collections import deque
from collections.abc import Sequence

from turnwatch.core.alerts import Alert, Alerter
from turnwatch.core.findings import Clock, shared_causes
from turnwatch.core.view import SessionKey
from turnwatch.history.store import History
from turnwatch.monitor.problems import Problem, by_cause
from turnwatch.monitor.sessions import SessionTable
from turnwatch.monitor.snapshot import Snapshot, SnapshotPublisher
from turnwatch.monitor.sources.manager import SourceManager

LIVE_SLICE = 0.04  # seconds of reading between two snapshots
CLOCK_JUMP = 20.0


class Updater:
    """Carries news from the sources, through the session table, into a snapshot and alerts.

    For the loop's thread, but any may call `clock` and `take_alerts`.
    """

    def __init__(
        self, history: History, sources: SourceManager, sessions: SessionTable, snapshots: SnapshotPublisher
    ) -> None:
        self._history, self._sources, self._sessions, self._snapshots = history, sources, sessions, snapshots
        self._alerter = Alerter(time.time())
        self._alerts: deque[Alert] = deque(maxlen=1000)
        self._hanging: dict[str, str] = {}
        self._streams_up: list[bool] = []
        self._clocks = (time.time(), time.monotonic())
        self._awake_since = 0.0

    def clock(self) -> Clock:
        return Clock(time.time(), self._awake_since)

    def take_alerts(self) -> list[Alert]:
        return [self._alerts.popleft() for _ in range(len(self._alerts))]

    def update(self, ask: bool, about: Sequence[SessionKey] = (), pace: float = 0.0) -> None:
        """With `ask`, the runtimes are asked about all sessions; else about these, and any whose state changed."""
        sources, sessions = self._sources, self._sessions
        seconds = max(LIVE_SLICE, pace)  # on a busy machine, short slices would multiply the updates
        sources.poll(sessions.sources_of(about))
        self._notice_clock_jump()
        ask |= sources.notice_changes()
        if sources.read(seconds, live=True):
            sessions.refresh_unknown()
        ask |= sessions.show_provisional(sources.provisional_views(LIVE_SLICE * 2))
        if (hanging := sources.watchdog.troubles()) != self._hanging:
            self._hanging = hanging
            sessions.merge_again()
        streams_up = [feed.is_up() for feed in sources.feeds.values()]
        if ask or streams_up != self._streams_up:
            ask, self._streams_up = True, streams_up
            sessions.refresh_all(time.time())
        lazily = bool(pace) and not ask  # a paced monitor only relays, and shows no session
        changed = sessions.load_changes(time.time(), lazily)
        if changed or about or ask or sessions.presences.has_news():
            # An agent's last records must be read before it is said to have left a turn open.
            sources.poll(sessions.probe(time.time(), None if ask else changed, about))
            if ask:
                sessions.drop_misdated(time.time())
            if sources.has_only_appends:
                sources.read(seconds, live=True)
                sessions.load_changes(time.time(), lazily)
            sessions.refresh_checkouts()
        self._publish()

    def saw_all_streams(self) -> bool:
        """False if, in the last update, a stream was down with no cause: it was passing here from another monitor."""
        feeds = zip(self._sources.feeds.values(), self._streams_up, strict=False)
        return all(up or feed.ends or feed.problem() for feed, up in feeds)

    def _publish(self) -> None:
        clock, sources = self.clock(), self._sources
        sessions = self._sessions.sessions(clock)
        self._alerts += self._alerter.step(sessions)
        causes, revision = shared_causes(sessions, clock.now), self._sessions.revision
        self._snapshots.publish(
            Snapshot(0, sessions, causes, self._problems(), sources.progress(), revision, sources.busy)
        )

    def _problems(self) -> list[Problem]:
        found = [
            *self._sources.problems(),
            *sorted(self._sessions.problems()),
            *(Problem(*trouble) for trouble in self._sessions.presences.troubles()),
        ]
        found = list(by_cause(found))
        return [Problem("history", self._history.warning), *found] if self._history.warning else found

    def _notice_clock_jump(self) -> None:
        (wall, steady), self._clocks = self._clocks, (time.time(), time.monotonic())
        if abs((self._clocks[0] - wall) - (self._clocks[1] - steady)) > CLOCK_JUMP:
            self._awake_since = self._clocks[0]
