"""Reading the TUI's screen, to know that Esc would interrupt this session's turn and do nothing else."""

from turnwatch.channels.tmux import Screen
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.keys import Reading


def read(screen: Screen) -> Reading:
    lines = [line for line in screen.lines if line]
    # The rule above the input box ends in "Working…" during a turn, unless a notification covers that.
    rule = next((line for line in reversed(lines) if line.startswith(" ──")), None)
    if rule is None:
        return Reading("unknown")  # --lean, where Esc does not interrupt
    # A notification has the same frame as a dialog, but a cross, and takes no keys.
    if sum(line.count("╭──") - line.count("✕ │") for line in lines) > 0:
        raise Refused("a dialog is open in its terminal, where one stays even once answered: close it there")
    if "+ new tab" not in lines[-1]:  # the button shows only while there is one
        raise Refused("it has several tabs, and Esc would reach whichever is in front: press it there")
    return Reading("idle" if rule.endswith("─") else "busy")
