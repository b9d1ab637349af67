"""Carrying out an operator's order: check the target again, send once, and wait for events to confirm it."""

import hashlib
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from turnwatch.channels import locks
from turnwatch.core.actions import (
    ANSWERS,
    REQUEST_ACTIONS,
    Order,
    Receipt,
    assess,
    facing,
    mismatch,
    objection,
    with_exact_answers,
)
from turnwatch.core.answers import BadAnswer
from turnwatch.core.effects import Verdict, holder_of_call, with_calls_of
from turnwatch.core.events import Action, Event, SessionInfo
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.session import Session
from turnwatch.core.text import one_line
from turnwatch.core.view import SessionKey
from turnwatch.history.operator import save_receipt
from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.sources.manager import NOTES
from turnwatch.paths import make_private, state_folder
from turnwatch.protocol.messages import VERSION, Header
from turnwatch.runtimes.api import Control, Presence, Refused

LOOK_EVERY = 0.1  # some signs, such as a process ending, come with no new snapshot
AFTER_BROKEN_LINK = 10.0
SAVE_WITHIN = 5.0
PROVISIONAL = "turnwatch stopped before the outcome was known"
_NO_PROCESS = "no running process is known for certain to be its own; see `turnwatch doctor`"
_CLOSED: Verdict = ("unconfirmed", "turnwatch was closed before the outcome was known")

T = TypeVar("T")


def unavailable(action: Action, session: Session, presence: Presence, read_only: bool) -> str | None:
    """Why the session does not take this action now, and what would make it possible. For hints and refusals."""
    if read_only:
        return "turnwatch was started with --read-only"
    # With sources that hide approvals, "nothing is waiting" may be false.
    may_wait_unseen = "approvals" in session.blind and session.turn and session.pending is None
    is_unseen = action in ANSWERS and may_wait_unseen and session.alive is not False
    if (reason := objection(action, session)) and not (is_unseen and action not in presence.controls):
        return reason
    if action not in presence.controls:
        return f"this session takes no {action}: {presence.hint or _NO_PROCESS}"
    return None


def route(order: Order, session: Session | None, presence: Presence, read_only: bool) -> Control:
    """How the order would be sent. Raises Refused. An answer's words are checked only by `prepare`."""
    if session is None:
        raise Refused("the session is no longer known")
    first, session = session.pending, facing(session, order.request)
    if reason := unavailable(order.action, session, presence, read_only) or mismatch(order, session):
        raise Refused(reason)
    control = presence.controls[order.action]
    if order.action in REQUEST_ACTIONS and first and first != session.pending and not control.any_request:
        raise Refused(f"it takes its requests in order, and {one_line(first.request)} is first")
    if order.action == "deny" and order.text and not control.takes_message:
        remedy = presence.hint if control.last_resort and presence.hint else "deny without one, then steer"
        raise Refused(f"no message can go with a denial through {control.via}: {remedy}")
    return control


def prepare(order: Order, session: Session) -> Order:
    """The order as a control gets it: bound to a turn and a request, with exact answers. Raises Refused."""
    session = facing(session, order.request)
    if order.action in REQUEST_ACTIONS and session.pending:
        order = msgspec.structs.replace(order, request=session.pending.request)
    if order.turn is None:
        order = msgspec.structs.replace(order, turn=session.turn or "")
    try:
        return with_exact_answers(order, session) if order.action == "answer" else order
    except BadAnswer as error:
        raise Refused(str(error)) from error


def consequences(order: Order, session: Session, control: Control) -> list[str]:
    """For the question that the operator is asked."""
    lines = {
        "cancel": ["This ends the running turn. The session is kept."],
        "steer": [] if session.turn else ["The session is idle: this is for its next turn."],
    }.get(order.action, [])
    return [line for line in (*lines, control.warning) if line]


def refuse(monitor: Monitor, order: Order, reason: str) -> Receipt:
    receipt = Receipt(
        order.action, order.key, "refused", mask(reason), None, time.time(), order.text, order.request
    )
    return _once_saved(receipt, _in_background(monitor, partial(_save, monitor, receipt)))


def act(monitor: Monitor, order: Order, sending: Callable[[Receipt], object] | None = None) -> Receipt:
    """Blocks until the outcome is known. Any thread may call it, once the monitor has had its first look.

    `sending` is given the provisional receipt, which history holds until then and which has the same `time`.
    """
    try:
        with _one_at_a_time(order):
            session, presence = monitor.refresh(order.key)
            control = route(order, session, presence, monitor.read_only)
            assert session is not None
            return _send_and_confirm(
                monitor, prepare(order, session), facing(session, order.request), control, sending
            )
    except Refused as refusal:
        return refuse(monitor, order, str(refusal))
    except sqlite3.DatabaseError as error:
        return refuse(monitor, order, f"nothing was sent, because the history cannot be used ({error})")


def _send_and_confirm(
    monitor: Monitor,
    order: Order,
    before: Session,
    control: Control,
    sending: Callable[[Receipt], object] | None = None,
) -> Receipt:
    """Raises only before sending."""
    sent = time.time()
    # Kept first, so that history has it even if turnwatch dies while waiting.
    provisional = Receipt(
        order.action, order.key, "unconfirmed", PROVISIONAL, control.via, sent, order.text, order.request
    )
    if sending:
        sending(provisional)
    holder = holder_of_call(before, monitor.snapshot.sessions) if order.action in REQUEST_ACTIONS else None
    row = _save(monitor, provisional)
    outcome, detail = _deliver(monitor, order, before, holder, control, sent)
    final = msgspec.structs.replace(provisional, outcome=outcome, detail=mask(detail))
    return _once_saved(final, _in_background(monitor, partial(_save, monitor, final, row)))


def _deliver(
    monitor: Monitor, order: Order, before: Session, holder: Session | None, control: Control, sent: float
) -> Verdict:
    answer, trouble = None, ""
    try:
        answer = control.send(order, before)
    except Refused as refusal:
        return "refused", str(refusal)
    except (ConnectionRefusedError, FileNotFoundError) as error:  # it never got as far as the agent
        return "failed", _logged(error)
    except TimeoutError as error:  # it may yet land, and "failed" would invite sending it twice
        trouble = _logged(error)
    except (OSError, msgspec.DecodeError) as error:  # so may this, but is not worth a compaction's wait
        trouble = _logged(error)
        if order.timeout is None:
            order = msgspec.structs.replace(order, timeout=min(order.patience, AFTER_BROKEN_LINK))
    except Exception as error:  # noqa: BLE001 (whatever went wrong, the operator gets a receipt)
        return "failed", _logged(error)
    try:
        if isinstance(answer, Future):
            return _await_receipt(monitor, answer)
        remark, learned = (one_line(answer), []) if isinstance(answer, str) else ("", [*(answer or ())])
        if order.action == "terminate":  # so that no monitor takes its open turn for abandoned
            learned.append(SessionInfo(terminated=True))
        try:
            notes = _note(before, learned) if learned and before.sightings else None
        except OSError as error:
            notes, trouble = None, _logged(error)
        with _watching(monitor, before, notes) as watching:
            found = _await_effect(monitor, order, before, holder, control, sent)
            if watching.done() and (fault := watching.exception()):
                trouble = _logged(fault)
    except Refused as refusal:  # by the monitor that was to carry it out
        return "refused", str(refusal)
    except Exception as error:  # noqa: BLE001 (it has been sent, so no fault of ours makes it "failed")
        return "unconfirmed", f"it was sent, and then turnwatch lost track of it ({_logged(error)})"
    if trouble and found[0] == "unconfirmed":
        return "unconfirmed", f"{found[1]} ({trouble})"
    return (found[0], f"{found[1]} ({remark})") if remark else found


def _logged(error: BaseException) -> str:
    logging.getLogger(__name__).debug("carrying out an order", exc_info=error)
    return str(error) or type(error).__name__


def _await_effect(
    monitor: Monitor, order: Order, before: Session, holder: Session | None, control: Control, sent: float
) -> Verdict:
    """Takes none of the engine's locks, so it ends on time even if the engine is held up.

    `holder` is the sub-agent whose call the request is for, if it is not the session's own.
    """
    before = with_calls_of(before, holder)
    changed = time.monotonic()
    deadline, seen = changed + order.patience, None
    found: Verdict | None = None
    while True:
        snapshot, now = monitor.snapshot, time.monotonic()
        after = snapshot.session(order.key)
        if after is None and not before.sightings:  # only its process showed it
            after = msgspec.structs.replace(before, alive=False, state="ended")
        if (look := after and (after.state, after.updated)) != seen:
            seen, changed = look, now
        if order.action == "terminate" and control.has_exited:
            found = ("confirmed", "the process has ended") if control.has_exited() else None
        elif after:
            after = with_calls_of(after, holder and snapshot.session(holder.key))
            found = assess(order, before, after, sent, now - changed)
        if found and found[0] != "unconfirmed":
            return found
        if monitor.closing.is_set():
            return _CLOSED
        if now >= deadline:
            why = found[1] if found else f"no sign of it within {order.patience:g} s"
            return "unconfirmed", f"{why}; it was not sent again"
        monitor.wait_for_change(snapshot.version, min(LOOK_EVERY, deadline - now))


def _await_receipt(monitor: Monitor, coming: Future[Receipt]) -> Verdict:
    while not monitor.closing.is_set():
        if wait([coming], LOOK_EVERY).done:
            return coming.result().outcome, coming.result().detail
    return _CLOSED


@contextmanager
def _watching(monitor: Monitor, session: Session, notes: Path | None) -> Iterator[Future[None]]:
    """Has the engine keep a close watch on the session. The future is done early only if that fails."""
    over = threading.Event()

    def watch() -> None:
        if notes:
            monitor.also_read(notes)
        with monitor.watch(session.key):
            over.wait()

    try:
        yield _in_background(monitor, watch)
    finally:
        over.set()


def _in_background(monitor: Monitor, work: Callable[[], T]) -> Future[T]:
    """For work that waits while another process has the history locked. Its thread delays no exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 (the future passes it on)
            future.set_exception(error)
        finally:
            monitor.history.close()

    threading.Thread(target=run, name="action", daemon=True).start()
    return future


def _save(monitor: Monitor, receipt: Receipt, replacing: int | None = None) -> int | None:
    return monitor.write(lambda history: save_receipt(history, receipt, replacing))


def _once_saved(receipt: Receipt, saving: Future[int | None]) -> Receipt:
    """The operator gets the receipt whether or not history does."""
    if not wait([saving], SAVE_WITHIN).done:
        cause = "it is locked"
    elif error := saving.exception():
        cause = _logged(error)
    else:
        return receipt
    return msgspec.structs.replace(
        receipt, detail=f"{receipt.detail} (history may lack this receipt: {cause})"
    )


def _file_for(key: SessionKey, folder: str, suffix: str) -> Path:
    name = hashlib.sha256("\0".join(key).encode()).hexdigest()[:20]
    return make_private(state_folder() / folder) / f"{name}{suffix}"


@contextmanager
def _one_at_a_time(order: Order) -> Iterator[None]:
    """Across monitors too: some runtimes show no sign of a compaction until it ends."""
    if order.action != "compact":
        yield
        return
    try:
        lock = locks.open_lock(_file_for(order.key, "locks", ".lock"))
    except OSError:  # an unwritable state folder is warned of already, and must not forbid the action
        yield
        return
    try:
        if not locks.take(lock):
            raise Refused("a compaction is already running")
        yield
    finally:
        os.close(lock)


def _note(session: Session, events: Sequence[Event]) -> Path:
    """Keeps what only the sender learned, as a source of its own that every monitor reads."""
    now = time.time()
    blind = session.sightings[0].view.blind
    # Dated with the session, or the header alone would look like the agent's activity.
    header = Header(VERSION, session.id, session.updated or now, session.key.runtime, "notes", blind)
    stamped = (msgspec.structs.replace(event, session=session.id, time=event.time or now) for event in events)
    path = _file_for(session.key, NOTES, ".jsonl")
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(mask_bytes(msgspec.json.Encoder().encode_lines([header, *stamped])))
    return path
