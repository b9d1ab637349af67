import json

import pytest

from tests.support.reading import RECORDINGS
from turnwatch.channels.tmux import Screen
from turnwatch.runtimes.codex.terminal import read_screen

SCREENS = {
    name: Screen(screen["styled"], tuple(screen["cursor"]), screen["title"])
    for name, screen in json.loads((RECORDINGS / "codex/screens.json").read_bytes()).items()
}
READINGS = {
    "idle": ("idle", ""),
    "draft": ("idle", "my draft"),
    "slash_command": ("idle", "/compact"),
    "busy": ("busy", ""),
    "approval": ("dialog", None),
    "patch_approval": ("dialog", None),
}


@pytest.mark.parametrize("name", SCREENS)
def test_any_other_screen_than_these_is_unknown(name):
    assert read_screen(SCREENS[name]) == READINGS.get(name, ("unknown", None))


def test_the_status_line_alone_shows_that_it_is_busy():
    assert read_screen(SCREENS["busy"]._replace(title="")).state == "busy"


def test_an_input_box_with_only_spaces_is_not_taken_for_empty():
    idle = SCREENS["idle"]
    assert (
        read_screen(idle._replace(styled=idle.styled.replace("Ask Codex to do anything", " "))).draft is None
    )
