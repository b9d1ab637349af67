"""A monitor that only relays puts off merging a busy session, but never when its state or presence could change."""

import time

import pytest
import time_machine

from tests.support.native import alive, append, header, line, spool
from turnwatch.core.session import RECENT
from turnwatch.monitor.engine import Monitor
from turnwatch.runtimes.native import RUNTIME


@pytest.fixture
def path():
    return spool("s", header("s", **alive()), line("prompt", text="go", time=time.time()))


@pytest.fixture
def monitor(path):
    with Monitor() as opened:
        opened.catch_up()
        yield opened


def after(monitor, path, event):
    """The sessions after one paced update, between two ticks."""
    append(path, event)
    monitor._sources.wake([str(path)])
    monitor._updater.update(ask=False, pace=60)
    return monitor.snapshot.sessions


@pytest.mark.parametrize(
    ("event", "facts"),
    [
        (line("request_opened", request="r", text="rm -r build"), {"state": "waiting"}),
        (line("error", code="llm.provider", attempt=1), {"state": "retrying"}),
        (line("compaction_started"), {"state": "compacting"}),
        (line("turn_ended"), {"state": "idle"}),
        (line("session_ended"), {"alive": False}),
        (line("prompt", text="next"), {"turn": "2"}),
        (line("session", branch="fix"), {"branch": "fix"}),
    ],
)
def test_what_a_watcher_is_told_of_shows_at_once(monitor, path, event, facts):
    after(monitor, path, line("call_started", call="put off"))
    (session,) = after(monitor, path, event)
    assert {name: getattr(session, name) for name in facts} == facts
    assert session.counts.tool_calls == 1


def test_an_action_sees_what_was_put_off(monitor, path):
    (stale,) = after(monitor, path, line("call_started", call="put off"))
    session, _ = monitor.refresh(stale.key)
    assert (stale.calls, [call.id for call in session.calls]) == ([], ["put off"])


def test_a_runtime_that_is_asked_about_all_sessions_sees_what_was_put_off(monitor, path, monkeypatch):
    monkeypatch.setattr(RUNTIME, "probes_each_alone", False)
    after(monitor, path, line("call_started", call="put off"))
    sessions = after(monitor, path, header("other", **alive()))
    assert {s.id: len(s.calls) for s in sessions} == {"s": 1, "other": 0}


def test_a_session_that_was_put_off_is_not_dropped_for_its_age(monitor):
    path = spool("old", header("old"))
    after(monitor, path, line("prompt", text="go", time=time.time() - RECENT + 600))
    put_off = after(monitor, path, line("reply", text="still here", time=time.time()))
    assert [s.reply for s in put_off if s.id == "old"] == [""]
    with time_machine.travel(time.time() + 1200):
        monitor._updater.update(ask=True, pace=60)
    assert [s.reply for s in monitor.snapshot.sessions if s.id == "old"] == ["still here"]
