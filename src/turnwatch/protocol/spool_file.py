"""The agent's side of the native protocol: appending to a spool file."""

import hashlib
import json
import os
import re
import stat
import threading
from collections import deque
from pathlib import Path
from zlib import crc32

import msgspec
from msgspec.structs import replace

from turnwatch.channels.processes import identify, pid_namespace
from turnwatch.core.events import Event, Notice, Progress, RequestOpened
from turnwatch.core.previews import LONGEST_SECRET, MESSAGE
from turnwatch.core.requests import whole_request
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.paths import make_private, spool_folder
from turnwatch.protocol.messages import VERSION, Header

LONGEST_TEXT = 64_000
_GAP = re.compile(r"\n… shortened from \d+ characters, CRC ")
ROOM_FOR_BODIES = 64 << 20  # bytes of a capped file, after which it holds no more of a text than history does
PROGRESS_EVERY = 1.0
MOST_BACKLOG = 1 << 20  # bytes kept while the file cannot be written
_FULL = f"Its spool file has reached {ROOM_FOR_BODIES >> 20} MiB: from here on, only the ends of long texts are kept"
_BODIES = ("text", "message", "summary", "arguments", "output")
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOFOLLOW


def header_for(pid: int, time: float) -> Header:
    process = identify(pid)
    start = process.start if process else ""
    return Header(VERSION, time=time, pid=pid, pid_start=start, pid_namespace=pid_namespace())


def spool_path(name: str) -> Path:
    """The same name always gives the same file, and no name leads out of the folder."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        name = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return spool_folder() / f"{name}.jsonl"


def _fitted(text: str, brief: bool) -> str:
    data = text.encode(errors="replace")
    fitted = data.decode()
    if len(text) <= (MESSAGE if brief else LONGEST_TEXT):
        return fitted
    # The checksum keeps different outputs different, or they would look like a loop.
    gap = f"\n… shortened from {len(text)} characters, CRC {crc32(data):08x} …\n"
    if len(text) > LONGEST_TEXT:
        # With a margin, so that a cut never leaves a piece of a secret unmasked.
        start, end = mask(fitted[: LONGEST_TEXT // 2]), mask(fitted[-LONGEST_TEXT // 2 :])
        fitted = start[:-LONGEST_SECRET] + gap + end[LONGEST_SECRET:]
    if brief and len(fitted := mask(fitted)) > MESSAGE + len(gap):
        fitted = fitted[: MESSAGE // 2] + gap + fitted[-MESSAGE // 2 :]
    return fitted


def was_shortened(text: str) -> bool:
    """Whether a writer left the middle of this text out."""
    return _GAP.search(text) is not None


def _line(record: Event | Header, brief: bool = False) -> bytes:
    if isinstance(record, RequestOpened):
        return _request_line(record)
    changes, longest = {}, MESSAGE if brief else LONGEST_TEXT
    for name in record.__struct_fields__:
        value = getattr(record, name)
        if type(value) is str and (len(value) > longest or not value.isascii()):
            changes[name] = _fitted(value, brief and name in _BODIES)
    return mask_bytes(msgspec.json.encode(replace(record, **changes) if changes else record)) + b"\n"


def _request_line(request: RequestOpened) -> bytes:
    """Whole even in a full file: a person is to decide on it."""
    fields = json.dumps(
        msgspec.to_builtins(whole_request(request)), ensure_ascii=False, separators=(",", ":")
    )
    return mask_bytes(fields.encode(errors="replace")) + b"\n"  # msgspec refuses a lone surrogate


class SpoolFile:
    """Appends events to a spool file. Any thread may write.

    The file is opened for each write, so that no descriptor leaks into a child and a deleted file comes back. A
    `capped` one shortens its texts once it is large. It drops no event, since none may have been read yet.
    """

    def __init__(self, path: Path, header: Header, *introduction: Event, capped: bool = False) -> None:
        self.path = path
        self._capped = capped
        self._size = 0
        self._brief = False
        self._opening = b"".join(map(_line, (header, *introduction)))
        self._opened = False
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._lost = 0
        self._last_progress: dict[tuple[str, str], float] = {}
        self._lock = threading.RLock()

    def write(self, *events: Event) -> None:
        """Raises OSError if it cannot. The latest events are then kept, and go out with the next ones."""
        brief = self._capped and self._size > ROOM_FOR_BODIES
        lines = [_line(event, brief) for event in events if self._is_news(event)]
        if events and not lines:
            return
        if lines and brief != self._brief:
            self._brief = brief
            lines += [_line(Notice(events[-1].session, events[-1].time, _FULL))] if brief else []
        with self._lock:
            self._backlog += lines
            self._backlog_bytes += sum(map(len, lines))
            try:
                self._flush()
            finally:
                while self._backlog_bytes > MOST_BACKLOG:
                    self._backlog_bytes -= len(self._backlog.popleft())
                    self._lost += 1

    def _is_news(self, event: Event) -> bool:
        if not isinstance(event, Progress):
            self._last_progress.clear()
            return True
        if abs(event.time - self._last_progress.get((event.session, event.call), 0)) < PROGRESS_EVERY:
            return False
        self._last_progress[event.session, event.call] = event.time
        return True

    @property
    def is_behind(self) -> bool:
        return bool(self._backlog) or not self._opened

    def has_grown(self) -> bool:
        """Whether somebody else has appended since the last write."""
        try:
            return not self.is_behind and os.stat(self.path).st_size > self._size
        except OSError:  # the next write makes it again, or reports why it cannot
            return False

    def _flush(self) -> None:
        try:
            file = os.open(self.path, _FLAGS, 0o600)
        except FileNotFoundError:
            make_private(self.path.parent)
            file = os.open(self.path, _FLAGS, 0o600)
        try:
            found = os.fstat(file)
            if not stat.S_ISREG(found.st_mode):
                raise OSError(f"{self.path} is not a regular file")
            if found.st_size and os.pread(file, 1, found.st_size - 1) != b"\n":
                _append(file, b"\n")
            if not (self._opened and found.st_size):
                self._opened = False
                _append(file, self._opening)
                self._opened = True
            while self._backlog:
                line = self._backlog.popleft()
                loss = Notice(text=f"{self._lost} events could not be written and are lost")
                try:
                    _append(file, _line(loss) + line if self._lost else line)
                except OSError:
                    self._backlog.appendleft(line)
                    raise
                self._backlog_bytes -= len(line)
                self._lost = 0
            self._size = os.lseek(file, 0, os.SEEK_END)
        finally:
            os.close(file)


def _append(file: int, data: bytes) -> None:
    written = os.write(file, data)
    if written < len(data):  # the disk is full: take the piece back, since the whole line is sent again
        os.ftruncate(file, os.lseek(file, 0, os.SEEK_CUR) - written)
        raise OSError("no room for a whole line")
