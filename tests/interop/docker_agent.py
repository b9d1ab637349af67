"""Starts the real Docker Agent against the fake model."""

import http.client
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.interop.harness import Call, Reply
from tests.support.commands import TURNWATCH

needs_docker_agent = pytest.mark.skipif(
    not shutil.which("docker-agent"),
    reason="there is no docker-agent on PATH, so Docker Agent was not tested",
)

CONFIG = """\
providers:
  local: {{api_type: openai_chatcompletions, base_url: "{url}/v1", token_key: LOCAL_KEY}}
models:
  fake: {{provider: local, model: fake-1, provider_opts: {{context_size: 100000}}}}
agents:
  root:
    model: fake
    description: test
    instruction: Be brief.
    toolsets: [{{type: shell}}, {{type: filesystem}}, {{type: user_prompt}}]
    sub_agents: [reviewer]
  reviewer: {{model: fake, description: reviews, instruction: Review., toolsets: [{{type: shell}}]}}
"""
QUIET = {
    "LOCAL_KEY": "dummy",
    "SHELL": "/bin/sh",
    "TELEMETRY_ENABLED": "false",
    "DOCKER_AGENT_AUTO_INSTALL": "false",
    "DOCKER_AGENT_HIDE_TELEMETRY_BANNER": "1",
    "DOCKER_AGENT_NO_TOUR": "1",
    "DOCKER_AGENT_NO_SETUP": "1",
}


def shell(command):
    return Reply(calls=[Call("shell", {"cmd": command, "timeout": 600})])


def ask(message, **arguments):
    return Reply(calls=[Call("user_prompt", {"message": message, **arguments})])


def is_summary(request):
    return not request.has_tools and not _is_title(request)


def _is_title(request):
    return not request.has_tools and "title" in json.dumps(request.messages[0])


def prepare(model, agent_env, project):
    """Returns the agent's environment."""
    Path(project, "agent.yaml").write_text(CONFIG.format(url=model.url))
    model.rule(_is_title, Reply("Billing"))
    model.rule(is_summary, Reply("A summary."))
    return agent_env | QUIET


class Api:
    """A client of a server, or of the proxy."""

    def __init__(self, address, token=None):
        self.address = address.removeprefix("http://").removeprefix("unix://")
        self.headers = {"Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def open(self, method, path, body=None):
        link = http.client.HTTPConnection(
            "localhost" if self.address[0] == "/" else self.address, timeout=120
        )
        if self.address[0] == "/":
            link.sock = socket.socket(socket.AF_UNIX)
            link.sock.connect(self.address)
        link.request(method, f"/api{path}", None if body is None else json.dumps(body), self.headers)
        response = link.getresponse()
        response.link = link
        return response

    def json(self, method, path, body=None):
        response = self.open(method, path, body)
        assert response.status < 300, response.read()
        return json.load(response)

    def new_session(self, **options):
        return self.json("POST", "/sessions", {"title": "Billing", **options})["id"]

    def turn(self, session, prompt):
        messages = [{"role": "user", "content": prompt}]
        response = self.open("POST", f"/sessions/{session}/agent/agent", {"messages": messages})
        assert response.status == 200, response.read()
        return response


def events_of(response):
    return [json.loads(line[6:]) for line in response.read().split(b"\n") if line]


class Tui:
    """`run --listen` in a tmux pane."""

    def __init__(self, tmux, env, project, *flags, listen="127.0.0.1:0", prefix=()):
        self.pane = tmux.start(
            [*prefix, "docker-agent", "run", "--listen", listen, *flags, "agent.yaml"], env=env, cwd=project
        )
        self.pane.wait_for("Type your message here")
        run = json.loads(Path(env["HOME"], ".cagent", "runs", f"{self.pane.pid}.json").read_text())
        self.id, self.address, self.api = run["session_id"], run["addr"], Api(run["addr"])
        self.session = {"id": self.id}

    def say(self, text):
        self.pane.wait_until_gone("Esc to interrupt")
        self.api.json("POST", f"/sessions/{self.id}/followup", {"messages": [{"content": text}]})


def start_listener(command, env, project):
    """Returns the process, and the address that it says it listens on."""
    process = subprocess.Popen(command, env=env, cwd=project, stdout=subprocess.PIPE, text=True)
    return process, re.match(r"Listening on ([^,\s]+)", process.stdout.readline())[1]


def serve_api(env, project, *flags):
    command = ["docker-agent", "serve", "api", "--listen", "127.0.0.1:0", *flags, "agent.yaml"]
    return start_listener(command, env, project)[1]


def start_proxy(env, project, upstream):
    return start_listener([*TURNWATCH, "proxy", upstream, "--listen", "127.0.0.1:0"], env, project)
