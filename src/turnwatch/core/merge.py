"""Merging the views of one session, with nothing counted twice.

The view with the best role leads: the counts and the timeline are its own. The others add the errors and
compactions that they mark `extra`, and tell of the present when they are ahead or see what it cannot.
With no record, the runs of other processes, before or after the lead's, add their counts.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from turnwatch.core.activity import present_activity
from turnwatch.core.events import RequestOpened
from turnwatch.core.leaps import as_of
from turnwatch.core.limits import SLACK
from turnwatch.core.overlap import merge_compactions, merge_steers
from turnwatch.core.previews import PREVIEW
from turnwatch.core.quota import limit_resets
from turnwatch.core.requests import (
    as_their_host_has_them,
    masked_request,
    merge_requests,
    requests_in,
    whole_request,
)
from turnwatch.core.secrets import mask
from turnwatch.core.session import BUSY, RECENT, Session, Sighting, State, Status
from turnwatch.core.text import one_line
from turnwatch.core.view import Compaction, Counts, OpenCall, SessionKey, View

UNDATED = "times"  # among what a view is blind to: its turns have only their file's time
UNSHOWN = "something that its records do not show yet"
RANK = {"record": 2, "stream": 1, "notes": 0}
_OF_WORK = [name for name in Counts.__struct_fields__ if name not in ("skipped_lines", "unknown_records")]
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
            and (k.view.agent is None) == (view.agent is None)  # else they are alike only by chance
            and not _are_apart(view, k.view)
        )
        if view.role == "notes" or (
            view.role == "stream" and not any(k.linked >= sighting.linked for k in same)
        ):
            kept.append(sighting)
    return kept


def _are_apart(one: View, other: View) -> bool:
    """Whether they are streams of two processes that ran the session one after the other, and so share nothing."""
    if not (one.role == other.role == "stream" and one.agent and other.agent):
        return False
    if (one.agent.pid, one.agent.pid_start) == (other.agent.pid, other.agent.pid_start):
        return False
    first, second = sorted((one, other), key=lambda view: view.started)
    # The first process may stay, idle, long after its last turn.
    over = first.started if first.turn is None else first.turn.ended or first.updated
    return over < second.started


def merge(key: SessionKey, sightings: Iterable[Sighting], status: Status, now: float) -> Session:
    ordered = kept = [replace(s, view=as_of(s.view, now)) if s.view.leap else s for s in sightings]
    if len(ordered) > 1:
        ordered = leading_first(ordered)
        kept = without_copies(ordered)
    views = [s.view for s in kept] or [View(key, "notes", updated=status.since)]
    unlinked = [s.view for s in ordered if not s.linked or (s.view.standing and not s.view.standing.linked)]
    current = [view for view in views if not any(view is lost for lost in unlinked)] if unlinked else views
    facts = views[0] if len(views) == 1 else _pooled(views, current)
    limit = status.context_limit or facts.context_limit
    session = Session(
        key=key,
        sightings=ordered,
        parent=facts.parent,
        parent_call=facts.parent_call,
        # The status has not been through history, so it is not masked yet.
        title=facts.title or (status.title and mask(status.title)) or facts.first_prompt,
        cwd=facts.cwd or status.cwd,
        model=facts.model,
        alive=False if status.alive is None and facts.ended else status.alive,
        started=facts.started,
        updated=facts.updated,
        resumed=max(status.since, facts.resumed),
        counts=facts.counts,
        context_tokens=facts.context_tokens,
        # A window far smaller than what is in it was a wrong guess. A little over is an overflow.
        context_limit=limit if limit and (facts.context_tokens or 0) <= limit * 1.2 else None,
        input_tokens=facts.input_tokens,
        output_tokens=facts.output_tokens,
        cost=facts.cost,
        blind=tuple(fact for fact in facts.blind if fact not in status.sees) if status.sees else facts.blind,
        compactions=facts.compactions,
        branch=facts.branch,
        tasks=facts.tasks,
        quota=facts.quota,
        quota_time=facts.quota_time,
    )
    if key.host and (relayed := _first(view.standing for view in views)):
        session.branch, session.repository = facts.branch or relayed.branch, relayed.repository
    _merge_turn(session, views, current, status)
    if cut_short := unrecorded_cancel(session):
        cancels = session.counts.tool_cancels + len(cut_short.calls) + len(cut_short.overflow_calls)
        session.counts = replace(session.counts, tool_cancels=cancels)
    _merge_present(session, current or views, status)
    if session.alive is False and session.turn:
        session.terminated = any(view.terminated >= session.turn_started for view in views if view.terminated)
    session.compactions = _without_stale_compaction(session, status)
    session.state = _state(session, status, now, linked=any(view.role != "notes" for view in current))
    if session.state not in BUSY:
        session.pending, session.requests = None, []
    if session.state == "failed":
        session.limit_resets = limit_resets(session.failure, session.quota)
    session.steers = merge_steers(session, views)
    session.since, activity = present_activity(session)
    session.activity = one_line(activity)
    return session


def _pooled(views: Sequence[View], current: Sequence[View]) -> View:
    """The plain facts of several views as one. Its turn and what is open in it are left empty."""
    lead = views[0]
    updated = max(view.updated for view in views)
    oldest_first = sorted(views, key=lambda view: view.quota_time)
    return View(
        lead.key,
        lead.role,
        blind=tuple(fact for fact in lead.blind if all(fact in view.blind for view in current)),
        title=_first(view.title for view in views) or "",
        first_prompt=_first(view.first_prompt for view in views) or "",
        cwd=_first(view.cwd for view in views) or "",
        model=_first(view.model for view in views) or "",
        parent=_first(view.parent for view in views) or "",
        parent_call=_first(view.parent_call for view in views) or "",
        started=min((view.started for view in views if view.started), default=0.0),
        updated=updated,
        ended=any(view.ended and view.updated >= updated - SLACK for view in views),
        resumed=max(view.resumed for view in views),
        counts=_counts(views),
        compactions=merge_compactions([view.compactions for view in views]),
        context_tokens=max(views, key=lambda view: view.context_time).context_tokens,
        context_limit=_first(view.context_limit for view in views),
        input_tokens=_most(view.input_tokens for view in views),
        output_tokens=_most(view.output_tokens for view in views),
        cost=_most(view.cost for view in views),
        branch=_first(view.branch for view in views) or "",
        tasks=_first(view.tasks for view in (lead, *current)),
        quota=tuple({window.window: window for view in oldest_first for window in view.quota}.values()),
        quota_time=oldest_first[-1].quota_time,
    )


def _first(values: Iterable[T | None]) -> T | None:
    return next(filter(None, values), None)


Number = TypeVar("Number", int, float)


def _most(values: Iterable[Number | None]) -> Number | None:
    return max((value for value in values if value is not None), default=None)


def _counts(views: Sequence[View]) -> Counts:
    lead, others = views[0], views[1:]
    counts = replace(
        lead.counts,
        skipped_lines=sum(view.counts.skipped_lines for view in views),
        unknown_records=sum(view.counts.unknown_records for view in views),
    )
    runs: list[View] = []
    for view in others:  # of a run and its copies, the latest
        if all(_are_apart(view, run) for run in (lead, *runs)):
            runs.append(view)
    beside = [view for view in others if not _are_apart(view, lead)]
    for name in ("compactions_ok", "compactions_failed", "errors"):
        beyond = max((getattr(view.extra, name) for view in beside), default=0) - getattr(lead.extra, name)
        setattr(counts, name, getattr(counts, name) + max(beyond, 0))
    for name in _OF_WORK if runs else ():
        setattr(counts, name, getattr(counts, name) + sum(getattr(view.counts, name) for view in runs))
    return counts


def _merge_turn(session: Session, views: Sequence[View], current: Sequence[View], status: Status) -> None:
    # A source with no times of its own would always seem to be ahead.
    told = [
        (view, view.turn)
        for view in views
        if view.turn and (view is views[0] or (view.role != "notes" and UNDATED not in view.blind))
    ]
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
        # Where a wrapped command is only a client, stopping it leaves the turn running in its server.
        if ahead and not (other.tentative and turn.ended is None and _is_seen_running(current, status)):
            view, turn = other_view, other
    session.turn_started, session.turn_ended, session.last_turn = turn.started, turn.ended, turn.outcome
    session.prompt, session.reply = turn.prompt or "", view.reply
    if turn.outcome != "running" and view.only_compacts:
        session.last_turn = view.outcome_before
    if session.last_turn == "failed":
        session.failure = view.failure or (view.last_fatal if view.only_compacts else None)
    # Some cancels leave no record: only the runtime's status shows that the turn is over.
    if turn.outcome == "running" and not (status.state == "idle" and (status.since or 1e18) >= view.updated):
        session.turn = turn.id or str(turn.number)
        # A source that was lost, or has been silent since this turn began, holds an earlier one open.
        for v, t in told:
            if t is turn or (t.outcome == "running" and v in current and v.updated >= turn.started - SLACK):
                session.turn_ids += (t.id or str(t.number),)


def _is_seen_running(current: Sequence[View], status: Status) -> bool:
    return status.state in ("busy", "waiting") or any(v.role == "stream" and v.open_turn for v in current)


def unrecorded_cancel(session: Session) -> View | None:
    """The leading view, if its turn is open only because the cancel that another source saw left no record."""
    lead = session.sightings[0].view if session.sightings else None
    return lead if lead and lead.open_turn and session.last_turn == "cancelled" else None


def _merge_present(session: Session, views: Sequence[View], status: Status) -> None:
    """Open calls, the pending request and retries, from whichever source sees them."""
    over = session.turn_started - SLACK if session.turn else session.turn_ended or 0.0
    if session.turn:
        session.calls = _open_calls(views, over)
        for view in views:
            if view.retries > session.retries and (failure := view.failure) and failure.time >= over:
                if not any(other.updated > view.updated + SLACK and other.role != "notes" for other in views):
                    session.failure, session.retries = failure, view.retries
                    session.retrying_since = view.retrying_since
    session.requests = _open_requests(session, views, status, over)
    if session.requests and session.key.host:
        session.requests = as_their_host_has_them(session.requests, views)
    session.pending = session.requests[0] if session.requests else None


def _open_requests(
    session: Session, views: Sequence[View], status: Status, over: float
) -> list[RequestOpened]:
    def is_open(request: RequestOpened, view: View) -> bool:
        if not request.blocking:
            return request.time >= session.turn_started - SLACK
        return (
            not _is_finished(request.call, request.time, view, views)
            and request.time >= over
            and (status.state in (None, "waiting") or request.time > status.since > 0)
        )

    shown = [(v, [r for r in requests_in(v) if is_open(r, v)]) for v in views if v.requests]
    requests = sorted(merge_requests(shown), key=lambda request: not request.blocking) if shown else []
    if status.state != "waiting" or (requests and requests[0].blocking):
        return requests
    if status.request is None:
        return []  # it waits for something that no source shows, so an answer could hit the wrong request
    asked = _from_status(status.request, views)
    return [asked, *(request for request in requests if request.request != asked.request)]


def _from_status(request: RequestOpened, views: Sequence[View]) -> RequestOpened:
    """A status tells that the agent waits. What for is its runtime's inference, unless it names an open call."""
    call = next((view.calls[request.call] for view in views if request.call in view.calls), None)
    if call is None and any(request.call in view.finished_calls for view in views):
        return replace(request, text=UNSHOWN, detail="", call="", questions=(), complete=False)
    is_cut = call is not None and len(call.summary) >= PREVIEW and request.text.endswith(call.summary)
    is_certain = bool(request.call or request.questions) and not is_cut
    request = masked_request(whole_request(request))
    return request if is_certain else replace(request, complete=False)


def _is_finished(call: str, began: float, seen_by: View, views: Sequence[View]) -> bool:
    """Whether a view has seen this call end, and not just an earlier one that had its id."""
    for view in views:
        if view is seen_by and call in view.calls:
            continue
        # Two sources stamp a moment differently, but one that has the id open again knows better.
        earliest = began if view is seen_by else began - SLACK
        if call in view.calls:
            earliest = began + SLACK
        if call in view.finished_calls:
            # A view that an earlier version stored has no times for them.
            if not view.call_ends or any(end.id == call and end.ended >= earliest for end in view.call_ends):
                return True
        if (cut := view.cut_calls.get(call)) and cut.time >= earliest:
            return True
    return False


def _open_calls(views: Sequence[View], over: float) -> list[OpenCall]:
    lead, others = views[0], views[1:]
    if not others:
        return list(lead.calls.values())
    calls = {c.id: c for c in lead.calls.values() if not _is_finished(c.id, c.started, lead, views)}
    # Some sources number their calls afresh, so one that looks like the lead's is taken to be it.
    led = {(c.tool, c.summary): c.id for c in (*lead.outliving_calls.values(), *lead.calls.values())}
    for view in others:
        for call in view.calls.values():
            same = call.id if call.id in lead.calls else led.get((call.tool, call.summary), call.id)
            settled = any(
                name in lead.outliving_calls
                or name in lead.unawaited_calls
                or _is_finished(name, call.started, view, views)
                for name in {call.id, same}
            )
            if not settled and call.started >= over:
                known = calls.setdefault(same, call)
                if call.last_output > known.last_output:
                    calls[same] = replace(known, last_output=call.last_output)
    return list(calls.values())


def _state(session: Session, status: Status, now: float, linked: bool) -> State:
    compacting = any(compaction.ended is None for compaction in session.compactions)
    working = bool(session.turn or compacting or status.state == "busy")
    waiting = status.state == "waiting" or bool(session.pending and (session.pending.blocking or not working))
    if status.unreachable:
        return "unknown"
    if session.alive is False:
        return "failed" if session.last_turn == "failed" else "ended"
    if not (working or waiting):
        return "failed" if session.last_turn == "failed" else "idle"
    if status.state is None and not session.alive and (not linked or now - session.updated > RECENT):
        return "unknown" if working or (session.pending and session.pending.blocking) else "idle"
    if waiting:
        return "waiting"
    return "retrying" if session.retries else "compacting" if compacting else "working"


def _without_stale_compaction(session: Session, status: Status) -> list[Compaction]:
    """Leaves out an attempt that is over, though its end was never told."""

    def is_stale(attempt: Compaction) -> bool:
        return attempt.ended is None and (
            session.alive is False
            or session.turn_started > attempt.started + SLACK
            or (attempt.trigger != "manual" and (session.turn_ended or 0) > attempt.started)
            or (status.state == "idle" and status.since > attempt.started)
        )

    return [attempt for attempt in session.compactions if not is_stale(attempt)]
