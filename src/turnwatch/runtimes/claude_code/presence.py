"""Each session's presence: its process, state and controls. Only the registry says which process runs it."""

from collections import defaultdict
from collections.abc import Sequence

from turnwatch.channels.processes import ProcessId
from turnwatch.core.session import Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.runtimes.api import Presence
from turnwatch.runtimes.claude_code.registry import Entry, Registry, config_folder

NAME = "claude-code"
_GONE = Presence(Status(alive=False))
_OUT_OF_SIGHT = Presence(Status(unreachable=True), hint="it runs in a container: run turnwatch there")
_SUB_AGENT = Presence(Status(alive=True), hint="a sub-agent takes no actions: act on its parent")


def presences(registry: Registry, all_sessions: Sequence[Session]) -> dict[SessionKey, Presence]:
    entries, complete = registry.read()
    sessions = {s.id: s for s in all_sessions if s.key.runtime == NAME and not s.key.host}
    children: dict[str, list[Session]] = defaultdict(list)
    for session in sessions.values():
        children[session.parent].append(session)
    live: dict[str, list[tuple[Entry, ProcessId]]] = defaultdict(list)
    found: dict[str, Presence | None] = {}
    for entry in entries:
        if entry.spare or entry.parked_job_id:
            continue
        if process := entry.process():
            live[entry.session_id].append((entry, process))
        elif entry.session_id in sessions and entry.is_out_of_sight():
            found[entry.session_id] = _OUT_OF_SIGHT if entry.status in ("busy", "waiting") else None
    projects = f"{config_folder()}/projects/"
    if live:  # the controls are slow to import
        from turnwatch.runtimes.claude_code.running import has_open_turn, running_presence
    for name, owners in live.items():
        known = sessions.get(name)
        records = [s.source for s in known.sightings if s.view.role == "record"] if known else []
        if records and not any(source.startswith(projects) for source in records):
            found[name] = None  # only a copy is watched, and it would never show what an action did
        elif len(owners) > 1:
            pids = " and ".join(str(entry.pid) for entry, _ in owners)
            found[name] = Presence(Status(alive=True), hint=f"processes {pids} both run it: quit one")
        else:
            found[name] = running_presence(*owners[0], known, children[name])
    for session in sessions.values():
        root = session.parent or session.id
        if session.parent and root in live:
            started = min(entry.started_at for entry, _ in live[root]) / 1000
            working = has_open_turn(session) and session.updated >= started
            found[session.id] = _SUB_AGENT if working else _GONE
        elif root in found and found[root] is not _GONE:
            found[session.id] = found[root]
        elif complete and any(s.source.startswith(projects) for s in session.sightings):
            found[session.id] = _GONE
    return {SessionKey("", NAME, name): presence for name, presence in found.items() if presence}
