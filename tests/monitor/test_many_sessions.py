"""What is spared for sessions that have not changed never hides a change."""

import gc
import math
import socket
import subprocess
import time

import pytest
import time_machine

from tests.support.native import alive, append, header, line, spool
from tests.support.waiting import wait_for
from turnwatch.channels.watch import PathWatcher
from turnwatch.monitor import loop, sessions, updater
from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.sources import manager


@pytest.fixture
def monitor(monkeypatch):
    monkeypatch.setattr(loop, "TICK", 0.02)
    monkeypatch.setattr(loop, "QUIET_TICK", 0.02)
    monkeypatch.setattr(updater, "CLOCK_JUMP", math.inf)
    with Monitor() as started:
        yield started


def wait_until(monitor, condition):
    wait_for(lambda: condition(monitor.snapshot.sessions), lambda: monitor.snapshot)


def in_a_turn(name, **agent):
    return spool(name, header(name, **agent), line("prompt", text="go", time=time.time()))


def test_sessions_that_take_turns_all_get_their_findings(monitor, monkeypatch):
    monkeypatch.setattr(sessions, "DIAGNOSED_EACH_TICK", 2)
    for number in range(9):
        in_a_turn(f"s{number}", **alive())
    monitor.start()
    wait_until(monitor, lambda found: [session.state for session in found] == ["working"] * 9)
    with time_machine.travel(time.time() + 600):
        wait_until(monitor, lambda found: [f.kind for s in found for f in s.findings] == ["silent_model"] * 9)


def test_silent_sessions_lose_their_controls_with_the_socket_and_end_with_the_process(monitor, home):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent, socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "agent.sock"))
        for name in "ab":
            in_a_turn(name, **alive(agent.pid), socket=server.getsockname(), actions=["cancel"])
        monitor.start()
        wait_until(monitor, lambda found: [s.can for s in found] == [("cancel", "terminate")] * 2)
        (home / "agent.sock").unlink()
        wait_until(monitor, lambda found: [s.can for s in found] == [("terminate",)] * 2)
    wait_until(monitor, lambda found: [(s.state, s.can) for s in found] == [("ended", ())] * 2)


def test_a_silent_parent_follows_its_sub_agent_between_ticks(monitor, monkeypatch):
    monkeypatch.setattr(sessions, "DIAGNOSED_EACH_TICK", 0)
    in_a_turn("parent", **alive())
    child = spool("child", header("child", **alive()), line("session", parent="parent"), line("prompt"))
    monitor.start()
    wait_until(monitor, lambda found: [s.state for s in found] == ["working"] * 2)
    append(child, line("request_opened", request="r", text="rm -r build"))
    wait_until(monitor, lambda found: [s.state for s in found] == ["waiting"] * 2)
    append(child, line("request_closed", request="r"))
    wait_until(monitor, lambda found: [s.state for s in found] == ["working"] * 2)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_one_secret_among_many_appends_is_masked_wherever_it_is_stored(monitor, padding):
    secret = "sk-" + "a1" * 12
    for number in range(10):
        in_a_turn(f"s{number}", **alive())
    spool(
        "request", header("request"), line("request_opened", request="r", text=f"{secret} {'x ' * padding}")
    )
    spool("header", header("header", warnings={"cancel": secret}), line("prompt", text="go"))
    monitor.catch_up()
    stored = "\n".join(monitor.history.db.iterdump())
    assert b"[masked]".hex().upper() in stored
    assert secret not in stored and secret.encode().hex().upper() not in stored
    assert secret not in repr(monitor.snapshot.sessions)


def test_an_agent_that_narrows_its_actions_is_asked_at_once(monitor, monkeypatch, home):
    monkeypatch.setattr(loop, "TICK", 3600)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "agent.sock"))
        path = in_a_turn("a", **alive(), socket=server.getsockname(), actions=["cancel"])
        monitor.start()
        wait_until(monitor, lambda found: [s.can for s in found] == [("cancel", "terminate")])
        append(path, line("session", agent={"actions": []}))
        wait_until(monitor, lambda found: [s.can for s in found] == [("terminate",)])


def test_files_that_take_turns_are_all_polled_if_the_watch_says_nothing(monitor, monkeypatch):
    monkeypatch.setattr(manager, "POLLED_EACH_TICK", 2)
    monkeypatch.setattr(loop, "ACTIVE", 0)
    monkeypatch.setattr(PathWatcher, "cover", lambda *arguments: False)
    paths = [in_a_turn(f"s{number}", **alive()) for number in range(9)]
    monitor.start()
    wait_until(monitor, lambda found: [session.state for session in found] == ["working"] * 9)
    for path in paths:
        append(path, line("reply", text="Nearly done"))
    wait_until(monitor, lambda found: [session.reply for session in found] == ["Nearly done"] * 9)


def test_a_page_of_old_sessions_is_freed_without_the_collector(monitor):
    def tables():
        return sum(type(found) is sessions.SessionTable for found in gc.get_objects())

    spool("old", header("old"), line("prompt", text="go", time=1000))
    monitor.catch_up()
    gc.disable()
    try:
        before = tables()
        assert [session.id for session in monitor.all_sessions()] == ["old"]
        assert tables() <= before
    finally:
        gc.enable()
