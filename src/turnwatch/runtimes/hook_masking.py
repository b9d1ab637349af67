"""Masking a hook's record. Apart from `hook_files.py`, since most hooks write no text and must start quickly."""

from typing import Any

from turnwatch.core.secrets import mask


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: masked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return mask(value, mark_words=True) if isinstance(value, str) else value
