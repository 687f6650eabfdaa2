"""The Math module."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from materializer.localdb.values import numbers
from materializer.localdb.values.types import BOOL, DOUBLE, INT32, INT64
from materializer.localdb.yql.code import literal
from materializer.localdb.yql.functions.registry import Module

FUNCTIONS = Module()


def _as_in_c(compute: Callable[..., float], *arguments: float) -> float:
    """Python raises where C gives NaN or an infinity."""
    try:
        return float(compute(*arguments))
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


def _logarithm(compute: Callable[[float], float], value: float) -> float:
    return -math.inf if value == 0 else _as_in_c(compute, value)


def _whole(compute: Callable[[float], Any], value: float) -> float:
    return float(compute(value)) if math.isfinite(value) else value


def _round(value: float, precision: int | None) -> float:
    """Halves go away from zero, and -2 means two digits after the point."""
    factor = 10.0 ** -(precision or 0)
    return math.copysign(_whole(math.floor, abs(value) * factor + 0.5), value) / factor


def _modulo(value: int, divisor: int) -> int | None:
    return value % divisor if divisor else None


FUNCTIONS.builtin("Math::Pi")(lambda: literal(math.pi, DOUBLE))
FUNCTIONS.builtin("Math::E")(lambda: literal(math.e, DOUBLE))
for _name in ("Sqrt", "Cbrt", "Exp", "Exp2", "Fabs", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Tanh", "Erf"):
    FUNCTIONS.udf(f"Math::{_name}", partial(_as_in_c, getattr(math, _name.lower())), DOUBLE, DOUBLE)
for _name in ("Pow", "Atan2", "Hypot", "Fmod", "Remainder"):
    FUNCTIONS.udf(f"Math::{_name}", partial(_as_in_c, getattr(math, _name.lower())), DOUBLE, DOUBLE, DOUBLE, mapped=2)
for _name in ("Log", "Log2", "Log10"):
    FUNCTIONS.udf(f"Math::{_name}", partial(_logarithm, getattr(math, _name.lower())), DOUBLE, DOUBLE)
for _name in ("Floor", "Ceil", "Trunc"):
    FUNCTIONS.udf(f"Math::{_name}", partial(_whole, getattr(math, _name.lower())), DOUBLE, DOUBLE)
for _name in ("IsNaN", "IsInf", "IsFinite"):
    FUNCTIONS.udf(f"Math::{_name}", getattr(math, _name.lower()), BOOL, DOUBLE)
FUNCTIONS.udf("Math::Abs", abs, DOUBLE, DOUBLE)
FUNCTIONS.udf("Math::Rint", partial(_whole, round), DOUBLE, DOUBLE)
FUNCTIONS.udf("Math::Round", _round, DOUBLE, DOUBLE, INT32.optional)
FUNCTIONS.udf("Math::Mod", _modulo, INT64.optional, INT64, INT64)
FUNCTIONS.udf("Math::Rem", numbers.integer_remainder, INT64.optional, INT64, INT64)
