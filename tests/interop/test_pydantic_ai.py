"""The adapter under the real Pydantic AI and its OpenAI provider. Orders go through the command line."""

import asyncio
import gc
import logging
import math
import os
import re
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    RunCancelled,
    RunContext,
    UsageLimits,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CompactionResult,
    CompactionThreshold,
    HandleDeferredToolCalls,
    RetryOnModelErrors,
    UseThreadExecutor,
)
from pydantic_ai.messages import CompactionPart, ModelRequest, ModelResponse, UserPromptPart
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.usage import RequestUsage

from tests.interop.harness import Call, Fail, Gate, Raw, Reply
from tests.interop.harness.apis import Responses
from tests.interop.watching import act, errors_of, session_where
from tests.support import spooled
from tests.support.commands import objects
from tests.support.spooled import look, records
from turnwatch.adapters import _approvals
from turnwatch.adapters.pydantic_ai import Watch
from turnwatch.emit import _session
from turnwatch.protocol.link import in_background

CHAT, RESPONSES = "openai-chat:gpt-4.1", "openai-responses:gpt-5.6-sol"
PAGE = Path(__file__).parents[2] / "docs/runtimes/pydantic-ai.md"


@pytest.fixture(autouse=True)
def _provider(model, home, caplog, monkeypatch):
    monkeypatch.setattr(_approvals, "OPERATORS_TIME", math.inf)  # however slow the machine
    os.environ.update(OPENAI_BASE_URL=f"{model.url}/v1", OPENAI_API_KEY="dummy")
    yield
    _session._close_all()
    faults = [r for r in caplog.get_records("call") if r.name == "turnwatch.emit" and r.exc_info]
    assert [logging.Formatter().format(fault) for fault in faults] == []


@contextmanager
def own_loop():
    """`run_sync` leaves open a loop that it makes, and the collector would warn of it in some later test."""
    with asyncio.Runner():
        yield


@own_loop()
def plain(agent, *prompt, **options):
    return agent.run_sync(*prompt, **options).output


def awaited(agent, *prompt, **options):
    return asyncio.run(agent.run(*prompt, **options)).output


def streamed(agent, *prompt, **options):
    async def run():
        async with agent.run_stream(*prompt, **options) as stream:
            return await stream.get_output()

    return asyncio.run(run())


def as_events(agent, *prompt, **options):
    async def run():
        async with agent.run_stream_events(*prompt, **options) as events:
            return [event async for event in events][-1].result.output

    return asyncio.run(run())


def iterated(agent, *prompt, **options):
    async def run():
        async with agent.iter(*prompt, **options) as nodes:
            async for _ in nodes:
                pass
        return nodes.result.output

    return asyncio.run(run())


every_way = pytest.mark.parametrize("way", [plain, awaited, streamed, as_events, iterated])


def start(way, *arguments, **options) -> Future:
    return in_background(lambda: way(*arguments, **options))


def seen(condition=lambda session: True, title=None):
    """For `act`."""
    return {"id": look(condition, title).id}


def ends():
    return [(end.get("outcome", "ok"), end.get("code")) for end in records("call_ended")]


def hang(agent):
    """Gives the agent an async tool that never returns, and that takes a moment to clean up."""
    stopped = threading.Event()

    @agent.tool_plain
    async def wait() -> str:
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.3)
            assert not records("turn_ended")
            stopped.set()

    return stopped


def in_full(reply):
    """A stream of Responses with the events that announce each item, which the harness leaves out."""

    def events(request):
        for event in Responses().stream(reply, request.body["model"]):
            if item := event.get("item"):
                yield {"type": "response.output_item.added", "item": item}
                if item["type"] == "message":
                    yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply.text}
            yield event

    return lambda request: (
        Raw([*events(request)]) if request.api == "responses" and request.body["stream"] else reply
    )


class Summary(AbstractCapability):
    def __init__(self, *fates):
        self.fates = list(fates)

    async def compact_history(self, ctx, request):
        fate = self.fates.pop(0) if self.fates else "ok"
        if fate == "raise":
            raise RuntimeError("No summary")
        part = CompactionPart("The summary")
        messages = [ModelResponse([part]), ModelRequest([UserPromptPart("Go on")])]
        result = CompactionResult(
            messages=messages, part=part, handler="summary", usage=RequestUsage(input_tokens=300)
        )
        return result if fate == "ok" else None


def test_the_pages_example_takes_each_order_and_its_chat_goes_on_after_a_cancel(model):
    names, gate = {}, Gate()
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], names)
    model.script(
        Reply(calls=[Call("refund", {"invoice": "A-1"}), Call("refund", {"invoice": "B-2"})]),
        Reply("Refunded one.", gate=gate),
        Reply(calls=[Call("refund", {"invoice": "C-3"})]),
        Reply("Bye.", input_tokens=5000),
    )
    done = start(own_loop()(names["chat"]), ["Refund both", "Thanks"])
    look(lambda now: len(now.requests) == 2)
    session = session_where(state="waiting", runtime="pydantic-ai", title="billing", model="gpt-5.6-sol")
    assert session["pending"] and "A-1" in session["activity"]
    act("approve", session)
    act("deny", session, "--message", "B-2 was paid in cash")
    gate.wait_until_reached()
    assert model.requests[-1].mentions("Refunded A-1") and model.requests[-1].mentions("paid in cash")
    assert act("steer", session, "Also C-3")["detail"] == "queued"
    gate.release()
    look(lambda now: now.pending and "C-3" in now.pending.text)
    assert model.requests[-1].messages[-1] == {"role": "user", "content": "Also C-3"}
    act("cancel", session)
    assert done.result(60)[-1].text == "Bye."
    final = session_where(
        state="idle", prompts=2, steers=1, tool_calls=2, tool_failures=1, context_tokens=5040
    )
    assert (final["id"], final["input_tokens"], final["blind"]) == (session["id"], 8000, ["retries"])
    assert final["cost"] > 0 and final["context_limit"] > 100_000
    assert errors_of(session) == [("tool.approval_denied", None, False)]
    assert act("steer", session, "Hello?", outcome="refused")["detail"].startswith("it is idle")


@pytest.mark.parametrize("name", [CHAT, RESPONSES])
@every_way
def test_every_call_shows_and_no_request_changes(model, way, name):
    def bodies(*capabilities):
        agent = Agent(name, instructions="Be brief", capabilities=capabilities, retries=3)
        agent.tool_plain(name="add")(lambda a: 2)

        @agent.tool_plain
        async def fetch(page: int) -> str:
            raise ModelRetry("No such page")

        calls = [Call("add", {"a": 1}), Call("fetch", {"page": 9}), Call("fetch", {"page": "x"}), Call("fly")]
        model.requests.clear()
        model.script(in_full(Reply(calls=calls)), in_full(Reply("Done.")))
        assert way(agent, "Go", conversation_id="c1") == "Done."
        return re.sub(r"\b(call|fc|msg|resp)_\w+", "ID", str([request.body for request in model.requests]))

    assert bodies(Watch()) == bodies()
    assert sorted(ends(), key=str) == [
        ("failed", "tool.invalid_args"),
        ("failed", "tool.not_found"),
        ("failed", None),
        ("ok", None),
    ]
    now = look()
    assert (now.id, now.title, now.last_turn, now.activity) == ("c1", "Go", "completed", "Done.")
    assert (now.counts.tool_calls, now.input_tokens, now.output_tokens) == (4, 2000, 80)


@every_way
def test_a_cancel_is_confirmed_once_an_async_tool_has_stopped(model, way):
    agent = Agent(CHAT, capabilities=[Watch()])
    stopped = hang(agent)
    model.script(Reply(calls=[Call("wait"), Call("wait")][: 1 + (way is plain)]), Reply("Again."))
    done = start(way, agent, "Go")
    assert act("cancel", seen(lambda now: now.calls))["detail"] == "the turn ended"
    assert stopped.is_set()
    with pytest.raises(RunCancelled) as raised:
        done.result(60)
    assert way(agent, "Go on", message_history=raised.value.all_messages()) == "Again."
    assert look().counts.tool_calls == look().counts.tool_cancels == 1 + (way is plain)
    assert (look().counts.prompts, look().counts.errors, look().last_turn) == (2, 0, "completed")


@pytest.mark.parametrize("way", [plain, streamed])
def test_a_cancel_stops_a_model_request(model, way):
    gate = Gate()
    model.script(Reply("Too late.", gate=gate))
    done = start(way, Agent(CHAT, capabilities=[Watch()]), "Go")
    gate.wait_until_reached()
    act("cancel", seen())
    assert isinstance(done.exception(60), RunCancelled)


@pytest.mark.parametrize(("way", "own_threads"), [(plain, False), (awaited, True)])
def test_a_sync_tool_holds_the_cancel_up_and_the_dialog_and_receipt_say_so(model, way, own_threads):
    running, release = threading.Event(), threading.Event()
    tools = FunctionToolset()

    @tools.tool_plain
    def build() -> str:
        running.set()
        release.wait(60)
        return "Built"

    model.script(Reply(calls=[Call("ci_build")]))
    threads = [UseThreadExecutor(ThreadPoolExecutor())] if own_threads else []
    done = start(way, Agent(CHAT, toolsets=[tools.prefixed("ci")], capabilities=[Watch(), *threads]), "Go")
    assert running.wait(60)
    assert "sync tool cannot be stopped" in look().sightings[0].view.agent.warnings["cancel"]
    (receipt,) = objects("cancel", look().id, "--yes", "--timeout", 0.3, status=1)
    assert receipt["outcome"] == "unconfirmed"
    assert "the sync tool ci_build cannot be stopped" in receipt["detail"]
    if own_threads:  # the run then returns, and its loop closes, with the tool still running
        assert isinstance(done.exception(60), RunCancelled)
    assert (look().state, len(look().calls)) == ("working", 1)
    release.set()
    look(lambda now: now.last_turn == "cancelled")
    assert (type(done.exception(60)), len(ends())) == (RunCancelled, 1)


@pytest.mark.parametrize("target", ["lead", "helper"])
def test_an_agent_in_a_tool_is_a_sub_agent(model, target):
    lead, helper = (Agent(CHAT, name=name, capabilities=[Watch()]) for name in ("lead", "helper"))
    stopped = hang(helper)

    @lead.tool_plain
    async def delegate() -> str:
        return (await helper.run("Help")).output

    model.script(Reply(calls=[Call("delegate")]), Reply(calls=[Call("wait")]), Reply("Alone, then."))
    done = start(plain, lead, "Go")
    child, parent = look(lambda now: now.calls, "helper"), look(title="lead")
    assert (child.parent, child.parent_call) == (parent.id, parent.calls[0].id)
    act("cancel", seen(title=target))
    assert stopped.is_set() and look(title="helper").last_turn == "cancelled"
    if target == "lead":
        assert isinstance(done.exception(60), RunCancelled)
    else:
        assert done.result(60) == "Alone, then."


def test_two_runs_of_one_conversation_get_a_session_each(model):
    agent, gates = Agent(CHAT, capabilities=[Watch()]), [Gate(), Gate()]
    model.script(*(Reply("Done.", gate=gate) for gate in gates))
    runs = []
    for prompt, gate in zip(["One", "Two"], gates, strict=True):
        runs.append(start(awaited, agent, prompt, conversation_id="same", capabilities=[Watch()]))
        gate.wait_until_reached()
    assert len(spooled.sessions()) == 2
    act("cancel", seen(title="Two"))
    gates[0].release()
    assert (runs[0].result(60), type(runs[1].exception(60))) == ("Done.", RunCancelled)


@every_way
def test_a_steer_during_the_last_reply_is_delivered_or_shows_as_dropped(model, way):
    gate = Gate()
    model.script(Reply("First.", gate=gate), Reply("Second."))
    done = start(way, Agent(CHAT, capabilities=[Watch()]), "Go")
    gate.wait_until_reached()
    spooled.act("steer", look(), "In French")
    gate.release()
    assert done.result(60) == "Second."
    assert model.requests[-1].ends_with("In French") and look().steers[0].status == "delivered"


async def test_a_stream_shows_signs_of_life_and_drops_a_steer_that_it_cannot_take(model, monkeypatch):
    monkeypatch.setattr("turnwatch.adapters.pydantic_ai._model.LOOK_EVERY", 0.01)
    model.script(Reply("All of it."))
    async with Agent(CHAT, capabilities=[Watch()]).run_stream("Go") as stream:
        await asyncio.to_thread(look, lambda _: records("progress"))
        spooled.act("steer", look(), "In French")
        assert await stream.get_output() == "All of it."
    assert (look().last_turn, look().steers[0].status) == ("completed", "dropped")


@pytest.mark.parametrize(
    ("way", "fate", "outcome", "detail"),
    [
        (plain, "ok", "confirmed", "compacted"),
        (streamed, "ok", "confirmed", "compacted"),
        (plain, "decline", "failed", "the compaction was skipped"),
        (plain, "raise", "failed", "the compaction failed: compaction.failed"),
    ],
)
def test_a_compaction_is_confirmed_only_if_it_happened(model, way, fate, outcome, detail):
    agent = Agent(CHAT, capabilities=[Summary(fate), Watch()])

    @agent.tool
    async def work(ctx: RunContext) -> str:
        while ctx._compaction_requests.requested is None:
            await asyncio.sleep(0.01)
        return "Worked"

    model.script(Reply(calls=[Call("work")]), Reply("Done."))
    done = start(way, agent, "Go")
    assert act("compact", seen(lambda now: now.calls), outcome=outcome)["detail"].startswith(detail)
    assert (done.exception(60) is not None) == (fate == "raise")
    assert model.requests[-1].ends_with("Go on") == (fate == "ok")
    assert (len(look().compactions), look().counts.errors) == (1, fate == "raise")
    assert look().input_tokens == {"ok": 2300, "decline": 2000, "raise": 1000}[fate]


@own_loop()
def test_the_agents_own_compactions_show_and_none_is_offered_without_a_compactor(model):
    overflow = Fail(400, "Too long", code="context_length_exceeded")
    model.script(overflow, Reply("One."), Reply("Two."), Reply("Three."))
    agent = Agent(CHAT, capabilities=[Watch(), Summary()])
    history = agent.run_sync("Go").all_messages()
    history = agent.run_sync(
        "On", message_history=history, capabilities=[CompactionThreshold(tokens=1)]
    ).all_messages()
    asyncio.get_event_loop().run_until_complete(agent.compact_history(history))
    now = look()
    assert [(c.trigger, c.outcome) for c in now.compactions] == [
        ("overflow", "ok"),
        ("threshold", "ok"),
        ("manual", "ok"),
    ]
    assert (now.last_turn, errors_of({"id": now.id})) == ("completed", [("llm.context_overflow", 400, False)])
    Agent(CHAT, name="bare", capabilities=[Watch()]).run_sync("Go")
    assert "compact" not in look(title="bare").can


NO_WAIT = {"retry-after-ms": 1}


@pytest.mark.parametrize("way", [plain, streamed])
@pytest.mark.parametrize(
    ("step", "code"),
    [
        (Fail(401, "No", code="invalid_api_key"), "llm.auth"),
        (Fail(429, "No", code="insufficient_quota", headers=NO_WAIT), "llm.quota"),
        (Fail(429, "No", headers=NO_WAIT), "llm.rate_limit"),
        (Fail(400, "No", code="context_length_exceeded"), "llm.context_overflow"),
        (Fail(400, "No"), "llm.invalid_request"),
        (Fail(503, "No", headers=NO_WAIT), "llm.provider"),
    ],
)
def test_a_providers_error_is_coded_once_by_its_fields(model, way, step, code):
    model.rule(lambda request: True, step)
    with pytest.raises(Exception, match="No"):
        way(Agent(CHAT, capabilities=[Watch()]), "Go")
    now = look()
    assert (now.state, now.counts.errors, now.failure.fatal) == ("failed", 1, True)
    assert (now.failure.code, now.failure.http_status, now.failure.inferred) == (code, step.status, False)


@pytest.mark.parametrize(
    ("call", "options", "code"),
    [
        (Call("divide", {"by": 0}), {}, "tool.execution"),
        (Call("divide", {"by": "x"}), {}, "tool.invalid_args"),
        (Call("fly"), {}, "tool.not_found"),
        (Call("divide", {"by": 1}), {"usage_limits": UsageLimits(request_limit=1)}, "runtime.max_steps"),
        (Call("divide", {"by": 1}), {"usage_limits": UsageLimits(total_tokens_limit=9)}, "runtime.budget"),
        (Call("wait"), {"timeout": 0.5}, "runtime.deadline"),
    ],
)
def test_what_else_ends_a_run_is_coded(model, call, options, code):
    agent = Agent(CHAT, capabilities=[Watch()])
    agent.tool_plain(name="wait")(lambda: asyncio.sleep(60))

    @agent.tool_plain
    def divide(by: int) -> float:
        return 1 / by

    model.rule(lambda request: True, Reply(calls=[call]))
    assert start(plain, agent, "Go", **options).exception(60)
    assert (look().state, look().failure.code, look().calls) == ("failed", code, [])


def test_retried_attempts_a_tools_timeout_and_a_structured_answer_show(model):
    class Total(BaseModel):
        euros: int

    retrying = RetryOnModelErrors(initial_delay=0)
    agent = Agent(CHAT, output_type=Total, capabilities=[retrying, Watch()], tool_timeout=0.01)
    agent.tool_plain(name="wait")(lambda: asyncio.sleep(60))
    model.script(Fail(500), Reply(calls=[Call("wait")]), Reply(calls=[Call("final_result", {"euros": 7})]))
    assert plain(agent, "Go") == Total(euros=7)
    assert sorted(errors_of(seen())) == [("llm.provider", 500, False), ("tool.timeout", None, False)]
    assert (look().counts.tool_calls, look().activity) == (1, '{"euros":7}')


def deploying(*capabilities, **options):
    agent = Agent(CHAT, capabilities=capabilities, **options)

    @agent.tool
    def deploy(ctx: RunContext, to: str, force: bool = False) -> str:
        if to == "later":
            raise CallDeferred
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"reason": "It is Friday"})
        return f"Deployed to {to}"

    return agent


@every_way
def test_an_application_with_nothing_for_approvals_waits_for_the_operator(model, way, monkeypatch, caplog):
    monkeypatch.setattr(_approvals, "OPERATORS_TIME", 0)
    monkeypatch.setattr(_approvals, "EXPLAIN_AFTER", 0)
    model.script(Reply(calls=[Call("deploy", {"to": "prod"})]), Reply("Done."))
    done = start(way, deploying(Watch()), "Go")
    asked = look(lambda now: now.pending and "turnwatch approve" in caplog.text)
    assert (asked.pending.text, "Friday" in asked.pending.detail) == (
        'deploy {"force":false,"to":"prod"}',
        True,
    )
    spooled.act("approve", asked)
    assert (done.result(60), ends(), look().counts.tool_calls) == ("Done.", [("ok", None)], 1)


def test_a_cancel_ends_a_call_that_waits_for_approval(model):
    model.script(Reply(calls=[Call("deploy", {"to": "prod"})]))
    done = start(plain, deploying(Watch()), "Go")
    act("cancel", seen(lambda now: now.pending))
    assert (type(done.exception(60)), ends()) == (RunCancelled, [("cancelled", None)])


@pytest.mark.parametrize("way", [plain, streamed])
def test_an_unanswered_approval_goes_to_the_application_and_its_next_run_is_the_same_turn(
    model, way, monkeypatch
):
    monkeypatch.setattr(_approvals, "OPERATORS_TIME", 0.05)
    agent, history = deploying(Watch()), []

    class Keep(AbstractCapability):
        async def after_run(self, ctx, *, result):
            history[:] = result.all_messages()
            return result

    model.script(
        Reply(calls=[Call("deploy", {"to": to}) for to in ("prod", "test", "later")]), Reply("Done.")
    )
    requests = way(agent, "Go", output_type=[str, DeferredToolRequests], capabilities=[Keep()])
    assert (look().state, len(look().requests)) == ("waiting", 2)
    assert "application" in act("cancel", seen(), outcome="refused")["detail"]
    assert "approve" not in look().can
    prod, test = (call.tool_call_id for call in requests.approvals)
    results = requests.build_results(
        approvals={prod: False, test: True}, calls={requests.calls[0].tool_call_id: "Did"}
    )
    assert way(agent, message_history=history, deferred_tool_results=results) == "Done."
    assert sorted(ends(), key=str) == [("denied", "tool.approval_denied"), ("ok", None), ("ok", None)]
    assert (len(records("turn_started")), look().last_turn, look().counts.tool_calls) == (1, "completed", 3)


def test_the_applications_own_handler_is_neither_delayed_nor_overruled(model):
    def refuse_all(ctx, requests):
        assert (look().state, "approve" in look().can) == ("waiting", False)
        return requests.build_results(approvals={call.tool_call_id: False for call in requests.approvals})

    model.script(Reply(calls=[Call("deploy", {"to": "prod"})]), Reply("Done."))
    assert plain(deploying(HandleDeferredToolCalls(refuse_all), Watch()), "Go") == "Done."
    assert (ends(), look().counts.tool_calls) == ([("denied", "tool.approval_denied")], 1)


def test_an_idle_session_keeps_nothing_of_its_run_in_memory(model):
    class Database:
        pass

    model.script(Reply("Done."))
    deps = Database()
    kept = weakref.ref(deps)
    awaited(Agent(CHAT, deps_type=Database, capabilities=[Watch()]), "Go", deps=deps)
    del deps
    gc.collect()
    assert (kept(), look().state) == (None, "idle")


def test_an_agent_runs_on_when_nothing_can_be_written(model, home, caplog):
    (home / ".local").write_text("a file where a folder should be")
    model.script(Reply(calls=[Call("deploy", {"to": "prod"})]))
    agent = deploying(Watch(), output_type=[str, DeferredToolRequests])
    assert len(plain(agent, "Go").approvals) == 1
    assert "cannot write" in caplog.text
    caplog.clear()
