"""A tool call's arguments as text."""

from typing import Any

import msgspec

_SUMMARY_KEYS = ("command", "cmd", "file_path", "filePath", "path", "pattern", "query", "url", "description")
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def call_text(arguments: Any) -> tuple[str, str]:
    """A call's `summary` and `arguments`, from its decoded arguments or their JSON text."""
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(arguments)
        except (msgspec.DecodeError, RecursionError):
            return arguments, arguments  # free-form input, such as a patch
    if arguments is None:
        return "", ""
    text = _encode_sorted(arguments).decode()
    if isinstance(arguments, dict):
        for key in _SUMMARY_KEYS:
            if isinstance(value := arguments.get(key), str):
                return value, text
    return text, text
