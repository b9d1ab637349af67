"""What each adapter adds to a tool call: the same runs with and without it, on a model that answers at once.

`python -m bench.adapters NAME` measures one framework, in a process of its own.
"""

import asyncio
import os
import socket
import statistics
import sys
import time

from bench import screen
from bench.measuring import row, run

ROUNDS = 31
CALLS = 20


def pydantic_ai(watched, at_once):
    """Each of these returns a coroutine function for one run of `CALLS` calls, `at_once` in each reply."""
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from turnwatch.adapters.pydantic_ai import Watch

    async def answer(messages, info):
        made = len(messages) // 2 * at_once
        calls = [ToolCallPart("look_up", {"number": made + each}) for each in range(at_once)]
        return ModelResponse(calls if made < CALLS else [TextPart("Done.")])

    agent = Agent(FunctionModel(answer), tools=[look_up], capabilities=[Watch()] if watched else [])
    return lambda: agent.run("Go")


def langchain(watched, at_once):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tracers.context import _configure_hooks

    from turnwatch.adapters.langchain import Watch

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, **options):
            made = sum(message.type == "tool" for message in messages)
            numbers = range(made, min(made + at_once, CALLS))
            calls = [{"name": "look_up", "args": {"number": n}, "id": f"call_{n}"} for n in numbers]
            reply = AIMessage("" if calls else "Done.", tool_calls=calls)
            return ChatResult(generations=[ChatGeneration(message=reply)])

        async def _agenerate(self, messages, **options):
            return self._generate(messages)

    agent = create_agent(Model(), [look_up], middleware=[Watch()] if watched else [])

    async def converse():
        # The adapter's callback handler serves the whole process, and its cost counts too.
        (handler,) = (variable for variable, *_ in _configure_hooks if variable.name == "turnwatch")
        token = handler.set(handler.get() if watched else None)
        await agent.ainvoke({"messages": "Go"})
        handler.reset(token)

    return converse


def openai_agents(watched, at_once):
    import agents
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

    from turnwatch.adapters.openai_agents import Runner

    def call(number):
        arguments = f'{{"number": {number}}}'
        return ResponseFunctionToolCall(
            type="function_call", call_id=f"call_{number}", name="look_up", arguments=arguments
        )

    text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
    done = ResponseOutputMessage(
        type="message", id="msg", role="assistant", status="completed", content=[text]
    )

    class Model(agents.Model):
        async def get_response(self, system_instructions, input, *arguments, **options):
            made = len(input) // 2
            calls = [call(number) for number in range(made, min(made + at_once, CALLS))]
            return agents.ModelResponse(calls or [done], agents.Usage(), None)

        def stream_response(self, *arguments, **options):
            raise NotImplementedError

    agents.set_trace_processors([])  # by default the SDK uploads its traces
    agent = agents.Agent("bench", model=Model(), tools=[agents.function_tool(look_up)])
    return lambda: (Runner if watched else agents.Runner).run(agent, "Go", max_turns=None)


FRAMEWORKS = {"Pydantic AI": pydantic_ai, "LangChain": langchain, "the OpenAI Agents SDK": openai_agents}


async def look_up(number: int) -> str:
    """Looks a number up."""
    return f"Entry {number}: " + "some words " * 20


async def added(make, at_once):
    """Milliseconds for each call. The two sides take turns, and it is the median of their differences."""
    sides, differences = [make(True, at_once), make(False, at_once)], []
    for _ in range(ROUNDS):
        seconds = []
        for side in sides:
            began = time.process_time()
            await side()
            seconds.append(time.process_time() - began)
        differences.append(seconds[0] - seconds[1])
    return statistics.median(differences) * 1000 / CALLS


def adapters(scratch):
    for name in FRAMEWORKS:
        home = screen.fresh(scratch, "adapters")
        run([sys.executable, "-m", "bench.adapters", name], home)
        together, apart = map(float, (home / "output").read_text().split())
        written = sum(path.read_bytes().count(b'"call_ended"') for path in home.rglob("spool/*.jsonl"))
        assert written == 2 * ROUNDS * CALLS, f"{name} reported {written} calls"
        measured = f"{together:.2f} ms; {apart:.2f} ms with a model request for each"
        row(f"Added to a tool call by the adapter for {name}", measured, "1 ms", together < 1)


def stay_offline():
    """Returns the hosts that were asked for all the same. None of them is looked up."""
    # In a terminal, Pydantic AI's banner would ask its makers for the latest version.
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", LANGSMITH_TRACING_V2="false")
    asked = []

    def refuse(host, *arguments, **options):
        asked.append(host)
        raise OSError("the benchmark uses no network")

    socket.getaddrinfo = refuse
    return asked


if __name__ == "__main__":
    hosts = stay_offline()
    print(*(asyncio.run(added(FRAMEWORKS[sys.argv[1]], at_once)) for at_once in (CALLS, 1)))
    assert not hosts, f"{sys.argv[1]} tried to reach {hosts}"
