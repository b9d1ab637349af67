import asyncio
import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.spooled import act, look, records
from turnwatch import emit
from turnwatch.runtimes.api import Refused

BOTH = ["cancel", "steer"]


def send(line):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(records("turnwatch")[0]["socket"])
        link.sendall(line + b"\n")
        return json.loads(link.makefile().readline())


def test_only_what_the_agent_obeys_is_offered_or_taken():
    with emit.Session() as session, session.turn() as turn:
        assert set(look().can) == {"approve", "deny", "terminate"}
        assert send(b'{"action":"cancel"}') == {"ok": False, "reason": "the agent does not take that action"}
        assert not turn.cancelled


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"action":"cancel","turn":"earlier"}', "that turn is over"),
        (b'{"action":"cancel","session":"other"}', "another session"),
        (b'{"action":"approve","request":"gone"}', "no longer waiting"),
        (b'{"action":"steer","text":" "}', "empty"),
        (b'{"action":"steer","text":"\xff"}', "no action"),
        (b'{"action":3}', "no action"),
        (b"hello", "no action"),
    ],
)
def test_a_wrong_message_is_refused(line, reason):
    with emit.Session(accepts=BOTH) as session, session.turn() as turn:
        assert reason in send(line)["reason"]
        assert turn.checkpoint() == []


def test_a_cancel_passes_a_retry_loop_drops_steers_and_spares_the_next_turn():
    with emit.Session(accepts=BOTH) as session:
        with session.turn("One") as turn:
            first = look()
            act("steer", first, "Faster")
            act("cancel", first)
            try:
                turn.sleep(600)
            except Exception:  # noqa: BLE001
                pytest.fail("the cancel was caught")
            pytest.fail("the turn went on")
        assert (turn.cancelled, look().last_turn, look().steers[0].status) == (True, "cancelled", "dropped")
        with session.turn("Two") as turn:
            with pytest.raises(Refused, match="that turn is over"):
                act("cancel", first)
            assert turn.checkpoint() == []
        assert (look().last_turn, look().counts.errors) == ("completed", 0)


def test_what_a_cancelled_tool_raises_does_not_end_the_agent():
    killed = threading.Event()
    with emit.Session(accepts=BOTH) as session, session.turn() as turn, turn.call("shell"):
        act("cancel", look())
        turn.on_cancel(killed.set)  # too late, and still called
        killed.wait()
        raise BrokenPipeError
    assert (look().last_turn, look().counts.errors, look().counts.tool_cancels) == ("cancelled", 0, 1)


def test_a_late_steer_waits_for_the_next_turn():
    with emit.Session(accepts=BOTH) as session:
        with pytest.raises(Refused, match="idle"):
            act("steer", look(), "Hello")
        with session.turn():
            act("steer", look(), "Also the docs")
        assert look().steers[0].status == "stranded"
        with session.turn() as turn:
            assert turn.checkpoint() == ["Also the docs"]
        assert look().steers[0].status == "delivered"


def test_with_on_prompt_idle_and_late_steers_become_prompts():
    prompts = queue.Queue()
    with emit.Session(accepts=BOTH, on_prompt=prompts.put) as session:
        act("steer", look(), "Start")
        with session.turn(prompts.get()):
            act("steer", look(), "Also the docs")
        with session.turn(prompts.get()) as turn:
            assert turn.checkpoint() == []
        assert (look().prompt, look().steers[0].status) == ("Also the docs", "delivered")


def test_a_compaction_waits_for_a_checkpoint_and_runs_on_the_agents_thread():
    threads = []
    with emit.Session(on_compact=lambda: threads.append(threading.current_thread()) or 7) as session:  # noqa: SIM117
        with session.turn() as turn:
            act("compact", look())
            with pytest.raises(Refused, match="already"):
                act("compact", look())
            assert not threads
            turn.checkpoint()
    assert threads == [threading.current_thread()]
    assert [(c.trigger, c.outcome, c.tokens_after) for c in look().compactions] == [("manual", "ok", 7)]


def test_a_new_turn_waits_for_an_idle_compaction():
    release = threading.Event()
    with emit.Session(on_compact=lambda: release.wait() and None) as session:
        act("compact", look())
        look(lambda seen: seen.state == "compacting")
        threading.Timer(0.05, release.set).start()
        with session.turn():
            assert look().compactions[0].outcome == "ok"


@pytest.mark.parametrize(("action", "result"), [("approve", True), ("deny", False), ("cancel", None)])
def test_an_approval(action, result):
    def agent():
        with session.turn() as turn:
            return turn.approval("rm -rf build")

    with emit.Session(accepts=BOTH) as session, ThreadPoolExecutor() as pool:
        answer = pool.submit(agent)
        act(action, look(lambda seen: seen.activity == "approve rm -rf build"))
        assert answer.result() is result
        assert look().state == "idle"


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "soon"])
def test_an_unanswered_approval_is_no_approval(timeout):
    with emit.Session() as session, session.turn() as turn:
        assert turn.approval("Deploy", timeout=timeout) is False
        assert look().state == "working"


async def test_an_async_cancel_ends_the_block_and_not_the_task():
    with emit.Session(accepts=BOTH) as session:
        async with session.turn() as turn:
            with turn.call("sleep"):
                act("cancel", look())
                await asyncio.Event().wait()
        await asyncio.sleep(0)
        assert not asyncio.current_task().cancelling()
        assert (turn.cancelled, look().last_turn, look().counts.tool_cancels) == (True, "cancelled", 1)


async def test_a_cancel_that_finds_no_await_does_not_hit_later_code():
    with emit.Session(accepts=BOTH) as session:
        async with session.turn():
            act("cancel", look())
        for _ in range(10):
            await asyncio.sleep(0)
        assert look().last_turn == "cancelled"


@pytest.mark.parametrize("operator_too", [False, True])
async def test_the_programs_own_cancel_gets_through(operator_too):
    started = asyncio.Event()

    async def agent():
        async with session.turn():
            started.set()
            await asyncio.Event().wait()

    with emit.Session(accepts=BOTH) as session:
        task = asyncio.create_task(agent())
        await started.wait()
        if operator_too:
            act("cancel", look())
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert look().last_turn == "cancelled"


async def test_async_handlers_run_on_the_loop():
    prompts = asyncio.Queue()

    async def compact():
        await asyncio.sleep(0)
        return 5

    with emit.Session(accepts=BOTH, on_compact=compact, on_prompt=prompts.put) as session:
        act("compact", look())
        act("steer", look(), "Start")
        async with session.turn(await prompts.get()):
            assert (look().prompt, look().compactions[0].tokens_after) == ("Start", 5)


async def test_a_cancel_during_a_compaction_stops_an_async_turn_before_it_takes_its_steers():
    taken = []
    with emit.Session(accepts=BOTH, on_compact=lambda: act("cancel", look())) as session:
        async with session.turn() as turn:
            act("steer", look(), "Faster")
            act("compact", look())
            taken = await turn.checkpoint()
        assert (taken, look().last_turn, look().steers[0].status) == ([], "cancelled", "dropped")


def test_a_compaction_on_a_loop_that_stopped_does_not_hold_up_the_next_turn():
    async def one_turn():
        async with session.turn():
            act("compact", look())

    with emit.Session(on_compact=asyncio.Event().wait) as session, asyncio.Runner() as runner:
        runner.run(one_turn())
        with session.turn("Next"):
            assert look().prompt == "Next"


async def test_a_plain_turn_on_the_loop_does_not_deadlock_with_a_compaction():
    with emit.Session(on_compact=lambda: 5) as session:
        act("compact", look())
        with session.turn():
            assert look().state == "working"


@pytest.mark.parametrize("target", ["lead", "helper"])
async def test_cancelling_around_an_async_sub_agent(target):
    went_on = False
    with emit.Session("lead", accepts=BOTH) as session:
        async with session.turn() as turn:
            with turn.call("agent") as call, emit.Session("helper", parent=call, accepts=BOTH) as helper:
                async with helper.turn():
                    act("cancel", look(title=target))
                    await asyncio.Event().wait()
            went_on = True
        await asyncio.sleep(0)
    assert look(title="helper").last_turn == "cancelled"
    assert went_on == (target == "helper")
    assert look(title="lead").last_turn == ("completed" if went_on else "cancelled")
