"""The files through which an agent's hooks report, and learn whether the app is open.

Hooks run under `python -I -S` while their agent waits, so this imports little, and only the standard library.
"""

import fcntl
import json
import os
import sys
from collections.abc import Iterable
from zlib import crc32


def skip_init(package: str, folder: str) -> None:
    """Makes a runtime's modules importable without its `__init__.py`, which needs more than the standard library."""
    module = sys.modules[package] = type(sys)(package)
    module.__path__ = [folder]


def make_private(folder: str) -> None:
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)


def checksum(text: str) -> str:
    """For a file's name, in place of an id that could hold anything."""
    return f"{crc32(text.encode(errors='replace')):08x}"


def append(path: str, records: Iterable[object], header: object = None) -> None:
    """In one write, since several hooks may append at once. `header` goes first in a new file."""
    make_private(os.path.dirname(path))
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600), "ab") as file:
        if header and not os.fstat(file.fileno()).st_size:
            records = [header, *records]
        file.write("".join(json.dumps(record) + "\n" for record in records).encode())


def is_attended(state: str) -> bool:
    """Whether an app holds the lock of `protocol/attendance.py`."""
    try:
        with open(f"{state}/attended.lock", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
