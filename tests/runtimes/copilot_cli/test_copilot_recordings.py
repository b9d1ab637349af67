import csv

import pytest

from tests.support.reading import RECORDINGS, read

FOLDER = RECORDINGS / "copilot-cli"
EXPECTED = list(csv.DictReader((FOLDER / "expected.tsv").read_text().splitlines(), delimiter="\t"))
COUNTS = ("prompts", "tool_calls", "tool_failures", "steers", "compactions_ok", "compactions_failed")


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: row["file"])
def test_expected_counts(row):
    found = read(FOLDER / row["file"])
    counts = found.root.counts
    # `shows` is what the file holds, where Copilot has taken something back.
    wanted = row | dict(pair.split("=") for pair in row["shows"].split(",") if pair != "-")
    assert {name: str(getattr(counts, name)) for name in COUNTS} == {name: wanted[name] for name in COUNTS}
    assert found.root.last_turn == row["last_turn"]
    assert (",".join(error.code for error in found.errors if error.fatal) or "-") == row["error_codes"]
    assert (counts.skipped_lines, counts.unknown_records) == (0, 0)


def test_a_command_that_exits_with_3_has_failed_though_copilot_says_success():
    assert [(error.code, error.message) for error in read(FOLDER / "normal.jsonl").errors] == [
        ("tool.execution", "1 check failed\nExit code 3"),
        ("tool.not_found", "Tool 'no_such_tool' does not exist."),
    ]


def test_a_compaction_that_outlasts_its_turn_is_one_attempt():
    found = read(FOLDER / "compact.jsonl")
    attempts = found.root.compactions
    assert [(attempt.trigger, attempt.outcome, attempt.code) for attempt in attempts] == [
        ("manual", "ok", None),
        ("threshold", "ok", None),
        ("manual", "failed", "llm.invalid_request"),
    ]
    assert attempts[1].started < found.root.turn_ended < attempts[1].ended
    assert (attempts[0].tokens_before, attempts[0].tokens_after) == (12511, 12368)


def test_a_sub_agent_is_a_session_with_its_own_calls_and_tokens():
    parent, child = read(FOLDER / "subagent.jsonl").sessions
    assert (child.parent, child.parent_call) == (parent.id, "call_d64d68e342db4d20b84c11ea")
    assert (child.title, child.prompt, child.reply) == ("look", "CHILD: look around", "Nothing found.")
    assert (child.counts.tool_calls, child.last_turn, child.cwd) == (1, "completed", "/home/user/project")
    assert (parent.input_tokens, child.input_tokens, parent.context_limit) == (2000, 2000, 100_000)


def test_a_background_command_that_ends_begins_a_turn_which_is_no_prompt():
    found = read(FOLDER / "extension.jsonl")
    assert (found.root.sightings[0].view.turn.number, found.root.counts.prompts) == (4, 3)
