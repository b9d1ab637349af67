"""Which process runs which thread: the one with its writer lock open, or in older releases its rollout."""

import os
import re
import sys

import msgspec

from turnwatch.channels.processes import ProcessId, identify, own_processes
from turnwatch.runtimes.codex.home import Home
from turnwatch.runtimes.codex.rollout import ROLLOUT_NAME

_FLOCK = re.compile(r"^\d+: FLOCK +ADVISORY +WRITE (\d+) \w+:\w+:(\d+) ", re.MULTILINE)


class Writer(msgspec.Struct):
    process: ProcessId
    arguments: list[str] | None  # None: it is not known to be a Codex of this user
    locks: set[str] = set()  # thread ids
    rollouts: set[str] = set()

    @property
    def threads(self) -> set[str]:
        return self.locks | self.rollouts

    @property
    def is_server(self) -> bool:
        """It may host any number of sessions, now or in a moment, so it is never signalled."""
        return any(word in (self.arguments or ()) for word in ("app-server", "mcp-server", "exec-server"))

    @property
    def is_headless(self) -> bool:
        return any(word in (self.arguments or ()) for word in ("exec", "e"))


def find_writers(home: Home) -> list[Writer]:
    found = (identify(process.pid) for process in own_processes(lambda name: name.startswith("codex")))
    writers = [writer for process in found if process and (writer := writer_of(process, home))]
    held = {thread for writer in writers for thread in writer.locks}
    unexplained = {lock.st_ino: thread for thread, lock in home.lock_files().items() if thread not in held}
    return [writer for writer in writers if writer.threads] + _lock_holders(unexplained)


def _lock_holders(threads: dict[int, str]) -> list[Writer]:
    """Processes under another name or HOME, found by the inodes of their locks. They are only watched."""
    if not threads or sys.platform != "linux":
        return []
    with open("/proc/locks") as table:
        locks = [(int(pid), int(inode)) for pid, inode in _FLOCK.findall(table.read())]
    held = ((identify(pid), threads[inode]) for pid, inode in locks if inode in threads)
    return [Writer(process, None, {thread}) for process, thread in held if process]


def writer_of(process: ProcessId, home: Home) -> Writer | None:
    import psutil

    try:
        writer = Writer(process, psutil.Process(process.pid).cmdline()[1:])
        written = _written_files(process.pid)
    except (OSError, psutil.Error):
        return None  # it has just ended
    locks, rollouts = (os.path.realpath(folder) + os.sep for folder in (home.locks, home.rollout_folders[0]))
    for path in written:
        name = os.path.basename(path)
        if path.startswith(locks) and name.endswith(".lock") and not name.startswith("."):
            writer.locks.add(name.removesuffix(".lock"))
        elif path.startswith(rollouts) and (named := ROLLOUT_NAME.fullmatch(name)):
            writer.rollouts.add(named[1])
    return writer if process.is_alive() else None


def _written_files(pid: int) -> list[str]:
    """A picker that lists old sessions only reads their rollouts."""
    if sys.platform != "linux":
        import psutil

        return [file.path for file in psutil.Process(pid).open_files()]
    paths = []  # psutil would also stat each file and read its flags, which takes ten times as long
    for name in os.listdir(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{name}"
        try:
            path = os.readlink(link)
            if path.endswith((".lock", ".jsonl")) and os.lstat(link).st_mode & 0o200:
                paths.append(path)
        except FileNotFoundError:
            continue  # closed meanwhile
    return paths
