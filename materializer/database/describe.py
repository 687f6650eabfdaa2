"""Tables and topics as the server describes them. The SDK's own descriptions leave out feeds and index kinds."""

import asyncio
from typing import Any

import attrs

from materializer.database import sdk
from materializer.database.sdk import ydb_scheme_pb2, ydb_table_pb2, ydb_topic_pb2
from materializer.database.transport import Transport
from materializer.database.wire_types import type_from_wire
from materializer.errors import DatabaseError
from materializer.planning.schema import REBUILD_ATTRIBUTE, Column, Feed, FeedMode, Index, Table

ABSENT = ("SCHEME_ERROR", "NOT_FOUND")
_SPLITTING = (
    ydb_topic_pb2.AUTO_PARTITIONING_STRATEGY_SCALE_UP,
    ydb_topic_pb2.AUTO_PARTITIONING_STRATEGY_SCALE_UP_AND_DOWN,
)
TABLE_KINDS = (ydb_scheme_pb2.Entry.TABLE, ydb_scheme_pb2.Entry.COLUMN_TABLE)


@attrs.frozen
class Partition:
    """One partition of a feed's topic, which stores the offsets from `start` up to `end`.

    Without a consumer, `committed` is 0 and `read_session` is empty.
    """

    id: int
    active: bool
    start: int
    end: int
    committed: int = 0
    read_session: str = ""
    parents: tuple[int, ...] = ()
    written_at: float = attrs.field(default=0, eq=False)
    """The Unix time of its last record or barrier; 0 if it has had none."""
    bytes_last_minute: int = attrs.field(default=0, eq=False)


@attrs.frozen
class Topic:
    """The topic of a feed. `identity` changes when the feed is dropped and added again."""

    identity: str
    retention_seconds: float
    consumers: tuple[str, ...]
    partitions: tuple[Partition, ...]
    important: tuple[str, ...] = ()
    created_at: float = 0
    write_limit: int = 0
    """The bytes a second that each partition takes; 0 if the server does not say."""
    splits_itself: bool = False


async def fetch_description(
    transport: Transport, name: str, timeout: float, *, stats: bool = False, bounds: bool = False
) -> ydb_table_pb2.DescribeTableResult | None:
    request = ydb_table_pb2.DescribeTableRequest(
        path=transport.path(name), include_table_stats=stats, include_shard_key_bounds=bounds
    )
    try:
        result = await transport.operation(
            sdk.TableServiceStub, "DescribeTable", request, ydb_table_pb2.DescribeTableResult(), timeout
        )
    except DatabaseError as error:
        if error.status in ABSENT:
            return None
        raise
    return result if result.self.type in TABLE_KINDS else None


async def describe_table(transport: Transport, name: str, stats: bool, timeout: float) -> Table | None:
    if (result := await fetch_description(transport, name, timeout, stats=stats)) is None:
        return None
    return Table(
        path=name,
        columns=tuple(Column(column.name, type_from_wire(column.type)) for column in result.columns),
        key=tuple(result.primary_key),
        indexes=tuple(map(_index, result.indexes)),
        feeds=tuple(map(_feed, result.changefeeds)),
        identity=_identity(result.self),
        column_store=result.store_type == ydb_table_pb2.STORE_TYPE_COLUMN
        or result.self.type == ydb_scheme_pb2.Entry.COLUMN_TABLE,
        estimated_rows=result.table_stats.rows_estimate if stats else None,
        shards=result.table_stats.partitions if stats else None,
        has_ttl=result.ttl_settings.ByteSize() > 0,
        rebuild_id=result.attributes.get(REBUILD_ATTRIBUTE, ""),
    )


def _identity(entry: ydb_scheme_pb2.Entry) -> str:
    return f"{entry.created_at.plan_step}:{entry.created_at.tx_id}"


def _index(index: ydb_table_pb2.TableIndexDescription) -> Index:
    unique = index.HasField("global_unique_index")
    return Index(
        name=index.name,
        columns=tuple(index.index_columns),
        covers=tuple(index.data_columns),
        synchronous=unique or index.HasField("global_index"),
        unique=unique,
        ready=index.status != ydb_table_pb2.TableIndexDescription.STATUS_BUILDING,
    )


def _feed(feed: ydb_table_pb2.ChangefeedDescription) -> Feed:
    return Feed(
        name=feed.name,
        mode=FeedMode.__members__.get(enum_name(feed, "mode"), FeedMode.KEYS_ONLY),
        format=enum_name(feed, "format"),
        state=enum_name(feed, "state"),
        timestamps=feed.virtual_timestamps,
        barrier_seconds=feed.resolved_timestamps_interval.ToNanoseconds() / 1e9,
    )


def enum_name(message: Any, field: str) -> str:
    """The name of an enum field's value, without the field's own name as a prefix."""
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(getattr(message, field))
    return str(value.name).removeprefix(f"{field.upper()}_") if value else "UNKNOWN"


async def describe_topic(transport: Transport, topic: str, consumer: str | None, timeout: float) -> Topic | None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    path = transport.path(topic)
    request = ydb_topic_pb2.DescribeTopicRequest(path=path, include_stats=consumer is None)
    try:
        result = await transport.operation(
            sdk.TopicServiceStub, "DescribeTopic", request, ydb_topic_pb2.DescribeTopicResult(), timeout
        )
    except DatabaseError as error:
        if error.status in ABSENT:
            return None
        raise
    strategy = result.partitioning_settings.auto_partitioning_settings.strategy
    described = Topic(
        identity=_identity(result.self),
        retention_seconds=result.retention_period.ToNanoseconds() / 1e9,
        consumers=tuple(item.name for item in result.consumers),
        partitions=_partitions(result.partitions),
        important=tuple(item.name for item in result.consumers if item.important),
        created_at=result.self.created_at.plan_step / 1000,
        write_limit=result.partition_write_speed_bytes_per_second,
        splits_itself=strategy in _SPLITTING,
    )
    if consumer is None:
        return described
    try:
        progress = await transport.operation(
            sdk.TopicServiceStub,
            "DescribeConsumer",
            ydb_topic_pb2.DescribeConsumerRequest(path=path, consumer=consumer, include_stats=True),
            ydb_topic_pb2.DescribeConsumerResult(),
            max(deadline - loop.time(), 0.001),
        )
    except DatabaseError as error:
        if error.status in ABSENT:
            raise DatabaseError(f"The feed `{topic}` has no consumer `{consumer}` ({error})", error.status) from None
        raise
    return attrs.evolve(described, partitions=_partitions(progress.partitions))


def _partitions(descriptions: Any) -> tuple[Partition, ...]:
    partitions = []
    for item in sorted(descriptions, key=lambda item: item.partition_id):
        stored = item.partition_stats.partition_offsets
        reading = getattr(item, "partition_consumer_stats", None)
        partitions.append(
            Partition(
                id=item.partition_id,
                active=item.active,
                start=stored.start,
                end=stored.end,
                committed=0 if reading is None else reading.committed_offset,
                read_session="" if reading is None else reading.read_session_id,
                parents=tuple(item.parent_partition_ids),
                written_at=item.partition_stats.last_write_time.ToNanoseconds() / 1e9,
                bytes_last_minute=item.partition_stats.bytes_written.per_minute,
            )
        )
    return tuple(partitions)
