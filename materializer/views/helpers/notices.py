"""`NoticeOutbox`: the way from a helper table to the steps that walk from it."""

import functools
import itertools
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import anyio

from materializer.batches import chunks
from materializer.database import ChangeRecords, Key
from materializer.database.paging import Pages, page
from materializer.planning.access import Pager
from materializer.planning.notices import Notices
from materializer.planning.schema import FeedMode
from materializer.store.control_tables import Write
from materializer.store.fences import Fence
from materializer.tasks import Completion, Signal, task_group
from materializer.view_kinds.groups.stored_forms import sealed, unsealed
from materializer.view_kinds.protocol import ViewReader
from materializer.views.host import ViewHost
from materializer.views.outbox import Outbox, RowChange
from materializer.views.queues import LongTasks
from materializer.views.resolver import Resolver
from materializer.views.steps import RunningStep

_PAGE = 20
_DELETED_AT_ONCE = 1000
_LINGER_SECONDS = 0.5
"""Handled notices wait so long for each other, since deleting one is in no hurry and costs a transaction."""


class Notice(NamedTuple):
    """The rows that one write has changed. They have only the columns that a walk may start from."""

    identifier: str
    changes: Sequence[RowChange]


def notice_bytes(columns: Sequence[str], changes: Sequence[RowChange]) -> bytes:
    """The stored form: the columns' names, and then for each change its key and its two rows, each after a flag."""
    absent = (0, *(None for _ in columns))
    sides = (
        (*key, *(absent if old is None else (1, *old)), *(absent if new is None else (1, *new)))
        for key, old, new in changes
    )
    return sealed((",".join(columns), *itertools.chain.from_iterable(sides)))


def notice_changes(columns: Sequence[str], key_width: int, data: bytes) -> list[RowChange] | None:
    """None if the bytes are damaged, or were written for other walks."""
    values = unsealed(data)
    if not values or values[0] != ",".join(columns):
        return None
    changes = []
    for change in chunks(values[1:], key_width + 2 * (1 + len(columns))):
        old, new = (tuple(side[1:]) if side[0] else None for side in chunks(change[key_width:], 1 + len(columns)))
        changes.append(RowChange(tuple(change[:key_width]), old, new))
    return changes


class NoticeOutbox(Outbox[Notice]):
    """It stores one notice for each write, and deletes that once every reader has written what follows from it.

    `is_owed_a_fill` says of a reader that a scan will read all the totals for it. Until then it is told nothing, so
    that totals which are not yet whole never show in the view.
    """

    def __init__(
        self,
        host: ViewHost,
        helper: ViewReader,
        notices: Notices,
        readers: Sequence[RunningStep],
        fence: Fence,
        is_owed_a_fill: Callable[[RunningStep], bool],
    ) -> None:
        super().__init__()
        self._plan = plan = helper.plan
        self._helper = helper
        self._notices = notices
        self._health = host.health
        self._fence = fence
        self._is_owed_a_fill = is_owed_a_fill
        self._handled: list[Key] = []
        self._has_handled = Signal()
        # A worker of its own: one that served an earlier step too could be waiting for this one.
        self._fan_outs = LongTasks()
        name = notices.subject
        self._resolvers = {step: Resolver(host, plan.target, name, [step], self._fan_outs) for step in readers}
        walks = [walker.walk for each in self._resolvers.values() for walker in each.walkers]
        names = [column.name for column in plan.columns]
        self._image_columns = tuple(dict.fromkeys(name for walk in walks for name in walk.image_columns))
        self._image_positions = [names.index(name) for name in self._image_columns]
        self._watched = [at for at, name in enumerate(names) if any(name in walk.used_columns for walk in walks)]

    def storing(self, changes: Sequence[RowChange]) -> tuple[list[Write], list[Notice]]:
        positions = self._image_positions
        seen = [
            RowChange(key, _cut(old, positions), _cut(new, positions))
            for key, old, new in changes
            if new is None or _cut(old, self._watched) != _cut(new, self._watched)
        ]
        if not seen:
            return [], []
        notice = Notice(secrets.token_hex(8), seen)
        row = (notice.identifier, notice_bytes(self._image_columns, seen))
        return [(self._notices.add, {"notices": [row]})], [notice]

    async def _pass(self, marks: Sequence[Notice], completion: Completion) -> None:
        changes = [change for notice in marks for change in notice.changes]
        for step, resolver in self._resolvers.items():
            if not self._is_owed_a_fill(step):
                positions = [self._image_columns.index(name) for name in resolver.image_columns]
                await resolver.resolve(_as_records(changes, positions), FeedMode.NEW_AND_OLD_IMAGES, completion)

    def _note_done(self, marks: Sequence[Notice]) -> None:
        self._handled += [(notice.identifier,) for notice in marks]
        self._has_handled.notify()

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self._fan_outs.work)
            group.start_soon(self._delete_handled)
            await super().run()

    async def _delete_handled(self) -> None:
        while True:
            await self._has_handled.until(lambda: self._handled)
            await anyio.sleep(_LINGER_SECONDS)
            handled, self._handled = self._handled, []
            for some in chunks(handled, _DELETED_AT_ONCE):
                delete = functools.partial(self._fence.write, [self._notices.delete], {"handled": some})
                await self._health.retry(delete, self._plan.name)

    async def _hand_on_stored(self) -> None:
        pager = Pager.of(self._notices.table, ["changes"])

        async def next_page(cursor: Key | None) -> tuple[list[Key], Key | None]:
            return await self._health.retry(lambda: page(self._helper.table, pager, cursor, _PAGE), self._plan.name)

        async for rows in Pages(next_page):
            for identifier, data in rows:
                changes = notice_changes(self._image_columns, len(self._plan.key_positions), data)
                if changes is None:
                    for step in self._resolvers:
                        await step.request_scan("a notice of changed totals cannot be read")
                await self.hand_on([Notice(identifier, changes or [])])


def _cut(row: Key | None, positions: Sequence[int]) -> Key | None:
    return None if row is None else tuple(map(row.__getitem__, positions))


def _as_records(changes: Sequence[RowChange], positions: Sequence[int]) -> ChangeRecords:
    """The changes as a feed would bring them. Totals that a reader with SKIP_DELETES joins are never deleted."""
    return ChangeRecords(
        keys=[each.key for each in changes],
        old=[_cut(each.old, positions) for each in changes],
        new=[_cut(each.new, positions) for each in changes],
        changed=[None] * len(changes),
        barrier=None,
        unreadable=0,
        erased=[False] * len(changes),
    )
