"""Reading Claude Code's terminal screen, for the guard on keys."""

import re
from pathlib import PurePath

from turnwatch.channels.tmux import Screen
from turnwatch.core.previews import PREVIEW
from turnwatch.core.view import OpenCall
from turnwatch.runtimes.claude_code.registry import Entry
from turnwatch.runtimes.keys import Reading

# It draws its own cursor, which makes the first letter of a faint placeholder solid.
_CURSOR_ON_PLACEHOLDER = re.compile(r"\x1b\[7m(?:\x1b\[[0-9;]*m)*[^\x1b](?=\x1b\[0;2m)")
# This view has an input box too, whose text would start a new session.
_LIST_OF_AGENTS = re.compile(r"describe a task for a new session|enter to (return|open)|ctrl\+x to")
_FILE_TOOLS = ("Read", "Write", "Edit")


def read_screen(screen: Screen, entry: Entry) -> Reading:
    if entry.status == "waiting":
        return Reading("dialog" if entry.waiting_for in ("permission prompt", "input needed") else "unknown")
    lines = Screen(_CURSOR_ON_PLACEHOLDER.sub(" ", screen.styled)).solid_lines
    rules = _rules(screen.lines)
    box = lines[rules[-2] + 1 : rules[-1]] if len(rules) > 1 else []
    # A dialog is drawn a moment before the registry tells of it, and `!` marks shell mode.
    if not box or not re.match(r"[❯!](\xa0|$)", box[0]) or entry.status not in ("idle", "shell", "busy"):
        return Reading("unknown")
    if _LIST_OF_AGENTS.search("\n".join(screen.lines[rules[-2] :])):
        return Reading("unknown")
    return Reading("busy" if entry.status == "busy" else "idle", "\n".join(box).removeprefix("❯").strip())


def asks_about(screen: Screen, call: OpenCall) -> bool:
    """Whether the open dialog names this call, and `1` would be a plain yes to it."""
    lines = screen.lines
    dialog = lines[rules[-1] :] if (rules := _rules(lines)) else []
    if "❯ 1. Yes" not in map(str.strip, dialog) or not (subject := _bare(call.summary)):
        return False
    if call.tool == "Bash":  # the whole command, since `make` must not pass for `make deploy`
        commands = map(_bare, re.split(r"╌+", "\n".join(dialog))[1:-1])
        return any(c.startswith(subject) if len(call.summary) >= PREVIEW else c == subject for c in commands)
    if call.tool in _FILE_TOOLS:
        name = re.escape(PurePath(call.summary).name)
        return any(re.search(rf"[ /(]{name}[?)]?$", line) for line in dialog)
    return subject in _bare("".join(dialog))


def _bare(text: str) -> str:
    """A dialog wraps and frames its text."""
    return "".join(text.replace("│", "").split())


def _rules(lines: list[str]) -> list[int]:
    return [row for row, line in enumerate(lines) if line.startswith("──")]
