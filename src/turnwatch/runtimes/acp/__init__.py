"""Agents that speak the Agent Client Protocol: under `turnwatch run`, and in saved logs of the wire."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from turnwatch.runtimes.api import Check, Format, Mediator, Runtime


class Acp(Runtime):
    """Its sessions carry the name of their agent, and that of the protocol only if the agent gives none."""

    name = "acp"

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.acp.connection import WIRE

        return (WIRE,)

    def doctor(self) -> Iterable[Check]:
        yield Check(
            False, "to watch and control an editor's agent, have it start `turnwatch run -- AGENT ARGS`"
        )

    def mediator(self, line: bytes) -> Mediator | None:
        from turnwatch.runtimes.acp.mediator import AcpMediator
        from turnwatch.runtimes.acp.wire import is_acp, messages_in

        return AcpMediator() if any(map(is_acp, messages_in(line))) else None


RUNTIME = Acp()
