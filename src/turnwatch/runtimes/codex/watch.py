"""Following an app-server's threads without keeping any of them loaded.

A subscriber keeps a thread loaded, and so locked, after its user has quit. So a thread is subscribed to
only while a turn runs. What happened before the subscription is in its snapshot, and in the rollout.
"""

import contextlib
import logging
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from turnwatch.runtimes.codex.messages import LOADED, ThreadStatus
from turnwatch.runtimes.codex.rpc import Address, Connection, Heard, Rejected, connect, introduce, snapshot_in

if TYPE_CHECKING:
    from turnwatch.channels.feed import Feed

# A new thread cannot be subscribed to until its first prompt is in its rollout, which can take a while.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


def watch(address: Address, feed: "Feed", with_history: bool = False) -> None:
    """`with_history`: there are no rollouts or locks to read, so ask the server for past turns and ends."""
    with connect(address) as connection:
        feed.on_stop(connection.socket.interrupt)
        _Watcher(connection, feed).run(with_history)


class _Watcher:
    def __init__(self, connection: Connection, feed: "Feed") -> None:
        self._connection, self._feed = connection, feed
        self._active: set[str] = set()
        self._subscribed: set[str] = set()
        self._internal: deque[str] = deque(maxlen=64)
        self._changed: deque[str] = deque()
        self._pause = _SHORTEST_PAUSE
        connection.overhear = self._hear

    def run(self, with_history: bool) -> None:
        introduce(self._connection)
        loaded = self._connection.listing("thread/loaded/list")
        if with_history:
            self._feed.write(msgspec.json.encode({"method": LOADED, "params": {"loaded": loaded}}))
        for thread in loaded:
            self._read(thread, with_history)
        self._settle()
        while self._active - self._subscribed and self._pause < _LONGEST_PAUSE:
            self._try_again()
        # Pending requests are sent again just after a subscription's answer. One more call waits for them.
        self._connection.call("thread/loaded/list", limit=1)
        self._feed.caught_up()
        while True:
            self._settle()
            if self._active - self._subscribed:
                self._try_again()
            else:
                self._pause = _SHORTEST_PAUSE
                self._hear(self._connection.listen())

    def _try_again(self) -> None:
        with contextlib.suppress(TimeoutError):  # a pause in which other threads are still heard
            self._connection.wait_for(lambda message: False, self._pause)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        self._changed.extend(self._active - self._subscribed)
        self._settle()

    def _read(self, thread: str, with_history: bool) -> None:
        try:
            answer = self._connection.call("thread/read", threadId=thread)
            found = snapshot_in(answer).thread
            if found is None or found.ephemeral:
                self._internal.append(thread)
                return
            if found.status.type == "active":
                self._set_active(thread, True)
            if found.preview and with_history:
                answer = self._connection.call("thread/read", threadId=thread, includeTurns=True)
        except Rejected as error:
            logging.getLogger(__name__).debug("thread %s went away: %s", thread, error)
            return
        if found.preview:
            self._feed.write(answer.record)

    def _hear(self, heard: Heard) -> None:
        self._feed.write(heard.record)
        method, params = heard.message.method, heard.message.params
        if params is None:
            return
        if params.thread and params.thread.ephemeral:
            self._internal.append(params.thread.id)
        thread = params.thread_id
        if not thread or thread in self._internal:
            return
        if method == "thread/status/changed" and isinstance(params.status, ThreadStatus):
            # The status turns idle before the turn's end is told, so a subscriber waits for that.
            active = params.status.type == "active"
            if active or thread not in self._subscribed:
                self._set_active(thread, active)
        elif method in ("turn/started", "turn/completed", "thread/closed"):
            if method == "turn/started":
                self._subscribed.add(thread)  # the server subscribes its clients to sub-agents by itself
            self._set_active(thread, method == "turn/started")

    def _set_active(self, thread: str, active: bool) -> None:
        (self._active.add if active else self._active.discard)(thread)
        self._changed.append(thread)

    def _settle(self) -> None:
        while self._changed:
            thread = self._changed.popleft()
            if thread in self._active and thread not in self._subscribed:
                self._subscribe(thread)
            elif thread not in self._active and thread in self._subscribed:
                self._subscribed.discard(thread)
                self._connection.call("thread/unsubscribe", threadId=thread)

    def _subscribe(self, thread: str) -> None:
        try:
            answer = self._connection.subscribe(thread)
        except Rejected as error:
            logging.getLogger(__name__).debug("cannot follow thread %s: %s", thread, error)
            return
        self._feed.write(answer.record)
        self._subscribed.add(thread)
        found = snapshot_in(answer).thread
        self._set_active(thread, found is not None and found.status.type == "active")
