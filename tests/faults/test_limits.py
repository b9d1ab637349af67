import json
import resource
import subprocess

import pytest
import zstandard

from tests.support.commands import TURNWATCH
from tests.support.native import append, failed_turn, header, line
from tests.support.reading import read

MIB = 1 << 20


def under_a_memory_cap(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * MIB, 300 * MIB))

    done = subprocess.run([*TURNWATCH, *arguments, "--json"], capture_output=True, preexec_fn=cap, check=True)
    return [json.loads(row) for row in done.stdout.splitlines()]


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "zstd"])
def test_a_line_far_over_the_limit_is_skipped_in_bounded_memory(home, packed):
    path = home / "huge.jsonl"
    with path.open("wb") as file, zstandard.open(file, "wb") if packed else file as output:
        output.write(header() + failed_turn(1) + b'{"type":"reply","text":"')
        for _ in range(400):
            output.write(b"x" * MIB)
        output.write(b'"}\n' + failed_turn(2))
    (session,) = under_a_memory_cap("sessions", path)
    assert (session["prompts"], session["skipped_lines"]) == (2, 1)


def test_a_line_just_under_the_limit_is_read(home):
    (home / "big.jsonl").write_bytes(header() + line("prompt", text="x" * (63 * MIB)) + failed_turn(1))
    (session,) = under_a_memory_cap("sessions", home / "big.jsonl")
    assert (session["prompts"], session["skipped_lines"]) == (2, 0)


def test_an_overlong_line_that_spans_two_reads_is_counted_once(home):
    path = home / "growing.jsonl"
    path.write_bytes(header() + failed_turn(1) + b"x" * (70 * MIB))
    read(path)
    append(path, b"xxx\n", failed_turn(2))
    counts = read(path).root.counts
    assert (counts.prompts, counts.skipped_lines) == (2, 1)


@pytest.mark.parametrize("opening", [b"[", b'{"a":', b'{"a":"{', b"{}"], ids=str)
def test_a_large_line_of_nonsense_is_skipped_in_bounded_memory(home, opening):
    nonsense = b'{"type":"reply","odd":' + opening * (20 * MIB // len(opening)) + b"\n"
    (home / "deep.jsonl").write_bytes(header() + nonsense + failed_turn(1))
    (session,) = under_a_memory_cap("sessions", home / "deep.jsonl")
    assert (session["prompts"], session["skipped_lines"]) == (1, 1)
