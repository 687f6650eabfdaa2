"""StreamRead on one partition. Sources, in ydb-platform/ydb: `ydb_topic.proto`, and `read_session_actor.cpp`,
`partition_actor.cpp` and `read_init_auth_actor.cpp` in `ydb/services/persqueue_v1/actors`."""

import time

import pytest

from materializer.localdb import Status
from tests.localdb.wire import FEED, Reader, describe_consumer, make_feed, publish
from tests.world import until


@pytest.fixture
async def topic(server):
    return make_feed(server, partitions=1, records=10)


@pytest.fixture
async def reader(channel, topic):
    """Has read the ten records, in partition session 1."""
    reader = await Reader.open(channel)
    assert await reader.accept() == {0: 1}
    assert await reader.offsets(10) == list(range(10))
    return reader


async def test_no_data_flows_before_the_client_accepts_the_partition(channel, topic):
    reader = await Reader.open(channel)
    offer = await reader.offer()
    assert (offer.partition_session.path, offer.committed_offset, offer.partition_offsets.end) == (FEED, 0, 10)
    await reader.status(1)
    await reader.answer(1)
    assert await reader.records(10) == [(1, number, b"%d" % number) for number in range(10)]


async def test_data_needs_credit_and_one_record_may_overdraw_it(channel, topic):
    reader = await Reader.open(channel, credit=0)
    await reader.accept()
    await reader.status(1)
    await reader.send(read_request={"bytes_size": 1})
    response = await reader.expect("read_response")
    assert [len(batch.message_data) for batch in response.partition_data[0].batches] == [1]
    await reader.send(read_request={"bytes_size": response.bytes_size - 1})  # only pays the debt
    await reader.status(1)
    await reader.send(read_request={"bytes_size": 10_000})
    assert await reader.offsets(9) == list(range(1, 10))


async def test_a_hole_silently_blocks_later_commits(channel, reader):
    await reader.commit(1, (7, 10), (3, 5))
    assert (await reader.status(1)).committed_offset == 0
    await reader.commit(1, (0, 3))
    assert await reader.acknowledged() == 5
    await reader.commit(1, (5, 7))
    assert await reader.acknowledged() == 10
    assert (await describe_consumer(channel)).partitions[0].partition_consumer_stats.committed_offset == 10


@pytest.mark.parametrize("ranges", [[(3, 3)], [(5, 3)], [(4, 8), (7, 9)], [(5, 6), (3, 9)], [(1, 3)]])
async def test_an_empty_inverted_or_overlapping_range_closes_the_stream(reader, ranges):
    await reader.commit(1, (0, 2))
    await reader.commit(1, *ranges)
    assert await reader.failure() == Status.BAD_REQUEST


async def test_a_commit_for_an_unknown_partition_session_is_ignored(reader):
    await reader.commit(99, (0, 10))
    assert (await reader.status(1)).committed_offset == 0


async def test_the_next_reader_starts_at_the_committed_offset_and_other_consumers_do_not(channel, topic, reader):
    await reader.commit(1, (0, 4), (6, 8))
    await reader.acknowledged()
    reader.call.cancel()
    topic.add_consumer("other")
    for consumer, first in ("c", 4), ("other", 0):
        successor = await Reader.open(channel, consumer=consumer)
        await successor.accept()
        assert (await successor.offsets())[0] == first


async def test_the_answer_to_an_offer_can_move_both_offsets(channel, topic):
    reader = await Reader.open(channel)
    await reader.accept(read_offset=7, commit_offset=5)
    assert await reader.offsets(3) == [7, 8, 9]
    assert (await reader.status(1)).committed_offset == 5


@pytest.mark.parametrize("answer", [{"read_offset": 2}, {"read_offset": 11, "commit_offset": 11}, {"commit_offset": 5}])
async def test_an_answer_with_impossible_offsets_closes_the_stream(channel, topic, answer):
    topic.commit("c", topic.partitions[0], 3)
    reader = await Reader.open(channel)
    await reader.accept(**answer)
    assert await reader.failure() == Status.BAD_REQUEST


@pytest.mark.parametrize(
    "message",
    [
        {},
        {"init_request": {}},
        {"commit_offset_request": {}},
        {"start_partition_session_response": {"partition_session_id": 1}},
        {"stop_partition_session_response": {"partition_session_id": 1}},
    ],
)
async def test_a_message_out_of_place_closes_the_stream(reader, message):
    await reader.send(**message)
    assert await reader.failure() == Status.BAD_REQUEST


@pytest.mark.parametrize(
    ("init", "status"),
    [
        ({"path": "t/missing"}, Status.SCHEME_ERROR),
        ({"path": "t"}, Status.SCHEME_ERROR),
        ({"consumer": "missing"}, Status.BAD_REQUEST),
        ({"consumer": ""}, Status.BAD_REQUEST),
        ({"consumer": "", "partitions": [1]}, Status.BAD_REQUEST),
        ({"topics": []}, Status.BAD_REQUEST),
        ({"direct_read": True}, Status.UNSUPPORTED),
    ],
)
async def test_a_bad_init_request_is_refused(channel, topic, init, status):
    assert await (await Reader.connect(channel, **init)).failure() == status


async def test_a_missing_topic_among_others_is_passed_over(channel, topic):
    reader = await Reader.open(channel, topics=[{"path": "t/missing"}, {"path": FEED}])
    assert (await reader.offer()).partition_session.path == FEED


async def test_readers_without_a_consumer_share_nothing_and_cannot_commit(channel, topic):
    readers = [await Reader.open(channel, consumer="", partitions=[0]) for _ in range(2)]
    for reader in readers:
        await reader.accept(read_offset=8)
        assert await reader.offsets(2) == [8, 9]
    await readers[0].commit(1, (0, 10))
    assert await readers[0].failure() == Status.BAD_REQUEST


async def test_read_from_skips_older_records(channel, topic):
    reader = await Reader.open(channel, topics=[{"path": FEED, "read_from": {"seconds": int(time.time()) + 60}}])
    await reader.accept()
    await reader.status(1)
    assert (await reader.status(1)).partition_offsets.end == 10


async def test_only_a_new_token_gets_an_answer(reader):
    for token in "", "new", "new":
        await reader.send(update_token_request={"token": token})
    await reader.expect("update_token_response")
    await reader.status(1)


async def test_lost_records_show_on_a_stream_only_as_a_jump(server, channel, topic):
    """YDB fills `partition_offsets.start` with the committed offset there; DescribeConsumer has the real start."""
    assert server.faults.expire_feed(FEED).hits == 10
    publish(topic, [10])
    reader = await Reader.open(channel)
    offer = await reader.offer()
    assert (offer.committed_offset, offer.partition_offsets.start) == (0, 0)
    assert (await describe_consumer(channel)).partitions[0].partition_stats.partition_offsets.start == 10
    await reader.answer(1)
    assert await reader.offsets() == [10]
    await reader.commit(1, (10, 11))
    assert (await reader.status(1)).committed_offset == 0
    await reader.commit(1, (0, 10))
    assert await reader.acknowledged() == 11


async def test_dropping_the_consumer_closes_its_streams(topic, reader):
    topic.drop_consumer("c")
    assert await reader.failure() == Status.BAD_REQUEST


async def test_dropping_the_feed_closes_its_streams(server, reader):
    server.state.broker.drop(FEED)
    assert await reader.failure() == Status.BAD_REQUEST


async def test_fault_drops_streams(server, reader):
    assert server.faults.drop_topic_streams(status="OVERLOADED").hits == 1
    assert await reader.failure() == Status.OVERLOADED


async def test_fault_silences_streams_both_ways(server, topic, reader):
    with server.faults.silence_topic_streams():
        publish(topic, [10])
        await reader.commit(1, (0, 10))
        await until(lambda: topic.readers[0].cursors[1].position == 11)
        assert topic.committed("c", topic.partitions[0]) == 0
        assert len(topic.readers[0]._outbox) == 1, "The record is read, but not sent"
    replies = {(await reader.receive()).WhichOneof("server_message") for _ in range(2)}
    assert replies == {"commit_offset_response", "read_response"}


async def test_fault_appends_any_bytes(server, reader):
    server.faults.append_raw(FEED, b"\xff{")
    assert await reader.records() == [(1, 10, b"\xff{")]
