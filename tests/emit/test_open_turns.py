"""The layer of start and end calls, for agents whose loop belongs to a framework."""

import asyncio
import subprocess
import sys
import threading

import pytest

from tests.support.commands import objects
from tests.support.spooled import act, look, records
from tests.support.waiting import wait_for
from turnwatch import emit
from turnwatch.emit import _expiry
from turnwatch.runtimes.api import Refused


@pytest.fixture
def session():
    with emit.Session("lead") as session:
        yield session


@pytest.fixture
def quick_expiry(monkeypatch):
    monkeypatch.setattr(_expiry, "LOOK_EVERY", 0.01)


def ignore(*order):
    pass


def test_a_session_says_what_it_is_and_what_it_cannot_see():
    with emit.Session(id="1", runtime="mine", blind=["retries"], warnings={"cancel": "It goes on."}):  # noqa: SIM117
        with emit.Session("other", id="1"):
            seen = {s["runtime"]: s["blind"] for s in objects("sessions")}
    assert seen == {"mine": ["retries"], "native": []}
    assert [header["warnings"].get("cancel") for header in records("turnwatch")] == [None, "It goes on."]


def test_only_the_actions_with_handlers_are_offered(session):
    turn = session.start_turn("Go")
    turn.offer(on_cancel=ignore, on_compact=ignore)
    assert set(look().can) == {"cancel", "compact", "approve", "deny", "terminate"}
    turn.end()
    with pytest.raises(Refused, match="compacts only during a turn"):
        act("compact", look())
    with session.turn():
        assert set(look().can) == {"approve", "deny", "terminate"}


def test_a_cancel_is_confirmed_only_once_a_sub_agents_tool_has_stopped(session):
    turn = session.start_turn("Go")
    with emit.Session("helper", parent=turn.start_call("c1", "delegate")) as helper:
        inner = helper.start_turn("Help")
        inner.start_call("c1", "build", stoppable=False)
        inner.offer(on_cancel=lambda: inner.end(outcome="cancelled"))
        turn.offer(on_cancel=lambda: (turn.end(asyncio.CancelledError()), turn.end_call("c1", "cancelled")))
        (receipt,) = objects("cancel", session.id, "--yes", "--timeout", "0.2", status=1)
        assert receipt["outcome"] == "unconfirmed"
        assert "the sync tool build cannot be stopped" in receipt["detail"]
        assert look(title="lead").turn and look(title="helper").calls
        inner.end_call("c1")
        assert look(title="lead").last_turn == look(title="helper").last_turn == "cancelled"


def test_every_sub_agent_knows_of_a_cancel_before_any_handler_runs(session):
    turn, known = session.start_turn("Go"), []
    with emit.Session("helper", parent=turn.start_call("c1", "delegate")) as helper:
        inner = helper.start_turn("Help")
        for each in (turn, inner):
            each.offer(on_cancel=lambda: known.append((turn.cancelled, inner.cancelled)))
        act("cancel", look(title="lead"))
    assert known == [(True, True)] * 2


def test_a_paused_sub_agent_expires_only_after_its_parents_turn(session, quick_expiry):
    turn = session.start_turn("Go")
    helper = emit.Session("helper", parent=turn.start_call("c1", "delegate"), expires_after=0.01)
    helper.start_turn("Help").pause("Which city?")
    other = emit.Session("other", expires_after=0.05)
    wait_for(lambda: other.ended)
    assert look(title="helper").state == "waiting"
    turn.end()
    look(lambda seen: seen.state == "ended", title="helper")


def test_a_run_that_finishes_in_spite_of_a_cancel_is_completed(session):
    turn = session.start_turn("Go")
    turn.offer(on_cancel=ignore)
    act("cancel", look())
    turn.end()
    assert (turn.cancelled, look().last_turn) == (True, "completed")


def test_a_turn_that_begins_while_a_tool_runs_on_confirms_no_cancel(session):
    first = session.start_turn("One")
    first.start_call("c1", "build", stoppable=False)
    first.offer(on_cancel=lambda: (first.end(outcome="cancelled"), session.start_turn("Two")))
    (receipt,) = objects("cancel", session.id, "--yes", "--timeout", "0.5", status=1)
    assert (receipt["outcome"], look().prompt) == ("unconfirmed", "Two")
    assert look().sightings[0].view.earlier_turns[0].outcome == "cancelled"
    first.end_call("c1", "ok", "built")
    assert (look().state, look().counts.tool_calls, look().counts.tool_cancels) == ("working", 1, 0)


def test_the_late_end_of_a_call_spares_a_later_call_with_its_id(session):
    first = session.start_turn("One")
    first.start_call("call_0", "build")
    first.end(RuntimeError("broken"))
    session.start_turn("Two").start_call("call_0", "test")
    first.end_call("call_0")
    assert [call.tool for call in look().calls] == ["test"]


def test_steers_are_settled_one_by_one_and_the_rest_are_dropped(session, caplog):
    turn, steers = session.start_turn("Go"), []
    turn.offer(on_steer=steers.append)
    for text in ("One", "Two", "Three"):
        act("steer", look(), text)
    steers[1].delivered()
    steers[1].dropped()
    turn.offer(on_steer=lambda steer: 1 / 0)
    act("steer", look(), "Four")
    assert [steer.status for steer in look().steers] == ["queued", "delivered", "queued", "dropped"]
    turn.end()
    assert [steer.status for steer in look().steers] == ["dropped", "delivered", "dropped", "dropped"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("answer", "outcome", "detail"),
    [
        (lambda turn, order: (order.start(), order.end()), "confirmed", "compacted"),
        (lambda turn, order: order.end("skipped"), "failed", "the compaction was skipped"),
        (lambda turn, order: turn.end(), "failed", "the compaction was skipped"),
        (
            lambda turn, order: order.end(error="No room"),
            "failed",
            "the compaction failed: compaction.failed",
        ),
    ],
)
def test_a_compaction_is_answered_later(session, answer, outcome, detail):
    turn = session.start_turn("Go")
    turn.offer(on_compact=lambda order: threading.Thread(target=answer, args=(turn, order)).start())
    (receipt,) = objects("compact", session.id, "--yes", status=int(outcome != "confirmed"))
    assert (receipt["outcome"], receipt["detail"]) == (outcome, detail)


def test_a_sessions_own_compaction_outlives_a_turn(session):
    orders = []
    session.offer_compaction(orders.append)
    turn = session.start_turn("Go")
    act("compact", look())
    turn.end()
    orders[0].end()
    act("compact", look())
    orders[1].end("skipped")
    assert [(c.trigger, c.outcome) for c in look().compactions] == [("manual", "ok"), ("manual", "skipped")]


def test_a_question_for_the_application_shows_until_the_turn_goes_on(session):
    turn = session.start_turn("Go")
    turn.pause("Which city?")
    assert (look().pending.text, look().can) == ("Which city?", ("terminate",))
    turn.offer()
    assert look().state == "working"


def test_a_denials_words_stay_with_an_approval_that_takes_them(session):
    turn = session.start_turn("Go")
    turn.offer(on_steer=ignore)
    approval = turn.start_approval("rm -rf build", call="c1", takes_message=True)
    assert approval.wait(0) is False
    act("deny", look(), "Use make clean")
    assert (approval.wait(), approval.answer, approval.message) == (True, "denied", "Use make clean")
    assert look().steers == []


def test_a_paused_turn_waits_for_its_application_and_then_goes_on(session):
    turn = session.start_turn("Go")
    turn.offer(on_cancel=ignore)
    approval = turn.start_approval("deploy", call="c1")
    before = look()
    turn.pause()
    assert (look().state, look().can) == ("waiting", ("terminate",))
    (receipt,) = objects("approve", session.id, "--yes", status=1)
    assert "has returned to its application" in receipt["detail"]
    for action in ("approve", "cancel"):
        with pytest.raises(Refused, match="application"):
            act(action, before)
    turn.offer(on_cancel=ignore)
    approval.end("approved")
    assert (look().state, look().turn, look().can) == ("working", before.turn, before.can)


def test_the_exception_that_ends_a_turn_is_coded_by_its_fields(session):
    session.start_turn("Go").end(RuntimeError("No"), http_status=429, provider_code="insufficient_quota")
    failure = look().failure
    assert (failure.code, failure.native_code, failure.inferred) == ("llm.quota", "insufficient_quota", False)


def test_an_order_for_an_idle_agent_does_not_land_in_a_turn_that_began_since():
    with emit.Session(accepts=["steer"], on_prompt=ignore, on_compact=ignore) as session:
        idle = look()
        with session.turn() as turn:
            for action in ("steer", "compact"):
                with pytest.raises(Refused, match="a turn has started since you looked"):
                    act(action, idle, "Start on the docs")
            assert turn.checkpoint() == []


def test_an_idle_session_expires_and_its_next_turn_takes_it_up(quick_expiry):
    with emit.Session(expires_after=0.01) as session:
        look(lambda seen: seen.state == "ended")
        turn = session.start_turn("Go")
        turn.offer(on_cancel=ignore)
        with emit.Session("other", expires_after=0.05):
            look(lambda seen: seen.state == "ended", title="other")
        act("cancel", look(title="Go"))
        assert turn.cancelled
        turn.end()
        wait_for(lambda: session.ended)
    wait_for(lambda: not any(thread.name == "turnwatch expiry" for thread in threading.enumerate()))


def test_a_session_that_another_process_has_continued_is_not_ended_under_it():
    program = "from turnwatch import emit; emit.Session(id='s').start_turn('Two'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    session = emit.Session(id="s")
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        other.stdout.readline()
        session.close()
        assert look().state == "working"
        other.communicate(b"\n")


def test_a_session_that_comes_back_from_another_process_takes_orders_again():
    with emit.Session(id="s") as session:
        subprocess.run([sys.executable, "-c", "from turnwatch import emit; emit.Session(id='s')"], check=True)
        turn = session.start_turn("Three")
        turn.offer(on_cancel=ignore)
        act("cancel", look())
        assert turn.cancelled


@pytest.mark.parametrize("value", [None, -1, b"\xff", "\ud83d", {(1, 2): {3}}], ids=range(5))
def test_any_value_gives_valid_events(value):
    with emit.Session(runtime=value, blind=value, warnings=value, expires_after=value) as session:
        turn = session.start_turn(value, id=value)
        turn.start_approval(value, call=value, detail=value, takes_message=value).end(value)
        turn.start_call("c1", value, value, stoppable=value)
        turn.end_call("c1", value, value, code=value)
        session.compaction().end(value)
        turn.end(outcome=value, code=value)
        seen = look()
    assert (seen.turn, seen.counts.tool_failures, seen.counts.compactions_failed) == (None, 1, 1)
