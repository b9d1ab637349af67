"""Following a server: the event stream of `run --listen`, or the snapshots that are all `serve api` gives."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec

from turnwatch.runtimes.docker_agent import errors
from turnwatch.runtimes.docker_agent.client import Server
from turnwatch.runtimes.docker_agent.gap import with_roots
from turnwatch.runtimes.docker_agent.routes import Listed
from turnwatch.runtimes.docker_agent.wire import ATTACHED

if TYPE_CHECKING:
    from turnwatch.channels.feed import Feed

POLL_EVERY = 2.0
NEWEST = 100


class _Head(msgspec.Struct):
    created_at: str = ""
    title: str = ""
    working_dir: str = ""
    last_event_seq: int = 0


class _Messages(msgspec.Struct):
    messages: list[dict[str, Any]] | None = None


def attached_session(server: Server) -> str:
    """The session that a `run --listen` serves. Its list is the whole database's, so ask after each."""
    for listed in server.sessions():
        if server.is_streaming(listed.id) is not None:
            return listed.id
    raise ConnectionError("its session has had no prompt yet, so the server does not list it")


def follow_events(server: Server, session: str, feed: "Feed") -> None:
    session = session or attached_session(server)
    head = server.read(session, "snapshot", _Head)
    feed.write(msgspec.json.encode({"type": ATTACHED, "session_id": session, **msgspec.structs.asdict(head)}))
    seen, _, checksum = feed.cursor.partition("/")
    last = int(seen or 0)
    # Ids start again with each process, and the server does not say so. So the last event is asked for
    # once more, and if it is another one, all of them are new.
    if not (0 < last <= head.last_event_seq and _relay(server, session, feed, head, last, checksum)):
        _relay(server, session, feed, head, 0, "")


def _relay(server: Server, session: str, feed: "Feed", head: _Head, last: int, checksum: str) -> bool:
    with server.events(session, max(last - 1, 0)) as frames:
        live = head.last_event_seq == 0
        if live:
            feed.caught_up()
        for data, name in with_roots(server, session, frames, head.last_event_seq):
            if not name.isdecimal():
                feed.write(data)
                continue
            number, mark = int(name), f"{crc32(data):08x}"
            if number == last and mark != checksum:
                return False
            if number > last:
                feed.write(data, f"{number}/{mark}")
            if not live and number >= head.last_event_seq:
                live = True
                feed.caught_up()
    return True


def follow_snapshots(server: Server, feed: "Feed") -> None:
    known: dict[str, Listed] = {}
    sent: dict[str, int] = {}
    while True:
        listing = server.sessions()[:NEWEST]
        for listed in listing:
            if listed == known.get(listed.id):
                continue
            facts = {
                "title": listed.title,
                "working_dir": listed.working_dir,
                "created_at": listed.created_at,
            }
            feed.write(msgspec.json.encode({"item_type": "session", "session_id": listed.id, **facts}))
            messages = server.read(listed.id, "snapshot", _Messages).messages or []
            for number, item in enumerate(_own_messages(messages), 1):
                if number > sent.get(listed.id, 0):
                    sent[listed.id] = number
                    item |= {"item_type": "message", "id": number, "session_id": listed.id}
                    feed.write(msgspec.json.encode(item | {"session_created_at": listed.created_at}))
        if not known:
            feed.caught_up()
        known = {listed.id: listed for listed in listing}
        if feed.stopping.wait(POLL_EVERY):
            return


def _own_messages(items: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Those that the database would hold for the session, so that their numbers stay the same."""
    calls: set[str] = set()
    for item in items:
        message = item.get("message") or {}
        if message.get("role") == "tool":
            call, output = message.get("tool_call_id", ""), message.get("content", "")
            if call not in calls:
                continue
            calls.remove(call)
            if (
                errors.call_ended("", 0, call, "shell", output, bool(message.get("is_error"))).outcome
                == "cancelled"
            ):
                continue
        elif calls and (message.get("role") != "user" or item.get("implicit")):
            continue  # a sub-session's, which a snapshot puts inside the call that ran it
        else:
            calls = {call.get("id", "") for call in message.get("tool_calls") or ()}
        yield item
