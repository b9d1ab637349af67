"""A connection to a Codex app-server.

It answers none of the server's requests by itself: even an error in reply to an approval would fail the
user's command.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from turnwatch.runtimes.codex.home import Address
from turnwatch.runtimes.codex.messages import Message, RpcError, ThreadSnapshot, decode_message

if TYPE_CHECKING:
    from turnwatch.channels.websocket import WebSocket

ANSWER_WITHIN = 15.0
_REFUSALS = (-32600, -32601, -32602)  # JSON-RPC: a bad request, method or parameter


class Rejected(Exception):
    """The server answered with an error."""

    def __init__(self, error: RpcError) -> None:
        super().__init__(error.message)
        self.is_final = error.code in _REFUSALS  # unlike an overload, asking again would not help


class Heard(NamedTuple):
    """A message from the server, decoded and as it arrived."""

    message: Message
    record: bytes


class _Page(msgspec.Struct, rename="camel"):
    data: list[Any] = []
    next_cursor: str | None = None


class Connection:
    """JSON-RPC over one WebSocket. For one thread at a time."""

    def __init__(self, socket: "WebSocket") -> None:
        self.socket = socket
        # Gets what arrives while a call waits for its answer.
        self.overhear: Callable[[Heard], None] = lambda heard: None
        self._last_id = 0

    def send(self, **message: Any) -> None:
        self.socket.send(msgspec.json.encode(message).decode())

    def listen(self) -> Heard:
        return _parse(self.socket.listen())

    def wait_for(self, wanted: Callable[[Message], bool], timeout: float = ANSWER_WITHIN) -> Heard:
        deadline = time.monotonic() + timeout
        while not wanted((heard := _parse(self.socket.receive(deadline - time.monotonic()))).message):
            self.overhear(heard)
            if time.monotonic() > deadline:
                raise TimeoutError("the server did not answer")
        return heard

    def call(self, method: str, **params: Any) -> Heard:
        self._last_id += 1
        self.send(id=self._last_id, method=method, params=params)
        answer = self.wait_for(lambda message: message.id == self._last_id and message.method is None)
        if answer.message.error:
            raise Rejected(answer.message.error)
        return answer

    def listing(self, method: str, **params: Any) -> list[Any]:
        found: list[Any] = []
        cursor = None
        while True:
            page = msgspec.json.decode(self.call(method, **params, cursor=cursor).message.result, type=_Page)
            found += page.data
            if not (cursor := page.next_cursor):
                return found

    def subscribe(self, thread: str) -> Heard:
        """Only for a loaded thread: the server would load any other, and lock its owner out."""
        latest = {"limit": 1, "itemsView": "full"}
        return self.call("thread/resume", threadId=thread, excludeTurns=True, initialTurnsPage=latest)


def snapshot_in(answer: Heard) -> ThreadSnapshot:
    return msgspec.json.decode(answer.message.result, type=ThreadSnapshot)


def _parse(record: bytes) -> Heard:
    try:
        return Heard(decode_message(record), record)
    except (msgspec.DecodeError, RecursionError):
        return Heard(Message(), record)  # nothing here waits for it; the decoder repairs or counts it


@contextmanager
def connect(address: Address) -> Iterator[Connection]:
    from turnwatch.channels.websocket import WebSocket

    with WebSocket(*address) as socket:
        yield Connection(socket)


def introduce(connection: Connection) -> None:
    client = {"name": "turnwatch", "version": "1"}
    connection.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
    connection.send(method="initialized")
