"""Some records cannot tell the end of a turn from a pause before a retry."""

import pytest

from turnwatch.core import events as ev
from turnwatch.core.fold import Fold
from turnwatch.core.merge import merge
from turnwatch.core.session import Sighting, Status
from turnwatch.core.view import SessionKey, View

KEY = SessionKey("", "native", "s")
STARTED = ev.TurnStarted("s", 1, "t")
PAUSED = (
    STARTED,
    ev.Failure("s", 2, "llm.rate_limit", key="e", fatal=True),
    ev.TurnEnded("s", 2, "failed", tentative=True),
)


def folded(role, *events):
    fold = Fold(View(KEY, role))
    for event in events:
        fold.apply(event)
    return fold


def test_resuming_reopens_the_turn_and_its_error_is_no_longer_fatal():
    fold = folded("record", *PAUSED, ev.TurnStarted("s", 3, resumed=True))
    assert [(turn.id, turn.outcome) for turn in fold.rows.turns] == [("t", "running")]
    assert (fold.rows.errors[-1].failure.key, fold.rows.errors[-1].failure.fatal) == ("e", False)
    assert fold.view.counts.errors == 1


@pytest.mark.parametrize(
    ("live", "linked", "last_turn"),
    [
        ([STARTED], True, "running"),
        ([STARTED], False, "failed"),
        ([STARTED, ev.TurnEnded("s", 3, "cancelled")], True, "cancelled"),
    ],
)
def test_a_live_source_overrules_a_tentative_end(live, linked, last_turn):
    record = Sighting(1, "file", folded("record", *PAUSED).view)
    stream = Sighting(2, "stream", folded("stream", *live).view, linked)
    assert merge(KEY, [record, stream], Status(), now=4).last_turn == last_turn


def test_resuming_reopens_the_compaction_that_the_tentative_end_closed():
    paused = (STARTED, ev.CompactionStarted("s", 2), ev.TurnEnded("s", 3, "cancelled", tentative=True))
    fold = folded(
        "record", *paused, ev.TurnStarted("s", 3, resumed=True), ev.CompactionEnded("s", 3, "failed")
    )
    assert [attempt.outcome for attempt in fold.view.compactions] == ["failed"]
