"""The hook, run as Claude Code runs it: by a shell, with the installed command."""

import json
import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.waiting import wait_for
from turnwatch.paths import spool_folder, state_folder
from turnwatch.runtimes.claude_code.hook import socket_path
from turnwatch.runtimes.claude_code.settings import EVENTS, hook_command

RECORDINGS = Path(__file__).parents[2] / "recordings/claude-code"
CALL = {"type": "tool_use", "id": "c1", "name": "Bash", "input": {"command": "deploy sk-ant-" + "a1" * 20}}
REQUEST = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": CALL["input"]}


def fire(payload, command=None):
    data = payload if isinstance(payload, bytes) else json.dumps({"session_id": "s1", **payload}).encode()
    return subprocess.run(command or hook_command(), shell=True, input=data, capture_output=True)


def notes():
    lines = [line for path in spool_folder().glob("*.jsonl") for line in path.read_text().splitlines()]
    return [json.loads(line) for line in lines]


def test_recorded_events_become_notes():
    for line in (RECORDINGS / "tui_hooks.hooks.jsonl").read_bytes().splitlines():
        if json.loads(line)["hook_event_name"] in EVENTS:
            done = fire(line)
            assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    header, *events = notes()
    assert (header["type"], header["runtime"], header["role"]) == ("turnwatch", "claude-code", "notes")
    assert {event["context_limit"] for event in events if event["type"] == "usage"} == {200_000}
    stages = [event.get("outcome", "started") for event in events if event["type"] != "usage"]
    assert stages == ["started", "failed", "started", "ok"]
    [file] = spool_folder().iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


def test_a_compaction_with_no_end_does_not_hide_the_next():
    for _ in range(2):
        fire({"hook_event_name": "PreCompact", "trigger": "auto"})
    assert [event.get("outcome", "started") for event in notes()[1:]] == ["started", "cancelled", "started"]


def test_it_never_fails_the_agent(home):
    event = {"hook_event_name": "PreCompact"}
    runs = [fire(b""), fire(b"[1]"), fire(event, hook_command().replace("hook.py", "gone.py"))]
    (home / ".local").write_text("not a folder")
    runs.append(fire(event))
    assert {(run.returncode, run.stdout) for run in runs} == {(0, b"")}


class Dialog:
    """A permission dialog as the hook sees one: a call in the transcript, and a waiting registry entry."""

    def __init__(self, home, entrypoint="cli"):
        self.entry = home / ".claude/sessions" / f"{os.getpid()}.json"
        self.entry.parent.mkdir(parents=True)
        self.set_status("waiting")
        transcript = home / "transcript.jsonl"
        answered = [CALL | {"id": "c0"}, {"type": "tool_result", "tool_use_id": "c0"}]
        records = [{"type": "assistant", "message": {"content": [block]}} for block in [*answered, CALL]]
        transcript.write_text("".join(json.dumps(record) + "\n" for record in records))
        variables = {**os.environ, "CLAUDE_PID": str(os.getpid()), "CLAUDE_CODE_ENTRYPOINT": entrypoint}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.hook = subprocess.Popen(hook_command(), shell=True, env=variables, **pipes)
        with self.hook.stdin as stdin:
            stdin.write(
                json.dumps({**REQUEST, "session_id": "s1", "transcript_path": str(transcript)}).encode()
            )
        self.socket = socket_path(str(state_folder()), "s1", "c1")

    def set_status(self, status, since=1):
        entry = {"pid": os.getpid(), "sessionId": "s1", "status": status, "statusUpdatedAt": since}
        self.entry.write_text(json.dumps(entry))

    def order(self, **fields):
        wait_for(notes)
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(self.socket)
            link.sendall(json.dumps({"session": "s1", "request": "c1", **fields}).encode() + b"\n")
            return json.loads(link.recv(1000))["ok"]

    def output(self):
        with self.hook.stdout as stdout:
            printed = stdout.read()
        assert self.hook.wait() == 0
        assert not os.path.exists(self.socket)
        return printed


@pytest.mark.parametrize(("action", "behavior"), [("approve", "allow"), ("deny", "deny")])
def test_it_passes_on_the_operators_answer(home, action, behavior):
    dialog = Dialog(home)
    assert dialog.order(action=action)
    assert json.loads(dialog.output())["hookSpecificOutput"]["decision"]["behavior"] == behavior
    _, opened, closed = notes()
    assert (opened["request"], opened["text"]) == ("c1", "Bash deploy [masked]")
    assert (closed["type"], closed["request"]) == ("request_closed", "c1")


@pytest.mark.parametrize("afterwards", ["busy", "waiting"])
def test_it_decides_nothing_by_itself(home, afterwards):
    dialog = Dialog(home)
    assert not dialog.order(action="approve", request="c0")
    assert not dialog.order(action="approve", session="s2")
    assert not dialog.order(action="cancel")
    dialog.set_status(afterwards, since=2)  # the user answered in the terminal
    assert dialog.output() == b""
    assert notes()[-1]["type"] == "request_closed"


def test_it_does_not_hold_up_a_headless_run(home):
    assert Dialog(home, "sdk-cli").output() == b""
    assert notes() == []
