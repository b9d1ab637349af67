"""The relay sees its own messages go by, but only the agent's confirm an action."""

import pytest
from msgspec.structs import replace

from tests.support.acp import Wire, answer, busy, cancel, line, permission, says, update
from tests.support.folding import START, at, fold, session
from turnwatch.core import events as ev
from turnwatch.core.actions import assess, order_for


def seen(wire, name="s", record=()):
    events = [replace(e, time=START + n / 100) for n, e in enumerate(wire.events) if e.session == name]
    return session(events, 5, role="stream", name=name, others=[fold(record)] if record else [])


def outcome(action, before, after, text=""):
    found = assess(order_for(action, before, text), before, after, before.updated)
    return found[0] if found else "unconfirmed"


def call(**fields):
    return update("tool_call_update", toolCallId="c0", **fields)


def codex(*flags):
    status = {"type": "active", "activeFlags": flags}
    return update("session_info_update", _meta={"codex": {"threadStatus": status}})


OUTPUT = [{"type": "content", "content": {"type": "text", "text": "Words"}}]
WITHDRAWN = line(method="$/cancel_request", params={"requestId": 0})


@pytest.mark.parametrize(
    ("action", "said", "expected"),
    [
        ("approve", [], "unconfirmed"),
        ("approve", [call(title="Late"), update("usage_update", used=1)], "unconfirmed"),
        ("approve", [codex("waitingOnApproval")], "unconfirmed"),
        ("approve", [WITHDRAWN, update("state_update", state="running")], "unconfirmed"),
        ("approve", [answer(2, stopReason="cancelled")], "unconfirmed"),
        ("approve", [call(status="in_progress")], "confirmed"),
        ("approve", [call(content=OUTPUT)], "confirmed"),
        ("approve", [call(status="failed")], "confirmed"),
        ("approve", [codex()], "confirmed"),
        ("approve", [update("state_update", state="running")], "confirmed"),
        ("deny", [], "unconfirmed"),
        ("deny", [call(status="in_progress", content=OUTPUT)], "unconfirmed"),
        ("deny", [call(status="failed")], "confirmed"),
        ("deny", [answer(2, stopReason="end_turn")], "confirmed"),
        ("deny", [call(status="completed")], "failed"),
    ],
)
def test_an_answer(action, said, expected):
    wire = busy()
    wire.agent(permission(0))
    before = seen(wire)
    wire.order(action)
    assert seen(wire).state == "working"
    for each in said:
        wire.agent(each)
    assert outcome(action, before, seen(wire)) == expected


def test_a_call_that_fails_for_a_cancel_confirms_no_approval():
    wire = busy()
    wire.agent(permission(0))
    before = seen(wire)
    wire.order("approve")
    wire.editor(cancel())
    wire.agent(call(status="failed"))
    assert outcome("approve", before, seen(wire)) == "unconfirmed"


@pytest.mark.parametrize(("asked", "expected"), [(0, "confirmed"), (-60, "unconfirmed")])
def test_the_record_confirms_under_its_own_id_but_not_by_an_earlier_request(asked, expected):
    wire = busy()
    wire.agent(permission(0))
    record = [at(asked, ev.RequestOpened, request="own", call="c0")]
    before = seen(wire, record=record)
    wire.order("approve")
    record.append(at(1, ev.RequestClosed, request="own", answer="approved"))
    assert outcome("approve", before, seen(wire, record=record)) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (lambda number: update("usage_update", used=1), "unconfirmed"),
        (lambda number: says("On it"), "confirmed"),
        (lambda number: permission(0), "confirmed"),
        (lambda number: answer(number, messageId="m"), "confirmed"),
        (lambda number: answer(number, stopReason="end_turn"), "confirmed"),
        (lambda number: line(id=number, error={"code": -32002, "message": "No such session"}), "failed"),
    ],
)
def test_a_steer_when_idle(reply, expected):
    wire = Wire()
    before = seen(wire)
    (sent,), _ = wire.order("steer", "Go on")
    assert (seen(wire).state, outcome("steer", before, seen(wire), "Go on")) == ("working", "unconfirmed")
    wire.agent(reply(sent["id"]))
    after = seen(wire)
    assert (outcome("steer", before, after, "Go on"), after.counts.prompts) == (
        expected,
        expected == "confirmed",
    )


def test_a_copilot_sub_agents_request_is_its_own():
    wire = busy("Copilot")
    wire.agent(update("tool_call", toolCallId="c0", _meta={"github.com/copilot": {"agentId": "child"}}))
    wire.agent(permission(0))
    before = seen(wire, "child")
    assert (seen(wire).requests, before.parent, before.pending.text) == ([], "s", "rm x")
    wire.order("deny", session="child")
    wire.agent(call(status="failed"))
    assert outcome("deny", before, seen(wire, "child")) == "confirmed"
