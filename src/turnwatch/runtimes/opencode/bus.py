"""Reading OpenCode's events: from a server's stream, or as the database logs them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.codes import classify_model_error
from turnwatch.core.limits import MOST_OPEN
from turnwatch.runtimes.api import Decoder, Format, LiveOutput
from turnwatch.runtimes.decoding import cap
from turnwatch.runtimes.opencode.conversation import Conversation
from turnwatch.runtimes.opencode.records import Error, Info, Part
from turnwatch.runtimes.opencode.requests import Permission, answers_in
from turnwatch.runtimes.opencode.skipped import is_skipped
from turnwatch.runtimes.opencode.v2 import events as v2_events
from turnwatch.runtimes.opencode.v2.conversation import Conversation as Conversation2
from turnwatch.runtimes.opencode.v2.events import WINDOW
from turnwatch.runtimes.opencode.v2.messages import SESSION, STORED, Stored, stored_events
from turnwatch.runtimes.opencode.v2.records import SessionRecord, chosen_title

MOST_SESSIONS = 200  # whose place is remembered; the one that was quiet for longest is forgotten

# Records of our own, beside OpenCode's.
MESSAGE_BEGINS = "turnwatch.message"  # a stored message, ahead of its parts
PRESENT = "turnwatch.present"  # after connecting: every busy session and open request


class Envelope(msgspec.Struct, gc=False):
    """An event of either version, with its body still undecoded."""

    type: str = ""
    id: str = ""
    properties: msgspec.Raw = msgspec.Raw(b"{}")
    payload: "Envelope | None" = None  # on /global/event
    directory: str = ""
    data: msgspec.Raw = msgspec.Raw()  # OpenCode 2 has this in place of `properties`
    created: float = 0
    location: msgspec.Raw = msgspec.Raw()


class _Status(msgspec.Struct, gc=False):
    type: str = ""
    attempt: int = 1
    message: str = ""
    next: float = 0


class _Tool(msgspec.Struct, gc=False):
    message: str = msgspec.field(name="messageID", default="")
    call: str = msgspec.field(name="callID", default="")


class Properties(msgspec.Struct, gc=False):
    """The body of a 1.x event of any type that is read."""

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
    metadata: dict[str, Any] | None = None
    questions: Any = None
    answers: Any = None
    plan: str | None = None  # our own addition to the question of `plan_exit`
    tool: _Tool | None = None
    reply: str = ""
    limit: int | None = None
    open: list[str] = []


read_envelope = msgspec.json.Decoder(Envelope).decode
read_properties = msgspec.json.Decoder(Properties).decode
_read_stored = msgspec.json.Decoder(Stored).decode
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


def is_read(envelope: Envelope) -> bool:
    if envelope.data:
        return envelope.type in v2_events.KINDS
    return envelope.type in KINDS or _present_name(envelope.type) in v2_events.KINDS


def is_unknown(envelope: Envelope) -> bool:
    """Whether an event that is not read is not known to be skipped either."""
    return not is_skipped(_present_name(envelope.type) or envelope.type)


def _present_name(kind: str) -> str:
    """Empty unless this is the early form of one of OpenCode 2's events."""
    return v2_events.present_name(kind) if ".next." in kind or ".v2." in kind else ""


class BusDecoder(Decoder):
    """Reads both versions, since one database can hold a session that began in 1.x and went on in 2."""

    sessions: dict[str, Conversation] = msgspec.field(default_factory=dict)
    sessions_2: dict[str, Conversation2] = msgspec.field(default_factory=dict)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        envelope = read_envelope(record)
        folder, envelope = envelope.directory, envelope.payload or envelope
        kind = envelope.type
        if envelope.data:
            return self._decode_2(envelope)
        if kind in KINDS:
            return self._decode_1(envelope, folder)
        if (name := _present_name(kind)) in v2_events.KINDS:
            return self._event_2(v2_events.early_event(name, envelope.properties))
        return _unread(envelope)

    def _decode_2(self, envelope: Envelope) -> Sequence[ev.Event]:
        kind, data = envelope.type, envelope.data
        if kind == STORED:
            stored = _read_stored(data)
            return stored_events(_conversation_of(self.sessions_2, stored.session, Conversation2), stored)
        if kind in v2_events.KINDS:
            return self._event_2(
                v2_events.Event(
                    kind, envelope.id, envelope.created, v2_events.read_data(data), envelope.location
                )
            )
        if kind == SESSION:
            info = msgspec.json.decode(data, type=SessionRecord).info()
            if info.cwd:
                _conversation_of(self.sessions_2, info.session, Conversation2).folder = info.cwd
            return (info,)
        if kind == PRESENT:
            still_open = read_properties(data).open
            return [
                event
                for conversation in self.sessions_2.values()
                for event in conversation.catch_up(still_open)
            ]
        return _unread(envelope)

    def _event_2(self, event: v2_events.Event) -> Sequence[ev.Event]:
        if not event.session.startswith("ses"):  # a form may belong to no session
            return ()
        return v2_events.stream_events(_conversation_of(self.sessions_2, event.session, Conversation2), event)

    def _decode_1(self, envelope: Envelope, folder: str) -> Sequence[ev.Event]:
        kind = envelope.type
        properties = read_properties(envelope.properties)
        if kind == PRESENT:
            return [
                event
                for conversation in self.sessions.values()
                for event in _catch_up(conversation, properties.open)
            ]
        info, part = properties.info, properties.part
        own = (info.session or info.id) if info else part.session if part else ""
        if not (session := properties.session or own):
            return ()
        conversation = _conversation_of(self.sessions, session, Conversation)
        if part:
            time = properties.time / 1000
            conversation.heard = max(conversation.heard, time)
            return conversation.part(part, time)
        if info and kind in _MESSAGES:
            conversation.heard = max(conversation.heard, (info.time.completed or info.time.created) / 1000)
            return conversation.message(info, begins=kind == MESSAGE_BEGINS)
        if info and kind in _SESSIONS:
            conversation.created, conversation.folder = info.time.created, info.directory
            title, parent = chosen_title(info.title), info.parent or ""
            time = conversation.heard or info.time.created / 1000
            return (
                ev.SessionInfo(session, time, title, info.directory, parent=parent, version=info.version),
            )
        conversation.folder = folder or conversation.folder
        return _live_events(kind, envelope.id, properties, conversation)


AnyConversation = TypeVar("AnyConversation", Conversation, Conversation2)


def _conversation_of(
    sessions: dict[str, AnyConversation], session: str, new: Callable[[str], AnyConversation]
) -> AnyConversation:
    conversation = sessions[session] = sessions.pop(session) if session in sessions else new(session)
    if len(sessions) > MOST_SESSIONS:
        quiet = (key for key, other in sessions.items() if not other.running and other is not conversation)
        del sessions[next(quiet, next(iter(sessions)))]
    return conversation


def _unread(envelope: Envelope) -> Sequence[ev.Event]:
    return (ev.UnknownRecord(kind=envelope.type),) if is_unknown(envelope) else ()


def _live_events(
    kind: str, event_id: str, properties: Properties, conversation: Conversation
) -> list[ev.Event]:
    """Decodes the events that only a stream has. None of them carries a time."""
    session = conversation.id
    if kind == "message.part.delta":
        return [ev.Progress(session)]
    if kind == "session.status" and properties.status:
        return _status(properties.status, conversation)
    if kind == "session.error":
        return conversation.announce(properties.error or Error(), event_id, 0)
    if kind == "session.deleted":
        return [ev.SessionEnded(session)]
    if kind == WINDOW:
        return [ev.Usage(session, conversation.heard, context_limit=properties.limit)]
    if kind in _ASKED:
        conversation.requests.append(properties.id)
        cap(conversation.requests, MOST_OPEN)
        return _asked(kind, properties, conversation)
    if kind in _ANSWERED:
        conversation.requests = [
            request for request in conversation.requests if request != properties.request
        ]
        if kind != "permission.replied":
            return [ev.RequestClosed(session, 0, properties.request, answers=answers_in(properties.answers))]
        return [
            ev.RequestClosed(
                session, 0, properties.request, "denied" if properties.reply == "reject" else "approved"
            )
        ]
    return []


def _asked(kind: str, asked: Properties, conversation: Conversation) -> list[ev.Event]:
    tool = asked.tool or _Tool()
    if kind == "question.asked":
        return conversation.question_asked(asked.id, asked.questions, asked.plan, tool.message, tool.call)
    facts = asked.metadata or {}
    permission = Permission(asked.id, asked.permission, asked.patterns, facts, folder=conversation.folder)
    return conversation.permission_asked(permission, tool.message, tool.call)


def _status(status: _Status, conversation: Conversation) -> list[ev.Event]:
    # A server that is asked to abort another process's session calls it idle, though it never ran it.
    was_busy, conversation.busy = conversation.busy, status.type != "idle"
    if status.type == "idle":
        return conversation.end_turn(conversation.outcome, 0) if was_busy and conversation.running else []
    events: list[ev.Event] = []
    if not conversation.running and conversation.step:
        events += conversation.resume(0)
    elif not conversation.running and not conversation.latest:
        events.append(conversation.open_turn("", 0))
    step = conversation.step
    if status.type == "retry" and not (step and step.attempt == status.attempt):
        code = classify_model_error(None, text=status.message).code
        events.append(
            ev.Failure(
                conversation.id,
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


def _catch_up(conversation: Conversation, still_open: Sequence[str]) -> list[ev.Event]:
    """Closes what ended while nobody listened, at its last known moment, so that the database prevails."""
    closed = [request for request in conversation.requests if request not in still_open]
    conversation.requests = [request for request in conversation.requests if request in still_open]
    events: list[ev.Event] = [
        ev.RequestClosed(conversation.id, conversation.heard, request) for request in closed
    ]
    if conversation.busy and conversation.id not in still_open:
        conversation.busy = False
        if conversation.running:
            events += conversation.end_turn("cancelled", conversation.heard, tentative=True)
    return events


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    events = (record["payload"] if isinstance(record.get("payload"), dict) else record for record in records)
    return any(
        isinstance(kind := event.get("type"), str)
        and (
            ("properties" in event and (kind in KINDS or kind == "server.connected" or ".next." in kind))
            or (kind in v2_events.KINDS and "created" in event and "data" in event)
            or (kind == "server.connected" and "data" in event)
        )
        for event in events
    )


_IN_PART = ("properties", "part", "state", "metadata", "output")
_OUTPUT = LiveOutput((_IN_PART, ("payload", *_IN_PART)), cumulative=True)
EVENTS = Format(
    "opencode/events", version=3, decoder=BusDecoder, role="stream", recognise=_recognise, live_output=_OUTPUT
)
DATABASE = Format(
    "opencode/database",
    version=2,
    decoder=BusDecoder,
    role="record",
    blind=("retries", "approvals"),
    live_output=_OUTPUT,
)
