"""Reading OpenCode's events: from a server's stream, or as the database logs them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.codes import classify_model_error
from turnwatch.core.fold import MOST_OPEN
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.opencode.conversation import Conversation
from turnwatch.runtimes.opencode.records import Error, Info, Part

MOST_SESSIONS = 200  # whose place is remembered; the one that was quiet for longest is forgotten

# Records of our own, beside OpenCode's.
MESSAGE_BEGINS = "turnwatch.message"  # a stored message, ahead of its parts
PRESENT = "turnwatch.present"  # after connecting: every busy session and open request
WINDOW = "turnwatch.window"  # the size of a session's context window


class Envelope(msgspec.Struct, gc=False):
    type: str = ""
    id: str = ""
    properties: msgspec.Raw = msgspec.Raw(b"{}")
    payload: "Envelope | None" = None  # on /global/event
    directory: str = ""


class _Status(msgspec.Struct, gc=False):
    type: str = ""
    attempt: int = 1
    message: str = ""
    next: float = 0


class _Asked(msgspec.Struct, gc=False):
    question: str = ""


class _Tool(msgspec.Struct, gc=False):
    call: str = msgspec.field(name="callID", default="")


class Properties(msgspec.Struct, gc=False):
    session: str = msgspec.field(name="sessionID", default="")
    info: Info | None = None
    part: Part | None = None
    time: float = 0
    status: _Status | None = None
    error: Error | None = None
    id: str = ""
    request: str = msgspec.field(name="requestID", default="")
    permission: str = ""
    patterns: list[str] = []
    questions: list[_Asked] = []
    tool: _Tool | None = None
    reply: str = ""
    limit: int | None = None
    open: list[str] = []


read_envelope = msgspec.json.Decoder(Envelope).decode
read_properties = msgspec.json.Decoder(Properties).decode
_SESSIONS = ("session.created", "session.updated")
_MESSAGES = ("message.updated", MESSAGE_BEGINS)
_ASKED = ("permission.asked", "question.asked")
_ANSWERED = ("permission.replied", "question.replied", "question.rejected")
KINDS = frozenset((*_SESSIONS, *_MESSAGES, *_ASKED, *_ANSWERED, PRESENT, WINDOW)) | {
    "message.part.updated",
    "message.part.delta",
    "session.status",
    "session.error",
    "session.deleted",
}


def record(kind: str, properties: object) -> bytes:
    return msgspec.json.encode({"type": kind, "properties": properties})


class BusDecoder(Decoder):
    sessions: dict[str, Conversation] = msgspec.field(default_factory=dict)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        envelope = read_envelope(record)
        envelope = envelope.payload or envelope
        kind = envelope.type
        if kind not in KINDS:
            return ()
        said = read_properties(envelope.properties)
        if kind == PRESENT:
            return [event for known in self.sessions.values() for event in _catch_up(known, said.open)]
        info, part = said.info, said.part
        own = (info.session or info.id) if info else part.session if part else ""
        if not (session := said.session or own):
            return ()
        known = self._conversation(session)
        if part:
            time = said.time / 1000
            known.heard = max(known.heard, time)
            return known.part(part, time)
        if info and kind in _MESSAGES:
            known.heard = max(known.heard, (info.time.completed or info.time.created) / 1000)
            return known.message(info, begins=kind == MESSAGE_BEGINS)
        if info and kind in _SESSIONS:
            known.created = info.time.created
            title = "" if info.title.startswith("New session - ") else info.title
            time = known.heard or info.time.created / 1000
            return (ev.SessionInfo(session, time, title, info.directory, parent=info.parent or ""),)
        return _live_events(kind, envelope.id, said, known)

    def _conversation(self, session: str) -> Conversation:
        known = self.sessions.pop(session) if session in self.sessions else Conversation(session)
        self.sessions[session] = known
        if len(self.sessions) > MOST_SESSIONS:
            quiet = (key for key, other in self.sessions.items() if not other.running and other is not known)
            del self.sessions[next(quiet, next(iter(self.sessions)))]
        return known


def _live_events(kind: str, event_id: str, said: Properties, known: Conversation) -> list[ev.Event]:
    """What only a stream shows. None of it has a time."""
    session = known.id
    if kind == "message.part.delta":
        return [ev.Progress(session)]
    if kind == "session.status" and said.status:
        return _status(said.status, known)
    if kind == "session.error":
        return known.announce(said.error or Error(), event_id, 0)
    if kind == "session.deleted":
        return [ev.SessionEnded(session)]
    if kind == WINDOW:
        return [ev.Usage(session, known.heard, context_limit=said.limit)]
    if kind in _ASKED:
        known.requests = [*known.requests[1 - MOST_OPEN :], said.id]
        call = known.step.calls.get(said.tool.call, "") if known.step and said.tool else ""
        if kind == "question.asked":
            text = " ".join(asked.question for asked in said.questions)
            return [ev.RequestOpened(session, 0, said.id, text, "question", call)]
        return [
            ev.RequestOpened(session, 0, said.id, f"{said.permission} {'; '.join(said.patterns)}", call=call)
        ]
    if kind in _ANSWERED:
        known.requests = [request for request in known.requests if request != said.request]
        if kind != "permission.replied":
            return [ev.RequestClosed(session, 0, said.request)]
        return [
            ev.RequestClosed(session, 0, said.request, "denied" if said.reply == "reject" else "approved")
        ]
    return []


def _status(status: _Status, known: Conversation) -> list[ev.Event]:
    # A server that is asked to abort another process's session calls it idle, though it never ran it.
    was_busy, known.busy = known.busy, status.type != "idle"
    if status.type == "idle":
        return known.end_turn(known.outcome, 0) if was_busy and known.running else []
    events: list[ev.Event] = []
    if not known.running and known.step:
        events += known.resume(0)
    elif not known.running and not known.latest:
        events.append(known.open_turn("", 0))
    step = known.step
    if status.type == "retry" and not (step and step.attempt == status.attempt):
        code = classify_model_error(None, text=status.message).code
        events.append(
            ev.Failure(
                known.id,
                code="llm.provider" if code == "unknown" else code,  # nothing else is retried
                message=status.message,
                key=f"{step.id}/{status.attempt}" if step else "",
                inferred=True,
                attempt=status.attempt,
                retry_at=status.next / 1000,
                extra=True,
            )
        )
        if step:
            step.attempt = status.attempt
    return events


def _catch_up(known: Conversation, still_open: Sequence[str]) -> list[ev.Event]:
    """Closes what ended while nobody listened, at its last known moment, so that the database prevails."""
    closed = [request for request in known.requests if request not in still_open]
    known.requests = [request for request in known.requests if request in still_open]
    events: list[ev.Event] = [ev.RequestClosed(known.id, known.heard, request) for request in closed]
    if known.busy and known.id not in still_open:
        known.busy = False
        if known.running:
            events += known.end_turn("cancelled", known.heard, tentative=True)
    return events


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    events = (record["payload"] if isinstance(record.get("payload"), dict) else record for record in records)
    return any(
        "properties" in event
        and isinstance(kind := event.get("type"), str)
        and (kind in KINDS or kind == "server.connected")
        for event in events
    )


EVENTS = Format("opencode/events", version=1, decoder=BusDecoder, role="stream", recognise=_recognise)
DATABASE = Format(
    "opencode/database", version=1, decoder=BusDecoder, role="record", blind=("retries", "approvals")
)
