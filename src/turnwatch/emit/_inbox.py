"""A session's orders: steers, compactions and answers wait here until the agent takes them."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.answers import BadAnswer, accepts_plan, check_answers
from turnwatch.emit._orders import Request, Steer
from turnwatch.emit._turn import AsyncTurn, BaseTurn, Turn
from turnwatch.emit._values import contained, log
from turnwatch.emit._work import Call, Compaction
from turnwatch.emit._writer import EventWriter
from turnwatch.protocol.messages import DENY_MESSAGE, Message, Refused, check_binding

_PAUSED = "the run has returned to its application, which must answer or resume it"
_HANDED_OVER = "the application has taken that request over: answer it there"
_inside_compaction = ContextVar("inside_compaction", default=False)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _called(handler: Callable[[], Any]) -> Any:
    result = handler()
    return asyncio.run(_awaited(result)) if inspect.isawaitable(result) else result


def _note_on_unstoppable(calls: list[Call]) -> str:
    tools = sorted({call._tool for call in calls if not call._stoppable})
    if len(tools) > 1:
        return f"the sync tools {', '.join(tools)} cannot be stopped, and are left to run to their end"
    return f"the sync tool {tools[0]} cannot be stopped, and is left to run to its end" if tools else ""


class Inbox:
    """The state that the agent's threads and the listener's share. Any thread may call it: `lock` guards it."""

    def __init__(
        self,
        session: str,
        writer: EventWriter,
        accepts: Collection[str],
        on_compact: Callable[[], object] | None,
        on_prompt: Callable[[str], object] | None,
        parent_turn: BaseTurn | None,
        wake: Callable[[], None],
    ) -> None:
        self.session, self.writer, self.parent_turn = session, writer, parent_turn
        self.wake = wake  # takes the session up again, if it has expired
        # Cancels go down a tree of sub-agents and ends come up it, so with two locks they could deadlock.
        self.lock: threading.RLock = parent_turn._inbox.lock if parent_turn else threading.RLock()
        self.loop = running_loop()
        self.listening = False
        self.turn: BaseTurn | None = None
        self.idle_since: float | None = time.monotonic()
        self.compactions: set[Compaction] = set()
        self._on_compact, self._on_prompt = on_compact, on_prompt
        self._accepts = accepts
        self._on_compact_order: Callable[[Compaction], object] | None = None
        self._offered: Collection[str] = ()  # by the latest `OpenTurn`
        self._steers: list[Steer] = []
        self._requests: dict[str, Request] = {}
        self._compact_ordered = False
        self._idle_compaction: Future[None] | None = None
        self._compaction_loop: asyncio.AbstractEventLoop | None = None
        self.actions = self._actions_now()  # as last announced

    def _actions_now(self) -> tuple[str, ...]:
        if self.turn and self.turn._paused:
            return ()
        actions = [a for a in ("cancel", "steer") if a in self._accepts or a in self._offered]
        if self._on_compact or self._on_compact_order or "compact" in self._offered:
            actions.append("compact")
        kinds = {request.opened.kind for request in self._requests.values() if not request.over.done()}
        if kinds or not self._requests:  # else all that waits is the application's to answer
            actions += ["approve", "deny"]
        if "steer" in actions:  # a denial's message reaches the agent as a steer, if in no other way
            actions.append(DENY_MESSAGE)
        # Only while a question waits here: those of `Turn.waiting` cannot take one.
        return (*actions, *["answer"] * ("question" in kinds))

    def _changed_actions(self) -> list[ev.Event]:
        before, self.actions = self.actions, self._actions_now()
        if before == self.actions:
            return []
        hint = "" if "approve" in self.actions else _HANDED_OVER
        is_paused = self.turn and self.turn._paused
        return [ev.SessionInfo(agent=ev.Agent(actions=self.actions, hint=_PAUSED if is_paused else hint))]

    def offer(self, actions: Collection[str]) -> None:
        self._offered = actions
        self.announce()

    def announce(self) -> None:
        if changed := self._changed_actions():
            self.writer.send(*changed)

    def offer_compaction(self, handler: Callable[[Compaction], object] | None) -> None:
        with self.lock:
            self._on_compact_order = handler
            self.announce()

    def dispatch(self, handler: Callable[[], object], on_thread: bool = False) -> "Future[None]":
        """Runs one of the agent's handlers, on its loop if it has one. The future never holds an error."""
        done: Future[None] = Future()

        def run() -> None:
            try:
                with contained("a handler"):
                    _called(handler)
            finally:
                done.set_result(None)

        async def run_async() -> None:
            with contained("a handler"):
                await _awaited(handler())

        with contained("starting a handler"):
            if self.loop and self.loop.is_running() and not on_thread:
                task = asyncio.run_coroutine_threadsafe(run_async(), self.loop)
                task.add_done_callback(lambda _: done.set_result(None))
            else:
                threading.Thread(target=run, name="turnwatch handler", daemon=True).start()
            return done
        done.set_result(None)
        return done

    # The operator's side

    def take(self, message: Message) -> str:
        """Returns a note for the receipt."""
        with self.lock:
            action, turn = message.action, self.turn
            if turn and turn._paused:
                raise Refused(_PAUSED)
            if action not in (*self.actions, *ev.REQUEST_ACTIONS) or action == DENY_MESSAGE:
                raise Refused("the agent does not take that action")
            check_binding(message, turn._id if turn else None, self._requests)
            if action in ev.REQUEST_ACTIONS:
                self._answer(self._requests[message.request or ""], message)
            elif action == "steer":
                self._steer(message.text)
            elif action == "compact":
                self._order_compaction()
            elif turn is None:
                raise Refused("no turn is running")
            else:
                turn._check_order(action)
                note = _note_on_unstoppable(turn._running_calls())
                self.cancel(turn)
                return note
        return ""

    def _answer(self, request: Request, message: Message) -> None:
        if request.over.done():
            raise Refused(_HANDED_OVER)
        opened, words = request.opened, ""
        answer: ev.Answer = ""
        answers: ev.Answers = ()
        if message.action == "answer":
            try:
                answers = check_answers(opened, message.answers or [message.text])
            except BadAnswer as error:
                raise Refused(str(error)) from error
            if opened.plan and not accepts_plan(opened, answers):
                words = answers[0][0]
        elif opened.kind != "approval":
            raise Refused("it asked a question, which takes an answer")
        elif message.action == "approve":
            answer = "approved"
        else:
            answer, words = "denied", message.text
            if words and DENY_MESSAGE not in self.actions:
                raise Refused("the agent takes no message with a denial")
        if request.takes_message:
            request.message = words
        elif words:
            self._steer(words)  # first, so that the checkpoint after the wait finds it
        self.close_request(request, answer, answers)

    def cancel(self, turn: BaseTurn) -> None:
        with self.lock:
            # All are marked first, or a sub-agent could take its parent's cancel for the application's own.
            for each in list(self._mark_cancelled(turn)):
                each._pass_cancel_on()  # before anything that waits wakes up, and runs on
                each._inbox.withdraw_requests()
                for handler in each._cancel_handlers:
                    each._inbox.dispatch(
                        handler, on_thread=isinstance(each, Turn)
                    )  # which may block the loop

    def _mark_cancelled(self, turn: BaseTurn) -> Iterator[BaseTurn]:
        if turn is self.turn and not turn.cancelled:
            turn._cancel.set()
            yield turn
            for child in turn._children:
                yield from child._inbox._mark_cancelled(child)

    def _steer(self, text: str) -> None:
        if not text.strip():
            raise Refused("the message is empty")
        if self.turn and self.turn.cancelled:
            raise Refused("the turn is being cancelled")
        if self.turn:
            self.turn._check_order("steer")
            steer = Steer(self, text)
            self._steers.append(steer)
            self.writer.send(steer._event)
            self.turn._push_steer(steer)
        elif self._on_prompt:
            self.dispatch(partial(self._on_prompt, text))
        else:
            raise Refused("it is idle, and takes messages only during a turn")

    def _order_compaction(self) -> None:
        if self._compact_ordered or self.compactions or self._compacting_while_idle():
            raise Refused("a compaction is already under way")
        if self.turn:
            self.turn._check_order("compact")
            if self.turn._push_compaction():
                return
        if self._on_compact_order:
            self.push_compaction(self._on_compact_order)
        elif self._on_compact:
            self._compact_ordered = True
            self._compact_if_idle()
        else:
            raise Refused("it is idle, and compacts only during a turn")

    def push_compaction(self, handler: Callable[[Compaction], object]) -> Compaction:
        compaction = Compaction(self.writer, "manual", self.compactions)
        self.compactions.add(compaction)  # so that no second one is ordered meanwhile
        try:
            handler(compaction)
        except Exception as error:  # noqa: BLE001 (it is logged and reported)
            log.warning("on_compact failed", exc_info=True)
            compaction.end(error=error)
        return compaction

    # The agent's side

    def begin_turn(self, turn: BaseTurn, prompt: str | None) -> "Future[None] | None":
        """Makes `turn` the open one and returns None, or returns a running compaction to wait for first."""
        with self.lock:
            blocks_its_loop = not isinstance(turn, AsyncTurn) and self.loop and running_loop() is self.loop
            if self._compacting_while_idle() and not (blocks_its_loop or _inside_compaction.get()):
                return self._idle_compaction
            if self.turn and not self.turn._give_way():
                log.warning("a turn began inside another: give concurrent work a session of its own")
            self.wake()
            self.turn, self.idle_since = turn, None
            self.writer.send(
                ev.TurnStarted(turn=turn._id), *(() if prompt is None else (ev.Prompt(text=prompt),))
            )
            if isinstance(turn, Turn | AsyncTurn):
                self.offer(())
            if parent := self.parent_turn:
                parent._children.append(turn)
                if parent.cancelled:
                    self.cancel(turn)
        return None

    def end_turn(self, turn: BaseTurn, outcome: ev.TurnOutcome, tentative: bool = False) -> None:
        if turn is not self.turn:
            return
        self.turn, self.idle_since, self.writer.last_error = None, time.monotonic(), None
        self.withdraw_requests()
        self.announce()
        # Only a block has a checkpoint, at which the next turn could take what came too late for this one.
        if outcome == "cancelled" or not (self._on_prompt or isinstance(turn, Turn | AsyncTurn)):
            self.settle_steers("dropped")
        self.writer.send(ev.TurnEnded(outcome=outcome, turn=turn._id, tentative=tentative))
        self._compact_if_idle()
        while self._on_prompt and self._steers:  # too late to steer
            self.dispatch(partial(self._on_prompt, self._steers.pop(0).text))

    def take_steers(self) -> list[str]:
        return self.settle_steers("delivered")

    def settle_steers(self, status: ev.SteerStatus) -> list[str]:
        with self.lock:
            steers = list(self._steers)
            for steer in steers:
                self.settle_steer(steer, status)
        return [steer.text for steer in steers]

    def settle_steer(self, steer: Steer, status: ev.SteerStatus) -> None:
        with self.lock:
            if steer in self._steers:
                self._steers.remove(steer)
                self.writer.send(replace(steer._event, status=status))

    @contextmanager
    def asking(self, turn: BaseTurn, opened: ev.RequestOpened) -> Iterator[Request]:
        """Opens a request for the length of the block."""
        request = Request(opened)
        turn._stop_if_cancelled()
        self.open_request(turn, request)
        try:
            yield request
        finally:
            self.close_request(request)

    def open_request(self, turn: BaseTurn, request: Request) -> None:
        with self.lock:
            if turn.cancelled:
                self.hand_over(request)
                return
            self._requests[request.opened.request] = request
            self.writer.send(*self._changed_actions(), request.opened)
            if not (request.over.done() or (self.listening and self.writer.works)):
                log.warning("nobody can be asked, so this is not approved: %s", request.opened.text)
                self.hand_over(request)

    def hand_over(self, request: Request) -> None:
        with self.lock:
            if not request.over.done():
                request.over.set_result(None)
                self.writer.send(*self._changed_actions())

    def hand_over_all(self) -> None:
        for request in list(self._requests.values()):
            self.hand_over(request)

    def close_request(self, request: Request, answer: ev.Answer = "", answers: ev.Answers = ()) -> None:
        with self.lock:
            if self._requests.pop(request.opened.request, None):
                request.closed = replace(request.closed, answer=answer, answers=answers)
                self.writer.send(request.closed, *self._changed_actions())
                if not request.over.done():
                    request.over.set_result(None)

    def close_requests_of(self, call: str, only_handed_over: bool = False) -> None:
        for request in list(self._requests.values()):
            if request.opened.call == call and (request.over.done() or not only_handed_over):
                self.close_request(request)

    def withdraw_requests(self) -> None:
        for request in list(self._requests.values()):
            self.close_request(request)

    def take_compact_order(self) -> bool:
        with self.lock:
            ordered, self._compact_ordered = self._compact_ordered, False
        return ordered

    def _compacting_while_idle(self) -> bool:
        if self._compaction_loop and not self._compaction_loop.is_running():
            return False  # it may never run again, and must not hold the agent up
        return self._idle_compaction is not None and not self._idle_compaction.done()

    def _compact_if_idle(self) -> None:
        if self.turn is None and self.take_compact_order():
            on_loop = self._compaction_loop = self.loop if self.loop and self.loop.is_running() else None
            self._idle_compaction = self.dispatch(self.compact_async if on_loop else self.compact)

    @contextmanager
    def _ordered_compaction(self) -> Iterator[Compaction]:
        outside = _inside_compaction.set(True)
        try:
            with contained("on_compact"), Compaction(self.writer, "manual", self.compactions) as compaction:
                yield compaction
        finally:
            _inside_compaction.reset(outside)

    def compact(self) -> None:
        if self._on_compact:
            with self._ordered_compaction() as compaction:
                compaction.tokens_after = _called(self._on_compact)

    async def compact_async(self) -> None:
        if self._on_compact:
            with self._ordered_compaction() as compaction:
                compaction.tokens_after = await _awaited(self._on_compact())

    def disown(self) -> None:
        """Resets the state in a forked child, where the threads that held the lock or would answer are gone."""
        self.lock = threading.RLock()
        self.listening = self._compact_ordered = False
        self._steers, self._requests, self._idle_compaction = [], {}, None
        self.writer.close()
