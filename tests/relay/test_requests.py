"""Whole requests and answers across the link, and with a side that knows neither."""

import sys

import msgspec

from tests.support.folding import ALIVE, START, at, session
from tests.support.hosts import shown, watching
from turnwatch.core import events as ev
from turnwatch.core.actions import order_for
from turnwatch.core.fold import Fold
from turnwatch.core.merge import merge
from turnwatch.core.session import Sighting
from turnwatch.core.view import SessionKey, View
from turnwatch.monitor.actions import act
from turnwatch.protocol import link as wire
from turnwatch.relay.lines import lines_of, presences_of
from turnwatch.runtimes.api import Presence
from turnwatch.runtimes.remote.decode import RelayedDecoder, labelled
from turnwatch.runtimes.remote.presence import _presence

COMMAND = "make test && " * 5000 + "git push --force"
AGENT = """
from turnwatch import emit

with emit.Session(id="s", accepts=["steer"]) as session, session.turn("Work") as turn:
    turn.approval("make test && " * 5000 + "git push --force", detail="-old\\n+new", cwd="/srv")
    turn.reply(repr((turn.checkpoint(), turn.ask("Colour?", ["Red", "Blue"]))))
    turn.sleep(600)
"""


def test_a_request_crosses_whole_and_words_go_back(far):
    far.start(sys.executable, "-c", AGENT)
    with watching(far.source) as monitor:
        waiting = shown(
            monitor, "s", lambda seen: seen.pending and seen.pending.complete and "deny" in seen.can
        )
        assert (waiting.pending.text, waiting.pending.detail, waiting.pending.cwd) == (
            COMMAND,
            "-old\n+new",
            "/srv",
        )
        # As if this side had not yet heard that the id has gone to another command.
        other = msgspec.structs.replace(waiting, pending=msgspec.structs.replace(waiting.pending, text="ls"))
        stale = (
            monitor.presence(other.key).controls["approve"].send(order_for("approve", other), other).result()
        )
        assert (stale.outcome, far.count("s", "request_closed")) == ("refused", 0)
        assert act(monitor, order_for("deny", waiting, "Not today")).outcome == "confirmed"
        asking = shown(monitor, "s", lambda seen: "answer" in seen.can and seen.pending.questions)
        assert act(monitor, order_for("answer", asking, "blue")).outcome == "confirmed"
        shown(monitor, "s", reply="(['Not today'], ['Blue'])")


def watched(lines, shift=0):
    decoder, fold = RelayedDecoder(), Fold(View(SessionKey("far", "test", "s"), "record"))
    for record in labelled(lines, "far", shift):
        for event in decoder.decode(record):
            fold.apply(event)
    return merge(fold.view.key, [Sighting(0, "via:far", fold.view)], ALIVE, START + 100 + shift)


def test_an_earlier_host_sends_previews_and_is_offered_no_answer_or_message():
    seen = watched(
        [
            b'{"type":"prompt","session":"h","time":1800000000.0,"text":"go"}',
            b'{"type":"request_opened","session":"h","time":1800000001.0,"request":"r","kind":"question"}',
            b'{"type":"standing","session":"h","time":1800000001.0,"epoch":"e","controls":{"deny":"socket"}}',
        ]
    )
    assert (seen.pending.request, seen.pending.complete) == ("r", False)
    presence = _presence(None, seen, seen.sightings[0].view.standing)
    assert presence.hint == "answers need a newer turnwatch on far"
    controls = presence.controls
    assert (list(controls), controls["deny"].takes_message) == (["deny"], False)


def test_an_order_has_no_new_key_that_it_does_not_need():
    order = wire.Act("approve", "native", "s", "90be", turn="t1", request="r")
    assert msgspec.json.encode(order) == (
        b'{"type":"action","action":"approve","runtime":"native","session":"s","ticket":"90be","turn":"t1","request":"r"}'
    )


def relayed(request, barred="", shift=0):
    events = [at(0, ev.Prompt), request]
    waiting = session(events, 9)
    (sighting,), (presence,) = waiting.sightings, presences_of(waiting, Presence(ALIVE), "e", barred).values()
    told = [
        events[0],
        msgspec.structs.replace(request, text=request.text[:1000]),
        msgspec.structs.replace(presence, time=START),
    ]
    lines = lines_of(sighting, told).splitlines()
    assert max(map(len, lines)) < 700_000
    return watched(lines, shift).pending


def test_a_request_is_whole_across_different_clocks_unless_it_is_too_large_or_cannot_be_answered():
    request = at(1, ev.RequestOpened, request="r", text=COMMAND)
    whole = relayed(request, shift=3600)
    assert (whole.text, whole.complete) == (COMMAND, True)
    for cut in (
        relayed(request, barred="--read-only"),
        relayed(msgspec.structs.replace(request, text="\x01" * 150_000)),
    ):
        assert (len(cut.text), cut.complete) == (1000, False)
