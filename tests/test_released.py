"""What each release stored must open, whole, in every later one. Never change the files in released/."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import objects, turnwatch
from tests.support.reading import read
from turnwatch.channels.spool import spool_reader
from turnwatch.history.schema import VERSION
from turnwatch.monitor.bodies import bodies
from turnwatch.monitor.engine import Monitor
from turnwatch.paths import make_private, state_folder

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
OF_THE_PRESENT = {"state", "activity", "findings", "can", "turn", "pending"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def printed_then(path):
    rows = map(json.loads, path.read_text().splitlines())
    return {row["id"]: {key: row[key] for key in row.keys() - OF_THE_PRESENT} for row in rows}


def assert_still_printed(then, now):
    """Keys may have been added since."""
    assert {row["id"]: {key: row[key] for key in then[row["id"]]} for row in now} == then


def install_history(release):
    shutil.copy(release / "history.db", make_private(state_folder()))


def test_the_present_format_has_its_files():
    assert RELEASES[-1].name == str(VERSION)


@each_release
def test_a_history_opens_whole(release):
    install_history(release)
    assert_still_printed(printed_then(release / "sessions.jsonl"), objects("sessions", "--all"))
    assert_still_printed(printed_then(release / "errors.jsonl"), objects("errors"))
    assert [error["session"] for error in objects("errors", "-q", "ledger")] == ["billing-1"]
    assert_still_printed(printed_then(release / "errors.jsonl"), objects("errors", "-q", "host:local"))
    report = turnwatch("report", "billing-1").stdout
    assert "Round the tax" in report and "pytest -x" in report and "| cancel | refused |" in report


@each_release
def test_an_agents_spool_opens_whole(release):
    then = printed_then(release / "sessions.jsonl")
    assert_still_printed({"billing-1": then["billing-1"]}, objects("sessions", release / "agent-spool.jsonl"))


@each_release
def test_a_streams_spool_still_gives_its_bodies(release):
    install_history(release)
    found = read()
    (piped,) = [session for session in found.sessions if session.sightings[0].source.startswith("stdin")]
    folder = make_private(spool_reader(state_folder() / "streams", piped.sightings[0].source).folder)
    shutil.copy(release / "stream-spool.log", folder / f"{0:016}.log")
    reply = next(item for item in found.items[piped.id] if item.kind == "reply")
    with Monitor() as monitor:
        assert bodies(monitor, reply) == [("Reply", "Hello.")]
