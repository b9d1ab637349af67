"""A turn that is started and ended by calls, for an agent whose loop belongs to a framework."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnwatch.core import events as ev
from turnwatch.emit._orders import Request, Steer
from turnwatch.emit._turn import BaseTurn
from turnwatch.emit._values import choice, contained, outcome_of, text
from turnwatch.emit._work import Call, Compaction
from turnwatch.protocol.messages import Refused

if TYPE_CHECKING:
    from turnwatch.emit._inbox import Inbox


class OpenTurn(BaseTurn):
    """From `session.start_turn`. It only reports and passes orders on: it never raises or interrupts."""

    def __init__(self, inbox: "Inbox", id: str = "") -> None:
        super().__init__(inbox, id)
        self._on_cancel: Callable[[], object] | None = None
        self._on_steer: Callable[[Steer], object] | None = None
        self._on_compact: Callable[[Compaction], object] | None = None
        self._ordered: Compaction | None = None
        self._question: Request | None = None
        self._stopping = False  # it was ended as cancelled, and waits for its calls

    @property
    def ended(self) -> bool:
        """Whether it is over: by `end`, or because it was paused and its session expired or began another."""
        return self._inbox.turn is not self or self._stopping

    def offer(
        self,
        *,
        on_cancel: Callable[[], object] | None = None,
        on_steer: Callable[[Steer], object] | None = None,
        on_compact: Callable[[Compaction], object] | None = None,
    ) -> None:
        """Offer the actions whose handlers are given, and no others. It also ends a pause.

        A handler is a plain function. It is called on another thread, and must return at once.
        """
        with self._inbox.lock:
            if self.ended:
                return
            self._on_cancel, self._on_steer, self._on_compact = on_cancel, on_steer, on_compact
            self._paused, self._inbox.idle_since = False, None
            self._inbox.wake()
            if self._question:
                self._inbox.close_request(self._question)
            handlers = {"cancel": on_cancel, "steer": on_steer, "compact": on_compact}
            self._inbox.offer({action for action, handler in handlers.items() if handler is not None})
            if self.cancelled:  # its parent was, a moment ago
                self._pass_cancel_on()

    def pause(self, question: str = "") -> None:
        """The run has returned for what its application must answer: its approvals, or `question`."""
        with self._inbox.lock:
            if not self.ended:
                self._paused, self._inbox.idle_since = True, time.monotonic()
                self._inbox.hand_over_all()
                self._inbox.announce()
                if question := text(question):
                    self._question = Request(ev.RequestOpened(text=question, kind="question"))
                    self._question.over.set_result(None)
                    self._inbox.open_request(self, self._question)
                self._let_go("skipped")
                self._inbox.settle_steers("dropped")
                if self.cancelled:
                    self.end(outcome="cancelled")

    def end(
        self,
        error: BaseException | None = None,
        *,
        outcome: ev.TurnOutcome | None = None,
        code: str | None = None,
        http_status: int | None = None,
        provider_code: str | None = None,
    ) -> None:
        """End the turn, with the exception that left the run if one did. Only the first call counts.

        A cancelled turn shows as running until each of its calls, and of its sub-agents' calls, has ended.
        """
        with self._inbox.lock:
            if self.ended:
                return
            natural = outcome_of(error, self._fatal)
            outcome = choice("a turn's outcome", outcome or natural, ev.TurnOutcome, natural)
            self._let_go("cancelled" if outcome == "cancelled" else "skipped")
            if outcome == "cancelled":
                self._stopping = True
                self._inbox.withdraw_requests()
                self._after_call()
            else:
                if outcome == "failed" and error is not None:
                    self._report_fatal(error, code, http_status, provider_code)
                self._inbox.end_turn(self, outcome)

    def _stop_if_cancelled(self) -> None:
        """Stopping is the framework's job, even in a `with turn.call(...)`."""

    def _running_calls(self) -> list[Call]:
        return [] if self._paused else super()._running_calls()  # which only wait for the application

    def _after_call(self) -> None:
        if self._stopping and not self._running_calls():
            self._inbox.end_turn(self, "cancelled")
        super()._after_call()

    def _give_way(self) -> bool:
        if self._stopping:
            # The run is over and a tool is not. A tentative end shows the cancel, and confirms none.
            self._writer.send(*(ev.CallStarted(call=call, background=True) for call in self._calls))
            self._inbox.end_turn(self, "cancelled", tentative=True)
        elif self._paused:
            self.end()
        return self._inbox.turn is not self

    # Orders

    def _check_order(self, action: str) -> None:
        if self._stopping and action != "cancel":
            raise Refused("the turn is being cancelled")
        if not {"cancel": self._on_cancel or self._stopping, "steer": self._on_steer}.get(action, True):
            raise Refused("this turn does not take that action")

    def _pass_cancel_on(self) -> None:
        if self._paused:
            self.end(outcome="cancelled")
        elif self._on_cancel:
            with contained("on_cancel"):
                self._on_cancel()

    def _push_steer(self, steer: Steer) -> None:
        with contained("on_steer"):
            if self._on_steer:
                self._on_steer(steer)
                return
        steer.dropped()

    def _push_compaction(self) -> bool:
        if self._on_compact is None:
            return False
        self._ordered = self._inbox.push_compaction(self._on_compact)
        return True

    def _let_go(self, unanswered: ev.CompactionOutcome) -> None:
        """The run is over. Its handlers would keep it in memory, with all its messages, until the session ends."""
        self._on_cancel = self._on_steer = self._on_compact = None
        if self._ordered:
            self._ordered.end(unanswered)
