"""Synthetic live agents, which write the native protocol."""

import itertools
import multiprocessing
import time
from contextlib import contextmanager

from tests.support.native import alive, append, header, line

OUTPUT = "collected 12 items, all passed\n" * 10


def spool_of(home):
    folder = home / ".local" / "state" / "turnwatch" / "spool"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def open_sessions(home, count):
    """Each in a turn. They are listed in this order, and `/in-N-` shows only while session N is selected."""
    paths, now = [], time.time()
    for number in range(count):
        paths.append(spool_of(home) / f"live{number}.jsonl")
        info = line("session", title=f"agent-{number}", cwd=f"/in-{number}-folder", time=now - number)
        paths[-1].write_bytes(
            header(f"live{number}", **alive()) + info + line("prompt", text="go", time=now - number)
        )
    return paths


def call_event(number, **when):
    call = f"c{number // 2}"
    if number % 2:
        return line("call_ended", call=call, output=OUTPUT, **when)
    return line(
        "call_started", call=call, tool="shell", summary=f"pytest -k case{number}", arguments=call, **when
    )


def _work(paths, rate):
    began = time.monotonic()
    for number in itertools.count():
        for index, path in enumerate(paths):
            time.sleep(max(began + (number + index / len(paths)) / rate - time.monotonic(), 0))
            append(path, call_event(number, time=time.time()))


@contextmanager
def working(paths, rate):
    """Each file gets `rate` events a second, spread evenly."""
    process = multiprocessing.get_context("fork").Process(target=_work, args=(paths, rate), daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
