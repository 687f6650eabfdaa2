"""`MemberGroups`: the units of a step that is computed from members, be they groups or partitions."""

from collections.abc import Sequence

from materializer.database import Key
from materializer.database.paging import page
from materializer.planning.access import Pager
from materializer.planning.schema import Table
from materializer.view_kinds.protocol import EVERY_KEY, GivenPage, KeyRange, UnitPage, UnitSource, ViewReader


class MemberGroups(UnitSource):
    """The units that have members or stored rows, in their order. Two pagers list those, unless there is `only` one."""

    def __init__(self, name: str, members: Table, of_members: Pager, of_stored: Pager, only: Key | None) -> None:
        self.name = name
        self.cursor_columns = of_members.cursor
        self._members = members
        self._of_members = of_members
        self._of_stored = of_stored
        self._only = only

    async def estimate(self, view: ViewReader) -> int:
        return await view.sources_db.estimate_rows(self._members.path)

    async def units(self, view: ViewReader, cursor: Key | None, most: int, within: KeyRange = EVERY_KEY) -> UnitPage:
        if self._only is not None:
            return UnitPage([self._only], 1, None)
        of_members, end = await page(view.sources, self._of_members, cursor, most)
        of_stored, earlier_end = await page(view.sources, self._of_stored, cursor, most + 1, until=end)
        return UnitPage(list(dict.fromkeys([*of_members, *of_stored])), len(of_members), earlier_end or end)

    async def given_keys(self, view: ViewReader, cursor: Key | None, most: int) -> GivenPage:
        found = await self.units(view, cursor, most)
        width = len(self.cursor_columns)
        keys: Sequence[Key] = view.keys_of(await view.routes[-1].rows(view, found.units, view.plan.target.key_columns))
        return GivenPage([(key, key[:width]) for key in keys], found.rows_read, found.following)
