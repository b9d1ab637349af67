import json

import pytest

from tests.support.reading import RECORDINGS
from turnwatch.channels.terminal import Screen
from turnwatch.runtimes.copilot_cli.records import PermissionAsked
from turnwatch.runtimes.copilot_cli.requests import permission
from turnwatch.runtimes.copilot_cli.screen import dialog, read_screen

SCREENS = {
    name: Screen("\n".join(lines))
    for name, lines in json.loads((RECORDINGS / "copilot-cli/screens.json").read_bytes()).items()
}
READINGS = {
    "idle": ("idle", ""),
    "draft": ("idle", "my draft"),
    "slash_command": ("idle", "/compact"),
    "sidebar": ("idle", ""),
    "background_shells": ("idle", ""),
    "background_agents": ("busy", ""),
    "busy": ("busy", ""),
    "compacting": ("busy", ""),
    "sessions_tab": ("unknown", None),
    "sidebar_with_the_keys": ("unknown", None),
}
HEREDOC = "cat > f <<X\n" + "".join(f"line {number}\n" for number in range(60)) + "X"


def request(prompt=None, **fields):
    return permission("s", 0, PermissionAsked("r", fields, prompt), "/")


def shell(command, prompt=None):
    return request(prompt, kind="shell", fullCommandText=command)


REQUESTS = {
    "command": shell("touch x2"),
    "typing": shell("touch q"),
    "long": shell(HEREDOC),
    "write": request(kind="write", fileName="/home/user/with/a/long/way/project/zz.txt", diff="+a"),
    "mcp": request(kind="mcp", serverName="forms", toolName="forms-ask"),
    "path": request({"kind": "path", "paths": ["/etc/hostname"]}, kind="read", path="/etc/hostname"),
    "path_shell": shell("touch /etc/zz_none/x", {"kind": "path", "paths": ["/etc/zz_none/x"]}),
}


@pytest.mark.parametrize("name", SCREENS)
def test_each_screen_is_read_and_any_other_than_these_is_a_dialog(name):
    assert read_screen(SCREENS[name]) == READINGS.get(name, ("dialog", None))


@pytest.mark.parametrize("name", REQUESTS)
def test_a_dialog_is_for_its_own_request_alone(name):
    shown = dialog(SCREENS[name])
    assert [other for other, asked in REQUESTS.items() if shown.is_for(asked)] == [name]


@pytest.mark.parametrize("command", ["touch x", "touch x2; rm -r .", "sudo touch x2", "two", "read touch"])
def test_a_dialog_is_not_for_a_command_that_is_only_like_its_own(command):
    assert not dialog(SCREENS["command"]).is_for(shell(command))


def test_the_question_about_a_path_is_not_the_one_about_its_command():
    assert not dialog(SCREENS["path_shell"]).is_for(shell("touch /etc/zz_none/x"))


def test_a_masked_secret_stands_for_what_the_dialog_shows():
    assert dialog(SCREENS["command"]).is_for(shell("touch [masked]"))


def test_the_users_own_words_are_told_from_the_option_that_takes_them():
    typed = dialog(SCREENS["typing"]).options[-1]
    assert (typed.is_selected, typed.takes_message, typed.message.strip()) == (True, True, "my own")
