"""What a feed's description says of the flow into it: whether that has stopped, and whether it nears YDB's limit."""

from collections.abc import Iterator

from materializer.database import Partition, Topic
from materializer.language.syntax import Input
from materializer.planning.feeds import can_count_partitions, check_partitions
from materializer.planning.findings import Finding, finding
from materializer.planning.schema import Feed, FeedMode, Table

_DEFAULT_WRITE_LIMIT = 1 << 20
_SLACK_SECONDS = 3
NEAR_THE_LIMIT = 0.5
"""The share of a partition's write limit, averaged over a minute, at which a burst may already exceed it."""


def stalled_seconds(topic: Topic, feed: Feed, now: float) -> float | None:
    """How long the quietest partition has had no barrier, if that is too long. Without barriers, nothing shows."""
    if not feed.barrier_seconds or feed.state != "ENABLED":
        return None
    written_at = {partition.id: partition.written_at for partition in topic.partitions}

    def silence(partition: Partition) -> float:
        # A partition that has just been split off has had no record of its own.
        relatives = (written_at.get(each, 0) for each in (partition.id, *partition.parents))
        return now - max(topic.created_at, *relatives)

    longest = max((silence(partition) for partition in topic.partitions if partition.active), default=0)
    return longest if longest > 2 * feed.barrier_seconds + _SLACK_SECONDS else None


def write_load(topic: Topic, now: float) -> float:
    """The share of its write limit that the busiest partition has used in the last minute."""
    seconds = min(60, max(5, now - topic.created_at))
    busiest = max((partition.bytes_last_minute for partition in topic.partitions if partition.active), default=0)
    return busiest / seconds / (topic.write_limit or _DEFAULT_WRITE_LIMIT)


def near_the_limit(name: str, load: float) -> str | None:
    """A warning, if one is due."""
    if load < NEAR_THE_LIMIT:
        return None
    return (
        f"the feed {name} is at {load:.0%} of what its busiest partition can take;"
        " beyond that limit, YDB refuses the application's own writes to the table"
    )


def more_room(item: Input, table: Table) -> str:
    """Advice, with only the settings that would do something for this table and feed."""
    prefix = f"input.{item.table}.feed"
    ways = [
        f"raise {prefix}.partitions" if can_count_partitions(table) else "let the table split into more shards",
        f"set {prefix}.auto_partitioning",
    ]
    if (feed := table.feed(item.feed)) and feed.mode is not FeedMode.KEYS_ONLY:
        ways.append(f"set {prefix}.mode = KEYS_ONLY, unless `setup --dry-run` then warns that a view needs images")
    return f"{', or '.join(ways)}; then name a new feed in INPUT, run `apply`, restart, and drop {item.feed}"


def check_limits(item: Input, table: Table, topic: Topic, now: float) -> Iterator[Finding]:
    if warning := near_the_limit(f"{item.table}/{item.feed}", write_load(topic, now)):
        yield finding("feed-near-limit", item.position, warning, more_room(item, table))
    if not topic.splits_itself:
        partitions = sum(partition.active for partition in topic.partitions)
        # A new feed gets a partition for each shard, unless a setting says otherwise.
        fix = f"name a new feed in INPUT, run `apply` with no partition count set, restart, and drop {item.feed}"
        yield from check_partitions(item, table, partitions, fix)
