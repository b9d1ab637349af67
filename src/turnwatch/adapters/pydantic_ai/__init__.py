"""Pydantic AI in turnwatch: `Agent(..., capabilities=[Watch()])`. The manual is docs/runtimes/pydantic-ai.md."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from turnwatch.adapters._runs import EXPIRES_AFTER, Options
from turnwatch.adapters.pydantic_ai._hooks import RunHooks

__all__ = ["Watch"]


@dataclass(kw_only=True)
class Watch(AbstractCapability[Any]):
    """Reports each run to turnwatch, whose operator can then cancel, steer, compact, approve and deny.

    title: shown in the list. Default: the agent's name, or else the first prompt.
    approval_timeout: the seconds for which an approval waits for the operator, before it goes to the
        application. Default: while the turnwatch app is open, and 30 s if it is not.
    expires_after: the seconds after which an idle conversation leaves the list.
    """

    title: str = ""
    approval_timeout: float | None = None
    expires_after: float = EXPIRES_AFTER
    id: str | None = "turnwatch"  # so that one on the agent and one on the run count as one

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        return RunHooks(self, Options(self.title, self.approval_timeout, self.expires_after))
