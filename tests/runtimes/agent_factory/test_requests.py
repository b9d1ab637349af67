import json

import pytest

from tests.support.reading import read

ACTION = {
    "action_id": "c",
    "kind": "shell",
    "payload": {"command": "make", "env": {"CI": 1}},
    "risk_class": "write",
}
CALL = {"type": "tool_call", "call_id": "c", "tool": "shell", "arguments": ACTION["payload"]}


def session_after(tmp_path, *events, **envelope):
    events = [{"type": "run_started"}, *events]
    lines = (
        json.dumps(
            {
                "session_id": "s",
                "occurred_at": "2026-09-03T10:00:00Z",
                "event": {"run_id": "r", **event},
                **envelope,
            }
        )
        for event in events
    )
    (tmp_path / "log.jsonl").write_text("\n".join(lines) + "\n")
    return read(tmp_path / "log.jsonl").root


def asks(kind, payload):
    yield {"type": "interaction_requested", "interaction_id": "i", "kind": kind, "payload": payload}
    yield {"type": "run_waiting", "interaction_id": "i"}


@pytest.mark.parametrize(
    ("before", "payload", "text", "detail", "complete"),
    [
        (
            [],
            {"action": ACTION, "reason": "policy", "call_id": "c", "source_event_seq": 4},
            "shell make",
            'command: make\nenv: {"CI":1}\nrisk_class: write\nreason: policy',
            True,
        ),
        (
            [CALL],
            {"why": "new", "call_id": "c"},
            "shell make",
            'command: make\nenv: {"CI":1}\nwhy: new',
            True,
        ),
        ([], {"why": "new", "call_id": "c"}, '{"call_id":"c","why":"new"}', "why: new", False),
        ([CALL], "May I?", "May I?", "May I?", False),
    ],
)
def test_an_approval_is_whole_only_if_its_call_is_known(tmp_path, before, payload, text, detail, complete):
    request = session_after(tmp_path, *before, *asks("action", payload)).pending
    assert (request.kind, request.text, request.detail, request.complete) == (
        "approval",
        text,
        detail,
        complete,
    )


def test_an_approval_that_the_bridge_cut_says_so(tmp_path):
    assert not session_after(tmp_path, *asks("action", {"action": ACTION}), complete=False).pending.complete


def test_options_that_are_not_labels_are_still_shown(tmp_path):
    request = session_after(
        tmp_path, *asks("user_question", {"question": "Which?", "options": [{"id": 1}]})
    ).pending
    assert (request.text, request.questions, request.detail) == ("Which?", (), 'options: [{"id":1}]')


@pytest.mark.parametrize(
    ("resolution", "payload", "answer", "answers"),
    [
        ("rejected", None, "denied", ()),
        ("rejected", {"reason": "run_cancelled"}, "", ()),
        ("answered", {"answer": "Red"}, "", (("Red",),)),
        ("answered", {"colour": 2}, "", (('{"colour":2}',),)),
    ],
)
def test_what_closed_a_request(tmp_path, resolution, payload, answer, answers):
    resolved = {
        "type": "interaction_resolved",
        "interaction_id": "i",
        "resolution": resolution,
        "payload": payload,
    }
    [closed] = session_after(tmp_path, *asks("action", {}), resolved).sightings[0].view.closed_requests
    assert (closed.answer, closed.answers) == (answer, answers)
