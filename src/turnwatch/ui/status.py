"""The top of the main screen: the counts, and what concerns more than one session."""

import time
from collections import Counter
from collections.abc import Sequence

from turnwatch.core.codes import describe
from turnwatch.core.events import Quota
from turnwatch.core.quota import accounts
from turnwatch.core.session import Session
from turnwatch.core.text import age, time_of_day
from turnwatch.monitor.engine import Snapshot
from turnwatch.ui.glyphs import STATES, state_word
from turnwatch.ui.lines import Line, joined, length, spread
from turnwatch.ui.widgets.charts import columns, fullness, meter
from turnwatch.ui.wording import clock

MOST_NOTICES = 2  # of each kind
MOST_QUOTA_LINES = 2
_BETWEEN_ACCOUNTS = ("   ", "")
_BUSY = ("retrying", "compacting")  # counted as working


def header(snapshot: Snapshot, error_rate: Sequence[int], read_only: bool, width: int) -> Line:
    left, quota = _counts(snapshot, read_only, width), joined(_quota(snapshot), _BETWEEN_ACCOUNTS)
    right = [*quota, (" ", "")] if quota and _fits_beside(left, quota, width) else []
    bars = zip(columns(error_rate, 1)[0], error_rate, strict=True)
    rate = [
        ("  errors/min ", "muted"),
        *((bar, "bad") if n else ("▁", "border") for bar, n in bars),
        (" ", ""),
    ]
    return spread(left, right + rate if error_rate and length(left + right + rate) <= width else right, width)


def quota_lines(snapshot: Snapshot, read_only: bool, width: int) -> list[Line]:
    """The accounts' quota, if the header's own line has no room for it."""
    parts = _quota(snapshot)
    if not parts or _fits_beside(
        _counts(snapshot, read_only, width), joined(parts, _BETWEEN_ACCOUNTS), width
    ):
        return []
    lines: list[Line] = []
    for part, brief in zip(parts, _quota(snapshot, brief=True), strict=True):
        part = part if length(part) < width else brief
        if lines and length([*lines[-1], _BETWEEN_ACCOUNTS, *part]) <= width:
            lines[-1] += [_BETWEEN_ACCOUNTS, *part]
        else:
            lines.append([(" ", ""), *part])
    return lines[:MOST_QUOTA_LINES]


def limit_sentence(session: Session) -> str:
    """When the usage limit that it is stopped at resets. Afterwards a finding says so."""
    resets, now = session.limit_resets or 0, time.time()
    return f"Its limit resets in {age(resets - now)}, at {time_of_day(resets, now)}." if resets > now else ""


def _fits_beside(counts: Line, quota: Line, width: int) -> bool:
    return length(counts) + length(quota) + 4 <= width


def _counts(snapshot: Snapshot, read_only: bool, width: int) -> Line:
    # A sub-agent's trouble shows on its parent too, and must not count twice. But it may wait while its parent is idle.
    counted = [session for session in snapshot.sessions if not session.dismissed]
    if any(session.parent for session in counted):
        states = {session.key: session.state for session in snapshot.sessions}
        counted = [
            s for s in counted if s.parent_key not in states or s.state == "waiting" != states[s.parent_key]
        ]
    counts = Counter(map(state_word, counted))
    counts["working"] += sum(counts.pop(word, 0) for word in _BUSY)
    shown = [(counts[word], word, *STATES[word]) for word in STATES if counts[word]]
    title, mode = (" turnwatch  ", "accent bold"), ("read-only  " * read_only, "warning bold")
    spelled = joined([(f"{count} {word}", color)] for count, word, _, color in shown)
    if length([title, mode, *spelled]) <= width:
        return [title, mode, *spelled]
    if length([mode, *spelled]) < width:
        return [(" ", ""), mode, *spelled]
    brief = joined(([(f"{glyph}{count}", color)] for count, _, glyph, color in shown), ("  ", ""))
    return [title if length([title, mode, *brief]) <= width else (" ", ""), mode, *brief]


def _quota(snapshot: Snapshot, brief: bool = False) -> list[Line]:
    """Each account, the fullest first. If `brief`, with only its fullest window."""
    now, parts = time.time(), []
    for account in accounts(snapshot.sessions, now):
        windows = list(account.windows.values())
        windows = [max(windows, key=lambda window: window.used)] if brief else windows
        parts.append([(f"{account.runtime} ", "bold"), *joined(_window(window, now) for window in windows)])
    return parts


def _window(window: Quota, now: float) -> Line:
    color = fullness(window.used / 100)
    resets = f", resets {time_of_day(window.resets, now)}" if window.resets else ""
    return [
        (f"{window.window} {int(window.used)}%", "" if color == "accent" else f"{color} bold"),
        (resets, "muted"),
    ]


def notices(snapshot: Snapshot, sources_key: str) -> list[Line]:
    lines: list[Line] = []
    if snapshot.indexing is not None:
        share = snapshot.indexing
        note = f" {share:.0%}  live sessions work already"
        lines.append([(" indexing ", "info"), *meter(share, 30, "info"), (note, "muted")])
    for cause in snapshot.causes[:MOST_NOTICES]:
        since = clock(min(cause.since, time.time()))[:5]
        what = f" ! {cause.code} in {cause.sessions} sessions since {since}"
        lines.append([(what, "warning bold"), (f"  {describe(cause.code).advice}", "muted")])
    problems = snapshot.problems
    for problem in problems[: MOST_NOTICES if len(problems) <= MOST_NOTICES else 1]:
        source = problem.source if len(problem.source) <= 32 else f"…{problem.source[-31:]}"
        lines.append([(f" ✗ {source}: ", "bad"), (problem.cause, "")])
    if len(problems) > MOST_NOTICES:
        more = f" ✗ {len(problems) - 1} more sources fail: "
        lines.append([(more, "bad"), (sources_key, "accent bold"), (" lists them", "muted")])
    return lines
