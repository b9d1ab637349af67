"""Asking the operator about tool calls, for as long as that makes sense. Time never approves or denies one."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from turnwatch import emit
from turnwatch.adapters._runs import Run
from turnwatch.emit._values import contained, log, pause, summary_and_arguments
from turnwatch.protocol.attendance import is_attended

UNATTENDED_WAIT = 30.0  # long enough for `turnwatch approve`
LOOK_EVERY = 2.0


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
    approvals = open_approvals(run, calls)
    for approval, seconds in _waits(run, approvals, application_can_answer, all_or_none):
        approval.wait(seconds)
    return _decisions(run, approvals)


async def decide_async(
    run: Run, calls: Sequence[Asked], application_can_answer: bool = True, all_or_none: bool = False
) -> dict[str, Decision]:
    """Like `decide`, on an event loop."""
    approvals = open_approvals(run, calls)
    for approval, seconds in _waits(run, approvals, application_can_answer, all_or_none):
        await approval.wait_async(seconds)
    return _decisions(run, approvals)


def open_approvals(run: Run, calls: Sequence[Asked]) -> dict[str, emit.Approval]:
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
    timeout = run.options.approval_timeout
    began = seen = time.monotonic()
    warned = False
    while waiting := [approval for approval in approvals.values() if not approval.wait(0)]:
        _report_answers(run, approvals)
        now = time.monotonic()
        if timeout is not None:
            left = began + pause("approval_timeout", timeout) - now
        else:
            with contained("looking for an open app"):
                seen = now if is_attended() else seen
            left = seen + UNATTENDED_WAIT - now
            if left <= 0 and not application_can_answer:
                left = math.inf
                if not warned:
                    warned = True
                    log.warning("a tool call waits for approval: run `turnwatch approve %s`", run.session.id)
        if left <= 0:
            with (
                run.turn._inbox.lock
            ):  # no answer may be confirmed between the last look and the handing over
                if not (all_or_none and any(approval.answer for approval in approvals.values())):
                    for approval in waiting:
                        approval.hand_over()
                    return
            left = math.inf
        yield waiting[0], min(left, LOOK_EVERY)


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
