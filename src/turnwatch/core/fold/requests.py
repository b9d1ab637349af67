"""Requests. The view keeps each whole while it is open, and the timeline keeps a preview."""

from msgspec.structs import replace

from turnwatch.core import events as ev
from turnwatch.core.fold.state import FoldState, put
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.requests import (
    ROOM_FOR_REQUESTS,
    answers_preview,
    request_preview,
    requests_in,
    size_of,
    whole_request,
)
from turnwatch.core.view import RequestEnd


def request_opened(fold: FoldState, event: ev.RequestOpened) -> None:
    view = fold.view
    if not view.whole_requests:
        view.requests = {request.request: request for request in requests_in(view)}
        view.whole_requests = True
    known = view.requests.get(event.request)
    others = sum(size_of(request) for request in view.requests.values() if request is not known)
    whole = whole_request(event, ROOM_FOR_REQUESTS - others)
    if known is None:
        put(view.requests, event.request, whole, MOST_OPEN)
        fold.keep(request_preview(event))
    elif (whole.complete, size_of(whole)) > (known.complete, size_of(known)):
        view.requests[event.request] = replace(whole, time=known.time, call=whole.call or known.call)


def request_closed(fold: FoldState, event: ev.RequestClosed) -> None:
    view = fold.view
    if event.answers:
        event = replace(event, answers=answers_preview(event.answers))
    if view.requests.pop(event.request, None):
        view.resumed, view.last_answer = event.time, event
        view.closed_requests.append(
            RequestEnd(
                event.request, event.time, event.answer, answers=event.answers, tentative=event.tentative
            )
        )
        del view.closed_requests[:-REMEMBERED]
        fold.keep(event)
    elif event.answers:  # the end of its call, or the turn that the answer began, may have closed it first
        end = next((end for end in reversed(view.closed_requests) if end.request == event.request), None)
        if end and not end.answers:
            end.answers, end.dropped = event.answers, False
            fold.keep(event)
    elif not event.tentative:
        for end in view.closed_requests:
            if end.tentative and (end.request, end.answer) == (event.request, event.answer):
                end.tentative = False
