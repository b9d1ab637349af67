"""Where turnwatch keeps its own files.

The same XDG rule holds on every system, so that an agent in any language finds the spool in three lines.
"""

import os
from pathlib import Path


def _base(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default


def state_folder() -> Path:
    chosen = os.environ.get("TURNWATCH_STATE_DIR")
    return Path(chosen).absolute() if chosen else _base("XDG_STATE_HOME", ".local/state") / "turnwatch"


def config_folder() -> Path:
    return _base("XDG_CONFIG_HOME", ".config") / "turnwatch"


def spool_folder() -> Path:
    """Where agents append native-protocol files."""
    return state_folder() / "spool"


def make_private(folder: Path) -> Path:
    """Create a folder, and any missing parents, that only this user can enter."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
