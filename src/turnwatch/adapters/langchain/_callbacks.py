"""The callback handler that follows every graph: middleware sees neither a run's end nor its sub-agents."""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt

from turnwatch import emit
from turnwatch.adapters._runs import Options
from turnwatch.adapters.langchain._graph_run import Caller, GraphRun
from turnwatch.adapters.langchain._marking import WatchedGraph, starting_graph

# Set on the thread of a sync model request, which nobody waits for after a cancel.
abandonable: ContextVar[GraphRun | None] = ContextVar("turnwatch_abandonable", default=None)


@dataclass(slots=True)
class _Span:
    """A chain or a tool that has started and not ended."""

    graph: GraphRun | None  # the nearest one above it
    caller: Caller | None  # the nearest tool call: itself, or one above it
    start: tuple[str, object, Mapping[str, Any]] | None = None  # of a chain, in case it is a graph
    watched: WatchedGraph | None = None
    own_graph: GraphRun | None = None
    is_step: bool = False  # a node of `graph`
    is_call: bool = False  # the tool of `caller`


_spans: dict[UUID | None, _Span] = {}


def current_graph() -> GraphRun | None:
    """The run whose node this code runs in."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    span = _spans.get(getattr(callbacks, "parent_run_id", None))
    return span.graph if span else None


@cache
def follow_graphs() -> None:
    """Adds the handler to every run in this process, once."""
    follower = _TurnwatchHandler()
    register_configure_hook(ContextVar("turnwatch", default=follower), inheritable=True)


def _stop_if_cancelled(graph: GraphRun | None) -> None:
    """Unwinds what no middleware can end: a sub-agent with no `Watch`, or an abandoned request."""
    if graph and graph.caller and not graph.has_watch and graph.cancelled:
        raise emit.Cancelled
    if (waiter := abandonable.get()) and waiter.cancelled:
        raise emit.Cancelled


def _running_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _note_summary(span: _Span, metadata: Mapping[str, Any]) -> None:
    graph = span.graph
    if graph and graph.run and not graph.compaction and metadata.get("lc_source") == "summarization":
        graph.compaction = graph.run.session.compaction("threshold")
        graph.compaction.start()


def _child_span(parent_run_id: UUID | None) -> _Span:
    parent = _spans.get(parent_run_id)
    return _Span(parent.own_graph or parent.graph, parent.caller) if parent else _Span(None, None)


class _TurnwatchHandler(BaseCallbackHandler):
    """LangChain logs what a handler raises, under this name, and goes on."""

    run_inline = True

    def on_chain_start(
        self,
        serialized: object,
        inputs: object,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **details: Any,
    ) -> None:
        is_step = "graph:step:" in " ".join(tags or ())
        parent = _spans.get(parent_run_id)
        if is_step and parent and parent.start and parent.own_graph is None:
            parent.own_graph = GraphRun(*parent.start, parent.caller)
            if parent.watched:
                parent.own_graph.watch(parent.watched.options)
            elif parent.caller:
                parent.own_graph.begin(Options())
        span = _spans[run_id] = _child_span(parent_run_id)
        span.start, span.is_step = (details.get("name") or "", inputs, metadata or {}), is_step
        span.watched = None if is_step else starting_graph()
        _note_summary(span, metadata or {})

    def on_chain_end(self, outputs: object, *, run_id: UUID, **details: Any) -> None:
        self._end_chain(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._end_chain(run_id, error)

    def _end_chain(self, run_id: UUID, error: BaseException | None) -> None:
        span = _spans.pop(run_id, None)
        if span and span.own_graph:
            for tool in span.own_graph.async_tools:  # one that was cancelled reports no end
                _spans.pop(tool, None)
            span.own_graph.end(error, bool(span.watched and span.watched.at_breakpoint))
        if span and span.is_step and span.graph:
            span.graph.end_compaction(error)
            if isinstance(error, GraphInterrupt):
                span.graph.interrupts += [interrupt.value for interrupt in error.args[0]]

    def on_chat_model_start(
        self,
        serialized: object,
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **details: Any,
    ) -> None:
        span, metadata = _child_span(parent_run_id), metadata or {}
        _stop_if_cancelled(span.graph)
        _note_summary(span, metadata)
        if not (graph := span.graph) or not (run := graph.run):
            return
        is_own = graph.requests[run_id] = span.caller is graph.caller and TAG_NOSTREAM not in (tags or ())
        if is_own:
            graph.end_compaction(None)
            graph.report_refused_calls(run, messages[0])
            if (model := metadata.get("ls_model_name", "")) != graph.model:
                graph.model = model
                run.session.update(model=model)

    def on_llm_new_token(self, token: Any, *, parent_run_id: UUID | None = None, **details: Any) -> None:
        span = _child_span(parent_run_id)
        _stop_if_cancelled(span.graph)
        if span.graph and span.graph.run:
            span.graph.run.turn.progress()

    def on_llm_end(
        self, response: LLMResult, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        graph = _child_span(parent_run_id).graph
        if not graph or not (run := graph.run) or (is_own := graph.requests.pop(run_id, None)) is None:
            return
        reply = getattr(response.generations[0][0], "message", None)
        if isinstance(reply, AIMessage):
            if usage := reply.usage_metadata:
                run.session.usage(
                    input_tokens=usage["input_tokens"],
                    output_tokens=usage["output_tokens"],
                    context_tokens=usage["total_tokens"] if is_own else None,
                    context_limit=graph.context_limit,
                )
            if is_own:
                graph.replied(run, reply)

    def on_llm_error(
        self, error: BaseException, *, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        graph = _child_span(parent_run_id).graph
        if graph and graph.run and graph.requests.pop(run_id, False):
            if isinstance(error, Exception) and not graph.cancelled:
                graph.model_error = error
                graph.run.error(error)

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        inputs: dict[str, Any] | None = None,
        **details: Any,
    ) -> None:
        span, id = _child_span(parent_run_id), details.get("tool_call_id")
        graph = span.graph
        _stop_if_cancelled(graph)
        if graph and graph.run and id:
            if graph.has_watch:
                span.caller = graph.calls.get(id, span.caller)
            else:
                # A sync tool's callbacks come from the thread that runs it.
                span.caller = graph.start_call(
                    graph.run,
                    id,
                    serialized.get("name", ""),
                    inputs or input_str,
                    _running_task() is not None,
                )
            span.is_call = id in graph.calls
        if graph and _running_task():
            graph.async_tools.append(run_id)
        _spans[run_id] = span

    def on_tool_end(self, output: object, *, run_id: UUID, **details: Any) -> None:
        if (caller := _end_tool(run_id)) and not caller.graph.has_watch:
            caller.graph.call_returned(caller.id, output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if caller := _end_tool(run_id):
            if type(error).__name__ == "ValidationError":  # of either version of Pydantic
                caller.graph.invalid_calls.add(caller.id)
            if not caller.graph.has_watch:
                caller.graph.call_raised(caller.id, error)


def _end_tool(run_id: UUID) -> Caller | None:
    span = _spans.pop(run_id, None)
    return span.caller if span and span.is_call else None
