"""What needs files beside the code. `make wheel` runs this on real installs, through INSTALLED_TURNWATCH."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.reading import RECORDINGS
from tests.support.terminal import Tmux

COMMAND = os.environ.get("INSTALLED_TURNWATCH", "turnwatch")


def run(*arguments):
    return subprocess.run(
        [COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )


def test_the_demo_prints_its_table():
    assert "hung_tool" in run("demo").stdout


def test_a_recording_is_watched_in_every_theme(home):
    recording = shutil.copy(RECORDINGS / "codex/error_401.rollout.jsonl", home)
    themes = [path.stem for path in (Path(__file__).parent.parent / "themes").iterdir()]
    with Tmux() as tmux:
        panes = [
            tmux.start([COMMAND, recording, "--theme", name], env=dict(os.environ), cwd=home)
            for name in themes
        ]
        for pane in panes:
            pane.wait_for("llm.auth")
            pane.press("q")
        assert [pane.wait_for_exit() for pane in panes] == [0, 0, 0, 0]


def test_the_hooks_and_the_extension_are_included(home):
    run("install", "pi", "--yes")
    assert "session_start" in (home / ".pi/agent/extensions/turnwatch.js").read_text()
    run("install", "copilot-cli", "--yes")
    assert "joinSession" in (home / ".copilot/extensions/turnwatch/extension.mjs").read_text()
    run("install", "claude-code", "--yes")
    assert "turn.abort" in (home / ".claude/skills/turnwatch/hooks/register.js").read_text()
    hook = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreCompact"][0]["hooks"][0][
        "command"
    ]
    payload = json.dumps({"hook_event_name": "PreCompact", "session_id": "abc", "trigger": "manual"})
    subprocess.run(hook, shell=True, input=payload, text=True, check=True)
    assert json.loads(run("sessions", "--json").stdout)["id"] == "abc"


def test_docker_agents_hooks_are_included(home):
    run("install", "docker-agent", "--yes")
    drop_in = (home / ".config/cagent/hooks.d/turnwatch.yaml").read_text()
    hook = json.loads(re.search(r'command: (".*")', drop_in)[1])
    for event in ("session_start", "permission_request"):
        payload = {"hook_event_name": event, "session_id": "abc", "tool_use_id": "1", "tool_name": "shell"}
        subprocess.run(hook, shell=True, input=json.dumps(payload), text=True, check=True)
    assert json.loads(run("sessions", "--all", "--json").stdout)["runtime"] == "docker-agent"


@pytest.mark.parametrize("extra", ["langchain", "openai-agents", "pydantic-ai"])
def test_an_adapter_without_its_framework_names_an_extra_that_exists(home, extra):
    (home / "agents").mkdir()  # the user's own, which is not the SDK
    program = f"""
import importlib.metadata, sys, turnwatch.adapters._importing
assert {extra!r} in importlib.metadata.metadata("turnwatch").get_all("Provides-Extra")
sys.path[1:] = []  # where the frameworks are installed, if they are
import turnwatch.adapters.{extra.replace("-", "_")}
"""
    python = Path(COMMAND).with_name("python") if os.path.isabs(COMMAND) else sys.executable
    failed = subprocess.run([python, "-c", program], cwd=home, capture_output=True, text=True)
    assert failed.stderr.endswith(f"This adapter needs it: pip install 'turnwatch[{extra}]'\n")
