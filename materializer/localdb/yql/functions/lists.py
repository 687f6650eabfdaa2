"""Built-ins for lists."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import BOOL, UINT64, Type
from materializer.localdb.yql import coercion, comparison
from materializer.localdb.yql.code import Code, call, emit, literal, strict
from materializer.localdb.yql.functions.registry import Function, Module, item_variable, passing_null

FUNCTIONS = Module()
_NO_SEPARATOR = literal(b"", types.STRING)
_ITSELF = Function("The identity", lambda item: item)


def _item_type(items: Code) -> Type:
    if items.type.kind not in ("List", "EmptyList"):
        raise invalid(f"Expected list type, but got: {items.type}")
    return items.type.items[0] if items.type.items else types.NULL


def _closure(variable: Code, body: Code) -> Code:
    closure = emit(f"lambda {variable.source}: {{}}", BOOL, body)
    return attrs.evolve(closure, variables=body.variables - variable.variables)


@FUNCTIONS.builtin("ListLength")
def _length(items: Code, /) -> Code:
    _item_type(items)
    return strict("len({})", UINT64, items)


@FUNCTIONS.builtin("ListHasItems")
def _has_items(items: Code, /) -> Code:
    _item_type(items)
    return emit("bool({})", BOOL, items)


@FUNCTIONS.builtin("ListMap")
def _map(items: Code, function: Function, /) -> Code:
    item = item_variable(_item_type(items))
    body = function(item)
    return strict("tuple(map({}, {}))", types.list_of(body.type), _closure(item, body), items)


@FUNCTIONS.builtin("ListFilter")
def _filter(items: Code, function: Function, /) -> Code:
    item = item_variable(_item_type(items))
    test = _closure(item, coercion.condition(function(item)))
    return strict("tuple(filter({}, {}))", items.type.required, test, items)


@FUNCTIONS.builtin("ListHas")
def _has(items: Code, sought: Code, /) -> Code:
    item = item_variable(_item_type(items))
    test = _closure(item, comparison.compare("=", item, sought))
    return emit("any(map({}, {} or ()))", BOOL, test, items)


@FUNCTIONS.builtin("ListNotNull")
def _not_null(items: Code, /) -> Code:
    result = types.list_of(_item_type(items).required)
    return call(lambda found: tuple(item for item in found if item is not None), result, items)


def _reduced(reduce: Callable[[Any], Any], items: Code, /) -> Code:
    return call(lambda found: reduce(found) if found else None, _item_type(items).optional, items)


def _rearranged(rearrange: Callable[[Any], Any], items: Code, /) -> Code:
    _item_type(items)
    return call(lambda found: tuple(rearrange(found)), items.type.required, items)


def _sorted(descending: bool, items: Code, key: Function = _ITSELF, /) -> Code:
    item = item_variable(_item_type(items))
    rank = _closure(item, comparison.sort_key(key(item)))
    return strict(f"tuple(sorted({{}}, key={{}}, reverse={descending}))", items.type.required, items, rank)


def _sliced(bounds: Callable[[int], slice], items: Code, count: Code, /) -> Code:
    _item_type(items)
    return call(lambda found, n: found[bounds(n)], items.type.required, items, coercion.convert(count, UINT64))


FUNCTIONS.builtin("ListHead")(partial(_reduced, lambda found: found[0]))
FUNCTIONS.builtin("ListLast")(partial(_reduced, lambda found: found[-1]))
FUNCTIONS.builtin("ListReverse")(partial(_rearranged, reversed))
FUNCTIONS.builtin("ListUniq", "ListUniqStable")(partial(_rearranged, dict.fromkeys))
FUNCTIONS.builtin("ListSort", "ListSortAsc")(partial(_sorted, False))
FUNCTIONS.builtin("ListSortDesc")(partial(_sorted, True))
FUNCTIONS.builtin("ListTake")(partial(_sliced, lambda count: slice(count)))
FUNCTIONS.builtin("ListSkip")(partial(_sliced, lambda count: slice(count, None)))


@FUNCTIONS.builtin("ListConcat")
def _concatenate(items: Code, separator: Code = _NO_SEPARATOR, /) -> Code:
    strings = coercion.convert(items, types.list_of(types.STRING.optional).optional_if(items.type.nullable))
    return call(_join_present, types.STRING.optional, strings, passing_null(coercion.convert(separator, types.STRING)))


def _join_present(items: list[bytes | None], separator: bytes) -> bytes | None:
    present = [item for item in items if item is not None]
    return separator.join(present) if present else None


@FUNCTIONS.builtin("ListFromRange")
def _from_range(start: Code, end: Code, step: Code | None = None, /) -> Code:
    bounds = coercion.unify([start, end, *([step] if step else [])])
    if bounds[0].type.kind not in types.INTEGERS:
        raise unsupported(f"ListFromRange over {bounds[0].type}")
    return call(
        lambda a, b, by=1: tuple(range(a, b, by)) if by else (), types.list_of(bounds[0].type.required), *bounds
    )
