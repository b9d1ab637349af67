"""Turning whatever an agent passes into valid fields, and logging what goes wrong."""

import json
import logging
import os
import threading
from functools import lru_cache
from typing import Any, TypeVar, cast, get_args

from turnwatch.core.call_text import call_text
from turnwatch.core.codes import classify_model_error
from turnwatch.core.events import Failure, TurnOutcome
from turnwatch.core.secrets import mask

log = logging.getLogger("turnwatch.emit")

T = TypeVar("T")


class contained:
    """A block whose `Exception` is logged and goes no further. A class, since every event passes through several."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Exception):
            log.warning("%s failed", self._what, exc_info=error)
            return True
        return False


def new_id() -> str:
    """Random, since a restarted agent must not repeat the ids of its earlier life."""
    return os.urandom(6).hex()


def text(value: object) -> str:
    if value is None:
        return ""
    if type(value) is str:
        return value
    with contained("making text of a value"):
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace")
        return str.__str__(str(value))  # a plain str, even from a subclass
    return f"<{type(value).__name__}>"


def encodable(value: object) -> str:
    return text(value).encode(errors="replace").decode()


def given_id(value: object) -> str:
    """An id of the agent's own, as it is written. Empty if there is none."""
    return _masked_id(text(value))


@lru_cache(maxsize=256)  # a call's id comes at its start and again at its end
def _masked_id(id: str) -> str:
    return mask(id)[:200]


def choice(name: str, value: object, literal: object, otherwise: T) -> T:
    if isinstance(value, str) and value in get_args(literal):
        return cast(T, value)
    log.warning("%s is one of %s, not %r", name, ", ".join(filter(None, get_args(literal))), text(value))
    return otherwise


def outcome_of(error: BaseException | None, fatal: bool) -> TurnOutcome:
    """What is no `Exception`, such as KeyboardInterrupt or asyncio's cancellation, is a cancel."""
    if not isinstance(error, Exception | None):
        return "cancelled"
    return "failed" if fatal or error is not None else "completed"


def amount(name: str, value: Any) -> float | None:
    if value is None:
        return None
    with contained(f"reading {name}"):
        if 0 <= float(value) < 1 << 53:
            return float(value)
        log.warning("%s is left out: it cannot be %r", name, value)
    return None


def pause(name: str, value: Any) -> float:
    """Seconds that a wait accepts. A deadline that has passed is no wait, and neither is nonsense."""
    with contained(f"reading {name}"):
        return max(0.0, min(float(value), threading.TIMEOUT_MAX))
    return 0.0


def count(name: str, value: object) -> int | None:
    found = amount(name, value)
    return None if found is None else int(found)


def summary_and_arguments(arguments: object) -> tuple[str, str]:
    if arguments is None:
        return "", ""
    with contained("encoding a call's arguments"):
        return call_text(
            encodable(arguments)
            if isinstance(arguments, str | bytes)
            else encodable(json.dumps(arguments, default=text, ensure_ascii=False))
        )
    return text(arguments), text(arguments)


def failure(
    cause: object,
    code: object = None,
    http_status: object = None,
    provider_code: object = None,
    *,
    from_model: bool,
) -> Failure:
    """Most model SDKs put the HTTP status in their exceptions' `status_code`."""
    kind = None
    if isinstance(cause, BaseException):
        kind = type(cause).__name__
        with contained("reading an exception's status"):
            http_status = http_status or getattr(cause, "status_code", None)
    message, status = text(cause) or kind or "", count("http_status", http_status)
    name, inferred = text(code), False
    if not name:
        name, inferred = classify_model_error(
            status, text(provider_code), message if status or from_model else ""
        )
    native = text(provider_code) or (None if code else kind)
    return Failure(code=name, message=message, native_code=native, http_status=status, inferred=inferred)
