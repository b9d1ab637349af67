"""Decoding Docker Agent's events: from /events, from a turn's POST, or from `run --exec --json`."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.runtimes.api import Format, LiveOutput
from turnwatch.runtimes.decoding import parse_time, record_decoder, unknown_unless, unread_kind
from turnwatch.runtimes.docker_agent import elicitations, errors
from turnwatch.runtimes.docker_agent.confirmations import confirmation
from turnwatch.runtimes.docker_agent.session_state import ITERATION_LIMIT, SessionState, keyed
from turnwatch.runtimes.docker_agent.session_tree import Events, SessionTree
from turnwatch.runtimes.docker_agent.wire import ATTACHED, IN_SESSION, LEFT_SESSION, Kind, Record

_decode_record = record_decoder(
    msgspec.json.Decoder(Record).decode, lambda outline: unread_kind(outline.type, _HANDLERS, _SKIPPED), Kind
)


class StreamDecoder(SessionTree):
    """Decodes one event stream, with one handler for each type of event."""

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        event = _decode_record(record)
        if not isinstance(event, Record):
            return event
        handler = _HANDLERS.get(event.type)
        if handler is None:
            return unknown_unless(event.type, _SKIPPED)
        if self.root_unknown and not event.session_id:
            return ()
        # Some types always carry Go's zero time. They follow their cause at once, apart from errors.
        stamp = parse_time(event.timestamp)
        self.time = stamp or self.time
        events = handler(self, event)
        self.root_unknown = self.root_unknown and self.root is None
        if stamp or event.type not in ("error", "model_fallback"):
            return events
        return [replace(each, time=0.0) for each in events]

    # Sessions and turns

    def _attached(self, event: Record) -> Events:
        self.cwd = event.working_dir
        self.time = self.time or parse_time(event.created_at)  # connecting is no sign of life
        events: Events = []
        if self.root is None and not self.root_unknown:
            self._become_root(event.session_id, events)
        return [*events, ev.SessionInfo(event.session_id, self.time, event.title, self.cwd)]

    def _gap(self, event: Record) -> Events:
        """Ends the open turns, whose outcome is lost. The server's whole buffer follows, and may open another."""
        if self.root is None:
            self.root_unknown = True
            return []
        events: Events = [
            ev.Notice(self.root.id, self.time, "Some events were missed: the server dropped them")
        ]
        for child in self.children:
            events += [ev.TurnEnded(child.id, self.time), ev.SessionEnded(child.id, self.time)]
        if self.root.running:
            events.append(ev.TurnEnded(self.root.id, self.time))
        events += self.root.abandon_compaction(self.time)
        self.root, self.children = SessionState(self.root.id, agent=self.root.agent), []
        self.after_gap = True
        return events

    def _in_session(self, event: Record) -> Events:
        events: Events = []
        self._become_root(event.session_id, events)
        self.after_gap = True
        return events

    def _left_session(self, event: Record) -> Events:
        if self.root is None or self.root.id != event.session_id:
            return []
        self.root, self.root_unknown, self.after_gap = None, True, False
        return [ev.SessionEnded(event.session_id, self.time)]

    def _message_added(self, event: Record) -> Events:
        """After a gap, this may be the only event that names a sub-session which only calls tools."""
        session = self._known(event)
        if session and session.at_limit:
            session.stopped_at_limit = True
        return self._working(event)[1] if self.after_gap and session is None else []

    def _exited(self, event: Record) -> Events:
        return [ev.SessionEnded(self.root.id, self.time)] if self.root else []

    def _team(self, event: Record) -> Events:
        self.opening = True
        return []

    def _title(self, event: Record) -> Events:
        return [ev.SessionInfo(event.session_id, self.time, event.title)] if event.session_id else []

    def _agent(self, event: Record) -> Events:
        """Sent before each model call, and at start-up. Only the one at start-up has the context limit."""
        session = self._known(event)
        if session is None or not session.running:
            self.model, self.context_limit = event.model, event.context_limit or self.context_limit
            return []
        if event.agent_name != session.agent and session.calls:
            return []  # of a sub-agent that is about to start
        session.phase, self.opening = "" if session.calls else "asking", False
        answer: ev.Answer = "approved" if session.at_limit else ""
        events = [] if session.request_call else session.close_request(self.time, answer)
        if session.questions and not session.calls:
            events += session.close_questions_before(self.time)
        return [
            *events,
            ev.SessionInfo(session.id, self.time, model=event.model),
            ev.Progress(session.id, self.time),
        ]

    def _user_message(self, event: Record) -> Events:
        session = self._known(event)
        if self.root and session and session.running and not self.opening:
            session.phase = ""
            # The queue is the root's, though whichever agent runs takes from it.
            steer = ev.Steer(self.root.id, self.time, event.message)
            return (
                [steer, ev.Notice(session.id, self.time, f"Steered: {event.message}")]
                if session.parent
                else [steer]
            )
        delegating = any(task.agent for waiting in self.sessions() for task in waiting.calls.values())
        if self.root and event.session_id != self.root.id and (delegating or self.after_gap):
            return []  # a sub-agent's, whose prompt is its task
        events = self.close_turn(self.time)
        root = self._become_root(event.session_id, events)
        root.near_limit = root.near_limit and event.session_position != 0
        return [*events, *root.abandon_compaction(self.time), ev.Prompt(root.id, self.time, event.message)]

    def _started(self, event: Record) -> Events:
        return self._working(event)[1]

    def _stopped(self, event: Record) -> Events:
        if self._known(event) is None and self.root and self.root.running:
            return []  # of a sub-session that was never seen
        session, events = self._working(event)
        if session.parent:
            self.children.remove(session)
        else:
            self.after_gap = False
            events += self._stop_children(self.time, event.reason)
        return [*events, *session.stop(self.time, event.reason, event.finish_reason)]

    def _recovered(self, event: Record) -> Events:
        return self.close_turn(self.time) if self.root and self.root is self._known(event) else []

    # The model

    def _delta(self, event: Record) -> Events:
        session, events = self._working(event)
        if event.type == "agent_choice":
            session.add_to_reply(event.content)
        return [*events, ev.Progress(session.id, self.time)]

    def _usage(self, event: Record) -> Events:
        session = self._known(event)
        events: Events = []
        if session is None and (self.root is None or (self.opening and not self.root.running)):
            session = self._become_root(event.session_id, events)  # a stored session was loaded
        if session is None or event.usage is None:
            return events  # a background agent's, of which nothing else is sent
        if session.parent:  # its calls come next, and name only the agent
            self.children.remove(session)
            self.children.append(session)
        self.opening = self.opening and not session.running
        return [*events, *session.count(self.time, event.usage)]

    def _error(self, event: Record) -> Events:
        session = self._known(event)
        events: Events = []
        if session is None or event.code:
            session, events = self._working(event)
        if event.type == "budget_exceeded":
            return [*events, *session.fail(self.time, event.type, event.message)]
        return [*events, *session.fail(self.time, event.code, event.error)]

    def _warning(self, event: Record) -> Events:
        if event.message.startswith(errors.OVERFLOW):
            session, events = self._working(event)
            return [*events, *session.overflow(self.time, event.message)]
        known = self._known(event)
        return [ev.Notice(known.id, self.time, event.message)] if known else []

    def _fallback(self, event: Record) -> Events:
        session, events = self._working(event)
        message = f"{event.failed_model} failed, so {event.fallback_model} is tried: {event.reason}"
        return [*events, keyed(errors.failure(session.id, self.time, "", message, fatal=False), stored=False)]

    def _compaction(self, event: Record) -> Events:
        events: Events = []
        session = self._owner(event, events)
        if event.status == "started":
            return [*events, *session.start_compaction(self.time)]
        return (
            [*events, *session.end_compaction(self.time, event.outcome)]
            if event.status == "completed"
            else events
        )

    # Calls and requests

    def _call(self, event: Record) -> Events:
        if event.tool_call is None:
            return []
        session, events = self._working(event)
        was_confirmed = event.tool_call.id in session.calls
        call = session.open_call(self.time, event.tool_call)
        if event.type == "tool_call_confirmation":
            asked = confirmation(session.id, self.time, event.tool_call, self.cwd, event.metadata or {})
            return [*events, call, *session.ask(asked)]
        if session.request == call.call:
            events += session.close_request(self.time, "approved")
        elif was_confirmed:  # the next confirmation came first and closed its request, so show that it runs
            return [*events, call, ev.Progress(session.id, self.time, call.call)]
        return [*events, call]

    def _output(self, event: Record) -> Events:
        session, events = self._working(event)
        return [*events, ev.Progress(session.id, self.time, event.tool_call_id)]

    def _response(self, event: Record) -> Events:
        session, events = self._working(event)
        call, tool = event.tool_call_id, event.tool_definition.name if event.tool_definition else ""
        failed = bool(event.result and event.result.is_error)
        ended = errors.call_ended(session.id, self.time, call, tool, event.response, failed)
        session.calls.pop(call, None)
        if session.request_call == call:
            events += session.close_request(self.time, "denied" if ended.outcome == "denied" else "")
        return [*events, *session.close_questions_of(call, self.time, event.response), ended]

    def _request(self, event: Record) -> Events:
        session, events = self._working(event)
        moment = f"{self.time * 1000:.0f}"
        if event.type == "max_iterations_reached":
            text = f"10 more iterations, after the limit of {event.max_iterations}"
            request = ev.RequestOpened(session.id, self.time, f"{ITERATION_LIMIT}-{moment}", text)
        elif event.type == "runtime_paused":
            name, note = f"pause-{moment}", f"{elicitations.ONLY_IN_AGENT.capitalize()}."
            request = ev.RequestOpened(
                session.id, self.time, name, "/pause to go on", "question", detail=note
            )
        else:
            return [*events, session.elicit(self.time, event)]
        return [*events, *session.ask(request)]

    def _question_closed(self, event: Record) -> Events:
        name = event.elicitation_id
        return [each.close_question(name, self.time) for each in self.sessions() if name in each.questions]


_HANDLERS: dict[str, Callable[[StreamDecoder, Record], Events]] = {
    ATTACHED: StreamDecoder._attached,
    "gap": StreamDecoder._gap,
    IN_SESSION: StreamDecoder._in_session,
    LEFT_SESSION: StreamDecoder._left_session,
    "message_added": StreamDecoder._message_added,
    "session_exited": StreamDecoder._exited,
    "session_recovered": StreamDecoder._recovered,
    "session_title": StreamDecoder._title,
    "team_info": StreamDecoder._team,
    "agent_info": StreamDecoder._agent,
    "user_message": StreamDecoder._user_message,
    "stream_started": StreamDecoder._started,
    "stream_stopped": StreamDecoder._stopped,
    "agent_choice": StreamDecoder._delta,
    "agent_choice_reasoning": StreamDecoder._delta,
    "partial_tool_call": StreamDecoder._delta,
    "token_usage": StreamDecoder._usage,
    "error": StreamDecoder._error,
    "budget_exceeded": StreamDecoder._error,
    "warning": StreamDecoder._warning,
    "model_fallback": StreamDecoder._fallback,
    "session_compaction": StreamDecoder._compaction,
    "tool_call_confirmation": StreamDecoder._call,
    "tool_call": StreamDecoder._call,
    "tool_call_output": StreamDecoder._output,
    "tool_call_response": StreamDecoder._response,
    "max_iterations_reached": StreamDecoder._request,
    "runtime_paused": StreamDecoder._request,
    "elicitation_request": StreamDecoder._request,
    "elicitation_closed": StreamDecoder._question_closed,
}

# fmt: off
_SKIPPED: frozenset[str] = frozenset({
    "agent_choice_reasoning_reset", "agent_switching", "authorization_event", "background_agent_status",
    "budget_usage", "hook_blocked", "hook_finished", "hook_started", "mcp_init_finished", "mcp_init_started",
    "plan_changed", "rag_indexing_completed", "rag_indexing_progress", "rag_indexing_started",
    "session_plan_updated", "session_summary", "shell", "sub_session_completed", "tool_calls_retracted",
    "toolset_info",
})
# fmt: on
_OWN_TYPES = ("team_info", "toolset_info", "stream_started", "agent_choice", "session_compaction")


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(
        "timestamp" in record
        and (record.get("type") in _OWN_TYPES or record.keys() >= {"type", "agent_name"})
        for record in records
    )


_OUTPUT = LiveOutput((("output",),))
EVENTS = Format(
    "docker-agent/events", 3, StreamDecoder, "stream", _recognise, blind=("retries",), live_output=_OUTPUT
)
# `run --exec --json` stops at the first error without printing it. The session database has it.
EXEC = Format(
    "docker-agent/exec", 3, StreamDecoder, "stream", blind=("retries", "errors"), live_output=_OUTPUT
)
