"""Rollouts: the file that Codex keeps for each thread, in its paginated and legacy dialects."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.codex.errors import Error
from turnwatch.runtimes.codex.rollout_calls import Calls
from turnwatch.runtimes.codex.rollout_records import Line, Payload
from turnwatch.runtimes.codex.unknown import has_unknown_item, skipping_unknown
from turnwatch.runtimes.decoding import parse_time

ROLLOUT_NAME = re.compile(r"rollout-.*-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")
_WRAPPERS = ("event_msg", "response_item")

Events = Sequence[ev.Event]


class RolloutDecoder(Decoder):
    thread: str = ""
    model: str = ""
    paginated: bool = False
    forked: bool = False  # and no turn of its own was seen yet
    inherited: bool = False  # within a turn that was copied from the thread it was forked from
    turn: str = ""  # the latest
    running: bool = False
    prompted: bool = False
    attributes_turns: bool = False  # this release marks every turn except a manual compaction
    only_compacts: bool = False  # the turn is a manual compaction, or in older releases may be one
    overflowed: bool = False
    undecided: ev.CompactionEnded | None = None  # manual, unless a prompt follows
    step_began: float = 0.0
    window: int | None = None
    context: int | None = None
    spent: int | None = None
    itemises_usage: bool = False
    calls: Calls = msgspec.field(default_factory=Calls)

    def decode(self, record: bytes) -> Events:
        line = _decode_line(record)
        if line is None:
            return ()
        handle = _HANDLERS.get(line.payload.type if line.type in _WRAPPERS else line.type)
        if handle is None or (self.inherited and line.payload.type != "task_started"):
            return ()
        if not self.thread:
            named = ROLLOUT_NAME.search(self.source)
            self.thread = named[1] if named else self.fallback_id
        return handle(self, line.payload, parse_time(line.timestamp))

    def _session_meta(self, payload: Payload, time: float) -> Events:
        if self.forked and payload.id != self.thread:
            return ()  # the first line of the copy
        if payload.id and payload.id != self.thread:  # rollouts can be piped in one after another
            fresh = RolloutDecoder(self.source, payload.id)
            for name in self.__struct_fields__:
                setattr(self, name, getattr(fresh, name))
        self.paginated = payload.history_mode == "paginated"
        self.forked = bool(payload.forked_from_id) and not self.turn
        return [ev.SessionInfo(self.thread, time, cwd=payload.cwd or "", parent=payload.parent)]

    def _turn_context(self, payload: Payload, time: float) -> Events:
        if not payload.model or payload.model == self.model:
            return ()
        self.model = payload.model
        return [ev.SessionInfo(self.thread, time, model=payload.model)]

    # Turns

    def _task_started(self, payload: Payload, time: float) -> Events:
        turn = payload.turn_id or ""
        self.inherited = self.forked and _is_older(turn, self.thread)
        if self.inherited or (self.running and payload.root_turn_id == self.turn):
            return ()  # a review's inner turn is part of the review
        self.window = payload.model_context_window or self.window
        attributed = bytes(payload.turn_attribution) not in (b"", b"null")
        self.attributes_turns |= attributed
        started = self._begin_turn(turn, time)
        self.only_compacts = not attributed
        if self.only_compacts and self.attributes_turns and payload.root_turn_id:
            return [started, ev.CompactionStarted(self.thread, time, "manual")]
        return [started]

    def _begin_turn(self, turn: str, time: float) -> ev.TurnStarted:
        self.turn, self.running, self.step_began = turn, True, time
        self.prompted = self.forked = self.only_compacts = False
        return ev.TurnStarted(self.thread, time, turn)

    def _task_complete(self, payload: Payload, time: float) -> Events:
        events = self._decide_compaction("manual")
        if payload.error:
            events += self._failed(payload.error, payload.turn_id or self.turn, time)
        return [*events, self._end_turn(payload, time, "failed" if payload.error else "completed")]

    def _failed(self, error: Error, turn: str, time: float) -> list[ev.Event]:
        failure = error.failure(self.thread, time, turn)
        self.overflowed = failure.code == "llm.context_overflow"
        if not self.only_compacts:
            return [failure]
        return [failure, ev.CompactionEnded(self.thread, time, "failed", "manual", started=self.step_began)]

    def _turn_aborted(self, payload: Payload, time: float) -> Events:
        return [*self._decide_compaction("manual"), self._end_turn(payload, time, "cancelled")]

    def _end_turn(self, payload: Payload, time: float, outcome: ev.TurnOutcome) -> ev.TurnEnded:
        turn = payload.turn_id or self.turn
        if turn == self.turn or not self.turn:
            self.running = self.only_compacts = False
        return ev.TurnEnded(self.thread, time, outcome, turn)

    # Messages and calls

    def _user_message(self, payload: Payload, time: float) -> Events:
        return self._user_said(payload.message or "", "", time)

    def _user_said(self, text: str, key: str, time: float) -> Events:
        self.step_began = time
        if self.running and self.prompted:
            return [ev.Steer(self.thread, time, text, key=key)]
        self.prompted, self.only_compacts = True, False
        return [*self._decide_compaction(self._automatic_trigger), ev.Prompt(self.thread, time, text, key)]

    def _agent_message(self, payload: Payload, time: float) -> Events:
        self.step_began, self.overflowed = time, False
        return [ev.Reply(self.thread, time, payload.message or "")]

    def _item_completed(self, payload: Payload, time: float) -> Events:
        item = payload.item
        if item is None:
            return ()
        if item.is_call:
            self.step_began = time
            late = bool(self.turn) and not (self.running and payload.turn_id in (self.turn, None))
            started = min((payload.started_at_ms or 0) / 1000, time)
            return self.calls.item(self.thread, time, item, started if started > 0 else time, late)
        match item.kind:
            case "usermessage":
                return self._user_said(item.words, item.id, time)
            case "agentmessage":
                return self._agent_message(Payload(message=item.words), time)
            case "enteredreviewmode" if payload.turn_id:  # a review has no task_started of its own
                return [self._begin_turn(payload.turn_id, time)]
        return ()

    def _call(self, payload: Payload, time: float) -> Events:
        self.overflowed = self.only_compacts = False
        return self.calls.start(self.thread, time, payload)

    def _call_output(self, payload: Payload, time: float) -> Events:
        self.step_began = time
        if self.turn and payload.call_id not in self.calls.open:
            return ()  # its item came first
        return self.calls.output(self.thread, time, payload, self.paginated)

    def _reasoning(self, payload: Payload, time: float) -> Events:
        return [ev.Progress(self.thread, time)]

    # Context

    @property
    def _automatic_trigger(self) -> ev.Trigger:
        return "overflow" if self.overflowed else "threshold"

    def _compacted(self, payload: Payload, time: float) -> Events:
        ended = ev.CompactionEnded(self.thread, time, tokens_before=self.context, started=self.step_began)
        self.step_began, self.context = time, None
        if self.only_compacts and not self.attributes_turns:
            self.undecided = ended
            return ()
        trigger = "manual" if self.only_compacts else self._automatic_trigger
        self.overflowed = self.only_compacts = False
        return [replace(ended, trigger=trigger)]

    def _decide_compaction(self, trigger: ev.Trigger) -> list[ev.Event]:
        if self.undecided is None:
            return []
        ended, self.undecided = replace(self.undecided, trigger=trigger, tokens_after=self.context), None
        self.overflowed = self.only_compacts = False
        return [ended]

    def _usage_record(self, payload: Payload, time: float) -> Events:
        usage = payload.usage
        if usage is None:
            return ()
        self.itemises_usage, self.context = True, usage.total_tokens
        return [
            ev.Usage(self.thread, time, self.context, self.window, usage.input_tokens, usage.output_tokens)
        ]

    def _token_count(self, payload: Payload, time: float) -> Events:
        """It repeats unchanged, and is summed only for releases with no `token_usage_record`."""
        if payload.info is None:
            return ()
        last, total = payload.info.last_token_usage, payload.info.total_token_usage
        window = payload.info.model_context_window or self.window
        # After an overflow Codex sets the total to the window's size, and `last` to a mere difference.
        full = total.total_tokens == window and not total.input_tokens
        context = window if full else last.total_tokens
        replied = total.total_tokens != self.spent and not self.itemises_usage
        changed = replied or (context, window) != (self.context, self.window)
        self.context, self.window, self.spent = context, window, total.total_tokens
        if replied:
            return [ev.Usage(self.thread, time, context, window, last.input_tokens, last.output_tokens)]
        return [ev.Usage(self.thread, time, context, window)] if changed else ()


_HANDLERS: dict[str, Callable[[RolloutDecoder, Payload, float], Events]] = {
    "session_meta": RolloutDecoder._session_meta,
    "turn_context": RolloutDecoder._turn_context,
    "task_started": RolloutDecoder._task_started,
    "task_complete": RolloutDecoder._task_complete,
    "turn_aborted": RolloutDecoder._turn_aborted,
    "user_message": RolloutDecoder._user_message,
    "agent_message": RolloutDecoder._agent_message,
    "item_completed": RolloutDecoder._item_completed,
    "function_call": RolloutDecoder._call,
    "custom_tool_call": RolloutDecoder._call,
    "local_shell_call": RolloutDecoder._call,
    "function_call_output": RolloutDecoder._call_output,
    "custom_tool_call_output": RolloutDecoder._call_output,
    "reasoning": RolloutDecoder._reasoning,
    "compacted": RolloutDecoder._compacted,
    "token_usage_record": RolloutDecoder._usage_record,
    "token_count": RolloutDecoder._token_count,
}


def _is_older(turn: str, thread: str) -> bool:
    """Version 7 UUIDs begin with their time."""
    return turn[14:15] == thread[14:15] == "7" and turn[:13] < thread[:13]


def _is_unknown(record: dict[str, Any]) -> bool:
    kind, payload = record.get("type"), record.get("payload")
    if kind in _WRAPPERS:
        if not isinstance(payload, dict):
            return False
        kind = payload.get("type")
        if kind == "item_completed":
            return has_unknown_item(payload)
    return isinstance(kind, str) and kind not in _HANDLERS


_decode_line = skipping_unknown(msgspec.json.Decoder(Line, strict=False).decode, _is_unknown)


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    kinds = ("session_meta", "turn_context", *_WRAPPERS)
    return any(record.get("type") in kinds and isinstance(record.get("payload"), dict) for record in records)


ROLLOUT = Format(
    "codex/rollout",
    1,
    RolloutDecoder,
    "record",
    _recognise,
    blind=("retries", "approvals", "compaction starts", "queued steers"),
)
