"""Indexing a large backlog in other processes, which use the other cores and leave the screen quick.

A worker writes straight to history. Whoever comes to a source second finds it read, so a source that is dealt
out twice costs only time. The monitor goes over the backlog again afterwards, which also shows it any problems.
"""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from turnwatch.channels import system
from turnwatch.channels.watchdog import Watchdog
from turnwatch.history.store import History
from turnwatch.monitor.sources.scheduler import Scheduler
from turnwatch.monitor.sources.tracked_source import TrackedSource
from turnwatch.runtimes import registry

ENDS_WITHIN = 0.2  # after SIGKILL, unless the kernel holds it in a stalled mount


class WorkQueue:
    """Hands sources out in order, to whichever process asks first."""

    def __init__(self, sources: Sequence[TrackedSource], counter: int | None = None) -> None:
        self.sources = sources
        # Processes share the offset of an inherited file, so any file is a counter that needs no lock.
        self.counter = os.open(__file__, os.O_RDONLY) if counter is None else counter

    def take(self) -> TrackedSource | None:
        index = os.lseek(self.counter, 1, os.SEEK_CUR) - 1
        return self.sources[index] if index < len(self.sources) else None

    def close(self) -> None:
        os.close(self.counter)


class Worker:
    """Writes to a pipe the number of each source that it is done with."""

    def __init__(self, history: History, queue: WorkQueue, background: bool) -> None:
        self._sources = queue.sources
        self._unfinished_line = b""
        self.finished = False
        self._progress, theirs = os.pipe()
        try:
            # A fork saves a second start-up, but is safe only with no other thread.
            alone = system.CAN_FORK and threading.active_count() == 1 and not background
            self._pid = _fork(history, queue, theirs) if alone else _spawn(history.path, queue, theirs)
        finally:
            os.close(theirs)
        os.set_blocking(self._progress, False)
        if background:
            os.setpriority(os.PRIO_PROCESS, self._pid, max(os.nice(0), 10))

    def newly_done(self) -> list[TrackedSource]:
        try:
            report = os.read(self._progress, 1 << 16)
        except BlockingIOError:
            return []
        if not report:
            self.stop()
        *numbers, self._unfinished_line = (self._unfinished_line + report).split(b"\n")
        return [self._sources[int(number)] for number in numbers]

    def stop(self) -> None:
        if not self.finished:
            self.finished = True
            os.kill(self._pid, signal.SIGKILL)  # safe at any moment: what it has saved is whole
            reaper = threading.Thread(target=os.waitpid, args=(self._pid, 0), name="reaper", daemon=True)
            reaper.start()
            reaper.join(ENDS_WITHIN)
            os.close(self._progress)


def _fork(history: History, queue: WorkQueue, progress: int) -> int:
    first_index = history.meta("revision") == 0
    if first_index:
        history.skip_syncing()
    history.close()  # an open SQLite connection must not cross a fork
    parent = os.getpid()
    pid = os.fork()
    try:
        if first_index:
            history.skip_syncing()
        if not pid:
            _work(history, queue, progress, parent)
        return pid
    finally:
        if not pid:
            os._exit(0)  # if it failed, the monitor meets the same fault in that source, and reports it


def _spawn(history: Path, queue: WorkQueue, progress: int) -> int:
    import pickle
    import tempfile

    jobs = [(tracked.reader, tracked.format.name if tracked.format else "") for tracked in queue.sources]
    counter = queue.counter + 3  # any other number that is no standard stream
    with tempfile.TemporaryFile(dir=history.parent) as orders:  # a pipe would block until the worker is up
        pickle.dump((history, jobs, counter, os.getpid()), orders)
        orders.seek(0)
        descriptors = [
            (os.POSIX_SPAWN_DUP2, orders.fileno(), 0),
            (os.POSIX_SPAWN_DUP2, progress, 1),
            (os.POSIX_SPAWN_DUP2, queue.counter, counter),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),  # the terminal is the app's
        ]
        command = [sys.executable, "-P", "-m", "turnwatch.monitor.sources.workers"]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=descriptors)


def _work(history: History, queue: WorkQueue, progress: int, parent: int) -> None:
    gc.freeze()
    numbers = {tracked.name: number for number, tracked in enumerate(queue.sources)}
    watchdog = Watchdog()
    scheduler = Scheduler(history, watchdog, queue.take)
    abandoned: set[TrackedSource] = set()  # the monitor meets the same hang, and reports it
    while not history.in_memory and os.getppid() == parent:
        for name in watchdog.take_returned():
            scheduler.resume(queue.sources[numbers[name]])
        done = scheduler.run()
        hung = {tracked for tracked in scheduler.held - abandoned if watchdog.is_given_up(tracked.name)}
        abandoned |= hung
        os.write(progress, b"".join(b"%d\n" % numbers[tracked.name] for tracked in (*done, *hung)))
        if not (done or scheduler):
            if scheduler.held <= abandoned:
                break
            time.sleep(0.005)
    os.close(progress)  # a thread that hangs in the kernel would keep it open past the exit


def _main() -> None:
    import pickle

    path, jobs, counter, parent = pickle.load(sys.stdin.buffer)
    sources = [TrackedSource(reader, registry.format_named(format)) for reader, format in jobs]
    _work(History(path), WorkQueue(sources, counter), 1, parent)


if __name__ == "__main__":
    _main()
