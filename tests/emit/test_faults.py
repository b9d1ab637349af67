"""No fault in emit may break or block the agent, and each is logged."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.spooled import act, look, records, sessions
from turnwatch import emit
from turnwatch.paths import spool_folder


def run(program):
    header = "import os, resource\nfrom turnwatch import emit\n"
    done = subprocess.run(
        [sys.executable, "-c", header + textwrap.dedent(program)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def work(session):
    with session.turn("Go") as turn, turn.call("shell", "ls"):
        return turn.checkpoint(), turn.approval("Deploy")


def test_an_unwritable_folder_is_logged_once_and_caught_up_later(home, caplog):
    blocker = home / ".local"
    blocker.write_text("a file where a folder should be")
    with emit.Session("late") as session:
        assert work(session) == ([], False)
        assert caplog.text.count("cannot write") == 1
        blocker.unlink()
        session.notice("Back")
        assert (look().title, look().last_turn, look().counts.tool_calls) == ("late", "completed", 1)


def test_a_fifo_in_place_of_the_file_does_not_block(caplog):
    spool_folder().mkdir(parents=True)
    os.mkfifo(spool_folder() / "s.jsonl")
    with emit.Session(id="s") as session:
        assert work(session) == ([], False)
    assert "not a regular file" in caplog.text


def test_a_full_disk_leaves_whole_lines_and_owns_up_to_losses():
    done = run("""
        session = emit.Session()
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, most))
        with session.turn() as turn:
            for number in range(200):
                turn.reply(f"{number} " + "." * 10_000)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    """)
    assert done.stderr.count("cannot write") == 1
    kept = [int(record["text"].split()[0]) for record in records("reply")]
    lost = int(records("notice")[0]["text"].split()[0])
    assert kept == [0, *range(lost + 1, 200)]
    assert look().last_turn == "completed"


def test_a_deleted_file_comes_back():
    with emit.Session("kept", accepts=["cancel"]) as session:
        next(spool_folder().iterdir()).unlink()
        with session.turn():
            assert (look().title, look().state, "cancel" in look().can) == ("kept", "working", True)


def test_a_state_folder_too_long_for_a_socket(home):
    os.environ["TURNWATCH_STATE_DIR"] = str(home / ("deep" * 40))
    with emit.Session(accepts=["cancel"]) as session, session.turn() as turn:
        act("cancel", look())
    assert turn.cancelled
    assert not os.path.exists(os.path.dirname(records("turnwatch")[0]["socket"]))


class Hostile:
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


def _circle():
    circle = []
    circle.append(circle)
    return circle


VALUES = [None, -1, float("nan"), 10**400, b"\xff", "\ud83d", Hostile(), _circle(), {(1, 2): {3}}]


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_any_value_anywhere_gives_valid_events(value, caplog):
    options = dict.fromkeys(["id", "cwd", "model", "parent", "accepts", "clock"], value)
    with emit.Session(value, **options) as session, session.turn(value) as turn:
        session.usage(context_tokens=value, context_limit=value, input_tokens=value, cost=value)
        session.update(title=value)
        session.notice(value)
        turn.reply(value)
        turn.error(value, code=value, http_status=value, retry_in=value, fatal=value)
        turn.sleep(value)
        with turn.call(value, value) as call, turn.waiting(value):
            call.fail(value, code=value)
        with session.compaction(value) as compaction:
            compaction.tokens_after = value
    (seen,) = sessions()
    assert (seen.last_turn, seen.counts.tool_failures, seen.counts.compactions_ok) == ("completed", 1, 1)
    assert len(records("reply", "notice", "usage", "error")) == 4
    assert any(record.name == "turnwatch.emit" for record in caplog.records)


@pytest.mark.parametrize("during_turn", [False, True])
def test_a_compact_handler_that_raises_is_a_failed_compaction(during_turn, caplog):
    with emit.Session(on_compact=lambda: 1 / 0) as session:
        if not during_turn:
            act("compact", look())
        with session.turn() as turn:
            if during_turn:
                act("compact", look())
            turn.checkpoint()
    assert [(c.outcome, c.code) for c in look().compactions] == [("failed", "compaction.failed")]
    assert look().last_turn == "completed"
    assert "ZeroDivisionError" in caplog.text


def test_a_cancel_handler_that_raises_or_hangs_stops_no_other():
    done = run("""
        import json, socket, threading
        from turnwatch.paths import spool_folder
        reached = threading.Event()
        with emit.Session(id="s", accepts=["cancel"]) as session, session.turn() as turn:
            turn.on_cancel(lambda: 1 / 0)
            turn.on_cancel(threading.Event().wait)
            turn.on_cancel(reached.set)
            link = socket.socket(socket.AF_UNIX)
            link.connect(json.loads((spool_folder() / "s.jsonl").open().readline())["socket"])
            link.sendall(b'{"action":"cancel"}\\n')
            reached.wait()
        print(turn.cancelled)
    """)
    assert done.stdout == "True\n"


def test_a_forked_child_leaves_its_parents_session_alone():
    done = run("""
        import json, socket
        from turnwatch.paths import spool_folder
        with emit.Session("parent", id="p", accepts=["cancel"]) as session, session.turn() as turn:
            if os.fork() == 0:
                turn.reply("from the child")
                assert turn.approval("Nobody can answer") is False
                with emit.Session("child", parent=session):
                    raise SystemExit
            assert os.wait()[1] == 0
            link = socket.socket(socket.AF_UNIX)
            link.connect(json.loads((spool_folder() / "p.jsonl").open().readline())["socket"])
            link.sendall(b'{"action":"cancel"}\\n')
            turn.sleep(600)
        print(turn.cancelled)
    """)
    assert done.stdout == "True\n"
    assert [len(records(kind)) for kind in ("reply", "turn_ended", "session_ended")] == [0, 1, 2]
    assert look(title="child").parent == "p"
