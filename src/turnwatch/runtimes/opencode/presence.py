"""Which process runs a session. All of them share one database, which names none."""

from collections.abc import Mapping, Sequence

from turnwatch.core.overlap import SLACK
from turnwatch.core.session import Session, Status
from turnwatch.runtimes.api import Presence
from turnwatch.runtimes.opencode.control import controls
from turnwatch.runtimes.opencode.processes import Instance
from turnwatch.runtimes.opencode.server import Server

NO_SERVER = (
    "this OpenCode has no server, and nothing tells which terminal shows which session, so no keys are sent: "
    "start it as `opencode --port 4096` (any free port), or use `opencode serve` with `opencode attach`"
)
SEVERAL = (
    "no server was seen running this session, and several OpenCode processes could hold it. "
    "Name its server with `--source URL`, or start its terminal as `opencode --port 4096` (any free port)"
)


def presence_of(
    session: Session, instances: Sequence[Instance], given: Mapping[str, Server], databases: Sequence[str]
) -> Presence | None:
    """`given`: the servers that the user named, by their streams' names."""
    serving = {instance.server.name: instance for instance in instances if instance.server}
    witnesses = [
        sighting
        for sighting in session.sightings
        if sighting.linked and sighting.view.turn and sighting.view.updated >= session.turn_started
    ]
    for sighting in sorted(witnesses, key=lambda sighting: -sighting.view.updated):
        if (instance := serving.get(sighting.source)) and instance.server:
            return Presence(Status(alive=True), controls(instance.server, session), pid=_terminal(instance))
    for sighting in session.sightings:
        if sighting.linked and sighting.source in given:
            return Presence(controls=controls(given[sighting.source], session))
    if not any(sighting.source in databases for sighting in session.sightings):
        return None  # a copy says nothing of any process
    return _by_elimination(session, instances)


def _by_elimination(session: Session, instances: Sequence[Instance]) -> Presence:
    holders = [instance for instance in instances if instance.could_run(session.cwd)]
    if session.last_turn == "running":  # a process that started later cannot be running this turn
        holders = [instance for instance in holders if instance.started <= session.updated + SLACK]
    if not holders:
        return Presence(Status(alive=False))
    if len(holders) > 1:
        return Presence(hint=SEVERAL if any(holder.server for holder in holders) else NO_SERVER)
    (holder,) = holders
    pid = (
        _terminal(holder) if holder.started <= session.updated + SLACK and holder.cwd == session.cwd else None
    )
    if holder.server:
        return Presence(controls=controls(holder.server, session), pid=pid)
    return Presence(hint=NO_SERVER, pid=pid)


def _terminal(instance: Instance) -> int | None:
    return None if instance.serves_all else instance.process.pid
