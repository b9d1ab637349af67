"""`turnwatch run -- pi ...`."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import PurePath

import msgspec

from turnwatch.core.actions import Order
from turnwatch.runtimes.api import Headless, Refused
from turnwatch.runtimes.pi.stream import OWN_ID, STREAM


def _line(kind: str, **fields: object) -> bytes:
    return msgspec.json.encode({"id": OWN_ID, "type": kind, **fields}) + b"\n"


def _answer(order: Order) -> bytes:
    return _line("extension_ui_response", id=order.request, confirmed=order.action == "approve")


def _is_own_answer(line: bytes) -> bool:
    if OWN_ID.encode() not in line:
        return False
    answer = msgspec.json.decode(line, type=dict)
    return (answer.get("type"), answer.get("id")) == ("response", OWN_ID)


_RPC = Headless(
    STREAM,
    greeting=_line("get_state"),  # RPC names its session only when asked
    is_own_answer=_is_own_answer,
    messages={
        # A steer left in the queue would be written to the session and never answered.
        "cancel": lambda order: _line("clear_queue") + _line("abort"),
        "compact": lambda order: _line("compact"),
        # Unlike `steer`, this also starts a turn when none is running.
        "steer": lambda order: _line("prompt", message=order.text, streamingBehavior="steer"),
        "approve": _answer,
        "deny": _answer,
    },
    warnings={
        "cancel": "Queued steers are dropped.",
        "compact": "If a turn is running, this cancels it first.",
    },
)


def headless(command: Sequence[str]) -> Headless | None:
    if not command or PurePath(command[0]).name != "pi":
        return None
    options = takewhile(lambda word: word != "--", command)
    mode = dict(pairwise(options)).get("--mode")
    if mode == "rpc":
        return _RPC
    if mode == "json":
        return Headless(STREAM)
    raise Refused("pi must print JSON: add `--mode json`, or `--mode rpc` to control it too")
