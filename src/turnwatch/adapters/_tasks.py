"""Reaching a run's event loop, and waiting for tools that a cancel has not stopped yet."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context
from typing import Any


def call_on(loop: asyncio.AbstractEventLoop, handler: Callable[..., object], *arguments: object) -> None:
    """From any thread, and outside any run's context. A closed loop has no run left, so nothing is called."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(handler, *arguments, context=Context())


async def outlast(tasks: Collection["asyncio.Future[Any]"]) -> None:
    """For a task that is being cancelled: waits for these, however often it is cancelled again."""
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
