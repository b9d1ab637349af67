"""Indexing a large backlog in other processes, which use the other cores and leave the screen quick.

A worker writes straight to history. It needs no other coordination: whoever comes to a source second finds
it read, and the monitor goes over the backlog again afterwards, which also shows it any problems.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from turnwatch.history.store import History
from turnwatch.monitor.reading import Reading, Tracked
from turnwatch.runtimes import registry


class Worker:
    """Writes a byte to a pipe for each source that it is done with."""

    def __init__(self, history: History, sources: Sequence[Tracked], background: bool) -> None:
        self._sources = sources
        self._done = 0
        self.finished = False
        self._progress, theirs = os.pipe()
        try:
            # A fork saves a second start-up, but is safe only with no other thread.
            alone = sys.platform == "linux" and threading.active_count() == 1 and not background
            self._pid = _fork(history, sources, theirs) if alone else _spawn(history.path, sources, theirs)
        finally:
            os.close(theirs)
        os.set_blocking(self._progress, False)
        if background:
            os.setpriority(os.PRIO_PROCESS, self._pid, max(os.nice(0), 10))

    def newly_done(self) -> Sequence[Tracked]:
        """If the worker has ended, for whatever reason, that is all the rest."""
        start = self._done
        if not self.finished:
            try:
                report = os.read(self._progress, 1 << 16)
            except BlockingIOError:
                return ()
            self._done += len(report)
            if not report:
                self.stop()
        return self._sources[start:] if self.finished else self._sources[start : self._done]

    def stop(self) -> None:
        if not self.finished:
            self.finished = True
            os.kill(self._pid, signal.SIGKILL)  # safe at any moment: what it has saved is whole
            os.waitpid(self._pid, 0)
            os.close(self._progress)


def _fork(history: History, sources: Sequence[Tracked], progress: int) -> int:
    first_index = history.meta("revision") == 0
    history.close()  # an open SQLite connection must not cross a fork
    parent = os.getpid()
    pid = os.fork()
    try:
        if first_index:
            history.skip_syncing()
        if not pid:
            _work(history, sources, progress, parent)
        return pid
    finally:
        if not pid:
            os._exit(0)  # if it failed, the monitor meets the same fault in that source, and reports it


def _spawn(history: Path, sources: Sequence[Tracked], progress: int) -> int:
    import pickle
    import tempfile

    jobs = [(tracked.reader, tracked.format.name if tracked.format else "") for tracked in sources]
    with tempfile.TemporaryFile(dir=history.parent) as orders:  # a pipe would block until the worker is up
        pickle.dump((history, jobs, os.getpid()), orders)
        orders.seek(0)
        descriptors = [
            (os.POSIX_SPAWN_DUP2, orders.fileno(), 0),
            (os.POSIX_SPAWN_DUP2, progress, 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),  # the terminal is the app's
        ]
        command = [sys.executable, "-P", "-m", "turnwatch.monitor.indexer"]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=descriptors)


def _work(history: History, sources: Sequence[Tracked], progress: int, parent: int) -> None:
    gc.freeze()
    reading = Reading(history)
    for tracked in sources:
        reading.add(tracked)
    done = 0
    while reading and not history.in_memory and os.getppid() == parent:
        reading.run()
        before = done
        while done < len(sources) and (sources[done].signature is not None or sources[done].pause):
            done += 1
        os.write(progress, b"." * (done - before))


def _main() -> None:
    import pickle

    path, jobs, parent = pickle.load(sys.stdin.buffer)
    _work(
        History(path), [Tracked(reader, registry.formats().get(format)) for reader, format in jobs], 1, parent
    )


if __name__ == "__main__":
    _main()
