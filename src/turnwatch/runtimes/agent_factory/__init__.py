"""Agent Factory: Rust libraries, so there is nothing to discover. Hosts report through bridges/rust."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from turnwatch.runtimes.api import Format, Runtime


class AgentFactory(Runtime):
    name = "agent-factory"

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.agent_factory.bridge import BRIDGE
        from turnwatch.runtimes.agent_factory.session_events import SESSION_EVENTS

        return SESSION_EVENTS, BRIDGE

    @cached_property
    def spellings(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        from turnwatch.runtimes.agent_factory.codes import SPELLINGS

        return SPELLINGS


RUNTIME = AgentFactory()
