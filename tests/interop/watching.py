"""Asks turnwatch about sessions and acts on them, through its command line."""

import json

import psutil

from tests.support.commands import objects, turnwatch
from tests.support.waiting import wait_for


def session_where(*sources, fits=lambda session: True, **wanted):
    """Waits until a session has these values."""
    seen = []

    def find():
        seen[:] = objects("sessions", "--all", *sources)
        return next((s for s in seen if wanted.items() <= s.items() and fits(s)), None)

    return wait_for(find, lambda: f"a session with {wanted} among {json.dumps(seen, indent=1)}")


def act(action, session, *arguments, outcome="confirmed"):
    done = turnwatch(action, session["id"], *arguments, "--yes", "--json", "--timeout", 60)
    assert done.stdout, done.stderr
    receipt = json.loads(done.stdout)
    assert (receipt["outcome"], done.returncode) == (outcome, int(outcome != "confirmed")), receipt
    return receipt


def errors_of(session):
    """Each as (code, HTTP status, fatal)."""
    found = objects("errors", "--session", session["id"])
    return [(error["code"], error["http_status"], error["fatal"]) for error in found]


def submit(pane, text):
    pane.type(text)
    pane.wait_for(text)
    pane.press("Enter")


def is_sleeping(agent):
    """Whether a `sleep` runs below this pane or process."""
    below = {child.pid for child in psutil.Process(agent.pid).children(recursive=True)}
    return any(p.pid in below and p.info["name"] == "sleep" for p in psutil.process_iter(["name"]))
