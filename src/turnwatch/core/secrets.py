"""Masking common shapes of keys and tokens.

No pattern consumes a quote or half an escape, so JSON text can be masked whole and stays valid.
"""

import re

MASK = b"[masked]"

_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_VALUE = rb"(?=[0-9_+/=.-]*[A-Za-z])[A-Za-z0-9_+/=.~@!#%^&*-]{8,}"
_ASSIGNED = rb"""\\*["']?\s?[:=]\s?\\*["']?"""


def _token(prefix: bytes, rest: bytes) -> tuple[tuple[bytes, ...], re.Pattern[bytes]]:
    return (prefix.lower(),), re.compile(_START + b"()" + re.escape(prefix) + rest)


# Each rule: lower-case text that any match contains, and a pattern whose first group is kept.
_RULES = (
    _token(b"sk-", rb"[A-Za-z0-9_-]{16,}"),
    _token(b"xox", rb"[a-z]-[A-Za-z0-9-]{10,}"),
    _token(b"AKIA", rb"[A-Z0-9]{16}"),
    _token(b"AIza", rb"[A-Za-z0-9_-]{30,}"),
    _token(b"glpat-", rb"[A-Za-z0-9_-]{20,}"),
    _token(b"hf_", rb"[A-Za-z0-9]{30,}"),
    _token(b"npm_", rb"[A-Za-z0-9]{30,}"),
    _token(b"eyJ", rb"[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*"),
    ((b"k_live_", b"k_test_"), re.compile(_START + rb"()[sr]k_(?:live|test)_[A-Za-z0-9]{16,}")),
    (
        (b"ghp_", b"gho_", b"ghs_", b"ghu_", b"ghr_", b"github_pat_"),
        re.compile(_START + rb"()(?:gh[posur]|github_pat)_[A-Za-z0-9_]{20,}"),
    ),
    ((b"bearer ",), re.compile(rb"([Bb]earer )[A-Za-z0-9_+/=.~-]{16,}")),
    ((b"basic ",), re.compile(rb"(?i)(authorization" + _ASSIGNED + rb"basic )[A-Za-z0-9+/=]{8,}")),
    ((b"://",), re.compile(rb"""(://[^\s:/@"\\]{0,100}:)[^\s/@"\\]{1,200}(?=@)""")),
    ((b"private key-",), re.compile(rb"(BEGIN [A-Z ]*PRIVATE KEY-----)(?:[A-Za-z0-9+/= \n]|\\+[nr])+")),
    (
        (b"passw", b"secret", b"api_key", b"apikey", b"api-key", b"access_key"),
        re.compile(
            rb"(?i)((?:passw(?:or)?d|secret|(?:api|access|secret)[_-]?key)" + _ASSIGNED + b")" + _VALUE
        ),
    ),
    ((b"token=", b'token"', b"token\\", b"token:"), re.compile(rb"(?i)(token" + _ASSIGNED + b")" + _VALUE)),
)


def mask_bytes(data: bytes) -> bytes:
    lowered = data.lower()
    for needles, pattern in _RULES:
        for needle in needles:
            if needle in lowered:
                data = pattern.sub(rb"\1" + MASK, data)
                break
    return data


def mask(text: str) -> str:
    return mask_bytes(text.encode(errors="replace")).decode()
