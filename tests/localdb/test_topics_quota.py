"""What a feed costs its table. Source: YDB's `schemeshard__operation_create_cdc_stream.cpp`."""

import time

import pytest

from materializer.localdb.options import Limits
from materializer.localdb.protos import topic_pb
from materializer.localdb.topics.quota import WriteQuota
from tests.localdb.client import refused
from tests.localdb.wire import FEED, call
from tests.world import until

MIB = 2**20
ONE_ROW = "UPSERT INTO t (k) VALUES (0)"


@pytest.fixture
def server_options():
    return {"partitions": None, "feed_quota": True, "barrier_interval": 0.01}


async def create(db, *, key="Uint64", table="KEY_BLOOM_FILTER = DISABLED", feed="VIRTUAL_TIMESTAMPS = TRUE"):
    await db.run(f"CREATE TABLE t (k {key}, s String, PRIMARY KEY (k)) WITH ({table})")
    await db.run(f"ALTER TABLE t ADD CHANGEFEED f WITH (MODE = 'UPDATES', FORMAT = 'JSON', {feed})")
    return db.server.state.broker.get(FEED)


async def describe(channel):
    return await call(channel, "DescribeTopic", topic_pb.DescribeTopicResult, path=FEED, include_stats=True)


async def write_rows(db, count):
    await db.run(f"UPSERT INTO t SELECT * FROM AS_TABLE(ListMap(ListFromRange(0ul, {count}ul), ($k) -> (<|k: $k|>)))")


def test_the_quota_allows_a_burst_and_then_a_steady_rate():
    quota = WriteQuota(Limits())
    assert [quota.take(MIB // 2, 100) for _ in range(5)] == [0, 0, 0, 0.5, 1]
    assert [quota.take(MIB, 1000) for _ in range(3)] == [0, 0, 1]


async def test_records_beyond_the_quota_arrive_late_and_look_fresh(db):
    [partition] = (await create(db)).partitions
    start = time.time()
    await db.run("UPSERT INTO t (k, s) VALUES (1, $s), (2, '')", s=b"x" * (MIB * 9 // 10))  # 1.2 MiB in base64
    await until(lambda: partition.end == 2)
    assert time.time() >= partition.write_time(1) > start + 0.19


@pytest.mark.parametrize(("server_options", "limited"), [({"feed_quota": True}, True), ({}, False)])
async def test_a_table_with_ten_thousand_undelivered_records_refuses_writers(server, db, limited):
    topic = await create(db)
    with server.faults.hold_feed():
        await write_rows(db, 9_999)
        await db.run(ONE_ROW)
        if limited:
            with refused("OVERLOADED", "/local/t"):
                await db.run(ONE_ROW)
        else:
            await db.run(ONE_ROW)
        assert await db.rows("SELECT COUNT(*) FROM t") == [(9_999,)]
    await until(lambda: topic.backlog() == (0, 0))
    await db.run(ONE_ROW)


async def test_a_table_with_too_many_undelivered_bytes_refuses_writers(server, db):
    await create(db)
    record = b"x" * (25 * MIB)
    with server.faults.hold_feed():
        for _ in range(5):
            await db.run(ONE_ROW)
            server.faults.append_raw(FEED, record)
        with refused("OVERLOADED"):
            await db.run(ONE_ROW)


async def test_a_topic_tells_its_quota_and_the_bytes_written(db, channel, monkeypatch):
    topic = await create(db, table="UNIFORM_PARTITIONS = 2")
    with monkeypatch.context() as patch:
        earlier = time.time() - 600
        patch.setattr(time, "time", lambda: earlier)
        topic.partitions[0].append(b"x" * 1000)
    topic.partitions[0].append(b"x" * 20)
    topic.partitions[1].append(b"x" * 3)
    await until(lambda: topic.backlog() == (0, 0))
    described = await describe(channel)
    assert described.partition_write_speed_bytes_per_second == described.partition_write_burst_bytes == MIB
    stats = [described.topic_stats, *(partition.partition_stats for partition in described.partitions)]
    windows = [(one.bytes_written.per_minute, one.bytes_written.per_hour, one.bytes_written.per_day) for one in stats]
    assert windows == [(23, 1023, 1023), (20, 1020, 1020), (3, 3, 3)]


@pytest.mark.parametrize(
    ("table", "shards"),
    [("AUTO_PARTITIONING_MIN_PARTITIONS_COUNT = 8", 1), ("UNIFORM_PARTITIONS = 4", 4), ("PARTITION_AT_KEYS = (5)", 2)],
)
async def test_a_feed_has_a_partition_for_each_shard(db, channel, table, shards):
    await create(db, table=table)
    described = await db.describe("t", include_table_stats=True, include_shard_key_bounds=True)
    assert described.table_stats.partitions == len(described.shard_key_bounds) + 1 == shards
    topic = await describe(channel)
    assert len(topic.partitions) == topic.partitioning_settings.min_active_partitions == shards


async def test_auto_partitioning_is_described_with_its_bounds(db, channel):
    await create(db, feed="TOPIC_AUTO_PARTITIONING = 'ENABLED', TOPIC_MIN_ACTIVE_PARTITIONS = 2")
    settings = (await describe(channel)).partitioning_settings
    assert settings.auto_partitioning_settings.strategy == topic_pb.AUTO_PARTITIONING_STRATEGY_SCALE_UP
    assert (settings.min_active_partitions, settings.max_active_partitions) == (2, 50)


@pytest.mark.parametrize("automatic", ["ENABLED", "DISABLED"])
async def test_a_count_of_partitions_needs_an_unsigned_first_key_column(db, automatic):
    with refused("BAD_REQUEST", "only Uint32 and Uint64"):
        await create(db, key="Int64", feed=f"TOPIC_AUTO_PARTITIONING = '{automatic}', TOPIC_MIN_ACTIVE_PARTITIONS = 2")


async def test_each_barrier_costs_a_write_from_each_shard_to_each_partition(server, db):
    feed = "RESOLVED_TIMESTAMPS = Interval('PT1S'), TOPIC_MIN_ACTIVE_PARTITIONS = 3"
    await create(db, table="UNIFORM_PARTITIONS = 4", feed=feed)
    first = await until(lambda: server.barrier_writes[FEED])
    first_step = db.records(FEED)[-1]["resolved"][0]
    later = await until(lambda: (writes := server.barrier_writes[FEED]) > first + 50 and writes)
    intervals = (db.records(FEED)[-1]["resolved"][0] - first_step) // 10
    assert later - first == intervals * 4 * 3
