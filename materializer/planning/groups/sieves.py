"""The queries that sum a level's members up on the server, a page at a time, so that `verify` need not fetch them."""

from collections.abc import Iterator

from materializer.planning.access import Pager, column_of, named, select
from materializer.planning.conversion import FLOATS
from materializer.planning.groups.totals import COUNTED, Extreme, TotalsDesign
from materializer.planning.schema import Column
from materializer.planning.sieves import PAGE, Sieve


def can_be_summed_up(design: TotalsDesign) -> bool:
    """Whether YQL has an exact sum for each summed column. For floats it has none."""
    return not any(column.type.name in FLOATS for column in design.summed)


def summing_sieve(design: TotalsDesign, pager: Pager) -> Sieve:
    """Its second result has a row for each group in the page, with what that page's members come to.

    That is the group, the number of rows, a count and a total for each sum, the counts, and for each extreme whether
    there is one, and its columns.
    """
    keys = [column.name for column in design.keys]
    aggregates = ["COUNT(*)"]
    for column in design.summed:
        aggregates += [f"COUNT({_value(column)})", f"SUM({_widened(column)})"]
    aggregates += [f"COUNT({_value(column)})" for column in design.counted]
    numbers = [f"`t`.sys_a{at}" for at in range(len(aggregates))]
    extremes = [value for at, each in enumerate(design.extremes, len(aggregates)) for value in _unpacked(each, at)]
    aggregates += map(_extreme, design.extremes)
    grouped = select(
        [*named("t", keys), *(f"{each} AS sys_a{at}" for at, each in enumerate(aggregates))],
        [f"{PAGE} AS `t`"],
        [column_of("t", COUNTED)] if COUNTED in pager.columns else [],
        f"GROUP BY {', '.join(map(_value, design.keys))}",
    )
    values = (f"{each} AS sys_v{at}" for at, each in enumerate([*numbers, *extremes]))
    return Sieve(pager, select([*named("t", keys), *values], [f"(\n{grouped}\n) AS `t`"]) + ";")


def _value(column: Column) -> str:
    return column_of("t", column.name)


def _widened(column: Column) -> str:
    """A Decimal whose wire value is the column's. A sum of integers would wrap."""
    if column.type.family == "Decimal":
        return _value(column)
    whole = _value(column) if column.type.name == "Uint64" else f"CAST({_value(column)} AS Int64)"
    return f"CAST({whole} AS Decimal(35,0))"


def _extreme(extreme: Extreme) -> str:
    rank = f"AsTuple({', '.join(map(_value, extreme.ranked))})"
    if extreme.by:
        rank = f"IF({_value(extreme.by)} IS NOT NULL, {rank}, NULL)"
    return f"{'MAX' if extreme.is_highest else 'MIN'}_BY(AsTuple({', '.join(map(_value, extreme.columns))}), {rank})"


def _unpacked(extreme: Extreme, number: int) -> Iterator[str]:
    yield f"`t`.sys_a{number} IS NOT NULL"
    yield from (f"`t`.sys_a{number}.{at}" for at in range(len(extreme.columns)))
