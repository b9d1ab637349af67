"""Folding one source's events for one session into a `View`, and into the rows that history keeps."""

from collections.abc import Callable, Iterable
from typing import Any

from turnwatch.core import events as ev
from turnwatch.core import leaps
from turnwatch.core.fold import calls, compactions, errors, facts, requests, steers, turns
from turnwatch.core.fold.errors import RECORD
from turnwatch.core.fold.state import LARGEST, MOST_UNKNOWN_KINDS, OUTPUT, FoldState
from turnwatch.core.leaps import LEAP
from turnwatch.core.limits import MOST_OPEN, REMEMBERED
from turnwatch.core.previews import PREVIEW, any_begins_with_secret
from turnwatch.core.view import View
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
        time, kind, view = event.time, type(event), self.view
        if view.leap is not None and kind is not ev.SessionInfo:
            for compaction in leaps.weigh(view, view.leap, time):
                self.rows.compactions[compaction.number] = compaction
        _HANDLERS[kind](self, event)
        view = self.view
        if time > view.updated and (kind is not ev.SessionInfo or not view.updated):
            if time - view.updated > LEAP:
                leaps.begin(view, time)
            view.updated = time
            if not view.started:
                view.started = time


def quotes_are_plain(events: Iterable[object]) -> bool:
    """For `Fold.plain`: whether none of the texts that will be quoted from these events needs masking."""
    texts = []
    for event in events:
        if type(event) is ev.CallEnded:
            texts.append((event.output, OUTPUT))
        elif type(event) is ev.CallStarted:
            texts.append((event.summary or event.arguments, PREVIEW))
        elif type(event) is ev.Reply:
            texts.append((event.text, PREVIEW))
    return not (texts and any_begins_with_secret(texts))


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
