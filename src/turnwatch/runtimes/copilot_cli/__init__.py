"""GitHub Copilot CLI. See docs/runtimes/copilot-cli.md."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from turnwatch.runtimes.api import Database, Folder, Format, Runtime, Source
from turnwatch.runtimes.copilot_cli import places

_OLD_FILES = "????????-????-????-????-????????????.jsonl"  # before each session had a folder
_SPELLINGS = {
    "llm.auth": ("authentication", "authorization"),
    "llm.rate_limit": ("rate_limit", "user_global_rate_limited", "user_model_rate_limited"),
    "llm.quota": ("quota", "quota_exceeded", "session_quota_exceeded", "user_weekly_rate_limited"),
    "llm.context_overflow": ("context_limit",),
    "llm.refused": ("policy", "content_filter"),
    "llm.truncated": ("length",),
    "llm.provider": ("query with 5xx", "Could not connect to local model provider"),
    "llm.invalid_request": ("query with 400",),
    "compaction.failed": ("Compaction Failed",),
    "tool.execution": ("failure", "completed with exit code N"),
    "tool.timeout": ("timeout",),
    "tool.not_found": ("Tool 'X' does not exist",),
    "tool.invalid_args": ('"X": Required',),
    "tool.denied": ("denied", "denied-by-rules"),
    "tool.approval_denied": ("rejected", "denied-interactively-by-user"),
}


class CopilotCli(Runtime):
    """The Copilot CLI runtime: its session files, its terminal and its extension."""

    name = places.NAME
    spellings = _SPELLINGS
    tested_version = "1.0.102"

    def __init__(self) -> None:
        self._other_homes: set[Path] = set()  # kept when their process ends, so that its sessions end too

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.copilot_cli.session_file import SESSION_FILE
        from turnwatch.runtimes.copilot_cli.todos import TODOS

        return SESSION_FILE, TODOS

    def _homes(self) -> list[Path]:
        """Those that hold sessions."""
        homes = dict.fromkeys(home.resolve() for home in (places.copilot_home(), *sorted(self._other_homes)))
        return [home for home in homes if places.sessions_folder(home).is_dir()]

    def discover(self) -> Iterable[Source]:
        self._other_homes |= places.homes_in_use()
        for home in self._homes():
            from turnwatch.runtimes.copilot_cli.session_file import SESSION_FILE
            from turnwatch.runtimes.copilot_cli.todos import ROWS, TODOS

            folder = places.sessions_folder(home)
            yield Folder(folder, places.EVENTS, SESSION_FILE)
            yield Folder(folder, _OLD_FILES, SESSION_FILE)
            for session in places.terminal_sessions(home):
                if (database := folder / session / "session.db").exists():
                    yield Database(database, TODOS, ROWS)


RUNTIME = CopilotCli()
