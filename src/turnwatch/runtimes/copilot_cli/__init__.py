"""GitHub Copilot CLI. See docs/runtimes/copilot-cli.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Check, Database, Folder, Format, Installer, Presence, Runtime, Source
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
        self._seen_homes: set[Path] = set()  # kept when their process ends, so that its sessions end too

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.copilot_cli.session_file import SESSION_FILE
        from turnwatch.runtimes.copilot_cli.todos import TODOS

        return SESSION_FILE, TODOS

    @cached_property
    def installer(self) -> Installer:  # type: ignore[override]
        from turnwatch.runtimes.copilot_cli.install import Extension

        return Extension()

    def _look(self) -> tuple[list[Path], list[places.Instance]]:
        """The homes that hold sessions, and the running processes."""
        running = places.instances()
        self._seen_homes |= {instance.home for instance in running}
        homes = {places.copilot_home().resolve(), *self._seen_homes}
        return sorted(home for home in homes if places.sessions_folder(home).is_dir()), running

    def discover(self) -> Iterable[Source]:
        homes, running = self._look()
        if not homes:
            return
        from turnwatch.runtimes.copilot_cli.owners import open_sessions
        from turnwatch.runtimes.copilot_cli.session_file import SESSION_FILE
        from turnwatch.runtimes.copilot_cli.todos import ROWS, TODOS

        for home in homes:
            yield Folder(places.sessions_folder(home), places.EVENTS, SESSION_FILE)
            yield Folder(places.sessions_folder(home), _OLD_FILES, SESSION_FILE)
        for instance in running:
            for session in open_sessions(instance.process).ids:
                if (database := places.sessions_folder(instance.home) / session / "session.db").exists():
                    yield Database(database, TODOS, ROWS)

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        homes, running = self._look()
        if not homes:
            return {}
        from turnwatch.runtimes.copilot_cli.presence import presences

        return dict(presences(homes, running, self.own(sessions)))

    def doctor(self) -> Iterable[Check]:
        from turnwatch.runtimes.copilot_cli.doctor import checks

        return checks(*self._look())


RUNTIME = CopilotCli()
