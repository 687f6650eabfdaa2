"""`RunningDelivery`: one run of a delivery, from a takeover until something changes."""

import contextlib
from collections.abc import Callable

import anyio
import attrs

from materializer.database import ChangeRecords, Database, RecordDecoder, Topic
from materializer.database.paging import Pages
from materializer.delivery.courier import Courier
from materializer.delivery.filling import Filler
from materializer.delivery.meters import Meters
from materializer.delivery.queue import ChangeQueue
from materializer.delivery.receiver import Receiver
from materializer.delivery.records import Records
from materializer.delivery.retries import Retries
from materializer.delivery.rows import ViewRows
from materializer.delivery.witnesses import Witnesses
from materializer.errors import DatabaseError
from materializer.feeds.reader import FeedReader, RecordSink
from materializer.health import Health
from materializer.jobs.resources import Resources
from materializer.restarts import Fenced, Replan, Restart
from materializer.store.deliveries import Delivery, DeliveryTable, Stage
from materializer.store.fences import Fence
from materializer.tasks import Completion, background

_LATE_RESET_SECONDS = 3


@attrs.frozen
class Takeover:
    """What an owner has found and taken at a start. `db` is the view's database."""

    delivery: Delivery
    db: Database
    topic: Topic
    rows: ViewRows
    fence: Fence
    records: Records


class RunningDelivery:
    """The work of a delivery's job."""

    def __init__(
        self, resources: Resources, health: Health, meters: Meters, receiver: Receiver, takeover: Takeover
    ) -> None:
        self.rows = rows = takeover.rows
        self.records = records = takeover.records
        self._tuning = tuning = resources.tuning.deliveries
        self._health = health
        self._meters = meters
        self._receiver = receiver
        self._delivery = delivery = takeover.delivery
        self._db = takeover.db
        self._fence = takeover.fence
        self._store = resources.store
        self._table = DeliveryTable(resources.store.main)
        self.queue = ChangeQueue(tuning.queued_keys)
        witnesses = Witnesses(rows, self.queue, health, tuning.batch_rows)
        self._courier = Courier(receiver, rows, records, witnesses, health, meters, tuning.batch_rows)
        self._filler = Filler(rows, records, self._courier, health, tuning.batch_rows, resources.settings.scan_rate)
        self.retries = Retries(rows, records, self._courier, health, tuning)
        self._reader = FeedReader(
            takeover.db,
            health,
            delivery.input,
            delivery.consumer,
            takeover.topic,
            RecordDecoder(rows.table, ()),
            RecordSink(self._take, self._lost, self._fence.confirm),
            resources.settings,
        )

    async def run(self, started: Callable[[], None]) -> None:
        started()
        try:
            await self._deliver()
        except DatabaseError:
            await self.look()  # A swap takes the feed away, and that is no failure.
            raise

    async def _deliver(self) -> None:
        async with background(self._look_now_and_then):
            if self.records.progress.stage is Stage.RESET:
                await self._reset()
            async with background(self._reader.run, self._filler.run, self.retries.run):
                await self.queue.drain(self._courier.deliver, self._tuning.batch_rows)

    async def look(self) -> None:
        """Raises Restart if the delivery or its table is no longer as it was at the start."""
        delivery = self._delivery
        stored = await self._health.retry(lambda: self._table.row(delivery.name))
        if stored is None or stored.id != delivery.id:
            raise Restart("it has been removed")
        if stored.gap:
            raise Restart(stored.gap)
        progress = self.records.progress
        if progress.keeps_keys and await self._health.retry(self._table.key_record) != progress.key_record:
            raise Replan("its record of keys was dropped")
        was = self.rows.table
        table = await self._health.retry(lambda: self._db.describe_table(was.path))
        if table is None or (table.identity, table.columns) != (was.identity, was.columns):
            raise Restart(f"the table {delivery.view} has changed")
        if table.feed(delivery.feed) != was.feed(delivery.feed):
            raise Restart(f"the feed {delivery.view}/{delivery.feed} has changed")

    async def _look_now_and_then(self) -> None:
        while True:
            await anyio.sleep(self._tuning.look_seconds)
            await self.look()

    async def _take(self, records: ChangeRecords, completion: Completion) -> None:
        await self.queue.put(self.rows.typed(records.keys), completion)

    async def _lost(self, reason: str) -> None:
        await self.records.note_gap(reason)
        raise Restart(reason)

    async def _reset(self) -> None:
        records = self.records
        with self._health.failures() as failures:
            while True:
                version = await records.next_version()
                await self._health.retry(self._fence.confirm)
                try:
                    failure = await self._receiver.reset(version)
                finally:
                    await self._owe_another_reset_if_late()
                if failure is None:
                    break
                self._meters.failures.inc()
                await failures.pause_after(failure)
        # These are from a time when it had no `on_reset`.
        size = self._tuning.batch_rows
        async for keys in Pages(lambda after: self._health.retry(lambda: records.delivered.page(after, size))):
            if keys:
                await records.forget(keys)
        await records.advance(records.progress, records.progress.entering(Stage.FILL))

    async def _owe_another_reset_if_late(self) -> None:
        """A reset that has outlasted this owner may have removed rows that the next one had handed over."""
        with anyio.move_on_after(_LATE_RESET_SECONDS, shield=True), contextlib.suppress(DatabaseError):
            try:
                await self._fence.confirm()
            except Fenced:
                reason = "a former owner's reset came late"
                await self._store.db.write(*self._table.setting_gap(self._delivery.name, reason))
