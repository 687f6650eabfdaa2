"""YQL types as protobuf, and the field of a `Value` that holds each."""

from typing import Any

from materializer.database.sdk import ydb_value_pb2
from materializer.errors import DatabaseError
from materializer.planning.schema import Type

WIDE = "low_128"
"""Stands for `low_128` and `high_128` together."""

_PRIMITIVES = {
    "Bool": ("BOOL", "bool_value"),
    "Int8": ("INT8", "int32_value"),
    "Int16": ("INT16", "int32_value"),
    "Int32": ("INT32", "int32_value"),
    "Int64": ("INT64", "int64_value"),
    "Uint8": ("UINT8", "uint32_value"),
    "Uint16": ("UINT16", "uint32_value"),
    "Uint32": ("UINT32", "uint32_value"),
    "Uint64": ("UINT64", "uint64_value"),
    "Float": ("FLOAT", "float_value"),
    "Double": ("DOUBLE", "double_value"),
    "Date": ("DATE", "uint32_value"),
    "Datetime": ("DATETIME", "uint32_value"),
    "Timestamp": ("TIMESTAMP", "uint64_value"),
    "Interval": ("INTERVAL", "int64_value"),
    "Date32": ("DATE32", "int32_value"),
    "Datetime64": ("DATETIME64", "int64_value"),
    "Timestamp64": ("TIMESTAMP64", "int64_value"),
    "Interval64": ("INTERVAL64", "int64_value"),
    "TzDate": ("TZ_DATE", "text_value"),
    "TzDatetime": ("TZ_DATETIME", "text_value"),
    "TzTimestamp": ("TZ_TIMESTAMP", "text_value"),
    "String": ("STRING", "bytes_value"),
    "Yson": ("YSON", "bytes_value"),
    "Utf8": ("UTF8", "text_value"),
    "Json": ("JSON", "text_value"),
    "JsonDocument": ("JSON_DOCUMENT", "text_value"),
    "DyNumber": ("DYNUMBER", "text_value"),
    "Uuid": ("UUID", WIDE),
}
_IDS = {name: getattr(ydb_value_pb2.Type, constant) for name, (constant, _) in _PRIMITIVES.items()}
_NAMES = {number: name for name, number in _IDS.items()}
_SINGULAR = {"null_type": "Null", "void_type": "Void", "empty_list_type": "EmptyList", "empty_dict_type": "EmptyDict"}

FIELDS = {name: field for name, (_, field) in _PRIMITIVES.items()} | {"Decimal": WIDE, "Null": "null_flag_value"}
"""By type family."""


def decimal_shape(type: Type) -> tuple[int, int]:
    """The precision and scale of a Decimal type."""
    precision, scale = type.name.removeprefix("Decimal(").removesuffix(")").split(",")
    return int(precision), int(scale)


def base_of(message: ydb_value_pb2.Type) -> ydb_value_pb2.Type:
    return message.optional_type.item if message.HasField("optional_type") else message


def type_from_wire(message: ydb_value_pb2.Type) -> Type:
    return Type(_spell(base_of(message)), message.HasField("optional_type"))


def _spell(message: Any) -> str:
    kind = message.WhichOneof("type")
    inner: Any = getattr(message, kind) if kind else None
    match kind:
        case "type_id":
            return _NAMES.get(inner, f"Unknown({inner})")
        case "decimal_type":
            return f"Decimal({inner.precision},{inner.scale})"
        case "optional_type":
            return _spell(inner.item) + "?"
        case "list_type":
            return f"List<{_spell(inner.item)}>"
        case "tuple_type":
            return f"Tuple<{_spell_parts(inner)}>"
        case "struct_type":
            return f"Struct<{_spell_parts(inner)}>"
        case "variant_type":
            return (
                f"Variant<{_spell_parts(inner.struct_items if inner.HasField('struct_items') else inner.tuple_items)}>"
            )
        case "dict_type":
            return f"Dict<{_spell(inner.key)},{_spell(inner.payload)}>"
        case "tagged_type":
            return f"Tagged<{_spell(inner.type)},'{inner.tag}'>"
        case "pg_type":
            return _spell_pg(inner.type_name, inner.oid)
    return _SINGULAR.get(kind, "Unknown")


def _spell_pg(name: str, oid: int) -> str:
    if not name:
        return f"Pg({oid})"
    return name if name.startswith(("pg", "_pg")) else f"pg{name}"


def _spell_parts(container: Any) -> str:
    if hasattr(container, "members"):
        return ",".join(f"{member.name}:{_spell(member.type)}" for member in container.members)
    return ",".join(map(_spell, container.elements))


def write_type(target: ydb_value_pb2.Type, type: Type, base: ydb_value_pb2.Type | None = None) -> None:
    """Fills a type's message. `base` is the server's own, for a type that we cannot build from its name."""
    if type.optional:
        target = target.optional_type.item
    if type.name in _IDS:
        target.type_id = _IDS[type.name]
    elif type.family == "Decimal":
        target.decimal_type.precision, target.decimal_type.scale = decimal_shape(type)
    elif type.name == "Null":
        target.null_type = 0  # type: ignore[assignment]
    elif base is not None:
        target.CopyFrom(base)
    else:
        raise DatabaseError(f"A parameter cannot be of type {type}", "UNSUPPORTED")
