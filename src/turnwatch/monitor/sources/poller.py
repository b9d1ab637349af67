"""Polling sources for changes that the file watch reports late, or not at all."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import islice

from turnwatch.channels.watchdog import Pending, Watchdog
from turnwatch.monitor.sources.tracked_source import TrackedSource

RECENTLY = 900.0  # sources that changed this lately are polled on every tick
CHECKING = "checking it for changes"


class Poller:
    """Compares sources' signatures, the more often the more lately they changed. For the loop's thread.

    A source is *active* for a few seconds after a change, and *recent* for a quarter of an hour.
    """

    def __init__(
        self, watchdog: Watchdog, streams: Container[str], changed: Callable[[TrackedSource], None]
    ) -> None:
        self._watchdog, self._streams, self._changed = watchdog, streams, changed
        self._recent: dict[TrackedSource, None] = {}  # the one that was polled longest ago first
        self._active: dict[TrackedSource, float] = {}
        self._last_change = time.monotonic()

    def changed_within(self, seconds: float) -> bool:
        """Whether any source has. Any thread may ask."""
        return time.monotonic() - self._last_change < seconds

    def note_change(self, source: TrackedSource, active: bool) -> None:
        self._last_change = time.monotonic()
        self._recent[source] = None
        if active:
            self._active[source] = self._last_change

    def measure(self, sources: Sequence[TrackedSource]) -> list[tuple[str | None, int]]:
        """The signature and size of each. One that hangs or cannot be read has no signature."""
        found: list[tuple[str | None, int]] = []

        def measure_the_rest() -> None:
            for source in sources[len(found) :]:
                try:
                    found.append(self._watchdog.call_here(source.name, CHECKING, source.measure, keep=False))
                except Pending:
                    found.append((None, 0))

        self._watchdog.supervise(measure_the_rest)
        return found

    def adopt_recent(self, sources: Iterable[TrackedSource]) -> None:
        """Of sources that have just been measured."""
        since = time.time() - RECENTLY
        self._recent |= {source: None for source in sources if source.changed > since or source.given}

    def poll_active(self, within: float, skipped: Container[str]) -> None:
        since = time.monotonic() - within
        self._active = {source: changed for source, changed in self._active.items() if changed > since}
        for source in list(self._active):
            # A stream wakes us itself.
            if not (source.is_failing or source.name in self._streams or source.name in skipped):
                self._poll(source)

    def poll_recent(self, skipped: Container[str], most: int | None = None) -> None:
        """With `most`, they take turns."""
        since, now = time.time() - RECENTLY, time.monotonic()
        for source in list(islice(self._recent, most)):
            del self._recent[source]
            if source.changed < since and not source.given and source.name not in self._streams:
                source.release_indexer()
                continue
            self._recent[source] = None
            if now >= source.retry_at and source.name not in skipped:
                self._poll(source)

    def poll_old(self, sources: Iterable[TrackedSource]) -> None:
        """Those that are not recent, and have been read or are due for another try."""
        now = time.monotonic()
        for source in sources:
            if (source.signature is not None or now >= source.retry_at > 0) and source not in self._recent:
                self._poll(source)

    def _poll(self, source: TrackedSource) -> None:
        try:
            now = self._watchdog.call_here(source.name, CHECKING, source.reader.signature, keep=False)
            if now == source.signature:
                return
        except Pending:
            return  # it is read when the call returns
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not source.given:
                return
        self._changed(source)
