"""What has piled up in the sources while no monitor ran."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from turnwatch.history.store import History
from turnwatch.monitor.reading import Reading, Tracked

if TYPE_CHECKING:
    from turnwatch.monitor.indexer import Worker

WORTH_A_WORKER = 8 << 20
COST_OF_A_FILE = 16 << 10  # opening and saving one is about as slow as reading this much
READ_AT_ONCE = 2 << 20  # of the newest sources, before a worker is up
MOST_WORKERS = 4  # they share one writer's lock


def _spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores - 1, MOST_WORKERS)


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
        """In the background only the newest few are read here. Otherwise this process takes its share."""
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
            count = max(_spare_cores(), 1)
            self._start_workers((theirs[index::count] for index in range(count)), background)
        else:
            own, *shares = self._even_shares(sources, 1 + _spare_cores())
            self._own += own
            self._start_workers(shares, background)

    def _even_shares(self, sources: Sequence[Tracked], count: int) -> list[list[Tracked]]:
        shares: list[list[Tracked]] = [[] for _ in range(count)]
        loads = [0] * count
        for tracked in sorted(sources, key=lambda tracked: -self._sizes[tracked]):
            lightest = loads.index(min(loads))
            shares[lightest].append(tracked)
            loads[lightest] += self._sizes[tracked]
        return shares

    def _start_workers(self, shares: Iterable[Sequence[Tracked]], background: bool) -> None:
        from turnwatch.monitor.indexer import Worker

        for share in filter(None, shares):
            try:
                self._workers.append(Worker(self._history, share, background))
            except OSError:  # no process or no disk: this one does the work
                self._own += share

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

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
