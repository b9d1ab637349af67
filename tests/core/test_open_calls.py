from turnwatch.core import events as ev
from turnwatch.core.fold import Fold
from turnwatch.core.merge import merge
from turnwatch.core.session import Sighting, Status
from turnwatch.core.view import SessionKey, View

KEY = SessionKey("", "native", "s")


def merged(record, stream=()):
    sightings = []
    for role, events in (("record", record), ("stream", stream)):
        fold = Fold(View(KEY, role))
        for event in (ev.Prompt("s", 1, "Go"), *events):
            fold.apply(event)
        sightings.append(Sighting(len(sightings), role, fold.view))
    return merge(KEY, sightings, Status(alive=True), 10)


def call(name, command):
    return ev.CallStarted("s", 2, name, "shell", command)


def test_a_background_call_is_not_waited_for_and_its_failure_still_counts():
    serving = [call("a", "serve"), ev.CallStarted("s", 3, "a", background=True)]
    assert merged(serving, [call("a", "serve")]).calls == []
    counts = merged([*serving, ev.CallEnded("s", 4, "a", "failed")]).counts
    assert (counts.tool_calls, counts.tool_failures) == (1, 1)


def test_a_call_that_two_sources_number_differently_is_one_call():
    session = merged([call("a", "make")], [call("1", "make"), ev.Progress("s", 5, "1"), call("2", "ls")])
    assert [(c.id, c.last_output) for c in session.calls] == [("a", 5), ("2", 2)]


def test_equal_parallel_calls_stay_two():
    both = [call("a", "make"), call("b", "make")]
    assert [c.id for c in merged(both, both).calls] == ["a", "b"]
