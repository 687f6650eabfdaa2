"""Values into a request's parameters, always under the type that the query declares."""

import functools
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from materializer.database import raw_messages
from materializer.database.rows import Rows
from materializer.database.sdk import ydb_value_pb2
from materializer.database.wire_types import FIELDS, WIDE, base_of, write_type
from materializer.errors import DatabaseError
from materializer.planning.schema import Key, Type
from materializer.planning.yql import Query, RowList

_LOW_BITS = (1 << 64) - 1
_FIXED = {"int32_value": "i", "uint32_value": "I", "int64_value": "q", "uint64_value": "Q"}
_SHORT = 120
"""Longer strings are rare in keys, and take the general way."""
_LONGEST_REMEMBERED = 200


def bind(parameters: Any, query: Query, values: Mapping[str, Any]) -> None:
    """Fill a request's map of parameters."""
    for name, kind in query.parameters.items():
        if name not in values:
            raise DatabaseError(f"No value was given for the parameter ${name}", "BAD_REQUEST")
        try:
            parameters[f"${name}"].MergeFromString(_typed_value(kind, values[name]))
        except (TypeError, ValueError, OverflowError) as error:
            raise DatabaseError(f"The parameter ${name} does not fit its type: {error}", "BAD_REQUEST") from None


def rows_of(columns: RowList, values: Iterable[Key]) -> Rows:
    """These values as a result set would have them."""
    return Rows(_header(columns), _encode_rows(columns, values))


@functools.lru_cache(maxsize=1024)
def _header(columns: RowList) -> tuple[bytes, ...]:
    messages = [ydb_value_pb2.Column(name=column.name) for column in columns]
    for message, column in zip(messages, columns, strict=True):
        write_type(message.type, column.type)
    return tuple(message.SerializeToString() for message in messages)


def _scalar(kind: Type, value: Any) -> bytes:
    target = ydb_value_pb2.TypedValue()
    write_type(target.type, kind)
    _write_cell(target.value, kind, value)
    encoded: bytes = target.SerializeToString()
    return encoded


_remembered_scalar = functools.lru_cache(maxsize=1024, typed=True)(_scalar)
"""Every write has the four values of its fence."""


def _typed_value(kind: Type | RowList, value: Any) -> bytes:
    if isinstance(kind, Type):
        is_small = isinstance(value, int) or (isinstance(value, str) and len(value) < _LONGEST_REMEMBERED)
        return _remembered_scalar(kind, value) if is_small else _scalar(kind, value)
    if isinstance(value, Rows) and value.header:
        _check(kind, value)
        header = value.header
        rows = value.encoded
    else:
        header = ()
        rows = _encode_rows(kind, () if isinstance(value, Rows) else value)
    typed = raw_messages.TypedList(type=_list_type(kind, header))
    typed.value.SetInParent()
    typed.value.items.extend(rows)
    encoded: bytes = typed.SerializeToString()
    return encoded


def _check(columns: RowList, rows: Rows) -> None:
    rows.check_fit(columns)
    for position, (column, found) in enumerate(zip(columns, rows.columns, strict=True)):
        if found.type.optional and not column.type.optional and rows.has_null(position):
            raise ValueError(f"`{column.name}` is NULL, but {column.type} is not optional")


@functools.lru_cache(maxsize=1024)
def _list_type(columns: RowList, header: tuple[bytes, ...]) -> bytes:
    kind = ydb_value_pb2.Type()
    members = kind.list_type.item.struct_type.members
    for position, column in enumerate(columns):
        base = base_of(ydb_value_pb2.Column.FromString(header[position]).type) if header else None
        write_type(members.add(name=column.name).type, column.type, base)
    return kind.SerializeToString()


def _encode_rows(columns: RowList, rows: Iterable[Key]) -> list[bytes]:
    """Serializes rows column by column, so that the loops run in C. A row is its cells, one after another."""
    if not (rows := list(rows)):
        return []
    if set(map(len, rows)) != {len(columns)}:
        raise ValueError(f"a row has too few or too many values for {len(columns)} columns")
    cells = [_encode_cells(column.type, list(map(itemgetter(at), rows))) for at, column in enumerate(columns)]
    return cells[0] if len(cells) == 1 else list(map(b"".join, zip(*cells, strict=True)))


def _encode_cells(type: Type, values: Sequence[Any]) -> list[bytes]:
    field = FIELDS[type.family]
    try:
        if field in _FIXED:
            return list(map(_packer(field), values))
        if field in ("text_value", "bytes_value"):
            heads = _string_heads(field)
            return [heads[len(data)] + data for data in (map(str.encode, values) if field == "text_value" else values)]
    except (struct.error, TypeError, IndexError):
        pass  # A NULL, a long string, or a value that the general way will refuse in its own words.
    return [_encode_cell(type, value) for value in values]


@functools.cache
def _packer(field: str) -> Callable[[int], bytes]:
    head = _item(**{field: 0})[: -struct.calcsize(f"<{_FIXED[field]}")]
    return functools.partial(struct.Struct(f"<{len(head)}s{_FIXED[field]}").pack, head)


@functools.cache
def _string_heads(field: str) -> list[bytes]:
    """The bytes that precede a string in a cell, by the string's length."""
    return [_item(**{field: bytes(length)})[: -length or None] for length in range(_SHORT)]


def _item(**cell: Any) -> bytes:
    return ydb_value_pb2.Value(items=[ydb_value_pb2.Value(**cell)]).SerializeToString()


def _encode_cell(type: Type, value: Any) -> bytes:
    row = ydb_value_pb2.Value()
    _write_cell(row.items.add(), type, value)
    return row.SerializeToString()


def _write_cell(cell: Any, type: Type, value: Any) -> None:
    if value is None:
        if not type.optional and type.name != "Null":
            raise ValueError(f"NULL was given, but {type} is not optional")
        cell.null_flag_value = 0
    elif (field := FIELDS[type.family]) is WIDE:
        cell.low_128 = value & _LOW_BITS
        high = value >> 64
        cell.high_128 = high + (1 << 64) if high < 0 and type.name != "Uuid" else high
    else:
        setattr(cell, field, value)
