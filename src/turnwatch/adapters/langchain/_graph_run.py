"""One run of a graph, as a turn. The callbacks and the middleware both report through it."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.types import Command

from turnwatch import emit
from turnwatch.adapters._runs import Framework, Options, Run, contained, start_run
from turnwatch.adapters._tasks import call_on
from turnwatch.core.events import CallOutcome

FRAMEWORK = Framework(
    "langchain",
    warnings={
        "compact": "Before its next request, the agent's model summarises all but the latest step.",
    },
    codes={
        "GraphRecursionError": "runtime.max_steps",
        "ModelCallLimitExceededError": "runtime.max_steps",
        "ToolCallLimitExceededError": "runtime.budget",
        "StructuredOutputError": "runtime.structured_output",
        "PIIDetectionError": "hook.blocked",
        "ContextOverflowError": "llm.context_overflow",
        "ModelRefusalError": "llm.refused",
        "IncompleteStreamError": "llm.provider",
    },
)


class Caller(NamedTuple):
    """A tool call, and the run that made it."""

    graph: "GraphRun"
    id: str
    call: emit.Call


class GraphRun:
    """It is reported only from `begin` on: if it has a `Watch`, or is a sub-agent of one that has."""

    def __init__(self, name: str, inputs: object, metadata: Mapping[str, Any], caller: Caller | None) -> None:
        self.name, self.caller, self._inputs = name, caller, inputs
        self.thread = metadata.get("thread_id")
        self._node = metadata.get("langgraph_node")
        self.run: Run | None = None
        self.has_watch = False
        self.stop: Future[None] = Future()  # done once the operator cancels
        self.steers: deque[emit.Steer] = deque()
        self.compact_orders: deque[emit.Compaction] = deque()
        self.compaction: emit.Compaction | None = None  # the one that is running
        self.calls: dict[str, Caller] = {}  # the open ones
        self.unstoppable: set[str] = set()
        self.invalid_calls: set[str] = set()
        self.async_tools: list[UUID] = []
        self.model = ""
        self.context_limit: int | None = None
        self.requests: dict[UUID, bool] = {}  # the open ones: true unless made by a tool or by middleware
        self.model_error: BaseException | None = None  # of the latest request
        self.interrupts: list[object] = []
        self.stood_in = False  # for the model, after a cancel
        self._cut_short = False  # a call was
        self._tool_error: BaseException | None = None
        self._proposed: dict[str, ToolCall] = {}  # by the model, and not started yet
        self._scopes: dict[asyncio.Timeout, asyncio.AbstractEventLoop] = {}

    @property
    def cancelled(self) -> bool:
        """Whether the operator has cancelled this run, or one that waits for it."""
        return bool((self.run and self.run.turn.cancelled) or (self.caller and self.caller.graph.cancelled))

    def watch(self, options: Options) -> None:
        """Begins the run if need be, and takes orders for it."""
        if not self.has_watch:
            run = self.run or self.begin(options)
            self.has_watch = True
            run.turn.offer(
                on_cancel=self._cancel, on_steer=self.steers.append, on_compact=self.compact_orders.append
            )

    def begin(self, options: Options) -> Run:
        conversation, caller = self.thread, self.caller
        if caller and caller.graph.run and conversation in (None, caller.graph.thread):
            conversation = f"{caller.id}-{caller.graph.run.session.id}"
        prompt = None
        with contained("reading the prompt"):
            prompt = _prompt(self._inputs)
        self.run = start_run(
            FRAMEWORK,
            options,
            conversation=conversation,
            prompt=prompt,
            name="" if self.name == "LangGraph" else self.name,
            # A graph inside another is given its first input again when it resumes.
            resumes=self._node is not None or isinstance(self._inputs, Command | None),
            parent=caller.call if caller else None,
        )
        return self.run

    def end(self, error: BaseException | None, at_breakpoint: bool) -> None:
        if (run := self.run) is None:
            return
        self.end_compaction(error)
        is_interrupted = isinstance(error, GraphInterrupt) or (
            error is None and (self.interrupts or at_breakpoint)
        )
        if is_interrupted and self.thread is not None and not self.cancelled:
            asked = "\n".join(map(str, self.interrupts)) or "The graph has stopped at a breakpoint."
            run.pause("" if run.asked else asked)
            return
        for id in self.calls.keys() - self.unstoppable:
            self.end_call(id, "cancelled")
        if isinstance(error, GraphDrained) or (
            self.cancelled and (error or is_interrupted or self.stood_in or self._cut_short)
        ):
            run.end(outcome="cancelled")
        elif isinstance(error, GraphBubbleUp):
            run.end()
        elif error is not None and error is self._tool_error:
            run.end(error, code="tool.execution")
        else:
            # Middleware that gives up retrying returns the error as a reply.
            run.end(error or self.model_error)

    # The model

    def replied(self, run: Run, reply: AIMessage) -> None:
        self.model_error = None
        if reply.text:
            run.turn.reply(reply.text)
        self._proposed = {call["id"]: call for call in reply.tool_calls if call["id"]}
        for bad in reply.invalid_tool_calls:
            if bad["id"]:
                run.report_call(
                    bad["id"], bad["name"] or "", bad["args"], "failed", bad["error"], "tool.invalid_args"
                )

    def report_refused_calls(self, run: Run, messages: Sequence[BaseMessage]) -> None:
        """Those that middleware answered with an error before they reached any tool hook."""
        proposed, self._proposed = self._proposed, {}
        for message in reversed(messages):
            if not proposed:
                return
            if isinstance(message, ToolMessage) and (call := proposed.pop(message.tool_call_id, None)):
                if message.status == "error":
                    run.report_call(message.tool_call_id, call["name"], call["args"], "failed", message.text)

    def end_compaction(self, error: BaseException | None) -> None:
        compaction, self.compaction = self.compaction, None
        if compaction and isinstance(error, Exception | None):
            compaction.end(error=error)
        elif compaction:
            compaction.end("cancelled")

    # Tools

    def start_call(self, run: Run, id: str, tool: str, arguments: object, stoppable: bool) -> Caller:
        self.forget_proposal(id)
        if not stoppable:
            self.unstoppable.add(id)
        self.calls[id] = Caller(self, id, run.turn.start_call(id, tool, arguments, stoppable=stoppable))
        return self.calls[id]

    def forget_proposal(self, id: str) -> None:
        self._proposed.pop(id, None)

    def end_call(self, id: str, outcome: CallOutcome, output: object = "", code: str | None = None) -> None:
        self.unstoppable.discard(id)
        self._cut_short |= outcome == "cancelled"
        if self.calls.pop(id, None) and self.run:
            self.run.turn.end_call(id, outcome, output, code=code)

    def call_returned(self, id: str, result: object, code: str | None = None) -> None:
        if isinstance(result, Command) and isinstance(result.update, Mapping):
            answers = (m for m in result.update.get("messages", ()) if getattr(m, "tool_call_id", "") == id)
            result = next(answers, "")
        if not isinstance(result, ToolMessage):
            self.end_call(id, "ok", result)
        elif result.status == "error":
            self.end_call(
                id, "failed", result.text, "tool.invalid_args" if id in self.invalid_calls else code
            )
        else:
            self.end_call(id, "ok", result.text)

    def call_raised(self, id: str, error: BaseException) -> None:
        if isinstance(error, GraphInterrupt):
            self.unstoppable.discard(id)  # it stays open, and runs again when the graph resumes
        elif isinstance(error, GraphBubbleUp):
            self.end_call(id, "ok")
        elif self.cancelled or not isinstance(error, Exception):
            self.end_call(id, "cancelled")
        else:
            code = "tool.invalid_args" if id in self.invalid_calls else None
            self._tool_error = error
            self.end_call(id, "failed", f"{type(error).__name__}: {error}", code)

    # Cancelling

    @asynccontextmanager
    async def cancellable(self) -> AsyncIterator[None]:
        """The operator's cancel interrupts this block, which is then left with no exception."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scopes[scope] = asyncio.get_running_loop()
                try:
                    if self.stop.done():
                        self._expire(scope)
                    yield
                finally:
                    del self._scopes[scope]
        except TimeoutError:
            if not scope.expired():
                raise

    def _cancel(self) -> None:
        if not self.stop.done():
            self.stop.set_result(None)
        for scope, loop in self._scopes.copy().items():
            call_on(loop, self._expire, scope)

    def _expire(self, scope: asyncio.Timeout) -> None:
        if scope in self._scopes and scope.when() is None:
            scope.reschedule(0)


def _prompt(inputs: object) -> str | None:
    given = inputs.get("messages") if isinstance(inputs, Mapping) else getattr(inputs, "messages", None)
    last = given[-1:] if isinstance(given, list) else [given] if given else []
    return next((message.text for message in convert_to_messages(last) if message.type == "human"), None)
