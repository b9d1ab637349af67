"""Installing the hooks, as one file in Docker Agent's `hooks.d`."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from turnwatch.paths import state_folder
from turnwatch.runtimes.api import Check, FileChange, Refused
from turnwatch.runtimes.docker_agent.find import config_folder

FIRST_LINE = (
    "# Written by `turnwatch install docker-agent`, and removed by `turnwatch uninstall docker-agent`."
)
TIMEOUT = 5
HOLD_TIMEOUT = 3700  # beyond the longest hold

# One unknown name voids the whole file. There is no `pre_tool_use`, where a hook that fails denies the call.
# Nor is there `on_user_input`, `notification` or `on_max_iterations`: the agent drops an answer that comes while
# those run, and `--exec`, which answers at once, would wait for ever.
EVENTS = (
    "session_start",
    "user_prompt_submit",
    "turn_start",
    "before_llm_call",
    "permission_request",
    "on_tool_approval_decision",
    "post_tool_use",
    "stop",
    "turn_end",
    "on_error",
    "before_compaction",
    "after_compaction",
    "session_end",
)
_BY_TOOL = ("permission_request", "post_tool_use")


def drop_in_path(config: Path | None = None) -> Path:
    return (config or _own_config()) / "hooks.d" / "turnwatch.yaml"


def _own_config() -> Path:
    return config_folder(os.environ, Path()).absolute()


def hook_command() -> str:
    """For any `$SHELL`. `exec` makes the agent the hook's parent, and lets Esc end the hook."""
    script = str(Path(__file__).with_name("hook.py"))
    arguments = [sys.executable, "-I", "-S", script, str(state_folder()), str(_own_config())]
    # Status 2 blocks the agent, and Python exits with 2 if the script is gone.
    return f"test -r {shlex.quote(script)} && exec {shlex.join(arguments)}"


def _content() -> str:
    lines, command = [FIRST_LINE], json.dumps(hook_command(), ensure_ascii=False)
    for event in EVENTS:
        timeout = HOLD_TIMEOUT if event == "permission_request" else TIMEOUT
        hook = f"{{type: command, timeout: {timeout}, on_error: ignore, command: {command}}}"
        lines += [
            f"{event}:",
            f'  - {{matcher: "*", hooks: [{hook}]}}' if event in _BY_TOOL else f"  - {hook}",
        ]
    return "\n".join(lines) + "\n"


def _installed() -> str | None:
    path = drop_in_path()
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return None
    if FIRST_LINE not in text:
        raise Refused(f"{path} was not written by turnwatch, and is left as it is")
    return text


class DropIn:
    """Plans the changes that install and remove the hooks."""

    def install(self) -> Sequence[FileChange]:
        return () if _installed() == _content() else [FileChange(drop_in_path(), _content())]

    def uninstall(self) -> Sequence[FileChange]:
        return () if _installed() is None else [FileChange(drop_in_path(), None)]

    def check(self) -> Check:
        try:
            installed = _installed()
        except (Refused, OSError) as error:
            return Check(False, str(error))
        if installed is None:
            adds = "approvals, compactions, approve, deny, steer and cancel to a plain `docker agent run`"
            return Check(
                False, f"the hooks are not installed: `turnwatch install docker-agent` would add {adds}"
            )
        if installed != _content():
            return Check(False, "the hooks are out of date: run `turnwatch install docker-agent` again")
        return Check(True, f"hooks are installed in {drop_in_path()}")
