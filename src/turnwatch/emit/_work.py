"""Tool calls and compactions: started and ended by calls, or as `with` blocks that make those calls."""

from typing import TYPE_CHECKING, Self

from turnwatch.core import events as ev
from turnwatch.core.previews import preview
from turnwatch.emit._values import choice, count, failure, given_id, new_id, summary_and_arguments, text
from turnwatch.emit._writer import EventWriter

if TYPE_CHECKING:
    from turnwatch.emit._turn import BaseTurn


class Cancelled(BaseException):
    """Unwinds a turn that the operator cancelled. The turn's `with` block catches it.

    Like KeyboardInterrupt it is no `Exception`, so that a retry loop does not take it for a fault.
    """


class Call:
    """A tool call, from `turn.call` or `turn.start_call`. Set `output`; an exception or `fail` makes it a failure."""

    def __init__(
        self, turn: "BaseTurn", tool: str, arguments: object, id: object = None, stoppable: bool = True
    ) -> None:
        self.output: object = ""
        self._turn, self._tool, self._arguments = turn, text(tool), arguments
        self._id = given_id(id) or new_id()
        self._stoppable = stoppable
        self._failed = False
        self._code = ""

    def fail(self, output: object = None, *, code: str | None = None) -> None:
        """Report the call as failed when its block ends."""
        self._failed, self._code = True, text(code)
        self.output = self.output if output is None else output

    def progress(self) -> None:
        """A sign of life, so that a long call is not taken to be hung. Cheap enough for every line."""
        self._turn._writer.send(ev.Progress(call=self._id))

    def _started(self) -> ev.CallStarted:
        summary, arguments = summary_and_arguments(self._arguments)
        return ev.CallStarted(
            call=self._id, tool=self._tool, summary=preview(summary, 1000), arguments=arguments
        )

    def __enter__(self) -> Self:
        self._turn._stop_if_cancelled()
        self._turn._start_call(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        outcome: ev.CallOutcome = "failed" if self._failed or error is not None else "ok"
        output = text(self.output)
        if self._turn.cancelled or not isinstance(error, Exception | None):
            outcome = "cancelled"
        elif error is not None:
            output = f"{output}\n{type(error).__name__}: {text(error)}".lstrip()
            self._turn._tool_error = error
        self._turn._end_call(self._id, outcome, output, self._code)
        if error is None:
            self._turn._stop_if_cancelled()


class Compaction:
    """An attempt to shrink the context, from `session.compaction`. Set `tokens_after` if it is known."""

    def __init__(self, writer: EventWriter, trigger: ev.Trigger, running: set["Compaction"]) -> None:
        self.tokens_after: int | None = None
        self._writer, self._running = writer, running
        self._trigger: ev.Trigger = choice("a compaction's trigger", trigger, ev.Trigger, "")
        self._started = self._ended = False

    def start(self) -> None:
        """The attempt begins."""
        self._started, self._ended = True, False
        self._running.add(self)
        self._writer.last_error = (
            None  # a compaction clears the error shown, so it counts again if it returns
        )
        self._writer.send(ev.CompactionStarted(trigger=self._trigger))

    def end(self, outcome: ev.CompactionOutcome = "ok", *, error: BaseException | str | None = None) -> None:
        """Needs no `start`, and only the first call counts. With `error`, it has failed."""
        if self._ended:
            return
        self._ended = True
        self._running.discard(self)
        failed: ev.CompactionOutcome = "failed"
        outcome = (
            choice("a compaction's outcome", outcome, ev.CompactionOutcome, failed)
            if error is None
            else failed
        )
        causes = []
        if error is not None:
            cause = failure(error, from_model=False)
            causes = [
                failure(error, "compaction.failed", from_model=False) if cause.code == "unknown" else cause
            ]
            self._writer.last_error = error
        tokens = count("tokens_after", self.tokens_after) if outcome == "ok" else None
        trigger = "" if self._started else self._trigger
        self._writer.send(*causes, ev.CompactionEnded(outcome=outcome, trigger=trigger, tokens_after=tokens))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception | None):
            self.end(error=error)
        else:
            self.end("cancelled")
