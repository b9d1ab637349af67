"""Where pi keeps things."""

import os
from pathlib import Path

import msgspec


class _Settings(msgspec.Struct, rename="camel"):
    session_dir: str = ""


def agent_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")).absolute()


def session_folders() -> list[Path]:
    folders = [agent_folder() / "sessions"]
    for chosen in (os.environ.get("PI_CODING_AGENT_SESSION_DIR", ""), _configured_folder()):
        folder = Path(os.path.expanduser(chosen))
        # A relative one lies in each project, which cannot be known from here.
        if folder.is_absolute() and not any(map(folder.is_relative_to, folders)):
            folders.append(folder)
    return folders


def _configured_folder() -> str:
    try:
        return msgspec.json.decode(
            (agent_folder() / "settings.json").read_bytes(), type=_Settings
        ).session_dir
    except (OSError, msgspec.DecodeError):  # pi goes on with its defaults too
        return ""
