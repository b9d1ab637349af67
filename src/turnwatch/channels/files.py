"""Following a file of lines through partial writes, truncation and replacement."""

import os
from collections.abc import Iterator
from typing import BinaryIO
from zlib import crc32

import msgspec

from turnwatch.channels.records import BATCH_BYTES, LONGEST_LINE, Batch, Lines, split_lines

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
GUARD_BYTES = 1024


class _Position(msgspec.Struct, array_like=True):
    offset: int = 0
    inode: int = 0
    guard: int = 0  # a checksum of the first and last bytes read: a rewrite in place changes it
    discarding: bool = False
    stamp: str = ""  # the signature at that read


_decode_position = msgspec.json.Decoder(_Position).decode


def _signature(found: os.stat_result) -> str:
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ino}"


class _Content:
    """A file up to the size it had when opened. One piece is kept, so an append costs few system calls."""

    def __init__(self, descriptor: int, size: int, offset: int) -> None:
        self._descriptor, self._size = descriptor, size
        self.offset = offset
        self._load(max(offset - GUARD_BYTES, 0), offset + BATCH_BYTES)
        self.head = os.pread(descriptor, GUARD_BYTES, 0) if self._start else self._piece[:GUARD_BYTES]

    def _load(self, start: int, end: int) -> None:
        self._start = start
        self._piece = os.pread(self._descriptor, max(min(end, self._size) - start, 0), start)

    def _between(self, start: int, end: int) -> bytes:
        if not self._start <= start <= end <= self._start + len(self._piece):
            self._load(start, end)
        return self._piece[start - self._start : end - self._start]

    def read(self, most: int) -> bytes:
        end = min(self.offset + most, self._size)
        data = self._between(self.offset, end) if end > self.offset else b""
        self.offset += len(data)
        return data

    def guard(self, offset: int) -> int:
        size = min(offset, GUARD_BYTES)
        return crc32(self._between(offset - size, offset), crc32(self.head[:size]))


class FileReader(msgspec.Struct, frozen=True):
    name: str  # its absolute path

    def signature(self) -> str:
        return _signature(os.stat(self.name))

    def read(self, position: str) -> Iterator[Batch]:
        saved = _decode_position(position) if position else _Position()
        descriptor = os.open(self.name, os.O_RDONLY)
        try:
            found = os.fstat(descriptor)
            stamp = _signature(found)
            content = _Content(descriptor, found.st_size, saved.offset)
            compressed = content.head.startswith(ZSTD_MAGIC)
            restart = bool(saved.offset) and (
                saved.stamp != stamp if compressed else _rewritten(saved, found, content)
            )
            if restart:
                saved, content.offset, position = _Position(), 0, ""
            chunks = (
                _decompressed_lines(descriptor, saved)
                if compressed
                else split_lines(content.read, saved.offset, saved.discarding)
            )
            chunk = None
            for chunk in chunks:
                guard = 0 if compressed else content.guard(chunk.end)
                position = _text(_Position(chunk.end, found.st_ino, guard, chunk.discarding, stamp))
                yield Batch(
                    chunk.offsets, chunk.lines, [found.st_mtime] * len(chunk.lines), position, restart
                )
                restart = False
            if chunk is None:
                yield Batch((), (), (), position or _text(saved), restart)
        finally:
            os.close(descriptor)

    def record_at(self, place: int) -> bytes | None:
        with open(self.name, "rb") as file:
            stream = _decompressed(file) if file.peek(4).startswith(ZSTD_MAGIC) else file
            stream.seek(place)
            line = bytearray()
            while (
                b"\n" not in line[-BATCH_BYTES:]
                and len(line) <= LONGEST_LINE
                and (data := stream.read(1 << 16))
            ):
                line += data
            return bytes(line.partition(b"\n")[0]) or None


def _rewritten(saved: _Position, found: os.stat_result, content: _Content) -> bool:
    if found.st_ino != saved.inode or found.st_size < saved.offset:
        return True
    size, modified, _ = saved.stamp.split(":")
    changed_without_growing = (
        int(size) == found.st_size == saved.offset and int(modified) != found.st_mtime_ns
    )
    return changed_without_growing or content.guard(saved.offset) != saved.guard


def _decompressed(file: BinaryIO) -> BinaryIO:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)


def _decompressed_lines(descriptor: int, saved: _Position) -> Iterator[Lines]:
    from zstandard import ZstdError

    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        stream = _decompressed(file)
        try:
            stream.seek(saved.offset)
            yield from split_lines(stream.read, saved.offset, saved.discarding)
        except ZstdError as error:
            raise OSError(f"it is not valid zstd: {error}") from error


def _text(position: _Position) -> str:
    return msgspec.json.encode(position).decode()
