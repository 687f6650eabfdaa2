"""ToBytes and FromBytes: a value as it lies in YDB's memory, which is little-endian."""

import struct
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import STRING, Type
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call
from materializer.localdb.yql.functions.registry import Function, Module

FUNCTIONS = Module()
_KINDS = {
    "?": "Bool",
    "b": "Int8",
    "B": "Uint8",
    "h": "Int16",
    "H": "Uint16 Date",
    "i": "Int32 Date32",
    "I": "Uint32 Datetime",
    "q": "Int64 Interval Datetime64 Timestamp64 Interval64",
    "Q": "Uint64 Timestamp",
    "f": "Float",
    "d": "Double",
}
_LAYOUTS = {kind: struct.Struct(f"<{letter}") for letter, kinds in _KINDS.items() for kind in kinds.split()}


def _require_data(of: Type) -> None:
    if of.items:
        raise invalid(f"Expected data or optional of data, but got: {of}")


@FUNCTIONS.builtin("ToBytes")
def _to_bytes(value: Code, /) -> Code:
    _require_data(value.type)
    kind = value.type.kind
    if kind in _LAYOUTS:
        return call(_LAYOUTS[kind].pack, STRING, value)
    if kind in ("String", "Yson", "Uuid"):
        return call(bytes, STRING, value)
    if kind in ("Utf8", "Json"):
        return call(str.encode, STRING, value)
    raise unsupported(f"ToBytes of {value.type}")


def _unpack(layout: struct.Struct, data: bytes) -> Any:
    if len(data) != layout.size:
        raise unsupported(f"FromBytes of {len(data)} bytes to a type of {layout.size}")  # YDB does not check the length
    return layout.unpack(data)[0]


def _from_bytes(data: Code, of: Type, /) -> Code:
    _require_data(of)
    if of.kind not in types.NUMBERS or of.nullable:
        raise unsupported(f"FromBytes to {of}")
    return call(_unpack, of.optional, _LAYOUTS[of.kind], coercion.convert(data, STRING.optional_if(data.type.nullable)))


FUNCTIONS["frombytes"] = Function("FromBytes", _from_bytes, type_argument=1)
