"""Waiting for tools that a cancel has not stopped yet."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any


async def outlast(tasks: Collection["asyncio.Future[Any]"]) -> None:
    """For a task that is being cancelled: waits for these, however often it is cancelled again."""
    while not all(task.done() for task in tasks):
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
