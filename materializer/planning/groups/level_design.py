"""A level's members and totals with their types, which only the server can tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.config import ViewSettings
from materializer.language import tree
from materializer.language.sql.branches import MEMBER, Function, Grouping, Order, Windowing
from materializer.language.syntax import Output, String, View
from materializer.planning.catalog import QueryRefused
from materializer.planning.conversion import FLOATS, STORABLE
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups import totals
from materializer.planning.groups.history import check_history, with_marks
from materializer.planning.groups.levels import Level
from materializer.planning.groups.ordered_members import sort_columns
from materializer.planning.groups.plan import recomputing
from materializer.planning.groups.totals import TotalsDesign
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.table_design import design_columns, design_table
from materializer.planning.lowering.expressions import CannotLower, computed
from materializer.planning.lowering.literals import with_typed_literals
from materializer.planning.lowering.view import typed_parts
from materializer.planning.opaque import Computed, is_volatile
from materializer.planning.schema import Table, Type
from materializer.planning.server_questions import ServerQuestions, without_places
from materializer.planning.yql import Query, quote


class Members(NamedTuple):
    """The parts that give a level's members, a table for those with no path yet, and its column for each order."""

    parts: list[BoundPart]
    table: Table
    sorts: Mapping[Order, str]


class LevelDesign(NamedTuple):
    """A level's members, and what is computed from them."""

    members: Members
    totals: TotalsDesign
    recomputed: dict[str, Computed]


def as_members_view(view: View) -> View:
    """The view as the parts of its members see it: in the main database, and with a derived key."""
    assert view.sql
    return attrs.evolve(view, destination=None, sql=attrs.evolve(view.sql, is_async=False, key=(), indexes=()))


async def design_level(
    view: View, level: Level, tables: Mapping[str, Table], server: ServerQuestions, found: list[Finding]
) -> LevelDesign | None:
    """None if a problem stops the planning. It may raise CannotLower."""
    if (members := await design_members(view, level.number, level.grouping, tables, server, found)) is None:
        return None
    expressions = _recomputed_expressions(level, members.table)
    types = {name: await _recomputed_type(level, each, members.table, server) for name, each in expressions.items()}
    return LevelDesign(members, totals.design_totals(level.grouping, members.table, types), expressions)


async def design_members(
    view: View,
    number: int,
    source: Grouping | Windowing,
    tables: Mapping[str, Table],
    server: ServerQuestions,
    found: list[Finding],
) -> Members | None:
    """Those of the level with this number, unless a problem stops the planning. It may raise CannotLower."""
    sorts = sort_columns([source.order] if isinstance(source, Windowing) else [each.order for each in source.collected])

    def adapted(part: LoweredPart) -> LoweredPart:
        _check_is_steady(part)
        name = f"members{number}" + (f".{part.alias}" if len(source.members) > 1 else "")
        at = part.position
        unsorted = (Output(String(b"", "s", position=at), column, position=at) for column in sorts.values())
        part = attrs.evolve(part, alias=name, outputs=(*part.outputs, *unsorted))
        if not view.skip_deletes:
            return part
        found.extend(check_history(BoundPart.of(part, tables)))
        return with_marks(part, tables)

    parts = await typed_parts(view, source.members, tables, server.with_types, found, adapted)
    if stops_planning(found):
        return None
    types = {column.name: column.type for column in design_columns(parts)}
    _check_types(source, types, [each.name for order in sorts for each in order])
    if floats := [name for name in totals.ordered_outputs(source) if types[name].name in FLOATS]:
        parts = [await server.with_types(_with_orders(part, floats), found) for part in parts]
    return None if stops_planning(found) else Members(parts, design_table("", parts, ViewSettings()), sorts)


def _check_is_steady(part: LoweredPart) -> None:
    for output in part.outputs:
        if isinstance(output.expression, Computed) and is_volatile(output.expression):
            message = "this value changes by itself, so rows cannot be grouped, ranked or added up by it"
            fix = "of the present time, only a comparison with a column of a time type can be kept"
            raise CannotLower("volatile-condition", output.position, message, fix)


async def _recomputed_type(level: Level, expression: Computed, members: Table, server: ServerQuestions) -> Type:
    body = recomputing(
        level, members.key_columns[:1], {"sys_value": expression}, f"AS_TABLE($members) AS {quote(MEMBER)}"
    )
    try:
        result = await server.evaluate(Query(f"{body};", {"members": members.columns}))
    except QueryRefused as refusal:
        message = f"the server refuses this expression: {without_places(refusal)}"
        raise CannotLower("bad-expression", expression.position, message) from None
    kind = next(column.type for column in result.columns if column.name == "sys_value")
    if kind.family not in STORABLE:
        message = f"this gives a {kind.name}, which no column can hold"
        fix = "make one value of it, as with ListLength, String::JoinFromList or Yson::SerializeJson"
        raise CannotLower("type-mismatch", expression.position, message, fix)
    return kind


def _with_orders(part: BoundPart, floats: Sequence[str]) -> BoundPart:
    def order(name: str) -> Output:
        value = part.outputs[name]
        at = value.position
        text = totals.float_order(part.raw_yql(name))
        source = value.tree if isinstance(value, Computed) else tree.Constant(text, position=at)
        return Output(
            Computed(text, part.columns_read(name), tree=source, position=at), totals.order_column(name), position=at
        )

    return BoundPart(attrs.evolve(part.part, outputs=(*part.part.outputs, *map(order, floats))), part.joins)


def _recomputed_expressions(level: Level, members: Table) -> dict[str, Computed]:
    def type_of(column: tree.Column) -> Type:
        return members.select((column.name,))[0].type

    return {each.name: computed(with_typed_literals(each.expression, type_of)) for each in level.grouping.recomputed}


def _check_types(source: Grouping | Windowing, types: Mapping[str, Type], sorted_by: Sequence[str]) -> None:
    functions = source.functions if isinstance(source, Windowing) else ()
    extremes = (each.by or each.argument for each in functions if each.function in (Function.MIN, Function.MAX))
    ordered = [*totals.ordered_outputs(source), *sorted_by, *extremes]
    for output in source.members[0].outputs:
        kind = types[output.name or ""]
        if kind.family not in STORABLE:
            message = f"this is a {kind.name}, which no column can hold, and each row's value of it must be stored"
            raise CannotLower("type-mismatch", output.position, message, "CAST it to a type that a column can have")
        if output.name in ordered and not totals.is_orderable(kind):
            message = f"values of the type {kind.name} cannot be compared, so they cannot be grouped or ranked"
            raise CannotLower("type-mismatch", output.position, message, "take a value out of it, as with JSON_VALUE")
