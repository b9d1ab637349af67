"""`turnwatch install copilot-cli`: an extension, and the settings without which Copilot would not load it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turnwatch.runtimes.api import Check, FileChange, Refused
from turnwatch.runtimes.copilot_cli.places import copilot_home

_SIGNATURE = "// Written by `turnwatch install copilot-cli`"
# The flag is the one part of `--experimental` that is needed. The mode keeps the model from writing extensions.
_SETTINGS = {"enabledFeatureFlags.EXTENSIONS": True, "extensions.mode": "load_only"}
# Copilot allows comments and trailing commas. The first group keeps a text as it is.
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[]}])')


def _folder() -> Path:
    return copilot_home() / "extensions" / "turnwatch"


def _target() -> Path:
    return _folder() / "extension.mjs"


def _added_list() -> Path:
    """Names the settings that `install` added, so that `uninstall` leaves the user's own."""
    return _folder() / "added-settings.txt"


def _source() -> str:
    return Path(__file__).with_name("extension.js").read_text(encoding="utf-8")


def _text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise Refused(f"{path} cannot be read, and is left as it is: {error}") from error


class _Settings:
    """The user's settings.json. A name is `section.key`."""

    def __init__(self) -> None:
        self.path = copilot_home() / "settings.json"
        self._text = _text(self.path) or ""
        self._plain = _COMMENT.sub(r"\1", self._text)
        try:
            self.values: dict[str, Any] = json.loads(_LAST_COMMA.sub(r"\1", self._plain).strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise Refused(f"{self.path} cannot be read, and is left as it is: {error}") from error
        sections = (name.partition(".")[0] for name in _SETTINGS)
        if not isinstance(self.values, dict) or any(
            not isinstance(self.values.get(s, {}), dict) for s in sections
        ):
            raise Refused(f"{self.path} is not in the form of Copilot's settings, and is left as it is")

    def get(self, name: str) -> Any:
        section, _, key = name.partition(".")
        return self.values.get(section, {}).get(key)

    @property
    def loads_extensions(self) -> bool:
        return True in (self.values.get("experimental"), self.get("enabledFeatureFlags.EXTENSIONS"))

    def turned_off(self) -> str:
        """The setting by which the user keeps the extension from loading. Empty if there is none."""
        disabled = self.get("extensions.disabledExtensions")
        for name, is_off in (
            ("enabledFeatureFlags.EXTENSIONS", self.get("enabledFeatureFlags.EXTENSIONS") is False),
            ("extensions.mode", self.get("extensions.mode") == "disabled"),
            ("extensions.disabledExtensions", isinstance(disabled, list) and "user:turnwatch" in disabled),
        ):
            if is_off:
                return f"`{name}` turns it off in {self.path}"
        return ""

    def change(self, wanted: dict[str, Any]) -> list[FileChange]:
        """A value of None removes its setting."""
        if not wanted:
            return []
        if self._plain != self._text:
            steps = " and ".join(
                f"`copilot config {_command(name, value)}`" for name, value in wanted.items()
            )
            raise Refused(f"{self.path} has comments, which would be lost: run {steps}, and then this again")
        for name, value in wanted.items():
            section, _, key = name.partition(".")
            merged = self.values.get(section, {}) | {key: value}
            self.values[section] = {k: v for k, v in merged.items() if v is not None or k != key}
            if not self.values[section]:
                del self.values[section]
        if not self.values and not self.path.is_symlink():
            return [FileChange(self.path, None)]
        indent = found[1] if (found := re.search(r"\n([ \t]+)\S", self._text)) else "  "
        content = json.dumps(self.values, indent=indent, ensure_ascii=False).encode(errors="backslashreplace")
        return [FileChange(self.path, content.decode() + ("" if self._text.endswith("}") else "\n"))]


def _command(name: str, value: Any) -> str:
    return f"--rm {name}" if value is None else f"{name} {str(value).lower()}"


class Extension:
    """Plans the installing and removing of the extension."""

    def install(self) -> Sequence[FileChange]:
        present, settings = _text(_target()), _Settings()
        if present is not None and not present.startswith(_SIGNATURE):
            raise Refused(f"{_target()} is not turnwatch's own file: rename its folder first")
        if cause := settings.turned_off():
            raise Refused(f"Copilot would not load the extension: {cause}")
        changes = [] if present == _source() else [FileChange(_target(), _source())]
        if not settings.loads_extensions:
            missing = {name: value for name, value in _SETTINGS.items() if settings.get(name) is None}
            added = sorted({*missing, *(_text(_added_list()) or "").split()})
            changes += [FileChange(_added_list(), "\n".join(added) + "\n"), *settings.change(missing)]
        return changes

    def uninstall(self) -> Sequence[FileChange]:
        changes = []
        if added := (_text(_added_list()) or "").split():
            settings = _Settings()
            ours = {
                name: None
                for name, value in _SETTINGS.items()
                if name in added and settings.get(name) == value
            }
            changes += [*settings.change(ours), FileChange(_added_list(), None)]
        if (_text(_target()) or "").startswith(_SIGNATURE):
            changes.append(FileChange(_target(), None))
        if changes and set(_folder().iterdir()) <= {change.path for change in changes}:
            changes.append(FileChange(_folder(), None))
        return changes

    def check(self) -> Check:
        try:
            present = _text(_target())
            if present is None:
                gain = "control outside tmux, steers in a turn, answers to questions, and retries"
                return Check(False, f"`turnwatch install copilot-cli` would add {gain}")
            settings = _Settings()
        except Refused as refusal:
            return Check(False, str(refusal))
        if cause := settings.turned_off():
            return Check(False, f"the extension is installed, but {cause}")
        if present != _source() or not settings.loads_extensions:
            fault = "is out of date" if present != _source() else "would load only with --experimental"
            return Check(False, f"the extension {fault}: run `turnwatch install copilot-cli` again")
        return Check(True, "the extension is installed; a Copilot that was running before needs a restart")
