"""The commands that Codex leaves running, where there is no server to ask to stop them."""

import contextlib
import os
import signal
import sys
import time

from turnwatch.channels.processes import ProcessId, identify
from turnwatch.runtimes.keys import LeftUnfinished


def commands_since(codex: ProcessId, threads: set[str], moment: float) -> list[ProcessId]:
    """The children that Codex started for these threads after `moment`, with their descendants."""
    import psutil

    try:
        children = psutil.Process(codex.pid).children() if codex.is_alive() else []
    except psutil.NoSuchProcess:
        return []
    found = []
    for child in children:
        with contextlib.suppress(psutil.Error):  # it has just ended
            process = identify(child.pid)
            if process and _started(process) >= moment and child.environ().get("CODEX_THREAD_ID") in threads:
                found += [
                    process,
                    *filter(None, (identify(below.pid) for below in child.children(recursive=True))),
                ]
    return found


def stop(commands: list[ProcessId]) -> None:
    """With SIGKILL, as Codex itself does: a sandboxed command can be process 1, and deaf to the rest."""
    forbidden = []
    for command in commands:
        try:
            command.send(signal.SIGKILL)
        except ProcessLookupError:
            continue
        except PermissionError:  # such as under sudo
            forbidden.append(f"pid {command.pid}")
    if forbidden:
        raise LeftUnfinished(f"Codex stopped, but not the commands of another user: {', '.join(forbidden)}")


def _started(process: ProcessId) -> float:
    if sys.platform != "linux":
        return float(process.start)
    # psutil's create_time counts from a boot time in whole seconds, and turns can be closer than that.
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(process.start) / os.sysconf("SC_CLK_TCK")
