"""What has piled up in the sources while no monitor ran."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from turnwatch.history.store import History
from turnwatch.monitor.reading import Reading, Tracked

if TYPE_CHECKING:
    from turnwatch.monitor.indexer import Worker

WORTH_A_WORKER = 8 << 20
COST_OF_A_FILE = 16 << 10  # opening and saving one is about as slow as reading this much
READ_AT_ONCE = 2 << 20  # of the newest sources, before a worker is up


class Backlog:
    def __init__(self, history: History, reading: Reading) -> None:
        self._history = history
        self._reading = reading
        self._sizes: dict[Tracked, int] = {}
        self._total = 0
        self._own: list[Tracked] = []  # to be read here, last first
        self._workers: list[Worker] = []
        self.behind: set[str] = set()  # what these show is not yet their present

    def progress(self) -> float | None:
        """The share that is done, or None if there is nothing worth telling of."""
        if not self._sizes or self._total < WORTH_A_WORKER:
            return None
        return 1 - sum(self._sizes.values()) / self._total

    def add(self, sizes: Iterable[tuple[Tracked, int]], background: bool) -> None:
        """In the background only the newest few are read here. Otherwise this process works from the far end."""
        newest_first = sorted(sizes, key=lambda pair: -pair[0].changed)
        for tracked, size in newest_first:
            self._sizes[tracked] = size + COST_OF_A_FILE
            self._total += size + COST_OF_A_FILE
            self.behind.add(tracked.name)
        sources = [tracked for tracked, _ in newest_first]
        large = sum(self._sizes[tracked] for tracked in sources) >= WORTH_A_WORKER
        if not large or self._history.in_memory or self._workers:
            self._own += reversed(sources)
        elif background:
            budget, theirs = READ_AT_ONCE, []
            for tracked in sources:
                if self._sizes[tracked] <= budget:
                    budget -= self._sizes[tracked]
                    self._own.insert(0, tracked)
                else:
                    theirs.append(tracked)
            self._start_workers(theirs, background)
        else:
            # Small files last on both sides, so that neither is left with a large one when they meet.
            sources.sort(key=lambda tracked: -self._sizes[tracked])
            sources = sources[1::2] + sources[0::2][::-1]
            self._own += sources
            self._start_workers(sources[:-1], background)

    def _start_workers(self, sources: Sequence[Tracked], background: bool) -> None:
        from turnwatch.monitor.indexer import Worker, spare_cores

        count = min(max(spare_cores(), background), len(sources))
        for index in range(count):
            try:
                self._workers.append(Worker(self._history, sources[index::count], background))
            except OSError:  # no process or no disk: this one does the work
                self._own += sources[index::count]

    def step(self) -> bool:
        """Hands the reader its next share. True while there is more to do at once."""
        for worker in self._workers:
            self._own += worker.newly_done()
        self._workers = [worker for worker in self._workers if not worker.finished]
        while self._own and len(self._reading) < 200:
            self._reading.add(self._own.pop())
        return bool(self._own)

    def settle(self, read: Iterable[Tracked]) -> bool:
        """True if any of these sources, just read to their end, was behind."""
        before = len(self._sizes)
        for tracked in read:
            self._sizes.pop(tracked, None)
            self.behind.discard(tracked.name)
        if not self._sizes:
            self._total = 0
            self.stop()
        return len(self._sizes) < before

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()
            self._own += worker.newly_done() if self._sizes else ()
        self._workers = []

    def clear(self) -> None:
        self.stop()
        self._own.clear()
        self.settle(list(self._sizes))
