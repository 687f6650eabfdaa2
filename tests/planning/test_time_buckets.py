"""The YQL for DATE_TRUNC, run on the local server and compared with buckets that are found another way."""

import datetime
from zoneinfo import ZoneInfo

import pytest
import pytest_asyncio
import ydb

from materializer.planning.time_buckets import UNITS, truncated
from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")

SECOND = 1_000_000
STEP = 15 * 60  # Each zone below is a whole number of these off UTC.
LAST = "2105-12-31T23:59:59"
LABELS = {
    "day": lambda local: local.date(),
    "week": lambda local: local.isocalendar()[:2],
    "month": lambda local: (local.year, local.month),
    "quarter": lambda local: (local.year, (local.month - 1) // 3),
    "year": lambda local: local.year,
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        yield client


def seconds(text):
    return int(datetime.datetime.fromisoformat(f"{text}Z").timestamp())


def expected_start(unit, second, zone):
    def local(at):
        return datetime.datetime.fromtimestamp(at, ZoneInfo(zone or "UTC"))

    if unit not in LABELS:
        clock = local(second)
        elapsed = {"second": 0, "minute": clock.second, "hour": clock.minute * 60 + clock.second}[unit]
        return max(second - elapsed, 0)
    label = LABELS[unit]
    start = second - second % STEP
    for stride in (STEP * 2**power for power in range(16, -1, -1)):
        if start >= stride and label(local(start - stride)) == label(local(second)):
            start -= stride
    return start


@pytest.mark.parametrize(
    ("zone", "around"),
    [
        (None, "2021-01-01T00:00:00"),
        (None, "1970-01-01T00:00:00"),
        (None, LAST),
        ("Europe/Berlin", "2021-03-28T01:00:00"),
        ("Europe/Berlin", "2021-10-31T01:00:00"),
        ("Asia/Jerusalem", "2021-03-26T00:00:00"),  # on a Friday
        ("Asia/Kathmandu", "2020-12-31T18:15:00"),
        ("Australia/Lord_Howe", "2021-04-03T15:00:00"),  # back by half an hour
        ("Australia/Lord_Howe", "2021-10-02T15:30:00"),
        ("America/Asuncion", "2017-10-01T04:00:00"),  # a quarter starts with a skipped midnight
        ("Asia/Tehran", "2021-03-21T20:30:00"),  # and here a week
        ("America/Havana", "2020-11-01T05:00:00"),  # a month starts with a repeated midnight
        ("Antarctica/Vostok", "1994-01-31T17:00:00"),
        ("America/Los_Angeles", "1970-01-01T00:00:00"),
        ("Asia/Kolkata", "1970-01-01T00:00:00"),
        ("Pacific/Kiritimati", LAST),
        ("Etc/GMT+12", LAST),
    ],
)
async def test_a_bucket_starts_with_its_first_instant(db, zone, around):
    near = (seconds(around) + 1800 * halves + nudge for halves in range(-60, 240) for nudge in (-1, 0))
    times = [second for second in near if 0 <= second <= seconds(LAST)]
    rows = ydb.TypedValue(
        [{"moment": second * SECOND + 999_999} for second in times],
        ydb.ListType(ydb.StructType().add_member("moment", ydb.PrimitiveType.Timestamp)),
    )
    columns = ", ".join(f"CAST({truncated(unit, 't.moment', zone)} AS Uint64) AS `{unit}`" for unit in UNITS)
    found = await db.ordered(
        f"""DECLARE $rows AS List<Struct<moment: Timestamp>>;
        SELECT CAST(t.moment AS Uint64) AS micros, {columns} FROM AS_TABLE($rows) AS t ORDER BY micros""",
        rows=rows,
    )
    for second, (micros, *starts) in zip(times, found, strict=True):
        assert starts == [expected_start(unit, second, zone) * SECOND for unit in UNITS], second
        assert all(micros - start < longest for start, longest in zip(starts, UNITS.values(), strict=True))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
async def test_every_type_of_time_gives_the_bucket_of_its_instant_and_null_gives_null(db, zone):
    values = (
        "Date('2021-03-01')",
        "Just(Date('2021-03-01'))",
        "Datetime('2021-03-01T00:00:00Z')",
        "Nothing(Date?)",
        "Nothing(Timestamp?)",
    )
    for unit in UNITS:
        assert truncated(unit, "the_value", zone).count("the_value") == 1
        start = datetime.datetime(1970, 1, 1) + datetime.timedelta(
            seconds=expected_start(unit, seconds("2021-03-01T00:00:00"), zone)
        )
        found = await db.rows(f"SELECT {', '.join(truncated(unit, value, zone) for value in values)}")
        assert found == [(start, start, start, None, None)]


@pytest.mark.parametrize("zone", ["Mars/Olympus", "europe/berlin", "it's"])
async def test_a_zone_that_the_server_does_not_know_fails_the_query(db, zone):
    for unit in UNITS:
        with refused("PRECONDITION_FAILED", "Unknown time zone"):
            await db.run(f"SELECT {truncated(unit, 'CurrentUtcTimestamp()', zone)}")
