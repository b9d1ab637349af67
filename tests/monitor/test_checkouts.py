import subprocess
import threading

import pytest

from tests.support.commands import objects
from tests.support.native import alive, header, line, spool
from tests.support.waiting import wait_for
from turnwatch.channels.git import Checkout, checkout_of
from turnwatch.monitor import checkouts
from turnwatch.monitor.engine import Monitor
from turnwatch.monitor.presences import Presences
from turnwatch.runtimes.api import Control, Presence


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "shop"
    (folder / "src").mkdir(parents=True)
    git(folder, "init", "-b", "main")
    git(folder, "commit", "--allow-empty", "-m", "Start")
    return folder


def test_a_worktree_has_its_own_branch_and_shares_the_repository(repository, tmp_path):
    git(repository, "worktree", "add", "-b", "fix/vat", tmp_path / "vat")
    assert checkout_of(str(repository / "src")) == (str(repository), "main")
    assert checkout_of(str(tmp_path / "vat")) == (str(repository), "fix/vat")
    git(repository, "checkout", "--detach")
    assert checkout_of(str(repository)) == (str(repository), "")
    assert checkout_of(str(repository / "gone")) is None


def test_only_a_live_session_with_no_branch_of_its_own_takes_its_folders(repository):
    here = line("session", cwd=str(repository))
    spool("live", header("live", **alive()), here)
    spool("told", header("told", **alive()), here, line("session", branch="fix/vat"))
    spool("over", header("over"), here, line("session_ended"))
    assert {s["id"]: s["branch"] for s in objects("sessions")} == {
        "live": "main",
        "told": "fix/vat",
        "over": None,
    }
    for query, found in (("branch:fix/*", {"told"}), ("branch:*", {"live", "told"}), ("branch:vat", set())):
        assert {s["id"] for s in objects("sessions", "-q", query)} == found


def test_a_change_of_branch_shows_while_another_folder_hangs(repository, monkeypatch):
    freed = threading.Event()
    monkeypatch.setattr(checkouts, "REREAD", 0.0)
    monkeypatch.setattr(
        checkouts, "checkout_of", lambda f: Checkout(f, str(freed.wait())) if f == "/lost" else checkout_of(f)
    )
    for name, folder in (("here", repository), ("lost", "/lost")):
        spool(name, header(name, **alive()), line("session", cwd=str(folder)))
    try:
        with Monitor() as monitor:
            monitor.catch_up()
            monitor.start()
            git(repository, "checkout", "-b", "next")
            wait_for(
                lambda: {s.id: s.branch for s in monitor.snapshot.sessions} == {"here": "next", "lost": ""}
            )
    finally:
        freed.set()


def test_a_session_that_only_its_controls_show_to_be_live_takes_its_folders_branch(repository, monkeypatch):
    served = Presence(controls={"steer": Control("server", lambda order: None)})
    monkeypatch.setattr(Presences, "offered", lambda _, key: served if key.id == "served" else Presence())
    for name in ("served", "unknown"):
        spool(name, header(name), line("session", cwd=str(repository)))
    with Monitor() as monitor:
        assert {s.id: s.branch for s in monitor.catch_up().sessions} == {"served": "main", "unknown": ""}
