"""The feed that `setup` gives an input, and what is wrong with one that it has.

A feed costs the application. Each of its partitions takes 1 MiB/s, beyond which YDB refuses writes to the table, and
every shard of the table writes every barrier to every partition.
"""

import math
from collections.abc import Collection, Iterator

import attrs

from materializer.config import FeedSettings, WantedMode
from materializer.language.syntax import Input
from materializer.planning import ddl
from materializer.planning.findings import Finding, finding, suggestion
from materializer.planning.schema import FeedMode, Table

MOST_FEEDS = 5
_LEAST_PARTITIONS = 4
_BARRIER_WRITES_PER_SECOND = 1000
_LONGEST_BARRIER_SECONDS = 30
"""Half of the default time-out of a wait, which takes up to one interval."""


@attrs.frozen
class FeedNeeds:
    """What a new feed of an input must be like: the user's settings, and whether a view needs its images."""

    settings: FeedSettings = FeedSettings()
    images: bool = True


def can_count_partitions(table: Table) -> bool:
    """YDB takes a partition count only for such a key. Otherwise the feed gets one partition for each shard."""
    return bool(table.key) and table.key_columns[0].type.name in ("Uint32", "Uint64")


def design_feed(table: Table, needs: FeedNeeds) -> ddl.FeedOptions:
    settings, shards = needs.settings, table.shards or 1
    if settings.mode is WantedMode.AUTO:
        mode = FeedMode.NEW_AND_OLD_IMAGES if needs.images else FeedMode.KEYS_ONLY
    else:
        mode = FeedMode[settings.mode]
    partitions = None
    if can_count_partitions(table):
        # The table will split as it grows, and the feed will not.
        partitions = settings.partitions or (_LEAST_PARTITIONS if shards < _LEAST_PARTITIONS else None)
    barrier_seconds = settings.barrier_seconds
    if barrier_seconds is None:
        writes = shards * (partitions or shards)
        barrier_seconds = min(_LONGEST_BARRIER_SECONDS, math.ceil(writes / _BARRIER_WRITES_PER_SECOND))
    return ddl.FeedOptions(mode, barrier_seconds, partitions, settings.auto_partitioning, settings.retention_seconds)


def image_feed(item: Input, table: Table) -> Input | None:
    """The input on the feed that stands in for the named one, unless that one has old images itself.

    A feed's mode cannot be altered. A handler reads this one as soon as it has the handler's consumer.
    """
    named = table.feed(item.feed)
    if item.batch or (named and named.mode.has_old_image):
        return None
    return attrs.evolve(item, feed=f"{item.feed}_images")


def image_feed_ddl(item: Input, table: Table, consumer: str, needs: FeedNeeds) -> list[str]:
    """What gives old images to an input whose keys-only feed `setup` has made. The Java tool's lack timestamps."""
    named, stand_in = table.feed(item.feed), image_feed(item, table)
    if not (named and stand_in and named.mode is FeedMode.KEYS_ONLY and named.timestamps):
        return []
    add_consumer = ddl.add_consumer(table.path, stand_in.feed, consumer)
    if existing := table.feed(stand_in.feed):
        return [add_consumer] if existing.mode.has_old_image else []
    options = design_feed(table, needs)
    if not options.mode.has_old_image or len(table.feeds) >= MOST_FEEDS:
        return []
    return [ddl.add_feed(table.path, stand_in.feed, options), add_consumer]


def better_feed(item: Input, table: Table, consumer: str, needs: FeedNeeds) -> str:
    """Advice. A feed cannot be altered, and adding the new one first leaves no gap."""
    name = f"{item.feed}_2"
    # The settings that made the present feed lack something must not make this one lack it too.
    settings = attrs.evolve(
        needs.settings, mode=WantedMode.AUTO, barrier_seconds=needs.settings.barrier_seconds or None
    )
    options = design_feed(table, attrs.evolve(needs, settings=settings))
    statements = [ddl.add_feed(table.path, name, options), ddl.add_consumer(table.path, name, consumer)]
    return "\n".join([*statements, f"-- then name {name} in INPUT, restart, and drop {item.feed}"])


def check_feed(
    item: Input, table: Table, consumer: str, consumers: Collection[str], needs: FeedNeeds | None = None
) -> Iterator[Finding]:
    needs = needs or FeedNeeds()
    feed, topic = table.feed(item.feed), f"{item.table}/{item.feed}"
    add_consumer = ddl.add_consumer(table.path, item.feed, consumer)
    if table.column_store:
        message = f"{item.table} is a column table, which cannot have a changefeed"
        yield finding("feed-unusable", item.position, message, "use a row table")
    elif feed is None:
        similar = suggestion(item.feed, (each.name for each in table.feeds))
        message = f"table {item.table} has no changefeed {item.feed}.{similar}"
        add_feed = ddl.add_feed(table.path, item.feed, design_feed(table, needs))
        yield finding("missing-feed", item.position, message, ddl=[add_feed, add_consumer])
        if needs.settings.partitions and not can_count_partitions(table):
            message = (
                f"{topic} gets one partition for each shard of its table, and not the configured"
                f" {needs.settings.partitions}: YDB takes a count only if the key starts with a Uint32 or a Uint64"
            )
            fix = "split the table before `setup`, or set job.feed.auto_partitioning"
            yield finding("unused-feed-setting", item.position, message, fix)
    elif feed.format != "JSON" or feed.state == "DISABLED":
        message = f"changefeed {topic} is {'disabled' if feed.format == 'JSON' else f'{feed.format}, not JSON'}"
        yield finding("feed-unusable", item.position, message, better_feed(item, table, consumer, needs))
    else:
        if consumer not in consumers:
            message = f"changefeed {topic} has no consumer {consumer}.{suggestion(consumer, consumers)}"
            yield finding("missing-consumer", item.position, message, ddl=[add_consumer])
        if not feed.barrier_seconds:
            message = f"changefeed {topic} has no barriers, so caught_up() and verify rely on a grace period"
            yield finding("feed-without-barriers", item.position, message, better_feed(item, table, consumer, needs))
