"""Timestamps of single-shard writes, and when such writes become visible. Sources: `GetMvccTxVersion` and
`SendImmediateWriteResult` in YDB's `datashard.cpp`."""

import asyncio
import random

import pytest
import ydb

from tests.localdb.client import drain, refused

END_OF_STEP = 2**64 - 1
FEED = "MODE = 'UPDATES', FORMAT = 'JSON', VIRTUAL_TIMESTAMPS = TRUE"
WRITE = "UPSERT INTO t (k, n) VALUES (1, 1)"


@pytest.fixture
def server_options():
    return {"partitions": 1, "barrier_interval": 0.001}


@pytest.fixture(autouse=True)
async def tables(db):
    await db.run(f"""
        CREATE TABLE t (k Uint32, n Int32, PRIMARY KEY (k));
        CREATE TABLE other (k Uint32, PRIMARY KEY (k));
        ALTER TABLE t ADD CHANGEFEED f WITH ({FEED})""")


async def stamp_of(db, text, feed="t/f"):
    await db.run(text)
    return db.records(feed)[-1]["ts"]


async def add_barriers(db):
    await db.run(f"ALTER TABLE t ADD CHANGEFEED b WITH ({FEED}, RESOLVED_TIMESTAMPS = Interval('PT1S'))")
    return db.server.state.broker.get("t/b")


@pytest.mark.parametrize(
    ("layout", "text", "single_shard"),
    [
        (")", "UPSERT INTO s (k) VALUES (1), (20)", True),
        (")", "INSERT INTO s (k) VALUES (1)", True),
        (")", "UPSERT INTO s (k) VALUES (1); UPSERT INTO other (k) VALUES (1)", False),
        (")", "SELECT * FROM other; UPSERT INTO s (k) VALUES (1)", False),
        (", INDEX i GLOBAL ON (n))", "UPSERT INTO s (k) VALUES (1)", False),
        (") WITH (PARTITION_AT_KEYS = (10))", "UPSERT INTO s (k) VALUES (1), (2)", True),
        (") WITH (PARTITION_AT_KEYS = (10))", "UPSERT INTO s (k) VALUES (20), (1)", False),
    ],
)
async def test_only_a_write_on_one_shard_is_at_the_end_of_its_step(db, layout, text, single_shard):
    await db.run(
        f"CREATE TABLE s (k Uint32, n Int32, PRIMARY KEY (k){layout}; ALTER TABLE s ADD CHANGEFEED f WITH ({FEED})"
    )
    assert ((await stamp_of(db, text, "s/f"))[1] == END_OF_STEP) == single_shard


async def test_a_lagging_shard_stamps_blind_writes_in_the_past_until_a_snapshot_is_taken(server, db):
    start = server.state.clock.now()
    with server.faults.lag_clock("t", 3600) as fault:
        assert (await stamp_of(db, WRITE))[0] < start - 3_000_000
        await db.run("SELECT * FROM t")
        assert (await stamp_of(db, WRITE))[0] < start
        async with db.transaction() as transaction:
            await drain(transaction, "SELECT * FROM t WHERE k = 5")
        assert (await stamp_of(db, WRITE))[0] >= start
    assert fault.hits == 3


async def test_under_a_lag_timestamps_never_go_back_nor_fall_behind_a_barrier(server, db):
    topic = await add_barriers(db)
    rng = random.Random(1)
    writes = [WRITE, WRITE, "UPDATE t SET n = 2", f"{WRITE}; UPSERT INTO other (k) VALUES (1)"]
    for _ in range(30):
        with server.faults.lag_clock(None, rng.choice([0, 0.005, 60])):
            for _ in range(2):
                await db.run(rng.choice(writes))
                topic.catch_up()
    latest_change = latest_barrier = [0, 0]
    for record in db.records("t/b"):
        if "resolved" in record:
            latest_barrier = record["resolved"]
        else:
            assert record["ts"] >= max(latest_change, latest_barrier)
            latest_change = record["ts"]
    assert latest_barrier > [0, 0]


async def test_a_delayed_write_is_in_the_feed_before_it_is_visible_or_answered(server, db):
    topic = await add_barriers(db)
    await db.run("UPSERT INTO t (k, n) VALUES (1, 0)")
    with server.faults.delay_visibility("t") as fault:
        write = asyncio.create_task(db.run(WRITE))
        await fault.wait()
        behind = asyncio.create_task(db.run("UPSERT INTO t (k) VALUES (2); UPSERT INTO other (k) VALUES (2)"))
        record = db.records("t/f")[-1]
        assert (record["update"], record["ts"][1]) == ({"n": 1}, END_OF_STEP)
        while server.state.clock.now() < record["ts"][0] + 5:
            assert await db.rows("SELECT k, n FROM t") == [(1, 0)]
        with refused("ABORTED", "locks invalidated"):
            await db.run("UPDATE t SET n = n + 10")
        topic.catch_up()
        assert all(one.get("resolved", [0, 0]) < record["ts"] for one in db.records("t/b"))
        assert not write.done() and not behind.done()
    await asyncio.gather(write, behind)
    assert await db.rows("SELECT k, n FROM t") == [(1, 1), (2, None)]
    topic.catch_up()
    assert any(one.get("resolved", [0, 0]) > record["ts"] for one in db.records("t/b"))


@pytest.mark.parametrize(("key", "conflicts"), [(1, True), (2, False)])
async def test_a_query_is_aborted_if_what_it_read_changes_before_its_commit(server, db, key, conflicts):
    await db.run(WRITE)
    fault = server.faults.delay_commits("INTO other", 0.3)
    copying = asyncio.create_task(db.run("UPSERT INTO other SELECT k FROM t WHERE k = 1"))
    await fault.wait()
    await db.run(f"DELETE FROM t ON (k) VALUES ({key}u)")
    [outcome] = await asyncio.gather(copying, return_exceptions=True)
    assert isinstance(outcome, ydb.Aborted) == conflicts
    assert await db.rows("SELECT k FROM other") == ([] if conflicts else [(1,)])


async def test_contending_writers_conflict_and_the_sdks_retries_get_all_through(server, db):
    await db.run(WRITE)
    await asyncio.gather(*(db.pool.execute_with_retries("UPDATE t SET n = n + 1") for _ in range(60)))
    assert await db.rows("SELECT n FROM t") == [(61,)]
    assert any(query.status.name == "ABORTED" for query in server.queries)
