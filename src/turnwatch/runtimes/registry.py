"""Finds the runtimes: each package here, and each `turnwatch.runtimes` entry point."""

import functools
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from turnwatch.runtimes.api import Format, Runtime

ENTRY_POINTS = "turnwatch.runtimes"


@functools.cache
def runtimes() -> tuple[Runtime, ...]:
    packages = sorted(path.parent.name for path in Path(__file__).parent.glob("*/__init__.py"))
    found: list[Runtime] = []
    for package in packages:
        try:
            found.append(importlib.import_module(f"{__package__}.{package}").RUNTIME)
        except Exception as error:  # one broken runtime must not take the others down
            logging.getLogger(__name__).warning(
                "runtime %s cannot be loaded: %r", package, error, exc_info=True
            )
    return (*found, *_plugins())


def _plugins() -> list[Runtime]:
    if not _any_plugin_declared():
        return []
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            found.append(entry.load())
        except Exception as error:
            logging.getLogger(__name__).warning(
                "plug-in %s cannot be loaded: %r", entry.name, error, exc_info=True
            )
    return found


def _any_plugin_declared() -> bool:
    """Importing importlib.metadata takes longer than a whole warm `sessions`, so look before asking it."""
    for folder in filter(os.path.isdir, sys.path):
        for declared in Path(folder).glob("*-info/entry_points.txt"):
            if f"[{ENTRY_POINTS}]".encode() in declared.read_bytes():
                return True
    return False


@functools.cache
def formats() -> dict[str, Format]:
    found = [format for runtime in runtimes() for format in runtime.formats]
    found += [format for runtime in runtimes() for format, _ in runtime.databases]
    return {format.name: format for format in found}


def recognise(records: Sequence[dict[str, Any]]) -> Format | None:
    return next((format for format in formats().values() if format.recognise(records)), None)
