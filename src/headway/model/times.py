"""Points in time, as users type them."""

import re
from datetime import UTC, date, datetime, time, timedelta

from headway.model.errors import BadInputError
from headway.model.limits import MAX_SECONDS
from headway.model.units import parse_duration

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2}))?)? ?(am|pm)?"
_NAMED_CLOCKS = {"noon": "12:00", "midnight": "00:00"}
_ISO_DATE = r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}"
_FORMS = "now, +2h, 14:00, 9am, 'tomorrow 9:00', 'thu 14:00' or 2027-01-07T14:00"


def parse_time(text: str, now: datetime, after: datetime | None = None) -> datetime:
    """Read a time in the local zone. One without a date is the next such time after `after`."""
    typed = " ".join(text.lower().split())
    if typed == "now":
        return now
    if typed.startswith("+"):
        return now + timedelta(seconds=parse_duration(typed[1:]))
    try:
        if re.match(_ISO_DATE, typed):
            return in_range(_iso(typed), now)
        day, _, clock = typed.partition(" ") if typed[:1].isalpha() else ("", "", typed)
        if day in _NAMED_CLOCKS and not clock:
            day, clock = "", day
        return _next(day, _clock(clock, day), now, after or now)
    except (ValueError, OverflowError):
        raise BadInputError(f"{text!r} is not a time. Write it like {_FORMS}.") from None


def in_range(moment: datetime, now: datetime) -> datetime:
    if abs((moment - now).total_seconds()) > MAX_SECONDS:
        raise BadInputError(f"{moment.date()} is more than ten years from today.")
    return moment


def from_local(naive: datetime) -> datetime:
    """Refuse a time that the clocks skip. Of one that they repeat, take the first."""
    moment = datetime.fromtimestamp(naive.timestamp(), UTC)
    if moment.astimezone().replace(tzinfo=None) != naive:
        raise BadInputError(
            f"There is no {naive:%H:%M} on {naive.date()} here, since the clocks go forward then."
        )
    return moment


def as_typed(moment: datetime) -> str:
    """A time as the value of an option: local, with its offset only where the clocks repeat it."""
    moment = moment.astimezone()
    naive = moment.replace(tzinfo=None)
    shown = naive if naive.timestamp() == moment.timestamp() else moment
    return shown.isoformat(timespec="seconds" if moment.second else "minutes")


def _iso(typed: str) -> datetime:
    moment = datetime.fromisoformat(typed.upper())
    return moment if moment.tzinfo else from_local(moment)


def _clock(typed: str, day: str) -> time:
    if not typed and (day in ("today", "tomorrow") or _weekday(day) is not None):
        raise BadInputError(f"{day!r} needs a time of day. Write it like '{day} 9:00'.")
    match = re.fullmatch(_CLOCK, _NAMED_CLOCKS.get(typed, typed))
    if not match or not (match[2] or match[4]):
        raise ValueError
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if match[4]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if match[4] == "pm" else 0)
    return time(hour, minute, second)


def _weekday(day: str) -> int | None:
    return next((n for n, name in enumerate(_DAYS) if len(day) >= 3 and name.startswith(day)), None)


def _next(day: str, clock: time, now: datetime, after: datetime) -> datetime:
    def at(when: date, days: int = 0) -> datetime:
        return datetime.combine(when + timedelta(days), clock)

    if day in ("today", "tomorrow"):
        return from_local(at(now.astimezone().date(), 1 if day == "tomorrow" else 0))
    first, weekday = after.astimezone().date(), _weekday(day)
    if day and weekday is None:
        raise ValueError
    ahead = (at(first, days) for days in range(8))
    return from_local(
        next(
            naive
            for naive in ahead
            if naive.timestamp() > after.timestamp() and weekday in (None, naive.weekday())
        )
    )
