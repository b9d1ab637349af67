"""Seeing each attempt at a model request, and a stream's signs of life."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from turnwatch.adapters._runs import Run, contained

LOOK_EVERY = 1.0


class WatchedModel(WrapperModel):
    """Passes each request on as it is."""

    def __init__(
        self, wrapped: Model, run: Run, on_attempt: Callable[[Model, list[ModelMessage]], None]
    ) -> None:
        super().__init__(wrapped)
        self._watched_run, self._on_attempt = run, on_attempt

    async def request(self, messages: list[ModelMessage], *arguments: Any, **options: Any) -> ModelResponse:
        with self._attempt(messages):
            return await super().request(messages, *arguments, **options)

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *arguments: Any, **options: Any
    ) -> AsyncGenerator[StreamedResponse]:
        with self._attempt(messages):
            async with super().request_stream(messages, *arguments, **options) as stream:
                progress = _Progress(stream, self._watched_run)
                try:
                    yield stream
                finally:
                    progress.stop()

    @contextmanager
    def _attempt(self, messages: list[ModelMessage]) -> Iterator[None]:
        self._on_attempt(self.wrapped, messages)
        try:
            yield
        except ModelAPIError as error:
            self._watched_run.error(error)
            raise


class _Progress:
    """Looks now and then whether a stream has grown, which costs nothing for each token."""

    def __init__(self, stream: StreamedResponse, run: Run) -> None:
        self._stream, self._run = stream, run
        self._seen: list[object] = []
        self._timer = asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)

    def _look(self) -> None:
        with contained("looking at a stream"):
            seen, self._seen = self._seen, list(self._stream.get().parts)
            if seen != self._seen:
                self._run.turn.progress()
            self._timer = asyncio.get_running_loop().call_later(LOOK_EVERY, self._look)

    def stop(self) -> None:
        self._timer.cancel()
