"""JSON with comments and trailing commas, as Copilot allows in its settings. An edit keeps every other character."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_TEXT = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"{_TEXT}|(^\ufeff|//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_TEXT}|(,)(?=\s*[]}}])")
_KEY = re.compile(rf"\s*,?\s*({_TEXT})\s*:\s*")


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def parse(text: str) -> Any:
    return json.loads(_plain(text).rstrip() or "{}")


def add(text: str, parents: Sequence[str], key: str, value: Any) -> str:
    """Puts a new member first in the object that `parents` lead to."""
    if not _plain(text).strip():
        text += "\n{}\n" if text.strip() else "{}\n"
    inside = _inside(text, parents)
    first = next(_members(text, inside), None)
    newline = "\r\n" if "\r\n" in text else "\n"
    step = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    is_one_line = first is not None and "\n" not in text[inside : first.start]
    member = f"{json.dumps(key)}: {json.dumps(value, indent=None if is_one_line else step)}"
    if not is_one_line:
        member = f"\n{member}".replace("\n", newline + step * (len(parents) + 1))
    after = "," if first else newline + step * len(parents) if text[inside] == "}" else ""
    return text[:inside] + member + after + text[inside:]


def remove(text: str, parents: Sequence[str], key: str) -> str:
    members = list(_members(text, _inside(text, parents)))
    place, member = [(place, member) for place, member in enumerate(members) if member.key == key][-1]
    plain = _blank(_COMMENT, text)
    before, after = text[: member.start], text[member.end :]
    if comma := re.match(r"\s*,", plain[member.end :]):
        after = after[: comma.end() - 1] + after[comma.end() :]
    elif place:
        comma_at = plain.rindex(",", 0, member.start)
        before = before[:comma_at] + before[comma_at + 1 :]
    if before.rstrip().endswith("{") and after.lstrip().startswith("}"):
        after = after.lstrip()
    if len(text[: member.start].rstrip()) == len(
        plain[: member.start].rstrip()
    ):  # a comment keeps its line's end
        before = before.rstrip()
    return before + after


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """With spaces for the pattern's first group, so that every place stays the same."""
    return pattern.sub(lambda found: " " * len(found[1]) if found[1] else found[0], text)


def _plain(text: str) -> str:
    return _blank(_LAST_COMMA, _blank(_COMMENT, text))


def _inside(text: str, parents: Sequence[str]) -> int:
    """The place after an object's opening brace."""
    place = _plain(text).index("{") + 1
    for key in parents:
        place = {member.key: member for member in _members(text, place)}[key].value_start + 1
    return place


def _members(text: str, place: int) -> Iterator[_Member]:
    plain = _plain(text)
    while found := _KEY.match(plain, place):
        place = json.JSONDecoder().raw_decode(plain, found.end())[1]
        yield _Member(json.loads(found[1]), found.start(1), found.end(), place)
