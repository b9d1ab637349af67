"""turnwatch against a real Agent Factory host, through the bridge."""

import json
import signal

import pytest

from tests.interop.rust_host import Host, code_table, hasten_findings
from tests.support.commands import objects
from tests.support.reading import read
from turnwatch.runtimes.agent_factory.codes import VARIANTS, cause_of, is_graceful
from turnwatch.runtimes.agent_factory.records import EVENT_TYPES


@pytest.fixture
def host(home):
    with Host("agent_factory_host", home) as running:
        yield running


def logged(host, kind):
    events = [json.loads(line)["event"] for line in host.events.read_text().splitlines()]
    return [event for event in events if event["type"] == kind]


def test_our_codes_and_event_types_are_the_runtimes():
    table = code_table("agent_factory_host")
    assert {row["event"] for row in table if "event" in row} == EVENT_TYPES
    errors = {row["variant"]: row for row in table if "variant" in row}
    assert errors.keys() == VARIANTS.keys()
    for name, row in errors.items():
        ours = VARIANTS[name]
        assert ours.native == row["code"]
        assert is_graceful(row["code"]) == is_graceful(row["text"]) == (ours.code is None)
        if ours.code:
            assert cause_of(row["code"], row["text"]).code == cause_of("", row["text"]).code == ours.code


def test_a_hung_run_with_a_steer_queued_is_seen_and_cancelled(host):
    hasten_findings()
    host.type("hang")
    seen = host.session(lambda s: s["findings"], runtime="agent-factory", state="working")
    assert [finding["kind"] for finding in seen["findings"]] == ["hung_tool"]
    busy = host.act("compact", status=1)
    assert busy["outcome"] == "refused" and "session.busy" in busy["detail"]
    assert host.act("steer", "Give up")["detail"] == "queued"
    assert host.act("cancel", "--turn", seen["turn"])["outcome"] == "confirmed"
    assert host.next_end() == "cancelled"
    host.session(state="idle", last_turn="cancelled", tool_cancels=1, tool_failures=0, steers=0, findings=[])
    assert host.act("steer", "Carry on")["outcome"] == "confirmed"
    assert host.next_end() == "completed"
    assert objects("errors") == []


def test_a_cancel_that_a_tool_ignores_is_still_no_error(host):
    host.type("deaf")
    host.session(tool_calls=1)
    assert host.act("cancel")["outcome"] == "confirmed"
    assert host.next_end() == "failed"
    host.session(state="idle", last_turn="cancelled")
    assert host.act("terminate")["outcome"] == "confirmed"
    assert host.process.wait() == -signal.SIGTERM
    assert objects("errors") == []


def test_a_steer_cuts_a_silent_model_short(host):
    host.type("think")
    host.session(lambda _: host.printed("model"), state="working")
    assert host.act("steer", "Skip the slow tests")["outcome"] == "confirmed"
    assert host.next_end() == "completed"
    assert host.printed("model")[-1].endswith('"Skip the slow tests"')
    host.session(state="idle", steers=1, prompts=1)
    assert objects("errors") == []


def test_a_manual_compaction_is_confirmed(host):
    host.run("one", "two")
    assert host.act("compact")["outcome"] == "confirmed"
    assert host.next_end() == "completed"
    assert len(logged(host, "summary_replaced")) == 1
    host.session(state="idle", compactions_ok=1, prompts=2)


def test_compacting_an_empty_session_is_not_confirmed(host):
    host.session(state="idle")
    assert host.act("compact", status=1)["detail"] == "the compaction was skipped"


def test_a_run_that_waits_for_approval_is_busy_and_a_cancel_ends_it_with_its_steer(host):
    host.run("ask")
    host.session(state="waiting", activity="approve publish report.md")
    busy = host.act("compact", status=1)
    assert busy["outcome"] == "refused" and "session.busy" in busy["detail"]
    assert host.act("steer", "Never mind")["detail"] == "queued"
    assert host.act("cancel")["outcome"] == "confirmed"
    assert [event["status"] for event in logged(host, "run_finished")] == ["cancelled"]
    assert [steer.status for steer in read(host.spool_file()).root.steers] == ["dropped"]
    host.run("Something else")
    host.session(state="idle", tool_cancels=1, steers=0, prompts=2, findings=[])
    assert host.printed("tool") == [] and "Never mind" not in host.output.read_text()


def test_requests_show_whole_and_are_approved_denied_and_answered(host):
    def decide(prompt, action, *words):
        host.run(prompt)
        request = host.session(state="waiting")["request"]
        assert host.act(action, *words, "--request", request["id"])["outcome"] == "confirmed"
        assert host.next_end() == "completed"
        return request

    request = decide("hook", "approve")
    assert request["text"] == 'calc {"add":[40,2],"check":true}'
    assert (request["detail"], request["complete"]) == ("policy: four eyes", True)
    assert logged(host, "tool_result")[-1]["result"] == 42

    request = decide("question", "answer", "Dark green")
    assert (request["kind"], request["text"], request["options"]) == (
        "question",
        "Which colour?",
        ["Red", "Blue"],
    )
    assert "Dark green" in host.printed("model")[-1]

    request = decide("hook much", "deny")
    assert "word " * 8000 in request["text"] and request["complete"]
    assert host.printed("tool") == ["calc"]
    host.session(state="idle", prompts=3, tool_failures=1)
    assert [error["code"] for error in objects("errors")] == ["tool.approval_denied"]


def test_coded_errors_are_in_history_after_the_host_and_its_file_are_gone(host):
    host.run("auth", "filter", "conflicting compaction")
    host.exit()
    host.session(state="failed", compactions_failed=1, title="Renamed", can=[])
    host.spool_file().unlink()
    assert [(e["code"], e["native_code"], e["http_status"], e["fatal"]) for e in objects("errors")] == [
        ("llm.auth", "agent_run_failed", 401, True),
        ("llm.refused", "agent_run_failed", None, True),
        ("compaction.conflict", "compaction_conflict", None, True),
    ]


def test_the_hosts_own_log_and_the_bridge_are_one_session(host):
    host.run("tools", "retry")
    host.session(state="idle", prompts=2)
    sources = (host.events, host.spool_file())
    [session] = objects("sessions", *sources)
    assert (session["prompts"], session["tool_calls"], session["tool_failures"]) == (2, 3, 2)
    assert len(objects("errors", *sources)) == 4
