"""One conversation of an agent."""

import atexit
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal, Self

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.emit._expiry import Expiry
from turnwatch.emit._inbox import Inbox
from turnwatch.emit._listener import SharedListener, unlock_after_fork
from turnwatch.emit._open_turn import OpenTurn
from turnwatch.emit._turn import TurnBlock
from turnwatch.emit._values import amount, contained, count, encodable, given_id, log, new_id, text
from turnwatch.emit._work import Call, Compaction
from turnwatch.emit._writer import EventWriter
from turnwatch.protocol.messages import VERSION, Header
from turnwatch.protocol.spool_file import header_for

_WARNINGS = {
    "compact": "A running turn is compacted before its next model request.",
    "steer": "A running turn gets the message before its next model request.",
}
_open: set["Session"] = set()
_expiry = Expiry()


class Session:
    """Appears in turnwatch at once, and ends with its `with` block, with `close`, or with the process.

    id: the agent's own, to continue the same session after a restart.
    parent: makes this a sub-agent: of the call that waits for it, of a session, or of a session's id.
    accepts: which of "cancel" and "steer" the agent obeys.
    on_compact: shrinks the context, and may return its new size in tokens.
    on_prompt: is given a steer that finds no turn to join, such as `queue.put`.
    clock: the time of events, for replays.
    runtime: shown in the list, such as the framework's name.
    blind: what the agent cannot report, such as "retries".
    warnings: for an action, a sentence for the operator's dialog.
    expires_after: the seconds after which an idle session ends by itself. Its next turn takes it up again.
    """

    def __init__(
        self,
        title: str = "",
        *,
        id: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        model: str = "",
        parent: "Call | Session | str | None" = None,
        accepts: Iterable[Literal["cancel", "steer"]] = (),
        on_compact: Callable[[], int | Awaitable[int | None] | None] | None = None,
        on_prompt: Callable[[str], object] | None = None,
        clock: Callable[[], float] = time.time,
        runtime: str = "native",
        blind: Iterable[str] = (),
        warnings: Mapping[str, str] | None = None,
        expires_after: float | None = None,
    ) -> None:
        self._id = given_id(id) or new_id()
        self._writer = EventWriter(clock)
        parent_turn = parent._turn if isinstance(parent, Call) else None
        self._inbox = Inbox(
            self._id, self._writer, _accepted(accepts), on_compact, on_prompt, parent_turn, self._wake
        )
        self._header = _header(runtime, blind, warnings)
        self._expires_after = amount("expires_after", None if expires_after == math.inf else expires_after)
        self._closed = False
        self._listener: SharedListener | None = None
        info = ev.SessionInfo(title=text(title), cwd=text(cwd), model=text(model))
        if cwd is None:
            with contained("finding the working folder"):
                info = replace(info, cwd=os.getcwd())
        if isinstance(parent, Call):
            info = replace(info, parent=parent._turn._inbox.session, parent_call=parent._id)
        else:
            info = replace(info, parent=parent.id if isinstance(parent, Session) else text(parent))
        self._info = info
        self._appear()

    @property
    def id(self) -> str:
        """What `turnwatch cancel` and the other commands take."""
        return self._id

    @property
    def ended(self) -> bool:
        """Whether it is closed, or has expired."""
        return self not in _open

    def turn(self, prompt: str | None = None) -> TurnBlock:
        """A `with` or `async with` block around one run. A cancel leaves it, and the agent goes on."""
        return TurnBlock(self._inbox, prompt)

    def start_turn(self, prompt: str | None = None, *, id: str | None = None) -> OpenTurn:
        """Begins a turn that lasts until its `end`, and leaves stopping the run to the framework."""
        turn = OpenTurn(self._inbox, given_id(id))
        while compaction := self._inbox.begin_turn(turn, None if prompt is None else text(prompt)):
            compaction.result()
        return turn

    def compaction(self, trigger: Literal["manual", "threshold", "overflow"] = "threshold") -> Compaction:
        """A compaction that the agent starts itself: a `with` block, or call its `start` and `end`."""
        return Compaction(self._writer, trigger, self._inbox.compactions)

    def offer_compaction(self, on_compact: Callable[[Compaction], object] | None) -> None:
        """Like `on_compact` of `OpenTurn.offer`, but between turns too, and no turn's end skips the order."""
        self._inbox.offer_compaction(on_compact)

    def usage(
        self,
        *,
        context_tokens: int | None = None,
        context_limit: int | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """The context's present size and limit, and one request's tokens and dollars, which add up."""
        self._writer.send(
            ev.Usage(
                context_tokens=count("context_tokens", context_tokens),
                context_limit=count("context_limit", context_limit),
                input_tokens=count("input_tokens", input_tokens),
                output_tokens=count("output_tokens", output_tokens),
                cost=amount("cost", cost),
            )
        )

    def update(
        self,
        *,
        title: str = "",
        cwd: str | os.PathLike[str] = "",
        model: str = "",
        branch: str = "",
        tasks: tuple[int, int] | None = None,
    ) -> None:
        """Change whichever of these is given. `tasks` is how many of the plan's are done, and how many it has."""
        info = ev.SessionInfo(
            title=text(title), cwd=text(cwd), model=text(model), branch=text(branch) or None
        )
        if tasks is not None:
            with contained("reading tasks"):
                done, total = tasks
                info = replace(info, tasks=(int(done), int(total)))
        self._writer.send(info)
        first = self._info  # which is written again if the session expires and is taken up
        self._info = replace(
            first, title=info.title or first.title, cwd=info.cwd or first.cwd, model=info.model or first.model
        )

    def quota(self, window: str, used: float, *, resets_in: float | None = None) -> None:
        """One window of a usage limit: its name, such as "5h", the percent used, and the seconds until it resets."""
        if (percent := amount("used", used)) is not None:
            wait = amount("resets_in", resets_in)
            resets = None if wait is None else self._writer.now() + wait
            self._writer.send(ev.SessionInfo(quota=(ev.Quota(text(window), percent, resets),)))

    def notice(self, remark: str, /) -> None:
        """A line for the timeline that is no error."""
        self._writer.send(ev.Notice(text=text(remark)))

    def close(self) -> None:
        """End the session. Whatever is reported later is ignored."""
        with self._inbox.lock:
            self._closed = True
            self._disappear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self.close()

    def _appear(self) -> None:
        if self._listener is None:
            with contained("listening for actions"):
                self._listener = SharedListener.join(self._id, self._inbox.take)
                self._inbox.listening = True
        with contained("opening the session's file"):
            ours = self._header
            header = header_for(os.getpid(), self._writer.now())
            header = replace(header, session=self._id, runtime=ours.runtime, blind=ours.blind)
            if self._listener:
                header = replace(
                    header, socket=self._listener.path, actions=self._inbox.actions, warnings=ours.warnings
                )
            self._writer.open(header, self._info)
        _open.add(self)
        if self._expires_after is not None:
            with contained("watching for the session's expiry"):
                _expiry.add(self._expire_if_due)

    def _disappear(self) -> None:
        _open.discard(self)
        _expiry.remove(self._expire_if_due)
        self._inbox.listening = False
        self._stop_listening()
        if self._writer.taken_over:  # it goes on in another process, and is not ours to end
            self._writer.close()
        if self._inbox.turn:
            self._inbox.turn._give_way()
        self._inbox.withdraw_requests()
        self._writer.send(ev.SessionEnded())
        self._writer.close()

    def _wake(self) -> None:
        if not self._closed and (self.ended or self._writer.taken_over):
            self._appear()

    def _expire_if_due(self) -> None:
        with self._inbox.lock:
            since, after = self._inbox.idle_since, self._expires_after
            if since is None or after is None or self._inbox.compactions:
                return
            parent = self._inbox.parent_turn
            if self._inbox.turn and parent and parent is parent._inbox.turn:
                return  # a paused sub-agent waits for as long as its parent does
            if time.monotonic() - since >= after:
                self._disappear()

    def _stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            with contained("closing the socket"):
                listener.leave(self._id, self._inbox.take)


def _header(runtime: object, blind: Iterable[str], warnings: Mapping[str, str] | None) -> Header:
    header = Header(VERSION, runtime=given_id(runtime) or "native", warnings=_WARNINGS)
    with contained("reading `blind`"):
        header.blind = tuple(map(encodable, [blind] if isinstance(blind, str) else blind))
    with contained("reading `warnings`"):
        header.warnings = _WARNINGS | {
            encodable(key): encodable(words) for key, words in (warnings or {}).items()
        }
    return header


def _accepted(accepts: Iterable[str]) -> list[str]:
    with contained("reading `accepts`"):
        asked = {accepts} if isinstance(accepts, str) else set(accepts)
        if unknown := asked - {"cancel", "steer"}:
            log.warning("`accepts` takes cancel and steer, not %r", unknown)
        return sorted(asked - unknown)
    return []


@atexit.register
def _close_all() -> None:
    for session in list(_open):
        with session._inbox.lock:
            turn = session._inbox.turn
            if isinstance(turn, OpenTurn) and turn._stopping:  # its tools stop with the process
                session._inbox.end_turn(turn, "cancelled")
        session.close()


def _leave_to_parent() -> None:
    """A forked child must neither speak for its parent's sessions nor keep their sockets open."""
    unlock_after_fork()
    _expiry.reset()
    while _open:
        session = _open.pop()
        session._inbox.disown()
        session._closed = True
        session._stop_listening()


os.register_at_fork(after_in_child=_leave_to_parent)
