"""The design of a level's totals: what is added up or sought among the members, and the columns that come of it."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.language.sql.branches import Aggregate, Collected, Function, Grouping, Windowing
from materializer.planning.conversion import FLOATS, INTEGERS, INTERVALS, TEXTS, UNKEYABLE, digits, is_utf8
from materializer.planning.groups.levels import ROW_COUNT
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.lowering.faults import fault_column
from materializer.planning.schema import Column, Table, Type

STATE = "state"
COUNTED = "is_counted"
"""With SKIP_DELETES, the members' column that says whether one passes the query's conditions."""
JOINED = "is_joined"
"""With SKIP_DELETES, the members' column that says whether one has its partners in the query's inner joins."""

_COUNT = Type("Int64")
"""YQL's own is unsigned, so that a difference of two counts would wrap."""
FAULT = Type("Utf8", optional=True)


@attrs.frozen
class Extreme:
    """The member that comes first or last by some columns.

    Attributes:
        by: The column to go by, in which NULL does not count. With none, it is the first member by its key.
        ranked: That column, and the members' key where a tie must be broken.
        values: The columns that are taken from that member.
    """

    by: Column | None
    ranked: tuple[Column, ...]
    values: tuple[Column, ...]
    is_highest: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys([*self.ranked, *self.values]))


@attrs.frozen
class Result:
    """A column of the totals that follows from the folded state.

    Attributes:
        argument: The members' column that it is of. COUNT(*) has none.
        extreme: For a MIN, a MAX or a carried value, the member that gives it.
    """

    column: Column
    function: Function
    argument: Column | None
    extreme: Extreme | None = None


@attrs.frozen
class TotalsDesign:
    """A level's totals, given the columns of its members.

    `summed` are those that are added up, and `counted` those of which only the values that are not NULL are counted.
    `recomputed` has the columns that come from reading all of a group's members, those of the `collected` last.
    """

    keys: tuple[Column, ...]
    summed: tuple[Column, ...]
    counted: tuple[Column, ...]
    extremes: tuple[Extreme, ...]
    results: tuple[Result, ...]
    recomputed: tuple[Column, ...]
    collected: tuple[Collected, ...] = ()

    @property
    def member_columns(self) -> tuple[Column, ...]:
        """Those that a delta is made from, with the keys first."""
        of_extremes = (column for extreme in self.extremes for column in extreme.columns)
        return tuple(dict.fromkeys([*self.keys, *self.summed, *self.counted, *of_extremes]))

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns of the totals. A value that may not fit its type has another beside it, which then says so."""
        columns = [*self.keys, Column(ROW_COUNT, _COUNT), Column(STATE, Type("String"))]
        for result in self.results:
            columns.append(result.column)
            if result.function is Function.SUM:
                columns.append(Column(fault_column(result.column.name), FAULT))
        for column in self.recomputed:
            columns += [column, Column(fault_column(column.name), FAULT)]
        return tuple(columns)


def order_column(name: str) -> str:
    """The members' column that stands for a float where that must be keyed or indexed."""
    return f"{name}_order"


def float_order(value: str) -> str:
    """YQL for a Uint64 that sorts as the float does. Both zeros are one value, and so are all NaNs, above infinity."""
    double = f"CAST({value} AS Double)"
    bits = f"FromBytes(ToBytes({double}), Uint64)"
    zero = f"{2**63}ul"
    return (
        f"CASE WHEN {double} > 0.0 THEN {bits} | {zero} WHEN {double} < 0.0 THEN ~{bits}"
        f" WHEN {double} = 0.0 THEN {zero} WHEN {double} IS NOT NULL THEN {2**64 - 1}ul ELSE NULL END"
    )


def ordered_outputs(grouping: Grouping | Windowing) -> list[str]:
    """The members' outputs that are keyed or indexed."""
    if isinstance(grouping, Windowing):
        return list(grouping.partition)
    extremes = (each for each in grouping.aggregates if each.function in (Function.MIN, Function.MAX))
    return list(dict.fromkeys([*grouping.keys, *(each.by or each.argument or "" for each in extremes)]))


def design_totals(grouping: Grouping, members: Table, recomputed: Mapping[str, Type]) -> TotalsDesign:
    """`recomputed` has the types of the recomputed columns. It raises CannotLower."""

    def column(name: str) -> Column:
        return members.select((name,))[0]

    def ordered(name: str) -> Column:
        return column(order_column(name) if column(name).type.name in FLOATS else name)

    carried = [*(name for name in grouping.keys if column(name).type.name in FLOATS), *grouping.carried]
    first_member = Extreme(None, members.key_columns, members.select(tuple(carried)))
    results = [Result(_nullable(column(name)), Function.MIN, column(name), first_member) for name in carried]
    for aggregate in grouping.aggregates:
        argument = column(aggregate.argument) if aggregate.argument else None
        extreme = None
        if argument and aggregate.function in (Function.MIN, Function.MAX):
            by = ordered(aggregate.by or argument.name)
            ranked = tuple(dict.fromkeys([by, *members.key_columns])) if aggregate.by else (by,)
            extreme = Extreme(by, ranked, (argument,), is_highest=aggregate.function is Function.MAX)
        result = Column(aggregate.name, result_type(aggregate, argument.type if argument else _COUNT))
        results.append(Result(result, aggregate.function, argument, extreme))
    summed = _arguments(results, Function.SUM, Function.AVG)
    return TotalsDesign(
        keys=tuple(map(ordered, grouping.keys)),
        summed=summed,
        counted=tuple(each for each in _arguments(results, Function.COUNT) if each not in summed),
        extremes=tuple(dict.fromkeys(each.extreme for each in results if each.extreme)),
        results=tuple(results),
        recomputed=(
            *(Column(name, kind.nullable()) for name, kind in recomputed.items()),
            *(Column(each.name, _collected_type(each, column(each.argument).type)) for each in grouping.collected),
        ),
        collected=grouping.collected,
    )


def _collected_type(collected: Collected, argument: Type) -> Type:
    if collected.separator is None:
        return Type("Json", optional=True)
    if argument.name not in TEXTS:
        message = f"STRING_AGG takes text, and this is {argument.name}"
        raise CannotLower("type-mismatch", collected.position, message, "write CAST(value AS Utf8)")
    if argument.name == "Utf8" and not is_utf8(collected.separator):
        message = "the separator of STRING_AGG is no text, and its values are"
        raise CannotLower("type-mismatch", collected.position, message, "write CAST(value AS String)")
    return argument.nullable()


def _nullable(column: Column) -> Column:
    return Column(column.name, column.type.nullable())


def _arguments(results: Sequence[Result], *functions: Function) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(each.argument for each in results if each.argument and each.function in functions))


def result_type(aggregate: Aggregate, argument: Type) -> Type:
    """The type that YQL gives the aggregate, but signed wherever that holds it, and optional unless it is a count."""
    if aggregate.function is Function.COUNT:
        return _COUNT
    if aggregate.function in (Function.MIN, Function.MAX) or argument.name in INTERVALS:
        return argument.nullable()
    if argument.family == "Decimal":
        return argument.nullable() if aggregate.function is Function.AVG else _decimal_sum(aggregate, argument)
    if aggregate.function is Function.AVG and argument.name in (*INTEGERS, *FLOATS, "Bool"):
        return Type("Double", optional=True)
    if argument.name in INTEGERS:
        return Type("Uint64" if argument.name == "Uint64" else "Int64", optional=True)
    if argument.name in FLOATS:
        return argument.nullable()
    message = f"{aggregate.written} takes numbers or intervals, and this is {argument.name}"
    fix = "write COUNT_IF(condition)" if argument.name == "Bool" else "CAST it to a number"
    raise CannotLower("type-mismatch", aggregate.position, message, fix)


def _decimal_sum(aggregate: Aggregate, argument: Type) -> Type:
    """A sum that is cast at once is stored in that type: before 25.2 a column can be no other than Decimal(22,9)."""
    scale = digits(argument)[1]
    cast = Type(aggregate.cast or "", optional=True)
    return (
        cast if cast.family == "Decimal" and digits(cast)[1] == scale else Type(f"Decimal(35,{scale})", optional=True)
    )


def is_orderable(kind: Type) -> bool:
    return kind.name in FLOATS or kind.name not in UNKEYABLE
