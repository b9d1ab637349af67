"""`turnwatch install copilot-cli`: an extension, and the settings without which Copilot would not load it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from turnwatch.runtimes.api import Check, FileChange, Refused
from turnwatch.runtimes.copilot_cli import jsonc
from turnwatch.runtimes.copilot_cli.places import copilot_home
from turnwatch.runtimes.extensions import extension_source

_SIGNATURE = "// Written by `turnwatch install copilot-cli`"
# The flag is the one part of `--experimental` that is needed. The mode keeps the model from writing extensions.
_SETTINGS = {"enabledFeatureFlags.EXTENSIONS": True, "extensions.mode": "load_only"}


def _folder() -> Path:
    return copilot_home() / "extensions" / "turnwatch"


def _target() -> Path:
    return _folder() / "extension.mjs"


def _added_list() -> Path:
    """Names what `install` added to the settings, so that `uninstall` leaves the user's own."""
    return _folder() / "added-settings.txt"


def _source() -> str:
    return extension_source(Path(__file__).with_name("extension.js"))


def _text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode()  # with its line ends as they are
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise Refused(f"{path} cannot be read, and is left as it is: {error}") from error


class _Settings:
    """The user's settings.json. A name is `section.key`."""

    def __init__(self) -> None:
        self.path = copilot_home() / "settings.json"
        self._text = _text(self.path) or ""
        try:
            self.values: dict[str, Any] = jsonc.parse(self._text)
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

    def add(self, names: Iterable[str]) -> tuple[FileChange, list[str]]:
        """Also gives the names of what is new: the settings, their sections and the file."""
        text, new = self._text, [] if self.path.exists() else [self.path.name]
        for name in names:
            section, _, key = name.partition(".")
            if section not in self.values:
                text = jsonc.add(text, [], section, {key: _SETTINGS[name]})
                new.append(section)
            elif key in self.values[section]:
                raise Refused(f"`{name}` is null in {self.path}: remove it first")
            else:
                text = jsonc.add(text, [section], key, _SETTINGS[name])
            new.append(name)
        return FileChange(self.path, text), new

    def remove(self, added: Sequence[str]) -> list[FileChange]:
        """Takes out what `add` called new, unless the user has changed it since."""
        text = self._text
        for name, value in _SETTINGS.items():
            section, _, key = name.partition(".")
            if name in added and self.get(name) == value:
                is_all_ours = section in added and len(self.values[section]) == 1
                text = jsonc.remove(text, [], section) if is_all_ours else jsonc.remove(text, [section], key)
        if self.path.name in added and text.strip() == "{}" and not self.path.is_symlink():
            return [FileChange(self.path, None)]
        return [] if text == self._text else [FileChange(self.path, text)]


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
            change, new = settings.add(name for name in _SETTINGS if settings.get(name) is None)
            added = sorted({*new, *(_text(_added_list()) or "").split()})
            changes += [FileChange(_added_list(), "\n".join(added) + "\n"), change]
        return changes

    def uninstall(self) -> Sequence[FileChange]:
        changes = []
        if added := (_text(_added_list()) or "").split():
            changes += [*_Settings().remove(added), FileChange(_added_list(), None)]
        if (_text(_target()) or "").startswith(_SIGNATURE):
            changes.append(FileChange(_target(), None))
        for folder in (_folder(), _folder().parent) if changes else ():
            if not folder.is_symlink() and set(folder.iterdir()) <= {change.path for change in changes}:
                changes.append(FileChange(folder, None))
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
