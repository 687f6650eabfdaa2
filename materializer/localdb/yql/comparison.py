"""Comparison, membership, ordering and three-valued logic."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import numbers, types
from materializer.localdb.values.keys import LEAST
from materializer.localdb.values.types import BOOL, DATES, INTEGERS, MICROSECONDS, NUMBERS, STRINGS, Row, Type
from materializer.localdb.yql import casts, coercion
from materializer.localdb.yql.code import Code, call, element, emit, fresh_name, literal, pack, placeholders, strict

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def connective(word: str, operands: Sequence[Code]) -> Code:
    """AND or OR, which stop at the first operand that decides."""
    for operand in operands:
        coercion.condition(operand)
    if not any(operand.type.nullable for operand in operands):
        return emit(placeholders(len(operands), f" {word.lower()} "), BOOL, *operands)
    decisive = word == "OR"
    names = [fresh_name() for _ in operands]
    decided = " or ".join(f"({name} := {{}}) is {decisive}" for name in names)
    template = f"{decisive} if {decided} else None if None in ({', '.join(names)},) else {not decisive}"
    return emit(template, BOOL.optional, *operands)


def require_comparable(of: Type) -> None:
    if of.kind in types.DOCUMENTS or types.has_resource(of):
        raise invalid(f"Expected a comparable type, but got: {of}")
    for item in of.items:
        require_comparable(item)


def align(left: Code, right: Code) -> tuple[Code, Code]:
    """Two simple values in forms that Python compares as YQL does."""
    kinds = {left.type.kind, right.type.kind}
    if "Null" in kinds or kinds <= NUMBERS or kinds <= types.INTERVALS:
        return left, right
    if kinds == STRINGS:
        return _align_strings(left, right)
    if kinds & types.ZONED_DATES.keys():
        return align(left.typed(types.without_zone(left.type)), right.typed(types.without_zone(right.type)))
    if kinds <= DATES:
        unit = min(MICROSECONDS[kind] for kind in kinds)
        return _scaled(left, unit), _scaled(right, unit)
    if kinds == {"Decimal"} and left.type.scale == right.type.scale:
        return left, right
    if "Decimal" in kinds and kinds <= INTEGERS | {"Decimal"}:
        return _exact(left), _exact(right)
    if len(kinds) == 1 and not kinds & types.DOCUMENTS and not types.has_resource(left.type):
        if left.type.items:
            raise unsupported(f"this comparison of {left.type} values")
        return left, right
    raise invalid(f"Uncompatible types in compare: {left.type} and {right.type}")


def _align_strings(left: Code, right: Code) -> tuple[Code, Code]:
    # A literal takes the other side's type, so that a column stays as it is and can be looked up.
    left_text = coercion.try_convert(left, types.UTF8.optional_if(left.type.nullable))
    right_text = coercion.try_convert(right, types.UTF8.optional_if(right.type.nullable))
    if left_text and right_text:
        return left_text, right_text
    return casts.cast(left, types.STRING), casts.cast(right, types.STRING)


def _scaled(code: Code, unit: int) -> Code:
    factor = MICROSECONDS[code.type.kind] // unit
    return code if factor == 1 else strict(f"{{}} * {factor}", code.type.required, code)


def _exact(code: Code) -> Code:
    if code.type.kind != "Decimal":
        return code
    return call(numbers.decimal_number, code.type.required, code, code.type.scale)


def _is_record(left: Code, right: Code) -> bool:
    if left.type.kind != right.type.kind or left.type.kind not in ("Tuple", "Struct"):
        return False
    if left.type.names != right.type.names or len(left.type.items) != len(right.type.items):
        raise unsupported(f"a comparison of {left.type} with {right.type}")
    return True


def _elements(code: Code) -> list[Code]:
    return [element(code, index) for index in range(len(code.type.items))]


def compare(symbol: str, left: Code, right: Code) -> Code:
    if not _is_record(left, right):
        return strict(f"{{}} {'==' if symbol == '=' else symbol} {{}}", BOOL, *align(left, right))
    pairs = list(zip(_elements(left), _elements(right), strict=True))
    if symbol not in ORDERINGS:
        equal = connective("AND", [literal(True, BOOL), *(compare("=", *pair) for pair in pairs)])
        return equal if symbol == "=" else strict("not {}", BOOL, equal)
    if left.type.kind == "Struct":
        raise invalid(f"Uncompatible types in compare: {left.type} {symbol} {right.type}")
    aligned = [align(*pair) for pair in pairs]
    result = BOOL.optional_if(any(side.type.nullable for pair in aligned for side in pair))
    return call(_order_tuples, result, ORDERINGS[symbol], pack([a for a, _ in aligned]), pack([b for _, b in aligned]))


def _order_tuples(test: Any, left: Row, right: Row) -> bool | None:
    for a, b in zip(left, right, strict=True):
        if a is None or b is None:
            return None
        if a != b:
            return bool(test(a, b))
    return bool(test(0, 0))


def not_distinct(left: Code, right: Code) -> Code:
    if _is_record(left, right):
        pairs = zip(_elements(left), _elements(right), strict=True)
        both = emit("({} is None) == ({} is None)", BOOL, left, right)
        return connective("AND", [both, *(not_distinct(*pair) for pair in pairs)])
    return emit("{} == {}", BOOL, *align(left, right))


def align_members(value: Code, item: Code) -> tuple[Code, Code]:
    """A value and an item of a collection in forms that are equal, and hash alike, when YQL finds them equal."""
    if not _is_record(value, item):
        return align(value, item)
    pairs = [align(*pair) for pair in zip(_elements(value), _elements(item), strict=True)]
    return pack([a for a, _ in pairs]), pack([b for _, b in pairs])


def has_nulls(of: Type) -> bool:
    return of.nullable or any(map(has_nulls, of.items))


def contains(value: Any, members: Collection[Any], ansi: bool) -> bool | None:
    """The result of IN.

    Unless the ANSI pragma is on, YQL ignores NULL members, and NULL is not even absent from an empty list.
    """
    if ansi and not members:
        return False
    if value is None or (isinstance(value, tuple) and None in value):
        return None
    if value in members:
        return True
    return None if ansi and None in members else False


def ordered(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(ordered, value))
    if isinstance(value, float):
        return (True, 0.0) if value != value else (False, value)
    return LEAST if value is None else value


def sort_key(code: Code) -> Code:
    """A value that Python sorts in YQL's order: NULL first and NaN last."""
    require_comparable(code.type)
    if code.type.items or code.type.kind in types.FLOATS:
        return emit("{}({})", code.type, ordered, code)
    return emit("{} if ({t} := {}) is None else {t}", code.type, LEAST, code) if code.type.nullable else code
