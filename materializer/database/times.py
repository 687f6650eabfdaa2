"""ISO 8601 text for moments and intervals, over YDB's whole range of years, which is wider than Python's."""

import datetime
import re

SECOND = 1_000_000
DAY = 86_400 * SECOND
MICROSECOND = datetime.timedelta(microseconds=1)
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

UNITS = {"Date": DAY, "Date32": DAY, "Datetime": SECOND, "Datetime64": SECOND, "Timestamp": 1, "Timestamp64": 1}
"""Microseconds in one step of each type."""

_CYCLE = 146_097 * DAY  # The calendar repeats every 400 years.
_YEAR = re.compile(r"([+-]\d{4,6})(-.*)", re.ASCII)
_SECONDS = re.compile(r"(?P<sign>-?)(?P<S>\d+)(?:\.(?P<fraction>\d{1,6}))?s", re.ASCII)
_PERIOD = re.compile(
    r"(?P<sign>-?)P(?=.)(?:(?P<W>\d+)W)?(?:(?P<D>\d+)D)?"
    r"(?:T(?=.)(?:(?P<H>\d+)H)?(?:(?P<M>\d+)M)?(?:(?P<S>\d+)(?:\.(?P<fraction>\d{1,6}))?S)?)?",
    re.ASCII,
)
_PERIOD_UNITS = {"W": 7 * DAY, "D": DAY, "H": 3600 * SECOND, "M": 60 * SECOND, "S": SECOND}


def since_epoch(moment: datetime.datetime) -> int:
    """The microseconds since 1970. A moment without a zone is in UTC."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=datetime.UTC)
    return (moment - EPOCH) // MICROSECOND


def parse_moment(text: str) -> int:
    cycles = 0
    if text[:1] in "+-" and (extended := _YEAR.fullmatch(text)):
        cycles, year = divmod(int(extended[1]) - 2000, 400)
        text = f"{2000 + year}{extended[2]}"
    return since_epoch(datetime.datetime.fromisoformat(text)) + cycles * _CYCLE


def format_moment(microseconds: int, timespec: str) -> str:
    """A moment as text, without a zone. Years outside 0000 to 9999 carry a sign."""
    cycles, rest = divmod(microseconds, _CYCLE)
    moment = (EPOCH + rest * MICROSECOND).replace(tzinfo=None)
    year = moment.year + 400 * cycles
    return (f"{year:04d}" if 0 <= year <= 9999 else f"{year:+05d}") + moment.isoformat(timespec=timespec)[4:]


def parse_interval(text: str) -> int:
    match = _PERIOD.fullmatch(text) or _SECONDS.fullmatch(text)
    if match is None:
        raise ValueError("write an interval as PT1.5S or 1.5s")
    parts = match.groupdict()
    total = sum(int(parts.get(letter) or 0) * unit for letter, unit in _PERIOD_UNITS.items())
    total += int((parts["fraction"] or "").ljust(6, "0"))
    return -total if parts["sign"] else total


def format_interval(microseconds: int) -> str:
    """An interval as YQL's `Interval("P1DT2H0.5S")` takes it."""
    rest = abs(microseconds)
    parts = {}
    for letter in "DHM":
        count, rest = divmod(rest, _PERIOD_UNITS[letter])
        parts[letter] = f"{count}{letter}" if count else ""
    seconds = f"{rest // SECOND}.{rest % SECOND:06d}".rstrip("0").rstrip(".")
    time = parts["H"] + parts["M"] + (f"{seconds}S" if rest or not microseconds else "")
    return f"{'-' if microseconds < 0 else ''}P{parts['D']}{time and 'T'}{time}"


def in_units(microseconds: int, family: str) -> int:
    count, rest = divmod(microseconds, UNITS[family])
    if rest:
        raise ValueError(f"it is not a whole {'day' if UNITS[family] == DAY else 'second'}")
    return count
