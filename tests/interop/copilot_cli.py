"""Runs the real GitHub Copilot CLI against the fake model."""

import json
import tempfile
from pathlib import Path

from tests.interop.harness import Call, Reply

MODEL = "claude-sonnet-4.5"


def is_summary(request):
    return request.ends_with("<overview>") or request.ends_with("summary of the conversation")


def bash(command, **options):
    return Reply(
        calls=[Call("bash", {"command": command, "description": "Run it", "initial_wait": 600, **options})]
    )


def environment(model, env, project):
    """`env`, with what Copilot needs to run in `project` with no GitHub account."""
    home = Path(env.get("COPILOT_HOME") or Path(env["HOME"], ".copilot"))
    home.mkdir(parents=True, exist_ok=True)
    (home / "config.json").write_text(json.dumps({"trustedFolders": [str(project)]}))
    model.rule(is_summary, Reply("<overview>A summary.</overview>"))
    return env | {
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1",
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": MODEL,
        # It unpacks 235 MB there, so all tests of a run share the folder. The sandbox has its own /tmp.
        "XDG_CACHE_HOME": str(Path(tempfile.gettempdir(), "copilot-cache")),
    }


def start(tmux, env, project, *arguments):
    pane = tmux.start(["copilot", *arguments], env=env, cwd=project)
    pane.wait_for("/ commands")  # it has loaded
    return pane
