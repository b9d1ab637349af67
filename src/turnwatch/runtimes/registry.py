"""Finds the runtimes: each package here, and each `turnwatch.runtimes` entry point."""

import contextlib
import functools
import importlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from turnwatch.channels.watchdog import GIVE_UP, Pending, Watchdog
from turnwatch.runtimes.api import Format, Runtime

if TYPE_CHECKING:
    import click

ENTRY_POINTS = "turnwatch.runtimes"

T = TypeVar("T")

_watchdog = Watchdog()
_troubles: dict[str, str] = {}
_plugin_formats: set[str] = set()


def troubles() -> dict[str, str]:
    """What is wrong with each runtime or format that is left out."""
    return dict(_troubles)


def _guarded(name: str, failure: str, work: Callable[[], T]) -> T | None:
    """Runs a plug-in's code. If that raises or hangs, the result is None, and `troubles` says why."""
    try:
        return _watchdog.call_and_wait(name, failure, work)
    except Pending:
        _troubles[name] = f"{failure}: it hangs, with no answer in {GIVE_UP:g} s"
    except Exception as error:  # noqa: BLE001 - one broken runtime must not take the others down
        _blame(name, failure, error)
    finally:
        _watchdog.end_idle_threads()
    return None


def _blame(name: str, failure: str, error: Exception) -> None:
    logging.getLogger(__name__).debug("%s: %s", name, failure, exc_info=error)
    _troubles[name] = f"{failure}: {type(error).__name__}: {error}"


@functools.cache
def runtimes() -> tuple[Runtime, ...]:
    packages = sorted(path.parent.name for path in Path(__file__).parent.glob("*/__init__.py"))
    found: list[Runtime] = []
    for package in packages:
        try:
            found.append(importlib.import_module(f"{__package__}.{package}").RUNTIME)
        except Exception as error:  # noqa: BLE001
            _blame(f"runtime {package}", "it cannot be loaded", error)
    return (*found, *_plugins())


def _plugins() -> list[Runtime]:
    if not _any_plugin_declared():
        return []
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINTS):
        load = functools.partial(_loaded, entry.load)
        if runtime := _guarded(f"plug-in {entry.name}", "it cannot be loaded", load):
            found.append(runtime)
            _plugin_formats.update(format.name for format in _formats_of(runtime))
    return found


def _loaded(load: Callable[[], object]) -> Runtime:
    runtime = load()
    if not isinstance(runtime, Runtime):
        kind = "class" if isinstance(runtime, type) else type(runtime).__name__
        raise TypeError(f"its entry point must name an instance of Runtime, not a {kind}")
    if not isinstance(getattr(runtime, "name", None), str):
        raise TypeError("its Runtime has no `name`")
    if not all(isinstance(format, Format) for format in _formats_of(runtime)):
        raise TypeError("its `formats` and `databases` must hold instances of Format")
    return runtime


def _formats_of(runtime: Runtime) -> list[Format]:
    return [*runtime.formats, *(format for format, _ in runtime.databases)]


def _any_plugin_declared() -> bool:
    """Importing importlib.metadata takes longer than a whole warm `sessions`, so look before asking it."""
    for folder in filter(os.path.isdir, sys.path):
        for declared in Path(folder).glob("*-info/entry_points.txt"):
            with contextlib.suppress(OSError):  # importlib.metadata passes over it too
                if f"[{ENTRY_POINTS}]".encode() in declared.read_bytes():
                    return True
    return False


@functools.cache
def commands() -> dict[str, "click.Command"]:
    found: dict[str, click.Command] = {}
    for runtime in runtimes():
        listing = functools.partial(_commands_of, runtime)
        found |= _guarded(f"commands of {runtime.name}", "they cannot be listed", listing) or {}
    return found


def _commands_of(runtime: Runtime) -> dict[str, "click.Command"]:
    return {command.name or "": command for command in runtime.commands()}


def formats() -> dict[str, Format]:
    """This imports every decoder, which `format_named` does not."""
    return {name: format for runtime in runtimes() for name, format in _own_formats(runtime).items()}


def format_named(name: str) -> Format | None:
    owner = next((runtime for runtime in runtimes() if name.startswith(f"{runtime.name}/")), None)
    if owner and name not in _plugin_formats and (format := _own_formats(owner).get(name)):
        return format
    return formats().get(name) if name else None


def _own_formats(runtime: Runtime) -> dict[str, Format]:
    try:
        return {format.name: format for format in _formats_of(runtime)}
    except Exception as error:  # noqa: BLE001 - a runtime may import its decoders only now
        _blame(f"runtime {runtime.name}", "it cannot be loaded", error)
        return {}


def recognise(records: Sequence[dict[str, Any]]) -> Format | None:
    return next((format for format in formats().values() if _recognises(format, records)), None)


def _recognises(format: Format, records: Sequence[dict[str, Any]]) -> bool:
    if format.name not in _plugin_formats:
        return format.recognise(records)
    name, test = f"format {format.name}", functools.partial(format.recognise, records)
    return bool(_guarded(name, "its files cannot be recognised", test))
