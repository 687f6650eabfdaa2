"""A view with OPTIONS RECOMPUTE: it has no helper tables, and each change computes its groups afresh from the sources.

Its unit is those columns of the main table that are grouped by. A main row's record holds their old and new values, so
a hint names its groups exactly, whatever else has changed meanwhile. Other keys only make a unit give several rows.
"""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql import branches as folded
from materializer.language.sql.branches import MEMBER, Aggregate, Block, Branch, Function
from materializer.language.syntax import View
from materializer.planning.access import KEYS, Nulls, column_of, named, select
from materializer.planning.conversion import FLOATS, INTEGERS, UNKEYABLE
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups.level_design import LevelDesign, as_members_view, design_level
from materializer.planning.groups.levels import ROW_COUNT, Level, with_least_keys
from materializer.planning.groups.totals import STATE, Result
from materializer.planning.joins.binding import BoundPart
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.lowering.faults import fault_column
from materializer.planning.lowering.view import typed_parts
from materializer.planning.opaque import pasted
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerQuestions
from materializer.planning.yql import bytes_literal, quote

_WITHOUT_IT = "remove OPTIONS RECOMPUTE"


@attrs.frozen(eq=False, kw_only=True)
class RecomputedPart(BoundPart):
    """The part that gives the view's rows from totals. Those are a subquery, and its table has the unit for a key.

    Attributes:
        unit: The main table's columns that are grouped by, by their names among the totals.
        over_whole_key: The same part over totals that have all their keys.
    """

    level: Level
    design: LevelDesign
    unit: Mapping[str, str]
    over_whole_key: BoundPart

    @property
    def members(self) -> BoundPart:
        return self.design.members.parts[0]

    @property
    def multiplies(self) -> bool:
        return len(self.unit) < len(self.design.totals.keys)

    def select(
        self,
        outputs: Iterable[str],
        by: Sequence[str] = (),
        nulls: Nulls = (),
        *,
        filtered: bool = True,
        substitutes: Mapping[str, str] | None = None,
        keys: str = KEYS,
    ) -> str:
        alias = self.main.source.alias
        totals = totals_select(self.level, self.design, [self.unit[name] for name in by], nulls, keys)
        return super().select(outputs, filtered=filtered, substitutes={alias: f"(\n{totals}\n) AS {quote(alias)}"})


async def recomputed_part(
    view: View, branches: Sequence[Branch], tables: Mapping[str, Table], server: ServerQuestions, found: list[Finding]
) -> list[BoundPart]:
    """The view's one part, unless a problem stops the planning. It may raise CannotLower."""
    source = _only_grouping(view, branches)
    assert isinstance(source.grouping, folded.Grouping)
    level = Level(1, _with_main_table_first(with_least_keys(source.grouping, tables), tables))
    if (design := await design_level(as_members_view(view), level, tables, server, found)) is None:
        return []
    unit = _unit(level, design.members.parts[0])
    others = [column.name for column in design.totals.keys if column.name not in unit]
    columns = tuple(column for column in design.totals.columns if column.name not in (STATE, ROW_COUNT))
    totals = Table(level.table_name, columns, (*unit, *others))
    block = Block((attrs.evolve(source, name=level.table_name),), branches[0].block.conditions)
    whole = await typed_parts(
        view, [attrs.evolve(branches[0], block=block)], {totals.path: totals}, server.with_types, found
    )
    if stops_planning(found):
        return []
    by_unit = {totals.path: attrs.evolve(totals, key=tuple(unit))}
    part = await server.with_types(BoundPart.of(whole[0].part, by_unit), found)
    return [
        RecomputedPart(
            part.part, part.joins, part.answers, level=level, design=design, unit=unit, over_whole_key=whole[0]
        )
    ]


def _only_grouping(view: View, branches: Sequence[Branch]) -> folded.Table:
    def refusal(why: str) -> CannotLower:
        return CannotLower("cannot-recompute", view.position, f"RECOMPUTE {why}", _WITHOUT_IT)

    if view.skip_deletes:
        raise refusal("reads the sources, where the deleted rows that SKIP_DELETES would count are gone")
    [table, *others] = [table for branch in branches for table in branch.block.tables()]
    if others or table.grouping is None:
        raise refusal("takes one SELECT that groups, with nothing joined to its result")
    [rows, *more] = table.grouping.members
    if more or any(each.grouping for each in rows.block.tables()):
        raise refusal("takes rows from real tables, and not from a UNION or from other groups")
    return table


def _grouped_columns(grouping: folded.Grouping, alias: str, table: Table) -> dict[str, str]:
    """The table's columns that are keys as they are, by the keys' names."""
    values = {name: grouping.members[0].output(name).expression for name in grouping.keys}
    columns = {name: e.name for name, e in values.items() if isinstance(e, tree.Column) and e.alias == alias}
    names = {column: name for name, column in columns.items() if table.select((column,))[0].type.name not in UNKEYABLE}
    order = table.key[: len(names)] if set(table.key[: len(names)]) == set(names) else names
    return {names[column]: column for column in order}


def _with_main_table_first(grouping: folded.Grouping, tables: Mapping[str, Table]) -> folded.Grouping:
    [rows] = grouping.members
    inner = (each for each in rows.block.members if isinstance(each, folded.Table))
    main = next((each for each in inner if _grouped_columns(grouping, each.alias, tables[each.name])), None)
    members = tuple(sorted(rows.block.members, key=lambda each: each is not main))
    return attrs.evolve(grouping, members=(attrs.evolve(rows, block=Block(members, rows.block.conditions)),))


def _unit(level: Level, members: BoundPart) -> dict[str, str]:
    main = members.main
    if unit := _grouped_columns(level.grouping, main.source.alias, main.table):
        return unit
    message = (
        f"RECOMPUTE finds a group's rows by the columns of {main.source.table} that are grouped by, and there is none"
    )
    raise CannotLower(
        "cannot-recompute", level.grouping.position, message, f"group by such a column too, or {_WITHOUT_IT}"
    )


def totals_select(
    level: Level,
    design: LevelDesign,
    by: Sequence[str] = (),
    nulls: Nulls = (),
    sought: str = KEYS,
    substitutes: Mapping[str, str] | None = None,
) -> str:
    """The SELECT of the totals of the groups whose main rows have the values of `sought` in the columns `by`."""
    [members] = design.members.parts
    outputs = [f"{members.raw_yql(name)} AS {quote(name)}" for name in members.outputs]
    integers = (column.name for column in design.totals.summed if column.type.name in INTEGERS)
    outputs += [f"CAST({members.raw_yql(name)} AS Decimal(35,0)) AS {quote(_widened(name))}" for name in integers]
    keys = [column.name for column in design.totals.keys]
    aggregates = {each.name: each for each in level.grouping.aggregates}
    values = {name: pasted(expression) for name, expression in design.recomputed.items()}
    values |= {fault_column(name): "CAST(NULL AS Utf8?)" for name in design.recomputed}
    for result in design.totals.results:
        values |= _values(result, aggregates.get(result.column.name))
    return select(
        [*named(MEMBER, keys), *(f"{value} AS {quote(name)}" for name, value in values.items())],
        [f"(\n{members.select(outputs, by, nulls, substitutes=substitutes, keys=sought)}\n) AS {quote(MEMBER)}"],
        tail=f"GROUP BY {', '.join(column_of(MEMBER, name) for name in keys)}",
    )


def _widened(name: str) -> str:
    return f"{name}_wide"


def _values(result: Result, aggregate: Aggregate | None) -> dict[str, str]:
    """YQL for a result's column, and for its fault's if it has one. One with no `aggregate` is carried."""
    name = result.column.name
    if result.argument is None:
        return {name: "Unwrap(CAST(COUNT(*) AS Int64))"}
    value = column_of(MEMBER, result.argument.name)
    if aggregate is None:
        return {name: f"SOME({value})"}
    if aggregate.by and result.extreme:
        ranked = [column_of(MEMBER, column.name) for column in result.extreme.ranked]
        # In a tuple, a value that may be NULL does not become optional twice.
        rank = f"IF({ranked[0]} IS NOT NULL, AsTuple({', '.join(ranked)}), NULL)"
        return {name: f"{result.function.name}_BY(AsTuple({value}), {rank}).0"}
    distinct = "DISTINCT " if aggregate.is_distinct else ""
    if result.function is Function.COUNT:
        return {name: f"Unwrap(CAST(COUNT({distinct}{value}) AS Int64))"}
    if result.function is not Function.SUM:
        return {name: f"{result.function.name}({distinct}{value})"}
    kind = result.column.type
    if kind.name in FLOATS:
        return {name: f"SUM({distinct}{value})", fault_column(name): "CAST(NULL AS Utf8?)"}
    # YQL's own sum of integers wraps, and that of Decimals becomes infinite.
    summed = column_of(MEMBER, _widened(result.argument.name)) if kind.name in INTEGERS else value
    total = f"CAST(SUM({distinct}{summed}) AS {kind.name})"
    overflows = f"COUNT({value}) > 0 AND COALESCE(CAST({total} AS String), 'inf') IN ('inf', '-inf')"
    reason = bytes_literal(f"a SUM overflows {kind.name}".encode())
    return {name: total, fault_column(name): f"IF({overflows}, {reason}u, NULL)"}
