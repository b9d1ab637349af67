"""What the adapters for LangChain and the OpenAI Agents SDK both promise."""

import openai
import pytest

from tests.interop.frameworks import (
    DELEGATE,
    ECHO,
    MODES,
    PATIENCE,
    AgentsSdk,
    LangChain,
    act,
    bodies,
    calls,
    delete,
    provider,  # noqa: F401
    turns,
    unanswered_calls,
    unconfirmed_cancel,
    waiting_for,
)
from tests.interop.harness import Call, Fail, Gate, Reply
from tests.interop.watching import errors_of
from tests.support import spooled
from tests.support.commands import objects
from tests.support.spooled import look, records
from turnwatch import emit

WAYS = [(framework, mode) for framework in (LangChain, AgentsSdk) for mode in MODES]
every_mode = pytest.mark.parametrize(("framework", "mode"), WAYS)


def goes_on(app, model):
    """Gives the request with which the conversation goes on."""
    model.clear()
    model.script(Reply("Going on."))
    assert app.ask("Go on").result(PATIENCE) == "Going on."
    assert unanswered_calls(model.requests[-1]) == set()
    return model.requests[-1]


@every_mode
def test_a_conversation_shows_and_no_request_changes(framework, mode, model):
    def converse(app):
        del model.requests[:]
        model.script(
            ECHO,
            Reply(calls=[Call("broken")]),
            Reply(calls=[Call("echo", {"wrong": 1})]),
            DELEGATE,
            ECHO,
            Reply("Checked."),
            Reply("Done."),
            Reply("You are welcome.", input_tokens=5000),
        )
        assert [app.ask(p).result(PATIENCE) for p in ("Tidy up", "Thanks")] == ["Done.", "You are welcome."]
        return bodies(model.requests), app.events

    plain = converse(framework(mode, watched=False))
    assert records() == []
    assert converse(framework(mode)) == plain
    seen = {session["title"]: session for session in objects("sessions", "--all")}
    expected = {"id": "chat-1", "runtime": framework.runtime, "state": "idle", "last_turn": "completed"}
    expected |= {
        "prompts": 2,
        "tool_calls": 4,
        "tool_failures": 2,
        "context_tokens": 5040,
        "blind": ["retries"],
    }
    assert {key: seen["lead"][key] for key in expected} == expected
    assert (seen["helper"]["parent"], seen["helper"]["tool_calls"], len(seen)) == ("chat-1", 1, 2)
    lead, helper = look(title="lead"), look(title="helper")
    assert (lead.model, lead.input_tokens, lead.reply) == ("gpt-4.1", 10_000, "You are welcome.")
    assert (helper.model, helper.input_tokens, helper.prompt) == ("gpt-4.1-mini", 2000, "Check it")
    failures = objects("errors")
    assert [error["code"] for error in failures] == ["tool.execution", "tool.invalid_args"]
    assert "the disk is full" in failures[0]["message"]


@every_mode
def test_the_error_that_ends_a_turn_is_coded_once(framework, mode, model):
    app = framework(mode)
    model.script(Fail(401), Fail(400, "No room.", code="context_length_exceeded"), *[ECHO] * 3)
    for prompt in ("One", "Two"):
        assert isinstance(app.ask(prompt).exception(PATIENCE), openai.APIStatusError)
    assert app.ask("Three", **app.limit_of_steps).exception(PATIENCE)
    assert errors_of({"id": "chat-1"}) == [
        ("llm.auth", 401, True),
        ("llm.context_overflow", 400, True),
        ("runtime.max_steps", None, True),
    ]
    assert turns() == ["failed"] * 3


@every_mode
def test_steers_approvals_and_a_cancel_of_each_wait(framework, mode, model):
    app, last_words, hung = framework(mode), Gate(), Gate()
    model.script(delete("a", "b"), Reply("Done.", gate=last_words), Reply("Also done."))
    running = app.ask("Tidy up")
    act("steer", waiting_for("delete a"), "Keep the cache")
    act("approve", waiting_for("delete a"))
    act("deny", waiting_for("delete b"), "--message", "We need b")
    last_words.wait_until_reached()
    assert model.requests[-1].ends_with("Keep the cache") and model.requests[-1].mentions("We need b")
    spooled.act("steer", look(), "And the logs")
    last_words.release()
    assert (running.result(PATIENCE), app.tools.ran) == ("Also done.", ["a"])
    assert sorted(calls()) == [("delete", "denied", "tool.approval_denied"), ("delete", "ok", "")]
    assert [steer.status for steer in look().steers] == ["delivered"] * 2

    model.script(delete("c"), Reply("Never read.", gate=hung))
    running = app.ask("More")
    spooled.act("cancel", waiting_for("delete c"))
    running.result(PATIENCE)
    running = app.ask("Think")
    hung.wait_until_reached()
    act("cancel", look())
    running.result(PATIENCE)
    request = goes_on(app, model)
    assert [str(request.messages).count(text) for text in ("Keep the cache", "And the logs", "Done.")] == [
        1,
        1,
        1,
    ]
    assert (turns(), app.tools.ran) == (["completed", "cancelled", "cancelled", "completed"], ["a"])
    assert look().counts.tool_failures == 1


@pytest.mark.parametrize(("framework", "mode"), WAYS[1:])  # LangChain's `invoke` cannot call an async tool
@pytest.mark.parametrize("first", [ECHO, DELEGATE], ids=["own", "sub-agent's"])
def test_a_cancel_is_confirmed_once_an_async_tool_has_stopped(framework, mode, first, model):
    app = framework(mode, conversation=None)
    model.script(ECHO, first, Reply(calls=[Call("hang")]))
    running = app.ask("Wait")
    assert app.tools.hanging.wait(PATIENCE)
    lead = look(title="lead")
    assert "sync tool" not in unconfirmed_cancel(lead)
    app.tools.cleanup.wait_until_reached()
    assert look(title="lead").state == "working"
    app.tools.cleanup.release()
    running.result(PATIENCE)
    look(lambda seen: seen.last_turn == "cancelled", "lead")
    assert ("hang", "cancelled", "") in calls() and len(model.requests) == 3
    assert set(turns()) == {"cancelled"}
    assert goes_on(app, model).mentions("echo: one")


@every_mode
@pytest.mark.parametrize("first", [ECHO, DELEGATE], ids=["own", "sub-agent's"])
def test_a_sync_tool_runs_to_its_end_and_the_receipt_says_so(framework, mode, first, model):
    app = framework(mode)
    model.script(first, Reply(calls=[Call("block")]))
    running = app.ask("Wait")
    app.tools.blocked.wait_until_reached()
    assert "A sync tool cannot be stopped" in records("turnwatch")[0]["warnings"]["cancel"]
    assert "block cannot be stopped" in unconfirmed_cancel(look(title="lead")).replace(", delegate", "")
    assert look(title="lead").state == "working"
    app.tools.blocked.release()
    running.result(PATIENCE)
    look(lambda seen: seen.last_turn == "cancelled", "lead")
    assert set(turns()) == {"cancelled"} and len(model.requests) == 2
    assert goes_on(app, model).mentions("unblocked") is (first is ECHO)


@every_mode
def test_the_applications_own_approvals_are_one_turn(framework, mode, model):
    def converse(app):
        del model.requests[:]
        model.script(delete("a"), delete("b"), Reply("Done."))
        assert app.ask("Tidy up").result(PATIENCE) is None
        if app.watched:
            seen = waiting_for("delete a")
            assert (seen.state, "approve" in seen.can) == ("waiting", False)
        assert app.resume(approved=True).result(PATIENCE) is None
        assert (app.resume(approved=False).result(PATIENCE), app.tools.ran) == ("Done.", ["a"])
        return bodies(model.requests)

    assert converse(framework(mode, watched=False)) == converse(framework(mode, approval_timeout=0))
    assert calls() == [("delete", "ok", ""), ("delete", "denied", "tool.approval_denied")]
    assert [record["answer"] for record in records("request_closed")] == ["approved", "denied"]
    assert (turns(), look().state) == (["completed"], "idle")


@every_mode
def test_a_fault_in_turnwatch_does_not_reach_the_agent(framework, mode, model, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise RuntimeError("a bug")

    for name in ("reply", "progress", "start_call", "end_call"):
        monkeypatch.setattr(emit.OpenTurn, name, fail)
    model.script(ECHO, Reply("Done."))
    assert framework(mode).ask("Go").result(PATIENCE) == "Done."
    assert model.requests[-1].ends_with("echo: one") and "a bug" in caplog.text
    caplog.clear()
