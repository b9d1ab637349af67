"""Wherever a link breaks, going on from the last cursor tells each event once."""

import json

from tests.support.hosts import failing_calls
from tests.support.native import append, header, line, spool
from turnwatch.monitor.engine import Monitor
from turnwatch.relay import outbox
from turnwatch.runtimes.remote.decode import RelayedDecoder, labelled


def kept(packets):
    events = [json.loads(line) for packet in packets for line in packet.lines.splitlines()]
    return [event for event in events if event["type"] not in ("session", "vitals", "standing", "rebuilt")]


def test_every_cursor_resumes_exactly(far, monkeypatch):
    monkeypatch.setenv("HOME", str(far.home))
    monkeypatch.setattr(outbox, "PACKET_BYTES", 1)
    monkeypatch.setattr(outbox, "PAGE", 2)
    for session in "abc":
        far.write(session, {"type": "prompt", "text": "Use sk-" + "z1" * 12}, *failing_calls(range(12)))
    far.write("a", {"type": "call_started", "call": "x" * 2_000_000})
    with Monitor() as monitor:
        monitor.catch_up()
        packets = list(outbox.Outbox(monitor, "nonsense", "").packets())
        assert len(kept(packets)) == 3 * 37 + 1
        assert max(len(packet.lines) for packet in packets) < 100_000
        assert not any(b"z1z1" in packet.lines for packet in packets)
        for sent, packet in enumerate(packets, 1):
            assert kept(outbox.Outbox(monitor, packet.cursor, "").packets()) == kept(packets[sent:])


def test_a_host_speaks_only_for_itself():
    lines = [
        b'{"type":"session","session":"h","host":"other","agent":{"pid":1,"socket":"/tmp/s"}}',
        b'{"type":"prompt","session":"unnamed"},"host":""',
        b'{"type":"of_a_later_release"}',
    ]
    decoder = RelayedDecoder()
    named, unnamed, prompt = [event for line in labelled(lines, "box", 0) for event in decoder.decode(line)]
    assert (named.host, named.agent.pid, named.agent.socket) == ("box", None, "")
    assert (unnamed.host, unnamed.session) == ("box", prompt.session)


def test_progress_is_never_from_a_snapshot_that_history_has_overtaken(far, monkeypatch):
    monkeypatch.setenv("HOME", str(far.home))
    far.write("a", {"type": "prompt", "text": "go"})
    with Monitor() as behind, Monitor() as ahead:
        behind.catch_up()
        far.write("a", {"type": "call_started", "call": "late"})
        ahead.catch_up()
        (packet,) = outbox.Outbox(behind, "", "").packets()
    (progress,) = [event for event in map(json.loads, packet.lines.splitlines()) if event["type"] == "vitals"]
    assert list(progress["calls"]) == ["late"]


def test_a_session_that_leaves_is_named_as_it_last_was():
    path = spool("a", header("a"), line("prompt", text="go"))
    with Monitor() as monitor:
        monitor.catch_up()
        box = outbox.Outbox(monitor, "", "")
        list(box.packets())
        append(path, line("session", blind=["retries"]))
        monitor.catch_up()
        list(box.packets())
        monitor._snapshots.publish(monitor.snapshot._replace(sessions=[]))
        *_, named, gone = (json.loads(line) for packet in box.packets() for line in packet.lines.splitlines())
    assert (named["blind"], gone["type"]) == (["retries"], "standing")
