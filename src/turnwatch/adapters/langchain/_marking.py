"""Telling at a run's start whether its graph has a `Watch`. The first hook may come only after a long summary."""

import inspect
from types import FrameType
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from langchain.agents.middleware.types import PrivateStateAttr
from langgraph.channels import UntrackedValue
from langgraph.pregel import Pregel

from turnwatch.adapters._runs import Options

KEY = "turnwatch"
_DISPATCHING = ("turnwatch.", "langchain_core.callbacks.")


class _Mark(UntrackedValue[Any]):
    """A channel that is never written, so that no state or checkpoint has it."""

    options: Options


def marking_schema(options: Options) -> Any:
    """A middleware's `state_schema`, by which `starting_graph` knows the graph."""
    mark = _Mark(object)
    mark.options = options
    return TypedDict("Watched", {KEY: NotRequired[Annotated[object, PrivateStateAttr, mark]]})  # type: ignore[operator]


class WatchedGraph(NamedTuple):
    """A marked graph's running `stream`, which every way of running it goes through."""

    options: Options
    frame: FrameType

    @property
    def at_breakpoint(self) -> bool:
        """`interrupt_before` and `interrupt_after` end a run with no sign to a process-wide handler."""
        return getattr(self.frame.f_locals.get("loop"), "status", "") in (
            "interrupt_before",
            "interrupt_after",
        )


def starting_graph() -> WatchedGraph | None:
    """For `on_chain_start`. It is not told which object starts, so this looks at its caller."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_DISPATCHING):
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__") != Pregel.stream.__module__:
        return None
    mark = getattr(frame.f_locals.get("self"), "channels", {}).get(KEY)
    return WatchedGraph(mark.options, frame) if isinstance(mark, _Mark) else None
