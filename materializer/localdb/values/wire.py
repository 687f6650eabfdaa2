"""Types and values to and from protobuf."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from materializer.localdb.protos import value_pb
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.values import documents, numbers, types
from materializer.localdb.values.keys import picker
from materializer.localdb.values.types import Row, Type

Reader = Callable[[value_pb.Value], Any]
Writer = Callable[[value_pb.Value, Any], None]

_IDS = {
    kind: value_pb.Type.PrimitiveTypeId.Value("JSON_DOCUMENT" if kind == "JsonDocument" else kind.upper())
    for kind in types.PRIMITIVES
}
_KINDS = {number: kind for kind, number in _IDS.items()}
_FIELDS = {
    kind: field
    for field, kinds in {
        "bool_value": "Bool",
        "int32_value": "Int8 Int16 Int32 Date32",
        "uint32_value": "Uint8 Uint16 Uint32 Date Datetime",
        "int64_value": "Int64 Interval Datetime64 Timestamp64 Interval64",
        "uint64_value": "Uint64 Timestamp",
        "float_value": "Float",
        "double_value": "Double",
        "bytes_value": "String Yson",
        "text_value": "Utf8 Json JsonDocument DyNumber",
        "low_128": "Uuid Decimal",
    }.items()
    for kind in kinds.split()
}
_AS_WIDE_AS_THEIR_FIELD = frozenset({"Int32", "Uint32", "Int64", "Uint64"})
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "Json": documents.valid_json,
    "JsonDocument": documents.to_json_document,
    "Yson": documents.valid_yson,
    "DyNumber": numbers.parse_dynumber,
}
_LOW_BITS = 2**64 - 1


def _bad_value(of: Type) -> YdbError:
    return YdbError(Status.BAD_REQUEST, f"Invalid value representation for type: {of}")


def read_type(message: value_pb.Type) -> Type:
    match message.WhichOneof("type"):
        case "type_id" if message.type_id in _KINDS:
            return Type(_KINDS[message.type_id])
        case "decimal_type":
            return types.decimal(message.decimal_type.precision, message.decimal_type.scale)
        case "optional_type":
            return types.optional_of(read_type(message.optional_type.item))
        case "list_type":
            return types.list_of(read_type(message.list_type.item))
        case "tuple_type":
            return types.tuple_of(map(read_type, message.tuple_type.elements))
        case "struct_type":
            return types.struct_of((member.name, read_type(member.type)) for member in message.struct_type.members)
        case "null_type":
            return types.NULL
        case "empty_list_type":
            return types.EMPTY_LIST
        case None:
            raise YdbError(Status.BAD_REQUEST, "A type is not set")
    raise unsupported(f"values of the type {' '.join(str(message).split())}")


@functools.lru_cache(maxsize=1024)
def write_type(of: Type) -> value_pb.Type:
    """The message of a type. It is shared: copy it, never change it."""
    message = value_pb.Type()
    if of.kind in ("Null", "EmptyList"):
        setattr(message, "null_type" if of.kind == "Null" else "empty_list_type", 0)
    elif of.nullable:
        message.optional_type.item.CopyFrom(write_type(of.required))
    elif of.kind == "Decimal":
        message.decimal_type.precision = of.precision
        message.decimal_type.scale = of.scale
    elif of.kind == "List":
        message.list_type.item.CopyFrom(write_type(of.items[0]))
    elif of.kind == "Tuple":
        message.tuple_type.CopyFrom(value_pb.TupleType(elements=map(write_type, of.items)))
    elif of.kind == "Struct":
        members = (value_pb.StructMember(name=name, type=write_type(item)) for name, item in of.members.items())
        message.struct_type.CopyFrom(value_pb.StructType(members=members))
    elif of.kind in _IDS:
        message.type_id = _IDS[of.kind]  # type: ignore[assignment]
    else:
        raise YdbError(Status.GENERIC_ERROR, f"Expected persistable data, but got: {of}")
    return message


def read_typed(message: value_pb.TypedValue) -> tuple[Type, Any]:
    of, read = _typed_reader(message.type.SerializeToString())
    return of, read(message.value)


def write_typed(of: Type, value: Any) -> value_pb.TypedValue:
    message = value_pb.TypedValue(type=write_type(of))
    _writer(of)(message.value, value)
    return message


@functools.lru_cache(maxsize=1024)
def _typed_reader(serialized_type: bytes) -> tuple[Type, Reader]:
    message = value_pb.Type.FromString(serialized_type)
    return read_type(message), _reader(message)


def _reader(message: value_pb.Type) -> Reader:
    """A function that reads values of a type.

    It works from the message, as only that has a struct's members in the order of their values.
    """
    of = read_type(message)
    present = message.optional_type.item if message.HasField("optional_type") else message
    if of.kind in _FIELDS:
        return _simple_reader(of)
    if of.kind in ("Null", "EmptyList"):
        return lambda _: None if of.nullable else ()
    read = _list_reader(present) if of.kind == "List" else _record_reader(present, of)

    def read_container(value: value_pb.Value) -> Any:
        if value.WhichOneof("value") is None:
            return read(value)
        if of.nullable and value.HasField("null_flag_value"):
            return None
        raise _bad_value(of)

    return read_container


def _list_reader(message: value_pb.Type) -> Reader:
    read_item = _reader(message.list_type.item)
    return lambda value: tuple(map(read_item, value.items))


def _record_reader(message: value_pb.Type, of: Type) -> Reader:
    members = message.struct_type.members
    readers = [_reader(item) for item in (*message.tuple_type.elements, *(member.type for member in members))]
    names = [member.name for member in members]
    in_name_order = picker([names.index(name) for name in of.names] or range(len(readers)))

    def read(value: value_pb.Value) -> Row:
        items = value.items[:]
        if len(items) != len(readers):
            raise _bad_value(of)
        return in_name_order(tuple([read_item(item) for read_item, item in zip(readers, items, strict=False)]))

    return read


def _simple_reader(of: Type) -> Reader:
    field = _FIELDS[of.kind]
    nullable = of.nullable
    convert = _checked_conversion(of)

    def read(value: value_pb.Value) -> Any:
        given = value.WhichOneof("value")
        if given == field:
            found = getattr(value, field) if convert is None else convert(value)
            if found is not None:
                return found
        elif nullable and given == "null_flag_value":
            return None
        raise _bad_value(of)

    return read


def _checked_conversion(of: Type) -> Reader | None:
    """For a type whose field does not hold just its values: a function that gives None for an illegal one."""
    field = _FIELDS[of.kind]
    if of.kind in _PARSERS:
        return lambda value: _PARSERS[of.kind](getattr(value, field))
    if of.kind == "Uuid":
        return lambda value: (value.high_128 << 64 | value.low_128).to_bytes(16, "little")
    if of.kind == "Decimal":
        return functools.partial(_read_decimal, 10**of.precision)
    if of.kind in types.BOUNDS and of.kind not in _AS_WIDE_AS_THEIR_FIELD:
        low, high = types.BOUNDS[of.kind]
        return lambda value: number if low <= (number := getattr(value, field)) <= high else None
    return None


def _read_decimal(limit: int, value: value_pb.Value) -> int | None:
    number = (value.high_128 << 64 | value.low_128) - (value.high_128 >> 63 << 128)
    return (
        number if abs(number) < limit or abs(number) == numbers.DECIMAL_INF or number == numbers.DECIMAL_NAN else None
    )


def _write_128_bits(message: value_pb.Value, number: int) -> None:
    message.low_128 = number & _LOW_BITS
    message.high_128 = number >> 64 & _LOW_BITS


@functools.lru_cache(maxsize=1024)
def _writer(of: Type) -> Writer:
    items = [_writer(item) for item in of.items]

    def write(message: value_pb.Value, value: Any) -> None:
        if value is None:
            message.null_flag_value = 0  # type: ignore[assignment]
        elif of.kind in ("Uuid", "Decimal"):
            _write_128_bits(message, int.from_bytes(value, "little") if of.kind == "Uuid" else value)
        elif of.kind in _FIELDS:
            setattr(message, _FIELDS[of.kind], numbers.format_dynumber(value) if of.kind == "DyNumber" else value)
        else:
            message.SetInParent()
            for at, item in enumerate(value):
                items[0 if of.kind == "List" else at](message.items.add(), item)

    return write


@functools.lru_cache(maxsize=1024)
def _layout(
    names: tuple[str, ...], columns: tuple[Type, ...]
) -> tuple[value_pb.ResultSet, Sequence[str | None], Sequence[Writer]]:
    """A result of these columns with no rows, and how to write each column's cells."""
    header = value_pb.ResultSet()
    for name, of in zip(names, columns, strict=True):
        header.columns.add(name=name, type=write_type(of))
    # Most cells need only one field set, which is worth a path without a call.
    fields = [None if of.kind in ("Uuid", "Decimal", "DyNumber") else _FIELDS.get(of.kind) for of in columns]
    return header, fields, [_writer(of) for of in columns]


def write_rows(result: value_pb.ResultSet, names: Sequence[str], columns: Sequence[Type], rows: Sequence[Row]) -> None:
    header, fields, writers = _layout(tuple(names), tuple(columns))
    result.MergeFrom(header)
    add_row = result.rows.add
    for row in rows:
        add_cell = add_row().items.add
        for value, field, write in zip(row, fields, writers, strict=False):
            if field is None or value is None:
                write(add_cell(), value)
            else:
                setattr(add_cell(), field, value)
