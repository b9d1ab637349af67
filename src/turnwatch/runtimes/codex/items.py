"""Items: the messages and tool calls of a turn, which all three formats have, each in its own spelling."""

import re
import shlex
from typing import Any

import msgspec

from turnwatch.core.events import CallEnded, CallOutcome, CallStarted
from turnwatch.runtimes.codex.errors import squash
from turnwatch.runtimes.decoding import call_text

SHELL_TOOL = "exec_command"
_TOOLS = {
    "commandexecution": SHELL_TOOL,
    "filechange": "apply_patch",
    "websearch": "web_search",
    "imageview": "view_image",
    "imagegeneration": "image_generation",
    "mcptoolcall": "",  # these name their tool
    "dynamictoolcall": "",
    "collabagenttoolcall": "",
    "collabtoolcall": "",
}
KNOWN_KINDS = frozenset((*_TOOLS, "usermessage", "agentmessage"))
_OUTCOMES: dict[str | None, CallOutcome] = {
    "failed": "failed",
    "declined": "denied",
    "interrupted": "cancelled",
}
_KILLED = (-1, 137)  # which of the two Codex reports for a command that it kills is a race
_SHELL_WRAPPER = re.compile(r"\S*sh -l?c ")


class Item(msgspec.Struct):
    type: str = ""
    id: str = ""
    status: str | None = None
    text: str | None = None
    content: Any = None
    message: str | None = None
    command: str | list[str] | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: Any = None
    server: str | None = None
    tool: str | None = None
    arguments: Any = None
    prompt: str | None = None
    query: str | None = None
    path: str | None = None
    result: Any = None
    error: Any = None
    stdout: str | None = None
    stderr: str | None = None

    @property
    def kind(self) -> str:
        return squash(self.type)

    @property
    def is_call(self) -> bool:
        return self.kind in _TOOLS

    @property
    def words(self) -> str:
        return self.text or text_of(self.content)

    @property
    def summary(self) -> str:
        if self.command:
            return plain_command(self.command)
        if isinstance(self.changes, dict):
            return ", ".join(sorted(self.changes))
        if isinstance(self.changes, list):
            return ", ".join(str(change.get("path")) for change in self.changes if isinstance(change, dict))
        return self.prompt or self.query or self.path or call_text(self.arguments)[0]

    def started(self, thread: str, time: float, call: str) -> CallStarted:
        tool = _TOOLS[self.kind] or ".".join(filter(None, (self.server, self.tool)))
        arguments = call_text(self.arguments or self.changes)[1] or self.summary
        return CallStarted(thread, time, call, tool, self.summary, arguments)

    def ended(self, thread: str, time: float, call: str, after_its_turn: bool = False) -> CallEnded:
        outcome = "failed" if self.exit_code else _OUTCOMES.get(self.status, "ok")
        if self.status == "declined":
            return CallEnded(thread, time, call, "denied", code="tool.approval_denied")
        if self.exit_code in _KILLED and after_its_turn:
            outcome = "cancelled"  # Codex stopped it, as it was asked to or because it quit
        problem = self.error.get("message") if isinstance(self.error, dict) else self.error
        result = self.result.get("content") if isinstance(self.result, dict) else None
        output = self.aggregated_output or self.stderr or self.stdout or text_of(problem or result)
        if outcome == "failed" and self.exit_code and not output:
            output = f"{self.summary}: exit status {self.exit_code}"
        return CallEnded(thread, time, call, outcome, output)


def text_of(content: Any) -> str:
    """The text of a string or a list of parts, without their images."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else ()
    return "\n".join(
        part["text"] for part in parts if isinstance(part, dict) and type(part.get("text")) is str
    )


def plain_command(command: str | list[str]) -> str:
    """`ls` from `/bin/bash -c ls`."""
    if isinstance(command, str):
        if not _SHELL_WRAPPER.match(command) or len(command) > 10_000:
            return command
        try:
            command = shlex.split(command)
        except ValueError:
            return str(command)
    return command[2] if len(command) == 3 and command[1] in ("-c", "-lc") else shlex.join(command)
