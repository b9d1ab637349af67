"""What the adapters share: which session a run belongs to, and how the run ends. Nothing here raises."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from turnwatch import emit
from turnwatch.adapters._claims import Claim
from turnwatch.adapters._errors import Coded, coded
from turnwatch.core.events import CallOutcome, TurnOutcome
from turnwatch.emit._values import contained, given_id, log

__all__ = ["CANCELLED", "Framework", "Options", "Run", "contained", "log", "start_run"]

CANCELLED = "The operator cancelled this turn."  # for the model
SYNC_TOOLS = "A sync tool cannot be stopped: if one is running, the cancel is confirmed only when it returns."
EXPIRES_AFTER = 600.0
NAMELESS_EXPIRES_AFTER = 60.0  # no later run can join it, so it stays only long enough to be seen
SUB_AGENT_EXPIRES_AFTER = 1.0


@dataclass(frozen=True)
class Framework:
    """What is the same for every run of one framework."""

    runtime: str
    warnings: Mapping[str, str] = field(default_factory=dict)
    codes: Mapping[str, str] = field(default_factory=dict)  # error codes, by the name of an exception's class


@dataclass(frozen=True)
class Options:
    """What a user can tell an adapter. docs/adapters.md explains them."""

    title: str = ""
    approval_timeout: float | None = None
    expires_after: float = EXPIRES_AFTER


class Run:
    """A framework's run as a turn of its session. After a `pause`, a later run goes on with the same turn."""

    def __init__(
        self,
        framework: Framework,
        options: Options,
        session: emit.Session,
        prompt: str | None,
        claim: Claim | None,
    ) -> None:
        self.framework, self.options, self.session = framework, options, session
        self.turn = session.start_turn(prompt)
        self.asked: dict[str, tuple[emit.Approval, str, object]] = {}  # unsettled, with tool and arguments
        self.denied: set[str] = set()  # calls that `settle` has reported as denied
        self.is_sub_agent = False
        self._claim = claim
        self._paused = False

    @contextmanager
    def inside(self, call: emit.Call) -> Iterator[None]:
        """Runs that start in this block, or in a task or thread with its context, are the call's sub-agents."""
        outside = _calling.set(call)
        try:
            yield
        finally:
            _calling.reset(outside)

    def enter(self, call: emit.Call) -> None:
        """Like `inside`, for the rest of the present task."""
        _calling.set(call)

    def error(self, error: BaseException) -> None:
        """A failed attempt."""
        self.turn.error(error, **self._coded(error)._asdict())

    def report_call(
        self,
        id: str,
        tool: str,
        arguments: object,
        outcome: CallOutcome,
        output: object,
        code: str | None = None,
    ) -> None:
        """One that is over, and that no tool hook saw."""
        self.turn.start_call(id, tool, arguments)
        self.turn.end_call(id, outcome, output, code=code)

    def settle(self, call: str, approved: bool, message: str = "") -> None:
        """Reports the answer to one of the approvals that were asked. A denied call shows as denied."""
        if asked := self.asked.pop(call, None):
            approval, tool, arguments = asked
            approval.end("approved" if approved else "denied")
            if not approved:
                self.denied.add(call)
                self.report_call(call, tool, arguments, "denied", message, "tool.approval_denied")

    def pause(self, question: str = "") -> None:
        """The run returns to the application, which must answer its approvals or `question`."""
        self._paused = True
        self.turn.pause(question)
        self._release()

    def resume(self) -> None:
        """Goes on after a pause, and then wants `turn.offer`. If the turn has ended meanwhile, `turn` is a new one."""
        self._paused = False
        if self._claim is None:
            self._claim = Claim.of(self.framework.runtime, self.session.id)
        self.turn.offer()
        if self.turn.ended:
            self.turn = self.session.start_turn()

    def end(
        self, error: BaseException | None = None, outcome: TurnOutcome | None = None, code: str | None = None
    ) -> None:
        """Does not wait: a cancelled turn ends by itself, with its last call."""
        self._paused = False
        found = self._coded(error)
        self.turn.end(error, outcome=outcome, **found._replace(code=code or found.code)._asdict())
        self._release()

    def give_up(self) -> None:
        """The run goes on unwatched, so its session leaves the list and claims no outcome."""
        with self.turn._inbox.lock:
            self.session._disappear()
        self.end()

    def _coded(self, error: BaseException | None) -> Coded:
        with contained("coding an error"):
            return coded(error, self.framework.codes) if error is not None else Coded()
        return Coded()

    def _release(self) -> None:
        claim, self._claim = self._claim, None
        if claim:
            claim.release()


class _Conversations:
    """The latest run of each conversation whose session has not expired, by the session's file."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.latest: dict[Path, Run] = {}
        self._sweep_at = 64

    def keep(self, path: Path, run: Run) -> None:
        self.latest[path] = run
        if len(self.latest) > self._sweep_at:
            self.latest = {path: run for path, run in self.latest.items() if not run.session.ended}
            self._sweep_at = 64 + 2 * len(self.latest)


_conversations = _Conversations()
os.register_at_fork(after_in_child=_conversations.reset)
_calling: ContextVar[emit.Call | None] = ContextVar("turnwatch_call", default=None)


def start_run(
    framework: Framework,
    options: Options,
    *,
    conversation: object = None,
    prompt: str | None = None,
    name: str = "",
    model: str = "",
    resumes: bool = False,
    parent: emit.Call | emit.Session | None = None,
) -> Run:
    """A run with no `conversation`, or with one that is running already, gets a session of its own."""
    parent, id, title = parent or _waiting_call(), given_id(conversation), options.title or name
    with _conversations.lock:
        claim = Claim.of(framework.runtime, id) if id else None
        if claim is None:
            session = _session(framework, options, None, title, model, parent)
            return Run(framework, options, session, prompt, None)
        earlier = _conversations.latest.get(claim.path)
        if earlier and resumes and earlier._paused:
            earlier.options, earlier._claim = options, claim
            earlier.resume()
            return earlier
        if earlier and parent is None and not earlier.is_sub_agent:
            session = earlier.session
            session.update(title=title, model=model)
        else:
            if earlier:
                earlier.session.close()
            session = _session(framework, options, id, title, model, parent)
        run = Run(framework, options, session, prompt, claim)
        run.is_sub_agent = parent is not None
        _conversations.keep(claim.path, run)
        return run


def _waiting_call() -> emit.Call | None:
    """A task that a tool started keeps the tool's context. Once the call is over, its runs are no sub-agents."""
    call = _calling.get()
    return call if call and call._id in call._turn._calls else None


def _session(
    framework: Framework,
    options: Options,
    id: str | None,
    title: str,
    model: str,
    parent: emit.Call | emit.Session | None,
) -> emit.Session:
    expires_after = options.expires_after
    if parent:
        expires_after = SUB_AGENT_EXPIRES_AFTER
    elif id is None and expires_after == EXPIRES_AFTER:
        expires_after = NAMELESS_EXPIRES_AFTER
    cancel = f"{SYNC_TOOLS} {framework.warnings.get('cancel', '')}".strip()
    return emit.Session(
        title,
        id=id,
        model=model,
        parent=parent,
        runtime=framework.runtime,
        blind=["retries"],  # a provider's client retries below every hook
        warnings={**framework.warnings, "cancel": cancel},
        expires_after=expires_after,
    )
