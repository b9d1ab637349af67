"""Copilot's lines in `turnwatch doctor`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from turnwatch.channels.tmux import pane_of
from turnwatch.runtimes.api import Check
from turnwatch.runtimes.copilot_cli.install import Extension
from turnwatch.runtimes.copilot_cli.owners import open_sessions
from turnwatch.runtimes.copilot_cli.places import EVENTS, Instance, copilot_home, sessions_folder


def checks(homes: Sequence[Path], running: Sequence[Instance]) -> Iterator[Check]:
    if not homes:
        missing = sessions_folder(copilot_home())
        yield Check(False, f"not found: there is no {missing} (set COPILOT_HOME if it is elsewhere)")
    for home in homes:
        base = sessions_folder(home)
        files = sum(1 for pattern in (f"*/{EVENTS}", "*.jsonl") for _ in base.glob(pattern))
        yield Check(files > 0, f"{files} session files in {base}")
        if home != copilot_home().resolve() and not (home / "extensions/turnwatch").is_dir():
            yield Check(False, f"to add the extension there, set COPILOT_HOME={home} for `turnwatch install`")
    yield from (_route(instance) for instance in running if open_sessions(instance.process).ids)
    yield Extension().check()


def _route(instance: Instance) -> Check:
    name = f"pid {instance.process.pid}"
    if instance.serves:
        return Check(True, f"{name} serves an editor, and is controlled under `turnwatch run`")
    if instance.has_terminal and (pane := pane_of(instance.process)):
        return Check(True, f"{name} takes keys in {pane.name}")
    return Check(False, f"{name} takes no keys, so only the extension can control it")
