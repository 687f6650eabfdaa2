"""Probes of the feeds that `setup` makes: their options, and what their descriptions tell."""

import time

from materializer.config import FeedSettings, feed_settings, tables_with_feed_settings
from materializer.doctor.feed_tables import CONSUMER, FEED, ONE_PARTITION, new_feed_table
from materializer.doctor.probe import Failed, Probe, Skipped, Warned, expect, is_lacking, waiting
from materializer.doctor.probes.clocks import await_barriers
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError
from materializer.feeds.flow import write_load
from materializer.planning.schema import FeedMode
from materializer.tasks import Polling


async def _options(scratch: Scratch) -> str:
    settings = FeedSettings(partitions=2, retention_seconds=7200, barrier_seconds=3)
    source = await new_feed_table(scratch, "options", settings, consumer=True)
    topic = await source.topic()
    feed = source.table.feed(FEED)
    if feed is None:
        raise Failed("The table's description lacks its feed")
    for option, found, wanted in (
        ("mode", feed.mode.name, FeedMode.NEW_AND_OLD_IMAGES.name),
        ("format", feed.format, "JSON"),
        ("use of timestamps", feed.timestamps, True),
        ("barrier interval", feed.barrier_seconds, settings.barrier_seconds),
        ("count of partitions", len(topic.partitions), settings.partitions),
        ("retention", topic.retention_seconds, settings.retention_seconds),
        ("list of consumers", list(topic.consumers), [CONSUMER]),
    ):
        expect(found == wanted, f"The feed's {option} is {found}, though {wanted} was asked for")
    return "The mode, partitions, retention, barriers and consumer are as asked for"


async def _auto_partitioning(scratch: Scratch) -> str:
    """Tries a feed that splits itself. That is off by default, so its lack is a failure only if it is turned on."""
    config = scratch.config
    is_used = any(feed_settings(config, table).auto_partitioning for table in ("", *tables_with_feed_settings(config)))
    try:
        source = await new_feed_table(scratch, "splitting", FeedSettings(partitions=1, auto_partitioning=True))
        expect((await source.topic()).splits_itself, "The option is taken, and has no effect")
        await await_barriers(source, 0)
    except (DatabaseError, Failed) as error:
        if is_used or (isinstance(error, DatabaseError) and not is_lacking(error)):
            raise
        raise Skipped(f"Leave job.feed.auto_partitioning off, as it does not work with barriers: {error}") from None
    return "A feed can have both auto-partitioning and barriers"


async def _statistics(scratch: Scratch) -> str:
    source = await new_feed_table(scratch, "statistics", ONE_PARTITION)
    await scratch.upsert(source.table, (1, "x" * 10_000))
    with waiting(scratch, "The feed's description did not count a record's bytes"):
        async for _ in Polling():
            topic = await source.topic()
            if write_load(topic, time.time()):
                break
    if not topic.write_limit:
        raise Warned("The server does not tell a partition's write limit, so `check` and `status` assume 1 MiB/s")
    return f"Written bytes are counted, and a partition takes {topic.write_limit / 2**20:g} MiB/s"


PROBES = (
    Probe(
        "feed options",
        _options,
        "`setup` could not make the feeds that it plans. Make them yourself from `setup --dry-run`, or upgrade YDB.",
    ),
    Probe(
        "feed auto-partitioning",
        _auto_partitioning,
        "`setup` could not make a feed that splits itself and has barriers. Turn job.feed.auto_partitioning off.",
        needs=DELIVERY,
    ),
    Probe(
        "feed statistics",
        _statistics,
        "`check` and `status` cannot warn before a full feed makes YDB refuse the application's writes."
        " Watch the feeds' write rates in YDB's own monitoring.",
        needs=DELIVERY,
    ),
)
