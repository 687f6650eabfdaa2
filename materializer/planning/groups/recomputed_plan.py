"""`RecomputedPlan`: the plan of a view with OPTIONS RECOMPUTE."""

from collections.abc import Iterator, Sequence

import attrs

from materializer.language.syntax import View
from materializer.planning import ddl
from materializer.planning.access import Access, Filter, Pager, best_access, index_orders
from materializer.planning.findings import Finding, finding, listed
from materializer.planning.groups.plan import is_unrepeatable
from materializer.planning.groups.recomputing import RecomputedPart
from materializer.planning.index_checks import check_index
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.ownership import Claim, Ownership, origins
from materializer.planning.joins.plan import JoinPlan, dependencies_of
from materializer.planning.joins.routes import Member
from materializer.planning.joins.traits import is_steady
from materializer.planning.joins.walks import plan_walks
from materializer.planning.lowering.expressions import CannotLower
from materializer.planning.schema import Table
from materializer.planning.sieves import Sieve
from materializer.tuning import PlanLimits


class RecomputedPlan(JoinPlan):
    """A plan whose rows and their ownership are a join's, and whose walks and scans are the members'.

    Attributes:
        unit_columns: The main table's columns that make a unit, in the unit's order.
        units: Pages of those columns. A unit that has many rows is listed many times, but in one page.
    """

    def __init__(
        self, view: View, parts: Sequence[BoundPart], target: Table, limits: PlanLimits, keeps_rows: bool | None = None
    ) -> None:
        [part] = parts
        assert isinstance(part, RecomputedPart)
        _check_key(view, part, target)
        super().__init__(view, parts, target, limits, keeps_rows)
        [route] = self.routes
        main = part.members.main.table
        self.part = part
        self.unit_columns = tuple(part.unit[column.name] for column in route.unit)
        self._order = tuple(part.unit.values())
        fitting = {
            index: order for index, order in index_orders(main).items() if order[: len(self._order)] == self._order
        }
        self._index_is_missing = not fitting
        index = next(iter(fitting), None)
        self.units = Pager(Access(main, index, self._order, complete=True).source("t"), main.select(self._order))
        self.source_parts = (part.members,)
        self.walks = tuple(
            plan_walks(route, Member(part.members, Claim(Ownership.PREFIX, self.unit_columns, {})), limits.fan_out)
        )
        self.dependencies = dependencies_of(self.source_parts)
        others = {name for name in part.outputs if name not in target.key}
        self.traits = attrs.evolve(
            self.traits,
            volatile_columns=self.traits.volatile_columns.union(_unrepeatable_outputs(part)),
            approximate_columns=frozenset(others),
            is_steady=self.traits.is_steady and is_steady(self.source_parts),
            takes_ranges=False,
            obstacles_to_sharing=("it groups rows, so its transactions would conflict with every write to a group",),
        )

    def table_sieve(self, filters: Sequence[Filter]) -> Sieve | None:
        """None, since its main table is a subquery."""
        return None

    def scan_pager(self, member: Member) -> Pager:
        return self.units

    def check(self) -> Iterator[Finding]:
        members = self.part.members
        main = members.main
        if self._index_is_missing:
            message = f"RECOMPUTE reads groups by an index on {listed(self._order)}, which {main.table.path} lacks"
            statement = ddl.add_index(main.table, ddl.new_index(main.table, self._order))
            yield finding("missing-group-index", main.source.position, message, ddl=[statement])
        for alias, join in list(members.joins.items())[1:]:
            yield from check_index(join.source, best_access(join.table, join.columns), join.columns, f"reading {alias}")
        message = (
            f"each change reads all the rows of {main.source.table} that have the same {listed(self.unit_columns)}"
        )
        yield finding("recomputed-groups", self.part.level.grouping.position, message)


def _check_key(view: View, part: RecomputedPart, target: Table) -> None:
    """With each key of the groups in the view's own, a unit's rows can be found, and no two units give one row."""
    whole = part.over_whole_key
    held = {origin.reads[0] for origin in origins(whole, target.key_columns).values() if origin.copy}
    if not held.issuperset(whole.main.table.key):
        message = (
            f"with RECOMPUTE, the key {listed(target.key)} of {view.name} must hold all that is grouped by, as it is"
        )
        raise CannotLower(
            "cannot-recompute", view.position, message, "rebuild the view with no PRIMARY KEY, or without RECOMPUTE"
        )


def _unrepeatable_outputs(part: RecomputedPart) -> Iterator[str]:
    unrepeatable = {name for name, expression in part.design.recomputed.items() if is_unrepeatable(expression)}
    for name in part.outputs:
        if any(read.column in unrepeatable for read in part.columns_read(name)):
            yield name
