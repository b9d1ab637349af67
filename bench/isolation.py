"""The real app beside a source that is huge, or that blocks."""

import fcntl
import os
import signal
import time

from bench.agents import open_sessions
from bench.make_corpus import Corpus
from bench.measuring import TURNWATCH, row
from bench.screen import PAUSES, append_to_pixels, fresh, milliseconds
from bench.terminal import Terminal
from tests.support.native import append, line


def huge_live_session(scratch):
    """One transcript's turns over and over, and then a prompt that has just been given."""
    waits = {}
    for size in (1, 10**9):
        home = fresh(scratch, "huge")
        Corpus(seed=1).write_session(home / ".claude" / "projects", turns=20)
        (path,) = home.glob(".claude/projects/*/*.jsonl")
        turns = path.read_bytes()
        for _ in range(size // len(turns)):
            append(path, turns)
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        prompt = {"role": "user", "content": "the latest prompt"}
        append(path, line("user", message=prompt, uuid="last", sessionId=path.stem, timestamp=now))
        append(path, line("custom-title", customTitle="title-at-the-end", sessionId=path.stem))
        with Terminal(TURNWATCH, home) as app:
            waits[size] = app.seconds_until("title-at-the-end", app.launched)
        path.unlink()
    later = waits[10**9] - waits[1]
    measured = f"{later:.2f} s later than a small one ({waits[10**9]:.2f} s from launch)"
    row("The present of a live 1 GB transcript, never indexed", measured, "1 s", later <= 1)


def blocked_files(scratch):
    if not hasattr(fcntl, "F_SETLEASE"):
        row("Append to pixels, while files block", "not run: only Linux has F_SETLEASE")
        return
    home = fresh(scratch, "blocked")
    probe, *others = open_sessions(home, 21)
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with Terminal(TURNWATCH, home) as app:
        app.seconds_until("agent-9", app.launched)
        app.drain(2)
        leases = [os.open(path, os.O_RDWR | os.O_APPEND) for path in others]
        for lease in leases:
            fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        for lease in leases:
            os.write(lease, line("reply", text="held back"))
        pauses = [0, *(PAUSES.uniform(0.02, 0.1) for _ in range(49))]
        samples = [append_to_pixels(app, probe, number, pause) for number, pause in enumerate(pauses)]
    for lease in leases:
        os.close(lease)
    signal.signal(signal.SIGIO, before)
    milliseconds("Append to pixels, as 20 other files begin to block", max(samples), 1000, "slowest ")
