"""Who answers an approval: the operator, or the application as it would without turnwatch."""

import json
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import AbstractCapability

from turnwatch.adapters._approvals import Asked, decide_async, leave_to_application
from turnwatch.adapters._runs import Run, contained


async def ask_operator(
    run: Run, ctx: RunContext[Any], requests: DeferredToolRequests, watch: AbstractCapability[Any]
) -> DeferredToolResults | None:
    """What it leaves unanswered goes on to the application's handlers, and then to its output."""
    calls = [
        Asked(
            call.tool_call_id,
            call.tool_name,
            requests.validated_args.get(call.tool_call_id, call.args),  # as the tool will get them
            _detail(requests.metadata.get(call.tool_call_id)),
        )
        for call in requests.approvals
    ]
    if run.options.approval_timeout is None and _has_own_handler(ctx, watch):
        leave_to_application(run, calls)  # the operator must neither delay nor overrule its policy
        return None
    decisions = await decide_async(run, calls, _returns_requests(ctx))
    if not decisions:
        return None
    return requests.build_results(
        approvals={
            call: approved or (ToolDenied(message) if message else ToolDenied())
            for call, (approved, message) in decisions.items()
        }
    )


def _detail(metadata: dict[str, Any] | None) -> str:
    return json.dumps(metadata, default=str, ensure_ascii=False, indent=1) if metadata else ""


# Nothing public tells these two. If the private names go, approvals are left to the application.


def _has_own_handler(ctx: RunContext[Any], watch: AbstractCapability[Any]) -> bool:
    with contained("looking for the application's handler of approvals"):
        others = (each for each in ctx.capabilities.values() if each.id != watch.id)
        return any(each._handles_deferred_tool_calls(ctx) for each in others)
    return True


def _returns_requests(ctx: RunContext[Any]) -> bool:
    """Whether this run's output can be `DeferredToolRequests`. If not, an unanswered approval would fail it."""
    with contained("reading the run's output type"):
        submitter: Any = ctx._output_submitter
        return bool(submitter.ctx.deps.output_schema.allows_deferred_tools)
    return True
