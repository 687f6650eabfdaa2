"""The YQL for `DATE_TRUNC`: the instant at which the second, the day or the year of a time starts."""

from materializer.planning.yql import bytes_literal

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_CLOCK_CHANGE = 3 * _HOUR

UNITS: dict[str, int] = {
    "second": _SECOND,
    "minute": 60 * _SECOND,
    "hour": _HOUR,
    "day": _DAY + _CLOCK_CHANGE,
    "week": 7 * _DAY + _CLOCK_CHANGE,
    "month": 31 * _DAY + _CLOCK_CHANGE,
    "quarter": 92 * _DAY + _CLOCK_CHANGE,
    "year": 366 * _DAY + _CLOCK_CHANGE,
}
"""The longest that a bucket of each unit can last, in microseconds."""

_INTERVALS = {"second": "PT1S", "minute": "PT1M", "hour": "PT1H"}


def truncated(unit: str, value: str, zone: str | None) -> str:
    """The `Timestamp` at which the bucket of `value` starts, by the clocks of `zone` or else of UTC."""
    time = f"CAST({value} AS Timestamp)"
    if zone is not None:
        time = f"AddTimezone({time}, {bytes_literal(zone.encode())})"
    if unit in _INTERVALS:
        return f"DateTime::MakeTimestamp(DateTime::StartOf({time}, Interval('{_INTERVALS[unit]}')))"
    return f"DateTime::MakeTimestamp(DateTime::StartOf{unit.title()}({time}))"
