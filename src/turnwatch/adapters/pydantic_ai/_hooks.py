"""The hooks of one run. What they do for turnwatch is contained, and what they pass on is left as it is."""

import asyncio
from typing import Any

from pydantic_ai import AgentRunResult, DeferredToolRequests, DeferredToolResults, RunContext, ToolDefinition
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import RunCancelled, RunTimedOut
from pydantic_ai.messages import (
    AgentStreamEvent,
    CompactionPart,
    CompactionStartEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestContext

from turnwatch.adapters._runs import Options, Run, contained, start_run
from turnwatch.adapters.pydantic_ai._approvals import ask_operator
from turnwatch.adapters.pydantic_ai._calls import Calls
from turnwatch.adapters.pydantic_ai._codes import FRAMEWORK
from turnwatch.adapters.pydantic_ai._model import WatchedModel
from turnwatch.adapters.pydantic_ai._orders import Compactions, Steers


class RunHooks(AbstractCapability[Any]):
    """What a `Watch` becomes for one run, since an agent serves many at once."""

    def __init__(self, watch: AbstractCapability[Any], options: Options) -> None:
        self.id, self._ordering, self._options = watch.id, watch.get_ordering(), options
        self._model_name = ""
        self._has_answered = False  # the latest request has its response, and that calls no tool

    def get_ordering(self) -> CapabilityOrdering | None:
        return self._ordering

    # The run

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        run = self._start(ctx)
        self._run, self._calls = run, Calls(run)
        self._steers, self._compactions = Steers(ctx), Compactions(run, ctx)
        with contained("starting a run"):
            self._calls.continue_from(ctx.messages)
            on_compact = self._compactions.order if self._compactions.are_possible() else None
            run.turn.offer(on_cancel=ctx.cancel, on_steer=self._steers.send, on_compact=on_compact)
        try:
            result = await handler()
        except BaseException as error:
            self._end_with_error(ctx, error)
            raise
        self._end_with_result(result)
        return result

    def _start(self, ctx: RunContext[Any]) -> Run:
        prompt, name = None, ""
        with contained("reading a run's prompt"):
            prompt, self._model_name = _prompt(ctx), ctx.model.model_name
            name = (ctx.agent and ctx.agent.name) or ""
        return start_run(
            FRAMEWORK,
            self._options,
            conversation=ctx.conversation_id,
            prompt=prompt,
            name="" if name == "agent" else name,  # taken from a variable, and the prompt says more
            model=self._model_name,
            resumes=prompt is None,
        )

    def _end_with_result(self, result: AgentRunResult[Any]) -> None:
        with contained("reading a run's result"):
            self._steers.note_deliveries()
            self._compactions.went_on(result.all_messages())
            self._calls.note_results(result.all_messages())
            if isinstance(result.output, DeferredToolRequests):
                self._calls.leave_to_application(result.output)
                self._run.pause()
                return
        self._calls.close()
        self._run.end()

    def _end_with_error(self, ctx: RunContext[Any], error: BaseException) -> None:
        run, code = self._run, None
        with contained("reading a run's error"):
            left = ctx.remaining_time()
            if not (isinstance(error, Exception) or run.turn.cancelled) and left is not None and left <= 0:
                error, code = TimeoutError("The run's time ran out"), "runtime.deadline"
            self._compactions.cut_short(error)
            self._calls.note_results(ctx.messages)
            code = code or self._calls.code_of(error)
        self._calls.close()
        if isinstance(error, RunCancelled) and not isinstance(error, RunTimedOut):
            run.end(outcome="cancelled")
        elif self._was_left_answered(error):
            run.end()
        else:
            run.end(error, code=code)

    def _was_left_answered(self, error: BaseException) -> bool:
        """In 2.82, `run_stream` gives its answer out and then cancels a run in which a steer is still queued."""
        is_left = isinstance(error, asyncio.CancelledError) and not self._run.turn.cancelled
        return is_left and self._has_answered and self._steers.are_waiting

    # The model

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._has_answered = False
        with contained("reading a request"):
            self._calls.note_results(ctx.messages)
        return request_context

    def get_wrapper_model(self, model: Model) -> Model:
        """Only a wrapper sees every failed attempt: the error hook misses those that are retried."""
        return WatchedModel(model, self._run, self._attempt_begins)

    def _attempt_begins(self, model: Model, messages: list[ModelMessage]) -> None:
        with contained("reading an attempt"):
            self._steers.note_deliveries()
            self._compactions.went_on(messages)
            if model.model_name != self._model_name:
                self._model_name = model.model_name
                self._run.session.update(model=self._model_name)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        with contained("reading a response"):
            if any(isinstance(part, CompactionPart) for part in response.parts):  # by the provider, unasked
                self._run.session.compaction().end()
            outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
            answers = [call.args_as_json_str() for call in response.tool_calls if call.tool_name in outputs]
            self._has_answered = len(answers) == len(response.tool_calls)
            for said in filter(None, (response.text, *answers)):
                self._run.turn.reply(said)
            self._calls.expect(call for call in response.tool_calls if call.tool_name not in outputs)
            usage = response.usage
            self._run.session.usage(
                context_tokens=usage.total_tokens or None,
                context_limit=request_context.model.context_window,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cost=None if usage.cost is None else float(usage.cost),
            )
        return response

    # Compactions

    @property
    def has_on_event(self) -> bool:
        """A listener would turn streaming on, and so change the request. This one event comes without it."""
        return False

    def listens_to(self, event: AgentStreamEvent) -> bool:
        return isinstance(event, CompactionStartEvent)

    async def on_event(self, ctx: RunContext[Any], *, event: AgentStreamEvent) -> None:
        with contained("reading a compaction"):
            if isinstance(event, CompactionStartEvent):
                self._compactions.started(event)

    # Tools

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with self._calls.executing(ctx, call) as execution:
            execution.result = await handler(args)
        return execution.result

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        with contained("asking for approval"):
            return await ask_operator(self._run, ctx, requests, self)
        return None


def _prompt(ctx: RunContext[Any]) -> str | None:
    """Given to the run, or else at the end of its history, where the adapters for chat interfaces put it."""
    content, last = ctx.prompt, ctx.messages[-1] if ctx.messages else None
    if content is None and isinstance(last, ModelRequest):
        content = next((p.content for p in reversed(last.parts) if isinstance(p, UserPromptPart)), None)
    if content is None or isinstance(content, str):
        return content
    return "\n".join(
        part if isinstance(part, str) else getattr(part, "content", None) or f"[{type(part).__name__}]"
        for part in content
    )
