"""Values of every YQL type as the plain data that JSON can hold, with nothing lost."""

import base64
import functools
import math
from collections.abc import Iterator
from typing import Any

from materializer.database import times
from materializer.database.rows import Rows
from materializer.database.sdk import ydb_value_pb2
from materializer.database.values import to_float32, to_python
from materializer.database.wire_types import WIDE, type_from_wire
from materializer.planning.schema import Type


def plain_rows(rows: Rows) -> Iterator[list[Any]]:
    """Each row's values, in the order of its columns.

    What JSON has no type for is text. Bytes are text too if they are UTF-8, and otherwise `{"base64": ...}`.
    """
    types = [ydb_value_pb2.Column.FromString(column).type for column in rows.header]
    for row in rows.encoded:
        yield list(map(_plain, types, ydb_value_pb2.Value.FromString(row).items))


def _plain(of: Any, cell: Any) -> Any:
    match of.WhichOneof("type"):
        case "optional_type":
            return _optional(of.optional_type.item, cell)
        case "tagged_type":
            return _plain(of.tagged_type.type, cell)
        case "list_type" | "empty_list_type":
            return [_plain(of.list_type.item, item) for item in cell.items]
        case "tuple_type":
            return list(map(_plain, of.tuple_type.elements, cell.items))
        case "struct_type":
            members = zip(of.struct_type.members, cell.items, strict=True)
            return {member.name: _plain(member.type, item) for member, item in members}
        case "dict_type" | "empty_dict_type":
            key, payload = of.dict_type.key, of.dict_type.payload
            return [[_plain(key, pair.key), _plain(payload, pair.payload)] for pair in cell.pairs]
        case "variant_type" if of.variant_type.HasField("struct_items"):
            member = of.variant_type.struct_items.members[cell.variant_index]
            return {member.name: _plain(member.type, cell.nested_value)}
        case "variant_type":
            element = of.variant_type.tuple_items.elements[cell.variant_index]
            return {str(cell.variant_index): _plain(element, cell.nested_value)}
    return _scalar(of, cell)


def _optional(item: Any, cell: Any) -> Any:
    """An optional that holds another is a list of one, so that `Just(NULL)` is not taken for NULL."""
    if cell.HasField("null_flag_value"):
        return None
    inner = cell.nested_value if cell.HasField("nested_value") and not _is_variant(item) else cell
    return [_plain(item, inner)] if item.HasField("optional_type") else _plain(item, inner)


def _is_variant(of: Any) -> bool:
    """Whether a nested value of this type is a variant's payload, and not one more level of an optional."""
    match of.WhichOneof("type"):
        case "optional_type":
            return _is_variant(of.optional_type.item)
        case "tagged_type":
            return _is_variant(of.tagged_type.type)
    return bool(of.HasField("variant_type"))


def _scalar(of: Any, cell: Any) -> Any:
    field = cell.WhichOneof("value")
    if field in (None, "null_flag_value"):
        return None
    type, value = _type(of.SerializeToString()), getattr(cell, field)
    if field == WIDE:
        return _wide(type, cell.high_128 << 64 | value)
    if field == "bytes_value":
        return _text_or_base64(value)
    if isinstance(value, float):
        return _number(value, single=field == "float_value")
    if type.family in times.UNITS:
        return _moment(value, times.UNITS[type.family])
    if type.family in ("Interval", "Interval64"):
        return times.format_interval(value)
    return value


@functools.lru_cache(maxsize=256)
def _type(serialized: bytes) -> Type:
    return type_from_wire(ydb_value_pb2.Type.FromString(serialized))


def _wide(type: Type, value: int) -> str:
    if type.family == "Uuid":
        return str(to_python(type, value))
    return format(to_python(type, value - (1 << 128) if value >> 127 else value), "f")


def _text_or_base64(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _number(value: float, *, single: bool) -> float | str:
    """A Float has the fewest digits that still name it: 0.1, not 0.10000000149011612."""
    if not math.isfinite(value):
        return str(value)
    if single and abs(value) < 3e38:  # Rounding a larger one may overflow.
        rounded = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        return next(each for each in rounded if to_float32(each) == value)
    return value


def _moment(count: int, unit: int) -> str:
    text = times.format_moment(count * unit, "auto")
    return text.partition("T")[0] if unit == times.DAY else f"{text}Z"
