"""Lag: the age of the oldest record that a consumer has not committed. Any process can measure it."""

import itertools
import time
from collections.abc import Mapping, Sequence

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import MOST_UNCOMMITTED_BARRIERS, Database, Topic, TransientError
from materializer.feeds.barriers import barrier_step
from materializer.feeds.flow import near_the_limit, stalled_seconds, write_load
from materializer.language.syntax import Input
from materializer.planning.schema import Table
from materializer.planning.yql import Query
from materializer.tasks import gather

_PEEK_SECONDS = 2
_PEEK_BYTES = 4096


@attrs.frozen
class InputStatus:
    """How far a handler or a delivery has read one changefeed.

    Attributes:
        table: The table that has the feed.
        feed: The feed's name.
        consumer: The name under which it is read.
        lag_seconds: The age of the oldest unprocessed record.
        records: How many records wait. Barriers count too, unless a few of them are all that waits.
        headroom_seconds: The time until retention drops an unread record.
        error: Why the feed could not be inspected.
        stalled_seconds: For how long the feed has delivered nothing, not even barriers. `None` unless it has stalled.
        write_load: The share of YDB's write limit that its busiest partition has used in the last minute.
        warning: Set when that share is high.
    """

    table: str
    feed: str
    consumer: str
    lag_seconds: float | None = None
    records: int | None = None
    headroom_seconds: float | None = None
    error: str | None = None
    stalled_seconds: float | None = None
    write_load: float | None = None
    warning: str | None = None


async def measure_lag(db: Database, item: Input, consumer: str, table: Table | None = None) -> InputStatus:
    """One attempt to measure a consumer's place in a feed. `table` is the input's description, if the caller has it."""
    topic = await db.describe_topic(item.table, item.feed, consumer)
    if topic is None:
        return InputStatus(item.table, item.feed, consumer, error=f"there is no feed {item.table}/{item.feed}")
    starts = {p.id: start for p in topic.partitions if (start := max(p.committed, p.start)) < p.end}
    ends = {partition.id: partition.end for partition in topic.partitions}
    oldest = await _oldest_writes(db, item, starts, ends)
    records = sum(ends[partition] - starts[partition] for partition in oldest)
    lag = max(0.0, time.time() - min(oldest.values())) if oldest else 0.0
    lost = any(partition.committed < partition.start for partition in topic.partitions)
    headroom = 0.0 if lost else max(0.0, topic.retention_seconds - lag)
    stalled = await _stalled_seconds(db, item, topic, table or await db.describe_table(item.table))
    load = write_load(topic, time.time())
    return InputStatus(
        item.table,
        item.feed,
        consumer,
        lag_seconds=max(lag, stalled or 0),  # Changes that have not reached the feed are not in the views either.
        records=records,
        headroom_seconds=headroom,
        stalled_seconds=stalled,
        write_load=load,
        warning=near_the_limit(f"{item.table}/{item.feed}", load),
    )


async def _stalled_seconds(db: Database, item: Input, topic: Topic, table: Table | None) -> float | None:
    feed = table.feed(item.feed) if table else None
    if feed is None or stalled_seconds(topic, feed, time.time()) is None:
        return None
    # This host's clock may be ahead, so the server's has the last word.
    [rows] = await db.read(Query("SELECT CurrentUtcTimestamp() AS moment;"))
    again = await db.describe_topic(item.table, item.feed)
    return stalled_seconds(again or topic, feed, rows.tuples()[0][0] / 1e6)


async def _oldest_writes(
    db: Database, item: Input, starts: Mapping[int, int], ends: Mapping[int, int]
) -> dict[int, float]:
    """By partition, the time of the oldest record that waits. The few barriers that an idle reader leaves do not wait.

    It reads with no consumer. A partition with a backlog has a session of its own, or it would hide the rest.
    """

    async def peek(partitions: Sequence[int]) -> dict[int, float]:
        found: dict[int, float] = {}
        last_barrier = dict.fromkeys(partitions, 0.0)
        unknown = set(partitions)
        offsets = {partition: starts[partition] for partition in partitions}
        with anyio.move_on_after(_PEEK_SECONDS):
            async with db.read_feed(item.table, item.feed, None, offsets=offsets, credit=_PEEK_BYTES) as session:
                async for batch in session:
                    partition = batch.partition
                    if partition not in unknown:
                        continue
                    barriers = list(itertools.takewhile(bool, map(barrier_step, batch.messages)))
                    if partition in short:
                        # A batch has the time of its first record, and a change is no older than the barrier before it.
                        last_barrier[partition] = max([last_barrier[partition], *(step / 1000 for step in barriers)])
                    if partition not in short or len(barriers) < len(batch.messages):
                        found[partition] = max(batch.written_at, last_barrier[partition])
                    if partition in found or batch.end >= ends[partition]:
                        unknown.remove(partition)
                    if not unknown:
                        return found
        raise TransientError(f"The feed {item.table}/{item.feed} did not show its oldest record", "CLIENT_TIMEOUT")

    short = [partition for partition, start in starts.items() if ends[partition] - start <= MOST_UNCOMMITTED_BARRIERS]
    groups = [[partition] for partition in starts if partition not in short] + ([short] if short else [])
    oldest: dict[int, float] = {}
    for some in chunks(groups, 16):
        for found in await gather(map(peek, some)):
            oldest |= found
    return oldest
