"""Reading OpenCode 2's events, which are increments. 1.x sends an early form of them as `session.next.*`."""

from collections.abc import Callable
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.decoding import parse_time
from turnwatch.runtimes.opencode.requests import Permission, approval
from turnwatch.runtimes.opencode.steps import Tokens
from turnwatch.runtimes.opencode.v2.conversation import Call, Conversation, Step
from turnwatch.runtimes.opencode.v2.forms import Form
from turnwatch.runtimes.opencode.v2.records import (
    Error,
    Location,
    Model,
    Output,
    Retry,
    ToolFacts,
    call_key,
    chosen_title,
)

WINDOW = "turnwatch.window"  # a record of our own: the size of a session's context window
DELTAS = frozenset(f"session.{what}.delta" for what in ("text", "reasoning", "tool.input", "compaction"))


class _Payload(msgspec.Struct, gc=False):
    text: str = ""
    description: str | None = None
    metadata: ToolFacts | None = None


class _Item(msgspec.Struct, gc=False):
    type: str = ""
    payload: _Payload | None = None


class _Source(msgspec.Struct, gc=False):
    message: str = msgspec.field(name="messageID", default="")
    id: str = ""
    early_id: str = msgspec.field(name="callID", default="")


class Data(msgspec.Struct, gc=False):
    """The `data` of an event of any type that is read."""

    session: str = msgspec.field(name="sessionID", default="")
    parent: str | None = msgspec.field(name="parentID", default=None)
    title: str | None = None
    version: str = ""
    location: Location | None = None
    input_id: str | None = msgspec.field(name="inputID", default=None)
    inbox_id: str = msgspec.field(name="inboxID", default="")
    item: _Item | None = None
    step: str = msgspec.field(name="assistantMessageID", default="")
    started: float = 0
    model: Model | None = None
    finish: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    error: Error | None = None
    text: str = ""
    description: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    content: list[Output] | None = None
    metadata: msgspec.Raw = msgspec.Raw(b"null")  # a call's `ToolFacts`, or anything in a request
    message: Any = None  # why a request is made
    attempt: int = 2
    at: float = 0
    reason: str = ""
    action: str = ""
    resources: list[str] = []
    source: _Source | None = None
    request: str = msgspec.field(name="requestID", default="")
    reply: str = ""
    form: Form | None = None
    answer: dict[str, Any] | None = None
    limit: int | None = None
    early: bool = False  # it came from 1.x

    @property
    def facts(self) -> ToolFacts | None:
        return _read_facts(self.metadata)


class _EarlyData(Data, gc=False):
    timestamp: float | str = 0  # a number in the database, and text on the stream
    message_id: str = msgspec.field(name="messageID", default="")
    prompt: _Payload | None = None
    call: str = msgspec.field(name="callID", default="")
    structured: msgspec.Raw = msgspec.Raw(b"null")


read_data = msgspec.json.Decoder(Data).decode
_read_facts = msgspec.json.Decoder(ToolFacts | None).decode
Events = list[ev.Event]


class Event(msgspec.Struct, gc=False):
    """One event of the stream."""

    type: str
    id: str
    created: float
    data: Data
    location: msgspec.Raw = msgspec.Raw()

    @property
    def session(self) -> str:
        return self.data.form.session if self.data.form else self.data.session

    @property
    def time(self) -> float:
        return self.created / 1000

    @property
    def message(self) -> str:
        """The id of the message that this event stores."""
        return self.id.replace("evt_", "msg_", 1)


def present_name(early: str) -> str:
    """OpenCode 2's name for an event of 1.x."""
    renamed = {
        "session.next.prompt.admitted": "session.inbox.enqueued",
        "session.next.prompted": "session.inbox.delivered",
        "session.next.retried": "session.retry.scheduled",
        "session.next.agent.switched": "session.agent.selected",
        "session.next.model.switched": "session.model.selected",
        "session.next.context.updated": "session.instructions.updated",
    }
    return renamed.get(early) or early.replace(".next.", ".").replace(".v2.", ".")


def early_event(kind: str, properties: msgspec.Raw) -> Event:
    data = msgspec.json.decode(properties, type=_EarlyData)
    data.early, data.inbox_id, data.item = True, data.message_id, _Item("user", data.prompt)
    data.id = data.call or data.id
    if kind != "permission.asked":
        data.metadata = data.structured
    if kind == "session.retry.scheduled":
        data.attempt += 1
    stamp = data.timestamp
    return Event(
        kind, data.message_id, round(parse_time(stamp) * 1000) if isinstance(stamp, str) else stamp, data
    )


def stream_events(conversation: Conversation, event: Event) -> Events:
    conversation.heard = max(conversation.heard, event.time)
    conversation.busy |= event.type in _SIGNS_OF_WORK
    if on_step := _ON_STEP.get(event.type):
        joined: Events = []
        if "assistant" not in conversation.latest and conversation.is_new("assistant", 0, event.data.step):
            joined = conversation.begin_step(event.data.step, "", event.time)  # its start was missed
        step = conversation.step
        return joined + on_step(conversation, step, event) if step and step.id == event.data.step else []
    return _ON_SESSION[event.type](conversation, event)


def _described(conversation: Conversation, event: Event) -> Events:
    data = event.data
    folder = data.location.directory if data.location else ""
    conversation.folder = folder or conversation.folder
    parent = data.parent if event.type == "session.created" else None  # a fork is no sub-agent
    title = chosen_title(data.title)
    return [
        ev.SessionInfo(conversation.id, event.time, title, folder, parent=parent or "", version=data.version)
    ]


def _enqueued(conversation: Conversation, event: Event) -> Events:
    item, key = event.data.item, event.data.inbox_id
    if item is None or item.payload is None:
        return []
    said = item.payload
    if item.type == "synthetic":
        return conversation.own_message(key, said.text, said.description, said.metadata, event.time)
    return conversation.enqueued(key, said.text, event.time) if item.type == "user" else []


def _delivered(conversation: Conversation, event: Event) -> Events:
    key = event.data.inbox_id
    if key not in conversation.inbox or not conversation.is_new("user", event.created, key):
        return []
    text, steers = conversation.inbox[key]
    return conversation.said(key, text, event.time, steers)


def _synthetic(conversation: Conversation, event: Event) -> Events:
    data = event.data
    return conversation.own_message(event.message, data.text, data.description, data.facts, event.time)


def _run_ended(conversation: Conversation, event: Event) -> Events:
    # A service that stops leaves its turns open, and the next one goes on with them.
    if event.data.reason == "shutdown" or not conversation.is_new("idle", event.created, event.message):
        return []
    return conversation.run_ended(event.message, event.type.rpartition(".")[2], event.data.error, event.time)


def _step_started(conversation: Conversation, event: Event) -> Events:
    data = event.data
    began = data.started or event.created
    if not conversation.is_new("assistant", began, data.step) or (
        conversation.step and conversation.step.id == data.step
    ):
        return []
    return conversation.begin_step(data.step, data.model.id if data.model else "", began / 1000)


def _step_ended(conversation: Conversation, step: Step, event: Event) -> Events:
    data = event.data
    usage = conversation.usage(data.tokens, data.cost, event.time, in_context=True)
    return usage + conversation.end_step(step, data.finish, data.error, event.time, marks_ends=not data.early)


def _retry(conversation: Conversation, event: Event) -> Events:
    data = event.data
    step = data.step or (conversation.step.id if conversation.step else "")
    return conversation.retry(step, Retry(data.attempt, data.at, data.error or Error()), event.time)


def _call_progress(conversation: Conversation, step: Step, event: Event) -> Events:
    child = conversation.child_named(step, event.data.id, event.data.facts, event.time)
    return [*child, ev.Progress(conversation.id, event.time, call_key(step.id, event.data.id))]


def _call_ended(conversation: Conversation, step: Step, event: Event) -> Events:
    data = event.data
    return conversation.call_ended(step, data.id, data.content, data.facts, data.error, event.time)


def _compaction_started(conversation: Conversation, event: Event) -> Events:
    key = event.data.input_id or event.message
    if not conversation.is_new("compaction", event.created, key) or conversation.compaction == key:
        return []
    return conversation.begin_compaction(key, event.data.reason, event.time)


def _compaction_ended(conversation: Conversation, event: Event) -> Events:
    data = event.data
    _, latest = conversation.latest.get("compaction", (0, ""))
    if not conversation.compaction and latest and data.input_id in (None, latest):
        return []  # its stored message has told already
    usage = conversation.usage(data.tokens, data.cost, event.time, in_context=False)
    conversation.compaction = conversation.compaction or data.input_id or event.message
    return usage + conversation.end_compaction(data.error, event.time)


def _permission_asked(conversation: Conversation, event: Event) -> Events:
    data, source = event.data, event.data.source or _Source()
    name, step = source.id or source.early_id, conversation.step
    call = (step.calls.get(name) if step and step.id == source.message else None) or Call()
    if event.location:
        conversation.folder = msgspec.json.decode(event.location, type=Location).directory
    facts = msgspec.json.decode(data.metadata, type=dict[str, Any] | None) or {}
    asked = Permission(
        data.id, data.action, data.resources, facts, str(data.message or ""), conversation.folder
    )
    key = call_key(source.message, name) if name else ""
    request = approval(conversation.id, event.time, asked, key, call.tool, call.arguments)
    return conversation.asked(msgspec.structs.replace(request, call_key=name))


def _permission_replied(conversation: Conversation, event: Event) -> Events:
    answer: ev.Answer = "denied" if event.data.reply == "reject" else "approved"
    return conversation.answered(event.data.request, answer, event.time)


def _form_created(conversation: Conversation, event: Event) -> Events:
    return conversation.form_created(event.data.form or Form(), event.time)


def _form_closed(conversation: Conversation, event: Event) -> Events:
    return conversation.answered(event.data.id, "", event.time, event.data.answer)


_ON_STEP: dict[str, Callable[[Conversation, Step, Event], Events]] = {
    "session.step.ended": _step_ended,
    "session.step.failed": _step_ended,
    "session.text.ended": lambda conversation, step, e: conversation.reply(step, e.data.text, e.time),
    "session.tool.input.started": lambda conversation, step, e: conversation.call_named(
        step, e.data.id, e.data.name, e.time
    ),
    "session.tool.called": lambda conversation, step, e: conversation.call_running(
        step, e.data.id, "", e.data.input, e.time
    ),
    "session.tool.progress": _call_progress,
    "session.tool.success": _call_ended,
    "session.tool.failed": _call_ended,
}
_ON_SESSION: dict[str, Callable[[Conversation, Event], Events]] = {
    "session.created": _described,
    "session.forked": _described,
    "session.renamed": _described,
    "session.moved": _described,
    "session.deleted": lambda conversation, e: [ev.SessionEnded(conversation.id, e.time)],
    "session.inbox.enqueued": _enqueued,
    "session.inbox.delivered": _delivered,
    "session.inbox.cancelled": lambda conversation, e: conversation.withdrawn(e.data.inbox_id, e.time),
    "session.synthetic": _synthetic,
    "session.execution.succeeded": _run_ended,
    "session.execution.failed": _run_ended,
    "session.execution.interrupted": _run_ended,
    "session.step.started": _step_started,
    "session.retry.scheduled": _retry,
    "session.compaction.started": _compaction_started,
    "session.compaction.ended": _compaction_ended,
    "session.compaction.failed": _compaction_ended,
    "permission.asked": _permission_asked,
    "permission.replied": _permission_replied,
    "form.created": _form_created,
    "form.replied": _form_closed,
    "form.cancelled": _form_closed,
    WINDOW: lambda conversation, e: [
        ev.Usage(conversation.id, conversation.heard, context_limit=e.data.limit)
    ],
    **dict.fromkeys(DELTAS, lambda conversation, e: [ev.Progress(conversation.id, e.time)]),
}
_SIGNS_OF_WORK = ("session.inbox.delivered", "session.step.started", "session.compaction.started")
KINDS = frozenset((*_ON_STEP, *_ON_SESSION))
