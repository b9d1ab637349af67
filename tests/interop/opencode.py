"""Runs the real OpenCode against the fake model."""

import base64
import json
import re
import socket
from pathlib import Path

from tests.interop.harness import Reply
from turnwatch.channels.http import Endpoint

_DISABLED = (
    "AUTOUPDATE",
    "MODELS_FETCH",
    "DEFAULT_PLUGINS",
    "LSP_DOWNLOAD",
    "CLAUDE_CODE",
    "EXTERNAL_SKILLS",
)


def is_title(request):
    return request.mentions("title generator")


def is_summary(request):
    return not request.has_tools and not is_title(request)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class OpenCode:
    def __init__(self, model, tmux, env, project):
        self.tmux, self.project = tmux, project
        self.env = env | {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED}
        self.env |= {"OPENCODE_PURE": "1", "npm_config_offline": "true"}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{model.url}/v1", "apiKey": "dummy"},
            "models": {"fake-model": {"tool_call": True, "limit": {"context": 100_000, "output": 4000}}},
        }
        config = {
            "model": "fake/fake-model",
            "small_model": "fake/fake-model",
            "provider": {"fake": provider},
        }
        config |= {"enabled_providers": ["fake"], "share": "disabled", "lsp": False, "formatter": False}
        config |= {"snapshot": False, "permission": {"bash": {"*": "allow", "touch *": "ask"}}}
        folder = Path(env["HOME"], ".config/opencode")
        folder.mkdir(parents=True)
        (folder / "opencode.json").write_text(json.dumps(config))
        model.rule(is_title, Reply("A title"))
        model.rule(is_summary, Reply("A summary."))

    def start(self, *arguments, **variables):
        return self.tmux.start(["opencode", *map(str, arguments)], env=self.env | variables, cwd=self.project)

    def serve(self, password=""):
        pane = self.start("serve", "--port", free_port(), OPENCODE_SERVER_PASSWORD=password)
        address = re.compile(r"http://[\d.]+:\d+")
        return Served(pane, address.search(pane.wait_for(address))[0], password)


class Served:
    def __init__(self, pane, url, password):
        self.pane, self.url = pane, url
        token = base64.b64encode(f"opencode:{password}".encode()).decode()
        self.endpoint = Endpoint(url, headers={"Authorization": f"Basic {token}"})

    def call(self, method, path, body=None):
        return json.loads(self.endpoint.request(method, path, body, timeout=120) or "null")

    def prompt(self, text, session=None, **settings):
        session = session or self.call("POST", "/session", {})
        body = {"parts": [{"type": "text", "text": text}], **settings}
        self.call("POST", f"/session/{session['id']}/prompt_async", body)
        return session
