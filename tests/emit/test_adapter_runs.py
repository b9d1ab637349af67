"""What the adapters share, with no framework. Each adapter's own tests are in tests/interop."""

import contextvars
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from tests.support.spooled import act, look, records, sessions
from tests.support.waiting import wait_for
from turnwatch.adapters import _approvals, _claims
from turnwatch.adapters._approvals import Asked, Decision, decide
from turnwatch.adapters._runs import Framework, Options, start_run
from turnwatch.emit import _expiry, _session
from turnwatch.protocol.attendance import attending

FRAMEWORK = Framework("mine", codes={"TooManySteps": "runtime.max_steps", "Throttled": "llm.rate_limit"})
TWO = [Asked("c1", "shell", {"command": "make"}), Asked("c2", "shell", {"command": "ls", "sudo": True})]


@pytest.fixture(autouse=True)
def _quick(monkeypatch, home):
    monkeypatch.setattr(_expiry, "LOOK_EVERY", 0.01)
    monkeypatch.setattr(_approvals, "LOOK_EVERY", 0.01)
    yield
    for claim in list(_claims._held.values()):
        claim.release()
    _session._close_all()


def start(conversation="1", prompt="Go", resumes=False, **options):
    return start_run(FRAMEWORK, Options(**options), conversation=conversation, prompt=prompt, resumes=resumes)


def test_runs_with_an_id_share_a_session_even_after_it_expired_and_the_others_do_not():
    start(expires_after=0.01).end()
    look(lambda seen: seen.state == "ended")
    start()
    start(None).end()
    start(None).end()
    assert sorted((s.counts.prompts, s.state) for s in sessions()) == [
        (1, "idle"),
        (1, "idle"),
        (2, "working"),
    ]


def test_a_conversation_that_runs_in_another_process_is_left_to_it():
    run = start()
    program = (
        "from turnwatch.adapters._runs import *\n"
        "start_run(Framework('mine'), Options(), conversation='1', prompt='Other').end()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (look(title="Go").id, look(title="Go").state, len(sessions())) == ("1", "working", 2)
    run.end()
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (look(title="Go").counts.prompts, len(sessions())) == (2, 2)


def test_many_running_conversations_cost_few_descriptors_and_each_is_still_claimed():
    before = psutil.Process().num_fds()
    runs = [start(number) for number in range(100)]
    assert psutil.Process().num_fds() - before <= _claims.MOST_LOCKS + 1
    assert start(99).session.id != "99"
    for run in runs:
        run.end()
    assert psutil.Process().num_fds() - before <= 1


def test_a_run_is_a_sub_agent_only_while_its_call_waits():
    lead = start()
    with lead.inside(lead.turn.start_call("c1", "delegate")):
        context = contextvars.copy_context()
    context.run(start, "1", "During")
    lead.turn.end_call("c1")
    context.run(start, None, "After")
    assert (look(title="During").parent, look(title="After").parent) == ("1", "")


def test_a_paused_turn_ends_with_its_session_and_a_late_answer_begins_another():
    run = start(approval_timeout=0, expires_after=0.01)
    assert decide(run, TWO) == {}
    run.pause()
    assert look(lambda seen: seen.state == "ended").last_turn == "completed"
    start(prompt=None, resumes=True).turn.start_call("c1", "shell")
    assert (look().state, len(records("turn_started"))) == ("working", 2)


def test_an_open_app_does_not_keep_an_approval_from_the_application(monkeypatch):
    monkeypatch.setattr(_approvals, "OPERATORS_TIME", 0.05)
    with attending():
        assert decide(start(), TWO) == {}
    assert [r.text for r in look().requests] == ["shell make", 'shell {"command":"ls","sudo":true}']
    assert (look().state, "approve" in look().can) == ("waiting", False)
    assert [n["text"] for n in records("notice")] == [
        "No answer in 0.05 s: the approval went to the application"
    ]


@pytest.fixture
def clock(monkeypatch):
    """The time by which approvals wait, and how often they have looked at it."""
    clock = SimpleNamespace(now=0, looks=[])
    clock.monotonic = lambda: clock.looks.append(1) or clock.now
    monkeypatch.setattr(_approvals, "time", clock)
    return clock


def test_a_program_that_is_held_says_why_and_gets_what_the_operator_left(clock, caplog):
    with ThreadPoolExecutor() as pool:
        decisions = pool.submit(decide, start(), TWO)
        wait_for(lambda: clock.looks)
        act("approve", look(lambda seen: len(seen.requests) == 2))
        clock.now = 29
        wait_for(lambda: "`turnwatch approve 1`" in caplog.text and "approval_timeout=0" in caplog.text)
        clock.now = 30
        assert decisions.result() == {"c1": Decision(True)}
    assert (look().pending.call, "approve" in look().can, len(caplog.records)) == ("c2", False, 1)


def test_a_batch_that_cannot_be_split_waits_for_its_last_answer(clock):
    with ThreadPoolExecutor() as pool:
        decisions = pool.submit(decide, start(), TWO, all_or_none=True)
        wait_for(lambda: clock.looks)
        act("deny", look(lambda seen: len(seen.requests) == 2))
        clock.now, clock.looks = 3600, []
        wait_for(lambda: len(clock.looks) > 3)
        act("approve", look())
        assert decisions.result() == {"c1": Decision(False), "c2": Decision(True)}


def test_a_run_that_is_given_up_claims_no_outcome_and_the_next_shows():
    start().give_up()
    assert (look().state, records("turn_ended")) == ("ended", [])
    start()
    assert (look().state, look().counts.prompts) == ("working", 2)


def test_a_cancel_ends_an_endless_wait():
    run = start(approval_timeout=math.inf)
    run.turn.offer(on_cancel=lambda: None)
    with ThreadPoolExecutor() as pool:
        decisions = pool.submit(decide, run, TWO)
        act("cancel", look(lambda seen: seen.pending))
        assert decisions.result() == {}


def error(name, cause=None, **fields):
    made = type(name, (Exception,), fields)("It went wrong")
    made.__cause__ = cause
    return made


@pytest.mark.parametrize(
    ("raised", "code"),
    [
        (error("BadRequestError", status_code=400, code="context_length_exceeded"), "llm.context_overflow"),
        (
            error("Throttled", error("RateLimitError", status_code=429, code="insufficient_quota")),
            "llm.quota",
        ),
        (ExceptionGroup("All failed", [error("AuthenticationError", status_code=401)]), "llm.auth"),
        (error("APIConnectionError"), "llm.provider"),
        (error("TooManySteps"), "runtime.max_steps"),
        (error("ShopError", code="rate_limit_exceeded"), "unknown"),
        (error("Hostile", status_code=property(lambda self: 1 / 0)), "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_error_is_coded_by_its_fields_classes_and_causes(raised, code):
    start().end(raised)
    assert (look().state, look().failure.code, look().failure.inferred) == ("failed", code, False)
