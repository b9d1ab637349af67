"""Deriving one session's turns from snapshots of its messages and parts, each of which arrives many times."""

from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.previews import preview
from turnwatch.runtimes.decoding import cap
from turnwatch.runtimes.opencode import requests
from turnwatch.runtimes.opencode.records import ABORTED, OVERFLOW, PART_TYPES, Error, Info, Part
from turnwatch.runtimes.opencode.requests import Permission
from turnwatch.runtimes.opencode.steps import empty_response
from turnwatch.runtimes.opencode.tools import plan_progress

MOST_UNREAD = 4
AT_ONCE = 2.0  # seconds within which OpenCode adds a message of its own after a compaction


class Step(msgspec.Struct, omit_defaults=True):
    """The assistant message that is being written: one model request and its calls."""

    id: str
    summary: bool = False
    calls: dict[str, str] = {}  # the model's id -> the part's
    stages: dict[str, str] = {}  # part -> the last status that was passed on
    rejected: bool = False
    error_told: bool = False
    attempt: int = 0
    spoke: bool = False
    questions: list[str] = []  # the calls that ask one
    tools: dict[str, str] = {}  # by part, of the unfinished calls
    arguments: dict[str, dict[str, Any]] = {}  # by part, of the running calls
    early: list[tuple[str, Permission]] = []  # requests that came before their call's arguments
    early_questions: dict[str, str] = {}  # the model's id -> a question that came before its call


class Conversation(msgspec.Struct, omit_defaults=True):
    """The decoder's state for one 1.x session."""

    id: str
    created: float = 0.0  # in a fork, older messages are a copy of the original's
    latest: dict[str, tuple[float, str]] = {}  # by role: anything up to this is a repeat
    unread: list[str] = []  # user messages whose parts are still to come
    asker: str = ""  # the user message that the turn is answering
    running: bool = False
    stepped: bool = False  # the turn has reached the model
    step: Step | None = None
    ended: Step | None = None  # the step before, which can still be given an error
    step_ended: float = 0.0
    steers: list[tuple[str, str]] = []
    trigger: ev.Trigger = ""  # of the compaction that was asked for. One that fails stays pending
    replayed_by: float = 0.0  # until then, a user message is OpenCode's copy of the prompt that overflowed
    # Known only on a stream:
    busy: bool = False
    outcome: ev.TurnOutcome = "completed"  # if the session went idle now
    last_error: str = ""
    requests: list[str] = []
    heard: float = 0.0  # the latest time in any record
    folder: str = ""
    empty: bool = False  # the turn's last step had no text and no call

    def message(self, info: Info, begins: bool = False) -> list[ev.Event]:
        """`begins`: leave its end for a later snapshot, since its parts come first."""
        events: list[ev.Event] = []
        place = (info.time.created, info.id)
        if place > self.latest.get(info.role, (-1.0, "")):
            self.latest[info.role] = place
            if 0 < info.time.created < self.created:
                return []
            if info.role == "user":
                self.unread.append(info.id)
                cap(self.unread, MOST_UNREAD)
            elif self.step and self.step.id == info.id:  # its parts came first
                self.asker, self.stepped = info.parent or "", True
            elif info.role == "assistant":
                events = self._begin_step(info)
        if self.step and self.step.id == info.id and info.time.completed is not None and not begins:
            events += self._end_step(self.step, info, info.time.completed / 1000)
        elif info.error and (step := self.ended) and step.id == info.id and not step.error_told:
            events += self.resume(self.step_ended)
            events += self._end_step(step, replace(info, tokens=None), self.step_ended)
        return events

    def part(self, part: Part, time: float) -> list[ev.Event]:
        if part.type not in PART_TYPES:
            return self._unknown_part(part, time)
        if not self.latest and not (part.state.time and part.state.time.compacted):
            # Joined in mid-step, so the message itself was missed. Only the model's text has times.
            if part.type == "tool" or part.time:
                self.step = self.step or Step(part.message)
            elif part.type == "text":
                self.unread = [part.message]
        if self.step and part.message == self.step.id:
            return self._step_part(self.step, part, time)
        if part.message not in self.unread:
            return []
        if part.type == "compaction":
            self.unread.remove(part.message)
            return self._compaction_asked(part, time)
        if part.type in ("text", "subtask") and not part.synthetic:
            self.unread.remove(part.message)
            return self._said(part.message, part.text or part.prompt, time)
        return []

    def _unknown_part(self, part: Part, time: float) -> list[ev.Event]:
        if self.step and part.message == self.step.id:
            if part.id in self.step.stages:
                return []
            _put(self.step.stages, part.id, "done")
        return [ev.UnknownRecord(self.id, time, f"part {part.type}")]

    # Turns

    def open_turn(self, turn: str, time: float) -> ev.TurnStarted:
        self.running, self.stepped, self.step, self.asker = True, False, None, turn
        self.outcome, self.last_error, self.ended, self.empty = "completed", "", None, False
        return ev.TurnStarted(self.id, time, turn)

    def resume(self, time: float) -> list[ev.Event]:
        self.outcome = "completed"
        if self.running:
            return []
        self.running = True
        return [ev.TurnStarted(self.id, time, resumed=True)]

    def end_turn(self, outcome: ev.TurnOutcome, time: float, tentative: bool = False) -> list[ev.Event]:
        self.running, self.requests = False, []
        return [ev.TurnEnded(self.id, time, outcome, tentative=tentative)]

    def _said(self, message: str, text: str, time: float) -> list[ev.Event]:
        if time < self.replayed_by:
            self.replayed_by = 0.0
            return []
        if self.running and (self.stepped or self.busy):
            self.steers.append((message, preview(text)))
            cap(self.steers, REMEMBERED)
            return [ev.Steer(self.id, time, text, "queued", message)]
        return [self.open_turn(message, time), ev.Prompt(self.id, time, text, message)]

    def _compaction_asked(self, part: Part, time: float) -> list[ev.Event]:
        self.trigger = "overflow" if part.overflow else "threshold" if part.auto else "manual"
        if self.running or (part.auto and self.asker and time < self.step_ended + AT_ONCE):
            return self.resume(time)
        return [self.open_turn(part.message, time)]

    # Steps

    def _begin_step(self, info: Info) -> list[ev.Event]:
        time, asker = info.time.created / 1000, info.parent or ""
        events: list[ev.Event] = [ev.SessionInfo(self.id, time, model=info.model)]
        if self.busy and self.running and self.step:  # it ended while nobody listened
            unseen = (part for part, stage in self.step.stages.items() if stage != "done")
            events += [ev.CallEnded(self.id, self.heard, part) for part in unseen]
        if self.running and self.step and asker != self.asker:
            # The last step never ended, so its process died, and what looked like a steer was a prompt.
            events.append(self.open_turn(asker, time))
            if self.steers:
                events.append(ev.Prompt(self.id, time, self.steers.pop()[1], asker))
        elif self.running or (asker and asker == self.asker):
            events += self.resume(time)
        else:
            events.append(self.open_turn(asker, time))
        summary = info.summary is True
        if summary:
            events.append(ev.CompactionStarted(self.id, time, self.trigger))
        else:
            events += [ev.Progress(self.id, time), *self._deliver_steers(asker, time)]
        self.ended = None
        self.step, self.stepped, self.asker, self.replayed_by = Step(info.id, summary), True, asker, 0.0
        return events

    def _deliver_steers(self, asker: str, time: float) -> list[ev.Event]:
        keys = [key for key, _ in self.steers]
        # A step reads every message up to its parent.
        count = keys.index(asker) + 1 if asker in keys else sum(key < asker for key in keys)
        delivered, self.steers = self.steers[:count], self.steers[count:]
        return [ev.Steer(self.id, time, text, "delivered", key) for key, text in delivered]

    def _step_part(self, step: Step, part: Part, time: float) -> list[ev.Event]:
        before = step.stages.get(part.id)
        if before == "done":
            return []
        step.spoke |= part.type == "text" and bool(part.text.strip())
        if part.type == "text" and part.time and part.time.end and part.text and not step.summary:
            _put(step.stages, part.id, "done")
            return [ev.Reply(self.id, time, part.text, part.id)]
        if part.type != "tool":
            return [ev.Progress(self.id, time)]
        events: list[ev.Event] = []
        if before in (None, "pending"):
            began = part.state.time.start / 1000 if part.state.time else 0
            events.append(started := part.call_started(self.id, began or time))
            if not part.finished:
                _put(step.tools, part.id, part.tool)
            if part.state.status != "pending":
                events += self._call_running(step, part, started)
        if part.finished:
            step.tools.pop(part.id, None)
            step.arguments.pop(part.id, None)
            if part.state.status == "completed":
                events += plan_progress(self.id, time, part.tool, part.state.input)
            if facts := part.state.metadata:
                events += requests.answers_of_call(self.id, time, part.id, part.tool, facts.answers)
        if part.child:
            events.append(ev.SessionInfo(part.child, time, parent=self.id, parent_call=part.id))
        if before is None:
            # Two unfinished calls with one id cannot be told apart in a request.
            other = step.calls.get(part.call)
            _put(step.calls, part.call, "" if other == "" or other in step.tools else part.id)
        _put(step.stages, part.id, "done" if part.finished else part.state.status)
        step.rejected |= part.stops_the_run
        return [
            *events,
            part.call_ended(self.id, time) if part.finished else ev.Progress(self.id, time, part.id),
        ]

    def _call_running(self, step: Step, part: Part, started: ev.CallStarted) -> list[ev.Event]:
        arguments = requests.kept_arguments(started, part.state.input)
        if arguments is not None and not part.finished:
            step.arguments[part.id] = arguments
            cap(step.arguments, MOST_OPEN)
        if part.tool == requests.QUESTION_TOOL and part.id not in step.questions:
            step.questions.append(part.id)
            asked = requests.question_of_call(self.id, started.time, part.id, part.tool, part.state.input)
            early = step.early_questions.pop(part.call, None)
            return [ev.RequestClosed(self.id, 0, early), *asked] if early else asked
        if not step.early:
            return []
        waiting = [each for call, each in step.early if call == part.call and each.id in self.requests]
        step.early = [(call, each) for call, each in step.early if call != part.call]
        asking = (requests.approval(self.id, 0, each, part.id, part.tool, arguments) for each in waiting)
        return [replace(request, call_key=part.call) for request in asking]

    def _end_step(self, step: Step, info: Info, time: float) -> list[ev.Event]:
        self.step, self.step_ended = None, time
        self.ended = None if info.error else Step(step.id, step.summary, error_told=step.error_told)
        events: list[ev.Event] = []
        if (
            info.tokens
            and (usage := info.tokens.usage(self.id, time, info.cost, not step.summary)).input_tokens
        ):
            events.append(usage)
        if info.error and info.error.name == ABORTED:
            return events + self.end_turn("cancelled", time)
        if info.error:
            return events + self._fail_step(step, info.error, time) + self.end_turn("failed", time)
        if not info.finish and not step.calls:
            if self.outcome == "failed":
                return events  # the stream told of an overflow, so a compaction follows
            # Either cancelled while waiting to retry, or refused for overflow: only what follows can tell.
            return events + self.end_turn("cancelled", time, tentative=True)
        was_empty, self.empty = self.empty, not (step.summary or step.spoke or step.calls)
        if self.empty:
            events.append(ev.EmptyStep(self.id, time))
        if self.empty and info.finish == "unknown":
            if was_empty:  # some releases stop at such a step, and this one has shown that it asks again
                return events
            failure = empty_response(self.id, time, step.id, fatal=True)
            return [*events, failure, *self.end_turn("failed", time, tentative=True)]
        if step.summary:
            events.append(ev.CompactionEnded(self.id, time))
            goes_on = self.trigger in ("threshold", "overflow")
            self.replayed_by, self.trigger = time + AT_ONCE if self.trigger == "overflow" else 0.0, ""
        else:
            goes_on = bool(info.finish and (step.calls or info.finish == "tool-calls"))
        if info.finish == "length":
            events.append(ev.Notice(self.id, time, "The reply was cut off at the output limit"))
        if (goes_on or self.steers) and not step.rejected:
            return events
        return events + self.end_turn("completed", time)

    def _fail_step(self, step: Step, error: Error, time: float) -> list[ev.Event]:
        events: list[ev.Event] = []
        if not step.error_told:
            step.error_told, self.last_error = True, preview(error.data.message)
            events.append(error.failure(self.id, time, step.id, fatal=True))
        if step.summary and self.running:
            events.append(ev.CompactionEnded(self.id, time, "failed"))
        return events

    def announce(self, error: Error, key: str, time: float) -> list[ev.Event]:
        """Takes a `session.error` event. The step's message usually repeats the error, before or after."""
        step = self.step
        if error.name == ABORTED:
            self.outcome = "cancelled"
            return []
        if self.last_error and self.last_error in error.data.message and not self.running:
            return []
        self.outcome, self.last_error = "failed", preview(error.data.message)
        if step is None or (error.name == OVERFLOW and not step.summary):
            return [error.failure(self.id, time, step.id if step else key, fatal=False, extra=True)]
        return self._fail_step(step, error, time) + self.end_turn("failed", time)

    # Requests

    def _part_of(self, message: str, call: str) -> tuple[Step, str]:
        """The step and part of the call that a request names. The part is empty if it is not known."""
        step = self.step if self.step and message in ("", self.step.id) else Step(message)
        return step, step.calls.get(call, "")

    def permission_asked(self, asked: Permission, message: str, call: str) -> list[ev.Event]:
        step, part = self._part_of(message, call)
        if call and (call not in step.calls or step.stages.get(part) == "pending"):
            step.early.append((call, asked))
            cap(step.early, MOST_OPEN)
        tool, arguments = step.tools.get(part, ""), step.arguments.get(part)
        request = requests.approval(self.id, 0, asked, part or call, tool, arguments)
        return [replace(request, call=part, call_key=call)]

    def question_asked(
        self, request: str, questions: object, plan: str | None, message: str, call: str
    ) -> list[ev.Event]:
        """The question tool's request goes by its call's id, which is all that the database has."""
        step, part = self._part_of(message, call)
        if part in step.questions:
            return []
        if step.tools.get(part) == requests.QUESTION_TOOL:
            step.questions.append(part)
            request = part
        elif call not in step.calls:
            _put(step.early_questions, call, request)
        asked = requests.question(self.id, 0, request, part, questions)
        return [requests.as_plan(asked, plan) if requests.plan_file(questions) else asked]


def _put(mapping: dict[str, str], key: str, value: str) -> None:
    mapping[key] = value
    cap(mapping, MOST_OPEN)
