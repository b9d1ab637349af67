"""A scripted model server on loopback."""

import contextlib
import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.interop.harness import apis
from tests.interop.harness.script import Fail, Raw, Request

_OUT_OF_STEPS = Fail(400, "The fake model's script has no step for this request.")


class FakeModel:
    """Answers each request by the newest rule that fits it, or else with the script's next step."""

    def __init__(self):
        self.requests = []
        self.unscripted = []  # Requests that came when no step was left. They got a 400.
        self._steps = deque()
        self._rules = []
        self._gates = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        for gate in self._gates:
            gate.release()
        self._server.server_close()

    def script(self, *steps):
        """Add steps, each of which answers one request. A step may be a function of it."""
        self._steps.extend(steps)

    def rule(self, fits, step):
        """Answer every request that `fits` outside the script. `step` may be a function of it."""
        self._rules.insert(0, (fits, step))

    def clear(self):
        """Drop the steps that were not used."""
        self._steps.clear()

    @property
    def steps_left(self):
        return len(self._steps)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            step = self._choose(request)
        if step.gate:
            self._gates.append(step.gate)
            step.gate.reached.set()
            step.gate.released.wait()
        return step

    def _choose(self, request):
        for fits, step in self._rules:
            if fits(request):
                return step(request) if callable(step) else step
        if self._steps:
            step = self._steps.popleft()
            return step(request) if callable(step) else step
        self.unscripted.append(request)
        return _OUT_OF_STEPS


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # An agent hangs up on a request when its turn is cancelled.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self._fail(Fail(404, f"The fake model has no {self.path}."))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        api = apis.for_path(urlsplit(self.path).path)
        if api is None:
            self.do_GET()
            return
        request = Request(api.name, json.loads(body))
        step = self.server.model.answer(request)
        model = request.body.get("model")
        if isinstance(step, Fail):
            self._fail(step)
        elif isinstance(step, Raw):
            self._stream(step.events)
        elif request.body.get("stream") or ":streamGenerateContent" in self.path:
            self._stream(api.stream(step, model))
        else:
            self._send(200, "application/json", json.dumps(api.whole(step, model)))

    def log_message(self, *_):
        pass

    def _fail(self, step):
        self._send(step.status, "application/json", json.dumps(apis.error_body(step)), step.headers)

    def _stream(self, events):
        self._send(200, "text/event-stream", "".join(map(_server_sent_event, events)))

    def _send(self, status, content_type, text, headers=None):
        data = text.encode()
        self.send_response(status)
        usual = {"content-type": content_type, "content-length": len(data), "connection": "close"}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def _server_sent_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
