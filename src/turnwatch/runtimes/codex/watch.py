"""Following an app-server's threads without keeping any of them loaded.

A subscriber keeps a thread loaded, and so locked, after its user has quit. So a thread is subscribed to
only while a turn runs. What happened before the subscription is in its snapshot, and in the rollout.
"""

import contextlib
import logging
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from turnwatch.runtimes.codex.home import Address
from turnwatch.runtimes.codex.messages import LOADED, ThreadStatus
from turnwatch.runtimes.codex.rpc import Connection, Heard, Rejected, connect, introduce, snapshot_in

if TYPE_CHECKING:
    from turnwatch.channels.feed import Feed

# A new thread cannot be subscribed to until its first prompt is in its rollout, which can take a while.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_STATUS = "thread/status/changed"


def watch(address: Address, feed: "Feed", with_history: bool = False) -> None:
    """`with_history`: there are no rollouts or locks to read, so ask the server for past turns and ends."""
    with connect(address) as connection:
        feed.on_stop(connection.socket.interrupt)
        _Watcher(connection, feed, with_history).run()


class _Watcher:
    """Copies one connection's messages to its stream spool. Only the stream's own thread uses it."""

    def __init__(self, connection: Connection, feed: "Feed", with_history: bool) -> None:
        self._connection, self._feed, self._with_history = connection, feed, with_history
        self._active: set[str] = set()
        self._subscribed: set[str] = set()
        self._internal: deque[str] = deque(maxlen=64)
        self._changed: deque[str] = deque()
        self._unread: set[str] = set()  # loaded, but the server could not describe them just then
        self._flags: dict[str, bytes] = {}  # statuses that wait for the request that they announce
        self._pause = _SHORTEST_PAUSE
        connection.overhear = self._hear

    def run(self) -> None:
        introduce(self._connection)
        loaded = self._connection.listing("thread/loaded/list")
        if self._with_history:
            self._feed.write(msgspec.json.encode({"method": LOADED, "params": {"loaded": loaded}}))
        for thread in loaded:
            self._read(thread)
        self._settle()
        while self._is_behind and self._pause < _LONGEST_PAUSE:
            self._try_again()
        # Pending requests are sent again just after a subscription's answer. One more call waits for them.
        self._connection.call("thread/loaded/list", limit=1)
        self._feed.caught_up()
        while True:
            self._settle()
            if self._is_behind:
                self._try_again()
            else:
                self._pause = _SHORTEST_PAUSE
                self._hear(self._connection.listen())

    @property
    def _is_behind(self) -> bool:
        return bool(self._unread or self._active - self._subscribed)

    def _try_again(self) -> None:
        with contextlib.suppress(TimeoutError):  # a pause in which other threads are still heard
            self._connection.wait_for(lambda message: False, self._pause)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        for thread in list(self._unread):
            self._read(thread)
        self._changed.extend(self._active - self._subscribed)
        self._settle()

    def _read(self, thread: str) -> None:
        self._unread.discard(thread)
        try:
            answer = self._connection.call("thread/read", threadId=thread)
            found = snapshot_in(answer).thread
            if found is None or found.ephemeral:
                self._internal.append(thread)
                return
            if found.status.type == "active":
                self._set_active(thread, True)
            if found.preview and self._with_history:
                answer = self._connection.call("thread/read", threadId=thread, includeTurns=True)
        except Rejected as error:
            logging.getLogger(__name__).debug("cannot read thread %s: %s", thread, error)
            if not error.is_final:
                self._unread.add(thread)
            return
        if found.preview:
            self._feed.write(answer.record)

    def _hear(self, heard: Heard) -> None:
        method, params = heard.message.method, heard.message.params
        if method == _STATUS and params and params.thread_id and isinstance(params.status, ThreadStatus):
            self._flags.pop(params.thread_id, None)
            if params.status.active_flags:
                self._flags[params.thread_id] = heard.record
            else:
                self._feed.write(heard.record)
        else:
            self._feed.write(heard.record)
        if params is None:
            return
        if params.thread and params.thread.ephemeral:
            self._internal.append(params.thread.id)
        thread = params.thread_id
        if not thread or thread in self._internal:
            return
        if method == _STATUS and isinstance(params.status, ThreadStatus):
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

    def _write_flags(self) -> None:
        """Writes the held status flags after one round trip, so that their requests are written first."""
        announced = dict(self._flags)
        self._connection.call("thread/loaded/list", limit=1)
        for thread, record in announced.items():
            if self._flags.get(thread) is record:
                self._feed.write(self._flags.pop(thread))

    def _settle(self) -> None:
        while self._changed or self._flags:
            if not self._changed:
                self._write_flags()
                continue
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
        if found and found.status.active_flags:
            status = {"threadId": thread, "status": found.status}
            self._flags[thread] = msgspec.json.encode({"method": _STATUS, "params": status})
        self._set_active(thread, found is not None and found.status.type == "active")
