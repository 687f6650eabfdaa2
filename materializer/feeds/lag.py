"""Lag: the age of the oldest record that a consumer has not committed. Any process can measure it."""

import time
from collections.abc import Mapping

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import Database, Topic, TransientError
from materializer.feeds.flow import near_the_limit, stalled_seconds, write_load
from materializer.language.syntax import Input
from materializer.planning.schema import Table
from materializer.planning.yql import Query
from materializer.tasks import gather

_PEEK_SECONDS = 2
_PEEK_BYTES = 4096


@attrs.frozen
class InputStatus:
    """One feed as its consumer stands in it.

    `records` counts barriers too. `headroom_seconds` is the time until retention drops an unread record.
    `stalled_seconds` is set while the feed delivers nothing, not even barriers. `write_load` is the share of
    YDB's write limit that its busiest partition has used in the last minute, and `warning` says when that is high.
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
    records = sum(p.end - starts[p.id] for p in topic.partitions if p.id in starts)
    lag = max(0.0, time.time() - await _oldest_write(db, item, starts)) if starts else 0.0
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


async def _oldest_write(db: Database, item: Input, starts: Mapping[int, int]) -> float:
    """Reads one record of each partition, with no consumer. Each has a session, or one backlog would hide the rest."""

    async def first(partition: int) -> float:
        with anyio.move_on_after(_PEEK_SECONDS):
            offsets = {partition: starts[partition]}
            async with db.read_feed(item.table, item.feed, None, offsets=offsets, credit=_PEEK_BYTES) as session:
                return (await anext(session)).written_at
        raise TransientError(f"The feed {item.table}/{item.feed} did not show its oldest record", "CLIENT_TIMEOUT")

    return min([moment for some in chunks(list(starts), 16) for moment in await gather(map(first, some))])
