"""Lateness, barriers and retention. Source: the page on change data capture in YDB's documentation."""

import json
import random
import time

import pytest

from tests.localdb.wire import FEED, Reader, describe_consumer, make_feed, publish


def delivered(topic):
    return sum(partition.end for partition in topic.partitions)


@pytest.mark.parametrize("server_options", [{"cdc_delay": 0.05}])
async def test_records_are_late_and_one_key_keeps_its_partition_and_order(server, channel):
    topic = make_feed(server)
    reader = await Reader.open(channel)
    await reader.accept(3)
    began = time.monotonic()
    for version in range(5):
        for key in range(30):
            topic.publish(b"%d" % key, b"[%d, %d]" % (key, version))
    records = await reader.records()
    assert time.monotonic() - began >= 0.05
    records += await reader.records(150 - len(records))
    history = {}
    for session, _, data in records:
        key, version = json.loads(data)
        history.setdefault((key, session), []).append(version)
    assert list(history.values()) == [[0, 1, 2, 3, 4]] * 30
    assert len({session for _, session in history}) == 3


@pytest.mark.parametrize("server_options", [{"cdc_delay": 0.01, "barrier_interval": 0.005}])
async def test_no_change_follows_a_barrier_with_a_greater_timestamp(server, channel):
    topic = make_feed(server, barrier_interval=1)
    rng = random.Random(2)
    reader = await Reader.open(channel)
    watermarks = dict.fromkeys((await reader.accept(3)).values(), (0, 0))
    written = 0
    seen = 0
    last = (0, 0)
    while written < 60 or seen < written or min(watermarks.values()) <= last:
        if written < 60:
            last = server.state.clock.tick()
            topic.publish(rng.randbytes(4), json.dumps({"ts": last}).encode())
            written += 1
        for session, _, data in await reader.records():
            record = json.loads(data)
            stamp = tuple(record.get("resolved") or record["ts"])
            assert stamp > watermarks[session]
            if "resolved" in record:
                assert stamp[0] % 5 == stamp[1] == 0
                watermarks[session] = stamp
            else:
                seen += 1


@pytest.mark.parametrize("server_options", [{"barrier_interval": 0.002}])
async def test_barriers_cost_nothing_where_nobody_reads_or_none_were_asked_for(server, channel):
    plain = make_feed(server, "plain/f")
    unread = make_feed(server, "unread/f", barrier_interval=1)
    make_feed(server, barrier_interval=1)
    reader = await Reader.open(channel, topics=[{"path": "plain/f"}, {"path": FEED}])
    await reader.accept(6)
    await reader.records(30)
    assert delivered(plain) == delivered(unread) == 0


@pytest.mark.parametrize("server_options", [{"barrier_interval": 0.002}])
async def test_a_held_partition_delivers_neither_records_nor_barriers(server, channel):
    topic = make_feed(server, partitions=2, barrier_interval=1)
    with server.faults.hold_feed(FEED, partition=0) as hold:
        publish(topic, range(20))
        reader = await Reader.open(channel)
        sessions = await reader.accept(2)
        assert {session for session, _, _ in await reader.records(25)} == {sessions[1]}
    assert 0 < hold.hits < 20
    while sessions[0] not in {session for session, _, _ in await reader.records()}:
        pass


async def test_records_expire_unread(server, channel):
    topic = make_feed(server, partitions=1, records=5, retention=0.01)
    while (info := (await describe_consumer(channel)).partitions[0]).partition_stats.partition_offsets.start < 5:
        pass
    assert (info.partition_consumer_stats.committed_offset, info.partition_stats.store_size_bytes) == (0, 0)
    assert delivered(topic) == 5


async def test_an_important_consumer_keeps_what_it_has_not_committed(server):
    topic = make_feed(server, partitions=1, records=5)
    topic.add_consumer("keeper", important=True)
    topic.commit("keeper", topic.partitions[0], 2)
    assert server.faults.expire_feed().hits == 2
    assert server.faults.expire_feed(even_important=True).hits == 3


async def test_a_large_backlog_arrives_whole_in_bounded_responses(server, channel):
    make_feed(server, records=60_000)
    reader = await Reader.open(channel)
    await reader.accept(3)
    records = await reader.records()
    assert len(records) <= 3000
    records += await reader.records(60_000 - len(records))
    assert sorted(int(data) for _, _, data in records) == list(range(60_000))
