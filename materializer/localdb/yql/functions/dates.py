"""The DateTime module, and the built-ins that add and remove a time zone."""

import calendar
import datetime
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from materializer.localdb.status import invalid, terminated, unsupported
from materializer.localdb.values import numbers, temporal, types, zones
from materializer.localdb.values.temporal import Moment, split
from materializer.localdb.values.types import DAY, INT32, INT64, INTERVAL, SECOND, UINT8, UINT16, UINT32, UINT64, Type
from materializer.localdb.values.zones import Zoned
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call, literal, pack, strict
from materializer.localdb.yql.functions.registry import Function, Module

FUNCTIONS = Module()

_SPLIT = Type("Resource<'DateTime2.TM'>")
_FIELDS = dict(zip(map(str.title, Moment._fields), (UINT16, *[UINT8] * 5, UINT32), strict=True))
_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_UNITS = {
    "Days": DAY,
    "Hours": 3600 * SECOND,
    "Minutes": 60 * SECOND,
    "Seconds": SECOND,
    "Milliseconds": 1000,
    "Microseconds": 1,
}


class _Clock(NamedTuple):
    """The resource that `Split` gives. It does not tell which run of a repeated hour its reading is from."""

    reading: int
    zone: str = zones.GMT

    @property
    def moment(self) -> Moment:
        return split(self.reading)

    @property
    def date(self) -> datetime.date:
        return datetime.date(*self.moment[:3])

    @property
    def instant(self) -> int:
        instant = zones.instant_at(self.reading, self.zone)
        if instant is None:
            raise terminated("Error in MakeDatetime")
        return instant

    def showing(self, reading: int | None) -> "_Clock | None":
        """The clock at another reading, or None if that is no `Timestamp`."""
        if reading is None or zones.instant_at(reading, self.zone) is None:
            return None
        return _Clock(reading, self.zone)


def _refuse_wide(value: Code) -> None:
    if value.type.kind in types.WIDE_TIMES:
        raise unsupported(f"time zones and the DateTime module on {value.type.kind}")


@FUNCTIONS.builtin("AddTimezone")
def _add_timezone(value: Code, zone: Code, /) -> Code:
    _refuse_wide(value)
    if value.type.kind not in types.DATES:
        raise invalid(f"Expected (optional) date type, but got: {value.type}")
    if zone.type.kind in types.INTEGERS:
        raise unsupported("a time zone given by its number")
    if zone.type.kind != "String":
        raise invalid(f"Mismatch argument types: a time zone's name is a String, but got: {zone.type}")

    def zoned(plain: int, name: bytes) -> Zoned | None:
        text = name.decode(errors="replace")
        return Zoned(plain, text) if text in zones.names() else None

    return call(zoned, Type(f"Tz{value.type.kind}").optional, value, zone)


@FUNCTIONS.builtin("RemoveTimezone")
def _remove_timezone(value: Code, /) -> Code:
    if value.type.kind not in types.ZONED_DATES:
        raise invalid(f"Expected (optional) date with timezone type, but got: {value.type}")
    return call(int, types.without_zone(value.type), value)


def _clock(value: Code) -> Code:
    _refuse_wide(value)
    kind = value.type.kind
    if kind in (_SPLIT.kind, "Null"):
        return value
    if kind in types.ZONED_DATES:
        return call(lambda zoned: _Clock(zones.reading_of(zoned, kind), zoned.zone), _SPLIT, value)
    if kind not in types.DATES:
        raise invalid(f"Expected a date or {_SPLIT}, but got: {value.type}")
    return strict(f"{{}}({{}} * {types.MICROSECONDS[kind]})", _SPLIT, _Clock, value)


def _define(name: str, compute: Callable[..., Any], result: Type, *others: Type) -> None:
    """A function of a date, or of a split one, and of further arguments."""

    def build(value: Code, /, *arguments: Code) -> Code:
        if len(arguments) != len(others):
            raise invalid(f"DateTime::{name} takes {1 + len(others)} arguments")
        converted = (
            coercion.convert(code, of.optional_if(code.type.nullable))
            for code, of in zip(arguments, others, strict=True)
        )
        return call(compute, result, _clock(value), *converted)

    FUNCTIONS.builtin(f"DateTime::{name}")(build)


def _start_of_period(clock: _Clock, length: int) -> _Clock | None:
    return clock.showing(clock.reading - clock.reading % DAY % abs(length)) if length else clock


def _start_of_week(clock: _Clock) -> _Clock | None:
    """YDB goes back by days of 24 hours, so after a change of the clocks it may reach Sunday or Tuesday."""
    instant = clock.instant - clock.date.weekday() * DAY
    return None if instant < 0 else _Clock(zones.reading_at(instant, clock.zone) // DAY * DAY, clock.zone)


def _start_of_months(count: int, clock: _Clock) -> _Clock | None:
    moment = clock.moment
    return clock.showing(temporal.instant_of(Moment(moment.year, (moment.month - 1) // count * count + 1, 1)))


def _last_day(year: int, month: int) -> int:
    return calendar.monthrange(2000 + year % 400, month)[1]


def _end_of_month(clock: _Clock) -> _Clock | None:
    year, month, *_ = clock.moment
    return clock.showing(temporal.instant_of(Moment(year, month, _last_day(year, month), 23, 59, 59, SECOND - 1)))


def _shift_months(factor: int, clock: _Clock, count: int) -> _Clock | None:
    moment = clock.moment
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * factor, 12)
    day = min(moment.day, _last_day(year, month + 1))
    return clock.showing(temporal.instant_of(moment._replace(year=year, month=month + 1, day=day)))


def _day_of_year(clock: _Clock) -> int:
    return clock.date.timetuple().tm_yday


def _week_of_year(clock: _Clock) -> int:
    """The first week starts on 1 January, and each other one on a Monday."""
    return (_day_of_year(clock) - 1 + clock.date.replace(month=1, day=1).weekday()) // 7 + 1


def _part(name: str, clock: _Clock) -> int:
    value: int = getattr(clock.moment, name)
    return value


def _made(unit: int, clock: _Clock) -> int:
    return clock.instant // unit


def _made_with_zone(unit: int, clock: _Clock) -> Zoned:
    start = clock._replace(reading=clock.reading // unit * unit)
    return Zoned(_made(unit, start), clock.zone)


def _updated(clock: _Clock, changes: tuple[int | None, ...]) -> _Clock | None:
    moment = Moment(*(old if new is None else new for old, new in zip(clock.moment, changes, strict=True)))
    reading = temporal.instant_of(moment)
    if reading is None and clock.zone != zones.GMT:
        raise unsupported("DateTime::Update to a moment that the calendar lacks, in a time zone")
    return clock.showing(reading)


@FUNCTIONS.builtin("DateTime::Update")
def _update(value: Code, /, *leading: Code, **named: Code) -> Code:
    if len(leading) > len(_FIELDS) or named.keys() & {"Timezone", "TimezoneId"}:
        raise unsupported("DateTime::Update of the time zone")
    if unknown := named.keys() - list(_FIELDS)[len(leading) :]:
        raise invalid(f"Unknown or repeated argument name: {min(unknown)}")
    given = dict(zip(_FIELDS, leading, strict=False)) | named
    absent = literal(None, types.NULL)
    changes = [coercion.convert(given.get(name, absent), of.optional) for name, of in _FIELDS.items()]
    return call(_updated, _SPLIT.optional, _clock(value), pack(changes))


_define("Split", lambda clock: clock, _SPLIT)
for _zoned, _plain in types.ZONED_DATES.items():
    _define(f"Make{_plain}", partial(_made, types.MICROSECONDS[_plain]), Type(_plain))
    _define(f"Make{_zoned}", partial(_made_with_zone, types.MICROSECONDS[_plain]), Type(_zoned))
for _field, _of in _FIELDS.items():
    _name = {"Day": "DayOfMonth", "Microsecond": "MicrosecondOfSecond"}.get(_field, _field)
    _define(f"Get{_name}", partial(_part, _field.lower()), _of)
_define("GetMillisecondOfSecond", lambda clock: clock.reading % SECOND // 1000, UINT32)
_define("GetDayOfWeek", lambda clock: clock.date.isoweekday(), UINT8)
_define("GetDayOfYear", _day_of_year, UINT16)
_define("GetWeekOfYear", _week_of_year, UINT8)
_define("GetWeekOfYearIso8601", lambda clock: clock.date.isocalendar().week, UINT8)
_define("GetMonthName", lambda clock: _MONTHS.split()[clock.moment.month - 1].encode(), types.STRING)
_define("GetDayOfWeekName", lambda clock: _WEEKDAYS.split()[clock.date.weekday()].encode(), types.STRING)
_define("GetTimezoneName", lambda clock: clock.zone.encode(), types.STRING)
_define("StartOf", _start_of_period, _SPLIT.optional, INTERVAL)
_define("StartOfDay", partial(_start_of_period, length=DAY), _SPLIT.optional)
_define("StartOfWeek", _start_of_week, _SPLIT.optional)
_define("EndOfMonth", _end_of_month, _SPLIT.optional)
_define("TimeOfDay", lambda clock: clock.reading % DAY, INTERVAL)
for _name, _months in ("Year", 12), ("Quarter", 3), ("Month", 1):
    _define(f"StartOf{_name}", partial(_start_of_months, _months), _SPLIT.optional)
    _define(f"Shift{_name}s", partial(_shift_months, _months), _SPLIT.optional, INT32)


def _scaled(unit: int, kind: str, count: int) -> int | None:
    return temporal.within(count * unit, kind)


def _to_units(name: str, value: Code, /) -> Code:
    unit = _UNITS[name]
    if value.type.kind == "Interval":
        return call(numbers.divide_integers, INT32 if unit > SECOND else INT64, value, unit)
    if unit > SECOND:
        raise invalid(f"DateTime::To{name} expects an Interval, but got: {value.type}")
    _refuse_wide(value)
    kind = types.without_zone(value.type).kind
    if kind not in types.DATES | {"Null"}:
        raise invalid(f"DateTime::To{name} expects a date or an Interval, but got: {value.type}")
    return strict(f"{{}} * {types.MICROSECONDS.get(kind, 1)} // {unit}", UINT32 if unit == SECOND else UINT64, value)


for _name, _unit in _UNITS.items():
    FUNCTIONS.builtin(f"DateTime::To{_name}")(partial(_to_units, _name))
    _count = INT32 if _unit > SECOND else INT64
    FUNCTIONS.udf(f"DateTime::IntervalFrom{_name}", partial(_scaled, _unit, "Interval"), INTERVAL.optional, _count)
    if _unit <= SECOND:
        _count = UINT32 if _unit == SECOND else UINT64
        FUNCTIONS.udf(f"DateTime::From{_name}", partial(_scaled, _unit, "Timestamp"), types.TIMESTAMP.optional, _count)


def _offset_text(clock: _Clock) -> str:
    offset = clock.reading - clock.instant
    hours, minutes = divmod(abs(offset) // (60 * SECOND), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}{minutes:02}"


def _formatted(pattern: bytes, clock: _Clock) -> bytes:
    at = clock.moment
    month = _MONTHS.split()[at.month - 1]
    second = f"{at.second:02}.{at.microsecond:06}" if at.microsecond else f"{at.second:02}"
    fields = {"Y": at.year, "m": at.month, "d": at.day, "H": at.hour, "M": at.minute}
    words = {"S": second, "Z": clock.zone, "b": month[:3], "B": month, "%": "%"}
    words |= {letter: f"{number:02}" for letter, number in fields.items()}
    return re.sub(
        rb"%(.)",
        lambda match: (_offset_text(clock) if match[1] == b"z" else words[match[1].decode()]).encode(),
        pattern,
    )


@FUNCTIONS.builtin("DateTime::Format")
def _format(pattern: Code, /) -> Function:
    pattern = coercion.convert(pattern, types.STRING)
    if not pattern.is_literal:
        raise unsupported("DateTime::Format with a format that is not a literal")
    if b"%" in re.sub(rb"%[YmdHMSzZbB%]", b"", pattern.value):
        raise invalid("Invalid format character in DateTime::Format")
    return Function("DateTime::Format", lambda value: call(_formatted, types.STRING, pattern, _clock(value)))
