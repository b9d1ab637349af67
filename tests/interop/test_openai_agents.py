"""What is particular to the OpenAI Agents SDK. test_frameworks.py has the rest."""

import asyncio
import inspect

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, ToolGuardrailFunctionOutput, function_tool

from tests.interop.frameworks import (
    DELEGATE,
    ECHO,
    PATIENCE,
    AgentsSdk,
    LangChain,
    act,
    bodies,
    calls,
    delete,
    examples,
    in_background,
    provider,  # noqa: F401
    turns,
    unconfirmed_cancel,
    waiting_for,
)
from tests.interop.harness import Call, Fail, Gate, Raw, Reply
from tests.interop.watching import errors_of
from tests.support import spooled
from tests.support.spooled import look, records, sessions
from turnwatch.adapters.openai_agents import Runner

whole_and_streamed = pytest.mark.parametrize("mode", ["async", "streamed"])


def test_the_example(model, home, monkeypatch, capsys):
    monkeypatch.chdir(home)
    (home / "build").mkdir()
    model.script(Reply(calls=[Call("remove", {"folder": "build"})]), Reply("It is gone."))
    running = in_background(exec, *examples("openai-agents.md"), {})
    act("approve", waiting_for("build"))
    running.result(PATIENCE)
    assert (capsys.readouterr().out, (home / "build").exists()) == ("It is gone.\n", False)
    assert "compact" not in look().can
    for name in ("run", "run_sync", "run_streamed"):
        assert inspect.signature(getattr(Runner, name)) == inspect.signature(getattr(agents.Runner, name))


@whole_and_streamed
def test_the_applications_hooks_formatter_queue_and_server_history_work_as_before(mode, model):
    class Hooks(agents.RunHooks):
        def __init__(self):
            self.seen = []

        def __getattribute__(self, name):
            async def hook(*arguments, **named):
                self.seen.append(name)

            return hook if name.startswith("on_") else super().__getattribute__(name)

    def converse(watched):
        del model.requests[:]
        app, hooks, queue = (
            AgentsSdk(mode, conversation=None, watched=watched),
            Hooks(),
            agents.RunInputQueue(),
        )
        app.agent.handoffs = [Agent("expert", model="gpt-4.1-nano")]
        queue.add_input("Be brief")
        config = RunConfig(
            input_queue=queue,
            tool_error_formatter=lambda failed: f"Oh dear: {failed.kind}",
            tool_not_found_behavior="return_error_to_model",
            tracing_disabled=True,
            group_id="group-1",
        )
        steps = [Reply(calls=[Call(name)]) for name in ("broken", "absent", "transfer_to_expert")]
        model.script(DELEGATE, Reply("Checked."), *steps, Reply("Done."), ECHO, Reply("Bye."))
        assert app.ask("Go", hooks=hooks, run_config=config).result(PATIENCE) == "Done."
        assert model.requests[-1].mentions("Oh dear: tool_exception") and config.input_queue is queue
        app.input_for = str
        app.ask("More", previous_response_id=app.result.last_response_id).result(PATIENCE)
        return hooks.seen, app.events, bodies(model.requests)

    assert converse(watched=False) == converse(watched=True)
    seen = look(lambda seen: seen.id == "group-1")
    assert (seen.model, seen.counts.tool_calls, len(sessions())) == ("gpt-4.1-nano", 3, 3)
    assert [code for code, _, _ in errors_of({"id": "group-1"})] == ["tool.execution", "tool.not_found"]
    assert [notice["text"] for notice in records("notice")] == ["lead handed off to expert"]


@whole_and_streamed
def test_each_way_to_fail(mode, model):
    @agents.tool_input_guardrail
    def forbid(data):
        return ToolGuardrailFunctionOutput.reject_content("Not allowed.")

    @agents.input_guardrail
    def on_topic(context, agent, input):
        return GuardrailFunctionOutput(None, tripwire_triggered="Off topic" in str(input))

    async def slow():
        await asyncio.Event().wait()

    def fail():
        raise OSError("the disk is full")

    app = AgentsSdk(mode)
    app.agent.input_guardrails = [on_topic]
    app.agent.tools = [
        function_tool(slow, timeout=0.01),
        function_tool(fail, name_override="guarded", tool_input_guardrails=[forbid]),
        function_tool(fail, name_override="handled", failure_error_function=lambda context, error: "Sorry."),
        function_tool(fail, name_override="fatal", failure_error_function=None),
    ]
    model.script(*(Reply(calls=[Call(name)]) for name in ("slow", "guarded", "handled", "fatal", "absent")))
    model.rule(lambda request: request.mentions("Off topic"), Reply("Well."))
    raised = [type(app.ask(prompt).exception(PATIENCE)) for prompt in ("Go", "Again", "Off topic")]
    assert raised == [agents.UserError, agents.ModelBehaviorError, agents.InputGuardrailTripwireTriggered]
    assert [(code, fatal) for code, _, fatal in errors_of({"id": "chat-1"})] == [
        ("tool.timeout", False),
        ("tool.denied", False),
        ("tool.execution", False),
        ("tool.execution", False),
        ("tool.execution", True),
        ("tool.not_found", True),
        ("hook.blocked", True),
    ]


@whole_and_streamed
def test_a_sub_agents_approvals_wait_in_its_parent(mode, model):
    app = AgentsSdk(mode, conversation=None)
    model.script(DELEGATE, delete("a"), delete("b"), Reply("Checked."), DELEGATE, delete("c"))
    running = app.ask("Tidy up")
    for action, path in [("approve", "a"), ("deny", "b"), ("cancel", "c")]:
        seen = waiting_for(f"delete {path}", "lead")
        assert [each.state for each in sessions() if each.parent and each.turn] == ["working"]
        spooled.act(action, seen)
    assert (running.result(PATIENCE), app.result.interruptions, app.tools.ran) == (None, [], ["a"])
    assert sorted(call[:2] for call in calls()) == [
        ("delegate", "cancelled"),
        ("delegate", "ok"),
        ("delete", "denied"),
        ("delete", "ok"),
    ]
    assert sorted(turns()) == ["cancelled", "cancelled", "completed"]


@whole_and_streamed
def test_the_context_and_the_usage_outlast_an_approval(mode, model):
    app, context = AgentsSdk(mode), object()
    model.script(ECHO, delete("a"), Reply("Done."))
    running = app.ask("Tidy up", context=context)
    spooled.act("approve", waiting_for("delete a"))
    running.result(PATIENCE)
    assert app.result.context_wrapper.context is context
    assert (app.result.context_wrapper.usage.requests, len(app.result.to_input_list())) == (3, 6)


@pytest.mark.parametrize("at_once", [1, 2])
def test_a_cancel_stops_the_calls_beside_a_sync_tool_when_that_ends(at_once, model):
    app = AgentsSdk("sync")
    app.tools.cleanup.release()
    model.script(Reply(calls=[Call("block"), Call("hang")]))
    running = app.ask("Wait", run_config={"tool_execution": {"max_function_tool_concurrency": at_once}})
    look(lambda seen: len(seen.calls) == at_once)
    spooled.act("cancel", look())
    app.tools.blocked.release()
    assert running.result(PATIENCE) is None
    assert (turns(), calls()) == (["cancelled"], [("block", "ok", ""), ("hang", "cancelled", "")][:at_once])
    assert app.tools.hanging.is_set() is (at_once == 2)


def test_a_run_that_a_tool_or_guardrail_starts_is_a_sub_agent_in_either_framework(model):
    app, other = AgentsSdk("async"), LangChain("async", conversation=None, title="other")

    @function_tool
    async def consult():
        await agents.Runner.run(Agent("plain", model="gpt-4.1"), "First")
        await other.agent.ainvoke({"messages": "Second"})

    @agents.input_guardrail(run_in_parallel=False)
    async def judge(context, agent, input):
        await agents.Runner.run(Agent("judge", model="gpt-4.1"), input)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    app.agent.tools, app.agent.input_guardrails = [consult], [judge]
    model.script(
        Reply("Harmless."), Reply(calls=[Call("consult")]), Reply("Fine."), Reply(calls=[Call("block")])
    )
    running = app.ask("Go")
    other.tools.blocked.wait_until_reached()
    assert {seen.title for seen in sessions() if seen.parent == "chat-1"} == {"judge", "plain", "other"}
    assert "block cannot be stopped" in unconfirmed_cancel(look(title="lead"))
    other.tools.blocked.release()
    running.result(PATIENCE)
    assert sorted(turns()) == ["cancelled", "cancelled", "completed", "completed"]


def test_a_saved_state_goes_on_with_its_turn_without_an_id(model):
    app = AgentsSdk("sync", conversation=None, approval_timeout=0)
    model.script(delete("a"), Reply("Done."))
    app.ask("Tidy up").result(PATIENCE)
    assert app.resume(approved=True).result(PATIENCE) == "Done."
    assert ([seen.state for seen in sessions()], turns()) == (["idle"], ["completed"])


def test_a_hosted_search_and_a_shell(model):
    action = {"commands": ["make clean"], "timeout_ms": None, "max_output_length": None}
    item = {"type": "shell_call", "id": "sh_1", "call_id": "call_1", "status": "completed", "action": action}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    response = {"id": "resp_1", "output": [search, item]}
    model.script(Raw([{"type": "response.completed", "response": response}]), Reply("Done."))
    app = AgentsSdk("streamed")
    app.agent.tools = [agents.ShellTool(executor=lambda request: "cleaned", needs_approval=True)]
    running = app.ask("Tidy up")
    spooled.act("approve", waiting_for("make clean"))
    assert (running.result(PATIENCE), calls()) == ("Done.", [("web_search", "ok", ""), ("shell", "ok", "")])
    assert "make clean" in records("call_started")[1]["arguments"]


async def test_compactions(model):
    store = agents.OpenAIResponsesCompactionSession("chat-1", agents.SQLiteSession("chat-1"), model="gpt-4.1")
    agent, reply = Agent("lead", model="gpt-4.1"), Gate()
    model.script(Reply("One."), Fail(401), Reply("Summary 1", output_tokens=7))
    await Runner.run(agent, "First", session=store)
    failed = await asyncio.to_thread(act, "compact", look(), outcome="failed")
    done = await asyncio.to_thread(act, "compact", look())
    assert "llm.auth" in failed["detail"] and done["detail"].endswith("to 7 tokens")

    model.script(Reply("Two.", gate=reply), Reply("Summary 2"))
    running = asyncio.create_task(Runner.run(agent, "Second", session=store))
    await asyncio.to_thread(reply.wait_until_reached)
    assert model.requests[-1].mentions("Summary 1") and not model.requests[-1].mentions("First")
    spooled.act("compact", look())
    reply.release()
    await running
    assert [item["encrypted_content"] for item in await store.get_items()] == ["Summary 2"]

    store.should_trigger_compaction = lambda context: True
    model.script(Reply("Three."), Reply("Summary 3"))
    await Runner.run_streamed(agent, "Third", session=store).run_loop_task
    assert [(c.trigger, c.outcome) for c in look().compactions] == [
        ("manual", "failed"),
        ("manual", "ok"),
        ("manual", "ok"),
        ("threshold", "ok"),
    ]


def test_a_compaction_waits_for_the_next_run_if_the_loop_has_stopped(model):
    app = AgentsSdk("sync")
    app.session = agents.OpenAIResponsesCompactionSession("chat-1", app.session, model="gpt-4.1")
    model.script(Reply("One."), Reply("Summary"), Reply("Two."))
    app.ask("First").result(PATIENCE)
    spooled.act("compact", look())
    assert app.ask("Second").result(PATIENCE) == "Two."
    assert model.requests[-1].mentions("Summary") and not model.requests[-1].mentions("First")


async def test_the_applications_own_cancels(model):
    app, hung = AgentsSdk("async"), Gate()
    model.script(Reply(gate=hung), delete("a"), Reply("Done."))
    running = asyncio.create_task(Runner.run(app.agent, "One"))
    await asyncio.to_thread(hung.wait_until_reached)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running

    stream = Runner.run_streamed(app.agent, "Two")
    await asyncio.to_thread(waiting_for, "delete a")
    assert isinstance(stream, agents.RunResultStreaming) and not stream.is_complete
    stream.cancel()
    assert [event async for event in stream.stream_events()] == []
    assert turns() == ["cancelled"] * 2

    unread = Runner.run_streamed(app.agent, "Three")
    await asyncio.to_thread(look, lambda seen: seen.last_turn == "completed")
    assert (unread.is_complete, unread.final_output) == (True, "Done.")
