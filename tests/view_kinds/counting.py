"""A kind of view that the product does not have: the number of orders in each status. Its unit is the status.

It is all that the runtime needs of a kind: a plan, a route, and a source of units. It has no syntax or planning of its
own, and borrows a join's plan.
"""

import attrs

from materializer.database.paging import page
from materializer.planning.access import Pager
from materializer.planning.plan import Traits, ViewPlan
from materializer.planning.planner import Planner
from materializer.planning.yql import Query, quote
from materializer.view_kinds import opening
from materializer.view_kinds.protocol import EVERY_KEY, Diff, GivenPage, Route, UnitPage, UnitSource


class CountPlan(ViewPlan):
    """It takes the place of the plan of a join that has the same table and the same source."""

    def __init__(self, joined):
        [orders] = joined.dependencies.tables
        walk = attrs.evolve(joined.walks[0], route="statuses", columns=("status",), used_columns=frozenset({"status"}))
        traits = Traits(has_unique_keys=True, range_columns=joined.target.key_columns)
        super().__init__(joined.view, joined.target, joined.natural_table, joined.dependencies, [walk], traits)
        self.orders = quote(orders.path)


class Statuses(UnitSource):
    name = "statuses"

    def __init__(self, plan):
        self.cursor_columns = plan.target.key_columns
        self._groups = f"(SELECT status FROM {plan.orders} GROUP BY status) AS t"

    async def estimate(self, view):
        return await view.estimate_table_rows()

    async def units(self, view, cursor, most, within=EVERY_KEY):
        pager = Pager(self._groups, self.cursor_columns, filters=within.filters(self.cursor_columns[0]))
        units, following = await page(view.sources, pager, cursor, most, within.values)
        return UnitPage(units, len(units), following)

    async def given_keys(self, view, cursor, most):
        units, rows_read, following = await self.units(view, cursor, most)
        return GivenPage([(unit, unit) for unit in units], rows_read, following)


class CountRoute(Route):
    name = "statuses"
    label = "orders"

    def __init__(self, plan):
        self.unit_columns = plan.target.key_columns
        self.unit_sources = [Statuses(plan)]

    async def diff(self, view, units, *, to_write=False):
        rows = await self.rows(view, units, view.plan.columns)
        given = view.keys_of(rows)
        return Diff(rows, extra=[unit for unit in units if unit not in given])

    async def rows(self, view, units, columns, *, bounded=False):
        # It fails for a count of 13, so that a test can have a unit parked.
        outputs = {"status": "status", "orders": "Unwrap(IF(COUNT(*) != 13ul, COUNT(*))) AS orders"}
        query = Query(
            f"SELECT {', '.join(outputs[column.name] for column in columns)} FROM {view.plan.orders} AS o"
            " INNER JOIN AS_TABLE($keys) AS k ON k.status = o.status GROUP BY o.status AS status;",
            {"keys": self.unit_columns},
        )
        [rows] = await view.sources(query, {"keys": units})
        return rows

    async def units_of(self, view, keys, *, trust_stored=False):
        return {key: [key] for key in keys}


def add_counting_kind(monkeypatch):
    """Makes every view one of this kind."""
    plan_as_join = Planner.plan

    async def plan(planner, view, design=None):
        findings = await plan_as_join(planner, view, design)
        if view.name in planner.plans:
            planner.plans[view.name] = CountPlan(planner.plans[view.name])
        return findings

    monkeypatch.setattr(Planner, "plan", plan)
    monkeypatch.setattr(opening, "routes_of", lambda plan: [CountRoute(plan)])
