"""The examples in docs/emit.md, run as they are printed."""

import asyncio
import inspect
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.spooled import act, look, records
from tests.support.waiting import wait_for
from turnwatch import emit

MANUAL = (Path(__file__).parents[2] / "docs/emit.md").read_text()
PLAIN, WITH_ASYNCIO, SHELL, ASKING, SUB_AGENT, RETRIES, HOOKS = re.findall(
    r"```python\n(.*?)```", MANUAL, re.DOTALL
)
ANSWER = SimpleNamespace(text="Testing", command="pytest", tokens=900, cost=0.5)


def load(example, **names):
    names["emit"] = emit
    exec(example, names)
    return names


@pytest.mark.parametrize("example", [PLAIN, WITH_ASYNCIO], ids=["plain", "asyncio"])
def test_the_ten_line_agent_obeys_every_control(example):
    messages, ran = [], []

    def ask_model(messages, steers):
        messages += steers
        return None if messages[-1] == "Two" else ANSWER

    def awaitable(function):
        return lambda *arguments: asyncio.to_thread(function, *arguments)

    def agent():
        wrap = awaitable if example is WITH_ASYNCIO else lambda function: function
        tools = {"ask_model": wrap(ask_model), "run": wrap(ran.append), "compact": wrap(lambda: 12)}
        names = load(example, prompts=["One", "Two"], messages=messages, **tools)
        if example is WITH_ASYNCIO:
            asyncio.run(names["main"]())

    def asking(number):
        wait_for(lambda: len(records("request_opened")) == number)
        return look()

    with ThreadPoolExecutor() as pool:
        done = pool.submit(agent)
        act("steer", asking(1), "Skip the slow ones")
        act("compact", asking(1))
        act("approve", asking(1))
        act("deny", asking(2))
        act("cancel", asking(3))
        done.result()
    assert (messages, ran) == (["One", "Skip the slow ones", "Two"], ["pytest"])
    assert [record.get("outcome") for record in records("turn_ended")] == ["cancelled", None]
    assert (look().counts.steers, look().compactions[0].tokens_after) == (1, 12)


def test_a_cancel_kills_the_command():
    shell = load(SHELL)["shell"]
    threading.Thread(target=lambda: act("cancel", look(lambda _: records("progress")))).start()
    with emit.Session(accepts=["cancel"]) as session, session.turn() as turn:
        shell(turn, [sys.executable, "-uc", "import time; print('started'); time.sleep(600)"])
    assert [(r["outcome"], r["output"]) for r in records("call_ended")] == [("cancelled", "started\n")]


@pytest.mark.parametrize(
    ("words", "result"), [("accept", True), ("Keep the old table", ["Keep the old table"])]
)
def test_a_question_a_plan_and_an_approval(words, result):
    def asked(text):
        return look(lambda seen: seen.pending and seen.pending.text == text)

    with ThreadPoolExecutor() as pool, emit.Session() as session, session.turn() as turn:
        done = pool.submit(load(ASKING)["migrate"], turn, "1. Copy the rows", "-a\n+b")
        act("answer", asked("Which database?"), "sqlite")
        act("answer", asked("1. Copy the rows"), words)
        if result is True:
            seen = asked("Edit schema.sql")
            assert (seen.pending.detail, seen.pending.cwd) == ("-a\n+b", "/srv/billing")
            act("approve", seen)
        assert done.result() == result
    assert records("request_closed")[0]["answers"] == [["SQLite"]]


def test_a_cancel_reaches_the_sub_agent():
    def ask_reviewer(inner):
        lead, reviewer = look(title="lead"), look(title="reviewer")
        assert (reviewer.parent, reviewer.parent_call) == (lead.id, lead.calls[0].id)
        act("cancel", lead)
        inner.sleep(600)

    with emit.Session("lead", accepts=["cancel"]) as session, session.turn() as turn:
        load(SUB_AGENT, ask_reviewer=ask_reviewer)["review"](turn)
        pytest.fail("the turn went on")
    assert look(title="lead").last_turn == look(title="reviewer").last_turn == "cancelled"


def test_errors_and_compactions():
    class ModelError(Exception):
        status_code = 429

    errors = [ModelError("Slow down"), OverflowError("Too long")]

    def ask_model(messages, steers):
        if errors:
            raise errors.pop()
        return ANSWER

    names = {"ModelError": ModelError, "ContextTooLong": OverflowError, "messages": [], "compact": lambda: 9}
    with emit.Session() as session, session.turn() as turn:
        turn.sleep = lambda seconds: None
        load(RETRIES, ask_model=ask_model, **names)["ask_with_retries"](session, turn)
    assert [error["code"] for error in records("error")] == ["llm.context_overflow", "llm.rate_limit"]
    assert (look().compactions[0].trigger, look().context_tokens, look().cost) == ("overflow", 900, 0.5)


def test_the_hooks_of_a_framework():
    sent, stopped = [], threading.Event()
    run = SimpleNamespace(
        id="r1", prompt="Tidy up", stop=stopped.set, send=lambda *a, then: sent.append(then)
    )
    first, second = (
        SimpleNamespace(id=id, tool="shell", command=command, is_async=True, error="killed", output="")
        for id, command in [("c1", "rm -rf /"), ("c2", "make clean")]
    )
    hooks = load(HOOKS)["Hooks"]("chat-7")
    with hooks.session, ThreadPoolExecutor() as pool:
        hooks.run_started(run)
        for call, action in [(first, "deny"), (second, "approve")]:
            allowed = pool.submit(hooks.may_run, call)
            act(action, look(lambda seen, id=call.id: seen.pending and seen.pending.call == id))
            assert allowed.result() is (action == "approve")
        hooks.tool_started(second)
        act("steer", look(), "Keep the cache")
        assert look().steers[0].status == "queued"
        sent[0]()
        act("cancel", look())
        assert stopped.is_set()
        hooks.run_ended(asyncio.CancelledError())
        assert (look().key.runtime, look().turn, look().steers[0].status) == (
            "my-framework",
            "r1",
            "delivered",
        )
        hooks.tool_ended(second)
        assert (look().id, look().last_turn) == ("chat-7", "cancelled")
    assert [record["outcome"] for record in records("call_ended")] == ["denied", "failed"]


def test_everything_public_is_in_the_manual():
    names = {*emit.__all__, *inspect.signature(emit.Session).parameters}
    for kind in (getattr(emit, name) for name in emit.__all__ if name != "Cancelled"):
        names |= {name for name in dir(kind) if not name.startswith("_")}
    assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", MANUAL)] == []
