"""Time zones, with the oddities that YDB's DateTime module has in them."""

import pytest
import pytest_asyncio

from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        yield client


def at(time, zone):
    return f"AddTimezone(Timestamp('{time}Z'), '{zone}')"


def made(function, *arguments):
    return f"DateTime::MakeTimestamp(DateTime::{function}({', '.join(arguments)}))"


INDIA = at("2021-05-16T20:10:00.5", "Asia/Kolkata")
REPEATED = at("2021-10-31T01:30:00", "Europe/Berlin")
HOUR = "Interval('PT1H')"


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (INDIA, "2021-05-17T01:40:00.500000,Asia/Kolkata"),
        (f"RemoveTimezone({INDIA})", "2021-05-16T20:10:00.500000Z"),
        (f"DateTime::GetDayOfWeekName({INDIA})", "Monday"),
        (f"DateTime::GetTimezoneName({INDIA})", "Asia/Kolkata"),
        (f"DateTime::TimeOfDay({INDIA})", "PT1H40M0.5S"),
        (f"DateTime::Format('%d %H:%M %z %Z')({INDIA})", "17 01:40 +0530 Asia/Kolkata"),
        (f"DateTime::MakeDate({INDIA})", "2021-05-16"),
        (f"DateTime::MakeTzDate({INDIA})", "2021-05-17,Asia/Kolkata"),
        (f"DateTime::MakeTzDatetime({INDIA})", "2021-05-17T01:40:00,Asia/Kolkata"),
        (made("StartOf", INDIA, HOUR), "2021-05-16T19:30:00Z"),
        (made("StartOfYear", INDIA), "2020-12-31T18:30:00Z"),
        (f"DateTime::ToSeconds({at('1970-01-01T00:01:00', 'Asia/Tokyo')})", "60"),
        (f"{REPEATED} = {at('2021-10-31T01:30:00', 'UTC')}", "true"),
        (f"{REPEATED} > Date('2021-10-31')", "true"),
        (f"{REPEATED} - {HOUR}", "2021-10-31T02:30:00,Europe/Berlin"),
        (f"{REPEATED} - Date('2021-10-31')", "PT1H30M"),
        (made("ShiftMonths", REPEATED, "1"), "2021-11-30T01:30:00Z"),
        (made("Split", REPEATED), "2021-10-31T00:30:00Z"),
        (made("StartOf", REPEATED, HOUR), "2021-10-31T00:00:00Z"),
        (made("StartOfWeek", REPEATED), "2021-10-24T22:00:00Z"),
        (made("StartOfWeek", at("2021-10-31T22:30:00", "Europe/Berlin")), "2021-10-25T22:00:00Z"),
        (made("StartOfDay", at("2017-10-15T12:00:00", "America/Sao_Paulo")), "2017-10-15T03:00:00Z"),
        (f"DateTime::GetYear({at('1970-01-01T00:00:00', 'America/New_York')})", "1969"),
        (made("StartOfDay", at("1970-01-01T12:00:00", "Asia/Tokyo")), None),
        (made("StartOfWeek", "Date('1970-01-04')"), None),
        (made("ShiftYears", INDIA, "1000000"), None),
        ("AddTimezone(Date('2021-05-16'), 'Asia/Tokyo')", "2021-05-17,Asia/Tokyo"),
        ("AddTimezone(Date('2021-05-16'), 'America/New_York')", "2021-05-16,America/New_York"),
        ("AddTimezone(Nothing(Datetime?), Just('UTC'))", None),
        (at("2021-05-16T00:00:00", "asia/tokyo"), None),
        (at("2021-05-16T00:00:00", "Asia"), None),
    ],
)
async def test_value(db, expression, text):
    assert await db.rows(f"SELECT CAST({expression} AS Utf8)") == [(text,)]


@pytest.mark.parametrize(
    ("expression", "status", "fragment"),
    [
        ("AddTimezone(CurrentUtcDate(), 'UTC'u)", "GENERIC_ERROR", "Mismatch argument types"),
        (f"AddTimezone({INDIA}, 'UTC')", "GENERIC_ERROR", "date type"),
        ("RemoveTimezone(CurrentUtcDate())", "GENERIC_ERROR", "with timezone"),
        (f"{INDIA} = 1", "GENERIC_ERROR", "compare"),
        ("AddTimezone(CurrentUtcDate(), 1)", "UNSUPPORTED", "number"),
        (f"CAST({INDIA} AS Date)", "UNSUPPORTED", "RemoveTimezone"),
        (f"{INDIA} ?? CurrentUtcDate()", "UNSUPPORTED", "common type"),
        (INDIA, "UNSUPPORTED", "TzTimestamp"),
    ],
)
async def test_refusal(db, expression, status, fragment):
    with refused(status, fragment):
        await db.run(f"SELECT {expression}")
