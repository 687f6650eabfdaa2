"""An owner's hold on one rebuild: its fenced writes, its place in the queue, and its pace."""

import logging
import time
from collections.abc import Collection

import anyio
import attrs

from materializer.language.syntax import View
from materializer.rebuild import schedule
from materializer.rebuild.host import Shadow
from materializer.rebuild.state import Phase, Rebuild
from materializer.rebuild.table import RebuildRow, RebuildTable, state_fields
from materializer.store.control_tables import Write
from materializer.store.fences import RECORDS, Fence, take_over
from materializer.store.scripts import parse_stored_view
from materializer.tasks import Signal
from materializer.views.host import ViewHost

_ALIVE_SECONDS = 15
_QUEUE = "waiting for its turn"


class RebuildRun:
    """`waiting` says why the rebuild may not work now. `beside` are the paths of the rebuilds that this owner runs."""

    def __init__(self, host: ViewHost, view: View, store: RebuildTable, fence: Fence, row: RebuildRow) -> None:
        self.health = host.health
        self.tables = store.tables
        self._settings = host.settings
        self.view = view
        self.db = store.db
        self.path = store.db.path(view.name)
        self.rebuild = row.rebuild
        self.control = row.control
        self.waiting: str | None = _QUEUE
        self.share = 1.0
        self.beside: Collection[str] = [self.path]
        self.changed = Signal()
        self._store = store
        self._fence = fence
        self._writing = anyio.Lock()

    @classmethod
    async def take(cls, host: ViewHost, view: View, store: RebuildTable) -> "RebuildRun":
        """The row is read after the takeover, so that no earlier owner can move it on behind our back."""
        path = store.db.path(view.name)
        fences = await take_over(store.tables, f"rebuild {path}", [RECORDS])
        return cls(host, view, store, fences[RECORDS], (await store.rows())[path])

    async def save(self, rebuild: Rebuild, *also: Write) -> None:
        async with self._writing:
            await self._write(self._store.setting(self.path, **state_fields(rebuild)), *also)
            if rebuild.phase is not self.rebuild.phase:
                level = logging.ERROR if rebuild.phase is Phase.FAILED else logging.INFO
                news = f"has failed: {rebuild.error}" if rebuild.phase is Phase.FAILED else f"is {rebuild.phase}"
                self.health.log(level, f"its rebuild {news}", self.view.name)
            self.rebuild = rebuild
        self.changed.notify()

    async def shadow(self) -> Shadow:
        order = self.rebuild.order
        view, inputs = await parse_stored_view(order.definition)
        return Shadow(attrs.evolve(view, name=order.shadow), self.view.name, inputs, self.allowed_rate)

    async def enter(self, phase: Phase) -> None:
        await self.save(self.rebuild.entering(phase))

    async def give_up(self, error: str | None) -> None:
        """Without an error, it is cancelled. The next start clears up."""
        await self.save(attrs.evolve(self.rebuild.entering(Phase.CLEANING), error=error))

    async def show(self, **fields: object) -> None:
        async with self._writing:
            await self._write(self._store.setting(self.path, **fields))

    async def _write(self, *writes: Write) -> None:
        await self.health.retry(lambda: self._fence.write_together(writes), self.view.name)

    async def take_turn(self) -> None:
        """One attempt to read the user's wishes, and to take or leave a place among those that work."""
        async with self.db.transaction() as transaction:
            [result] = await transaction.read(self._store.select)
            rows, now = self._store.decoded(result), time.time()
            mine = rows[self.path]
            contenders = [
                schedule.Contender(path, row.working, row.control.priority, row.control.requested_at)
                for path, row in rows.items()
                if row.rebuild.is_active
                and (row.silence < _ALIVE_SECONDS or path in self.beside)
                and not schedule.hindrance(row.control, row.rebuild.phase, now)
            ]
            waiting = schedule.hindrance(mine.control, self.rebuild.phase, now)
            is_turn = schedule.may_work(self.path, contenders, self._settings.rebuild_concurrency)
            if not waiting and not is_turn and not mine.control.swap:
                waiting = _QUEUE
            if mine.working != (waiting is None):
                await transaction.commit(*self._store.setting(self.path, working=waiting is None))
        self.control, self.waiting = mine.control, waiting
        self.changed.notify()

    async def allowed_rate(self) -> float:
        await self.changed.until(lambda: self.waiting is None)
        return max(1.0, (self.control.rate or self._settings.scan_rate) * self.share)
