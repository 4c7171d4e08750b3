"""Moments in Slurm's notation, which is in local time."""

import re
from datetime import date, datetime, time, timedelta

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_TIME = r"(\d\d?):(\d\d)(?::(\d\d))?\s*([ap]m)?|(\d\d?)\s*([ap]m)|" + "|".join(_HOURS)
_DATE = r"(\d{4})-(\d\d?)-(\d\d?)|(\d\d)[/.]?(\d\d)(?:[/.]?(\d\d))?|today|tomorrow"


def parse_time(text: str, now: datetime | None = None, *, past: bool = False) -> datetime:
    """Read `now+1hour`, `16:00`, `noon`, `tomorrow`, `01/20/27` or `2027-01-20T12:34:00`.

    What the text leaves open is the next such moment, or with `past` that of this day or year.
    Raises ValueError for anything else.
    """
    now = now or datetime.now()
    text = text.strip().lower()
    try:
        if text.startswith("now"):
            return now.astimezone() + _offset(text.removeprefix("now"))
        return _moment(text, now, past).astimezone()
    except OverflowError:
        raise ValueError(text) from None


def format_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%dT%H:%M:%S")


def _offset(text: str) -> timedelta:
    match = re.fullmatch(r"(?:\s*([+-])\s*(\d+)\s*([a-z]*))?", text)
    if not match:
        raise ValueError(text)
    unit = (match[3] or "second").removesuffix("s") + "s"
    if unit not in _UNITS:
        raise ValueError(text)
    return timedelta(seconds=int(f"{match[1]}{match[2]}" if match[1] else 0) * _UNITS[unit])


def _moment(text: str, now: datetime, past: bool) -> datetime:
    clock = re.search(_TIME, text)
    rest = text.replace(clock[0], "", 1).strip(" -") if clock else text
    at = _time_of_day(clock) if clock else time()
    if clock and not rest:
        moment = datetime.combine(now, at)
        return moment if past or moment > now else moment + timedelta(days=1)
    day = re.fullmatch(f"(?:{_DATE})t?", rest)
    if not day:
        raise ValueError(text)
    if day[1]:
        return datetime.combine(date(int(day[1]), int(day[2]), int(day[3])), at)
    if not day[4]:
        return datetime.combine(now + timedelta(days=rest.startswith("tomorrow")), at)
    year = 2000 + int(day[6]) if day[6] else now.year
    moment = datetime.combine(date(year, int(day[4]), int(day[5])), at)
    return moment if past or day[6] or moment > now else moment.replace(year=year + 1)


def _time_of_day(clock: re.Match[str]) -> time:
    if clock[0] in _HOURS:
        return time(_HOURS[clock[0]])
    hour = int(clock[1] or clock[5])
    if half := clock[4] or clock[6]:
        if not 1 <= hour <= 12:
            raise ValueError(clock[0])
        hour = hour % 12 + (12 if half == "pm" else 0)
    return time(hour, int(clock[2] or 0), int(clock[3] or 0))
