"""The listening end of a socket on which a hook takes orders. Only the standard library is imported."""

import contextlib
import json
import os
import socket
from typing import Any

from turnwatch.runtimes.hook_files import make_private

LONGEST_ORDER = 4 << 20


def listen(path: str) -> socket.socket:
    """Only this user can reach it. It changes the working directory for a moment, so start no thread first."""
    folder, name = os.path.split(path)
    make_private(folder)
    os.chmod(folder, 0o700)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.chdir(folder):  # an address is limited to 104 bytes on macOS, and 108 on Linux
            listener.bind(name)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def read_order(link: socket.socket) -> dict[str, Any]:
    """Raises `OSError` or `ValueError` if none comes."""
    link.settimeout(1)
    with link.makefile("rb") as lines:
        order = json.loads(lines.readline(LONGEST_ORDER))
    if not isinstance(order, dict):
        raise ValueError("an order is a JSON object")
    return order


def reply(link: socket.socket, refusal: str) -> None:
    """An empty `refusal` says that the order is taken."""
    answer = {"ok": False, "reason": refusal} if refusal else {"ok": True}
    link.sendall(json.dumps(answer).encode() + b"\n")
