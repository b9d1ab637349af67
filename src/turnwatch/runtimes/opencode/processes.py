"""Finding the user's OpenCode processes, and the servers among them. OpenCode writes no pid or port file."""

import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnwatch.channels.processes import ProcessId, identify, own_processes
from turnwatch.runtimes.opencode.server import Server, login_from

if TYPE_CHECKING:
    import psutil

_NAMES = ("opencode", "opencode.exe", ".opencode", "opencode-cli", ".opencode-wrapp")
_SERVING = {"serve", "web", "acp"}
_LISTENING = ("--port", "--hostname", "--mdns")


class Instance(NamedTuple):
    process: ProcessId
    started: float
    cwd: str
    serves_all: bool  # it runs sessions of any folder, and has no terminal of its own
    server: Server | None = None

    def could_run(self, folder: str) -> bool:
        return self.serves_all or _project(self.cwd) == _project(folder)


class Instances:
    def __init__(self) -> None:
        self._known: dict[ProcessId, Instance] = {}

    def scan(self) -> list[Instance]:
        found = {}
        for process in own_processes(_NAMES.__contains__):
            import psutil

            try:
                if (identity := identify(process.pid)) and (instance := self._look_at(identity, process)):
                    found[identity] = instance
            except (psutil.Error, FileNotFoundError):  # it has just ended
                continue
        self._known = found
        return list(found.values())

    def _look_at(self, identity: ProcessId, process: "psutil.Process") -> Instance | None:
        known = self._known.get(identity)
        if known and known.server:
            return known._replace(cwd=process.cwd())
        words, environment = process.cmdline()[1:], process.environ()
        if words[:1] == ["attach"] or any(word.partition("=")[0] == "--attach" for word in words):
            return None  # only a client
        serves_all = "run" not in words and not _SERVING.isdisjoint(words)
        may_listen = serves_all or ("run" not in words and any(word.startswith(_LISTENING) for word in words))
        server = None
        if may_listen and (url := _listening_at(process)):
            server = Server(url, f"opencode {url} (pid {process.pid})", login_from(environment))
        return Instance(identity, process.create_time(), process.cwd(), serves_all, server)


def _listening_at(process: "psutil.Process") -> str | None:
    # In another network namespace, the same address belongs to somebody else.
    if sys.platform == "linux" and os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink(
        "/proc/self/ns/net"
    ):
        return None
    listeners = [link for link in process.net_connections("tcp") if link.status == "LISTEN"]
    if not listeners:
        return None
    host, port = min(listeners, key=lambda link: link.fd).laddr  # later ones wait for a log-in's callback
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@functools.lru_cache(maxsize=4096)
def _project(folder: str) -> str:
    """A repository's work trees share their sessions, and so do all folders outside repositories."""
    for parent in (Path(folder), *Path(folder).parents):
        git = parent / ".git"
        try:
            return git.read_text(errors="replace").removeprefix("gitdir:").strip().partition("/worktrees/")[0]
        except IsADirectoryError:
            return str(git)
        except (OSError, ValueError):
            continue
    return ""
