"""Tool calls. Their fields come in any order, and each update replaces only those that it has."""

import binascii
import re
from typing import Any

import msgspec

from turnwatch.core import events as ev
from turnwatch.core.previews import both_ends
from turnwatch.runtimes.acp.agents import Dialect
from turnwatch.runtimes.acp.wire import Json, count_at, objects_at, text_at, value_at, words_of
from turnwatch.runtimes.call_details import as_text, overwrite_diff, replacement_diff
from turnwatch.runtimes.decoding import call_text

MOST_KEPT = 32_000  # characters of one text, while its call or reply is open
ENDS = ("completed", "failed", "cancelled")
STOPPED = re.compile("cancel|abort|interrupt", re.IGNORECASE)
_BY_RULE = re.compile("denied by policy|rule which prevents you")


class Call(msgspec.Struct, omit_defaults=True):
    """What is known of a call that has not ended."""

    id: str
    tool: str = ""
    title: str = ""
    kind: str = ""
    input: Any = None
    content: str = ""  # its description at first, and then its output
    changes: str = ""  # as diffs
    cut: bool = False  # its input or its changes were too long to keep
    terminal: str = ""
    printed: str = ""  # by its terminal
    exit_code: int | None = None
    denied: bool = False
    # Set if it is a sub-agent's, sent among its parent's: the call that waits for that sub-agent, or else its id.
    owner: str = ""

    def merge(self, update: Json) -> None:
        """Afterwards it holds whole texts, until `trim`."""
        self.title, self.kind = text_at(update, "title") or self.title, text_at(update, "kind") or self.kind
        if (given := update.get("rawInput")) is not None:
            self.input = given
        items = objects_at(update, "content")
        if isinstance(update.get("content"), list):
            self.content = words_of([block for item in items for block in objects_at(item, "content")])
        self.changes = "\n".join(_diff(item) for item in items if item.get("type") == "diff") or self.changes
        self.terminal = next(filter(None, (text_at(item, "terminalId") for item in items)), self.terminal)
        self.printed += printed_in(update)
        if (code := _exit_code(update)) is not None:
            self.exit_code = code

    def merge_terminal(self, update: Json) -> None:
        """An update of version 2, in base64, or the client's answer about a terminal of its own, in text."""
        if "data" in update:
            self.printed += _from_base64(text_at(update, "data"))
        elif update.get("output") is not None:
            self.printed = text_at(update, "output") or _from_base64(text_at(update, "output", "data"))
        if (code := count_at(update.get("exitStatus", update), "exitCode")) is not None:
            self.exit_code = code

    def trim(self) -> None:
        self.content = both_ends(self.content, MOST_KEPT)
        if len(self.printed) > MOST_KEPT:  # to half, so that not every piece of a flood costs a cut
            self.printed = both_ends(self.printed, MOST_KEPT // 2)
        if max(len(self.title), len(self.changes), len(as_text(self.input))) > MOST_KEPT:
            self.title, self.input, self.changes, self.cut = both_ends(self.title, MOST_KEPT), None, "", True

    def name_tool(self, first: Json, dialect: Dialect) -> None:
        told = {"kind": "", "title": self.title, "id": self.id.rpartition("__")[0]}[dialect.tool_name]
        self.tool = text_at(first, "name") or told or self.kind or "tool"

    def started(self, session: str, reused: bool = False) -> ev.CallStarted:
        summary, arguments = call_text(self.input or None)
        if summary == arguments and self.title != self.tool:  # no argument stands out
            summary = self.title or summary
        # Loops are told by equal arguments, and only a command's title stands for all of them.
        arguments = arguments or self.changes or (self.title if self.kind == "execute" else "")
        return ev.CallStarted(session, 0, self.id, self.tool, summary, arguments, reused=reused)

    def ended(self, session: str, update: Json, cancelling: bool) -> ev.CallEnded:
        status, raw = update.get("status"), update.get("rawOutput")
        output = self.printed or text_at(raw) or self.content or _output_in(raw)
        failed = status == "failed" or bool(self.exit_code)
        if self.denied and status != "completed":
            return ev.CallEnded(session, 0, self.id, "denied", output, "tool.approval_denied")
        # Some agents report a command that they killed as completed.
        if status == "cancelled" or (cancelling and (failed or STOPPED.search(output[-300:]))):
            return ev.CallEnded(session, 0, self.id, "cancelled", output)
        if status == "failed" and self.exit_code is None and _BY_RULE.search(output[:300]):
            return ev.CallEnded(session, 0, self.id, "denied", output)
        return ev.CallEnded(session, 0, self.id, "failed" if failed else "ok", output)


def printed_in(update: Json) -> str:
    meta = update.get("_meta")
    return text_at(meta, "terminal_output_delta", "data") or text_at(meta, "terminal_output", "data")


def is_compaction(update: Json) -> bool:
    """Claude and Codex show one as a call to a client that has not asked for `compaction_update`."""
    return (update.get("kind"), update.get("title")) == ("think", "Compact conversation")


def _exit_code(update: Json) -> int | None:
    raw = update.get("rawOutput")
    codes = (
        count_at(update, "_meta", "terminal_exit", "exit_code"),
        count_at(raw, "metadata", "exit"),
        *(count_at(part, "exitCode") for part in objects_at(raw, "contents")),
    )
    return next((code for code in codes if code is not None), None)


def _output_in(raw: object) -> str:
    return text_at(raw, "message") or text_at(raw, "error") or (as_text(raw) if raw else "")


def _from_base64(data: str) -> str:
    try:
        return binascii.a2b_base64(data).decode(errors="replace")
    except ValueError:
        return data


def _diff(item: Json) -> str:
    if path := text_at(item, "path"):
        new = text_at(item, "newText")
        if value_at(item, "oldText") is None:
            return overwrite_diff(path, new)
        return replacement_diff(path, [(text_at(item, "oldText"), new)])
    # Version 2 lists the files, and may add a patch.
    files = (
        " ".join(filter(None, (text_at(change, key) for key in ("operation", "oldPath", "path"))))
        for change in objects_at(item, "changes")
    )
    return "\n".join(filter(None, (*files, text_at(item, "patch", "text"))))
