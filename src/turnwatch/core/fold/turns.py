"""Turns, and what the model says in them."""

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.fold.calls import close_calls
from turnwatch.core.fold.compactions import compaction_ended
from turnwatch.core.fold.errors import failed
from turnwatch.core.fold.state import FoldState
from turnwatch.core.fold.steers import queued_steer
from turnwatch.core.limits import OUTPUT_RECORDS
from turnwatch.core.previews import preview
from turnwatch.core.view import Turn


def _open_turn(fold: FoldState, time: float, turn_id: str = "") -> Turn:
    if fold.view.open_turn:
        _close_open_work(fold, time, "completed")
    return fold.begin_turn(time, turn_id)


def turn_started(fold: FoldState, event: ev.TurnStarted) -> None:
    turn = fold.view.turn
    if turn and event.resumed:
        _resume(fold, turn, event)
        return
    if turn and event.turn and turn.id == event.turn:
        return
    if turn and turn.outcome == "running" and not (turn.id or turn.calls or turn.errors or fold.view.reply):
        turn.id = event.turn
    else:
        _open_turn(fold, event.time, event.turn)
    fold.keep(event)


def _resume(fold: FoldState, turn: Turn, event: ev.TurnStarted) -> None:
    if turn.outcome == "running":
        return
    for last in fold.view.compactions[-1:]:
        if turn.tentative and (last.outcome, last.ended) == ("cancelled", turn.ended):
            last.outcome, last.ended = "running", None
            fold.rows.compactions[last.number] = last
    turn.outcome, turn.ended, turn.fatal, turn.tentative = "running", None, False, False
    fold.keep(event)
    if (failure := fold.view.failure) and failure.fatal:
        failed(fold, replace(failure, fatal=False))


def prompt(fold: FoldState, event: ev.Prompt) -> None:
    view = fold.view
    turn = view.open_turn
    if turn is None or turn.prompt is not None:
        turn = _open_turn(fold, event.time)
    turn.prompt = text = preview(event.text)
    view.first_prompt = view.first_prompt or text
    view.counts.prompts += not event.automatic
    if view.steers and (steer := queued_steer(fold, "", text)):
        steer.status, steer.settled = "delivered", event.time  # too late to steer, it became this prompt
    fold.keep(ev.Prompt(event.session, event.time, text, event.key, event.automatic))


def turn_ended(fold: FoldState, event: ev.TurnEnded) -> None:
    view = fold.view
    turn = view.turn or fold.begin_turn(event.time, event.turn)
    if event.turn and turn.id and event.turn != turn.id:
        if turn.outcome == "running":
            return  # a late word on an earlier turn must not end this one
        turn = _open_turn(fold, event.time, event.turn)
    if event.outcome == "completed" and (cause := view.failure) and cause.attempt is None:
        if (cause.fatal and turn.fatal) or view.open_compaction:  # "complete" only says that it is over
            event = replace(event, outcome="failed")
    if turn.outcome not in ("running", "completed") or turn.outcome == event.outcome:
        return
    _close_open_work(fold, event.time, event.outcome)
    if turn.ended is not None and _compacted_by_hand_since(fold, turn.ended):
        return  # it is that compaction which failed or was cancelled
    if event.outcome == "failed" and not turn.fatal:
        cause = view.failure or ev.Failure(event.session, event.time, message="The turn failed")
        failed(fold, replace(cause, fatal=True, attempt=None, retry_at=None))
    elif event.outcome != "failed":
        view.failure = None
    turn.outcome, turn.ended, turn.tentative = event.outcome, event.time, event.tentative
    view.retries = 0
    view.call_results.clear()
    fold.keep(event)


def _compacted_by_hand_since(fold: FoldState, time: float) -> bool:
    return any(last.trigger == "manual" and last.started >= time for last in fold.view.compactions[-1:])


def _close_open_work(fold: FoldState, time: float, outcome: ev.TurnOutcome) -> None:
    view = fold.view
    fold.drop_requests(time, blocking_only=outcome == "completed")
    close_calls(fold, time, cancelled=outcome == "cancelled")
    if view.open_compaction and outcome != "completed":
        compaction_ended(fold, ev.CompactionEnded(view.key.id, time, outcome))
    elif view.open_compaction and view.open_compaction.trigger != "manual":
        compaction_ended(fold, ev.CompactionEnded(view.key.id, time, "skipped"))


def reply(fold: FoldState, event: ev.Reply) -> None:
    view = fold.view
    if view.turn is None:
        _open_turn(fold, event.time)
    view.steps += 1
    view.reply = text = fold.quote(event.text)
    if view.failure is None or not (view.failure.fatal or view.open_compaction):
        fold.working()
    fold.keep_common(ev.Reply("", event.time, text))


def progress(fold: FoldState, event: ev.Progress) -> None:
    view = fold.view
    if call := view.calls.get(event.call):
        call.last_output = event.time
        if fold.offset >= 0 and fold.offset not in call.output_at[-1:]:
            call.output_at = (*call.output_at[1 - OUTPUT_RECORDS :], fold.offset)
    elif not event.call and view.retries and not view.open_compaction:
        fold.working()


def empty_step(fold: FoldState, event: ev.EmptyStep) -> None:
    fold.view.empty_steps += 1
