"""Where OpenCode keeps its databases."""

import os
from pathlib import Path


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "opencode").absolute()


def database_paths() -> list[Path]:
    """Preview releases each have a database of their own."""
    folder = data_folder()
    chosen = [folder / name] if (name := os.environ.get("OPENCODE_DB")) else []
    return [path for path in dict.fromkeys([*chosen, *sorted(folder.glob("opencode*.db"))]) if path.is_file()]
