"""The stand-in for `Runner`, and the runner behind it that also sees the SDK's own calls for sub-agents."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, cast

import agents
from agents import RunResult, RunResultStreaming
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from turnwatch.adapters._runs import EXPIRES_AFTER, Options, contained
from turnwatch.adapters._tasks import outlast
from turnwatch.adapters.openai_agents._stream import WatchedStream
from turnwatch.adapters.openai_agents._watched_run import WatchedRun, current_run

_wanted: ContextVar[Options | None] = ContextVar("turnwatch_wanted", default=None)


class Runner(agents.Runner):
    """`agents.Runner`, whose runs show in turnwatch and obey its operator."""

    _options: ClassVar[Options] = Options()

    @classmethod
    def with_options(
        cls, *, title: str = "", approval_timeout: float | None = None, expires_after: float = EXPIRES_AFTER
    ) -> "type[Runner]":
        """A `Runner` with these settings. docs/adapters.md explains them."""
        return type(cls.__name__, (cls,), {"_options": Options(title, approval_timeout, expires_after)})

    if not TYPE_CHECKING:  # the signatures are the SDK's own, whatever its version

        @classmethod
        @wraps(agents.Runner.run.__func__)
        async def run(cls, *args, **kwargs):
            with _watching(cls._options):
                return await super().run(*args, **kwargs)

        @classmethod
        @wraps(agents.Runner.run_sync.__func__)
        def run_sync(cls, *args, **kwargs):
            with _watching(cls._options):
                return super().run_sync(*args, **kwargs)

        @classmethod
        @wraps(agents.Runner.run_streamed.__func__)
        def run_streamed(cls, *args, **kwargs):
            with _watching(cls._options):
                return super().run_streamed(*args, **kwargs)


@contextmanager
def _watching(options: Options) -> Iterator[None]:
    if not isinstance(inner := get_default_agent_runner(), _WatchingRunner):
        set_default_agent_runner(_WatchingRunner(inner))
    token = _wanted.set(options)
    try:
        yield
    finally:
        _wanted.reset(token)


class _WatchingRunner(AgentRunner):
    """Watches the runs that start in the stand-in or inside one of its runs, and only passes the others on."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Any, input: Any, **arguments: Any) -> RunResult:
        if not (watched := _watch(starting_agent, input, arguments)):
            return await self._inner.run(starting_agent, input, **arguments)
        work = asyncio.create_task(watched.run_to_end(self._inner), context=_context_of(watched))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            # The operator's cancel of a parent must not cut this run off from the end of its sync tool.
            if watched.waits_for_sync_tool:
                await outlast([work])
            work.cancel()
            await asyncio.wait([work])
            raise

    def run_sync(self, starting_agent: Any, input: Any, **arguments: Any) -> RunResult:
        if _wanted.get() or current_run.get():
            return super().run_sync(starting_agent, input, **arguments)  # which calls `run`
        return self._inner.run_sync(starting_agent, input, **arguments)

    def run_streamed(self, starting_agent: Any, input: Any, **arguments: Any) -> RunResultStreaming:
        if not (watched := _watch(starting_agent, input, arguments)):
            return self._inner.run_streamed(starting_agent, input, **arguments)
        stream = _context_of(watched).run(WatchedStream, watched, self._inner)
        return stream.first if watched.is_agent_tool else cast(RunResultStreaming, stream)


def _watch(agent: Any, input: Any, arguments: dict[str, Any]) -> WatchedRun | None:
    options = _wanted.get() or (Options() if current_run.get() else None)
    with contained("beginning a turn"):
        return WatchedRun.begin(options, agent, input, arguments) if options else None
    return None


def _context_of(watched: WatchedRun) -> Context:
    """For the run's tasks."""
    context = copy_context()
    context.run(_wanted.set, None)
    context.run(current_run.set, watched)
    return context
