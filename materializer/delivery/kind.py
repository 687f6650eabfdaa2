"""`DeliveryKind`: a delivery as a kind of job."""

import logging

import anyio
import attrs

from materializer.config import FeedModeSetting, FeedSettings
from materializer.config.config import feed_settings
from materializer.database import Database, TransientError
from materializer.delivery.feed import ensure_feed, skip_to_ends
from materializer.delivery.meters import Meters
from materializer.delivery.receiver import Receiver
from materializer.delivery.records import Records
from materializer.delivery.rows import ViewRows
from materializer.delivery.running import RunningDelivery, Takeover
from materializer.delivery.starting import start_of
from materializer.health import Health
from materializer.jobs.kinds import Activity, ConsumedFeed, JobKind
from materializer.jobs.resources import Resources
from materializer.replica.tables import describe_row_table
from materializer.store.deliveries import Delivery, DeliveryTable
from materializer.store.fences import RECORDS, take_over
from materializer.store.requests import Action, Reply, Request
from materializer.store.schema import ensure_delivery_tables


def settings_for_feed(resources: Resources, view: str) -> FeedSettings:
    """Those that the view's feed would have as an input, but it needs no images."""
    return attrs.evolve(feed_settings(resources.config, view), mode=FeedModeSetting.KEYS_ONLY)


class DeliveryKind(JobKind[RunningDelivery]):
    """The job of one delivery, whose view is in `db`. Once `removed` is set, it only waits to be cancelled."""

    def __init__(
        self, resources: Resources, db: Database, health: Health, delivery: Delivery, receiver: Receiver
    ) -> None:
        self.removed = anyio.Event()
        self._resources = resources
        self._db = db
        self._health = health
        self._delivery = delivery
        self._receiver = receiver
        self._table = DeliveryTable(resources.store.main)
        self._meters = Meters(resources.metrics, delivery)
        self._trusts_tables = True

    async def open(self) -> RunningDelivery:
        resources = self._resources
        store = resources.store
        db = self._db
        if not self._trusts_tables:
            await store.ensure_tables()
            await ensure_delivery_tables(store.main)
            self._trusts_tables = True
        await ensure_feed(store, db, await self._stored(), settings_for_feed(resources, self._delivery.view))
        fence = (await take_over(store.main, self._health.name, [RECORDS]))[RECORDS]
        delivery = await self._stored()
        # The feed comes first. If a swap falls between the two, the reader then notices at once.
        topic = await db.describe_topic(delivery.view, delivery.feed, delivery.consumer)
        if topic is None:
            raise TransientError(f"the feed {delivery.view}/{delivery.feed} was dropped", "UNAVAILABLE")
        table = await describe_row_table(db, delivery.view)
        most_bytes = resources.tuning.deliveries.batch_bytes
        rows = ViewRows(db, delivery.view, table, self._receiver.options, most_bytes, resources.settings.query_seconds)
        key_record = None if self._receiver.can_reset else await self._table.key_record()
        start = start_of(delivery, table.identity, topic, rows.columns, key_record)
        progress = start.progress
        if start.may_leave_ghosts:
            advice = "empty the receiver and restart the delivery"
            self._health.log(logging.ERROR, f"its record of keys was dropped, so deleted rows may stay: {advice}")
        if progress != delivery.progress or start.has_gap:
            progress = attrs.evolve(progress, rows_total=await db.estimate_rows(delivery.view))
            write = self._table.setting_progress(delivery.name, progress, closes_gap=start.has_gap)
            await self._health.retry(lambda: fence.write_together([write]))
            self._health.log(logging.INFO, f"handing over every row, because {progress.reason}")
        if start.has_gap:
            self._meters.gaps.inc(delivery.progress is not None)
            await self._health.retry(lambda: skip_to_ends(db, delivery, topic))
        records = Records(store.main, delivery.name, fence, self._health, progress)
        takeover = Takeover(delivery, db, topic, rows, fence, records)
        return RunningDelivery(resources, self._health, self._meters, self._receiver, takeover)

    async def _stored(self) -> Delivery:
        stored = await self._table.row(self._delivery.name)
        while stored is None or stored.id != self._delivery.id:
            self.removed.set()
            await anyio.sleep_forever()
        return stored

    def feeds(self, work: RunningDelivery | None) -> list[ConsumedFeed]:
        return [ConsumedFeed(self._delivery.input, self._delivery.consumer, work.rows.table if work else None)]

    async def serve(self, work: RunningDelivery, request: Request) -> Reply:
        if request.action is Action.RETRY_PARKED:
            return Reply(await work.retries.retry_now())
        if request.action is Action.LOOK_AT_DELIVERY:
            await work.look()
            return Reply()
        return await super().serve(work, request)

    def activity(self, work: RunningDelivery) -> Activity:
        return Activity(queued=len(work.queue))

    async def publish_metrics(self, work: RunningDelivery | None) -> None:
        if work:
            self._meters.publish(work.records.progress, work.records.parked_count)

    def withdraw_metrics(self) -> None:
        self._meters.withdraw()

    def note_failure(self) -> None:
        self._trusts_tables = False
