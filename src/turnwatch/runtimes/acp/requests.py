"""What an agent asks a person: leave for a call, or a question."""

import shlex

import msgspec

from turnwatch.core import events as ev
from turnwatch.runtimes.acp.agents import Dialect
from turnwatch.runtimes.acp.calls import Call, printed_in
from turnwatch.runtimes.acp.wire import Json, object_at, objects_at, text_at
from turnwatch.runtimes.call_details import argument_lines, as_text, working_folder


class Request(msgspec.Struct, omit_defaults=True):
    """A request that is open."""

    name: str  # as the operator sees it: ids on the wire start from 0 in every process
    session: str  # on which it is shown
    call: str = ""
    options: dict[str, str] | None = None  # the kind of each, by its id; None for a question
    ordered: ev.Answer = ""  # by the operator

    def answer_in(self, result: object) -> ev.Answer:
        kind = (self.options or {}).get(text_at(result, "outcome", "optionId"), "")
        if kind.startswith("allow"):
            return "approved"
        return "denied" if kind.startswith("reject") else self.ordered

    def is_taken_by(self, update: Json) -> bool:
        """Whether an update of its call shows that the agent has the operator's answer."""
        status = text_at(update, "status")
        if self.ordered == "denied":  # OpenCode calls it `in_progress` even then
            return status in ("failed", "cancelled")
        has_output = not status and bool(update.get("content") or printed_in(update))
        return has_output or status in ("in_progress", "completed", "failed")


def options_of(params: Json) -> dict[str, str]:
    options = objects_at(params, "options")
    return {name: text_at(option, "kind") for option in options if (name := text_at(option, "optionId"))}


def subject_of(params: Json) -> Json:
    """What leave is asked for, as an update of its call."""
    subject = object_at(params, "subject")
    if subject.get("type") == "command":
        given = {key: subject.get(key) for key in ("command", "cwd")}
        return {"toolCallId": subject.get("toolCallId"), "kind": "execute", "rawInput": given}
    return object_at(params, "toolCall") or object_at(subject, "toolCall") or {"rawInput": subject or None}


def as_asked(known: Call, subject: Json) -> Call:
    """A copy of the call, with all that its request tells."""
    call = msgspec.structs.replace(
        known, cut=known.cut and not (subject.get("rawInput") or subject.get("content"))
    )
    call.merge(subject)
    if _command(call) and _command(call) == _command(known):  # a request may leave out where it runs
        call.input = known.input | call.input
    return call


def approval(
    session: str, name: str, params: Json, call: Call, cwd: str, dialect: Dialect
) -> ev.RequestOpened:
    given, command = object_at(call.input), _command(call)
    if not command and call.kind == "execute" and dialect.titles_commands:
        command = call.title
    text = command or call.title or text_at(params, "title") or call.tool
    # An agent may choose a folder in ways of its own, so the session's is never assumed.
    folder = working_folder(cwd, given["cwd"]) if command and given.get("cwd") else ""
    shown = ("command", "cwd" if folder else "") if command else ("diff",) * bool(call.changes)
    arguments = argument_lines(given, shown) if given or not call.input else [as_text(call.input)]
    paths = (text_at(place, "path") for place in objects_at(subject_of(params), "locations"))
    parts = [text_at(params, "title"), text_at(params, "description"), call.content, *arguments]
    parts += [path for path in paths if not command and not any(path in p for p in (*parts, call.changes))]
    detail = "\n".join(part for part in (*parts, call.changes) if part and part != text)
    complete = bool(command or call.input or call.changes) and not call.cut
    return ev.RequestOpened(
        session, 0, name, text, call=call.id, detail=detail, cwd=folder, complete=complete
    )


def question(session: str, name: str, params: Json) -> ev.RequestOpened:
    fields = object_at(params, "requestedSchema", "properties")
    asked = (text_at(about, "description") or text_at(about, "title") or key for key, about in fields.items())
    detail = "\n".join(asked) or text_at(params, "url")
    call = text_at(params, "toolCallId")
    return ev.RequestOpened(session, 0, name, text_at(params, "message"), "question", call, detail=detail)


def _command(call: Call) -> str:
    command = object_at(call.input).get("command") if call.kind == "execute" else None
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        return shlex.join(command)
    return text_at(command)
