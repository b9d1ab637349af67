"""Decoding what the hooks of one process log. The database leads, and this adds the present."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.decoding import cap
from turnwatch.runtimes.docker_agent import elicitations, errors
from turnwatch.runtimes.docker_agent.addon.launch import STREAMED
from turnwatch.runtimes.docker_agent.addon.mailbox import LOG_TYPE
from turnwatch.runtimes.docker_agent.confirmations import arguments_of, confirmation
from turnwatch.runtimes.docker_agent.session_state import (
    INTERRUPTED,
    MOST_CALLS,
    call_started,
    keyed,
)
from turnwatch.runtimes.docker_agent.wire import Function, ToolCall

MOST_SESSIONS = 64
_TRIGGERS: dict[str, ev.Trigger] = {"manual": "manual", "threshold": "threshold", "overflow": "overflow"}
_ANSWERS: dict[str, ev.Answer] = {"allow": "approved", "deny": "denied"}
_OUTCOMES: dict[str, ev.TurnOutcome] = {  # by why the last step ended
    **dict.fromkeys(INTERRUPTED, "cancelled"),
    **dict.fromkeys(("hook_blocked", "loop_detected"), "failed"),
}
_RULES = ("session_permissions_deny", "team_permissions_deny", "pre_tool_use_hook_deny")
Events = list[ev.Event]


class _Record(msgspec.Struct):
    """One line, as `addon/events.py` writes it."""

    type: str
    session: str
    time: float = 0.0
    turn: str = ""
    text: str = ""
    error: str = ""
    route: str = ""
    cwd: str = ""
    agent: str = ""
    parent: str = ""
    call: str = ""
    tool: str = ""
    arguments: str = ""
    complete: bool = False
    decision: str = ""
    source: str = ""  # of the decision
    failed: bool = False
    reason: str = ""
    steers: list[str] = []
    compaction_reason: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    context_limit: int = 0

    @property
    def tool_call(self) -> ToolCall:
        return ToolCall(self.call, Function(self.tool, self.arguments))


class _Run(msgspec.Struct, omit_defaults=True):
    """A session's latest run, which is one turn."""

    turn: str = ""  # empty once it has ended
    cwd: str = ""
    child: bool = False
    streamed: bool = False  # its event stream shows requests and overflows
    reason: str = ""  # why its latest step ended
    outcome: ev.TurnOutcome | None = None  # once an error or a cancel has told
    answered: float = 0.0  # when the model gave its last word
    calls: list[str] = []  # those that run
    compacting: bool = False


_decode_record = msgspec.json.Decoder(_Record).decode


class HookLogDecoder(Decoder):
    """Has one handler for each hook event."""

    runs: dict[str, _Run] = msgspec.field(default_factory=dict)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        line = _decode_record(record)
        if (handler := _HANDLERS.get(line.type.removeprefix(LOG_TYPE))) is None:
            return [ev.UnknownRecord(kind=line.type)]
        run = self.runs.pop(line.session, _Run())
        events: Events = []
        if handler is _started:
            if run.turn:  # interrupted, and its own end comes too late
                events.append(ev.TurnEnded(line.session, line.time, "cancelled"))
            run = _Run(line.turn, line.cwd, bool(line.parent), line.route == STREAMED)
        self.runs[line.session] = run
        cap(self.runs, MOST_SESSIONS)
        return [*events, *handler(line, run)]


def _started(line: _Record, run: _Run) -> Events:
    session, time = line.session, line.time
    title = line.agent if run.child else ""
    events: Events = [
        ev.SessionInfo(session, time, title, line.cwd, "", line.parent, line.call),
        ev.TurnStarted(session, time, line.turn),
    ]
    return [*events, *_prompted(line, run)] if line.text else events


def _prompted(line: _Record, run: _Run) -> Events:
    return [ev.Prompt(line.session, line.time, line.text)]


def _step_started(line: _Record, run: _Run) -> Events:
    session, time = line.session, line.time
    # The runtime's own tools, such as `transfer_task`, have no hook at their end.
    ended = [ev.CallEnded(session, time, call) for call in run.calls]
    run.calls, run.answered = [], 0.0
    steers = [ev.Steer(session, time, text) for text in line.steers]
    return [*_compaction_failed(line, run), *ended, *steers, ev.Progress(session, time)]


def _step_ended(line: _Record, run: _Run) -> Events:
    run.reason = line.reason
    return []


def _answered(line: _Record, run: _Run) -> Events:
    run.answered = line.time
    return [ev.Reply(line.session, line.time, line.text)] if line.text.strip() else []


def _ended(line: _Record, run: _Run) -> Events:
    session = line.session
    dropped: Events = [ev.Steer(session, line.time, text, "dropped") for text in line.steers]
    if line.turn != run.turn:
        return dropped
    # A stop at a limit looks like Esc, and so does a failure before the first step. The database tells, and leads.
    unsure = run.outcome is None and not run.reason
    outcome = run.outcome or ("cancelled" if unsure else _OUTCOMES.get(run.reason, "completed"))
    time = run.answered if outcome == "completed" and run.answered else line.time
    run.turn, run.calls, run.compacting = "", [], False
    events = [*dropped, ev.TurnEnded(session, time, outcome, tentative=unsure)]
    return [*events, ev.SessionEnded(session, line.time)] if run.child else events


def _cancelled(line: _Record, run: _Run) -> Events:
    run.outcome = "cancelled"
    return []


def _failed(line: _Record, run: _Run) -> Events:
    if run.outcome == "cancelled" or errors.is_cancel(line.error):
        return _cancelled(line, run)
    run.outcome = "failed"
    return [keyed(errors.failure(line.session, line.time, "", line.error, fatal=True))]


def _asked(line: _Record, run: _Run) -> Events:
    request = confirmation(line.session, line.time, line.tool_call, run.cwd, {})
    return [replace(request, complete=line.complete)]


def _decided(line: _Record, run: _Run) -> Events:
    session, time = line.session, line.time
    events: Events = [ev.RequestClosed(session, time, line.call, _ANSWERS.get(line.decision, ""))]
    if line.decision == "deny" and not run.streamed:  # no hook follows at such a call's end
        code = "" if line.source in _RULES else "tool.approval_denied"
        denied = ev.CallEnded(session, time, line.call, "denied", "The call was denied.", code, line.tool)
        return [*events, call_started(session, time, line.tool_call), denied]
    if line.decision != "allow":
        return events
    run.calls = [*run.calls[1 - MOST_CALLS :], line.call]
    # The database dates a call by its reply, so this shows that it has only now begun to run.
    events += [call_started(session, time, line.tool_call), ev.Progress(session, time, line.call)]
    if line.tool == elicitations.ASK_TOOL and not run.streamed:
        message = str((arguments_of(line.tool_call) or {}).get("message", ""))
        note = f"{elicitations.ONLY_IN_AGENT.capitalize()}."
        events.append(ev.RequestOpened(session, time, line.call, message, "question", line.call, detail=note))
    return events


def _call_ended(line: _Record, run: _Run) -> Events:
    run.calls = [call for call in run.calls if call != line.call]
    return [errors.call_ended(line.session, line.time, line.call, line.tool, line.text, line.failed)]


def _compaction_started(line: _Record, run: _Run) -> Events:
    session, time, trigger = line.session, line.time, _TRIGGERS.get(line.compaction_reason, "")
    events = [
        *_compaction_failed(line, run),
        ev.Usage(session, time, context_limit=line.context_limit or None),
    ]
    if trigger == "manual":  # no hook would follow its failure, and it would seem to run for ever
        return events
    if trigger == "overflow":
        overflow = ev.Failure(session, time, "llm.context_overflow", errors.OVERFLOW, inferred=True)
        events.append(keyed(overflow, stored=run.streamed))
    run.compacting = True
    return [*events, ev.CompactionStarted(session, time, trigger, line.input_tokens + line.output_tokens)]


def _compaction_ended(line: _Record, run: _Run) -> Events:
    run.compacting, trigger = False, _TRIGGERS.get(line.compaction_reason, "")
    before = line.input_tokens + line.output_tokens
    return [ev.CompactionEnded(line.session, line.time, "ok", trigger, before, extra=trigger == "manual")]


def _compaction_failed(line: _Record, run: _Run) -> Events:
    """Only success has a hook. If it was skipped instead, the database has no such attempt, and none is shown."""
    was_running, run.compacting = run.compacting, False
    return [ev.CompactionEnded(line.session, line.time, "failed")] if was_running else []


_HANDLERS: dict[str, Callable[[_Record, _Run], Events]] = {
    "session_start": _started,
    "user_prompt_submit": _prompted,
    "turn_start": _step_started,
    "before_llm_call": _cancelled,  # logged only when it stops the run
    "permission_request": _asked,
    "on_tool_approval_decision": _decided,
    "post_tool_use": _call_ended,
    "stop": _answered,
    "turn_end": _step_ended,
    "on_error": _failed,
    "before_compaction": _compaction_started,
    "after_compaction": _compaction_ended,
    "session_end": _ended,
}

HOOK_LOG = Format(
    "docker-agent/hooks",
    version=2,
    decoder=HookLogDecoder,
    role="stream",
    recognise=lambda records: any(str(record.get("type")).startswith(LOG_TYPE) for record in records),
    blind=("retries",),
    whole_bodies=False,
)
