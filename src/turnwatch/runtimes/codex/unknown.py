"""Telling a damaged record from one of a kind that is not read. Either may not fit our structs."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from turnwatch.runtimes.codex.errors import squash
from turnwatch.runtimes.codex.items import KNOWN_KINDS

T = TypeVar("T")


def skipping_unknown(
    decode: Callable[[bytes], T], is_unknown: Callable[[dict[str, Any]], bool]
) -> Callable[[bytes], T | None]:
    """Like `decode`, but gives None for a record that does not fit only because its kind is unknown."""

    def decode_known(record: bytes) -> T | None:
        try:
            return decode(record)
        except msgspec.ValidationError:
            fields = msgspec.json.decode(record)
            if isinstance(fields, dict) and is_unknown(fields):
                return None
            raise

    return decode_known


def has_unknown_item(holder: Any) -> bool:
    item = holder.get("item") if isinstance(holder, dict) else None
    kind = item.get("type") if isinstance(item, dict) else None
    return isinstance(kind, str) and squash(kind) not in KNOWN_KINDS
