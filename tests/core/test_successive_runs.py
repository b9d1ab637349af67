"""With no record, the counts of a session's runs add up, and no work is counted twice."""

import pytest

from tests.support.folding import at, fold, session
from turnwatch.core import events as ev


def run(pid, *turns, exits=None):
    """Each turn is given by its start, and takes a second. With no pid it is a saved log."""
    events = [at(turns[0], ev.SessionInfo, agent=ev.Agent(pid) if pid else None)]
    for start in turns:
        events += [at(start, ev.Prompt, text="go"), at(start + 1, ev.TurnEnded)]
    return [*events, at(exits, ev.SessionEnded)] if exits else events


@pytest.mark.parametrize(
    ("runs", "prompts"),
    [
        pytest.param([run(1, 0), run(2, 10), run(3, 20, 30)], 4, id="one after another"),
        pytest.param([run(1, 0, exits=99), run(2, 10, 20)], 3, id="the first process exits last"),
        pytest.param([run(1, 0, 5), run(1, 0, 5), run(2, 10)], 3, id="a copy"),
        pytest.param([run(1, 0, 5), run(1, 0), run(2, 10)], 3, id="a copy made in mid-run"),
        pytest.param([run(1, 0), run(2, 0.01)], 1, id="a wrapper in a wrapper"),
        pytest.param([run(1, 0), run(2, 0.01), run(3, 10)], 2, id="the same, and then another run"),
        pytest.param([run(1, 0), run(1, 1.5)], 1, id="two streams of one process"),
        pytest.param([run(1, 0), run(2, 10), run(None, 50, 60)], 2, id="a saved log of both"),
    ],
)
def test_prompts(runs, prompts):
    others = [fold(events, "stream") for events in runs[1:]]
    assert session(runs[0], 100, role="stream", others=others).counts.prompts == prompts


def test_a_record_alone_gives_the_counts():
    others = [fold(run(1, 0), "stream"), fold(run(2, 10), "stream")]
    assert session(run(None, 0, 10), 100, others=others).counts.prompts == 2
