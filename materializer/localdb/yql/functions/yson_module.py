"""The Yson module, without the functions that give dicts. Json and Yson arguments are parsed into nodes unasked."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from materializer.localdb.status import YdbError, invalid, terminated, unsupported
from materializer.localdb.values import documents, numbers, types, yson
from materializer.localdb.values.types import BOOL, JSON, STRING, Type
from materializer.localdb.values.yson import YsonNode
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call, emit, literal
from materializer.localdb.yql.functions import yson_values
from materializer.localdb.yql.functions.registry import Function, Module, passing_null
from materializer.localdb.yql.functions.yson_values import NODE, YsonOptions

FUNCTIONS = Module()
DOCUMENT_KINDS = ("Json", "Yson", NODE.kind)

_YSON = Type("Yson")
_OPTIONS = Type("Resource<'Yson2.Options'>")
_DEFAULTS = literal(YsonOptions(auto_convert=False, strict=True), _OPTIONS)
_FALSE = literal(False, BOOL)
_SCALARS = (BOOL, types.INT64, types.UINT64, types.DOUBLE, STRING)
_NODE_CLASSES = {
    "Entity": object,
    "Bool": bool,
    "Int64": int,
    "Uint64": yson.Unsigned,
    "Double": float,
    "String": bytes,
    "List": tuple,
    "Dict": dict,
}

Find = Callable[[YsonNode, bytes], YsonNode | None]


def _node(document: Code) -> Code:
    if document.type.kind in ("Json", "Yson"):
        return call(yson_values.to_node, NODE, document, document.type)
    return coercion.convert(document, NODE.optional_if(document.type.nullable))


def _flag(flag: Code) -> Code:
    return emit("bool({})", BOOL, coercion.condition(flag))


def _given(options: Code) -> Code:
    return emit("{} or {}", _OPTIONS, coercion.convert(options, _OPTIONS.optional), YsonOptions(False, False))


def _named_flags(given: dict[str, Code], *names: str) -> list[Code]:
    if unknown := given.keys() - set(names):
        raise invalid(f"Unknown argument name: {min(unknown)}")
    return [_flag(given.get(name, _FALSE)) for name in names]


@FUNCTIONS.builtin("Yson::Options")
def _options(auto_convert: Code = _FALSE, strict: Code = _FALSE, /, **named: Code) -> Code:
    flags = _named_flags({"AutoConvert": auto_convert, "Strict": strict} | named, "AutoConvert", "Strict")
    return call(YsonOptions, _OPTIONS, *flags)


def _read_json(data: bytes) -> YsonNode:
    text = documents.valid_json(data.decode())
    if text is None:
        raise ValueError("not JSON")
    return yson.from_json(json.loads(text))


def _parse(own: Type, read: Callable[[bytes], YsonNode], text: Code, options: Code = _DEFAULTS, /) -> Code:
    if text.type.kind in (own.kind, NODE.kind):
        return _node(text)

    def parse(data: bytes, options: YsonOptions) -> YsonNode | None:
        try:
            return read(data)
        except (ValueError, RecursionError) as error:
            if options.strict:
                raise terminated(f"Cannot parse {own}: {error}") from None
            return None

    return call(parse, NODE.optional, coercion.convert(text, STRING.optional_if(text.type.nullable)), _given(options))


FUNCTIONS.builtin("Yson::Parse")(partial(_parse, _YSON, yson.read))
FUNCTIONS.builtin("Yson::ParseJson")(partial(_parse, JSON, _read_json))


@FUNCTIONS.builtin("Yson::From")
def _from(value: Code, /) -> Code:
    if not yson_values.fits(value.type, reading=False):
        raise invalid(f"Impossible to create DOM from incompatible with Yson type: {value.type}")
    return call(yson_values.to_node, NODE, passing_null(value), value.type)


def _convert_to(document: Code, of: Type, options: Code = _DEFAULTS, /) -> Code:
    if not yson_values.fits(of, reading=True):
        raise invalid(f"Impossible to convert DOM to incompatible with Yson type: {of}")
    return call(yson_values.to_value, of, _node(document), of, _given(options))


FUNCTIONS["Yson::ConvertTo"] = Function("Yson::ConvertTo", _convert_to, type_argument=1)


def _to_scalar(of: Type, document: Code, options: Code = _DEFAULTS, /) -> Code:
    return call(yson_values.to_scalar, of.optional, _node(document), of, _given(options))


def _to_list(item: Type, document: Code, options: Code = _DEFAULTS, /) -> Code:
    return call(yson_values.to_list, types.list_of(item), passing_null(_node(document)), item, _given(options))


def _child(node: YsonNode, key: bytes) -> YsonNode | None:
    """A list takes its index as text, and counts a negative one from its end."""
    node = yson.bare(node)
    if isinstance(node, dict):
        return node.get(key)
    index = numbers.parse_integer(key.decode(errors="replace"))
    return node[index] if isinstance(node, tuple) and index is not None and -len(node) <= index < len(node) else None


def _attributes(node: YsonNode) -> YsonNode | None:
    return node.attributes if isinstance(node, yson.Attributed) else None


def _at_path(node: YsonNode | None, path: bytes) -> YsonNode | None:
    if not path.startswith(b"/") or path.endswith(b"/"):
        raise terminated(f"Invalid YPath: '{path.decode(errors='replace')}'.")
    for step in path[1:].removeprefix(b"/").split(b"/"):
        node = _attributes(node) if step == b"@" else _child(node, step)
    return node


def _found(find: Find, of: Type, document: Code, key: Code, options: Code = _DEFAULTS, /) -> Code:
    """What `find` gives, in a type. A missing node is NULL whatever the options."""
    node = call(find, NODE.optional, _node(document), coercion.convert(key, STRING))
    if of.kind == "List":
        return call(yson_values.to_list, of, node, NODE, _given(options))
    return _to_scalar(of, node, options)


def member(document: Code, key: Code) -> Code:
    """`document.key` and `document[key]`."""
    if key.type.kind in types.INTEGERS:
        key = call(lambda index: b"%d" % index, STRING, key)
    text = coercion.convert(key, STRING.optional_if(key.type.nullable))
    return call(_child, NODE.optional, _node(document), text)


FUNCTIONS.builtin("Yson::ConvertToList")(partial(_to_list, NODE))
for _type in _SCALARS:
    FUNCTIONS.builtin(f"Yson::ConvertTo{_type}")(partial(_to_scalar, _type))
    FUNCTIONS.builtin(f"Yson::ConvertTo{_type}List")(partial(_to_list, _type))
for _name, _find in ("Lookup", _child), ("YPath", _at_path):
    FUNCTIONS.builtin(f"Yson::{_name}")(partial(_found, _find, NODE))
    for _type in (*_SCALARS, types.list_of(NODE)):
        FUNCTIONS.builtin(f"Yson::{_name}{_type.kind}")(partial(_found, _find, _type))


def _is_container(node: YsonNode, options: YsonOptions, failure: str) -> bool:
    found = isinstance(yson.bare(node), tuple | dict)
    if not found and options.strict and not options.auto_convert:
        raise terminated(failure)
    return found


@FUNCTIONS.builtin("Yson::Contains")
def _contains(document: Code, key: Code, options: Code = _DEFAULTS, /) -> Code:
    def contains(node: YsonNode, key: bytes, options: YsonOptions) -> bool | None:
        return _child(node, key) is not None if _is_container(node, options, "Can't check contains on scalar") else None

    return call(contains, BOOL.optional, _node(document), coercion.convert(key, STRING), _given(options))


@FUNCTIONS.builtin("Yson::GetLength")
def _length(document: Code, options: Code = _DEFAULTS, /) -> Code:
    def length(node: YsonNode, options: YsonOptions) -> int | None:
        return len(yson.bare(node)) if _is_container(node, options, "Can't get container length from scalar") else None

    return call(length, types.UINT64.optional, _node(document), _given(options))


def _of_node(compute: Callable[[YsonNode], Any], result: Type, document: Code, /) -> Code:
    return call(compute, result, _node(document))


def _is_of_class(wanted: type, node: YsonNode) -> bool:
    return type(yson.bare(node)) is wanted


def _write_pretty(node: YsonNode) -> bytes:
    raise unsupported("the value of Yson::SerializePretty")


for _name, _class in _NODE_CLASSES.items():
    FUNCTIONS.builtin(f"Yson::Is{_name}")(partial(_of_node, partial(_is_of_class, _class), BOOL))
FUNCTIONS.builtin("Yson::Serialize")(partial(_of_node, yson.write_binary, _YSON))
FUNCTIONS.builtin("Yson::SerializeText")(partial(_of_node, yson.write_text, _YSON))
FUNCTIONS.builtin("Yson::SerializePretty")(partial(_of_node, _write_pretty, _YSON))


@FUNCTIONS.builtin("Yson::SerializeJson")
def _serialize_json(document: Code, options: Code = _DEFAULTS, /, **named: Code) -> Code:
    def serialize(
        node: YsonNode, options: YsonOptions, skip_entities: bool, latin: bool, quote_nan: bool
    ) -> str | None:
        try:
            return yson_values.json_text(node, skip_entities=skip_entities, latin=latin, quote_nan=quote_nan)
        except YdbError:
            if options.strict:
                raise
            return None

    flags = _named_flags(named, "SkipMapEntity", "EncodeUtf8", "WriteNanAsString")
    return call(serialize, JSON.optional, _node(document), _given(options), *flags)
