"""The folder in which a monitor leaves orders for one turn, since no process of ours runs between two hooks.

It exists only while that turn runs, so an order can never reach another.
"""

import json
import os
import time

from turnwatch.runtimes.docker_agent.addon.system import pid_namespace
from turnwatch.runtimes.hook_files import checksum, make_private

LOG_TYPE = "docker_agent_hook."  # with the event's name, the type of a record in the log


def _log_prefix() -> str:
    return f"docker-agent-hooks-{pid_namespace()}-"


def log_name(pid: int) -> str:
    """Of the file in the spool to which that process's hooks append."""
    return f"{_log_prefix()}{pid}.jsonl"


def log_writer(name: str) -> int | None:
    """The pid whose log has this name, if it is one of this namespace."""
    digits = name.removeprefix(_log_prefix()).removesuffix(".jsonl")
    return int(digits) if digits.isdecimal() and name == log_name(int(digits)) else None


class Mailbox:
    """Named `NAMESPACE-PID-SESSION-TURN`. Each message in it is a small JSON file, which appears whole."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.turn = path.rpartition("-")[2]  # when it began, in milliseconds

    @classmethod
    def create(cls, state: str, pid: int, session: str) -> "Mailbox":
        box = cls(f"{_folder(state)}/{pid_namespace()}-{pid}-{checksum(session)}-{time.time() * 1000:.0f}")
        make_private(box.path)
        return box

    def put(self, name: str, **fields: str) -> None:
        """Raises `FileNotFoundError` once the turn is over."""
        draft = f"{self.path}/.{os.urandom(4).hex()}"
        with open(draft, "w", encoding="ascii") as file:
            json.dump(fields, file)
        os.rename(draft, f"{self.path}/{name}")

    def get(self, name: str) -> dict[str, str]:
        """Empty if there is no such message."""
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                return dict(json.load(file))
        except FileNotFoundError:
            return {}

    def take(self, name: str) -> dict[str, str]:
        """Removes it. Of several that try, one gets it."""
        fields = self.get(name)
        try:
            os.unlink(f"{self.path}/{name}")
        except FileNotFoundError:
            return {}
        return fields

    def names(self, prefix: str) -> list[str]:
        return _listing(self.path, prefix)

    def socket(self, call: str) -> str:
        """Where the hook listens while it holds that call's approval."""
        return f"{self.path}/{checksum(call)}.sock"

    @property
    def root(self) -> "Mailbox":
        """That of the turn which a cancel is for. A sub-session's turn is part of its parent's."""
        return Mailbox(self.get("about").get("root") or self.path)

    @property
    def is_cancelled(self) -> bool:
        return bool(self.root.get("cancel"))

    def close(self) -> list[dict[str, str]]:
        """Removes it, and returns the steers that were still waiting."""
        closed = Mailbox(self.path + ".closed")
        try:
            os.rename(self.path, closed.path)
        except FileNotFoundError:
            return []
        steers = [closed.get(name) for name in closed.names("steer-")]
        for name in closed.names(""):
            os.unlink(f"{closed.path}/{name}")
        os.rmdir(closed.path)
        return steers


def request_name(call: str) -> str:
    """Of the message that stands while that call waits for approval."""
    return f"asked-{checksum(call)}"


def mailboxes(state: str, pid: int, session: str | None = None) -> list[Mailbox]:
    """A process's, or those of one of its sessions, the oldest first."""
    prefix = f"{pid_namespace()}-{pid}-" + ("" if session is None else f"{checksum(session)}-")
    names = _listing(_folder(state), prefix)
    return [Mailbox(f"{_folder(state)}/{name}") for name in names if not name.endswith(".closed")]


def remove_abandoned(state: str) -> None:
    """A process that is killed in a turn leaves that turn's."""
    for name in _listing(_folder(state), f"{pid_namespace()}-"):
        try:
            os.kill(int(name.split("-")[1]), 0)
        except (ProcessLookupError, PermissionError):
            Mailbox(f"{_folder(state)}/{name}").close()


def _folder(state: str) -> str:
    return f"{state}/docker-agent"


def _listing(folder: str, prefix: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.startswith(prefix))
    except FileNotFoundError:
        return []
