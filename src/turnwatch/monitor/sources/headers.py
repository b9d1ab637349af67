"""Reading a log that was truncated under its writer, which goes on without repeating its header."""

import msgspec
from msgspec.structs import replace

from turnwatch.channels.records import Batch
from turnwatch.channels.repair import repair
from turnwatch.core.events import SessionInfo, UnknownRecord
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Format

LONGEST_HEADER = 1024
RECORDS_TRIED = 8
LONGEST_TRIED = 1 << 20


class Header(msgspec.Struct, frozen=True):
    """A file's first record, kept in case it is a header."""

    format: str
    record: str


def header_of(format: Format, first: Batch) -> Header | None:
    if first.records and len(first.records[0]) <= LONGEST_HEADER:
        return Header(format.name, first.records[0].decode(errors="replace"))
    return None


def with_header(first: Batch, header: Header) -> Batch:
    """The first batch of a file's new content, after the old header if it has none and goes on in that format."""
    format = registry.format_named(header.format)
    lines = (line for line in first.records[:RECORDS_TRIED] if len(line) <= LONGEST_TRIED)
    records = [record for line in lines for record in repair(line).records]
    if format is None or not records or registry.recognise(list(map(msgspec.json.decode, records))):
        return first
    decoder, old = format.decoder(), header.record.encode()
    try:
        if any(type(event) is not SessionInfo for event in decoder.decode(old)):
            return first
        if all(type(event) is UnknownRecord for record in records for event in decoder.decode(record)):
            return first
    except (msgspec.DecodeError, RecursionError, OverflowError):
        return first
    arrivals = [first.arrivals[0], *first.arrivals]
    return replace(first, places=[-1, *first.places], records=[old, *first.records], arrivals=arrivals)
