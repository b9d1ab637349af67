"""How much of an agent's text is kept, and comparing what was kept.

A piece of a secret is no longer known as one, so text is masked before it is cut. Cut it only with these
functions. What is short enough to keep whole they leave as it is: that is masked when it is stored.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from turnwatch.core.secrets import KEY_START, MASK, has_secret_within, mask, mask_bytes, places_worth_a_look

PREVIEW = 200
MESSAGE = 1000
LONGEST_SECRET = 4000  # a private key of 4096 bits, and what may follow it
_MARGIN = 256  # a secret is known by this much of its start
_LOOK_BACK = 4 * LONGEST_SECRET  # for the start of a secret, with room for the numbers of its lines
_MASKED = MASK.decode()


def preview(text: str, limit: int = PREVIEW) -> str:
    """The start of a text, as history keeps it."""
    if len(text) <= limit:
        return text
    return _masked_start(text, limit) if begins_with_secret(text, limit) else text[:limit]


def begins_with_secret(text: str, limit: int) -> bool:
    """Whether one begins within the first so many characters."""
    size = limit if text.isascii() else len(text[:limit].encode("utf-8", "replace"))
    return has_secret_within(text[: limit + _MARGIN].encode("utf-8", "replace"), size)


def _masked_start(text: str, limit: int) -> str:
    """Masking shortens, which brings later text into view."""
    reach = limit + _MARGIN
    while len(start := mask(text[:reach])) < limit + _MARGIN and reach < len(text):
        reach *= 2
    return start[:limit]


def any_begins_with_secret(texts: Sequence[str], limit: int) -> bool:
    """Like `begins_with_secret` for each, but it may err towards true. One search of them all costs far less."""
    head = slice(limit + KEY_START)
    starts = [text[head].encode("utf-8", "replace") for text in texts]
    if not (starts and (places := places_worth_a_look(b"\n".join(starts)))):
        return False
    offsets = list(accumulate([len(start) + 1 for start in starts], initial=0))
    for place, secrets_at in places:
        index = bisect_right(offsets, place) - 1
        if secrets_at(texts[index][: limit + _MARGIN].encode("utf-8", "replace"), place - offsets[index]):
            return True
    return False


def preview_bytes(data: bytes, limit: int) -> bytes:
    """The start of a raw record, masked however short it is. It may end within a character or an escape."""
    reach = limit + _MARGIN
    while len(start := mask_bytes(data[:reach])) < limit + _MARGIN and reach < len(data):
        reach *= 2
    return start[:limit]


def both_ends(text: str, limit: int) -> str:
    """The start and the end of a text: a command's result is often on its last lines."""
    if len(text) <= limit:
        return text
    if len(text) <= 2 * limit and len(whole := mask(text)) <= limit:
        return whole
    return f"{preview(text, limit // 2)}\n…\n{_ending(text, limit // 2 - 3)}"


def _ending(text: str, limit: int) -> str:
    cut = len(text) - limit
    earliest = max(cut - _LOOK_BACK, 0)
    start = text.find("PRIVATE KEY", earliest, cut)
    if start < 0:
        start = max(text.rfind(" ", earliest, cut), text.rfind("\n", earliest, cut), earliest)
    start = max(start - _MARGIN, 0)
    end = mask(text[start:])
    if start and len(end) < len(text) - start:  # earlier text comes into view, so that must be masked too
        end = mask(text)
    return end[-limit:]


def same_text(one: str, other: str) -> bool:
    """Whether two texts are one message, though a runtime may have trimmed it and history masked it."""
    one, other = preview(one), preview(other)
    if _MASKED in one or _MASKED in other:
        one, other = mask(one), mask(other)
    return one.strip()[: PREVIEW // 2] == other.strip()[: PREVIEW // 2]
