"""Sets the real Gemini CLI up for the fake model."""

import json
from pathlib import Path

from tests.interop.harness import Reply


def prepare(model, agent_env, project):
    """Returns its environment."""
    folder = Path(agent_env["HOME"], ".gemini")
    folder.mkdir()
    (folder / "settings.json").write_text(
        json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}})
    )
    (folder / "trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
    # By default it first asks a small model which one should take the prompt.
    routing = {
        "complexity_reasoning": "Simple.",
        "complexity_score": 10,
        "reasoning": "",
        "model_choice": "flash",
    }
    model.rule(
        lambda request: not request.mentions("run_shell_command") or not request.has_tools,
        Reply(json.dumps(routing)),
    )
    return agent_env | {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": model.url}
