"""Tool calls.

An id can come again: some providers number each step's calls from `call_0`, and a stream repeats itself after a
reconnect. A call that begins after the last one with its id has ended is a new call. Any other is a repeat.
"""

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.fold.errors import coded, count_error
from turnwatch.core.fold.requests import request_closed
from turnwatch.core.fold.state import LARGEST, MOST_BRIEF, OUTPUT, FoldState, checksum, put
from turnwatch.core.leaps import trusted
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.previews import MESSAGE, PREVIEW, both_ends, preview
from turnwatch.core.view import BriefCall, CallEnd, OpenCall, View

_ANSWER_SHOWN_BY: dict[ev.CallOutcome, ev.Answer] = {
    "ok": "approved",
    "denied": "denied",
    "failed": "",
    "cancelled": "",
}


def upgrade(view: View) -> None:
    """Fills in the times of finished and outliving calls, which an earlier version did not store."""
    if not view.call_ends:
        view.call_ends = [CallEnd(name, "", view.updated, view.updated) for name in view.finished_calls]
    if not view.unawaited_calls:
        for call in view.outliving_calls.values():
            view.unawaited_calls[call.id] = _brief(view, call.tool, view.updated)


def call_started(fold: FoldState, event: ev.CallStarted) -> None:
    view = fold.view
    call_id, time = event.call, event.time
    if event.background:
        if call := _take_open(view, call_id):
            _stop_awaiting(view, call, time)
            fold.keep(ev.CallStarted("", time, call_id, background=True))
        return
    summary = fold.quote(event.summary or event.arguments)
    signature = checksum(event.tool + event.arguments) if event.arguments else None
    timeout = event.timeout if event.timeout and 0 < event.timeout < LARGEST else None
    reused = False
    if known := view.calls.get(call_id):
        if (not summary or summary == known.summary) and timeout in (None, known.timeout):
            return
        if _is_of_earlier_call(view, known, time):
            return
        known.timeout = timeout or known.timeout
        if summary:
            known.summary, known.signature = summary, signature
    elif call_id in view.overflow_calls:
        return
    else:
        late = view.unawaited_calls.get(call_id) or view.cut_calls.get(call_id)
        if reused := late is not None or call_id in view.finished_calls:
            if not event.reused and _repeats_start(view, call_id, time, signature, late):
                return
            if late:
                _give_up_on(view, call_id, late)
        _count_call(fold, time)
        if len(view.calls) < MOST_OPEN:
            view.calls[call_id] = OpenCall(call_id, event.tool, summary, time, time, signature, timeout)
        else:
            put(view.overflow_calls, call_id, _brief(view, event.tool, time), MOST_BRIEF)
    fold.keep_common(
        ev.CallStarted("", time, call_id, preview(event.tool), summary, "", False, timeout, reused)
    )


def call_ended(fold: FoldState, event: ev.CallEnded) -> None:
    view, call_id, time = fold.view, event.call, event.time
    known = view.calls.get(call_id) or view.outliving_calls.get(call_id)
    if known and time < known.started and _is_of_earlier_call(view, known, time):
        return
    if call := _take_open(view, call_id) or _take_unawaited(view, call_id):
        _end(fold, call, event, call.started)
    elif view.cut_calls.pop(call_id, None):
        _cut_call_ended(view, call_id, time)
    elif call_id not in view.finished_calls or not _repeats_end(view, call_id, time):
        _count_call(fold, time)
        fold.keep_common(
            ev.CallStarted("", time, call_id, preview(event.tool), reused=call_id in view.finished_calls)
        )
        _end(fold, OpenCall(call_id, event.tool, "", time, time), event, None)


def close_calls(fold: FoldState, time: float, cancelled: bool) -> None:
    """Closes the open calls of a turn that is over. Their own ends may still arrive."""
    view = fold.view
    overflow = [_in_full(name, brief) for name, brief in view.overflow_calls.items()]
    calls = [*view.calls.values(), *overflow]
    view.calls, view.overflow_calls = {}, {}
    for call in calls:
        if cancelled:
            _end(fold, call, ev.CallEnded(view.key.id, time, call.id, "cancelled"), call.started)
            put(view.cut_calls, call.id, _brief(view, "", time), MOST_BRIEF)
        else:
            _stop_awaiting(view, call, time)


# Repeats and new calls


def _last_end(view: View, call_id: str) -> CallEnd | None:
    return next((end for end in reversed(view.call_ends) if end.id == call_id), None)


def _repeats_start(
    view: View, call_id: str, time: float, signature: int | None, late: BriefCall | None
) -> bool:
    if late:
        return (view.turn is not None and late.turn == view.turn.number) or time < trusted(view, late.time)
    last = _last_end(view, call_id)
    if last is None:
        return False
    if time != (ended := trusted(view, last.ended)):
        return time < ended
    # Some records have whole seconds, or no times at all.
    differs = last.signature is not None and signature not in (None, last.signature)
    began_later = last.started is not None and last.started < time
    return time < trusted(view, view.updated) or not (differs or began_later or last.step != view.steps)


def _repeats_end(view: View, call_id: str, time: float) -> bool:
    """An end with no start is a new call only in a source that tells no starts."""
    last = _last_end(view, call_id)
    return last is not None and (last.started is not None or _repeats_start(view, call_id, time, None, None))


def _is_of_earlier_call(view: View, call: OpenCall, time: float) -> bool:
    last = _last_end(view, call.id) if time < trusted(view, call.started) else None
    return last is not None and time <= last.ended


def _cut_call_ended(view: View, call_id: str, time: float) -> None:
    """Notes the end of a call that was already counted as cancelled, which frees its id."""
    if last := _last_end(view, call_id):
        later = replace(last, ended=max(last.ended, time))
        view.call_ends = [later if end is last else end for end in view.call_ends]
    else:
        _remember(view, CallEnd(call_id, "cancelled", time, time, view.steps))


def _give_up_on(view: View, call_id: str, late: BriefCall) -> None:
    """Stops waiting for the end of a call whose id a later turn uses again."""
    if _take_unawaited(view, call_id):
        _remember(view, CallEnd(call_id, "", late.time, late.time, view.steps))
    view.cut_calls.pop(call_id, None)


# Where calls are kept


def _brief(view: View, tool: str, time: float) -> BriefCall:
    return BriefCall(preview(tool, PREVIEW // 4), time, view.turn.number if view.turn else 0)


def _in_full(call_id: str, brief: BriefCall) -> OpenCall:
    return OpenCall(call_id, brief.tool, "", brief.time, brief.time)


def _take_open(view: View, call_id: str) -> OpenCall | None:
    call = view.calls.pop(call_id, None)
    if overflow := view.overflow_calls:
        if call:
            oldest = next(iter(overflow))
            view.calls[oldest] = _in_full(oldest, overflow.pop(oldest))
        elif brief := overflow.pop(call_id, None):
            return _in_full(call_id, brief)
    return call


def _stop_awaiting(view: View, call: OpenCall, time: float) -> None:
    put(view.outliving_calls, call.id, call, REMEMBERED)
    put(view.unawaited_calls, call.id, _brief(view, call.tool, time), MOST_BRIEF)


def _take_unawaited(view: View, call_id: str) -> OpenCall | None:
    brief = view.unawaited_calls.pop(call_id, None)
    return view.outliving_calls.pop(call_id, None) or (_in_full(call_id, brief) if brief else None)


def _remember(view: View, end: CallEnd) -> None:
    view.finished_calls.append(end.id)
    view.call_ends.append(end)
    if len(view.call_ends) > REMEMBERED:
        del view.finished_calls[0], view.call_ends[0]


# Counting


def _count_call(fold: FoldState, time: float) -> None:
    (fold.view.turn or fold.begin_turn(time)).calls += 1
    fold.view.counts.tool_calls += 1
    fold.working()


def _end(fold: FoldState, call: OpenCall, event: ev.CallEnded, started: float | None) -> None:
    view, outcome = fold.view, event.outcome
    _remember(view, CallEnd(call.id, outcome, started, event.time, view.steps, call.signature))
    if event.key and event.key != call.id:
        _remember(view, CallEnd(event.key, outcome, started, event.time, view.steps))
    if call.signature is None or event.running:
        view.call_results.clear()
    else:
        view.call_results.append(checksum(event.output, call.signature))
        del view.call_results[: -REMEMBERED * 2]
        view.last_call = f"{call.tool} {call.summary}"
    if view.requests:
        for request in [r for r in view.requests.values() if r.call == call.id and r.blocking]:
            answer = _ANSWER_SHOWN_BY[outcome]
            request_closed(fold, ev.RequestClosed(event.session, event.time, request.request, answer))
    if outcome == "cancelled":
        view.counts.tool_cancels += 1
    if outcome == "ok" or outcome == "cancelled":
        output = fold.quote(event.output, OUTPUT)
        fold.keep_common(ev.CallEnded("", event.time, call.id, outcome, output, key=event.key))
        return
    view.counts.tool_failures += 1
    output = both_ends(event.output, MESSAGE)
    code = event.code or ("tool.denied" if outcome == "denied" else "tool.execution")
    fold.keep(ev.CallEnded(event.session, event.time, call.id, outcome, output, code, key=event.key))
    key, message = _error_key(view, event.key or call.id), output or call.summary
    count_error(fold, coded(ev.Failure(event.session, event.time, code, message, key, tool=call.tool)))


def _error_key(view: View, call_id: str) -> str:
    """The call's id, and from the second failure under that id on, its number too."""
    name = checksum(call_id)
    number = view.failed_ids.pop(name, 0) + 1
    put(view.failed_ids, name, number, MOST_BRIEF)
    return call_id if number == 1 else f"{call_id}#{number}"
