"""The YQL for `DATE_TRUNC`: the instant at which the second, the day or the year of a time starts."""

from materializer.planning.yql import bytes_literal

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_SETBACK = 7 * _HOUR  # The most that clocks have gone back since 1970, in Antarctica/Vostok.

UNITS: dict[str, int] = {
    "second": _SECOND,
    "minute": 60 * _SECOND,
    "hour": _HOUR,
    "day": _DAY + _SETBACK,
    "week": 7 * _DAY + _SETBACK,
    "month": 31 * _DAY + _SETBACK,
    "quarter": 92 * _DAY + _SETBACK,
    "year": 366 * _DAY + _SETBACK,
}
"""The longest that a bucket of each unit can last, in microseconds."""

_FIXED_LENGTHS = {"second": "PT1S", "minute": "PT1M", "hour": "PT1H"}
_TIME = "$sys_time"
_EPOCH = "Timestamp('1970-01-01T00:00:00Z')"


def truncated(unit: str, value: str, zone: str | None) -> str:
    """The `Timestamp?` at which the bucket of `value` starts, by the clocks of `zone` or else of UTC.

    It is NULL only if the value is: a bucket that starts before 1970 starts with 1970, the least `Timestamp`.
    A `Date` stands for its midnight in UTC. A zone that the server does not know fails the query.
    """
    if zone is None and unit != "week":
        return _start_of(unit, value)
    if zone is None:
        start = f"COALESCE({_start_of(unit, _TIME)}, {_EPOCH})"
    else:
        start = f"COALESCE({_local_start(unit, zone)}, {_epoch_if_known(zone)})"
    # With a zone, a `Date` would keep its day or lose it by the zone's side of Greenwich, so it is cast first.
    return f"(({_TIME}) -> (IF({_TIME} IS NOT NULL, {start})))(CAST({value} AS Timestamp))"


def _start_of(unit: str, time: str) -> str:
    if unit in _FIXED_LENGTHS:
        return f"DateTime::MakeTimestamp(DateTime::StartOf({time}, Interval('{_FIXED_LENGTHS[unit]}')))"
    return f"DateTime::MakeTimestamp(DateTime::StartOf{unit.title()}({time}))"


def _in_zone(time: str, zone: str) -> str:
    return f"AddTimezone({time}, {bytes_literal(zone.encode())})"


def _local_start(unit: str, zone: str) -> str:
    local = _in_zone(_TIME, zone)
    since_midnight = f"DateTime::TimeOfDay({local})"
    if unit in _FIXED_LENGTHS:
        # `StartOf` keeps only the reading of the clock, so it would merge the two runs of a repeated hour.
        elapsed = f"DateTime::ToMicroseconds({since_midnight}) % {UNITS[unit]}l"
        return f"{_TIME} - DateTime::IntervalFromMicroseconds({elapsed})"
    if unit == "week":
        # `StartOfWeek` goes back by days of 24 hours, and so misses Monday from near midnight if clocks have changed.
        since_sunday = f"DateTime::IntervalFromDays(DateTime::GetDayOfWeek({local})) + {since_midnight}"
        monday_noon = f"{_TIME} - ({since_sunday} - Interval('P1DT12H'))"
        return _start_of("day", _in_zone(monday_noon, zone))
    return _start_of(unit, local)


def _epoch_if_known(zone: str) -> str:
    """An unknown zone gives NULL too, and must not pass for a time before 1970."""
    complaint = bytes_literal(f"Unknown time zone: {zone}".encode())
    return f"Ensure({_EPOCH}, {_in_zone(_EPOCH, zone)} IS NOT NULL, {complaint})"
