"""turnwatch against a real Ovo host, through the bridge."""

import pytest

from tests.interop.rust_host import Host, code_table, hasten_findings
from tests.support.commands import objects
from tests.support.reading import read
from turnwatch.core.codes import look_up
from turnwatch.runtimes.ovo import RUNTIME


@pytest.fixture
def host(home):
    with Host("ovo_host", home) as running:
        yield running


def test_our_codes_are_ovos():
    table = code_table("ovo_host")
    assert len(table) == 50
    assert {row["dotted"] for row in table} == set(RUNTIME.spellings)
    for row in table:
        spellings = {row["dotted"], row["serde"], row["variant"]}
        assert set(RUNTIME.spellings[row["dotted"]]) == spellings
        for code in map(look_up, spellings):
            assert (code.name, code.retry) == (row["dotted"], row["retry"])
            assert code.name.partition(".")[0] == row["domain"]


def test_a_hung_tool_is_seen_and_cancelled_and_the_session_goes_on(host):
    hasten_findings()
    host.type("hang")
    # The call that has ended beside it must not be blamed.
    seen = host.session(
        lambda s: s["findings"] and s["activity"] == "wait {}", runtime="ovo", state="working"
    )
    assert [finding["kind"] for finding in seen["findings"]] == ["hung_tool"]
    assert host.act("cancel", "--turn", "an-earlier-turn", status=1)["outcome"] == "refused"
    assert host.act("cancel", "--turn", seen["turn"])["outcome"] == "confirmed"
    assert host.next_end() == "cancelled"
    host.session(state="idle", last_turn="cancelled", tool_calls=2, tool_cancels=1, tool_failures=0)
    assert host.act("steer", "Carry on")["outcome"] == "confirmed"
    assert host.next_end() == "Done."
    host.session(state="idle", last_turn="completed", prompts=2)
    assert objects("errors") == []


def test_a_cancel_that_a_tool_ignores_is_unconfirmed(host):
    host.type("deaf")
    host.session(tool_calls=1)
    assert host.act("cancel", "--timeout", 0.5, status=1)["outcome"] == "unconfirmed"
    assert host.act("terminate")["outcome"] == "confirmed"
    assert host.process.wait() != 0


def test_a_steer_reaches_the_model_at_the_next_step(host):
    host.type("hang")
    host.session(tool_calls=2)
    assert host.act("steer", "Skip the slow tests")["detail"] == "queued"
    host.run("the tool may end")
    assert host.printed("model")[-1].endswith('"Skip the slow tests"')
    host.session(state="idle", steers=1, prompts=1)


def test_calls_wait_together_and_are_approved_denied_and_cancelled_one_by_one(host):
    host.type("release")
    seen = host.session(lambda s: len(s["queued_requests"]) == 2, state="waiting")
    requests = {request["text"]: request["id"] for request in [seen["request"], *seen["queued_requests"]]}
    assert list(requests) == ["shell: git tag v2", "shell: git push", "shell: cargo publish"]
    assert host.act("approve", "--request", requests["shell: git push"])["outcome"] == "confirmed"
    assert host.act("approve", "--request", requests["shell: git push"], status=1)["outcome"] == "refused"
    host.type("y")  # to the host's own gate, for the oldest
    host.session(state="waiting", pending=requests["shell: cargo publish"], queued_requests=[])
    assert host.act("deny", "--message", "Not on a Friday")["outcome"] == "confirmed"
    assert (host.next_end(), host.printed("ran")) == ("Done.", ["git push", "git tag v2"])
    assert host.printed("last result")[-1].endswith('approval denied for tool shell: Not on a Friday"')

    host.type("deploy")
    request = host.session(state="waiting")["request"]
    assert (request["text"], request["complete"]) == ("shell: make deploy", True)
    assert request["detail"].split() == ["stdin:", *["yes"] * 20_000]
    assert host.act("steer", "Use staging")["detail"] == "queued"
    assert host.act("cancel")["outcome"] == "confirmed"
    assert host.next_end() == "cancelled"
    host.run("y")  # the gate no longer listens, so this is the next task
    assert host.printed("model")[-1].endswith('"y"') and len(host.printed("ran")) == 2
    host.session(state="idle", request=None, steers=0, tool_cancels=1, findings=[])
    assert read(host.spool_file()).root.steers[0].status == "dropped"
    assert [error["code"] for error in objects("errors")] == ["tool.approval_denied"]


def test_errors_have_their_own_codes_at_once_and_where_ovo_flattens_them(host):
    host.type("fail early")
    host.session(state="working", tool_failures=2, activity="wait {}")
    host.run("the tool may end", "no budget", "too deep", "no such agent", "stall")
    host.type("too many")
    host.session(state="working", tool_failures=6)
    errors = objects("errors")
    assert [error["code"] for error in errors] == [
        *("tool.not_found", "tool.invalid_args"),
        *("host.budget", "host.depth", "host.spawn", "agent.not_found"),
        *("llm.idle_timeout", "host.concurrency"),
    ]
    assert errors[0]["message"] == "tool not found: missing"


def test_a_manual_compaction_shrinks_what_the_model_is_given(host):
    host.run("one", "two", "three")
    assert host.act("compact")["outcome"] == "confirmed"
    again = host.act("compact", status=1)
    assert (again["outcome"], again["detail"]) == ("failed", "the compaction was skipped")
    host.run("four")
    assert [line.split()[0] for line in host.printed("model")] == ["2", "4", "6", "4"]
    host.session(compactions_ok=1, compactions_failed=0)


def test_coded_errors_are_in_history_after_the_host_and_its_file_are_gone(host):
    host.run("give up", "broken compaction", "workflow")
    host.exit()
    host.session(state="failed", compactions_failed=1, can=[])
    host.spool_file().unlink()
    assert [(e["code"], e["http_status"], e["fatal"], e["message"]) for e in objects("errors")] == [
        ("llm.provider", 503, False, "overloaded"),
        ("llm.provider", 503, False, "overloaded"),
        ("llm.provider", 503, True, "overloaded"),
        ("compaction.failed", None, True, "the summariser is down"),
        ("workflow.script", None, False, "line 3: unknown function"),
    ]


def test_a_sub_agent_nests_and_is_cancelled_only_with_its_parent(host):
    host.type("delegate hang")
    child = host.child(lambda s: s["tool_calls"])
    assert (child["title"], child["state"], child["can"]) == ("adder", "working", [])
    assert host.act("cancel")["outcome"] == "confirmed"
    assert host.child(lambda s: s["state"] == "ended")["last_turn"] == "cancelled"
    assert objects("errors") == []


def test_a_killed_host_is_abandoned_and_not_working_once_it_is_back(host, home):
    host.type("think")
    host.session(state="working")
    host.process.kill()
    assert [finding["kind"] for finding in host.session(state="ended", can=[])["findings"]] == ["abandoned"]
    with Host("ovo_host", home) as again:
        assert again.session(lambda s: s["can"])["state"] == "failed"
        assert again.act("steer", "Carry on")["outcome"] == "confirmed"
        again.session(state="idle", last_turn="completed", prompts=2)


def test_the_hosts_own_events_are_read_without_the_bridge(host):
    host.run("tools", "auth")
    [session] = objects("sessions", host.events)
    assert (session["runtime"], session["state"], session["tool_calls"], session["can"]) == (
        "ovo",
        "failed",
        3,
        [],
    )
