"""What each side is sent for an order, and in the races around one."""

import json

import pytest

from tests.support.acp import (
    Wire,
    answer,
    busy,
    cancel,
    chosen,
    line,
    permission,
    prompt,
    request,
    says,
    update,
)
from turnwatch.core import events as ev
from turnwatch.runtimes.acp.updates import HANDLERS
from turnwatch.runtimes.api import Refused

STEERS = {"_meta": {"steering": {"supported": True}}}


def parsed(*lines):
    return [json.loads(each) for each in lines]


def withdrawal(number):
    return line(method="$/cancel_request", params={"requestId": number})


@pytest.mark.parametrize("number", [2, "2"])
@pytest.mark.parametrize(("action", "option"), [("approve", "2-allow_once"), ("deny", "1-reject_once")])
def test_the_operators_answer_takes_the_place_of_the_editors(action, option, number):
    wire = busy()
    wire.agent(permission(number))
    assert wire.order(action) == [parsed(chosen(number, option)), parsed(withdrawal(number))]
    assert wire.editor(chosen(number, "0-allow_always")) == [[], []]
    with pytest.raises(Refused, match="no longer waiting"):
        wire.order(action)


@pytest.mark.parametrize("side", ["editor", "agent"])
def test_a_request_that_a_side_has_settled_is_not_answered(side):
    wire = busy()
    wire.agent(permission(0))
    wire.editor(chosen(0, "1-reject_once")) if side == "editor" else wire.agent(withdrawal(0))
    with pytest.raises(Refused, match="no longer waiting"):
        wire.order("approve")


def test_an_id_that_is_used_again_is_the_editors_to_answer():
    wire = busy()
    wire.agent(permission(0))
    wire.order("approve")
    wire.agent(permission(0))
    assert wire.editor(chosen(0, "x"))[0] == parsed(chosen(0, "x"))


@pytest.mark.parametrize("kinds", [("allow_always", "reject_always"), ("allow_once", "allow_once")])
def test_no_lasting_or_doubtful_option_is_chosen(kinds):
    wire = busy()
    wire.agent(permission(0, kinds=kinds))
    with pytest.raises(Refused, match="choose in the editor"):
        wire.order("approve")
    assert wire.order("deny")[0] == parsed(answer(0, outcome={"outcome": "cancelled"}))
    assert wire.latest(ev.RequestClosed).answer == "denied"


def test_a_cancel_dismisses_its_own_sessions_requests_and_one_that_crosses_it():
    wire = busy()
    turn = wire.latest(ev.TurnStarted).turn
    wire.editor(prompt(3, session="t"))
    wire.agent(permission(0))
    wire.agent(permission(1, "t"))
    wire.agent(request(2, "elicitation/create", message="Which?"))
    dismissed = answer(0, outcome={"outcome": "cancelled"}), answer(2, action="cancel")
    assert wire.order("cancel", turn=turn) == [
        parsed(cancel(), *dismissed),
        parsed(withdrawal(0), withdrawal(2)),
    ]
    assert wire.agent(permission(3))[0] == parsed(answer(3, outcome={"outcome": "cancelled"}))
    wire.agent(answer(2, stopReason="cancelled"))
    wire.editor(prompt(4))
    assert wire.agent(permission(4))[0] == []


def test_an_order_is_for_the_turn_that_was_seen():
    wire = busy()
    seen = wire.latest(ev.TurnStarted).turn
    wire.agent(answer(2, stopReason="end_turn"))
    wire.editor(prompt(3))
    for turn, reason in ((seen, "that turn is over"), (None, "a turn has started")):
        with pytest.raises(Refused, match=reason):
            wire.order("cancel", turn=turn)


@pytest.mark.parametrize(
    ("agent", "more", "idle", "working"),
    [
        ("gemini-cli", {}, {"steer"}, set()),
        ("Copilot", {}, {"steer", "compact"}, set()),
        ("OpenCode", {}, {"steer", "compact"}, set()),
        ("@agentclientprotocol/codex-acp", STEERS, {"steer", "compact"}, {"steer", "compact"}),
        ("@agentclientprotocol/claude-agent-acp", {"version": 2}, {"steer", "compact"}, set()),
        ("Acme", STEERS, {"steer"}, {"steer"}),
    ],
)
def test_steer_and_compact_only_where_safe(agent, more, idle, working):
    always = {"cancel", "approve", "deny"}
    assert set(Wire(agent, **more).offer.actions) == always | idle
    wire = busy(agent, **more)
    assert set(wire.offer.actions) == always | working
    for action in {"steer", "compact"} - working:
        with pytest.raises(Refused):
            wire.in_turn(action, "Hurry")


@pytest.mark.parametrize(("outcome", "status"), [("injected", "delivered"), ("failed", "dropped")])
def test_only_the_agents_answer_shows_a_steer(outcome, status):
    wire = busy(**STEERS)
    with pytest.raises(Refused, match="for a command"):
        wire.in_turn("steer", " /clear")
    (sent,), _ = wire.in_turn("steer", "Hurry")
    assert sent["method"] == "_session/steering" and not any(isinstance(e, ev.Steer) for e in wire.events)
    assert wire.agent(answer(sent["id"], outcome=outcome)) == [[], []]
    assert wire.latest(ev.Steer) == ev.Steer("s", 0, "Hurry", status)


def test_the_editors_prompt_waits_for_the_operators():
    wire = Wire("Copilot")
    (sent,), (shown,) = wire.order("compact")
    assert shown["params"]["update"]["content"]["text"] == "/compact"
    assert wire.editor(prompt(2)) == [[], []]
    assert wire.editor(prompt(3, session="t"))[0] == parsed(prompt(3, session="t"))
    assert wire.agent(answer(sent["id"], stopReason="end_turn", usage="odd")) == [parsed(prompt(2)), []]


def test_in_version_2_it_waits_for_the_turn_and_not_for_the_answer():
    wire = Wire(version=2)
    (sent,), shown = wire.order("steer", "Go on")
    wire.editor(prompt(2))
    assert (wire.agent(answer(sent["id"], messageId="m")), shown) == ([[], []], [])
    assert wire.agent(update("state_update", state="idle", stopReason="end_turn"))[0] == parsed(prompt(2))


def test_a_held_prompt_is_never_lost_or_run_after_its_cancel():
    wire = Wire()
    wire.order("steer", "Go on")
    wire.editor(prompt(2))
    assert wire.editor(cancel()) == [parsed(cancel()), parsed(answer(2, stopReason="cancelled"))]
    wire.editor(prompt(3))
    to_agent, (refusal,) = wire.editor(withdrawal(3))
    assert (to_agent, refusal["id"], refusal["error"]["code"]) == ([], 3, -32800)
    wire.editor(prompt(4))
    assert wire.taken(wire.mediator.input_ended()) == [parsed(prompt(4)), []]


def test_an_editor_may_use_ids_like_ours():
    wire = Wire()
    wire.editor(prompt("turnwatch-1"))
    ended = answer("turnwatch-1", stopReason="end_turn")
    assert wire.agent(ended)[1] == parsed(ended)


def test_no_other_route_may_cut_the_turn_or_end_other_sessions():
    wire = Wire("OpenCode")
    assert wire.offer.barred == ()
    wire.editor(prompt(2))
    assert wire.offer.barred == ("compact",)
    wire.editor(prompt(3, session="t"))
    assert wire.offer.barred == ("terminate", "compact")


def test_a_damaged_message_is_passed_on_and_noted():
    routed = Wire().mediator.from_agent(b'{"jsonrpc":\n')
    assert (routed.to_launcher, [type(event) for event in routed.events]) == (b'{"jsonrpc":\n', [ev.Notice])


def test_a_line_that_raises_is_not_passed_on_again(monkeypatch):
    wire = busy()
    monkeypatch.setitem(HANDLERS, "plan", lambda: None)
    with pytest.raises(TypeError):
        wire.agent(update("plan"))
    assert wire.agent(says("Hi"))[1] == parsed(says("Hi"))
