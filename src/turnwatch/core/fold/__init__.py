"""Folding one source's events for one session into a `View`, and into the rows that history keeps."""

from collections.abc import Callable, Iterable
from typing import Any

from turnwatch.core import events as ev
from turnwatch.core import leaps
from turnwatch.core.events import CallEnded, CallStarted, Reply, SessionInfo
from turnwatch.core.fold import calls, compactions, errors, facts, requests, steers, turns
from turnwatch.core.fold.errors import RECORD
from turnwatch.core.fold.state import LARGEST, MOST_UNKNOWN_KINDS, OUTPUT, FoldState
from turnwatch.core.leaps import LEAP
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.previews import PREVIEW, any_begins_with_secret
from turnwatch.core.view import Leap, View
from turnwatch.core.view_encoder import ViewEncoder

__all__ = ["LARGEST", "MOST_OPEN", "MOST_UNKNOWN_KINDS", "RECORD", "REMEMBERED", "Fold", "quotes_are_plain"]


class Fold(FoldState):
    """Applies events to a view, in the order of their source. For one thread at a time."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        calls.upgrade(view)
        self.encoder = ViewEncoder()

    def apply(self, event: ev.Event, offset: int = -1, record: bytes = b"") -> None:
        """`event.time` must be set."""
        self.offset = offset
        self.record = record
        if self.view.leap is not None:
            self._weigh_leap(event, self.view.leap)
        _HANDLERS[type(event)](self, event)
        view, time = self.view, event.time
        if time > view.updated:
            if view.started and time - view.updated <= LEAP and type(event) is not SessionInfo:
                view.updated = time
            else:
                self._advance(event)

    def _weigh_leap(self, event: ev.Event, leap: Leap) -> None:
        if type(event) is not SessionInfo:
            for compaction in leaps.weigh(self.view, leap, event.time):
                self.rows.compactions[compaction.number] = compaction

    def _advance(self, event: ev.Event) -> None:
        """To the session's first time, or to one far ahead. Facts about it are no sign of life."""
        view = self.view
        if type(event) is not SessionInfo or not view.updated:
            if event.time - view.updated > LEAP:
                leaps.begin(view, event.time)
            view.updated, view.started = event.time, view.started or event.time


def quotes_are_plain(events: Iterable[object]) -> bool:
    """For `Fold.plain`: whether none of the texts that will be quoted from these events needs masking."""
    outputs, others = [], []
    for event in events:
        if type(event) is CallEnded:
            outputs.append(event.output)
        elif type(event) is CallStarted:
            others.append(event.summary or event.arguments)
        elif type(event) is Reply:
            others.append(event.text)
    return not (any_begins_with_secret(outputs, OUTPUT) or any_begins_with_secret(others, PREVIEW))


_HANDLERS: dict[type, Callable[[FoldState, Any], None]] = {
    ev.SessionInfo: facts.session_info,
    ev.SessionEnded: facts.session_ended,
    ev.TurnStarted: turns.turn_started,
    ev.TurnEnded: turns.turn_ended,
    ev.Prompt: turns.prompt,
    ev.Reply: turns.reply,
    ev.Progress: turns.progress,
    ev.EmptyStep: turns.empty_step,
    ev.Notice: facts.notice,
    ev.UnknownRecord: facts.unknown_record,
    ev.Usage: facts.usage,
    ev.CallStarted: calls.call_started,
    ev.CallEnded: calls.call_ended,
    ev.RequestOpened: requests.request_opened,
    ev.RequestClosed: requests.request_closed,
    ev.Steer: steers.steered,
    ev.CompactionStarted: compactions.compaction_started,
    ev.CompactionEnded: compactions.compaction_ended,
    ev.Failure: errors.failed,
    ev.Rebuilt: facts.rebuilt,
    ev.RelayedProgress: facts.relayed_progress,
    ev.RelayedPresence: facts.relayed_presence,
}
