"""The events of one run, which turnwatch shows as a turn."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.previews import preview
from turnwatch.runtimes.agent_factory import requests
from turnwatch.runtimes.agent_factory.codes import (
    CATCH_ALL,
    RESTART,
    Cause,
    cause_of,
    is_graceful,
    model_cause,
    tool_code,
)
from turnwatch.runtimes.agent_factory.records import EVENT_TYPES, Body
from turnwatch.runtimes.decoding import call_text, cap

MESSAGE_KEPT = 2000
MOST_DENIED = 64
MOST_UNSTARTED = 64
# An export never has the text behind the catch-all code, but it shows how far the last step got.
Stage = Literal["", "preparing", "asking", "answered"]
_FAILED_WHILE: dict[Stage, tuple[str, str]] = {
    "preparing": ("context.failed", "The run failed before its step made a model request"),
    "answered": ("llm.invalid_response", "The run failed on the model's reply, which was not kept"),
}


class Run(msgspec.Struct):
    """What the decoder remembers of an open run."""

    session: str
    id: str
    turn: str  # the id, made unique if the run is taken up again after an error
    prompted: bool = False
    # A manual compaction is a run whose turn starts without a message.
    only_compacts: bool = False
    compacted: bool = False
    waiting: bool = False
    summarised: bool = False  # a compaction succeeded, and its figures follow in the same append
    claimed: bool = False  # the next user message is a steer that is already counted
    cancelled: bool = False  # a call ignored a cancel, for which the runtime fails the run
    denied: list[str] = []
    unstarted: dict[str, requests.Call] = {}  # by id
    failure: ev.Failure | None = None  # the latest, until the run gets past it
    admitted: bool = False  # more than its prompt was seen
    stage: Stage = ""  # of the last step; empty once that has a kept reply or a failure

    def decode(self, time: float, body: Body) -> Iterator[ev.Event]:
        session = self.session
        if self.summarised:
            self.summarised = False
            yield _compacted(session, time, body)
        self.admitted = self.admitted or body.type != "user_message"
        match body.type:
            case "step_started":
                self.stage = "preparing"
                if self.failure and self.failure.native_code == RESTART:
                    self.failure = None
                yield ev.Progress(session, time)
            case "turn_started":
                self.only_compacts = not self.prompted
            case "user_message":
                yield from self._user_message(time, body.text)
            case "assistant_message" | "assistant_tool_calls":
                self.failure, self.stage = None, ""
                if body.text:
                    yield ev.Reply(session, time, body.text)
            case "model_request_prepared":
                self.stage = "asking"
                yield ev.SessionInfo(session, time, model=body.metering.model if body.metering else "")
            case "usage_recorded":
                yield from self._usage(time, body)
            case "model_attempt_failed":
                yield from self._attempt_failed(time, body)
            case "retry_scheduled" if self.failure:
                yield replace(self.failure, attempt=body.attempt, retry_at=time + body.delay_ms / 1000)
            case "tool_call":
                self.stage = ""
                self.unstarted[body.call_id] = requests.Call(body.tool, body.arguments, body.complete)
                cap(self.unstarted, MOST_UNSTARTED)
                yield ev.CallStarted(session, time, body.call_id, body.tool, *call_text(body.arguments))
            case "tool_authorization":
                if body.status == "denied":
                    self.denied.append(body.call_id)
                    cap(self.denied, MOST_DENIED)
            case "tool_execution_started":
                self.unstarted.pop(body.call_id, None)
                yield ev.Progress(session, time, body.call_id)
            case "tool_result":
                self.unstarted.pop(body.call_id, None)
                yield self._tool_result(time, body)
            case "compaction_started":
                yield ev.CompactionStarted(session, time, self._trigger())
                self.failure = None
            case "compaction_finished":
                yield from self._compaction_finished(time, body)
            case "run_waiting" if self.waiting:
                pass  # it names the request before it
            case "interaction_requested" | "run_waiting":
                self.waiting = True
                yield requests.opened(session, time, body, self.unstarted.get(body.payload_text("call_id")))
            case "interaction_resolved" | "run_resumed":
                self.waiting = False
                yield requests.closed(session, time, body)
            case "extension":
                yield from self._extension(time, body)
            case "run_finished":
                yield from self._finished(time, body)
            case other if other in EVENT_TYPES:  # bookkeeping that other events already tell of
                yield ev.Progress(session, time)
            case other:
                yield ev.Notice(session, time, f"Unknown event {other}")
                yield ev.UnknownRecord(session, time, other)

    def _fail(
        self, time: float, key: str, cause: Cause, message: str, native: str | None = None
    ) -> ev.Failure:
        self.stage = ""
        self.failure = ev.Failure(
            self.session,
            time,
            cause.code,
            preview(message, MESSAGE_KEPT),
            f"{self.turn}:{key}",
            native_code=native,
            http_status=cause.http_status,
            inferred=cause.inferred,
        )
        return self.failure

    def _user_message(self, time: float, text: str) -> Iterator[ev.Event]:
        if not self.claimed:
            yield (ev.Steer if self.prompted else ev.Prompt)(self.session, time, text)
        self.prompted, self.only_compacts, self.claimed = True, False, False

    def _usage(self, time: float, body: Body) -> Iterator[ev.Event]:
        # The figures for a failed attempt are the runtime's estimate of what it may be billed.
        if body.metering and body.metering.outcome != "completed":
            return
        of_model = body.operation_id.startswith("model:")
        if of_model and self.stage == "asking":
            self.stage = "answered"
        if total := body.prompt_tokens + body.completion_tokens:
            context = total if of_model else None
            yield ev.Usage(self.session, time, context, None, body.prompt_tokens, body.completion_tokens)

    def _attempt_failed(self, time: float, body: Body) -> Iterator[ev.Event]:
        error = body.error or ""
        if not is_graceful(error):
            yield self._fail(time, f"{body.step}:{body.attempt}", model_cause(error), error)
            return
        self.failure, self.stage = None, ""
        if error == "steered":
            yield ev.Notice(self.session, time, "A steer cut the model's attempt short")

    def _tool_result(self, time: float, body: Body) -> ev.CallEnded:
        error = body.result.get("error") if isinstance(body.result, dict) else None
        output = error if body.is_error and isinstance(error, str) else call_text(body.result)[1]
        ended = ev.CallEnded(self.session, time, body.call_id, "ok", output)
        if not body.is_error:
            return ended
        if body.cancelling or is_graceful(output.partition(";")[0]):
            self.cancelled = True
            return replace(ended, outcome="cancelled")
        if output == "user_answer_requires_replan":  # the call that asked is dropped once it has its answer
            return replace(ended, outcome="cancelled")
        code = tool_code(output)
        denied = body.call_id in self.denied or code == "tool.approval_denied"
        return replace(ended, outcome="denied" if denied else "failed", code=code)

    def _trigger(self) -> ev.Trigger:
        if self.failure and self.failure.code == "llm.context_overflow":
            return "overflow"
        return "manual" if self.only_compacts else "threshold"

    def _compaction_finished(self, time: float, body: Body) -> Iterator[ev.Event]:
        self.compacted = True
        error = body.error or ""
        if body.status == "completed" and not error:
            self.summarised = True
            return
        if is_graceful(error):
            yield ev.CompactionEnded(self.session, time, "cancelled")
            return
        native = error if error.isidentifier() else ""
        cause = cause_of(native, error)
        if cause.code == "unknown":
            cause = Cause("compaction.failed")
        yield self._fail(time, body.compaction_id, cause, error, native or None)
        yield ev.CompactionEnded(self.session, time, "failed")

    def _extension(self, time: float, body: Body) -> Iterator[ev.Event]:
        session = self.session
        match body.event_type:
            case "compaction_observed" if (
                body.payload_int("tier") == 1
            ):  # old results condensed, with no summary
                yield replace(_compacted(session, time, body), trigger="threshold")
            case "after_tool_failed" if not is_graceful(body.payload_text("error")):
                error = body.payload_text("error")
                late = cause_of("", error).code == "hook.deadline"
                key = f"{body.payload_text('call_id')}:hook"
                yield ev.Failure(session, time, "hook.deadline" if late else "hook.failed", error, key)
            case "step_rejected" | "pre_step_rejected":
                self.stage = ""
                yield ev.Notice(session, time, f"A hook stopped the run: {body.payload_text('reason')}")
            case "conclusion_requested":
                yield ev.Notice(
                    session, time, f"The model was told to conclude: {body.payload_text('reason')}"
                )
            case _:
                yield ev.Progress(session, time)

    def _finished(self, time: float, body: Body) -> Iterator[ev.Event]:
        native = body.error_code or body.status
        outcome: ev.TurnOutcome = "completed" if body.status == "completed" else "failed"
        if is_graceful(native) or body.status == "cancelled":
            outcome = "cancelled"
        elif self.cancelled and native == "tool_outcome_unknown":
            outcome = "cancelled"
            yield ev.Notice(self.session, time, "A tool did not stop when asked: its outcome is unknown")
        if outcome == "failed":
            yield self._fatal(time, native, body.error or "")
        if self.only_compacts and not self.compacted:
            yield ev.CompactionEnded(
                self.session, time, "skipped" if outcome == "completed" else outcome, "manual"
            )
        yield ev.TurnEnded(self.session, time, outcome, self.turn)

    def _fatal(self, time: float, native: str, text: str) -> ev.Failure:
        """The run's code mostly stands for the attempt that failed just before."""
        cause, last = cause_of(native, text), self.failure
        vague = not text and native in (CATCH_ALL, "failed")
        if vague and native == CATCH_ALL and self.stage in _FAILED_WHILE:
            code, message = _FAILED_WHILE[self.stage]
            last = self._fail(time, "end", Cause(code, inferred=True), message)
        elif last is None or not (vague or cause.code == last.code):
            key = f"restart@{time}" if native == RESTART else "end"  # a run can outlive several
            last = self._fail(time, key, cause, text or f"The run ended with {native}", native)
        return replace(last, fatal=True, native_code=native)


def _compacted(session: str, time: float, body: Body) -> ev.CompactionEnded:
    before, after = body.payload_int("before_tokens"), body.payload_int("after_tokens")
    return ev.CompactionEnded(session, time, tokens_before=before, tokens_after=after)
