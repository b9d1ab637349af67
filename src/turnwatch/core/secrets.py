"""Masking common shapes of keys and tokens.

No pattern consumes a quote or half an escape, so JSON text can be masked whole and stays valid.
"""

import functools
import re

MASK = b"[masked]"

_START = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_ASSIGNED = rb"""\\*["']?\s?[:=]\s?\\*["']?"""
_VALUE = _ASSIGNED + rb"((?=[0-9_+/=.-]*[A-Za-z])[A-Za-z0-9_+/=.~@!#%^&*-]{8,})"

# Lower-case text to look for, and a pattern that is tried only there. Its one group is the secret.
# Finding plain text is some thirty times faster than searching with a pattern.
_RULES = {
    b"sk-": _START + rb"(sk-[A-Za-z0-9_-]{16,})",
    b"k_live_": rb"(?<=[sr])k_live_([A-Za-z0-9]{16,})",
    b"xox": _START + rb"(xox[a-z]-[A-Za-z0-9-]{10,})",
    b"akia": _START + rb"(AKIA[A-Z0-9]{16})",
    b"aiza": _START + rb"(AIza[A-Za-z0-9_-]{30,})",
    b"glpat-": rb"(glpat-[A-Za-z0-9_-]{20,})",
    b"hf_": _START + rb"(hf_[A-Za-z0-9]{30,})",
    b"npm_": _START + rb"(npm_[A-Za-z0-9]{30,})",
    b"eyj": _START + rb"(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*)",
    b"gh": _START + rb"(gh[posur]_[A-Za-z0-9]{20,})",
    b"github_pat_": rb"(github_pat_[A-Za-z0-9_]{20,})",
    b"bearer ": rb"(?i)bearer ([A-Za-z0-9_+/=.~-]{16,})",
    b"authorization": rb"(?i)authorization" + _ASSIGNED + rb"basic ([A-Za-z0-9+/=]{8,})",
    b"://": rb"""://[^\s:/@"\\]{0,100}:([^\s/@"\\]{1,200})@""",
    b"private key-----": rb"PRIVATE KEY-----((?:[A-Za-z0-9+/=\r\n]|\\+[nr]){16,}+)",
    b"passw": rb"(?i)passw(?:or)?d" + _VALUE,
    b"secret": rb"(?i)secret(?:[_-]?key)?" + _VALUE,
    b"access": rb"(?i)access[_-]?key" + _VALUE,
    b"api": rb"(?i)api[_-]?key" + _VALUE,
    b"token": rb"(?i)token" + _VALUE,
}

_compiled = functools.cache(re.compile)


def mask_bytes(data: bytes) -> bytes:
    find = data.lower().find
    secrets = []
    for needle, pattern in _RULES.items():
        at = find(needle)
        if at >= 0:
            match = _compiled(pattern).match
            while at >= 0:
                if found := match(data, at):
                    secrets.append(found.span(1))
                at = find(needle, found.end() if found else at + 1)
    if not secrets:
        return data
    kept, end = [], 0
    for start, stop in sorted(secrets):
        if start >= end:
            kept += (data[end:start], MASK)
        end = max(end, stop)
    return b"".join((*kept, data[end:]))


def mask(text: str) -> str:
    return mask_bytes(text.encode(errors="replace")).decode()
