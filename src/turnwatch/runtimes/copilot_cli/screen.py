"""Reading Copilot's terminal: its state, its input box and its permission dialogs."""

import re
from typing import NamedTuple

from turnwatch.channels.terminal import Screen
from turnwatch.core.events import RequestOpened
from turnwatch.core.secrets import MASK
from turnwatch.runtimes.copilot_cli.requests import PATH_ACCESS, SUBJECTS
from turnwatch.runtimes.keys import Reading

# The input box lies between two rules, or where the terminal tells its colours, between two rows of half blocks.
_BOX_EDGE = re.compile(r"─{20,}|╻?▄{20,}|╹?▀{20,}")
_IDLE_SIDEBAR = re.compile(" {10,}│")  # with the keys, it lists them in its last line
_BOX_SIDE = "❯┃"
_FOOTER_LINES = 6  # it wraps, and a status line of the user's own may add to it
_INTERRUPTIBLE = re.compile(r"\besc (esc|again|to cancel|cancel|interrupt)\b")
_AT_REST = re.compile(r"\b(Interactive|Plan|Autopilot) ·|/ commands|\? help|← use sidebar")
_COMPACTING = re.compile(r"\S Compacting conversation history")
_OPTION = re.compile(r"(❯ )?(\d)\. (.*)")
BACKGROUND = "Waiting for background"  # in the footer, once the turn is over
STOP_AGENTS = "stop agents"  # what Escape then does, if sub-agents work
_MESSAGE_HINT = "(Esc to stop)"
_COMMAND_HINT = " [focus instructions]"  # drawn after `/compact`, like typed text


class InputBox(NamedTuple):
    above: list[str]
    draft: str
    footer: str


class Option(NamedTuple):
    key: str
    label: str
    is_selected: bool

    @property
    def takes_message(self) -> bool:
        return self.label.endswith(_MESSAGE_HINT)

    @property
    def message(self) -> str:
        return self.label.removesuffix(_MESSAGE_HINT)


class Dialog(NamedTuple):
    """A framed dialog with numbered options, at the foot of the screen."""

    text: str  # above the options
    boxes: list[str]  # in frames of their own, such as the command
    options: list[Option]
    is_cut: bool  # its top is off the screen

    def is_for(self, request: RequestOpened) -> bool:
        if request.detail.startswith(PATH_ACCESS):
            paths = request.detail.partition("\n")[0].removeprefix(PATH_ACCESS)
            return bool(self.boxes) and _is_same(paths.replace(",", ""), self.boxes[0].replace(",", ""))
        if "run this command?" in self.text:
            if self.is_cut and self.boxes:
                return unspaced(request.text).endswith(unspaced(self.boxes[0]) or "\n")
            return bool(self.boxes) and _is_same(request.text, self.boxes[0])
        kind, *subject = request.text.split() or [""]
        if kind == "write":
            return unspaced(self.text).endswith(f"{''.join(subject)}?")
        is_named = kind in SUBJECTS and kind != "shell" and bool(subject)  # a command's first word is no kind
        text, labels = unspaced(self.text), unspaced("".join(option.label for option in self.options))
        return is_named and all(word in text or f'"{word}"' in labels for word in subject)


def unspaced(text: str) -> str:
    return "".join(text.split())


def _is_same(recorded: str, shown: str) -> bool:
    """But for white space, and for secrets, which are masked in the record."""
    pattern = ".+".join(map(re.escape, unspaced(recorded).split(MASK.decode())))
    return re.fullmatch(pattern, unspaced(shown)) is not None


def _lines(screen: Screen) -> list[str]:
    """Without the blank foot, and without a sidebar that does not have the keys."""
    lines = screen.lines
    while lines and not lines[-1]:
        lines.pop()
    if lines and _IDLE_SIDEBAR.match(lines[-1]):
        return [line.partition("│")[2] for line in lines]
    return lines


def input_box(screen: Screen) -> InputBox | None:
    lines = _lines(screen)
    edges = [number for number, line in enumerate(lines) if _BOX_EDGE.fullmatch(line.strip())]
    if len(edges) < 2 or not 0 < len(lines) - 1 - edges[-1] <= _FOOTER_LINES:
        return None
    top, bottom = edges[-2:]
    inside = [line.strip() for line in lines[top + 1 : bottom]]
    if not inside or not inside[0].startswith(tuple(_BOX_SIDE)):
        return None
    draft = "\n".join([inside[0][1:], *(line.removeprefix("┃") for line in inside[1:])]).strip()
    if draft == f"/compact{_COMMAND_HINT}":
        draft = "/compact"
    return InputBox(lines[:top], draft, " ".join(" ".join(lines[bottom + 1 :]).split()))


def dialog(screen: Screen) -> Dialog | None:
    lines = _lines(screen)
    if not lines or not lines[-1].startswith("╰"):
        return None
    top = len(lines) - 1
    while top and lines[top - 1].startswith("│"):
        top -= 1
    inside = [line.removeprefix("│").removesuffix("│").strip() for line in lines[top:-1]]
    # A command's own lines begin with its frame, so none can pass for an option.
    firsts = [
        number for number, line in enumerate(inside) if (found := _OPTION.match(line)) and found[2] == "1"
    ]
    if not firsts:
        return None
    options: list[Option] = []
    for line in inside[firsts[-1] :]:
        if found := _OPTION.match(line):
            options.append(Option(found[2], found[3], bool(found[1])))
        elif not line:
            break
        else:
            options[-1] = options[-1]._replace(label=f"{options[-1].label} {line}")
    above = inside[: firsts[-1]]
    boxes = re.findall(r"(?:^│.*│\n)+", "\n".join(above) + "\n", re.MULTILINE)
    unframed = [re.sub(r"^│|│$", "", box, flags=re.MULTILINE) for box in boxes]
    text = "\n".join(line.strip("│") for line in above)
    return Dialog(text, unframed, options, is_cut=bool(above) and above[0].startswith("│"))


def read_screen(screen: Screen) -> Reading:
    if dialog(screen) or _is_question(screen):
        return Reading("dialog")
    box = input_box(screen)
    if box is None:
        return Reading("unknown")
    if BACKGROUND in box.footer and "interrupt" in box.footer:  # for commands alone
        return Reading("idle", box.draft)
    if _INTERRUPTIBLE.search(box.footer) or any(map(_COMPACTING.match, box.above[-3:])):
        return Reading("busy", box.draft)
    return Reading("idle" if _AT_REST.search(box.footer) else "unknown", box.draft)


def _is_question(screen: Screen) -> bool:
    """A form of `ask_user`, which has rules above and below it and no frame."""
    lines = _lines(screen)
    return len(lines) > 2 and bool(_BOX_EDGE.fullmatch(lines[-1])) and "esc cancel" in " ".join(lines[-3:])
