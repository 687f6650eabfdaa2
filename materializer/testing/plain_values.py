"""Plain Python values into the local server's parameters, and out of its results."""

import datetime
import decimal
import reprlib
import uuid
from collections.abc import Mapping
from typing import Any

from materializer.database import from_python, python_values
from materializer.localdb.protos import value_pb
from materializer.localdb.status import YdbError
from materializer.localdb.values import types, wire
from materializer.localdb.values.types import Type
from materializer.localdb.yql import coercion, parser, syntax
from materializer.localdb.yql.runner import Result
from materializer.planning import schema

# In this order, since a bool is an int and a datetime is a date.
_SCALARS = (
    (bool, types.BOOL),
    (float, types.DOUBLE),
    (str, types.UTF8),
    (bytes, types.STRING),
    (datetime.datetime, types.TIMESTAMP),
    (datetime.date, types.DATE),
    (datetime.timedelta, types.INTERVAL),
    (uuid.UUID, types.UUID),
)


def typed_parameters(yql: str, parameters: Mapping[str, Any]) -> dict[str, value_pb.TypedValue]:
    """Each value under the type that the query declares for it, or else the one that it would have as a literal."""
    declared = {each.name: each.type for each in parser.parse(yql) if isinstance(each, syntax.Declare)}
    typed = {}
    for given, value in parameters.items():
        name = "$" + given.removeprefix("$")
        try:
            of = declared.get(name) or _type_of(value)
            typed[name] = wire.write_typed(of, _to_server(of, value))
        except (ValueError, YdbError) as error:
            raise ValueError(f"The parameter {name} cannot be sent: {getattr(error, 'message', error)}") from None
    return typed


def rows_of(result: Result) -> list[dict[str, Any]]:
    return [dict(zip(result.names, map(_from_server, result.types, row), strict=True)) for row in result.rows]


def _type_of(value: Any) -> Type:
    for python_type, of in _SCALARS:
        if isinstance(value, python_type):
            return of
    match value:
        case None:
            return types.NULL
        case int():
            fitting = (of for of in (types.INT32, types.INT64) if abs(value) <= types.BOUNDS[of.kind][1])
            return next(fitting, types.INT64 if value < 0 else types.UINT64)
        case decimal.Decimal() if value.is_finite():
            whole, _, fraction = f"{value:f}".lstrip("-0").partition(".")
            scale = len(fraction.rstrip("0"))
            return types.decimal(len(whole) + scale or 1, scale)
        case Mapping() if all(isinstance(name, str) for name in value):
            return types.struct_of((name, _type_of(member)) for name, member in value.items())
        case tuple():
            return types.tuple_of(map(_type_of, value))
        case list():
            return types.list_of(coercion.common_of(list(map(_type_of, value)))) if value else types.EMPTY_LIST
    raise ValueError(f"YQL has no type for {reprlib.repr(value)}")


def _to_server(of: Type, value: Any) -> Any:
    match of.kind, value:
        case _, None if of.nullable:
            return None
        case "List" | "EmptyList", list() | tuple():
            return tuple(_to_server(of.items[0], item) for item in value)
        case "Tuple", list() | tuple() if len(value) == len(of.items):
            return tuple(map(_to_server, of.items, value))
        case "Struct", Mapping() if set(value) <= set(of.names):
            return tuple(_to_server(member, value.get(name)) for name, member in of.members.items())
        case "List" | "Tuple" | "Struct", _:
            raise ValueError(f"{reprlib.repr(value)} is not a valid {of}")
    sent = from_python(_engine_type(of), value)
    if of.kind == "Uuid":
        return sent.to_bytes(16, "little")
    return decimal.Decimal(sent) if of.kind == "DyNumber" else sent


def _from_server(of: Type, value: Any) -> Any:
    match of.kind, value:
        case _, None:
            return None
        case "List" | "EmptyList", _:
            return [_from_server(of.items[0], item) for item in value]
        case "Tuple", _:
            return tuple(map(_from_server, of.items, value))
        case "Struct", _:
            return dict(zip(of.names, map(_from_server, of.items, value), strict=True))
        case "Uuid", _:
            return uuid.UUID(bytes_le=value)
    return python_values([schema.Column("", _engine_type(of))], (value,))[0]


def _engine_type(of: Type) -> schema.Type:
    return schema.Type(str(of.required), of.nullable)
