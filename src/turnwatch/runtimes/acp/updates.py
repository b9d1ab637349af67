"""The kinds of `session/update`."""

from collections.abc import Callable

from turnwatch.core import events as ev
from turnwatch.runtimes.acp import errors
from turnwatch.runtimes.acp.calls import is_compaction
from turnwatch.runtimes.acp.conversation import Conversation, Events, Turn
from turnwatch.runtimes.acp.wire import Json, count_at, object_at, objects_at, text_at, value_at, words_of
from turnwatch.runtimes.decoding import task_counts

SKIPPED = {
    *("available_commands_update", "current_mode_update", "cursor_update", "plan_removed", "token_usage"),
    *("prompt_suggestions_update", "replay_complete", "session_message_chunk", "session_rewound"),
}
FACTS = ("session_info_update", "config_option_update")  # these hold in a replay too
WORK = ("agent_message_chunk", "agent_thought_chunk", "tool_call")  # of version 1
OF_A_TURN = (
    *WORK,
    "user_message",
    "user_message_chunk",
    "plan",
    "compaction_update",
)  # and not of one before


def model_in(holder: Json) -> str:
    options = objects_at(holder, "configOptions")
    chosen = (text_at(option, "currentValue") for option in options if option.get("category") == "model")
    return next(chosen, "") or text_at(holder, "models", "currentModelId")


def _chunk(session: Conversation, update: Json) -> Events:
    text, message_id = words_of(objects_at(update, "content")), text_at(update, "messageId")
    retry, remark = (None, None) if message_id else (session.dialect.retry, session.dialect.remark)
    if owner := session.owner_of(update):
        yield from session.sub_agent_worked(owner)
    elif retry and (found := retry.match(text)):
        attempt = int(found.groupdict().get("attempt", 0))
        yield from session.retried(errors.from_text(session.id, found["cause"]), attempt)
    elif remark and remark.match(text):
        yield ev.Notice(session.id, 0, text.strip())
    elif update["sessionUpdate"].startswith("agent_thought"):
        yield ev.Progress(session.id)
    else:
        if update["sessionUpdate"] == "agent_message" and text and message_id == session.reply_id:
            session.reply = ""  # the whole replaces its chunks
        yield from session.hear(text, message_id)


def _user_message(session: Conversation, update: Json) -> Events:
    """An echo, unless the prompt itself was not seen: it is a parent's, or the log has only the agent's side."""
    text, turn = words_of(objects_at(update, "content")), session.turn
    if not (text and update.get("messageId")) or session.queued:
        return
    if turn is None:
        yield from session.prompted("", text) if update["sessionUpdate"] == "user_message" else ()
    elif turn.text is None:
        turn.text = ""
        yield ev.Prompt(session.id, 0, text)


def _session_message(session: Conversation, update: Json) -> Events:
    if session.parent and text_at(update, "senderSessionId").endswith(session.parent):
        yield from _user_message(session, update)


def _call(session: Conversation, update: Json) -> Events:
    name = text_at(update, "toolCallId")
    about = object_at(update, "rawOutput")
    if name and (is_compaction(update) or name == session.compaction or "preTokens" in about):
        return session.compaction_updated(name, text_at(update, "status"), about)
    return session.call_updated(update)


def _call_chunk(session: Conversation, update: Json) -> Events:
    if call := session.calls.get(text_at(update, "toolCallId")):
        call.content += words_of(objects_at(update, "content", "content"))
        call.trim()
        yield ev.Progress(session.id, 0, call.id)


def _terminal(session: Conversation, update: Json) -> Events:
    return session.terminal_updated(text_at(update, "terminalId"), update)


def _compaction(session: Conversation, update: Json) -> Events:
    name = text_at(update, "compactionId") or "compaction"
    return session.compaction_updated(name, text_at(update, "status"), update)


def _usage(session: Conversation, update: Json) -> Events:
    amount = value_at(update, "cost", "amount")
    in_dollars = type(amount) in (int, float) and text_at(update, "cost", "currency") == "USD"
    cost = float(amount) if in_dollars and 0 <= amount < 1e12 else None
    yield ev.Usage(session.id, 0, count_at(update, "used"), count_at(update, "size"), cost=cost, total=True)
    if session.turn is None:
        yield from session.said()
    elif cost is not None and session.dialect.ends_with_cost:
        yield from _end_if_unanswered(session, session.turn)


def _end_if_unanswered(session: Conversation, turn: Turn) -> Events:
    """For a turn that a late steer began."""
    if turn.steered and not turn.running:
        yield from session.end({"stopReason": "cancelled"} if turn.cancelling else {})


def _info(session: Conversation, update: Json) -> Events:
    if title := text_at(update, "title"):
        yield ev.SessionInfo(session.id, title=title)
    codex = object_at(update, "_meta", "codex")
    if value_at(codex, "error", "willRetry"):
        yield from session.retried(errors.from_codex(session.id, codex["error"]))
    if session.turn and (status := text_at(codex, "threadStatus", "type")):
        session.turn.failing = status == "systemError" or (session.turn.failing and status != "active")
        if status in ("idle", "systemError"):
            yield from _end_if_unanswered(session, session.turn)
        elif status == "active" and value_at(codex, "threadStatus", "activeFlags") == []:
            yield from session.works()
            yield from session.waits_no_more()


def _config(session: Conversation, update: Json) -> Events:
    if model := model_in(update):
        yield ev.SessionInfo(session.id, model=model)


def _plan(session: Conversation, update: Json) -> Events:
    if tasks := task_counts(value_at(update.get("plan", update), "entries")):
        yield ev.SessionInfo(session.id, tasks=tasks)


def _notice(session: Conversation, update: Json) -> Events:
    yield ev.Notice(session.id, 0, f"{text_at(update, 'title')}\n{text_at(update, 'description')}".strip())


def _sign_of_life(session: Conversation, update: Json) -> Events:
    yield ev.Progress(session.id)


HANDLERS: dict[str, Callable[[Conversation, Json], Events]] = {
    "agent_message_chunk": _chunk,
    "agent_message": _chunk,
    "agent_thought_chunk": _chunk,
    "agent_thought": _chunk,
    "user_message_chunk": _user_message,
    "user_message": _user_message,
    "session_message": _session_message,
    "tool_call": _call,
    "tool_call_update": _call,
    "tool_call_content_chunk": _call_chunk,
    "terminal_update": _terminal,
    "terminal_output_chunk": _terminal,
    "state_update": Conversation.state_changed,
    "compaction_update": _compaction,
    "compaction_summary_chunk": _sign_of_life,
    "usage_update": _usage,
    "session_info_update": _info,
    "config_option_update": _config,
    "plan": _plan,
    "plan_update": _plan,
    "notice": _notice,
}
