"""`LevelPlanner`: from a view's levels to its helper tables, and the plans of the steps that write them."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.config import ViewSettings
from materializer.language import tree
from materializer.language.sql.branches import MEMBER
from materializer.language.syntax import ColumnRef, JoinKind, Output, View
from materializer.planning.catalog import Catalog, QueryRefused
from materializer.planning.conversion import FLOATS, STORABLE
from materializer.planning.findings import Finding, finding, stops_planning
from materializer.planning.groups import totals
from materializer.planning.groups.levels import Level
from materializer.planning.groups.plan import (
    DELTA_COLUMNS,
    NOTICE_COLUMNS,
    GroupPlan,
    LevelTables,
    member_indexes,
    recomputing,
)
from materializer.planning.groups.totals import COUNTED, TotalsDesign
from materializer.planning.helper_tables import HelperTable, as_helper, helper_name, helper_prefix
from materializer.planning.joins import plan_checks, table_checks
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import LoweredPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.joins.table_design import design_columns, design_table
from materializer.planning.lowering.expressions import CannotLower, computed
from materializer.planning.lowering.literals import with_typed_literals
from materializer.planning.lowering.view import typed_parts
from materializer.planning.opaque import Computed
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table, Type
from materializer.planning.server_questions import ServerQuestions, without_places
from materializer.planning.yql import Query, quote
from materializer.tuning import PlanLimits

_MOST_KEY_COLUMNS = 20


@attrs.define
class LevelPlanner:
    """The planning of one view's levels, in their order.

    Attributes:
        tables: What branches may read, by name. Each level adds its totals.
        known: The planner's tables by path, to which each helper is added.
        rebuild_id: That of the rebuild which has made the view's table, if one has.
    """

    view: View
    tables: dict[str, Table]
    known: dict[str, Table | None]
    rebuild_id: str
    catalog: Catalog
    server: ServerQuestions
    limits: PlanLimits
    steps: list[ViewPlan] = attrs.field(factory=list)
    helpers: list[HelperTable] = attrs.field(factory=list)

    async def plan(self, level: Level, found: list[Finding]) -> None:
        """Adds the level's two steps, unless a problem stops the planning. It may raise CannotLower."""
        view = _as_helper_view(self.view)
        parts = await self._member_parts(view, level, found)
        if stops_planning(found):
            return
        members = design_table("", parts, ViewSettings())
        expressions = _recomputed_expressions(level, members)
        types = await self._recomputed_types(level, expressions, members)
        design = totals.design_totals(level.grouping, members, types)
        read = [read.column for expression in expressions.values() for read in expression.reads]
        read += [level.source_row] if read and level.source_row else []
        members = attrs.evolve(members, indexes=member_indexes(design, members, list(dict.fromkeys(read))))
        _check_key_width(level, members, design)

        tables = await self._helper_tables(level, members, design, _origins(parts))
        found += table_checks.check_target(parts, tables.members)
        if not stops_planning(found):
            parts = [await self.server.with_constants(part, tables.members, found) for part in parts]
        if stops_planning(found):
            return
        members_plan = JoinPlan(view, parts, tables.members, self.limits)
        found += plan_checks.check_plan(members_plan)
        self.tables[level.table_name] = tables.totals
        totals_view = attrs.evolve(view, skip_deletes=False)
        keeps_empty = view.skip_deletes
        totals_plan = GroupPlan(
            totals_view, level, design, tables, expressions, self.limits, keeps_empty_groups=keeps_empty
        )
        self.steps += [members_plan, totals_plan]

    async def _member_parts(self, view: View, level: Level, found: list[Finding]) -> list[BoundPart]:
        branches = level.grouping.members

        def adapted(part: LoweredPart) -> LoweredPart:
            name = f"members{level.number}" + (f".{part.alias}" if len(branches) > 1 else "")
            return attrs.evolve(_with_conditions_as_output(part) if view.skip_deletes else part, alias=name)

        parts = await typed_parts(view, branches, self.tables, self.server.with_types, found, adapted)
        if stops_planning(found):
            return []
        if view.skip_deletes:
            found += [each for part in parts for each in _check_history(part)]
        types = {column.name: column.type for column in design_columns(parts)}
        _check_types(level, types)
        if floats := [name for name in totals.ordered_outputs(level.grouping) if types[name].name in FLOATS]:
            parts = [await self.server.with_types(_with_orders(part, floats), found) for part in parts]
        return parts

    async def _recomputed_types(
        self, level: Level, expressions: Mapping[str, Computed], members: Table
    ) -> dict[str, Type]:
        types = {}
        source = f"AS_TABLE($members) AS {quote(MEMBER)}"
        for name, expression in expressions.items():
            body = recomputing(level, members.key_columns[:1], {name: expression}, source)
            try:
                result = await self.server.evaluate(Query(f"{body};", {"members": members.columns}))
            except QueryRefused as refusal:
                message = f"the server refuses this expression: {without_places(refusal)}"
                raise CannotLower("bad-expression", expression.position, message) from None
            types[name] = next(column.type for column in result.columns if column.name == name)
            if types[name].family not in STORABLE:
                message = f"this gives a {types[name].name}, which no column can hold"
                fix = "make one value of it, as with ListLength, String::JoinFromList or Yson::SerializeJson"
                raise CannotLower("type-mismatch", expression.position, message, fix)
        return types

    async def _helper_tables(self, level: Level, members: Table, design: TotalsDesign, origins: object) -> LevelTables:
        designed = {
            "members": members,
            "deltas": Table("", DELTA_COLUMNS, ("group_key", "id")),
            "totals": Table("", design.columns, tuple(column.name for column in design.keys)),
            "notices": Table("", NOTICE_COLUMNS, ("id",)),
        }
        aggregates = [[each.name, each.argument, each.by] for each in level.grouping.aggregates]
        contents = [_outline(members), _outline(designed["totals"]), aggregates, origins]
        prefix = helper_prefix(self.catalog.path(self.view.shadow_of or self.view.name), self.view.destination)
        tables = {}
        for kind, table in designed.items():
            role = f"{kind}{level.number}"
            path = posixpath.join(self.catalog.helper_folder, helper_name(prefix, self.rebuild_id, contents, role))
            helper = as_helper(role, attrs.evolve(table, path=path), await self.catalog.source_table(path))
            self.helpers.append(helper)
            tables[kind] = self.known[path] = helper.table
        return LevelTables(**tables)


def _as_helper_view(view: View) -> View:
    """The view as its helpers' steps see it: in the main database, and with a derived key."""
    assert view.sql
    return attrs.evolve(view, destination=None, sql=attrs.evolve(view.sql, is_async=False, key=(), indexes=()))


def _outline(table: Table) -> object:
    return [[[column.name, str(column.type)] for column in table.columns], table.key]


def _origins(parts: Sequence[BoundPart]) -> object:
    """The source columns that each output reads. A member that is kept for good must not change its meaning."""

    def origin(part: BoundPart, name: str) -> list[list[str]]:
        output = part.outputs[name]
        reads = [output] if isinstance(output, ColumnRef) else getattr(output, "reads", ())
        return sorted([part.joins[read.alias].source.table, read.column] for read in reads)

    return [{name: origin(part, name) for name in part.outputs if name != COUNTED} for part in parts]


def _with_conditions_as_output(part: LoweredPart) -> LoweredPart:
    """With SKIP_DELETES no member is ever deleted. So one that no longer passes WHERE is marked instead."""
    at = part.where.position if part.where else part.position
    value: tree.Expression = tree.Constant("true", position=at)
    if isinstance(part.where, Computed):
        value = tree.Operation("IS TRUE", operands=(part.where.tree,), position=at)
    return attrs.evolve(part, where=None, outputs=(*part.outputs, Output(computed(value), COUNTED, position=at)))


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


def _check_key_width(level: Level, members: Table, design: TotalsDesign) -> None:
    width = max(len({*index.columns, *members.key}) for index in members.indexes) if members.indexes else 0
    if max(width, len(design.keys)) > _MOST_KEY_COLUMNS:
        message = (
            f"with the keys of its tables, this groups by {width} columns; YDB keys by {_MOST_KEY_COLUMNS} at most"
        )
        raise CannotLower(
            "too-complex", level.grouping.position, message, "group by fewer, and take the others by SOME"
        )


def _check_history(part: BoundPart) -> Iterator[Finding]:
    """A member that the joins no longer give stays counted. That is right only if a delete is the one way to it."""
    for join in part.joins.values():
        if join.is_main or set(join.table.key) <= set(join.columns):
            continue
        cells = [*((join.source.alias, name) for name in join.columns), *(cell for _, cell in join.all_links)]
        if join.source.kind is JoinKind.LEFT or any(name not in part.joins[alias].table.key for alias, name in cells):
            message = (
                f"with SKIP_DELETES, a row that gains or changes its partners in {join.source.table} would be counted"
                " with the old ones too"
            )
            fix = f"start the FROM with {join.source.table}, and join the others by their primary keys"
            yield finding("history-miscounted", join.source.position, message, fix)
