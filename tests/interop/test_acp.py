"""Real agents under `turnwatch run`, with the official SDK as their editor."""

import contextlib
import json
from typing import NamedTuple

import acp
import pytest

from tests.interop import copilot_cli, gemini_cli
from tests.interop.editor import Editor
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.opencode import OpenCode
from tests.interop.watching import act, errors_of, is_sleeping, session_where
from tests.support.commands import objects
from tests.support.manual import examples
from tests.support.reading import read
from tests.support.spooled import look
from tests.support.waiting import wait_for


class Agent(NamedTuple):
    command: list
    env: dict
    shell: str  # its tool for commands

    def runs(self, command):
        return Reply(calls=[Call(self.shell, {"command": command, "description": "Run it"})])


@pytest.fixture
def agent(runtime, model, agent_env, project):
    """Each is started as the manual's settings for Zed have it."""
    servers = json.loads(examples("runtimes/acp.md", "json")[0])["agent_servers"].values()
    commands = {server["args"][2]: [server["command"], *server["args"]] for server in servers}
    if runtime == "gemini-cli":
        return Agent(commands["gemini"], gemini_cli.prepare(model, agent_env, project), "run_shell_command")
    if runtime == "opencode":
        return Agent(commands["opencode"], OpenCode(model, None, agent_env, project).env, "bash")
    return Agent(commands["copilot"], copilot_cli.environment(model, agent_env, project), "bash")


@pytest.mark.parametrize("runtime", ["gemini-cli", "copilot-cli", "opencode"])
def test_an_editors_sessions_are_watched_and_controlled(runtime, agent, model, project):
    with Editor(agent.command, agent.env, project) as editor:
        name, other = editor.new_session(), editor.new_session()
        session = {"id": name}

        def asked_for(command):
            wait_for(lambda: editor.dialogs)
            return look(lambda seen: seen.pending and command in seen.pending.text)

        # Another session works all the while, and no action may touch it.
        elsewhere = Gate()
        model.script(Reply("Undisturbed.", gate=elsewhere))
        other_turn = editor.prompt(other, "Think for long")
        elsewhere.wait_until_reached()

        model.script(agent.runs("touch one"), Reply("Made."))
        turn = editor.prompt(name, "Make a file")
        asked_for("touch one")
        waiting = session_where(id=name, state="waiting", fits=lambda s: "touch one" in s["request"]["text"])
        assert (waiting["runtime"], waiting["cwd"]) == (runtime, str(project))
        assert waiting["request"]["complete"] and not {"compact", "terminate"} & set(waiting["can"])
        assert [len(each.requests) for each in read().sessions if each.id == name] == [1]
        act("approve", session)
        assert turn.result() == "end_turn" and (project / "one").exists() and not editor.dialogs

        model.script(agent.runs("touch two"), Reply("I was refused."))
        turn = editor.prompt(name, "Make another")
        asked_for("touch two")
        act("deny", session)
        assert turn.result() == "end_turn" and not editor.dialogs
        model.clear()  # some agents stop at a denial

        model.script(agent.runs("touch three"))
        turn = editor.prompt(name, "Make a third")
        asked_for("touch three")
        act("cancel", session)
        assert turn.result() == "cancelled" and not editor.dialogs
        assert not (project / "two").exists() and not (project / "three").exists()

        model.script(agent.runs("touch four && sleep 600"))
        turn = editor.prompt(name, "Wait for the build")
        editor.choose("allow_once")
        wait_for(lambda: is_sleeping(editor.process))
        if runtime != "opencode":  # whose own server takes it
            assert "while it works" in act("steer", session, "Hurry", outcome="refused")["detail"]
        act("cancel", session)
        assert turn.result() == "cancelled"
        wait_for(lambda: not is_sleeping(editor.process))

        # The editor's own prompt would end the operator's turn, so it waits.
        steered = Gate()
        model.script(Reply("Linted.", gate=steered), Fail(400))
        if runtime == "gemini-cli":  # it has no record, and says nothing until the model does
            (receipt,) = objects("steer", name, "Run the linter", "--yes", "--timeout", 0.2, status=1)
            assert receipt["outcome"] == "unconfirmed"
        else:
            act("steer", session, "Run the linter")
        steered.wait_until_reached()
        assert model.requests[-1].mentions("Run the linter")
        turn = editor.prompt(name, "Send a bad request")
        steered.release()
        with contextlib.suppress(acp.RequestError):  # Copilot calls it `end_turn`
            turn.result()
        assert model.requests[-1].mentions("Linted.") and model.requests[-1].mentions("Send a bad request")

        failed = session_where(id=name, state="failed", prompts=6)
        assert (failed["tool_calls"], failed["tool_failures"], failed["tool_cancels"]) == (4, 1, 2)
        assert [code for code, _, _ in errors_of(session)] == ["tool.approval_denied", "llm.invalid_request"]

        if runtime == "gemini-cli":
            assert "not known to compact" in act("compact", session, outcome="refused")["detail"]
        else:
            act("compact", session)
            session_where(id=name, compactions_ok=1, prompts=6)

        elsewhere.release()
        assert other_turn.result() == "end_turn"
        sub_agents = set()
        if (
            runtime == "copilot-cli"
        ):  # the wire has the request as the parent's, and the record as the child's
            task = {"name": "look", "description": "Look", "prompt": "Look", "agent_type": "general-purpose"}
            model.script(Reply(calls=[Call("task", task | {"mode": "sync"})]), agent.runs("touch five"))
            model.script(Reply("Made."), Reply("It was made."))
            turn = editor.prompt(other, "Delegate")
            child = session_where(id=asked_for("touch five").id, parent=other, title="look", state="waiting")
            session_where(id=other, state="waiting", pending=None)
            act("approve", child)
            assert turn.result() == "end_turn" and (project / "five").exists()
            sub_agents.add(child["id"])
        assert not any("turnwatch" in str(message.get("id")) for message in editor.received)
    session_where(id=other, state="ended", last_turn="completed", prompts=1 + len(sub_agents))
    led_by = {each.id: each.sightings[0].view.role for each in read().sessions}
    assert led_by == dict.fromkeys(
        {name, other, *sub_agents}, "stream" if runtime == "gemini-cli" else "record"
    )
    assert not model.unscripted
    if runtime == "opencode":  # it is slow to start, and as with Copilot its record gives the counts
        return

    # A later process replays it all, and nothing counts again.
    with Editor(agent.command, agent.env, project) as editor:
        editor.load_session(name)
        model.script(Reply("Back again."))
        assert editor.prompt(name, "Go on").result() == "end_turn"
        assert any(update.session_update == "tool_call" for update in editor.updates)
        session_where(id=name, state="idle", prompts=7, tool_calls=4, tool_failures=1)
    assert not model.unscripted
