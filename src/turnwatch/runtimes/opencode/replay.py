"""Turning stored messages and parts back into the events that made them."""

from collections.abc import Iterable
from typing import NamedTuple

from turnwatch.runtimes.opencode.bus import MESSAGE_BEGINS


class Stored(NamedTuple):
    place: int
    properties: bytes  # those of its event, as JSON

    def record(self, kind: str) -> tuple[int, bytes]:
        return self.place, b'{"type":"%b","properties":%b}' % (kind.encode(), self.properties)


class StoredMessage(NamedTuple):
    info: Stored
    created: float
    completed: float | None
    parts: list[Stored]


def replay(messages: Iterable[StoredMessage]) -> list[tuple[int, bytes]]:
    """Messages must come oldest first. A step ends after the steers that were sent while it ran."""
    records = []
    step: StoredMessage | None = None
    for message in messages:
        if step and step.completed is not None and (step.completed <= message.created or message.completed):
            records.append(step.info.record("message.updated"))
            step = None
        records.append(message.info.record(MESSAGE_BEGINS))
        records += [part.record("message.part.updated") for part in message.parts]
        if message.completed is not None:
            step = message
    return [*records, step.info.record("message.updated")] if step else records
