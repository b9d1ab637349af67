"""Looks at and acts on the sessions in the spool folder, with no monitor or history in between."""

import json
import time

from tests.support.waiting import wait_for
from turnwatch.core.actions import order_for
from turnwatch.core.fold import Fold
from turnwatch.core.merge import merge
from turnwatch.core.session import Sighting, Status
from turnwatch.core.view import SessionKey, View
from turnwatch.paths import spool_folder
from turnwatch.runtimes.native.control import Agents
from turnwatch.runtimes.native.decode import NativeDecoder


def _whole_lines(path):
    return path.read_bytes().split(b"\n")[:-1]


def records(*types):
    """Every line in the spool folder, or those of some types."""
    found = [
        json.loads(line) for path in sorted(spool_folder().glob("*.jsonl")) for line in _whole_lines(path)
    ]
    return [record for record in found if not types or record["type"] in types]


def sessions():
    found = []
    for path in sorted(spool_folder().glob("*.jsonl")):
        decoder, folds = NativeDecoder(str(path)), {}
        for line in _whole_lines(path):
            for event in decoder.decode(line):
                if event.session not in folds:
                    key = SessionKey("", event.runtime, event.id or event.session)
                    folds[event.session] = Fold(View(key, event.role))
                folds[event.session].apply(event)
        for fold in folds.values():
            key, sightings = fold.view.key, [Sighting(1, str(path), fold.view)]
            presence = Agents().presence_of(merge(key, sightings, Status(), time.time()))
            session = merge(key, sightings, presence.status if presence else Status(), time.time())
            session.can = tuple(presence.controls if presence else ())
            found.append(session)
    return found


def look(condition=lambda session: True, title=None):
    """Waits for a session that meets the condition."""
    return wait_for(
        lambda: next((s for s in sessions() if title in (None, s.title) and condition(s)), None),
        lambda: [(s.title, s.state, s.activity) for s in sessions()],
    )


def act(action, session, text=""):
    """Raises `Refused` if the agent does. Returns its note for the receipt."""
    return Agents().presence_of(session).controls[action].send(order_for(action, session, text), session)
