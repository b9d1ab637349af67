"""Under a release that lacks a name which an adapter uses, the agent still runs, and no receipt is false."""

import asyncio
import subprocess
import sys

import agents
import pytest
from pydantic_ai import Agent, RunCancelled

from tests.interop.frameworks import (
    DELEGATE,
    ECHO,
    PATIENCE,
    AgentsSdk,
    LangChain,
    Tools,
    calls,
    delete,
    in_background,
    provider,  # noqa: F401
    turns,
    unconfirmed_cancel,
    waiting_for,
)
from tests.interop.harness import Call, Gate, Reply
from tests.support import spooled
from tests.support.spooled import look, records
from turnwatch.adapters import _importing
from turnwatch.adapters.langchain import _callbacks
from turnwatch.adapters.openai_agents import _hooks
from turnwatch.adapters.pydantic_ai import Watch, _calls

WITHOUT_A_NAME = """
import agents, langchain.agents, langgraph.constants, pydantic_ai
del agents.run.set_default_agent_runner, langgraph.constants.TAG_NOSTREAM
del pydantic_ai.messages.CompactionStartEvent
from turnwatch.adapters import langchain as one, openai_agents as two, pydantic_ai as three

agent = langchain.agents.create_agent("openai:gpt-4.1", middleware=[one.Watch(title="One")])
print(agent.invoke({"messages": "Go"})["messages"][-1].text)
agents.set_tracing_disabled(True)
print(two.Runner.with_options(title="Two").run_sync(agents.Agent("two"), "Go").final_output)
print(pydantic_ai.Agent("openai:gpt-4.1", capabilities=[three.Watch()]).run_sync("Go").output)
"""


@pytest.fixture
def warned(caplog):
    """Takes the warnings that were logged, which would otherwise fail the test."""

    def take():
        text = caplog.text
        caplog.clear()
        return text

    _importing.warn_of_release.cache_clear()
    _hooks._marks_sync_tools.cache_clear()
    yield take
    _hooks._marks_sync_tools.cache_clear()


def test_an_adapter_that_cannot_be_imported_leaves_the_agent_alone(model):
    model.rule(lambda request: True, Reply("Done."))
    done = subprocess.run([sys.executable, "-c", WITHOUT_A_NAME], capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("no run is watched"), records()) == ("Done.\n" * 3, 3, [])


def test_langchain_without_its_frame_and_its_private_constants(model, monkeypatch, warned):
    app = LangChain("sync")
    monkeypatch.setattr(_callbacks, "starting_graph", lambda: None)
    monkeypatch.setattr("turnwatch.adapters.langchain._approvals.get_config", dict)
    model.script(ECHO, delete("a"), Reply("Done."))
    running = app.ask("Go")
    spooled.act("approve", waiting_for("delete a"))
    assert (running.result(PATIENCE), app.tools.ran, turns()) == ("Done.", ["a"], ["completed"])
    text = warned()
    assert "only from its first request" in text and "saving an approval's answer failed" in text


def test_the_agents_sdk_without_its_mark_on_sync_tools(model, monkeypatch, warned):
    monkeypatch.setattr(_hooks, "_SYNC_MARK", "renamed")
    app = AgentsSdk("async")
    model.script(Reply(calls=[Call("block")]))
    running = app.ask("Go")
    app.tools.blocked.wait_until_reached()
    assert "block cannot be stopped" in unconfirmed_cancel(look())
    app.tools.blocked.release()
    running.result(PATIENCE)
    assert (turns(), calls()) == (["cancelled"], [("block", "ok", "")])
    assert "a cancel waits for async tools too" in warned()


@pytest.mark.parametrize("mode", ["async", "streamed"])
def test_the_agents_sdk_without_its_queue_keeps_a_steer_in_place_for_the_turn(mode, model, monkeypatch):
    def be_brief(data):
        return agents.run.ModelInputData(data.model_data.input, "Be brief")

    monkeypatch.delattr(agents, "RunInputQueue", raising=False)
    app, first, last = AgentsSdk(mode), Gate(), Gate()
    model.script(
        Reply(calls=DELEGATE.calls, gate=first), Reply("Checked."), delete("a"), Reply("Done.", gate=last)
    )
    running = app.ask("Go", run_config=agents.RunConfig(call_model_input_filter=be_brief))
    first.wait_until_reached()
    for text in ("One", "Two"):
        spooled.act("steer", look(), text)
    first.release()
    spooled.act("approve", waiting_for("delete a", "lead"))
    last.wait_until_reached()
    spooled.act("steer", look(title="lead"), "Too late")
    last.release()
    assert running.result(PATIENCE) == "Done."
    step = ["function_call", "function_call_output"]
    sent = [[item.get("content") or item["type"] for item in request.messages] for request in model.requests]
    assert sent == [["Go"], ["Check it"], ["Go", *step, "One", "Two"], ["Go", *step, "One", "Two", *step]]
    assert {request.body["instructions"] for request in model.requests} == {"Be brief"}
    assert [steer.status for steer in look(title="lead").steers] == ["delivered", "delivered", "dropped"]


def test_pydantic_ai_confirms_no_cancel_of_a_tool_that_it_cannot_follow(model, monkeypatch, warned):
    monkeypatch.setattr(_calls, "prepare_sync_tool", lambda ctx, name: ctx.renamed)
    tools = Tools()
    tools.cleanup.release()
    model.script(Reply(calls=[Call("hang")]))
    running = in_background(
        asyncio.run, Agent("openai:gpt-4.1", tools=tools.all(), capabilities=[Watch()]).run("Go")
    )
    assert tools.hanging.wait(PATIENCE)
    unconfirmed_cancel(look())
    assert (type(running.exception(PATIENCE)), turns()) == (RunCancelled, [])
    assert "looking at a tool failed" in warned()
