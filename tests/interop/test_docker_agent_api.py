"""Docker Agent's `serve api`, alone and behind `turnwatch proxy`."""

import psutil
import pytest

from tests.interop.docker_agent import (
    Api,
    events_of,
    needs_docker_agent,
    prepare,
    serve_api,
    shell,
    start_proxy,
)
from tests.interop.harness import Fail, Gate, Reply
from tests.interop.watching import act, session_where
from tests.support.commands import objects, turnwatch
from tests.support.waiting import wait_for

pytestmark = needs_docker_agent
TOKEN = "open-sesame"


@pytest.fixture
def env(model, agent_env, project):
    return prepare(model, agent_env, project)


@pytest.fixture
def server(env, project):
    return serve_api(env, project, "--auth-token", TOKEN)


def sleeping():
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "601"]]


def test_through_the_proxy_a_turn_is_seen_steered_answered_and_cancelled(model, env, project, server):
    api = Api(start_proxy(env, project, server)[1], TOKEN)
    session = api.new_session()
    model.script(shell("touch one"), shell("sleep 601"), Fail(401, "Incorrect API key"))
    turn = api.turn(session, "Run the tests")
    seen = session_where(id=session, state="waiting", activity="approve shell touch one")
    assert act("steer", seen, "Be quick")["detail"] == "queued"
    act("deny", seen)
    session_where(id=session, state="waiting", activity="approve shell sleep 601")
    act("approve", seen)
    wait_for(sleeping)
    assert "cannot compact" in act("compact", seen, outcome="refused")["detail"]

    act("cancel", seen)

    assert events_of(turn)[-1]["reason"] == "canceled"
    wait_for(lambda: not sleeping())
    session_where(id=session, state="idle", last_turn="cancelled", steers=1)
    assert [event["code"] for event in events_of(api.turn(session, "Again")) if "code" in event] == [
        "model_error"
    ]
    assert [error["code"] for error in objects("errors")] == ["tool.approval_denied", "llm.auth"]
    assert not (project / "one").exists()


def test_clients_see_no_difference_and_can_still_cancel_by_hanging_up(model, env, project, server):
    direct, proxied = Api(server, TOKEN), Api(start_proxy(env, project, server)[1], TOKEN)
    turns = []
    for api in (direct, proxied):
        model.script(Reply("Done."))
        session = api.new_session(tools_approved=True)
        turns.append([event["type"] for event in events_of(api.turn(session, "Hello"))])
    assert turns[0] == turns[1]

    def answer(api, *request):
        response = api.open(*request)
        return response.status, {k: v for k, v in response.getheaders() if k != "Date"}, response.read()

    for request in [
        ("GET", "/sessions"),
        ("GET", "/sessions/none/status"),
        ("POST", f"/sessions/{session}/steer", {}),
    ]:
        assert answer(proxied, *request) == answer(direct, *request)
    assert answer(Api(proxied.address), "GET", "/ping") == answer(Api(server), "GET", "/ping")

    model.script(shell("sleep 601"))
    turn = proxied.turn(session, "Hang")
    wait_for(sleeping)
    turn.close()
    turn.link.close()
    wait_for(lambda: not sleeping())
    session_where(id=session, state="idle", last_turn="cancelled")


def test_without_the_proxy_it_is_watched_and_steered_with_a_token(model, server, monkeypatch):
    api, url, gate = Api(server, TOKEN), f"http://{server}", Gate()
    session = api.new_session(tools_approved=True)
    model.script(Reply(calls=shell("echo one").calls, gate=gate), shell("sleep 601"))
    turn = api.turn(session, "Run the tests")
    gate.wait_until_reached()
    refused = turnwatch("sessions", url)
    assert (refused.returncode, "TURNWATCH_DOCKER_AGENT_TOKEN" in refused.stderr) == (2, True)

    monkeypatch.setenv("TURNWATCH_DOCKER_AGENT_TOKEN", TOKEN)
    seen = session_where(id=session, state="working")
    assert "turnwatch proxy" in act("cancel", seen, outcome="refused")["detail"]
    assert act("steer", seen, "Be quick")["detail"] == "queued"
    gate.release()
    for sources in [(), (url,)]:
        session_where(
            *sources, id=session, state="working", activity="shell sleep 601", tool_calls=2, steers=1
        )

    turn.close()
    turn.link.close()
    for sources in [(), (url,)]:
        session_where(*sources, id=session, state="idle", tool_calls=2)
