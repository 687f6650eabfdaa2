"""Time zones, by the rules of the `tzdata` package, so that they are the same on every machine.

An instant is microseconds since 1970. A reading is what a zone's clocks show, counted in the same way.
"""

import datetime
import functools
from importlib import resources
from typing import Self
from zoneinfo import ZoneInfo

from materializer.localdb.values import temporal
from materializer.localdb.values.types import DAY, MICROSECONDS, SECOND, ZONED_DATES

GMT = "GMT"
"""The zone of a value that has none."""

_EPOCH = datetime.datetime(1970, 1, 1)
_TICK = datetime.timedelta(microseconds=1)


class Zoned(int):
    """A value of `TzDate`, `TzDatetime` or `TzTimestamp`. As in YQL, its zone plays no part in comparisons."""

    zone: str

    def __new__(cls, value: int, zone: str) -> Self:
        zoned = super().__new__(cls, value)
        zoned.zone = zone
        return zoned


@functools.cache
def names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split())


@functools.cache
def _rules(zone: str) -> ZoneInfo:
    with resources.files("tzdata").joinpath("zoneinfo", *zone.split("/")).open("rb") as file:
        return ZoneInfo.from_file(file, zone)


def reading_at(instant: int, zone: str) -> int:
    if zone == GMT:
        return instant
    local = (_EPOCH + instant * _TICK).replace(tzinfo=datetime.UTC).astimezone(_rules(zone))
    return (local.replace(tzinfo=None) - _EPOCH) // _TICK


def instant_at(reading: int, zone: str) -> int | None:
    """None if it is no `Timestamp`. A reading that is repeated or skipped takes the offset from before the change."""
    if zone == GMT:
        return temporal.within(reading, "Timestamp")
    if temporal.within(reading - DAY, "Timestamp") is None and temporal.within(reading + DAY, "Timestamp") is None:
        return None
    offset = _rules(zone).utcoffset(_EPOCH + reading * _TICK)
    assert offset is not None
    return temporal.within(reading - offset // _TICK, "Timestamp")


def reading_of(value: Zoned, kind: str) -> int:
    """A `TzDate` shows the local day of the last second of its day in UTC."""
    if kind == "TzDate":
        return reading_at((value + 1) * DAY - SECOND, value.zone) // DAY * DAY
    return reading_at(value * MICROSECONDS[ZONED_DATES[kind]], value.zone)


def format_zoned(value: Zoned, kind: str) -> str:
    plain = ZONED_DATES[kind]
    text = temporal.format_date(reading_of(value, kind) // MICROSECONDS[plain], plain)
    return f"{text.removesuffix('Z')},{value.zone}"
