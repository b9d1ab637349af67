import json

from tests.support.reading import RECORDINGS, read

RECORDING = RECORDINGS / "ovo/late_results.spool.jsonl"
NO_RESULT = "No result yet: other calls of step 1 are still running"


def _until_first_early_end(tmp_path, *more):
    lines = RECORDING.read_text().splitlines()
    end = next(number for number, line in enumerate(lines) if NO_RESULT in line)
    early = json.loads(lines[end])
    added = [json.dumps({"time": early["time"], **make(early)}) for make in more]
    (tmp_path / "s.jsonl").write_text("\n".join([*lines[: end + 1], *added, ""]))
    return read(tmp_path / "s.jsonl")


def test_an_early_failure_is_one_error_with_its_own_code_and_text():
    found = read(RECORDING)
    assert sorted((error.code, error.message) for error in found.errors) == [
        ("host.concurrency", "max concurrent children reached (1)"),
        ("tool.invalid_args", "calc requires non-empty expr"),
        ("tool.not_found", "tool not found: missing"),
    ]
    assert (found.root.counts.tool_calls, found.root.counts.errors) == (5, 3)


def test_it_is_not_taken_for_a_running_call_meanwhile(tmp_path):
    assert [call.tool for call in _until_first_early_end(tmp_path).root.calls] == ["missing", "wait"]


def test_it_still_counts_if_the_turn_ends_without_its_result(tmp_path):
    found = _until_first_early_end(tmp_path, lambda _: {"type": "turn_ended", "outcome": "cancelled"})
    assert [(error.tool, error.code) for error in found.errors] == [("calc", "tool.execution")]


def test_results_come_in_the_order_of_the_calls_and_not_of_their_ends(tmp_path):
    found = _until_first_early_end(
        tmp_path,
        lambda early: early | {"call": early["call"].replace("call_1", "call_0")},
        lambda _: {"type": "notice", "text": "The call that failed earlier gave: first"},
        lambda _: {"type": "notice", "text": "The call that failed earlier gave: second"},
    )
    assert {error.tool: error.message for error in found.errors} == {"missing": "first", "calc": "second"}
