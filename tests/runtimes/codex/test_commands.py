"""Stopping the commands that Codex leaves running. tests/interop does it behind the real one."""

import os
import subprocess

import pytest

from tests.support.terminal import Tmux
from tests.support.typist import Typist
from turnwatch.channels.processes import identify
from turnwatch.core.actions import Order
from turnwatch.core.session import Session
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.codex import terminal
from turnwatch.runtimes.codex.commands import stop
from turnwatch.runtimes.codex.home import Home
from turnwatch.runtimes.codex.writers import Writer
from turnwatch.runtimes.keys import LeftUnfinished, Reading


@pytest.fixture
def commands():
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as one,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other,
    ):
        yield one, other


def test_a_command_that_may_not_be_signalled_is_named_and_spares_no_other(commands, monkeypatch):
    under_sudo, other = commands
    kill = os.kill

    def kill_own(pid, number):
        if pid == under_sudo.pid:
            raise PermissionError
        kill(pid, number)

    monkeypatch.setattr(os, "kill", kill_own)
    with pytest.raises(LeftUnfinished, match=f"pid {under_sudo.pid}$"):
        stop([identify(command.pid) for command in commands])
    assert other.wait() == -9


def test_a_cancel_that_leaves_commands_running_says_so(commands, home, monkeypatch):
    """A message that waited starts the next turn at once, so Codex is never seen idle."""
    key = SessionKey("", "codex", "thread")
    monkeypatch.setattr(terminal, "writer_of", lambda process, home: Writer(process, [], {key.id}))
    monkeypatch.setattr(terminal, "read_screen", lambda screen: Reading("busy"))
    monkeypatch.setattr(terminal, "commands_since", lambda *_: [identify(commands[0].pid)])
    with Tmux() as tmux:
        cancel = terminal.key_controls(Typist(tmux, home / "agent").process, Home.find(), key.id)["cancel"]
        with pytest.raises(LeftUnfinished, match="still run"):
            cancel.send(Order("cancel", key, timeout=0), Session(key=key))
    assert commands[0].poll() is None
