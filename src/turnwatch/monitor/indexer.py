"""Indexing a large backlog in other processes, which use the other cores and leave the screen quick.

A worker writes straight to history. It needs no other coordination: whoever comes to a source second finds
it read, and the monitor goes over the backlog again afterwards, which also shows it any problems.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from turnwatch.history.store import History
from turnwatch.monitor.reading import Reading, Tracked
from turnwatch.runtimes import registry

MOST_WORKERS = 4  # they share one writer's lock


def spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores - 1, MOST_WORKERS)


class Worker:
    def __init__(self, history: Path, sources: Sequence[Tracked], background: bool) -> None:
        import tempfile

        self._sources = sources
        self._done = 0
        jobs = [(tracked.reader, tracked.format.name if tracked.format else "") for tracked in sources]
        with tempfile.TemporaryFile(
            dir=history.parent
        ) as orders:  # a pipe would block until the worker is up
            pickle.dump((history, jobs, background, os.getpid()), orders)
            orders.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "turnwatch.monitor.indexer"],
                stdin=orders,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert self._process.stdout is not None
        self._progress = self._process.stdout
        os.set_blocking(self._progress.fileno(), False)
        self.finished = False

    def newly_done(self) -> Sequence[Tracked]:
        """If the worker has ended, for whatever reason, that is all the rest."""
        start = self._done
        self.finished = self._process.poll() is not None
        self._done = len(self._sources) if self.finished else start + len(self._progress.read() or b"")
        if self.finished:
            self._progress.close()
        return self._sources[start : self._done]

    def stop(self) -> None:
        self._process.kill()  # safe at any moment: what it has saved is whole
        self._process.wait()
        self._progress.close()


def _work() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    path, jobs, background, parent = pickle.load(sys.stdin.buffer)
    if background:
        os.nice(10)
    history = History(path)
    reading = Reading(history)
    sources = [Tracked(reader, registry.formats().get(format)) for reader, format in jobs]
    for tracked in sources:
        reading.add(tracked)
    gc.freeze()
    done = 0
    while reading and not history.in_memory and os.getppid() == parent:
        reading.run()
        before = done
        while done < len(sources) and (sources[done].signature is not None or sources[done].pause):
            done += 1
        os.write(1, b"." * (done - before))


if __name__ == "__main__":
    _work()
