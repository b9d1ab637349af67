"""Running a command with a scratch HOME and a clean environment, and what is printed of it."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

TURNWATCH = [str(Path(sys.executable).with_name("turnwatch"))]


class Run(NamedTuple):
    seconds: float
    mebibytes: float  # the peak of its largest process


def environment(home, **more):
    plain = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TERM": "xterm-256color"}
    return plain | {"COLORTERM": "truecolor"} | more


def run(command, home, **more):
    """Its output is left in HOME/output."""
    with open(home / "output", "wb") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, env=environment(home, **more), stdin=subprocess.DEVNULL, stdout=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Run(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def middle(runs):
    return Run(statistics.median(r.seconds for r in runs), max(r.mebibytes for r in runs))


def p95(samples):
    return statistics.quantiles(samples, n=20)[-1]


def _stolen():
    """Seconds for which a virtual machine's cores were wanted but given to another, and all their seconds."""
    times = psutil.cpu_times()
    return getattr(times, "steal", 0.0), sum(times)


_at_last_row = _stolen()


def row(work, measured, target="", met=None):
    global _at_last_row
    before, _at_last_row = _at_last_row, _stolen()
    stolen, passed = (now - then for now, then in zip(_at_last_row, before, strict=True))
    verdict = "" if met is None else "met" if met else "MISSED"
    if passed > 1 and stolen / passed >= 0.02:
        verdict += f" (the host took {stolen / passed:.0%} of the cores)"
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)
