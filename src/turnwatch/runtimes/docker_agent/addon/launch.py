"""How the agent was launched, which decides how its approvals can be answered."""

import os

STREAMED = "streamed"  # its event stream shows them, and its server or launcher answers
KEYS = "keys"  # in its own dialog, through tmux
HELD = "held"  # by the hook, before its own dialog opens
SHOWN = "shown"  # only in the agent itself


def approval_route(pid: int, config: str) -> str:
    words = _arguments(pid)
    given = {word.partition("=")[0] for word in words}
    if given & {"--listen", "--json", "serve"}:
        return STREAMED
    if given & {"--exec", "exec"}:
        return SHOWN
    if os.environ.get("TMUX_PANE") and "--lean" not in given:
        return KEYS
    # The agent waits for all of an event's hooks, so holding would delay what another has decided.
    return SHOWN if _has_own_hook(words, config, b"permission_request") else HELD


def rejects_every_request(pid: int, config: str) -> bool:
    """Whether that is certain: it has no terminal to ask on, and no hook of the user's could allow the call."""
    words, output = _arguments(pid), f"/proc/{pid}/fd/1"
    is_piped = os.path.exists(output) and not os.readlink(output).startswith(("/dev/pts/", "/dev/tty"))
    return (
        (is_piped or {"--exec", "--json"} <= set(words))
        and not any(word.startswith(("--listen", "--force-tui", "serve")) for word in words)
        and bool(_configurations(words))
        and not _has_own_hook(words, config, b"permission_request", b"pre_tool_use", b"tool_guard")
    )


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
    for path in _configurations(
        [*words, f"{config}/config.yaml", *(f"{drop_ins}/{name}" for name in others)]
    ):
        with open(path, "rb") as file:
            content = file.read()
        if any(event in content for event in events):
            return True
    return False


def _configurations(paths: list[str]) -> list[str]:
    return [path for path in paths if path.endswith((".yaml", ".yml", ".hcl")) and os.path.isfile(path)]
