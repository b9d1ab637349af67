"""Telling processes apart. A pid alone is no identity, since pids are used again."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import psutil


class ProcessId(NamedTuple):
    pid: int
    start: str  # on Linux in clock ticks since boot, which a change of the clock does not move

    def is_alive(self) -> bool:
        return identify(self.pid) == self

    def send(self, number: signal.Signals) -> None:
        """Raises ProcessLookupError if the pid is gone or now belongs to another process."""
        if not self.is_alive():
            raise ProcessLookupError(f"process {self.pid} is gone")
        os.kill(self.pid, number)


def _read_proc(pid: int, name: str) -> bytes:
    """Empty if the process is gone or hidden. Without a file object, since this runs all day."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, 1024)
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def identify(pid: int) -> ProcessId | None:
    """The running process with this pid, if there is one."""
    if not 0 < pid < 1 << 31:
        return None
    if sys.platform == "linux":
        fields = _read_proc(pid, "stat").rpartition(b") ")[2].split(None, 20)
        return ProcessId(pid, fields[19].decode()) if len(fields) > 19 and fields[0] not in b"ZX" else None
    import psutil

    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else ProcessId(pid, str(process.create_time()))
        )
    except psutil.Error:
        return None


def started_before(pid: int, moment: float) -> bool:
    """Whether the process that has this pid could have written a note at `moment`."""
    import psutil

    try:
        return identify(pid) is not None and psutil.Process(pid).create_time() <= moment + 2
    except psutil.Error:
        return False


def is_own(process: "psutil.Process") -> bool:
    """Same user and same HOME: a scratch HOME must not reach the agents of the real one."""
    import psutil

    try:
        return process.uids().real == os.getuid() and process.environ().get("HOME") == os.environ.get("HOME")
    except psutil.Error:
        return False


def own_processes(wanted: Callable[[str], bool]) -> Iterator["psutil.Process"]:
    """The user's processes whose name is wanted. They can vanish at any time: catch `psutil.Error`."""
    pids = [pid for pid, name in _names().items() if wanted(name)]
    if pids:
        import psutil

        for pid in pids:
            try:
                process = psutil.Process(pid)
            except psutil.NoSuchProcess:
                continue
            if is_own(process):
                yield process


_known_names: dict[int, tuple[str, int]] = {}
_SETTLED = 8  # scans after which a process is taken to have finished renaming itself
_scans = 0


def _names() -> dict[int, str]:
    """Runs every few seconds all day, so an old process's name is read again only now and then."""
    global _known_names, _scans
    if sys.platform != "linux":
        import psutil

        return {process.pid: process.info["name"] or "" for process in psutil.process_iter(["name"])}
    _scans += 1
    names = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        name, seen = _known_names.get(pid, ("", 0))
        if seen < _SETTLED or (pid + _scans) % _SETTLED == 0:
            if not (told := _read_proc(pid, "comm")):
                continue
            name = os.fsdecode(told.rstrip(b"\n"))
        names[pid] = (name, seen + 1)
    _known_names = names
    return {pid: name for pid, (name, _) in names.items()}
