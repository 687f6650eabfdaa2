"""The route of a view with OPTIONS RECOMPUTE. Its units are values of the main table's grouped columns."""

from collections.abc import Sequence

from materializer.database import Key
from materializer.database.paging import fetch, page, project
from materializer.planning.groups.recomputed_plan import RecomputedPlan
from materializer.planning.joins.sieves import unit_sieve
from materializer.planning.sieves import Sieve
from materializer.view_kinds.joins.route import JoinRoute
from materializer.view_kinds.protocol import EVERY_KEY, GivenPage, KeyRange, UnitPage, UnitSource, ViewReader


class GroupedValues(UnitSource):
    """The values that the main table has in those columns, in the order of their index."""

    def __init__(self, plan: RecomputedPlan) -> None:
        self.name = plan.routes[0].name
        self.cursor_columns = plan.units.cursor
        self._plan = plan

    async def estimate(self, view: ViewReader) -> int:
        return await view.sources_db.estimate_rows(self._plan.part.members.main.table.path)

    async def units(self, view: ViewReader, cursor: Key | None, most: int, within: KeyRange = EVERY_KEY) -> UnitPage:
        values, following = await page(view.sources, self._plan.units, cursor, most)
        return UnitPage(project(values, self._plan.units.columns, self._plan.unit_columns), len(values), following)

    def sieve(self, view: ViewReader, within: KeyRange) -> Sieve | None:
        plan = self._plan
        return unit_sieve(plan, plan.routes[0], plan.units, plan.unit_columns, repeats=True)

    async def given_keys(self, view: ViewReader, cursor: Key | None, most: int) -> GivenPage:
        [route] = self._plan.routes
        found = await self.units(view, cursor, most)
        keys = (await fetch(view.sources, route.query(view.plan.target.key_columns), found.units)).tuples()
        return GivenPage([(key, route.invert(key) or ()) for key in keys], found.rows_read, found.following)


class RecomputedRoute(JoinRoute):
    """A join's route, but for what would read the totals as if they were a table."""

    def __init__(self, plan: RecomputedPlan) -> None:
        super().__init__(plan.routes[0], ())
        self.label = plan.part.members.main.source.table
        self.unit_sources = [GroupedValues(plan)]

    async def keys_reached_by_scan(self, view: ViewReader, keys: Sequence[Key]) -> set[Key]:
        return set()

    async def shard_bounds(self, view: ViewReader) -> Sequence[Key] | None:
        return None
