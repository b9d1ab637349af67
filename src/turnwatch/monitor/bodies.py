"""Reading whole bodies back from their sources. History keeps only previews."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from turnwatch.channels.repair import repair
from turnwatch.core import events as ev
from turnwatch.core.previews import PREVIEW
from turnwatch.core.secrets import MASK, mask
from turnwatch.core.timeline import Item, Placed
from turnwatch.history.writer import load_bookmark
from turnwatch.monitor.engine import Monitor
from turnwatch.runtimes import registry
from turnwatch.runtimes.api import Format, Unreadable

_MASKED = MASK.decode()
_TELLING = 20  # characters of its start by which a text is known again
_BODY_FIELDS: dict[type, tuple[str, str]] = {
    ev.Prompt: ("Prompt", "text"),
    ev.Reply: ("Reply", "text"),
    ev.CallStarted: ("Arguments", "arguments"),
    ev.CallEnded: ("Output", "output"),
    ev.Steer: ("Message", "text"),
    ev.RequestOpened: ("Request", "text"),
    ev.Failure: ("Message", "message"),
    ev.Notice: ("Notice", "text"),
}


class Body(NamedTuple):
    """One whole text of a timeline item, such as a call's arguments or its output."""

    title: str
    text: str  # masked, but not yet cleaned for the screen


class WholeText(NamedTuple):
    """One text of an event, masked."""

    text: str
    cut_because: str = ""  # why it is only the preview, if it is


def body_field(event: ev.Event) -> str:
    """The name of its field that may be long, if it has one."""
    return _BODY_FIELDS.get(type(event), ("", ""))[1]


def is_cut(preview: str, limit: int = PREVIEW) -> bool:
    """Whether the source may hold more of it. Masking can shorten a preview after it was cut."""
    return len(preview) >= limit or _MASKED in preview


def whole_text(monitor: Monitor, placed: Placed, field: str) -> WholeText:
    """It reads from the source, so it may block."""
    preview = _text(placed.event, field)
    format = format_of(monitor, placed.source)
    record, cause = _record_of(monitor, format, placed)
    if record is None:
        return WholeText(preview, cause * (len(preview) >= PREVIEW))
    if text := text_in(format, placed, field, record):
        return WholeText(mask(text))
    return WholeText(preview, "its source has it only in pieces" * (len(preview) >= PREVIEW))


def format_of(monitor: Monitor, source: str) -> Format | None:
    return registry.format_named(load_bookmark(monitor.history, source).format)


def read_records(monitor: Monitor, events: Iterable[Placed]) -> dict[tuple[str, int], bytes]:
    """By source and offset. Those that cannot be read are left out."""
    offsets: dict[str, list[int]] = {}
    for placed in events:
        if placed.offset >= 0:
            offsets.setdefault(placed.source, []).append(placed.offset)
    found: dict[tuple[str, int], bytes] = {}
    for source, wanted in offsets.items():
        format = format_of(monitor, source)
        if format is None or format.whole_bodies:
            with contextlib.suppress(OSError, Unreadable):  # the callers say what they lack
                found |= {(source, at): record for at, record in monitor.records_at(source, wanted).items()}
    return found


def text_in(format: Format | None, placed: Placed, field: str, record: bytes) -> str:
    """A stored event's whole text, from its record and not yet masked. Empty if the record lacks it."""
    records = repair(record).records
    events = _decode_alone(format, placed.source, records) if format else []
    whole = _find_again(placed.event, field, events)
    return _text(whole, field) if whole else _text_that_begins(getattr(placed.event, field), records)


def _text_that_begins(preview: str, records: list[bytes]) -> str:
    """For a record that means nothing to a decoder that has not seen those before it."""
    start = preview.partition(_MASKED)[0].partition("\n…\n")[0].strip()
    if len(start) < _TELLING:
        return ""
    try:
        values = [msgspec.json.decode(record) for record in records]
    except (msgspec.DecodeError, RecursionError):
        return ""
    found = ""
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and len(value) > len(found) and value.lstrip().startswith(start):
            found = value
    return found


def _record_of(monitor: Monitor, format: Format | None, placed: Placed) -> tuple[bytes | None, str]:
    """The record, or why there is none."""
    if format and not format.whole_bodies:
        return None, "the whole stays on its host"
    try:
        record = monitor.record_at(placed.source, placed.offset) if placed.offset >= 0 else None
    except (OSError, Unreadable) as error:
        return None, "the source is gone" if isinstance(error, FileNotFoundError) else str(error)
    return record, "the source no longer holds it"


def bodies(monitor: Monitor, item: Item) -> list[Body]:
    """It reads from the sources, so it may block. Where one cannot be read, the title says why."""
    found = {body.title: body for placed in item.parts for body in _bodies_of(monitor, placed) if body.text}
    return list(found.values())


def _bodies_of(monitor: Monitor, placed: Placed) -> list[Body]:
    stored = placed.event
    title, field = _BODY_FIELDS.get(type(stored), ("Record", ""))
    preview = _text(stored, field)
    format = format_of(monitor, placed.source)
    record, cause = _record_of(monitor, format, placed)
    if record is None:
        return [Body(f"{title} (only a preview: {cause})", preview)]
    records = repair(record).records
    events = _decode_alone(format, placed.source, records) if field and format else []
    if whole := _find_again(stored, field, events):
        more = _request_details(whole) if isinstance(whole, ev.RequestOpened) else []
        return [Body(title, mask(_text(whole, field))), *more]
    if field and (text := _text_that_begins(getattr(stored, field), records)):
        return [Body(title, mask(text))]
    text = mask(b"\n".join(records).decode())
    return [Body(f"{title} (the whole record)" if field else title, text)] if preview or not field else []


def _text(event: ev.Event, field: str) -> str:
    return str(getattr(event, field, "") or getattr(event, "summary", ""))


def _find_again(stored: ev.Event, field: str, events: list[ev.Event]) -> ev.Event | None:
    """The stored event among those of its record: by its id, or else by the start of its text."""
    alike = [event for event in events if type(event) is type(stored)]
    if named := next((event for event in alike if _ids(event) & _ids(stored)), None):
        return named
    if (
        isinstance(stored, ev.CallStarted)
        and len(alike) == 1
        and isinstance(only := alike[0], ev.CallStarted)
    ):
        if only.tool == stored.tool and stored.summary and only.summary.startswith(stored.summary):
            return only  # a call within a script is stored under the script's id
    start = _text(stored, field).partition("\n…\n")[0][: PREVIEW // 2]
    unnamed = (event for event in alike if getattr(event, "call", "") == getattr(stored, "call", ""))
    return next((event for event in unnamed if mask(_text(event, field)).startswith(start)), None)


def _ids(event: ev.Event) -> set[str]:
    """A decoder that sees a call's end alone may know the call only by the id that the stored end has as `key`."""
    match event:
        case ev.CallEnded():
            return {event.call, event.key} - {""}
        case ev.CallStarted():
            return {event.call} - {""}
        case ev.RequestOpened():
            return {event.request} - {""}
    return set()


def _request_details(request: ev.RequestOpened) -> list[Body]:
    questions = ("\n".join([q.text, *(f"- {option}" for option in q.options)]) for q in request.questions)
    return [Body("Detail", mask(request.detail)), Body("Questions", mask("\n\n".join(questions)))]


def _decode_alone(format: Format, source: str, records: list[bytes]) -> list[ev.Event]:
    decoder = format.decoder(source=source)
    try:
        return [event for record in records for event in decoder.decode(record)]
    except (msgspec.DecodeError, OverflowError):
        return []  # the caller shows the record itself
