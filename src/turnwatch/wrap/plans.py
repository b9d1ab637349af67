"""Telling how to wrap a command: by its words, or else by what its launcher says first."""

import os
import select
import time
from collections.abc import Sequence
from typing import NamedTuple

from turnwatch.runtimes.api import Headless, Mediator, Refused
from turnwatch.runtimes.registry import runtimes
from turnwatch.wrap.pipes import MOST_IN_A_PIPE, read_some, whole_lines

SPEAKS_WITHIN = 10.0  # an editor speaks at once, and a script with an idle input must still get its refusal


class Mediated(NamedTuple):
    """A run that was told from its input."""

    mediator: Mediator
    first_input: bytes  # it has been read, and is still to be passed on


def plan_for(command: Sequence[str]) -> Headless | Mediated:
    """Raises `Refused` if no runtime can read this run. The command is not started to find out."""
    try:
        return _by_words(command)
    except Refused:
        if plan := _by_input():
            return plan
        raise


def _by_words(command: Sequence[str]) -> Headless:
    for runtime in runtimes():
        if plan := runtime.headless(command):
            return plan
    raise Refused(
        f"{os.path.basename(command[0])} is no agent whose output turnwatch can read, "
        "and no editor spoke to it on standard input"
    )


def _by_input() -> Mediated | None:
    if os.isatty(0):
        return None
    deadline, heard, unfinished = time.monotonic() + SPEAKS_WITHIN, b"", bytearray()
    while len(heard) < MOST_IN_A_PIPE and (data := _read_by(deadline)):
        heard += data
        for line in whole_lines(unfinished, data).split(b"\n"):
            if b"{" in line and (found := next(filter(None, (r.mediator(line) for r in runtimes())), None)):
                return Mediated(found, heard)
    return None


def _read_by(deadline: float) -> bytes:
    try:
        return read_some(0) if select.select([0], [], [], max(deadline - time.monotonic(), 0))[0] else b""
    except OSError:  # it has no input, so nobody speaks to it
        return b""
