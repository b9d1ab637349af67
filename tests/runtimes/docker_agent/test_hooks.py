"""The hooks: installing them, what they log of a real run, and the orders that they take."""

import os
import shutil
import subprocess

import pytest

from tests.runtimes.docker_agent.hooked import CHILD, PAYLOADS, ROOT, HookedAgent, installed_command, payload
from tests.runtimes.docker_agent.recorded import FOLDER, database, events, saved, until
from tests.runtimes.docker_agent.test_interrupt import ASKING, TOOL, Pane, framed, over
from tests.support.commands import turnwatch
from tests.support.reading import read
from tests.support.waiting import wait_for
from turnwatch.core.actions import order_for
from turnwatch.paths import spool_folder, state_folder
from turnwatch.protocol.attendance import attending
from turnwatch.runtimes.api import Refused
from turnwatch.runtimes.docker_agent import RUNTIME, dialogs
from turnwatch.runtimes.docker_agent.addon.wording import CANCELLED, HOLDING
from turnwatch.runtimes.docker_agent.drop_in import DropIn
from turnwatch.runtimes.keys import LeftUnfinished

LOCAL = "agents:\n  root:\n    sub_agents: [reviewer:catalog/reviewer]\n"
NOBODY = ("deny", "This run has nobody to ask.")
BLOCK = {"decision": "block", "reason": CANCELLED}


@pytest.fixture
def launch(home):
    (change,) = DropIn().install()
    change.path.parent.mkdir(parents=True)
    change.path.write_text(change.content)
    agents = []

    def launching(*flags, **options):
        agents.append(HookedAgent(home, *flags, **options))
        return agents[-1]

    yield launching
    for agent in agents:
        agent.close()


def now():
    return read(age=0).root


def control(action, session):
    return RUNTIME.probe([session])[session.key].controls[action]


def send(action, session, text=""):
    return control(action, session).send(order_for(action, session, text), session)


def verdict(output):
    return output and tuple(output["hook_specific_output"].values())


def held(agent):
    agent.begin(payload("permission_request"))
    return wait_for(lambda: next((each for each in read(age=0).sessions if each.pending), None))


def test_install_doctor_and_uninstall(home, monkeypatch):
    monkeypatch.setenv("DOCKER_AGENT_CONFIG_DIR", str(home / "it's here"))
    path = home / "it's here/hooks.d/turnwatch.yaml"
    assert "not installed" in DropIn().check().text
    assert turnwatch("install", "docker-agent", "--yes").returncode == 0
    assert (DropIn().check() in RUNTIME.doctor(), DropIn().check().ok, DropIn().install()) == (True, True, ())
    path.write_text(path.read_text().replace("timeout: 5", "timeout: 6"))
    assert "out of date" in DropIn().check().text
    assert (turnwatch("uninstall", "docker-agent", "--yes").returncode, path.exists()) == (0, False)

    path.write_text("stop: []\n")
    for plan in (DropIn().install, DropIn().uninstall):
        with pytest.raises(Refused, match="not written by turnwatch"):
            plan()


@pytest.mark.parametrize("fault", ["script gone", "bad input", "no state folder"])
def test_a_hook_that_fails_never_blocks_the_agent(launch, fault):
    command, given = installed_command("session_start"), '{"hook_event_name":"session_start"}'
    if fault == "script gone":
        command = command.replace("hook.py", "gone.py")
    elif fault == "bad input":
        given = "{"
    else:
        state_folder().parent.mkdir(parents=True, exist_ok=True)
        state_folder().touch()
    done = subprocess.run(command, shell=True, input=given, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")  # 2 would block


def test_a_recorded_log_adds_to_its_database_and_doubles_nothing(home):
    stored = read(database("hooks", home / "session.db"))
    both = read(home / "session.db", FOLDER / "hooks.log.jsonl")
    assert [(error.code, error.fatal) for error in both.errors] == [
        ("tool.approval_denied", False),
        ("llm.context_overflow", False),
        ("llm.auth", True),
        ("runtime.max_steps", True),
    ]
    assert [error.code for error in stored.errors] == [
        "tool.approval_denied",
        "llm.auth",
        "runtime.max_steps",
    ]
    assert both.errors[0].message == stored.errors[0].message
    root, counts = both.root, both.root.counts
    assert [(c.trigger, c.outcome) for c in root.compactions] == [("overflow", "ok"), ("manual", "ok")]
    assert (counts.prompts, counts.tool_calls, counts.tool_cancels, counts.compactions_ok) == (5, 7, 2, 2)
    assert (root.last_turn, root.blind, len(both.sessions)) == ("failed", ("retries",), 2)
    for view in (sighting.view for sighting in root.sightings):
        outcomes = [turn.outcome for turn in view.earlier_turns]
        assert outcomes == ["completed", "cancelled", "cancelled", "failed"][-len(outcomes) :]


def test_the_event_stream_shows_the_hooks_stop_as_a_cancel(home):
    records = until(events("normal"), "tool_call_response")
    last = {name: records[-1][name] for name in ("timestamp", "agent_name")}
    records += [
        {**last, "type": "error", "code": "hook_blocked", "error": CANCELLED},
        {**last, "type": "stream_stopped", "reason": "hook_blocked"},
    ]
    found = read(saved(home / "events.jsonl", records))
    assert (found.root.last_turn, found.errors) == ("cancelled", [])


def test_with_no_app_open_a_run_is_shown_and_told_nothing(launch):
    agent, waits = launch(), []
    for sent in PAYLOADS:
        agent.begin(sent)
        assert agent.output() is None
        if sent["hook_event_name"] == "permission_request":
            waiting = next(session for session in read(age=0).sessions if session.pending)
            waits.append((waiting.id, waiting.parent, waiting.state, waiting.pending.text))
            with pytest.raises(Refused, match="its own dialog"):
                send("approve", waiting)
    assert waits == [(ROOT, "", "waiting", "shell touch a"), (CHILD, ROOT, "waiting", "shell touch b")]
    assert (now().state, now().reply, now().can) == ("idle", "Done.", ())
    assert not os.listdir(state_folder() / "docker-agent")
    agent.process.kill()
    agent.process.wait()
    assert now().state == "ended"


def test_a_held_approval_takes_an_order_and_gives_way_to_the_user(launch):
    agent = launch()
    with attending():
        agent.fire("session_start")
        assert agent.fire("user_prompt_submit") == {"system_message": HOLDING}
        for action, text, expected in [
            ("approve", "", ("allow", "")),
            ("deny", "Too risky", ("deny", "The operator denied it. Too risky")),
            ("key", "", None),
            ("cancel", "", ("deny", CANCELLED)),
        ]:
            os.utime(agent.terminal, (0, 0))  # long unused, so that no time limit ends the hold
            session = held(agent)
            os.write(agent.keyboard, b" ") if action == "key" else send(action, session, text)
            assert verdict(agent.output()) == expected
            agent.fire("on_tool_approval_decision", approval_decision="deny")
        agent.fire("session_end")
        agent.start_turn()
        held(agent)
    assert agent.output() is None  # the app has closed


@pytest.mark.parametrize(
    ("flags", "own_hook", "piped", "expected", "shown"),
    [
        (["--listen=:0"], False, False, None, False),
        (["--exec"], False, False, None, True),
        ([], True, False, None, True),
        (["--exec"], True, True, None, True),
        (["--exec", "--json"], False, False, NOBODY, False),
        (["--exec", "server is down"], False, True, NOBODY, False),
        (["--exec", "--hook-pre-tool-use=judge"], False, True, None, True),
    ],
)
def test_other_launches_are_never_held(launch, home, flags, own_hook, piped, expected, shown):
    (home / "agent.yaml").write_text(LOCAL + "    hooks: {permission_request: []}" if own_hook else LOCAL)
    agent = launch(*flags, "agent.yaml", piped=piped)
    with attending():
        agent.fire("session_start")
        assert verdict(agent.fire("permission_request")) == expected
    assert bool(now().pending) == shown


def test_a_rejection_is_certain_only_for_an_agent_of_the_local_file(launch, home):
    (home / "agent.yaml").write_text(LOCAL)
    agent = launch("--exec", "agent.yaml", piped=True)
    assert agent.fire("permission_request", CHILD) is None
    shutil.rmtree(state_folder())
    state_folder().touch()
    assert verdict(agent.fire("permission_request")) == NOBODY


def test_a_program_of_any_name_takes_orders_by_its_hooks_and_no_signal(launch):
    """It has no terminal either, and the hook at its start did not run."""
    agent = launch(name="renamed", piped=True)
    with attending():
        session = held(agent)
        assert (session.state, sorted(session.can)) == ("waiting", ["approve", "cancel", "deny", "steer"])
        send("approve", session)
        assert verdict(agent.output()) == ("allow", "")
    assert "not named `docker-agent*`" in RUNTIME.probe([session])[session.key].hint
    agent.process.kill()
    agent.process.wait()
    assert now().state == "ended"


@pytest.mark.parametrize(("cancelled", "outcome"), [(True, ("cancelled", 0)), (False, ("failed", 1))])
def test_a_blocked_run_is_a_cancel_only_if_this_hook_blocked_it(launch, cancelled, outcome):
    agent = launch()
    agent.fire("session_start")
    if cancelled:
        send("cancel", now())
        assert agent.fire("before_llm_call") == BLOCK
        agent.fire("turn_end", hook_event_name="on_error", notification_message="Blocked by a hook")
    agent.fire("turn_end", reason="hook_blocked")
    agent.fire("session_end")
    assert (now().last_turn, now().counts.errors) == outcome


def test_a_denial_shows_with_no_database(launch):
    agent = launch()
    agent.fire("session_start")
    for source in ("user_rejected", "team_permissions_deny"):
        agent.fire(
            "on_tool_approval_decision", approval_decision="deny", approval_source=source, tool_use_id=source
        )
    assert [error.code for error in read().errors] == ["tool.approval_denied", "tool.denied"]


def test_in_tmux_the_dialog_opens_with_a_tag(launch, monkeypatch):
    monkeypatch.setenv("TMUX_PANE", "%0")
    agent, secret = launch(), "sk-ant-" + "a1" * 20
    with attending():
        agent.fire("session_start")
        agent.fire("user_prompt_submit", prompt=f"Use {secret}")
        output = agent.fire("permission_request", tool_input={"cmd": f"deploy {secret}"})
    assert list(output["hook_specific_output"]["metadata"]) == ["turnwatch"]
    (log,) = spool_folder().iterdir()
    assert ("deploy" in log.read_text(), secret in log.read_text()) == (True, False)


def test_arguments_that_the_agent_left_out_are_not_shown_as_all(launch):
    agent, sent = launch(), payload("permission_request")
    agent.fire("session_start")
    del sent["tool_input"]
    agent.begin(sent)
    agent.output()
    assert not now().pending.complete


def test_a_steer_lasts_for_its_turn_and_reaches_no_other(launch):
    agent = launch()
    agent.start_turn()
    session = now()
    late = control("steer", session)
    send("steer", session, "Use tabs")
    assert all(verdict(agent.fire("turn_start"))[0].endswith("\nUse tabs") for _ in range(2))
    send("steer", session, "Too late")
    agent.fire("session_end")
    agent.fire("session_start")
    with pytest.raises(Refused, match="over"):
        late.send(order_for("steer", session, "Later still"), session)
    assert agent.fire("turn_start") is None
    assert [(s.text, s.status) for s in now().steers] == [("Use tabs", "delivered"), ("Too late", "dropped")]


def test_a_cancel_stops_sub_sessions_and_spares_the_next_turn(launch):
    agent = launch()
    agent.start_turn()
    assert "A running call finishes first" in control("cancel", now()).warning
    send("cancel", now())
    agent.begin(next(each for each in PAYLOADS if each.get("tool_name") == "transfer_task"))
    agent.output()
    agent.fire("session_start", CHILD)
    assert [agent.fire("before_llm_call", session) for session in (CHILD, ROOT)] == [BLOCK, BLOCK]
    # After Esc, a queued message can start its run before the last one has ended.
    agent.fire("session_start")
    agent.fire("session_end")
    assert (agent.fire("before_llm_call"), now().state) == (None, "working")


def test_standing_still_between_steps_is_waiting(launch):
    agent = launch()
    agent.start_turn()
    agent.fire("turn_end")
    assert read(age=60).root.state == "waiting"
    agent.fire("turn_start")
    assert read(age=60).root.state == "working"


def test_a_copy_of_a_log_or_one_older_than_the_process_gives_no_controls(launch, home):
    agent = launch()
    agent.start_turn()
    (log,) = spool_folder().iterdir()
    text = log.read_text()
    log.write_text(text.replace('"time": ', '"time": 1000, "was": '))
    assert (now().state, now().can) == ("ended", ())
    (home / log.name).write_text(text)
    assert read(home / log.name, age=0).root.can == ()


def test_a_killed_runs_mailbox_is_removed_by_the_next(launch):
    killed = launch()
    killed.fire("session_start")
    killed.process.kill()
    killed.process.wait()
    launch().fire("session_start")
    assert len(os.listdir(state_folder() / "docker-agent")) == 1


TAGGED, REASON = ((FOLDER / "screens" / f"{name}.txt").read_text() for name in ("tagged", "reason"))
TAG = TAGGED.partition("turnwatch: ")[2][:6]
CALLS = {TAG: "first", "000000": "second"}


class PastingPane(Pane):
    def paste(self, text):
        self.pasted = text


def test_keys_answer_the_dialog_that_has_the_requests_tag():
    pane = PastingPane(TAGGED)
    dialogs.answer_call(pane, TAG, CALLS, approve=True)
    assert pane.keys == ["y"]
    pane = PastingPane(TAGGED, [TAGGED, REASON])
    dialogs.answer_call(pane, TAG, CALLS, approve=False, message="No")
    assert (pane.keys, pane.pasted) == (["n", "Enter"], "No")


@pytest.mark.parametrize(
    ("screen", "tag", "message", "reason"),
    [
        (TAGGED, "000000", "", "asks about request first before"),
        (TOOL, TAG, "", "does not show"),
        (ASKING, TAG, "", "does not show"),
        (over(TAGGED, framed(["Exit?"])), TAG, "", "does not show"),
        (TAGGED, TAG, "two\nlines", "one line"),
    ],
)
def test_no_key_goes_to_any_other_dialog(monkeypatch, screen, tag, message, reason):
    monkeypatch.setattr(dialogs, "DRAWN_WITHIN", 0)
    pane = PastingPane(screen)
    with pytest.raises(Refused, match=reason):
        dialogs.answer_call(pane, tag, CALLS, approve=False, message=message)
    assert pane.keys == []


def test_enter_waits_for_the_question_of_a_reason(monkeypatch):
    monkeypatch.setattr(dialogs, "DRAWN_WITHIN", 0)
    pane = PastingPane(TAGGED, TOOL)
    with pytest.raises(LeftUnfinished):
        dialogs.answer_call(pane, TAG, CALLS, approve=False)
    assert pane.keys == ["n"]
