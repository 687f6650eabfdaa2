"""Bytes that sort as values do, in any direction. This form is stored in users' databases: never change it.

Each value is a byte that places NULL, and then bytes that no other value's begin with. So several can follow each
other, and inverting one's bytes turns its order round.
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from materializer.database import Key
from materializer.language.sql.branches import Order
from materializer.planning.conversion import FLOATS
from materializer.planning.schema import Column, Type

_INVERTED = bytes(range(255, -1, -1))
_SIGN = 1 << 63


def _of_float(value: float) -> bytes:
    """Both zeros are one value, and so are all NaNs, above infinity."""
    if math.isnan(value):
        return b"\xff" * 8
    [bits] = struct.unpack(">Q", struct.pack(">d", value + 0.0))
    return struct.pack(">Q", bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN))


def _of_bytes(value: bytes) -> bytes:
    return value.replace(b"\0", b"\0\xff") + b"\0\0"


def _of_dynumber(value: str) -> bytes:
    """From its canonical spelling, such as `-.15e2`."""
    if value == "0":
        return b"\1"
    digits, _, power = value.lstrip("-.").partition("e")
    size = (int(power or 0) + 1000).to_bytes(2) + digits.encode() + b"\0"
    return b"\0" + size.translate(_INVERTED) if value.startswith("-") else b"\2" + size


def ascending(kind: Type) -> Callable[[Any], bytes]:
    """What gives the bytes of this type's wire values, other than NULL."""
    if kind.name in FLOATS:
        return _of_float
    encoders: dict[str, Callable[[Any], bytes]] = {
        "String": _of_bytes,
        "Utf8": lambda value: _of_bytes(value.encode()),
        "Uuid": lambda value: value.to_bytes(16, "little"),
        "Decimal": lambda value: (value + (1 << 127)).to_bytes(16),
        "DyNumber": _of_dynumber,
    }
    return encoders.get(kind.family, lambda value: (value + _SIGN).to_bytes(9))


def sort_key(order: Order, columns: Sequence[Column]) -> Callable[[Key], bytes]:
    """What gives the bytes of a row that has these columns."""
    names = [column.name for column in columns]
    items = [(each, names.index(each.name)) for each in order]
    encoders = [
        (at, ascending(columns[at].type), each.is_descending, b"\0" if each.nulls_first else b"\2")
        for each, at in items
    ]

    def of_row(row: Key) -> bytes:
        pieces = []
        for at, encode, is_descending, null in encoders:
            if row[at] is None:
                pieces.append(null)
            else:
                pieces += (b"\1", encode(row[at]).translate(_INVERTED if is_descending else None))
        return b"".join(pieces)

    return of_row
