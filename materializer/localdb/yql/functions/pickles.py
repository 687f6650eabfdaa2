"""StablePickle: bytes that tell the values of one type apart. They behave as YDB's do, but are not the same bytes.

As there, they hold no names of types, an Optional adds to them, both zeros are one value, and so are all NaNs.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

from materializer.localdb.status import unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import STRING, Type
from materializer.localdb.yql.code import Code, emit
from materializer.localdb.yql.functions.registry import Module

FUNCTIONS = Module()
_Packer = Callable[[Any], bytes]


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _of_float(value: float) -> bytes:
    return struct.pack("<d", math.nan if math.isnan(value) else value + 0.0)


def _packer(of: Type) -> _Packer:
    if of.kind in ("Null", "EmptyList"):
        return lambda _: b""
    if of.nullable:
        present = _packer(of.required)
        return lambda value: b"\0" if value is None else b"\1" + present(value)
    if of.kind in ("Tuple", "Struct"):
        members = list(map(_packer, of.items))
        return lambda value: b"".join([pack(each) for pack, each in zip(members, value, strict=True)])
    if of.kind == "List":
        item = _packer(of.items[0])
        return lambda value: len(value).to_bytes(4) + b"".join(map(item, value))
    return _primitive_packer(of)


def _primitive_packer(of: Type) -> _Packer:
    if of.kind in types.FLOATS:
        return _of_float
    if of.kind in ("String", "Yson", "Uuid"):
        return _sized
    if of.kind in ("Utf8", "Json", "JsonDocument"):
        return lambda value: _sized(value.encode())
    if of.kind == "DyNumber":
        return lambda value: _sized(repr(value.as_integer_ratio()).encode())
    if of.kind in (*types.BOUNDS, "Bool", "Decimal"):
        return lambda value: b"%d;" % value
    raise unsupported(f"StablePickle of {of}")


@FUNCTIONS.builtin("StablePickle")
def _stable_pickle(value: Code, /) -> Code:
    return emit("{}({})", STRING, _packer(value.type), value)
