"""The probe of `DATE_TRUNC`, at the times where the server's functions and its rules for zones are most in doubt."""

from typing import NamedTuple

from materializer.doctor.probe import Probe, expect
from materializer.doctor.scratch import Scratch
from materializer.planning.time_buckets import truncated
from materializer.planning.yql import Query


class _Case(NamedTuple):
    """A time and the start of its bucket, both in UTC."""

    unit: str
    zone: str | None
    time: str
    start: str

    @property
    def statement(self) -> str:
        source = f"(SELECT Timestamp('{self.time}Z') AS moment) AS t"
        bucket = truncated(self.unit, "t.moment", self.zone)
        return f"SELECT CAST(bucket AS Utf8) AS shown FROM {source} GROUP BY {bucket} AS bucket;"


_CASES = (
    _Case("second", None, "2021-05-16T10:20:30.5", "2021-05-16T10:20:30"),
    _Case("quarter", None, "2021-05-16T10:20:30", "2021-04-01T00:00:00"),
    _Case("week", None, "2021-05-16T10:20:30", "2021-05-10T00:00:00"),
    _Case("month", "America/New_York", "2021-06-01T03:59:59", "2021-05-01T04:00:00"),
    # Half an hour off UTC.
    _Case("hour", "Asia/Kolkata", "2021-05-16T10:20:30", "2021-05-16T09:30:00"),
    # The second run of a repeated hour, and the end of that day and that week.
    _Case("hour", "Europe/Berlin", "2021-10-31T01:30:00", "2021-10-31T01:00:00"),
    _Case("day", "Europe/Berlin", "2021-10-31T22:30:00", "2021-10-30T22:00:00"),
    _Case("week", "Europe/Berlin", "2021-10-31T22:30:00", "2021-10-24T22:00:00"),
    # A skipped midnight, and a repeated one.
    _Case("day", "America/Sao_Paulo", "2017-10-15T12:00:00", "2017-10-15T03:00:00"),
    _Case("day", "America/Havana", "2017-11-05T12:00:00", "2017-11-05T04:00:00"),
    # Buckets that start before the least Timestamp.
    _Case("week", None, "1970-01-02T00:00:00", "1970-01-01T00:00:00"),
    _Case("year", "America/New_York", "1970-01-01T00:00:00", "1970-01-01T00:00:00"),
)


async def _time_buckets(scratch: Scratch) -> str:
    results = await scratch.db.read(Query("\n".join(case.statement for case in _CASES)))
    for case, result in zip(_CASES, results, strict=True):
        [(start,)] = result.tuples()
        expect(
            start == f"{case.start}Z",
            f"The {case.unit} of {case.time}Z in {case.zone or 'UTC'} starts at {start}, and not at {case.start}Z",
        )
    return "Buckets start where they should, also when clocks change"


PROBES = (
    Probe(
        "time buckets",
        _time_buckets,
        "A view with DATE_TRUNC would be refused, or put rows into the wrong buckets."
        " Avoid it, and report this output to the materializer's maintainers.",
    ),
)
