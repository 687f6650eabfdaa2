"""The feeds of a view's table. YDB cannot rename a table that has one, so they are saved as DDL and added again."""

import functools
import re
from collections.abc import Iterable, Sequence

from materializer.database import BRIEFLY, Database, Topic, TransientError, retry
from materializer.errors import DatabaseError
from materializer.planning.schema import Feed, FeedMode, Table
from materializer.planning.yql import quote
from materializer.rebuild.state import SavedFeed
from materializer.store.deliveries import DELIVERY_FEED, other_feeds

REPLICA_FEED = "replica"
"""The name of the feed that `setup_replica` adds. If it is taken, a number is appended."""


def _has_replica_form(feed: Feed) -> bool:
    """Whether a feed has the name and the options that `setup_replica` gives it, in every release."""
    is_named = re.fullmatch(rf"{REPLICA_FEED}(_\d+)?", feed.name) is not None
    options = (feed.format, feed.mode, feed.timestamps, feed.barrier_seconds)
    return is_named and options == ("JSON", FeedMode.KEYS_ONLY, True, 1)


async def consumers_of(db: Database, table: Table, feed: str) -> tuple[str, ...]:
    topic = await retry(functools.partial(db.describe_topic, table.path, feed), BRIEFLY)
    return topic.consumers if topic else ()


async def replica_feeds(db: Database, table: Table) -> list[str]:
    """The feeds that are there for replicas alone, which load the new table and so miss no record.

    They are told by their form, since the first release recorded nothing, and a migration may have run our DDL.
    """
    formed = [feed.name for feed in table.feeds if _has_replica_form(feed)]
    return [name for name in formed if not await consumers_of(db, table, name)]


async def feeds_at_stake(db: Database, table: Table) -> list[str]:
    """The feeds that a swap replaces only with `recreate_feeds`: all but those of deliveries and of replicas."""
    carried = await replica_feeds(db, table)
    return [feed.name for feed in other_feeds(table) if feed.name not in carried]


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


async def late_replica_feeds(db: Database, name: str, saved: Iterable[SavedFeed]) -> tuple[SavedFeed, ...]:
    """The feeds for replicas that a table has been given since its feeds were saved."""
    table = await db.describe_table(name)
    late = set(await replica_feeds(db, table) if table else ()) - {each.name for each in saved}
    return tuple(each for each in await saved_feeds(db, name) if each.name in late) if late else ()


async def drop_feeds(db: Database, name: str, feeds: Iterable[SavedFeed]) -> None:
    """Drops those of the feeds that the table still has, and one that a delivery has added since they were saved."""
    table = await db.describe_table(name)
    for feed in dict.fromkeys([*(each.name for each in feeds), DELIVERY_FEED]):
        if table and table.feed(feed):
            await db.ddl(f"ALTER TABLE {quote(db.path(name))} DROP CHANGEFEED {quote(feed)};")


async def rename_without_feeds(db: Database, name: str, moves: Sequence[tuple[str, str]]) -> None:
    """Makes moves of which `name` is a source. It is worth another attempt if a new feed of ours was in the way."""
    try:
        await db.rename_tables(moves)
    except DatabaseError as error:
        table = None if isinstance(error, TransientError) else await db.describe_table(name)
        if table and (table.feed(DELIVERY_FEED) or await replica_feeds(db, table)):
            raise TransientError(
                f"{name} has just been given a delivery's or a replica's feed", "UNAVAILABLE"
            ) from None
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
