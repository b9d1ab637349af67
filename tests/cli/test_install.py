import json
import os
import stat

import pytest

from tests.support.commands import TURNWATCH, turnwatch
from tests.support.terminal import Tmux
from turnwatch.runtimes.registry import runtimes

THEIRS = {
    "model": "opus",
    "env": {"NOTE": "naïve"},
    "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}], "SessionEnd": []},
}


@pytest.fixture
def settings(home):
    path = home / ".claude/settings.json"
    path.parent.mkdir()
    path.write_text(json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n")
    return path


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [runtime.name for runtime in runtimes() if runtime.installer])
def test_every_add_on_is_shown_safe_to_repeat_and_undone(home, name):
    first = turnwatch("install", name, "--yes")
    installed = files(home)
    assert first.returncode == 0 and installed
    assert all(f"+++ {path}" in first.stdout for path in installed)
    assert "Already installed" in turnwatch("install", name).stdout
    assert files(home) == installed
    assert turnwatch("uninstall", name, "--yes").returncode == 0
    assert files(home) == {}
    assert "Not installed" in turnwatch("uninstall", name).stdout


def test_other_settings_links_and_modes_are_kept(settings, home):
    real = settings.rename(home / "dotfile.json")
    real.chmod(0o640)
    settings.symlink_to(real)
    before = real.read_bytes()
    turnwatch("install", "claude-code", "--yes")
    after = json.loads(real.read_text())
    assert after["hooks"]["Stop"][0] == THEIRS["hooks"]["Stop"][0] and len(after["hooks"]["Stop"]) == 2
    turnwatch("uninstall", "claude-code", "--yes")
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode), settings.is_symlink()) == (
        before,
        0o640,
        True,
    )


def test_hooks_of_an_earlier_installation_are_replaced(settings, home):
    turnwatch("install", "claude-code", "--yes", env={**os.environ, "TURNWATCH_STATE_DIR": f"{home}/earlier"})
    assert "out of date" in turnwatch("doctor").stdout
    turnwatch("install", "claude-code", "--yes")
    assert "earlier" not in settings.read_text()
    assert len(json.loads(settings.read_text())["hooks"]["PreCompact"]) == 1


@pytest.mark.parametrize("content", ['{"model": ', "[]", '{"hooks": {"Stop": "mine"}}'])
def test_settings_that_make_no_sense_are_left_alone(settings, content):
    settings.write_text(content)
    done = turnwatch("install", "claude-code", "--yes")
    assert (done.returncode, settings.read_text()) == (1, content)
    assert "left as it is" in done.stderr and "Traceback" not in done.stderr


def test_piped_text_is_no_answer(settings):
    done = turnwatch("install", "claude-code", stdin=b"y\n")
    assert (done.returncode, json.loads(settings.read_text())) == (1, THEIRS)
    assert "--yes" in done.stderr and "PreCompact" in done.stdout


@pytest.mark.parametrize(("answer", "meanwhile", "status"), [("y", None, 0), ("", None, 1), ("y", "{}", 1)])
def test_the_question(settings, answer, meanwhile, status):
    with Tmux() as tmux:
        pane = tmux.start([*TURNWATCH, "install", "claude-code"], env=dict(os.environ))
        pane.wait_for("[y/N]")
        if meanwhile:
            settings.write_text(meanwhile)
        pane.type(answer + "\n")
        assert pane.wait_for_exit() == status
    assert ("PreCompact" in settings.read_text()) == (status == 0)


def test_a_runtime_with_no_add_on_is_bad_usage():
    done = turnwatch("install", "codex")
    assert done.returncode == 2 and "claude-code" in done.stderr
