"""What Copilot waits for a person for: permissions, questions and plans."""

from typing import Any

from turnwatch.core import events as ev
from turnwatch.runtimes.call_details import argument_lines, as_text
from turnwatch.runtimes.copilot_cli.records import CallStart, PermissionAnswered, PermissionAsked
from turnwatch.runtimes.form_values import YES_NO

# For each kind of permission, the fields that name what it is for.
SUBJECTS = {
    "shell": ("fullCommandText",),
    "write": ("fileName",),
    "read": ("path",),
    "url": ("url",),
    "mcp": ("serverName", "toolName"),
    "custom-tool": ("toolName",),
    "hook": ("toolName",),
    "memory": ("fact",),
    "workflow": ("operation", "name"),
    "extension-management": ("operation", "extensionName"),
    "extension-permission-access": ("extensionName",),
    "extension-env-access": ("extensionName",),
}
# Fields that repeat the command or the diff, or only shape Copilot's dialog. Every other one is shown.
_UNSHOWN = {
    "kind", "toolCallId", "diff", "newFileContents", "fileEdits", "commands", "commandSegments",
    "shellType", "possiblePaths", "possibleUrls", "resolvedPaths", "resolvedWorkingDirectory",
    "hasWriteFileRedirection", "canOfferSessionApproval", "canPersistApproval", "approvalKey", "toolTitle",
}  # fmt: skip
PATH_ACCESS = "Access outside the allowed folders: "


def permission(session: str, time: float, asked: PermissionAsked, cwd: str) -> ev.RequestOpened:
    fields, dialog = asked.permission_request, asked.prompt_request or {}
    kind = as_text(fields.get("kind", "permission"))
    names = SUBJECTS.get(kind, ())
    subject = [as_text(fields[name]) for name in names if fields.get(name)]
    if kind == "mcp" and len(subject) == 2:  # the tool's name repeats the server's
        subject[1] = subject[1].removeprefix(f"{subject[0]}-")
    filled = {name: value for name, value in fields.items() if value not in (None, False, "", [], {})}
    lines = argument_lines(filled, _UNSHOWN.union(names))
    if dialog.get("kind") == "path" and isinstance(paths := dialog.get("paths"), list):
        lines.insert(0, PATH_ACCESS + ", ".join(map(as_text, paths)))
    change = fields.get("diff") or fields.get("newFileContents")
    if change:
        lines.append(as_text(change).strip("\n"))
    return ev.RequestOpened(
        session,
        time,
        asked.request_id,
        " ".join(subject if kind == "shell" else [kind, *subject]),
        call=as_text(fields.get("toolCallId") or ""),
        detail="\n".join(lines),
        cwd=as_text(fields.get("resolvedWorkingDirectory") or cwd),
        complete=bool(subject or not names) and bool(change or kind != "write"),
    )


def permission_answer(session: str, time: float, answered: PermissionAnswered) -> ev.RequestClosed:
    kind = answered.result.kind if answered.result else ""
    answer: ev.Answer = "approved" if kind.startswith("approved") else "denied" if "denied" in kind else ""
    return ev.RequestClosed(session, time, answered.request_id, answer)


def question(session: str, time: float, call: CallStart) -> ev.RequestOpened | None:
    """The request of a tool that asks a person. The file has no other record of it, and the call's end closes it."""
    name = call.tool_call_id
    match call.tool_name, call.arguments:
        case "exit_plan_mode", {"summary": str(text)}:
            # The plan itself, and its options, are known only to the extension.
            return ev.RequestOpened(session, time, name, text, "question", name, plan=True, complete=False)
        case "ask_user", {"question": str(text), **rest}:
            options = _texts(rest.get("choices"))
            asked = (ev.Question(text, options, free_text=rest.get("allow_freeform") is not False),)
            return ev.RequestOpened(session, time, name, text, "question", name, questions=asked)
        case "ask_user", {"message": str(text), "requestedSchema": {"properties": dict(form)}}:
            fields = tuple(_field(key, field) for key, field in form.items() if isinstance(field, dict))
            return ev.RequestOpened(session, time, name, text, "question", name, questions=fields)
    return None


def _field(key: str, field: dict[str, Any]) -> ev.Question:
    kind = field.get("type")
    choices = items if isinstance(items := field.get("items"), dict) else field
    options = _texts(
        choices.get("enumNames") or choices.get("enum") or choices.get("oneOf") or choices.get("anyOf")
    )
    text = ": ".join(as_text(part) for part in (field.get("title") or key, field.get("description")) if part)
    if kind == "boolean":
        return ev.Question(text, YES_NO, free_text=False, id=key)
    return ev.Question(text, options, multiple=kind == "array", id=key)


def _texts(choices: Any) -> tuple[str, ...]:
    if not isinstance(choices, list):
        return ()
    return tuple(as_text(c.get("title", c.get("const")) if isinstance(c, dict) else c) for c in choices)
