"""The two routes of a level's totals. Both have groups for units, and a group has the same lane in both."""

import abc
from collections.abc import Mapping, Sequence

from materializer.database import Key, Rows
from materializer.database.paging import page
from materializer.database.parameters import rows_of
from materializer.planning.access import Pager
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.schema import Column
from materializer.view_kinds.groups.reading import GroupReader, Standing
from materializer.view_kinds.groups.summaries import Summary
from materializer.view_kinds.protocol import (
    EVERY_KEY,
    Diff,
    GivenPage,
    KeyRange,
    Route,
    UnitPage,
    UnitSource,
    ViewReader,
)


class GroupRoute(Route):
    """What the two have in common. A diff of theirs takes away exactly the deltas that it stands for."""

    def __init__(self, groups: GroupReader, name: str) -> None:
        self.name = name
        self.label = groups.plan.level.table_name
        self.unit_columns = groups.plan.design.keys
        self.unit_sources: Sequence[UnitSource] = ()
        self.groups = groups

    @abc.abstractmethod
    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        """It raises TooManyRows for a group that is too large to be recounted in one snapshot."""

    async def diff_slice(
        self, view: ViewReader, unit: Key, cursor: Key | None, *, to_write: bool = False
    ) -> tuple[Diff, Key | None]:
        """Recounts a group of any size at once. The members must be held still meanwhile."""
        standing, summary = await self.groups.recount_held(view, unit)
        return await self._diff(view, {unit: standing}, {unit: summary}), None

    async def _diff(
        self, view: ViewReader, standings: Mapping[Key, Standing], summaries: Mapping[Key, Summary]
    ) -> Diff:
        groups = self.groups
        present = {group: each for group, each in summaries.items() if groups.has_row(standings[group], each)}
        rows = await groups.rows(view, present)
        folded = [key for group in summaries for key in standings[group].deltas]
        return Diff(
            rows_of(view.plan.columns, rows.values()),
            extra=[group for group in summaries if group not in present],
            stored={group: each.row for group, each in standings.items() if each.row},
            along=[(groups.plan.delete_deltas, {"folded": folded})] if folded else [],
        )

    async def rows(
        self, view: ViewReader, units: Sequence[Key], columns: tuple[Column, ...], *, bounded: bool = False
    ) -> Rows:
        return rows_of(columns, (await self.diff(view, units)).rows.tuples(map(view.plan.columns.index, columns)))

    async def check_queries(self, view: ViewReader) -> None:
        await self.groups.check_queries(view)


class FoldRoute(GroupRoute):
    """The route by which changes come: it folds a group's deltas into its totals, whatever the group's size."""

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        groups = self.groups
        standings = await groups.standings(view, units)
        is_always_there = groups.plan.level.has_one_row
        due = (group for group, each in standings.items() if each.deltas or (is_always_there and each.row is None))
        folded = {group: groups.folded(standings[group]) for group in due}
        summaries = await groups.with_lost_extremes(view, {group: each for group, each in folded.items() if each})
        damaged = [group for group, each in folded.items() if each is None]
        for group, recount in (await groups.recounts(view, damaged, may_give_up=to_write)).items():
            standings[group], summaries[group] = recount
        return await self._diff(view, standings, summaries)

    async def units_of(
        self, view: ViewReader, keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        """None, since folding mends nothing."""
        return {}


class RecountRoute(GroupRoute):
    """The route of scans and repairs: it counts a group's members afresh, and trusts nothing else."""

    def __init__(self, groups: GroupReader, name: str) -> None:
        super().__init__(groups, name)
        self.unit_sources = [GroupKeys(groups.plan, name)]

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        recounts = await self.groups.recounts(view, units, may_give_up=to_write)
        standings = {group: each.standing for group, each in recounts.items()}
        return await self._diff(view, standings, {group: each.summary for group, each in recounts.items()})

    async def units_of(
        self, view: ViewReader, keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        return {key: [key] for key in keys}


class GroupKeys(UnitSource):
    """The groups that have members or totals, in their order."""

    def __init__(self, plan: GroupPlan, name: str) -> None:
        self.name = name
        self.cursor_columns = plan.design.keys
        self._plan = plan
        self._totals = Pager.of(plan.target)

    async def estimate(self, view: ViewReader) -> int:
        return await view.sources_db.estimate_rows(self._plan.tables.members.path)

    async def units(self, view: ViewReader, cursor: Key | None, most: int, within: KeyRange = EVERY_KEY) -> UnitPage:
        if self._plan.level.has_one_row:
            return UnitPage([(0,)], 1, None)
        of_members, end = await page(view.sources, self._plan.groups, cursor, most)
        of_totals, earlier_end = await page(view.sources, self._totals, cursor, most + 1, until=end)
        return UnitPage(list(dict.fromkeys([*of_members, *of_totals])), len(of_members), earlier_end or end)

    async def given_keys(self, view: ViewReader, cursor: Key | None, most: int) -> GivenPage:
        of_members, end = await page(view.sources, self._plan.groups, cursor, most)
        return GivenPage([(group, group) for group in dict.fromkeys(of_members)], len(of_members), end)


def group_routes(plan: GroupPlan) -> list[Route]:
    groups = GroupReader(plan)
    name = f"totals{plan.level.number}"
    return [FoldRoute(groups, name), RecountRoute(groups, f"{name}.recount")]
