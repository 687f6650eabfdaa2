"""Wire-level values, and their conversion to and from proper Python ones.

A wire-level value is hashable and lossless: an int for integers, dates and times, Decimal (scaled) and Uuid;
a str for Utf8, Json, JsonDocument and DyNumber; bytes for String and Yson; a bool, a float, or None for NULL.
"""

import datetime
import json
import reprlib
import struct
import uuid
from decimal import Decimal
from typing import Any

from materializer.database import decimals, times
from materializer.database.wire_types import decimal_shape
from materializer.planning.schema import Type

_DAYS = 49_673  # Up to the end of 2105.
# The first and last days of the wide types.
_FIRST_DAY = -53_375_809
_LAST_DAY = 53_375_807
_WIDEST_INTERVAL = (_LAST_DAY + 1 - _FIRST_DAY) * times.DAY - 1

RANGES = {
    **{f"Int{bits}": (-(1 << bits - 1), (1 << bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"Uint{bits}": (0, (1 << bits) - 1) for bits in (8, 16, 32, 64)},
    "Date": (0, _DAYS - 1),
    "Datetime": (0, _DAYS * 86_400 - 1),
    "Timestamp": (0, _DAYS * times.DAY - 1),
    "Interval": (1 - _DAYS * times.DAY, _DAYS * times.DAY - 1),
    "Date32": (_FIRST_DAY, _LAST_DAY),
    "Datetime64": (_FIRST_DAY * 86_400, (_LAST_DAY + 1) * 86_400 - 1),
    "Timestamp64": (_FIRST_DAY * times.DAY, (_LAST_DAY + 1) * times.DAY - 1),
    "Interval64": (-_WIDEST_INTERVAL, _WIDEST_INTERVAL),
}
"""The least and greatest value of each type that is a plain count."""


def in_range(family: str, value: int) -> int:
    least, greatest = RANGES[family]
    if not least <= value <= greatest:
        raise ValueError("it is out of range")
    return value


def to_float32(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        raise ValueError("it is out of range") from None


def uuid_to_wire(value: uuid.UUID) -> int:
    return int.from_bytes(value.bytes_le, "little")


def to_python(type: Type, value: Any) -> Any:
    """The Python value of a wire-level one. JSON stays text. Raises ValueError for a year outside 1 to 9999."""
    family = type.family
    if value is None:
        return None
    if family in times.UNITS:
        try:
            moment = times.EPOCH + value * times.UNITS[family] * times.MICROSECOND
        except OverflowError:
            raise ValueError(f"The {family} {value} is outside the years that Python has") from None
        return moment.date() if times.UNITS[family] == times.DAY else moment
    match family:
        case "Interval" | "Interval64":
            return datetime.timedelta(microseconds=value)
        case "Uuid":
            return uuid.UUID(bytes_le=value.to_bytes(16, "little"))
        case "Decimal":
            return decimals.from_scaled(value, decimal_shape(type)[1])
        case "DyNumber":
            return Decimal(value)
    return value


def from_python(type: Type, obj: Any) -> Any:
    """The wire-level value of a Python one or its text. Only a Float is rounded; a time without a zone is UTC."""
    if obj is None:
        if not type.optional and type.name != "Null":
            raise ValueError(f"None is not a valid {type.name}: it cannot be NULL")
        return None
    try:
        value = _convert(type, obj)
        return in_range(type.name, value) if type.name in RANGES else value
    except (ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{reprlib.repr(obj)} is not a valid {type.name}: {error}") from None


def _convert(type: Type, obj: Any) -> Any:
    family = type.family
    if family in times.UNITS:
        return _moment(family, obj)
    match family, obj:
        case "Bool", bool():
            return obj
        case "Bool", str() if obj.lower() in ("true", "false"):
            return obj.lower() == "true"
        case "Bool", _:
            raise ValueError("it is neither true nor false")
        case _, bool():
            pass
        case "Interval" | "Interval64", datetime.timedelta():
            return obj // times.MICROSECOND
        case "Interval" | "Interval64", str():
            return times.parse_interval(obj)
        case _, int() | str() if family in RANGES:
            return _integer(obj)
        case "Double", int() | float() | str():
            return float(obj)
        case "Float", int() | float() | str():
            return to_float32(float(obj))
        case "Decimal", int() | float() | str() | Decimal():
            return decimals.to_scaled(decimals.parse_decimal(obj), *decimal_shape(type))
        case "DyNumber", int() | float() | str() | Decimal():
            return decimals.canonical_dynumber(obj)
        case "Uuid", uuid.UUID() | str():
            return uuid_to_wire(uuid.UUID(obj) if isinstance(obj, str) else obj)
        case "String" | "Yson", bytes() | bytearray() | memoryview():
            return bytes(obj)
        case "String" | "Yson", str():
            return obj.encode()
        case "Json" | "JsonDocument", str():
            json.loads(obj)
            return obj
        case "Utf8" | "TzDate" | "TzDatetime" | "TzTimestamp", str():
            obj.encode()  # Refuses lone surrogates.
            return obj
    raise ValueError(f"its Python type is {obj.__class__.__name__}")


def _integer(obj: int | str) -> int:
    try:
        return int(obj)
    except ValueError:
        raise ValueError("it is not a whole number") from None


def _moment(family: str, obj: Any) -> int:
    match obj:
        case datetime.datetime():
            return times.in_units(times.since_epoch(obj), family)
        case datetime.date():
            return times.in_units((obj - times.EPOCH.date()).days * times.DAY, family)
        case str():
            return times.in_units(times.parse_moment(obj), family)
        case int() if not isinstance(obj, bool):
            return int(obj)
    raise ValueError(f"its Python type is {obj.__class__.__name__}")
