"""The feeds of a view's table. YDB cannot rename a table that has one, so they are saved as DDL and added again."""

from collections.abc import Iterable, Sequence

from materializer.database import Database, Topic, TransientError
from materializer.errors import DatabaseError
from materializer.planning.schema import Feed
from materializer.planning.yql import quote
from materializer.rebuild.state import SavedFeed
from materializer.store.deliveries import DELIVERY_FEED


async def saved_feeds(db: Database, name: str) -> tuple[SavedFeed, ...]:
    """The statements that would give a table its present feeds and their consumers."""
    table = await db.describe_table(name)
    if table is None:
        return ()
    saved = []
    for feed in table.feeds:
        topic = await db.describe_topic(name, feed.name)
        consumers = _adding_consumers(db.path(f"{name}/{feed.name}"), topic) if topic else {}
        saved.append(SavedFeed(feed.name, _adding_feed(db.path(name), feed, topic), consumers))
    return tuple(saved)


def _adding_feed(table_path: str, feed: Feed, topic: Topic | None) -> str:
    options = [f"FORMAT = '{feed.format}'", f"MODE = '{feed.mode.name}'"]
    if feed.timestamps:
        options.append("VIRTUAL_TIMESTAMPS = TRUE")
    if feed.barrier_seconds:
        options.append(f"RESOLVED_TIMESTAMPS = Interval('PT{feed.barrier_seconds:.0f}S')")
    if topic and topic.retention_seconds:
        options.append(f"RETENTION_PERIOD = Interval('PT{topic.retention_seconds:.0f}S')")
    return f"ALTER TABLE {quote(table_path)} ADD CHANGEFEED {quote(feed.name)} WITH ({', '.join(options)});"


def _adding_consumers(topic_path: str, topic: Topic) -> dict[str, str]:
    statements = {}
    for consumer in topic.consumers:
        settings = " WITH (important = true)" if consumer in topic.important else ""
        statements[consumer] = f"ALTER TOPIC {quote(topic_path)} ADD CONSUMER {quote(consumer)}{settings};"
    return statements


async def drop_feeds(db: Database, name: str, feeds: Iterable[SavedFeed]) -> None:
    """Drops those of the feeds that the table still has, and one that a delivery has added since they were saved."""
    table = await db.describe_table(name)
    for feed in dict.fromkeys([*(each.name for each in feeds), DELIVERY_FEED]):
        if table and table.feed(feed):
            await db.ddl(f"ALTER TABLE {quote(db.path(name))} DROP CHANGEFEED {quote(feed)};")


async def rename_without_feeds(db: Database, name: str, moves: Sequence[tuple[str, str]]) -> None:
    """Makes moves of which `name` is a source. It is worth another attempt if a new delivery's feed was in the way."""
    try:
        await db.rename_tables(moves)
    except DatabaseError as error:
        table = None if isinstance(error, TransientError) else await db.describe_table(name)
        if table and table.feed(DELIVERY_FEED):
            raise TransientError(f"a delivery has just added its feed to {name}", "UNAVAILABLE") from None
        raise


async def restore_feeds(db: Database, name: str, feeds: Iterable[SavedFeed]) -> None:
    """Adds those of the feeds and consumers that the table lacks."""
    for feed in feeds:
        topic = await db.describe_topic(name, feed.name)
        if topic is None:
            await db.ddl(feed.restore)
        for consumer, statement in feed.consumers.items():
            if topic is None or consumer not in topic.consumers:
                await db.ddl(statement)
