"""Conversions between YSON nodes and typed values, by the rules of YDB's `minikql/dom`."""

import json
import math
from typing import Any, NamedTuple

from materializer.localdb.status import terminated, unsupported
from materializer.localdb.values import numbers, temporal, text_forms, types, yson
from materializer.localdb.values.types import Type
from materializer.localdb.values.yson import ENTITY, Unsigned, YsonNode

NODE = Type("Resource<'Yson2.Node'>")

_SIMPLE = types.NUMBERS | types.STRINGS | {"Bool", "Json", "Yson", NODE.kind}
_MISMATCH = object()


class YsonOptions(NamedTuple):
    """The value of `Yson::Options`."""

    auto_convert: bool
    strict: bool


def fits(of: Type, *, reading: bool) -> bool:
    """Whether nodes can be converted to a type, if `reading`, or else made of its values."""
    if of.kind in ("List", "Tuple", "Struct"):
        return all(fits(item, reading=reading) for item in of.items)
    return of.kind in _SIMPLE or (not reading and of.kind in ("Null", "EmptyList"))


def to_node(value: Any, of: Type) -> YsonNode:
    if value is None:
        return ENTITY
    match of.kind:
        case "Utf8":
            return value.encode()
        case "Json":
            return yson.from_json(json.loads(value))
        case "Yson":
            return yson.read(value)
        case "List":
            return tuple(to_node(item, of.items[0]) for item in value)
        case "Tuple":
            return tuple(map(to_node, value, of.items))
        case "Struct":
            return dict(zip(map(str.encode, of.names), map(to_node, value, of.items), strict=True))
    return Unsigned(value) if of.kind.startswith("Uint") else value


def to_value(node: YsonNode, of: Type, options: YsonOptions) -> Any:
    """`Yson::ConvertTo`. Even without `strict`, a mismatch stops the query unless the type has room for NULL."""
    value = _converted(node, of, options)
    if value is _MISMATCH:
        raise terminated(f"Failed to convert Yson DOM into strict type: {of}")
    return value


def to_scalar(node: YsonNode, of: Type, options: YsonOptions) -> Any:
    """`Yson::ConvertToInt64` and its like. To them an entity is a mismatch, and not NULL."""
    value = _converted(node, of, options)
    return None if value is _MISMATCH else value


def to_list(node: YsonNode | None, item: Type, options: YsonOptions) -> tuple[Any, ...]:
    """`Yson::ConvertToList` and its like, which give an empty list for NULL."""
    if isinstance(yson.bare(node), tuple):
        return tuple(_converted(node, types.list_of(item), options))
    if node is not None and options.strict:
        raise terminated(f"Cannot parse list from {_shown(node)}")
    return ()


def _shown(node: YsonNode) -> str:
    return yson.write_text(node)[:100].decode()


def _converted(node: YsonNode, of: Type, options: YsonOptions) -> Any:
    if of.nullable:
        value = None if node is ENTITY else _converted(node, of.required, options)
        return None if value is _MISMATCH else value
    if of == NODE:
        return node
    if of.kind == "Yson":
        return yson.write_binary(node)
    if of.kind == "Json":
        return json_text(node)
    node = yson.bare(node)
    if of.kind in ("List", "Tuple", "Struct"):
        value = _container(node, of, options)
    else:
        value = _exact(node, of)
        if value is _MISMATCH and options.auto_convert:
            value = _forced(node, of)
    if value is _MISMATCH and options.strict:
        raise terminated(f"Cannot parse {of} from {_shown(node)}")
    return value


def json_text(node: YsonNode, **manner: bool) -> str:
    try:
        return yson.write_json(node, **manner)
    except ValueError as error:
        raise terminated(f"Cannot write {_shown(node)} as JSON: {error}") from None


def _container(node: YsonNode, of: Type, options: YsonOptions) -> Any:
    if not isinstance(node, dict if of.kind == "Struct" else tuple):
        return _blank(of) if options.auto_convert else _MISMATCH
    if of.kind == "List":
        items = (_converted(item, of.items[0], options) for item in node)
        return tuple(item for item in items if item is not _MISMATCH)
    if isinstance(node, dict):
        found = [node.get(name.encode()) for name in of.names]
    else:
        found = [node[at] if at < len(node) else None for at in range(len(of.items))]
    members = tuple(_member(member, item, options) for member, item in zip(found, of.items, strict=True))
    return _MISMATCH if _MISMATCH in members else members


def _member(node: YsonNode | None, of: Type, options: YsonOptions) -> Any:
    if node is not None:
        return _converted(node, of, options)
    return _blank(of) if of.nullable or options.auto_convert else _MISMATCH


def _blank(of: Type) -> Any:
    """What AutoConvert puts in the place of a missing node."""
    if of.nullable:
        return None
    if of.kind in ("List", "Tuple", "Struct"):
        return () if of.kind == "List" else tuple(map(_blank, of.items))
    blanks = {"Yson": b"#", "Json": "null", NODE.kind: ENTITY}
    return blanks[of.kind] if of.kind in blanks else _forced(ENTITY, of)


def _exact(node: YsonNode, of: Type) -> Any:
    value: Any = None
    match node:
        case bool():
            value = node if of.kind == "Bool" else None
        case int() if of.kind in types.INTEGERS:
            value = temporal.within(int(node), of.kind)
        case int() | float() if of.kind in types.FLOATS:
            value = _float(node, of)
        case bytes() if of.kind == "Bool":
            value = {b"true": True, b"false": False}.get(node)
        case bytes() if of.kind in types.STRINGS:
            value = text_forms.parse_bytes(node, of)
    return _MISMATCH if value is None else value


def _forced(node: YsonNode, of: Type) -> Any:
    """What AutoConvert makes of a node of another type."""
    if of.kind == "Bool":
        return node is not ENTITY and bool(node)
    if of.kind in types.STRINGS:
        text = _text(node)
        return text if of.kind == "Utf8" else text.encode()
    if isinstance(node, bytes):
        number = text_forms.parse_bytes(node, of) or 0
    else:
        number = node if isinstance(node, int | float) else 0
    if of.kind in types.FLOATS:
        return _float(number, of)
    low, high = types.BOUNDS[of.kind]
    if isinstance(number, float) and not (math.isfinite(number) and low <= int(number) <= high):
        raise unsupported(f"AutoConvert of {number} to {of}, which YDB leaves undefined")
    return (int(number) - low) % (high - low + 1) + low


def _float(number: float, of: Type) -> float:
    return numbers.to_float32(number) if of.kind == "Float" else float(number)


def _text(node: YsonNode) -> str:
    match node:
        case bytes():  # only bytes that are not UTF-8 come here
            return yson.write_text(node)[1:-1].decode()
        case bool():
            return "true" if node else "false"
        case int():
            return str(int(node))
        case float():
            return numbers.format_double(node)
    return ""
