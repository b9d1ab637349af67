"""`turnwatch run` around a command that is known only by its traffic."""

import os
import random
import subprocess
import sys

import pytest

from tests.support.acp import answer, chosen, hello, line, permission, prompt, request, says, welcome
from tests.support.commands import TURNWATCH, objects, turnwatch
from tests.support.spooled import look

# Says whatever the test writes to a pipe, and tells on standard error what it is sent.
PUPPET = 'cat "/dev/fd/$0" & cat >&2; exit 5'


@pytest.fixture
def puppet():
    read, write = os.pipe()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*TURNWATCH, "run", "--", "sh", "-c", PUPPET, str(read)]
    with subprocess.Popen(command, bufsize=0, pass_fds=[read], **pipes) as run, open(write, "wb", 0) as mouth:
        os.close(read)

        def exchange(from_editor=b"", from_agent=b""):
            for sent, into, out in ((from_editor, run.stdin, run.stderr), (from_agent, mouth, run.stdout)):
                into.write(sent)
                assert not sent or out.readline() == sent

        run.exchange = exchange
        exchange(hello(), welcome())
        yield run
        run.kill()


@pytest.mark.parametrize("spool", ["writable", "unwritable"])
def test_any_bytes_and_the_status(home, spool):
    if spool == "unwritable":
        (home / ".local").write_text("a file where a folder should be")
    odd = (
        b'{ "method" : "_acme/x", "params":{"n":1.50,"t":"\\ud83d\xff"}}\r\n\n[1]\n' + b"[" * 100_000 + b"\n"
    )
    data = hello() + prompt(1) + odd + says("x" * 3_000_000) + random.Random(1).randbytes(200_000) + b"end"
    done = subprocess.run(
        [*TURNWATCH, "run", "--", "sh", "-c", "cat; exit 7"], input=data, capture_output=True
    )
    assert (done.stdout == data, done.returncode) == (True, 7)
    assert b"spool cannot be written" in done.stderr if spool == "unwritable" else not done.stderr


@pytest.mark.parametrize("said", [b"", b"Fix the tests\n", hello("2025-06-18")])
def test_without_an_editor_the_command_is_not_run(home, said):
    done = turnwatch("run", "--", "touch", home / "ran", stdin=said)
    assert (done.returncode, "touch is no agent" in done.stderr, (home / "ran").exists()) == (2, True, False)


def test_an_idle_input_does_not_put_the_refusal_off_for_ever():
    program = "from turnwatch.wrap import plans; plans.SPEAKS_WITHIN = 0; plans.plan_for(['claude'])"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        assert b"Refused: claude must run with -p" in run.stderr.read()


def test_an_agent_that_is_missing():
    assert turnwatch("run", "--", "no-such-agent", stdin=hello()).returncode == 127


def test_two_sessions_from_start_to_end(puppet):
    puppet.exchange(request(1, "session/new", None, cwd="/p"), answer(1, sessionId="s"))
    assert "terminate" in look().can
    puppet.exchange(prompt(2), permission(0))
    puppet.exchange(prompt(3, session="t"), permission(1, "t"))
    look(lambda seen: seen.id == "t" and seen.pending)
    shown = {each["id"]: (each["runtime"], each["state"], each["can"]) for each in objects("sessions")}
    assert shown == dict.fromkeys("st", ("acme-agent", "waiting", ["cancel", "approve", "deny"]))
    assert "runs other sessions too" in objects("terminate", "t", "--yes", status=1)[0]["detail"]

    (receipt,) = objects("approve", "t", "--yes", "--timeout", 0.5, status=1)  # the agent says nothing
    assert (receipt["outcome"], "was passed on" in receipt["detail"]) == ("unconfirmed", True)
    assert puppet.stderr.readline() == chosen(1, "2-allow_once").replace(b" ", b"")
    assert puppet.stdout.readline() == line(method="$/cancel_request", params={"requestId": 1}).replace(
        b" ", b""
    )
    puppet.stdin.write(chosen(1, "1-reject_once"))
    puppet.exchange(chosen(0, "1-reject_once"), answer(2, stopReason="end_turn"))

    puppet.stdin.close()
    assert puppet.wait() == 5
    ends = {each["id"]: (each["last_turn"], each["tool_failures"]) for each in objects("sessions")}
    assert ends == {"s": ("completed", 1), "t": ("failed", 0)}


def test_the_counts_of_runs_that_follow_one_another_add_up(home):
    (home / "said").write_bytes(answer(1, stopReason="end_turn"))
    for _ in range(2):
        turnwatch("run", "--", "sh", "-c", 'read line; cat "$0"', home / "said", stdin=prompt(1))
    assert [(each["runtime"], each["prompts"]) for each in objects("sessions")] == [("acp", 2)]
