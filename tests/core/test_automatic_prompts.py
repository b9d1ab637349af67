from turnwatch.core import events as ev
from turnwatch.core.fold import Fold
from turnwatch.core.view import SessionKey, View


def test_an_automatic_prompt_opens_a_turn_and_settles_its_steer_but_is_not_counted():
    view = View(SessionKey("", "native", "s"), "record")
    fold = Fold(view)
    fold.apply(ev.Steer("s", 1, "Stop", "queued"))
    fold.apply(ev.Prompt("s", 2, "Stop", automatic=True))
    assert (view.open_turn.prompt, view.steers[0].status) == ("Stop", "delivered")
    assert (view.counts.prompts, view.counts.steers) == (0, 0)
