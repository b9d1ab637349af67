"""The user's settings: one TOML file, in which a mistake is reported with its key."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec

from turnwatch.core.alerts import AlertKind
from turnwatch.core.findings import Thresholds
from turnwatch.core.moments import parse_duration
from turnwatch.paths import config_folder

# Fewer than two is no repetition, and the fold remembers only so many.
_COUNT_RANGES = {
    "retries": (1, 1000),
    "loop_repeats": (2, 12),
    "compactions": (2, 12),
    "compaction_failures": (1, 12),
}


class BadConfig(Exception):
    pass


class Sources(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    discover: bool = True
    ignore: tuple[str, ...] = ()  # runtimes not to look for
    extra: tuple[str, ...] = ()  # paths and URLs, beside what is discovered
    via: tuple[str, ...] = ()  # commands that reach other hosts


class Notifications(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    on: tuple[AlertKind, ...] = ("finding", "waiting", "fatal")
    bell: bool = True
    desktop: bool = False
    command: tuple[str, ...] = ()


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    theme: str = "dark"
    sources: Sources = Sources()
    thresholds: Thresholds = Thresholds()
    notifications: Notifications = Notifications()
    keys: dict[str, str] = {}


def config_path() -> Path:
    return Path(os.environ.get("TURNWATCH_CONFIG") or config_folder() / "config.toml")


def load_config() -> Config:
    path = config_path()
    if not os.path.lexists(path) and not os.environ.get("TURNWATCH_CONFIG"):
        return Config()
    import tomllib

    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        if isinstance(settings.get("thresholds"), dict):
            settings["thresholds"] = {
                key: _threshold(key, value) for key, value in settings["thresholds"].items()
            }
        return msgspec.convert(settings, Config)
    except OSError as error:
        raise BadConfig(f"{path}: {error.strerror}") from error
    except msgspec.ValidationError as error:
        raise BadConfig(f"{path}: {with_key_first(str(error))}") from error
    except ValueError as error:
        raise BadConfig(f"{path}: {error}") from error


def _threshold(key: str, value: Any) -> Any:
    if key not in Thresholds.__struct_fields__:
        return value
    try:
        least, most = _COUNT_RANGES.get(key, (0.001, 1e10))
        if isinstance(value, str) and key not in _COUNT_RANGES:
            value = parse_duration(value)
        if isinstance(value, int | float) and not least <= value <= most:
            raise ValueError(
                f"must be from {least} to {most}" if key in _COUNT_RANGES else "must be positive"
            )
    except ValueError as error:
        raise ValueError(f"thresholds.{key}: {error}") from error
    return value


def with_key_first(message: str) -> str:
    problem, _, place = message.partition(" - at `$.")
    place = place.rstrip("`")
    if unknown := re.search("unknown field `(.*)`", problem):
        return f"{place}.{unknown[1]}: there is no such setting".lstrip(".")
    return f"{place}: {problem[0].lower()}{problem[1:]}"
