"""Reading a transcript: `<session>.jsonl`, or a sub-agent's `agent-<id>.jsonl`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.previews import preview, same_text
from turnwatch.core.secrets import mask
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.claude_code.conversation import (
    SYNTHETIC,
    Block,
    Conversation,
    Message,
    line_decoder,
    remember,
    short_output_of,
    text_of,
)
from turnwatch.runtimes.claude_code.copies import OUT_OF_ORDER, Copies, transcript_beside
from turnwatch.runtimes.claude_code.errors import failed_compaction, fatal_error, retried_error, with_cause
from turnwatch.runtimes.claude_code.prompts import COMMAND_TAGS, is_machine_note, note_text, own_words
from turnwatch.runtimes.claude_code.queue import Queue
from turnwatch.runtimes.claude_code.records import (
    TRANSCRIPT_READ,
    TRANSCRIPT_SKIPPED,
    ApiError,
    Bookkeeping,
    CallBegun,
    CommonLine,
    Compaction,
    Line,
)
from turnwatch.runtimes.claude_code.tools import INTERRUPTED, REJECTED, is_still_running
from turnwatch.runtimes.decoding import parse_time

_UNTIMED = frozenset({"ai-title", "custom-title", "cost-state"})
_TURN_ENDS = frozenset({"turn_duration", "stop_hook_summary", "away_summary"})
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CANCELLED_BY_MOD = "turnwatch.cancelled"  # the row that the mod adds, since its abort leaves no marker
_BLIND = ("compaction starts", "approvals", "tool output")


class _SubAgent(msgspec.Struct):
    description: str = ""
    toolUseId: str = ""


_decode_common = msgspec.json.Decoder(CommonLine, strict=False).decode
_decode_bookkeeping = msgspec.json.Decoder(Bookkeeping, strict=False).decode
_decode_begun = msgspec.json.Decoder(CallBegun).decode
_decode_line = line_decoder(Line, TRANSCRIPT_READ, TRANSCRIPT_SKIPPED)


class TranscriptDecoder(Decoder, gc=False):
    """Decodes one transcript. Its fields are stored with the read position."""

    conversations: dict[str, Conversation] = msgspec.field(default_factory=dict)
    time: float = 0.0  # of the latest record that had one
    title: str = ""
    named: bool = False  # the user chose the title
    terminal: bool = False
    version: str = ""
    queue: Queue = msgspec.field(default_factory=Queue)
    copies: Copies = msgspec.field(default_factory=Copies)
    first_enqueued: float = 0.0
    output_lines: int = 0  # that the running command has printed

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        """A short cut for the commonest lines of a known conversation, where indexing spends its time."""
        try:
            line = _decode_common(record)
        except msgspec.ValidationError:
            return self._decode_any(record)
        message, stamp, copies = line.message, line.timestamp, self.copies
        if stamp is None or (message is None and line.subtype not in _TURN_ENDS):
            if line.attachment is not None and line.attachment.type != "queued_command":
                copies.previous = line.uuid
                return ()
            if line.type in TRANSCRIPT_SKIPPED:
                copies.prefaced = True
                if line.type == "call-started" and stamp and line.sessionId in self.conversations:
                    return (ev.Progress(line.sessionId, stamp.timestamp(), _decode_begun(record).toolUseId),)
                return ()
            if line.type in _UNTIMED:
                return self._bookkeeping(_decode_bookkeeping(record))
            return self._decode_any(record)
        conversation = self.conversations.get(line.agentId if line.isSidechain else line.sessionId)
        time = stamp.timestamp()
        if conversation is None or copies.active or line.requestSessionId or line.forkedFrom:
            return self._decode_any(record)
        if line.gitBranch != conversation.branch and line.gitBranch is not None:
            return self._decode_any(record)
        if time > copies.newest:
            copies.newest = time
        elif time <= 0 or time < copies.newest - OUT_OF_ORDER:
            return self._decode_any(record)
        if message is None:
            if line.type != "system" or time < copies.newest:
                return self._decode_any(record)
            self.time, copies.previous = time, line.uuid or copies.previous
            return conversation.mark_end(time, line.subtype)
        if line.type == "assistant" and message.model != SYNTHETIC and not line.isApiErrorMessage:
            events: list[ev.Event] = []
            self.time, copies.previous = time, line.uuid
            conversation.reply(events, time, line.uuid, message)
            return events
        if line.type == "user" and type(blocks := message.content) is list and len(blocks) == 1:
            block = blocks[0]
            if (
                block.type == "tool_result"
                and not block.is_error
                and block.tool_use_id not in conversation.questions
            ):
                self.time, copies.previous = time, line.uuid
                output = short_output_of(block.content)
                running = is_still_running(output)
                ended = ev.CallEnded(conversation.id, time, block.tool_use_id, "ok", output, "", "", running)
                return (ended, *conversation.plan_progress(ended)) if conversation.tasks.changes else (ended,)
        return self._decode_any(record)

    def _decode_any(self, record: bytes) -> Sequence[ev.Event]:
        line = _decode_line(record)
        if isinstance(line, tuple):
            return line
        kind = line.type
        if kind in _UNTIMED:
            return self._bookkeeping(_decode_bookkeeping(record))
        if kind == "attachment" and (line.attachment is None or line.attachment.type != "queued_command"):
            return ()
        if line.subtype == "informational" and not (
            line.pluginRow and line.pluginRow.name == _CANCELLED_BY_MOD
        ):
            return ()
        self.time = time = parse_time(line.timestamp) or self.time
        session = line.sessionId or self.fallback_id
        if line.isSidechain:
            session = line.agentId or f"{session}-sidechain"
        conversation = self.conversations.get(session)
        if kind == "progress":
            return self._progress(conversation, line) if conversation else ()
        if conversation is None:
            if kind == "queue-operation":
                return self._first_queued(line)
            if self._is_stray(line):
                return ()
            # Claude Code's own side conversations have a label in their id, as in "aside_question-1a2b".
            if line.isSidechain and "-" in (line.agentId or "") and not self.conversations:
                self.copies.original = self.copies.original or transcript_beside(
                    self.source, line.sessionId or ""
                )
        if self.copies.covers(line, time, first=conversation is None):
            return ()
        events: list[ev.Event] = []
        conversation = conversation or self._introduce(events, session, line)
        if line.gitBranch not in (None, conversation.branch):
            conversation.branch = branch = line.gitBranch
            events.append(ev.SessionInfo(session, time, branch="" if branch == "HEAD" else branch))
        message = line.message
        if kind == "assistant" and message is not None:
            if message.model == SYNTHETIC or line.isApiErrorMessage:
                self._synthetic(events, conversation, line, message)
            else:
                conversation.reply(events, time, line.uuid, message)
        elif kind == "user" and message is not None:
            if type(message.content) is list and line.has_results:
                self._results(events, conversation, line, message.content, record)
            else:
                self._said(events, conversation, line, text_of(message.content))
        elif kind == "system":
            self._system(events, conversation, line)
        elif kind == "queue-operation":
            self._queue_operation(events, conversation, line)
        elif (steer := line.attachment) and steer.commandMode == "prompt":
            self._absorbed(events, conversation, text_of(steer.prompt))
        return events

    def _is_stray(self, line: Line) -> bool:
        """Whether it belongs to the session that this one follows, which has a file of its own."""
        if line.isSidechain or line.sessionId in (None, self.fallback_id):
            return False
        if line.type == "user" and line.message and text_of(line.message.content).startswith(INTERRUPTED):
            return True
        return bool(
            _UUID.fullmatch(self.fallback_id) and transcript_beside(self.source, line.sessionId or "")
        )

    def _progress(self, conversation: Conversation, line: Line) -> Sequence[ev.Event]:
        """A `progress` record, of older versions. A command's comes every second, even with no output."""
        self.copies.previous = line.uuid
        events: list[ev.Event] = []
        if (activity := line.data) is None or self.copies.active:
            return events
        if (
            activity.hookEvent in ("Stop", "SubagentStop")
            and conversation.open
            and conversation.last == "text"
        ):
            conversation.end(events, self.time, "completed")
        lines = activity.totalLines
        if line.parentToolUseID and (
            activity.type == "agent_progress" or lines not in (None, self.output_lines)
        ):
            self.output_lines = self.output_lines if lines is None else lines
            events.append(ev.Progress(conversation.id, self.time, line.parentToolUseID))
        return events

    def _results(
        self,
        events: list[ev.Event],
        conversation: Conversation,
        line: Line,
        blocks: list[Block],
        record: bytes,
    ) -> None:
        for block in blocks:
            if block.type != "tool_result":
                continue
            ended = conversation.result(
                self.time, block, line.toolCallEnded, line.toolDenialKind, line.permissionDecision
            )
            if answers := conversation.answers(ended, record):
                events.append(ev.RequestClosed(conversation.id, self.time, ended.call, answers=answers))
            events += [ended, *conversation.plan_progress(ended)]
            # A plan that is accepted with a cleared context ends so: the rest goes to a new session's file.
            if ended.call == conversation.plan and ended.output.startswith(REJECTED) and conversation.open:
                if "the user said" not in ended.output:
                    conversation.end(events, self.time, "cancelled")

    def _introduce(self, events: list[ev.Event], session: str, line: Line) -> Conversation:
        self.terminal = not (line.entrypoint or "").startswith("sdk")
        self.version = preview(line.version or "")
        blind = ("retries", *_BLIND) if self.terminal else _BLIND
        info = ev.SessionInfo(
            session, self.time, self.title, line.cwd or "", blind=blind, version=self.version
        )
        if line.isSidechain:
            task = self._sub_agent()
            parent = line.sessionId or ""
            info = msgspec.structs.replace(
                info, title=task.description, parent=parent, parent_call=task.toolUseId
            )
        events.append(info)
        conversation = remember(self.conversations, session)
        conversation.marks_ends = line.entrypoint == "cli" and not line.isSidechain
        conversation.hosted = not self.terminal
        conversation.ends_unmarked = bool(line.isSidechain)
        return conversation

    def _sub_agent(self) -> _SubAgent:
        """The sub-agent's task and the call that started it, from the file beside its transcript."""
        beside = Path(self.source).parent / f"{self.fallback_id}.meta.json"
        try:
            return (
                msgspec.json.decode(beside.read_bytes(), type=_SubAgent) if beside.is_file() else _SubAgent()
            )
        except (OSError, ValueError, msgspec.DecodeError, RecursionError):
            return _SubAgent()  # it is rewritten in place, and the session is whole without it

    def _bookkeeping(self, line: Bookkeeping) -> Sequence[ev.Event]:
        self.copies.prefaced = True
        session = line.sessionId or ""
        if line.type == "cost-state":
            inherited = self.copies.until and (line.startTime or 0) / 1000 <= self.copies.until
            if session in self.conversations and not inherited:
                return (ev.Usage(session, self.time, cost=line.totalCostUSD, total=True),)
        elif line.type in ("ai-title", "custom-title"):
            self.named = self.named or bool(line.customTitle)
            title = preview((line.customTitle if self.named else line.aiTitle) or self.title)
            changed, self.title = title != self.title, title
            if changed and session in self.conversations:
                return (ev.SessionInfo(session, self.time, title),)
        return ()

    def _synthetic(
        self, events: list[ev.Event], conversation: Conversation, line: Line, message: Message
    ) -> None:
        text = text_of(message.content)
        if not line.isApiErrorMessage:
            # Written on resuming a session that stopped in mid-turn, or for a prompt that the model never got.
            if text == "No response requested." and conversation.open:
                conversation.end(
                    events, self.time, "completed" if conversation.last == "text" else "cancelled"
                )
            return
        if (details := line.apiErrorParams) and details.context_full == "compaction_failed":
            events += failed_compaction(
                conversation.id, self.time, line.uuid, details.compaction_error or "", "overflow"
            )
        conversation.resume(events, self.time)
        if not conversation.open:
            conversation.begin(events, self.time, line.uuid)
        name = line.error if isinstance(line.error, str) else ""
        failure = fatal_error(conversation.id, self.time, line.uuid, name, line.apiErrorStatus, text)
        limit = line.quotaLimits or (details.rate_limit_info if details else None)
        events.append(with_cause(failure, message.stop_reason, line.apiError, details, limit))
        if limit and (quota := limit.windows()):
            events.append(ev.SessionInfo(conversation.id, self.time, quota=quota))
        conversation.end(events, self.time, "failed")

    def _said(self, events: list[ev.Event], conversation: Conversation, line: Line, text: str) -> None:
        """A user record with no tool results. Older versions have no `promptSource`, so the text decides."""
        time, source = self.time, line.promptSource
        if source is None:
            if text.startswith(INTERRUPTED):
                if conversation.open or conversation.paused:
                    conversation.end(events, time, "cancelled")
                return
            if text.startswith("<local-command-stderr>Error") and "compact" in text[:80].lower():
                events += failed_compaction(conversation.id, time, line.uuid, text, "manual")
            if line.isMeta or line.isCompactSummary:
                return
            if text.startswith(COMMAND_TAGS):
                self._ran_command(events, conversation, text)
                return
        if line.version and preview(line.version) != self.version:  # it was resumed after an upgrade
            self.version = preview(line.version)
            events.append(ev.SessionInfo(conversation.id, time, version=self.version))
        if not (words := own_words(text)) and "<system" in text and source is None:
            return  # a reminder that this version does not mark
        # Messages that waited together become one prompt, and a peer's is wrapped in an explanation.
        masked = mask(text) if self.queue.waiting else ""  # as the previews are
        waited = [queued for queued in self.queue.waiting if queued in masked]
        dequeued, self.queue.dequeued, self.queue.absorbed = self.queue.dequeued, False, 0
        text, automatic = (
            words or text,
            _is_automatic(line),
        )
        if is_machine_note(text):
            text, automatic, waited = note_text(text), True, []
        elif text.startswith("<command-message>"):  # a skill or custom command, which the model answers
            text, automatic = " ".join(re.findall(r"<command-(?:name|args)>([^<]+)", text)), True
        elif waited and line.origin and line.origin.kind == "peer":
            text = waited[0]
        if conversation.open and conversation.last == "text":  # older versions record no stop reason
            conversation.end(events, time, "completed")
        elif (
            conversation.open and conversation.last == "prompt" and source == "typed"
        ):  # an early Escape leaves no record
            conversation.end(events, time, "cancelled")
        conversation.begin(events, time, line.uuid)
        events.append(ev.Prompt(conversation.id, time, text, line.uuid, automatic))
        for queued in waited:
            if same_text(text, queued):  # the prompt itself settles it
                self.queue.take(queued)
            elif f"\n{queued}" in f"\n{own_words(masked)}":
                self.queue.take(queued)
                events.append(ev.Steer(conversation.id, time, queued, "delivered"))
        if dequeued and not waited and not automatic and (replaced := self.queue.take_oldest()):
            events.append(ev.Steer(conversation.id, time, replaced, "dropped"))  # as when a paste is expanded

    def _ran_command(self, events: list[ev.Event], conversation: Conversation, text: str) -> None:
        """A local command. It runs between turns, so a turn that had come to its reply is over."""
        if conversation.open and conversation.last == "text":
            conversation.end(events, self.time, "completed")
        self.queue.dequeued = False
        shell = re.match(r"<bash-input>(.*)</bash-input>", text, re.S)
        if shell and self.queue.take(shell[1]):  # the queue does not mark it as a command
            events.append(ev.Steer(conversation.id, self.time, shell[1], "dropped"))

    def _system(self, events: list[ev.Event], conversation: Conversation, line: Line) -> None:
        session, time = conversation.id, self.time
        if line.subtype in _TURN_ENDS:
            events += conversation.mark_end(time, line.subtype)
        elif line.subtype == "informational":
            if conversation.open or conversation.paused:
                conversation.end(events, time, "cancelled")
        elif line.subtype == "compact_boundary":
            facts = line.compactMetadata or Compaction()
            trigger: ev.Trigger = "manual" if facts.trigger == "manual" else ""  # "auto" does not say why
            started = time - (facts.durationMs or 0) / 1000
            events.append(
                ev.CompactionEnded(session, time, "ok", trigger, facts.preTokens, facts.postTokens, started)
            )
        elif line.subtype == "api_error":
            error = line.error if isinstance(line.error, ApiError) else ApiError(message=line.error)
            answer = error.message or (msgspec.json.encode(error.error).decode() if error.error else "")
            name = re.search(r'"type": ?"(\w+_error)"', answer)
            cause = (name[1] if name else "", error.status, error.formatted or answer)
            events.append(
                retried_error(session, time, line.uuid, *cause, line.retryAttempt or 1, line.retryInMs or 0)
            )
        elif line.subtype == "local_command" and line.commandRun and line.commandRun.command == "compact":
            text = text_of(line.content)
            if (
                line.commandOutcome and line.commandOutcome.kind == "failed"
            ) or "messages to compact" in text:
                events += failed_compaction(session, time, line.uuid, text, "manual")

    def _first_queued(self, line: Line) -> Sequence[ev.Event]:
        self.copies.prefaced = True
        if line.operation == "enqueue":
            self.queue, self.first_enqueued = Queue(), self.first_enqueued or self.time
            self.queue.add(own_words(text_of(line.content)))
        elif line.operation == "dequeue" and not self.conversations:
            self.copies.born = self.first_enqueued
        return ()

    def _queue_operation(self, events: list[ev.Event], conversation: Conversation, line: Line) -> None:
        text, queue = own_words(text_of(line.content)), self.queue
        if line.operation == "enqueue":
            if queue.add(text) and (conversation.open or self.terminal):  # a headless run queues every prompt
                events.append(ev.Steer(conversation.id, self.time, text, "queued"))
        elif line.operation == "dequeue":
            queue.dequeued = True
        elif line.operation == "remove" and line.reason is None:
            # Older versions give no reason and often no text, and some write no attachment afterwards.
            if removed := (text if queue.take(text) else "") if text else queue.take_oldest():
                queue.absorbed += conversation.open
                events.append(
                    ev.Steer(
                        conversation.id, self.time, removed, "delivered" if conversation.open else "dropped"
                    )
                )
        elif line.reason != "absorbed_mid_turn" and queue.take(text):
            events.append(ev.Steer(conversation.id, self.time, text, "dropped"))

    def _absorbed(self, events: list[ev.Event], conversation: Conversation, text: str) -> None:
        if is_machine_note(text):
            return
        if self.queue.absorbed:
            self.queue.absorbed -= 1
            return
        text = own_words(text) or text
        self.queue.take(text)
        events.append(ev.Steer(conversation.id, self.time, text, "delivered"))


def _is_automatic(line: Line) -> bool:
    """Whether no person sent this prompt. A plugin's has the source `system` even if it is the operator's."""
    if line.origin and line.origin.kind != "human":
        return not line.origin.is_person
    return line.promptSource == "system"


def _is_transcript(records: Sequence[dict[str, Any]]) -> bool:
    kinds = ("queue-operation", "permission-mode", "api-request-route", "ai-title", "custom-title")
    return any(
        ("sessionId" in record and ("parentUuid" in record or record.get("type") in kinds))
        or record.get("type") == "file-history-snapshot"
        or (record.get("type") == "summary" and "leafUuid" in record)
        for record in records
    )


TRANSCRIPT = Format(
    "claude-code/transcript", 3, TranscriptDecoder, "record", _is_transcript, ("retries", *_BLIND)
)
