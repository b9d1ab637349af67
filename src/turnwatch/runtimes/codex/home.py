"""Codex's own folder. Nothing in it is written or locked."""

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from turnwatch.channels.processes import identify
from turnwatch.core.previews import preview


class Address(NamedTuple):
    """Where an app-server listens."""

    url: str = "ws://localhost/"
    unix_socket: str | None = None


class _PidFile(msgspec.Struct):
    pid: int


class _IndexLine(msgspec.Struct):
    id: str
    thread_name: str


class Home(msgspec.Struct, frozen=True):
    """The paths in `$CODEX_HOME`, and what its small files say. Any thread may use it."""

    path: Path

    @classmethod
    def find(cls) -> "Home":
        return cls(Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute())

    @property
    def rollout_folders(self) -> tuple[Path, Path]:
        return self.path / "sessions", self.path / "archived_sessions"

    @property
    def locks(self) -> Path:
        return self.path / "thread-writer-locks"

    @property
    def socket_link(self) -> Path:
        return self.path / "app-server-control" / "app-server-control.sock"

    @property
    def daemon_address(self) -> Address:
        # The link's own path can be too long for a socket address.
        return Address(unix_socket=os.path.realpath(self.socket_link))

    @property
    def _pid_file(self) -> Path:
        return self.path / "app-server-daemon" / "daemon.pid"

    def daemon_pid(self) -> int | None:
        try:
            pid = msgspec.json.decode(self._pid_file.read_bytes(), type=_PidFile).pid
        except (OSError, msgspec.DecodeError):
            return None
        return pid if identify(pid) else None

    def has_daemon(self) -> bool:
        """A killed daemon leaves its socket behind. A server started by hand has no pid file."""
        started_by_hand = not self._pid_file.exists()
        return os.path.exists(self.socket_link) and (started_by_hand or self.daemon_pid() is not None)

    def lock_files(self) -> dict[str, os.stat_result]:
        """By thread id. A killed process leaves its own behind."""
        found = {}
        for path in self.locks.glob("[!.]*.lock"):
            with contextlib.suppress(FileNotFoundError):
                found[path.stem] = path.stat()
        return found

    def daemon_has_threads(self) -> bool:
        try:
            started = self.socket_link.stat().st_mtime
        except OSError:
            return False
        return any(lock.st_mtime >= started for lock in self.lock_files().values())

    def titles(self) -> dict[str, str]:
        """A rollout does not hold its thread's name."""
        index = self.path / "session_index.jsonl"
        try:
            found = index.stat()
            return _read_titles(index, found.st_mtime_ns, found.st_size)
        except OSError:
            return {}


@functools.lru_cache(maxsize=1)
def _read_titles(index: Path, *version: int) -> dict[str, str]:
    titles = {}
    with open(index, "rb") as file:
        for line in file:
            try:
                entry = msgspec.json.decode(line, type=_IndexLine)
            except (msgspec.DecodeError, RecursionError):
                continue  # that thread goes by its first prompt
            titles[entry.id] = preview(entry.thread_name)
    return titles
