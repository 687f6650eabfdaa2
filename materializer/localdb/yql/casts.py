"""Explicit CAST. Which pairs exist and which may fail follows YDB's table in `public/udf/udf_data_type.cpp`."""

import math
from collections.abc import Callable
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import documents, numbers, text_forms, types
from materializer.localdb.values.types import DATES, FLOATS, INTEGERS, INTERVALS, MICROSECONDS, NUMBERS, STRINGS, Type
from materializer.localdb.yql.code import Code, call, element, emit, fresh_name, literal, pack, strict

_DECIMAL_DIGITS = {8: 3, 16: 5, 32: 10, 64: 20}
_TIMES = DATES | INTERVALS


def integer_digits(of: Type) -> int:
    """How many decimal digits a Decimal or integer type may have before the point."""
    return of.precision - of.scale if of.kind == "Decimal" else _DECIMAL_DIGITS[types.INTEGER_BITS[of.kind]]


def wrap(code: Code, target: Type) -> Code:
    """Keep the low bits of an integer, as C does."""
    low, high = types.BOUNDS[target.kind]
    template = f"({{}} + {-low} & {high - low}) - {-low}" if low else f"{{}} & {high}"
    return strict(template, target.required, code)


def bounded(code: Code, target: Type) -> Code:
    low, high = types.BOUNDS[target.kind]
    return strict(f"{{t}} if {low} <= ({{t}} := {{}}) <= {high} else None", target.optional, code)


def bitcast(code: Code, target: Type) -> Code:
    if types.without_zone(code.type).kind not in INTEGERS | _TIMES | {"Bool"} or target.kind not in INTEGERS:
        raise invalid(f"Cannot bitcast type {code.type} into {target}")
    return wrap(code, target)


def cast(code: Code, target: Type) -> Code:
    if code.type.kind == "Null":
        return literal(None, target.optional)
    result = _cast_present(code, target.required)
    if result is None:
        raise invalid(f"Cannot cast type {code.type} into {target}")
    return Code(result.source, result.type.optional_if(target.nullable), result.constants, result.variables)


def map_container(code: Code, target: Type, convert: Callable[[Code, Type], Code | None]) -> Code | None:
    """Convert a list, tuple or struct item by item."""
    inner = Code(fresh_name(), code.type.items[0] if target.kind == "List" else code.type.required)
    if target.kind == "List":
        item = convert(inner, target.items[0])
        if item is None:
            return None
        return strict(f"tuple(map(lambda {inner.source}: {{}}, {{}}))", target, item.typed(types.BOOL), code)
    if code.type.names != target.names or len(code.type.items) != len(target.items):
        return None
    items = [item for i, wanted in enumerate(target.items) if (item := convert(element(inner, i), wanted))]
    if len(items) != len(target.items):
        return None
    return strict(f"(lambda {inner.source}: {{}})({{}})", target, pack(items), code)


def _cast_item(code: Code, target: Type) -> Code:
    item = cast(code, target)
    if item.type != target:
        raise unsupported("a CAST of a container whose items may fail to convert")
    return item


def _truncate(number: Any) -> int | None:
    return None if isinstance(number, float) and not math.isfinite(number) else int(number)


def _cast_present(code: Code, target: Type) -> Code | None:
    source = code.type.kind
    to = target.kind
    if code.type.required == target or (source, to) in (("EmptyList", "List"), ("JsonDocument", "Json")):
        return code.typed(target.optional_if(code.type.nullable))
    if source in ("List", "Tuple", "Struct") and source == to:
        if converted := map_container(code, target, _cast_item):
            return converted
        raise unsupported(f"CAST from {code.type} to {target}")
    if source in types.ZONED_DATES:
        if to not in STRINGS:
            raise unsupported(f"CAST from {source} to {to}; call RemoveTimezone first")
        return _cast_simple(code, target)
    if not {source, to} <= types.PRIMITIVES | {"Decimal"}:
        return None
    return _cast_simple(code, target)


def _cast_simple(code: Code, target: Type) -> Code | None:
    """A cast between two different types that are not containers."""
    source = code.type.kind
    to = target.kind
    if to in STRINGS and source != "String":
        if source == "Yson":
            return code.typed(target.optional_if(code.type.nullable)) if to == "String" else None
        text = call(text_forms.text_formatter(code.type), types.UTF8, code)
        return text if to == "Utf8" else strict("{}.encode()", target, text)
    if source == "String" and to == "Yson":
        return call(documents.valid_yson, target.optional, code)
    if source in STRINGS:
        text = code if source == "Utf8" else call(text_forms.decode, types.UTF8.optional, code)
        return call(text_forms.text_parser(target), target.optional, text)
    if (source, to) == ("Json", "JsonDocument"):
        return call(documents.to_json_document, target, code)
    if source == "Yson" and to in NUMBERS | {"Bool"}:
        raise unsupported(f"CAST from Yson to {to}")
    return _cast_decimal(code, target) if "Decimal" in (source, to) else _cast_number(code, target)


def _cast_decimal(code: Code, target: Type) -> Code | None:
    source = code.type.kind
    to = target.kind
    if source != "Decimal" and source not in INTEGERS:
        return None
    number = code
    if source == "Decimal":
        number = call(numbers.decimal_number, types.DOUBLE, code, code.type.scale)
    if to == "Decimal":
        if integer_digits(code.type) > integer_digits(target):
            return call(numbers.fit_decimal, target.optional, number, target)
        return call(numbers.to_decimal, target, number, target)
    if to in FLOATS:
        return call(float if to == "Double" else numbers.to_float32, target, number)
    return bounded(call(_truncate, target.optional, number), target) if to in INTEGERS else None


def _cast_number(code: Code, target: Type) -> Code | None:
    source = code.type.kind
    to = target.kind
    if to == "Bool" and source in NUMBERS:
        if source in FLOATS:
            return strict("None if ({t} := {}) != {t} else {t} != 0", target.optional, code)
        return call(bool, target, code)
    if to in FLOATS and source in NUMBERS | _TIMES | {"Bool"}:
        return call(float if to == "Double" else numbers.to_float32, target, code)
    if to in INTEGERS and source == "Bool":
        return call(int, target, code)
    if to in INTEGERS and source in FLOATS:
        return bounded(call(_truncate, target.optional, code), target)
    return _cast_integer_backed(code, target)


def _cast_integer_backed(code: Code, target: Type) -> Code | None:
    """A cast among integers, dates and intervals."""
    source = code.type.kind
    to = target.kind
    if source in DATES and to in DATES:
        scaled = strict(f"{{}} * {MICROSECONDS[source]} // {MICROSECONDS[to]}", target, code)
        return bounded(scaled, target) if source in types.WIDE_TIMES and to not in types.WIDE_TIMES else scaled
    if (
        (source in INTEGERS and to in INTEGERS | _TIMES)
        or (source in _TIMES and to in INTEGERS)
        or {source, to} <= INTERVALS
    ):
        if types.holds(to, source):
            return emit("{}", target.optional_if(code.type.nullable), code)
        return bounded(code, target)
    return None
