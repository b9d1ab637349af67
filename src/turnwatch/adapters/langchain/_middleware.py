"""The middleware that obeys the operator. It only wraps: any other hook would be a step of the graph."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import Any, TypeVar

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    SummarizationMiddleware,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from turnwatch import emit
from turnwatch.adapters._importing import warn_of_release
from turnwatch.adapters._runs import CANCELLED, EXPIRES_AFTER, Options, Run, contained, log
from turnwatch.adapters._tasks import outlast
from turnwatch.adapters.langchain._approvals import answer_interrupts
from turnwatch.adapters.langchain._callbacks import abandonable, current_graph, follow_graphs
from turnwatch.adapters.langchain._graph_run import GraphRun
from turnwatch.adapters.langchain._marking import marking_schema

T = TypeVar("T")
Request = ModelRequest[Any]
Response = ModelResponse[Any]
ToolResult = ToolMessage | Command[Any]


class Watch(AgentMiddleware[Any, Any, Any]):
    """Shows an agent in turnwatch, and lets its operator cancel, steer, compact, approve and deny.

    List it first, so that it wraps the other middleware. docs/adapters.md explains the arguments.
    """

    def __init__(
        self, *, title: str = "", approval_timeout: float | None = None, expires_after: float = EXPIRES_AFTER
    ) -> None:
        super().__init__()
        self._options = Options(title, approval_timeout, expires_after)
        with contained("hooking into LangChain"):
            self.state_schema = marking_schema(self._options)
            follow_graphs()
        with contained("hooking into HumanInTheLoopMiddleware"):
            answer_interrupts()

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        if not (graph := self._graph()):
            return handler(request)
        with _Step(graph, request) as step:
            while not graph.cancelled:
                with step.compacting() as summarizer:
                    if summarizer:
                        step.compacted(_unless_cancelled(graph, summarizer.before_model, *step.history()))
                if not graph.cancelled:
                    response = _unless_cancelled(graph, handler, step.next_request())
                    if response and (final := step.answered(response)):
                        return final
            return step.cancelled()

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if not (graph := self._graph()):
            return await handler(request)
        with _Step(graph, request) as step:
            while not graph.cancelled:
                async with graph.cancellable():
                    with step.compacting() as summarizer:
                        if summarizer:
                            step.compacted(await summarizer.abefore_model(*step.history()))
                    if final := step.answered(await handler(step.next_request())):
                        return final
            return step.cancelled()

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        if not (graph := self._graph()) or not graph.run:
            return handler(request)
        with _ToolCall(graph, graph.run, request, stoppable=False) as call:
            if not graph.cancelled:
                call.result = handler(request)
        return call.answer()

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        if not (graph := self._graph()) or not graph.run:
            return await handler(request)
        stoppable = not _is_sync(request.tool)
        with _ToolCall(graph, graph.run, request, stoppable) as call:
            if stoppable and not graph.cancelled:
                async with graph.cancellable():
                    call.result = await handler(request)
            elif not graph.cancelled:
                call.result = await _to_its_end(graph, handler(request))
        return call.answer()

    def _graph(self) -> GraphRun | None:
        with contained("beginning a turn"):
            if (graph := current_graph()) is None:
                warn_of_release("langchain", "a run is not watched")
            elif not graph.has_watch:
                warn_of_release("langchain", "a run shows only from its first request or call")
                graph.watch(self._options)
            return graph
        return None


class _Step:
    """One visit to the model's node. A steer that comes during the final reply adds a request to it."""

    def __init__(self, graph: GraphRun, request: Request) -> None:
        self._graph, self._request = graph, request
        self._added: list[BaseMessage] = []  # for the graph to save, ahead of the last response
        self._steers: list[emit.Steer] = []
        with contained("reading the model's profile"):
            graph.context_limit = (getattr(request.model, "profile", None) or {}).get("max_input_tokens")

    def __enter__(self) -> "_Step":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error:  # nothing is saved, so outer middleware that tries again needs them again
            self._graph.steers.extendleft(reversed(self._steers))

    def next_request(self) -> Request:
        while self._graph.steers:
            steer = self._graph.steers.popleft()
            self._add([HumanMessage(steer.text)])
            self._steers.append(steer)
            steer.delivered()
        return self._request

    def answered(self, response: Response) -> Response | None:
        """What the node returns, or None if the model must be asked again."""
        is_final = response.structured_response is not None or not any(
            isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls)
            for message in response.result
        )
        if is_final and self._graph.steers and self._graph.model_error is None:
            self._add(response.result)
            return None
        return replace(response, result=[*self._added, *response.result]) if self._added else response

    def cancelled(self) -> Response:
        """A reply with no calls ends the run, and leaves a history that any provider takes."""
        if self._graph.stood_in and (control := self._request.runtime.control):
            control.request_drain(CANCELLED)  # other middleware has sent the run back to the model
        self._graph.stood_in = True
        return ModelResponse([*self._added, AIMessage(CANCELLED)])

    def _add(self, messages: list[Any]) -> None:
        self._added += messages
        self._request = self._request.override(messages=[*self._request.messages, *messages])

    @contextmanager
    def compacting(self) -> Iterator[SummarizationMiddleware[Any, Any] | None]:
        """Gives a summarizer if a compaction was ordered. If that fails, the run goes on without."""
        graph, summarizer = self._graph, None
        if graph.compact_orders:
            graph.compaction = graph.compact_orders.popleft()
            graph.compaction.start()
            with contained("making a summarizer"):
                summarizer = SummarizationMiddleware[Any, Any](
                    self._request.model,
                    trigger=("messages", 1),
                    keep=("messages", 1),
                    trim_tokens_to_summarize=None,
                )
        try:
            yield summarizer
        except BaseException as error:
            graph.end_compaction(error)
            if not isinstance(error, Exception):
                raise
        else:
            if graph.compaction and summarizer:
                graph.compaction.end("cancelled" if graph.cancelled else "skipped")
                graph.compaction = None

    def history(self) -> tuple[Any, Any]:
        return {"messages": list(self._request.messages)}, self._request.runtime

    def compacted(self, update: dict[str, Any] | None) -> None:
        if update and (compaction := self._graph.compaction):
            self._added = list(update["messages"])
            kept: list[AnyMessage] = update["messages"][1:]  # the first removes all that came before
            self._request = self._request.override(messages=kept)
            compaction.tokens_after = count_tokens_approximately(kept)
            self._graph.end_compaction(None)


def _unless_cancelled(graph: GraphRun, request: Callable[..., T], *arguments: Any) -> T | None:
    """Makes a sync model request on a thread, since it cannot be interrupted. A cancel abandons it."""
    done: futures.Future[T] = futures.Future()

    def work() -> None:
        abandonable.set(graph)
        try:
            done.set_result(request(*arguments))
        except BaseException as error:  # noqa: BLE001 (the waiting thread raises it)
            done.set_exception(error)

    try:
        threading.Thread(
            target=copy_context().run, args=(work,), name="turnwatch request", daemon=True
        ).start()
    except RuntimeError:
        log.warning("no thread is left, so this request cannot be cancelled")
        return request(*arguments)
    either: list[futures.Future[Any]] = [done, graph.stop]
    futures.wait(either, return_when=futures.FIRST_COMPLETED)
    return None if graph.cancelled else done.result()


async def _to_its_end(graph: GraphRun, sync_tool: Awaitable[T]) -> T:
    """A sub-agent's task is cancelled with its parent, and must still see its tool's thread end."""
    task = asyncio.ensure_future(sync_tool)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        if graph.cancelled:
            await outlast([task])
        task.cancel()
        raise


def _is_sync(tool: BaseTool | None) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is None
    return tool is not None and type(tool)._arun is BaseTool._arun


class _ToolCall:
    """A `with` block around a call. After a cancel it raises nothing, since every call needs its answer."""

    def __init__(self, graph: GraphRun, run: Run, request: ToolCallRequest, stoppable: bool) -> None:
        self.result: ToolResult | None = None
        self._graph, self._request, self._id = graph, request, request.tool_call["id"] or ""
        self._inside = ExitStack()
        with contained("reporting a call"):
            call = request.tool_call
            caller = graph.start_call(run, self._id, call["name"], call["args"], stoppable)
            self._inside.enter_context(run.inside(caller.call))

    def __enter__(self) -> "_ToolCall":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._inside.close()
        graph = self._graph
        with contained("reporting a call"):
            if error:
                graph.call_raised(self._id, error)
            elif self.result is None:
                graph.end_call(self._id, "cancelled")
            else:
                graph.call_returned(self._id, self.result, None if self._request.tool else "tool.not_found")
        if not graph.cancelled or isinstance(error, GraphBubbleUp):
            return False
        log.debug("the cancelled call ended with %r", error)
        return isinstance(error, emit.Cancelled | Exception)

    def answer(self) -> ToolResult:
        if self.result is None and self._graph.cancelled:
            name = self._request.tool_call["name"]
            return ToolMessage(CANCELLED, tool_call_id=self._id, name=name, status="error")
        return self.result  # type: ignore[return-value]
