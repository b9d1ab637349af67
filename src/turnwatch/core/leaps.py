"""Records that are dated ahead by mistake.

A jump in time is usually real: the session was left, and taken up again. It is taken back if the next record goes
on from before it, or if it leads past the present.
"""

from collections.abc import Sequence
from copy import deepcopy

from msgspec.structs import replace

from turnwatch.core.events import Failure
from turnwatch.core.view import Compaction, Leap, View

LEAP = 15 * 60.0  # more than two clocks differ by
FAR = 7 * 24 * 3600.0  # more than sound records are ever out of order by
ENOUGH_FOLLOWERS = 8  # a record with no time takes that of the one before it, so a few prove nothing


def begin(view: View, time: float) -> None:
    """Call before `view.updated` jumps to `time`."""
    if view.leap is None or not view.leap.latest:
        view.leap = Leap(time, view.updated)


def weigh(view: View, leap: Leap, time: float) -> Sequence[Compaction]:
    """Judges the leap by a later record, before that is folded. Returns the compactions whose times changed."""
    if time > view.updated:
        leap.followers += 1
        if leap.followers >= ENOUGH_FOLLOWERS:
            view.leap = None
    elif time < leap.time - LEAP and not (leap.anchor and time <= leap.anchor):  # else it may be a replay
        if leap.anchor and not leap.latest and time < leap.time - FAR:
            leap.latest = time
            return _take_back(view, leap)
        leap.anchor, leap.latest = leap.anchor or time, max(leap.latest, time)
    return ()


def as_of(view: View, now: float) -> View:
    """The view itself, or if it has leapt past the present, a copy that goes by its other records."""
    leap = view.leap
    if leap is None or leap.time <= now + LEAP or not 0 < leap.anchor <= now + LEAP:
        return view
    view = deepcopy(view)
    _take_back(view, leap)
    return view


def trusted(view: View, time: float) -> float:
    """One of the view's times, corrected if later records have contradicted it."""
    return _corrected(view.leap, time) if view.leap and view.leap.latest else time


def _corrected(leap: Leap, time: float) -> float:
    if time < leap.time - LEAP / 2:
        return time
    moved = leap.anchor + max(time - leap.time, 0)
    return min(moved, leap.latest) if leap.latest else moved


def _take_back(view: View, leap: Leap) -> list[Compaction]:
    def moved(time: float) -> float:
        return _corrected(leap, time)

    def moved_if_set(time: float | None) -> float | None:
        return time and moved(time)

    def moved_failure(failure: Failure | None) -> Failure | None:
        if failure is None or moved(failure.time) == failure.time:
            return failure
        return replace(failure, time=moved(failure.time), retry_at=moved_if_set(failure.retry_at))

    view.leap = None
    view.started, view.updated = moved(view.started), max(moved(view.updated), leap.latest)
    view.resumed, view.retrying_since = moved(view.resumed), moved(view.retrying_since)
    view.context_time = moved(view.context_time)
    view.failure, view.last_fatal = moved_failure(view.failure), moved_failure(view.last_fatal)
    view.requests = {name: replace(r, time=moved(r.time)) for name, r in view.requests.items()}
    view.closed_requests = [replace(closed, time=moved(closed.time)) for closed in view.closed_requests]
    if turn := view.turn:
        turn.started, turn.ended = moved(turn.started), moved_if_set(turn.ended)
    for earlier in view.earlier_turns:
        earlier.started, earlier.ended = moved(earlier.started), moved_if_set(earlier.ended)
    for call in (*view.calls.values(), *view.outliving_calls.values()):
        call.started, call.last_output = moved(call.started), moved(call.last_output)
    for brief in (*view.overflow_calls.values(), *view.unawaited_calls.values(), *view.cut_calls.values()):
        brief.time = moved(brief.time)
    view.call_ends = [
        replace(e, started=moved_if_set(e.started), ended=moved(e.ended)) for e in view.call_ends
    ]
    for steer in view.steers:
        steer.sent, steer.settled = moved(steer.sent), moved_if_set(steer.settled)
    changed = [
        c for c in view.compactions if (moved(c.started), moved_if_set(c.ended)) != (c.started, c.ended)
    ]
    for compaction in changed:
        compaction.started, compaction.ended = moved(compaction.started), moved_if_set(compaction.ended)
    return changed
