"""Merging the views of one session, with nothing counted twice.

The view with the best role leads: the counts and the timeline are its own. The others add the errors and
compactions that they mark `extra`, and tell of the present when they are ahead or see what it cannot.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from turnwatch.core.fold import same_text
from turnwatch.core.secrets import mask
from turnwatch.core.session import RECENT, Session, Sighting, State, Status
from turnwatch.core.text import one_line
from turnwatch.core.view import Compaction, Counts, OpenCall, SessionKey, SteerNote, View

SLACK = 2.0  # two sources stamp the same moment up to this many seconds apart
UNDATED = "times"  # among what a view is blind to: its turns have only their file's time
RANK = {"record": 2, "stream": 1, "notes": 0}
T = TypeVar("T")


def leading_first(sightings: Iterable[Sighting]) -> list[Sighting]:
    return sorted(sightings, key=lambda s: (RANK[s.view.role], s.view.updated, s.id), reverse=True)


def without_copies(ordered: Sequence[Sighting]) -> list[Sighting]:
    """A second record is a copy of the first, such as an archived file. So is a stream just like another."""
    kept = list(ordered[:1])
    for sighting in ordered[1:]:
        view = sighting.view
        same = (
            k
            for k in kept
            if (k.view.role, k.view.events, k.view.counts) == (view.role, view.events, view.counts)
        )
        if view.role == "notes" or (
            view.role == "stream" and not any(k.linked >= sighting.linked for k in same)
        ):
            kept.append(sighting)
    return kept


def merge(key: SessionKey, sightings: Iterable[Sighting], status: Status, now: float) -> Session:
    ordered = leading_first(sightings)
    views = [s.view for s in without_copies(ordered)] or [View(key, "notes", updated=status.since)]
    lead = views[0]
    unlinked = [s.view for s in ordered if not s.linked or (s.view.standing and not s.view.standing.linked)]
    current = [view for view in views if not any(view is lost for lost in unlinked)]
    updated = max(view.updated for view in views)
    ended = any(view.ended and view.updated >= updated - SLACK for view in views)
    measured = max(views, key=lambda view: view.context_time)
    limit = status.context_limit or _first(view.context_limit for view in views)
    named = status.title and mask(status.title)  # it has not been through history
    session = Session(
        key=key,
        sightings=ordered,
        parent=_first(view.parent for view in views) or "",
        parent_call=_first(view.parent_call for view in views) or "",
        title=_first([*(v.title for v in views), named, *(v.first_prompt for v in views)]) or "",
        cwd=_first(view.cwd for view in views) or status.cwd,
        model=_first(view.model for view in views) or "",
        alive=False if status.alive is None and ended else status.alive,
        started=min((view.started for view in views if view.started), default=0.0),
        updated=updated,
        resumed=max(status.since, *(view.resumed for view in views)),
        counts=_counts(views),
        context_tokens=measured.context_tokens,
        # A window far smaller than what is in it was a wrong guess. A little over is an overflow.
        context_limit=limit if limit and (measured.context_tokens or 0) <= limit * 1.2 else None,
        input_tokens=_most(view.input_tokens for view in views),
        output_tokens=_most(view.output_tokens for view in views),
        cost=_most(view.cost for view in views),
        blind=tuple(
            fact for fact in lead.blind if fact not in status.sees and all(fact in v.blind for v in current)
        ),
        compactions=merge_compactions([view.compactions for view in views]),
    )
    _merge_turn(session, views, current, status)
    if cut_short := unrecorded_cancel(session):
        cancels = session.counts.tool_cancels + len(cut_short.calls)
        session.counts = replace(session.counts, tool_cancels=cancels)
    _merge_present(session, current or views, status)
    session.state = _state(session, status, now, linked=any(view.role != "notes" for view in current))
    session.steers = _merge_steers(session, views)
    session.since, activity = _activity(session)
    session.activity = one_line(activity)
    return session


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value), None)


Number = TypeVar("Number", int, float)


def _most(values: Iterable[Number | None]) -> Number | None:
    return max((value for value in values if value is not None), default=None)


def _counts(views: Sequence[View]) -> Counts:
    lead, others = views[0], views[1:]
    if not others:
        return lead.counts
    counts = replace(lead.counts, skipped_lines=sum(view.counts.skipped_lines for view in views))
    for name in ("compactions_ok", "compactions_failed", "errors"):
        beyond = max(getattr(view.extra, name) for view in others) - getattr(lead.extra, name)
        setattr(counts, name, getattr(counts, name) + max(beyond, 0))
    return counts


def merge_compactions(per_view: Sequence[Sequence[Compaction]]) -> list[Compaction]:
    """Attempts share no keys between sources, so those that overlap in time are taken to be one."""
    merged = list(per_view[0])
    for compactions in per_view[1:]:
        unmatched = list(range(len(merged)))
        for other in compactions:
            index = next((index for index in unmatched if _same_attempt(merged[index], other)), None)
            if index is None:
                index = next((index for index in unmatched[::-1] if _may_date(merged[index], other)), None)
            if index is not None:
                unmatched.remove(index)
                merged[index] = _combined(merged[index], other)
            elif other.extra or other.outcome not in ("ok", "failed"):
                merged.append(other)
    return sorted(merged, key=lambda compaction: compaction.started) if len(per_view) > 1 else merged


def _same_attempt(one: Compaction, other: Compaction) -> bool:
    if one.ended is None or other.ended is None:
        running, rest = (one, other) if one.ended is None else (other, one)
        return rest.ended is None or rest.ended >= running.started
    overlap = one.started - SLACK <= other.ended and other.started - SLACK <= one.ended
    return overlap and one.outcome == other.outcome


def _may_date(one: Compaction, other: Compaction) -> bool:
    return one.undated and not other.extra and one.outcome == other.outcome and one.started <= other.started


def _combined(lead: Compaction, other: Compaction) -> Compaction:
    if lead.undated and other.ended is not None:
        lead = replace(lead, started=other.started, ended=other.ended, undated=False)
    finished = lead if lead.ended is not None else other
    return replace(
        finished,
        started=min(lead.started, other.started),
        # A record may see only that it was automatic; a live source also sees what set it off.
        trigger=other.trigger if other.trigger == "overflow" else lead.trigger or other.trigger,
        attempt=max(lead.attempt, other.attempt),
        tokens_before=lead.tokens_before or other.tokens_before,
        tokens_after=lead.tokens_after or other.tokens_after,
    )


def _merge_turn(session: Session, views: Sequence[View], current: Sequence[View], status: Status) -> None:
    # A source with no times of its own would always seem to be ahead.
    views = [view for view in views if view is views[0] or UNDATED not in view.blind]
    told = [(view, view.turn) for view in views if view.turn and (view.role != "notes" or view is views[0])]
    if not told:
        return
    view, turn = told[0]
    for other_view, other in told[1:]:
        if turn.tentative and turn.id and turn.id == other.id:
            ahead = other.outcome != turn.outcome and (other.ended is not None or other_view in current)
        elif turn.id and turn.id == other.id:
            ahead = turn.ended is None and other.ended is not None
        elif other.ended is None:
            ahead = turn.ended is not None and other.started > turn.ended and other_view in current
        else:
            ahead = other.ended > (turn.started if turn.ended is None else turn.ended + SLACK)
        if ahead:
            view, turn = other_view, other
    session.turn_started, session.turn_ended, session.last_turn = turn.started, turn.ended, turn.outcome
    session.prompt, session.reply = turn.prompt or "", view.reply
    if turn.outcome == "failed":
        session.failure = view.failure
    # Some cancels leave no record: only the runtime's status shows that the turn is over.
    if turn.outcome == "running" and not (status.state == "idle" and (status.since or 1e18) >= view.updated):
        session.turn = turn.id or str(turn.number)
        # A source that was lost, or has been silent since this turn began, holds an earlier one open.
        present = (t for v, t in told if t is turn or (v in current and v.updated >= turn.started - SLACK))
        session.turn_ids = tuple(t.id or str(t.number) for t in present if t.outcome == "running")


def unrecorded_cancel(session: Session) -> View | None:
    """The leading view, if its turn is open only because the cancel that another source saw left no record."""
    lead = session.sightings[0].view if session.sightings else None
    return lead if lead and lead.open_turn and session.last_turn == "cancelled" else None


def _merge_present(session: Session, views: Sequence[View], status: Status) -> None:
    """Open calls, the pending request and retries, from whichever source sees them."""
    finished = {call for view in views for call in view.finished_calls}
    over = session.turn_started - SLACK if session.turn else session.turn_ended or 0.0
    if session.turn:
        calls: dict[str, OpenCall] = {}
        lead = views[0]
        # Some sources number their calls afresh, so one that looks like the lead's is taken to be it.
        led = {(c.tool, c.summary): c.id for c in (*lead.outliving_calls.values(), *lead.calls.values())}
        for view in views:
            for call in view.calls.values():
                same = call.id if call.id in lead.calls else led.get((call.tool, call.summary), call.id)
                if call.id in finished or not lead.outliving_calls.keys().isdisjoint((call.id, same)):
                    continue
                if same not in finished and (view is lead or call.started >= over):
                    known = calls.setdefault(same, call)
                    if call.last_output > known.last_output:
                        calls[same] = replace(known, last_output=call.last_output)
        session.calls = list(calls.values())
        for view in views:
            failure = view.failure
            moved_on = any(other.updated > view.updated + SLACK and other.role != "notes" for other in views)
            if view.retries > session.retries and failure and failure.time >= over and not moved_on:
                session.failure, session.retries = failure, view.retries
                session.retrying_since = view.retrying_since
    requests = [
        request
        for view in views
        for request in view.requests.values()
        if request.call not in finished
        and request.time >= over
        and (status.state in (None, "waiting") or request.time > status.since > 0)
    ]
    session.pending = requests[0] if requests else status.request if status.state == "waiting" else None


def _state(session: Session, status: Status, now: float, linked: bool) -> State:
    compacting = _is_compacting(session, status)
    busy = bool(session.turn or session.pending or compacting or status.state in ("busy", "waiting"))
    if status.unreachable:
        state: State = "unknown"
    elif session.alive is False:
        state = "failed" if session.last_turn == "failed" else "ended"
    elif not busy:
        return "failed" if session.last_turn == "failed" else "idle"
    elif status.state is None and not session.alive and (not linked or now - session.updated > RECENT):
        state = "unknown"
    elif session.pending or status.state == "waiting":
        return "waiting"
    else:
        return "retrying" if session.retries else "compacting" if compacting else "working"
    session.pending = None
    return state


def _is_compacting(session: Session, status: Status) -> bool:
    running = next((c for c in reversed(session.compactions) if c.ended is None), None)
    if running is None:
        return False
    overtaken = session.turn_started > running.started + SLACK or (
        running.trigger != "manual" and (session.turn_ended or 0) > running.started
    )
    if overtaken or session.alive is False or (status.state == "idle" and status.since > running.started):
        session.compactions = [c for c in session.compactions if c is not running]  # its end was never told
        return False
    return True


def _merge_steers(session: Session, views: Sequence[View]) -> list[SteerNote]:
    steers = list(views[0].steers)
    for view in views[1:]:
        unmatched = list(range(len(steers)))
        for other in view.steers:
            index = next((index for index in unmatched if _same_steer(steers[index], other)), None)
            if index is None:
                steers.append(other)
                continue
            unmatched.remove(index)
            known = steers[index]
            steers[index] = replace(
                other if known.status == "queued" else known, sent=min(known.sent, other.sent)
            )
    steers.sort(key=lambda steer: steer.sent)
    return [_settled(steer, session) if steer.status == "queued" else steer for steer in steers]


def _same_steer(one: SteerNote, other: SteerNote) -> bool:
    first, second = sorted((one, other), key=lambda steer: steer.sent)
    return same_text(one.text, other.text) and (first.settled is None or second.sent <= first.settled + SLACK)


def _settled(steer: SteerNote, session: Session) -> SteerNote:
    if (
        session.turn_started >= steer.sent - SLACK
        and session.prompt
        and same_text(steer.text, session.prompt)
    ):
        return replace(steer, status="delivered", settled=session.turn_started)
    if steer.turn and steer.turn not in session.turn_ids:
        superseded = session.turn_started > steer.sent
        if superseded or session.last_turn == "cancelled":
            return replace(steer, status="dropped", settled=session.turn_ended or session.turn_started)
    return replace(steer, status="stranded") if session.state in ("idle", "failed", "ended") else steer


def _activity(session: Session) -> tuple[float, str]:
    """When the present activity began, and one line on it."""
    state, failure = session.state, session.failure
    if state == "waiting":
        request = session.pending
        if request is None:
            return session.resumed or session.updated, "waiting for an answer"
        verb = "approve" if request.kind == "approval" else "answer"
        return request.time or session.resumed or session.updated, f"{verb} {request.text}"
    if state == "retrying" and failure:
        return session.retrying_since, f"{failure.code}, retry {session.retries}"
    if state == "compacting":
        attempt = next(c for c in reversed(session.compactions) if c.ended is None)
        return attempt.started, f"{attempt.trigger or 'compaction'}, attempt {attempt.attempt}"
    if state == "working" and session.calls:
        call, more = session.calls[0], len(session.calls) - 1
        return call.started, f"{call.tool} {call.summary}" + (f" (and {more} more)" if more else "")
    if state == "working":
        return session.updated, "waiting for the model" if session.turn else "working"
    if state == "failed":
        return session.updated, f"{failure.code} {failure.message}" if failure else "the turn failed"
    if session.last_turn == "running":
        return session.updated, "no end of the turn was recorded"
    return session.updated, "cancelled" if session.last_turn == "cancelled" else session.reply
