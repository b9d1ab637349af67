"""A session database that changes between reads."""

import json
import sqlite3
from contextlib import closing

import pytest
import time_machine

from tests.runtimes.docker_agent.recorded import database
from tests.support.reading import read
from turnwatch.channels.database import DatabaseReader

LATER = "2030-01-01T00:00:00Z"


@pytest.fixture
def path(home):
    return database("normal", home / ".cagent" / "session.db")


def change(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).lastrowid


def add(path, message, kind="message"):
    return change(
        path,
        "INSERT INTO session_items (session_id, position, item_type, message_json) SELECT id, 99, ?, ? FROM sessions",
        kind,
        message if isinstance(message, str) else json.dumps(message),
    )


def test_it_is_found_and_with_no_process_its_sessions_have_ended(path):
    root = read().root
    assert (root.key.runtime, root.state, root.cwd, root.can) == (
        "docker-agent",
        "ended",
        "/home/user/project",
        (),
    )


def test_a_reply_that_grows_in_place_is_read_when_it_is_whole(path):
    add(path, {"role": "user", "content": "More", "created_at": LATER})
    item = add(path, {"role": "assistant", "content": "Thin"})
    assert read(path).root.last_turn == "running"
    whole = {"role": "assistant", "content": "Thinking done.", "created_at": LATER}
    change(path, "UPDATE session_items SET message_json = ? WHERE id = ?", json.dumps(whole), item)
    root = read(path).root
    assert (root.last_turn, root.reply, root.counts.prompts) == ("completed", "Thinking done.", 3)


def test_a_title_that_comes_after_the_last_item(path):
    read(path)
    change(path, "UPDATE sessions SET title = 'Renamed'")
    assert read(path).root.title == "Renamed"


def test_a_fork_adds_none_of_its_origins_errors(path):
    change(path, "INSERT INTO sessions (id, created_at) VALUES ('fork', ?)", LATER)
    columns = "position, item_type, message_json"
    change(
        path, f"INSERT INTO session_items (session_id, {columns}) SELECT 'fork', {columns} FROM session_items"
    )
    add(path, {"role": "user", "content": "More", "created_at": LATER})
    found = read(path)
    fork = next(session for session in found.sessions if session.id == "fork")
    assert (fork.counts.prompts, fork.counts.tool_calls, len(found.errors)) == (1, 0, 2)


@pytest.mark.parametrize("damaged", ['{"role":"user","content":"cut', "[1]", "not json"])
def test_a_damaged_item_is_counted_and_the_rest_is_read(path, damaged):
    add(path, damaged)
    add(path, {"role": 5}, kind="added_later")
    add(path, {"message": "boom", "code": "model_error", "created_at": LATER}, kind="error")
    root = read(path).root
    assert (root.counts.skipped_lines, root.last_turn, root.counts.prompts) == (1, "failed", 2)


def test_errors_outlive_a_deleted_session(path):
    read()
    change(path, "DELETE FROM session_items")
    change(path, "DELETE FROM sessions")
    assert len(read().errors) == 2


def test_a_side_questions_usage_does_not_end_the_watch_on_a_growing_reply(path):
    add(path, {"role": "user", "content": "More", "created_at": LATER})
    item = add(path, {"role": "assistant", "content": "Thin"})
    add(path, {"model": "local/fake", "created_at": LATER}, kind="auxiliary_usage")
    assert read(path).root.last_turn == "running"
    whole = {"role": "assistant", "content": "Thinking done.", "created_at": LATER}
    change(path, "UPDATE session_items SET message_json = ? WHERE id = ?", json.dumps(whole), item)
    root = read(path).root
    assert (root.last_turn, root.reply, root.counts.unknown_records) == ("completed", "Thinking done.", 0)


GAVE_UP = "Execution stopped after reaching the configured "


@pytest.mark.parametrize(
    ("message", "last_turn", "errors"),
    [
        (
            {"content": f"{GAVE_UP}budgets.shell.max_time limit (used 9s of 8s)."},
            "failed",
            [("host.budget", True)],
        ),
        ({"content": f"{GAVE_UP}max_iterations limit (2).", "model": "local/fake"}, "completed", []),
        ({"content": f"{GAVE_UP}timeout."}, "completed", []),
        ({"finish_reason": "length", "tool_calls": [{"id": "c9"}]}, "running", [("llm.truncated", False)]),
    ],
)
def test_a_limit_fails_only_the_turn_that_ends_with_it(path, message, last_turn, errors):
    add(path, {"role": "user", "content": "More", "created_at": LATER})
    add(path, {"role": "assistant", "created_at": LATER, **message})
    found = read(path)
    assert (found.root.last_turn, [(e.code, e.fatal) for e in found.errors[2:]]) == (last_turn, errors)


def test_our_own_data_folder_is_read_beside_the_usual_one(path, home, monkeypatch):
    database("steer", home / "data" / "session.db")
    monkeypatch.setenv("DOCKER_AGENT_DATA_DIR", str(home / "data"))
    assert len(read().sessions) == 2


def test_a_database_is_read_again_once_its_log_has_settled(path):
    """A commit shows to readers a moment after the last change to any file."""
    log = path.with_name(f"{path.name}-wal")
    log.touch()
    reader, signatures = DatabaseReader(str(path), None, None), []
    for age in (0, 1, 60, 3600):
        with time_machine.travel(log.stat().st_mtime + age, tick=False):
            signatures.append(reader.signature())
    assert (len(set(signatures)), signatures[2]) == (3, signatures[3])
