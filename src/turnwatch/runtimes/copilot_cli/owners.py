"""Which process runs a session, by Copilot's own word: its locks, and its log.

It leaves `inuse.PID.lock` in a session's folder and holds `inuse.PID.hold` open, but for a resumed or forked
session only from the next prompt on. One terminal can hold several sessions, and the log names the one that shows.
"""

import functools
import mmap
import os
import re
from pathlib import Path
from typing import NamedTuple

from turnwatch.channels import system
from turnwatch.channels.processes import START_SLACK, ProcessId, identify
from turnwatch.runtimes.copilot_cli.places import is_copilot

_LOCK = re.compile(r"inuse\.(\d{1,10})\.lock")
_FOREGROUND = b"egistering foreground session: "
_FOREGROUND_LINE = re.compile(rb"\S+ \[INFO\] (R|Unr)" + _FOREGROUND + rb"([\w-]+)\r?\n")
_LONGEST_LINE = 200


class OpenSessions(NamedTuple):
    """The ids of the sessions of one process."""

    held: frozenset[str]
    foreground: str | None  # empty between two sessions; None if no log tells

    @property
    def ids(self) -> frozenset[str]:
        return self.held | {self.foreground} if self.foreground else self.held


def open_sessions(process: ProcessId) -> OpenSessions:
    log = f"-{process.pid}.log"
    paths = system.paths_written_by(process.pid, (f"/inuse.{process.pid}.hold", log)) or []
    folders = (Path(path).parent.name for path in paths if not path.endswith(log))
    held = frozenset(
        name for name in folders if "." not in name
    )  # it also holds its program's, such as 1.0.102
    try:
        told = [_foreground(path, os.stat(path).st_size) for path in paths if path.endswith(log)]
    except FileNotFoundError:  # the log was removed just now
        told = []
    return OpenSessions(held, told[0] if told else None)


@functools.lru_cache(maxsize=256)
def _foreground(log: str, size: int) -> str | None:
    if not size:
        return None
    with open(log, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        place = len(text)
        while (place := text.rfind(_FOREGROUND, 0, place)) >= 0:
            start = text.rfind(b"\n", 0, place) + 1
            if found := _FOREGROUND_LINE.match(text[start : start + _LONGEST_LINE]):
                return found[2].decode() if found[1] == b"R" else ""
    return None


def lock_holders(folder: Path) -> set[ProcessId]:
    """Also programs that embed Copilot. A kill leaves the lock behind, so a process must be older than its lock."""
    try:
        with os.scandir(folder) as entries:
            locks = {int(pid[1]): e.stat().st_mtime for e in entries if (pid := _LOCK.fullmatch(e.name))}
    except (FileNotFoundError, NotADirectoryError):  # also if the lock went just now
        return set()
    return {
        process
        for pid, written in locks.items()
        if (process := identify(pid))
        and process.started <= written + START_SLACK
        and (is_copilot(process) or folder.name in open_sessions(process).held)
    }
