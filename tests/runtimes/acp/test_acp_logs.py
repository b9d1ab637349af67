"""Saved logs of the wire: real ones, and what the protocol allows beyond them."""

import csv
import json

import pytest

from tests.support.acp import (
    answer,
    cancel,
    chosen,
    hello,
    line,
    permission,
    prompt,
    request,
    says,
    update,
    welcome,
)
from tests.support.reading import RECORDINGS, read
from turnwatch.runtimes.registry import recognise

FOLDER = RECORDINGS / "acp"
EXPECTED = list(csv.DictReader((FOLDER / "expected.tsv").read_text().splitlines(), delimiter="\t"))
RUNTIMES = {"claude": "claude-code", "copilot": "copilot-cli", "gemini": "gemini-cli"}
COUNTS = ("prompts", "tool_calls", "tool_failures", "steers", "compactions_ok", "compactions_failed")


@pytest.fixture
def log(home):
    def log(*lines, agent="Acme Agent", version=1):
        opening = [hello(version), welcome(agent, version), request(1, "session/new", None, cwd="/p")]
        (home / "wire.log").write_bytes(b"".join([*opening, answer(1, sessionId="s"), *lines]))
        return read(home / "wire.log")

    return log


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["file"])
def test_expected_counts(row):
    found = read(FOLDER / row["file"])
    session, agent = found.root, row["file"].partition("_")[0]
    shows = dict(pair.split("=") for pair in row["shows"].split(",") if pair[-1] not in "-?")
    seen = {name: str(getattr(session.counts, name)) for name in COUNTS}
    seen |= {"last_turn": session.last_turn}
    seen |= {"error_codes": ",".join(error.code for error in found.errors if error.fatal) or "-"}
    assert seen == {name: (row | shows)[name] for name in seen}
    assert (session.key.runtime, session.cwd) == (RUNTIMES.get(agent, agent), "/home/user/project")
    assert (session.counts.skipped_lines, session.counts.unknown_records) == (0, 0)


@pytest.mark.parametrize("name", ["claude_subagent_rich", "codex_subagent_rich"])
def test_a_sub_agent_is_a_session_under_its_own_id(name):
    parent, child = read(FOLDER / f"{name}.jsonl").sessions
    assert (child.parent, child.prompt, child.reply) == (parent.id, "CHILD: look around", "Nothing found.")
    assert (child.counts.tool_calls, child.last_turn, ":" in child.id) == (1, "completed", False)


def test_each_retry_is_an_error():
    errors = read(FOLDER / "gemini_errors.jsonl").errors
    assert [(error.http_status, error.fatal) for error in errors[:3]] == [
        (503, False),
        (429, False),
        (429, True),
    ]


def test_a_compactions_figures_may_follow_its_end():
    done, failed = read(FOLDER / "claude_compact.jsonl").root.compactions
    assert (done.trigger, done.tokens_before, done.tokens_after) == ("manual", 31040, 2513)
    assert (failed.outcome, failed.code) == ("failed", "llm.invalid_request")


def test_the_agents_side_alone(home):
    messages = map(json.loads, (FOLDER / "opencode_normal.jsonl").read_text().splitlines())
    own = [message for message in messages if message.get("method") in (None, "session/update")]
    (home / "out").write_text("".join(json.dumps(message) + "\n" for message in own))
    session = read(home / "out").root
    assert (session.key.runtime, session.last_turn, session.reply) == ("opencode", "completed", "Done.")
    assert (session.counts.tool_calls, session.counts.tool_failures, "prompts" in session.blind) == (
        5,
        1,
        True,
    )


def _as_zed_copies_it(message):
    kind = "response" if "method" not in message else "request" if "id" in message else "notification"
    body = message.get("params") or message.get("result") or message.get("error")
    # The direction is not read, and an answer bears its request's method.
    told = {"id": message.get("id"), "method": message.get("method", "session/prompt"), "params": body}
    return {"_direction": "incoming", "_type": kind, **told}


@pytest.mark.parametrize("name", ["gemini_approve", "claude_errors"])
@pytest.mark.parametrize("form", [_as_zed_copies_it, lambda message: {"direction": "in", "message": message}])
def test_other_forms_of_a_log(home, name, form):
    plain = FOLDER / f"{name}.jsonl"
    saved = [form(json.loads(each)) for each in plain.read_text().splitlines()]
    (home / "log").write_text(json.dumps([*saved, {"_direction": "stderr", "method": "stderr"}], indent=2))
    found, wanted = read(home / "log").root, read(plain).root
    assert (found.key, found.counts, found.last_turn) == (wanted.key, wanted.counts, wanted.last_turn)


def test_mcp_is_not_taken_for_it():
    assert recognise([json.loads(hello("2025-06-18"))]) is None


def test_sessions_and_ids_of_both_sides_interleave(log):
    found = log(
        prompt(2, "One"),
        prompt(3, "Two", "t"),
        says("Wor"),
        says("Other", "t"),
        request(2, "fs/read_text_file"),
        line(id=2, error={"code": -32002, "message": "No such file"}),
        permission(3, "t"),
        says("ds"),
        answer(3, stopReason="refusal"),
        chosen(3, "2-allow_once"),
        answer(2, stopReason="end_turn"),
    )
    seen = {s.id: (s.key.runtime, s.prompt, s.reply, s.last_turn) for s in found.sessions}
    assert seen == {
        "s": ("acme-agent", "One", "Words", "completed"),
        "t": ("acme-agent", "Two", "Other", "failed"),
    }
    assert [(error.session, error.code) for error in found.errors] == [("t", "llm.refused")]


@pytest.mark.parametrize("method", ["session/load", "session/resume", "session/fork"])
def test_a_replay_counts_nothing_and_hides_no_other_session(log, method):
    found = log(
        prompt(2),
        request(3, method, "origin" if method == "session/fork" else "old", cwd="/q"),
        update("user_message", "old", messageId="m", content=[{"type": "text", "text": "Earlier"}]),
        update("tool_call", "old", toolCallId="a", status="failed"),
        update("tool_call", "its-sub-agent", toolCallId="b", status="failed"),
        update("tool_call", toolCallId="c"),
        answer(3, sessionId="old") if method == "session/fork" else line(id=3, result=None),
    )
    assert {s.id: (s.counts.prompts, s.counts.tool_calls) for s in found.sessions} == {
        "s": (1, 1),
        "old": (0, 0),
    }


def test_a_call_id_may_come_again_and_updates_may_follow_the_end(log):
    call = [
        update("tool_call", toolCallId="0"),
        *[update("tool_call_update", toolCallId="0", status="failed")] * 2,
    ]
    counts = log(prompt(2), *call, *call).root.counts
    assert (counts.tool_calls, counts.tool_failures) == (2, 2)


def test_a_command_in_the_editors_terminal(log):
    (error,) = log(
        prompt(2),
        update("tool_call", toolCallId="a", content=[{"type": "terminal", "terminalId": "t"}]),
        request(2, "terminal/output", terminalId="t"),
        answer(2, output="1 check failed", exitStatus={"exitCode": 3}),
        update("tool_call_update", toolCallId="a", status="completed"),
    ).errors
    assert (error.code, error.message) == ("tool.execution", "1 check failed")


def test_a_request_shows_what_only_its_call_has_told(log):
    diff = {"type": "diff", "path": "/p/a", "oldText": "old", "newText": "new"}
    edit = update("tool_call", toolCallId="c0", title="Edit a", kind="edit", content=[diff])
    asked = log(prompt(2), edit, permission(0, kind=None, rawInput=None)).root.pending
    assert (asked.text, asked.complete, asked.detail.endswith("-old\n+new")) == ("Edit a", True, True)


@pytest.mark.parametrize("told", [None, {"command": "x" * 50_000}])
def test_a_request_that_shows_only_a_title_is_not_complete(log, told):
    call = update("tool_call", toolCallId="c0", title="Tidy up", rawInput=told)
    asked = log(prompt(2), call, permission(0, rawInput=None)).root.pending
    assert (asked.text, asked.complete) == ("Tidy up", False)


def test_a_cancel_that_came_too_late_is_none(log):
    call = update("tool_call", toolCallId="a", status="completed")
    session = log(prompt(2), cancel(), call, answer(2, stopReason="end_turn")).root
    assert (session.last_turn, session.counts.tool_cancels) == ("completed", 0)


def test_a_models_own_words_are_no_error(log):
    found = log(
        prompt(2), says("Error: is what your test prints"), answer(2, stopReason="end_turn"), agent="Copilot"
    )
    assert (found.root.last_turn, found.errors) == ("completed", [])


@pytest.mark.parametrize(
    ("reply", "outcome"), [([says("A summary.")], "ok"), ([], "failed")], ids=["summary", "silence"]
)
def test_opencode_tells_a_compaction_only_by_its_summary(log, reply, outcome):
    session = log(prompt(2, "/compact"), *reply, answer(2, stopReason="end_turn"), agent="OpenCode").root
    assert ([each.outcome for each in session.compactions], session.counts.prompts) == ([outcome], 0)


def test_in_version_2_only_the_state_ends_a_turn(log):
    early_idle = update("state_update", state="idle")
    session = log(prompt(2), early_idle, answer(2, messageId="m"), version=2).root
    assert session.last_turn == "running"


def test_unknown_kinds_are_counted_and_extensions_are_not(log):
    session = log(
        prompt(2), update("novel"), update("_private"), line(method="_acme/x"), line(method="x/y")
    ).root
    assert session.counts.unknown_records == 2


def test_a_closed_session_has_ended(log):
    session = log(prompt(2), request(3, "session/close"), answer(3)).root
    assert (session.state, session.last_turn) == ("ended", "cancelled")


@pytest.mark.parametrize(("told", "folder"), [({"cwd": "build"}, "/p/build"), ({}, "")])
def test_a_commands_folder_is_shown_only_if_it_is_told(log, told, folder):
    call = update("tool_call", toolCallId="c0", kind="execute", rawInput={"command": "rm x"} | told)
    assert log(prompt(2), call, permission(0)).root.pending.cwd == folder


@pytest.mark.parametrize(
    ("message", "outcome"), [("The operation was aborted", "cancelled"), ("Overloaded", "failed")]
)
def test_an_error_after_a_cancel(log, message, outcome):
    assert (
        log(prompt(2), cancel(), line(id=2, error={"code": -32603, "message": message})).root.last_turn
        == outcome
    )
