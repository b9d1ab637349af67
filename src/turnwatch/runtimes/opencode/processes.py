"""Finding the user's OpenCode processes, and the servers among them. No port is scanned."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnwatch.channels import system
from turnwatch.channels.processes import ProcessId
from turnwatch.runtimes.instances import AgentProcess, scan
from turnwatch.runtimes.opencode.listening import listening_at
from turnwatch.runtimes.opencode.v2.service import service_login

if TYPE_CHECKING:
    from turnwatch.runtimes.opencode.server import Server

_NAMES = ("opencode", "opencode.exe", "opencode2", ".opencode", "opencode-cli", ".opencode-wrapp")
_SERVING = {"serve", "web", "acp"}
_CLIENT_OPTIONS = ("--attach", "--server")
_LISTENING = ("--port", "--hostname", "--mdns")


class Instance(NamedTuple):
    """A running OpenCode that may hold sessions."""

    process: ProcessId
    started: float
    cwd: str  # empty if it is hidden
    serves_all: bool  # it runs sessions of any folder, and has no terminal of its own
    server: "Server | None" = None
    program: tuple[int, int] | None = None  # the device and inode of its executable

    def could_run(self, folder: str) -> bool:
        return self.serves_all or not self.cwd or _project(self.cwd) == _project(folder)


def is_opencode_process(name: str) -> bool:
    return name in _NAMES


class Instances:
    """The running OpenCodes. A server's address is looked up once. For one thread at a time."""

    def __init__(self) -> None:
        self._known: dict[ProcessId, Instance] = {}

    def scan(self) -> list[Instance]:
        found = {each.id: instance for each in scan(is_opencode_process) if (instance := self._look_at(each))}
        self._known = found
        # OpenCode 2 runs every session in a server, so the same program with no server is only a client.
        version_2 = {
            each.program for each in found.values() if each.program and each.server and each.server.mode
        }
        return [each for each in found.values() if each.serves_all or each.program not in version_2]

    def _look_at(self, process: AgentProcess) -> Instance | None:
        identity, words, environment = process.id, process.arguments, process.environment
        known = self._known.get(identity)
        if known and known.server and (known.server.login or not known.server.mode):
            return known._replace(cwd=process.cwd)
        if words[:1] == ["attach"] or any(word.partition("=")[0] in _CLIENT_OPTIONS for word in words):
            return None
        serves_all = "run" not in words and not _SERVING.isdisjoint(words)
        may_listen = serves_all or ("run" not in words and any(word.startswith(_LISTENING) for word in words))
        server = None
        if may_listen and process.verified and (url := listening_at(identity)):
            from turnwatch.runtimes.opencode.server import Server, login_from

            name = f"opencode {url} (pid {identity.pid})"
            if "--service" in words:
                server = Server(url, name, service_login(identity.pid, environment), identity, "service")
            elif "--stdio" in words:
                server = Server(url, name, login_from(environment, is_2=True), identity, "standalone")
            else:
                server = Server(url, name, login_from(environment), identity)
        program = known.program if known else _program_of(identity)
        return Instance(identity, identity.started, process.cwd, serves_all, server, program)


def _program_of(process: ProcessId) -> tuple[int, int] | None:
    """The file, not its path: an upgrade replaces it while the old one still runs."""
    try:
        found = os.stat(system.executable_of(process.pid) or "")
    except OSError:
        return None
    return found.st_dev, found.st_ino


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
