"""The app: it carries snapshots, alerts, keys and the theme to whichever screen is showing."""

import asyncio
import contextlib
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable

from rich.console import Console
from textual import events
from textual.app import App

from turnwatch.config import BadConfig, config_path
from turnwatch.monitor.engine import Monitor
from turnwatch.output.notify import Notifier, headline
from turnwatch.ui.keys import Keymap
from turnwatch.ui.lines import Line
from turnwatch.ui.orders import Orders
from turnwatch.ui.screens.base import FullScreen
from turnwatch.ui.screens.main import MainScreen
from turnwatch.ui.terminal import Driver, holding_terminal, stop_job
from turnwatch.ui.themes import ColorScheme, theme_files
from turnwatch.ui.widgets.command_screen import CommandScreen

FRAME = 0.025  # the least time between two snapshots on screen
KEY_TAKES = 0.012  # shorter than a held key repeats, or reading would stop
MESSAGE_LASTS = 10.0


class Turnwatch(App[bool], inherit_bindings=False):
    """The Textual app, and its widgets' `AppContext`. Raises BadConfig.

    Its result is true if the user asked for the demo.
    """

    TITLE = "turnwatch"
    ENABLE_COMMAND_PALETTE = False  # the app has its own
    ALLOW_SELECT = False

    def __init__(self, monitor: Monitor, theme: str | None = None) -> None:
        plain = bool(os.environ.get("NO_COLOR"))
        if not plain:
            os.environ.pop("NO_COLOR", None)  # empty means unset, but not to Textual
        super().__init__(driver_class=Driver, ansi_color=plain or None)
        self.monitor = monitor
        self.keys = Keymap(monitor.config.keys)
        if theme is None and monitor.config.theme not in theme_files():
            known = ", ".join(theme_files())
            raise BadConfig(f"{config_path()}: theme: {monitor.config.theme!r} is none of {known}")
        self.animation_level = "none"
        self.message: Line = []
        self.pager: subprocess.Popen[bytes] | None = None
        self.crash: Exception | None = None
        self.error_console = Console(quiet=True)  # Textual's report of a crash shows local variables
        self._message_until = self._pulled = 0.0
        self._pull_due = False
        self._set_scheme(ColorScheme(theme or monitor.config.theme, plain))

    def get_default_screen(self) -> MainScreen:
        self.main = MainScreen(Orders(self))
        return self.main

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._notifier = Notifier(
            self.monitor.config.notifications, lambda text: self.from_thread(lambda: self.warn(text))
        )
        self.monitor.on_change = self._changed
        self.set_interval(1, self._tick)

    def on_unmount(self) -> None:
        self.monitor.on_change = None
        self._notifier.close()
        self.main.orders.finish()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Paste) and isinstance(self.screen, CommandScreen):
            if not self.screen.take_paste(event.text):
                await super().on_event(event)
        elif not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
        elif event.key == "ctrl+c":
            self.exit()
        elif event.key == "ctrl+z" and not self.keys.commands_for("ctrl+z"):
            with self.suspend(), self.monitor.paused():
                stop_job()
        elif isinstance(self.screen, CommandScreen):
            self.monitor.make_way(KEY_TAKES)
            self.say([])
            await self.screen.take_key(event)

    async def open_help(self) -> None:
        from turnwatch.ui.dialogs.help import Help

        await self.push_screen(Help())

    async def open_palette(self) -> None:
        from turnwatch.ui.dialogs.command_palette import CommandPalette

        if isinstance(self.screen, CommandScreen):
            await self.push_screen(CommandPalette(self.screen))

    # From other threads

    def from_thread(self, callback: Callable[[], object]) -> None:
        """Unlike `call_from_thread`, this never waits for the screen."""
        self.call_later(callback)

    def _changed(self) -> None:
        if not self._pull_due:
            self._pull_due = True
            self.from_thread(self._pull_soon)

    def _pull_soon(self) -> None:
        wait = self._pulled + FRAME - time.monotonic()
        if wait > 0:
            self._event_loop.call_later(wait, self.call_later, self._pull)
        else:
            self._pull()

    def _pull(self) -> None:
        self._pull_due, self._pulled = False, time.monotonic()
        _pace_collector(len(self.monitor.snapshot.sessions))
        if alerts := self.monitor.take_alerts():
            if self._driver:
                self._driver.write(self._notifier.notify(alerts))
            if not self.message:
                self.say([("◆ ", "warning"), (headline(alerts[-1]), "")])
        self.update_screens()

    def update_screens(self) -> None:
        for screen in reversed(self.screen_stack):
            if isinstance(screen, CommandScreen) and screen.is_mounted:
                screen.update()
                if screen.styles.background.a == 1:
                    break

    def _tick(self) -> None:
        if self.message and time.monotonic() > self._message_until:
            self.say([])
        if self.scheme.file_changed():
            self.use_theme(self.scheme.name)
        # After a quiet minute, every age on the screen is in minutes. A list of thousands is costly to count.
        pause = max(0.5, len(self.monitor.snapshot.sessions) / 2000) if self.monitor.changed_within(70) else 6
        if time.monotonic() - self._pulled > pause:
            self._pull()

    # Messages

    def say(self, message: Line) -> None:
        if message or self.message:
            self.message, self._message_until = message, time.monotonic() + MESSAGE_LASTS
            for screen in self.screen_stack:
                if isinstance(screen, FullScreen):
                    screen.footer.redraw()

    def warn(self, text: str) -> None:
        self.say([("✗ ", "bad"), (text, "")])

    def inform(self, text: str) -> None:
        self.say([("✓ ", "good"), (text, "")])

    def fail(self, error: Exception) -> None:
        raise error

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or error
        super()._handle_exception(error)

    # Themes

    def use_theme(self, name: str) -> None:
        try:
            self._set_scheme(ColorScheme(name, self.scheme.plain))
        except BadConfig as error:
            self.warn(str(error))
        else:
            self.inform(f"theme {name}")

    def next_theme(self) -> None:
        names = list(theme_files())
        start = names.index(self.scheme.name) + 1 if self.scheme.name in names else 0
        for name in names[start:] + names[:start]:
            self.use_theme(name)
            if self.scheme.name == name:
                return

    def _set_scheme(self, scheme: ColorScheme) -> None:
        self.scheme = scheme
        # Textual restyles only when the name changes.
        name = "turnwatch-b" if self.theme == "turnwatch-a" else "turnwatch-a"
        self.register_theme(scheme.for_textual(name))
        self.theme = name


def _pace_collector(sessions: int) -> None:
    """Painting leaves cycles, and collecting many at once freezes the screen.

    But the new views of a large fleet, which hold no cycles, should not set it off at every update.
    """
    gc.set_threshold(min(max(2000, 15 * sessions), 15_000), 5, 10)


def run_app(monitor: Monitor, theme: str | None = None) -> bool:
    """True if the user asked for the demo. Raises BadConfig, and SystemExit after a signal or a crash."""
    app = Turnwatch(monitor, theme)
    sys.setswitchinterval(0.001)  # or a key waits for the engine's thread at every step
    _pace_collector(0)

    def end(number: int) -> None:
        if app.pager:
            if number == signal.SIGINT:
                return  # Ctrl-C is the pager's
            app.pager.terminate()
        with contextlib.suppress(RuntimeError):  # the loop is closed: it is ending already
            loop.call_soon_threadsafe(lambda: app.exit(return_code=128 + number))

    with asyncio.Runner() as runner, holding_terminal(end):
        loop = runner.get_loop()
        wants_demo = runner.run(app.run_async())
    if app.crash:
        # Where, but not the message or any value: those may hold an agent's text or a key.
        frames = "".join(traceback.format_tb(app.crash.__traceback__))
        raise SystemExit(f"{frames}turnwatch: the screen failed with {type(app.crash).__name__}")
    if app.return_code == 1:
        raise SystemExit("turnwatch: the keyboard cannot be read; is the terminal set to UTF-8?")
    if app.return_code:
        raise SystemExit(app.return_code)
    return bool(wants_demo)
