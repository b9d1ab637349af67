"""Claude Code, described in docs/runtimes/claude-code.md."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.paths import state_folder
from turnwatch.runtimes.api import Check, Folder, Format, Headless, Presence, Refused, Runtime, Source
from turnwatch.runtimes.claude_code import mod_files
from turnwatch.runtimes.claude_code.addon.sockets import socket_folder
from turnwatch.runtimes.claude_code.errors import SPELLINGS
from turnwatch.runtimes.claude_code.presence import NAME, presences
from turnwatch.runtimes.claude_code.registry import Registry, config_folder, registry_folder
from turnwatch.runtimes.claude_code.settings import AddOn, mod_turned_off, settings_path

_WITHOUT_MOD = "Without it, cancel and compact need tmux, and retries are not seen"


class ClaudeCode(Runtime):
    """Finds Claude Code's transcripts and live processes. One thread at a time may call it."""

    name = NAME
    spellings = SPELLINGS
    tested_version = "2.1.358"
    installer: AddOn = AddOn()

    def __init__(self) -> None:
        self._registry = Registry()

    @cached_property
    def formats(self) -> Sequence[Format]:  # type: ignore[override]
        from turnwatch.runtimes.claude_code.stream import STREAM
        from turnwatch.runtimes.claude_code.transcript import TRANSCRIPT

        return TRANSCRIPT, STREAM

    def discover(self) -> Iterable[Source]:
        return [Folder(config_folder() / "projects", "*.jsonl", "claude-code/transcript")]

    def wake_folders(self) -> Iterable[Path]:
        return [registry_folder(), Path(socket_folder(str(state_folder())))]

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        found = presences(self._registry, sessions)
        if not any(presence.controls for presence in found.values()):
            return found
        from turnwatch.runtimes.claude_code.addon_controls import with_addon

        return with_addon(found, self._registry.read()[0], sessions)

    def headless(self, command: Sequence[str]) -> Headless | None:
        from turnwatch.runtimes.claude_code.headless import headless

        return headless(command)

    def doctor(self) -> Iterable[Check]:
        if not config_folder().is_dir():
            yield Check(False, f"no {config_folder()}: if its files are elsewhere, set CLAUDE_CONFIG_DIR")
            return
        projects = config_folder() / "projects"
        transcripts = sum(1 for _ in projects.glob("*/*.jsonl"))
        yield Check(transcripts > 0, f"{transcripts} transcripts in {projects}")
        if not registry_folder().is_dir():
            yield Check(False, f"no {registry_folder()}: upgrade Claude Code to see which sessions are live")
        for key, presence in self.probe(()).items():
            whole = "cancel" in presence.controls
            can = ", ".join(presence.controls) or "nothing"
            yield Check(whole, f"live session {key.id} takes {can}" + ("" if whole else f"; {presence.hint}"))
        yield from self._check_addon()

    def _check_addon(self) -> Iterable[Check]:
        try:
            missing, present = self.installer.install(), self.installer.uninstall()
            cause = mod_turned_off()
        except Refused as error:
            yield Check(False, str(error))
            return
        if not present:
            adds = "retries, compaction starts, the context window, and every action without tmux"
            yield Check(False, f"`turnwatch install claude-code` would add {adds}")
        elif missing:
            what = "the add-on is out of date" if mod_files.is_installed() else "the hooks lack the mod"
            yield Check(False, f"{what}: run `turnwatch install claude-code` again")
        else:
            yield Check(
                True, f"hooks are installed in {settings_path()}; a project's settings can turn them off"
            )
            if cause:
                yield Check(False, f"Claude Code will not load the mod: {cause}. {_WITHOUT_MOD}")
            else:
                yield from self._check_mod()

    def _check_mod(self) -> Iterable[Check]:
        from turnwatch.runtimes.claude_code.addon_controls import mod_actions

        needs = f"Claude Code {mod_files.FIRST_VERSION} or later"
        yield Check(True, f"the mod is installed in {mod_files.mod_folder()}; it needs {needs}")
        for entry in self._registry.read()[0]:
            if not entry.spare and entry.process() and mod_actions(entry) is None:
                why = f"restart it, in {needs} with mods turned on"
                yield Check(False, f"the mod is not running in process {entry.pid}: {why}. {_WITHOUT_MOD}")


RUNTIME = ClaudeCode()
