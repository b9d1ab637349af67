"""A runtime whose one stream is served over real HTTP, by a server that misbehaves."""

import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.native import failed_turn, header, line
from tests.support.waiting import wait_for
from turnwatch.channels import feed, spool
from turnwatch.channels.http import Endpoint
from turnwatch.core.query import Query
from turnwatch.history.errors import ErrorSearch
from turnwatch.history.timeline import turns
from turnwatch.monitor.engine import Monitor
from turnwatch.paths import state_folder
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Runtime, Stream
from turnwatch.runtimes.native.decode import PROTOCOL

DROP = object()


class Server(Runtime):
    name = "served"

    def __init__(self):
        self.script, self.status, self.silence, self.cursors = queue.Queue(), 200, None, []
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), self.handler())
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            log_message = lambda *_: None  # noqa: E731

            def do_GET(self):
                script = server.script = queue.Queue()
                server.cursors.append(self.path.partition("=")[2])
                self.send_response(server.status)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                while server.status == 200 and (data := script.get()) is not DROP:
                    self.wfile.write(data)

        return Handler

    def send(self, lines, event_id=""):
        frames = (b"id: %b\ndata: %b\n\n" % (event_id.encode(), one) for one in lines.splitlines())
        self.script.put(b"".join(frames))

    def connect(self, sink):
        endpoint = Endpoint(f"http://127.0.0.1:{self.http.server_port}")
        with endpoint.events(f"/?since={sink.cursor}", self.silence) as events:
            sink.caught_up()
            for event in events:
                sink.write(event.data, event.id)

    def discover(self):
        return [Stream("served", PROTOCOL, self.connect)]


@pytest.fixture
def server(monkeypatch):
    served = Server()
    real = registry.runtimes()
    monkeypatch.setattr(registry, "runtimes", lambda: (*real, served))
    monkeypatch.setattr(feed, "LONGEST_PAUSE", 0.3)
    yield served
    served.http.shutdown()
    served.http.server_close()


@pytest.fixture
def monitor(server):
    with Monitor() as started:
        started.catch_up()
        started.start()
        server.send(header() + line("prompt", text="go"), "1")
        shows(started, "working")
        yield started


def shows(monitor, state, problem=""):
    def matches():
        _, sessions, _, problems, *_ = monitor.snapshot
        causes = " ".join(found.cause for found in problems)
        return [s.state for s in sessions] == [state] and (problem in causes if problem else not causes)

    wait_for(matches, lambda: monitor.snapshot)
    return monitor.snapshot.sessions[0]


def test_a_stream_that_drops_and_answers_401_is_unknown_and_then_resumes(server, monitor):
    server.status = 401
    server.script.put(DROP)
    assert shows(monitor, "unknown", "HTTP 401").findings == []
    server.status = 200
    shows(monitor, "working")
    server.send(line("turn_ended"), "2")
    assert shows(monitor, "idle").counts.prompts == 1
    assert set(server.cursors[1:]) == {"1"}


def test_a_stream_that_stalls_is_connected_again(server, monitor):
    server.silence = 0.05
    server.script.put(DROP)
    wait_for(lambda: len(server.cursors) >= 3)
    wait_for(lambda: any("no answer" in problem.cause for problem in monitor.snapshot.problems))
    server.silence = None
    connections = len(server.cursors)
    wait_for(lambda: len(server.cursors) > connections or not monitor.snapshot.problems)
    assert shows(monitor, "working").counts.prompts == 1


def test_garbage_is_counted_and_the_rest_is_read(server, monitor):
    server.script.put(b'\xff\xfe no field\n\ndata: <html>\n\ndata: {"cut\n\n')
    server.send(line("turn_ended"))
    assert shows(monitor, "idle").counts.skipped_lines == 2


def test_two_monitors_share_one_connection_and_the_second_takes_over(server, monitor):
    with Monitor() as second:
        second.start()
        server.send(failed_turn(1), "2")
        shows(second, "failed")
        assert len(server.cursors) == 1
        monitor.close()
        wait_for(lambda: server.cursors == ["", "2"])
        server.send(failed_turn(2), "3")
        wait_for(lambda: [session.counts.errors for session in second.snapshot.sessions] == [2])


def test_a_flood_is_held_back_so_the_spool_stays_capped_and_nothing_is_dropped(server, monitor, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 20_000)

    def spooled():
        return len(list(state_folder().glob("streams/*/*.log")))

    with monitor.paused():  # a reader that cannot keep up at all
        server.send(b"".join(failed_turn(number) for number in range(1000)))
        wait_for(lambda: spooled() == spool.SEGMENTS_KEPT)
    wait_for(lambda: monitor.snapshot.sessions[0].counts.errors == 1000)
    assert len(list(ErrorSearch(monitor.history, None, Query()).oldest_first())) == 1000
    assert {turn.outcome for turn in turns(monitor.history, monitor.snapshot.sessions[0], 2)} == {"failed"}
    assert spooled() <= spool.SEGMENTS_KEPT
