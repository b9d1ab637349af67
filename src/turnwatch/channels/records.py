"""Batches of records, cut from a byte stream in bounded memory."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Protocol

import msgspec

LONGEST_LINE = 64 << 20
BATCH_BYTES = 512 << 10  # small enough to be decoded while it is still in the cache
TOO_LONG = b"<a line over 64 MiB>\n"  # stands in for the line, and is counted as skipped like any bad one
_LEAD = re.compile(rb"[\0 \r\t\xef\xbb\xbf]*(?:data: ?)?(?=\{|\[\s*\{)")


class BadInput(Exception):
    """The bytes of a source cannot be read, and trying again will not help. The message says why."""


class Batch(msgspec.Struct, gc=False):
    """Records that were read together, each with its place in the source and the time it arrived."""

    places: Sequence[int]
    records: Sequence[bytes]
    arrivals: Sequence[float]
    position: str  # where reading goes on
    restart: bool = False  # the source was rewritten, and this batch is from its start


class Reader(Protocol):
    """A source that can be read from a saved position. Picklable, so that another process can do it."""

    @property
    def name(self) -> str: ...

    def signature(self) -> str:
        """Cheap, and changes whenever there may be something new. Starts `size:mtime in ns`, if it has one."""

    def read(self, position: str) -> Iterator[Batch]:
        """At least one batch. An empty position is the start."""

    def record_at(self, place: int) -> bytes | None: ...


class Lines(msgspec.Struct, gc=False):
    """Whole lines of a byte stream, each with its offset."""

    offsets: list[int]
    lines: list[bytes]
    end: int
    discarding: bool  # `end` is inside a line that is too long


def split_lines(read: Callable[[int], bytes], offset: int = 0, discarding: bool = False) -> Iterator[Lines]:
    """Whole lines, split on LF alone. An unfinished last one is left out, unless it is a whole JSON value."""
    unfinished = bytearray()
    while data := read(BATCH_BYTES):
        lines = io.BytesIO(data).readlines()
        rest = b"" if data.endswith(b"\n") else lines.pop()
        if discarding:
            offset += len(lines[0] if lines else rest)
            if not lines:
                yield Lines([], [], offset, True)
                continue
            del lines[0]
            discarding = False
        elif unfinished and lines:
            unfinished += lines[0]
            lines[0] = bytes(unfinished)
            unfinished.clear()
        offsets = list(accumulate(map(len, lines), initial=offset))
        offset = offsets.pop()
        if lines and len(lines[0]) > LONGEST_LINE + 2:
            lines[0] = TOO_LONG
        unfinished += rest
        if len(unfinished) > LONGEST_LINE + 2:
            offsets.append(offset)
            lines.append(TOO_LONG)
            offset += len(unfinished)
            unfinished.clear()
            discarding = True
        if lines:
            yield Lines(offsets, lines, offset, discarding)
    if unfinished and is_whole(unfinished):
        last = bytes(unfinished)
        unfinished.clear()
        yield Lines([offset], [last], offset + len(last), False)


def with_last_newline(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    """For input whose last line nothing can complete any more: if it was cut, it is then counted."""
    ended = False

    def read_or_end(size: int) -> bytes:
        nonlocal ended
        if ended:
            return b""
        data = read(size)
        ended = not data
        return data or b"\n"

    return read_or_end


def is_whole(line: bytearray) -> bool:
    """Whether a line with no end is a JSON object or array, or closes an indented object."""
    start, end = _LEAD.match(line), line[-4096:].rstrip(b"\0 \r\t")
    if not start or not end.endswith((b"}", b"]")):
        return len(line) < 3 and line.rstrip() == b"}"
    try:
        with memoryview(line) as view:
            msgspec.json.decode(view[start.end() : max(len(line) - 4096, 0) + len(end)], type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
