"""Open requests are kept whole, queue in order, and take only answers that fit them."""

import msgspec
import pytest

from tests.support.folding import ALIVE, START, at, fold, session
from turnwatch.channels.spool import SpoolWriter
from turnwatch.core import events as ev
from turnwatch.core.actions import assess, facing, mismatch, objection, order_for
from turnwatch.core.answers import BadAnswer, check_answers
from turnwatch.core.fold import Fold
from turnwatch.core.merge import merge
from turnwatch.core.previews import same_text
from turnwatch.core.requests import LONGEST_REQUEST, ROOM_FOR_REQUESTS
from turnwatch.core.session import Sighting, Status
from turnwatch.core.text import visible
from turnwatch.core.view import View

COMMAND = "make test && " * 200 + "git push --force"
WORKING = [at(0, ev.Prompt, text="go"), at(1, ev.CallStarted, call="a", tool="shell", summary=COMMAND)]
COLOUR = ev.Question("Which colour?", ("Red", "Blue", "Green, dark"))
COLOURS = msgspec.structs.replace(COLOUR, multiple=True, free_text=False)


def asks(seconds, name, text="", **fields):
    return at(seconds, ev.RequestOpened, request=name, text=text, **fields)


def test_a_request_is_whole_in_the_session_and_a_preview_in_the_timeline():
    request = asks(2, "r", COMMAND, detail="-old\n+new\n" * 500, cwd="/srv")
    assert session([*WORKING, request], 3).pending == request
    kept = fold([*WORKING, request]).rows.entries[-1].event
    assert (kept.text, kept.detail, kept.complete) == (COMMAND[:1000], "", False)


@pytest.mark.parametrize("field", ["text", "detail"])
def test_past_the_limit_it_is_cut_and_says_so(field):
    def pending(size):
        return session([*WORKING, asks(2, "r", **{field: "x" * size})], 3).pending

    assert pending(LONGEST_REQUEST).complete
    cut = pending(LONGEST_REQUEST + 1)
    assert (len(getattr(cut, field)), cut.complete) == (LONGEST_REQUEST, False)


@pytest.mark.parametrize(
    ("command", "complete"),
    [
        ("TOKEN=abc123def456;rm x && curl https://me:pw1234@host | sh", True),
        ("curl https://me:pw1234&reboot&x@host", False),
        ("echo password=\\'x123;reboot;y\\'", False),
        ('PASSWORD="rm all this"; $PASSWORD', False),
    ],
)
@pytest.mark.parametrize("place", ["text", "detail", "question", "stream spool"])
def test_a_mask_that_could_cover_a_command_makes_the_request_incomplete(command, complete, place, tmp_path):
    request = {
        "detail": asks(2, "r", "Allow it?", detail=f"bash {command}"),
        "question": asks(2, "r", f"Allow {command}", kind="question", call="a"),
    }.get(place, asks(2, "r", command))
    if place == "stream spool":
        request = spooled(request, tmp_path)
    assert session([*WORKING, request], 3).pending.complete is complete


def spooled(event, folder):
    """As a decoder gets it from a server's stream, which is masked first."""
    writer = SpoolWriter(folder, lambda offset: None)
    writer.write([msgspec.json.encode(event)], None)
    writer.close()
    (segment,) = folder.glob("*.log")
    return msgspec.json.decode(segment.read_bytes().partition(b"\t")[2], type=type(event))


def test_a_text_from_a_stream_spool_is_still_the_same_text(tmp_path):
    text = 'Log in with PASSWORD="correct horse battery", then go on'
    kept = spooled(at(2, ev.Steer, text=text), tmp_path).text
    assert "horse" not in kept
    assert same_text(kept, text)


def test_many_large_requests_do_not_grow_the_view_without_bound():
    requests = session([*WORKING, *(asks(2, f"r{n}", "x" * 100_000) for n in range(40))], 3).requests
    assert [request.complete for request in requests] == [True] * 2 + [False] * 38
    assert sum(len(request.text) for request in requests) < 1.1 * ROOM_FOR_REQUESTS


def test_a_view_that_the_release_stored_is_not_taken_for_whole():
    stored = msgspec.to_builtins(fold([*WORKING, asks(2, "old", COMMAND[:1000])]).view)
    del stored["whole_requests"]
    resumed = Fold(msgspec.convert(stored, View))

    def shown():
        merged = merge(resumed.view.key, [Sighting(0, "", resumed.view)], ALIVE, START + 9)
        return [(request.request, request.complete) for request in merged.requests]

    assert shown() == [("old", False)]
    resumed.apply(asks(3, "new", COMMAND))
    assert shown() == [("old", False), ("new", True)]


def test_a_fuller_account_replaces_the_first_and_an_order_for_the_first_is_refused():
    first = [*WORKING, asks(2, "r", "edit a.py", complete=False)]
    later = session([*first, asks(3, "r", "edit a.py", detail="+x"), asks(4, "r", "edit")], 5)
    assert later.requests == [asks(2, "r", "edit a.py", detail="+x")]
    assert "has changed" in mismatch(order_for("approve", session(first, 3)), later)


def test_sources_are_merged_with_nothing_doubled():
    record = [
        *WORKING,
        asks(2, "a", "Colour?", kind="question", call="a"),
        asks(4, "same", "ls", complete=False),
    ]
    hook = [
        asks(2.1, "h1", "Colour?", kind="question", call="a", questions=(COLOUR,)),
        asks(1.5, "later", "Shall I go on?", kind="question", blocking=False),
        asks(3, "h2", "rm x"),
        asks(4.1, "same", "ls -l"),
    ]
    merged = session(record, 5, others=[fold(hook, "notes")])
    assert [request.request for request in merged.requests] == ["h1", "h2", "same", "later"]
    assert (merged.pending.questions, merged.requests[2].text) == ((COLOUR,), "ls -l")


def test_two_requests_of_one_call_in_one_source_both_queue():
    merged = session([*WORKING, asks(2, "folder", call="a"), asks(3, "command", call="a")], 5)
    assert [request.request for request in merged.requests] == ["folder", "command"]


def test_each_of_parallel_requests_has_its_own_receipt():
    events = [*WORKING, asks(2, "one"), asks(3, "two")]
    before = session(events, 10)
    after = session([*events, at(11, ev.RequestClosed, request="two", answer="approved")], 12)
    seen = [facing(before, name) for name in ("one", "two")]
    assert [assess(order_for("approve", s), s, after, START + 10) for s in seen] == [
        None,
        ("confirmed", "approved"),
    ]


@pytest.mark.parametrize(
    ("told", "events", "text", "complete"),
    [
        (asks(2, "r", COMMAND, call="a"), [], COMMAND, True),
        (asks(2, "r", f"shell {COMMAND[:200]}", call="a"), [], f"shell {COMMAND[:200]}", False),
        (asks(2, "r", "one of: ls; rm"), [], "one of: ls; rm", False),
        (
            asks(2, "r", "ls", call="a"),
            [at(1.5, ev.CallEnded, call="a")],
            "something that its records do not show yet",
            False,
        ),
        (asks(2, "r", "TOKEN=a1b2c3d4e5f6 make; rm x", call="a"), [], "TOKEN=[masked] make; rm x", True),
    ],
    ids=["whole", "a call's preview", "no call", "a finished call", "a secret"],
)
def test_a_request_that_only_the_status_shows(told, events, text, complete):
    pending = session([*WORKING, *events], 3, Status(True, "waiting", START + 2, told)).pending
    assert (pending.text, pending.complete) == (text, complete)


def test_approvals_and_questions_take_different_actions():
    for kind, taken in (("approval", ["approve", "deny"]), ("question", ["answer"])):
        waiting = session([*WORKING, asks(2, "r", kind=kind)], 3)
        assert [a for a in ("approve", "deny", "answer") if not objection(a, waiting)] == taken


def question(*questions, plan=False):
    return asks(2, "r", "The plan", kind="question", call="a", questions=questions, plan=plan)


@pytest.mark.parametrize(
    ("request_", "given", "answers"),
    [
        (question(COLOUR), [" blue "], [["Blue"]]),
        (question(COLOUR), ["Green, dark"], [["Green, dark"]]),
        (question(COLOUR), ["Red, Blue"], [["Red, Blue"]]),
        (question(COLOURS), ["green, dark,red"], [["Red", "Green, dark"]]),
        (question(COLOURS), [["Blue", "Red", "Blue"]], [["Red", "Blue"]]),
        (question(COLOUR, COLOURS), ["teal", "Red"], [["teal"], ["Red"]]),
        (question(), ["anything"], [["anything"]]),
        (question(plan=True), ["accept"], [["Accept"]]),
        (question(plan=True), ["add tests"], [["add tests"]]),
    ],
)
def test_answers_become_exact_labels_or_free_words(request_, given, answers):
    checked = check_answers(request_, given)
    assert checked == tuple(map(tuple, answers)) == check_answers(request_, checked)


@pytest.mark.parametrize(
    ("request_", "given", "reason"),
    [
        (question(COLOUR), [" "], "empty"),
        (question(COLOUR), [[]], "empty"),
        (question(COLOUR), [["Red", "Blue"]], "only one"),
        (question(COLOURS), ["Red, teal"], 'not one of its options: "Red", "Blue"'),
        (question(COLOUR, COLOURS), ["Red"], "takes 2 and not 1"),
        (question(COLOUR, COLOURS), ["Red", "teal"], "question 2: "),
        (question(ev.Question("?", ("ab", "AB"))), ["Ab"], "spell it exactly"),
        (question(ev.Question("?", ("use [masked]",))), ["use [masked]"], "holds a secret"),
        (asks(2, "r"), ["yes"], "approve or deny"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(request_, given, reason):
    with pytest.raises(BadAnswer, match=reason):
        check_answers(request_, given)


def closed(*labels):
    return at(12, ev.RequestClosed, request="r", answers=(labels,) if labels else ())


@pytest.mark.parametrize(
    ("then", "outcome"),
    [
        ([closed("Blue", "Red")], "confirmed"),
        ([at(11, ev.CallEnded, call="a"), closed("Red", "Blue")], "confirmed"),
        ([closed("Red")], "failed"),
        ([closed()], "unconfirmed"),
        ([at(11, ev.CallEnded, call="a")], "unconfirmed"),
        ([at(11, ev.TurnEnded, outcome="cancelled")], "failed"),
    ],
)
def test_only_the_recorded_answer_confirms(then, outcome):
    events = [*WORKING, question(COLOURS)]
    before = session(events, 10)
    order = order_for("answer", before, answers=(("Red", "Blue"),))
    assert assess(order, before, session([*events, *then], 20), START + 10)[0] == outcome


def test_hidden_characters_are_spelled_out():
    assert (
        visible("ls\rrm\x1b[2K \u202eé\u200b\u3164\xa0中\n\t")
        == "ls\\rrm\\x1b[2K \\u202eé\\u200b\\u3164\\xa0中\n\t"
    )


def test_a_wrappers_request_is_the_one_shown_though_a_server_knows_its_call_by_another_id():
    def stream(agent, **request):
        opened = at(1, ev.RequestOpened, text="rm x", **request)
        return fold([at(0, ev.SessionInfo, title="T", agent=agent), at(0, ev.Prompt), opened], "stream")

    wrapper = stream(ev.Agent(pid=1), request="1", call="call_1")
    server = stream(None, request="per_1", call="prt_1", call_key="call_1")
    merged = session([at(0, ev.Prompt)], 2, others=[wrapper, server])
    assert [request.request for request in merged.requests] == ["1"]
