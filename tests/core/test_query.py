from datetime import datetime

import pytest

from turnwatch.core.moments import parse_moment
from turnwatch.core.query import BadQuery, Term, parse_query

NOW = datetime(2026, 12, 25, 15, 0)  # a Friday


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2d", "2026-12-23 15:00"),
        ("1h30m", "2026-12-25 13:30"),
        ("3 days ago", "2026-12-22 15:00"),
        ("1 week", "2026-12-18 15:00"),
        ("today", "2026-12-25 00:00"),
        ("Yesterday 14:30", "2026-12-24 14:30"),
        ("monday", "2026-12-21 00:00"),
        ("14:02", "2026-12-25 14:02"),
        ("9pm", "2026-12-24 21:00"),
        ("2026-12-01", "2026-12-01 00:00"),
        ("2026/12/1", "2026-12-01 00:00"),
        ("2026-12-01 08:15", "2026-12-01 08:15"),
        ("2026-12-01T08:15:00+01:00", "2026-12-01 08:15+01:00"),
        ("2026-12-01T08:15:00Z", "2026-12-01 08:15Z"),
        ("Dec 20", "2026-12-20 00:00"),
        ("30 December", "2025-12-30 00:00"),
        ("1 sep 2026", "2026-09-01 00:00"),
        ("December 1, 2026", "2026-12-01 00:00"),
    ],
)
def test_dates_take_the_usual_spellings(text, expected):
    assert parse_moment(text, NOW) == datetime.fromisoformat(expected).timestamp()


def test_until_a_day_includes_that_day():
    assert parse_query("until:2026-12-01", NOW).until == datetime(2026, 12, 2).timestamp()


def test_the_parts_of_a_query():
    query = parse_query(
        'code:llm.* -runtime:codex,pi since:2d fatal timeout "fatal" http://x code:LlmAuth', NOW
    )
    assert query.since == datetime(2026, 12, 23, 15).timestamp()
    assert query.terms == (
        Term("code", ("llm.*",)),
        Term("runtime", ("codex", "pi"), negated=True),
        Term("fatal"),
        Term("text", ("timeout",)),
        Term("text", ("fatal",)),
        Term("text", ("http://x",)),
        Term("code", ("llm.auth",)),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cod:llm", "not a field"),
        ("code:", "needs a value"),
        ("since:soon", "not a time"),
        ("since:01/02/2026", "day or month first"),
        ("since:1d until:3d", "later than"),
        ("-since:1d", "negated"),
        ('"open', "not closed"),
        ("state:happy", "not a state"),
        ("status:abc", "not an HTTP status"),
        ("a " * 500, "terms"),
        ("a\0b", "control characters"),
    ],
)
def test_a_bad_query_says_what_is_wrong(text, message):
    with pytest.raises(BadQuery, match=message):
        parse_query(text, NOW)
