"""Asking the operator about tool calls, before the application gets them. Time never approves or denies one."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turnwatch import emit
from turnwatch.adapters._runs import Run
from turnwatch.emit._values import log, pause, summary_and_arguments

OPERATORS_TIME = 30.0  # whether or not a monitor is open: watching must not change what an agent does
EXPLAIN_AFTER = 3.0
LOOK_EVERY = 0.5


class Asked(NamedTuple):
    """A tool call that needs approval."""

    call: str
    tool: str
    arguments: object
    detail: str = ""


class Decision(NamedTuple):
    """The operator's answer. `message` goes with a denial, and is for the model."""

    approved: bool
    message: str = ""


def decide(
    run: Run, calls: Sequence[Asked], application_can_answer: bool = True, all_or_none: bool = False
) -> dict[str, Decision]:
    """The answers that came in time, by call. The other approvals stay open, for the application.

    With `all_or_none`, one answer makes it wait for the rest, for a framework that cannot hand on half a batch.
    """
    approvals = _open(run, calls)
    for approval, seconds in _waits(run, approvals, application_can_answer, all_or_none):
        approval.wait(seconds)
    return _decisions(run, approvals)


async def decide_async(
    run: Run, calls: Sequence[Asked], application_can_answer: bool = True, all_or_none: bool = False
) -> dict[str, Decision]:
    """Like `decide`, on an event loop."""
    approvals = _open(run, calls)
    for approval, seconds in _waits(run, approvals, application_can_answer, all_or_none):
        await approval.wait_async(seconds)
    return _decisions(run, approvals)


def leave_to_application(run: Run, calls: Sequence[Asked]) -> None:
    """Shows each call as waiting, for an answer that the operator cannot give."""
    with run.turn._inbox.lock:
        for approval in _open(run, calls).values():
            approval.hand_over()


def _open(run: Run, calls: Sequence[Asked]) -> dict[str, emit.Approval]:
    """Shows each call as waiting, until `run.settle`."""
    approvals = {}
    for asked in calls:
        if earlier := run.asked.get(asked.call):
            earlier[0].end()
        approval = run.turn.start_approval(
            _text(asked), call=asked.call, detail=asked.detail, takes_message=True
        )
        approvals[asked.call] = approval
        run.asked[asked.call] = (approval, asked.tool, asked.arguments)
    return approvals


def _text(asked: Asked) -> str:
    """The tool and every argument: nobody approves what they cannot see."""
    summary, arguments = summary_and_arguments(asked.arguments)
    is_all = summary != arguments and len(json.loads(arguments)) == 1
    return f"{asked.tool} {summary if is_all else arguments}".rstrip()


def _waits(
    run: Run, approvals: dict[str, emit.Approval], application_can_answer: bool, all_or_none: bool
) -> Iterator[tuple[emit.Approval, float]]:
    """Each approval to wait for next, and for how long."""
    given = run.options.approval_timeout
    default = OPERATORS_TIME if application_can_answer else math.inf
    limit = default if given is None else pause("approval_timeout", given)
    began, is_explained = time.monotonic(), given is not None
    while waiting := [approval for approval in approvals.values() if not approval.wait(0)]:
        _report_answers(run, approvals)
        waited = time.monotonic() - began
        if waited >= limit:
            with (
                run.turn._inbox.lock
            ):  # no answer may be confirmed between the last look and the handing over
                if not (all_or_none and any(approval.answer for approval in approvals.values())):
                    for approval in waiting:
                        approval.hand_over()
                    if limit:
                        run.session.notice(f"No answer in {limit:g} s: the approval went to the application")
                    return
            limit = math.inf
        if waited >= EXPLAIN_AFTER and not is_explained:
            is_explained = True
            _explain(run, limit)
        yield waiting[0], min(limit - waited, LOOK_EVERY)


def _explain(run: Run, limit: float) -> None:
    """The program's user may not know why it has stopped."""
    then = f" After {limit:g} s it goes to this program: give approval_timeout=0 to skip the wait."
    log.warning(
        "a tool call waits for `turnwatch approve %s`.%s", run.session.id, "" if limit == math.inf else then
    )


def _report_answers(run: Run, approvals: dict[str, emit.Approval]) -> None:
    for call, approval in approvals.items():
        if approval.answer:
            run.settle(call, approval.answer == "approved", approval.message)


def _decisions(run: Run, approvals: dict[str, emit.Approval]) -> dict[str, Decision]:
    _report_answers(run, approvals)
    return {
        call: Decision(approval.answer == "approved", approval.message)
        for call, approval in approvals.items()
        if approval.answer
    }
