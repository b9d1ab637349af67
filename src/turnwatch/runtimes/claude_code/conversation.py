"""What transcripts and streams share: the model API's messages, and one conversation's turns."""

from collections.abc import Callable
from typing import Any, TypeVar
from zlib import crc32

import msgspec

from turnwatch.core.events import (
    Answers,
    CallEnded,
    CallStarted,
    EmptyStep,
    Event,
    Reply,
    RequestOpened,
    SessionInfo,
    TurnEnded,
    TurnOutcome,
    TurnStarted,
    Usage,
)
from turnwatch.core.limits import REMEMBERED
from turnwatch.runtimes.claude_code import tools
from turnwatch.runtimes.claude_code.requests import PLAN_TOOL, QUESTION_TOOLS, request_fields
from turnwatch.runtimes.claude_code.tasks import TASK_TOOLS, TaskList
from turnwatch.runtimes.decoding import Unread, call_text, cap, record_decoder, unknown_unless, unread_kind

SYNTHETIC = "<synthetic>"  # the model of messages that Claude Code wrote itself
MOST_CONVERSATIONS = 64
_NOTHING = msgspec.Raw(b"null")
_QUOTE = ord('"')
_HEAD = 300  # bytes; more than the fold keeps of a successful call's output

T = TypeVar("T")


class Part(msgspec.Struct, gc=False):
    """One piece of a tool result's content."""

    type: str = ""
    text: str | None = None


class Block(msgspec.Struct, gc=False):
    """One content block of a message: text, thinking, a call or a result."""

    type: str = ""
    text: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: msgspec.Raw = _NOTHING  # most of a history's bytes, so decoded only as far as needed
    is_error: bool | None = None


class Tokens(msgspec.Struct, gc=False):
    """The `usage` of one reply."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class Message(msgspec.Struct, gc=False):
    """A message of the model API, as Claude Code records it."""

    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: Tokens | None = None


class Origin(msgspec.Struct, gc=False):
    """Who sent a user message: a person, a peer session, a plugin or a task."""

    kind: str = "human"
    name: Any = None  # of a plugin

    @property
    def is_person(self) -> bool:
        """turnwatch's own plugin speaks only for the operator."""
        return self.kind == "human" or (self.kind, self.name) == ("plugin", "turnwatch")


class Decision(msgspec.Struct, gc=False):
    """How a call's permission was decided."""

    decision: str | None = None
    source: str | None = None  # who decided on a permission: "config", "hook", "user_reject", ...


class _Kind(msgspec.Struct):
    type: Any = None
    subtype: Any = None


class _Result(msgspec.Struct):
    toolUseResult: Any = None
    tool_use_result: Any = None  # its name on a stream


_decode_result = msgspec.json.Decoder(_Result).decode


def line_decoder(
    shape: type[T], read: frozenset[str], skipped: frozenset[str]
) -> Callable[[bytes], T | Unread]:
    """A function that gives the record if its kind is read, and else the events for it.

    A kind is a type, or `system/` and a subtype.
    """

    def kind_of(line: Any) -> str:
        return f"system/{line.subtype}" if line.type == "system" else str(line.type or "(no type)")

    decode = record_decoder(
        msgspec.json.Decoder(shape, strict=False).decode,
        lambda outline: unread_kind(kind_of(outline), read, skipped),
        _Kind,
    )

    def decode_wanted(record: bytes) -> T | Unread:
        line = decode(record)
        if isinstance(line, tuple) or (kind := kind_of(line)) in read:
            return line
        return unknown_unless(kind, skipped)

    return decode_wanted


def text_of(content: str | list[Block] | list[Part] | Part | None) -> str:
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content] if content else []
    return "\n".join(part.text or "" if part.type == "text" else f"[{part.type}]" for part in parts)


_decode_output = msgspec.json.Decoder(str | list[Part] | Part | None).decode


def output_of(data: bytes | msgspec.Raw) -> str:
    """A tool result's text. It never raises, since the line's other fields have been acted on."""
    try:
        return text_of(_decode_output(data))
    except msgspec.ValidationError:
        return str(data, errors="replace")
    except (msgspec.DecodeError, UnicodeDecodeError):  # bad UTF-8 goes unnoticed until a field is decoded
        repaired = str(data, errors="replace")
        return repaired if repaired.encode() == bytes(data) else output_of(repaired.encode())


def short_output_of(content: msgspec.Raw) -> str:
    """A long output's start, and a checksum that keeps different outputs from looking like a loop."""
    if len(content) <= 2 * _HEAD:
        return output_of(content)
    head = bytes(memoryview(content)[: 2 * _HEAD])
    # A space is never part of an escape or of a longer character.
    if head[0] != _QUOTE or (cut := head.find(b" ", _HEAD)) < 0:
        return output_of(content)
    return output_of(b'%b (shortened, CRC %08x)"' % (head[:cut], crc32(content)))


class Conversation(msgspec.Struct, gc=False, omit_defaults=True):
    """The main conversation or a sub-agent's. Methods append to `events`."""

    id: str
    open: bool = False
    last: str = ""  # in the open turn: "prompt", "text" or "call"
    model: str = ""
    message: str = ""  # a reply is spread over several lines, and each repeats its usage
    output_tokens: int = 0
    thinking: bool = False  # the latest reply has held nothing else so far
    marks_ends: bool = False  # a record of its own follows the last reply of each turn
    ends_unmarked: bool = False  # a sub-agent's last reply may have no stop reason, and nothing after it
    paused: bool = False  # the turn was taken to have ended so, and may yet go on
    calling: bool = False  # the latest reply holds a call
    plan: str = ""  # the latest call that asked to have a plan approved
    questions: dict[str, str] = {}  # the tool of each open call that asks a question or proposes a plan
    hosted: bool = False  # a program runs Claude Code, and shows its dialogs
    branch: str | None = None  # as its records last gave it
    tasks: TaskList = msgspec.field(default_factory=TaskList)

    def begin(self, events: list[Event], time: float, turn: str) -> None:
        self.open, self.last, self.thinking, self.paused = True, "prompt", False, False
        events.append(TurnStarted(self.id, time, turn))

    def end(self, events: list[Event], time: float, outcome: TurnOutcome) -> None:
        self.open = self.paused = False
        events.append(TurnEnded(self.id, time, outcome))

    def mark_end(self, time: float, subtype: str | None) -> list[Event]:
        """For a transcript's record that follows a turn. Only `turn_duration` is sure to."""
        events: list[Event] = []
        if self.open and (subtype == "turn_duration" or self.last == "text"):
            self.end(events, time, "completed")
        return events

    def resume(self, events: list[Event], time: float) -> None:
        if self.paused:
            self.open, self.paused = True, False
            events.append(TurnStarted(self.id, time, resumed=True))

    def reply(self, events: list[Event], time: float, key: str, message: Message, asks: bool = True) -> None:
        """Adds one line of a reply. With `asks`, a question's call also opens a request."""
        session, usage = self.id, message.usage
        if self.paused:
            self.resume(events, time)
        if empty := message.id != self.message:
            self.message = message.id or ""
            if not self.open:  # a Stop hook or a shell command can set the model going with no prompt
                self.begin(events, time, key)
            elif self.thinking:
                events.append(EmptyStep(session, time))
            self.thinking = self.calling = False
            if message.model != self.model and message.model:
                self.model = message.model
                events.append(SessionInfo(session, time, model=self.model))
            if usage is not None:
                context = (
                    (usage.input_tokens or 0)
                    + (usage.cache_creation_input_tokens or 0)
                    + (usage.cache_read_input_tokens or 0)
                )
                self.output_tokens = output = usage.output_tokens or 0
                events.append(Usage(session, time, context or None, None, context, output))
        elif usage is not None and (output := usage.output_tokens or 0) > self.output_tokens:
            # Older versions give the final count only on a reply's last line.
            events.append(Usage(session, time, output_tokens=output - self.output_tokens))
            self.output_tokens = output
        content = message.content
        for block in content if type(content) is list else (Block("text", text_of(content)),):
            if block.type == "tool_use":
                self.last, self.calling, self.thinking, empty = "call", True, False, False
                tool, (summary, arguments) = block.name, call_text(block.input)
                timeout = tools.asked_seconds(tool, block.input)
                events.append(CallStarted(session, time, block.id, tool, summary, arguments, False, timeout))
                if tool in TASK_TOOLS:
                    self.tasks.call_started(block.id, tool, block.input)
                elif tool in QUESTION_TOOLS:
                    self.questions[block.id] = tool
                    cap(self.questions, REMEMBERED)
                    if asks:
                        self.plan = block.id if tool == PLAN_TOOL else ""
                        events.append(
                            request_opened(
                                session, time, block.id, block.id, request_fields(tool, block.input)
                            )
                        )
            elif block.type != "text":
                # Thinking may be followed by more lines. Anything else is the work of a hosted tool.
                self.thinking, empty = block.type.endswith("thinking") and (empty or self.thinking), False
            elif block.text and not block.text.isspace():
                self.last, self.thinking, empty = "text", False, False
                events.append(Reply(session, time, block.text, key))
        if empty:
            events.append(EmptyStep(session, time))
        if message.stop_reason in ("end_turn", "stop_sequence") and self.open:
            if self.thinking and self.marks_ends:  # the reply's text is still to come
                self.last = "text"
            else:
                self.end(events, time, "completed")
        elif (
            self.ends_unmarked
            and not (message.stop_reason or self.calling or self.thinking or empty)
            and self.open
        ):
            self.open, self.paused = False, True
            events.append(TurnEnded(session, time, tentative=True))

    def result(
        self, time: float, block: Block, ended: str | None, denial: str | None, decision: Decision | None
    ) -> CallEnded:
        output = output_of(block.content)
        if not block.is_error:
            return CallEnded(
                self.id, time, block.tool_use_id, "ok", output, running=tools.is_still_running(output)
            )
        outcome, code = tools.error_outcome(
            output, ended, denial, (decision and decision.source) or "", self.hosted
        )
        return CallEnded(self.id, time, block.tool_use_id, outcome, output, code)

    def plan_progress(self, ended: CallEnded) -> list[Event]:
        counts = self.tasks.call_ended(ended)
        return [SessionInfo(self.id, ended.time, tasks=counts)] if counts else []

    def answers(self, ended: CallEnded, record: bytes) -> Answers:
        """The answers in the record that ended a call, if that call was a question or a plan."""
        tool = self.questions.pop(ended.call, None)
        if tool is None:
            return ()
        # Replacing bad UTF-8 keeps this from raising, when the line's other fields have been acted on.
        found = _decode_result(record.decode(errors="replace"))
        return tools.answers_shown_by(tool, ended, found.toolUseResult or found.tool_use_result)


def request_opened(
    session: str, time: float, request: str, call: str, fields: dict[str, Any]
) -> RequestOpened:
    """The event for what `requests.request_fields` gave."""
    return msgspec.structs.replace(
        msgspec.convert(fields, RequestOpened), session=session, time=time, request=request, call=call
    )


def remember(conversations: dict[str, Conversation], session: str) -> Conversation:
    """Adds a conversation, and forgets a finished one if there are too many."""
    if len(conversations) >= MOST_CONVERSATIONS:
        oldest_first = list(conversations.values())[1:]
        del conversations[min(oldest_first, key=lambda conversation: conversation.open).id]
    conversations[session] = conversation = Conversation(session)
    return conversation
