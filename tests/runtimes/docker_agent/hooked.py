"""A stand-in for a Docker Agent process: it runs the installed hooks as the real one does, on recorded payloads."""

import json
import os
import pty
import re
import socket
import subprocess
import sys
import tty

from tests.runtimes.docker_agent.recorded import FOLDER
from turnwatch.runtimes.docker_agent.drop_in import drop_in_path

# One turn with two approvals, the second in a sub-session. Each `messages` is cut to its last.
PAYLOADS = [json.loads(line) for line in (FOLDER / "hooks.payloads.jsonl").read_text().splitlines()]
ROOT, CHILD = dict.fromkeys(payload["session_id"] for payload in PAYLOADS)
_PROGRAM = """
import json, os, subprocess, sys, threading
threading.Thread(target=lambda: [os.read(0, 1) for _ in iter(int, 1)], daemon=True).start()
link = os.fdopen(int(sys.argv[1]), "r+b", 0)
for line in link:
    command, payload = json.loads(line)
    done = subprocess.run(["/bin/sh", "-c", command], input=payload, capture_output=True, text=True)
    link.write(json.dumps([done.returncode, done.stdout, done.stderr]).encode() + b"\\n")
"""


def payload(event, session=ROOT, **changes):
    found = next(
        each for each in PAYLOADS if (each["hook_event_name"], each["session_id"]) == (event, session)
    )
    return found | changes


def installed_command(event):
    return json.loads(
        re.search(rf'^{event}:\n.*command: (".*")', drop_in_path().read_text(), re.MULTILINE)[1]
    )


class HookedAgent:
    """It reads keys from a terminal of its own."""

    def __init__(self, home, *flags, piped=False, name="docker-agent"):
        program = home / name
        if not program.exists():
            program.symlink_to(sys.executable)
        self.keyboard, terminal = pty.openpty()
        tty.setraw(terminal)
        ours, its = socket.socketpair()
        with ours, its:
            ours.settimeout(60)
            self._link = ours.makefile("rwb")
            self.process = subprocess.Popen(
                [program, "-Sc", _PROGRAM, str(its.fileno()), *flags],
                stdin=terminal,
                stdout=subprocess.DEVNULL if piped else terminal,
                pass_fds=[its.fileno()],
                cwd=home,
            )
        self.terminal = os.ttyname(terminal)
        os.close(terminal)

    def begin(self, sent):
        self._link.write(json.dumps([installed_command(sent["hook_event_name"]), json.dumps(sent)]).encode())
        self._link.write(b"\n")
        self._link.flush()

    def output(self):
        """Of the hook that was begun."""
        status, printed, complaint = json.loads(self._link.readline())
        assert (status, complaint) == (0, "")
        return json.loads(printed or "null")

    def fire(self, event, session=ROOT, **changes):
        self.begin(payload(event, session, **changes))
        return self.output()

    def start_turn(self):
        for event in ("session_start", "user_prompt_submit", "turn_start"):
            self.fire(event)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._link.close()
        os.close(self.keyboard)
