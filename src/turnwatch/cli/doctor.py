import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from turnwatch.cli.common import json_option, open_monitor, source_arguments
from turnwatch.core.text import one_line

if TYPE_CHECKING:
    from turnwatch.monitor.engine import Monitor
    from turnwatch.runtimes.api import Check


@click.command()
@source_arguments
@json_option
def doctor(sources: Sequence[str], via: Sequence[str], local: bool, as_json: bool) -> None:
    """Show what was found where, what can be controlled, and how to get the rest."""
    from turnwatch.monitor.export import json_line

    with open_monitor(sources, via, local) as monitor:
        problems = monitor.catch_up().problems
        previous = None
        for subject, check in _checks(monitor):
            if as_json:
                sys.stdout.write(json_line({"subject": subject, "ok": check.ok, "text": check.text}))
                continue
            if subject != previous:
                click.echo(("\n" if previous else "") + subject)
            previous = subject
            click.echo(f"  {'✓' if check.ok else '·'} {one_line(check.text, 1000)}")
    if any(problem.given for problem in problems):
        raise SystemExit(2)


def _checks(monitor: "Monitor") -> "Iterator[tuple[str, Check]]":
    from turnwatch.config import config_path
    from turnwatch.history.schema import VERSION
    from turnwatch.paths import config_folder
    from turnwatch.runtimes.api import Check
    from turnwatch.runtimes.registry import runtimes

    yield (
        "turnwatch",
        Check(not monitor.history.in_memory, f"history: {monitor.history.path} (format {VERSION})"),
    )
    yield (
        "turnwatch",
        Check(True, f"config: {config_path()}{'' if config_path().exists() else ' (none; defaults apply)'}"),
    )
    yield "turnwatch", Check(True, f"your own themes: {config_folder() / 'themes'}")
    for problem in monitor.snapshot.problems:
        yield "turnwatch", Check(False, f"{problem.source}: {problem.cause}")
    for runtime in runtimes() if monitor.scope is None else ():
        try:
            yield from ((runtime.name, check) for check in runtime.doctor())
        except OSError as error:
            yield runtime.name, Check(False, str(error))
    for session in monitor.snapshot.sessions:
        if session.state != "ended" and (session.alive or not session.parent):
            presence = monitor.presence(session.key)
            routes = ", ".join(presence.controls) or "watch only"
            hint = f" ({presence.hint})" if presence.hint and len(presence.controls) < 5 else ""
            yield (
                "sessions",
                Check(bool(presence.controls), f"{session.key.runtime_at_host} {session.id}: {routes}{hint}"),
            )
