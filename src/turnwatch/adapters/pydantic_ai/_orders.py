"""Steers and compactions: passing the order to the run, and reporting what came of it."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_ai import RunContext
from pydantic_ai.messages import CompactionPart, CompactionStartEvent, ModelMessage

from turnwatch import emit
from turnwatch.adapters._runs import Run, contained

_TRIGGERS: dict[str, Literal["manual", "overflow"]] = {"manual": "manual", "context_overflow": "overflow"}


class Steers:
    """A steer waits in the run's own queue, and is delivered once the run has taken it from there."""

    def __init__(self, ctx: RunContext[Any]) -> None:
        self._ctx = ctx
        self._queued: dict[str | None, emit.Steer] = {}

    def send(self, steer: emit.Steer) -> None:
        self._queued[self._ctx.enqueue(steer.text)] = steer

    @property
    def are_waiting(self) -> bool:
        return bool(self._queued)

    def note_deliveries(self) -> None:
        queued = list(self._queued)  # first, since the listener's thread may add one meanwhile
        waiting = {message.enqueue_id for message in list(self._ctx.pending_messages or ())}
        for id in queued:
            if id not in waiting:
                self._queued.pop(id).delivered()


class Compactions:
    """The run tells of a compaction's start. It has succeeded only if the run goes on with a new summary."""

    def __init__(self, run: Run, ctx: RunContext[Any]) -> None:
        self._run, self._ctx = run, ctx
        self._ordered: emit.Compaction | None = None
        self._running: emit.Compaction | None = None
        self._summaries_before: list[CompactionPart] = []
        self._usage_before = ctx.usage

    def are_possible(self) -> bool:
        with contained("looking for a compactor"):
            root = self._ctx.root_capability
            return root is not None and root._has_compact_history  # nothing public tells
        return False

    def order(self, compaction: emit.Compaction) -> None:
        self._ordered = compaction
        self._ctx.request_compaction(reason="manual")

    def started(self, event: CompactionStartEvent) -> None:
        if self._running:  # it failed, and its request is being tried again
            self._running.end("failed")
        trigger: Literal["manual", "overflow", "threshold"] = _TRIGGERS.get(event.reason) or "threshold"
        if trigger == "manual" and self._ordered:
            self._running, self._ordered = self._ordered, None
        else:
            self._running = self._run.session.compaction(trigger)
        self._summaries_before, self._usage_before = (
            _summaries(self._ctx.messages),
            copy.copy(self._ctx.usage),
        )
        self._running.start()

    def went_on(self, messages: Sequence[ModelMessage]) -> None:
        """With the messages of the next request, or of the run's result."""
        running, self._running = self._running, None
        if running is None:
            return
        if set(map(id, _summaries(messages))) <= set(map(id, self._summaries_before)):
            running.end("skipped")
            return
        running.end()
        now, before = self._ctx.usage, self._usage_before
        self._run.session.usage(
            input_tokens=now.input_tokens - before.input_tokens,
            output_tokens=now.output_tokens - before.output_tokens,
            cost=None if now.cost is None else float(now.cost - (before.cost or 0)),
        )

    def cut_short(self, error: BaseException) -> None:
        if self._running and isinstance(error, Exception):
            self._running.end(error=error)
        elif self._running:
            self._running.end("cancelled")


def _summaries(messages: Sequence[ModelMessage]) -> list[CompactionPart]:
    return [part for message in messages for part in message.parts if isinstance(part, CompactionPart)]
