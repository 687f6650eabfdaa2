"""`LevelPlanner`: from a view's levels to its helper tables, and the plans of the steps that write them."""

import posixpath
from collections.abc import Sequence

import attrs

from materializer.language.syntax import ColumnRef, View
from materializer.planning.catalog import Catalog
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups.level_design import as_members_view, design_level
from materializer.planning.groups.levels import Level
from materializer.planning.groups.plan import (
    DELTA_COLUMNS,
    NOTICE_COLUMNS,
    GroupPlan,
    LevelTables,
    member_indexes,
)
from materializer.planning.groups.totals import COUNTED, TotalsDesign
from materializer.planning.helper_tables import HelperTable, as_helper, helper_name, helper_prefix
from materializer.planning.joins import plan_checks, table_checks
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerQuestions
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
        view = as_members_view(self.view)
        if (designed := await design_level(view, level, self.tables, self.server, found)) is None:
            return
        parts, members, design, expressions = designed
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


def _outline(table: Table) -> object:
    return [[[column.name, str(column.type)] for column in table.columns], table.key]


def _origins(parts: Sequence[BoundPart]) -> object:
    """The source columns that each output reads. A member that is kept for good must not change its meaning."""

    def origin(part: BoundPart, name: str) -> list[list[str]]:
        output = part.outputs[name]
        reads = [output] if isinstance(output, ColumnRef) else getattr(output, "reads", ())
        return sorted([part.joins[read.alias].source.table, read.column] for read in reads)

    return [{name: origin(part, name) for name in part.outputs if name != COUNTED} for part in parts]


def _check_key_width(level: Level, members: Table, design: TotalsDesign) -> None:
    width = max(len({*index.columns, *members.key}) for index in members.indexes) if members.indexes else 0
    if max(width, len(design.keys)) > _MOST_KEY_COLUMNS:
        message = (
            f"with the keys of its tables, this groups by {width} columns; YDB keys by {_MOST_KEY_COLUMNS} at most"
        )
        raise CannotLower(
            "too-complex", level.grouping.position, message, "group by fewer, and take the others by SOME"
        )
