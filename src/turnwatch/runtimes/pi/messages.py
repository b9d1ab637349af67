"""pi's messages, which are the same in session files and on streams."""

import re
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.codes import classify_model_error
from turnwatch.runtimes.decoding import call_text, provider_error


class Block(msgspec.Struct, gc=False):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None


class Cost(msgspec.Struct, gc=False):
    total: float | None = None


class Spend(msgspec.Struct, gc=False, rename="camel"):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost: Cost | None = None

    def event(self, session: str, time: float, context: int | None = None) -> ev.Usage:
        sent = self.input + self.cache_read + self.cache_write
        return ev.Usage(
            session, time, context, None, sent, self.output, self.cost.total if self.cost else None
        )


class Message(msgspec.Struct, gc=False, rename="camel"):
    role: str = ""
    content: str | list[Block] | None = None
    timestamp: int | float = 0  # in ms: when it was written or queued; for a reply, when its request began
    duration_ms: float = 0
    model: str = ""
    usage: Spend | None = None
    stop_reason: str = ""
    error_message: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(block.text for block in self.content if block.type == "text")
        return self.content or ""

    @property
    def time(self) -> float:
        return self.timestamp / 1000

    @property
    def key(self) -> str:
        """Messages have no id on a stream, but their timestamp is the same everywhere."""
        return str(self.timestamp or "")


def reply_events(session: str, time: float, reply: Message) -> list[ev.Event]:
    """An assistant message's text, calls and usage. Its error is left to the caller."""
    events: list[ev.Event] = []
    if text := reply.text:
        events.append(ev.Reply(session, time, text))
    if isinstance(reply.content, list) and reply.stop_reason not in ("error", "aborted"):  # those never run
        events += [
            ev.CallStarted(session, time, block.id, block.name, *call_text(block.arguments))
            for block in reply.content
            if block.type == "toolCall"
        ]
    if reply.usage and reply.usage.total_tokens:
        events.append(reply.usage.event(session, time, reply.usage.total_tokens))
    return events


# pi tells tool failures apart only by the last line of the output, or by its start.
_ABORTED = re.compile(r"(Command|Operation|This operation was) aborted")
_TOOL_CODES = (
    (re.compile(r"Tool \S+ not found"), "tool.not_found"),
    (re.compile(r"Validation failed for tool"), "tool.invalid_args"),
)


def call_ended(session: str, time: float, call: str, tool: str, output: str, failed: bool) -> ev.CallEnded:
    if not failed:
        return ev.CallEnded(session, time, call, "ok", output, tool=tool)
    last_line = output.rstrip().rpartition("\n")[2]
    if _ABORTED.fullmatch(last_line):
        return ev.CallEnded(session, time, call, "cancelled", output, tool=tool)
    if output == "Tool execution was blocked":
        return ev.CallEnded(session, time, call, "denied", output, tool=tool)
    code = "tool.timeout" if last_line.startswith("Command timed out") else ""
    if not last_line.startswith("Command "):
        code = next((code for start, code in _TOOL_CODES if start.match(output)), "")
    return ev.CallEnded(session, time, call, "failed", output, code, tool)


_STATUS = re.compile(r"(?:^|failed: |error \()([45]\d\d)\b")


def failure(session: str, time: float, text: str, key: str) -> ev.Failure:
    """pi keeps only text: usually the HTTP status, and then the provider's answer."""
    before, brace, rest = text.partition("{")
    status = int(found[1]) if (found := _STATUS.search(before)) else None
    native_code, message = provider_error(brace + rest)
    code, inferred = classify_model_error(status, native_code, text)
    return ev.Failure(
        session,
        time,
        code,
        before + message if message else text,
        key,
        native_code=native_code or None,
        http_status=status,
        inferred=inferred,
    )
