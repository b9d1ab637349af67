"""Where Copilot keeps things, and its small files beside the sessions."""

import functools
import os
from pathlib import Path

import msgspec

from turnwatch.channels import system
from turnwatch.channels.processes import ProcessId, environment_of, identify, is_own

NAME = "copilot-cli"
EVENTS = "events.jsonl"
_PROCESS_NAMES = ("copilot", "MainThread")  # Node gives the second to every program that it runs


def copilot_home() -> Path:
    return Path(os.path.expanduser(os.environ.get("COPILOT_HOME") or "~/.copilot")).absolute()


def homes_in_use() -> set[Path]:
    """The `COPILOT_HOME` of each running Copilot that has one."""
    named = (identify(pid) for pid, name in system.process_names().items() if name in _PROCESS_NAMES)
    return {home for process in named if process and (home := _home_of(process))}


@functools.lru_cache(maxsize=1024)
def _home_of(process: ProcessId) -> Path | None:
    if not is_copilot(process) or not (chosen := environment_of(process.pid).get("COPILOT_HOME")):
        return None
    import psutil

    try:
        running = psutil.Process(process.pid)
        return Path(running.cwd(), os.path.expanduser(chosen)) if is_own(running) else None
    except psutil.Error:
        return None


def is_copilot(process: ProcessId) -> bool:
    """Whether it is Copilot's own program, and not one that embeds Copilot."""
    program = system.executable_of(process.pid)
    return program is not None and os.path.basename(os.path.realpath(program)).startswith("copilot")


def sessions_folder(home: Path) -> Path:
    return home / "session-state"


def terminal_sessions(home: Path) -> list[str]:
    """The ids of the sessions that are open in a terminal, and of some that were when their process was killed."""
    try:
        listed = msgspec.json.decode(
            (home / "open-sessions-state.json").read_bytes(), type=dict[str, msgspec.Raw]
        )
    except (OSError, ValueError, msgspec.DecodeError):  # there is none yet, or it is being written
        return []
    return [name for name in listed if name.replace("-", "").isalnum()]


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
