"""What a session shows of each action's effect, from how it looked when the order was sent and how it looks now.

Only evidence about that very turn, request or message confirms. `unconfirmed` here is never the last word: it
says what has happened instead, for the receipt if nothing better comes in time.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from turnwatch.core.answers import accepts_plan
from turnwatch.core.events import Answer, Answers, RequestOpened
from turnwatch.core.limits import SLACK
from turnwatch.core.previews import PREVIEW, same_text
from turnwatch.core.requests import answers_preview
from turnwatch.core.secrets import MASK, mask
from turnwatch.core.session import BUSY, Session
from turnwatch.core.text import tokens
from turnwatch.core.view import Compaction, RequestEnd, Turn, TurnEnd, View

Outcome = Literal["confirmed", "failed", "unconfirmed", "refused"]
Verdict = tuple[Outcome, str]

_OPPOSITE: dict[Answer, str] = {"approved": "denied", "denied": "approved"}


def _views(before: Session, after: Session) -> Iterator[tuple[View, View]]:
    """Each view as it was and as it is. One that is new was empty."""
    earlier = {sighting.id: sighting.view for sighting in before.sightings}
    for sighting in after.sightings:
        yield earlier.get(sighting.id) or View(after.key, sighting.view.role), sighting.view


def _turns(view: View) -> list[Turn | TurnEnd]:
    return [*view.earlier_turns, view.turn] if view.turn else []


def _is_later(started: float, before: Session, sent: float) -> bool:
    """Whether a turn is a later one than the operator saw. Another source may date the same one a little later."""
    return started > max(before.turn_started, min(sent, before.turn_started + SLACK))


# Cancel


def of_cancel(before: Session, after: Session, sent: float, quiet: float) -> Verdict | None:
    """`quiet`: the seconds for which the session has looked as it does now."""
    turns = list(_ordered_turn(before, after, sent))
    ends = {turn.outcome for turn in turns if not turn.tentative or turn.outcome != "cancelled"} - {"running"}
    moved_on = after.turn_started > before.turn_started and not any(
        turn.started == after.turn_started for turn in turns
    )
    if after.state in BUSY and not moved_on:
        return None
    if "cancelled" in ends:
        return "confirmed", "the turn ended, and a new turn began" if moved_on else "the turn ended"
    if ends:
        return "unconfirmed", f"the turn ended as {min(ends)}, with no record of a cancel"
    # Some cancels leave no record. A turn that finishes by itself does leave one, though maybe a moment late.
    stopped = after.state == "idle" and after.alive is True and not moved_on and quiet >= SLACK
    if before.turn is None and (running := [c for c in before.compactions if c.ended is None]):
        outcomes = {c.outcome for c in after.compactions if c.ended and c not in before.compactions}
        if outcomes == {"cancelled"} or (stopped and not outcomes and running[0] not in after.compactions):
            return "confirmed", "the compaction stopped"
    elif stopped and turns:
        return "confirmed", "the turn stopped before its end"
    return None if after.alive is False else ("unconfirmed", "the work is over, with no record of a cancel")


def _ordered_turn(before: Session, after: Session, sent: float) -> Iterator[Turn | TurnEnd]:
    """The turn that the order was for, as each view has it now."""
    for was, view in _views(before, after):
        seen = was.open_turn
        if seen and (seen.id or str(seen.number)) not in before.turn_ids:
            seen = None
        for turn in _turns(view):
            if turn.id and turn.id in before.turn_ids:
                yield turn
            elif seen:
                if (turn.number, turn.started) == (seen.number, seen.started):
                    yield turn
            elif view.role != "notes" and (was.turn is None or turn.number > was.turn.number):
                # This view had not shown it yet, so it is known by its time.
                ended = turn.ended or (sent if turn is view.turn else 0)
                another = before.turn and _is_later(turn.started, before, sent)
                if turn.started <= sent <= ended and not another:
                    yield turn


# Compact


def of_compact(before: Session, after: Session, sent: float) -> Verdict | None:
    # Some records keep whole seconds, so a new attempt can seem a little older than the order.
    earliest = max([sent - SLACK, *(c.ended for c in before.compactions if c.ended)])
    new = [c for c in after.compactions if c.ended is not None and c.ended > earliest]
    attempt = next((attempt for attempt in new if _was_asked_for(attempt, before, after, sent)), None)
    if attempt is None:
        return ("unconfirmed", "a compaction ran, but not one that was asked for now") if new else None
    if attempt.outcome != "ok":
        cause = f": {attempt.code}" if attempt.code else ""
        fate = "failed" if attempt.outcome == "failed" else f"was {attempt.outcome}"
        return "failed", f"the compaction {fate}{cause}"
    if attempt.tokens_before and attempt.tokens_after is not None:
        return (
            "confirmed",
            f"compacted from {tokens(attempt.tokens_before)} to {tokens(attempt.tokens_after)} tokens",
        )
    return "confirmed", "compacted"


def _was_asked_for(attempt: Compaction, before: Session, after: Session, sent: float) -> bool:
    if attempt.started < sent - SLACK and not attempt.undated:
        return False
    if attempt.trigger:
        return attempt.trigger == "manual"
    # Its source names no trigger. A prompt that came in between may have set it off.
    return not any(
        turn.prompted and _is_later(turn.started, before, sent) and turn.started <= attempt.started
        for sighting in after.sightings
        for turn in _turns(sighting.view)
    )


# Steer


def of_steer(text: str, before: Session, after: Session, sent: float) -> Verdict | None:
    earlier = [steer for steer in before.steers if _is_message(steer.text, text)]
    earliest = max([sent - SLACK, *(steer.sent for steer in earlier)])
    if _began_turn(text, before, after, sent) and not any(
        s.status in ("queued", "stranded") for s in earlier
    ):
        return "confirmed", "it began a new turn"
    for steer in after.steers:
        if steer.sent > earliest and _is_message(steer.text, text):
            if steer.status == "dropped":
                return "failed", "the steer was dropped"
            return "confirmed", "queued for the next turn" if steer.status == "stranded" else steer.status
    return None


def _began_turn(text: str, before: Session, after: Session, sent: float) -> bool:
    if not _is_message(after.prompt, text):
        return False
    if _is_message(before.prompt, text):
        return _is_later(after.turn_started, before, sent)
    return after.turn_started > before.turn_started


def _is_message(kept: str, text: str) -> bool:
    """By all that was kept of it, since messages made from one template begin alike."""
    if not same_text(kept, text):
        return False
    start, masked, _ = kept.strip().partition(MASK.decode())
    if masked or len(kept) >= PREVIEW:
        return any(whole.strip().startswith(start) for whole in (text, mask(text)))
    return start == text.strip()


# Approve, deny and answer


def _may_still_wait(asked: RequestOpened, after: Session, sent: float) -> bool:
    if after.state == "waiting" and after.pending is None and not after.waits_with:
        return True
    still_open = (after.pending, *after.requests) if after.pending else ()
    return any(r.request == asked.request and r.time <= max(sent, asked.time) for r in still_open)


def of_question(wanted: Answers, before: Session, after: Session, sent: float) -> Verdict | None:
    asked = before.pending
    if asked is None or _may_still_wait(asked, after, sent):
        return None
    closes = [close for close in _closes(asked, before, after) if not close.dropped]
    recorded = [_comparable(close.answers) for close in closes if close.answers]
    if _comparable(wanted) in recorded:
        if asked.plan:
            return "confirmed", "the plan was accepted" if accepts_plan(
                asked, wanted
            ) else "the plan was sent back"
        return "confirmed", "answered"
    if recorded:
        return "failed", "another answer was recorded"
    if not closes and after.last_turn == "cancelled" and after.turn_started == before.turn_started:
        return "failed", "the turn was cancelled first"
    if after.alive is False and not closes:
        return None
    return "unconfirmed", f"the request {'closed' if closes else 'is gone'}, with no answer recorded"


def _comparable(answers: Answers) -> list[set[str]]:
    """As history has them, and as a runtime may have trimmed them."""
    trimmed = tuple(tuple(text.strip() for text in texts) for texts in answers)
    return [{mask(text).strip() for text in texts} for texts in answers_preview(trimmed)]


def of_answer(wanted: Answer, before: Session, after: Session, sent: float) -> Verdict | None:
    asked, pending = before.pending, after.pending
    if asked is None or _may_still_wait(asked, after, sent):
        return None
    closes = [close for close in _closes(asked, before, after) if not close.dropped]
    answers = {close.answer for close in closes if not close.tentative} - {""}
    if answers == {wanted}:
        return "confirmed", wanted
    if answers:
        return "failed", f"somebody else {_OPPOSITE[wanted]} it first"
    closed = min((close.time for close in closes), default=None)
    if closed is None and not any(asked.request in sighting.view.requests for sighting in before.sightings):
        closed = sent  # only the runtime's status showed the request, and it no longer does
    fates = set(_fates_of_call(asked, closed, before, after))
    if "denied" in fates:
        return ("confirmed", "denied") if wanted == "denied" else ("failed", "its call was denied")
    if "ran" in fates:
        return ("confirmed", "approved") if wanted == "approved" else ("failed", "its call ran all the same")
    if any(close.tentative for close in closes) and "cancelled" not in fates:
        return "unconfirmed", "the answer was passed on, but the agent has not shown that it has it"
    if closes and "cancelled" not in fates:
        return (
            "unconfirmed",
            "the request closed with no answer recorded, and no sign of whether its call runs",
        )
    if "cancelled" in fates or (after.last_turn == "cancelled" and after.turn_started == before.turn_started):
        if wanted == "approved" and not closes and after.last_turn == "cancelled":
            return "failed", "the turn was cancelled first"
        return "unconfirmed", "it was cancelled, with no answer recorded"
    if after.alive is False or pending:
        return None
    return "unconfirmed", "the request is gone, with no answer recorded"


def holder_of_call(session: Session, others: Iterable[Session]) -> Session | None:
    """The sub-agent whose call the session's request is for. Some runtimes ask in the parent's terminal."""

    def holds(candidate: Session) -> bool:
        return any(call in sighting.view.calls for sighting in candidate.sightings)

    call = session.pending.call if session.pending else ""
    if not call or holds(session):
        return None
    holders = [other for other in others if other.parent_key == session.key and holds(other)]
    return holders[0] if len(holders) == 1 else None


def with_calls_of(session: Session, holder: Session | None) -> Session:
    """The session with a sub-agent's calls in sight, and nothing else of it."""
    added = []
    for sighting in holder.sightings if holder else ():
        view = sighting.view
        added.append(
            replace(sighting, view=View(view.key, view.role, calls=view.calls, call_ends=view.call_ends))
        )
    return replace(session, sightings=[*session.sightings, *added])


def _closes(asked: RequestOpened, before: Session, after: Session) -> Iterator[RequestEnd]:
    """The first new one in each view: an id can come again."""
    for was, view in _views(before, after):
        known = was.requests.get(asked.request)
        if known is None and asked.call:
            known = next((r for r in was.requests.values() if _is_under_another_id(r, asked)), None)
        if known and known.call != asked.call and known.call and asked.call:
            continue
        for close in view.closed_requests:
            if close.request == (known or asked).request and close not in was.closed_requests:
                if known or close.time >= asked.time:
                    yield close
                    break


def _is_under_another_id(request: RequestOpened, asked: RequestOpened) -> bool:
    """One call can need several approvals in turn, and a source that is behind may still hold the last."""
    same_call = (request.kind, request.call) == (asked.kind, asked.call)
    return same_call and (asked.kind == "question" or abs(request.time - asked.time) <= SLACK)


def _fates_of_call(
    asked: RequestOpened, closed: float | None, before: Session, after: Session
) -> Iterator[str]:
    """In each view that shows one: `ran`, `denied` or `cancelled`. `closed` is when the request closed."""
    if not asked.call:
        return
    for was, view in _views(before, after):
        ends = (end for end in view.call_ends if end.id == asked.call and end not in was.call_ends)
        end = next((end for end in ends if end.ended >= asked.time), None)
        if end is None:
            call = view.calls.get(asked.call)
            if call and closed is not None and call.last_output > max(closed, call.started):
                yield "ran"
        elif end.outcome in ("denied", "cancelled"):
            yield end.outcome
        # Some runtimes tell a denial as a failure, in the very record that closes the request.
        elif end.outcome == "ok" or (end.outcome == "failed" and closed is not None and end.ended > closed):
            yield "ran"
