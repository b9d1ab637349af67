"""The rules that say a session is stuck, and why. A false alarm costs as much as a miss."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import Action
from turnwatch.core.session import BUSY, RECENT, Finding, Session
from turnwatch.core.shell_waits import only_sleeps, seconds_asked
from turnwatch.core.text import age, one_line
from turnwatch.core.view import OpenCall

LONGEST_CYCLE = 4
TIMEOUT_GRACE = 30.0  # for a runtime to stop a call whose time is up, and to record that
STEER_GRACE = 5.0  # a steer that just missed its turn often starts the next one


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Floats are seconds."""

    hung_tool: float = 300.0
    silent_model: float = 180.0
    silent_compaction: float = 600.0
    retries: int = 5
    retry_delay: float = 300.0
    loop_repeats: int = 5
    compactions: int = 3
    compactions_within: float = 600.0
    compaction_failures: int = 2
    empty_steps: int = 5


class Clock(NamedTuple):
    """The present time, as the rules get it."""

    now: float
    awake_since: float = 0.0  # silence before a sleep, a clock jump or a lost link proves nothing


def diagnose(
    session: Session, children: Sequence[Session], clock: Clock, limits: Thresholds
) -> list[Finding]:
    """`children` are the session's sub-agents, already diagnosed."""
    if clock.now - session.updated > RECENT and not session.alive:
        return []
    if session.state == "unknown":
        return []
    if session.alive is False:
        return [*_abandoned(session, clock), *_quota_reset(session, clock)]
    findings: list[Finding] = []
    if session.state != "waiting":
        findings += _retry_storm(session, clock, limits)
        if session.compactions:
            findings += _compaction_loop(session, clock, limits)
        findings += _tool_loop(session, limits)
        findings += _empty_loop(session, limits)
        findings += _silence(session, children, clock, limits)
        findings += _stranded_steer(session, clock, limits)
        findings += _quota_reset(session, clock)
    if session.parent:
        findings = [_for_sub_agent(finding, session) for finding in findings]
    for child in children:
        findings += (
            replace(
                _for_parent(finding, child, session),
                evidence=f"{one_line(child.name, 30)}: {finding.evidence}",
                source=finding.source or child.key,
            )
            for finding in child.findings
            if finding.kind != "abandoned"
        )
    return findings


def _for_sub_agent(finding: Finding, session: Session) -> Finding:
    """With advice that can be followed: many sub-agents take no actions of their own."""
    if finding.action is None or finding.action in session.can:
        return finding
    if "cancel" in session.can:
        return replace(finding, advice="Cancel this sub-agent.", action="cancel")
    return replace(finding, advice="It cannot be stopped by itself from here: see its parent.", action=None)


def _for_parent(finding: Finding, child: Session, parent: Session) -> Finding:
    """A sub-agent's finding as its parent shows it. `action` is one for the parent."""
    if finding.action in child.can:
        advice = f"Select the sub-agent {one_line(child.name, 30)}. {finding.advice}"
        return replace(finding, advice=advice, action=None)
    if any(child.parent_call in ("", call.id) for call in parent.calls):
        return replace(finding, advice="Cancel this turn, which waits for the sub-agent.", action="cancel")
    advice = "No turn here waits for the sub-agent, so a cancel would miss it. Stop it in the agent itself"
    if "terminate" in parent.can:
        return replace(finding, advice=f"{advice}, or terminate the agent.", action="terminate")
    return replace(finding, advice=f"{advice}.", action=None)


def _abandoned(session: Session, clock: Clock) -> Iterator[Finding]:
    if session.turn and not (session.parent or session.terminated):
        evidence = f"its process is gone, with a turn open; last event {age(clock.now - session.updated)} ago"
        yield Finding(
            "abandoned", evidence, session.turn_started, "Start the agent again and resume the session."
        )


def _quota_reset(session: Session, clock: Clock) -> Iterator[Finding]:
    resets = session.limit_resets
    if resets and resets <= clock.now and not session.parent:
        evidence = f"its usage limit reset {age(clock.now - resets)} ago, and it is still stopped"
        if session.alive is False:
            yield Finding("quota_reset", evidence, resets, "Start the agent again and resume the session.")
        else:
            yield Finding("quota_reset", evidence, resets, "Reply to it, to have it go on.", "steer")


def _silence(
    session: Session, children: Sequence[Session], clock: Clock, limits: Thresholds
) -> Iterator[Finding]:
    def quiet(since: float) -> float:
        return clock.now - max(since, session.resumed, clock.awake_since)

    # A busy sub-agent answers for itself: if it hangs, its own finding shows on this row.
    busy_children = [child for child in children if child.state in BUSY]
    if session.state == "compacting":
        if quiet(session.updated) >= limits.silent_compaction:
            evidence = f"compacting, with no event for {age(quiet(session.updated))}"
            yield Finding("silent_model", evidence, session.updated, "Cancel, then compact again.", "cancel")
    elif session.calls:
        hung = [
            call
            for call in session.calls
            if quiet(call.last_output) >= limits.hung_tool
            and not any(child.parent_call in ("", call.id) for child in busy_children)
            and all(quiet(c.updated) >= limits.hung_tool for c in children if c.parent_call in ("", call.id))
            and quiet(began := _latest_start(call, session)) >= limits.hung_tool
            and not _within_its_time(call, quiet(began))
        ]
        if hung:
            shown = ", ".join(
                f"`{one_line(_named(c), 60)}` open {age(clock.now - c.started)}" for c in hung[:3]
            )
            more = f" and {len(hung) - 3} more" if len(hung) > 3 else ""
            evidence = f"{shown}{more}, no output{_caveat(session, ('approvals', 'tool output'))}"
            advice = "Cancel the turn, or snooze this if the command is just quiet."
            if "approvals" in session.blind:
                advice = f"Look at the agent first: it may be waiting for approval. {advice}"
            yield Finding("hung_tool", evidence, hung[0].started, advice, "cancel")
    elif session.turn and not busy_children:
        next_try = session.failure.retry_at if session.failure and session.retries else None
        last = max([session.updated, next_try or 0, *(child.updated for child in children)])
        if quiet(last) >= limits.silent_model:
            evidence = f"no event for {age(quiet(last))}, and no call open{_caveat(session, ('retries', 'approvals'))}"
            yield Finding(
                "silent_model", evidence, session.updated, "Cancel the turn and prompt again.", "cancel"
            )


def _latest_start(call: OpenCall, session: Session) -> float:
    """A source that hides approvals lists a batch of calls at once, though they may run one after another."""
    ends = session.sightings[0].view.call_ends if "approvals" in session.blind else ()
    return max(
        [
            call.started,
            *(end.ended for end in ends if end.started is not None and end.started <= call.started),
        ]
    )


def _within_its_time(call: OpenCall, running_for: float) -> bool:
    asked = max(call.timeout or 0, seconds_asked(call.summary))
    return asked > 0 and running_for < asked + TIMEOUT_GRACE


def _named(call: OpenCall) -> str:
    """Bare arguments do not say which tool it is."""
    return f"{call.tool} {call.summary}" if call.summary[:1] in ("", "{", "[") else call.summary


def _caveat(session: Session, facts: Sequence[str]) -> str:
    hidden = [fact for fact in facts if fact in session.blind]
    return f" (its source hides {' and '.join(hidden)})" if hidden else ""


def _retry_storm(session: Session, clock: Clock, limits: Thresholds) -> Iterator[Finding]:
    failure = session.failure
    if not session.retries or failure is None:
        return
    far = failure.retry_at is not None and failure.retry_at - failure.time > limits.retry_delay
    if far or session.retries >= limits.retries:
        status = f" ({failure.http_status})" if failure.http_status else ""
        wait = (failure.retry_at or 0) - clock.now
        evidence = f"{failure.code}{status}, retry {session.retries}" + (
            f", next try in {age(wait)}" if wait > 0 else ""
        )
        yield Finding(
            "retry_storm", evidence, session.retrying_since, "Cancel, and mend the cause first.", "cancel"
        )


def _tool_loop(session: Session, limits: Thresholds) -> Iterator[Finding]:
    if not session.turn or not session.sightings:
        return
    view = session.sightings[0].view
    results = view.call_results
    if not results or results.count(results[-1]) < limits.loop_repeats:
        return
    for length in range(1, LONGEST_CYCLE + 1):
        if results[-length * limits.loop_repeats :] == results[-length:] * limits.loop_repeats:
            if length == 1 and only_sleeps(view.last_call.partition(" ")[2]):
                return
            call = f"`{one_line(view.last_call, 60)}`"
            what = call if length == 1 else f"a cycle of {length} calls, with {call},"
            evidence = f"{what} gave the same results {limits.loop_repeats} or more times running"
            yield Finding(
                "tool_loop", evidence, session.turn_started, "Steer it another way, or cancel.", "steer"
            )
            return


def _empty_loop(session: Session, limits: Thresholds) -> Iterator[Finding]:
    steps = session.sightings[0].view.empty_steps if session.turn and session.sightings else 0
    if steps >= limits.empty_steps:
        evidence = f"the model gave no text and no call {steps} times running"
        advice = "Cancel, and check the provider or try another model."
        yield Finding("empty_loop", evidence, session.turn_started, advice, "cancel")


def _compaction_loop(session: Session, clock: Clock, limits: Thresholds) -> Iterator[Finding]:
    advice = "Compacting again will not help: cancel, and go on in a new session or with a larger window."
    cure: Action | None = "cancel" if session.state in BUSY else None
    ended = [c for c in session.compactions if c.outcome in ("ok", "failed")]
    failures = ended[-limits.compaction_failures :]
    if len(failures) == limits.compaction_failures and all(c.outcome == "failed" for c in failures):
        got_past = session.turn_started > (failures[-1].ended or 0) and session.last_turn == "completed"
        if not got_past:
            evidence = f"{len(failures)} compactions failed in a row ({failures[-1].code})"
            if all(failure.code == "compaction.conflict" for failure in failures):
                advice = "The conversation changed during the summary: compact again when it is quiet."
                cure = None
            yield Finding("compaction_loop", evidence, session.turn_started, advice, cure)
            return
    automatic = [
        c
        for c in session.compactions
        if c.trigger != "manual" and clock.now - c.started <= limits.compactions_within
    ]
    if session.state in BUSY and len(automatic) >= limits.compactions:
        older_ones_forgotten = automatic[0] is session.compactions[0] and automatic[0].number > 1
        count = f"{len(automatic)} or more" if older_ones_forgotten else len(automatic)
        evidence = f"{count} automatic compactions in {age(clock.now - automatic[0].started)}"
        yield Finding("compaction_loop", evidence, session.turn_started, advice, "cancel")


def _stranded_steer(session: Session, clock: Clock, limits: Thresholds) -> Iterator[Finding]:
    for steer in reversed(session.steers):
        # Once a person has prompted again, an older steer no longer calls for them.
        if steer.status == "stranded" and steer.sent >= session.turn_started:
            # An agent that seems idle and queues a message may be compacting, if nothing can show that.
            may_compact = (
                session.alive is None
                and steer.sent > (session.turn_ended or 0)
                and "compaction starts" in session.blind
            )
            if clock.now - max(session.updated, steer.sent) >= (
                limits.silent_compaction if may_compact else STEER_GRACE
            ):
                evidence = f'"{one_line(steer.text, 60)}" was never delivered, and the agent is idle'
                yield Finding("stranded_steer", evidence, steer.sent, "Send it again as a prompt.", "steer")
            return


class SharedCause(NamedTuple):
    """An error code that holds up several sessions."""

    code: str
    sessions: int
    since: float


def shared_causes(sessions: Sequence[Session], now: float) -> list[SharedCause]:
    """Errors that hold up several sessions at once, the widest first."""
    starts: dict[str, list[float]] = {}
    for session in sessions:
        failure = session.failure
        if failure and failure.code != "unknown" and not session.dismissed:
            if session.state == "retrying":
                starts.setdefault(failure.code, []).append(session.retrying_since)
            elif session.state == "failed" and now < min(failure.time + 3600, session.limit_resets or inf):
                starts.setdefault(failure.code, []).append(failure.time)
    causes = [SharedCause(code, len(times), min(times)) for code, times in starts.items() if len(times) > 1]
    return sorted(causes, key=lambda cause: -cause.sessions)
