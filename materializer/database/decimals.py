"""Decimal and DyNumber, converted digit by digit: the thread's decimal context would round them."""

from decimal import Decimal, InvalidOperation

# YDB's scaled integers for the special values.
INFINITY = 10**35
NAN = INFINITY + 1


def parse_decimal(value: str | int | float | Decimal) -> Decimal:
    try:
        return Decimal(repr(value) if isinstance(value, float) else value)
    except InvalidOperation:
        raise ValueError("it is not a number") from None


def _significant(number: Decimal) -> tuple[str, str, int]:
    """The sign, the digits without outer zeros, and the power of ten of the last of them."""
    sign, digits, exponent = number.as_tuple()
    text = "".join(map(str, digits))
    stripped = text.rstrip("0")
    power = int(exponent) + len(text) - len(stripped)
    return "-" if sign else "", stripped, power


def to_scaled(number: Decimal, precision: int, scale: int) -> int:
    if number.is_nan():
        return NAN
    if number.is_infinite():
        return -INFINITY if number.is_signed() else INFINITY
    sign, digits, exponent = _significant(number)
    if not digits:
        return 0
    if exponent + scale < 0:
        raise ValueError(f"it has more than {scale} digits after the point")
    if len(digits) + exponent + scale > precision:
        raise ValueError(f"it has more than {precision - scale} digits before the point")
    return int(sign + digits + "0" * (exponent + scale))


def from_scaled(value: int, scale: int) -> Decimal:
    if abs(value) > INFINITY:
        return Decimal("NaN")
    if abs(value) == INFINITY:
        return Decimal("Infinity" if value > 0 else "-Infinity")
    return Decimal(f"{value}E-{scale}")


def canonical_dynumber(value: str | int | float | Decimal) -> str:
    """The spelling that YDB prints: 15 is `.15e2`."""
    number = parse_decimal(value)
    if not number.is_finite():
        raise ValueError("it is not finite")
    sign, digits, exponent = _significant(number)
    if not digits:
        return "0"
    power = exponent + len(digits)
    if len(digits) > 38 or not -129 <= power <= 126:
        raise ValueError("it is out of range, or has more than 38 digits")
    return f"{sign}.{digits}e{power}" if power else f"{sign}.{digits}"
