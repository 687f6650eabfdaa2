"""`LevelPlanner`: from a view's levels to its helper tables, and the plans of the steps that write them."""

import posixpath
from collections.abc import Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql.branches import Branch, Grouping, Order, Windowing
from materializer.language.syntax import View
from materializer.planning.catalog import Catalog
from materializer.planning.clock.comparisons import CLOCK, CLOCK_NAME
from materializer.planning.findings import Finding, stops_planning
from materializer.planning.groups.level_design import Members, as_members_view, design_level, design_members
from materializer.planning.groups.levels import Level, WindowLevel
from materializer.planning.groups.main_tables import with_best_main_table
from materializer.planning.groups.ordered_members import MembersPlan
from materializer.planning.groups.plan import DELTA_COLUMNS, GroupPlan, LevelTables, member_indexes
from materializer.planning.helper_tables import HelperTable, as_helper, helper_name, helper_prefix
from materializer.planning.joins import plan_checks, table_checks
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.notices import NOTICES
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.server_questions import ServerQuestions
from materializer.planning.windows.design import WindowsDesign, settled_keys
from materializer.planning.windows.plan import WindowPlan, WindowTables
from materializer.tuning import PlanLimits

_MOST_KEY_COLUMNS = 20
_MOST_INDEXES = 20


@attrs.define
class LevelPlanner:
    """The planning of one view's levels, in their order.

    Attributes:
        tables: What branches may read, by name. Each level adds its result.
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

    async def add_clock(self) -> None:
        self.tables[CLOCK_NAME] = (await self._helper_tables(1, {"clock": CLOCK}, [_outline(CLOCK)]))["clock"]

    async def plan(self, level: Level | WindowLevel, found: list[Finding]) -> None:
        """Adds the level's two steps, unless a problem stops the planning. It may raise CannotLower."""
        view = as_members_view(self.view)
        source = level.grouping if isinstance(level, Level) else level.windowing
        branches = tuple(with_best_main_table(branch, self.tables) for branch in source.members)
        if isinstance(level, Level):
            grouping = attrs.evolve(level.grouping, members=branches)
            await self._plan_groups(view, attrs.evolve(level, grouping=grouping), found)
        else:
            windowing = attrs.evolve(level.windowing, members=branches)
            await self._plan_windows(view, attrs.evolve(level, windowing=windowing), found)

    async def _plan_groups(self, view: View, level: Level, found: list[Finding]) -> None:
        if (designed := await design_level(view, level, self.tables, self.server, found)) is None:
            return
        members, design, expressions = designed
        read = [read.column for expression in expressions.values() for read in expression.reads]
        read += [level.source_row] if read and level.source_row else []
        table = attrs.evolve(members.table, indexes=member_indexes(design, members.table, list(dict.fromkeys(read))))
        totals = Table("", design.columns, tuple(column.name for column in design.keys))
        _check_limits(level.grouping.position, table, totals)

        deltas = Table("", DELTA_COLUMNS, ("group_key", "id"))
        roles = {"members": table, "deltas": deltas, "totals": totals, "notices": NOTICES}
        contents = [_outline(table), _outline(totals), _results(level.grouping), _meaning(level.grouping)]
        tables = LevelTables(**await self._helper_tables(level.number, roles, contents))
        if await self._add_members(view, members, tables.members, found):
            self.tables[level.table_name] = tables.totals
            totals_view = attrs.evolve(view, skip_deletes=False)
            self.steps.append(
                GroupPlan(
                    totals_view, level, design, tables, expressions, self.limits, keeps_empty_groups=view.skip_deletes
                )
            )

    async def _plan_windows(self, view: View, level: WindowLevel, found: list[Finding]) -> None:
        windowing = level.windowing
        if (members := await design_members(view, level.number, windowing, self.tables, self.server, found)) is None:
            return
        design = WindowsDesign(windowing, members.table)
        table = attrs.evolve(members.table, indexes=design.member_indexes(members.table))
        _check_limits(windowing.position, table, design.table)

        roles = {"members": table, "moves": NOTICES, "windows": design.table, "notices": NOTICES}
        contents = [_outline(table), _outline(design.table), _results(windowing), _meaning(windowing)]
        tables = WindowTables(**await self._helper_tables(level.number, roles, contents))
        if await self._add_members(view, members, tables.members, found):
            self.tables[level.table_name] = attrs.evolve(tables.windows, settled_keys=settled_keys(design, table))
            self.steps.append(WindowPlan(view, level, design, tables, self.limits))

    async def _add_members(self, view: View, members: Members, table: Table, found: list[Finding]) -> bool:
        """False if a problem stops the planning."""
        parts = members.parts
        found += table_checks.check_target(parts, table)
        if not stops_planning(found):
            parts = [await self.server.with_constants(part, table, found) for part in parts]
        if stops_planning(found):
            return False
        plan = MembersPlan(view, parts, table, self.limits, members.sorts)
        found += plan_checks.check_plan(plan)
        self.steps.append(plan)
        return True

    async def _helper_tables(self, number: int, designed: Mapping[str, Table], contents: object) -> dict[str, Table]:
        """The tables, by their kinds, under names that tell these `contents` from any others."""
        prefix = helper_prefix(self.catalog.path(self.view.shadow_of or self.view.name), self.view.destination)
        tables = {}
        for kind, table in designed.items():
            role = f"{kind}{number}"
            path = posixpath.join(self.catalog.helper_folder, helper_name(prefix, self.rebuild_tag, contents, role))
            helper = as_helper(role, attrs.evolve(table, path=path), await self.catalog.source_table(path))
            self.helpers.append(helper)
            tables[kind] = self.known[path] = helper.table
        return tables


def _outline(table: Table) -> object:
    return [[[column.name, str(column.type)] for column in table.columns], table.key]


def _order(order: Order) -> object:
    return [[each.name, each.is_descending, each.nulls_first] for each in order]


def _results(source: Grouping | Windowing) -> Sequence[object]:
    """What is computed from the members."""
    if isinstance(source, Windowing):
        functions = [
            [
                each.function.name,
                each.argument,
                each.by,
                each.number,
                each.frame.start,
                each.frame.end,
                each.frame.unit.name,
            ]
            for each in source.functions
        ]
        return [source.partition, _order(source.order), functions]
    collected = (
        [each.name, each.argument, (each.separator or b"").hex(), _order(each.order), each.is_distinct]
        for each in source.collected
    )
    return [*([each.name, each.argument, each.by] for each in source.aggregates), *collected]


def _meaning(source: Grouping | Windowing) -> object:
    return list(map(_meaning_of_outputs, source.members))


def _meaning_of_outputs(branch: Branch) -> object:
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
            case tree.Verbatim(pieces) | tree.Document(pieces):
                return [pieces]
            case tree.Integer(word) | tree.Constant(word) | tree.Operation(word) | tree.Cast(word):
                return [word]
        return []

    return [[[len(node.operands), *words(node)] for node in output.expression.nodes()] for output in branch.outputs]


def _check_limits(position: Position, members: Table, result: Table) -> None:
    if len(members.indexes) > _MOST_INDEXES:
        message = f"its minimums and maximums need {len(members.indexes)} indexes, and YDB allows {_MOST_INDEXES}"
        raise CannotLower("too-complex", position, message, "move some of them to another view")
    width = max(len({*index.columns, *members.key}) for index in members.indexes) if members.indexes else 0
    if (width := max(width, len(result.key))) > _MOST_KEY_COLUMNS:
        message = (
            f"with the keys of its tables, this groups by {width} columns; YDB keys by {_MOST_KEY_COLUMNS} at most"
        )
        raise CannotLower("too-complex", position, message, "group by fewer, and take the others by SOME")
