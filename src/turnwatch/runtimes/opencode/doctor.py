"""OpenCode's lines in `turnwatch doctor`. Each tick stands for a read or a request that succeeded."""

import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from turnwatch.channels.database import open_read_only
from turnwatch.runtimes.api import Check, Unreadable
from turnwatch.runtimes.instances import unverified_checks
from turnwatch.runtimes.opencode.places import data_folder, database_paths
from turnwatch.runtimes.opencode.processes import Instance, is_opencode_process
from turnwatch.runtimes.opencode.rows import session_tables
from turnwatch.runtimes.opencode.v2.api import active

_VERSIONS = {"session": "1.x", "session_v2": "2"}


def checks(instances: Sequence[Instance]) -> Iterator[Check]:
    paths = database_paths()
    yield from map(_database, paths)
    if not paths and (data_folder() / "storage/session").is_dir():
        yield Check(
            False, "this OpenCode keeps JSON files, which are not read: upgrade it, or give it a --port"
        )
    elif not paths:
        yield Check(False, f"not found: there is no database in {data_folder()}")
    yield from map(_process, instances)
    yield from unverified_checks(is_opencode_process)


def _database(path: Path) -> Check:
    try:
        with open_read_only(path) as connection:
            counts = {
                _VERSIONS[table]: connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
                for table in session_tables(connection)
            }
    except (OSError, sqlite3.Error, Unreadable) as error:
        return Check(False, f"database {path} cannot be read: {error}")
    if not counts:
        return Check(False, f"database {path} has no table of sessions")
    held = " and ".join(f"{count} of OpenCode {version}" for version, count in counts.items())
    return Check(True, f"database {path}, whose sessions are {held}")


def _process(instance: Instance) -> Check:
    process, server = f"pid {instance.process.pid} in {instance.cwd}", instance.server
    if server is None and instance.serves_all:
        return Check(False, f"{process} is a server, but does not listen where turnwatch can reach it")
    if server is None:
        advice = "if it is 1.x, start it with `--port` for retries, approvals and control"
        return Check(False, f"{process} has no server: {advice}")
    try:
        release = server.release(timeout=5)
        # Every action begins with this request.
        busy = active(server) if release.is_2 else server.statuses(instance.cwd)
    except (OSError, ValueError) as error:
        return Check(False, f"{process} listens at {server.url}, but: {error}")
    told = f"version {release.version}, busy sessions: {len(busy)}"
    return Check(
        True, f"{process} at {server.url}: cancel, compact, steer, approve, deny and answer ({told})"
    )
