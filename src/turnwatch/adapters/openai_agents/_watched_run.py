"""One turn of an agent: one run of the SDK, and another after each approval."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from agents import (
    Agent,
    ModelBehaviorError,
    RunContextWrapper,
    RunResult,
    RunResultStreaming,
    RunState,
    is_openai_responses_compaction_aware_session,
)
from agents.lifecycle import RunHooksBase
from agents.run import AgentRunner
from agents.tool_context import ToolContext

from turnwatch import emit
from turnwatch.adapters._approvals import Asked, decide_async, leave_to_application
from turnwatch.adapters._errors import coded
from turnwatch.adapters._runs import CANCELLED, Framework, Options, Run, contained, start_run
from turnwatch.adapters._tasks import call_on, outlast
from turnwatch.adapters.openai_agents._compaction import Compactor, report_compactions
from turnwatch.adapters.openai_agents._hooks import Hooks
from turnwatch.adapters.openai_agents._items import asked_by, field, id_of, model_of, prompt_in
from turnwatch.adapters.openai_agents._steers import steers_for_release

FRAMEWORK = Framework(
    "openai-agents",
    warnings={
        "cancel": "Until then the other calls of its step run too. The history loses a step that is cut short.",
        "compact": "It happens between runs, and only while the application's event loop runs.",
    },
    codes={
        "MaxTurnsExceeded": "runtime.max_steps",
        "ModelBehaviorError": "llm.invalid_response",
        "ModelRefusalError": "llm.refused",
        "ModelTimeoutError": "llm.idle_timeout",
        "ToolTimeoutError": "tool.timeout",
        "InputGuardrailTripwireTriggered": "hook.blocked",
        "OutputGuardrailTripwireTriggered": "hook.blocked",
        "ToolInputGuardrailTripwireTriggered": "hook.blocked",
        "ToolOutputGuardrailTripwireTriggered": "hook.blocked",
    },
)

current_run: ContextVar["WatchedRun | None"] = ContextVar("turnwatch_run", default=None)
# By conversation and waiting calls. Nothing else survives in a state that was saved as JSON.
_paused: dict[tuple[object, ...], "WatchedRun"] = {}


class WatchedRun:
    """All but the handlers of orders run on the run's event loop."""

    def __init__(
        self, run: Run, agent: Agent[Any], conversation: object, parent: "WatchedRun | None"
    ) -> None:
        self.run, self.agent, self._conversation, self._parent = run, agent, conversation, parent
        self.hooks = Hooks(self)
        self.input: Any = None
        self.arguments: dict[str, Any] = {}
        self.is_agent_tool = self.was_cancelled = False
        self._children: set[WatchedRun] = set()
        self._steers = steers_for_release()
        self._stop: Callable[[], object] | None = None
        self._is_held = False  # a hook waits for the cancel
        self._compactor: Compactor | None = None
        self._loop = asyncio.get_running_loop()

    @classmethod
    def begin(
        cls, options: Options, agent: Agent[Any], input: Any, arguments: dict[str, Any]
    ) -> "WatchedRun | None":
        """None for arguments that the SDK is about to reject."""
        config, store, context = (arguments.get(name) for name in ("run_config", "session", "context"))
        is_config = isinstance(config, dict | None) or dataclasses.is_dataclass(config)
        if not (is_config and isinstance(arguments.get("hooks"), RunHooksBase | None)):
            return None
        parent = current_run.get()
        caller = parent.hooks.calls.get(getattr(context, "tool_call_id", "")) if parent else None
        conversation = id_of(store) or arguments.get("conversation_id")
        if parent is None:  # a sub-agent inherits its parent's group
            conversation = conversation or field(config, "group_id")
        resumes = isinstance(input, RunState)
        watched = _paused.pop(_key(conversation, input.get_interruptions()), None) if resumes else None
        if watched and not conversation:
            watched.run.resume()
        else:
            run = start_run(
                FRAMEWORK,
                options,
                conversation=conversation,
                prompt=prompt_in(input),
                name=agent.name,
                model=model_of(agent, config),
                resumes=resumes,
                parent=caller.call if caller else parent._outside_calls() if parent else None,
            )
            if watched is None or watched.run is not run:
                watched = cls(run, agent, conversation, parent)
        watched.is_agent_tool = caller is not None and isinstance(context, ToolContext)
        try:
            watched._prepare(input, arguments)
        except Exception:
            watched.run.give_up()
            raise
        return watched

    def _outside_calls(self) -> emit.Session | None:
        """The parent of a run that a guardrail or a hook starts. Inside a tool, the call is."""
        return None if self.hooks.calls or self.run.turn.ended else self.run.session

    def _prepare(self, input: Any, arguments: dict[str, Any]) -> None:
        config, store = arguments.get("run_config"), arguments.get("session")
        self._loop, self.input = asyncio.get_running_loop(), input
        self.hooks.pass_on_to(arguments.get("hooks"), field(config, "tool_error_formatter"))
        ours = {**self._steers.settings(config), "tool_error_formatter": self.hooks.format_tool_error}
        # A dict stays one: the SDK then closes the model provider that it makes.
        config = (
            {**(config or {}), **ours}
            if isinstance(config, Mapping | None)
            else dataclasses.replace(config, **ours)
        )
        self.arguments = {**arguments, "hooks": self.hooks, "run_config": config}
        if self._parent:
            self._parent._children.add(self)
        if is_openai_responses_compaction_aware_session(store):
            self._compactor = Compactor.for_run(store, self.run.session)
        self.run.turn.offer(
            on_cancel=partial(call_on, self._loop, self._cancel),
            on_steer=partial(call_on, self._loop, self._steer),
        )

    @property
    def resumed_arguments(self) -> dict[str, Any]:
        """The state holds the context, with the approvals in it."""
        return {**self.arguments, "context": None}

    # Running

    async def run_to_end(self, runner: AgentRunner) -> RunResult:
        input, arguments = self.input, self.arguments
        try:
            self.follow_compactions()
            if self._compactor:
                await self._compactor.catch_up()
            while True:
                work = asyncio.create_task(runner.run(self.agent, input, **arguments))
                with self.stopped_by(work.cancel):
                    result = await work
                state = await self.conclude(result)
                if state is None:
                    return self._cancelled_result() if self.was_cancelled else result
                input, arguments = state, self.resumed_arguments
        except BaseException as error:
            self.end(error)
            if isinstance(error, asyncio.CancelledError) and self.run.turn.cancelled:
                await self.tools_stopped()
                if (task := asyncio.current_task()) and not task.cancelling():
                    return self._cancelled_result()
            raise

    async def tools_stopped(self) -> None:
        """Their cleanup needs the event loop, which may stop when the run returns."""
        await outlast([call.task for call in self.hooks.calls.values() if call.task])
        for id in list(self.hooks.calls):
            self.hooks.end_call(id, "cancelled")

    def follow_compactions(self) -> None:
        report_compactions(self._compactor.store if self._compactor else None, self.run.session)

    async def conclude(
        self, result: RunResult | RunResultStreaming, may_ask: bool = True
    ) -> RunState[Any] | None:
        """The state to go on from, if the operator answered the run's approvals. Else the turn ends or pauses."""
        if not result.interruptions:
            if self._compactor:
                await self._compactor.compact_if_ordered()
            self.end()
            return None
        asked: list[Asked] = []
        with contained("reading approvals"):
            asked = [asked_by(item) for item in result.interruptions]
        decisions = {}
        if self.is_agent_tool:
            pass  # the SDK passes them up to the parent
        elif may_ask:
            decisions = await decide_async(self.run, asked, all_or_none=True)
        else:
            leave_to_application(self.run, asked)
        if self.run.turn.cancelled:
            self.end_as_cancelled()
            return None
        if not decisions:
            self._pause(result)
            return None
        state = result.to_state()
        for item, call in zip(result.interruptions, asked, strict=True):
            if (decision := decisions.get(call.call)) and decision.approved:
                state.approve(item)
            elif decision:
                state.reject(item, rejection_message=decision.message or None)
                self._forget(call.call)
        return state

    def _pause(self, result: RunResult | RunResultStreaming) -> None:
        for key in [key for key, paused in _paused.items() if paused.run.session.ended]:
            del _paused[key]
        _paused[_key(self._conversation, result.interruptions)] = self
        self._steers.take_back()
        self.run.pause()

    def end(self, error: BaseException | None = None) -> None:
        if not isinstance(error, Exception | None):
            self.end_as_cancelled()
            return
        # A tool's error that ends the run fires no hook, for its own call or for the others.
        is_unknown_tool = isinstance(error, ModelBehaviorError) and " not found in agent " in str(error)
        code = "tool.not_found" if is_unknown_tool else None
        for id, call in list(self.hooks.calls.items()):
            if error and _has_raised(call.task):
                code = coded(error, FRAMEWORK.codes).code or "tool.execution"
                self.hooks.end_call(id, "failed", error, code)
            else:
                self.hooks.end_call(id, "cancelled")
        self._finish()
        self.run.end(error, code=code)

    def end_as_cancelled(self) -> None:
        """The SDK does not wait for the tools that it cancels, so each call ends with its own task."""
        self.was_cancelled = True
        self._finish()
        self.run.end(outcome="cancelled")
        for id, call in list(self.hooks.calls.items()):
            if call.task and not call.task.done():
                call.task.add_done_callback(lambda _, id=id: self.hooks.end_call(id, "cancelled"))  # type: ignore[misc]
            else:
                self.hooks.end_call(id, "cancelled")
        for child in list(self._children):
            if child.is_agent_tool and child._stop is None:  # it had paused for an approval
                child.end_as_cancelled()

    def _finish(self) -> None:
        self._steers.take_back()
        if self._parent:
            self._parent._children.discard(self)
            if self._parent.run.turn.cancelled and not self.is_agent_tool:  # it may have waited for this run
                call_on(self._parent._loop, self._parent._cancel)
        if self._compactor:
            self._compactor.run_ended()

    def _cancelled_result(self) -> RunResult:
        """Like that of a cancelled stream. Its input is the latest request's, so it holds the finished steps."""
        hooks, input = self.hooks, self.input
        if hooks.history is not None:
            input = list(hooks.history)
        elif isinstance(input, RunState):
            state, input = input, []
            with contained("reading a state's input"):
                input = state._original_input  # `to_json` has it too, but fails on most contexts
        context = self.arguments.get("context")
        context = hooks.context or (
            context if isinstance(context, RunContextWrapper) else RunContextWrapper(context)
        )
        return RunResult(
            input=input,
            new_items=[],
            raw_responses=hooks.responses,
            final_output=CANCELLED if self.is_agent_tool else None,
            input_guardrail_results=[],
            output_guardrail_results=[],
            tool_input_guardrail_results=[],
            tool_output_guardrail_results=[],
            context_wrapper=context,
            _last_agent=hooks.agent,
        )

    # Approvals, which a sub-agent's parent holds for it

    @property
    def has_approvals(self) -> bool:
        return bool(self.run.asked or (self._parent and self._parent.has_approvals))

    def settle(self, call: str, approved: bool, message: str = "") -> bool:
        """Reports what the application answered. False if this call was not waiting for that."""
        if call not in self.run.asked:
            return bool(self._parent and self._parent.settle(call, approved, message))
        self.run.settle(call, approved, message)
        return True

    def _forget(self, call: str) -> None:
        self.hooks.proposed.pop(call, None)
        for child in self._children:
            child._forget(call)

    # Orders

    @contextmanager
    def stopped_by(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stop = stop
        if self.run.turn.cancelled:
            self._cancel()
        try:
            yield
        finally:
            self._stop = None

    @property
    def waits_for_sync_tool(self) -> bool:
        if not self.run.turn.cancelled:
            return False
        own = any(call.is_sync for call in self.hooks.calls.values())
        return own or any(child.waits_for_sync_tool for child in self._children)

    def _cancel(self) -> None:
        """The SDK would abandon a sync tool's thread, and its end would go unseen. So that is waited for."""
        if self._stop and not self.waits_for_sync_tool:
            self._stop()

    def call_ended(self) -> None:
        # With no call left, the step is saved with its results, and the run stops before its next request.
        if self.run.turn.cancelled and (self.hooks.calls or self._is_held):
            self._cancel()

    async def stop_if_cancelled(self) -> None:
        if self.run.turn.cancelled and self._stop:
            self._is_held = True
            self._cancel()
            await asyncio.Event().wait()  # until the cancel arrives, so that nothing more begins

    def _steer(self, steer: emit.Steer) -> None:
        if not self.run.turn.ended:
            self._steers.send(steer)

    def request_begins(self) -> None:
        if not self.run.turn.cancelled:
            self._steers.note_deliveries()


def _has_raised(task: "asyncio.Task[Any] | None") -> bool:
    return bool(task and task.done() and not task.cancelled() and task.exception())


def _key(conversation: object, waiting: list[Any]) -> tuple[object, ...]:
    return (conversation, *((item.call_id, item.agent.name, item.arguments) for item in waiting))
