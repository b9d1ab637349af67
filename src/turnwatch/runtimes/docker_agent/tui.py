"""Reading the TUI's screen, to know that Esc would interrupt this session's turn and do nothing else."""

import re

from turnwatch.channels.tmux import Screen
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.keys import Reading

_TOP = re.compile(r"╭(─+)╮")
_QUESTION = re.compile(r"Interrupt Stop the current response\? (?i:(?=.*\byes\b)(?=.*\bno\b)).{1,30}")


def read(screen: Screen) -> Reading:
    lines = [line for line in screen.lines if line]
    # The rule above the input box ends in "Working…" during a turn, unless a notification covers that.
    rule = next((line for line in reversed(lines) if line.startswith(" ──")), None)
    if rule is None:
        return Reading("unknown")  # --lean, where Esc does not interrupt
    if count_dialogs(screen) > 0:
        raise Refused("a dialog is open in its terminal, where one stays even once answered: close it there")
    require_one_tab(screen)
    return Reading("idle" if rule.endswith("─") else "busy")


def count_dialogs(screen: Screen) -> int:
    """A notification has the same frame as a dialog, but a cross, and takes no keys."""
    return sum(line.count("╭──") - line.count("✕ │") for line in screen.lines)


def require_one_tab(screen: Screen) -> None:
    last = next((line for line in reversed(screen.lines) if line), "")
    if "+ new tab" not in last:  # the button shows only while there is one
        raise Refused("it has several tabs, and Esc would reach whichever is in front: press it there")


def asks_to_interrupt(screen: Screen) -> bool:
    """Whether the only frame on screen holds that question and nothing else: a tool's dialog may quote it."""
    text = "\n".join(screen.lines)
    top = _TOP.search(text)
    if top is None or text.count("╭") != 1 or text.count("╰") != 1:
        return False
    row = re.compile(f"│(.{{{len(top[1])}}})│")
    rows = [row.search(line) for line in text[top.end() : text.index("╰")].split("\n")[1:-1]]
    words = re.sub("[─✕]", " ", " ".join(found[1] for found in rows if found)).split()
    return all(rows) and bool(_QUESTION.fullmatch(" ".join(words)))
