"""What a feed's description says of the flow into it: whether that has stopped, and whether it nears YDB's limit."""

from collections.abc import Iterator

from materializer.database import Partition, Topic
from materializer.errors import counted
from materializer.language.syntax import Input
from materializer.planning.findings import Finding, finding
from materializer.planning.schema import Feed, Table

_DEFAULT_WRITE_LIMIT = 1 << 20
_SLACK_SECONDS = 3
_SHARDS_PER_PARTITION = 8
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


def check_limits(item: Input, table: Table, topic: Topic, now: float) -> Iterator[Finding]:
    name = f"{item.table}/{item.feed}"
    fix = "name a new feed in INPUT and run `setup`, with job.feed.partitions or job.feed.auto_partitioning"
    if warning := near_the_limit(name, write_load(topic, now)):
        yield finding("feed-near-limit", item.position, warning, fix)
    partitions = sum(partition.active for partition in topic.partitions)
    if not topic.splits_itself and (table.shards or 1) >= _SHARDS_PER_PARTITION * partitions:
        message = (
            f"the table {item.table} has grown to {table.shards} shards, and its feed {item.feed} has"
            f" {counted(partitions, 'partition')}; beyond 1 MiB/s in one, YDB refuses the application's own writes"
        )
        yield finding("feed-few-partitions", item.position, message, fix)
