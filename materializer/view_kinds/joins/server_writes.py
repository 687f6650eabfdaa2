"""A join's statements for shared mode, each of which reconciles some units on the server."""

from collections.abc import Mapping, Sequence

from materializer.database import Key
from materializer.database.paging import by_nulls, without_nulls
from materializer.planning.access import Nulls
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.joins.transactions import owned_parameter, reconciling
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import Query
from materializer.view_kinds.joins.diff import locators_of
from materializer.view_kinds.protocol import ServerWrite, ViewReader


class ServerWrites:
    """The maker of one route's statements. Each pattern of NULLs in the units and in their locators has its own."""

    def __init__(self, route: RoutePlan) -> None:
        self._route = route
        self._queries: dict[tuple[Nulls, tuple[Nulls, ...]], Query] = {}

    async def of(self, view: ViewReader, units: Sequence[Key]) -> list[ServerWrite]:
        writes = []
        for nulls, some in by_nulls(units).items():
            owned = await self._owned(view, some)
            values: dict[str, object] = {owned_parameter(pattern): each for pattern, each in owned.items()}
            values["keys"] = list(map(without_nulls, some)) if any(nulls) else some
            writes.append(ServerWrite(some, self._query(view.plan, nulls, tuple(sorted(owned))), values))
        return writes

    def of_no_units(self, plan: ViewPlan) -> list[ServerWrite]:
        route = self._route
        if not route.unit:  # Without a unit, the query has no form that reads nothing.
            return []
        patterns: tuple[Nulls, ...]
        if route.ownership is Ownership.UNKNOWN:
            patterns = ()
        elif route.ownership is Ownership.COMPUTED:
            patterns = ((),)
        else:
            patterns = ((False,) * len(route.members[0].claim.locator),)
        return [ServerWrite((), self._query(plan, (False,) * len(route.unit), patterns), {"keys": [], "owned": []})]

    def _query(self, plan: ViewPlan, nulls: Nulls, locator_patterns: tuple[Nulls, ...]) -> Query:
        if (nulls, locator_patterns) not in self._queries:
            self._queries[nulls, locator_patterns] = reconciling(plan, self._route, nulls, locator_patterns)
        return self._queries[nulls, locator_patterns]

    async def _owned(self, view: ViewReader, units: Sequence[Key]) -> Mapping[Nulls, Sequence[Key]]:
        """The locators of the rows that may be deleted, by their pattern of NULLs."""
        if view.plan.keeps_rows:
            return {}
        locators = await locators_of(view, self._route, units)
        if self._route.ownership is Ownership.COMPUTED:
            return {(): locators}
        return {pattern: list(map(without_nulls, each)) for pattern, each in by_nulls(locators).items()}
