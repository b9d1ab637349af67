"""What the encoder spares itself from one state of a view to the next changes no result."""

import copy

import msgspec
import pytest

from turnwatch.core import events as ev
from turnwatch.core.fold import Fold
from turnwatch.core.view import SessionKey, View
from turnwatch.history.changes import Bookmark, mask_changes, prepare

SECRET = "sk-" + "a1" * 12


@pytest.fixture
def fold():
    return Fold(View(SessionKey("", "native", "s"), "record"))


def calls(names, time):
    for name in names:
        yield ev.CallStarted("s", time, name, "shell", arguments="make")
        yield ev.CallEnded("s", time + 1, name, output="done")


def test_each_state_and_its_copy_equal_the_view_as_it_was_then(fold):
    far_ahead = 1e9
    events = [
        ev.Prompt("s", 10, "go"),
        *calls(map(str, range(30)), 11),
        ev.CallStarted("s", 13, "cut"),
        ev.TurnEnded("s", 14, "cancelled"),
        ev.CallEnded("s", 15, "cut"),  # moves an end that is remembered already
        ev.Prompt("s", 16, "again"),
        *calls(["misdated"], far_ahead),
        ev.Reply("s", 17, "takes the leap back"),
        ev.Rebuilt("s", 18),
    ]
    states = []
    for event in events:
        fold.apply(event)
        states.append((fold.encoder.encode(fold.view), copy.deepcopy(fold.view)))
    for encoded, view in states:
        assert msgspec.json.decode(encoded.state, type=View) == encoded.copy == view
    assert [view.call_ends[-1].ended for _, view in states[-3:-1]] == [far_ahead + 1, 17]


def test_a_secret_in_a_past_call_id_is_masked_in_its_events_and_in_every_later_state(fold):
    for events in (calls([SECRET], 1), [ev.Reply("s", 4, "one")], [ev.Reply("s", 5, "two")]):
        for event in events:
            fold.apply(event)
        change = prepare(0, Bookmark("s"), {"s": fold}, {})
        fold.forget_rows()
        mask_changes([change])
        (rows,) = change.views
        assert msgspec.json.decode(rows.state, type=View).finished_calls == ["[masked]"]
        assert SECRET not in f"{rows.state} {rows.runs} {rows.view}"


def test_a_call_id_of_the_wrong_type_is_not_stored(fold):
    fold.apply(ev.CallEnded("s", 1, 7))
    with pytest.raises(msgspec.ValidationError):
        fold.encoder.encode(fold.view)
