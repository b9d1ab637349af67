"""Checking that the process named in a native header wrote that source.

Anyone can write a header, so a file that was sent to the user must not choose the target of an action.
"""

import os
import re
import stat
from pathlib import Path

from turnwatch.channels.processes import (
    ProcessId,
    counts_ticks,
    environment_of,
    files_written_by,
    find_nested,
    identify,
    pid_namespace,
)
from turnwatch.core.events import Agent
from turnwatch.core.session import Sighting
from turnwatch.paths import spool_folder_in

# The name of a given pipe ends in its device and inode.
_PIPE = re.compile(r"(?:stdin|pipe)-[^/]*@(\d+):(\d+)")


def process_of(agent: Agent) -> ProcessId | None:
    """The running process that it names, by its pid as seen from here."""
    if agent.pid is None:
        return None
    if not in_another_namespace(agent):
        process = identify(agent.pid)
        if process and (not agent.pid_start or process.has_start(agent.pid_start)):
            return process
    if agent.pid_start and agent.pid_namespace != pid_namespace():
        return find_nested(ProcessId(agent.pid, agent.pid_start))
    return None


def in_another_namespace(agent: Agent) -> bool:
    """As in a container. Its pid then means nothing here."""
    if agent.pid_namespace:
        return agent.pid_namespace != pid_namespace()
    # Only Linux counts a start in clock ticks, so on another system they come from a container.
    return agent.pid_start.isdecimal() and not counts_ticks()


def is_written_by_its_agent(sighting: Sighting, spool: Path) -> bool:
    """True for a file in the user's or the agent's own spool, and for a file or pipe that the agent holds open."""
    source, agent = sighting.source, sighting.view.agent
    if _is_in_spool(source, spool):
        return True
    if agent is None or (process := process_of(agent)) is None:
        return False
    if pipe := _PIPE.fullmatch(source):
        return (int(pipe[1]), int(pipe[2])) in files_written_by(process.pid)
    if _is_in_spool(source, spool_folder_in(environment_of(process.pid))):
        return True
    try:
        found = os.stat(source)
    except (OSError, ValueError):
        return False
    return os.path.isabs(source) and (found.st_dev, found.st_ino) in files_written_by(process.pid)


def _is_in_spool(source: str, spool: Path) -> bool:
    folder = os.path.dirname(source)
    if not os.path.isabs(source) or (
        folder != str(spool) and os.path.realpath(folder) != os.path.realpath(spool)
    ):
        return False
    try:
        found = os.lstat(source)
    except FileNotFoundError:
        return True  # the agent makes it again with its next event
    except OSError:
        return False
    return found.st_uid == os.getuid() and stat.S_ISREG(found.st_mode)
