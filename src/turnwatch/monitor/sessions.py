"""The sessions that are live or recent: their stored views, and what the runtimes say of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from turnwatch.config import Config
from turnwatch.core.findings import Clock
from turnwatch.core.merge import merge
from turnwatch.core.session import BUSY, RECENT, Session, Sighting, Status
from turnwatch.core.view import Counts, SessionKey, View
from turnwatch.history import operator
from turnwatch.history import sessions as stored
from turnwatch.history.store import History
from turnwatch.monitor.checkouts import Checkouts
from turnwatch.monitor.families import Families
from turnwatch.monitor.presences import NO_PRESENCE, Presences
from turnwatch.monitor.problems import Problem
from turnwatch.monitor.sources.compatibility import compatibility_problems

DIAGNOSED_EACH_TICK = 1000  # more sessions than this take turns
UNSTORED = -1  # the id of a provisional view, which has no rows in history


class SessionTable:
    """The live and recent sessions, each merged from its stored views and its presence.

    For the loop's thread. Any thread may call `pin` and `look_up`.
    """

    def __init__(
        self,
        history: History,
        scope: stored.Scope,
        config: Config,
        is_linked: Callable[[str], bool],
        is_behind: Callable[[str], bool],
        read_only: bool,
        presences: Presences,
    ) -> None:
        self._history, self._scope, self._config, self._read_only = history, scope, config, read_only
        self._is_linked, self._is_behind = is_linked, is_behind
        self._sightings: dict[SessionKey, list[Sighting]] = {}
        self._merged: dict[SessionKey, Session] = {}
        self._stale: set[SessionKey] = set()
        self._put_off: set[SessionKey] = set()  # stale too, but they can wait until a runtime is shown them
        self._problems: dict[SessionKey, list[Problem]] = {}
        self._loaded_sources: set[str] = set()
        self.revision = 0
        self.pinned: list[SessionKey] = []  # once for each caller of `pin`
        self.presences = presences
        self.checkouts = Checkouts()
        self._families = Families(config.thresholds, read_only, self.checkouts, presences)
        self._provisional: dict[SessionKey, dict[str, View]] = {}  # by source

    def _empty_copy(self) -> "SessionTable":
        """An empty table with the same settings, which waits for slow runtimes."""
        settings = (self._history, self._scope, self._config, self._is_linked, self._is_behind)
        table = SessionTable(*settings, self._read_only, Presences(self.presences.watchdog, patient=True))
        table._families.acknowledgements = self._families.acknowledgements
        table._families.first_look = self._families.first_look
        return table

    @contextmanager
    def pin(self, key: SessionKey) -> Iterator[None]:
        """Meanwhile the session stays in the table, however old."""
        self.pinned.append(key)
        try:
            yield
        finally:
            self.pinned.remove(key)

    def _horizon(self, now: float) -> float:
        return now - RECENT if self._scope is None else -1.0

    def open(self, now: float) -> None:
        self.revision = int(str(self._history.meta("revision")))
        self._families.first_look = float(str(self._history.meta("created")))
        self.load_acknowledgements(now)
        self._loaded_sources = set(self._scope or ())
        keys = stored.keys_since(self._history, self._scope, self._horizon(now))
        self.load({*keys, *self._sightings})

    def load_acknowledgements(self, now: float) -> None:
        acknowledgements = operator.acknowledgements(self._history, now - RECENT)
        if acknowledgements != self._families.acknowledgements:
            self._families.acknowledgements = acknowledgements
            self._families.forget_all()

    def load(self, keys: Iterable[SessionKey]) -> None:
        ignored = self._config.sources.ignore if self._scope is None else ()
        wanted = [key for key in keys if key.runtime not in ignored]
        for key, sightings in stored.sightings(self._history, self._scope, wanted).items():
            if key in self._provisional:
                sightings = _with_provisional(sightings, self._provisional[key])
            if sightings or key in self.presences.known:
                self._sightings[key] = sightings
                self._stale.add(key)
                self._problems.pop(key, None)
                if problems := list(compatibility_problems(sightings)):
                    self._problems[key] = problems
            else:
                self._drop(key)

    def show_provisional(self, views: Mapping[str, Sequence[View]]) -> bool:
        """These stand in for their sources' stored views. True if any is new or gone."""
        if not (views or self._provisional):
            return False
        before, provisional = self._provisional, dict[SessionKey, dict[str, View]]()
        for source, found in views.items():
            for view in found:
                provisional.setdefault(view.key, {})[source] = view
        self._provisional = self.presences.provisional = provisional
        changed = [key for key in {*before, *provisional} if before.get(key) != provisional.get(key)]
        self.load(changed)
        return bool(changed)

    def problems(self) -> set[Problem]:
        """Signs that an agent's format has changed."""
        return {problem for problems in self._problems.values() for problem in problems}

    def sources_of(self, keys: Iterable[SessionKey]) -> list[str]:
        return [sighting.source for key in keys for sighting in self._sightings.get(key, ())]

    def _drop(self, key: SessionKey) -> None:
        self._problems.pop(key, None)
        self._sightings.pop(key, None)
        self._merged.pop(key, None)
        self._families.forget(key)
        self._stale.discard(key)
        self._put_off.discard(key)

    def load_changes(self, now: float, lazily: bool = False) -> list[SessionKey]:
        """Takes in what any monitor has saved. Returns the sessions to ask the runtimes about at once.

        `lazily`: a session that has only got on with its turn stays as it was until a runtime is asked about it.
        """
        changed = stored.changed_since(self._history, self.revision)
        self.revision = max((row[4] for row in changed), default=self.revision)
        horizon = self._horizon(now)
        keys = {SessionKey(*row[:3]) for row in changed if row[3] >= horizon or row[:3] in self._sightings}
        if self._scope is not None and len(self._scope) != len(self._loaded_sources):
            # A source that was slow to open may hold nothing new, and then no change tells of its sessions.
            earlier, self._loaded_sources = self._loaded_sources, set(self._scope)
            keys.update(stored.keys_since(self._history, self._loaded_sources - earlier, horizon))
        before = {key: self._merged.get(key) for key in keys}
        can_wait = keys.difference(self._stale, self.pinned) if lazily else ()
        self.load(keys)
        for key in can_wait:
            if _has_only_worked_on(before[key], self._sightings.get(key, ())):
                self._put_off.add(key)
                self._stale.remove(key)
                keys.remove(key)
        self._merge(now)
        return [key for key in keys if key in self._merged and _needs_probing(before[key], self._merged[key])]

    def refresh_all(self, now: float) -> None:
        """Time has passed, or a link has changed. Sessions that have grown old leave."""
        self._merge_put_off(now)
        self._families.forget_oldest(DIAGNOSED_EACH_TICK)
        horizon, is_linked = self._horizon(now), self._is_linked
        parents = {s.parent_key for s in self._merged.values() if s.parent and s.updated >= horizon}
        for session in list(self._merged.values()):
            key = session.key
            if (
                session.updated < horizon
                and not session.alive
                and key not in self.pinned
                and key not in parents
            ):
                self._drop(key)
            elif session.state in (BUSY if session.updated < now - RECENT else ("unknown",)):
                self._stale.add(key)
            else:
                for sighting in session.sightings:
                    if sighting.linked != is_linked(sighting.source):
                        self._stale.add(key)

    def drop_misdated(self, now: float) -> None:
        """An old session is loaded as recent if its last record is dated ahead."""
        horizon = self._horizon(now)
        for key in [session.key for session in self._merged.values() if session.updated < horizon]:
            if not (self.presences.of(key).status.alive or key in self.pinned):
                if any(sighting.view.updated > now for sighting in self._sightings[key]):
                    self._drop(key)

    def refresh_checkouts(self) -> None:
        self.checkouts.refresh({s.cwd for key, s in self._merged.items() if s.cwd and not key.host})

    def merge_again(self) -> None:
        self._stale.update(self._merged)

    def refresh_unknown(self) -> None:
        self._stale |= {key for key, session in self._merged.items() if session.state == "unknown"}

    def _merge(self, now: float) -> None:
        while self._stale:
            key = self._stale.pop()
            sightings = [
                Sighting(s.id, s.source, s.view, self._is_linked(s.source)) for s in self._sightings[key]
            ]
            status = self.presences.of(key).status
            for sighting in sightings:
                if sighting.id != UNSTORED:
                    if self._is_behind(sighting.source):
                        status = replace(status, unreachable=True)
                elif sighting.view.agent and status.alive is False:
                    # The part that is not read yet may name a later process.
                    status = Status(unreachable=True)
            session = self._merged[key] = merge(key, sightings, status, now)
            if (parent := session.parent_key) and parent not in self._sightings:
                self.load([parent])

    def _merge_put_off(self, now: float) -> None:
        if self._put_off:
            self._stale |= self._put_off
            self._put_off.clear()
            self._merge(now)

    def _all_merged(self, now: float) -> list[Session]:
        self._merge_put_off(now)
        return list(self._merged.values())

    def probe(
        self,
        now: float,
        changed: Iterable[SessionKey] | None = None,
        pinned: Iterable[SessionKey] = (),
        adopt: bool = True,
    ) -> set[str]:
        """Asks the runtimes. Returns the sources of sessions that have just gone, which may hold last records."""
        self._merge(now)
        presences = self.presences
        before = presences.known
        few = None if changed is None else [self._merged[key] for key in changed if key in self._merged]
        watched = [self._merged[key] for key in pinned if key in self._merged]
        touched = presences.ask(partial(self._all_merged, now), few, watched)
        unlisted = [key for key in touched if key not in self._sightings and presences.of(key).status.alive]
        if adopt and self._scope is None and unlisted:
            self.load(unlisted)
            self._merge(now)
            if few := [self._merged[key] for key in unlisted if key in self._merged]:
                presences.touch(touched)
                touched = presences.ask(partial(self._all_merged, now), few)
        gone = set()
        for key in touched.intersection(self._sightings):
            status, sightings = presences.of(key).status, self._sightings[key]
            if not sightings and not status.alive:
                self._drop(key)
            elif status != before.get(key, NO_PRESENCE).status:
                self._stale.add(key)
                if status.alive is False or status.state == "idle":
                    gone |= {sighting.source for sighting in sightings}
        return gone

    def sessions(self, clock: Clock) -> list[Session]:
        """By need, each followed by its sub-agents."""
        self._merge(clock.now)
        if self.checkouts.take_news():
            self._families.forget_all()
        return self._families.by_need(self._merged, clock)

    def all_sessions(self, clock: Clock, page: int = stored.PAGE) -> Iterator[Session]:
        """Those in the table, then every older one, a page at a time so that memory stays flat."""
        yield from self.sessions(clock)
        older = [key for key in stored.keys_since(self._history, self._scope, -1) if key not in self._merged]
        for start in range(0, len(older), page):
            yield from self.look_up(older[start : start + page], clock)

    def look_up(self, keys: Sequence[SessionKey], clock: Clock) -> list[Session]:
        table = self._empty_copy()
        table.load(keys)
        table.probe(clock.now, adopt=False)
        found = {session.key: session for session in table.sessions(clock)}
        return [found[key] for key in keys if key in found]


def _with_provisional(stored: Sequence[Sighting], provisional: Mapping[str, View]) -> list[Sighting]:
    """A provisional view has no totals, so it takes those of the part that has been read."""
    sightings = [sighting for sighting in stored if sighting.source not in provisional]
    for source, unstored in provisional.items():
        read = next((sighting.view for sighting in stored if sighting.source == source), None)
        view = replace(
            unstored, counts=Counts(), extra=Counts(), input_tokens=None, output_tokens=None, cost=None
        )
        if read:
            view.counts, view.extra, view.cost = read.counts, read.extra, read.cost
            view.input_tokens, view.output_tokens = read.input_tokens, read.output_tokens
            view.title = unstored.title or read.title
        sightings.append(Sighting(UNSTORED, source, view))
    return sightings


_AFFECTING_STATE = attrgetter(
    "agent", "ended", "parent", "cwd", "branch", "requests", "retries", "compactions"
)


def _has_only_worked_on(before: Session | None, sightings: Sequence[Sighting]) -> bool:
    """Whether it is still at work in the same turn, with no request: its presence and state are then the same."""
    if before is None or before.state != "working" or not len(before.sightings) == len(sightings) == 1:
        return False
    was, now = before.sightings[0].view, sightings[0].view
    if now.requests or not ((turn := was.open_turn) and (later := now.open_turn)):
        return False
    return (turn.number, turn.id) == (later.number, later.id) and _AFFECTING_STATE(was) == _AFFECTING_STATE(
        now
    )


def _needs_probing(before: Session | None, after: Session) -> bool:
    if before is None or before.alive is False:
        return True
    if _processes(before) != _processes(after):
        return True
    return (before.turn, before.requests, before.state) != (after.turn, after.requests, after.state)


def _processes(session: Session) -> list[object]:
    """What each source says of the session's process."""
    return [(s.view.standing or s.view.agent, s.view.ended) for s in session.sightings]
