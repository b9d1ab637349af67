"""The protocol as programs in other languages tend to write it."""

from tests.support.native import header, line, spool
from tests.support.reading import read


def test_nulls_milliseconds_and_numbers_as_text_are_understood():
    spool(
        "one",
        line("turnwatch", version=1.0, session="s1", socket=None),
        line("prompt", text=None, time=1_790_000_000_000),
        line("error", code="llm.auth", http_status="401", time="1790000001.5"),
        line("from_the_future", text=7),
    )
    found = read()
    assert (found.root.id, found.root.counts.prompts, found.root.counts.skipped_lines) == ("s1", 1, 0)
    assert (found.root.started, found.errors[0].time, found.errors[0].http_status) == (
        1.79e9,
        1790000001.5,
        401,
    )


def test_a_wrong_header_is_named_and_not_guessed_around():
    spool("one", header(pid="n/a"), line("prompt"))
    found = read(allow_problems=True)
    assert (
        found.sessions == []
        and "header is wrong" in found.problems[0].cause
        and "pid" in found.problems[0].cause
    )
