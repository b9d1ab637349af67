"""Reading durations and dates as people type them."""

import re
from datetime import datetime, timedelta

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "mo": 30 * 86400, "y": 365 * 86400}
_AMOUNT = re.compile(
    r"(\d+(?:\.\d+)?)\s*(?:(mo)(?:nths?)?|(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?"
    r"|(d)(?:ays?)?|(w)(?:eeks?|ks?)?|(y)(?:(?:ea)?rs?)?)\s*"
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATES = (
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%Y",
    "%d.%m.%Y",
)
_TIMES = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p")


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `2 days`."""
    rest, seconds = text.strip().lower(), 0.0
    while found := _AMOUNT.match(rest):
        seconds += float(found[1]) * _UNITS[found[found.lastindex or 0]]
        rest = rest[found.end() :]
    if rest or not text.strip() or seconds > 1e10:
        raise ValueError(f"{text!r} is not a duration: try 90s, 15m, 2h or 3d")
    return seconds


def parse_moment(text: str, now: datetime, end: bool = False) -> float:
    """Seconds since the epoch. `now` is in local time. With `end`, a whole day means its last moment."""
    words = " ".join(text.lower().replace(",", " ").split())
    if words == "now":
        return now.timestamp()
    if _AMOUNT.match(words) and not _calendar(words, now):
        try:
            return now.timestamp() - parse_duration(words.removesuffix(" ago"))
        except ValueError:
            found = None
    else:
        found = _calendar(words, now)
    if found is None or not 1970 < found[0].year < 9000:
        if re.fullmatch(r"\d\d?[/-]\d\d?[/-]\d+", words):
            raise ValueError(f"{text!r} could be day or month first: write it as YYYY-MM-DD")
        raise ValueError(f"{text!r} is not a time: try 2h, 3d, yesterday, monday, 14:30 or {now:%Y-%m-%d}")
    moment, whole_day = found
    return (moment + timedelta(days=1) if end and whole_day else moment).timestamp()


def _calendar(words: str, now: datetime) -> tuple[datetime, bool] | None:
    if day := _day(words, now):
        return day, True
    day_words, _, time_words = words.rpartition(" ")
    day = _day(day_words or "today", now)
    if day and (clock := _first_fit(time_words, _TIMES)):
        moment = day.replace(hour=clock.hour, minute=clock.minute, second=clock.second)
        return (moment - timedelta(days=1) if not day_words and moment > now else moment), False
    try:
        return datetime.fromisoformat(words.upper()), False
    except ValueError:
        return None


def _day(words: str, now: datetime) -> datetime | None:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if words in ("today", "yesterday"):
        return today - timedelta(days=words == "yesterday")
    for number, name in enumerate(_WEEKDAYS):
        if words in (name, name[:3]):
            return today - timedelta(days=(today.weekday() - number) % 7)
    day = _first_fit(words, _DATES)
    if day is None and re.search("[a-z]", words):
        days = (_first_fit(f"{words} {year}", _DATES) for year in (now.year, now.year - 1))
        day = next((day for day in days if day and day.date() <= now.date()), None)
    return day.replace(tzinfo=now.tzinfo) if day else None


def _first_fit(words: str, layouts: tuple[str, ...]) -> datetime | None:
    for layout in layouts:
        try:
            return datetime.strptime(words, layout)
        except ValueError:
            continue
    return None
