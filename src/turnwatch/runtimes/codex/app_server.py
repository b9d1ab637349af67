"""Messages from Codex's app-server, live or saved. One connection tells of many threads."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.codex.errors import Error
from turnwatch.runtimes.codex.items import plain_command
from turnwatch.runtimes.codex.messages import (
    APPROVALS,
    LOADED,
    Message,
    Params,
    Snapshot,
    ThreadStatus,
    decode_message,
)
from turnwatch.runtimes.codex.threads import Followed
from turnwatch.runtimes.codex.unknown import has_unknown_item, skipping_unknown

MOST_THREADS = 512
MOST_CLOSED = 256
_QUESTIONS = (
    "item/tool/requestUserInput",
    "item/permissions/requestApproval",
    "mcpServer/elicitation/request",
)
_MODEL_DELTAS = (
    "item/agentMessage/delta",
    "item/plan/delta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
)
_CALL_DELTAS = (
    "item/commandExecution/outputDelta",
    "item/fileChange/outputDelta",
    "item/mcpToolCall/progress",
)
# Every client is sent these, for every thread. They are not enough to make a session of.
_BROADCASTS = ("thread/status/changed", "thread/name/updated", "thread/closed", "warning")

Events = Sequence[ev.Event]


class AppServerDecoder(Decoder):
    threads: dict[str, Followed] = msgspec.field(default_factory=dict)
    internal: list[str] = msgspec.field(default_factory=list)
    # Thread -> its last turn. If it is resumed, a snapshot tells all its turns again.
    closed: dict[str, str] = msgspec.field(default_factory=dict)

    def decode(self, record: bytes) -> Events:
        message = _decode_known(record)
        if message is None:
            return ()
        method, params = message.method, message.params
        if method is None:
            return self._snapshot(bytes(message.result))
        if params is None:
            return ()
        if method == LOADED:
            # These ended while nobody listened, so at their last known moment.
            gone = [thread for thread in self.threads if thread not in params.loaded]
            return [ev.SessionEnded(thread, self._forget(thread).heard) for thread in gone]
        if params.thread and params.thread.is_internal:
            self.internal = [*self.internal[-63:], params.thread.id]
        handle, thread = _HANDLERS.get(method), params.thread_id
        if handle is None or not thread or thread in self.internal:
            return ()
        if method in _BROADCASTS and thread not in self.threads:
            return ()
        time = max(message.emitted_at_ms or 0, 0) / 1000
        events = handle(self._follow(thread, time), message, params, time)
        if method == "thread/closed":
            self._forget(thread)
        return events

    def _follow(self, thread: str, time: float) -> Followed:
        if thread not in self.threads:
            self.threads[thread] = Followed(thread, self.closed.pop(thread, ""))
            if len(self.threads) > MOST_THREADS:
                del self.threads[next(iter(self.threads))]
        followed = self.threads[thread]
        followed.heard = max(followed.heard, time)
        return followed

    def _forget(self, thread: str) -> Followed:
        followed = self.threads.pop(thread)
        self.closed[thread] = followed.turn
        if len(self.closed) > MOST_CLOSED:
            del self.closed[next(iter(self.closed))]
        return followed

    def _snapshot(self, result: bytes) -> Events:
        if not result.startswith(b"{"):
            return ()
        snapshot = msgspec.json.decode(result, type=Snapshot, strict=False)
        thread = snapshot.thread
        if thread is None or not thread.id or thread.is_internal:
            return ()
        time = max(thread.updated_at or 0, 0)
        followed = self._follow(thread.id, time)
        facts = (thread.name, thread.cwd, thread.model, thread.parent_thread_id)
        title, cwd, model, parent = (fact or "" for fact in facts)
        events: list[ev.Event] = [ev.SessionInfo(thread.id, time, title, cwd, model, parent)]
        for turn in followed.unseen(snapshot.turns):
            events += followed.catch_up(turn)
        return [*events, *followed.status(thread.status, time)]


def _turn_started(thread: Followed, message: Message, params: Params, time: float) -> Events:
    return thread.enter(params.turn.id, time) if params.turn else ()


def _turn_completed(thread: Followed, message: Message, params: Params, time: float) -> Events:
    return thread.end_turn(params.turn, time) if params.turn else ()


def _item(thread: Followed, message: Message, params: Params, time: float) -> Events:
    if params.item is None:
        return ()
    if message.method == "item/started":
        return [*thread.enter(params.turn_id, time), *thread.item_started(params.item, time)]
    late = params.item.is_call and thread.is_past(params.turn_id)
    entered = [] if late else thread.enter(params.turn_id, time)
    return [*entered, *thread.item_completed(params.item, time, late)]


def _error(thread: Followed, message: Message, params: Params, time: float) -> Events:
    if not isinstance(params.error, Error) or not params.will_retry:
        return ()  # a final error comes again in turn/completed
    key = f"{params.turn_id}/{message.emitted_at_ms:.0f}" if message.emitted_at_ms else ""
    return [*thread.enter(params.turn_id, time), params.error.failure(thread.id, time, key, retried=True)]


def _usage(thread: Followed, message: Message, params: Params, time: float) -> Events:
    if params.token_usage is None:
        return ()
    last, total, window = msgspec.structs.astuple(params.token_usage)
    thread.context = None if last.input_tokens else last.total_tokens
    if total.total_tokens == window and not total.input_tokens:  # how Codex marks an overflow
        return [ev.Usage(thread.id, time, window, window)]
    return [
        ev.Usage(
            thread.id, time, last.total_tokens, window, total.input_tokens, total.output_tokens, total=True
        )
    ]


def _request(thread: Followed, message: Message, params: Params, time: float) -> Events:
    call = params.item_id or ""
    if message.method in APPROVALS:
        subject = plain_command(params.command) if params.command else thread.patches.get(call)
        opened = ev.RequestOpened(thread.id, time, str(message.id), subject or params.reason or "", call=call)
    else:
        first = params.questions[0] if isinstance(params.questions, list) and params.questions else None
        asked = first.get("question") if isinstance(first, dict) else params.message or params.reason
        opened = ev.RequestOpened(thread.id, time, str(message.id), str(asked or ""), "question", call)
    thread.requests = [*thread.requests[-63:], opened.request]
    return [*thread.enter(params.turn_id, time), opened]


def _resolved(thread: Followed, message: Message, params: Params, time: float) -> Events:
    return [ev.RequestClosed(thread.id, time, str(params.request_id))]


def _status(thread: Followed, message: Message, params: Params, time: float) -> Events:
    return thread.status(params.status, time) if isinstance(params.status, ThreadStatus) else ()


_HANDLERS: dict[str, Callable[[Followed, Message, Params, float], Events]] = {
    "turn/started": _turn_started,
    "turn/completed": _turn_completed,
    "item/started": _item,
    "item/completed": _item,
    "error": _error,
    "thread/tokenUsage/updated": _usage,
    "serverRequest/resolved": _resolved,
    "thread/status/changed": _status,
    "thread/name/updated": lambda t, _, params, time: [ev.SessionInfo(t.id, time, params.thread_name or "")],
    "thread/closed": lambda t, _, params, time: [ev.SessionEnded(t.id, time)],
    "warning": lambda t, _, params, time: [ev.Notice(t.id, time, params.message or "")],
    **dict.fromkeys((*APPROVALS, *_QUESTIONS), _request),
    **dict.fromkeys(_MODEL_DELTAS, lambda t, _, params, time: [ev.Progress(t.id, time)]),
    **dict.fromkeys(_CALL_DELTAS, lambda t, _, params, time: [ev.Progress(t.id, time, params.item_id or "")]),
}


def _is_unknown(record: dict[str, Any]) -> bool:
    method = record.get("method")
    if method in ("item/started", "item/completed"):
        return has_unknown_item(record.get("params"))
    return not isinstance(method, str) or method not in _HANDLERS


_decode_known = skipping_unknown(decode_message, _is_unknown)


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    def fits(record: dict[str, Any]) -> bool:
        result, params = record.get("result"), record.get("params")
        if isinstance(result, dict):
            return "codexHome" in result or ("id" in record and "thread" in result)
        return isinstance(record.get("method"), str) and isinstance(params, dict) and "threadId" in params

    return any(map(fits, records))


APP_SERVER = Format("codex/app-server", 1, AppServerDecoder, "stream", _recognise, blind=("queued steers",))
