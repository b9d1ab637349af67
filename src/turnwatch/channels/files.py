"""Following a file of lines through partial writes, truncation and replacement."""

import os
from collections.abc import Iterator
from typing import BinaryIO
from zlib import crc32

import msgspec

from turnwatch.channels.records import BATCH_BYTES, LONGEST_LINE, Batch, split_lines

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
GUARD_BYTES = 1024


class _Position(msgspec.Struct, array_like=True):
    offset: int = 0
    inode: int = 0
    guard: int = 0  # a checksum of the first and last bytes read: a rewrite in place changes it
    discarding: bool = False
    stamp: str = ""  # the signature at that read


def _signature(found: os.stat_result) -> str:
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ino}"


def _guard(descriptor: int, offset: int) -> int:
    size = min(offset, GUARD_BYTES)
    return crc32(os.pread(descriptor, size, offset - size), crc32(os.pread(descriptor, size, 0)))


class FileReader(msgspec.Struct, frozen=True):
    name: str  # its absolute path

    def signature(self) -> str:
        return _signature(os.stat(self.name))

    def read(self, position: str) -> Iterator[Batch]:
        saved = msgspec.json.decode(position, type=_Position) if position else _Position()
        with open(self.name, "rb", buffering=0) as file:
            descriptor = file.fileno()
            found = os.fstat(descriptor)
            stamp = _signature(found)
            compressed = os.pread(descriptor, 4, 0) == ZSTD_MAGIC
            restart = bool(saved.offset) and (
                saved.stamp != stamp if compressed else _rewritten(saved, found, file)
            )
            if restart:
                saved = _Position()
            stream = _decompressed(file) if compressed else file
            try:
                stream.seek(saved.offset)
                for offsets, lines, end, discarding in split_lines(
                    stream.read, saved.offset, saved.discarding
                ):
                    guard = 0 if compressed else _guard(descriptor, end)
                    saved = _Position(end, found.st_ino, guard, discarding, stamp)
                    yield Batch(offsets, lines, [found.st_mtime] * len(lines), _text(saved), restart)
                    restart = False
            except Exception as error:
                if type(error).__name__ == "ZstdError":  # named, since the library is imported late
                    raise OSError(f"it is not valid zstd: {error}") from error
                raise
            yield Batch((), (), (), _text(saved), restart)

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


def _rewritten(saved: _Position, found: os.stat_result, file: BinaryIO) -> bool:
    if found.st_ino != saved.inode or found.st_size < saved.offset:
        return True
    size, modified, _ = saved.stamp.split(":")
    changed_without_growing = (
        int(size) == found.st_size == saved.offset and int(modified) != found.st_mtime_ns
    )
    return changed_without_growing or _guard(file.fileno(), saved.offset) != saved.guard


def _decompressed(file: BinaryIO) -> BinaryIO:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)


def _text(position: _Position) -> str:
    return msgspec.json.encode(position).decode()
