"""Deciding when to notify: once for each episode, and never for what was so before the monitor started."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from turnwatch.core.session import Session
from turnwatch.core.text import one_line
from turnwatch.core.view import SessionKey

AlertKind = Literal["finding", "waiting", "fatal", "finished"]
REMEMBERED = 32  # episodes for each session


class Alert(NamedTuple):
    """Something that has begun to need the operator."""

    kind: AlertKind
    session: Session
    text: str
    since: float
    reason: str  # the finding's kind, the error's code, or the request's id


class Alerter:
    """Remembers which alerts were raised. For one thread at a time."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._told: dict[SessionKey, dict[tuple[object, ...], None]] = {}
        self._last_seen: dict[int, Session] = {}  # by `id`: most come again unchanged, and cost nothing

    def step(self, sessions: Sequence[Session]) -> list[Alert]:
        """The episodes that have begun since the last step. Give it every session, each time."""
        alerts = []
        last_seen, self._last_seen = self._last_seen, dict(zip(map(id, sessions), sessions, strict=True))
        changed = [session for name, session in self._last_seen.items() if name not in last_seen]
        replaced = {last_seen[name].key for name in last_seen.keys() - self._last_seen.keys()}
        for key in replaced.difference(session.key for session in changed):
            self._told.pop(key, None)
        for session in changed:
            first_sight = session.key not in self._told
            if first_sight and session.state == "unknown":
                continue  # it may still be loading, and its present is then no news
            told = self._told.setdefault(session.key, {})
            for names, alert in _episodes(session):
                known = any(name in told for name in names)
                for name in names:  # to the back, so that what still holds is not forgotten
                    told[name] = told.pop(name, None)
                if known:
                    continue
                # A finding begins long after its cause did, so it is old only if it was there at first sight.
                if alert.since >= self._started or (alert.kind == "finding" and not first_sight):
                    alerts.append(alert)
            while len(told) > REMEMBERED:
                del told[next(iter(told))]
        return alerts


def _episodes(session: Session) -> Iterator[tuple[list[tuple[object, ...]], Alert]]:
    """Each present alert, with the keys under which it may have been raised before."""
    for finding in session.findings:
        if not finding.snoozed and finding.source is None:
            yield (
                [(finding.kind, finding.since)],
                Alert("finding", session, finding.evidence, finding.since, finding.kind),
            )
    if session.state == "waiting" and session.waits_with is None:
        request = session.pending.request if session.pending else ""
        # Two sources may name one wait differently, so it is told by the work done before it.
        answered = max((sighting.view.resumed for sighting in session.sightings), default=0.0)
        episode = ("waiting", session.turn, session.counts.tool_calls - len(session.calls), answered)
        same_request = (
            [("request", request, session.since)] if session.pending and session.pending.time else []
        )
        yield [episode, *same_request], Alert("waiting", session, session.activity, session.since, request)
    for index, sighting in enumerate(session.sightings):
        failure = sighting.view.last_fatal
        if failure and (index == 0 or failure.extra):
            text = one_line(f"{failure.code} {failure.message}")
            yield [("fatal", failure.key)], Alert("fatal", session, text, failure.time, failure.code)
    if session.last_turn == "completed" and session.turn_ended and not session.parent:
        alert = Alert("finished", session, one_line(session.reply) or "finished", session.turn_ended, "")
        turn = session.sightings[0].view.turn
        if not any(sighting.view.only_compacts for sighting in session.sightings):
            yield [("finished", turn.number if turn else 0)], alert
