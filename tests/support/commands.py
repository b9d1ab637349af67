"""Runs turnwatch as a user would, in the test's scratch HOME."""

import json
import subprocess
import sys

TURNWATCH = [sys.executable, "-m", "turnwatch"]


def turnwatch(*arguments, stdin=b"", env=None, timeout=120):
    done = subprocess.run(
        [*TURNWATCH, *map(str, arguments)], input=stdin, capture_output=True, env=env, timeout=timeout
    )
    return subprocess.CompletedProcess(done.args, done.returncode, done.stdout.decode(), done.stderr.decode())


def objects(*arguments, status=0, **options):
    """The objects that a command prints with --json."""
    done = turnwatch(*arguments, "--json", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.split("\n") if line]
