"""A run's tool calls: those that execute, and those that only their result in the history shows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    SkipToolExecution,
    ToolRetriesExceeded,
    UsageLimitExceeded,
)
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart

from turnwatch.adapters._runs import Run, contained
from turnwatch.adapters.pydantic_ai._threads import ToolThread, follow_thread, prepare_sync_tool
from turnwatch.core.events import CallOutcome

_OUTCOMES: dict[str, CallOutcome] = {
    "success": "ok",
    "denied": "denied",
    "skipped": "cancelled",
}
_RETRY_CODES = {
    "validation_error": "tool.invalid_args",
    "unknown_tool": "tool.not_found",
    "unavailable_tool": "tool.not_found",
}


class Execution:
    """Holds what a tool returned."""

    result: Any = None


class Calls:
    """Every call that the model makes is reported once, however it ends."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._expected: dict[str, ToolCallPart] = {}  # made by the model, and neither executing nor over
        self._tool_error: BaseException | None = None

    def expect(self, calls: Iterable[ToolCallPart]) -> None:
        self._expected.update((call.tool_call_id, call) for call in calls)

    def continue_from(self, history: Sequence[ModelMessage]) -> None:
        """An earlier run may have left calls to the application."""
        answered = {part.tool_call_id for part in _latest_results(history)}
        last = next((each for each in reversed(history) if isinstance(each, ModelResponse)), None)
        self.expect(call for call in (last.tool_calls if last else ()) if call.tool_call_id not in answered)

    @contextmanager
    def executing(self, ctx: RunContext[Any], call: ToolCallPart) -> Iterator[Execution]:
        run, id, execution = self._run, call.tool_call_id, Execution()
        sync: bool | None = None
        self._expected.pop(id, None)
        self._approvals_are_answered(id)
        with contained("looking at a tool"):
            sync = prepare_sync_tool(ctx, call.tool_name)
        started = run.turn.start_call(id, call.tool_name, call.args, stoppable=sync is False)
        thread = ToolThread()
        try:
            with run.inside(started), follow_thread(thread):
                yield execution
        except (ApprovalRequired, CallDeferred):
            self._expected[id] = call  # it stays open until it runs again, or its result comes
            raise
        except SkipToolExecution as skip:
            self._end(id, skip.result, None)
            raise
        except Exception as error:
            self._tool_error = error
            self._end(id, None, error)
            raise
        except BaseException:
            # If it is not known whether a thread runs on, the call stays open and confirms no cancel.
            if sync is not None and not thread.abandon(partial(self._end, id)):
                run.turn.end_call(id, "cancelled")
            raise
        self._end(id, execution.result, None)

    def _approvals_are_answered(self, running: str) -> None:
        """A call runs, so the application has answered. How it answered the others shows in their results."""
        self._run.settle(running, True)
        for approval, _, _ in self._run.asked.values():
            if approval.wait(0):  # else the operator is still being asked, for a call that a tool made
                approval.end()

    def _end(self, id: str, result: object, error: BaseException | None) -> None:
        if error is None:
            self._run.turn.end_call(
                id, "ok", result.return_value if isinstance(result, ToolReturn) else result
            )
            return
        output, code = type(error).__name__, None
        with contained("reading a tool's error"):
            output = f"{output}: {error}"
            code = "tool.timeout" if _timed_out(error) else None
        self._run.turn.end_call(
            id, "failed" if isinstance(error, Exception) else "cancelled", output, code=code
        )

    def note_results(self, history: Sequence[ModelMessage]) -> None:
        """No tool hook sees a call that is denied, unknown, invalid or run by the application."""
        for part in _latest_results(history) if self._expected else ():
            if call := self._expected.pop(part.tool_call_id, None):
                id, output = call.tool_call_id, part.model_response_str(wrap_if_error=False)
                if part.outcome == "denied" and id in self._run.asked:
                    self._run.settle(id, False, output)
                elif part.outcome == "interrupted":  # an earlier run's, in a repaired history
                    self._run.turn.end_call(id, "cancelled")
                elif id not in self._run.denied:
                    code = _RETRY_CODES.get(part.retry.cause) if part.retry else None
                    outcome = _OUTCOMES.get(part.outcome, "failed")
                    self._run.report_call(id, call.tool_name, call.args, outcome, output, code)
                self._run.denied.discard(id)

    def leave_to_application(self, requests: DeferredToolRequests) -> None:
        for call in requests.calls:
            self._run.turn.start_call(call.tool_call_id, call.tool_name, call.args)

    def code_of(self, error: BaseException) -> str | None:
        """Of the error that ends the run, where its class does not tell."""
        if isinstance(error, UsageLimitExceeded):
            return (
                None
                if "request_limit" in str(error) or "tool_calls_limit" in str(error)
                else "runtime.budget"
            )
        if isinstance(error, ToolRetriesExceeded):
            causes = {"ValidationError": "tool.invalid_args", "_UnknownTool": "tool.not_found"}
            return causes.get(type(error.__cause__).__name__)
        return "tool.execution" if error is self._tool_error else None

    def close(self) -> None:
        """The run is over, so a call that was waiting for an approval or a result never gets one."""
        while self._expected:
            self._run.turn.end_call(self._expected.popitem()[0], "cancelled")


def _latest_results(history: Sequence[ModelMessage]) -> Iterator[ToolReturnPart]:
    """Those since the model's last response."""
    for message in reversed(history):
        if isinstance(message, ModelResponse):
            return
        yield from (part for part in message.parts if isinstance(part, ToolReturnPart))


def _timed_out(error: BaseException | None) -> bool:
    """A tool's own timeout comes as a request to retry, raised while handling it."""
    for _ in range(3):
        if error is None or isinstance(error, TimeoutError):
            break
        error = error.__context__
    return isinstance(error, TimeoutError)
