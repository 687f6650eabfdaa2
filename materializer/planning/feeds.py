"""The feed that `setup` gives an input, and what is wrong with one that it has.

A feed costs the application. Each of its partitions takes 1 MiB/s, beyond which YDB refuses writes to the table, and
every shard of the table writes every barrier to every partition.
"""

import math
from collections.abc import Collection, Iterator

import attrs

from materializer.config import FeedModeSetting, FeedSettings
from materializer.errors import counted
from materializer.language.syntax import Input
from materializer.planning import ddl
from materializer.planning.findings import Finding, finding, suggestion
from materializer.planning.schema import FeedMode, Table

MOST_FEEDS = 5
_LEAST_PARTITIONS = 4
_SHARDS_PER_PARTITION = 8
_BARRIER_WRITES_PER_SECOND = 1000
_LONGEST_BARRIER_SECONDS = 30
"""Half of the default time-out of a wait, which takes up to one interval."""


@attrs.frozen
class FeedNeeds:
    """What a new feed of an input must be like: the user's settings, and whether a view needs its images."""

    settings: FeedSettings = FeedSettings()
    images: bool = True


def can_count_partitions(table: Table) -> bool:
    """Whether YDB takes a partition count for the table's feed. If not, it gets one partition for each shard."""
    return bool(table.key) and table.key_columns[0].type.name in ("Uint32", "Uint64")


def design_feed(table: Table, needs: FeedNeeds) -> ddl.FeedOptions:
    settings = needs.settings
    shards = table.shards or 1
    if settings.mode is FeedModeSetting.AUTO:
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
    """The DDL that gives old images to an input whose feed is keys-only with timestamps. The Java tool's have none."""
    named = table.feed(item.feed)
    with_images = image_feed(item, table)
    if not (named and with_images and named.mode is FeedMode.KEYS_ONLY and named.timestamps):
        return []
    add_consumer = ddl.add_consumer(table.path, with_images.feed, consumer)
    if existing := table.feed(with_images.feed):
        return [add_consumer] if existing.mode.has_old_image else []
    options = design_feed(table, needs)
    if not options.mode.has_old_image or len(table.feeds) >= MOST_FEEDS:
        return []
    return [ddl.add_feed(table.path, with_images.feed, options), add_consumer]


def better_feed(item: Input, table: Table, consumer: str, needs: FeedNeeds) -> str:
    """Advice on replacing the input's feed. A feed cannot be altered, and adding the new one first leaves no gap."""
    name = f"{item.feed}_2"
    # The settings that made the present feed lack something must not make this one lack it too.
    interval = needs.settings.barrier_seconds or 0
    settings = attrs.evolve(
        needs.settings,
        mode=FeedModeSetting.AUTO,
        barrier_seconds=interval if 0 < interval <= _LONGEST_BARRIER_SECONDS else None,
    )
    options = design_feed(table, attrs.evolve(needs, settings=settings))
    statements = [ddl.add_feed(table.path, name, options), ddl.add_consumer(table.path, name, consumer)]
    return "\n".join([*statements, f"-- then name {name} in INPUT, restart, and drop {item.feed}"])


def check_feed(
    item: Input, table: Table, consumer: str, consumers: Collection[str], needs: FeedNeeds | None = None
) -> Iterator[Finding]:
    needs = needs or FeedNeeds()
    feed = table.feed(item.feed)
    topic = f"{item.table}/{item.feed}"
    add_consumer = ddl.add_consumer(table.path, item.feed, consumer)
    if table.column_store:
        message = f"{item.table} is a column table, which cannot have a changefeed"
        yield finding("feed-unusable", item.position, message, "use a row table")
    elif feed is None:
        similar = suggestion(item.feed, (each.name for each in table.feeds))
        message = f"table {item.table} has no changefeed {item.feed}.{similar}"
        add_feed = ddl.add_feed(table.path, item.feed, design_feed(table, needs))
        yield finding("missing-feed", item.position, message, ddl=[add_feed, add_consumer])
        yield from check_new_feed(item, table, needs)
    elif feed.format != "JSON" or feed.state == "DISABLED":
        fault = "disabled" if feed.format == "JSON" else f"{feed.format}, not JSON"
        message = f"changefeed {topic} is {fault}"
        yield finding("feed-unusable", item.position, message, better_feed(item, table, consumer, needs))
    else:
        if consumer not in consumers:
            message = f"changefeed {topic} has no consumer {consumer}.{suggestion(consumer, consumers)}"
            yield finding("missing-consumer", item.position, message, ddl=[add_consumer])
        fix = better_feed(item, table, consumer, needs)
        if not feed.barrier_seconds:
            message = f"changefeed {topic} has no barriers, so caught_up() and verify rely on a grace period"
            yield finding("feed-without-barriers", item.position, message, fix)
        yield from _check_barrier_interval(item, feed.barrier_seconds, fix)
        yield from _check_batch_images(item, feed.mode, fix)


def setting_advice(item: Input, setting: str) -> str:
    """The fix for a feed that is still to be made."""
    return f"set input.{item.table}.feed.{setting} before `apply`, since a feed cannot be altered"


def check_new_feed(item: Input, table: Table, needs: FeedNeeds) -> Iterator[Finding]:
    """What the settings would get wrong in the feed that `setup` is to make."""
    options = design_feed(table, needs)
    if needs.settings.partitions and not can_count_partitions(table):
        message = (
            f"{item.table}/{item.feed} gets one partition for each shard of its table, and not the configured"
            f" {needs.settings.partitions}: YDB takes a count only if the key starts with a Uint32 or a Uint64"
        )
        fix = "split the table before `apply`, or set job.feed.auto_partitioning"
        yield finding("unused-feed-setting", item.position, message, fix)
    if options.partitions and not options.auto_partitioning:
        fix = setting_advice(item, f"partitions = {table.shards}")
        yield from check_partitions(item, table, options.partitions, fix)
    fix = setting_advice(item, f"barrier_seconds = {_LONGEST_BARRIER_SECONDS} or less")
    yield from _check_barrier_interval(item, options.barrier_seconds, fix)
    yield from _check_batch_images(item, options.mode, setting_advice(item, "mode = AUTO"))


def check_partitions(item: Input, table: Table, partitions: int, fix: str) -> Iterator[Finding]:
    """The problem of a feed that does not split itself, and has too few partitions for its table."""
    if (table.shards or 1) >= _SHARDS_PER_PARTITION * partitions:
        message = (
            f"the table {item.table} has {table.shards} shards, and its feed {item.feed} only"
            f" {counted(partitions, 'partition')}; beyond 1 MiB/s in one, YDB refuses the application's own writes"
        )
        yield finding("feed-few-partitions", item.position, message, fix)


def _check_barrier_interval(item: Input, seconds: float, fix: str) -> Iterator[Finding]:
    if seconds > _LONGEST_BARRIER_SECONDS:
        message = (
            f"changefeed {item.table}/{item.feed} gets a barrier only every {seconds:g} s, and caught_up(), verify and"
            " rebuilds wait for the next one; caught_up() times out after 60 s by default"
        )
        yield finding("feed-rare-barriers", item.position, message, fix)


def _check_batch_images(item: Input, mode: FeedMode, fix: str) -> Iterator[Finding]:
    if item.batch and not (mode.has_old_image and mode.has_new_image):
        message = (
            f"as {mode.name}, changefeed {item.table}/{item.feed} does not tell which columns have changed,"
            " so an update of a column that no view uses costs a refresh too"
        )
        yield finding("batch-without-images", item.position, message, fix)
