"""Lets the operator answer `HumanInTheLoopMiddleware` before its interrupt ends the run.

LangChain has no hook for that, so the middleware's methods and its `interrupt` are wrapped. Outside a run that
has a `Watch`, the wrappers only pass on.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallRequest, human_in_the_loop
from langchain_core.messages import AIMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from turnwatch.adapters._approvals import Asked, Decision, decide, decide_async, leave_to_application
from turnwatch.adapters._runs import CANCELLED, Run, contained
from turnwatch.adapters.langchain._callbacks import current_graph
from turnwatch.adapters.langchain._graph_run import GraphRun


class _Review:
    """One visit to the middleware: for a reply's calls, or in its `per_call` mode for one call."""

    def __init__(self, middleware: Any, subject: Any, graph: GraphRun, run: Run) -> None:
        self.subject, self.run, self._middleware, self._graph = subject, run, middleware, graph
        self.can_resume = graph.thread is not None  # which the application needs, to answer
        self.answer: object = None
        self.calls: list[Asked] = []  # those that the operator can answer

    def interrupted(self, value: Any) -> None:
        with contained("reading an approval"):
            calls = self._read(value)
            allowed = (self._middleware.interrupt_on[call.tool]["allowed_decisions"] for call in calls)
            if all({"approve", "reject"} <= set(decisions) for decisions in allowed):
                self.calls = calls
                self._mark_sync_tools(stoppable=True)
            else:
                leave_to_application(self.run, calls)

    def resumed(self, value: Any, answer: Any) -> None:
        """The application has answered."""
        with contained("reading an approval's answer"):
            for call, decision in zip(self._read(value), answer.get("decisions", [answer]), strict=False):
                self.run.settle(call.call, decision["type"] != "reject", decision.get("message", ""))

    def take(self, decided: dict[str, Decision]) -> bool:
        """Whether that settles it. If so, the middleware's next `interrupt` returns the answer."""
        if len(decided) < len(self.calls) and not self._graph.cancelled:
            return False
        decisions = []
        for call in self.calls:
            approved, message = decided.get(call.call, Decision(False, CANCELLED))
            rejection = {"type": "reject", **({"message": message} if message else {})}
            decisions.append({"type": "approve"} if approved else rejection)
            if not approved:  # a denied one is reported already
                self._graph.end_call(call.call, "cancelled" if call.call not in decided else "denied")
        self._mark_sync_tools(stoppable=False)
        is_per_call = isinstance(self.subject, ToolCallRequest)
        self.answer = decisions[0] if is_per_call else {"decisions": decisions}
        return True

    def _mark_sync_tools(self, stoppable: bool) -> None:
        """In `per_call` mode a call is open while it waits, and a cancel's receipt must not say that it runs."""
        for call in self.calls:
            if call.call in self._graph.unstoppable:
                self.run.turn.start_call(call.call, call.tool, call.arguments, stoppable=stoppable)

    def _read(self, value: Any) -> list[Asked]:
        if isinstance(self.subject, ToolCallRequest):
            ids, actions = [value["tool_call_id"]], [value]
        else:
            # A batch names no call ids, but keeps the reply's order.
            reply = next(m for m in reversed(self.subject["messages"]) if isinstance(m, AIMessage))
            calls, actions = iter(reply.tool_calls), value["action_requests"]
            ids = [
                next(c["id"] for c in calls if (c["name"], c["args"]) == (action["name"], action["args"]))
                for action in actions
            ]
        asked = []
        for id, action in zip(ids, actions, strict=True):
            self._graph.forget_proposal(id)
            # The default description only repeats the call.
            is_written = "description" in self._middleware.interrupt_on[action["name"]]
            asked.append(
                Asked(id, action["name"], action["args"], action["description"] if is_written else "")
            )
        return asked


_review: ContextVar[_Review | None] = ContextVar("turnwatch_review", default=None)


def _interrupt(value: Any, **options: Any) -> Any:
    review = _review.get()
    if review is None:
        return interrupt(value, **options)
    if review.answer is not None:
        with contained("saving an approval's answer"):
            _save_as_resume(review.answer)
        return review.answer
    try:
        answer = interrupt(value, **options)
    except GraphInterrupt:
        review.interrupted(value)
        raise
    review.resumed(value, answer)
    return answer


def _save_as_resume(answer: object) -> None:
    """So that a later interrupt in this node does not ask again. Nothing public does it."""
    from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_SEND, RESUME

    settings = get_config()["configurable"]
    answers = settings[CONFIG_KEY_SCRATCHPAD].resume
    answers.append(answer)
    settings[CONFIG_KEY_SEND]([(RESUME, answers)])


@contextmanager
def _reviewing(middleware: Any, subject: object) -> Iterator[_Review | None]:
    outer, graph, review = _review.get(), current_graph(), None
    if outer and outer.subject is subject:  # the async method calls the sync one
        yield None
        return
    if graph and graph.run and graph.has_watch:
        review = _Review(middleware, subject, graph, graph.run)
    token = _review.set(review)
    try:
        yield review
    finally:
        _review.reset(token)


def _asking(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def asking(self: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
        with _reviewing(self, subject) as review:
            try:
                return method(self, subject, *args, **kwargs)
            except GraphInterrupt:
                if not (review and review.calls):
                    raise
                if not review.take(decide(review.run, review.calls, review.can_resume, all_or_none=True)):
                    raise
            return method(self, subject, *args, **kwargs)

    return asking


def _asking_async(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(method)
    async def asking(self: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
        with _reviewing(self, subject) as review:
            try:
                return await method(self, subject, *args, **kwargs)
            except GraphInterrupt:
                if not (review and review.calls):
                    raise
                if not review.take(
                    await decide_async(review.run, review.calls, review.can_resume, all_or_none=True)
                ):
                    raise
            return await method(self, subject, *args, **kwargs)

    return asking


@cache
def answer_interrupts() -> None:
    """Installs the wrappers, once. It must precede `create_agent`, which keeps the methods that it finds."""
    for name in ("after_model", "wrap_tool_call"):
        sync, asynchronous = (getattr(HumanInTheLoopMiddleware, each) for each in (name, f"a{name}"))
        setattr(HumanInTheLoopMiddleware, name, _asking(sync))
        setattr(HumanInTheLoopMiddleware, f"a{name}", _asking_async(asynchronous))
    setattr(human_in_the_loop, "interrupt", _interrupt)  # noqa: B010 (the module does not export it)
