"""One rebuild in its owner's process: its fenced writes, its place in the queue, and its pace."""

import logging
import time
from collections.abc import Collection, Mapping

import anyio
import attrs

from materializer.deployment.stored import ViewAddress
from materializer.rebuild import schedule
from materializer.rebuild.host import Shadow
from materializer.rebuild.state import Phase, Rebuild
from materializer.rebuild.table import RebuildRow, RebuildTable, state_fields
from materializer.store.control_tables import Write
from materializer.store.fences import RECORDS, Fence, take_over
from materializer.store.scripts import parse_stored_view
from materializer.tasks import Signal
from materializer.views.host import ViewHost


class RebuildRun:
    """A rebuild that this process has taken over, and alone may move on.

    Attributes:
        waiting: Why it may not work now, if it may not.
        share: The share of its rate that it may use.
        own_paths: The paths of all the views whose rebuilds this owner runs.
    """

    def __init__(self, host: ViewHost, view: ViewAddress, table: RebuildTable, fence: Fence, row: RebuildRow) -> None:
        self.health = host.health
        self.tables = table.tables
        self._settings = host.settings
        self.view = view
        self.db = table.db
        self.path = table.db.path(view.name)
        self.rebuild = row.rebuild
        self.options = row.options
        self.waiting: str | None = schedule.QUEUED
        self.share = 1.0
        self.own_paths: Collection[str] = [self.path]
        self.changed = Signal()
        self._table = table
        self._fence = fence
        self._writing = anyio.Lock()

    @classmethod
    async def take(cls, host: ViewHost, view: ViewAddress, table: RebuildTable) -> "RebuildRun":
        """Takes a rebuild over. Its row is read after that, so that no earlier owner can move it on unseen."""
        path = table.db.path(view.name)
        fences = await take_over(table.tables, f"rebuild {path}", [RECORDS])
        return cls(host, view, table, fences[RECORDS], (await table.rows())[path])

    async def save(self, rebuild: Rebuild, *also: Write) -> None:
        """Stores the rebuild, in one transaction with the other writes."""
        async with self._writing:
            await self._write(self._table.setting(self.path, **state_fields(rebuild)), *also)
            if rebuild.phase is not self.rebuild.phase:
                self._log_phase(rebuild)
            self.rebuild = rebuild
        self.changed.notify()

    def _log_phase(self, rebuild: Rebuild) -> None:
        if rebuild.phase is Phase.FAILED:
            self.health.log(logging.ERROR, f"its rebuild has failed: {rebuild.error}", self.view.name)
        else:
            self.health.log(logging.INFO, f"its rebuild is {rebuild.phase}", self.view.name)

    async def shadow(self) -> Shadow:
        spec = self.rebuild.spec
        view, inputs = await parse_stored_view(spec.definition)
        return Shadow(
            attrs.evolve(view, name=spec.shadow, shadow_of=view.name), self.view.name, inputs, self.allowed_rate
        )

    async def enter(self, phase: Phase) -> None:
        await self.save(self.rebuild.entering(phase))

    async def give_up(self, error: str | None) -> None:
        """Ends the work, as failed or, without an error, as cancelled. The next start clears up."""
        await self.save(attrs.evolve(self.rebuild.entering(Phase.CLEANING), error=error))

    async def show(self, **fields: object) -> None:
        """Writes columns that only show the rebuild to people."""
        async with self._writing:
            await self._write(self._table.setting(self.path, **fields))

    async def _write(self, *writes: Write) -> None:
        await self.health.retry(lambda: self._fence.write_together(writes), self.view.name)

    async def take_turn(self) -> None:
        """One attempt to read the user's options, and to take or leave a place among those that work."""
        async with self.db.transaction() as transaction:
            [result] = await transaction.read(self._table.select)
            rows = self._table.decoded(result)
            row = rows[self.path]
            waiting = self._reason_to_wait(rows, time.time())
            may_work = waiting is None
            if row.working != may_work:
                await transaction.commit(*self._table.setting(self.path, working=may_work))
        self.options = row.options
        self.waiting = waiting
        self.changed.notify()

    def _reason_to_wait(self, rows: Mapping[str, RebuildRow], now: float) -> str | None:
        options = rows[self.path].options
        if reason := schedule.reason_to_wait(options, self.rebuild.phase, now):
            return reason
        contenders = schedule.contenders_among(rows, self.own_paths, now)
        if options.swap or schedule.may_work(self.path, contenders, self._settings.rebuild_concurrency):
            return None
        return schedule.QUEUED

    async def allowed_rate(self) -> float:
        """The rows a second that it may read. It waits for as long as the rebuild may not work."""
        await self.changed.until(lambda: self.waiting is None)
        return max(1.0, (self.options.rate or self._settings.scan_rate) * self.share)
