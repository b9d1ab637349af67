"""Rollouts: the file that Codex keeps for each thread, in its paginated, legacy and bare dialects."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.previews import preview
from turnwatch.core.quota import with_windows
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.codex.arguments import first_question
from turnwatch.runtimes.codex.errors import Error, squash
from turnwatch.runtimes.codex.items import text_of, typed_request, unread_item, unread_item_in
from turnwatch.runtimes.codex.limits import quota_of
from turnwatch.runtimes.codex.plans import PLAN_TOOL, counts_in_call
from turnwatch.runtimes.codex.questions import ASYNC_TOOL, Unanswered, question_request, readable
from turnwatch.runtimes.codex.record_types import SKIPPED_IN_ROLLOUTS
from turnwatch.runtimes.codex.rollout_calls import HOSTED, RolloutCalls
from turnwatch.runtimes.codex.rollout_records import BareLine, Line, Payload
from turnwatch.runtimes.decoding import Unread, parse_time, record_decoder, unknown_unless, unread_kind

ROLLOUT_NAME = re.compile(r"rollout-.*-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")
_WRAPPERS = ("event_msg", "response_item")
_INJECTED = re.compile(r"\s*(?:<(?:user_instructions|environment_context)>|# AGENTS\.md instructions)")
_CWD = re.compile(r"<cwd>(.*)</cwd>|Current working directory: (.*)")
_HARMLESS_ERRORS = ("activeturnnotsteerable", "threadrollbackfailed")  # the turn goes on

Events = Sequence[ev.Event]


class RolloutDecoder(Decoder, gc=False):
    """Decodes one thread's rollout, or several that are piped in one after another."""

    thread: str = ""
    model: str = ""
    paginated: bool = False
    forked: bool = False  # and no turn of its own was seen yet
    inherited: bool = False  # within a turn that was copied from the thread it was forked from
    turn: str = ""  # the latest
    running: bool = False
    prompted: bool = False
    replied: bool = False  # a release with no turn marks gave a reply, which may have been the turn's end
    answered: bool = False  # the model gave a text or a call since its last usage
    attributes_turns: bool = False  # this release marks every turn except a manual compaction
    only_compacts: bool = False  # the turn is a manual compaction, or in older releases may be one
    overflowed: bool = False
    undecided: ev.CompactionEnded | None = None  # manual, unless a prompt follows
    step_began: float = 0.0
    window: int | None = None
    context: int | None = None
    spent: int | None = None
    itemises_usage: bool = False
    calls: RolloutCalls = msgspec.field(default_factory=RolloutCalls)
    unanswered: Unanswered = msgspec.field(default_factory=Unanswered)
    goal: str = ""  # the objective of its `/goal`
    quota: tuple[ev.Quota, ...] = ()

    def decode(self, record: bytes) -> Events:
        line = _decode_line(record)
        if isinstance(line, tuple):
            return line
        payload = line.payload
        if payload is None:
            return self._bare_line(record, parse_time(line.timestamp))
        kind = payload.type if line.type in _WRAPPERS else line.type
        handle = _HANDLERS.get(kind)
        if handle is None:
            return unknown_unless(kind, SKIPPED_IN_ROLLOUTS)
        if self.inherited and kind != "task_started":
            if payload.info:  # the fork's first count repeats it
                self.spent = payload.info.total_token_usage.total_tokens
            return ()
        if kind == "agent_message" and line.type == "response_item":
            return ()  # from one agent to another
        if not self.thread:
            self._name_after_file()
        return handle(self, payload, parse_time(line.timestamp))

    def _name_after_file(self) -> None:
        named = ROLLOUT_NAME.search(self.source)
        self.thread = named[1] if named else self.fallback_id

    def _bare_line(self, record: bytes, time: float) -> Events:
        line = _decode_bare(record)
        if isinstance(line, tuple):
            return line
        if not self.thread:
            self._name_after_file()
        if line.record_type == "state":
            return ()
        if not line.type and line.id:
            return self._session_meta(line, time)
        if line.type != "message":
            handle = _HANDLERS.get(line.type)
            return handle(self, line, time) if handle else unknown_unless(line.type, SKIPPED_IN_ROLLOUTS)
        text = text_of(line.content)
        if line.role == "assistant":
            return self._agent_message(Payload(message=text), time)
        if line.role == "user" and not _INJECTED.match(text):
            return self._user_said(text, "", time)
        cwd = _CWD.search(text) if text.startswith("<environment_context>") else None
        return [ev.SessionInfo(self.thread, time, cwd=cwd[1] or cwd[2] or "")] if cwd else ()

    def _session_meta(self, payload: Payload, time: float) -> Events:
        if self.forked and payload.id != self.thread:
            return ()  # the first line of the copy
        if payload.id and payload.id != self.thread:  # rollouts can be piped in one after another
            fresh = RolloutDecoder(self.source, payload.id)
            for name in self.__struct_fields__:
                setattr(self, name, getattr(fresh, name))
        self.paginated = payload.history_mode == "paginated"
        self.forked = bool(payload.forked_from_id or payload.parent) and not self.turn
        cwd, version = payload.cwd or "", payload.cli_version or ""
        branch = payload.git.get("branch") if isinstance(payload.git, dict) else None
        branch = branch if isinstance(branch, str) else None
        return [
            ev.SessionInfo(self.thread, time, cwd=cwd, parent=payload.parent, version=version, branch=branch)
        ]

    def _renamed(self, payload: Payload, time: float) -> Events:
        return [ev.SessionInfo(self.thread, time, payload.thread_name or "")]

    def _goal_updated(self, payload: Payload, time: float) -> Events:
        objective = payload.goal.get("objective") if isinstance(payload.goal, dict) else None
        self.goal = preview(objective) if isinstance(objective, str) else ""
        return ()

    def _warning(self, payload: Payload, time: float) -> Events:
        return [ev.Notice(self.thread, time, payload.message or "")]

    def _rolled_back(self, payload: Payload, time: float) -> Events:
        return [ev.Notice(self.thread, time, "The conversation was taken back to an earlier turn")]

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
        attributed = payload.turn_attribution is not None
        self.attributes_turns |= attributed
        started = self._begin_turn(turn, time)
        self.only_compacts = not attributed
        if self.only_compacts and self.attributes_turns and payload.root_turn_id:
            return [started, ev.CompactionStarted(self.thread, time, "manual")]
        if payload.turn_trigger == "goal":  # it has no user message
            self.prompted = True
            return [started, ev.Prompt(self.thread, time, f"/goal {self.goal}".strip(), automatic=True)]
        return [started]

    def _begin_turn(self, turn: str, time: float) -> ev.TurnStarted:
        self.turn, self.running, self.step_began = turn, True, time
        self.prompted = self.forked = self.only_compacts = self.replied = False
        return ev.TurnStarted(self.thread, time, turn)

    def _task_complete(self, payload: Payload, time: float) -> Events:
        events = self._decide_compaction("manual")
        if payload.error:
            events += self._failed(payload.error, payload.turn_id or self.turn, time)
        return [*events, self._end_turn(payload, time, "failed" if payload.error else "completed")]

    def _error(self, payload: Payload, time: float) -> Events:
        """An `error` event, which some releases write separately from the end of the turn."""
        error = Error(payload.message or "", payload.codex_error_info)
        if not self.turn:
            self.replied = False
            return [*self._failed(error, "", time), ev.TurnEnded(self.thread, time, "failed")]
        failure = error.failure(self.thread, time)
        if not self.running or squash(failure.native_code or "") in _HARMLESS_ERRORS:
            return [replace(failure, fatal=False)]
        events = self._failed(error, self.turn, time)
        self.only_compacts = False
        return events

    def _stream_error(self, payload: Payload, time: float) -> Events:
        error = Error(payload.message or "", payload.codex_error_info)
        return [replace(error.failure(self.thread, time, retried=True), extra=False)]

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
            self.running = self.only_compacts = self.replied = False
            self.calls.end_turn(time, outcome == "cancelled")
        return ev.TurnEnded(self.thread, time, outcome, turn)

    # Messages and calls

    def _user_message(self, payload: Payload, time: float) -> Events:
        return self._user_said(payload.message or "", "", time)

    def _user_said(self, text: str, key: str, time: float) -> Events:
        self.step_began, self.replied, text = time, False, typed_request(text)
        closed, text = self.unanswered.closed_by(self.thread, time, text), readable(text)
        if self.running and self.prompted:
            return [*closed, ev.Steer(self.thread, time, text, key=key)]
        self.prompted, self.only_compacts = True, False
        compacted = self._decide_compaction(self._automatic_trigger)
        return [*compacted, *closed, ev.Prompt(self.thread, time, text, key)]

    def _agent_message(self, payload: Payload, time: float) -> Events:
        self.step_began, self.overflowed = time, False
        self.answered |= bool(payload.message)
        reply = ev.Reply(self.thread, time, payload.message or "")
        if self.turn or payload.phase == "commentary":
            return [*self._going_on(time), reply]
        self.replied = True
        return [reply, ev.TurnEnded(self.thread, time, tentative=True)]

    def _going_on(self, time: float) -> list[ev.Event]:
        replied, self.replied = self.replied, False
        return [ev.TurnStarted(self.thread, time, resumed=True)] if replied else []

    def _item_completed(self, payload: Payload, time: float) -> Events:
        item = payload.item
        if item is None:
            return ()
        if item.is_call:
            if item.kind == "sleep" and not self.paginated and item.id not in self.calls.open:
                return ()  # a script's, and the only one of its items that a legacy rollout keeps
            self.step_began = time
            late = bool(self.turn) and not (self.running and payload.turn_id in (self.turn, None))
            started = min((payload.started_at_ms or 0) / 1000, time)
            return self.calls.item(self.thread, time, item, started if started > 0 else time, late)
        match item.kind:
            case "usermessage":
                return self._user_said(item.words, item.id, time)
            case "agentmessage":
                events = self._agent_message(Payload(message=item.words), time)
                if not first_question(item.questions):
                    return events
                self.unanswered.add(item.id)
                return [*events, question_request(self.thread, time, item.id, item.questions, blocking=False)]
            case "plan" if item.text:
                return self.unanswered.proposed(self.thread, time, item.id, item.text)
            case "enteredreviewmode" if payload.turn_id:  # a review has no task_started of its own
                return [self._begin_turn(payload.turn_id, time)]
        return unread_item(item)

    def _call(self, payload: Payload, time: float) -> Events:
        self.overflowed = self.only_compacts = False
        self.answered = True
        if payload.name == ASYNC_TOOL:
            self.unanswered.add(payload.call_id or "")
        tell = self.calls.hosted if payload.type in HOSTED else self.calls.start
        events = tell(self.thread, time, payload)
        if payload.name in (PLAN_TOOL, "exec") and (counts := counts_in_call(payload)):
            events.append(ev.SessionInfo(self.thread, time, tasks=counts))
        return [*self._going_on(time), *events] if self.replied else events

    def _call_output(self, payload: Payload, time: float) -> Events:
        self.step_began = time
        if self.turn and payload.call_id not in self.calls.open:
            return ()  # its item came first
        return self.calls.output(self.thread, time, payload, self.paginated)

    def _reasoning(self, payload: Payload, time: float) -> Events:
        return [ev.Progress(self.thread, time)]

    def _step_ended(self, usage: ev.Usage) -> Events:
        answered, self.answered = self.answered, False
        return [usage] if answered or not self.prompted else [usage, ev.EmptyStep(self.thread, usage.time)]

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
        return self._step_ended(
            ev.Usage(self.thread, time, self.context, self.window, usage.input_tokens, usage.output_tokens)
        )

    def _token_count(self, payload: Payload, time: float) -> Events:
        events = self._tokens(payload, time)
        if payload.rate_limits:
            known, self.quota = self.quota, with_windows(self.quota, quota_of(payload.rate_limits, time))
            if self.quota is not known:
                return [*events, ev.SessionInfo(self.thread, time, quota=self.quota)]
        return events

    def _tokens(self, payload: Payload, time: float) -> Events:
        """A `token_count`, which can repeat. It is summed only if there is no `token_usage_record`."""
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
            return self._step_ended(
                ev.Usage(self.thread, time, context, window, last.input_tokens, last.output_tokens)
            )
        return [ev.Usage(self.thread, time, context, window)] if changed else ()


_HANDLERS: dict[str, Callable[[RolloutDecoder, Payload, float], Events]] = {
    "session_meta": RolloutDecoder._session_meta,
    "turn_context": RolloutDecoder._turn_context,
    "task_started": RolloutDecoder._task_started,
    "task_complete": RolloutDecoder._task_complete,
    "error": RolloutDecoder._error,
    "stream_error": RolloutDecoder._stream_error,
    "warning": RolloutDecoder._warning,
    "thread_name_updated": RolloutDecoder._renamed,
    "thread_goal_updated": RolloutDecoder._goal_updated,
    "thread_rolled_back": RolloutDecoder._rolled_back,
    "turn_aborted": RolloutDecoder._turn_aborted,
    "user_message": RolloutDecoder._user_message,
    "agent_message": RolloutDecoder._agent_message,
    "item_completed": RolloutDecoder._item_completed,
    "function_call": RolloutDecoder._call,
    "custom_tool_call": RolloutDecoder._call,
    "local_shell_call": RolloutDecoder._call,
    "tool_search_call": RolloutDecoder._call,
    **dict.fromkeys(HOSTED, RolloutDecoder._call),
    "tool_search_output": RolloutDecoder._call_output,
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


def _unread(record: dict[str, Any]) -> Unread | None:
    kind, payload = record.get("type"), record.get("payload")
    if kind in _WRAPPERS:
        if not isinstance(payload, dict):
            return None
        kind = payload.get("type")
        if kind == "item_completed":
            return unread_item_in(payload)
    return unread_kind(kind, _HANDLERS, SKIPPED_IN_ROLLOUTS)


_decode_line = record_decoder(msgspec.json.Decoder(Line, strict=False).decode, _unread)
_decode_bare = record_decoder(msgspec.json.Decoder(BareLine, strict=False).decode, _unread)


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    def fits(record: dict[str, Any]) -> bool:
        if "type" not in record:
            return record.get("record_type") == "state" or record.keys() >= {
                "id",
                "timestamp",
                "instructions",
            }
        kinds = ("session_meta", "turn_context", *_WRAPPERS)
        return record["type"] in kinds and isinstance(record.get("payload"), dict)

    return any(map(fits, records))


ROLLOUT = Format(
    "codex/rollout",
    2,
    RolloutDecoder,
    "record",
    _recognise,
    blind=("retries", "approvals", "compaction starts", "queued steers"),
)
