"""A fleet: from an agent's write, through its forwarder and a real nats-server, to the app's terminal.

Everything runs on this machine, so the figure includes waiting for a core. `python -m bench.fleet --help`.
"""

import argparse
import itertools
import json
import os
import pty
import re
import select
import statistics
import subprocess
import tempfile
import termios
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import psutil

from bench.measuring import TURNWATCH, environment, p95, row
from tests.interop.servers import Nats
from turnwatch.protocol.spool_file import header_for

TARGET = 0.5
WARM_UP = 5.0
PROBE_EVERY = 0.1
PATIENCE = 120.0
# Forwarders stand for other machines. As its equals, they would leave the app a twenty-first of busy cores.
BEHIND = ["nice", "-n", "10"]


def story():
    """One session's events, without end: turns of ten calls, of which one in twenty fails."""
    for turn in itertools.count():
        yield {"type": "prompt", "text": f"Make the tests of module {turn} pass"}
        for call in range(turn * 10, turn * 10 + 10):
            command, outcome = f"pytest -x tests/test_{call}.py", "ok" if call % 20 != 7 else "failed"
            yield {"type": "usage", "context_tokens": 9000 + call, "input_tokens": 900, "output_tokens": 80}
            yield {"type": "call_started", "call": str(call), "tool": "shell", "arguments": command}
            yield {
                "type": "call_ended",
                "call": str(call),
                "outcome": outcome,
                "output": f"{call} tests ran " * 20,
            }
        yield {"type": "reply", "text": "All of the tests pass now."}
        yield {"type": "turn_ended"}


class Agent:
    def __init__(self, home, name):
        self.path = home / ".local/state/turnwatch/spool" / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.events = story()
        self.calls = 0
        self.write(msgspec.to_builtins(header_for(os.getpid(), 0)))

    def write(self, *events):
        self.calls += sum(event["type"] == "call_started" for event in events)
        with open(self.path, "ab", buffering=0) as file:
            file.write(
                msgspec.json.Encoder().encode_lines([event | {"time": time.time()} for event in events])
            )

    def go_on(self, events):
        self.write(*itertools.islice(self.events, events))


class Screen:
    """The app on a terminal, and when each probe first showed there."""

    def __init__(self, url, home, stack):
        self._terminal, inside = pty.openpty()
        stack.callback(os.close, self._terminal)
        termios.tcsetwinsize(inside, (60, 160))
        self.process = start(
            stack, [*TURNWATCH, url], home, stdin=inside, stdout=inside, stderr=inside, start_new_session=True
        )
        os.close(inside)
        self.shown = {}
        self._rest = b""

    def read(self, seconds):
        if select.select([self._terminal], [], [], seconds)[0]:
            text = self._rest + os.read(self._terminal, 1 << 20)
            for number in re.findall(rb"probe-(\d{5})", text):
                self.shown.setdefault(int(number), time.monotonic())
            self._rest = text[-10:]

    def wait_for(self, numbers, keys=b""):
        deadline = time.monotonic() + PATIENCE
        while not self.shown.keys() >= set(numbers):
            if time.monotonic() > deadline:
                raise SystemExit(f"the app did not show the fleet's probes within {PATIENCE:g} s")
            self.read(0.1)
            if self._rest:  # the app is up
                os.write(self._terminal, keys)


def start(stack, command, home, **options):
    home.mkdir(exist_ok=True)
    process = subprocess.Popen(command, env=environment(home), **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def probe(agent, number):
    agent.write({"type": "session", "title": f"probe-{number:05}"})


def load(rota, probes, screen, rate, burst, seconds, sent):
    """Events go evenly round the sessions, `burst` at a time. Returns their rate."""
    began, written, probed = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - began) < seconds:
        while written < elapsed * rate:
            next(rota).go_on(burst)
            written += burst
        if probed < elapsed / PROBE_EVERY:
            number, probed = len(sent), probed + 1
            sent.append(time.monotonic())
            probe(probes[number % len(probes)], number)
        screen.read(0.005)
    return written / (time.monotonic() - began)


def delays(sent, shown, first, hosts):
    """A probe that the next on its row overtook counts as shown when that one was."""
    for number in range(first, len(sent)):
        yield min(shown[later] for later in range(number, len(sent), hosts) if later in shown) - sent[number]


def cpu_seconds(groups):
    return {
        name: sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids) for name, pids in groups.items()
    }


def check_counts(url, home, agents, screen):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        screen.read(0.1)
        command = [*TURNWATCH, "sessions", url, "--json"]
        lines = subprocess.run(
            command, env=environment(home), capture_output=True, check=True
        ).stdout.splitlines()
        found = {session["id"]: session["tool_calls"] for session in map(json.loads, lines)}
        if found == {agent.path.stem: agent.calls for agent in agents}:
            return
    raise SystemExit("the app's counts differ from what the agents wrote")


def measure(hosts=20, sessions=1000, rate=2000, burst=10, seconds=20.0):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnwatch-fleet-")))
        broker = stack.enter_context(Nats(scratch / "nats"))
        homes = [scratch / f"host{number}" for number in range(hosts)]
        everyone = [Agent(homes[number % hosts], f"s{number}") for number in range(sessions)]
        probes, agents = everyone[:hosts], everyone[hosts:]
        for number, agent in enumerate(probes):  # sessions that wait for a person stay at the top of the list
            agent.write({"type": "request_opened", "request": "r", "text": "Write README.md"})
            probe(agent, number)
        for number, agent in enumerate(agents):  # or all would begin and end their turns together
            agent.go_on(1 + number % 33)
        forwarders = [
            start(stack, [*BEHIND, *TURNWATCH, "forward", broker.url], home, stderr=subprocess.PIPE)
            for home in homes
        ]
        for forwarder in forwarders:
            if b"forwarding" not in (said := forwarder.stderr.readline()):
                raise SystemExit(said.decode())
        screen = Screen(broker.url, scratch / "watcher", stack)
        # To the top: while hosts join, the list may scroll along with a session that is no probe.
        screen.wait_for(range(hosts), keys=b"g")
        groups = {
            "app": [screen.process.pid],
            "forwarders": [forwarder.pid for forwarder in forwarders],
            "broker": [broker.process.pid],
            "agents": [os.getpid()],
        }
        sent, rota = [0.0] * hosts, itertools.cycle(agents)
        load(rota, probes, screen, rate, burst, WARM_UP, sent)
        first, before = len(sent), cpu_seconds(groups)
        reached = load(rota, probes, screen, rate, burst, seconds, sent)
        cores = {
            name: (used - before[name]) / (time.monotonic() - sent[first])
            for name, used in cpu_seconds(groups).items()
        }
        screen.wait_for(range(len(sent) - hosts, len(sent)))
        samples = list(delays(sent, screen.shown, first, hosts))
        check_counts(broker.url, scratch / "watcher", everyone, screen)
    used = ", ".join(f"{name} {share:.2f}" for name, share in cores.items())
    row(
        f"Fleet: {hosts} forwarders, {sessions:,} sessions, {reached:,.0f} events a second"
        f" ({burst} at a time from an agent), to the screen",
        f"p95 {p95(samples) * 1000:.0f} ms, median {statistics.median(samples) * 1000:.0f} ms;"
        f" of {os.cpu_count()} cores: {used}",
        f"p95 {TARGET * 1000:.0f} ms",
        p95(samples) <= TARGET,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, kind in (
        ("--hosts", int),
        ("--sessions", int),
        ("--rate", int),
        ("--burst", int),
        ("--seconds", float),
    ):
        parser.add_argument(option, type=kind, default=argparse.SUPPRESS)
    measure(**vars(parser.parse_args()))
