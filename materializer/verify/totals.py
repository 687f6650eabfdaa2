"""Comparing a level's totals with its members.

In any one snapshot, totals and their deltas add up to the members. So a wrong total shows at once, even in a group
that never stands still.
"""

import functools
from collections.abc import AsyncIterator, Mapping, Sequence

import attrs

from materializer.batches import Bisection, chunks
from materializer.database import BRIEFLY, Key, retry
from materializer.database.paging import page
from materializer.planning.access import Pager
from materializer.planning.groups.sieves import can_be_summed_up
from materializer.verify.comparison import Comparer, RowPair, comparable
from materializer.verify.sifting import Sifted, Sifter
from materializer.view_kinds.groups.reading import Recount
from materializer.view_kinds.groups.routes import RecountRoute
from materializer.view_kinds.groups.summaries import with_extremes
from materializer.view_kinds.groups.summing import ServerSummaries
from materializer.view_kinds.protocol import KeyRange, Route, TooManyRows, UnitSource, ViewReader

_GROUPS_AT_ONCE = 1000
_MEMBERS_FOR_A_KEY = 5
"""A page of members can be so many times that of a join, since nothing is joined to them."""


def comparer_of(step: ViewReader) -> Comparer:
    route = next((route for route in step.routes if isinstance(route, RecountRoute)), None)
    return TotalsComparer(step, route) if route else Comparer(step)


class TotalsComparer(Comparer):
    """The comparer whose keys are groups."""

    def __init__(self, view: ViewReader, route: RecountRoute) -> None:
        super().__init__(view)
        self.can_watch_keys = False
        self._groups = route.groups
        self._folded_width = len(view.plan.columns) - 2 * len(route.groups.plan.design.recomputed)

    def unit_sifter(self, source: UnitSource, within: KeyRange) -> Sifter | None:
        if not can_be_summed_up(self._groups.plan.design):
            return None
        largest = _MEMBERS_FOR_A_KEY * self.view.sources_db.tuning.sifted_rows
        return Sifter(functools.partial(self._sift, ServerSummaries(self._groups), largest), largest)

    async def _sift(self, summaries: ServerSummaries, largest: int, cursor: Key | None, size: int) -> Sifted:
        """A group passes if its totals are what the server makes of its members."""
        reader = self._groups
        async with self.view.snapshot() as snapshot:
            summed, rows_read, end = await summaries.page(snapshot.sources, cursor, size, largest)
            most = 2 * _GROUPS_AT_ONCE
            stored, more = await page(snapshot.sources, Pager.of(self.view.plan.target), cursor, most, until=end)
            only = [(0,)] if reader.plan.level.has_one_row and cursor is None else []
            groups = list(dict.fromkeys([*summed, *stored, *only]))
            void = Sifted((), 0, 0, rows_read, end, is_void=True)
            if more or len(groups) > most:
                return void
            standings = await reader.standings(snapshot, groups)
        try:
            pairs = await self._of_recounts(
                {group: Recount(standings[group], summed.get(group, reader.arithmetic.empty)) for group in groups}
            )
        except TooManyRows:
            return void
        suspects = [group for group, pair in pairs.items() if pair.kind]
        return Sifted(suspects, len(groups) - len(suspects), 0, rows_read, end, load=len(groups) / _GROUPS_AT_ONCE)

    async def of_units(
        self, route: Route, units: Sequence[Key], failed: dict[Key, str]
    ) -> AsyncIterator[dict[Key, RowPair]]:
        for some in chunks(units, _GROUPS_AT_ONCE):
            yield await retry(functools.partial(self.of_keys, some), BRIEFLY)

    async def of_keys(self, keys: Sequence[Key]) -> dict[Key, RowPair]:
        pairs: dict[Key, RowPair] = {}
        batches = Bisection([keys])
        for some in batches:
            try:
                pairs |= await self._of_groups(some)
            except TooManyRows:
                batches.split(some)
        return pairs

    async def _of_groups(self, keys: Sequence[Key]) -> dict[Key, RowPair]:
        return await self._of_recounts(await self._groups.recounts(self.view, keys, may_give_up=False))

    async def _of_recounts(self, recounts: Mapping[Key, Recount]) -> dict[Key, RowPair]:
        groups = self._groups
        present = {
            group: summary for group, (standing, summary) in recounts.items() if groups.has_row(standing, summary)
        }
        given = await groups.rows(self.view, present)
        return {group: self._compared(group, recount, given.get(group)) for group, recount in recounts.items()}

    def _compared(self, group: Key, recount: Recount, given: Key | None) -> RowPair:
        """Where the deltas would make the row right, it is an ordinary suspect: they may be about to be folded."""
        standing = recount.standing
        stored = standing.row
        if not standing.deltas:
            pair = self._pair_of(stored, given)
            is_about_to_be_made = stored is None and not recount.summary.rows
            return attrs.evolve(pair, is_certain=self._differ(stored, given) and not is_about_to_be_made)
        if (folded := self._groups.folded(standing)) is None:
            return attrs.evolve(self._pair_of(stored, given), is_certain=self._differ(stored, given))
        summary = with_extremes(folded.summary, {at: recount.summary.extremes[at] for at in folded.lost})
        due = self._groups.row(group, summary, {}) if self._groups.has_row(standing, summary) else None
        if self._differ(due, given):
            return attrs.evolve(self._pair_of(due, given), is_certain=True)
        return attrs.evolve(self._pair_of(stored, given), in_flight=frozenset(standing.deltas))

    def _differ(self, one: Key | None, other: Key | None) -> bool:
        """Whether two rows differ in what is folded. The rest comes from another moment."""
        ours, theirs = (row and tuple(map(comparable, row[: self._folded_width])) for row in (one, other))
        return ours != theirs

    def _pair_of(self, stored: Key | None, given: Key | None) -> RowPair:
        ours, theirs = (row and self._comparable_row(row) for row in (stored, given))
        return self._pair(ours, [theirs] if theirs else [])

    def _comparable_row(self, row: Key) -> Key:
        values = [row[at] for at in self._positions]
        return (*values[: self._key_width], *map(comparable, values[self._key_width :]))
