"""`JoinPlan`: the plan of a view whose parts join tables to a main table."""

import itertools
from collections.abc import Iterator, Sequence

from materializer.config import ViewSettings
from materializer.language.syntax import View
from materializer.planning.access import Filter, Pager
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.partners import plan_partner_checks
from materializer.planning.joins.routes import Member, RoutePlan, plan_routes
from materializer.planning.joins.sieves import table_sieve
from materializer.planning.joins.table_design import design_table
from materializer.planning.joins.traits import join_traits
from materializer.planning.joins.walks import plan_walks
from materializer.planning.plan import Dependencies, Statement, ViewPlan, written_columns
from materializer.planning.schema import Table
from materializer.planning.sieves import Sieve
from materializer.tuning import PlanLimits


class JoinPlan(ViewPlan):
    """A view's plan, with the routes and the queries that only a join has.

    `source_parts` are those that its walks go through. They are its `parts`, unless it recomputes groups.
    """

    def __init__(
        self, view: View, parts: Sequence[BoundPart], target: Table, limits: PlanLimits, keeps_rows: bool | None = None
    ) -> None:
        keeps_rows = view.skip_deletes if keeps_rows is None else keeps_rows
        natural_table = design_table(target.path, parts, ViewSettings())
        columns = written_columns(target, (column.name for column in natural_table.columns))
        self.parts = tuple(parts)
        self.source_parts = self.parts
        self.routes = plan_routes(parts, target, columns, limits.most_rows)
        self.partner_checks = {
            route: plan_partner_checks(route, target, columns) if keeps_rows else () for route in self.routes
        }
        walks = [
            walk
            for route in self.routes
            for member in route.members
            for walk in plan_walks(route, member, limits.fan_out)
        ]
        traits = join_traits(parts, self.routes, target, itertools.chain(*self.partner_checks.values()))
        super().__init__(view, target, natural_table, dependencies_of(parts), walks, traits, keeps_rows)

    def statements(self, part: BoundPart | None = None) -> Iterator[Statement]:
        """The queries for the whole view or for one part, in their forms for keys without NULL."""
        for route in self.routes:
            if members := [member for member in route.members if part in (None, member.part)]:
                yield from self._route_statements(route, members)
        for walk in self.walks:
            if part is None or walk.part == part.part.alias:
                for step in walk.steps:
                    purpose = f"follow a change in {walk.alias} through {step.alias}"
                    if step.query:
                        yield Statement(purpose, step.query.plain)
                    else:  # It reads a range on purpose.
                        yield Statement(purpose, step.pager.variant(None), hot=False)
        yield from super().statements()

    def table_sieve(self, filters: Sequence[Filter]) -> Sieve | None:
        return table_sieve(self, self.routes, filters)

    def scan_pager(self, member: Member) -> Pager:
        return Pager.of(member.part.main.table)

    def _route_statements(self, route: RoutePlan, members: Sequence[Member]) -> Iterator[Statement]:
        name = f"the part {route.name}" if len(self.parts) > 1 else self.name
        yield Statement(f"compute the rows of {name}", route.rows.plain)
        if route.locate:
            yield Statement(f"compute the view keys of {name}", route.locate)
        if route.owned:
            yield Statement(f"find the view rows that keys of {name} own", route.owned.plain, on_view=True)
        if route.contested and route.needs_search:
            for member in members:
                yield Statement(f"search the rows of {name} for view keys", route.keys_and_units[member].plain)
        for member in members:
            pager = self.scan_pager(member)
            yield Statement("read the first page of a scan", pager.variant(None), hot=False)
            yield Statement("read the next page of a scan", pager.variant((False,) * len(pager.cursor)), hot=False)


def dependencies_of(parts: Sequence[BoundPart]) -> Dependencies:
    columns = frozenset(
        (join.table.path, column)
        for part in parts
        for alias, join in part.joins.items()
        for column in join.table.select(tuple(part.used_columns(alias)))
    )
    tables = tuple(join.table for part in parts for join in part.joins.values())
    return Dependencies(tables, columns, tuple(part.main.table for part in parts))


def as_join_plan(plan: ViewPlan) -> JoinPlan:
    """The plan, for code that knows only joins. A new kind of view needs a branch at each call of this."""
    if not isinstance(plan, JoinPlan):
        raise NotImplementedError(f"{type(plan).__name__} is not known here")
    return plan
