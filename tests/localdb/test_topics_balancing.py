"""Several readers of one consumer, and partition splits. Sources: `StopPartitionSessionRequest` and
`EndPartitionSession` in `ydb_topic.proto`, and the page on topics in YDB's documentation."""

import random
from collections import Counter

import pytest

from materializer.localdb import Status
from materializer.localdb.topics.balance import Claim, balance
from tests.localdb.wire import FEED, Reader, call, describe_consumer, make_feed, publish


async def test_a_partition_moves_only_after_a_graceful_stop_is_answered(server, channel):
    topic = make_feed(server, partitions=2, records=20)
    first = await Reader.open(channel)
    sessions = await first.accept(2)
    await first.records(20)
    second = await Reader.open(channel)
    stop = await first.expect("stop_partition_session_request")
    assert stop.graceful
    await first.commit(stop.partition_session_id, (0, 2))
    assert await first.acknowledged() == 2
    assert not topic.readers[1].cursors

    await first.send(stop_partition_session_response={"partition_session_id": stop.partition_session_id})
    offer = await second.offer()
    assert (sessions[offer.partition_session.partition_id], offer.committed_offset) == (stop.partition_session_id, 2)

    first.call.cancel()
    assert (await second.offer()).partition_session.partition_id != offer.partition_session.partition_id


async def test_a_surplus_reader_idles_until_the_owner_leaves(server, channel):
    make_feed(server, partitions=1)
    owner = await Reader.open(channel)
    await owner.accept()
    surplus = await Reader.open(channel)
    await owner.status(1)
    await owner.call.done_writing()
    assert await surplus.accept() == {0: 1}


async def test_after_a_forced_stop_commits_do_not_count_and_the_id_is_new(server, channel):
    make_feed(server, partitions=1, records=5)
    reader = await Reader.open(channel)
    await reader.accept()
    await reader.records(5)
    assert server.faults.revoke_partitions().hits == 1
    assert not (await reader.expect("stop_partition_session_request")).graceful
    await reader.commit(1, (0, 5))
    assert await reader.accept() == {0: 2}
    assert await reader.offsets(5) == list(range(5))
    assert (await reader.status(2)).committed_offset == 0


def test_partitions_are_spread_evenly_and_then_stay():
    rng = random.Random(1)
    for _ in range(300):
        readers = rng.randint(1, 5)
        partitions = {number: [] for number in range(rng.randint(1, 12))}
        before = {partition: rng.randint(0, readers) for partition in partitions}

        def claims(owners, readers=readers):
            return [Claim((), [p for p in owners if owners[p] == index], ()) for index in range(readers)]

        after = balance(claims(before), partitions)
        load = [Counter(after.values())[index] for index in range(readers)]
        assert after.keys() == partitions.keys() and max(load) - min(load) <= 1
        assert balance(claims(after), partitions) == after


def test_a_reader_that_names_a_partition_gets_it_and_no_other():
    assert balance([Claim((), [0, 1, 2], ()), Claim([2], (), ())], {0: [], 1: [], 2: []}) == {0: 0, 1: 0, 2: 1}


@pytest.fixture
async def split(server):
    """Five records in a closed partition, and twenty in its children."""
    topic = make_feed(server, partitions=1, records=5)
    server.faults.split_partition(FEED)
    publish(topic, range(20))
    for partition in topic.partitions:
        partition.deliver_all()
    return topic


async def test_children_follow_the_end_of_their_parent_and_their_commits_wait_for_it(channel, split):
    reader = await Reader.open(channel, auto_partitioning_support=True)
    assert await reader.accept() == {0: 1}
    await reader.records(5)
    assert (await reader.expect("end_partition_session")).child_partition_ids == [1, 2]
    assert await reader.accept(2) == {1: 2, 2: 3}
    assert {session for session, _, _ in await reader.records(20)} == {2, 3}

    await reader.commit(2, (0, 1))
    assert (await reader.status(2)).committed_offset == 0
    await reader.commit(1, (0, 5))
    assert [await reader.acknowledged(), await reader.acknowledged()] == [5, 1]


async def test_a_reader_that_knows_no_splits_gets_the_children_once_it_has_committed_the_parent(channel, split):
    reader = await Reader.open(channel)
    await reader.accept()
    await reader.records(5)
    await reader.status(1)
    await reader.commit(1, (0, 5))
    await reader.acknowledged()
    assert (await reader.accept(2)).keys() == {1, 2}


async def test_a_position_set_in_a_child_finishes_the_parent_and_the_reverse_rewinds(channel, split):
    """`commit_offset_actor.cpp`"""
    for partition, offset, expected in (1, 1, [5, 1, 0]), (0, 99, [5, 0, 0]), (0, 2, [2, 0, 0]):
        status = await call(channel, "CommitOffset", path=FEED, consumer="c", partition_id=partition, offset=offset)
        assert status == Status.SUCCESS
        described = (await describe_consumer(channel)).partitions
        assert [info.partition_consumer_stats.committed_offset for info in described] == expected
    assert [(info.active, info.parent_partition_ids) for info in described] == [(False, []), (True, [0]), (True, [0])]


async def test_a_reader_without_a_consumer_is_told_of_the_children_but_not_given_them(channel, split):
    reader = await Reader.open(channel, consumer="", partitions=[0], auto_partitioning_support=True)
    await reader.accept()
    await reader.records(5)
    assert (await reader.expect("end_partition_session")).child_partition_ids == [1, 2]
    await reader.status(1)


async def test_the_end_of_a_closed_partition_is_final_and_held_records_go_to_its_children(server):
    topic = make_feed(server, partitions=1, records=5)
    with server.faults.hold_feed():
        publish(topic, range(20))
        server.faults.split_partition(FEED)
        parent, *children = topic.partitions
        assert (parent.end, parent.written_end) == (5, 5)
        assert [child.end for child in children] == [0, 0]
    moved = [int(child.record(offset)) for child in children for offset in range(child.written_end)]
    assert sorted(moved) == list(range(20))
