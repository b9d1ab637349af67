"""Appending native-protocol notes to a session's spool file."""

import json
import os
import time

from turnwatch.runtimes.hook_files import append

TAIL_BYTES = 4 << 20


class Notes:
    """One session's spool file. Several processes may append to it at once."""

    def __init__(self, state: str, session: str) -> None:
        self.session = session
        name = "".join(letter for letter in session[:100] if letter.isalnum() or letter == "-")
        self.path = f"{state}/spool/claude-code-{name}.jsonl"

    def write(self, kind: str, /, **fields: object) -> None:
        about = {"runtime": "claude-code", "role": "notes", "blind": ["retries", "tool output"]}
        header = {"type": "turnwatch", "version": 1, "session": self.session, **about}
        append(self.path, [{"type": kind, "time": time.time(), **fields}], header)

    def end_compaction(self, outcome: str) -> None:
        """Ends the open one, if there is one. No hook fires when a compaction is cancelled."""
        last = next(
            (line for line in reversed(self._tail()) if line.startswith(b'{"type": "compaction_')), b""
        )
        if b"compaction_started" in last:
            ended = json.loads(last)["time"] if outcome == "cancelled" else time.time()
            self.write("compaction_ended", outcome=outcome, time=ended)

    def _tail(self) -> list[bytes]:
        try:
            with open(self.path, "rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - TAIL_BYTES, 0))
                return file.readlines()
        except FileNotFoundError:
            return []
