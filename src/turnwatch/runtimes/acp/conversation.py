"""One session of a connection: its turns, with their replies, calls, requests and compactions."""

import re
from collections.abc import Iterator
from zlib import crc32

import msgspec
from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.previews import LONGEST_SECRET, MESSAGE, preview
from turnwatch.runtimes.acp import errors, requests
from turnwatch.runtimes.acp.agents import Dialect, dialect_of
from turnwatch.runtimes.acp.calls import ENDS, MOST_KEPT, STOPPED, Call, printed_in
from turnwatch.runtimes.acp.requests import Request
from turnwatch.runtimes.acp.wire import PERMISSION, REJECTIONS, WITHDRAWN, Json, count_at, object_at, text_at
from turnwatch.runtimes.decoding import cap

Events = Iterator[ev.Event]
_COMPACT = re.compile(r"\s*/compact(\s|$)")
_COMPACTION_ENDS: dict[str, ev.CompactionOutcome] = {
    "completed": "ok",
    "failed": "failed",
    "cancelled": "cancelled",
}


class Turn(msgspec.Struct, omit_defaults=True):
    """What a prompt set off, or the agent began by itself. For `/compact` the operator is shown no turn."""

    prompt_id: str = ""  # of its request. With none, no answer will end it
    text: str | None = None
    name: str = ""  # once it has begun, unless it compacts
    compacts: bool = False
    unheard: bool = False  # the prompt is the operator's, and the agent has not shown that it has it
    waited: bool = False  # behind another
    steered: bool = False  # a steer that came too late began it
    running: bool = False  # as version 2 says
    cancelling: bool = False
    retries: int = 0
    failing: bool = False  # the agent has said so, though its answer will not
    fault: str = ""  # the agent's last words, if they may be an error
    compacted: ev.CompactionEnded | None = None  # for `/compact`, whose figures follow its end


class Conversation(msgspec.Struct, omit_defaults=True):
    """Each method takes what was on the wire, and yields its events."""

    id: str
    agent: str  # its short name
    opening: str  # differs each time that a connection takes the session up
    parent: str = ""
    cwd: str = ""
    named: int = 0  # turns and requests so far
    turn: Turn | None = None
    queued: list[Turn] = []  # prompts that were sent during it
    reply: str = ""  # the chunks so far
    reply_id: str = ""
    calls: dict[str, Call] = {}
    finished: list[str] = []  # the latest calls and compactions, since updates can follow the end
    compaction: str = ""  # the id of the one that runs
    requests: dict[str, Request] = {}  # by their ids on the wire
    unheard: dict[str, Request] = {}  # the operator answered them, and the agent has not shown that it knows

    @property
    def dialect(self) -> Dialect:
        return dialect_of(self.agent)

    def _new_name(self) -> str:
        self.named += 1
        return f"{crc32(self.opening.encode(errors='replace')):08x}-{self.named}"

    # Turns

    def prompted(self, prompt_id: str, text: str, by_operator: bool = False) -> Events:
        compacts = self.dialect.compacts != "never" and bool(_COMPACT.match(text))
        turn = Turn(prompt_id, text, compacts=compacts, unheard=by_operator and not compacts)
        if self.turn and self.turn.prompt_id and not self.dialect.prompt_ends_turn:
            self.queued.append(replace(turn, text=preview(text, MOST_KEPT), waited=True))
            cap(self.queued, REMEMBERED)
            if not compacts:
                yield ev.Steer(self.id, 0, text, "queued")
            return
        if self.turn and self.dialect.prompt_ends_turn:
            yield from self.end({"stopReason": "cancelled"})
        yield from self.begin(turn)

    def begin(self, turn: Turn) -> Events:
        yield from self.end({}) if self.turn else self.said()
        self.turn = turn
        if turn.compacts:
            yield ev.CompactionStarted(self.id, 0, "manual")
            return
        turn.name = self._new_name()
        yield ev.TurnStarted(self.id, 0, turn.name)
        if turn.text is not None and not turn.unheard:
            yield ev.Prompt(self.id, 0, turn.text)
            turn.text = ""

    def works(self) -> Events:
        """The agent shows that it is at work. The operator's prompt is told only now, since it is the receipt."""
        if (turn := self.turn) and turn.unheard:
            yield ev.Prompt(self.id, 0, turn.text or "")
            turn.text, turn.unheard = "", False

    def answered(self, prompt_id: str, answer: Json) -> Events:
        """In version 1 the answer to a prompt ends its turn. In version 2 it only accepts the prompt."""
        ending = {"error": answer["error"]} if answer.get("error") else object_at(answer, "result")
        accepted = "messageId" in ending and "stopReason" not in ending
        if self.turn and self.turn.prompt_id == prompt_id:
            if self.turn.unheard and count_at(ending, "error", "code") in REJECTIONS:
                yield ev.Steer(self.id, 0, self.turn.text or "", "dropped")
            else:
                yield from self.works()
            if not accepted:
                yield from self.end(ending)
                yield from self.begin(self.queued.pop(0)) if self.queued else ()
        elif turn := next((turn for turn in self.queued if turn.prompt_id == prompt_id), None):
            self.queued.remove(turn)
            if accepted and not (self.turn and (self.calls or self.requests)):
                yield from self.begin(replace(turn, running=bool(self.turn)))
            else:
                yield from self._never_began(turn, ending)

    def _never_began(self, turn: Turn, ending: Json) -> Events:
        """A prompt that was answered within another's turn."""
        lost = "error" in ending or ending.get("stopReason") == "cancelled"
        if "error" in ending:
            cause = errors.from_rpc(self.id, object_at(ending, "error")).message
            yield ev.Notice(self.id, 0, f"The agent refused a prompt: {cause}")
        if not turn.compacts:
            yield ev.Steer(self.id, 0, turn.text or "", "dropped" if lost else "delivered")
        elif lost:
            yield ev.CompactionEnded(self.id, 0, "cancelled", "manual")

    def state_changed(self, state: Json) -> Events:
        if state.get("state") in ("running", "requires_action"):
            if self.turn is None:
                yield from self.begin(self.queued.pop(0) if self.queued else Turn())
            if self.turn:
                self.turn.running = True
            yield from self.works()
            yield from self.waits_no_more() if state["state"] == "running" else ()
        # A new session may say that it is idle just after its first prompt was sent.
        elif state.get("state") == "idle" and self.turn and (self.turn.running or state.get("stopReason")):
            yield from self.end(state)

    def end(self, ending: Json) -> Events:
        """`ending` has any of `stopReason`, `error` and `usage`."""
        turn, self.turn = self.turn, None
        if turn is None:
            return
        reason, error = text_at(ending, "stopReason"), object_at(ending, "error")
        aborted = turn.cancelling and bool(STOPPED.search(text_at(error, "message")))  # told as an error
        cancelled = reason == "cancelled" or count_at(error, "code") == WITHDRAWN or aborted
        failure = None if cancelled else self._failure(turn, reason, error)
        if failure and turn.fault:
            self.reply = self.reply.removesuffix(turn.fault)
        if not turn.compacts:
            yield from self.said()
        for call in [c for c in self.calls.values() if c.denied or cancelled]:
            self._finish(call.id)
            if call.denied and not call.owner:
                yield call.ended(self.id, {}, cancelling=False)
        for request_id in list(self.requests):
            yield from self.closed(request_id, None)
        yield from () if cancelled or failure else self.waits_no_more()
        self.unheard.clear()
        if (usage := object_at(ending, "usage")) and self.dialect.usage != "last request":
            read, written = count_at(usage, "inputTokens"), count_at(usage, "outputTokens")
            total = self.dialect.usage == "process"
            yield ev.Usage(self.id, input_tokens=read, output_tokens=written, total=total)
        if turn.compacts:
            yield from self._end_of_compact(turn, failure, cancelled)
        else:
            if self.compaction and not (failure or cancelled):
                yield ev.CompactionEnded(self.id, 0, "skipped")
            yield from [replace(failure, fatal=True)] if failure else ()
            outcome: ev.TurnOutcome = "cancelled" if cancelled else "failed" if failure else "completed"
            yield ev.TurnEnded(self.id, 0, outcome, turn.name)
        self.compaction = ""

    def _failure(self, turn: Turn, reason: str, error: Json) -> ev.Failure | None:
        if error:
            return errors.from_rpc(self.id, error)
        if reason in errors.STOP_REASONS:
            return ev.Failure(self.id, 0, *errors.STOP_REASONS[reason], native_code=reason)
        failure = errors.from_text(self.id, turn.fault or "The turn failed")
        # A model may begin its own last words with "Error: " too.
        is_told = turn.fault and (failure.code != "unknown" or "from the AI model" in turn.fault)
        return failure if turn.failing or reason == "error" or is_told else None

    def retried(self, failure: ev.Failure, attempt: int | None = None) -> Events:
        """No agent's own record is known to hold these."""
        if self.turn:
            self.turn.retries += 1
            yield replace(failure, attempt=attempt or self.turn.retries, extra=True)

    # Replies

    def hear(self, text: str, message_id: str) -> Events:
        if message_id != self.reply_id:
            yield from self.said()
        self.reply_id = message_id
        if len(self.reply) < MOST_KEPT + LONGEST_SECRET:  # with a margin, to know a secret at the cut
            self.reply += text
        if turn := self.turn:
            pattern = self.dialect.fault
            is_fault = turn.failing or (pattern and not message_id and pattern.match(text))
            turn.fault, turn.retries = preview(text, MOST_KEPT) if is_fault else "", 0
        yield ev.Progress(self.id)

    def said(self) -> Events:
        """The reply so far is whole. That to `/compact` is kept, as it tells the outcome."""
        if not (self.turn and self.turn.compacts):
            text, self.reply = self.reply, ""
            if text.strip():
                yield ev.Reply(self.id, 0, preview(text, MOST_KEPT))

    # Calls

    def call_updated(self, update: Json) -> Events:
        call_id, status = text_at(update, "toolCallId"), text_at(update, "status")
        call, before, reused = self.calls.get(call_id), None, call_id in self.finished
        if call:
            before = call.started(self.id)
            call.merge(update)
        else:
            is_start = update.get("sessionUpdate") == "tool_call" or status == "pending"
            if not call_id or (reused and (status in ENDS or not is_start)):
                return
            call = self.calls[call_id] = Call(call_id, owner=self.owner_of(update))
            cap(self.calls, MOST_OPEN)
            call.merge(update)
            call.name_tool(update, self.dialect)
            if self.turn:
                self.turn.fault, self.turn.retries = "", 0
            yield from self.said()
        yield from self._answers_shown_by(call_id, update)
        if call.owner:
            yield from self.sub_agent_worked(call.owner)
        elif status in ENDS:
            yield from [call.started(self.id, reused)] if before is None else ()
            yield call.ended(self.id, update, cancelling=bool(self.turn and self.turn.cancelling))
        elif before is None or (call.started(self.id) != before and not call.cut):
            yield call.started(self.id, reused and before is None)
        elif (update.get("content") or printed_in(update)) and not call.denied:
            yield ev.Progress(self.id, 0, call_id)
        if status in ENDS:
            self._finish(call_id)
        else:
            call.trim()

    def terminal_updated(self, terminal: str, update: Json) -> Events:
        for call in self.calls.values():
            if terminal and call.terminal == terminal:
                before = call.printed
                call.merge_terminal(update)
                call.trim()
                if call.printed != before:
                    yield ev.Progress(self.id, 0, call.owner or call.id)

    def owner_of(self, update: Json) -> str:
        """See `Call.owner`. Claude marks a sub-agent's updates even where it has a session of its own."""
        meta = update.get("_meta")
        owner = text_at(meta, "claudeCode", "parentToolUseId") or text_at(
            meta, "github.com/copilot", "agentId"
        )
        return "" if self.parent and owner not in self.calls else owner

    def sub_agent_worked(self, owner: str) -> Events:
        """Its work is not this session's, but shows that the call which waits for it is not hung."""
        waiting = [c.id for c in self.calls.values() if not c.owner and c.kind in ("other", "think")]
        for call_id in [owner] if owner in self.calls else waiting:
            yield ev.Progress(self.id, 0, call_id)

    def _finish(self, name: str) -> None:
        self.calls.pop(name, None)
        self.finished.append(name)
        cap(self.finished, 4 * REMEMBERED)

    # Requests

    def asked(self, request_id: str, method: str, params: Json, is_live: bool) -> Events:
        yield from self.works()
        yield from self.said()
        name = self._new_name()
        if method == PERMISSION:
            subject = requests.subject_of(params)
            call_id = text_at(subject, "toolCallId")
            # Its arguments are often only a part of the call's, so they must not replace those.
            yield from () if call_id in self.calls else self.call_updated(subject)
            call = requests.as_asked(self.calls.get(call_id) or Call(""), subject)
            # The record shows it on the sub-agent, and only on that row are the two taken for one.
            asker = call.owner if call.owner and is_live and self.dialect.names_sub_agents else self.id
            yield from [ev.SessionInfo(asker, parent=self.id, runtime=self.dialect.runtime)] * (
                asker != self.id
            )
            self.requests[request_id] = Request(name, asker, call.id, requests.options_of(params))
            yield requests.approval(asker, name, params, call, self.cwd, self.dialect)
        else:
            self.requests[request_id] = Request(name, self.id)
            yield requests.question(self.id, name, params)
        cap(self.requests, MOST_OPEN)

    def closed(self, request_id: str, result: object) -> Events:
        self.unheard.pop(request_id, None)  # the agent withdrew it as the answer was on its way
        if request := self.requests.pop(request_id, None):
            answer = request.answer_in(result)
            if answer == "denied" and (call := self.calls.get(request.call)):
                call.denied = True
            if request.ordered:
                self.unheard[request_id] = request
                cap(self.unheard, MOST_OPEN)
            yield ev.RequestClosed(request.session, 0, request.name, answer, tentative=bool(request.ordered))

    def waits_no_more(self) -> Events:
        """The agent shows that it has all its answers."""
        return map(self._heard, list(self.unheard))

    def _answers_shown_by(self, call_id: str, update: Json) -> Events:
        for request_id, request in list(self.unheard.items()):
            if request.call != call_id:
                continue
            if request.is_taken_by(update) and not (self.turn and self.turn.cancelling):
                yield self._heard(request_id)
            elif update.get("status") in ENDS:
                del self.unheard[request_id]

    def _heard(self, request_id: str) -> ev.RequestClosed:
        request = self.unheard.pop(request_id)
        return ev.RequestClosed(request.session, 0, request.name, request.ordered)

    # Compactions

    def compaction_updated(self, name: str, status: str, about: Json) -> Events:
        """`about` may have `error`, `preTokens` and `postTokens`."""
        asked_for = self.turn if self.turn and self.turn.compacts else None
        before, after = count_at(about, "preTokens"), count_at(about, "postTokens")
        if name in self.finished:
            if asked_for and asked_for.compacted and before:
                asked_for.compacted = replace(asked_for.compacted, tokens_before=before, tokens_after=after)
            return
        if name != self.compaction and not asked_for:
            yield from self.said()
            yield ev.CompactionStarted(self.id, 0, "threshold" if self.turn and self.turn.prompt_id else "")
        self.compaction = name
        if outcome := _COMPACTION_ENDS.get(status):
            self._finish(name)
            self.compaction, cause = "", text_at(about, "error")
            if outcome == "failed" and cause:
                yield self._compaction_failure(errors.from_text(self.id, cause))
            ended = ev.CompactionEnded(self.id, 0, outcome, "", before, after)
            if asked_for:
                asked_for.compacted = ended
            else:
                yield ended

    def _end_of_compact(self, turn: Turn, failure: ev.Failure | None, cancelled: bool) -> Events:
        reply, self.reply, sign = self.reply.strip(), "", self.dialect.compaction_sign
        if failure is None and sign != "summary" and reply.startswith(("Failed", "Error")):
            failure = errors.from_text(self.id, reply)
        if turn.compacted:
            yield turn.compacted
        elif cancelled:
            yield ev.CompactionEnded(self.id, 0, "cancelled")
        elif failure:
            yield self._compaction_failure(failure)
            yield ev.CompactionEnded(self.id, 0, "failed")
        elif (sign == "summary" and reply) or (sign == "words" and reply.startswith("Compacted")):
            yield ev.CompactionEnded(self.id, 0, "ok")
        else:
            yield from [ev.Notice(self.id, 0, preview(reply, MESSAGE))] if reply else ()
            # The summary of one that waited may have come within the turn before it.
            yield ev.CompactionEnded(
                self.id, 0, "failed" if sign == "summary" and not turn.waited else "skipped"
            )

    @staticmethod
    def _compaction_failure(cause: ev.Failure) -> ev.Failure:
        return replace(cause, code="compaction.failed") if cause.code == "unknown" else cause
