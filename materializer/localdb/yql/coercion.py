"""Implicit conversions: on write, into a function's argument, and between the branches of an expression."""

from collections.abc import Sequence

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import text_forms, types
from materializer.localdb.values.types import DATES, INTEGER_BITS, INTEGERS, NUMBERS, STRINGS, Type
from materializer.localdb.yql import casts
from materializer.localdb.yql.code import Code, literal

_WIDENINGS = {
    ("Float", "Double"),
    ("Utf8", "String"),
    ("Json", "Utf8"),
    ("Json", "String"),
    ("Yson", "String"),
    ("Interval", "Interval64"),
}


def try_convert(code: Code, target: Type) -> Code | None:
    if code.type == target:
        return code
    if code.type.nullable and not target.nullable:
        return None
    if code.type.kind == "Null":
        return literal(None, target)
    converted = _convert_literal(code, target.required) or _convert_value(code, target.required)
    return converted and converted.typed(target)


def convert(code: Code, target: Type) -> Code:
    converted = try_convert(code, target)
    if converted is None:
        raise invalid(f"Failed to convert type: {code.type} to {target}")
    return converted


def adapt_literals(code: Code, target: Type) -> Code:
    """A literal in the type of what it is compared with, if it fits. Any other value stays as it is."""
    return _convert_literal(code, target.required) or code


def _convert_literal(code: Code, target: Type) -> Code | None:
    if not code.is_literal or code.value is None:
        return None
    source = code.type.kind
    to = target.kind
    if source in INTEGERS and to in INTEGERS and types.BOUNDS[to][0] <= code.value <= types.BOUNDS[to][1]:
        return literal(code.value, target)
    if source in STRINGS and to in ("String", "Utf8", "Json", "Yson"):
        value = text_forms.parse_bytes(code.value if source == "String" else code.value.encode(), target)
        return None if value is None else literal(value, target)
    return None


def _convert_value(code: Code, target: Type) -> Code | None:
    source = code.type.kind
    to = target.kind
    if code.type.required == target or (source, to) == ("EmptyList", "List"):
        return code
    if source == to and to in ("List", "Tuple", "Struct"):
        return casts.map_container(code, target, try_convert)
    if source in INTEGERS and to in INTEGERS:
        if types.holds(to, source):
            return code
        return casts.wrap(code, target) if INTEGER_BITS[to] >= INTEGER_BITS[source] else None
    if source in INTEGERS and to == "Timestamp":
        return casts.wrap(code, types.UINT64)
    return casts.cast(code, target) if _widens(code.type, target) else None


def _widens(source: Type, target: Type) -> bool:
    """Whether YQL makes this cast unasked."""
    if source.kind in INTEGERS:
        return target.kind in types.FLOATS
    if source.kind in DATES and target.kind in DATES:
        return types.finer_date(source.kind, target.kind) == target
    if source.kind == target.kind == "Decimal":
        return source.scale <= target.scale and casts.integer_digits(source) <= casts.integer_digits(target)
    return (source.kind, target.kind) in _WIDENINGS


def common_type(left: Type, right: Type) -> Type | None:
    if "Null" in (left.kind, right.kind):
        return (right if left.kind == "Null" else left).optional
    found = _common_required(left.required, right.required)
    return found and found.optional_if(left.nullable or right.nullable)


def _common_required(left: Type, right: Type) -> Type | None:
    kinds = {left.kind, right.kind}
    if left == right:
        return left
    if kinds <= NUMBERS:
        return types.wider_number(left.kind, right.kind)
    if kinds <= DATES:
        return types.finer_date(left.kind, right.kind)
    if kinds <= DATES | types.ZONED_DATES.keys():
        raise unsupported(f"a common type for {left} and {right}")
    if kinds == types.INTERVALS:
        return Type("Interval64")
    if kinds <= STRINGS | {"Json"}:
        return types.STRING if "String" in kinds else types.UTF8
    if kinds == {"Decimal"}:
        scale = max(left.scale, right.scale)
        precision = max(casts.integer_digits(left), casts.integer_digits(right)) + scale
        return types.decimal(precision, scale) if precision <= 35 else None
    return _common_container(left, right)


def _common_container(left: Type, right: Type) -> Type | None:
    kinds = {left.kind, right.kind}
    if kinds == {"List", "EmptyList"}:
        return left if left.kind == "List" else right
    if len(kinds) == 1 and left.names == right.names and len(left.items) == len(right.items):
        items = tuple(item for pair in zip(left.items, right.items, strict=True) if (item := common_type(*pair)))
        return Type(left.kind, items=items, names=left.names) if len(items) == len(left.items) else None
    return None


def common_of(all_types: Sequence[Type]) -> Type:
    result = all_types[0]
    for other in all_types[1:]:
        found = common_type(result, other)
        if found is None:
            raise invalid(f"Cannot infer common type for {result} and {other}")
        result = found
    return result


def unify(codes: Sequence[Code]) -> list[Code]:
    target = common_of([code.type for code in codes])
    return [convert(code, target) for code in codes]


def condition(code: Code) -> Code:
    if code.type.kind not in ("Bool", "Null"):
        raise invalid(f"Expected Bool or Optional<Bool>, but got: {code.type}")
    return code
