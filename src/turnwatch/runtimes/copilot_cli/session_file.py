"""Decoding a session's events.jsonl, which also holds the events of its sub-agents."""

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.limits import MOST_OPEN
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.copilot_cli import errors, records, requests, tools
from turnwatch.runtimes.copilot_cli.conversation import ABORT_FOLLOWS_WITHIN, Conversation
from turnwatch.runtimes.decoding import cap, parse_time, record_decoder, unknown_unless, unread_kind

Events = Sequence[ev.Event]
NANO_CREDITS_IN_A_DOLLAR = 1e11
_TRIGGERS: dict[str | None, ev.Trigger] = {
    "manual": "manual",
    "threshold": "threshold",
    "memory_pressure": "threshold",
    "context_limit_retry": "overflow",
}
_RESTARTED = "Copilot's process ended during this turn, and the session was resumed"


class _At(NamedTuple):
    """Whose a record is, and its time and id."""

    agent: Conversation
    time: float
    key: str

    @property
    def stamp(self) -> tuple[str, float]:
        return self.agent.session, self.time


class SessionFileDecoder(Decoder):
    """The state of one events.jsonl."""

    main: Conversation = msgspec.field(default_factory=Conversation)
    sub_agents: dict[str, Conversation] = {}  # by `agentId`, or else by their parent's call
    calls: dict[str, str] = {}  # the tool of each open call
    cwd: str = ""
    copied_until: float = 0.0  # a fork begins with its origin's records, which are older than its start
    records_usage: bool = False  # older versions tell tokens only in messages and at the end
    compacting_since: float | None = None  # of a compaction that runs beside the turn

    def decode(self, record: bytes) -> Events:
        line = _decode_envelope(record)
        if not isinstance(line, records.Envelope):
            return line
        if line.ephemeral:
            return ()
        if line.type not in _HANDLERS:
            return () if line.type.startswith(records.SKIPPED_FAMILIES) else _unknown(line.type)
        decode_data, handle = _HANDLERS[line.type]
        data, time = decode_data(line.data), parse_time(line.timestamp)
        if self.copied_until:
            if 0 < time < self.copied_until:
                return ()
            self.copied_until = 0.0
        if not self.main.session:
            named = data.session_id if isinstance(data, records.Opening) else None
            self.main.session = named or self._id_from_path()
        agent, introduction = self._agent_of(line, data, time)
        events = handle(self, _At(agent, time, line.id or ""), data)
        return [*introduction, *events] if introduction else events

    def _id_from_path(self) -> str:
        name = self.fallback_id
        return PurePath(self.source).parent.name or name if name == "events" else name

    def _agent_of(self, line: records.Envelope, data: Any, time: float) -> tuple[Conversation, Events]:
        is_its_edge = isinstance(data, records.SubAgent)
        call = data.tool_call_id if is_its_edge else getattr(data, "parent_tool_call_id", None)
        name = line.agent_id or call
        if not name:
            return self.main, ()
        if agent := self.sub_agents.get(name):
            return agent, ()
        # A call's id may come again in other sessions.
        session = f"{name}-{self.main.session[:8]}" if name == call else name
        parent = self.sub_agents.get(data.parent_id or "", self.main) if is_its_edge else self.main
        agent = self.sub_agents[name] = Conversation(session, parent.session)
        cap(self.sub_agents, MOST_OPEN)
        return agent, [
            ev.SessionInfo(session, time, cwd=self.cwd, parent=agent.parent, parent_call=call or "")
        ]

    # The session

    def _started(self, at: _At, opening: records.Opening) -> Events:
        if at.agent is self.main and at.agent.turn == "none":
            self.copied_until = min(parse_time(opening.start_time), at.time)
        version = ev.SessionInfo(*at.stamp, version=opening.copilot_version or "")
        place = self._moved(at, opening.context) if opening.context else ()
        return [version, *place, *at.agent.uses(at.time, opening.selected_model)]

    def _resumed(self, at: _At, opening: records.Opening) -> Events:
        events: list[ev.Event] = []
        if not (opening.session_was_active or opening.already_in_use or opening.continue_pending_work):
            if at.agent.is_running:
                events.append(ev.Failure(*at.stamp, "internal", _RESTARTED, at.key, fatal=True))
            events += [*at.agent.end(at.time, "failed"), *self._end_sub_agents(at.time)]
        place = self._moved(at, opening.context) if opening.context else ()
        model = at.agent.uses(at.time, opening.selected_model)
        return [*events, *place, *model, ev.Notice(*at.stamp, "The session was resumed")]

    def _moved(self, at: _At, place: records.Place) -> Events:
        self.cwd = place.cwd or self.cwd
        branch = None if place.pending_git_context else place.branch or ""
        return [ev.SessionInfo(*at.stamp, cwd=self.cwd, branch=branch)]

    def _shut_down(self, at: _At, totals: records.Totals) -> Events:
        events = list(self._totals(at, totals))
        if totals.shutdown_type == "error":
            reason = totals.error_reason or "Copilot stopped with an error"
            events.append(ev.Failure(*at.stamp, "internal", reason, at.key, fatal=at.agent.is_running))
        events += at.agent.end(at.time, "failed" if totals.shutdown_type == "error" else "cancelled")
        if at.agent is self.main:
            events += self._end_sub_agents(at.time)
        return [*events, ev.SessionEnded(*at.stamp)]

    def _model_changed(self, at: _At, change: records.ModelChange) -> Events:
        return at.agent.uses(at.time, change.new_model or change.chosen_model)

    def _remarked(self, at: _At, remark: records.Remark) -> Events:
        return [ev.Notice(*at.stamp, remark.message)] if remark.message else ()

    def _shortened(self, at: _At, _: records.Nothing) -> Events:
        return [ev.Notice(*at.stamp, "Messages were dropped from the context, with no summary")]

    # Turns

    def _user_message(self, at: _At, said: records.UserMessage) -> Events:
        return at.agent.user_message(at.time, at.key, said)

    def _notified(self, at: _At, remark: records.Remark) -> Events:
        return at.agent.notified(at.time, remark.content or "")

    def _step_started(self, at: _At, _: records.Step) -> Events:
        return at.agent.step_started(at.time, at.key)

    def _assistant_message(self, at: _At, said: records.AssistantMessage) -> Events:
        events = at.agent.assistant_message(at.time, at.key, said)
        if said.output_tokens and not self.records_usage:
            events.append(ev.Usage(*at.stamp, output_tokens=said.output_tokens))
        return events

    def _step_ended(self, at: _At, _: records.Step) -> Events:
        return at.agent.step_ended(at.time)

    def _task_complete(self, at: _At, task: records.TaskComplete) -> Events:
        """Autopilot ends on this tool, with no further message."""
        if task.outcome == "continue" or (task.success is False and task.outcome is None):
            return ()
        at.agent.step = "answered"
        return [ev.Reply(*at.stamp, task.summary, at.key)] if task.summary else ()

    def _aborted(self, at: _At, _: records.Nothing) -> Events:
        """Sub-agents may work on, even those that the turn waited for. Their own records tell."""
        return at.agent.aborted(at.time)

    def _failed(self, at: _At, error: records.Error) -> Events:
        agent = at.agent
        if (
            errors.is_of_model(error)
            and agent.turn == "completed"
            and at.time - agent.ended < ABORT_FOLLOWS_WITHIN
        ):
            agent.turn = "running"  # the stream broke off after a part of the reply
        fatal = agent.is_running and (agent.step == "none" or errors.is_of_model(error))
        failure = errors.failure(*at.stamp, at.key, error, fatal)
        return [failure, *agent.end(at.time, "failed")] if fatal else [failure]

    # Calls and requests

    def _call_started(self, at: _At, call: records.CallStart) -> Events:
        self.calls[call.tool_call_id] = call.tool_name
        cap(self.calls, MOST_OPEN)
        events: list[ev.Event] = [tools.started(*at.stamp, call)]
        if question := requests.question(*at.stamp, call):
            events.append(question)
        if tasks := tools.listed_tasks(call.tool_name, call.arguments):
            events.append(ev.SessionInfo(*at.stamp, tasks=tasks))
        return events

    def _call_ended(self, at: _At, call: records.CallEnd) -> Events:
        if call.is_user_requested:  # a command typed after `!` is no part of a turn
            return ()
        tool = self.calls.pop(call.tool_call_id, "")
        ended = tools.ended(*at.stamp, tool, call)
        if tool in ("ask_user", "exit_plan_mode"):  # else the call's success would read as an approval
            return [ev.RequestClosed(*at.stamp, call.tool_call_id), ended]
        return [ended]

    def _permission_asked(self, at: _At, asked: records.PermissionAsked) -> Events:
        return () if asked.resolved_by_hook else [requests.permission(*at.stamp, asked, self.cwd)]

    def _permission_answered(self, at: _At, answered: records.PermissionAnswered) -> Events:
        return [requests.permission_answer(*at.stamp, answered)]

    # Sub-agents

    def _sub_agent_started(self, at: _At, started: records.SubAgent) -> Events:
        agent, title = at.agent, started.agent_display_name or started.agent_name or ""
        info = ev.SessionInfo(*at.stamp, title, parent_call=started.tool_call_id)
        return [info, *agent.uses(at.time, started.model), *agent.work(at.time, at.key)]

    def _sub_agent_ended(self, at: _At, ended: records.SubAgent) -> Events:
        agent = at.agent
        if ended.error is not None and agent.turn != "stopped":
            agent.turn = "running"
            failure = errors.failure(*at.stamp, at.key, records.Error(message=ended.error), fatal=True)
            return [failure, *agent.end(at.time, "failed")]
        return agent.end(at.time, "cancelled" if ended.cancelled else "completed")

    def _end_sub_agents(self, time: float) -> list[ev.Event]:
        return [event for agent in self.sub_agents.values() for event in agent.end(time, "cancelled")]

    # Compactions and usage

    def _compaction_started(self, at: _At, started: records.Compaction) -> Events:
        trigger = _TRIGGERS.get(started.trigger, "")
        window = ev.Usage(*at.stamp, started.current_tokens, started.token_limit)
        if trigger == "threshold" or (not trigger and at.agent.is_running):
            # The turn goes on meanwhile and may end first, so this attempt is told whole at its end.
            self.compacting_since = at.time
            return [window, ev.Notice(*at.stamp, "Compacting in the background")]
        self.compacting_since = None
        return [window, ev.CompactionStarted(*at.stamp, trigger, started.current_tokens)]

    def _compaction_ended(self, at: _At, ended: records.Compaction) -> Events:
        since, self.compacting_since = self.compacting_since, None
        outcome = _compaction_outcome(ended)
        trigger = _TRIGGERS.get(ended.trigger, "threshold" if since and not ended.trigger else "")
        tokens = (ended.pre_compaction_tokens, ended.post_compaction_tokens)
        failure = [errors.compaction_failure(*at.stamp, at.key, ended)] if outcome == "failed" else []
        return [*failure, ev.CompactionEnded(*at.stamp, outcome, trigger, *tokens, since)]

    def _usage(self, at: _At, record: records.UsageRecord) -> Events:
        if (usage := record.usage) is None:
            return ()
        self.records_usage = True
        sent, received = usage.input_tokens, usage.output_tokens
        events: list[ev.Event] = []
        if usage.interaction_type in (None, "conversation-agent", "conversation-user") or (
            usage.interaction_type == "conversation-subagent" and at.agent is not self.main
        ):
            context = sent + (received or 0) if sent else None
            events.append(ev.Usage(*at.stamp, context, usage.max_prompt_tokens, sent, received))
            events += errors.cut_short(*at.stamp, at.key, usage.finish_reason)
        else:  # a request beside the conversation, such as for a summary
            events.append(ev.Usage(*at.stamp, input_tokens=sent, output_tokens=received))
        if quota := _quota(usage):
            events.append(ev.SessionInfo(self.main.session, at.time, quota=quota))
        return events

    def _totals(self, at: _At, totals: records.Totals) -> Events:
        cost = totals.total_nano_aiu / NANO_CREDITS_IN_A_DOLLAR if totals.total_nano_aiu else None
        used = [model.usage for model in (totals.model_metrics or {}).values() if model.usage]
        if used and not self.records_usage:
            sent, received = sum(u.input_tokens or 0 for u in used), sum(u.output_tokens or 0 for u in used)
            return [ev.Usage(*at.stamp, totals.current_tokens, None, sent, received, cost, total=True)]
        return [ev.Usage(*at.stamp, cost=cost, total=True)] if cost else ()


def _compaction_outcome(ended: records.Compaction) -> ev.CompactionOutcome:
    if ended.outcome == "cancelled" or (ended.outcome is None and ended.error == "Compaction Cancelled"):
        return "cancelled"
    if ended.outcome in (None, "applied", "failed"):
        return "ok" if ended.success else "failed"
    return "skipped"


def _quota(usage: records.Usage) -> tuple[ev.Quota, ...]:
    return tuple(
        ev.Quota(name.replace("_", " "), 100 - left, parse_time(allowance.reset_date) or None)
        for name, allowance in sorted((usage.quota_snapshots or {}).items())
        if (left := allowance.remaining_percentage) is not None
        and allowance.entitlement_requests
        and not allowance.is_unlimited_entitlement
    )


def _unknown(kind: str) -> Events:
    return unknown_unless(kind, records.SKIPPED)


_D = SessionFileDecoder
_HANDLERS: dict[str, tuple[Callable[[msgspec.Raw], Any], Callable[[_D, _At, Any], Events]]] = {
    kind: (msgspec.json.Decoder(data, strict=False).decode, handle)  # a count may be written as 40.0
    for kind, data, handle in (
        ("session.start", records.Opening, _D._started),
        ("session.resume", records.Opening, _D._resumed),
        ("session.context_changed", records.Place, _D._moved),
        ("session.shutdown", records.Totals, _D._shut_down),
        ("session.model_change", records.ModelChange, _D._model_changed),
        ("session.auto_mode_resolved", records.ModelChange, _D._model_changed),
        ("session.info", records.Remark, _D._remarked),
        ("session.warning", records.Remark, _D._remarked),
        ("session.truncation", records.Nothing, _D._shortened),
        ("session.context_cleared", records.Nothing, _D._shortened),
        ("user.message", records.UserMessage, _D._user_message),
        ("system.notification", records.Remark, _D._notified),
        ("assistant.turn_start", records.Step, _D._step_started),
        ("assistant.message", records.AssistantMessage, _D._assistant_message),
        ("assistant.turn_end", records.Step, _D._step_ended),
        ("session.task_complete", records.TaskComplete, _D._task_complete),
        ("abort", records.Nothing, _D._aborted),
        ("session.error", records.Error, _D._failed),
        ("tool.execution_start", records.CallStart, _D._call_started),
        ("tool.execution_complete", records.CallEnd, _D._call_ended),
        ("permission.requested", records.PermissionAsked, _D._permission_asked),
        ("permission.completed", records.PermissionAnswered, _D._permission_answered),
        ("subagent.started", records.SubAgent, _D._sub_agent_started),
        ("subagent.completed", records.SubAgent, _D._sub_agent_ended),
        ("subagent.failed", records.SubAgent, _D._sub_agent_ended),
        ("session.compaction_start", records.Compaction, _D._compaction_started),
        ("session.compaction_complete", records.Compaction, _D._compaction_ended),
        ("session.usage_record", records.UsageRecord, _D._usage),
        ("session.usage_checkpoint", records.Totals, _D._totals),
    )
}
_decode_envelope = record_decoder(
    msgspec.json.Decoder(records.Envelope).decode,
    lambda fields: unread_kind(fields.get("type"), _HANDLERS, records.SKIPPED),
)
_OWN_TYPES = (
    "session.start",
    "user.message",
    "assistant.turn_start",
    "assistant.message",
    "tool.execution_start",
)


def _recognise(first: Sequence[dict[str, Any]]) -> bool:
    return any(r.get("type") in _OWN_TYPES and isinstance(r.get("data"), dict) for r in first)


SESSION_FILE = Format("copilot-cli/events", 1, SessionFileDecoder, "record", _recognise, blind=("retries",))
