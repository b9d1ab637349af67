"""Reports a run's requests and calls, and passes each hook on to the application's own."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any, NamedTuple, Protocol

from agents import (
    Agent,
    FunctionTool,
    ItemHelpers,
    ModelBehaviorError,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    ToolErrorFormatterArgs,
    function_tool,
    get_current_span,
)
from agents.lifecycle import RunHooksBase
from agents.tool import default_tool_timeout_error_message

from turnwatch import emit
from turnwatch.adapters._importing import warn_of_release
from turnwatch.adapters._runs import Run, contained
from turnwatch.adapters.openai_agents._items import arguments_of, field, model_of, tool_of
from turnwatch.core.events import CallOutcome

Context = RunContextWrapper[Any]
_SYNC_MARK = "__agents_sync_function_tool__"  # nothing public tells that a tool runs on a thread


class OpenCall(NamedTuple):
    """A call, and the task that ends when its tool has stopped."""

    call: emit.Call
    tool: Tool
    task: "asyncio.Task[Any] | None"
    is_sync: bool


class Watched(Protocol):
    """What the hooks need of a `WatchedRun`."""

    run: Run
    agent: Agent[Any]
    arguments: dict[str, Any]

    @property
    def has_approvals(self) -> bool: ...
    def settle(self, call: str, approved: bool, message: str = "") -> bool: ...
    def request_begins(self) -> None: ...
    def call_ended(self) -> None: ...
    async def stop_if_cancelled(self) -> None: ...


class Hooks(RunHooks[Any]):
    """One for each turn: a call may start before an approval and end after it."""

    def __init__(self, watched: Watched) -> None:
        self._watched = watched
        self._own: Any = RunHooks()
        self._own_formatter: Callable[[ToolErrorFormatterArgs[Any]], Any] | None = None
        self.calls: dict[str, OpenCall] = {}
        self.proposed: dict[str, object] = {}  # by the model, and not started yet
        self._failures: dict[str, tuple[str | None, object]] = {}  # each call's code and cause
        self._model = ""
        # As of the latest request. A cancelled run is made of these.
        self.context: Context | None = None
        self.agent = watched.agent
        self.history: list[Any] | None = None
        self.responses: list[ModelResponse] = []
        self._answer: list[ModelResponse] = []

    def pass_on_to(self, hooks: Any, formatter: Callable[[ToolErrorFormatterArgs[Any]], Any] | None) -> None:
        """The application's own, since the SDK takes only one of each."""
        self._own, self._own_formatter = RunHooks() if hooks is None else hooks, formatter
        for name in dir(RunHooksBase):
            if name.startswith("on_") and name not in Hooks.__dict__:
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self.context, self.agent, self.history = context, agent, input_items
        self.responses += self._answer
        self._answer = []
        with contained("reporting a request"):
            self._report_refused_calls(input_items)
            if (model := model_of(agent, self._watched.arguments["run_config"])) != self._model:
                self._model = model
                self._watched.run.session.update(model=model)
            self._watched.request_begins()
        await self._watched.stop_if_cancelled()
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Context, agent: Agent[Any], response: ModelResponse) -> None:
        self._answer = [response]
        with contained("reporting a reply"):
            self._report_response(response)
        await self._own.on_llm_end(context, agent, response)

    def _report_response(self, response: ModelResponse) -> None:
        run, usage = self._watched.run, response.usage
        run.session.usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            context_tokens=usage.total_tokens or None,
        )
        for item in response.output:
            if said := ItemHelpers.extract_text(item):
                run.turn.reply(said)
            elif not item.type.endswith("_call"):
                continue
            elif id := field(item, "call_id"):
                self.proposed[id] = item
            else:  # a hosted tool, which the provider has run already
                id, error = field(item, "id"), field(item, "error")
                outcome: CallOutcome = "failed" if error or field(item, "status") == "failed" else "ok"
                run.report_call(
                    id, tool_of(item), arguments_of(item), outcome, error or field(item, "output")
                )

    def _report_refused_calls(self, items: list[Any]) -> None:
        """A call that a person or a guardrail refused, or whose tool is unknown, reaches no tool hook."""
        run = self._watched.run
        for item in reversed(items):
            if not (self.proposed or self._watched.has_approvals):
                break
            if field(item, "type") == "mcp_approval_response":
                self._watched.settle(field(item, "approval_request_id"), field(item, "approve"))
            elif (id := field(item, "call_id")) and (output := field(item, "output")) is not None:
                call = self.proposed.pop(id, None)
                if not self._watched.settle(id, False, str(output)) and call:
                    code, _ = self._failures.pop(id, ("tool.denied", ""))
                    outcome: CallOutcome = "denied" if code == "tool.denied" else "failed"
                    run.report_call(id, tool_of(call), arguments_of(call), outcome, output, code)
        self.proposed.clear()

    async def on_handoff(self, context: Context, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        with contained("reporting a handoff"):
            self.proposed.clear()  # the handoff is a call too
            self._watched.run.session.notice(f"{from_agent.name} handed off to {to_agent.name}")
        await self._own.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    def on_tool_start(self, context: Context, agent: Agent[Any], tool: Tool) -> Coroutine[Any, Any, None]:
        """No coroutine function: the SDK calls it in the tool's task, and awaits the result in another."""
        if not self._watched.run.turn.cancelled:
            with contained("reporting a call"):
                self._start_call(context, tool)
        return self._before_tool(context, agent, tool)

    def _start_call(self, context: Context, tool: Tool) -> None:
        run, id = self._watched.run, getattr(context, "tool_call_id", None)
        if id is None:  # a shell, a patch or a computer, whose calls run in order
            id = next(id for id, call in self.proposed.items() if tool.name.startswith(tool_of(call)))
        arguments = arguments_of(self.proposed.pop(id, None)) or getattr(context, "tool_arguments", None)
        is_sync = _is_sync(tool)
        self._watched.settle(id, True)
        call = run.turn.start_call(id, tool.name, arguments, stoppable=not is_sync)
        self.calls[id] = OpenCall(call, tool, asyncio.current_task(), is_sync)
        run.enter(call)

    async def _before_tool(self, context: Context, agent: Agent[Any], tool: Tool) -> None:
        if getattr(context, "tool_call_id", None) not in self.calls:
            await self._watched.stop_if_cancelled()
        await self._own.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Context, agent: Agent[Any], tool: Tool, result: object) -> None:
        with contained("reporting a call's end"):
            of_tool = (id for id, call in self.calls.items() if call.tool is tool)
            id = getattr(context, "tool_call_id", None) or next(of_tool, "")
            code, cause = self._failures.pop(id, (_failure_code(tool, result), result))
            self.end_call(id, "failed" if code else "ok", cause, code)
            self._watched.call_ended()
        await self._own.on_tool_end(context, agent, tool, result)

    def end_call(self, id: str, outcome: CallOutcome, output: object = "", code: str | None = None) -> None:
        self.calls.pop(id, None)
        self._watched.run.turn.end_call(id, outcome, output, code=code)

    async def format_tool_error(self, failed: ToolErrorFormatterArgs[Any]) -> Any:
        """The one place where a tool's exception shows: to every hook, its call looks like a success."""
        with contained("reading a tool's error"):
            if failed.kind == "tool_not_found":
                self._failures[failed.call_id] = ("tool.not_found", "")
            elif (error := failed.error) and failed.call_id in self.calls:
                is_invalid = isinstance(error, ModelBehaviorError) and "Invalid JSON input" in str(error)
                code = "tool.invalid_args" if is_invalid else "tool.execution"
                self._failures[failed.call_id] = (code, f"{type(error).__name__}: {error}")
        message = self._own_formatter(failed) if self._own_formatter else None
        return await message if inspect.isawaitable(message) else message


def _is_sync(tool: Tool) -> bool:
    if not isinstance(tool, FunctionTool):
        return False
    return getattr(tool.on_invoke_tool, _SYNC_MARK, False) or not _marks_sync_tools()


@cache
def _marks_sync_tools() -> bool:
    """If the SDK does not, any function tool may be one, and none is interrupted."""
    if getattr(function_tool(lambda: "", name_override="probe").on_invoke_tool, _SYNC_MARK, False):
        return True
    warn_of_release("openai-agents", "a cancel waits for async tools too")
    return False


def _failure_code(tool: Tool, result: object) -> str | None:
    """For failures that pass by the formatter: a timeout, or a tool with an error function of its own."""
    if (seconds := getattr(tool, "timeout_seconds", None)) and isinstance(result, str):
        if result == default_tool_timeout_error_message(tool_name=tool.name, timeout_seconds=seconds):
            return "tool.timeout"
    span = get_current_span()
    return "tool.execution" if span and span.span_data.type == "function" and span.error else None
