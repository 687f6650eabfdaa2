"""The DateTime module, in UTC. The resource that `Split` gives is held as microseconds since 1970."""

import calendar
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import numbers, temporal, types
from materializer.localdb.values.temporal import Moment, split
from materializer.localdb.values.types import DAY, INT32, INT64, INTERVAL, SECOND, UINT8, UINT16, UINT32, UINT64, Type
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call, strict
from materializer.localdb.yql.functions.registry import Function, Module

FUNCTIONS = Module()

_SPLIT = Type("Resource<'DateTime2.TM'>")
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


def _instant(value: Code) -> Code:
    kind = value.type.kind
    if kind in types.WIDE_TIMES:
        raise unsupported(f"the DateTime module on {kind}")
    if kind in (_SPLIT.kind, "Null"):
        return value
    if kind not in types.DATES:
        raise invalid(f"Expected a date or {_SPLIT}, but got: {value.type}")
    return strict(f"{{}} * {types.MICROSECONDS[kind]}", _SPLIT, value)


def _define(name: str, compute: Callable[..., Any], result: Type, *others: Type) -> None:
    """A function of a date, or of a split one, and of further arguments."""

    def build(value: Code, /, *arguments: Code) -> Code:
        if len(arguments) != len(others):
            raise invalid(f"DateTime::{name} takes {1 + len(others)} arguments")
        converted = (
            coercion.convert(code, of.optional_if(code.type.nullable))
            for code, of in zip(arguments, others, strict=True)
        )
        return call(compute, result, _instant(value), *converted)

    FUNCTIONS.builtin(f"DateTime::{name}")(build)


def _joined(moment: Moment) -> int | None:
    return temporal.within(temporal.instant_of(moment), "Timestamp")


def _weekday(instant: int) -> int:
    return (instant // DAY + 3) % 7 + 1


def _start_of_period(instant: int, length: int) -> int:
    return instant - instant % DAY % abs(length) if length else instant


def _start_of_months(count: int, instant: int) -> int | None:
    moment = split(instant)
    return _joined(Moment(moment.year, (moment.month - 1) // count * count + 1, 1))


def _shift_months(factor: int, instant: int, count: int) -> int | None:
    moment = split(instant)
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * factor, 12)
    last_day = calendar.monthrange(2000 + year % 400, month + 1)[1]
    return _joined(moment._replace(year=year, month=month + 1, day=min(moment.day, last_day)))


def _part(name: str, instant: int) -> int:
    value: int = getattr(split(instant), name)
    return value


def _in_units(unit: int, instant: int) -> int:
    return instant // unit


_define("Split", int, _SPLIT)
for _of in (types.DATE, types.DATETIME, types.TIMESTAMP):
    _define(f"Make{_of.kind}", partial(_in_units, types.MICROSECONDS[_of.kind]), _of)
for _name, _field, _of in (
    ("Year", "year", UINT16),
    ("Month", "month", UINT8),
    ("DayOfMonth", "day", UINT8),
    ("Hour", "hour", UINT8),
    ("Minute", "minute", UINT8),
    ("Second", "second", UINT8),
    ("MicrosecondOfSecond", "microsecond", UINT32),
):
    _define(f"Get{_name}", partial(_part, _field), _of)
_define("GetMillisecondOfSecond", lambda instant: instant % SECOND // 1000, UINT32)
_define("GetDayOfWeek", _weekday, UINT8)
_define("GetDayOfYear", lambda instant: (instant - (_start_of_months(12, instant) or 0)) // DAY + 1, UINT16)
_define("GetMonthName", lambda instant: _MONTHS.split()[split(instant).month - 1].encode(), types.STRING)
_define("GetDayOfWeekName", lambda instant: _WEEKDAYS.split()[_weekday(instant) - 1].encode(), types.STRING)
_define("StartOfDay", lambda instant: instant - instant % DAY, _SPLIT.optional)
_define("StartOfWeek", lambda at: temporal.within((at // DAY - _weekday(at) + 1) * DAY, "Timestamp"), _SPLIT.optional)
_define(
    "StartOf",
    _start_of_period,
    _SPLIT.optional,
    INTERVAL,
)
_define("TimeOfDay", lambda instant: instant % DAY, INTERVAL)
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
    return call(_in_units, UINT32 if unit == SECOND else UINT64, unit, _instant(value))


for _name, _unit in _UNITS.items():
    FUNCTIONS.builtin(f"DateTime::To{_name}")(partial(_to_units, _name))
    _count = INT32 if _unit > SECOND else INT64
    FUNCTIONS.udf(f"DateTime::IntervalFrom{_name}", partial(_scaled, _unit, "Interval"), INTERVAL.optional, _count)
    if _unit <= SECOND:
        _count = UINT32 if _unit == SECOND else UINT64
        FUNCTIONS.udf(f"DateTime::From{_name}", partial(_scaled, _unit, "Timestamp"), types.TIMESTAMP.optional, _count)


def _formatted(pattern: bytes, instant: int) -> bytes:
    at = split(instant)
    month = _MONTHS.split()[at.month - 1]
    second = f"{at.second:02}.{at.microsecond:06}" if at.microsecond else f"{at.second:02}"
    fields = {"Y": at.year, "m": at.month, "d": at.day, "H": at.hour, "M": at.minute}
    words = {"S": second, "z": "+0000", "Z": "GMT", "b": month[:3], "B": month, "%": "%"}
    words |= {letter: f"{number:02}" for letter, number in fields.items()}
    return re.sub(rb"%(.)", lambda match: words[match[1].decode()].encode(), pattern)


@FUNCTIONS.builtin("DateTime::Format")
def _format(pattern: Code, /) -> Function:
    pattern = coercion.convert(pattern, types.STRING)
    if not pattern.is_literal:
        raise unsupported("DateTime::Format with a format that is not a literal")
    if b"%" in re.sub(rb"%[YmdHMSzZbB%]", b"", pattern.value):
        raise invalid("Invalid format character in DateTime::Format")
    return Function("DateTime::Format", lambda value: call(_formatted, types.STRING, pattern, _instant(value)))
