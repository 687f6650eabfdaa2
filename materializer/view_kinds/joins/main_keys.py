"""`MainKeys`: a join's units, as the primary key of one part's main table lists them."""

import functools

from materializer.batches import chunks
from materializer.database import BRIEFLY, Key, TransientError, retry
from materializer.database.paging import Pages, fetch, page, project, random_rows
from materializer.database.row_faults import is_too_much
from materializer.errors import DatabaseError
from materializer.planning.access import Pager
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.joins.sieves import unit_sieve
from materializer.planning.sieves import Sieve
from materializer.view_kinds.joins.diff import diff_slice
from materializer.view_kinds.protocol import EVERY_KEY, GivenPage, KeyRange, UnitPage, UnitSource, ViewReader

_KEYS_PER_SAMPLE_QUERY = 100


class MainKeys(UnitSource):
    """The keys of one part's main table. A unit is such a key, or some of its columns."""

    def __init__(self, route: RoutePlan, member: Member) -> None:
        self.name = member.part.part.alias
        self._route = route
        self._table = member.part.main.table
        self._unit = member.claim.unit
        self._keys_and_units = route.keys_and_units[member]
        self._pager = Pager.of(self._table)
        self.cursor_columns = self._pager.cursor

    async def estimate(self, view: ViewReader) -> int:
        return await view.sources_db.estimate_rows(self._table.path)

    async def units(self, view: ViewReader, cursor: Key | None, most: int, within: KeyRange = EVERY_KEY) -> UnitPage:
        pager = self._pager_of(within)
        keys, following = await page(view.sources, pager, cursor, most, within.values)
        return UnitPage(project(keys, pager.columns, self._unit), len(keys), following)

    def _pager_of(self, within: KeyRange) -> Pager:
        filters = within.filters(self.cursor_columns[0])
        return Pager.of(self._table, filters=filters) if filters else self._pager

    def sieve(self, view: ViewReader, within: KeyRange) -> Sieve | None:
        repeats = len(self._unit) < len(self._table.key)
        return unit_sieve(view.plan, self._route, self._pager_of(within), self._unit, repeats=repeats)

    async def given_keys(self, view: ViewReader, cursor: Key | None, most: int) -> GivenPage:
        size = view.batch_size(self._keys_and_units)
        main_keys, following = await page(view.sources, self._pager, cursor, size.within(most))
        try:
            rows = await fetch(view.sources, self._keys_and_units, main_keys, bounded=len(main_keys) > 1)
        except DatabaseError as error:
            if not is_too_much(error):
                raise
            if len(main_keys) > 1:
                size.note_too_large(len(main_keys), error)
                raise TransientError(str(error), error.status) from error
            if not self._route.slices or view.in_transaction:
                raise
            [unit] = project(main_keys, self._table.key, self._unit)
            return GivenPage(await self._given_in_slices(view, unit), len(main_keys), following)
        size.note(len(main_keys), rows)
        width = len(view.plan.key_positions)
        return GivenPage([(row[:width], row[width:]) for row in rows.tuples()], len(main_keys), following)

    async def _given_in_slices(self, view: ViewReader, unit: Key) -> list[tuple[Key, Key]]:
        keys: dict[Key, None] = {}  # Slices overlap.
        async for found in Pages(functools.partial(diff_slice, view, self._route, unit)):
            keys |= dict.fromkeys(found.keys or ())
        return [(key, unit) for key in keys]

    async def sample_keys(self, view: ViewReader, share: float, wanted: int) -> list[Key]:
        main_keys = await random_rows(view.sources_db, self._table, self._table.key, share, wanted)
        keys = []
        for some in chunks(main_keys, _KEYS_PER_SAMPLE_QUERY):
            keys += view.keys_of(
                await retry(functools.partial(fetch, view.sources, self._keys_and_units, some), BRIEFLY)
            )
        return keys
