"""The user's running Docker Agents: their session databases, run files and addresses."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from turnwatch.channels.processes import ProcessId
from turnwatch.runtimes.decoding import parse_time
from turnwatch.runtimes.docker_agent.address import Address
from turnwatch.runtimes.instances import AgentProcess, open_files, scan, tcp_listeners, unix_listeners

PROGRAMS = ("docker-agent", "cagent")  # releases add their platform to the name
RUN_PREFIX = "docker-agent run "
DATA_VARIABLE = "DOCKER_AGENT_DATA_DIR"


class _RunFile(msgspec.Struct):
    pid: int
    addr: str
    session_id: str
    started_at: str


class Instance(msgspec.Struct):
    """A running Docker Agent."""

    process: ProcessId
    started: float
    data_folder: Path
    database: Path
    serves_api: bool
    wants_token: bool
    config_folder: Path
    address: Address | None = None  # once it listens
    session: str = ""  # of `run --listen`. Its routes keep this id even after /clear
    # How it would be without `DATA_VARIABLE`, which earlier releases ignore, until it shows which holds.
    if_ignored: "Instance | None" = None

    @property
    def stream(self) -> str:
        return f"{RUN_PREFIX}{self.process.pid} {self.session}"


def usual_data_folder() -> Path:
    return Path.home() / ".cagent"


def data_folder() -> Path:
    """The one that turnwatch's own environment names."""
    chosen = os.environ.get(DATA_VARIABLE)
    return _place(chosen, Path()).absolute() if chosen else usual_data_folder()


def config_folder(environment: Mapping[str, str], cwd: Path, given: str | None = None) -> Path:
    chosen = given or environment.get("DOCKER_AGENT_CONFIG_DIR") or environment.get("CAGENT_CONFIG_DIR")
    return _place(chosen or "~/.config/cagent", cwd)


def _place(text: str, cwd: Path) -> Path:
    return Path.home() / text[2:] if text.startswith("~/") else cwd / text


def is_docker_agent(process_name: str) -> bool:
    return process_name.startswith(PROGRAMS)


class Instances:
    """The running Docker Agents. Each one's address is looked for until it listens. For one thread at a time."""

    def __init__(self) -> None:
        self._known: dict[ProcessId, Instance] = {}
        self.databases: set[Path] = set()  # of all that were seen, since the last items outlive their writer

    def scan(self) -> list[Instance]:
        found = {}
        for process in scan(is_docker_agent):
            instance = found[process.id] = _settled(self._known.get(process.id) or _describe(process))
            if not process.verified:
                continue
            if process.cwd:  # or a relative path was resolved in the wrong folder
                self.databases = self.databases | {instance.database}
            if instance.address is None and instance.serves_api:
                instance.address = _listening(process)
            elif instance.address is None:
                _read_run_file(instance)
        self._known = found
        return list(found.values())


def flag(words: Sequence[str], *names: str) -> str | None:
    """The value of the last of these options on a command line."""
    value = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name in names:
            value = attached if equals else following
    return value


def _describe(process: AgentProcess) -> Instance:
    if chosen := flag(process.arguments, "--data-dir"):
        return _with_data_in(process, _place(chosen, Path(process.cwd)))
    usual = _with_data_in(process, usual_data_folder())
    # Where its environment is hidden, ours is the best guess.
    if not (chosen := (process.environment or os.environ).get(DATA_VARIABLE)):
        return usual
    instance = _with_data_in(process, _place(chosen, Path(process.cwd)))
    instance.if_ignored = None if instance.serves_api else usual
    return instance


def _settled(instance: Instance) -> Instance:
    """Its run file, or the database that it has open, shows which data folder it uses."""
    if (usual := instance.if_ignored) is None:
        return instance
    opened = open_files(instance.process) if usual.database != instance.database else set()
    for candidate in (instance, usual):
        _read_run_file(candidate)
        if candidate.address or str(candidate.database) in opened:
            candidate.if_ignored = None
            return candidate
    return instance


def _with_data_in(process: AgentProcess, folder: Path) -> Instance:
    words, cwd, environment = process.arguments, Path(process.cwd), process.environment
    serves_api = ("serve", "api") in zip(words, words[1:], strict=False) or words[:1] == ["api"]  # noqa: RUF007
    usual = (cwd if serves_api else folder) / "session.db"
    database = _place(chosen, cwd) if (chosen := flag(words, "--session-db", "-s")) else usual
    wants_token = bool(flag(words, "--auth-token"))
    config = config_folder(environment, cwd, flag(words, "--config-dir"))
    started = process.id.started
    return Instance(process.id, started, folder, database.resolve(), serves_api, wants_token, config)


def _read_run_file(instance: Instance) -> None:
    path = instance.data_folder / "runs" / f"{instance.process.pid}.json"
    try:
        run = msgspec.json.decode(path.read_bytes(), type=_RunFile)
        address = Address.parse(run.addr)
    except FileNotFoundError:
        return
    except (OSError, ValueError, msgspec.DecodeError) as error:
        logging.getLogger(__name__).debug("%s is no run file: %s", path, error)
        return
    # A file outlives a crash, and its pid may then be that of another run.
    if run.pid == instance.process.pid and parse_time(run.started_at) >= instance.started - 2:
        instance.address, instance.session = address, run.session_id


def _listening(process: AgentProcess) -> Address | None:
    """From its own sockets, since its flag may say port 0, or name a port that another program holds."""
    asked = flag(process.arguments, "--listen", "-l") or "127.0.0.1:8080"
    if asked.startswith("unix://"):
        path = asked.removeprefix("unix://")
        bound = path in unix_listeners(process.id)
        return Address.parse(f"unix://{Path(process.cwd, path)}") if bound else None
    asked_port = asked.rpartition(":")[2]
    for host, port in tcp_listeners(process.id):
        if asked_port in (str(port), "0") or "//" in asked_port:
            return Address.parse(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    return None
