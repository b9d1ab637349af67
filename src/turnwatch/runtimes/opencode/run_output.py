"""Reading `opencode run --format json`, which prints finished parts and errors, and no prompt."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.previews import PREVIEW
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.opencode.records import ABORTED, OVERFLOW, Error, Part

_KINDS = ("step_start", "step_finish", "text", "reasoning", "tool_use", "error")


class _Line(msgspec.Struct, gc=False):
    type: str
    session: Any = msgspec.field(name="sessionID", default="")
    timestamp: Any = 0
    part: msgspec.Raw = msgspec.Raw(b'{"type":""}')
    error: msgspec.Raw = msgspec.Raw(b"{}")


class RunDecoder(Decoder):
    session: str = ""
    running: bool = False
    failed_with: str | None = None
    compacting: bool = False  # after an overflow, the next step writes the summary
    just_compacted: bool = False
    rejected: bool = False

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        line = msgspec.json.decode(record, type=_Line)
        if line.type not in _KINDS:
            return ()
        part, error = msgspec.json.decode(line.part, type=Part), msgspec.json.decode(line.error, type=Error)
        time = msgspec.convert(line.timestamp, float) / 1000
        session = msgspec.convert(line.session, str) or self.fallback_id
        events: list[ev.Event] = []
        if session != self.session:
            self.session, self.running, self.failed_with, self.compacting = session, True, None, False
            events.append(ev.Prompt(session, time))
        if line.type == "error":
            return events + self._error(error, time)
        if not self.running:  # a summary ends like a reply, and only what follows shows that the run goes on
            self.running, self.failed_with = True, None
            events.append(ev.TurnStarted(session, time, resumed=True))
        return events + self._part(part, time)

    def _part(self, part: Part, time: float) -> list[ev.Event]:
        session = self.session
        if part.type == "tool":
            self.rejected |= part.stops_the_run
            began = part.state.time.start / 1000 if part.state.time else 0
            return [part.call_started(session, began or time), part.call_ended(session, time)]
        if part.type == "step-finish":
            return self._step_finished(part, time)
        if part.type == "text" and part.synthetic:
            continues = isinstance(part.metadata, dict) and part.metadata.get("compaction_continue")
            return (
                [ev.CompactionEnded(session, time, "ok", "threshold")]
                if continues and not self.just_compacted
                else []
            )
        if part.type == "text" and not self.compacting:
            return [ev.Reply(session, time, part.text, part.id)]
        return [ev.Progress(session, time)]

    def _step_finished(self, part: Part, time: float) -> list[ev.Event]:
        summary, rejected = self.compacting, self.rejected
        self.compacting, self.just_compacted, self.rejected = False, summary, False
        events: list[ev.Event] = (
            [part.tokens.usage(self.session, time, part.cost, not summary)] if part.tokens else []
        )
        if summary:
            return [*events, ev.CompactionEnded(self.session, time)]
        if part.reason == "tool-calls" and not rejected:
            return events
        self.running = False
        return [*events, ev.TurnEnded(self.session, time)]

    def _error(self, error: Error, time: float) -> list[ev.Event]:
        session = self.session
        if self.failed_with and self.failed_with in error.data.message:
            return []  # told again, with a stack trace
        if error.name == OVERFLOW and not self.compacting:
            self.compacting = True
            failure = error.failure(session, time, "", fatal=False, extra=True)
            return [failure, ev.CompactionStarted(session, time, "overflow")]
        self.running, self.compacting = False, False
        if error.name == ABORTED:
            return [ev.TurnEnded(session, time, "cancelled")]
        self.failed_with = error.data.message[:PREVIEW]
        return [error.failure(session, time, "", fatal=True), ev.TurnEnded(session, time, "failed")]


def _recognise(records: Sequence[dict[str, Any]]) -> bool:
    return any(
        record.get("type") in _KINDS and "sessionID" in record and "timestamp" in record for record in records
    )


RUN_OUTPUT = Format(
    "opencode/run",
    version=1,
    decoder=RunDecoder,
    role="stream",
    recognise=_recognise,
    blind=("retries", "running tools", "compaction starts"),
)
