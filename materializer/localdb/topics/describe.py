"""The answers to DescribeTopic and DescribeConsumer."""

import time
from collections.abc import Sequence
from datetime import timedelta

from materializer.localdb.options import NODE_ID
from materializer.localdb.protos import scheme_pb, topic_pb
from materializer.localdb.topics import quota
from materializer.localdb.topics.cursor import timestamp
from materializer.localdb.topics.partition import Partition
from materializer.localdb.topics.reading import find_reader
from materializer.localdb.topics.topic import Consumer, Topic

_SPLIT_WINDOW_SECONDS = 30


def describe_topic(
    topic: Topic, entry: scheme_pb.Entry, request: topic_pb.DescribeTopicRequest
) -> topic_pb.DescribeTopicResult:
    result = topic_pb.DescribeTopicResult(consumers=map(_consumer, topic.consumers.values()))
    result.self.CopyFrom(entry)
    result.retention_period.FromTimedelta(timedelta(seconds=topic.settings.retention))
    result.partition_write_speed_bytes_per_second = topic.write_bytes_per_second
    result.partition_write_burst_bytes = quota.BURST_BYTES
    result.partitioning_settings.CopyFrom(_partitioning(topic))
    for partition in topic.partitions:
        _fill_partition(result.partitions.add(), topic, partition, request)
    if request.include_stats:
        result.topic_stats.store_size_bytes = sum(info.partition_stats.store_size_bytes for info in result.partitions)
        result.topic_stats.bytes_written.CopyFrom(_bytes_written(topic.partitions))
        result.topic_stats.min_last_write_time.CopyFrom(
            timestamp(min(_last_write_time(topic, partition) for partition in topic.partitions))
        )
    return result


def describe_consumer(
    topic: Topic, entry: scheme_pb.Entry, request: topic_pb.DescribeConsumerRequest
) -> topic_pb.DescribeConsumerResult:
    result = topic_pb.DescribeConsumerResult(consumer=_consumer(topic.consumers[request.consumer]))
    # YDB gives the topic's own entry under another name, so `created_at` does not tell when the consumer was added.
    result.self.CopyFrom(entry)
    result.self.name = f"{entry.name}/{request.consumer}"
    for partition in topic.partitions:
        info = result.partitions.add()
        _fill_partition(info, topic, partition, request)
        if request.include_stats:
            _fill_consumer_stats(info.partition_consumer_stats, topic, partition, request.consumer)
    return result


def _partitioning(topic: Topic) -> topic_pb.PartitioningSettings:
    described = topic_pb.PartitioningSettings()
    automatic = described.auto_partitioning_settings
    if topic.settings.auto_partitioning:
        described.min_active_partitions = topic.settings.min_partitions
        described.max_active_partitions = topic.settings.max_partitions
        automatic.strategy = topic_pb.AUTO_PARTITIONING_STRATEGY_SCALE_UP
        automatic.partition_write_speed.stabilization_window.seconds = _SPLIT_WINDOW_SECONDS
    else:
        described.min_active_partitions = sum(not partition.layout.parents for partition in topic.partitions)
        automatic.strategy = topic_pb.AUTO_PARTITIONING_STRATEGY_DISABLED
    return described


def _bytes_written(partitions: Sequence[Partition]) -> topic_pb.MultipleWindowsStat:
    """The bytes written in the last minute, hour and day. Each is a sum over its window, not a rate."""

    def in_last(seconds: int) -> int:
        return sum(partition.bytes_since(time.time() - seconds) for partition in partitions)

    return topic_pb.MultipleWindowsStat(per_minute=in_last(60), per_hour=in_last(3600), per_day=in_last(24 * 3600))


def _consumer(consumer: Consumer) -> topic_pb.Consumer:
    described = topic_pb.Consumer(
        name=consumer.name,
        important=consumer.important,
        read_from=timestamp(consumer.read_from),
        supported_codecs=topic_pb.SupportedCodecs(codecs=consumer.codecs),
        attributes=consumer.attributes,
    )
    if consumer.availability_period:
        described.availability_period.FromTimedelta(timedelta(seconds=consumer.availability_period))
    return described


def _fill_partition(
    info: topic_pb.DescribeTopicResult.PartitionInfo | topic_pb.DescribeConsumerResult.PartitionInfo,
    topic: Topic,
    partition: Partition,
    request: topic_pb.DescribeTopicRequest | topic_pb.DescribeConsumerRequest,
) -> None:
    info.partition_id = partition.id
    info.active = partition.active
    info.parent_partition_ids.extend(partition.layout.parents)
    info.child_partition_ids.extend(partition.layout.children)
    if request.include_location:
        info.partition_location.node_id = NODE_ID
        info.partition_location.generation = 1
    if request.include_stats:
        stats = topic_pb.PartitionStats(
            partition_offsets=topic_pb.OffsetsRange(start=partition.start, end=partition.end),
            store_size_bytes=partition.size_bytes(),
            last_write_time=timestamp(_last_write_time(topic, partition)),
            bytes_written=_bytes_written([partition]),
            partition_node_id=NODE_ID,
        )
        info.partition_stats.CopyFrom(stats)


def _fill_consumer_stats(
    stats: topic_pb.DescribeConsumerResult.PartitionConsumerStats, topic: Topic, partition: Partition, consumer: str
) -> None:
    stats.committed_offset = stats.last_read_offset = topic.committed(consumer, partition)
    if reader := find_reader(topic, consumer, partition):
        session, cursor = reader
        stats.last_read_offset = max(stats.committed_offset, cursor.position or 0)
        stats.read_session_id = session.id
        stats.reader_name = session.reader_name
        stats.connection_node_id = NODE_ID
        stats.partition_read_session_create_time.CopyFrom(timestamp(cursor.created_at))
        stats.last_read_time.CopyFrom(timestamp(cursor.last_read_at))
    stats.max_read_time_lag.FromTimedelta(_age(partition, stats.last_read_offset))
    stats.max_committed_time_lag.FromTimedelta(_age(partition, stats.committed_offset))


def _last_write_time(topic: Topic, partition: Partition) -> float:
    if partition.end > partition.start:
        return partition.write_time(partition.end - 1)
    return topic.entry.created_at.step / 1000


def _age(partition: Partition, offset: int) -> timedelta:
    """How long the first record from this offset on has waited."""
    offset = max(offset, partition.start)
    return timedelta(seconds=time.time() - partition.write_time(offset) if offset < partition.end else 0)
