"""Steers and approvals: they begin in one function of an agent, and are settled in another."""

import asyncio
from concurrent import futures
from concurrent.futures import Future
from typing import TYPE_CHECKING

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.emit._values import choice, new_id, pause

if TYPE_CHECKING:
    from turnwatch.emit._inbox import Inbox


class Steer:
    """A message from the operator. It shows as queued until it is said to be delivered or dropped."""

    def __init__(self, inbox: "Inbox", text: str) -> None:
        self.text = text
        self._inbox = inbox
        self._event = ev.Steer(text=text, status="queued", key=new_id())

    def delivered(self) -> None:
        """It is now part of the conversation."""
        self._inbox.settle_steer(self, "delivered")

    def dropped(self) -> None:
        """The model will never see it."""
        self._inbox.settle_steer(self, "dropped")


class Request:
    """An approval or a question, from when it opens until it closes."""

    def __init__(self, opened: ev.RequestOpened, takes_message: bool = False) -> None:
        self.opened = replace(opened, request=new_id())
        self.closed = ev.RequestClosed(request=self.opened.request)  # with no answer, until one comes
        self.takes_message = takes_message
        self.message = ""
        self.over: Future[None] = Future()  # done once the operator can no longer answer

    def wait(self, timeout: float | None) -> None:
        futures.wait([self.over], _seconds(timeout))

    async def wait_async(self, timeout: float | None) -> None:
        await asyncio.wait([asyncio.wrap_future(self.over)], timeout=_seconds(timeout))


def _seconds(timeout: float | None) -> float | None:
    return None if timeout is None else pause("timeout", timeout)


class Approval:
    """A request for the operator's leave, from `turn.start_approval`. It stays open until it is answered or ended."""

    def __init__(self, inbox: "Inbox", request: Request) -> None:
        self._inbox, self._request = inbox, request

    @property
    def answer(self) -> ev.Answer:
        """Empty until it is "approved" or "denied"."""
        return self._request.closed.answer

    @property
    def message(self) -> str:
        """The operator's words with a denial, if it was started with `takes_message`."""
        return self._request.message

    def wait(self, timeout: float | None = None) -> bool:
        """False if the time ran out and the operator can still answer."""
        self._request.wait(timeout)
        return self._request.over.done()

    async def wait_async(self, timeout: float | None = None) -> bool:
        """Like `wait`, on an event loop."""
        await self._request.wait_async(timeout)
        return self._request.over.done()

    def hand_over(self) -> None:
        """Leave the answer to the application. It still shows as waiting, but the operator cannot answer it."""
        self._inbox.hand_over(self._request)

    def end(self, answer: ev.Answer = "") -> None:
        """Close it, with the application's own answer if there is one."""
        self._inbox.close_request(self._request, answer=choice("an answer", answer, ev.Answer, ""))
