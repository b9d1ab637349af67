"""Runs the example hosts of bridges/rust, which `make bridge` builds."""

import json
import subprocess
from pathlib import Path

from tests.support.commands import objects
from tests.support.waiting import wait_for
from turnwatch.paths import config_folder, spool_folder

EXAMPLES = Path(__file__).parents[2] / ".interop/cargo/debug/examples"


def program(name):
    assert (EXAMPLES / name).exists(), f"{name} is not built. Run `make bridge`."
    return EXAMPLES / name


def code_table(name):
    printed = subprocess.run([program(name), "--codes"], check=True, capture_output=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def hasten_findings():
    config_folder().mkdir(parents=True)
    (config_folder() / "config.toml").write_text("[thresholds]\nhung_tool = 0.1\n")


class Host:
    """One host with one session. `events` is the file of the runtime's own events."""

    def __init__(self, name, folder, session="example"):
        self.id = session
        self.events = folder / f"{session}.events.jsonl"
        self._ends_seen = 0
        self.start([program(name), session, self.events], folder / f"{session}.out")

    def start(self, command, output, **options):
        self.output = output
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=file, cwd=output.parent, **options
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()

    def printed(self, kind):
        lines = self.output.read_text().split("\n")[:-1]
        return [line.removeprefix(f"{kind}: ") for line in lines if line.startswith(f"{kind}: ")]

    def next_end(self):
        """What the host itself says of how its next turn ended."""
        self._ends_seen += 1
        return wait_for(lambda: self.printed("end")[self._ends_seen - 1 :], "the end of a turn")[0]

    def run(self, *prompts):
        for prompt in prompts:
            self.type(prompt)
            self.next_end()

    def exit(self):
        self.process.stdin.close()
        assert self.process.wait() == 0

    def session(self, condition=lambda session: True, **expected):
        """The session as `turnwatch sessions` shows it, once it is as expected."""
        seen = []

        def matching():
            seen[:] = [each for each in objects("sessions", "--all") if each["id"] == self.id]
            return [each for each in seen if expected.items() <= each.items() and condition(each)]

        return wait_for(matching, lambda: f"{expected}, but saw {seen}")[0]

    def child(self, condition):
        def matching():
            return [
                each for each in objects("sessions", "--all") if each["parent"] == self.id and condition(each)
            ]

        return wait_for(matching, "a sub-agent")[0]

    def spool_file(self):
        [path] = spool_folder().glob(f"*-{self.id}.jsonl")
        return path

    def act(self, action, *arguments, status=0):
        patience = () if "--timeout" in arguments else ("--timeout", 60)
        [receipt] = objects(action, self.id, *arguments, *patience, "--yes", status=status)
        return receipt
