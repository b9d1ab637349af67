"""One small application, written for LangChain and for the OpenAI Agents SDK, in each way of running."""

import asyncio
import contextlib
import json
import logging
import math
import re
import threading
from concurrent.futures import Future
from pathlib import Path

import agents
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.interop import watching
from tests.interop.harness import Call, Gate, Reply
from tests.support.commands import objects
from tests.support.spooled import look, records
from turnwatch import emit
from turnwatch.adapters import _approvals
from turnwatch.adapters.langchain import Watch
from turnwatch.adapters.openai_agents import Runner

MODES = ["sync", "async", "streamed"]
PATIENCE = 60
ECHO = Reply(calls=[Call("echo", {"text": "one"})])
DELEGATE = Reply(calls=[Call("delegate", {"input": "Check it"})])


def delete(*paths):
    return Reply(calls=[Call("delete", {"path": path}) for path in paths])


@pytest.fixture(autouse=True)
def provider(model, monkeypatch, caplog):
    """Points both frameworks at the scripted model, and fails a test in which an adapter had a fault."""
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    for name in ("OPERATORS_TIME", "EXPLAIN_AFTER"):  # however slow the machine
        monkeypatch.setattr(_approvals, name, math.inf)
    agents.set_trace_processors([])  # spans are made as usual, and not uploaded
    yield
    faults = [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    assert [r.getMessage() for r in faults if r.name.startswith(("turnwatch", "asyncio", "langchain"))] == []
    emit._session._close_all()


def in_background(work, *arguments, **options):
    done = Future()

    def run():
        try:
            done.set_result(work(*arguments, **options))
        except BaseException as error:  # noqa: BLE001 (the test gets it)
            done.set_exception(error)
        finally:
            with contextlib.suppress(RuntimeError):  # `run_sync` leaves its loop open
                asyncio.get_event_loop().close()

    threading.Thread(target=run, daemon=True).start()
    return done


def act(action, session, *arguments, outcome="confirmed"):
    return watching.act(action, {"id": session.id}, *arguments, outcome=outcome)


def unconfirmed_cancel(session):
    (receipt,) = objects("cancel", session.id, "--yes", "--timeout", 0.3, status=1)
    assert receipt["outcome"] == "unconfirmed"
    return receipt["detail"]


def waiting_for(text, title=None):
    return look(lambda seen: seen.pending and text in seen.pending.text, title)


def calls():
    """Each call that has ended, as (tool, outcome, code)."""
    tools = {started["call"]: started["tool"] for started in records("call_started")}
    return [(tools[r["call"]], r.get("outcome", "ok"), r.get("code", "")) for r in records("call_ended")]


def turns():
    return [record.get("outcome", "completed") for record in records("turn_ended")]


def bodies(requests):
    """Without the ids that are new in each run."""
    text = json.dumps([request.body for request in requests])
    return json.loads(re.sub(r"(call|fc|msg|resp)_[0-9a-f]{24}|agents-sdk:[\w:-]+", "id", text))


def unanswered_calls(request):
    """A provider refuses a request that has any."""
    items = request.messages
    made = {call["id"] for item in items for call in item.get("tool_calls", ())}
    made |= {item["call_id"] for item in items if item.get("type") == "function_call"}
    answers = {item.get("tool_call_id") for item in items}
    return made - answers - {item["call_id"] for item in items if item.get("type") == "function_call_output"}


def examples(page):
    text = (Path(__file__).parents[2] / "docs/runtimes" / page).read_text()
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


class Tools:
    """What the agents can do, and what they did."""

    def __init__(self):
        self.ran = []
        self.blocked, self.cleanup = Gate(), Gate()
        self.hanging = threading.Event()

    def all(self):
        def echo(text: str) -> str:
            """Say it back."""
            return f"echo: {text}"

        def broken() -> str:
            """Always fails."""
            raise OSError("the disk is full")

        def delete(path: str) -> str:
            """Needs approval."""
            self.ran.append(path)
            return f"deleted {path}"

        def block() -> str:
            """A sync tool that waits for the test."""
            self.blocked.reached.set()
            self.blocked.released.wait(PATIENCE)
            return "unblocked"

        async def hang() -> str:
            """An async tool that never returns, and is slow to stop."""
            self.hanging.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.cleanup.reached.set()
                await asyncio.to_thread(self.cleanup.released.wait, PATIENCE)

        return [echo, broken, delete, block, hang]


class Application:
    """`ask` and `resume` run in the background, and give the final text."""

    def __init__(self, mode, conversation="chat-1", watched=True, **options):
        self.mode, self.conversation, self.watched, self.options = mode, conversation, watched, options
        self.tools, self.result, self.events = Tools(), None, []
        self.build()

    def ask(self, prompt, **arguments):
        return in_background(self._run, self.input_for(prompt), arguments)

    def resume(self, approved):
        """The application's own approval handling."""
        return in_background(self._run, self.answer(approved), {})

    def _run(self, input, arguments):
        run = {"async": self.run_async, "streamed": self.run_streamed}.get(self.mode)
        self.result = asyncio.run(run(input, arguments)) if run else self.run_sync(input, arguments)
        return self.final_text()


class LangChain(Application):
    runtime = "langchain"

    def build(self, middleware=(), inner_middleware=(), interrupt_mode="batched"):
        helper = create_agent(
            "openai:gpt-4.1-mini", self.tools.all(), name="helper", middleware=inner_middleware
        )

        def delegate(input: str) -> str:
            """Ask the helper."""
            return helper.invoke({"messages": input})["messages"][-1].text

        async def delegate_async(input: str) -> str:
            """Ask the helper."""
            return (await helper.ainvoke({"messages": input}))["messages"][-1].text

        delegate_async.__name__ = "delegate"
        self.agent = create_agent(
            "openai:gpt-4.1",
            [*self.tools.all(), delegate if self.mode == "sync" else delegate_async],
            name="lead",
            checkpointer=InMemorySaver() if self.conversation else None,
            middleware=[
                *([Watch(**self.options)] if self.watched else []),
                HumanInTheLoopMiddleware({"delete": True}, interrupt_mode=interrupt_mode),
                ToolErrorMiddleware(
                    lambda error, request: str(error) if isinstance(error, OSError) else None
                ),
                *middleware,
            ],
        )

    def input_for(self, prompt):
        earlier = self.result["messages"] if self.result and not self.conversation else []
        return {"messages": [*earlier, {"role": "user", "content": prompt}]}

    def answer(self, approved):
        return Command(resume={"decisions": [{"type": "approve" if approved else "reject"}]})

    def _config(self, arguments):
        return {"configurable": {"thread_id": self.conversation} if self.conversation else {}, **arguments}

    def run_sync(self, input, arguments):
        return self.agent.invoke(input, self._config(arguments))

    async def run_async(self, input, arguments):
        return await self.agent.ainvoke(input, self._config(arguments))

    async def run_streamed(self, input, arguments):
        modes = ["messages", "updates", "values"]
        async for mode, part in self.agent.astream(input, self._config(arguments), stream_mode=modes):
            if mode == "values":
                result = part
            elif mode == "updates" and "model" in part:
                self.events.append(part["model"]["messages"][-1].text)
        return result

    def final_text(self):
        return None if self.result.get("__interrupt__") else self.result["messages"][-1].text

    limit_of_steps = {"recursion_limit": 4}


class AgentsSdk(Application):
    runtime = "openai-agents"

    def build(self):
        tools = [agents.function_tool(f, needs_approval=f.__name__ == "delete") for f in self.tools.all()]
        helper = agents.Agent("helper", model="gpt-4.1-mini", tools=tools)
        self.agent = agents.Agent(
            "lead", model="gpt-4.1", tools=[*tools, helper.as_tool("delegate", "Ask the helper.")]
        )
        self.session = agents.SQLiteSession(self.conversation) if self.conversation else None
        self.runner = Runner.with_options(**self.options) if self.watched else agents.Runner

    def input_for(self, prompt):
        if self.session or not self.result:
            return prompt
        return [*self.result.to_input_list(), {"role": "user", "content": prompt}]

    def answer(self, approved):
        saved = self.result.to_state().to_string()
        state = asyncio.run(agents.RunState.from_string(self.agent, saved))
        (state.approve if approved else state.reject)(*state.get_interruptions())
        return state

    def run_sync(self, input, arguments):
        return self.runner.run_sync(self.agent, input, session=self.session, **arguments)

    async def run_async(self, input, arguments):
        return await self.runner.run(self.agent, input, session=self.session, **arguments)

    async def run_streamed(self, input, arguments):
        result = self.runner.run_streamed(self.agent, input, session=self.session, **arguments)
        async for event in result.stream_events():
            self.events.append(getattr(event, "name", event.type))
        return result

    def final_text(self):
        return self.result.final_output

    limit_of_steps = {"max_turns": 2}
