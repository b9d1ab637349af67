"""Diagnosing each session with its sub-agents, and putting those families in the order of their need."""

from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter, is_

from msgspec import Struct
from msgspec.structs import replace

from turnwatch.core.actions import ACTIONS, objection
from turnwatch.core.findings import Clock, Thresholds, diagnose
from turnwatch.core.session import RECENT, Finding, Session
from turnwatch.core.text import one_line
from turnwatch.core.view import SessionKey
from turnwatch.history import operator
from turnwatch.monitor.checkouts import Checkouts
from turnwatch.monitor.presences import NO_PRESENCE, Presences
from turnwatch.runtimes.api import Presence

DEEPEST = 32  # sub-agents of sub-agents; it also ends a cycle of parents


class _Family(Struct, gc=False):
    members: list[Session]  # a session, then its sub-agents
    order: tuple[int, float, SessionKey]


class _Diagnosis(Struct, gc=False):
    """A family, and what it was made from."""

    merged: Session
    presence: Presence
    below: Sequence[_Family]
    family: _Family


_Children = dict[SessionKey | None, list[Session]]
_ORDER = attrgetter("order")


class Families:
    """Keeps each diagnosis until its session, presence or a sub-agent changes. For one thread at a time."""

    def __init__(
        self, thresholds: Thresholds, read_only: bool, checkouts: Checkouts, presences: Presences
    ) -> None:
        self._thresholds, self._read_only = thresholds, read_only
        self._checkouts, self._presences = checkouts, presences
        self._diagnosed: dict[SessionKey, _Diagnosis] = {}  # the oldest first
        self.acknowledgements: Mapping[tuple[SessionKey, str], operator.Acknowledgement] = {}
        self.first_look = 0.0  # a turn that ended before this is not unread

    def forget(self, key: SessionKey) -> None:
        self._diagnosed.pop(key, None)

    def forget_all(self) -> None:
        self._diagnosed.clear()

    def forget_oldest(self, count: int) -> None:
        for key in list(islice(self._diagnosed, count)):
            del self._diagnosed[key]

    def by_need(self, merged: Mapping[SessionKey, Session], clock: Clock) -> list[Session]:
        """The sessions, diagnosed, each followed by its sub-agents."""
        presences, children = self._presences.known, _Children()
        for session in merged.values():
            if session.parent and (parent := session.parent_key) in merged:
                children.setdefault(parent, []).append(session)
        below = {child.key for each in children.values() for child in each}
        families, heads = [], []
        for key, session in merged.items():  # it runs for every append, so most sessions must cost no call
            if key in below:
                continue
            known = None if key in children else self._diagnosed.get(key)
            if known and known.merged is session and not known.below:
                if known.presence is presences.get(key, NO_PRESENCE):
                    families.append(known.family)
                    continue
            heads.append(session)
        placed: set[SessionKey] = set()
        families += (self._family_of(session, children, placed, clock) for session in heads)
        if not below <= placed:  # their parents form a cycle
            rest = (session for key, session in merged.items() if key in below and key not in placed)
            families += (self._family_of(session, children, placed, clock) for session in rest)
        return [member for each in sorted(families, key=_ORDER) for member in each.members]

    def _family_of(
        self, session: Session, children: _Children, placed: set[SessionKey], clock: Clock, depth: int = 0
    ) -> _Family:
        placed.add(session.key)
        below: list[_Family] = []
        if session.key in children and depth < DEEPEST:
            unplaced = [child for child in children[session.key] if child.key not in placed]
            below += (self._family_of(child, children, placed, clock, depth + 1) for child in unplaced)
            below.sort(key=_ORDER)
        presence, known = self._presences.of(session.key), self._diagnosed.get(session.key)
        if known and known.merged is session and known.presence is presence:
            if len(below) == len(known.below) and all(map(is_, below, known.below)):
                return known.family
        head = self._complete(session, [each.members[0] for each in below], clock)
        family = _family([head, *(member for each in below for member in each.members)])
        self._diagnosed[session.key] = _Diagnosis(session, presence, below, family)
        return family

    def _complete(self, merged: Session, children: Sequence[Session], clock: Clock) -> Session:
        session = replace(merged)
        waiting = next((child for child in children if child.state == "waiting"), None)
        if waiting and session.state == "working":
            session.state, session.since = "waiting", waiting.since
            session.waits_with = waiting.waits_with or waiting.key
            session.activity = f"{one_line(waiting.name, 30)}: {waiting.activity}"
        controls = self._presences.offered(session.key).controls
        if not session.key.host and (checkout := self._checkouts.of(session.cwd)):
            session.repository = checkout.repository
            # A server's session has no process of its own. An ended one's folder may have moved on.
            is_live = bool(controls) if session.alive is None else session.alive
            if is_live and not session.branch:
                session.branch = checkout.branch
        if controls and not self._read_only:
            session.can = tuple(a for a in ACTIONS if a in controls and objection(a, session) is None)
        findings = diagnose(session, children, clock, self._thresholds)
        if findings:
            session.findings = [self._with_snooze(session, finding, clock.now) for finding in findings]
        if session.turn_ended and not session.parent and session.last_turn != "cancelled":
            seen = self.acknowledgements.get((session.key, operator.SEEN))
            session.unread = session.turn_ended > max(
                self.first_look, clock.now - RECENT, seen.since if seen else 0
            )
        if session.alive is False:
            dismissal = self.acknowledgements.get((session.key, operator.DISMISSED))
            if dismissal and dismissal.until and session.updated <= dismissal.since:
                session.dismissed, session.unread = True, False
                session.findings = [replace(finding, snoozed=True) for finding in session.findings]
        return session

    def _with_snooze(self, session: Session, finding: Finding, now: float) -> Finding:
        snooze = self.acknowledgements.get((finding.source or session.key, finding.kind))
        return replace(finding, snoozed=bool(snooze and snooze.since == finding.since and now < snooze.until))


def _family(members: list[Session]) -> _Family:
    head = members[0]
    need = head.need
    if len(members) > 1:
        need = min([need, *(member.need for member in members[1:] if member.state == "waiting")])
    # By the turn's start, not the last event, so that busy rows do not keep changing places.
    return _Family(members, (need, -(head.turn_started or head.updated), head.key))
