"""Float, Decimal and DyNumber values: their text forms and their arithmetic."""

import math
import re
import struct
from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction

from materializer.localdb.values.types import Type

# As on the wire, whatever the precision.
DECIMAL_INF = 10**35
DECIMAL_NAN = DECIMAL_INF + 1

_FLOAT32 = struct.Struct("f")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")
_SPECIALS = {"inf": math.inf, "+inf": math.inf, "-inf": -math.inf, "nan": math.nan, "+nan": math.nan, "-nan": math.nan}
_EXACT = Context(prec=200, rounding=ROUND_HALF_EVEN)


def to_float32(value: float) -> float:
    try:
        rounded: float = _FLOAT32.unpack(_FLOAT32.pack(value))[0]
    except OverflowError:
        return math.copysign(math.inf, value)
    return rounded


def parse_integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def parse_double(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else _SPECIALS.get(text.lower())


def format_double(value: float) -> str:
    if not math.isfinite(value):
        return str(value)
    digits = Decimal(repr(value)).normalize(_EXACT)
    return format(digits, "f" if -10 <= digits.adjusted() < 21 else "e")


def format_float(value: float) -> str:
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return format_double(next((short for short in candidates if to_float32(short) == value), value))


def divide_floats(left: float, right: float) -> float:
    if right:
        return left / right
    return math.nan if left == 0 or math.isnan(left) else math.copysign(math.inf, left) * math.copysign(1, right)


def float_remainder(left: float, right: float) -> float:
    return math.fmod(left, right) if right and math.isfinite(left) else math.nan


def divide_integers(left: int, right: int) -> int | None:
    """The quotient, rounded towards zero as in C, or None for a division by zero."""
    if not right:
        return None
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def integer_remainder(left: int, right: int) -> int | None:
    if not right:
        return None
    return -(-left % abs(right)) if left < 0 else left % abs(right)


def decimal_number(value: int, scale: int) -> Fraction | float:
    """The exact number that a Decimal stands for; a float if it is infinite or NaN."""
    if abs(value) < DECIMAL_INF:
        return Fraction(value, 10**scale)
    return math.copysign(math.inf, value) if abs(value) == DECIMAL_INF else math.nan


def to_decimal(number: Fraction | float, target: Type) -> int:
    """A number as a Decimal, rounded half to even. What does not fit becomes infinite."""
    if isinstance(number, float) and not math.isfinite(number):
        if math.isnan(number):
            return DECIMAL_NAN
        return DECIMAL_INF if number > 0 else -DECIMAL_INF
    scaled: int = round(number * 10**target.scale)
    if abs(scaled) < 10**target.precision:
        return scaled
    return DECIMAL_INF if scaled > 0 else -DECIMAL_INF


def fit_decimal(number: Fraction | float, target: Type) -> int | None:
    """Like `to_decimal`, but a finite number that does not fit is NULL."""
    scaled = to_decimal(number, target)
    return None if abs(scaled) == DECIMAL_INF and not isinstance(number, float) else scaled


def parse_decimal(text: str, target: Type) -> int | None:
    number = Fraction(Decimal(text)) if len(text) < 1000 and _NUMBER.fullmatch(text) else _SPECIALS.get(text.lower())
    return None if number is None else to_decimal(number, target)


def format_decimal(value: int, scale: int) -> str:
    if abs(value) >= DECIMAL_INF:
        return str(decimal_number(value, scale))
    whole, fraction = divmod(abs(value), 10**scale)
    sign = "-" if value < 0 else ""
    return sign + f"{whole}.{fraction:0{scale}}".rstrip("0").rstrip(".")


def decimal_arithmetic(operator: str, left: Fraction | float, right: Fraction | float, result: Type) -> int:
    number: Fraction | float
    if operator == "+":
        number = left + right
    elif operator == "-":
        number = left - right
    elif operator == "*":
        number = left * right
    elif not right or isinstance(left, float) or isinstance(right, float):
        number = (divide_floats if operator == "/" else float_remainder)(float(left), float(right))
    else:
        number = left / right if operator == "/" else left - right * math.trunc(left / right)
    return to_decimal(number, result)


def parse_dynumber(text: str) -> Decimal | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text).normalize(_EXACT)
    if not number:
        return Decimal(0)
    return number if len(number.as_tuple().digits) <= 38 and -130 <= number.adjusted() <= 125 else None


def format_dynumber(number: Decimal) -> str:
    """YDB's own form, with all digits after the point: 123 is `.123e3`."""
    if not number:
        return "0"
    negative, digits, _ = number.as_tuple()
    sign = "-" if negative else ""
    exponent = number.adjusted() + 1
    return sign + "." + "".join(map(str, digits)) + (f"e{exponent}" if exponent else "")
