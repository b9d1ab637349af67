"""What `doctor` says of Docker Agent."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from turnwatch.channels.database import open_read_only
from turnwatch.channels.tmux import pane_of
from turnwatch.runtimes.api import Check
from turnwatch.runtimes.docker_agent.client import STATUS_WITHIN, TOKEN, token
from turnwatch.runtimes.docker_agent.drop_in import DropIn, drop_in_path
from turnwatch.runtimes.docker_agent.find import Instance, is_docker_agent
from turnwatch.runtimes.docker_agent.presence import server_of
from turnwatch.runtimes.docker_agent.rows import SessionRows
from turnwatch.runtimes.docker_agent.version import version_checks
from turnwatch.runtimes.instances import unverified_checks


def checks(instances: Iterable[Instance], databases: Iterable[Path]) -> Iterator[Check]:
    yield from version_checks()
    yield DropIn().check()
    yield from map(_check_database, sorted(databases))
    yield from map(_check, instances)
    yield from unverified_checks(is_docker_agent)


def _check_database(path: Path) -> Check:
    if not path.is_file():
        return Check(False, f"no session database at {path}")
    try:
        with open_read_only(path) as connection:
            if SessionRows().recognise(connection):
                return Check(True, f"session database at {path}")
    except (OSError, sqlite3.Error) as error:
        return Check(False, f"the session database at {path} cannot be read: {error}")
    return Check(False, f"the session database at {path} has tables that turnwatch does not know")


def _check(instance: Instance) -> Check:
    who = f"pid {instance.process.pid}"
    if instance.serves_api and instance.wants_token and not token():
        return Check(False, f"{who} wants a token: set {TOKEN} to see which turns run and to steer them")
    if instance.address and (instance.serves_api or instance.session):
        try:
            server_of(instance).get("/api/ping", dict[str, object], STATUS_WITHIN)
        except OSError as error:
            return Check(False, f"{who} does not answer at {instance.address}: {error}")
    if instance.serves_api:
        advice = f"to cancel, approve and answer, point its clients at `turnwatch proxy {instance.address or 'URL'}`"
        return Check(bool(instance.address), f"{who} is a `serve api`: {advice}")
    hooks = drop_in_path(instance.config_folder)
    # Hooks are loaded once, at the start.
    has_hooks = hooks.is_file() and hooks.stat().st_mtime <= instance.started + 1
    if not instance.session and has_hooks:
        return Check(True, f"{who} started with the hooks: it takes approve, deny, steer and cancel")
    if not instance.session:
        advice = f"start it again with `--listen 127.0.0.1:0`, or with the hooks in {hooks}"
        return Check(False, f"{who} is seen only in its database: to control it, {advice}")
    if pane_of(instance.process) is None and has_hooks:
        return Check(True, f"{who} listens on {instance.address}, and its hooks cancel between steps")
    if pane_of(instance.process) is None:
        advice = "for that, use tmux or the hooks"
        return Check(False, f"{who} listens on {instance.address}, and takes all but cancel: {advice}")
    return Check(True, f"{who} listens on {instance.address} and runs in tmux: it takes every action")
