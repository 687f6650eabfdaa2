"""Dates and intervals: the calendar and the text forms. Instants here are microseconds since 1970."""

import datetime
import re
from typing import NamedTuple

from materializer.localdb.values.types import BOUNDS, DAY, MICROSECONDS, SECOND

_EPOCH = datetime.date(1970, 1, 1).toordinal()
_DAYS_IN_400_YEARS = 146_097
_INSTANT = re.compile(
    r"(-?[0-9]{1,6})-([0-9]{1,2})-([0-9]{1,2})"
    r"(?:T([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})(?:\.([0-9]{1,6})0*)?(Z|[+-][0-9]{2}:[0-9]{2}))?"
)
_INTERVAL = re.compile(
    r"(-?)P(?=.)(?:([0-9]{1,12})W)?(?:([0-9]{1,12})D)?"
    r"(?:T(?=.)(?:([0-9]{1,15})H)?(?:([0-9]{1,15})M)?(?:([0-9]{1,18})(?:\.([0-9]{1,6}))?S)?)?"
)


class Moment(NamedTuple):
    """A point on the calendar. Year 0 is 1 BC."""

    year: int
    month: int
    day: int
    hour: int = 0
    minute: int = 0
    second: int = 0
    microsecond: int = 0


def split(instant: int) -> Moment:
    days, rest = divmod(instant, DAY)
    # The calendar repeats every 400 years, which brings any date within reach of `datetime`.
    cycles, days = divmod(days, _DAYS_IN_400_YEARS)
    date = datetime.date.fromordinal(_EPOCH + days)
    seconds, microsecond = divmod(rest, SECOND)
    year = date.year + 400 * cycles
    return Moment(year, date.month, date.day, seconds // 3600, seconds // 60 % 60, seconds % 60, microsecond)


def instant_of(moment: Moment) -> int | None:
    """The instant of a moment, or None if the calendar has no such moment."""
    cycles, year = divmod(moment.year - 2000, 400)
    try:
        days = datetime.datetime(2000 + year, *moment[1:]).toordinal() - _EPOCH + cycles * _DAYS_IN_400_YEARS
    except (ValueError, OverflowError):
        return None
    return days * DAY + (moment.hour * 3600 + moment.minute * 60 + moment.second) * SECOND + moment.microsecond


def within(value: int | None, kind: str) -> int | None:
    low, high = BOUNDS[kind]
    return value if value is not None and low <= value <= high else None


def parse_date(text: str, kind: str) -> int | None:
    match = _INSTANT.fullmatch(text)
    unit = MICROSECONDS[kind]
    if match is None:
        return None
    *fields, fraction, zone = match.groups()
    if (zone is None) != (unit == DAY) or (fraction and unit != 1) or int(fields[0]) == 0:
        return None
    year, month, day, hour, minute, second = (int(field or 0) for field in fields)
    if year < 0:
        year += 1  # The text form has no year 0.
    microsecond = int((fraction or "").ljust(6, "0"))
    instant = instant_of(Moment(year, month, day, hour, minute, second, microsecond))
    if instant is None:
        return None
    if zone and zone != "Z":
        instant -= int(zone[0] + "1") * (int(zone[1:3]) * 60 + int(zone[4:])) * 60 * SECOND
    return within(instant // unit, kind)


def format_date(value: int, kind: str) -> str:
    moment = split(value * MICROSECONDS[kind])
    year = moment.year if moment.year > 0 else moment.year - 1  # The text form has no year 0.
    text = f"{year}-{moment.month:02}-{moment.day:02}"
    if MICROSECONDS[kind] == DAY:
        return text
    fraction = f".{moment.microsecond:06}" if moment.microsecond else ""
    return f"{text}T{moment.hour:02}:{moment.minute:02}:{moment.second:02}{fraction}Z"


def parse_interval(text: str, kind: str) -> int | None:
    match = _INTERVAL.fullmatch(text)
    if match is None:
        return None
    sign, *fields, fraction = match.groups()
    seconds = sum(int(field or 0) * unit for field, unit in zip(fields, (604_800, 86_400, 3600, 60, 1), strict=True))
    value = seconds * SECOND + int((fraction or "").ljust(6, "0"))
    return within(-value if sign else value, kind)


def format_interval(value: int) -> str:
    if not value:
        return "PT0S"
    days, rest = divmod(abs(value), DAY)
    _, _, _, hours, minutes, seconds, microseconds = split(rest)
    time = ""
    if hours:
        time += f"{hours}H"
    if minutes:
        time += f"{minutes}M"
    if seconds or microseconds:
        time += f"{seconds}.{microseconds:06}".rstrip("0").rstrip(".") + "S"
    text = "-P" if value < 0 else "P"
    if days:
        text += f"{days}D"
    if time:
        text += f"T{time}"
    return text
