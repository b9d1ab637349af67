"""The seam between the engine and a runtime. docs/adding-a-runtime.md walks through it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from turnwatch.core.actions import Order, Receipt
from turnwatch.core.events import Action, Event, Role
from turnwatch.core.session import Session, Status
from turnwatch.core.view import SessionKey
from turnwatch.protocol.messages import Refused as Refused

if TYPE_CHECKING:
    import sqlite3
    from concurrent.futures import Future

    import click

    from turnwatch.channels.feed import Feed

# Decoding

# With those that rotation adds, since a rotated copy is the same session.
_LOG_SUFFIXES = re.compile(r"(\.jsonl([-._]\d[\d._T-]*)?)?(\.gz|\.zst)?$")


class Unreadable(Exception):
    """The whole source cannot be read. The message says why."""


class Decoder(msgspec.Struct):
    """Turns one source's records into events. Its fields are its state, saved as JSON with the read position.

    Keep that state small and bounded. A record that does not parse raises `msgspec.DecodeError`, before any
    state changes: the engine repairs it and tries again, or counts it as skipped.
    """

    source: str = ""  # a path, or a stream's name

    def decode(self, record: bytes) -> Sequence[Event]:
        raise NotImplementedError

    @property
    def fallback_id(self) -> str:
        """A session id for formats that carry none."""
        return _stem(self.source)


@lru_cache(maxsize=1024)  # some formats ask for every record
def _stem(source: str) -> str:
    return _LOG_SUFFIXES.sub("", source.rpartition("/")[2])


class LiveOutput(msgspec.Struct, frozen=True):
    """Where a running call's output is, in a record that was decoded to that call's `Progress`."""

    paths: tuple[
        tuple[str | int, ...], ...
    ]  # of JSON keys and indexes; the first that leads to a text counts
    cumulative: bool = False  # each record has all the output so far, and not only the next piece


class Format(msgspec.Struct, frozen=True):
    """One kind of record that a runtime writes, and its decoder."""

    name: str  # "<runtime>/<format>"
    version: int  # raise it when the decoder's results or state change: surviving sources are read again
    decoder: type[Decoder]
    role: Role
    # Whether a file whose first JSON objects are these has this format. Must not claim another runtime's.
    recognise: Callable[[Sequence[dict[str, Any]]], bool] = lambda records: False
    blind: tuple[str, ...] = ()  # what it cannot show: "retries", "approvals", "compaction starts", ...
    whole_bodies: bool = True  # false if its records hold only previews
    live_output: LiveOutput | None = None

    @property
    def runtime(self) -> str:
        return self.name.partition("/")[0]


# Sources


class Folder(msgspec.Struct, frozen=True):
    """Files of JSON lines below `path`, which need not exist yet. Watched for changes."""

    path: Path
    pattern: str = "*"  # on the file's name
    # A name spares importing its decoder until there is a file. None: told from the content.
    format: Format | str | None = None


class Rows(Protocol):
    """Reads a runtime's SQLite database as a sequence of JSON records."""

    def recognise(self, connection: "sqlite3.Connection") -> bool: ...

    def poll(self, connection: "sqlite3.Connection", cursor: str) -> tuple[Sequence[tuple[int, bytes]], str]:
        """A bounded batch of (place, record) after `cursor` (empty at first), and the next cursor.

        Called until the cursor stops changing, and again whenever the file changes. Raises
        `channels.database.Replaced` if the cursor does not fit this database.
        """

    def record_at(self, connection: "sqlite3.Connection", place: int) -> bytes | None:
        """The record that `poll` gave this place (such as a rowid), for showing whole bodies."""


class Database(msgspec.Struct, frozen=True):
    """A runtime's SQLite database. Watched for changes."""

    path: Path
    format: Format
    rows: Rows


class Stream(msgspec.Struct, frozen=True):
    """A live connection. Of all running monitors one holds it, and copies it to a spool that all of them read.

    `connect` runs in its own thread and blocks while connected. When it returns or raises, it is called
    again, with back-off, for as long as `Runtime.discover` lists the stream.
    """

    name: str  # stable between runs, and shown to the user: never put a credential in it
    format: Format | None  # None: told from the content
    connect: Callable[["Feed"], None]


Source = Folder | Database | Stream

# Control


class Control(msgspec.Struct, frozen=True):
    """One way to carry out an action. `send` is called on the action's own thread."""

    via: str  # for the receipt, such as "daemon socket"
    # Delivers the order and returns without waiting for its effect. Raises `Refused` if it did nothing,
    # `OSError` if the link broke and it may yet land, and anything else if it failed.
    # It may return events that only it learned, such as a steer being queued, or a note for the receipt,
    # or, where another monitor carries the order out, the receipt that will come from it.
    send: Callable[[Order, Session], "Sequence[Event] | Future[Receipt] | str | None"]
    warning: str = ""  # the consequences, for the dialog: "This also interrupts the running turn."
    last_resort: bool = False  # any other route is preferred
    has_exited: Callable[[], bool] | None = None  # for terminate: whether the signalled process is gone
    takes_message: bool = False  # for deny: it tells the agent `Order.text`. Any other is not given a message
    any_request: bool = (
        False  # it goes by `Order.request`, so it can answer one that is not first in the queue
    )


class Presence(msgspec.Struct, frozen=True):
    """What a runtime says of a session now: its status, and its controls. Never stored."""

    status: Status = Status()
    controls: Mapping[Action, Control] = {}
    hint: str = ""  # why other actions are missing, and what would make them possible
    pid: int | None = None  # a process known to run this very session in a terminal, to jump to its pane
    # Like `pid`, where finding it takes a request. It is called off the loop, and only when the operator asks.
    find_pid: Callable[[], int | None] | None = None
    barred: tuple[
        str, ...
    ] = ()  # actions that would do harm now: another runtime's controls for them are dropped


# Set-up


class Check(msgspec.Struct, frozen=True):
    """A line of `turnwatch doctor`."""

    ok: bool
    text: str


class FileChange(msgspec.Struct, frozen=True):
    """A file that an installer would write or remove."""

    path: Path
    content: str | None  # None removes the file, or the empty folder


class Installer(Protocol):
    """An optional add-on for the runtime. Both methods only plan: `turnwatch install` shows and applies."""

    def install(self) -> Sequence[FileChange]: ...

    def uninstall(self) -> Sequence[FileChange]: ...


class Headless(msgspec.Struct, frozen=True):
    """How `turnwatch run` treats a command line of this runtime."""

    format: Format  # of its stdout
    # Action -> the bytes to write to its stdin, where it takes control messages there.
    messages: Mapping[Action, Callable[[Order], bytes]] = {}
    warnings: Mapping[Action, str] = {}
    # Written to its stdin first, and again when a session ends: for a stream that names its session if asked.
    greeting: bytes = b""
    # Whether a line of its stdout answers the greeting or a message. The launcher never sees those.
    is_own_answer: Callable[[bytes], bool] | None = None
    takes_message: bool = False  # its `deny` tells the agent `Order.text`
    # Given each line before it is decoded, on the recorder's thread: for `messages` that quote the agent's own.
    observe: Callable[[bytes], None] | None = None
    # Whether a line of its stdin, the launcher's or turnwatch's, is decoded too: for answers that it does not echo.
    is_reply: Callable[[bytes], bool] | None = None


class Routed(msgspec.Struct):
    """What a `Mediator` has to be written to each side, in whole lines, and what it has to be recorded."""

    to_agent: bytes = b""
    to_launcher: bytes = b""
    events: list[Event] = []


class Mediator:
    """Stands between an agent and its launcher under `turnwatch run`, where both sides make requests.

    Calls never overlap, and the run waits for each, so none may block. A line comes with its newline, and is
    passed on only if the result holds it, or if the call raises.
    """

    format: Format  # gives the sessions' role, and their runtime unless the first event names one
    actions: Sequence[Action] = ()  # `SessionInfo.agent` can narrow them for a session

    def from_launcher(self, line: bytes) -> Routed:
        return Routed(to_agent=line)

    def from_agent(self, line: bytes) -> Routed:
        return Routed(to_launcher=line)

    def input_ended(self) -> Routed:
        """The last chance to write to the agent."""
        return Routed()

    def carry_out(self, order: Order) -> Routed:
        """Raises `Refused` if it does nothing."""
        raise NotImplementedError


class Runtime:
    """Override what applies. Importing a runtime must be cheap: import network and process libraries late."""

    name: str
    formats: Sequence[Format] = ()
    databases: Sequence[tuple[Format, Rows]] = ()  # to recognise a database given as a source
    spellings: Mapping[str, Sequence[str]] = {}  # catalogue code -> this runtime's names, for `explain`
    installer: Installer | None = None
    tested_version = ""  # the newest release of the agent that was tested: a later major version is warned of
    probes_each_alone = False  # no session bears on what `probe` says of another, so it may be asked of a few

    def discover(self) -> Iterable[Source]:
        """Where this user's sessions are. Called every few seconds, so it must take about a millisecond."""
        return ()

    def open_url(self, url: str) -> Iterable[Source]:
        """The sources behind a URL that the user gave; none if it is not this runtime's."""
        return ()

    def wake_folders(self) -> Iterable[Path]:
        """Folders, such as a process registry, where a change calls for `discover` and `probe` at once."""
        return ()

    def probe(self, sessions: Sequence[Session]) -> Mapping[SessionKey, Presence]:
        """The present of these sessions (of every runtime: pick yours), and of live ones that they lack.

        Called every few seconds. For its own sessions and those that it has told of, also when a turn starts or
        ends, and just before an action. Leave out a session of which nothing is certain. Keep it to a few
        milliseconds for fifty sessions.
        """
        return {}

    def own(self, sessions: Sequence[Session]) -> list[Session]:
        """For `probe`: this runtime's sessions on this machine."""
        return [session for session in sessions if session.key.runtime == self.name and not session.key.host]

    def doctor(self) -> Iterable[Check]:
        return ()

    def headless(self, command: Sequence[str]) -> Headless | None:
        """None if the command is not this runtime's. Raises `Refused` if it is, but not in a JSON mode."""
        return None

    def mediator(self, line: bytes) -> Mediator | None:
        """For a command that no runtime takes: a new one, if this early line of its input is in your protocol."""
        return None

    def commands(self) -> Iterable["click.Command"]:
        """Further `turnwatch` commands."""
        return ()
