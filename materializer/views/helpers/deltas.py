"""`DeltaOutbox`: the way from a level's members to its totals."""

import contextlib
import secrets
from collections.abc import Iterable, Sequence

from materializer.database import Key, key_from_json, key_to_json
from materializer.database.paging import Pages, page
from materializer.health import Health
from materializer.planning.access import Pager
from materializer.planning.groups.totals import COUNTED
from materializer.planning.plan import ViewPlan
from materializer.store.control_tables import Write
from materializer.tasks import Completion
from materializer.view_kinds.groups.routes import FoldRoute
from materializer.view_kinds.protocol import is_unit
from materializer.views.outbox import Outbox, RowChange
from materializer.views.steps import RunningStep

_PAGE = 4000


class DeltaOutbox(Outbox[Key]):
    """It stores a delta for each group that a write changes, and its marks are those groups.

    A delta is a new row, so lanes never contend for a busy group. It comes from the stored member, so a hint that is
    repeated gives none, and a row's old group is known whatever else has changed meanwhile.
    """

    def __init__(self, members: ViewPlan, totals: RunningStep, health: Health) -> None:
        super().__init__()
        self._totals = totals
        self._health = health
        self._route = next(route for route in totals.reader.routes if isinstance(route, FoldRoute))
        self._groups = self._route.groups
        self._plan = self._groups.plan
        names = [column.name for column in members.columns]
        self._positions = [names.index(column.name) for column in self._plan.design.member_columns]
        self._counted_at = names.index(COUNTED) if COUNTED in names else None

    def _by_group(self, rows: Iterable[Key | None]) -> dict[Key, list[Key]]:
        counted = (row for row in rows if row and (self._counted_at is None or row[self._counted_at]))
        return self._groups.arithmetic.by_group(tuple(map(row.__getitem__, self._positions)) for row in counted)

    def storing(self, changes: Sequence[RowChange]) -> tuple[list[Write], list[Key]]:
        gone = self._by_group(each.old for each in changes)
        come = self._by_group(each.new for each in changes)
        groups = list(gone | come)
        identifier = secrets.token_hex(8)
        deltas = (self._groups.arithmetic.delta(gone.get(group, ()), come.get(group, ())) for group in groups)
        rows = [
            (key_to_json(group), identifier, self._groups.forms.of_delta(delta))
            for group, delta in zip(groups, deltas, strict=True)
        ]
        return [(self._plan.add_deltas, {"deltas": rows})] if rows else [], groups

    async def _pass(self, marks: Sequence[Key], completion: Completion) -> None:
        await self._totals.lanes.submit(self._route, marks, completion)

    async def _hand_on_stored(self) -> None:
        reader = self._totals.reader
        pager = Pager.of(self._plan.tables.deltas)

        async def next_page(cursor: Key | None) -> tuple[list[Key], Key | None]:
            return await self._health.retry(lambda: page(reader.table, pager, cursor, _PAGE), self._totals.name)

        if self._plan.level.has_one_row:  # Its row exists even if no member ever comes.
            await self.hand_on([(0,)])
        async for keys in Pages(next_page):
            groups = {text: self._group_of(text) for text, _ in keys}
            await self.hand_on(list(filter(None, groups.values())))
            if strays := [key for key in keys if groups[key[0]] is None]:
                await self._give_up(strays)

    def _group_of(self, text: str) -> Key | None:
        with contextlib.suppress(ValueError):
            group = key_from_json(text)
            if is_unit(self._route, group) and key_to_json(group) == text:
                return group
        return None

    async def _give_up(self, keys: Sequence[Key]) -> None:
        """Deletes deltas that name no group. No owner has written them, so that needs no fence."""
        await self._totals.request_scan("a delta is damaged")
        db = self._totals.reader.table_db
        await self._health.retry(lambda: db.write(self._plan.delete_deltas, {"folded": keys}), self._totals.name)
