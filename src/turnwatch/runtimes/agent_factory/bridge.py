"""The Rust bridge's spool file: the native protocol, with the session's own events as one more line type."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import Event, SessionEnded, SessionInfo
from turnwatch.runtimes.agent_factory.session_events import SESSION_EVENTS, SessionEvents
from turnwatch.runtimes.api import Format
from turnwatch.runtimes.decoding import parse_time
from turnwatch.runtimes.native.decode import PROTOCOL, RESTARTED, NativeDecoder

NAME = "agent-factory/bridge"


class _Line(msgspec.Struct):
    type: str
    platform: Any = None  # true in a header of the platform's bridge
    occurred_at: Any = None  # the log's time, for a line that the bridge wrote long after it


_parse = msgspec.json.Decoder(_Line).decode


def recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(record.get("type") == "turnwatch" and record.get("extension") == NAME for record in records)


def _as_note_if_of_child(event: Event) -> Event:
    """A child has a file of its own. As a second record, this one would count as a copy and lose the link."""
    return replace(event, role="notes") if type(event) is SessionInfo and event.parent else event


class BridgeDecoder(NativeDecoder):
    """Decodes `session_event` lines as `SessionEvents` does, and the rest as the native protocol."""

    log: SessionEvents = msgspec.field(default_factory=SessionEvents)
    on_platform: bool = False

    def decode(self, record: bytes) -> Sequence[Event]:
        line = _parse(record)
        if line.type == "session_event":
            return [_as_note_if_of_child(event) for event in self.log.decode(record)]
        if line.type == "turnwatch":
            self.on_platform = line.platform is True
        time = parse_time(line.occurred_at)
        return [
            self._keeping_requests(replace(event, time=time or event.time))
            for event in super().decode(record)
        ]

    def _keeping_requests(self, event: Event) -> Event:
        if type(event) is SessionEnded and self.log.waits_for_person(event.session):
            return replace(event, keeps_requests=True)
        return event

    def end_interrupted(self, session: str, time: float) -> Sequence[Event]:
        # On the platform another worker may have the run, and the log will tell what became of it.
        return () if self.on_platform else self.log.interrupt(session, time, RESTARTED)


BRIDGE = Format(NAME, 1 + SESSION_EVENTS.version + PROTOCOL.version, BridgeDecoder, "record", recognise)
