"""What the adapters share, with no framework. Each adapter's own tests are in tests/interop."""

import contextvars
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.commands import TURNWATCH
from tests.support.spooled import act, look, records, sessions
from tests.support.terminal import Tmux
from tests.support.waiting import wait_for
from turnwatch.adapters import _approvals, _claims
from turnwatch.adapters._approvals import Asked, Decision, decide
from turnwatch.adapters._runs import Framework, Options, start_run
from turnwatch.emit import _expiry, _session
from turnwatch.protocol.attendance import attending, is_attended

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


def test_an_approval_waits_while_the_app_is_open_and_shows_every_argument(monkeypatch):
    monkeypatch.setattr(_approvals, "UNATTENDED_WAIT", 0.05)
    looks = []
    monkeypatch.setattr(_approvals, "is_attended", lambda: looks.append(1) or is_attended())
    with ThreadPoolExecutor() as pool:
        with attending():
            decisions = pool.submit(decide, start(), TWO)
            wait_for(lambda: len(looks) > 20)
            assert [r.text for r in look().requests] == ["shell make", 'shell {"command":"ls","sudo":true}']
            act("approve", look())
        assert decisions.result() == {"c1": Decision(True)}
    assert (look().pending.call, "approve" in look().can) == ("c2", False)


def test_a_batch_that_cannot_be_split_waits_for_its_last_answer(monkeypatch):
    monkeypatch.setattr(_approvals, "UNATTENDED_WAIT", 0.01)
    looks = []
    monkeypatch.setattr(_approvals, "is_attended", lambda: looks.append(1) or not records("request_closed"))
    with ThreadPoolExecutor() as pool:
        decisions = pool.submit(decide, start(), TWO, all_or_none=True)
        act("deny", look(lambda seen: len(seen.requests) == 2))
        looks.clear()
        wait_for(lambda: len(looks) > 10)
        act("approve", look())
        assert decisions.result() == {"c1": Decision(False), "c2": Decision(True)}


def test_a_cancel_ends_an_endless_wait():
    run = start(approval_timeout=math.inf)
    run.turn.offer(on_cancel=lambda: None)
    with ThreadPoolExecutor() as pool:
        decisions = pool.submit(decide, run, TWO)
        act("cancel", look(lambda seen: seen.pending))
        assert decisions.result() == {}


@pytest.mark.parametrize(("flags", "attended"), [([], True), (["--read-only"], False)])
def test_only_an_app_that_can_answer_counts_as_open(home, flags, attended):
    start(prompt="Tidy the ledger")
    with Tmux() as tmux:
        pane = tmux.start([*TURNWATCH, *flags], env=dict(os.environ), cwd=home)
        pane.wait_for("Tidy the ledger")
        assert is_attended() is attended
        pane.press("q")
        pane.wait_for_exit()
    assert not is_attended()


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
