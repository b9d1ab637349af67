"""The real Docker Agent after `turnwatch install docker-agent`."""

import os
import subprocess

import pytest

from tests.interop.docker_agent import Tui, ask, needs_docker_agent, prepare, shell
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.watching import act, errors_of, is_sleeping, session_where, submit
from tests.support.commands import TURNWATCH, objects, turnwatch
from tests.support.reading import read
from tests.support.waiting import wait_for
from turnwatch.paths import state_folder

pytestmark = needs_docker_agent
OUTSIDE_TMUX = ("env", "-u", "TMUX", "-u", "TMUX_PANE")
DIALOG = "Do you want to allow this tool call?"
OVERFLOW = Fail(400, "This model's maximum context length is 8000 tokens", "context_length_exceeded")
UNTIL_GO = "until test -e go; do sleep 0.1; done"


@pytest.fixture
def env(model, agent_env, project):
    assert turnwatch("install", "docker-agent", "--yes").returncode == 0
    return prepare(model, agent_env, project)


def start(tmux, env, project, *flags, prefix=()):
    pane = tmux.start([*prefix, "docker-agent", "run", *flags, "agent.yaml"], env=env, cwd=project)
    pane.wait_for("Type your message here")
    return pane


def say(pane, text):
    pane.wait_until_gone("Esc to interrupt")
    submit(pane, text)


def asking(text, **wanted):
    return session_where(fits=lambda seen: (seen["request"] or {}).get("text") == text, **wanted)


def delegate(task):
    return Reply(calls=[Call("transfer_task", {"agent": "reviewer", "task": task, "expected_output": ""})])


def cancel_at_next_step(session, release):
    """Lets the running step end only once the hook has the order."""
    command = [*TURNWATCH, "cancel", session["id"], "--yes", "--timeout", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as cancel:
        wait_for(lambda: any(state_folder().glob("docker-agent/*/cancel")))
        release()
        receipt = cancel.communicate()[0]
    assert (cancel.returncode, "once a running call has finished" in receipt) == (0, True), receipt


def test_in_tmux_its_own_dialogs_open_at_once_and_are_answered(model, tmux, env, project):
    pane = start(tmux, env, project)
    files = {"a", "b", "c"}
    model.script(
        Reply(calls=[Call("shell", {"cmd": f"touch {name}"}) for name in sorted(files)]),
        ask("Which name?"),
        delegate("Look it over"),
        shell("touch reviewed"),
        Reply("Fine."),
        shell("touch never"),
    )
    say(pane, "Make three files")
    session = session_where(fits=lambda seen: len(seen["queued_requests"]) == 2, state="waiting")
    first, (second, third) = session["request"], session["queued_requests"]
    act("approve", session, "--request", second["id"], outcome="refused")
    act("approve", session)
    act("deny", session, "--message", "Not that one")
    pane.wait_until_gone("Why reject")
    pane.wait_for(DIALOG)
    pane.press("y")

    assert asking("Which name?")["state"] == "waiting"
    assert {name for name in files if (project / name).exists()} == {first["text"][-1], third["text"][-1]}
    assert model.requests[-1].mentions("Not that one")
    pane.wait_for("Type your response")
    submit(pane, "Comice")
    act("approve", asking("shell touch reviewed", parent=session["id"]))
    asking("shell touch never")
    act("cancel", session)
    session_where(id=session["id"], state="idle", last_turn="cancelled")
    assert ((project / "reviewed").exists(), (project / "never").exists()) == (True, False)
    assert errors_of(session) == [("tool.approval_denied", None, False)]

    model.script(shell("sleep 600"))
    say(pane, "Wait")
    act("approve", asking("shell sleep 600"))
    wait_for(lambda: is_sleeping(pane))
    act("cancel", session)
    wait_for(lambda: not is_sleeping(pane))


def test_outside_tmux_an_approval_waits_only_for_an_open_app(model, tmux, env, project):
    pane = start(tmux, env, project, prefix=OUTSIDE_TMUX)
    model.script(*(shell(f"touch {name}") for name in "abcde"))
    say(pane, "Make files")
    pane.wait_for(DIALOG)
    session = asking("shell touch a")
    assert "its own dialog" in act("approve", session, outcome="refused")["detail"]
    act("cancel", session, outcome="refused")

    app = tmux.start(TURNWATCH, env=dict(os.environ), cwd=project)
    app.wait_for("needs you")
    pane.press("y")
    asking("shell touch b")
    assert DIALOG not in pane.screen()
    pane.press("Left")
    pane.wait_for(DIALOG, timeout=5)
    pane.press("y")
    act("approve", asking("shell touch c"))
    act("deny", asking("shell touch d"), "--message", "Not that one")
    asking("shell touch e")
    app.press("q")
    pane.wait_for(DIALOG, timeout=5)
    assert model.requests[-1].ends_with("Not that one")
    assert [name for name in "abcde" if (project / name).exists()] == ["a", "b", "c"]
    assert errors_of(session) == [("tool.approval_denied", None, False)]


def test_steer_cancel_compactions_and_errors(model, tmux, env, project):
    pane = start(tmux, env, project, "--yolo", prefix=OUTSIDE_TMUX)
    gate = Gate()
    model.script(shell(UNTIL_GO), shell("true"), Reply("Done.", gate=gate))
    say(pane, "Work")
    session = session_where(state="working", fits=lambda seen: "steer" in seen["can"])
    wait_for(lambda: is_sleeping(pane))
    assert act("steer", session, "Use tabs")["detail"] == "queued"
    (project / "go").touch()
    gate.wait_until_reached()
    assert [request.mentions("Use tabs") for request in model.requests if request.has_tools] == [0, 1, 1]
    act("steer", session, "Too late")
    gate.release()
    session_where(state="idle", last_turn="completed")
    steers = [(steer.text, steer.status) for steer in read().root.steers]
    assert steers == [("Use tabs", "delivered"), ("Too late", "dropped")]

    (project / "go").unlink()
    model.script(delegate("Wait"), shell(UNTIL_GO))
    say(pane, "Delegate")
    wait_for(lambda: is_sleeping(pane))
    cancel_at_next_step(session, (project / "go").touch)
    session_where(id=session["id"], state="idle", last_turn="cancelled")
    session_where(parent=session["id"], state="ended", last_turn="cancelled")
    assert (objects("errors"), model.unscripted, model.requests[-1].mentions("Too late")) == ([], [], False)

    overflows_compacts_and_fails(model, session, lambda text: say(pane, text))
    model.script(shell("sleep 600"))
    say(pane, "Wait")
    wait_for(lambda: is_sleeping(pane))
    act("terminate", session)
    session_where(id=session["id"], state="ended")


def overflows_compacts_and_fails(model, session, say):
    model.script(OVERFLOW, Fail(401, "Bad key"))
    say("Overflow")
    session_where(id=session["id"], state="failed")
    say("/compact")
    session_where(id=session["id"], compactions_ok=2)
    root = read().root
    assert [(c.trigger, c.outcome) for c in root.compactions] == [("overflow", "ok"), ("manual", "ok")]
    assert sorted(errors_of(session)) == [("llm.auth", 401, True), ("llm.context_overflow", None, False)]
    assert root.counts.errors == 2


def test_beside_the_event_stream_nothing_is_counted_twice(model, tmux, env, project):
    tui = Tui(tmux, env, project, prefix=OUTSIDE_TMUX)
    model.script(shell(UNTIL_GO))
    tui.say("Wait")
    act("approve", asking(f"shell {UNTIL_GO}"))
    wait_for(lambda: is_sleeping(tui.pane))
    cancel_at_next_step(tui.session, (project / "go").touch)
    found = session_where(id=tui.id, state="idle", last_turn="cancelled")
    assert (found["prompts"], found["tool_calls"], errors_of(found)) == (1, 1, [])
    overflows_compacts_and_fails(model, tui.session, tui.say)


def test_a_headless_run_is_never_left_waiting(model, env, project):
    """It answers its own requests at once, and the agent drops an answer that comes during a hook."""
    config = project / "agent.yaml"
    config.write_text(config.read_text().replace("    sub_agents", "    max_iterations: 1\n    sub_agents"))
    for flags, made in (["--json"], False), (["--yolo"], True):
        model.script(shell("touch made"), *[Reply("Done.")] * made)
        command = ["docker-agent", "run", "--exec", *flags, "agent.yaml", "Make it"]
        subprocess.run(command, env=env, cwd=project, capture_output=True, timeout=60, check=True)
        assert ((project / "made").exists(), model.steps_left) == (made, 0)
    assert [error["code"] for error in objects("errors")][:1] == ["tool.approval_denied"]
