"""`LevelPlanner`: from a view's levels to its helper tables, and the plans of the steps that write them."""

import posixpath

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Branch
from materializer.language.syntax import View
from materializer.planning.catalog import Catalog
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups.level_design import as_members_view, design_level
from materializer.planning.groups.levels import Level
from materializer.planning.groups.main_tables import with_best_main_table
from materializer.planning.groups.plan import (
    DELTA_COLUMNS,
    NOTICE_COLUMNS,
    GroupPlan,
    LevelTables,
    member_indexes,
)
from materializer.planning.groups.totals import TotalsDesign
from materializer.planning.helper_tables import HelperTable, as_helper, helper_name, helper_prefix
from materializer.planning.joins import plan_checks, table_checks
from materializer.planning.joins.plan import JoinPlan
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerQuestions
from materializer.tuning import PlanLimits

_MOST_KEY_COLUMNS = 20
_MOST_INDEXES = 20


@attrs.define
class LevelPlanner:
    """The planning of one view's levels, in their order.

    Attributes:
        tables: What branches may read, by name. Each level adds its totals.
        known: The planner's tables by path, to which each helper is added.
        rebuild_tag: What tells the helpers of this table of the view from those of its others.
    """

    view: View
    tables: dict[str, Table]
    known: dict[str, Table | None]
    rebuild_tag: str
    catalog: Catalog
    server: ServerQuestions
    limits: PlanLimits
    steps: list[ViewPlan] = attrs.field(factory=list)
    helpers: list[HelperTable] = attrs.field(factory=list)

    async def plan(self, level: Level, found: list[Finding]) -> None:
        """Adds the level's two steps, unless a problem stops the planning. It may raise CannotLower."""
        view = as_members_view(self.view)
        branches = tuple(with_best_main_table(branch, self.tables) for branch in level.grouping.members)
        level = attrs.evolve(level, grouping=attrs.evolve(level.grouping, members=branches))
        if (designed := await design_level(view, level, self.tables, self.server, found)) is None:
            return
        parts, members, design, expressions = designed
        read = [read.column for expression in expressions.values() for read in expression.reads]
        read += [level.source_row] if read and level.source_row else []
        members = attrs.evolve(members, indexes=member_indexes(design, members, list(dict.fromkeys(read))))
        _check_limits(level, members, design)

        tables = await self._helper_tables(level, members, design, list(map(_meaning, branches)))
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

    async def _helper_tables(self, level: Level, members: Table, design: TotalsDesign, meaning: object) -> LevelTables:
        designed = {
            "members": members,
            "deltas": Table("", DELTA_COLUMNS, ("group_key", "id")),
            "totals": Table("", design.columns, tuple(column.name for column in design.keys)),
            "notices": Table("", NOTICE_COLUMNS, ("id",)),
        }
        aggregates = [[each.name, each.argument, each.by] for each in level.grouping.aggregates]
        contents = [_outline(members), _outline(designed["totals"]), aggregates, meaning]
        prefix = helper_prefix(self.catalog.path(self.view.shadow_of or self.view.name), self.view.destination)
        tables = {}
        for kind, table in designed.items():
            role = f"{kind}{level.number}"
            path = posixpath.join(self.catalog.helper_folder, helper_name(prefix, self.rebuild_tag, contents, role))
            helper = as_helper(role, attrs.evolve(table, path=path), await self.catalog.source_table(path))
            self.helpers.append(helper)
            tables[kind] = self.known[path] = helper.table
        return LevelTables(**tables)


def _outline(table: Table) -> object:
    return [[[column.name, str(column.type)] for column in table.columns], table.key]


def _meaning(branch: Branch) -> object:
    """What a branch's outputs compute, whatever the aliases. A member that is kept for good must keep its meaning."""
    tables = {table.alias: table.name for table in branch.block.tables()}

    def words(node: tree.Expression) -> list[object]:
        match node:
            case tree.Column(alias, name):
                return [tables[alias], name]
            case tree.Matched(alias):
                return [tables[alias]]
            case tree.Call(function):
                return [function.lower().replace("_", "")]
            case tree.Text(value):
                return [value.hex()]
            case (
                tree.Integer(word) | tree.Constant(word) | tree.Operation(word) | tree.Cast(word) | tree.Verbatim(word)
            ):
                return [word]
        return []

    return [[[len(node.operands), *words(node)] for node in output.expression.nodes()] for output in branch.outputs]


def _check_limits(level: Level, members: Table, design: TotalsDesign) -> None:
    if len(members.indexes) > _MOST_INDEXES:
        message = f"its minimums and maximums need {len(members.indexes)} indexes, and YDB allows {_MOST_INDEXES}"
        raise CannotLower("too-complex", level.grouping.position, message, "move some of them to another view")
    width = max(len({*index.columns, *members.key}) for index in members.indexes) if members.indexes else 0
    if max(width, len(design.keys)) > _MOST_KEY_COLUMNS:
        message = (
            f"with the keys of its tables, this groups by {width} columns; YDB keys by {_MOST_KEY_COLUMNS} at most"
        )
        raise CannotLower(
            "too-complex", level.grouping.position, message, "group by fewer, and take the others by SOME"
        )
