"""Decoding the session database. It keeps messages, not turns, so where one begins and ends is inferred."""

import re
from collections.abc import Sequence

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.decoding import cap, parse_time, record_decoder, unknown_unless, unread_kind
from turnwatch.runtimes.docker_agent import errors
from turnwatch.runtimes.docker_agent.session_state import MOST_CALLS, call_started
from turnwatch.runtimes.docker_agent.wire import ToolCall

MOST_SESSIONS = 128
_TASK = re.compile(r"<task>\s(.*)\s</task>", re.DOTALL)
Events = list[ev.Event]


class _Tokens(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cached_write_tokens: int = 0


class _Message(msgspec.Struct):
    """A chat message, or an error."""

    role: str = ""
    content: str = ""
    created_at: object = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str = ""
    is_error: bool = False
    usage: _Tokens | None = None
    model: str = ""
    cost: float | None = None
    finish_reason: str | None = None
    message: str = ""
    code: str = ""


class _Item(msgspec.Struct):
    item_type: str
    session_id: str
    id: int = 0
    agent_name: str = ""
    implicit: bool | int = False
    subsession_id: str = ""
    session_created_at: object = None
    message: _Message | None = None
    # Of a session's own record
    title: str = ""
    working_dir: str = ""
    parent_id: str = ""
    created_at: object = None


class _Kind(msgspec.Struct):
    item_type: str


class _StoredSession(msgspec.Struct, omit_defaults=True):
    """What the items read so far say of one session."""

    running: bool = False
    child: bool = False
    copying: bool = False  # a fork begins with its origin's items
    item: int = 0  # the latest whole one
    time: float = 0.0
    last: str = ""  # the role or type of the latest item
    calls: dict[str, str] = {}  # open ones, with their tool
    unanswered: list[str] = []  # sub-sessions that stopped with no answer; the call's result says why


_KINDS = ("session", "message", "error", "summary", "subsession")
_SKIPPED = ("auxiliary_usage",)  # of a side question, which is no part of a turn
_decode_item = record_decoder(
    msgspec.json.Decoder(_Item).decode,
    lambda outline: unread_kind(outline.item_type, _KINDS, _SKIPPED),
    _Kind,
)


class StoreDecoder(Decoder):
    """Decodes the items of the session database, or of a server's snapshots."""

    sessions: dict[str, _StoredSession] = msgspec.field(default_factory=dict)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        item = _decode_item(record)
        if not isinstance(item, _Item):
            return item
        if item.item_type not in _KINDS:
            return unknown_unless(item.item_type, _SKIPPED)
        session = item.session_id
        state = self.sessions[session] = self.sessions.pop(session, _StoredSession())
        cap(self.sessions, MOST_SESSIONS)
        if item.item_type == "session":
            state.child = bool(item.parent_id)
            title = "" if state.child else item.title  # all of them are "Transferred task"
            return [
                ev.SessionInfo(
                    session, parse_time(item.created_at), title, item.working_dir, "", item.parent_id
                )
            ]
        message = item.message or _Message()
        time = parse_time(message.created_at)
        if item.id <= state.item:
            return ()  # snapshots are sent from the start on each connection
        if time:
            state.item = item.id
            state.copying = not state.last and time < parse_time(item.session_created_at)
        if state.copying:
            return ()
        events = self._events(item, message, state, time)
        state.time, state.last = time or state.time, message.role or item.item_type
        return events

    def _events(self, item: _Item, message: _Message, state: _StoredSession, time: float) -> Events:
        if item.item_type == "subsession":
            return self._child_finished(item.subsession_id, state)
        if item.item_type == "summary":
            return [ev.CompactionEnded(item.session_id, 0.0 if state.running else state.time, undated=True)]
        if item.item_type == "error":
            return _error(item, message, state, _end_of_second(time))
        if message.role == "system" and state.child and (task := _TASK.search(message.content)):
            return [*_start(item, state, time), ev.Prompt(item.session_id, time, task[1])]
        if message.role == "user" and not item.implicit:
            return _user(item, message, state, time)
        if message.role == "assistant":
            return _assistant(item, message, state, time)
        return _tool_result(item, message, state, time) if message.role == "tool" else []

    def _child_finished(self, child: str, parent: _StoredSession) -> Events:
        state = self.sessions.pop(child, None)
        if state is None:
            return []
        if state.running:
            parent.unanswered.append(child)
            cap(parent.unanswered, MOST_CALLS)
        return [ev.SessionEnded(child, state.time)]


def _end_of_second(time: float) -> float:
    """Times are cut to whole seconds, and an error must not come before its causes in the stream."""
    return time + 0.999 if time else 0.0


def _start(item: _Item, state: _StoredSession, time: float) -> Events:
    if state.running:
        return []
    state.running = True
    return [ev.TurnStarted(item.session_id, time, f"item-{item.id}")]


def _end(item: _Item, state: _StoredSession, time: float, outcome: ev.TurnOutcome) -> Events:
    events: Events = [ev.TurnEnded(child, time, outcome) for child in state.unanswered]
    state.running, state.calls, state.unanswered = False, {}, []
    return [*events, ev.TurnEnded(item.session_id, time, outcome)]


def _user(item: _Item, message: _Message, state: _StoredSession, time: float) -> Events:
    # A steer is taken from its queue the moment a step is over. Times are whole seconds.
    waited = time - state.time
    at_once = {"tool": waited <= 1, "user": waited == 0, "summary": True}.get(state.last, False)
    if state.running and at_once and not state.calls:
        return [ev.Steer(item.session_id, time, message.content)]
    # A cancel stores nothing, not even its calls' results. Only the next prompt shows it.
    events = _end(item, state, state.time, "cancelled") if state.running else []
    return [*events, *_start(item, state, time), ev.Prompt(item.session_id, time, message.content)]


def _assistant(item: _Item, message: _Message, state: _StoredSession, time: float) -> Events:
    session = item.session_id
    events = _start(item, state, time)
    if not (time or message.usage or message.tool_calls):
        return [*events, ev.Progress(session)]  # still being written
    events.append(ev.SessionInfo(session, time, item.agent_name if state.child else "", model=message.model))
    if not (message.usage or message.model or message.tool_calls):
        if limit := errors.limit_in(session, _end_of_second(time), message.content):
            return [*events, limit, *_end(item, state, limit.time, "failed")]
    if message.content.strip():
        events.append(ev.Reply(session, time, message.content))
    if used := message.usage:
        sent = used.input_tokens + used.cached_input_tokens + used.cached_write_tokens
        events.append(
            ev.Usage(session, time, sent + used.output_tokens, None, sent, used.output_tokens, message.cost)
        )
    cut_off = errors.bad_finish(session, time, message.finish_reason, fatal=not message.tool_calls)
    events += cut_off
    if not message.tool_calls:
        return [*events, *_end(item, state, time, "failed" if cut_off else "completed")]
    state.calls = {call.id: call.function.name for call in message.tool_calls[:MOST_CALLS]}
    return [*events, *(call_started(session, time, call) for call in message.tool_calls)]


def _tool_result(item: _Item, message: _Message, state: _StoredSession, time: float) -> Events:
    call, output = message.tool_call_id, message.content
    tool = state.calls.pop(call, "")
    events: Events = []
    if state.unanswered and tool == "transfer_task":
        # A sub-session's own error is not stored.
        child = state.unanswered.pop(0)
        outcome: ev.TurnOutcome = "completed"
        if message.is_error:
            outcome = "cancelled" if errors.is_cancel(output) else "failed"
        if outcome == "failed":
            events.append(errors.failure(child, time, "", output.removeprefix(errors.CALL_ERROR), fatal=True))
        events += [ev.TurnEnded(child, time, outcome), ev.SessionEnded(child, time)]
    return [*events, errors.call_ended(item.session_id, time, call, tool, output, message.is_error)]


def _error(item: _Item, error: _Message, state: _StoredSession, time: float) -> Events:
    session = item.session_id
    if errors.is_compaction_error(error.code, error.message):
        return [
            errors.compaction_failure(session, time, error.message),
            ev.CompactionEnded(session, time, "failed"),
        ]
    if errors.is_cancel(error.message):
        return _end(item, state, time, "cancelled") if state.running else []
    failure = errors.failure(session, time, error.code, error.message, fatal=True)
    return [*_start(item, state, time), failure, *_end(item, state, time, "failed")]


DATABASE = Format(
    "docker-agent/database",
    version=3,
    decoder=StoreDecoder,
    role="record",
    blind=("retries", "approvals", "cancels", "compaction starts", "manual compactions"),
)
# The same items, from a server's snapshots.
SNAPSHOTS = Format(
    "docker-agent/snapshots",
    version=3,
    decoder=StoreDecoder,
    role="stream",
    blind=("errors", "retries", "approvals", "cancels", "compactions", "sub-agents"),
)
