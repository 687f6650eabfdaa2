"""The two routes of a level's totals. Both have groups for units, and a group has the same lane in both."""

import abc
from collections.abc import Mapping, Sequence

from materializer.database import Key, Rows
from materializer.database.parameters import rows_of
from materializer.planning.access import Pager
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.schema import Column
from materializer.view_kinds.groups.reading import GroupReader, Standing
from materializer.view_kinds.groups.summaries import Summary
from materializer.view_kinds.member_groups import MemberGroups
from materializer.view_kinds.protocol import (
    Diff,
    Route,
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
        """It raises TooManyRows for a group that is too large to be recounted in one snapshot.

        It does so too for several whose documents are too large together.
        """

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
        plan = groups.plan
        only = (0,) if plan.level.has_one_row else None
        self.unit_sources = [MemberGroups(name, plan.tables.members, plan.groups, Pager.of(plan.target), only)]

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        recounts = await self.groups.recounts(view, units, may_give_up=to_write)
        standings = {group: each.standing for group, each in recounts.items()}
        return await self._diff(view, standings, {group: each.summary for group, each in recounts.items()})

    async def units_of(
        self, view: ViewReader, keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        return {key: [key] for key in keys}


def group_routes(plan: GroupPlan) -> list[Route]:
    groups = GroupReader(plan)
    name = f"totals{plan.level.number}"
    return [FoldRoute(groups, name), RecountRoute(groups, f"{name}.recount")]
