"""Agent Factory's `SessionEvent`s, one to a line. One source may hold many sessions."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.agent_factory.codes import REFUSALS, RESTART, cause_of, is_graceful
from turnwatch.runtimes.agent_factory.records import EVENT_TYPES, Body, SessionEvent, parse, recognise
from turnwatch.runtimes.agent_factory.run import Run
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.decoding import cap, parse_time

T = TypeVar("T")
MOST_RUNS = 1024
MOST_WAITING = 256
# Events that show a run to be open, since a source may begin in the middle of one.
OPENING = ("run_started", "turn_started", "step_started", "user_message", "assistant_delta", "tool_call",
           "model_request_prepared", "model_attempt_failed", "compaction_started", "run_resumed")  # fmt: skip
# These do not take an interrupted run up again. Its open compaction has already been counted as failed.
NO_SIGN_OF_A_WORKER = ("extension", "usage_corrected", "compaction_finished")


class SessionEvents(Decoder):
    """Decodes a log of events, and hands each to its session's open run."""

    runs: dict[str, Run] = msgspec.field(default_factory=dict)  # the open run of each session
    ended: dict[str, str] = msgspec.field(default_factory=dict)  # else the id of its last
    # Session and id of each input that was queued behind a running run.
    waiting: list[tuple[str, str]] = msgspec.field(default_factory=list)
    # The run that each session's dead worker left open. It shows as failed until the log goes on with it.
    interrupted: dict[str, Run] = msgspec.field(default_factory=dict)
    # Parent and child of the latest links, since a fork repeats its origin's.
    links: list[tuple[str, str]] = msgspec.field(default_factory=list)

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        return list(self._decode(parse(record)))

    def _decode(self, envelope: SessionEvent) -> Iterator[ev.Event]:
        session, time, body = envelope.session_id, parse_time(envelope.occurred_at), envelope.event
        if session in self.interrupted and not body.type.startswith("input_"):
            yield from self._take_up(session, time, body)
        run = self.runs.get(session)
        match body.type:
            case "session_created":
                yield ev.SessionInfo(session, time)
            case "session_metadata_updated":
                yield ev.SessionInfo(session, time, title=body.metadata.title if body.metadata else "")
            case "session_forked":
                yield from self._forked(session, time, body.parent_session_id)
            case "session_deleted":
                if run:
                    del self.runs[session]
                    yield ev.TurnEnded(session, time, "cancelled", run.turn)
                yield ev.SessionEnded(session, time)
            case "child_session_linked":
                self.links.append((session, body.child_session_id))
                cap(self.links, MOST_RUNS)
                yield ev.SessionInfo(body.child_session_id, time, parent=session)
            case "input_cancelled" if run and run.id == body.run_id and not run.admitted:
                yield from self._not_admitted(time, body, run)
            case "input_cancelled":
                yield from self._input(session, time, body, run)
                yield from self._refusal(session, time, body, run)
            case "input_queued" | "input_claimed":
                yield from self._input(session, time, body, run)
            case "usage_corrected":
                pass  # a billing adjustment, which may come long after the run
            case _ if run is None and not self._opens(session, body):
                # Only a remark can stand outside a run. The rest is the host closing one that has ended.
                if body.type == "extension" or body.type not in EVENT_TYPES or session not in self.ended:
                    yield from Run(session, body.run_id, body.run_id).decode(time, body)
            case _:
                if run is None or (body.type == "run_started" and body.run_id != run.id):
                    self.interrupted.pop(session, None)
                    again = self.ended.pop(session, None) == body.run_id
                    run = Run(session, body.run_id, f"{body.run_id}#{envelope.seq}" if again else body.run_id)
                    _keep(self.runs, session, run)
                    yield ev.TurnStarted(session, time, run.turn)
                yield from run.decode(time, body)
                if body.type == "run_finished":
                    _keep(self.ended, session, self.runs.pop(session).id)

    def interrupt(self, session: str, time: float, why: str) -> list[ev.Event]:
        """Fails the run of a worker that died. One that waits for a person needs no worker, and stays."""
        run = self.runs.get(session)
        if run is None or run.waiting:
            return []
        _keep(self.interrupted, session, run)
        return self._end(run, time, RESTART, why)

    def waits_for_person(self, session: str) -> bool:
        return session in self.runs and self.runs[session].waiting

    def _end(self, run: Run, time: float, code: str, why: str) -> list[ev.Event]:
        """Ends a run for which the log has no `run_finished`."""
        _keep(self.ended, run.session, self.runs.pop(run.session).id)
        return list(run.decode(time, Body("run_finished", status="failed", error_code=code, error=why)))

    def _take_up(self, session: str, time: float, body: Body) -> Iterator[ev.Event]:
        run = self.interrupted[session]
        if body.run_id == run.id and body.type not in NO_SIGN_OF_A_WORKER:
            _keep(self.runs, session, self.interrupted.pop(session))
            self.ended.pop(session, None)
            yield ev.TurnStarted(session, time, run.turn, resumed=True)

    def _forked(self, session: str, time: float, origin: str) -> Iterator[ev.Event]:
        """Only now does it show that the session's events so far were a copy of its origin's."""
        if run := self.runs.pop(session, None):
            _keep(self.ended, session, run.id)
        self.waiting = [entry for entry in self.waiting if entry[0] != session]
        children = [child for parent, child in self.links if parent == session]
        self.links = [link for link in self.links if link[0] != session]
        yield ev.Rebuilt(session, time, copied=True)
        yield ev.Notice(session, time, f"Forked from {origin}")
        for child in children:
            yield ev.SessionInfo(child, time, parent=origin)

    def _not_admitted(self, time: float, body: Body, run: Run) -> list[ev.Event]:
        self.waiting = [entry for entry in self.waiting if entry != (run.session, body.input_id)]
        code = body.error_code or "cancelled"
        return self._end(run, time, code, f"The run was not admitted: {code}")

    def _refusal(self, session: str, time: float, body: Body, run: Run | None) -> Iterator[ev.Event]:
        """The error of an input that never became a prompt. A steer may only repeat what ended its run."""
        code = body.error_code or "cancelled"
        is_steer = body.run_id in (run.id if run else None, self.ended.get(session))
        if code in REFUSALS or not (is_steer or is_graceful(code)):
            message = f"A message was not admitted: {code}"
            yield ev.Failure(session, time, cause_of(code).code, message, body.input_id, native_code=code)

    def _opens(self, session: str, body: Body) -> bool:
        return body.type in OPENING or (
            body.type == "run_finished" and self.ended.get(session) != body.run_id
        )

    def _input(self, session: str, time: float, body: Body, run: Run | None) -> Iterator[ev.Event]:
        key = body.input_id
        if body.type == "input_queued":
            if body.mode in ("steer", "inject") or (run and body.text):
                self.waiting.append((session, key))
                cap(self.waiting, MOST_WAITING)
                yield ev.Steer(session, time, body.text, "queued", key)
        elif (session, key) in self.waiting:
            self.waiting.remove((session, key))
            if body.type == "input_cancelled":
                yield ev.Steer(session, time, status="dropped", key=key)
            elif run:  # otherwise it is a follow-up, which is settled by becoming the next prompt
                run.claimed = True
                yield ev.Steer(session, time, status="delivered", key=key)


def _keep(by_session: dict[str, T], session: str, value: T) -> None:
    by_session[session] = value
    cap(by_session, MOST_RUNS)


SESSION_EVENTS = Format("agent-factory/session-events", 3, SessionEvents, "record", recognise)
