"""The route of members that are read in some order. It fills in the bytes that sort so, which YQL cannot compute."""

from collections.abc import Sequence

import attrs

from materializer.database import Key, Rows
from materializer.database.parameters import rows_of
from materializer.planning.groups.ordered_members import MembersPlan
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.schema import Column
from materializer.view_kinds.joins.route import JoinRoute
from materializer.view_kinds.protocol import Diff, ViewReader
from materializer.view_kinds.sort_keys import sort_key


class SortedMembersRoute(JoinRoute):
    """A join's route, whose whole rows have their sort columns."""

    def __init__(self, members: MembersPlan, route: RoutePlan) -> None:
        super().__init__(route, members.partner_checks[route])
        self._columns = members.columns
        names = [column.name for column in members.columns]
        self._sorts = {names.index(name): sort_key(order, members.columns) for order, name in members.sorts.items()}

    def _sorted(self, rows: Rows) -> Rows:
        def filled(row: Key) -> Key:
            values = list(row)
            for at, key_of in self._sorts.items():
                values[at] = key_of(row)
            return tuple(values)

        return rows_of(self._columns, map(filled, rows.tuples()))

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        found = await super().diff(view, units, to_write=to_write)
        return attrs.evolve(found, rows=self._sorted(found.rows))

    async def diff_slice(
        self, view: ViewReader, unit: Key, cursor: Key | None, *, to_write: bool = False
    ) -> tuple[Diff, Key | None]:
        found, end = await super().diff_slice(view, unit, cursor, to_write=to_write)
        return attrs.evolve(found, rows=self._sorted(found.rows)), end

    async def rows(
        self, view: ViewReader, units: Sequence[Key], columns: tuple[Column, ...], *, bounded: bool = False
    ) -> Rows:
        rows = await super().rows(view, units, columns, bounded=bounded)
        return self._sorted(rows) if columns == self._columns else rows
