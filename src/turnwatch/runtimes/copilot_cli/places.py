"""Where Copilot runs, and where it keeps things."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from turnwatch.channels import system
from turnwatch.channels.processes import ProcessId, environment_of, identify, is_own

NAME = "copilot-cli"
EVENTS = "events.jsonl"
_USUAL_HOME = "~/.copilot"
_SERVING = ("--acp", "--server", "--headless", "--stdio", "--environment-host")
_ONE_PROMPT = ("-p", "--prompt")
_PROCESS_NAMES = ("copilot", "MainThread")  # Node gives the second to every program that it runs


def copilot_home() -> Path:
    return Path(os.path.expanduser(os.environ.get("COPILOT_HOME") or _USUAL_HOME)).absolute()


class Instance(NamedTuple):
    """A running Copilot of this user, with this HOME. No other is controlled."""

    process: ProcessId
    home: Path
    serves: bool  # an editor or another client
    has_terminal: bool


def instances() -> list[Instance]:
    named = (identify(pid) for pid, name in system.process_names().items() if name in _PROCESS_NAMES)
    # Not cached: the launcher's child is Node for a moment, until it has become Copilot.
    copilots = (process for process in named if process and is_copilot(process))
    return [instance for process in copilots if (instance := _instance(process))]


@functools.lru_cache(maxsize=1024)
def _instance(process: ProcessId) -> Instance | None:
    import psutil

    try:
        running = psutil.Process(process.pid)
        if not is_own(running):
            return None
        options = {word.partition("=")[0] for word in running.cmdline()[1:]}
        chosen = environment_of(process.pid).get("COPILOT_HOME") or _USUAL_HOME
        home = Path(running.cwd(), os.path.expanduser(chosen)).resolve()
    except psutil.Error:
        return None
    serves = not options.isdisjoint(_SERVING)
    has_terminal = not serves and options.isdisjoint(_ONE_PROMPT) and bool(system.terminal_of(process.pid))
    return Instance(process, home, serves, has_terminal)


def is_copilot(process: ProcessId) -> bool:
    """Whether it is Copilot's own program, and not one that embeds Copilot."""
    program = system.executable_of(process.pid)
    return program is not None and os.path.basename(os.path.realpath(program)).startswith("copilot")


def sessions_folder(home: Path) -> Path:
    return (home / "session-state").resolve()


def workspace(folder: Path) -> dict[str, str]:
    """The flat keys of a session's workspace.yaml, such as `name` and `cwd`."""
    try:
        lines = (folder / "workspace.yaml").read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:  # a session needs none
        return {}
    texts: dict[str, str] = {}
    key = ""
    for line in lines:
        if line[:1].strip():
            key, _, texts[key] = line.partition(":")
        elif key:  # the rest of a text of several lines
            texts[key] += f" {line.strip()}"
    return {key: _scalar(text.strip()) for key, text in texts.items()}


def _scalar(text: str) -> str:
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    if text.startswith('"'):
        try:
            return msgspec.json.decode(text, type=str)
        except msgspec.DecodeError:  # YAML has more escapes than JSON
            return text[1:-1]
    return text.partition(" ")[2] if text.startswith(("|", ">")) else text
