import json

import pytest

from tests.support.reading import read


@pytest.mark.parametrize(
    ("ends", "second_start", "last_turn"),
    [(False, "2", "failed"), (False, "1", "running"), (True, "2", "completed")],
)
def test_only_another_process_fails_the_turn_that_was_left_open(tmp_path, ends, second_start, last_turn):
    header = {"type": "turnwatch", "version": 1, "session": "s", "pid": 1 << 23, "pid_start": "1"}
    lines = [header, {"type": "prompt", "text": "Go"}, *[{"type": "turn_ended"}] * ends]
    lines.append(header | {"pid_start": second_start})
    (tmp_path / "s.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    found = read(tmp_path / "s.jsonl")
    assert found.root.last_turn == last_turn
    assert [error.code for error in found.errors] == ["internal"] * (last_turn == "failed")
