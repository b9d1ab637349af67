"""Masking common shapes of keys and tokens.

No pattern consumes a quote or half an escape, so JSON text can be masked whole and stays valid. Everything
that is stored passes through here, and a pattern searches thirty times slower than `bytes.find`. So `find`
picks the few places worth a look, and patterns are tried only there.
"""

import functools
import re

MASK = b"[masked]"

_WORD = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_WORDS_AS_X = bytes(ord("x" if byte in _WORD else " ") for byte in range(256))
_LONG_WORD = b"x" * 16

# Known by how they begin. Each starts with a long word, perhaps after an escape such as \n.
_KEYS = rb"""(?x) (?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) | (?<=[0-9\[][mK]) ) (
      sk-[\w-]{16,} | [sr]k_live_\w{16,} | xox[a-z]-[\w-]{11,} | AKIA[A-Z0-9]{16} | AIza[\w-]{30,}
    | glpat-[\w-]{20,} | (?:hf|npm)_[A-Za-z0-9]{30,} | (?:gh[posur]|github_pat)_\w{20,}
    | eyJ[\w-]{13,}\.[\w-]{8,}\.[\w-]* )"""
_ESCAPE_END = rb"(?<=\\)[nrt]|(?<=[\[;])[0-9]*[mK]"
_KEY_STARTS = {b"sk", b"rk", b"xo", b"AK", b"AI", b"gl", b"hf", b"np", b"gh", b"gi", b"ey"}

_SEPARATORS_AS_COLON = bytes(ord(":") if byte in b"=\"'\\ -" else byte for byte in range(256)).lower()
_ASSIGNED = rb"""\\*["']?\s?[:=](?:\s|\\+[nt])?(?:\\*["'])?"""
_NO_NUMBER = rb"(?!-?[0-9.]+[eE][+-]?[0-9]+[\s,}\]])"
_VALUE = _ASSIGNED + _NO_NUMBER + rb"((?=[0-9_+/=.-]*[A-Za-z])[\w+/=.~@!#%^&*-]{8,})"

# Known by what stands before them: text to find, and the pattern to try there. Its one group is the secret.
_LABELS = {
    b"token:": rb"(?i)token" + _VALUE,
    b"secret:": rb"(?i)secret" + _VALUE,
    b"passw": rb"(?i)passw(?:or)?d" + _VALUE,
    b"key:": rb"(?i)(?:(?<=api)|(?<=api[_-])|(?<=access|secret)|(?<=access[_-]|secret[_-]))key" + _VALUE
    + rb"|(?<=PRIVATE )KEY-----((?:[A-Za-z0-9+/=\r\n]|\\+[nr]){16,}+)",
    b"bearer:": rb"(?i)bearer ([\w+/=.~-]{16,})",
    b"ization:": rb"(?i)ization" + _ASSIGNED + rb"basic ([A-Za-z0-9+/=]{8,})",
    b"://": rb"""://[^\s:/@"\\]{0,100}:([^\s/@"\\]{1,200})@""",
}  # fmt: skip

_compiled = functools.cache(re.compile)


def _past_escape(data: bytes, at: int) -> int:
    """The end of a JSON escape, or of a colour, looks like the start of the word after it."""
    found = _compiled(_ESCAPE_END).match(data, at)
    return found.end() if found else at


def _keys(data: bytes) -> list[tuple[int, int]]:
    spans = []
    find = data.translate(_WORDS_AS_X).find
    at = find(_LONG_WORD)
    while at >= 0:
        start = _past_escape(data, at) if data[at - 1] in b"\\[;" else at
        if data[start : start + 2] in _KEY_STARTS and (found := _compiled(_KEYS).match(data, start)):
            spans.append(found.span(1))
        end = find(b" ", at)
        at = find(_LONG_WORD, end) if end >= 0 else -1
    return spans


def _labelled(data: bytes) -> list[tuple[int, int]]:
    spans = []
    find = data.translate(_SEPARATORS_AS_COLON).find
    for label in _LABELS:
        at = find(label)
        while at >= 0:
            if found := _compiled(_LABELS[label]).match(data, at):
                spans.append(found.span(found.lastindex or 0))
            at = find(label, found.end() if found else at + 1)
    return spans


def mask_bytes(data: bytes) -> bytes:
    """The very same object, if it holds no secret."""
    spans = _keys(data) + _labelled(data)
    if not spans:
        return data
    kept: list[bytes] = []
    end = 0
    for start, stop in sorted(spans):
        if start >= end:
            kept += (data[end:start], MASK)
        end = max(end, stop)
    return b"".join((*kept, data[end:]))


def mask(text: str) -> str:
    return mask_bytes(text.encode(errors="replace")).decode()
