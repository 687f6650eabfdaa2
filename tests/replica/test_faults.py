"""Replicas through races, outages, lost records and swapped tables."""

import asyncio
import random

import attrs
import pytest

from materializer import WaitTimeoutError
from materializer.database import Database
from materializer.replica import tables
from tests.replica.support import BARRIERS, FEED, PAGES, READS, becomes_its_table, create, put, table_rows
from tests.shop import JOINED, ORDERS, set_status, stock
from tests.world import open_world, script, until


def counter(world, text):
    return world.faults.delay_queries(text, 0, times=None)


def stored_records(world):
    return sum(partition.end for partition in world.server.state.broker.get("t/f").partitions)


async def test_writes_between_the_pages_of_a_load_are_not_missed(world, monkeypatch):
    world.tune(replicas={"page_rows": 2})
    await create(world, rows=5)
    page_rows, pages = tables.page_rows, []

    async def then_write(*arguments):
        pages.append(await page_rows(*arguments))
        await world.sql(
            f"UPSERT INTO t (id, n) VALUES (-{len(pages)}, 0), (0, {len(pages)})", "DELETE FROM t WHERE id = 1"
        )
        return pages[-1]

    monkeypatch.setattr(tables, "page_rows", then_write)
    async with world.engine().replica("t") as rows:
        await becomes_its_table(world, rows)
    assert len(pages) == 3


async def test_a_late_image_does_not_move_a_row_back(world):
    await create(world)
    held = world.faults.hold_feed("t/f")
    for n in (1, 2, 3):
        await put(world, 0, n)
    async with world.engine().replica("t") as rows:
        changes, reads = rows.changes(), counter(world, READS)
        held.lift()
        await reads.wait()
        await put(world, 0, 4)
        change = await anext(changes)
        assert (change.old["n"], change.new["n"]) == (3, 4)


async def test_in_an_outage_it_serves_its_last_state_and_then_resumes_without_a_load(world):
    await create(world, rows=2)
    async with world.engine().replica("t") as rows:
        loads = counter(world, PAGES)
        with world.faults.fail_queries(READS, "UNAVAILABLE", times=None) as failing:
            await put(world, 1, 10)
            await failing.wait()
            await world.server.stop()
        await until(lambda: not rows.solid and rows.error)
        lag = rows.lag
        with pytest.raises(WaitTimeoutError, match="replica of t did not catch up"):
            await rows.sync_rows([0], timeout=0.05)
        assert rows[1]["n"] == 1 and rows.lag > lag
        await world.server.start()
        await put(world, 2, 20)
        await becomes_its_table(world, rows)
        assert loads.hits == 0


async def lose_records(world):
    with world.faults.silence_topic_streams():
        await world.sql("DELETE FROM t WHERE id = 0")
        await put(world, 1, 10)
        await until(lambda: stored_records(world) == 2)
        world.faults.expire_feed()
        world.faults.drop_topic_streams()


async def recreate_the_feed(world):
    await world.sql("ALTER TABLE t DROP CHANGEFEED f", "DELETE FROM t WHERE id = 0")
    await world.sql(f"ALTER TABLE t ADD CHANGEFEED f WITH ({FEED})")


async def damage_a_record(world):
    world.faults.hold_feed("t/f", partition=1)  # Only a load can bring these changes.
    await world.sql("UPDATE t SET n = n + 1")
    world.faults.append_raw("t/f", b"{", partition=0)


async def recreate_the_table(world):
    await world.sql("DROP TABLE t", "CREATE TABLE t (n Utf8, id Int64, PRIMARY KEY (n, id))")
    await world.sql("UPSERT INTO t (n, id) VALUES ('a'u, 1)", f"ALTER TABLE t ADD CHANGEFEED g WITH ({FEED})")


async def add_a_column(world):
    await world.sql("ALTER TABLE t ADD COLUMN extra Utf8")


async def split_partitions(world):
    for partition in range(4):
        await world.sql("UPDATE t SET n = n + 1")
        world.faults.split_partition("t/f", partition)
    await world.sql("UPDATE t SET n = n + 1")


@pytest.mark.parametrize(
    "fault", [lose_records, recreate_the_feed, damage_a_record, recreate_the_table, add_a_column, split_partitions]
)
async def test_it_resynchronises(world, fault):
    await create(world, rows=12)
    async with world.engine().replica("t") as rows:
        await fault(world)
        await becomes_its_table(world, rows)
        world.faults.lift_all()
        await world.sql("DELETE FROM t WHERE id > 0")
        await becomes_its_table(world, rows)


@pytest.mark.parametrize("told", ["without them", "without their last records"])
async def test_closed_partitions_that_a_description_hides_lose_no_row(world, monkeypatch, told):
    await create(world, rows=12)
    describe_topic, first = Database.describe_topic, {}

    async def describe(*arguments):
        topic = await describe_topic(*arguments)
        closed = {p.id for p in topic.partitions if not p.active}
        if told == "without them":
            return attrs.evolve(topic, partitions=tuple(p for p in topic.partitions if p.id not in closed))
        if first.setdefault("after the split", topic) is not topic:
            return topic
        return attrs.evolve(topic, partitions=tuple(attrs.evolve(p, end=0) for p in topic.partitions))

    async with world.engine().replica("t") as rows:
        with world.faults.fail_calls("DescribeTopic", "UNAVAILABLE", times=None):
            await until(lambda: rows.error)
            await world.sql("UPDATE t SET n = n + 1")
            await until(lambda: stored_records(world) == 12)
            for partition in range(4):
                world.faults.split_partition("t/f", partition)
            monkeypatch.setattr(Database, "describe_topic", describe)
        await becomes_its_table(world, rows)


async def test_a_table_that_is_replaced_by_one_with_the_same_rows_brings_no_change(world):
    await create(world, rows=2)
    async with world.engine().replica("t") as rows:
        changes = rows.changes()
        await world.sql("DROP TABLE t")
        await create(world, "n Uint64, id Int64 NOT NULL, PRIMARY KEY (id)", feed=None)
        await world.sql("UPSERT INTO t (id, n) VALUES (0, 0), (1, 7)", f"ALTER TABLE t ADD CHANGEFEED f WITH ({FEED})")
        await becomes_its_table(world, rows)
    assert [change.key async for change in changes] == [(1,)]


@pytest.mark.parametrize("fault", ["hold_feed", "silence_topic_streams"])
async def test_a_stalled_feed_or_a_silent_stream_is_not_solid(world, fault):
    world.tune(replicas={"solid_lag_seconds": 0.5})
    await create(world, feed=BARRIERS, rows=1)
    async with world.engine().replica("t") as rows:
        with getattr(world.faults, fault)("t/f"):
            await put(world, 0, 1)
            await until(lambda: rows.lag > 0.5)
            assert not rows.solid
        await becomes_its_table(world, rows)


async def test_a_prefix_never_moves_to_another_column(world):
    await create(world, "tenant Int64, id Int64, PRIMARY KEY (tenant, id)")
    await world.sql("UPSERT INTO t (tenant, id) VALUES (1, 2)")
    async with world.engine().replica("t", prefix=(1,)) as rows:
        await world.sql("DROP TABLE t")
        await create(world, "tenant Int64, id Int64, PRIMARY KEY (id, tenant)")
        await world.sql("UPSERT INTO t (tenant, id) VALUES (2, 1)")
        await until(lambda: "no longer starts with (tenant)" in (rows.error or ""))
        assert not rows.solid and list(rows.values()) == [{"tenant": 1, "id": 2}]


@pytest.mark.parametrize("seed", range(2))
async def test_rows_only_move_forward_under_random_faults(world, seed):
    await create(world, feed=BARRIERS, rows=6)
    await world.sql("UPDATE t SET n = 0")
    chance, faults, newest = random.Random(seed), world.faults, {}
    async with world.engine().replica("t") as rows:

        async def watch(changes):
            async for change in changes:
                if change.new:
                    assert change.new["n"] > newest.get(change.key, 0)
                    newest[change.key] = change.new["n"]

        watching = asyncio.create_task(watch(rows.changes()))
        with faults.randomize("`/local/t`", aborted=0.1, unavailable=0.1, bad_session=0.1):
            for n in range(1, 120):
                key, luck = chance.randrange(8), chance.random()
                await (put(world, key, n) if chance.random() < 0.8 else world.sql(f"DELETE FROM t WHERE id = {key}"))
                if luck < 0.15:
                    chance.choice((faults.expire_feed, faults.drop_topic_streams, faults.revoke_partitions))()
                elif luck < 0.3:
                    await rows.sync_rows([key])
                    assert rows.get(key) == (await table_rows(world)).get((key,))
        await becomes_its_table(world, rows)
    await watching
    assert newest


async def test_waiting_needs_no_feed_and_no_control_tables(world):
    world.tune(replicas={"page_rows": 1})
    await create(world, feed=BARRIERS, rows=2)
    async with world.engine().replica("t") as rows:
        with world.faults.hold_feed():
            await world.sql("UPDATE t SET n = 7")
            await rows.sync_rows([(0,)])
            assert (rows[0]["n"], rows[1]["n"]) == (7, 1)
            await rows.caught_up()
            assert rows[1]["n"] == 7


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.3}])
async def test_a_large_replica_catches_up_by_barriers(world):
    world.tune(replicas={"page_rows": 1, "barrier_seconds": 100})
    await stock(world)
    await world.engine(ORDERS).setup()
    await create(world, feed=BARRIERS, rows=2)
    async with world.engine().replica("t") as rows:
        loads = counter(world, PAGES)
        await world.sql("UPDATE t SET n = 7")
        await rows.caught_up()
        assert (rows, loads.hits) == (await table_rows(world), 0)


async def test_a_rebuild_with_other_columns_and_another_key(world):
    await stock(world)
    async with world.running(ORDERS) as owner:
        await owner.setup_replica("v")
        async with owner.replica("v") as rows:
            changes, mirror = rows.changes(), dict(rows)
            wider = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"))
            await world.engine(wider, {"view.v.key": "status, id"}).rebuild("v", recreate_feeds=True)
            await set_status(world, 1, "paid")
            await owner.sync_rows("orders", [1])
            await becomes_its_table(world, rows, "v")
        async for change in changes:
            assert mirror.pop(change.key, None) == change.old
            mirror |= {change.key: change.new} if change.new else {}
        assert mirror == rows and rows["paid", 1]["code"] == "1"


async def test_a_view_in_a_destination(world):
    await stock(world)
    definitions = ORDERS.replace("VIEW `v`", "VIEW `v` DESTINATION far")
    async with open_world(local=True) as far, world.running(definitions, {"far.ydb.url": far.url}) as engine:
        [statement] = await engine.setup_replica("v")
        assert statement.startswith("-- in the destination far")
        async with engine.replica("v") as rows:
            await set_status(world, 1, "paid")
            await engine.sync_rows("orders", [1])
            await rows.caught_up()
            assert rows[1]["status"] == "paid" and rows == await table_rows(far, "v")
