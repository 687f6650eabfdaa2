"""Keys as the Java tool stores them: `{"id": {"t": "i", "v": "42"}}`, with NULL columns left out.

Its dictionary history spells two types differently from its scan positions: a Decimal has no trailing zeros,
and an Interval is in microseconds, not seconds.
"""

import base64
import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from materializer.database import decimals, times
from materializer.database.values import from_python, in_range, to_float32, to_python
from materializer.database.wire_types import decimal_shape
from materializer.planning.schema import Column, Key, Type

_FAMILIES = {
    "a": ("Bool",),
    "b": ("Utf8", "Uuid", "Json", "JsonDocument"),
    "c": ("String",),
    "d": ("Uint64",),
    "e": ("Float",),
    "f": ("Double",),
    "g": ("Int16",),
    "h": ("Int32", "Uint8", "Uint16"),
    "i": ("Int64", "Uint32"),
    "j": ("Decimal",),
    "k": ("Date", "Date32"),
    "l": ("Datetime", "Datetime64"),
    "m": ("Timestamp", "Timestamp64"),
    "n": ("Interval", "Interval64"),
}
_CODES = {family: code for code, families in _FAMILIES.items() for family in families}
_INTEGER_CODES = ("d", "g", "h", "i")


def java_key_to_json(columns: Sequence[Column], key: Key, *, history: bool = False) -> str:
    """A key in the Java tool's form. Raises ValueError if the form cannot hold it exactly."""
    members = {
        column.name: {"t": _code(column), "v": _write(column.type, value, history)}
        for column, value in zip(columns, key, strict=True)
        if value is not None
    }
    return json.dumps(members, ensure_ascii=False, separators=(",", ":"))


def java_key_from_json(columns: Sequence[Column], text: str, *, history: bool = False) -> Key:
    """A key from the Java tool's form. `{}` gives NULLs. Raises ValueError if it is no key of these columns."""
    try:
        members = json.loads(text)
    except RecursionError:
        members = None
    if not isinstance(members, dict):
        raise ValueError("A stored key must be a JSON object")
    if foreign := members.keys() - {column.name for column in columns}:
        raise ValueError(f"The stored key names `{min(foreign)}`, which is not a key column")
    return tuple(_read(column, members[column.name], history) if column.name in members else None for column in columns)


def _code(column: Column) -> str:
    if column.type.family not in _CODES:
        raise ValueError(f"The Java tool cannot store `{column.name}`, a key of type {column.type.name}")
    return _CODES[column.type.family]


def _write(type: Type, value: Any, history: bool) -> str:
    match _CODES[type.family]:
        case "a":
            return "true" if value else "false"
        case "c":
            return base64.urlsafe_b64encode(value).decode()
        case "e" | "f":
            return _write_float(value, single=type.name == "Float")
        case "j":
            return _write_decimal(value, decimal_shape(type)[1], history)
        case "k":
            return times.format_moment(value * times.DAY, "hours").partition("T")[0]
        case "l":
            return times.format_moment(value * times.SECOND, "seconds")
        case "m":
            return times.format_moment(value, _shortest_timespec(value)) + "Z"
        case "n" if history:
            return str(value)
        case "n":
            if value % times.SECOND:
                raise ValueError("The Java tool stores an interval in whole seconds")
            return str(value // times.SECOND)
    return str(to_python(type, value))


def _shortest_timespec(microseconds: int) -> str:
    if microseconds % 1000:
        return "microseconds"
    if microseconds % times.SECOND:
        return "milliseconds"
    return "seconds"


def _write_decimal(value: int, scale: int, history: bool) -> str:
    if abs(value) > decimals.INFINITY:
        raise ValueError("The Java tool cannot store a Decimal that is not a number")
    if abs(value) == decimals.INFINITY:
        value *= 10**scale
    while history and scale and value % 10 == 0:
        value //= 10
        scale -= 1
    return str(Decimal(f"{value}E-{scale}")).upper()


def _write_float(value: float, *, single: bool) -> str:
    if not math.isfinite(value):
        return str(Decimal(value))
    text = repr(value)
    if single:
        # The largest floats have shorter spellings that round up and out of range.
        spellings = (f"{value:.{digits}e}" for digits in range(9))
        text = next(s for s in spellings if abs(float(s)) <= 3.4028235e38 and to_float32(float(s)) == to_float32(value))
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(float(text))
    mantissa, _, exponent = f"{Decimal(text):E}".partition("E")
    whole, _, fraction = mantissa.partition(".")
    return f"{whole}.{fraction.rstrip('0') or '0'}E{int(exponent)}"


def _read(column: Column, member: Any, history: bool) -> Any:
    code = _code(column)
    type = column.type
    match member:
        case {"t": found, "v": str(text)} if found == code or (found in _INTEGER_CODES and code in _INTEGER_CODES):
            pass
        case _:
            raise ValueError(f"The stored value of `{column.name}` is not of type {type.name}")
    if code == "c":
        return base64.b64decode(text, b"-_", validate=True)
    if code == "n":
        unit = 1 if history else times.SECOND
        return in_range(type.name, int(text) * unit)
    if code == "j" and (number := decimals.parse_decimal(text)).is_finite() and number.copy_abs() == decimals.INFINITY:
        return int(number)
    return from_python(type, text)
