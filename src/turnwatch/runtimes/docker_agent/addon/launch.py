"""How the agent was launched, which decides how its approvals can be answered."""

import os
import stat

STREAMED = "streamed"  # its event stream shows them, and its server or launcher answers
KEYS = "keys"  # in its own dialog, through tmux
HELD = "held"  # by the hook, before its own dialog opens
SHOWN = "shown"  # only in the agent itself


def approval_route(pid: int, config: str) -> str:
    words = _arguments(pid)
    given = _names(words)
    if given & {"--listen", "--json", "serve"}:
        return STREAMED
    if given & {"--exec", "exec"}:
        return SHOWN
    if os.environ.get("TMUX_PANE") and "--lean" not in given:
        return KEYS
    # The agent waits for all of an event's hooks, so holding would delay what another has decided.
    return SHOWN if _has_own_hook(words, config, b"permission_request") else HELD


def rejects_every_request(pid: int, config: str, agent: str) -> bool:
    """Whether that is certain: it has no terminal to ask on, and no hook of the user's could allow the call."""
    words = _arguments(pid)
    given = _names(words)
    return (
        (_is_piped(pid) or {"--exec", "--json"} <= set(words))
        and not given & {"--listen", "--force-tui", "serve", "--hook-pre-tool-use"}
        and _defines(words, agent)
        and not _has_own_hook(words, config, b"permission_request", b"pre_tool_use", b"tool_guard")
    )


def _names(words: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in words}


def _is_piped(pid: int) -> bool:
    """Any device but the null one may be a terminal, as a console is."""
    output = f"/proc/{pid}/fd/1"
    return os.path.exists(output) and (
        not stat.S_ISCHR(os.stat(output).st_mode) or os.path.samefile(output, os.devnull)
    )


def _defines(words: list[str], agent: str) -> bool:
    """Whether a file on the command line does. An agent or sub-agent from a registry may bring hooks."""
    import re

    heading = re.compile(rf"""(?<![\w/-]){re.escape(agent)}["']?(:\s| *\{{)""".encode())  # YAML's, or HCL's
    return bool(agent) and any(map(heading.search, _configurations(words)))


def _arguments(pid: int) -> list[str]:
    if os.path.exists("/proc/self/cmdline"):
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[1:]
    import subprocess

    listed = subprocess.run(
        ["/bin/ps", "-ww", "-o", "args=", "-p", str(pid)], capture_output=True, check=True
    )
    return os.fsdecode(listed.stdout).split()[1:]


def _has_own_hook(words: list[str], config: str, *events: bytes) -> bool:
    """As far as its files tell: an agent from a registry has none here."""
    drop_ins = f"{config}/hooks.d"
    others = set(os.listdir(drop_ins)) - {"turnwatch.yaml"} if os.path.isdir(drop_ins) else ()
    paths = [*words, f"{config}/config.yaml", *(f"{drop_ins}/{name}" for name in others)]
    return any(event in content for content in _configurations(paths) for event in events)


def _configurations(paths: list[str]) -> list[bytes]:
    contents = []
    for path in paths:
        if path.endswith((".yaml", ".yml", ".hcl")) and os.path.isfile(path):
            with open(path, "rb") as file:
                contents.append(file.read())
    return contents
