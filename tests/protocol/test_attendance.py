"""A hook can tell whether the app is open."""

import os

import pytest

from tests.support.commands import TURNWATCH
from tests.support.terminal import Tmux
from turnwatch import emit
from turnwatch.paths import state_folder
from turnwatch.runtimes.hook_files import is_attended


@pytest.mark.parametrize(("flags", "attended"), [([], True), (["--read-only"], False)])
def test_only_an_app_that_can_answer_counts_as_open(home, flags, attended):
    with emit.Session("Tidy the ledger"), Tmux() as tmux:
        pane = tmux.start([*TURNWATCH, *flags], env=dict(os.environ), cwd=home)
        pane.wait_for("Tidy the ledger")
        assert is_attended(str(state_folder())) is attended
        pane.press("q")
        pane.wait_for_exit()
    assert not is_attended(str(state_folder()))
