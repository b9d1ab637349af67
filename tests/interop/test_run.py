"""`turnwatch run` around the real agents: the same run as without it, and controllable."""

import json
import signal
import subprocess

import pytest

from tests.interop import claude_code, docker_agent, pi
from tests.interop.codex import Codex
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.opencode import OpenCode
from tests.interop.watching import act, session_where
from tests.support.commands import TURNWATCH, objects
from tests.support.waiting import wait_for

WRAPPER = [*TURNWATCH, "run", "--"]
COMMANDS = {
    "claude-code": claude_code.HEADLESS,
    "codex": ["codex", "exec", "--json"],
    "pi": [*pi.COMMAND, "--mode", "json"],
    "opencode": ["opencode", "run", "--format", "json"],
    "docker-agent": ["docker-agent", "run", "--exec", "--json", "--yolo", "agent.yaml"],
}
RUNTIMES = [*list(COMMANDS)[:-1], pytest.param("docker-agent", marks=docker_agent.needs_docker_agent)]
SET_UP = {"claude-code": claude_code.Claude, "codex": Codex, "pi": pi.Pi, "opencode": OpenCode}


@pytest.fixture
def start(runtime, model, agent_env, project):
    if runtime in SET_UP:
        env = SET_UP[runtime](model, None, agent_env, project).env
    else:
        env = docker_agent.prepare(model, agent_env, project)

    def start(*command, stdin=subprocess.DEVNULL):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=env | {"PWD": str(project)}, cwd=project, **pipes)

    return start


def outcome(run):
    """Ids and times differ from run to run, and a few records come in either order."""
    output, _ = run.communicate()
    return run.returncode, {json.loads(line)["type"] for line in output.split(b"\n") if line}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_failed_run_ends_as_it_would_alone(runtime, start, model):
    model.rule(lambda request: request.has_tools, Fail(400))
    wrapped = outcome(start(*WRAPPER, *COMMANDS[runtime], "Say hello"))
    (session,) = objects("sessions", "--all")
    assert (session["runtime"], session["state"], session["prompts"]) == (runtime, "failed", 1)
    assert [error["code"] for error in objects("errors")] == ["llm.invalid_request"]
    assert wrapped[1] and wrapped == outcome(start(*COMMANDS[runtime], "Say hello"))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_interrupt_ends_it_as_it_would_alone(runtime, start, model):
    def interrupted(*wrapper):
        gate = Gate()
        model.script(Reply("Too late.", gate=gate))
        run = start(*wrapper, *COMMANDS[runtime], "Say hello")
        gate.wait_until_reached()
        run.send_signal(signal.SIGINT)
        run.communicate()
        gate.release()
        return run.returncode

    status = interrupted(*WRAPPER)
    (session,) = objects("sessions", "--all")
    assert session["state"] == "ended"
    if runtime != "opencode":  # which has printed nothing yet, not even its session's id
        assert session["findings"] == []
    assert status == interrupted()


@pytest.mark.parametrize("runtime", [each for each in RUNTIMES if each != "opencode"])  # it is silent so far
def test_terminate_ends_the_agent_and_its_wrapper(runtime, start, model):
    gate = Gate()
    model.script(Reply("Too late.", gate=gate))
    run = start(*WRAPPER, *COMMANDS[runtime], "Say hello")
    gate.wait_until_reached()
    session = session_where(runtime=runtime, fits=lambda found: "terminate" in found["can"])
    act("terminate", session)
    run.communicate()
    gate.release()
    session_where(id=session["id"], state="ended", can=[])


def test_pi_is_denied_on_stdin(model, agent_env, project):
    model.script(Reply(calls=[Call("write", {"path": "a.txt", "content": "a"})]), Reply("Not written."))
    options = {
        "env": pi.Pi(model, None, agent_env, project).env,
        "cwd": project,
        "stdout": subprocess.DEVNULL,
    }
    with subprocess.Popen([*WRAPPER, *pi.COMMAND, "--mode", "rpc"], stdin=subprocess.PIPE, **options) as run:
        run.stdin.write(b'{"type":"prompt","message":"Write it"}\n')
        run.stdin.flush()
        session = session_where(state="waiting")
        act("deny", session)
        session_where(id=session["id"], state="idle", tool_failures=1)
    assert not (project / "a.txt").exists()


@pytest.mark.parametrize(
    ("runtime", "command", "prompt", "tool"),
    [
        (
            "claude-code",
            [*claude_code.HEADLESS, "--input-format", "stream-json"],
            {"type": "user", "message": {"role": "user", "content": "Run the checks"}},
            "Bash",
        ),
        ("pi", [*pi.COMMAND, "--mode", "rpc"], {"type": "prompt", "message": "Run the checks"}, "bash"),
    ],
    ids=["claude-code", "pi"],
)
def test_steer_cancel_and_compact_on_stdin(runtime, command, prompt, tool, start, model, project):
    (project / "wait.sh").write_text("touch waiting\nuntil rm go 2>/dev/null; do sleep 0.1; done\n")
    wait = Reply(calls=[Call(tool, {"command": "sh wait.sh"})])
    model.script(wait, wait, Reply("Hello again."))
    run = start(*WRAPPER, *command, stdin=subprocess.PIPE)
    run.stdin.write(json.dumps(prompt).encode() + b"\n")
    run.stdin.flush()
    wait_for((project / "waiting").exists)
    session = session_where(state="working", tool_calls=1, fits=lambda found: "cancel" in found["can"])
    act("steer", session, "Skip the slow ones")
    (project / "go").touch()
    session_where(id=session["id"], steers=1, tool_calls=2)
    assert model.requests[-1].mentions("Skip the slow ones")
    act("cancel", session)
    session_where(id=session["id"], state="idle", last_turn="cancelled")
    act("compact", session)
    act("steer", session, "Say hello")
    session_where(id=session["id"], state="idle", last_turn="completed", compactions_ok=1)
    output, _ = run.communicate()
    assert (run.returncode, b"Hello again." in output) == (0, True)
    assert [found["state"] for found in objects("sessions", "--all")] == ["ended"]
