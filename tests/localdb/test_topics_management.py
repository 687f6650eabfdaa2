"""The Topic service's unary calls. Sources, in ydb-platform/ydb: `schema_actors.cpp`, `commit_offset_actor.cpp`
and `persqueue_utils.cpp` in `ydb/services/persqueue_v1/actors`, and the server's handling of AlterTopicRequest."""

import pytest

from materializer.localdb import Status
from materializer.localdb.protos import scheme_pb, topic_pb
from tests.localdb.wire import FEED, Reader, call, describe_consumer, make_feed, publish


@pytest.fixture(autouse=True)
async def topic(server):
    return make_feed(server, partitions=1, records=10)


async def describe_topic(channel, **members):
    return await call(channel, "DescribeTopic", topic_pb.DescribeTopicResult, path=f"/local/{FEED}", **members)


async def test_a_topic_has_statistics_only_on_request(channel):
    plain = await describe_topic(channel)
    assert (plain.self.name, plain.self.type, plain.retention_period.seconds) == ("f", scheme_pb.Entry.TOPIC, 86400)
    assert not plain.partitions[0].HasField("partition_stats")
    assert (await describe_topic(channel, include_stats=True)).partitions[0].partition_stats.partition_offsets.end == 10


async def test_created_at_is_the_feeds_even_in_the_description_of_a_consumer(server, channel, topic):
    created = (await describe_topic(channel)).self.created_at
    topic.add_consumer("later")
    entry = (await describe_consumer(channel, "later")).self
    assert (entry.name, entry.created_at) == ("f/later", created)
    server.state.broker.drop(FEED)
    server.state.broker.create(FEED)
    assert (await describe_topic(channel)).self.created_at.tx_id > created.tx_id


async def test_a_consumers_description_names_its_reader(channel):
    reader = await Reader.open(channel, reader_name="me")
    await reader.accept()
    await reader.records(10)
    stats = (await describe_consumer(channel)).partitions[0].partition_consumer_stats
    assert (stats.read_session_id, stats.reader_name) == (reader.id, "me")
    assert (stats.last_read_offset, stats.committed_offset) == (10, 0)


@pytest.mark.parametrize(
    ("method", "members", "status"),
    [
        ("DescribeTopic", {"path": "t/missing"}, Status.SCHEME_ERROR),
        ("DescribeTopic", {"path": "t"}, Status.SCHEME_ERROR),
        ("DescribeConsumer", {"consumer": "missing"}, Status.SCHEME_ERROR),
        ("AlterTopic", {"add_consumers": [{"name": "new"}, {"name": "c"}]}, Status.ALREADY_EXISTS),
        ("AlterTopic", {"drop_consumers": ["c", "missing"]}, Status.NOT_FOUND),
        ("AlterTopic", {"alter_consumers": [{"name": "missing"}]}, Status.NOT_FOUND),
        ("AlterTopic", {"set_retention_storage_mb": 1}, Status.BAD_REQUEST),
        ("AlterTopic", {"set_retention_period": {"seconds": 31 * 86400}}, Status.BAD_REQUEST),
        ("AlterTopic", {"alter_partitioning_settings": {"set_min_active_partitions": 5}}, Status.UNSUPPORTED),
        ("CommitOffset", {"consumer": "missing"}, Status.BAD_REQUEST),
        ("CommitOffset", {"consumer": "c", "partition_id": 1}, Status.SCHEME_ERROR),
        ("CommitOffset", {"consumer": "c", "offset": 11}, Status.BAD_REQUEST),
        ("CommitOffset", {"consumer": "c", "offset": 1, "read_session_id": "gone"}, Status.SESSION_EXPIRED),
        ("CreateTopic", {}, Status.UNSUPPORTED),
    ],
)
async def test_a_refused_call_changes_nothing(channel, method, members, status):
    before = await describe_topic(channel)
    assert await call(channel, method, **{"path": FEED, **members}) == status
    assert await describe_topic(channel) == before


async def test_altering_a_consumer_keeps_its_position(channel):
    await call(channel, "CommitOffset", path=FEED, consumer="c", offset=4)
    change = {"alter_consumers": [{"name": "c", "set_important": True}], "set_retention_period": {"seconds": 60}}
    assert await call(channel, "AlterTopic", path=FEED, **change) == Status.SUCCESS
    described = await describe_consumer(channel)
    assert described.consumer.important and described.partitions[0].partition_consumer_stats.committed_offset == 4
    assert (await describe_topic(channel)).retention_period.seconds == 60


async def test_a_position_cannot_be_set_before_the_oldest_record(server, channel):
    server.faults.expire_feed()
    assert await call(channel, "CommitOffset", path=FEED, consumer="c", offset=9) == Status.BAD_REQUEST


async def set_position(channel, offset, **members):
    return await call(channel, "CommitOffset", path=FEED, consumer="c", offset=offset, **members)


async def test_a_position_set_in_the_name_of_the_reader_does_not_evict_it(channel):
    reader = await Reader.open(channel, credit=0)
    await reader.accept()
    assert await set_position(channel, 8, read_session_id=reader.id) == Status.SUCCESS
    await reader.send(read_request={"bytes_size": 1000})
    assert await reader.offsets(10) == list(range(10))


@pytest.mark.parametrize("next_step", ["read", "commit"])
async def test_an_evicted_reader_without_credit_keeps_its_partition_until_it_reads_or_commits(channel, next_step):
    frozen = await Reader.open(channel, credit=0)
    await frozen.accept()
    heir = await Reader.open(channel)
    assert await set_position(channel, 3) == Status.SUCCESS
    await frozen.status(1)
    stats = (await describe_consumer(channel)).partitions[0].partition_consumer_stats
    assert (stats.read_session_id, stats.committed_offset) == (frozen.id, 3)
    assert await set_position(channel, 5, read_session_id=frozen.id) == Status.SESSION_EXPIRED

    if next_step == "read":
        await frozen.send(read_request={"bytes_size": 1000})
    else:
        await frozen.commit(1, (0, 7))
    assert await frozen.failure() == Status.SESSION_EXPIRED
    assert (await heir.offer()).committed_offset == 3


async def test_an_evicted_reader_with_credit_ends_at_the_next_record(channel, topic):
    reader = await Reader.open(channel)
    await reader.accept()
    await reader.records(10)
    await set_position(channel, 3)
    await reader.status(1)
    publish(topic, [10])
    assert await reader.failure() == Status.SESSION_EXPIRED


async def test_a_stalled_stream_uses_up_its_credit_and_then_cannot_be_evicted(server, channel, topic):
    async def stats():
        return (await describe_consumer(channel)).partitions[0].partition_consumer_stats

    frozen = await Reader.open(channel, credit=2000)
    await frozen.accept()
    await frozen.records(10)
    with server.faults.silence_topic_streams():
        for _ in range(2):
            topic.publish(b"key", b"x" * 2000)
        while (await stats()).last_read_offset == 10:
            pass
        await set_position(channel, 3)
        assert (await stats()).read_session_id == frozen.id


async def test_a_reader_without_a_consumer_is_not_evicted(channel, topic):
    reader = await Reader.open(channel, consumer="", partitions=[0])
    await reader.accept(read_offset=9)
    assert await reader.offsets() == [9]
    await set_position(channel, 10)
    publish(topic, [10])
    assert await reader.offsets() == [10]
