"""The Rust bridge's spool file: the native protocol, with the codes put back that Ovo flattens into text."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import CallEnded, CallStarted, Event, Failure
from turnwatch.runtimes.api import Format
from turnwatch.runtimes.decoding import cap
from turnwatch.runtimes.native.decode import PROTOCOL, NativeDecoder
from turnwatch.runtimes.ovo.codes import model_code, spawn_code
from turnwatch.runtimes.ovo.late_results import LateResults

SPAWN_TOOL = "spawn_agent"
MOST_SPAWNS = 256


def recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(
        record.get("type") == "turnwatch" and record.get("runtime") == "ovo" and "extension" not in record
        for record in records
    )


class BridgeDecoder(NativeDecoder):
    """Decodes the native protocol, and makes its error codes more exact."""

    spawns: list[str] = msgspec.field(default_factory=list)  # the open calls of `spawn_agent`
    late: LateResults = msgspec.field(default_factory=LateResults)

    def decode(self, record: bytes) -> Sequence[Event]:
        return [self._recoded(event) for told in super().decode(record) for event in self.late.join(told)]

    def _recoded(self, event: Event) -> Event:
        if type(event) is CallStarted and event.tool == SPAWN_TOOL:
            self.spawns.append(event.call)
            cap(self.spawns, MOST_SPAWNS)
        elif type(event) is CallEnded and event.call in self.spawns:
            self.spawns.remove(event.call)
            if event.code == "tool.execution" and (code := spawn_code(event.output)):
                return replace(event, code=code)
        elif type(event) is Failure and (code := model_code(event.code, event.message)) != event.code:
            return replace(event, code=code, inferred=True)
        return event


BRIDGE = Format("ovo/bridge", 2 + PROTOCOL.version, BridgeDecoder, "record", recognise)
