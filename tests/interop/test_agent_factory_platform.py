"""turnwatch against a host on Agent Factory's platform, with a real Postgres."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.interop.agent_platform import PlatformHost, Postgres
from tests.interop.servers import Nats
from tests.support.commands import objects
from tests.support.hosts import Host as Machine
from tests.support.hosts import errors_in, shown, watching
from tests.support.waiting import wait_for
from turnwatch.core.actions import order_for
from turnwatch.monitor.actions import act
from turnwatch.paths import spool_folder, state_folder
from turnwatch.protocol.control import send_message
from turnwatch.protocol.messages import Message, Refused

MANUAL = Path(__file__).parents[2] / "docs/runtimes/agent-factory.md"
LOOK = "AS clock LEFT JOIN agent.sessions"  # in the bridge's one query
COUNTS = ("prompts", "tool_calls", "tool_failures", "tool_cancels", "steers", "compactions_ok", "last_turn")
FAIL_THE_FIRST_INPUT = """
    CREATE SEQUENCE agent.tries; GRANT ALL ON agent.tries TO tenant;
    ALTER TABLE agent.input_receipts ADD try int, ALTER try SET DEFAULT 1 / (nextval('agent.tries') - 1)
"""
RUNS_AT_WORK = "SELECT count(*) FROM agent.runs WHERE lease_owner IS NOT NULL"
CLAIM_EVENTS = (
    "UPDATE agent.sessions SET last_event_seq = last_event_seq + {}, updated_at = now() WHERE id = '{}'"
)
# The one session, for as many other tenants.
COPY_999_TIMES = "".join(
    f"INSERT INTO agent.{table} SELECT (jsonb_populate_record(one, jsonb_build_object('tenant_id', n{more}))).* "
    f"FROM agent.{table} one, generate_series(1, 999) n;"
    for table, more in (
        ("profile_revisions", ""),
        ("sessions", ", 'id', md5(n::text)::uuid, 'updated_at', now()"),
        ("session_events", ", 'session_id', md5(n::text)::uuid"),
    )
)


@pytest.fixture
def postgres(home):
    with Postgres(home / "postgres") as server:
        yield server


def confirm(monitor, action, session, text=""):
    receipt = act(monitor, order_for(action, session, text, timeout=60))
    assert receipt.outcome == "confirmed", receipt
    return receipt.detail


def lines_of(host):
    return [json.loads(line) for line in host.spool_file().read_text().splitlines()]


def wait_until_stored(postgres, run, status):
    query = f"SELECT status, lease_owner FROM agent.runs WHERE id = '{run}'"
    wait_for(lambda: postgres.sql(query) == f"{status}|\n", lambda: postgres.sql(query))


def backdate(postgres, session, days):
    postgres.sql(
        f"UPDATE agent.sessions SET updated_at = now() - '{days} d'::interval WHERE id = '{session}'"
    )


def test_sessions_show_live_and_every_action_is_confirmed(postgres, home):
    with PlatformHost(postgres, home) as host, watching() as monitor:
        session = host.new()
        idle = shown(monitor, session, state="idle", alive=True)
        postgres.sql(FAIL_THE_FIRST_INPUT)
        assert confirm(monitor, "steer", idle, "think") == "it began a new turn"
        assert postgres.logged("division by zero") == 1
        thinking = shown(monitor, session, lambda _: host.printed("model"), state="working")
        confirm(monitor, "steer", thinking, "Skip the slow tests")
        shown(monitor, session, state="idle", last_turn="completed")
        assert host.printed("model")[-1].endswith('"Skip the slow tests"')

        host.say("hang")
        hung = shown(monitor, session, lambda _: host.printed("tool"), state="working")
        assert "session.busy" in act(monitor, order_for("compact", hung)).detail
        assert confirm(monitor, "steer", hung, "Never mind") == "queued"
        confirm(monitor, "cancel", hung)
        assert shown(monitor, session, state="idle").steers[-1].status == "dropped"

        host.say("ask")
        request = host.session(state="waiting", can=["cancel", "compact", "steer", "approve", "deny"])
        assert (request["request"]["text"], request["request"]["complete"]) == ("publish report.md", True)
        assert host.act("approve", "--request", request["pending"])["outcome"] == "confirmed"
        shown(monitor, session, state="idle", last_turn="completed")
        assert host.printed("tool") == ["wait", "publish"]

        host.say("question")
        asked = shown(monitor, session, state="waiting")
        assert asked.pending.questions[0].options == ("Red", "Blue")
        confirm(monitor, "answer", asked, "Blue")
        shown(monitor, session, state="idle", last_turn="completed")
        assert "Blue" in host.printed("model")[-1]

        host.say("ask")
        confirm(monitor, "cancel", shown(monitor, session, state="waiting"))
        assert "compacted" in confirm(monitor, "compact", shown(monitor, session, state="idle"))
        assert errors_in(monitor) == []

        host.say("ask")
        waiting = shown(monitor, session, state="waiting")
        assert "fails the whole run" in waiting.sightings[0].view.agent.warnings["deny"]
        confirm(monitor, "deny", waiting)
        shown(monitor, session, state="failed")
        assert {error["code"] for error in objects("errors")} == {"tool.approval_denied"}
        assert host.printed("tool") == ["wait", "publish"]
        assert not any("Never mind" in line for line in host.printed("model"))
        assert (
            postgres.sql("SELECT count(*) FROM agent.input_receipts WHERE idempotency_key LIKE 'turnwatch-%'")
            == "4\n"
        )

        host.say("hang")
        shown(monitor, session, lambda hung: hung.calls)
        asks = host.command("child", "acme", session, "ask")
        child = shown(monitor, asks, state="waiting", parent=session, prompt="ask")
        shown(monitor, session, state="waiting", waits_with=child.key)
        confirm(monitor, "approve", child)
        shown(monitor, asks, last_turn="completed", parent=session)
        waits, hangs = (host.command("child", "acme", session, prompt) for prompt in ("ask", "hang"))
        shown(monitor, hangs, lambda hung: hung.calls, parent=session)
        confirm(monitor, "cancel", shown(monitor, session, state="waiting"))
        shown(monitor, hangs, last_turn="cancelled", parent=session)
        confirm(monitor, "cancel", shown(monitor, waits, state="waiting"))  # the platform left it waiting

        fork = host.command("fork", "acme", session)
        host.command("say", "acme", fork, "Hello")
        shown(monitor, fork, lambda fork: fork.counts.prompts == 1, prompt="Hello", state="idle", alive=True)
        host.command("delete", "acme", fork)
        shown(monitor, fork, state="ended")

        # No session is read or reached without its own owner's context.
        hidden = [host.command("new", tenant) for tenant in ("private", "mistaken")]
        shown(monitor, host.new("other"), state="idle")
        assert {each["id"] for each in objects("sessions", "--all")} == {
            session,
            asks,
            waits,
            hangs,
            fork,
            host.id,
        }
        for each in hidden:
            with pytest.raises(Refused, match="does not follow"):
                send_message(lines_of(host)[0]["socket"], Message("steer", each, text="Hello"))


def test_restarts_and_outages_lose_nothing_and_the_export_agrees(postgres, home):
    with PlatformHost(postgres, home) as host, watching() as monitor:
        session = host.new()
        host.say("tools")
        shown(monitor, session, state="idle", last_turn="completed")
        wait_until_stored(postgres, host.say("ask"), "waiting_for_input")
        request = shown(monitor, session, state="waiting").pending.request
    spool = host.spool_file()
    spool.write_bytes(spool.read_bytes()[:-2000])  # as if the kill had come during a write

    # No monitor runs, and the bridge of this worker has no database.
    elsewhere = {"TURNWATCH_STATE_DIR": str(home / "elsewhere")}
    with PlatformHost(postgres, home, env=elsewhere, bridge_url=postgres.url("worker", "lost")) as worker:
        ancient, unseen = worker.new(), worker.new()
        worker.complains('database "lost" does not exist')
        wait_until_stored(postgres, worker.say("auth"), "failed")
        wait_until_stored(postgres, worker.say("tools"), "completed")
    with PlatformHost(postgres, home, bridge_url=postgres.url("tenant")) as worker:
        worker.complains("give the URL of the worker role")
    # As if the bridge had been away for five days.
    [bookmark] = (state_folder() / "bookmarks").iterdir()
    bookmark.write_text(f"{time.time() - 5 * 86400:20.0f}\n")
    backdate(postgres, unseen, days=3)
    backdate(postgres, ancient, days=10)

    with PlatformHost(postgres, home) as host, watching() as monitor:
        host.tenant, host.id = "acme", session
        shown(monitor, unseen, lambda seen: seen.counts.tool_calls == 3, state="idle")
        (home / "second").mkdir()
        with PlatformHost(postgres, home / "second") as second:
            second.complains("stands by")

        # The end of an outage is also when the bridge next looks for sessions to retire.
        backdate(postgres, unseen, days=10)
        postgres.kill()
        shown(monitor, unseen, lambda seen: seen.state in ("unknown", "ended"))
        refusal = act(monitor, order_for("steer", shown(monitor, session, state="unknown", can=()), "Hello"))
        assert refusal.outcome == "refused" and "cannot list the platform's sessions" in refusal.detail
        postgres.start()
        shown(monitor, unseen, state="ended", can=())
        host.command("say", "acme", unseen, "Hello")
        back = shown(monitor, unseen, state="idle", prompt="Hello", last_turn="completed", alive=True)
        assert (back.counts.prompts, back.counts.tool_calls) == (3, 3)
        confirm(monitor, "compact", back)

        # Events that cannot be read put only their own session in doubt.
        shown(monitor, unseen, state="idle")
        wait_for(lambda: postgres.sql(RUNS_AT_WORK) == "0\n")
        postgres.sql(CLAIM_EVENTS.format(1, unseen))
        shown(monitor, unseen, state="unknown")
        shown(monitor, session, state="waiting")
        postgres.sql(CLAIM_EVENTS.format(-1, unseen))
        host.command("say", "acme", unseen, "Again")
        shown(monitor, unseen, state="idle", prompt="Again", last_turn="completed")

        waiting = shown(monitor, session, state="waiting")
        assert waiting.pending.request == request
        confirm(monitor, "approve", waiting)
        shown(monitor, session, state="idle", last_turn="completed")
        assert host.printed("tool") == ["publish"]
        host.exit()

    copied = [line["seq"] for line in lines_of(host) if "seq" in line]
    stored = postgres.sql(f"SELECT seq FROM agent.session_events WHERE session_id = '{session}' ORDER BY seq")
    assert copied == list(map(int, stored.split()))

    [query] = re.findall(r"```sql\n(select jsonb.*?)```", MANUAL.read_text(), re.DOTALL)
    (home / "export.jsonl").write_text(postgres.sql(query))
    apart = {"HOME": str(home / "second")}

    def told(*source, env=None):
        sessions = {
            s["id"]: [s[key] for key in COUNTS] for s in objects("sessions", "--all", *source, env=env)
        }
        return sessions, sorted(
            (e["session"], e["code"], e["fatal"]) for e in objects("errors", *source, env=env)
        )

    sessions, errors = told()
    exported, exported_errors = told(home / "export.jsonl", env=apart)
    assert exported.pop(ancient) and (sessions, errors) == (exported, exported_errors)
    assert (sessions[session], len(errors)) == ([2, 4, 2, 0, 0, 0, "completed"], 5)


def test_a_thousand_idle_sessions_cost_one_query_a_look(postgres, home):
    with PlatformHost(postgres, home) as host:
        first = host.new()
        host.session(state="idle")
        postgres.sql(COPY_999_TIMES)
        wait_for(lambda: len(os.listdir(spool_folder())) == 1000, timeout=300)
        wait_for(lambda: all(path.stat().st_size for path in spool_folder().iterdir()))
        reads, looks = postgres.logged("FROM agent.session"), postgres.logged(LOOK)
        wait_for(lambda: postgres.logged(LOOK) >= looks + 5)
        assert postgres.logged("FROM agent.session") == reads >= 1000
        host.say("ask")
        assert host.session(state="waiting")["id"] == first
        assert len(objects("sessions")) == 1000


def test_two_hosts_that_forward_make_one_list(postgres, home):
    postgres.create("more")
    with (
        Nats(home / "nats") as broker,
        Machine(home / "east") as east,
        Machine(home / "west") as west,
        PlatformHost(postgres, east.home, env=east.env) as one,
        PlatformHost(postgres, west.home, "more", env=west.env) as two,
    ):
        for machine, host in ((east, one), (west, two)):
            options = ("--name", machine.home.name, "--allow-control")
            forwarder = machine.start_turnwatch(
                "forward", broker.url, *options, stderr=subprocess.PIPE, text=True
            )
            assert "forwarding to" in forwarder.stderr.readline()
            host.new()
            host.say("ask")
        with watching(broker.url) as monitor:
            seen = [shown(monitor, host.id, state="waiting", alive=True) for host in (one, two)]
            assert [each.key.host for each in seen] == ["east", "west"]
            confirm(monitor, "approve", seen[1])
            shown(monitor, two.id, state="idle")
        assert (one.printed("tool"), two.printed("tool")) == ([], ["publish"])
