"""Carrying out an operator's order: check the target again, send once, and wait for events to confirm it."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path

import msgspec

from turnwatch.channels import locks
from turnwatch.core.actions import ANSWERS, Order, Outcome, Receipt, mismatch, objection, verdict
from turnwatch.core.events import Event
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.history.operator import save_receipt
from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.intake import NOTES
from turnwatch.paths import make_private, state_folder
from turnwatch.runtimes.api import Control, Presence, Refused
from turnwatch.runtimes.native.decode import VERSION, Header

ASK_AGAIN_AFTER = 0.3  # some signs, such as a process ending, come with no event
PROVISIONAL = "turnwatch stopped before the outcome was known"
_CLOSED: tuple[Outcome, str] = ("unconfirmed", "turnwatch was closed before the outcome was known")


def route(order: Order, session: Session | None, presence: Presence, read_only: bool) -> Control:
    """How the order would be sent. Raises Refused, saying why and what would make it possible."""
    if read_only:
        raise Refused("turnwatch was started with --read-only")
    if session is None:
        raise Refused("the session is no longer known")
    if reason := objection(order.action, session) or mismatch(order, session):
        raise Refused(reason)
    if order.action not in presence.controls:
        reason = (
            presence.hint or "no running process is known for certain to be its own; see `turnwatch doctor`"
        )
        raise Refused(f"this session takes no {order.action}: {reason}")
    return presence.controls[order.action]


def consequences(order: Order, session: Session, control: Control) -> list[str]:
    """For the question that the operator is asked."""
    lines = {
        "cancel": ["This ends the running turn. The session is kept."],
        "steer": [] if session.turn else ["The session is idle: this is for its next turn."],
        "approve": [f"It will go ahead with: {session.pending.text}" if session.pending else ""],
        "deny": [f"It will be refused: {session.pending.text}" if session.pending else ""],
    }.get(order.action, [])
    return [line for line in (*lines, control.warning) if line]


def refuse(monitor: Monitor, order: Order, reason: str) -> Receipt:
    receipt = Receipt(order.action, order.key, "refused", mask(reason), None, time.time(), order.text)
    monitor.write(lambda history: save_receipt(history, receipt))
    return receipt


def act(monitor: Monitor, order: Order) -> Receipt:
    """Blocks until the outcome is known. The monitor must be started."""
    try:
        with _one_at_a_time(order):
            session, presence = monitor.refresh(order.key)
            control = route(order, session, presence, monitor.read_only)
            assert session is not None
            return _send_and_confirm(monitor, order, session, control)
    except Refused as refusal:
        return refuse(monitor, order, str(refusal))


def _send_and_confirm(monitor: Monitor, order: Order, before: Session, control: Control) -> Receipt:
    if order.action in ANSWERS and before.pending:
        order = msgspec.structs.replace(order, request=before.pending.request)
    if order.turn is None:
        order = msgspec.structs.replace(order, turn=before.turn or "")
    sent = time.time()

    def receipt(outcome: Outcome, detail: str) -> Receipt:
        return Receipt(order.action, order.key, outcome, mask(detail), control.via, sent, order.text)

    # Kept first, so that history has it even if turnwatch dies while waiting.
    provisional = receipt("unconfirmed", PROVISIONAL)
    row = monitor.write(lambda history: save_receipt(history, provisional))
    try:
        try:
            answer = control.send(order, before)
        except TimeoutError:  # it may yet land, and "failed" would invite sending it twice
            answer = None
        if isinstance(answer, Future):
            final = receipt(*_await_receipt(monitor, answer))
        else:
            if answer:
                _note(monitor, before, answer)
            final = receipt(*_await_verdict(monitor, order, before, sent))
    except Refused as refusal:
        final = receipt("refused", str(refusal))
    except Exception as error:  # whatever went wrong, the operator gets a receipt
        logging.getLogger(__name__).debug("sending %s", order.action, exc_info=True)
        final = receipt("failed", str(error) or type(error).__name__)
    monitor.write(lambda history: save_receipt(history, final, replacing=row))
    return final


def _await_verdict(monitor: Monitor, order: Order, before: Session, sent: float) -> tuple[Outcome, str]:
    deadline = time.monotonic() + order.patience
    asked = 0.0
    while not monitor.closing.is_set():
        late = time.monotonic() >= deadline
        if late or time.monotonic() - asked >= ASK_AGAIN_AFTER:
            monitor.refresh(order.key)
            asked = time.monotonic()
        snapshot = monitor.snapshot
        after = snapshot.session(order.key)
        if after is None and not before.sightings:  # only its process showed it
            after = msgspec.structs.replace(before, alive=False, state="ended")
        if after and (found := verdict(order, before, after, sent)):
            return found
        if late:
            return "unconfirmed", f"no sign of it within {order.patience:g} s; it was not sent again"
        monitor.wait_for_change(snapshot.version, min(ASK_AGAIN_AFTER, deadline - time.monotonic()))
    return _CLOSED


def _await_receipt(monitor: Monitor, coming: Future[Receipt]) -> tuple[Outcome, str]:
    while not monitor.closing.is_set():
        if wait([coming], ASK_AGAIN_AFTER).done:
            return coming.result().outcome, coming.result().detail
    return _CLOSED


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


def _note(monitor: Monitor, session: Session, events: Sequence[Event]) -> None:
    """Keeps what only the sender learned, as a source of its own that every monitor reads."""
    now = time.time()
    header = Header(VERSION, session.id, now, session.key.runtime, "notes", session.sightings[0].view.blind)
    stamped = (msgspec.structs.replace(event, session=session.id, time=event.time or now) for event in events)
    path = _file_for(session.key, NOTES, ".jsonl")
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(mask_bytes(msgspec.json.Encoder().encode_lines([header, *stamped])))
    monitor.also_read(path)
