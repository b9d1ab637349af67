"""Cases that the recordings lack, written after Copilot's schema and the shapes of its older versions."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest

from tests.support.reading import read
from turnwatch.channels.processes import identify
from turnwatch.runtimes.copilot_cli import places
from turnwatch.runtimes.copilot_cli.owners import open_sessions
from turnwatch.runtimes.copilot_cli.places import workspace
from turnwatch.runtimes.copilot_cli.todos import ROWS

START = 1_790_000_000
ID = "0cb916db-26aa-40f2-86b5-1ba81b225fd2"
OPENING = (
    "session.start",
    {"sessionId": ID, "copilotVersion": "1.0.102", "context": {"cwd": "/p", "branch": "fix"}},
)
STEP, STEP_END = ("assistant.turn_start", {}), ("assistant.turn_end", {})


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def prompt(text, **fields):
    return "user.message", {"content": text, "delivery": "idle", **fields}


def reply(text, **fields):
    return "assistant.message", {"content": text, "toolRequests": [], **fields}


def calling(tool, call="c", **arguments):
    start = {"toolCallId": call, "toolName": tool, "arguments": arguments}
    return [STEP, ("assistant.message", {"toolRequests": [{}]}), ("tool.execution_start", start)]


def result(text, call="c", **fields):
    return "tool.execution_complete", {
        "toolCallId": call,
        "success": True,
        "result": {"content": text},
        **fields,
    }


def asks(**fields):
    return "permission.requested", {"requestId": "r", "permissionRequest": {"toolCallId": "c", **fields}}


def write(path, *records):
    """Each record is a type, its data, and maybe further fields. They come a second apart."""
    lines = (
        {"type": kind, "data": data, "id": f"e{number}", "timestamp": stamp(number), **dict(*more)}
        for number, (kind, data, *more) in enumerate(records)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


@pytest.fixture
def decode(tmp_path):
    return lambda *records: read(write(tmp_path / "events.jsonl", OPENING, *records))


@pytest.fixture
def folder(home):
    return home / ".copilot/session-state" / ID


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"errorType": "quota", "errorCode": "quota_exceeded", "statusCode": 402}, "llm.quota"),
        (
            {"errorType": "rate_limit", "errorCode": "user_weekly_rate_limited", "statusCode": 429},
            "llm.quota",
        ),
        ({"errorType": "rate_limit", "errorCode": "insufficient_quota", "statusCode": 429}, "llm.quota"),
        ({"errorType": "rate_limit", "errorCode": "user_model_rate_limited"}, "llm.rate_limit"),
        ({"errorType": "context_limit", "statusCode": 400}, "llm.context_overflow"),
        (
            {"errorType": "query", "message": "400 prompt token count of 9 exceeds the limit"},
            "llm.context_overflow",
        ),
        ({"errorType": "query", "message": "Could not connect to local model provider"}, "llm.provider"),
        (
            {"errorType": "query", "message": "Execution failed: CAPIError: 413 Too big"},
            "llm.request_too_large",
        ),
        ({"errorType": "authorization"}, "llm.auth"),
        ({"errorType": "new", "message": "Something else"}, "unknown"),
    ],
)
def test_the_error_after_a_step_ends_the_turn_with_its_code(decode, error, code):
    found = decode(prompt("Go"), STEP, STEP_END, ("session.error", error))
    assert (found.root.state, [(error.code, error.fatal) for error in found.errors]) == (
        "failed",
        [(code, True)],
    )


def test_an_error_of_something_else_fails_no_turn(decode):
    aside = ("session.error", {"errorType": "mcp", "message": "A server stopped"})
    found = decode(prompt("Go"), STEP, aside, reply("Done."), STEP_END, aside)
    assert (found.root.last_turn, [error.fatal for error in found.errors]) == ("completed", [False, False])


@pytest.mark.parametrize(("delay", "outcome"), [(0, "cancelled"), (9, "completed")])
def test_only_an_abort_just_after_a_reply_has_cut_it_short(decode, delay, outcome):
    abort = ("abort", {}, {"timestamp": stamp(4 + delay)})
    assert decode(prompt("Go"), STEP, reply("Half a"), STEP_END, abort).root.last_turn == outcome


def test_only_what_a_person_typed_counts_as_a_prompt_or_a_steer(decode):
    session = decode(
        *(
            prompt("Go"),
            *calling("skill"),
            result("Loaded"),
            prompt("The skill", source="skill-pdf"),
            STEP_END,
        ),
        *(
            STEP,
            reply("One."),
            STEP_END,
            STEP,
            prompt("And this", delivery="steering"),
            reply("Two."),
            STEP_END,
        ),
        *(prompt("Next", delivery="queued"), STEP, reply("Three."), STEP_END),
        *(prompt("", isAutopilotContinuation=True), *calling("task_complete", "d"), result("ok", "d")),
        *(("session.task_complete", {"summary": "All done.", "success": True}), STEP_END),
    ).root
    assert (session.counts.prompts, session.counts.steers, session.sightings[0].view.turn.number) == (2, 1, 3)
    assert (session.state, session.reply, session.branch) == ("idle", "All done.", "fix")


def test_an_approval_shows_all_that_it_decides(decode):
    diff = "--- a\n+++ b\n@@ -1 +1 @@\n-old\n+new"
    fields = {
        "fileName": "/p/a",
        "diff": f"\n{diff}\n",
        "newFileContents": "new",
        "requestSandboxBypass": True,
    }
    request = decode(
        prompt("Go"), *calling("edit"), asks(kind="write", **fields, addedLater="x")
    ).root.pending
    assert (request.text, request.cwd, request.complete) == ("write /p/a", "/p", True)
    assert request.detail == f"requestSandboxBypass: true\naddedLater: x\n{diff}"


@pytest.mark.parametrize(
    ("fields", "text", "detail"),
    [
        (
            {"kind": "mcp", "serverName": "db", "toolName": "drop", "args": {"t": 1}},
            "mcp db drop",
            'args: {"t":1}',
        ),
        (
            {"kind": "url", "url": "https://a.example", "intention": "Read"},
            "url https://a.example",
            "intention: Read",
        ),
        ({"kind": "teleport", "to": "Mars"}, "teleport", "to: Mars"),
    ],
)
def test_each_kind_of_permission_names_its_subject(decode, fields, text, detail):
    request = decode(prompt("Go"), *calling("tool"), asks(**fields)).root.pending
    assert (request.text, request.detail) == (text, detail)


def test_a_question_waits_until_its_call_ends(decode):
    asking = (prompt("Go"), *calling("ask_user", question="Which?", choices=["A", "B"]))
    waiting = decode(*asking).root
    assert (waiting.state, waiting.pending.questions[0].options) == ("waiting", ("A", "B"))
    assert decode(*asking, result("User selected: A")).root.state == "working"


def test_a_command_that_is_polled_is_no_loop_and_its_failure_counts_once(decode):
    running = "<command with shellId: 1 is still running after 30 seconds>"
    polls = [r for n in "abcdef" for r in (*calling("read_bash", n, delay=30), result(running, n), STEP_END)]
    assert decode(prompt("Go"), *polls).root.findings == []
    found = decode(
        prompt("Go"), *polls, *calling("read_bash"), result("no\n<shellId: 1 completed with exit code 2>")
    )
    assert [error.message for error in found.errors] == ["no\nExit code 2"]


def test_an_older_version_is_read_with_its_sub_agents_tasks_and_totals(decode):
    inner = {"parentToolCallId": "t"}
    totals = {
        "totalNanoAiu": 2.5e10,
        "modelMetrics": {"m": {"usage": {"inputTokens": 900, "outputTokens": 70}}},
    }
    parent, child = decode(
        ("user.message", {"content": "Go"}),
        *(*calling("update_todo", "u", todos="- [x] One\n- [ ] Two"), result("ok", "u"), STEP_END),
        *(*calling("task", "t"), ("subagent.started", {"toolCallId": "t", "agentName": "explore"})),
        ("tool.execution_start", {"toolCallId": "c", "toolName": "bash", **inner}),
        result("no\n<exited with exit code 1>", **inner),
        *(("subagent.completed", {"toolCallId": "t"}), result("Found.", "t"), STEP_END),
        *(STEP, reply("Done.", outputTokens=30), STEP_END, ("session.shutdown", totals)),
    ).sessions
    assert (parent.tasks, parent.input_tokens, parent.output_tokens, parent.cost) == ((1, 2), 900, 70, 0.25)
    assert (parent.counts.tool_calls, child.counts.tool_failures, child.last_turn) == (2, 1, "completed")


def test_usage_tells_the_allowance_and_a_reply_that_was_cut(decode):
    quota = {
        "premium_interactions": {"entitlementRequests": 300, "remainingPercentage": 25},
        "chat": {"isUnlimitedEntitlement": True, "remainingPercentage": 100},
    }
    usage = {"inputTokens": 10, "outputTokens": 5, "finishReason": "length", "quotaSnapshots": quota}
    found = decode(prompt("Go"), STEP, ("session.usage_record", {"usage": usage}), reply("Cut"), STEP_END)
    assert [(window.window, window.used) for window in found.root.quota] == [("premium interactions", 75)]
    assert ([error.code for error in found.errors], found.root.last_turn) == (["llm.truncated"], "completed")


def test_a_turn_that_a_kill_left_open_fails_when_the_session_is_resumed(decode):
    found = decode(prompt("Go"), *calling("bash"), ("session.resume", {"sessionWasActive": False}))
    assert (found.root.state, [error.code for error in found.errors]) == ("failed", ["internal"])


def test_a_fork_does_not_count_what_it_copied(tmp_path):
    forked = ("session.start", {"sessionId": "fork", "startTime": stamp(4.5)}, {"timestamp": stamp(4.5)})
    records = (prompt("Old"), STEP, reply("Old."), STEP_END, prompt("New"), STEP, reply("New."), STEP_END)
    session = read(write(tmp_path / "events.jsonl", forked, *records)).root
    assert (session.counts.prompts, session.title) == (1, "New")


def test_only_a_type_that_is_not_known_is_counted_as_such(decode):
    passing = ("assistant.message_delta", {"content": 1}, {"ephemeral": True})
    counts = decode(
        prompt("Go"),
        ("hook.start", {}),
        ("external_tool.completed", {}),
        passing,
        ("session.new", []),
        reply(["damaged"]),
    ).root.counts
    assert (counts.unknown_records, counts.skipped_lines) == (1, 1)


def test_both_layouts_are_found_and_a_file_that_shrinks_is_read_again(folder):
    finished = (OPENING, prompt("One"), STEP, reply("Done."), STEP_END)
    write(folder / "events.jsonl", *finished, prompt("Two"), STEP)
    write(folder / "files/notes.jsonl", ("session.start", {"sessionId": "no session"}), prompt("No"))
    write(
        folder.with_name(f"{ID[:-1]}0.jsonl"), ("session.start", {"copilotVersion": "0.0.369"}), prompt("Old")
    )
    assert {s.id: s.counts.prompts for s in read().sessions} == {ID: 2, f"{ID[:-1]}0": 1}
    write(folder / "events.jsonl", *finished)
    (session,) = [s for s in read().sessions if s.id == ID]
    assert (session.counts.prompts, session.last_turn, session.findings) == (1, "completed", [])


@contextmanager
def holding(folder, opens=True):
    """A program that embeds Copilot, or with no `opens` any process that has got a dead one's pid."""
    script = "import os, sys; held = sys.argv[1:] and open(f'inuse.{os.getpid()}.hold', 'w'); input('\\n')"
    command = [sys.executable, "-S", "-c", script, *(["opens"] if opens else [])]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        host.stdout.readline()
        (folder / f"inuse.{host.pid}.lock").write_text(str(host.pid))
        yield
        host.stdin.write(b"\n")


@pytest.mark.parametrize(("opens", "state"), [(True, "working"), (False, "ended")])
def test_a_lock_counts_only_with_its_process_and_another_program_is_not_controlled(folder, opens, state):
    write(folder / "events.jsonl", OPENING, prompt("Go"), STEP)
    (folder / "workspace.yaml").write_text("name: Named\n")
    with holding(folder, opens):
        session = read().root
    assert (session.state, session.title, session.can) == (state, "Named", ())


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("a: b # c", "a: b # c"),
        ("'It''s: x'", "It's: x"),
        ('"a\\"b"', 'a"b'),
        ("|-\n  one\n  cwd: two", "one cwd: two"),
    ],
)
def test_a_title_is_read_in_each_style_of_yaml(tmp_path, written, name):
    (tmp_path / "workspace.yaml").write_text(f"cwd: /p\nname: {written}\nuser_named: false\n")
    assert workspace(tmp_path) == {"cwd": "/p", "name": name, "user_named": "false"}


def test_a_process_that_was_seen_before_it_became_copilot_is_found(folder, monkeypatch):
    folder.mkdir(parents=True, exist_ok=True)
    with holding(folder):
        pid = int(next(folder.glob("inuse.*.lock")).read_text())
        monkeypatch.setattr(places.system, "process_names", lambda: {pid: "MainThread"})
        assert places.instances() == []
        monkeypatch.setattr(places.system, "executable_of", lambda _: "/opt/copilot")
        assert [instance.process.pid for instance in places.instances()] == [pid]


def test_the_tasks_give_a_record_only_when_their_counts_change():
    with closing(sqlite3.connect(":memory:")) as database:
        assert ROWS.poll(database, "") == ((), "")
        database.executescript("CREATE TABLE todos (status); INSERT INTO todos VALUES ('done'), ('blocked')")
        rows, cursor = ROWS.poll(database, "")
        assert (rows, ROWS.poll(database, cursor)) == ([(0, b'{"done":1,"total":2}')], ((), cursor))
        database.execute("DROP TABLE todos")
        assert ROWS.poll(database, cursor)[0] == [(0, b'{"done":0,"total":0}')]


def test_the_log_names_the_session_that_the_terminal_shows(tmp_path):
    lines = (
        ("[INFO] Starting", None),
        ("[INFO] Registering foreground session: first", "first"),
        ("[DEBUG] The model said: [INFO] Registering foreground session: quoted", "first"),
        ("[INFO] Unregistering foreground session: first", ""),
        ("[INFO] Registering foreground session: second", "second"),
    )
    with (tmp_path / f"process-1-{os.getpid()}.log").open("w") as log:
        for line, shown in lines:
            print(stamp(0), line, file=log, flush=True)
            assert open_sessions(identify(os.getpid())).foreground == shown


def test_a_count_may_be_written_with_a_point(decode):
    assert (
        decode(prompt("Go"), ("session.usage_record", {"usage": {"inputTokens": 40.0}})).root.input_tokens
        == 40
    )
