"""JSON-RPC messages, and reading their fields.

The protocol has a reader take a malformed field as absent. A relay must: if it lost the answer to a prompt over
one odd field, it would think the turn open for ever. So fields are picked from plain objects, and nothing raises.
"""

from typing import Any

import msgspec

from turnwatch.channels.repair import repair

Json = dict[str, Any]

PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"
PROMPT, STEERING, UPDATE = "session/prompt", "_session/steering", "session/update"
CANCEL, WITHDRAW = "session/cancel", "$/cancel_request"
OPENINGS = ("session/new", "session/load", "session/resume", "session/fork")
CLOSINGS = ("session/close", "session/delete")
WITHDRAWN = -32800  # the error that answers a request which was cancelled
REJECTIONS = (-32600, -32601, -32602, -32002)  # errors for a request that was not carried out at all

_decode = msgspec.json.Decoder(Json | list[Json]).decode


def parse(line: bytes) -> list[Json]:
    """One message, or those of a batch. Raises `msgspec.DecodeError`."""
    found = _decode(line)
    return found if isinstance(found, list) else [found]


def messages_in(line: bytes) -> list[Json]:
    """As many as can be made out. A peer's parser may take what ours does not, such as half a surrogate pair."""
    try:
        return parse(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return [message for record in repair(line).records for message in parse(record)]


def as_sent(saved: Json) -> Json:
    """A message of a log, which may have it in an envelope, or as Zed's log view copies it."""
    if "jsonrpc" in object_at(saved, "message"):
        return object_at(saved, "message")
    if saved.get("_type") != "response":
        return {"jsonrpc": "2.0", **saved} if "_direction" in saved else saved
    body = saved.get("params")
    is_error = count_at(body, "code") is not None and bool(text_at(body, "message"))
    return {"jsonrpc": "2.0", "id": saved.get("id"), "error" if is_error else "result": body}


def as_line(message: Json) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n"


def is_acp(message: Json) -> bool:
    """MCP begins with an `initialize` too, but its version is a date."""
    method = text_at(message, "method")
    if method in ("initialize", ""):
        version = count_at(message, "params" if method else "result", "protocolVersion")
        return "jsonrpc" in message and version is not None
    return method in (PROMPT, UPDATE, PERMISSION) and bool(text_at(message, "params", "sessionId"))


def id_of(holder: Json, key: str = "id") -> str:
    """As JSON, since 1 and "1" are different ids. Empty if there is none."""
    found = holder.get(key)
    return "" if found is None else msgspec.json.encode(found).decode()


def value_at(value: object, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: object, *path: str) -> str:
    return found if isinstance(found := value_at(value, *path), str) else ""


def count_at(value: object, *path: str) -> int | None:
    found = value_at(value, *path)
    return found if type(found) is int and abs(found) < 1 << 53 else None


def object_at(value: object, *path: str) -> Json:
    return found if isinstance(found := value_at(value, *path), dict) else {}


def objects_at(value: object, *path: str) -> list[Json]:
    """The objects of a list. A lone object counts as a list of one."""
    found = value_at(value, *path)
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, dict)]


def words_of(blocks: list[Json]) -> str:
    """The text of content blocks. Anything attached is only named."""
    return "\n".join(filter(None, map(_words, blocks)))


def _words(block: Json) -> str:
    kind = text_at(block, "type")
    if kind in ("text", ""):
        return text_at(block, "text")
    return f"[{text_at(block, 'uri') or text_at(block, 'resource', 'uri') or kind}]"
