from tests.support.folding import START, at, session
from turnwatch.core import events as ev
from turnwatch.core.alerts import Alerter
from turnwatch.core.session import Status

CALLING = [at(0, ev.Prompt, text="go"), at(1, ev.CallStarted, call="a", tool="shell", summary="make")]
FAILED = [*CALLING, at(5, ev.Failure, code="llm.auth", fatal=True), at(5, ev.TurnEnded, outcome="failed")]


def told(alerter, *sessions):
    return [[(alert.kind, alert.reason) for alert in alerter.step([one])] for one in sessions]


def test_a_finding_notifies_once_even_if_its_cause_began_before_the_monitor():
    steps = [session(CALLING, now) for now in (100, 302, 400, 4000)]
    assert told(Alerter(START + 100), *steps) == [[], [("finding", "hung_tool")], [], []]


def test_what_was_so_before_the_monitor_started_never_notifies():
    waiting = session([*CALLING, at(2, ev.RequestOpened, request="r")], 1000)
    for old in (session(CALLING, 1000), session(FAILED, 1000), waiting):
        assert told(Alerter(START + 999), old, old) == [[], []]


def test_a_session_that_was_still_being_indexed_is_old_too():
    loading = session(CALLING, 1000, Status(unreachable=True))
    assert told(Alerter(START + 999), loading, session(CALLING, 1001)) == [[], []]


def test_a_fatal_error_notifies_though_the_next_turn_has_begun():
    again = session([*FAILED, at(5, ev.Prompt, text="again")], 6)
    assert told(Alerter(START), session(CALLING, 2), again, again) == [[], [("fatal", "llm.auth")], []]


def test_each_wait_notifies_once():
    first = [*CALLING, at(2, ev.RequestOpened, request="r1")]
    second = [*first, at(3, ev.RequestClosed, request="r1"), at(4, ev.RequestOpened, request="r2")]
    steps = [session(first, 2), session(first, 3), session(second, 5)]
    assert told(Alerter(START), *steps) == [[("waiting", "r1")], [], [("waiting", "r2")]]


def test_an_old_fatal_error_does_not_notify_again_after_many_turns():
    events, steps = list(FAILED), [session(FAILED, 6)]
    for time in range(10, 100):
        events += [at(time, ev.Prompt, text="more"), at(time, ev.TurnEnded)]
        steps.append(session(events, time))
    assert told(Alerter(START), *steps) == [[("fatal", "llm.auth")], *[[("finished", "")]] * 90]


def test_a_wait_does_not_notify_again_when_another_call_ends():
    waiting = [*CALLING, at(1, ev.CallStarted, call="b"), at(2, ev.RequestOpened, request="r", call="b")]
    steps = [session(waiting, 2), session([*waiting, at(3, ev.CallEnded, call="a")], 3)]
    assert told(Alerter(START), *steps) == [[("waiting", "r")], []]


def test_each_finished_turn_notifies_though_nobody_typed_its_prompt():
    turns = [at(n, kind, turn=f"t{n}") for n in (1, 2) for kind in (ev.TurnStarted, ev.TurnEnded)]
    assert told(Alerter(START), session(turns[:2], 1), session(turns, 2)) == [[("finished", "")]] * 2


def test_a_session_is_remembered_while_it_is_listed_and_no_longer():
    failed, alerter = session(FAILED, 6), Alerter(START)
    steps = [[failed], [failed], [session(FAILED, 7)], [], [failed]]
    assert [len(alerter.step(listed)) for listed in steps] == [1, 0, 0, 0, 1]
