"""A level's members and totals with their types, which only the server can tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.config import ViewSettings
from materializer.language import tree
from materializer.language.sql.branches import MEMBER
from materializer.language.syntax import ColumnRef, Output, View
from materializer.planning.catalog import QueryRefused
from materializer.planning.conversion import FLOATS, STORABLE
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups import totals
from materializer.planning.groups.history import check_history, with_marks
from materializer.planning.groups.levels import Level
from materializer.planning.groups.plan import recomputing
from materializer.planning.groups.totals import TotalsDesign
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.table_design import design_columns, design_table
from materializer.planning.lowering.expressions import CannotLower, computed
from materializer.planning.lowering.literals import with_typed_literals
from materializer.planning.lowering.view import typed_parts
from materializer.planning.opaque import Computed
from materializer.planning.schema import Table, Type
from materializer.planning.server_questions import ServerQuestions, without_places
from materializer.planning.yql import Query, quote


class LevelDesign(NamedTuple):
    """The parts that give a level's members, a table for those with no path yet, and what is computed from them."""

    parts: list[BoundPart]
    members: Table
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
    parts = await _member_parts(view, level, tables, server, found)
    if stops_planning(found):
        return None
    members = design_table("", parts, ViewSettings())
    expressions = _recomputed_expressions(level, members)
    types = {name: await _recomputed_type(level, each, members, server) for name, each in expressions.items()}
    return LevelDesign(parts, members, totals.design_totals(level.grouping, members, types), expressions)


async def _member_parts(
    view: View, level: Level, tables: Mapping[str, Table], server: ServerQuestions, found: list[Finding]
) -> list[BoundPart]:
    branches = level.grouping.members

    def adapted(part: LoweredPart) -> LoweredPart:
        name = f"members{level.number}" + (f".{part.alias}" if len(branches) > 1 else "")
        part = attrs.evolve(part, alias=name)
        if not view.skip_deletes:
            return part
        found.extend(check_history(BoundPart.of(part, tables)))
        return with_marks(part, tables)

    parts = await typed_parts(view, branches, tables, server.with_types, found, adapted)
    if stops_planning(found):
        return []
    types = {column.name: column.type for column in design_columns(parts)}
    _check_types(level, types)
    if floats := [name for name in totals.ordered_outputs(level.grouping) if types[name].name in FLOATS]:
        parts = [await server.with_types(_with_orders(part, floats), found) for part in parts]
    return parts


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
        reads = (value,) if isinstance(value, ColumnRef) else getattr(value, "reads", ())
        text = totals.float_order(part.raw_yql(name))
        source = value.tree if isinstance(value, Computed) else tree.Constant(text, position=at)
        return Output(Computed(text, reads, tree=source, position=at), totals.order_column(name), position=at)

    return BoundPart(attrs.evolve(part.part, outputs=(*part.part.outputs, *map(order, floats))), part.joins)


def _recomputed_expressions(level: Level, members: Table) -> dict[str, Computed]:
    def type_of(column: tree.Column) -> Type:
        return members.select((column.name,))[0].type

    return {each.name: computed(with_typed_literals(each.expression, type_of)) for each in level.grouping.recomputed}


def _check_types(level: Level, types: Mapping[str, Type]) -> None:
    ordered = totals.ordered_outputs(level.grouping)
    for output in level.grouping.members[0].outputs:
        kind = types[output.name or ""]
        if kind.family not in STORABLE:
            message = f"this is a {kind.name}, which no column can hold, and each row's value of it must be stored"
            raise CannotLower("type-mismatch", output.position, message, "CAST it to a type that a column can have")
        if output.name in ordered and not totals.is_orderable(kind):
            message = f"values of the type {kind.name} cannot be compared, so they cannot be grouped or ranked"
            raise CannotLower("type-mismatch", output.position, message, "take a value out of it, as with JSON_VALUE")
