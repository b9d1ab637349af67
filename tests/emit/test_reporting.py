import os
import stat
import subprocess
import sys
import threading

import pytest

from tests.support.spooled import look, records
from turnwatch import emit
from turnwatch.paths import spool_folder, state_folder


class ModelError(Exception):
    status_code = 401


def test_a_turn_is_seen_as_it_happens():
    with emit.Session("billing", id="s1", model="m", cwd="/srv") as session:
        assert (look().state, look().id, look().cwd, look().model) == ("idle", "s1", "/srv", "m")
        with session.turn("Fix it") as turn:
            with turn.call("shell", {"command": "pytest"}) as call:
                assert (look().state, look().activity) == ("working", "shell pytest")
                call.fail("1 failed")
            with turn.waiting("Which branch?"):
                assert (look().state, look().activity) == ("waiting", "answer Which branch?")
            session.usage(context_tokens=10, context_limit=100, cost=0.5)
            session.usage(context_tokens=20, cost=0.25)
            session.update(title="tax")
            turn.reply("Fixed")
        seen = look()
        assert (seen.title, seen.state, seen.last_turn, seen.reply) == ("tax", "idle", "completed", "Fixed")
        assert (seen.context_tokens, seen.context_limit, seen.cost) == (20, 100, 0.75)
        assert (seen.counts.prompts, seen.counts.tool_calls, seen.counts.tool_failures) == (1, 1, 1)
    assert look().state == "ended"
    assert not list((state_folder() / "sockets").iterdir())


@pytest.mark.parametrize("reported_first", [False, True])
def test_an_exception_fails_the_turn_once_and_goes_on(reported_first):
    error = ModelError("Bad key")
    with emit.Session() as session, pytest.raises(ModelError), session.turn("Go") as turn:  # noqa: PT012
        if reported_first:
            turn.error(error)
        raise error
    seen = look()
    assert (seen.last_turn, seen.counts.errors) == ("failed", 1)
    assert (seen.failure.code, seen.failure.http_status, seen.failure.fatal) == ("llm.auth", 401, True)


def test_a_tools_http_status_is_not_blamed_on_the_model():
    with emit.Session() as session, pytest.raises(ModelError), session.turn() as turn, turn.call("fetch"):
        raise ModelError("Forbidden")
    assert look().failure.code == "tool.execution"
    assert records("call_ended")[0]["output"] == "ModelError: Forbidden"


def test_ctrl_c_is_a_cancel_and_still_ends_the_program():
    with emit.Session() as session, pytest.raises(KeyboardInterrupt), session.turn() as turn, turn.call("x"):
        raise KeyboardInterrupt
    seen = look()
    assert (seen.last_turn, seen.counts.errors, seen.counts.tool_cancels) == ("cancelled", 0, 1)


def test_retries_are_numbered_until_the_model_answers():
    with emit.Session(clock=lambda: 1000) as session, session.turn() as turn:
        turn.error("Slow down", http_status=429, retry_in=2)
        turn.error("Slow down", http_status=429, retry_in=4)
        turn.reply("Hello")
        turn.error("Overloaded", retry_in=1)
        turn.error("No credit", code="llm.quota", fatal=True)
    assert [(e["code"], e.get("attempt"), e.get("retry_at")) for e in records("error")] == [
        ("llm.rate_limit", 1, 1002),
        ("llm.rate_limit", 2, 1004),
        ("llm.provider", 1, 1001),
        ("llm.quota", None, None),
    ]
    assert look().last_turn == "failed"


def test_progress_is_written_once_a_second_for_each_call():
    now = 1000
    with emit.Session(clock=lambda: now) as session, session.turn() as turn:  # noqa: SIM117
        with turn.call("a") as one, turn.call("b") as other:
            for now in (1000, 1000.5, 1001):  # noqa: B007
                one.progress()
                other.progress()
    assert [record["time"] for record in records("progress")] == [1000, 1000, 1001, 1001]


def test_threads_report_whole_lines():
    def work(turn):
        for _ in range(50):
            with turn.call("read") as call:
                call.output = "x" * 9000

    with emit.Session() as session, session.turn() as turn:
        threads = [threading.Thread(target=work, args=(turn,)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(records("call_ended")) == look().counts.tool_calls == 200


def test_secrets_never_reach_the_disk():
    key = "sk-" + "z1" * 20  # not hexadecimal, as the random ids are
    with emit.Session(f"uses {key}") as session, session.turn(f"é {key}") as turn:
        for offset in range(31_950, 32_010, 5):  # around the place where a long text is cut
            with turn.call("shell", {"command": f"API_KEY={key} make"}) as call:
                call.output = " " * offset + key + " " * 100_000 + key + " " * offset
    written = next(spool_folder().iterdir()).read_text()
    assert "z1z1" not in written
    assert look().title == "uses [masked]"


def test_long_outputs_are_shortened_and_stay_distinct():
    with emit.Session() as session, session.turn() as turn:
        for middle in "ab":
            with turn.call("read") as call:
                call.output = "start" + "." * 500_000 + middle + "." * 500_000 + "end"
    one, other = (record["output"] for record in records("call_ended"))
    assert one != other
    assert one.startswith("start") and one.endswith("end") and len(one) < 64_000


@pytest.mark.parametrize("name", ["../../escape", "a/b", ".hidden", "x" * 500, "nul\0"])
def test_any_id_gives_a_private_file_in_the_spool(name):
    old = os.umask(0)
    try:
        session = emit.Session(id=name)
    finally:
        os.umask(old)
    with session:
        modes = {stat.S_IMODE(path.stat().st_mode) for path in state_folder().rglob("*")}
        assert modes == {0o600, 0o700}
        assert look().id == session.id == name[:200]


def test_a_restart_continues_the_session_and_closes_the_turn_that_died():
    crash = "from turnwatch import emit; import os\nwith emit.Session(id='s').turn('One'): os._exit(1)"
    subprocess.run([sys.executable, "-c", crash])
    assert (look().alive, look().last_turn) == (False, "running")
    with emit.Session(id="s") as session:
        assert (look().alive, look().state) == (True, "failed")
        with session.turn("Two"):
            pass
    with emit.Session(id="s"):
        assert (look().state, look().counts.prompts, look().counts.errors) == ("idle", 2, 1)


def test_exit_ends_an_open_session_and_no_slow_library_is_imported():
    program = "from turnwatch import emit; import sys; emit.Session(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert records()[-1]["type"] == "session_ended"
    assert not {"textual", "rich", "click", "httpx2", "watchfiles", "sqlite3"} & set(modules)
