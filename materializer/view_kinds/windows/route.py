"""`WindowRoute`: the route of a level's windows. Its units are partitions."""

import functools
from collections.abc import Mapping, Sequence

import anyio.to_thread

from materializer.database import Key, Rows
from materializer.database.paging import Pages, fetch, nulls_of, numbered, page, project
from materializer.database.parameters import rows_of
from materializer.database.row_faults import is_too_large
from materializer.errors import DatabaseError
from materializer.language.sql.branches import Top, Windowed
from materializer.planning.schema import Column
from materializer.planning.windows.plan import WindowPlan
from materializer.view_kinds.member_groups import MemberGroups
from materializer.view_kinds.ordered_members import PAGE, first_members, members_of_several, read_members
from materializer.view_kinds.protocol import Diff, Route, TooManyRows, ViewReader
from materializer.view_kinds.windows.functions import Windows

_BYTES_IN_A_BATCH = 16 << 20
_ROWS_IN_THE_LOOP = 2000
"""More are computed in a thread, so that the event loop goes on."""


class _Partition:
    """The members of one partition while they are read, up to those that its top needs, or up to a limit."""

    def __init__(self, windows: Windows, top: Top | None, most_rows: int, most_bytes: int) -> None:
        self.members: list[Key] = []
        self._windows = windows
        self._top = top
        self._most_rows = most_rows
        self._bytes_left = most_bytes

    @property
    def is_too_large(self) -> bool:
        return len(self.members) > self._most_rows or self._bytes_left < 0

    def take(self, members: Sequence[Key], size: int) -> bool:
        self.members += members
        self._bytes_left -= size
        return not self.is_too_large and not self._holds_top()

    def _holds_top(self) -> bool:
        top = self._top
        if top is None or len(self.members) < top.count:
            return False
        return top.rank is Windowed.ROW_NUMBER or self._windows.places(self.members).count_in(top) < len(self.members)


class WindowRoute(Route):
    """It computes a partition afresh from its members: from all of them, or with a top from the first few."""

    def __init__(self, plan: WindowPlan) -> None:
        self.name = plan.route_name
        self.label = plan.level.table_name
        self.unit_columns = plan.design.partition
        only = None if self.unit_columns else ()
        self.unit_sources = [
            MemberGroups(self.name, plan.tables.members, plan.partitions, plan.stored_partitions, only)
        ]
        self._plan = plan
        self._top = top = plan.level.windowing.top
        self._windows = Windows(plan.design, plan.tables.members.select(plan.members.columns))
        self._first_page = PAGE
        if top:  # Only the row after a run of peers shows that the run has ended.
            self._first_page = min(PAGE, max(top.count, 1) if top.rank is Windowed.ROW_NUMBER else 2 * top.count + 2)

    def _new_partition(self) -> _Partition:
        return _Partition(self._windows, self._top, self._plan.limits.most_rows, _BYTES_IN_A_BATCH)

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        try:
            partitions = await self._members(view, units)
            stored = await fetch(view.table, self._plan.owned, units, bounded=True)
        except DatabaseError as error:
            if is_too_large(error):
                raise TooManyRows from error
            raise
        if len(stored) > self._plan.limits.most_rows:
            raise TooManyRows
        return await self._diff(partitions, stored.tuples(), to_write=to_write)

    async def _members(self, view: ViewReader, units: Sequence[Key]) -> list[list[Key]]:
        """Those of each partition. It raises TooManyRows."""
        plan = self._plan
        if len(units) != 1 and self._top is None:
            if (members := await members_of_several(view, plan.members, units)) is None:
                raise TooManyRows
            return list(members.values())
        if len(units) > 1 and len(units) * self._first_page > 4 * plan.limits.most_rows:
            raise TooManyRows
        firsts = await first_members(view, plan.members, units, self._first_page) if len(units) > 1 else {}
        partitions = []
        for unit in units:
            partition = self._new_partition()
            rows = firsts.get(unit)
            if rows is None or (partition.take(rows.tuples(), rows.byte_size()) and len(rows) == self._first_page):
                partition = await read_members(view, plan.members, unit, self._new_partition, self._first_page)
            partitions.append(partition.members)
            if partition.is_too_large:
                raise TooManyRows(unit)
        if len(units) > 1 and sum(map(len, partitions)) > plan.limits.most_rows:
            raise TooManyRows
        return partitions

    async def diff_slice(
        self, view: ViewReader, unit: Key, cursor: Key | None, *, to_write: bool = False
    ) -> tuple[Diff, Key | None]:
        """A large partition is one slice, since each of its rows may depend on all the others."""
        plan = self._plan
        most_rows, most_bytes = plan.limits.most_rows_in_a_partition, plan.limits.most_bytes_in_a_partition
        new_partition = functools.partial(_Partition, self._windows, self._top, most_rows, most_bytes)
        partition = await read_members(view, plan.members, unit, new_partition, None)
        if partition.is_too_large:
            message = f"a window must read more than {most_rows:,} rows, or {most_bytes >> 20} MiB, of one partition"
            raise DatabaseError(message, "PRECONDITION_FAILED")
        pager = plan.owned_pages(nulls_of(unit))
        names = [column.name for column in plan.columns]
        stored: list[Key] = []
        async for rows in Pages(lambda after: page(view.table, pager, after, PAGE, numbered("value", unit))):
            stored += project(rows, pager.columns, names)
        return await self._diff([partition.members], stored, to_write=to_write), None

    async def _diff(self, partitions: Sequence[Sequence[Key]], stored: Sequence[Key], *, to_write: bool) -> Diff:
        width = len(self._plan.key_positions)

        def computed() -> Diff:
            old: Mapping[Key, Key] = {row[:width]: row for row in stored}
            given = {row[:width]: row for members in partitions for row in self._windows.rows(members)}
            rows = (row for key, row in given.items() if not to_write or old.get(key) != row)
            return Diff(rows_of(self._plan.columns, rows), [key for key in old if key not in given], stored=old)

        is_small = sum(map(len, partitions)) + len(stored) <= _ROWS_IN_THE_LOOP
        return computed() if is_small else await anyio.to_thread.run_sync(computed)

    async def rows(
        self, view: ViewReader, units: Sequence[Key], columns: tuple[Column, ...], *, bounded: bool = False
    ) -> Rows:
        return rows_of(columns, (await self.diff(view, units)).rows.tuples(map(view.plan.columns.index, columns)))

    async def check_queries(self, view: ViewReader) -> None:
        plan = self._plan
        if self.unit_columns:  # Without a unit, the queries have no form that reads nothing.
            await view.sources(plan.members.of_several.plain, {"keys": []})
            await view.table(plan.owned.plain, {"keys": []})
        else:
            await view.sources(plan.members.firsts((), 1), {"limit": 1})

    async def units_of(
        self, view: ViewReader, keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        units: dict[Key, list[Key]] = {}
        for key in keys:
            units.setdefault(key[: len(self.unit_columns)], []).append(key)
        return units
