"""Ovo's `TurnEvent`s, one to a line, as serde writes them."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.codes import describe
from turnwatch.core.previews import preview
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.decoding import cap, record_decoder, unread_kind
from turnwatch.runtimes.ovo.codes import CANCELS, SHORT_REASONS

MOST_AGENTS = 256
MOST_CALLS = 256
REPLY_KEPT = 2000
_DELTAS = ("text_delta", "reasoning_delta")
_CALLS = ("tool_call_planned", "tool_execution_start", "tool_execution_update", "tool_execution_end")
_SPAWNS = ("spawn_started", "spawn_finished")
_ENDS = ("turn_finished", "turn_aborted")
_KINDS_WITH_FIELDS = _DELTAS + _CALLS + _SPAWNS + _ENDS


class Kind(msgspec.Struct):
    """The fields of all event kinds together."""

    type: str
    id: str = ""
    name: str = ""
    text: str = ""
    is_error: bool = False
    child_agent_id: str = ""
    label: str | None = None
    success: bool = True
    cancelled: bool = False
    reason: str = ""


class TurnEvent(msgspec.Struct):
    run_id: str
    seq: int
    kind: Kind
    agent_id: str | None = None
    depth: int | None = None  # absent at the top level, 0 in a child

    @property
    def key(self) -> str:
        return f"{self.run_id}.{self.seq}"


def _unread(fields: dict[str, Any]) -> TurnEvent | None:
    """An event whose kind has no fields that are read, without them."""
    kind = fields.get("kind")
    if not isinstance(kind, dict) or unread_kind(kind.get("type"), _KINDS_WITH_FIELDS) is None:
        return None
    return msgspec.convert(fields | {"kind": {"type": kind["type"]}}, TurnEvent)


_parse = record_decoder(msgspec.json.Decoder(TurnEvent, strict=False).decode, _unread)


def recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(
        "run_id" in record
        and "seq" in record
        and isinstance(kind := record.get("kind"), dict)
        and "type" in kind
        for record in records
    )


class Call(msgspec.Struct):
    """A tool call that has not ended."""

    key: str  # models repeat their own call ids from turn to turn
    tool: str
    started: bool = False


class AgentTurn(msgspec.Struct):
    """The turn that one agent has open."""

    session: str
    run: str
    turn: str  # empty in a child that has not started yet
    calls: dict[str, Call] = {}
    reply: str = ""
    # A cancel also ends a call with `is_error`, and only the next event tells the two apart.
    doubtful: Call | None = None

    def decode(self, event: TurnEvent) -> Iterator[ev.Event]:
        session, kind = self.session, event.kind
        cancelled = kind.cancelled or (bool(kind.reason) and describe(kind.reason).name in CANCELS)
        if call := self.doubtful:
            self.doubtful = None
            yield ev.CallEnded(session, 0, call.key, "cancelled") if cancelled else self._failed(call)
        match kind.type:
            case "turn_started":
                pass
            case "step_started":
                yield from self._close_step()
                yield ev.Progress(session)
            case name if name in _DELTAS:
                if kind.type == "text_delta" and len(self.reply) < REPLY_KEPT:
                    self.reply = preview(self.reply + kind.text, REPLY_KEPT)
                yield ev.Progress(session)
            case name if name in _CALLS:
                yield from self._flush_reply()
                yield from self._call(event)
            case "compaction_applied":
                yield ev.CompactionEnded(session)
            case "interjection_applied":
                yield ev.Steer(session, key=event.key)
            case "stationarity_nudge":
                yield ev.Notice(session, text="Ovo told the model that it is repeating the same calls")
            case name if name in _ENDS:
                yield from self._end(event, cancelled)
            case other:
                yield ev.Notice(session, text=f"Unknown event {other}")
                yield ev.UnknownRecord(kind=other)

    def _failed(self, call: Call) -> ev.CallEnded:
        return ev.CallEnded(self.session, 0, call.key, "failed", f"{call.tool} failed")

    def _flush_reply(self) -> Iterator[ev.Event]:
        if self.reply:
            yield ev.Reply(self.session, text=self.reply)
            self.reply = ""

    def _call(self, event: TurnEvent) -> Iterator[ev.Event]:
        kind = event.kind
        call = self.calls.get(kind.id)
        if call is None:
            call = self.calls[kind.id] = Call(event.key, kind.name)
            cap(self.calls, MOST_CALLS)
            yield ev.CallStarted(self.session, 0, call.key, call.tool)
        if kind.type == "tool_execution_end":
            del self.calls[kind.id]
            if not kind.is_error:
                yield ev.CallEnded(self.session, 0, call.key)
            elif any(other.started for other in self.calls.values()):
                yield self._failed(call)  # the next event may be long in coming
            else:
                self.doubtful = call
        elif kind.type != "tool_call_planned":
            call.started = True
            yield ev.Progress(self.session, 0, call.key)

    def _close_step(self) -> Iterator[ev.Event]:
        yield from self._flush_reply()
        for call in self.calls.values():
            if not call.started:
                why = f"{call.tool} never ran: it is unknown, forbidden or was not approved"
                yield ev.CallEnded(self.session, 0, call.key, "denied", why)
        self.calls.clear()

    def _end(self, event: TurnEvent, cancelled: bool) -> Iterator[ev.Event]:
        session, reason = self.session, event.kind.reason
        if reason == "max_steps":
            yield from self._close_step()  # the last step ran in full
        yield from self._flush_reply()
        for call in self.calls.values():
            yield ev.CallEnded(session, 0, call.key, "cancelled")
        if cancelled or event.kind.type == "turn_finished":
            yield ev.TurnEnded(session, 0, "cancelled" if cancelled else "completed", self.turn)
            return
        code = SHORT_REASONS.get(reason, reason)
        message = f"The turn was aborted: {reason}"
        yield ev.Failure(session, 0, code, message, event.key, fatal=True, native_code=reason)
        yield ev.TurnEnded(session, 0, "failed", self.turn)


class TurnEvents(Decoder):
    """The events name no session. So a source is one session, whose id is that of its first run or agent."""

    first_run: str = ""
    open: dict[str, AgentTurn] = msgspec.field(default_factory=dict)  # by session
    # Runs that another began on top of. Ovo leaves some turns without an end, so only one that goes on
    # afterwards is known to be a separate conversation.
    overtaken: list[str] = msgspec.field(default_factory=list)
    # For each running call: its run, the depth that a child of it would have, its session and its key.
    spawning_calls: list[tuple[str, int, str, str]] = msgspec.field(default_factory=list)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        event = _parse(record)
        events: list[ev.Event] = []
        if not self.first_run:
            self.first_run = event.run_id
        if event.kind.type in _SPAWNS:
            return list(self._spawn(event))
        turn = self._turn_of(event, events)
        events.extend(turn.decode(event))
        if event.kind.type in _ENDS:
            del self.open[turn.session]
        elif event.kind.type == "tool_execution_start":
            depth = 0 if event.depth is None else event.depth + 1
            self.spawning_calls.append((event.run_id, depth, turn.session, turn.calls[event.kind.id].key))
            cap(self.spawning_calls, MOST_CALLS)
        if self.spawning_calls and event.kind.type in ("tool_execution_end", *_ENDS):
            running = {call.key for open_turn in self.open.values() for call in open_turn.calls.values()}
            self.spawning_calls = [entry for entry in self.spawning_calls if entry[3] in running]
        return events

    def _turn_of(self, event: TurnEvent, events: list[ev.Event]) -> AgentTurn:
        run, starts = event.run_id, event.kind.type == "turn_started"
        session = event.agent_id or self.first_run
        if event.agent_id is None and run in self.overtaken:
            session = f"{run}.parallel"
        turn = self.open.get(session)
        if turn and turn.turn and turn.run == run and not starts:
            return turn
        if turn and turn.turn:
            events.append(ev.Notice(session, text="No end of this turn was recorded"))
            if turn.run != run:
                self.overtaken.append(turn.run)
                cap(self.overtaken, MOST_AGENTS)
        # A host that keeps one event bus keeps its run id too.
        turn = self.open[session] = AgentTurn(session, run, event.key if event.seq else run)
        cap(self.open, MOST_AGENTS)
        if event.depth is None:
            events.append(ev.SessionInfo(session, title=event.agent_id or self.fallback_id))
        events.append(ev.TurnStarted(session, turn=turn.turn))
        return turn

    def _spawn(self, event: TurnEvent) -> Iterator[ev.Event]:
        kind, child = event.kind, event.kind.child_agent_id
        if kind.type == "spawn_started":
            # The event names no parent, but follows the start of the call that spawns.
            place = (event.run_id, event.depth or 0)
            caller = next((entry for entry in reversed(self.spawning_calls) if entry[:2] == place), None)
            parent, call = caller[2:] if caller else (self.first_run, "")
            if caller is None:  # a workflow, which has no turn of its own
                yield ev.SessionInfo(parent, title=self.fallback_id)
            yield ev.SessionInfo(child, title=kind.label or "", parent=parent, parent_call=call)
            self.open[child] = AgentTurn(child, event.run_id, "")
            return
        if turn := self.open.pop(child, None):  # it failed to start, or its turn has no end
            outcome: ev.TurnOutcome = (
                "cancelled" if kind.cancelled else "completed" if kind.success else "failed"
            )
            if outcome == "failed" and not turn.turn:
                yield ev.Failure(
                    child, 0, "host.spawn", "The child could not be started", event.key, fatal=True
                )
            yield ev.TurnEnded(child, 0, outcome, turn.turn)
        yield ev.SessionEnded(child)


TURN_EVENTS = Format(
    "ovo/turn-events",
    2,
    TurnEvents,
    "stream",
    recognise,
    blind=("times", "prompts", "tool arguments", "tokens", "retries", "approvals", "failed compactions"),
)
