"""`Records`: all that an owner stores, one write at a time and behind its fence."""

from collections.abc import Collection, Mapping

import anyio

from materializer.delivery.rows import columns_of
from materializer.health import Health
from materializer.store.control_tables import ControlTables, Write
from materializer.store.deliveries import DeliveredKeys, DeliveryTable, Progress, TypedKey
from materializer.store.fences import Fence
from materializer.tasks import Signal

_VERSIONS_AT_ONCE = 10_000


class Records:
    """One run's writer. Each method retries until it has succeeded.

    `progress` is as stored. `parked_count` is as last counted, and `is_count_stale` if that may have changed.
    """

    def __init__(self, tables: ControlTables, name: str, fence: Fence, health: Health, progress: Progress) -> None:
        self.progress = progress
        self.changed = Signal()
        self.parked_count = 0
        self.is_count_stale = True
        self.delivered = DeliveredKeys(tables, name)
        self._table = DeliveryTable(tables)
        self.parked = self._table.parked_table(name)
        self._name = name
        self._fence = fence
        self._health = health
        self._versions = iter(range(0))
        self._turn = anyio.Lock(fast_acquire=True)

    async def _write(self, *writes: Write) -> None:
        await self._health.retry(lambda: self._fence.write_together(writes))

    async def next_version(self) -> int:
        """A number above all that this or any earlier owner has had."""
        if (version := next(self._versions, None)) is not None:
            return version
        async with self._turn:
            first = await self._health.retry(lambda: self._table.first_free_version(self._name))
            await self._write(self._table.setting_version(self._name, first + _VERSIONS_AT_ONCE))
            self._versions = iter(range(first + 1, first + _VERSIONS_AT_ONCE))
        return first

    async def before_handing_over(self, with_rows: Collection[TypedKey]) -> None:
        """Records the keys, and makes sure that the rows were read before any later owner took over.

        Otherwise they could be newer than that owner's, and yet be ignored for their lower version.
        """
        if self.progress.keeps_keys and with_rows:
            async with self._turn:
                await self._write(self.delivered.recording(with_rows))
        else:
            await self._health.retry(self._fence.confirm)

    async def after_handing_over(
        self, keys: Collection[TypedKey], deleted: Collection[TypedKey], *, refill_because: str | None = None
    ) -> None:
        async with self._turn:
            writes = [self.delivered.forgetting(deleted)] if self.progress.keeps_keys and deleted else []
            if may_be_parked := self.parked_count or self.is_count_stale:
                writes.append(self.parked.unparking(key.id for key in keys))
            progress = self.progress.filling_again(refill_because) if refill_because else self.progress
            if progress is not self.progress:
                writes.append(self._table.setting_progress(self._name, progress))
            if writes:
                await self._write(*writes)
                self.progress = progress
                self.is_count_stale = bool(may_be_parked)
                self.changed.notify()

    async def park(self, types: str, errors: Mapping[TypedKey, str]) -> None:
        async with self._turn:
            by_values = {key.values: error for key, error in errors.items()}
            await self._write(self.parked.parking(types, columns_of(types), by_values))
            self.is_count_stale = True
            self.changed.notify()

    async def count_parked(self) -> None:
        async with self._turn:
            self.parked_count = await self._health.retry(self.parked.count)
            self.is_count_stale = False
            self.changed.notify()

    async def forget(self, keys: Collection[TypedKey]) -> None:
        async with self._turn:
            await self._write(self.delivered.forgetting(keys))

    async def advance(self, seen: Progress, progress: Progress) -> None:
        """Stores the progress, unless another fill has become due since it was `seen`."""
        async with self._turn:
            if self.progress is seen:
                await self._write(self._table.setting_progress(self._name, progress))
                self.progress = progress
                self.changed.notify()

    async def note_gap(self, reason: str) -> None:
        async with self._turn:
            await self._write(self._table.setting_gap(self._name, reason))
