"""Ovo, formerly Machi: a Rust library, so there is nothing to discover. Hosts report through bridges/rust."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from turnwatch.runtimes.api import Format, Runtime


class Ovo(Runtime):
    name = "ovo"

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.ovo.bridge import BRIDGE
        from turnwatch.runtimes.ovo.turn_events import TURN_EVENTS

        return TURN_EVENTS, BRIDGE

    @cached_property
    def spellings(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        from turnwatch.runtimes.ovo.codes import SPELLINGS

        return SPELLINGS


RUNTIME = Ovo()
