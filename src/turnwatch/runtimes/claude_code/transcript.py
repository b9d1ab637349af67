"""Reading a transcript: `<session>.jsonl`, or a sub-agent's `agent-<id>.jsonl`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.fold import REMEMBERED
from turnwatch.core.previews import PREVIEW, same_text
from turnwatch.runtimes.api import Decoder, Format
from turnwatch.runtimes.claude_code.conversation import (
    COMMAND_TAGS,
    INTERRUPTED,
    NOTIFICATION_TAG,
    SYNTHETIC,
    Conversation,
    line_decoder,
    remember,
    short_output_of,
    text_of,
)
from turnwatch.runtimes.claude_code.errors import failed_compaction, fatal_error, retried_error
from turnwatch.runtimes.claude_code.records import ApiError, CommonLine, Compaction, Line
from turnwatch.runtimes.decoding import parse_time

_TYPES = frozenset({"user", "assistant", "queue-operation", "ai-title", "custom-title", "cost-state"})
_SUBTYPES = frozenset({"turn_duration", "api_error", "compact_boundary", "local_command"})
_TIMED = frozenset({"user", "assistant", "system", "attachment", "queue-operation"})
_BLIND = ("compaction starts", "approvals", "tool output")


class _SubAgent(msgspec.Struct):
    description: str = ""
    toolUseId: str = ""


_decode_common = msgspec.json.Decoder(CommonLine, strict=False).decode
_decode_line = line_decoder(Line, _TYPES, _SUBTYPES)


class TranscriptDecoder(Decoder):
    conversations: dict[str, Conversation] = msgspec.field(default_factory=dict)
    time: float = 0.0  # of the latest record that had one
    title: str = ""
    named: bool = False  # the user chose the title
    terminal: bool = False
    queue: list[str] = msgspec.field(default_factory=list)  # previews of the messages that wait
    prefaced: bool = False  # bookkeeping records were seen, as at the top of every fork
    copying: bool = False  # inside a fork's copy of its parent's records
    copied_until: float = 0.0

    def decode(self, record: bytes) -> Sequence[ev.Event]:
        """A short cut for the commonest lines of a known conversation, where indexing spends its time."""
        try:
            line = _decode_common(record)
        except msgspec.ValidationError:
            return self._decode_any(record)
        message, stamp = line.message, line.timestamp
        if message is None or stamp is None:
            is_note = line.attachment is not None and line.attachment.type != "queued_command"
            return () if is_note else self._decode_any(record)
        talk = self.conversations.get(line.agentId if line.isSidechain else line.sessionId)
        if talk is None or self.copying or line.requestSessionId or line.forkedFrom:
            return self._decode_any(record)
        time = stamp.timestamp()
        if (
            line.type == "assistant"
            and time > 0
            and message.model != SYNTHETIC
            and not line.isApiErrorMessage
        ):
            events: list[ev.Event] = []
            self.time = time
            talk.reply(events, time, line.uuid, message)
            return events
        if line.type == "user" and time > 0 and type(blocks := message.content) is list and len(blocks) == 1:
            block = blocks[0]
            if block.type == "tool_result" and not block.is_error:
                self.time = time
                return (ev.CallEnded(talk.id, time, block.tool_use_id, "ok", short_output_of(block.content)),)
        return self._decode_any(record)

    def _decode_any(self, record: bytes) -> Sequence[ev.Event]:
        line = _decode_line(record)
        if line is None:
            return ()
        kind = line.type
        if kind == "attachment":
            if line.attachment is None or line.attachment.type != "queued_command":
                return ()
        elif kind not in _TIMED:
            return self._bookkeeping(line)
        self.time = time = parse_time(line.timestamp) or self.time
        session = line.sessionId or self.fallback_id
        if line.isSidechain:
            session = line.agentId or f"{session}-sidechain"
        talk = self.conversations.get(session)
        events: list[ev.Event] = []
        if talk is None or self.copying or line.requestSessionId or line.forkedFrom:
            if kind == "queue-operation" and talk is None:
                return self._first_queued(line)
            if self._is_copy(line, first=talk is None):
                self.copied_until = max(time, self.copied_until)
                return ()
            talk = talk or self._introduce(events, session, line)
        message = line.message
        if kind == "assistant" and message is not None:
            if message.model == SYNTHETIC or line.isApiErrorMessage:
                self._synthetic(events, talk, line, text_of(message.content))
            else:
                talk.reply(events, time, line.uuid, message)
        elif kind == "user" and message is not None:
            content, results = message.content, False
            if type(content) is list:
                for block in content:
                    if block.type == "tool_result":
                        results = True
                        events.append(talk.result(time, block, line.toolCallEnded, line.toolDenialKind))
            if not results:
                self._said(events, talk, line, text_of(content))
        elif kind == "system":
            self._system(events, talk, line)
        elif kind == "queue-operation":
            self._queue_operation(events, talk, line)
        elif (steer := line.attachment) and steer.commandMode == "prompt":
            text = text_of(steer.prompt)
            self._take(text)
            events.append(ev.Steer(session, time, text, "delivered"))
        return events

    def _is_copy(self, line: Line, first: bool) -> bool:
        """/branch marks its copies. --fork-session marks only replies, and gives prompts a new promptId."""
        if line.forkedFrom:
            return True
        if line.type == "assistant":
            self.copying = line.requestSessionId not in (None, line.sessionId)
        elif line.turnPromptId and not line.isCompactSummary:
            self.copying = line.turnPromptId != line.promptId and (self.copying or self.prefaced)
        elif line.subtype == "compact_boundary":
            # A copy starts at its parent's last compaction, and a new session has nothing to compact.
            self.copying = first and self.prefaced and not self.copying
        elif line.type == "queue-operation" or (line.promptSource and not line.turnPromptId):
            self.copying = False
        return self.copying

    def _introduce(self, events: list[ev.Event], session: str, line: Line) -> Conversation:
        self.terminal = not (line.entrypoint or "").startswith("sdk")
        blind = ("retries", *_BLIND) if self.terminal else _BLIND
        info = ev.SessionInfo(session, self.time, self.title, line.cwd or "", blind=blind)
        if line.isSidechain:
            task = self._sub_agent()
            parent = line.sessionId or ""
            info = msgspec.structs.replace(
                info, title=task.description, parent=parent, parent_call=task.toolUseId
            )
        events.append(info)
        return remember(self.conversations, session)

    def _sub_agent(self) -> _SubAgent:
        """Only the file beside a sub-agent's transcript says which call started it."""
        beside = Path(self.source).parent / f"{self.fallback_id}.meta.json"
        try:
            return (
                msgspec.json.decode(beside.read_bytes(), type=_SubAgent) if beside.is_file() else _SubAgent()
            )
        except (OSError, ValueError, msgspec.DecodeError, RecursionError):
            return _SubAgent()  # it is rewritten in place, and the session is whole without it

    def _bookkeeping(self, line: Line) -> Sequence[ev.Event]:
        self.prefaced = True
        session = line.sessionId or ""
        if line.type == "cost-state":
            inherited = self.copied_until and (line.startTime or 0) / 1000 <= self.copied_until
            if session in self.conversations and not inherited:
                return (ev.Usage(session, self.time, cost=line.totalCostUSD, total=True),)
        elif line.type in ("ai-title", "custom-title"):
            self.named = self.named or bool(line.customTitle)
            title = ((line.customTitle if self.named else line.aiTitle) or self.title)[:PREVIEW]
            changed, self.title = title != self.title, title
            if changed and session in self.conversations:
                return (ev.SessionInfo(session, self.time, title),)
        return ()

    def _synthetic(self, events: list[ev.Event], talk: Conversation, line: Line, text: str) -> None:
        if not line.isApiErrorMessage:
            return
        if (details := line.apiErrorParams) and details.context_full == "compaction_failed":
            events += failed_compaction(
                talk.id, self.time, line.uuid, details.compaction_error or "", "overflow"
            )
        if not talk.open:
            talk.begin(events, self.time, line.uuid)
        name = line.error if isinstance(line.error, str) else ""
        events.append(fatal_error(talk.id, self.time, line.uuid, name, line.apiErrorStatus, text))
        talk.end(events, self.time, "failed")

    def _said(self, events: list[ev.Event], talk: Conversation, line: Line, text: str) -> None:
        """A user record with no tool results. Older versions have no `promptSource`, so the text decides."""
        time, source = self.time, line.promptSource
        if source is None:
            if text.startswith(INTERRUPTED):
                if talk.open:
                    talk.end(events, time, "cancelled")
                return
            if text.startswith("<local-command-stderr>Error") and "compact" in text[:80].lower():
                events += failed_compaction(talk.id, time, line.uuid, text, "manual")
            if line.isMeta or line.isCompactSummary or text.startswith(COMMAND_TAGS):
                return
        automatic = source == "system" or text.startswith(NOTIFICATION_TAG)
        if text.startswith("<command-message>"):  # a skill or custom command, which the model answers
            text, automatic = " ".join(re.findall(r"<command-(?:name|args)>([^<]+)", text)), True
        if talk.open and talk.last == "text":  # older versions record no stop reason
            talk.end(events, time, "completed")
        elif talk.open and talk.last == "prompt" and source == "typed":  # an early Escape leaves no record
            talk.end(events, time, "cancelled")
        # Messages that waited together become one prompt, and a peer's is wrapped in an explanation.
        waited = [queued for queued in self.queue if queued in text] if self.queue else ()
        if waited and line.origin and line.origin.kind == "peer":
            text = waited[0]
        talk.begin(events, time, line.uuid)
        events.append(ev.Prompt(talk.id, time, text, line.uuid, automatic))
        for queued in waited:
            if same_text(text, queued):  # the prompt itself settles it
                self._take(queued)
            elif f"\n{queued}" in f"\n{text}":
                self._take(queued)
                events.append(ev.Steer(talk.id, time, queued, "delivered"))

    def _system(self, events: list[ev.Event], talk: Conversation, line: Line) -> None:
        session, time = talk.id, self.time
        if line.subtype == "turn_duration":
            if talk.open:
                talk.end(events, time, "completed")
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
        self.prefaced = True
        if line.operation == "enqueue":
            self.queue = [text_of(line.content)[:PREVIEW].strip()]
        return ()

    def _queue_operation(self, events: list[ev.Event], talk: Conversation, line: Line) -> None:
        text = text_of(line.content)
        if not text.strip() or text.startswith(("/", NOTIFICATION_TAG)):
            return
        if line.operation == "enqueue":
            self.queue = [*self.queue[1 - REMEMBERED :], text[:PREVIEW].strip()]
            if talk.open or self.terminal:  # a headless run queues every prompt
                events.append(ev.Steer(talk.id, self.time, text, "queued"))
        withdrawn = line.operation == "popAll" or line.reason not in (None, "absorbed_mid_turn")
        if withdrawn and self._take(text):
            events.append(ev.Steer(talk.id, self.time, text, "dropped"))

    def _take(self, text: str) -> bool:
        preview = text[:PREVIEW].strip()
        if found := preview in self.queue:
            self.queue.remove(preview)
        return found


def _is_transcript(records: Sequence[dict[str, Any]]) -> bool:
    kinds = ("queue-operation", "permission-mode", "api-request-route", "ai-title", "custom-title")
    return any(
        ("sessionId" in record and ("parentUuid" in record or record.get("type") in kinds))
        or record.get("type") == "file-history-snapshot"
        or (record.get("type") == "summary" and "leafUuid" in record)
        for record in records
    )


TRANSCRIPT = Format(
    "claude-code/transcript", 1, TranscriptDecoder, "record", _is_transcript, ("retries", *_BLIND)
)
