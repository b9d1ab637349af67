"""A plain `codex`, whose threads run in its daemon, and an app-server that is given by its URL."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop.codex import ASKS_FIRST, Codex, needs_approval, shell
from tests.interop.harness import Fail, Gate, Reply
from tests.interop.watching import act, session_where
from tests.support.commands import TURNWATCH, objects, turnwatch
from tests.support.waiting import wait_for


@pytest.fixture
def codex(model, tmux, agent_env, project):
    return Codex(model, tmux, agent_env, project)


def test_every_action_from_the_command_line(codex, model, project):
    model.script(shell("sleep 900", wait_ms=250), Reply("The server is up."))
    pane = codex.start(*ASKS_FIRST, "Start the server")
    pane.wait_for("The server is up.")
    idle = session_where(state="idle", runtime="codex", cwd=str(project), title="A test")
    assert set(idle["can"]) >= {"compact", "steer"}
    assert "other sessions" in act("terminate", idle, outcome="refused")["detail"]
    assert "the daemon answers" in turnwatch("doctor").stdout

    # Cancel stops the turn's commands, the one that it left running too, and spares the server.
    model.script(shell("sleep 901", wait_ms=250), shell("sleep 902; true", wait_ms=300_000))
    codex.enter(pane, "Run the tests")
    wait_for(lambda: codex.commands() == {"900", "901", "902"})
    hung = session_where(state="working", activity="exec_command sleep 902; true")
    act("cancel", hung, "--turn", "an-earlier-turn", outcome="refused")
    assert act("cancel", hung, "--turn", hung["turn"])["via"] == "daemon socket"
    wait_for(lambda: codex.commands() == {"900"}, codex.commands)
    session_where(state="idle", last_turn="cancelled", tool_cancels=2, tool_failures=0)

    summary = Gate()
    model.script(Reply("A summary.", gate=summary))
    with ThreadPoolExecutor() as pool:
        compacting = pool.submit(act, "compact", idle)
        session_where(state="compacting")
        assert "already running" in act("compact", idle, outcome="refused")["detail"]
        summary.release()
        compacting.result()
    model.script(Fail(500), Fail(500))
    assert "llm.provider" in act("compact", idle, outcome="failed")["detail"]
    session_where(compactions_ok=1, compactions_failed=1)

    # A steer starts an idle session's next turn, and waits in a running one.
    thinking = Gate()
    model.script(Reply("Thinking.", gate=thinking), needs_approval("touch yes"))
    act("steer", idle, "Write the files")
    thinking.wait_until_reached()
    assert act("steer", idle, "Only the first")["detail"] == "queued"
    thinking.release()
    waiting = session_where(state="waiting", steers=1, activity="approve touch yes")
    assert model.requests[-1].mentions("Only the first")

    model.script(needs_approval("touch no"), Fail(401), Fail(401))
    assert not (project / "yes").exists()
    act("approve", waiting, "--request", waiting["pending"])
    session_where(state="waiting", activity="approve touch no")
    act("approve", waiting, "--request", waiting["pending"], outcome="refused")
    act("deny", waiting)
    session_where(state="failed", prompts=3, tool_calls=5, tool_failures=1)
    assert [path.name for path in project.glob("[!.]*")] == ["yes"]

    for rollout in codex.home.glob("sessions/*/*/*/*"):
        rollout.unlink()
    [error] = [error for error in objects("errors", "--code", "llm.auth") if error["fatal"]]
    assert (error["session"], error["http_status"], error["inferred"]) == (idle["id"], 401, False)


def test_every_action_from_the_app(codex, model, tmux, project):
    app = tmux.start(TURNWATCH, env=codex.env, size=(160, 50))

    def confirm(key, question):
        app.press(key)
        app.wait_for(question)
        app.press("y")

    model.script(shell("sleep 900", wait_ms=300_000))
    pane = codex.start(*ASKS_FIRST, "Run the tests")
    app.wait_for(re.compile("working.*sleep 900"))
    wait_for(codex.commands)
    confirm("x", "This ends the running turn")
    app.wait_for("cancel confirmed")
    app.wait_for("A test")
    wait_for(lambda: not codex.commands())

    summary = Gate()
    model.script(Reply("A summary.", gate=summary))
    confirm("c", "Compact A test?")
    app.wait_for("compacting")
    summary.release()
    app.wait_for(re.compile("ok +manual"))

    thinking, refusing = Gate(), Gate()
    model.script(
        Reply("Thinking.", gate=thinking), needs_approval("touch yes"), Fail(401, gate=refusing), Fail(401)
    )
    codex.wait_until_idle(pane)
    codex.enter(pane, "Write the files")
    thinking.wait_until_reached()
    app.wait_for("› Write the files")  # an order is bound to the turn that is on screen
    app.press("s")
    app.wait_for("It is delivered once")
    app.type("Only the first")
    app.press("Enter")
    app.wait_for(re.compile("queued.*Only the first"))
    thinking.release()
    app.wait_for(re.compile("delivered.*Only the first"))

    app.wait_for("approve touch yes")
    confirm("a", "It will go ahead with: touch yes")
    wait_for((project / "yes").exists)
    refusing.release()
    app.wait_for(re.compile("failed.*llm.auth"))
    app.press("q")
    assert app.wait_for_exit() == 0

    errors = objects("errors", "--code", "llm.auth")
    assert [error["fatal"] for error in errors] == [False, True]
    app = tmux.start(TURNWATCH, env=codex.env, size=(160, 50))
    app.wait_for("llm.auth")
    [rollout] = codex.home.glob("sessions/*/*/*/*")
    assert '"originator":"codex-tui"' in rollout.read_text()  # though turnwatch was there first


def test_an_app_server_given_by_its_url(codex, model, home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"ws://127.0.0.1:{port}"
    with subprocess.Popen(
        ["codex", "app-server", "--listen", url], env=codex.env, cwd=codex.project
    ) as server:
        try:
            wait_for(lambda: _listens(port))
            model.script(Reply("Hello."), shell("sleep 900", wait_ms=300_000))
            pane = codex.start("--remote", url, *ASKS_FIRST, "Say hello")
            pane.wait_for("Hello.")
            assert session_where(state="idle")["can"] == []  # found on disk, with no way to reach it

            monkeypatch.setenv("CODEX_HOME", str(home / "elsewhere"))
            monkeypatch.setenv("TURNWATCH_STATE_DIR", str(home / "other-state"))
            session_where(url, state="idle", prompts=1)
            codex.enter(pane, "Run the tests")
            wait_for(codex.commands)
            hung = session_where(
                url, state="working", prompts=2, tool_calls=1, activity="exec_command sleep 900"
            )
            assert act("cancel", hung, "--source", url)["via"] == url
            wait_for(lambda: not codex.commands())
            session_where(url, state="idle", prompts=2, tool_calls=1, tool_cancels=1)

            model.script(needs_approval("touch no"), Reply("I will not."))
            act("steer", hung, "Write the file", "--source", url)
            act("deny", session_where(url, state="waiting"), "--source", url)
            session_where(url, state="idle", prompts=3, tool_failures=1)
            assert not (codex.project / "no").exists()
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
