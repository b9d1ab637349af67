"""From a process to the tmux pane that it runs in: reading that pane, typing into it and jumping to it."""

import functools
import os
import re
import shlex
import stat
from typing import NamedTuple

import msgspec

from turnwatch.channels.processes import ProcessId, identify, is_own

ANSWER_WITHIN = 5.0
_FACTS = "pane_tty pane_dead pane_in_mode pane_synchronized pane_input_off cursor_x cursor_y pane_title"
_STYLE = re.compile(r"\x1b\[([0-9;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x0e\x0f]")


class TmuxError(Exception):
    """Nothing was sent. The message says why, in words for the operator."""


class Screen(NamedTuple):
    styled: str  # with its colours, as escape sequences
    cursor: tuple[int, int] = (0, 0)  # column and row, from 0
    title: str = ""

    @property
    def lines(self) -> list[str]:
        return [line.rstrip() for line in _STYLE.sub("", self.styled).split("\n")]

    @property
    def solid_lines(self) -> list[str]:
        """The lines with faint text blanked, which tells an input box's placeholder from a draft."""
        parts, faint = [], False
        for index, part in enumerate(_STYLE.split(self.styled)):
            if index % 2 == 0:
                parts.append(re.sub(r".", " ", part) if faint else part)
            elif part is not None:
                faint = _is_faint(part, faint)
        return [line.rstrip() for line in "".join(parts).split("\n")]


def _is_faint(parameters: str, faint: bool) -> bool:
    codes = iter(parameters.split(";"))
    for code in codes:
        if code in ("38", "48", "58"):  # a colour, whose numbers are no codes
            for _ in range(3 if next(codes, "") == "2" else 1):
                next(codes, "")
        elif code in ("", "0", "2", "22"):
            faint = code == "2"
    return faint


class Pane(msgspec.Struct, frozen=True):
    """Where a process says that it runs. Every method first checks that this is still true."""

    process: ProcessId
    socket: str
    id: str

    def capture(self) -> Screen:
        """What the pane shows. Raises `TmuxError` unless keys would reach the process, and it alone."""
        facts, styled = self._look("capture-pane", "-p", "-e", "-t", self.id)
        if facts["pane_in_mode"] != "0":
            raise TmuxError(f"pane {self.id} is in copy mode or a menu: leave that first")
        if facts["pane_synchronized"] == "1":
            raise TmuxError(f"keys for pane {self.id} would reach other panes: turn synchronize-panes off")
        if facts["pane_input_off"] == "1":
            raise TmuxError(f"input to pane {self.id} is turned off")
        if not _has_keyboard(self.process.pid):
            raise TmuxError(f"process {self.process.pid} is suspended or in the background of its pane")
        return Screen(styled, (int(facts["cursor_x"]), int(facts["cursor_y"])), facts["pane_title"])

    def press(self, key: str) -> None:
        """Press a key, by its tmux name: `Escape`, `Enter`, `C-c`, `y`."""
        self.capture()
        self._run("send-keys", "-t", self.id, "--", key)

    def paste(self, text: str) -> None:
        """Paste one line. A dialog that opens meanwhile does not take a paste's letters for its shortcuts."""
        if not text.isprintable():
            raise TmuxError("only one line of printable text can be typed")
        self.capture()
        buffer = f"turnwatch-{os.urandom(8).hex()}"
        load = ("load-buffer", "-b", buffer, "-")
        self._run(*load, ";", "paste-buffer", "-p", "-d", "-b", buffer, "-t", self.id, stdin=text)

    def jump(self) -> None:
        """Show the pane in the tmux client that turnwatch itself runs in."""
        self._look()
        own_socket = _socket_in(os.environ.get("TMUX", ""))
        if not own_socket or os.path.realpath(own_socket) != os.path.realpath(self.socket):
            where = "in another tmux server" if own_socket else "outside tmux"
            attach = shlex.join(["tmux", "-S", self.socket, "attach", "-t", self.id])
            raise TmuxError(f"turnwatch runs {where}. To get there: {attach}")
        self._run("switch-client", "-t", self.id)

    def _look(self, *then: str) -> tuple[dict[str, str], str]:
        """The pane's facts and the output of one more command, of the same moment."""
        names = _FACTS.split()
        wanted = "\t".join(f"#{{{name}}}" for name in names)
        output = self._run("display-message", "-p", "-t", self.id, wanted, *((";", *then) if then else ()))
        first, _, rest = output.partition("\n")
        facts = dict(zip(names, first.split("\t", len(names) - 1), strict=False))
        if not self.process.is_alive():
            raise TmuxError(f"process {self.process.pid} is gone")
        # Variables are inherited, so a program started from a pane names that pane wherever it runs.
        if facts.get("pane_dead") != "0" or facts["pane_tty"] != _terminal_of(self.process.pid):
            raise TmuxError(f"process {self.process.pid} does not read from tmux pane {self.id}")
        return facts, rest

    def _run(self, *arguments: str, stdin: str = "") -> str:
        import subprocess

        try:
            found = os.stat(self.socket)
            if not stat.S_ISSOCK(found.st_mode) or found.st_uid != os.getuid():
                raise TmuxError(f"{self.socket} is not a tmux socket of yours")
            command = ["tmux", "-u", "-S", self.socket, *arguments]
            done = subprocess.run(command, input=stdin.encode(), capture_output=True, timeout=ANSWER_WITHIN)
        except OSError as error:
            raise TmuxError(f"tmux cannot be reached: {error}") from error
        except subprocess.TimeoutExpired as error:
            # Not a TmuxError: the server may yet carry the command out.
            raise TimeoutError(f"tmux did not answer within {ANSWER_WITHIN:.0f} seconds") from error
        if done.returncode:
            raise TmuxError(f"tmux: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")


@functools.lru_cache(maxsize=1024)
def pane_of(process: ProcessId) -> Pane | None:
    """The pane that one of the user's processes names. Cheap enough for every probe: tmux is not asked."""
    import psutil

    try:
        found = psutil.Process(process.pid)
        variables = found.environ() if is_own(found) else {}
    except psutil.Error:
        return None
    socket, pane = _socket_in(variables.get("TMUX", "")), variables.get("TMUX_PANE", "")
    return Pane(process, socket, pane) if socket and re.fullmatch(r"%\d+", pane) else None


def jump_to(pid: int) -> None:
    """Switch the operator's tmux client to this process's pane, or raise `TmuxError`."""
    process = identify(pid)
    if process is None:
        raise TmuxError(f"process {pid} is gone")
    pane = pane_of(process)
    if pane is None:
        raise TmuxError(f"process {pid} does not run in tmux")
    try:
        pane.jump()
    except TimeoutError as error:
        raise TmuxError(str(error)) from error


def _socket_in(variable: str) -> str:
    """$TMUX is `socket,pid,session`, and the socket's path may hold commas."""
    return variable.rsplit(",", 2)[0]


def _terminal_of(pid: int) -> str | None:
    """The process's stdin. Without /proc, its controlling terminal is the nearest that can be known."""
    import psutil

    try:
        return os.readlink(f"/proc/{pid}/fd/0") if psutil.LINUX else psutil.Process(pid).terminal()
    except (OSError, psutil.Error):
        return None


def _has_keyboard(pid: int) -> bool:
    """After Ctrl-Z the agent lives on in its pane, but a shell would run what is typed."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, _, group, _, _, foreground = file.read().rpartition(b") ")[2].split()[:6]
        return state not in b"Tt" and group == foreground
    except (FileNotFoundError, ProcessLookupError):
        import subprocess

        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return b"+" in state and b"T" not in state
