"""Which terminal a thread of the daemon belongs to.

Each Codex TUI serves a few tools of its own on a loopback port, and gives that address to the threads that it
starts. So the daemon knows a thread's port, and the system knows who listens on it.
"""

import logging
from urllib.parse import urlsplit

import msgspec

from turnwatch.channels.processes import started_before
from turnwatch.runtimes.codex.home import Address, Home
from turnwatch.runtimes.codex.rpc import Rejected, connect, introduce
from turnwatch.runtimes.codex.writers import is_codex
from turnwatch.runtimes.instances import scan, tcp_listeners

_TUI_SERVER = "codex_tui"


class _Server(msgspec.Struct, rename="camel"):
    name: str = ""
    runtime_status: str | None = None
    http_origin: str | None = None


def terminal_pid(home: Home, thread: str) -> int | None:
    """The TUI that started the thread, if it still runs. It waits for the daemon, so it is not for `probe`."""
    try:
        port = _port_of(home.daemon_address, thread)
        loaded = (home.locks / f"{thread}.lock").stat().st_mtime
    except (OSError, Rejected, ValueError) as error:
        logging.getLogger(__name__).debug("cannot find the terminal of thread %s: %s", thread, error)
        return None
    found = [
        process.id.pid
        for process in scan(is_codex)
        if process.verified and any(listener.port == port for listener in tcp_listeners(process.id))
    ]
    # The daemon remembers the port of a TUI that has quit, and a later one may have been given it.
    return found[0] if len(found) == 1 and started_before(found[0], loaded) else None


def _port_of(daemon: Address, thread: str) -> int | None:
    with connect(daemon) as connection:
        introduce(connection)
        listed = connection.listing(
            "mcpServerStatus/list", threadId=thread, serverName=_TUI_SERVER, detail="toolsAndAuthOnly"
        )
    for server in msgspec.convert(listed, list[_Server]):
        if (server.name, server.runtime_status) == (_TUI_SERVER, "connected"):
            return urlsplit(server.http_origin or "").port
    return None
