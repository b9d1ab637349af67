"""The header of a spool file, an order as its agent gets it, and a refusal."""

from collections.abc import Container

import msgspec

from turnwatch.core.events import REQUEST_ACTIONS, Answers, Role

VERSION = 1
# Listed among an agent's or a host's actions if it passes on a denial's text. One that does not would drop it.
DENY_MESSAGE = "deny_message"


class Header(msgspec.Struct, tag="turnwatch", tag_field="type", omit_defaults=True):
    """The first line of a spool file: which process writes it, and which actions it takes."""

    version: int
    session: str = ""
    time: float = 0.0
    runtime: str = "native"
    role: Role = "record"
    blind: tuple[str, ...] = ()
    pid: int | None = None
    pid_start: str = ""
    socket: str = ""
    actions: tuple[str, ...] = ()
    warnings: dict[str, str] = {}
    pid_namespace: str = ""


class Message(msgspec.Struct):
    """An order, as it is sent to an agent's socket."""

    action: str
    session: str | None = None
    turn: str | None = None
    request: str | None = None
    text: str = ""
    answers: Answers = ()
    idle: bool = False  # the operator saw no turn, so it must not land in one

    def as_line(self) -> bytes:
        """`answers` and `idle` go only if set, so that any other order is as it was before those keys existed."""
        fields = msgspec.structs.asdict(self)
        return (
            msgspec.json.encode({k: v for k, v in fields.items() if v or k not in ("answers", "idle")})
            + b"\n"
        )


class Refused(Exception):
    """Nothing was done. The message says why, and what would make the action possible."""


def check_binding(message: Message, turn: str | None, requests: Container[str | None]) -> None:
    """Raises `Refused` unless the turn and the request that the operator saw are the agent's open ones."""
    if message.turn and message.turn != turn:
        raise Refused("that turn is over")
    if message.idle and turn:
        raise Refused("a turn has started since you looked")
    if message.action in REQUEST_ACTIONS and message.request not in requests:
        raise Refused("that request is no longer waiting")
