"""How the agent was launched, which decides how its approvals can be answered."""

import os

from turnwatch.runtimes.docker_agent.addon.system import arguments_of, is_piped

STREAMED = "streamed"  # its event stream shows them, and its server or launcher answers
KEYS = "keys"  # in its own dialog, through tmux
HELD = "held"  # by the hook, before its own dialog opens
SHOWN = "shown"  # only in the agent itself


def approval_route(pid: int, config: str) -> str:
    words = arguments_of(pid)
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
    words = arguments_of(pid)
    given = _names(words)
    return (
        (is_piped(pid) or {"--exec", "--json"} <= set(words))
        and not given & {"--listen", "--force-tui", "serve", "--hook-pre-tool-use"}
        and _defines(words, agent)
        and not _has_own_hook(words, config, b"permission_request", b"pre_tool_use", b"tool_guard")
    )


def _names(words: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in words}


def _defines(words: list[str], agent: str) -> bool:
    """Whether a file on the command line does. An agent or sub-agent from a registry may bring hooks."""
    import re

    heading = re.compile(rf"""(?<![\w/-]){re.escape(agent)}["']?(:\s| *\{{)""".encode())  # YAML's, or HCL's
    return bool(agent) and any(map(heading.search, _configurations(words)))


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
