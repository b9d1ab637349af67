"""The presence of a session that one process runs: its state, its open dialog and its controls."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from turnwatch.channels.processes import ProcessId
from turnwatch.core.session import Session, Status
from turnwatch.protocol.control import is_own_socket
from turnwatch.runtimes.api import Presence
from turnwatch.runtimes.claude_code.control import capture, key_controls, keyboard_of, terminate_control
from turnwatch.runtimes.claude_code.dialog import open_dialog
from turnwatch.runtimes.claude_code.inbox import inbox_control, inbox_obstacle
from turnwatch.runtimes.claude_code.registry import Entry

_STATES: dict[str, Literal["idle", "busy", "waiting"]] = {
    "idle": "idle",
    "shell": "idle",  # with a background command running
    "busy": "busy",
    "waiting": "waiting",
}
_INSTALL = "run `turnwatch install claude-code`"


def running_presence(
    entry: Entry, process: ProcessId, session: Session | None, children: Sequence[Session]
) -> Presence:
    since = (entry.status_updated_at or 0) / 1000
    sub_agents = [c for c in children if has_open_turn(c) and c.updated >= entry.started_at / 1000]
    keyboard, request, asking = keyboard_of(entry, process), None, None
    if entry.status == "waiting":
        askers = [session, *sub_agents] if session else sub_agents
        request, asking = open_dialog(entry, askers, lambda: capture(keyboard))
    status = Status(
        True, _STATES.get(entry.status or ""), since, request, cwd=entry.cwd or "", sees=("approvals",)
    )
    controls = key_controls(entry, keyboard, asking) if keyboard else {}
    if end := terminate_control(entry, process):
        controls["terminate"] = end
    hint = _hint(entry, keyboard is not None)
    if is_own_socket(entry.messaging_socket_path or ""):
        if obstacle := inbox_obstacle(entry, session):
            hint = f"{hint}. As for steering, {obstacle}"
        else:
            controls["steer"] = inbox_control(entry)
    presence = Presence(status, controls, hint, entry.pid if entry.in_terminal else None)
    if sub_agents and entry.status == "busy" and session and not has_open_turn(session):
        controls.pop("cancel", None)
        return replace(presence, hint="only background sub-agents are working, and Escape does not stop them")
    return presence


def _hint(entry: Entry, in_tmux: bool) -> str:
    if entry.entrypoint in (None, "sdk-cli"):
        return "a headless run takes it only on stdin: use `turnwatch run` and --input-format stream-json"
    if entry.entrypoint != "cli":
        return f"it runs inside another program ({entry.entrypoint}): act there, or {_INSTALL}"
    if entry.kind == "bg":
        return f"a background session has no terminal to take keys: use `claude agents`, or {_INSTALL}"
    if not in_tmux:
        return f"outside tmux it takes no keys: act in its terminal, or {_INSTALL}"
    if entry.status == "waiting":
        return f"a dialog is open that keys cannot safely answer: answer it in its terminal, or {_INSTALL}"
    return f"text can be typed only when it is idle: wait, cancel first, or {_INSTALL}"


def has_open_turn(session: Session) -> bool:
    return any(sighting.view.open_turn for sighting in session.sightings[:1])
