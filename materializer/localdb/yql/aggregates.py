"""Aggregate functions. Each reduces the values of a group, from which NULLs have been removed."""

import inspect
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import numbers, types
from materializer.localdb.values.types import Type
from materializer.localdb.yql import casts, coercion, comparison, statistics
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, emit, literal, pack, strict
from materializer.localdb.yql.functions.registry import normalized


class Aggregate(NamedTuple):
    """A compiled call of an aggregate function. `empty` is its result over no values.

    `settings` are arguments that read no row, such as a limit. `reduce` takes them after the values.
    """

    argument: Code
    reduce: Callable[..., Any]
    type: Type
    empty: Any = None
    settings: tuple[Code, ...] = ()


_NO_LIMIT = literal(0, types.UINT64)
_ONE = literal(1, types.UINT32)
_HALF = literal(0.5, types.DOUBLE)
_HLL_PRECISION = literal(14, types.UINT32)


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
    if of.kind in types.INTERVALS:
        low, high = types.BOUNDS[of.kind]
        return Aggregate(value, lambda values: total if low <= (total := sum(values)) <= high else None, of.optional)
    if of.kind == "Double":
        return Aggregate(value, sum, of)
    raise invalid(f"Unsupported type for SUM: {value.type}")


def _filtered(build: Callable[[Code], Aggregate], value: Code, condition: Code) -> Aggregate:
    return build(emit("{1} if {0} else None", value.type.optional, coercion.condition(condition), value))


def _average(value: Code) -> Aggregate:
    of = value.type.required
    if of.kind == "Decimal":
        return Aggregate(value, lambda v: numbers.to_decimal(_decimal_total(v, of.scale) / len(v), of), of)
    if of.kind in types.INTERVALS:
        # YDB divides the sum as a Decimal, which rounds half to even.
        return Aggregate(value, lambda values: round(Fraction(sum(values), len(values))), of)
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


def _paired(measure: Callable[..., float], left: Code, right: Code) -> Aggregate:
    """CORRELATION or COVARIANCE, which take NULL for 0."""
    sides = [emit("{} or 0.0", types.DOUBLE, _as_double(side)) for side in (left, right)]
    return Aggregate(pack(sides), measure, types.DOUBLE)


def _percentile(value: Code, share: Code = _HALF) -> Aggregate:
    if share.type.items or value.type.kind == "Interval64":
        raise unsupported(f"PERCENTILE of {value.type} at {share.type}")
    settings = (coercion.convert(share, types.DOUBLE),)
    if value.type.kind == "Interval":
        return Aggregate(value, lambda v, at: math.trunc(statistics.percentile(v, at)), types.INTERVAL, None, settings)
    number = coercion.convert(value, types.DOUBLE.optional_if(value.type.nullable))
    return Aggregate(number, statistics.percentile, types.DOUBLE, None, settings)


def _estimated_count(value: Code, precision: Code = _HLL_PRECISION) -> Aggregate:
    if not precision.is_literal or precision.type.kind not in types.INTEGERS:
        raise invalid("HyperLogLog: invalid argument, numeric literal is expected")
    if not 4 <= precision.value <= 18:
        raise invalid(f"HyperLogLog: precision is expected to be between 4 and 18 (inclusive), got {precision.value}")
    return Aggregate(value, lambda values: len(_distinct(values)), types.UINT64)


def _distinct(values: Sequence[Any]) -> list[Any]:
    """The values without repeats. Here NaN equals NaN."""
    return list({comparison.ordered(value): value for value in values}.values())


def _most_frequent(value: Code, count: Code = _ONE, buffer: Code = _ONE) -> Aggregate:
    def most_frequent(values: list[Any], wanted: int | None, _buffer: int | None) -> tuple[Any, ...]:
        keys = list(map(comparison.ordered, values))
        value_of = dict(zip(keys, values, strict=True))
        found = Counter(reversed(keys)).most_common(1 if wanted is None else wanted)
        return tuple((frequency, value_of[key]) for key, frequency in found)

    comparison.require_comparable(value.type)
    item = types.struct_of([("Frequency", types.UINT64), ("Value", value.type.required)])
    settings = casts.cast(count, types.UINT32), casts.cast(buffer, types.UINT32)
    return Aggregate(value, most_frequent, types.list_of(item), (), settings)


def _extreme(pick: Callable[..., Any], value: Code) -> Aggregate:
    comparison.require_comparable(value.type)
    plain = not value.type.items and value.type.kind not in types.FLOATS
    return Aggregate(value, pick if plain else partial(pick, key=comparison.ordered), value.type.required)


def _keyed(value: Code, key: Code) -> Code:
    """A value, which may be NULL, with its key in sortable form. A row whose key is NULL is skipped."""
    comparison.require_comparable(key.type)
    return strict("({}, {}({}))", types.BOOL, value.typed(types.BOOL), comparison.ordered, key)


def _extreme_by(pick: Callable[..., Any], value: Code, key: Code, limit: Code | None = None) -> Aggregate:
    def tied(pairs: list[tuple[Any, Any]], most: int) -> tuple[Any, ...]:
        best = pick(rank for _, rank in pairs)
        first, *others = (item for item, rank in reversed(pairs) if rank == best)
        return (first, *others)[:most] if others else (first,)  # YDB applies the limit only at a tie

    if limit is None:
        return Aggregate(_keyed(value, key), lambda pairs: pick(pairs, key=operator.itemgetter(1))[0], value.type)
    return Aggregate(
        _keyed(value, key), tied, types.list_of(value.type), None, (coercion.convert(limit, types.UINT64),)
    )


def _top_by(descending: bool, value: Code, key: Code, count: Code) -> Aggregate:
    def top(pairs: list[tuple[Any, Any]], most: int) -> tuple[Any, ...]:
        return tuple(item for item, _ in sorted(pairs, key=operator.itemgetter(1), reverse=descending)[:most])

    return Aggregate(_keyed(value, key), top, types.list_of(value.type), (), (coercion.convert(count, types.UINT32),))


def _top(descending: bool, value: Code, count: Code) -> Aggregate:
    return _top_by(descending, value.typed(value.type.required), value, count)


def _bitwise(combine: Callable[[int, int], int], value: Code) -> Aggregate:
    if value.type.kind not in types.INTEGERS or types.is_signed(value.type.kind):
        raise invalid(f"Expected unsigned data type, but got: {value.type}")
    return Aggregate(value, partial(reduce, combine), value.type.required)


def _some(value: Code) -> Aggregate:
    # Any value will do, so not the first, which a query might come to rely on.
    return Aggregate(value, lambda values: values[-1], value.type.required)


def _decided_by(decisive: bool, values: list[bool | None]) -> bool | None:
    if decisive in values:
        return decisive
    return None if None in values else not decisive


def _parity(values: list[bool | None]) -> bool | None:
    return None if None in values else values.count(True) % 2 == 1


def _logical(combine: Callable[[list[bool | None]], bool | None], condition: Code) -> Aggregate:
    """BOOL_AND, BOOL_OR or BOOL_XOR. Unlike other aggregates, they follow three-valued logic."""
    boxed = emit("({},)", types.BOOL, coercion.condition(condition))
    result = types.BOOL.optional_if(condition.type.nullable)
    return Aggregate(boxed, lambda boxes: combine([value for (value,) in boxes]), result)


def _listed(values: list[Any], limit: int) -> tuple[Any, ...]:
    return tuple(values[::-1][: limit or None])


def _list(value: Code, limit: Code = _NO_LIMIT) -> Aggregate:
    return Aggregate(value, _listed, types.list_of(value.type.required), (), (coercion.convert(limit, types.UINT64),))


def _distinct_list(value: Code, limit: Code = _NO_LIMIT) -> Aggregate:
    return _list(value, limit)._replace(reduce=lambda values, most: _listed(_distinct(values), most))


_SPELLINGS: dict[str, Callable[..., Aggregate]] = {
    "count": _count,
    "countif": _count_if,
    "sum": _sum,
    "sumif": partial(_filtered, _sum),
    "avg": _average,
    "avgif": partial(_filtered, _average),
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "minby": partial(_extreme_by, min),
    "maxby": partial(_extreme_by, max),
    "top": partial(_top, True),
    "bottom": partial(_top, False),
    "topby": partial(_top_by, True),
    "bottomby": partial(_top_by, False),
    "some": _some,
    "booland": partial(_logical, partial(_decided_by, False)),
    "boolor": partial(_logical, partial(_decided_by, True)),
    "boolxor": partial(_logical, _parity),
    "bitand": partial(_bitwise, operator.and_),
    "bitor": partial(_bitwise, operator.or_),
    "bitxor": partial(_bitwise, operator.xor),
    "aggregatelist agglist aggrlist": _list,
    "aggregatelistdistinct agglistdistinct aggrlistdistinct": _distinct_list,
    "median percentile": _percentile,
    "mode topfreq": _most_frequent,
    "hyperloglog hll countdistinctestimate": _estimated_count,
    "variance variancesample varsamp vars": partial(_spread, statistics.variance, True),
    "variancepopulation populationvariance varpop varp": partial(_spread, statistics.variance, False),
    "stddev stddevsample stddevsamp stddevs": partial(_spread, statistics.deviation, True),
    "stddevpopulation populationstddev stddevpop stddevp": partial(_spread, statistics.deviation, False),
    "correlation corr": partial(_paired, statistics.correlation),
    "covariance covariancesample covarsamp covar covars": partial(_paired, partial(statistics.covariance, sample=True)),
    "covariancepopulation covarpop covarp": partial(_paired, partial(statistics.covariance, sample=False)),
}
_BUILDERS = {name: build for names, build in _SPELLINGS.items() for name in names.split()}


def is_aggregate(node: s.Expression) -> bool:
    return isinstance(node, s.Call) and normalized(node.function) in _BUILDERS


def aggregate(node: s.Call, arguments: Sequence[Code], *, grouped: bool) -> Aggregate:
    build = _BUILDERS[normalized(node.function)]
    if node.star and build is _count:
        arguments = [literal(True, types.BOOL)]
    try:
        inspect.signature(build).bind(*arguments)
    except TypeError:
        raise invalid(f"Aggregation function {node.function} does not take {len(arguments)} argument(s)") from None
    built = build(*arguments)
    if any(setting.uses_row for setting in built.settings):
        raise invalid(f"Source does not allow column references in the settings of {node.function}")
    may_be_empty = not grouped or built.argument.type.nullable
    built = built._replace(type=built.type.optional_if(may_be_empty and built.empty is None))
    if not node.distinct:
        return built
    comparison.require_comparable(arguments[0].type)
    return built._replace(reduce=lambda values, *settings: built.reduce(_distinct(values), *settings))
