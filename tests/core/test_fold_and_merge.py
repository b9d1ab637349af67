import msgspec

from tests.support.folding import START, at, errors, fold, session
from turnwatch.core import events as ev
from turnwatch.core.actions import mismatch, order_for, verdict
from turnwatch.core.session import Status
from turnwatch.core.time_spent import time_spent
from turnwatch.core.timeline import Placed, pair

BEGIN = [at(0, ev.TurnStarted, turn="t1"), at(0, ev.Prompt, text="go")]
CALL = at(1, ev.CallStarted, call="a", tool="shell", summary="make")
OVERFLOW = {"code": "llm.context_overflow"}


def test_a_cancel_is_no_error_and_counts_its_calls_as_cancelled_only():
    events = [
        *BEGIN,
        CALL,
        at(2, ev.TurnEnded, outcome="cancelled"),
        at(3, ev.CallEnded, call="a", outcome="failed"),
    ]
    counts = fold(events).view.counts
    assert (counts.tool_calls, counts.tool_cancels, counts.tool_failures, errors(events)) == (1, 1, 0, [])


def test_a_denied_call_is_a_failure():
    events = [*BEGIN, CALL, at(2, ev.CallEnded, call="a", outcome="denied")]
    assert [(error.code, error.tool) for error in errors(events)] == [("tool.denied", "shell")]
    assert fold(events).view.counts.tool_failures == 1


def test_a_call_that_outlives_its_turn_is_counted_once_when_it_fails():
    events = [
        *BEGIN,
        CALL,
        at(2, ev.TurnEnded),
        at(3, ev.Prompt),
        at(4, ev.CallEnded, call="a", outcome="failed"),
    ]
    counts = fold(events).view.counts
    assert (counts.tool_calls, counts.tool_failures) == (1, 1)


def test_an_overflow_straight_after_a_compaction_is_the_compactions():
    story = [*BEGIN, at(1, ev.Failure, **OVERFLOW), at(2, ev.CompactionStarted), at(3, ev.CompactionEnded)]
    again = at(9, ev.Failure, **OVERFLOW)
    assert fold(story).view.compactions[0].trigger == "overflow"
    assert errors([*story, again])[-1].code == "compaction.overflow"
    assert errors([*story, at(4, ev.Reply, text="fine"), again])[-1].code == "llm.context_overflow"


def test_a_failed_compaction_is_one_error_coded_by_its_cause():
    start, end = at(1, ev.CompactionStarted), at(3, ev.CompactionEnded, outcome="failed")
    assert [error.code for error in errors([start, end])] == ["compaction.failed"]
    assert [error.code for error in errors([start, at(2, ev.Failure, code="LlmAuth"), end])] == ["llm.auth"]


def test_an_unknown_code_keeps_its_spelling():
    (error,) = errors([at(1, ev.Failure, code="billing.late")])
    assert (error.code, error.native_code) == ("unknown", "billing.late")


def test_a_view_stays_small_whatever_it_is_given():
    big = "x" * 100_000
    events = [*BEGIN]
    for n in range(3000):
        events += [
            at(n, ev.CallStarted, call=f"c{n}", tool="shell", arguments=big),
            at(n, ev.Steer, text=f"{n}{big}", status="queued"),
            at(n, ev.RequestOpened, request=f"r{n}", text=big),
            at(n, ev.CompactionEnded),
        ]
    assert len(msgspec.json.encode(fold(events).view)) < 500_000


def test_a_window_far_smaller_than_its_content_is_unknown():
    used = session([at(1, ev.Usage, context_tokens=650_000, context_limit=200_000)], now=2)
    assert (used.context_tokens, used.context_limit) == (650_000, None)


def test_two_sources_count_nothing_twice_and_each_adds_what_it_alone_sees():
    shared = [*BEGIN, CALL, at(2, ev.CallEnded, call="a", outcome="failed"), at(5, ev.CompactionEnded)]
    retry = at(6, ev.Failure, code="llm.rate_limit", attempt=1, extra=True)
    live = fold([*shared[:-1], at(3, ev.CompactionStarted, trigger="threshold"), shared[-1], retry], "stream")
    merged = session(shared, now=7, others=[live], blind=("retries",))
    counts = merged.counts
    assert (counts.prompts, counts.tool_calls, counts.compactions_ok, counts.errors) == (1, 1, 1, 2)
    assert [(c.started - START, c.trigger) for c in merged.compactions] == [(3, "threshold")]
    assert (merged.state, merged.blind) == ("retrying", ())


def test_a_request_that_a_stream_saw_is_over_once_the_record_shows_its_call_done():
    live = fold([*BEGIN, CALL, at(2, ev.RequestOpened, request="r", call="a")], "stream")
    assert session([*BEGIN, CALL], now=3, others=[live]).state == "waiting"
    assert session([*BEGIN, CALL, at(9, ev.CallEnded, call="a")], now=10, others=[live]).state == "working"


def test_the_runtimes_status_ends_a_turn_that_left_no_record_unless_it_is_stale():
    assert session([*BEGIN, CALL], now=9, status=Status(True, "idle", START + 5)).state == "idle"
    assert session([*BEGIN, CALL], now=9, status=Status(True, "idle", START - 5)).state == "working"


def test_an_order_is_bound_to_what_was_seen():
    first = session([*BEGIN, at(1, ev.RequestOpened, request="r1")], now=2)
    second_request = [at(2, ev.RequestClosed, request="r1"), at(3, ev.RequestOpened, request="r2")]
    second_turn = session([*BEGIN, at(2, ev.TurnEnded), at(3, ev.TurnStarted, turn="t2")], now=4)
    assert mismatch(order_for("approve", first), first) is None
    assert "r1" in mismatch(order_for("approve", first), session([*BEGIN, *second_request], now=4))
    assert "t1" in mismatch(order_for("cancel", first), second_turn)
    assert mismatch(order_for("compact", session([*BEGIN, at(2, ev.TurnEnded)], now=2)), second_turn)


def test_only_a_new_compaction_confirms_and_a_failed_one_fails():
    earlier = [*BEGIN, at(9.5, ev.CompactionEnded), at(9.6, ev.TurnEnded)]
    before = session(earlier, now=10)

    def after(*events):
        return verdict(order_for("compact", before), before, session([*earlier, *events], now=20), START + 10)

    assert after() is None
    assert after(at(11, ev.CompactionStarted)) is None
    assert after(at(12, ev.CompactionEnded, tokens_before=9000, tokens_after=900))[0] == "confirmed"
    assert after(at(12, ev.Failure, code="llm.auth"), at(12, ev.CompactionEnded, outcome="failed")) == (
        "failed",
        "the compaction failed: llm.auth",
    )


def test_an_approval_is_not_confirmed_by_a_cancel_or_by_the_opposite_answer():
    asked = [*BEGIN, CALL, at(2, ev.RequestOpened, request="r", call="a")]
    before = session(asked, now=3)

    def after(*events):
        return verdict(order_for("approve", before), before, session([*asked, *events], now=5), START + 3)

    assert after() is None
    assert after(at(4, ev.RequestClosed, request="r", answer="approved"))[0] == "confirmed"
    assert after(at(4, ev.RequestClosed, request="r", answer="denied"))[0] == "failed"
    assert after(at(4, ev.TurnEnded, outcome="cancelled"))[0] == "failed"


def test_a_wait_that_only_changes_its_name_confirms_no_approval():
    def waiting(name):
        return session(
            [*BEGIN, CALL], now=3, status=Status(True, "waiting", START, ev.RequestOpened(request=name))
        )

    assert verdict(order_for("approve", waiting("a")), waiting("a"), waiting("b"), START + 3) is None


def test_time_is_split_with_nothing_counted_twice():
    events = [
        at(10, ev.CallStarted, call="a"),
        at(10, ev.CallStarted, call="b"),
        at(12, ev.RequestOpened, request="r"),
        at(42, ev.RequestClosed, request="r"),
        at(50, ev.CallEnded, call="a"),
        at(60, ev.CallEnded, call="b"),
        at(70, ev.Failure, attempt=1, retry_at=START + 75),
    ]
    spent = time_spent(pair(Placed(event, 1, 0, "", 0) for event in events), START, START + 100)
    assert spent == {
        "waiting for a person": 30,
        "compacting": 0,
        "tools": 20,
        "waiting to retry": 5,
        "model": 45,
    }


def test_a_call_that_outlives_its_turn_is_not_shown_as_running_for_ever():
    items = pair(Placed(event, 1, 0, "", 0) for event in [CALL, at(2, ev.TurnEnded)])
    assert [item.status for item in items] == ["outlived", "completed"]
