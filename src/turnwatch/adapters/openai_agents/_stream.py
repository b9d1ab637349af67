"""A streamed run as one result, though the SDK makes a new one after each approval."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Literal, cast

from agents import InputGuardrailTripwireTriggered, MaxTurnsExceeded, RunResultStreaming, StreamEvent
from agents.run import AgentRunner

from turnwatch.adapters._runs import contained
from turnwatch.adapters.openai_agents._watched_run import WatchedRun

_followers: set["asyncio.Task[None]"] = set()  # a loop holds its tasks only weakly


class WatchedStream:
    """Stands in for the latest `RunResultStreaming` of a turn, and streams the events of them all."""

    def __init__(self, watched: WatchedRun, runner: AgentRunner) -> None:
        self._watched, self._runner = watched, runner
        watched.follow_compactions()
        try:
            self.first = runner.run_streamed(watched.agent, watched.input, **watched.arguments)
        except BaseException as error:
            watched.end(error)
            raise
        self._results = [self.first]
        self._read = 0  # how many of them were streamed to their end
        self._changed = asyncio.Event()
        self._stopped_by_application = self._is_asking = False
        self._follower = asyncio.create_task(self._follow())
        self._follower.add_done_callback(lambda _: self._changed.set())
        self._follower.add_done_callback(_followers.discard)
        _followers.add(self._follower)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._results[-1], name)

    def __str__(self) -> str:
        return str(self._results[-1])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return RunResultStreaming

    @property
    def is_complete(self) -> bool:
        latest = self._results[-1]
        may_go_on = latest.interruptions and not (self._follower.done() or self._stopped_by_application)
        return latest.is_complete and not may_go_on

    def cancel(self, mode: Literal["immediate", "after_turn"] = "immediate") -> None:
        self._stopped_by_application = True
        self._results[-1].cancel(mode)
        if self._is_asking:
            self._follower.cancel()

    async def stream_events(self) -> AsyncIterator[StreamEvent]:
        try:
            while True:
                events = cast(AsyncGenerator[StreamEvent, None], self._results[self._read].stream_events())
                async with aclosing(events):
                    async for event in events:
                        if event.type == "raw_response_event":
                            with contained("reporting progress"):
                                self._watched.run.turn.progress()
                        yield event
                if not await self._has_another():
                    break
                self._read += 1
        except asyncio.CancelledError:
            self.cancel()
            raise
        except Exception as error:
            self._watched.end(error)
            raise
        if not self._follower.cancelled():
            self._follower.result()  # a resume that the SDK refused

    async def _has_another(self) -> bool:
        while self._read + 1 == len(self._results) and not self._follower.done():
            self._changed.clear()
            await self._changed.wait()
        return self._read + 1 < len(self._results)

    async def _follow(self) -> None:
        """Runs whether or not the application reads the stream, as the SDK's own loop does."""
        watched = self._watched
        try:
            while True:
                result = self._results[-1]
                with watched.stopped_by(result.cancel):
                    if result.run_loop_task:
                        await asyncio.wait([result.run_loop_task])
                if error := _error_of(result):
                    watched.end(error)
                    return
                if result.final_output is None and self._is_cut_short(result):
                    watched.end_as_cancelled()
                    if watched.run.turn.cancelled:
                        await watched.tools_stopped()
                    return
                self._is_asking = bool(result.interruptions)
                state = await watched.conclude(result, may_ask=not self._stopped_by_application)
                self._is_asking = False
                if watched.was_cancelled:
                    result.interruptions = []
                if state is None:
                    return
                self._results.append(
                    self._runner.run_streamed(watched.agent, state, **watched.resumed_arguments)
                )
                self._changed.set()
        except BaseException as error:
            watched.end(error)
            raise

    def _is_cut_short(self, result: RunResultStreaming) -> bool:
        task = result.run_loop_task
        by_application = self._stopped_by_application and not result.interruptions
        return self._watched.run.turn.cancelled or by_application or bool(task and task.cancelled())


def _error_of(result: RunResultStreaming) -> BaseException | None:
    """The SDK raises the last two only to whoever reads the stream."""
    if error := result.run_loop_exception:
        return error
    for guardrail in result.input_guardrail_results:
        if guardrail.output.tripwire_triggered:
            return InputGuardrailTripwireTriggered(guardrail)
    if (
        result.final_output is None
        and result.max_turns is not None
        and result.current_turn > result.max_turns
    ):
        return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    return None
