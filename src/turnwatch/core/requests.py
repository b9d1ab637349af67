"""Open requests: how much of one is kept, and merging what several sources show of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from turnwatch.core.events import Answers, Question, RequestOpened
from turnwatch.core.limits import SLACK
from turnwatch.core.previews import MESSAGE, preview
from turnwatch.core.secrets import MASKED_WORDS, mask, mask_bytes
from turnwatch.core.view import View

LONGEST_REQUEST = 200_000  # characters of its text, and again of its detail
ROOM_FOR_REQUESTS = 280_000  # characters in one view; further requests are kept as previews
MOST_QUESTIONS = 50
MOST_OPTIONS = 500


def kind_of(request: RequestOpened) -> Literal["approval", "question", "plan"]:
    return "plan" if request.plan and request.kind == "question" else request.kind


def digest(request: RequestOpened) -> str:
    """Of all that an operator is shown, to tell whether a request is still the one that they saw."""
    import hashlib

    shown = (request.kind, request.text, request.detail, request.cwd, request.questions)
    return hashlib.sha256(ascii(msgspec.to_builtins(shown)).encode()).hexdigest()[:32]


def size_of(request: RequestOpened) -> int:
    asked = (text for q in request.questions for text in (q.text, *q.options, *q.descriptions))
    return len(request.text) + len(request.detail) + sum(map(len, asked))


def whole_request(request: RequestOpened, room: int = ROOM_FOR_REQUESTS) -> RequestOpened:
    """The request as a view keeps it while it is open. What is past the limits is cut, and it says so."""
    kept = replace(
        request,
        text=preview(request.text, LONGEST_REQUEST),
        detail=preview(request.detail, LONGEST_REQUEST),
        cwd=preview(request.cwd, LONGEST_REQUEST),
        questions=tuple(map(_with_fewer_options, request.questions[:MOST_QUESTIONS])),
    )
    if size_of(kept) > room:
        return request_preview(request)
    return request if kept == request and not _may_hide_a_command(kept) else replace(kept, complete=False)


def _may_hide_a_command(request: RequestOpened) -> bool:
    """Whether something that is or will be masked is more than one plain word to a shell.

    Some agents ask leave for a call by a question, and some have its command in the detail.
    """
    texts = (request.text, request.detail) if request.kind == "approval" or request.call else ()
    return any(MASKED_WORDS.decode() in mask(text, mark_words=True) for text in texts)


def _with_fewer_options(question: Question) -> Question:
    return replace(
        question, options=question.options[:MOST_OPTIONS], descriptions=question.descriptions[:MOST_OPTIONS]
    )


def masked_request(request: RequestOpened) -> RequestOpened:
    """For a request that has not been through history, which masks what it stores."""
    encoded = msgspec.json.encode(request)
    masked = mask_bytes(encoded)
    return request if masked is encoded else msgspec.json.decode(masked, type=RequestOpened)


def request_preview(request: RequestOpened) -> RequestOpened:
    """The request as the timeline keeps it."""
    text, cwd = preview(request.text, MESSAGE), preview(request.cwd, MESSAGE)
    kept = replace(request, text=text, cwd=cwd, detail="", questions=())
    return request if kept == request else replace(kept, complete=False)


def answers_preview(answers: Answers) -> Answers:
    """Answers as a view and the timeline keep them."""
    return tuple(
        tuple(preview(text, MESSAGE) for text in texts[:MOST_OPTIONS]) for texts in answers[:MOST_QUESTIONS]
    )


def requests_in(view: View) -> Iterator[RequestOpened]:
    """A view's open requests. An earlier version stored only the start of their text, and no detail."""
    for request in view.requests.values():
        yield request if view.whole_requests else replace(request, complete=False)


def merge_requests(per_view: Iterable[tuple[View, Sequence[RequestOpened]]]) -> list[RequestOpened]:
    """Each request once, the oldest first. Two views mean the same one if its id or its call is the same."""
    merged: list[tuple[View, RequestOpened]] = []
    for view, requests in per_view:
        unmatched = dict(enumerate(merged))
        places = {r.request: _take(unmatched, _ids, r) for r in requests}
        for request in requests:
            place = places[request.request]
            if place is None:
                place = _take(unmatched, _call_ids, request)
            if place is None:
                merged.append((view, request))
            else:
                merged[place] = _fuller(merged[place], (view, request))
    return sorted((request for _, request in merged), key=lambda request: request.time)


def as_their_host_has_them(previews: Sequence[RequestOpened], views: Iterable[View]) -> list[RequestOpened]:
    """A relayed view's requests are previews. Its host sends them whole with the session's presence."""
    sent = [request for view in views if view.standing for request in view.standing.requests]
    ids = {request.request for request in previews}

    def is_whole_of(shown: RequestOpened, whole: RequestOpened) -> bool:
        by_call = bool(shown.call) and whole.call == shown.call and whole.request not in ids
        return (whole.request == shown.request or by_call) and abs(whole.time - shown.time) <= SLACK

    return [next((whole for whole in sent if is_whole_of(shown, whole)), shown) for shown in previews]


def _ids(request: RequestOpened) -> set[str]:
    return {request.request}


def _call_ids(request: RequestOpened) -> set[str]:
    return {request.call, request.call_key} - {""}


def _take(
    unmatched: dict[int, tuple[View, RequestOpened]],
    ids: Callable[[RequestOpened], set[str]],
    like: RequestOpened,
) -> int | None:
    place = next((place for place, (_, r) in unmatched.items() if ids(r) & ids(like)), None)
    if place is not None:
        del unmatched[place]
    return place


def _fuller(one: tuple[View, RequestOpened], other: tuple[View, RequestOpened]) -> tuple[View, RequestOpened]:
    """One account is taken as it is, so that an id never stands beside another request's command."""
    same_id = one[1].request == other[1].request

    def worth(account: tuple[View, RequestOpened]) -> tuple[bool, bool, bool, int]:
        view, request = account
        # An answer must name the id by which a live source knows the request.
        is_live = not same_id and view.role != "record"
        return is_live and view.agent is not None, request.complete, is_live, size_of(request)

    view, request = max(one, other, key=worth)
    return view, replace(request, time=one[1].time, call=one[1].call or other[1].call)
