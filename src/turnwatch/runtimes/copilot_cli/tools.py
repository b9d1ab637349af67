"""Copilot's tool calls: how long each may take, and how it ended."""

import re
from typing import Any

from turnwatch.core import events as ev
from turnwatch.runtimes.copilot_cli.records import CallEnd, CallStart, Output
from turnwatch.runtimes.decoding import call_text, task_counts

_SHELL = re.compile(r"(read_|write_)?(bash|powershell)")
_WAITS = {"initial_wait": _SHELL, "delay": _SHELL, "timeout": re.compile("read_agent")}  # all in seconds
# The last line of a command's output. Its shell's number differs on every run.
_EXIT = re.compile(r"\n?<(?:shellId: \S+ completed|exited) with exit code (-?\d{1,9})>\s*$")
_STILL_RUNNING = re.compile(r"<command [^<>]*(?:still running|background)[^<>]*>\s*$|^Agent is still running")
_TAIL = 1000  # characters in which those are looked for
_CHECKBOX = re.compile(r"^\s*(?:[-*]|\d+\.) \[([ xX])\]", re.MULTILINE)
_FAILURES = (
    ("tool.not_found", re.compile(r"Tool '.*' does not exist")),
    (
        "tool.invalid_args",
        re.compile(r'(Multiple validation errors[^"]*)?"[\w.-]+": (Required|Expected|Invalid)'),
    ),
)


def started(session: str, time: float, call: CallStart) -> ev.CallStarted:
    given = call.arguments if isinstance(call.arguments, dict) else {}
    summary, arguments = call_text(call.arguments)
    waits = (
        given[name] for name, tools in _WAITS.items() if name in given and tools.fullmatch(call.tool_name)
    )
    wait = next((wait for wait in waits if isinstance(wait, int | float) and 0 < wait < 1e9), None)
    return ev.CallStarted(session, time, call.tool_call_id, call.tool_name, summary, arguments, timeout=wait)


def ended(session: str, time: float, tool: str, call: CallEnd) -> ev.CallEnded:
    """`tool` is empty if the call's start was not seen."""
    output = (call.result.content if call.result else None) or ""
    if not call.success:
        error = call.error if isinstance(call.error, Output) else Output(message=call.error)
        outcome, code = _failure(error)
        return ev.CallEnded(session, time, call.tool_call_id, outcome, error.message or output, code)
    status = call.shell_execution.exit_code if call.shell_execution else None
    tail = max(len(output) - _TAIL, 0)
    if (not tool or _SHELL.fullmatch(tool)) and (found := _EXIT.search(output, tail)):
        output, status = output[: found.start()], int(found[1]) if status is None else status
    if status:  # Copilot calls this a success
        return ev.CallEnded(
            session, time, call.tool_call_id, "failed", f"{output}\nExit code {status}".lstrip()
        )
    running = status is None and bool(_STILL_RUNNING.match(output) or _STILL_RUNNING.search(output, tail))
    return ev.CallEnded(session, time, call.tool_call_id, "ok", output, running=running)


def _failure(error: Output) -> tuple[ev.CallOutcome, str]:
    message = error.message or ""
    if error.code == "rejected" or message.startswith(("The user rejected", "Plan not approved")):
        return "denied", "tool.approval_denied"
    if error.code == "denied":
        return "denied", "tool.denied"
    if error.code == "timeout":
        return "failed", "tool.timeout"
    if error.code in ("cancelled", "aborted", "interrupted") or message.startswith(
        "Operation aborted by user"
    ):
        return "cancelled", ""
    return "failed", next((code for code, words in _FAILURES if words.match(message)), "")


def listed_tasks(tool: str, arguments: Any) -> tuple[int, int] | None:
    """From `update_todo`, which takes the whole list. Newer versions keep it in a database."""
    todos = arguments.get("todos") if tool == "update_todo" and isinstance(arguments, dict) else None
    if not isinstance(todos, str):
        return task_counts(todos)
    marks = _CHECKBOX.findall(todos)
    return len(marks) - marks.count(" "), len(marks)
