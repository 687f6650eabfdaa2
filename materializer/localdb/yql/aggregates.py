"""Aggregate functions. Each reduces the values of a group, from which NULLs have been removed."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import numbers, types
from materializer.localdb.values.types import Type
from materializer.localdb.yql import coercion, comparison, statistics
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, emit, literal, strict
from materializer.localdb.yql.functions.registry import normalized


class Aggregate(NamedTuple):
    """A compiled call of an aggregate function. `empty` is its result over no values."""

    argument: Code
    reduce: Callable[[list[Any]], Any]
    type: Type
    empty: Any = None


def _count(value: Code) -> Aggregate:
    return Aggregate(value, len, types.UINT64, 0)


def _count_if(condition: Code) -> Aggregate:
    return Aggregate(coercion.condition(condition), sum, types.UINT64, 0)


def _decimal_total(values: list[int], scale: int) -> Fraction | float:
    if all(abs(value) < numbers.DECIMAL_INF for value in values):
        return Fraction(sum(values), 10**scale)
    return sum(numbers.decimal_number(value, scale) for value in values)


def _sum(value: Code) -> Aggregate:
    of = value.type.required
    if of.kind in types.INTEGERS:
        result = types.INT64 if types.is_signed(of.kind) else types.UINT64
        low = types.BOUNDS[result.kind][0]
        return Aggregate(value, lambda values: (sum(values) - low) % 2**64 + low, result)
    if of.kind == "Decimal":
        result = types.decimal(35, of.scale)
        return Aggregate(value, lambda values: numbers.to_decimal(_decimal_total(values, of.scale), result), result)
    if of.kind == "Float":
        return Aggregate(value, lambda values: numbers.to_float32(sum(values)), of)
    if of.kind == "Double" or of.kind in types.INTERVALS:
        return Aggregate(value, sum, of)
    raise invalid(f"Unsupported type for SUM: {value.type}")


def _sum_if(value: Code, condition: Code) -> Aggregate:
    return _sum(emit("{1} if {0} else None", value.type.optional, coercion.condition(condition), value))


def _average(value: Code) -> Aggregate:
    of = value.type.required
    if of.kind == "Decimal":
        return Aggregate(value, lambda v: numbers.to_decimal(_decimal_total(v, of.scale) / len(v), of), of)
    if of.kind in types.INTERVALS:
        return Aggregate(value, lambda values: math.trunc(sum(values) / len(values)), of)
    if of.kind not in types.NUMBERS | {"Bool"}:
        raise invalid(f"Unsupported type for AVG: {value.type}")
    return Aggregate(value, lambda values: sum(values) / len(values), types.DOUBLE)


def _as_double(value: Code) -> Code:
    if value.type.kind in types.NUMBERS | {"Bool"}:
        return strict("float({})", types.DOUBLE, value)
    if value.type.kind in types.STRINGS | types.DOCUMENTS or value.type.items:
        raise invalid(f"Cannot convert type {value.type.required} into Double")
    raise unsupported(f"statistical aggregates of {value.type}")


def _spread(measure: Callable[..., float], sample: bool, value: Code) -> Aggregate:
    return Aggregate(_as_double(value), partial(measure, sample=sample), types.DOUBLE)


def _extreme(pick: Callable[..., Any], value: Code) -> Aggregate:
    comparison.require_comparable(value.type)
    plain = not value.type.items and value.type.kind not in types.FLOATS
    return Aggregate(value, pick if plain else partial(pick, key=comparison.ordered), value.type.required)


def _extreme_by(pick: Callable[..., Any], value: Code, key: Code) -> Aggregate:
    comparison.require_comparable(key.type)
    pair = strict("({}, {})", types.BOOL, value.typed(types.BOOL), key)
    return Aggregate(pair, lambda pairs: pick(pairs, key=lambda p: comparison.ordered(p[1]))[0], value.type)


def _some(value: Code) -> Aggregate:
    # Any value will do, so not the first, which a query might come to rely on.
    return Aggregate(value, lambda values: values[-1], value.type.required)


def _logical(decisive: bool, condition: Code) -> Aggregate:
    """BOOL_AND or BOOL_OR. Unlike other aggregates, they follow three-valued logic."""

    def reduce(values: list[tuple[bool | None]]) -> bool | None:
        if (decisive,) in values:
            return decisive
        return None if (None,) in values else not decisive

    boxed = emit("({},)", types.BOOL, coercion.condition(condition))
    return Aggregate(boxed, reduce, types.BOOL.optional_if(condition.type.nullable))


def _list(value: Code) -> Aggregate:
    return Aggregate(value, lambda values: tuple(reversed(values)), types.list_of(value.type.required), ())


def _distinct_list(value: Code) -> Aggregate:
    return _list(value)._replace(reduce=lambda values: tuple(dict.fromkeys(reversed(values))))


_SPREADS = {
    "variance variancesample varsamp vars": partial(_spread, statistics.variance, True),
    "variancepopulation populationvariance varpop varp": partial(_spread, statistics.variance, False),
    "stddev stddevsample stddevsamp stddevs": partial(_spread, statistics.deviation, True),
    "stddevpopulation populationstddev stddevpop stddevp": partial(_spread, statistics.deviation, False),
}
_BUILDERS: dict[str, tuple[Callable[..., Aggregate], int]] = {
    **{name: (build, 1) for names, build in _SPREADS.items() for name in names.split()},
    "count": (_count, 1),
    "countif": (_count_if, 1),
    "sum": (_sum, 1),
    "sumif": (_sum_if, 2),
    "avg": (_average, 1),
    "min": (partial(_extreme, min), 1),
    "max": (partial(_extreme, max), 1),
    "minby": (partial(_extreme_by, min), 2),
    "maxby": (partial(_extreme_by, max), 2),
    "some": (_some, 1),
    "booland": (partial(_logical, False), 1),
    "boolor": (partial(_logical, True), 1),
    "aggregatelist": (_list, 1),
    "agglist": (_list, 1),
    "aggregatelistdistinct": (_distinct_list, 1),
    "agglistdistinct": (_distinct_list, 1),
}


def is_aggregate(node: s.Expression) -> bool:
    return isinstance(node, s.Call) and normalized(node.function) in _BUILDERS


def aggregate(node: s.Call, arguments: Sequence[Code], *, grouped: bool) -> Aggregate:
    build, arity = _BUILDERS[normalized(node.function)]
    if node.star and build is _count:
        arguments = [literal(True, types.BOOL)]
    if len(arguments) != arity:
        raise invalid(f"Aggregation function {node.function} requires exactly {arity} argument(s)")
    built = build(*arguments)
    may_be_empty = not grouped or built.argument.type.nullable
    built = built._replace(type=built.type.optional_if(may_be_empty and built.empty is None))
    if not node.distinct:
        return built
    comparison.require_comparable(arguments[0].type)
    return built._replace(reduce=lambda values: built.reduce(list(dict.fromkeys(values))))
