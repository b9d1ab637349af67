"""Reading the TUI's screen, to know that Esc would interrupt this session's turn and do nothing else."""

import re

from turnwatch.channels.tmux import Screen
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.keys import Reading

_WORKING = re.compile(r"^ ─+ \S (Working….*\(Esc to interrupt\)|Pausing….*)$")
_RULE = re.compile(r"^ ─{10,}")


def read(screen: Screen) -> Reading:
    lines = [line for line in screen.lines if line]
    rule = next((index for index in reversed(range(len(lines))) if _RULE.match(lines[index])), None)
    if rule is None:
        return Reading("unknown")  # --lean, where Esc does not interrupt
    if any(_is_dialog(line, below) for line, below in zip(lines, lines[1:], strict=False)):  # noqa: RUF007
        return Reading("dialog")
    # The button is there only while there is one tab.
    if "+ new tab" not in lines[-1]:
        raise Refused("it has several tabs, and Esc would reach whichever is in front: press it there")
    return Reading(
        "busy" if _WORKING.match(lines[rule]) else "idle" if lines[rule].endswith("─") else "unknown"
    )


def _is_dialog(line: str, below: str) -> bool:
    """A notification has the same frame, but takes no keys."""
    return "╭──" in line and "✕ │" not in below
