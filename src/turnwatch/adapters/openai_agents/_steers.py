"""Getting a turn's steers to the model: through the SDK's queue of input, or before 0.30 through a filter."""

import dataclasses
import inspect
from typing import Any
from weakref import WeakSet

import agents

from turnwatch import emit
from turnwatch.adapters._runs import contained, log
from turnwatch.adapters.openai_agents._items import field

_own_queues: WeakSet[Any] = WeakSet()  # a sub-agent inherits its parent's settings, and must not share one


class QueuedSteers:
    """The SDK saves them with the conversation."""

    def __init__(self) -> None:
        self._queue: Any = None
        self._waiting: list[emit.Steer] = []

    def settings(self, config: object) -> dict[str, Any]:
        """What to change in a run's `RunConfig`."""
        self._queue = field(config, "input_queue")
        if self._queue is None or self._queue in _own_queues:
            self._queue = agents.RunInputQueue()
            _own_queues.add(self._queue)
        return {"input_queue": self._queue}

    def send(self, steer: emit.Steer) -> None:
        try:
            self._queue.add_input(steer.text)
        except agents.UserError as error:
            log.warning("a steer is dropped: %s", error)
            steer.dropped()
        else:
            self._waiting.append(steer)

    def note_deliveries(self) -> None:
        """Before a request: what has left the queue is in it."""
        queued = self._queue.pending_input
        for steer in reversed(self._waiting.copy()):
            if steer.text in queued:
                queued.remove(steer.text)
            else:
                self._waiting.remove(steer)
                steer.delivered()

    def take_back(self) -> None:
        """They show as dropped, so a later run with the application's queue must not find them."""
        texts, self._waiting = {steer.text for steer in self._waiting}, []
        if texts and self._queue not in _own_queues:
            with contained("taking steers back"):
                for text in self._queue.take_pending_input():
                    if text not in texts:
                        self._queue.add_input(text)


class FilteredSteers:
    """Nothing saves them, so each is put into every later request of the turn, after the item that it followed."""

    def __init__(self) -> None:
        self._own_filter: Any = None
        self._waiting: list[emit.Steer] = []
        self._placed: list[tuple[object, emit.Steer]] = []

    def settings(self, config: object) -> dict[str, Any]:
        given = field(config, "call_model_input_filter")
        self._own_filter = given._own_filter if isinstance(given, FilteredSteers) else given  # a parent's
        return {"call_model_input_filter": self}

    def send(self, steer: emit.Steer) -> None:
        self._waiting.append(steer)

    async def __call__(self, data: Any) -> Any:
        request = self._own_filter(data) if self._own_filter else data.model_data
        request = await request if inspect.isawaitable(request) else request
        with contained("adding steers to a request"):
            if (self._waiting or self._placed) and request.input:
                return dataclasses.replace(request, input=self._with_steers(request.input))
        return request

    def _with_steers(self, items: list[Any]) -> list[Any]:
        items, keys = list(items), [_key(item) for item in items]
        self._placed += [(keys[-1], steer) for steer in self._waiting]
        self._waiting = []
        places = [(len(keys) - keys[::-1].index(key), steer) for key, steer in self._placed if key in keys]
        for place, steer in reversed(places):
            items.insert(place, {"role": "user", "content": steer.text})
        return items

    def note_deliveries(self) -> None:
        for _, steer in self._placed:
            steer.delivered()

    def take_back(self) -> None:
        self._waiting = []


def _key(item: object) -> object:
    return (field(item, "type"), id) if (id := field(item, "call_id")) else item


def steers_for_release() -> QueuedSteers | FilteredSteers:
    return QueuedSteers() if hasattr(agents, "RunInputQueue") else FilteredSteers()
