"""Where a turn's time went."""

from collections.abc import Sequence
from typing import Literal

from turnwatch.core.events import Failure
from turnwatch.core.timeline import Item

Use = Literal["waiting for a person", "compacting", "tools", "waiting to retry", "model"]

# Where spans overlap, as a call and its approval do, the earlier use here gets the time.
_USES: tuple[Use, ...] = ("waiting for a person", "compacting", "tools", "waiting to retry", "model")
_USE_OF_KIND = {"request": 0, "compaction": 1, "call": 2}


def time_spent(items: Sequence[Item], start: float, end: float) -> dict[Use, float]:
    """Seconds for each use, adding up to the turn's length. Whatever is not accounted for is the model's."""
    edges = [(start, 4, 1), (end, 4, -1)]
    for item in items:
        event = item.parts[0].event
        if item.kind in _USE_OF_KIND:
            use, until = _USE_OF_KIND[item.kind], item.ended or end
        elif isinstance(event, Failure) and event.retry_at:
            use, until = 3, event.retry_at
        else:
            continue
        since, until = max(item.time, start), min(until, end)
        if since < until:
            edges += [(since, use, 1), (until, use, -1)]
    spent = dict.fromkeys(_USES, 0.0)
    under_way = [0] * len(_USES)
    previous = start
    for time, use, change in sorted(edges):
        if time > previous:
            spent[_USES[next((index for index, count in enumerate(under_way) if count), 4)]] += (
                time - previous
            )
        under_way[use] += change
        previous = max(previous, time)
    return spent
