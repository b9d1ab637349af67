"""The capability that a user lists."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from turnwatch.adapters._importing import warn_of_release
from turnwatch.adapters._runs import EXPIRES_AFTER, Options


@dataclass(kw_only=True)
class Watch(AbstractCapability[Any]):
    """Reports each run to turnwatch, whose operator can then cancel, steer, compact, approve and deny.

    title: shown in the list. Default: the agent's name, or else the first prompt.
    approval_timeout: the seconds for which an approval waits for the operator, before it goes to the
        application. Default: 30, or no limit if the application cannot take it.
    expires_after: the seconds after which an idle conversation leaves the list.
    """

    title: str = ""
    approval_timeout: float | None = None
    expires_after: float = EXPIRES_AFTER
    id: str | None = "turnwatch"  # so that one on the agent and one on the run count as one

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        try:
            from turnwatch.adapters.pydantic_ai._hooks import RunHooks
        except ImportError as error:
            warn_of_release("pydantic-ai", f"no run is watched ({error})")
            return self
        return RunHooks(self, Options(self.title, self.approval_timeout, self.expires_after))
