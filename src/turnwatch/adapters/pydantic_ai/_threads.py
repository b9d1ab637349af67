"""Knowing when a sync tool has really stopped. A cancel only stops the wait for its thread."""

import asyncio
import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.toolsets.function import FunctionToolsetTool

OnEnd = Callable[[object, BaseException | None], None]


class ToolThread:
    """The part of one call that runs on a worker thread, if it has one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = self._abandoned = False
        self._on_end: OnEnd | None = None

    def run(self, function: Callable[[], object]) -> object:
        with self._lock:
            if self._abandoned:  # while it waited for a worker, and it has been reported as stopped
                raise asyncio.CancelledError
            self._running = True
        try:
            result = function()
        except BaseException as error:
            self._end(None, error)
            raise
        self._end(result, None)
        return result

    def _end(self, result: object, error: BaseException | None) -> None:
        with self._lock:
            self._running, on_end = False, self._on_end
        if on_end:
            on_end(result, error)

    def abandon(self, on_end: OnEnd) -> bool:
        """True if the tool runs on. `on_end` is then called on its thread, since the event loop may be gone."""
        with self._lock:
            self._abandoned, self._on_end = True, on_end
            return self._running


_thread: ContextVar[ToolThread | None] = ContextVar("turnwatch_tool_thread", default=None)


@contextmanager
def follow_thread(thread: ToolThread) -> Iterator[None]:
    outside = _thread.set(thread)
    try:
        yield
    finally:
        _thread.reset(outside)


def _followed(function: Callable[..., object], /, *arguments: Any, **options: Any) -> object:
    call, thread = partial(function, *arguments, **options), _thread.get()
    return thread.run(call) if thread else call()


def prepare_sync_tool(ctx: RunContext[Any], name: str) -> bool:
    """False unless the tool is a sync function. If it is, it will run through the `ToolThread` that is followed.

    No hook runs on the worker, so its function is wrapped. That is done in this step's own copy of the tool.
    """
    tool: Any = ctx.tool_manager and (ctx.tool_manager.tools or {}).get(name)
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    if not isinstance(tool, FunctionToolsetTool) or tool.is_async:
        return False
    schema = tool.call_func.__self__  # type: ignore[attr-defined]
    if getattr(schema.function, "func", None) is not _followed:
        schema = copy.copy(schema)
        schema.function = partial(_followed, schema.function)
        tool.call_func = schema.call
    return True
