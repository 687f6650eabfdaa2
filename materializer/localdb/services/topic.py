"""The Topic service, for the topics of changefeeds."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator

import attrs

from materializer.localdb.access import Access
from materializer.localdb.disk import Disk
from materializer.localdb.namespace import Namespace
from materializer.localdb.protos import topic_pb
from materializer.localdb.rpc import Caller
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.topics import describe
from materializer.localdb.topics.broker import Broker
from materializer.localdb.topics.partition import Partition
from materializer.localdb.topics.reading import (
    FromClient,
    FromServer,
    ReadSession,
    dead_session,
    find_reader,
    unknown_consumer,
)
from materializer.localdb.topics.topic import Consumer, Topic

_ALTERABLE = {"operation_params", "path", "set_retention_period", "add_consumers", "drop_consumers", "alter_consumers"}
_FIXED_FOR_FEEDS = {
    "set_retention_storage_mb",
    "set_supported_codecs",
    "set_partition_write_speed_bytes_per_second",
    "set_partition_write_burst_bytes",
    "alter_attributes",
}


class TopicService:
    """The methods of `Ydb.Topic.V1.TopicService`: reading, describing, altering and committing."""

    def __init__(self, broker: Broker, namespace: Namespace, access: Access, disk: Disk) -> None:
        self._broker = broker
        self._namespace = namespace
        self._access = access
        self._disk = disk

    def stream_read(self, requests: AsyncIterator[FromClient], caller: Caller) -> AsyncGenerator[FromServer, None]:
        return ReadSession(self._broker, self._access.user_of, caller.token).run(requests)

    async def describe_topic(
        self, request: topic_pb.DescribeTopicRequest, caller: Caller
    ) -> topic_pb.DescribeTopicResult:
        topic = self._broker.get_to_describe(request.path)
        topic.catch_up()
        return describe.describe_topic(topic, self._namespace.describe(topic.entry), request)

    async def describe_consumer(
        self, request: topic_pb.DescribeConsumerRequest, caller: Caller
    ) -> topic_pb.DescribeConsumerResult:
        topic = self._broker.get_to_describe(request.path)
        topic.catch_up()
        if request.consumer not in topic.consumers:
            raise YdbError(Status.SCHEME_ERROR, f"no consumer '{request.consumer}' in topic")
        return describe.describe_consumer(topic, self._namespace.describe(topic.entry), request)

    async def alter_topic(self, request: topic_pb.AlterTopicRequest, caller: Caller) -> None:
        topic = self._broker.get_to_describe(request.path)
        for field, _ in request.ListFields():
            if field.name in _FIXED_FOR_FEEDS:
                raise YdbError(Status.BAD_REQUEST, f"Full alter of cdc stream is forbidden: {field.name}")
            if field.name not in _ALTERABLE and getattr(request, field.name) != topic_pb.AlterPartitioningSettings():
                raise unsupported(f"AlterTopic with {field.name}")
        topic.alter(
            add=[_new_consumer(consumer) for consumer in request.add_consumers],
            drop=request.drop_consumers,
            replace=[_altered_consumer(topic, change) for change in request.alter_consumers],
            retention=request.set_retention_period.seconds if request.HasField("set_retention_period") else None,
        )

    async def commit_offset(self, request: topic_pb.CommitOffsetRequest, caller: Caller) -> None:
        """Set a position, by the rules of YDB's `commit_offset_actor.cpp` and `persqueue/partition.cpp`."""
        topic = self._broker.get(request.path)
        self._broker.require_to_read(topic)
        topic.catch_up()
        consumer = request.consumer
        offset = request.offset
        if consumer not in topic.consumers:
            raise unknown_consumer(topic, consumer)
        if not 0 <= request.partition_id < len(topic.partitions):
            raise YdbError(Status.SCHEME_ERROR, "partition id not found in topic")
        partition = topic.partitions[request.partition_id]
        if request.read_session_id:
            reader = find_reader(topic, consumer, partition)
            if reader is None or reader.session.id != request.read_session_id or reader.cursor.evicted:
                raise dead_session(request.read_session_id)
            if offset <= topic.committed(consumer, partition):
                return
        # In a partition that has split, or comes of a split, YDB takes the nearest offset that exists.
        if not partition.layout.parents and not partition.layout.children:
            _check_offset(partition, offset)

        # A position in a split partition implies that its ancestors are read and its descendants are not.
        positions = {partition: offset} | {parent: parent.end for parent in _ancestors(topic, partition)}
        if not request.read_session_id:
            positions |= dict.fromkeys(_descendants(topic, partition), 0)
        with self._disk.transaction():
            for moved, position in positions.items():
                topic.commit(consumer, moved, min(max(position, moved.start), moved.end))
                if not request.read_session_id and (reader := find_reader(topic, consumer, moved)):
                    reader.cursor.evicted = True
        topic.announce_change()


def _check_offset(partition: Partition, offset: int) -> None:
    if offset < partition.start:
        raise YdbError(Status.BAD_REQUEST, f"set offset {offset} to past, actual start offset is {partition.start}")
    if offset > partition.end:
        raise YdbError(Status.BAD_REQUEST, f"can't set offset {offset} to future, end offset is {partition.end}")


def _new_consumer(consumer: topic_pb.Consumer) -> Consumer:
    return Consumer(
        consumer.name,
        consumer.important,
        consumer.read_from.seconds,
        consumer.availability_period.ToMilliseconds() / 1000 or None,
        list(consumer.supported_codecs.codecs),
        dict(consumer.attributes),
    )


def _altered_consumer(topic: Topic, change: topic_pb.AlterConsumer) -> Consumer:
    consumer = attrs.evolve(topic.consumers.get(change.name) or Consumer(change.name))
    if change.HasField("set_important"):
        consumer.important = change.set_important
    if change.HasField("set_read_from"):
        consumer.read_from = change.set_read_from.seconds
    if change.HasField("set_supported_codecs"):
        consumer.codecs = list(change.set_supported_codecs.codecs)
    if change.HasField("set_availability_period") or change.HasField("reset_availability_period"):
        consumer.availability_period = change.set_availability_period.ToMilliseconds() / 1000 or None
    attributes = consumer.attributes | dict(change.alter_attributes)
    consumer.attributes = {key: value for key, value in attributes.items() if value}
    return consumer


def _ancestors(topic: Topic, partition: Partition) -> Iterator[Partition]:
    for parent in partition.layout.parents:
        yield topic.partitions[parent]
        yield from _ancestors(topic, topic.partitions[parent])


def _descendants(topic: Topic, partition: Partition) -> Iterator[Partition]:
    for child in partition.layout.children:
        yield topic.partitions[child]
        yield from _descendants(topic, topic.partitions[child])
