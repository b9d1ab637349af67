"""The mod's child process. A mod can neither listen on a socket nor append to a file, so this does both.

Each line on stdout is an order with an `id`. Each line on stdin is the mod's reply to one, `{"reply": ID,
"refusal": ""}`, or a note, `{"spool": SESSION, "note": TYPE, "fields": {}}`. It ends when stdin does.
"""

import contextlib
import itertools
import json
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from typing import Any

from turnwatch.runtimes import hook_sockets
from turnwatch.runtimes.claude_code.addon import sockets
from turnwatch.runtimes.claude_code.addon.notes import Notes
from turnwatch.runtimes.hook_masking import masked

REPLY_WITHIN = 5.0

Replies = queue.SimpleQueue[dict[str, Any]]


def serve(state: str, actions: Sequence[str]) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(0))
    path = sockets.mod_socket(state, os.getppid())
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # left by a kill, or by the mod before it was reloaded
    listener, replies = hook_sockets.listen(path), Replies()
    own = os.stat(path)
    try:
        with open(sockets.actions_file(path), "w", encoding="utf-8") as file:
            file.write(" ".join(actions))
        threading.Thread(target=_pass_orders, args=(listener, replies), daemon=True).start()
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "reply" in message:
                replies.put(message)
                continue
            try:
                Notes(state, message["spool"]).write(message["note"], **masked(message["fields"]))
            except OSError as error:  # a full disk must not take the controls away
                print(f"a note was not written: {error}", file=sys.stderr, flush=True)
    finally:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.stat(path), own):
                os.unlink(path)
                os.unlink(sockets.actions_file(path))


def _pass_orders(listener: socket.socket, replies: Replies) -> None:
    """One at a time. With no reply from the mod the sender gets none, since the order may have been taken."""
    for number in itertools.count():
        link, _ = listener.accept()
        with link:
            try:
                print(json.dumps({**hook_sockets.read_order(link), "id": number}), flush=True)
                while (reply := replies.get(timeout=REPLY_WITHIN))["reply"] != number:
                    continue
                hook_sockets.reply(link, reply["refusal"])
            except (OSError, ValueError, queue.Empty) as error:
                print(f"an order got no reply: {error!r}", file=sys.stderr, flush=True)
