"""One session's part of an event stream: its open turn, calls, request and compaction."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.previews import preview
from turnwatch.runtimes.decoding import call_text, cap
from turnwatch.runtimes.docker_agent import elicitations, errors
from turnwatch.runtimes.docker_agent.confirmations import arguments_of, subject_key
from turnwatch.runtimes.docker_agent.wire import Record, Tokens, ToolCall

LONGEST_REPLY = 2000
MOST_CALLS = 64
ITERATION_LIMIT = "limit"

# A stop's reason is the verdict of the loop's last pass. With these the loop meant to go on, so something
# stopped it; and `error` with no error event is a cancel during a model call.
INTERRUPTED = ("canceled", "continue", "steered", "force_handoff", "error")
_OUTCOMES: dict[str, ev.CompactionOutcome] = {"failed": "failed", "skipped": "skipped"}


class Task(msgspec.Struct):
    """What an open call asked of a sub-agent. Empty for other calls."""

    agent: str = ""
    task: str = ""


class Elicitation(msgspec.Struct):
    """A question that waits. Unlike confirmations, several can wait at once."""

    time: float
    message: str  # a preview
    call: str  # empty if it is not known
    fields: list[str]  # the ids of its questions


class Attempt(msgspec.Struct):
    """A compaction that is running."""

    trigger: ev.Trigger
    started: float
    announced: bool


class SessionState(msgspec.Struct, omit_defaults=True):
    """A stream decoder's state for one session, root or sub-session."""

    id: str
    parent: str = ""
    agent: str = ""
    running: bool = False
    turn: str = ""
    # asking: a model call is under way. answered: it asked for no tool, so the turn may end.
    phase: Literal["", "asking", "answered", "failed", "cancelled"] = ""
    calls: dict[str, Task] = {}
    request: str = ""
    request_call: str = ""
    reply: str = ""
    near_limit: bool = True  # the runtime would compact by itself; assumed until the usage is known
    overflowed: bool = False
    compaction: Attempt | None = None
    questions: dict[
        str, Elicitation
    ] = {}  # by id. `request` is a confirmation, the iteration limit or a pause
    prompts: dict[str, str] = {}  # a preview of the message of each open `user_prompt` call
    stopped_at_limit: bool = False  # it has stored the message with which it gives up
    cut_off: ev.Failure | None = None  # the latest reply's, which is fatal if the turn ends with that reply

    @property
    def at_limit(self) -> bool:
        return self.request.startswith(ITERATION_LIMIT) and not self.request_call

    @property
    def awaits_approval(self) -> bool:
        return bool(self.request_call) or self.at_limit

    # Turns

    def start(self, time: float) -> list[ev.Event]:
        self.running, self.phase = True, ""
        self.turn = f"{time * 1000:.0f}" if time else ""  # the runtime has no id for a turn
        return [ev.TurnStarted(self.id, time, self.turn)]

    def stop(self, time: float, reason: str | None, finish_reason: str | None = None) -> list[ev.Event]:
        """`reason` is None if the stop itself was never seen."""
        outcome, causes = self._verdict(time, reason, finish_reason)
        events = self.close_request(time, "denied") if self.stopped_at_limit else []
        events += [*self.flush_reply(time), *causes, ev.TurnEnded(self.id, time, outcome)]
        self.cut_off = None
        self.running = self.overflowed = self.stopped_at_limit = False
        self.questions, self.prompts = {}, {}
        self.phase, self.calls, self.request, self.request_call = "", {}, "", ""
        if self.compaction and not self.compaction.announced:
            self.compaction.announced = True
            events.append(ev.CompactionStarted(self.id, self.compaction.started, "manual"))
        else:
            self.compaction = None
        return [*events, ev.SessionEnded(self.id, time)] if self.parent else events

    def _verdict(
        self, time: float, reason: str | None, finish_reason: str | None
    ) -> tuple[ev.TurnOutcome, list[ev.Failure]]:
        """How the turn ended, and the fatal error that only its end shows."""
        if self.phase == "cancelled":
            return "cancelled", []
        if self.phase == "failed" or reason in errors.CODES:
            return "failed", []
        refused = self.at_limit and self.stopped_at_limit and reason != "canceled"
        if refused or reason == errors.LIMIT_REACHED:
            return "failed", [keyed(errors.iteration_limit(self.id, time))]
        if self.calls or reason in INTERRUPTED or (reason is None and self.phase != "answered"):
            return "cancelled", []
        if self.cut_off and self.phase == "answered":
            return "failed", [replace(self.cut_off, fatal=True)]
        causes = errors.bad_finish(self.id, time, finish_reason, fatal=True)
        return "failed" if causes else "completed", list(map(keyed, causes))

    def add_to_reply(self, text: str) -> None:
        if len(self.reply) < LONGEST_REPLY:
            self.reply = preview(self.reply + text, LONGEST_REPLY)

    def flush_reply(self, time: float) -> list[ev.Event]:
        text, self.reply = self.reply, ""
        return [ev.Reply(self.id, time, text)] if text.strip() else []

    def count(self, time: float, used: Tokens) -> list[ev.Event]:
        self.near_limit = 0 < used.context_limit * used.compaction_threshold <= used.context_length
        context = ev.Usage(self.id, time, used.context_length or None, used.context_limit or None)
        events: list[ev.Event] = [context]
        if (step := used.last_message) and not used.snapshot_only:
            self.phase = "" if step.finish_reason == "tool_calls" else "answered"
            self.overflowed = False
            cut_off = list(map(keyed, errors.bad_finish(self.id, time, step.finish_reason)))
            self.cut_off = cut_off[0] if cut_off else None
            events = [
                *self.flush_reply(time),
                replace(context, input_tokens=used.input_tokens, output_tokens=used.output_tokens),
                *cut_off,
            ]
        return [*events, ev.Usage(self.id, time, cost=used.cost, total=True)] if used.cost else events

    def fail(self, time: float, native: str, message: str) -> list[ev.Event]:
        if errors.is_cancel(message):
            self.phase = "cancelled"
            return []
        if self.compaction and not native:
            stored = not self.parent and self.compaction.trigger != "manual"
            return [keyed(errors.compaction_failure(self.id, time, message), stored)]
        self.phase = "failed"
        failure = errors.failure(self.id, time, native, message, fatal=bool(native))
        return [keyed(failure)]

    # Calls and requests

    def open_call(self, time: float, call: ToolCall) -> ev.CallStarted:
        task = _task_of(call)
        self.phase = ""
        self.calls[call.id] = replace(task, task=preview(task.task, LONGEST_REPLY))
        cap(self.calls, MOST_CALLS)
        if call.function.name == elicitations.ASK_TOOL:
            self.prompts[call.id] = preview(str((arguments_of(call) or {}).get("message", "")))
            cap(self.prompts, MOST_CALLS)
        return call_started(self.id, time, call)

    def ask(self, request: ev.RequestOpened) -> list[ev.Event]:
        events = self.close_request(request.time)  # the runtime shows one at a time
        self.request, self.request_call = request.request, request.call
        return [*events, request]

    def close_request(self, time: float, answer: Literal["", "approved", "denied"] = "") -> list[ev.Event]:
        request, self.request, self.request_call = self.request, "", ""
        return [ev.RequestClosed(self.id, time, request, answer)] if request else []

    def elicit(self, time: float, event: Record) -> ev.RequestOpened:
        name, message = event.elicitation_id or f"question-{time * 1000:.0f}", preview(event.message)
        # The event names no call, and can come before its call's start.
        taken = {self.request_call, *(asked.call for asked in self.questions.values())}
        calls = [call for call in self.calls if call not in taken]
        calls = [call for call in calls if self.prompts.get(call) == message] or calls
        call = self.questions[name].call if name in self.questions else calls[0] if len(calls) == 1 else ""
        request = elicitations.request(self.id, time, name, call, event)
        self.questions[name] = Elicitation(time, message, call, [each.id for each in request.questions])
        cap(self.questions, MOST_CALLS)
        return request

    def close_question(self, name: str, time: float) -> ev.RequestClosed:
        """One of `user_prompt` is remembered until its call ends, since that result has the answers."""
        if self.questions[name].message not in self.prompts.values():
            del self.questions[name]
        return ev.RequestClosed(self.id, time, name)

    def close_questions_of(self, call: str, time: float, response: str) -> list[ev.Event]:
        """For a call that has ended. Only the result of `user_prompt` records the answers."""
        prompt = self.prompts.pop(call, None)
        own = [name for name, asked in self.questions.items() if asked.call == call]
        alike = [name for name, asked in self.questions.items() if not asked.call and asked.message == prompt]
        events: list[ev.Event] = []
        for name in own or (alike if len(alike) == 1 else []):
            fields = self.questions.pop(name).fields
            answers = () if prompt is None else elicitations.recorded_answers(fields, response)
            events.append(ev.RequestClosed(self.id, time, name, answers=answers))
        return events

    def close_questions_before(self, time: float) -> list[ev.Event]:
        """For a new model call, which shows that every earlier call has ended."""
        over = [name for name, asked in self.questions.items() if asked.time < time]
        self.questions = {name: asked for name, asked in self.questions.items() if name not in over}
        return [ev.RequestClosed(self.id, time, name) for name in over]

    # Compaction

    def overflow(self, time: float, message: str) -> list[ev.Event]:
        """The overflow has no event of its own, only this warning."""
        self.overflowed = True
        failure = ev.Failure(self.id, time, "llm.context_overflow", message, inferred=True)
        return [keyed(failure, stored=False)]

    def start_compaction(self, time: float) -> list[ev.Event]:
        events = self.abandon_compaction(time)
        trigger: ev.Trigger = "threshold"
        if self.overflowed:
            trigger = "overflow"
        elif not self.running or self.calls or (self.phase == "asking" and not self.near_limit):
            trigger = "manual"
        # A manual one interrupts the turn, whose stop comes later and must not be taken to cancel it.
        announced = trigger != "manual" or not self.running
        self.compaction, self.overflowed = Attempt(trigger, time, announced), False
        return [*events, ev.CompactionStarted(self.id, time, trigger)] if announced else events

    def end_compaction(self, time: float, outcome: str) -> list[ev.Event]:
        attempt, self.compaction = (
            self.compaction or Attempt("" if self.running else "manual", time, True),
            None,
        )
        result = _OUTCOMES.get(outcome, "ok")
        extra = attempt.trigger == "manual" or (bool(self.parent) and result == "failed")
        return [
            ev.CompactionEnded(self.id, time, result, attempt.trigger, started=attempt.started, extra=extra)
        ]

    def abandon_compaction(self, time: float) -> list[ev.Event]:
        """Esc ends a manual compaction without an event, so only what follows shows it."""
        attempt, self.compaction = self.compaction, None
        return [ev.CompactionEnded(self.id, time, "cancelled")] if attempt and attempt.announced else []


def keyed(failure: ev.Failure, stored: bool = True) -> ev.Failure:
    """Keys a failure by its time, since a stream may begin in mid-session. `stored`: the database has it too."""
    key = f"{failure.code}@{failure.time:.6f}" if failure.time else ""
    return replace(failure, key=key, extra=not stored)


def call_started(session: str, time: float, call: ToolCall) -> ev.CallStarted:
    summary, arguments = call_text(call.function.arguments)
    if (task := _task_of(call)).agent:
        summary = f"{task.agent}: {task.task}"
    elif '"command"' in arguments and (given := arguments_of(call)):
        summary = given[key] if (key := subject_key(call.function.name, given)) else summary
    timeout = _timeout_of(call) if '"timeout"' in arguments else None
    return ev.CallStarted(session, time, call.id, call.function.name, summary, arguments, timeout=timeout)


class _Timed(msgspec.Struct):
    timeout: float | None = None  # seconds


def _timeout_of(call: ToolCall) -> float | None:
    try:
        return (
            msgspec.json.decode(call.function.arguments, type=_Timed).timeout
            if call.function.name == "shell"
            else None
        )
    except (msgspec.DecodeError, RecursionError):
        return None  # the model's mistake, which the call's result reports


def _task_of(call: ToolCall) -> Task:
    if call.function.name != "transfer_task":
        return Task()
    try:
        return msgspec.json.decode(call.function.arguments, type=Task)
    except (msgspec.DecodeError, RecursionError):
        return Task()  # the model's mistake, which the call's result reports
