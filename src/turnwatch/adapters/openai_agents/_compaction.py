"""Compactions of a session that can: `OpenAIResponsesCompactionSession`, or a wrapper around one."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any

from turnwatch import emit
from turnwatch.adapters._runs import contained
from turnwatch.adapters._tasks import call_on

_MARK = "_turnwatch_reports"
# Where a compaction request of this task is reported, and the order that it carries out, if any.
_reporting: ContextVar[tuple[emit.Session, emit.Compaction | None] | None] = ContextVar(
    "turnwatch_compaction", default=None
)


class Compactor:
    """Carries out orders between runs, on the application's loop: the session's client belongs to that."""

    def __init__(self, store: Any, session: emit.Session) -> None:
        self.store, self.session = store, session
        self._orders: deque[emit.Compaction] = deque()
        self._loop = asyncio.get_running_loop()
        self._idle_work: asyncio.Task[None] | None = None
        self._is_idle = False

    @staticmethod
    def for_run(store: Any, session: emit.Session) -> "Compactor":
        """The session's own, which keeps its orders from one run to the next."""
        if session not in _compactors:
            for ended in [each for each in list(_compactors) if each.ended]:
                _compactors.pop(ended, None)
            _compactors[session] = Compactor(store, session)
        compactor = _compactors[session]
        compactor.store, compactor._loop, compactor._is_idle = store, asyncio.get_running_loop(), False
        session.offer_compaction(compactor.order)
        return compactor

    def order(self, compaction: emit.Compaction) -> None:
        """Any thread may call it."""
        self._orders.append(compaction)
        call_on(self._loop, self._compact_if_idle)  # if that is closed, the next run takes the order

    def _compact_if_idle(self) -> None:
        if self._is_idle and self._orders:
            self._idle_work = self._loop.create_task(self.compact_if_ordered())

    async def catch_up(self) -> None:
        """Before a run: finishes what was ordered since the last one."""
        if (work := self._idle_work) and work.get_loop() is self._loop:
            await asyncio.wait([work])
        await self.compact_if_ordered()

    def run_ended(self) -> None:
        self._is_idle = True
        self._compact_if_idle()

    async def compact_if_ordered(self) -> None:
        if not self._orders:
            return
        compaction = self._orders.popleft()
        compaction.start()
        token = _reporting.set((self.session, compaction))
        try:
            before = await self.store.get_items()
            # The stored items, since the latest response may be of a step that a cancel cut short.
            await self.store.run_compaction({"force": True, "compaction_mode": "input"})
            compaction.end("skipped" if await self.store.get_items() == before else "ok")
        except Exception as error:  # noqa: BLE001 (the receipt says it, and the agent goes on)
            compaction.end(error=error)
        finally:
            compaction.end("cancelled")
            _reporting.reset(token)


_compactors: dict[emit.Session, Compactor] = {}


def report_compactions(store: Any, session: emit.Session) -> None:
    """For the present task and those that it makes. No hook or span shows a compaction, so its request is wrapped."""
    _reporting.set((session, None) if store else None)
    if store:
        with contained("following compactions"):
            responses = store.client.responses
            if not hasattr(responses.compact, _MARK):
                responses.compact = _reported(responses.compact)


def _reported(compact: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(compact)
    async def reported(*args: Any, **kwargs: Any) -> Any:
        if (reporting := _reporting.get()) is None:
            return await compact(*args, **kwargs)
        session, ordered = reporting
        compaction = ordered or session.compaction("threshold")
        with nullcontext() if ordered else compaction:
            response = await compact(*args, **kwargs)
            if usage := getattr(response, "usage", None):
                compaction.tokens_after = usage.output_tokens
                session.usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
        return response

    setattr(reported, _MARK, True)
    return reported
