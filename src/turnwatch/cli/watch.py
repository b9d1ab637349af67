import gc
import os
import sys
from collections.abc import Sequence

import click

from turnwatch.cli.common import Unusable, json_option, open_monitor, source_arguments


@click.command()
@source_arguments
@click.option("--read-only", is_flag=True, help="Remove every action.")
@click.option("--theme", metavar="NAME", help="dark, light, high-contrast, colour-blind, or one of your own.")
@json_option
def watch(
    sources: Sequence[str], via: Sequence[str], local: bool, read_only: bool, theme: str | None, as_json: bool
) -> None:
    """Open the app. This is what `turnwatch` does with no command.

    A SOURCE is a file, a folder, a database, `-` for a pipe, or a URL. With none, your agents are found.
    With no terminal, this prints `sessions`.
    """
    open_app(sources, via, local, read_only, theme, as_json)


def open_app(
    sources: Sequence[str],
    via: Sequence[str] = (),
    local: bool = False,
    read_only: bool = False,
    theme: str | None = None,
    as_json: bool = False,
) -> None:
    if as_json or not sys.stdout.isatty() or not _has_keyboard(sources):
        from turnwatch.cli.sessions import print_sessions

        print_sessions(sources, via, local, as_json=as_json, read_only=read_only)
        return
    with open_monitor(sources, via, local, read_only) as monitor:
        monitor.start()  # the first look happens while Textual is being imported
        # The app paces itself, and a key should not wait for a frame.
        os.environ.setdefault("TEXTUAL_FPS", "200")
        gc.disable()  # imports make many objects and no garbage
        from turnwatch.config import BadConfig
        from turnwatch.ui.app import run_app

        gc.freeze()
        gc.enable()
        if sources and monitor.wait_for_change(0, 5).version and monitor.has_nothing_to_read():
            for problem in monitor.snapshot.problems:
                if problem.given:
                    raise Unusable(f"{problem.source}: {problem.cause}")
        try:
            wants_demo = run_app(monitor, theme)
        except BadConfig as error:
            raise Unusable(str(error)) from error
    if wants_demo:
        from turnwatch.cli.demo import demo

        click.get_current_context().invoke(demo, read_only=read_only, theme=theme)


def _has_keyboard(sources: Sequence[str]) -> bool:
    """Piped bytes must never act as keys, so the keyboard has to be the terminal itself."""
    if sys.stdin.isatty():
        return True
    try:
        with open("/dev/tty") as terminal:
            if "-" not in sources and "/dev/stdin" not in sources:
                os.dup2(terminal.fileno(), 0)
    except OSError:
        return False
    return True
