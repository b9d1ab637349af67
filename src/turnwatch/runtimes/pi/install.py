"""`turnwatch install pi`: one file of our own in pi's extensions folder."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from turnwatch.runtimes.api import Check, FileChange, Refused
from turnwatch.runtimes.extensions import extension_source
from turnwatch.runtimes.pi.places import agent_folder, settings

_SIGNATURE = "// Written by `turnwatch install pi`"


def _target() -> Path:
    return agent_folder() / "extensions" / "turnwatch.js"


def _source() -> str:
    return extension_source(Path(__file__).with_name("extension.js"))


def _installed() -> str | None:
    try:
        return _target().read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None


def _is_turned_off() -> bool:
    """Whether pi's settings exclude the extension: by a `-` path, or a `!` pattern with no `+` path."""
    names = (_target().name, "extensions/turnwatch.js", str(_target()))
    marks = {
        entry[:1]
        for entry in settings().extensions
        if any(fnmatch(name, entry[1:].removeprefix("./")) for name in names)
    }
    return "-" in marks or ("!" in marks and "+" not in marks)


class Extension:
    """Plans the installing and removing of extension.js."""

    def install(self) -> Sequence[FileChange]:
        present = _installed()
        if present is not None and not present.startswith(_SIGNATURE):
            raise Refused(f"{_target()} is not turnwatch's own file: rename it first")
        return [] if present == _source() else [FileChange(_target(), _source())]

    def uninstall(self) -> Sequence[FileChange]:
        return [FileChange(_target(), None)] if (_installed() or "").startswith(_SIGNATURE) else []

    def check(self) -> Check:
        present = _installed()
        if present == _source():
            if _is_turned_off():
                return Check(False, "the extension is installed, but turned off: turn it on with `pi config`")
            return Check(True, "the extension is installed; a pi that was running before needs /reload")
        if present is not None:
            return Check(
                False,
                "the extension is out of date: run `turnwatch install pi` again, and then /reload in pi",
            )
        return Check(
            False,
            "`turnwatch install pi` would add cancel, compact, steer and answers to dialogs, "
            "each session's process, failed compactions and the context window",
        )
