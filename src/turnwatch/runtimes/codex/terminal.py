"""Keys for a Codex TUI that runs its thread itself, without the daemon."""

import re
import time
from collections.abc import Mapping

from msgspec.structs import replace

from turnwatch.channels.processes import ProcessId
from turnwatch.channels.tmux import Screen
from turnwatch.core.actions import Order
from turnwatch.core.events import Action
from turnwatch.core.session import Session
from turnwatch.runtimes.api import Control, Refused
from turnwatch.runtimes.codex.commands import commands_since, stop
from turnwatch.runtimes.codex.home import Home
from turnwatch.runtimes.codex.writers import writer_of
from turnwatch.runtimes.keys import Keyboard, LeftUnfinished, Reading

SEVERAL_THREADS = (
    "its terminal holds several threads, and keys would go to whichever is showing "
    "(one left with /new or /fork is let go after about a minute)"
)
_MARK = "›"  # begins the input box, a past prompt and a dialog's chosen line alike
_CHOICE = re.compile(r"› \d+\. ")
_REFUSAL = "tell Codex what to do differently"
_BUSY = re.compile(r"\S .*\(\d[\dhms ]* • esc to interrupt\)")
_SPINNER = re.compile("[\u2800-\u28ff]")
_FOOTER_LINES = 4


def read_screen(screen: Screen) -> Reading:
    lines = screen.lines
    while lines and not lines[-1]:
        lines.pop()
    top = max((number for number, line in enumerate(lines) if line.startswith(_MARK)), default=None)
    if top is None or "│" in lines[top]:  # a side chat has a second input box
        return Reading("unknown")
    # The input box has the cursor, and ends at an empty line or a rule above the footer.
    row = screen.cursor[1]
    end = next((number for number in range(row + 1, len(lines)) if not lines[number].strip("─")), None)
    if row < top or end is None or len(lines) - end > _FOOTER_LINES:
        approval = _CHOICE.match(lines[top]) and any(_REFUSAL in line for line in lines[top:])
        return Reading("dialog" if approval else "unknown")
    if any(line[:2].strip() for line in lines[top + 1 : end]):  # the mark is a past prompt's: `!` mode
        return Reading("unknown")
    draft = "\n".join(line[2:] for line in screen.solid_lines[top:end]).strip()
    has_placeholder = lines[top] != _MARK and screen.cursor == (2, top)
    # The status line gives way to a reply while that is being written, but the title keeps its spinner.
    busy = _SPINNER.match(screen.title) or any(map(_BUSY.match, lines[max(top - 12, 0) : top]))
    return Reading("busy" if busy else "idle", draft if draft or has_placeholder else None)


def key_controls(process: ProcessId, home: Home, thread: str) -> Mapping[Action, Control]:
    """Empty outside tmux."""

    def read(screen: Screen) -> Reading:
        writer = writer_of(process, home)
        if writer is None or thread not in writer.locks:
            raise Refused("the process no longer runs this session")
        if writer.threads != {thread}:
            raise Refused(SEVERAL_THREADS)
        return read_screen(screen)

    keyboard = Keyboard.of(process, read)
    if keyboard is None:
        return {}
    warning = "The commands that the turn started are stopped. An open approval is refused."
    escape = keyboard.cancel("Escape", in_dialog=True, warning=warning)

    def cancel(order: Order, session: Session) -> None:
        commands = commands_since(process, {thread}, session.turn_started)
        escape.send(order, session)
        deadline = time.monotonic() + order.patience
        while any(command.is_alive() for command in commands):
            # Only once the turn is over, or the model would see its command fail and carry on.
            if read_screen(keyboard.pane.capture()).state == "idle":
                stop(commands)
                return
            if time.monotonic() >= deadline:
                raise LeftUnfinished("Escape was pressed, but Codex stayed busy, so its commands still run")
            time.sleep(0.05)

    return {
        "cancel": replace(escape, send=cancel),
        "compact": keyboard.command("/compact"),
        "steer": keyboard.prompt(warning="It is typed as the next prompt, and only while Codex is idle."),
    }
