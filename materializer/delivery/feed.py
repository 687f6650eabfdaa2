"""A delivery's feed and consumer: making them, and skipping the records that a fill makes up for."""

from materializer.config import FeedSettings
from materializer.database import BRIEFLY, Database, Topic, TransientError, retry
from materializer.definitions.setup_steps import SetupStep
from materializer.errors import ConfigError, DatabaseError
from materializer.feeds.partitions import settable_partitions
from materializer.operations.ddl_steps import run_step
from materializer.planning import ddl
from materializer.planning.feeds import MOST_FEEDS, FeedNeeds, design_feed
from materializer.planning.schema import Table
from materializer.replica.tables import describe_row_table
from materializer.store.deliveries import Delivery, DeliveryTable
from materializer.store.rebuild_status import CHANGING_TABLES, read_rebuild
from materializer.store.store import Store


class BeingSwapped(TransientError):
    """A rebuild has taken the feed away, and will put it back. A new one would make its rename fail."""


async def ensure_feed(store: Store, db: Database, delivery: Delivery, settings: FeedSettings) -> None:
    """Makes what is missing. Others may be doing the same."""
    failed: dict[str, DatabaseError] = {}
    while statements := await retry(lambda: _missing(store, db, delivery, settings), BRIEFLY):
        rebuild = await read_rebuild(store.tables_in(db), delivery.view)
        if rebuild and rebuild.phase in CHANGING_TABLES:
            raise BeingSwapped(f"a rebuild is swapping {delivery.view}", "UNAVAILABLE")
        steps = [SetupStep(delivery.destination, statement) for statement in statements]
        if isinstance(error := failed.get(statements[0]), TransientError):
            raise error
        if error:
            advice = "Have someone with the right to do so run:\n" + "\n".join(map(str, steps))
            raise DatabaseError(
                f"Cannot create the feed of the delivery {delivery.name}: {error}\n{advice}", error.status
            )
        try:
            await run_step(store, steps[0])
        except DatabaseError as refusal:
            failed[statements[0]] = refusal


async def _missing(store: Store, db: Database, delivery: Delivery, settings: FeedSettings) -> list[str]:
    """The DDL that is still to run. If that replaces a lost consumer, the gap is stored first."""
    table = await describe_row_table(db, delivery.view)
    _check_feeds(delivery, table)
    add_consumer = ddl.add_consumer(table.path, delivery.feed, delivery.consumer)
    topic = await db.describe_topic(delivery.view, delivery.feed)
    if topic is None:
        with_shards = await db.describe_table(table.path, stats=True) or table
        options = design_feed(with_shards, FeedNeeds(settings, images=False))
        return [ddl.add_feed(table.path, delivery.feed, options), add_consumer]
    if delivery.consumer in topic.consumers:
        return []
    if delivery.progress and delivery.progress.origin[1] == topic.identity:
        await store.db.write(*DeliveryTable(store.main).setting_gap(delivery.name, "its consumer was dropped"))
    return [add_consumer]


def _check_feeds(delivery: Delivery, table: Table) -> None:
    feed = table.feed(delivery.feed)
    if feed is None and len(table.feeds) >= MOST_FEEDS:
        raise ConfigError(f"{delivery.view} has {MOST_FEEDS} feeds, which is all that YDB allows, and needs one more")
    if feed and (feed.format != "JSON" or feed.state == "DISABLED"):
        unusable, _ = delivery.schema_objects(table.path)
        raise ConfigError(
            f"The feed {delivery.view}/{feed.name} is disabled or is not JSON. Drop it:\n{unusable.drop_statement}"
        )


async def skip_to_ends(db: Database, delivery: Delivery, topic: Topic) -> None:
    """One attempt to move the consumer to where the feed ended when `topic` was described."""
    ends = {partition.id: partition.end for partition in topic.partitions}
    while True:
        now = await db.describe_topic(delivery.view, delivery.feed, delivery.consumer)
        if now is None or now.identity != topic.identity:
            return
        behind = [each for each in settable_partitions(now.partitions) if each.committed < ends.get(each.id, 0)]
        if not behind:
            return
        for each in behind:  # That may finish a parent, whose children come next.
            await db.commit_offset(delivery.view, delivery.feed, delivery.consumer, each.id, ends.pop(each.id))
