"""Arithmetic, bit operators and concatenation."""

from collections.abc import Sequence

from materializer.localdb.status import invalid
from materializer.localdb.values import numbers, types, zones
from materializer.localdb.values.types import DATES, INTEGERS, INTERVALS, MICROSECONDS, NUMBERS, Type
from materializer.localdb.yql import casts, coercion
from materializer.localdb.yql.code import Code, call, literal, placeholders, strict

BIT_OPERATORS = ("&", "|", "^", "<<", ">>")


def binary(symbol: str, left: Code, right: Code) -> Code:
    kinds = {left.type.kind, right.type.kind}
    result = None
    if "Null" in kinds:
        result = literal(None, types.NULL)
    elif symbol in BIT_OPERATORS:
        result = _bits(symbol, left, right) if kinds <= INTEGERS else None
    elif kinds <= NUMBERS:
        result = _numbers(symbol, left, right)
    elif "Decimal" in kinds and kinds <= INTEGERS | {"Decimal"}:
        result = _decimals(symbol, left, right)
    elif kinds & types.ZONED_DATES.keys():
        result = _zoned_times(symbol, left, right)
    elif kinds & (DATES | INTERVALS):
        result = _times(symbol, left, right)
    if result is None:
        raise invalid(f"Cannot apply '{symbol}' to types {left.type} and {right.type}")
    return result


def _as(code: Code, target: Type) -> Code:
    return coercion.convert(code, target.optional_if(code.type.nullable))


def _numbers(symbol: str, left: Code, right: Code) -> Code:
    result = types.wider_number(left.type.kind, right.type.kind)
    left = _as(left, result)
    right = _as(right, result)
    if result.kind in INTEGERS:
        if symbol == "/":
            return casts.bounded(call(numbers.divide_integers, result.optional, left, right), result)
        if symbol == "%":
            return call(numbers.integer_remainder, result.optional, left, right)
        return casts.wrap(strict(f"{{}} {symbol} {{}}", result, left, right), result)
    if symbol in "/%":
        exact = call(numbers.divide_floats if symbol == "/" else numbers.float_remainder, result, left, right)
    else:
        exact = strict(f"{{}} {symbol} {{}}", result, left, right)
    return call(numbers.to_float32, result, exact) if result.kind == "Float" else exact


def _bits(symbol: str, left: Code, right: Code) -> Code:
    shift = symbol in ("<<", ">>")
    result = left.type.required if shift else types.wider_number(left.type.kind, right.type.kind)
    if types.is_signed(result.kind):
        # Bit operators take unsigned operands, which a signed one is converted to.
        result = Type(f"Uint{types.INTEGER_BITS[result.kind]}")
    if shift:
        count = strict(f"{{}} % {types.INTEGER_BITS[result.kind]}", types.UINT8, right)
        return casts.wrap(strict(f"{{}} {symbol} {{}}", result, _as(left, result), count), result)
    return strict(f"{{}} {symbol} {{}}", result, _as(left, result), _as(right, result))


def _decimals(symbol: str, left: Code, right: Code) -> Code | None:
    """An integer may multiply or divide a Decimal. Nothing else mixes with one, not even another kind of Decimal."""
    result = (left if left.type.kind == "Decimal" else right).type.required
    if left.type.kind == right.type.kind:
        if left.type.required != right.type.required:
            raise invalid(f"Cannot calculate with different decimals: {left.type} and {right.type}")
    elif symbol in "+-" or (left.type.kind != "Decimal" and symbol != "*"):
        return None
    exact = [
        call(numbers.decimal_number, result, side, side.type.scale)
        if side.type.kind == "Decimal"
        else call(numbers.decimal_number, result, side, 0)
        for side in (left, right)
    ]
    return call(numbers.decimal_arithmetic, result, symbol, *exact, result)


def _times(symbol: str, left: Code, right: Code) -> Code | None:
    """Arithmetic in which one side is a date or an interval."""
    a = left.type.kind
    b = right.type.kind
    if (symbol == "+" and a in INTERVALS and b in DATES) or (symbol == "*" and a in INTEGERS):
        return _times(symbol, right, left)
    interval = Type("Interval64" if {a, b} & types.WIDE_TIMES else "Interval")
    if a in DATES:
        return _from_date(symbol, left, right, interval)
    if a in INTERVALS:
        return _from_interval(symbol, left, right, interval)
    return None


def _zoned_times(symbol: str, left: Code, right: Code) -> Code | None:
    """Arithmetic on the instants. A date that has been moved keeps its zone."""
    result = _times(symbol, left.typed(types.without_zone(left.type)), right.typed(types.without_zone(right.type)))
    if result is None or result.type.kind in INTERVALS:
        return result
    date = left if left.type.kind in types.ZONED_DATES else right
    return call(lambda moved, old: zones.Zoned(moved, old.zone), date.type.required, result, date)


def _from_date(symbol: str, date: Code, other: Code, interval: Type) -> Code | None:
    unit = MICROSECONDS[date.type.kind]
    kind = other.type.kind
    if symbol == "-" and kind in DATES:
        return strict(f"{{}} * {unit} - {{}} * {MICROSECONDS[kind]}", interval, date, other)
    if symbol in "+-" and kind in INTERVALS:
        result = types.finer_date(date.type.kind, "Date32") if kind == "Interval64" else Type(date.type.kind)
        return casts.bounded(strict(f"({{}} * {unit} {symbol} {{}}) // {unit}", result, date, other), result)
    return None


def _from_interval(symbol: str, left: Code, right: Code, interval: Type) -> Code | None:
    kind = right.type.kind
    if (symbol in "+-" and kind in INTERVALS) or (symbol == "*" and kind in INTEGERS):
        return casts.bounded(strict(f"{{}} {symbol} {{}}", interval, left, right), interval)
    if symbol == "/" and kind in INTEGERS:
        return call(numbers.divide_integers, interval.optional, left, right)
    return None


def unary(symbol: str, operand: Code) -> Code:
    """The code of `+`, `-`, `~` or `abs`."""
    of = operand.type.required
    if of.kind == "Null":
        return operand
    if of.kind not in (INTEGERS if symbol == "~" else NUMBERS | INTERVALS | {"Decimal"}):
        raise invalid(f"Cannot apply '{symbol}' to type {operand.type}")
    if of.kind == "Decimal":
        return strict(f"{{t}} if ({{t}} := {{}}) == {numbers.DECIMAL_NAN} else {symbol}({{t}})", of, operand)
    result = strict(f"{symbol}({{}})", of, operand)
    return casts.wrap(result, of) if of.kind in INTEGERS else result


def align_strings(operands: Sequence[Code]) -> list[Code]:
    """The operands as Utf8 if all are text, or else as String."""
    for operand in operands:
        if operand.type.kind not in ("String", "Utf8", "Json", "Yson", "Null"):
            raise invalid(f"Expected String or Utf8, but got: {operand.type}")
    binary_data = any(operand.type.kind in ("String", "Yson") for operand in operands)
    return [_as(operand, types.STRING if binary_data else types.UTF8) for operand in operands]


def concatenate(operands: Sequence[Code]) -> Code:
    aligned = align_strings(operands)
    return strict(placeholders(len(aligned), " + "), aligned[0].type.required, *aligned)
