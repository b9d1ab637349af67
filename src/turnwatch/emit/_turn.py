"""A turn: what it reports, and the points at which it obeys the operator."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.answers import ACCEPT
from turnwatch.emit._orders import Approval, Request, Steer
from turnwatch.emit._values import (
    amount,
    choice,
    contained,
    failure,
    given_id,
    log,
    new_id,
    outcome_of,
    pause,
    text,
)
from turnwatch.emit._work import Call, Cancelled

if TYPE_CHECKING:
    from turnwatch.emit._inbox import Inbox


class BaseTurn:
    """What all turns share. Any thread may call it."""

    def __init__(self, inbox: "Inbox", id: str = "") -> None:
        self._inbox, self._writer = inbox, inbox.writer
        self._id = id or new_id()
        self._calls: dict[str, Call] = {}  # the open ones
        self._parent = inbox.parent_turn
        self._children: list[BaseTurn] = []
        self._cancel = threading.Event()
        self._cancel_handlers: list[Callable[[], object]] = []
        self._retries = 0
        self._fatal = False
        self._paused = False  # only an `OpenTurn` can be
        self._tool_error: BaseException | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the operator has cancelled this turn."""
        return self._cancel.is_set()

    def on_cancel(self, handler: Callable[[], object]) -> None:
        """Have a cancel of this turn call `handler`, such as `process.kill`, to end what blocks it."""
        with self._inbox.lock:
            self._cancel_handlers.append(handler)
            if self.cancelled:
                self._inbox.dispatch(handler, on_thread=isinstance(self, Turn))

    def call(self, tool: str, arguments: object = None) -> Call:
        """A `with` block around a tool call. Entering and leaving it raise `Cancelled` after a cancel."""
        return Call(self, tool, arguments)

    def start_call(self, id: str, tool: str, arguments: object = None, *, stoppable: bool = True) -> Call:
        """A tool call begins, under the framework's own id. A cancel's receipt names one that is not `stoppable`."""
        call = Call(self, tool, arguments, id, stoppable is not False)
        self._start_call(call)
        return call

    def end_call(
        self, id: str, outcome: ev.CallOutcome = "ok", output: object = "", *, code: str | None = None
    ) -> None:
        """The tool has returned or stopped. Ignored unless a call with this id is open."""
        outcome = choice("a call's outcome", outcome, ev.CallOutcome, "failed")
        self._end_call(given_id(id), outcome, text(output), text(code))

    def start_approval(
        self,
        what: str,
        *,
        call: str = "",
        detail: str = "",
        cwd: str | os.PathLike[str] = "",
        takes_message: bool = False,
    ) -> Approval:
        """Ask the operator, without waiting. `call` is the id of the call that the answer decides."""
        request = Request(replace(_approval(what, detail, cwd), call=given_id(call)), takes_message is True)
        self._inbox.open_request(self, request)
        return Approval(self._inbox, request)

    def reply(self, said: str, /) -> None:
        """What the model said."""
        self._retries = 0
        self._writer.send(ev.Reply(text=text(said)))

    def progress(self) -> None:
        """A sign of life from the model. Cheap enough for every token."""
        self._writer.send(ev.Progress())

    def error(
        self,
        cause: BaseException | str,
        *,
        code: str | None = None,
        http_status: int | None = None,
        provider_code: str | None = None,
        retry_in: float | None = None,
        fatal: bool = False,
    ) -> None:
        """A failed attempt. Give `retry_in` if it will be tried again, or `fatal` if it ends the turn."""
        event = replace(
            failure(cause, code, http_status, provider_code, from_model=True), fatal=fatal is True
        )
        if (delay := amount("retry_in", retry_in)) is not None:
            self._retries += 1
            event = replace(event, attempt=self._retries, retry_at=self._writer.now() + delay)
        self._fatal |= event.fatal
        self._writer.last_error = cause
        self._writer.send(event)

    @contextmanager
    def waiting(self, question: str) -> Iterator[None]:
        """A `with` block in which the agent waits for a person in its own interface."""
        request = new_id()
        self._writer.send(ev.RequestOpened(request=request, text=text(question), kind="question"))
        try:
            yield
        finally:
            self._writer.send(ev.RequestClosed(request=request))

    def _start_call(self, call: Call) -> None:
        started = call._started()
        with self._inbox.lock:
            self._retries = 0
            self._calls[call._id] = call
            self._inbox.close_requests_of(call._id, only_handed_over=True)
            self._writer.send(started)

    def _end_call(self, id: str, outcome: ev.CallOutcome, output: str, code: str) -> None:
        with self._inbox.lock:
            if self._calls.pop(id, None) is None:
                return
            now = self._inbox.turn
            if now is None or id not in now._calls:  # else a later turn has used the id again
                self._writer.send(ev.CallEnded(call=id, outcome=outcome, output=output, code=code))
                self._inbox.close_requests_of(id)
            self._after_call()

    def _after_call(self) -> None:
        if self._parent:
            self._parent._after_call()

    def _running_calls(self) -> list[Call]:
        """Its own and its sub-agents'."""
        return [*self._calls.values(), *(call for child in self._children for call in child._running_calls())]

    def _report_fatal(
        self, error: BaseException, code: object = None, status: object = None, provider_code: object = None
    ) -> None:
        if error is not self._writer.last_error:
            code = code or ("tool.execution" if error is self._tool_error else None)
            self._writer.send(
                replace(failure(error, code, status, provider_code, from_model=False), fatal=True)
            )

    # A block takes its orders at its checkpoints. An `OpenTurn` has them pushed, through these.

    def _check_order(self, action: str) -> None:
        """Raises `Refused` if this turn cannot take a cancel, steer or compact that its session offers."""

    def _pass_cancel_on(self) -> None:
        pass

    def _push_steer(self, steer: Steer) -> None:
        pass

    def _push_compaction(self) -> bool:
        return False

    def _give_way(self) -> bool:
        """Ends a turn whose run is over, since the next begins or the session closes. False if it still runs."""
        return False

    def _stop_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled

    def _end(self, error: BaseException | None) -> bool:
        """Reports the outcome. True if `error` is only the cancel at work, and goes no further."""
        with self._inbox.lock:
            outcome = "cancelled" if self.cancelled else outcome_of(error, self._fatal)
            if outcome == "failed" and error is not None:
                self._report_fatal(error)
            self._tool_error = None
            self._inbox.end_turn(self, outcome)
        if not self.cancelled or error is None or not _follows_from_cancel(error):
            return False
        log.debug("the cancelled turn ended with %r", error)
        return True


def _follows_from_cancel(error: BaseException) -> bool:
    """Whether a cancel explains this error. A killed process may cause any, but an exit must get through."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_follows_from_cancel, error.exceptions))
    return isinstance(error, Cancelled | Exception)


def _approval(what: object, detail: object, cwd: object) -> ev.RequestOpened:
    return ev.RequestOpened(text=text(what), detail=text(detail), cwd=text(cwd))


def _question(question: object, options: Iterable[str], multiple: bool, free_text: bool) -> ev.RequestOpened:
    labels: tuple[str, ...] = ()
    with contained("reading `options`"):
        labels = tuple(map(text, [options] if isinstance(options, str) else options))
    asked = ev.Question(
        text(question), labels, multiple=multiple is True, free_text=free_text is not False or not labels
    )
    return ev.RequestOpened(text=asked.text, kind="question", questions=(asked,))


def _plan(plan: object) -> ev.RequestOpened:
    asked = ev.Question("Go ahead with this plan?", (ACCEPT,))
    return ev.RequestOpened(text=text(plan), kind="question", questions=(asked,), plan=True)


def _words(closed: ev.RequestClosed) -> list[str]:
    return [words for answer in closed.answers for words in answer]


class Turn(BaseTurn):
    """From `with session.turn(...)`."""

    def checkpoint(self) -> list[str]:
        """Call before each model request: obeys a cancel or compact, and returns the new steers."""
        self._stop_if_cancelled()
        if self._inbox.take_compact_order():
            self._inbox.compact()
            self._stop_if_cancelled()
        return self._inbox.take_steers()

    def approval(
        self, what: str, *, timeout: float | None = None, detail: str = "", cwd: str | os.PathLike[str] = ""
    ) -> bool:
        """Wait for the operator. False if denied, if the time runs out, or if nobody can be asked."""
        return self._wait_for(_approval(what, detail, cwd), timeout).answer == "approved"

    def ask(
        self,
        question: str,
        options: Iterable[str] = (),
        *,
        multiple: bool = False,
        free_text: bool = True,
        timeout: float | None = None,
    ) -> list[str]:
        """Wait for the operator's answer: the options chosen, or one text of free words. Empty if none comes."""
        return _words(self._wait_for(_question(question, options, multiple, free_text), timeout))

    def propose(self, plan: str, *, timeout: float | None = None) -> bool:
        """Wait for the operator to accept a plan. If it is sent back, the next `checkpoint` returns why."""
        return _words(self._wait_for(_plan(plan), timeout)) == [ACCEPT]

    def _wait_for(self, request: ev.RequestOpened, timeout: float | None) -> ev.RequestClosed:
        with self._inbox.asking(self, request) as asked:
            asked.wait(timeout)
        self._stop_if_cancelled()
        return asked.closed

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but a cancel ends it."""
        self._cancel.wait(pause("seconds", seconds))
        self._stop_if_cancelled()


class AsyncTurn(BaseTurn):
    """From `async with session.turn(...)`. A cancel interrupts whatever the block awaits."""

    async def checkpoint(self) -> list[str]:
        """Await before each model request: obeys a cancel or compact, and returns the new steers."""
        self._stop_if_cancelled()
        if self._inbox.take_compact_order():
            await self._inbox.compact_async()
            self._stop_if_cancelled()
        return self._inbox.take_steers()

    async def approval(
        self, what: str, *, timeout: float | None = None, detail: str = "", cwd: str | os.PathLike[str] = ""
    ) -> bool:
        """Wait for the operator. False if denied, if the time runs out, or if nobody can be asked."""
        return (await self._wait_for(_approval(what, detail, cwd), timeout)).answer == "approved"

    async def ask(
        self,
        question: str,
        options: Iterable[str] = (),
        *,
        multiple: bool = False,
        free_text: bool = True,
        timeout: float | None = None,
    ) -> list[str]:
        """Wait for the operator's answer: the options chosen, or one text of free words. Empty if none comes."""
        return _words(await self._wait_for(_question(question, options, multiple, free_text), timeout))

    async def propose(self, plan: str, *, timeout: float | None = None) -> bool:
        """Wait for the operator to accept a plan. If it is sent back, the next `checkpoint` returns why."""
        return _words(await self._wait_for(_plan(plan), timeout)) == [ACCEPT]

    async def _wait_for(self, request: ev.RequestOpened, timeout: float | None) -> ev.RequestClosed:
        with self._inbox.asking(self, request) as asked:
            await asked.wait_async(timeout)
        self._stop_if_cancelled()
        return asked.closed


class TurnBlock:
    """What `session.turn` returns, for `with` or `async with`."""

    def __init__(self, inbox: "Inbox", prompt: str | None) -> None:
        self._inbox, self._prompt = inbox, None if prompt is None else text(prompt)
        self._turn: BaseTurn

    def __enter__(self) -> Turn:
        turn = self._turn = Turn(self._inbox)
        while compaction := self._inbox.begin_turn(turn, self._prompt):
            compaction.result()
        return turn

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return self._turn._end(error)

    async def __aenter__(self) -> AsyncTurn:
        turn = self._turn = AsyncTurn(self._inbox)
        self._inbox.loop = asyncio.get_running_loop()
        while compaction := self._inbox.begin_turn(turn, self._prompt):
            await asyncio.wait([asyncio.wrap_future(compaction)])
        # A timeout that expires on demand cancels just this block, and lets any outer cancel through.
        self._scope: asyncio.Timeout | None = await asyncio.timeout(None).__aenter__()
        turn.on_cancel(self._interrupt)
        return turn

    def _interrupt(self) -> None:
        if self._scope and self._scope.when() is None:
            self._scope.reschedule(0)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: object
    ) -> bool:
        scope, self._scope = self._scope, None
        try:
            if scope:
                await scope.__aexit__(kind, error, None)
        except TimeoutError:
            error = Cancelled()
        return self._turn._end(error)
