"""An order hits only the turn that it was meant for, and is confirmed by what it did."""

import pytest

from tests.support.folding import ALIVE, START, at, fold, session
from turnwatch.core import events as ev
from turnwatch.core.actions import Order, mismatch, order_for, verdict
from turnwatch.core.merge import merge
from turnwatch.core.secrets import mask

FIRST = [at(0, ev.TurnStarted, turn="t1"), at(0, ev.Prompt, text="go")]


def next_turn(time, ended, started):
    return [at(time, ev.TurnEnded, turn=ended, outcome="cancelled"), at(time, ev.TurnStarted, turn=started)]


@pytest.mark.parametrize("linked", [False, True])
def test_a_turn_left_open_in_a_silent_stream_binds_no_order_to_a_later_one(linked):
    def seen(events):
        merged = session(events, 100, others=[fold(FIRST, "stream")])
        merged.sightings[1].linked = linked
        return merge(merged.key, merged.sightings, ALIVE, START + 100)

    second = [*FIRST, *next_turn(60, "t1", "t2")]
    before, after = seen(second), seen([*second, *next_turn(90, "t2", "t3")])
    assert mismatch(Order("cancel", before.key, turn="t1"), before) == "turn t1 is not running, another is"
    order = order_for("cancel", before)
    assert mismatch(order, before) is None
    assert verdict(order, before, after, START + 89) == ("confirmed", "the turn ended, and a new turn began")


def test_a_steer_that_holds_a_secret_is_confirmed_and_delivered():
    text = "use token=Ab1Cd2Ef3Gh4 instead"
    queued = [*FIRST, at(5, ev.Steer, text=mask(text), status="queued")]  # as history keeps it
    before = session(FIRST, 5)
    order = order_for("steer", before, text)
    assert verdict(order, before, session(queued, 6), START + 5) == ("confirmed", "queued")
    assert [steer.status for steer in session([*queued, at(7, ev.Steer, text=text)], 8).steers] == [
        "delivered"
    ]
