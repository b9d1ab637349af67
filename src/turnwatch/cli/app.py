"""Opening the app, for the commands `watch` and `demo`."""

import gc
import os
import sys
from collections.abc import Sequence

from turnwatch.cli.common import Unusable, open_monitor
from turnwatch.protocol.attendance import attending


def open_app(
    sources: Sequence[str],
    via: Sequence[str] = (),
    local: bool = False,
    read_only: bool = False,
    theme: str | None = None,
    as_json: bool = False,
) -> bool:
    """With no terminal it prints the sessions instead. True if the user left the app to open the demo."""
    if as_json or not sys.stdout.isatty() or not _has_keyboard(sources):
        from turnwatch.cli.sessions import print_sessions

        print_sessions(sources, via, local, as_json=as_json, read_only=read_only)
        return False
    sees_this_host = not read_only and (local or not (sources or via))
    with open_monitor(sources, via, local, read_only) as monitor, attending(sees_this_host):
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
            return run_app(monitor, theme)
        except BadConfig as error:
            raise Unusable(str(error)) from error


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
