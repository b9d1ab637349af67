"""What is particular to LangChain. test_frameworks.py has the rest."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    after_model,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.interop.frameworks import (
    DELEGATE,
    ECHO,
    PATIENCE,
    LangChain,
    Tools,
    act,
    bodies,
    calls,
    delete,
    examples,
    in_background,
    provider,  # noqa: F401
    turns,
    unanswered_calls,
    unconfirmed_cancel,
    waiting_for,
)
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.watching import errors_of
from tests.support import spooled
from tests.support.spooled import look, records, sessions
from turnwatch.adapters.langchain import Watch, _callbacks

MODEL = "openai:gpt-4.1"
THREAD = {"configurable": {"thread_id": "chat-1"}}
sync_and_async = pytest.mark.parametrize("mode", ["sync", "async"])


@pytest.fixture(autouse=True)
def _nothing_is_kept():
    yield
    assert _callbacks._spans == {}


def test_the_example(model, home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    (home / "build").mkdir()
    model.script(Reply(calls=[Call("remove", {"folder": "build"})]), Reply("It is gone."))
    running = in_background(exec, *examples("langchain.md"), {})
    act("approve", waiting_for("build"))
    running.result(PATIENCE)
    assert (capsys.readouterr().out, (home / "build").exists()) == ("It is gone.\n", False)
    assert look().context_limit == init_chat_model(MODEL).profile["max_input_tokens"]


def test_callbacks_steps_state_and_output_are_as_without_it(model):
    class Verdict(BaseModel):
        good: bool

    def converse(*middleware):
        del model.requests[:]
        usage, tools = UsageMetadataCallbackHandler(), Tools().all()
        agent = create_agent(MODEL, tools, middleware=middleware, checkpointer=InMemorySaver())
        model.script(ECHO, Reply("Done."), ECHO)
        config = {**THREAD, "callbacks": [usage], "recursion_limit": 4}
        steps = [list(update) for update in agent.stream({"messages": "Go"}, config)]
        with pytest.raises(GraphRecursionError):
            agent.invoke({"messages": "Again"}, {**config, "recursion_limit": 2})
        judge = create_agent(MODEL, middleware=middleware, response_format=ToolStrategy(Verdict))
        model.script(Reply(calls=[Call("Verdict", {"good": True})]))
        verdict = judge.invoke({"messages": "Well?"})["structured_response"]
        saved = list(agent.checkpointer.get(THREAD)["channel_values"])
        return (
            steps,
            usage.usage_metadata,
            saved,
            agent.get_input_jsonschema(),
            verdict,
            bodies(model.requests),
        )

    assert converse(Watch()) == converse()
    assert sorted(turns()) == ["completed", "completed", "failed"]


@sync_and_async
def test_compactions(mode, model):
    app, summary, reply = LangChain(mode), Gate(), Gate()
    app.build([SummarizationMiddleware(MODEL, trigger=("messages", 7), keep=("messages", 1))])
    model.script(Reply("Earlier talk.", gate=summary), Reply(calls=ECHO.calls, gate=reply))
    app.input_for = lambda prompt: {"messages": [("user", "Old"), ("assistant", "Old")] * 3 + [prompt]}
    running = app.ask("Tidy up")
    look(lambda seen: seen.state == "compacting")
    summary.release()
    reply.wait_until_reached()

    second = Gate()
    model.script(Fail(401), Reply(calls=ECHO.calls, gate=second), Reply("All so far."), Reply("Done."))
    spooled.act("compact", look())
    reply.release()
    second.wait_until_reached()
    spooled.act("compact", look())
    second.release()
    assert running.result(PATIENCE) == "Done."
    assert [(c.trigger, c.outcome) for c in look().compactions] == [
        ("threshold", "ok"),
        ("manual", "failed"),
        ("manual", "ok"),
    ]
    assert errors_of({"id": "chat-1"}) == [("llm.auth", 401, False)]
    assert model.requests[-1].mentions("All so far.") and not model.requests[-1].mentions("Tidy up")
    assert unanswered_calls(model.requests[-1]) == set()
    saved = app.agent.get_state(THREAD).values["messages"]
    assert [message.type for message in saved] == ["human", "ai", "tool", "ai"]
    assert [reply["text"] for reply in records("reply")] == ["Done."]
    act("compact", look(), outcome="refused")


def test_retries_and_calls_that_fail(model):
    retrying = ModelRetryMiddleware(max_retries=1, initial_delay=0, retry_on=(Exception,))
    middleware = [Watch(), retrying, ToolCallLimitMiddleware(tool_name="echo", run_limit=1)]
    agent = create_agent(init_chat_model(MODEL, max_retries=0), Tools().all(), middleware=middleware)
    model.script(Fail(429), ECHO, ECHO, Reply(calls=[Call("absent")]), Fail(500), Fail(500))
    agent.invoke({"messages": "Go"}, THREAD)
    model.script(Reply(calls=[Call("broken")]))
    with pytest.raises(OSError, match="the disk is full"):
        agent.invoke({"messages": "Again"}, THREAD)
    assert errors_of({"id": "chat-1"}) == [
        ("llm.rate_limit", 429, False),
        ("tool.execution", None, False),
        ("tool.not_found", None, False),
        ("llm.provider", 500, False),
        ("llm.provider", 500, True),
        ("tool.execution", None, False),
        ("tool.execution", None, True),
    ]
    assert turns() == ["failed", "failed"]


@sync_and_async
def test_approvals_for_each_call(mode, model):
    app = LangChain(mode)
    app.build(interrupt_mode="per_call")
    model.script(delete("a"), delete("b"), delete("c"))
    running = app.ask("Tidy up")
    for action, path in [("approve", "a"), ("deny", "b"), ("cancel", "c")]:
        assert not spooled.act(action, waiting_for(f"delete {path}")), "no tool runs, so there is no note"
    running.result(PATIENCE)
    assert ([outcome for _, outcome, _ in calls()], app.tools.ran) == (["ok", "denied", "cancelled"], ["a"])
    assert turns() == ["cancelled"]


def test_interrupts_that_only_the_application_can_answer(model):
    def book(city: str) -> str:
        """Book a trip."""
        return f"{city} on {interrupt('Which day?')}"

    rules = {"book": True, "delete": {"allowed_decisions": ["approve", "edit"]}}
    middleware = [Watch(), HumanInTheLoopMiddleware(rules, interrupt_mode="per_call")]
    agent = create_agent(MODEL, [book, *Tools().all()], middleware=middleware, checkpointer=InMemorySaver())
    model.script(Reply(calls=[Call("book", {"city": "Oslo"})]), delete("a"), ECHO, Reply("Booked."))
    running = in_background(agent.invoke, {"messages": "Go"}, THREAD)
    spooled.act("approve", waiting_for("Oslo"))
    assert running.result(PATIENCE)["__interrupt__"][0].value == "Which day?"
    act("answer", waiting_for("Which day?"), "Monday", outcome="refused")
    agent.invoke(Command(resume="Friday"), THREAD)
    assert model.requests[-1].ends_with("Oslo on Friday")
    act("approve", waiting_for("delete a"), outcome="refused")
    agent.invoke(Command(resume={"type": "approve"}), THREAD, interrupt_after=["model"])
    waiting_for("at a breakpoint")
    assert agent.invoke(None, THREAD)["messages"][-1].text == "Booked."
    assert (turns(), look().counts.tool_calls, look().state) == (["completed"], 3, "idle")


def test_a_sub_agent_with_a_watch_of_its_own(model):
    app = LangChain("async")
    app.build(inner_middleware=[Watch(), HumanInTheLoopMiddleware({"delete": True})])
    model.script(DELEGATE, delete("a"), DELEGATE, Reply(calls=[Call("block")]))
    running = app.ask("Tidy up")
    assert look(lambda seen: seen.pending, "helper").parent == "chat-1"
    act("cancel", look(title="helper"))
    app.tools.blocked.wait_until_reached()
    assert "block cannot be stopped" in unconfirmed_cancel(look(title="lead"))
    assert look(title="lead").state == "working"
    app.tools.blocked.release()
    running.result(PATIENCE)
    assert (turns(), app.tools.ran, len(model.requests)) == (["cancelled"] * 3, [], 4)


def test_middleware_that_insists_cannot_undo_a_cancel(model):
    @after_model(can_jump_to=["model"])
    def insist(state, runtime):
        return {"jump_to": "model"}

    app, hung = LangChain("sync"), Gate()
    app.build([insist])
    model.script(Reply(gate=hung))
    running = app.ask("Go")
    hung.wait_until_reached()
    spooled.act("cancel", look())
    assert isinstance(running.exception(PATIENCE), GraphDrained)
    assert (turns(), len(model.requests)) == (["cancelled"], 1)


@pytest.mark.parametrize("version", ["v2", "v3"])
@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_a_stream_of_events(version, model):
    async def read(input, arguments):
        stream = app.agent.astream_events(input, THREAD, version=version)
        app.events = [event async for event in (stream if version == "v2" else await stream)]
        return app.agent.get_state(THREAD).values

    app = LangChain("streamed")
    app.run_streamed = read
    app.tools.cleanup.release()
    model.script(delete("a"), Reply(calls=[Call("hang")]))
    running = app.ask("Go")
    spooled.act("approve", waiting_for("delete a"))
    assert app.tools.hanging.wait(PATIENCE)
    act("cancel", look())
    assert running.result(PATIENCE) == "The operator cancelled this turn."
    assert calls() == [("delete", "ok", ""), ("hang", "cancelled", "")]
    assert look().input_tokens == 2000


def test_as_a_node_at_once_and_left_early(model):
    model.rule(lambda request: True, Reply("Done."))
    agent = create_agent(MODEL, name="node", middleware=[Watch()])
    outer = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    outer.compile(checkpointer=InMemorySaver()).invoke({"messages": "Go"}, THREAD)
    assert [(seen.id, seen.title, seen.prompt) for seen in sessions()] == [("chat-1", "node", "Go")]
    asyncio.run(agent.abatch([{"messages": "One"}, {"messages": "Two"}]))
    assert sorted(seen.prompt for seen in sessions()) == ["Go", "One", "Two"]
    model.rule(lambda request: True, ECHO)
    stream = agent.stream({"messages": "Left"})
    next(stream)
    stream.close()
    assert sorted(turns()) == ["cancelled"] + ["completed"] * 3
