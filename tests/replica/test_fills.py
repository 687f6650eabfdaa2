"""What a replica knows of its view's first fill."""

import asyncio

import attrs
import pytest

from materializer import ConfigError, WaitTimeoutError
from materializer.planning.schema import Table
from materializer.replica import ReplicaError
from materializer.replica.fills import fill_of
from materializer.store.scripts import StoredDefinition
from materializer.store.views import ViewRecord, ViewRow
from tests.replica.support import becomes_its_table, create, put
from tests.shop import JOINED, ORDERS, VIEW_WRITE, set_status, stock
from tests.world import until

LOOKS = "mv/views`"


async def set_up(world):
    await stock(world)
    engine = world.engine(ORDERS)
    await engine.setup()
    await engine.setup_replica("v")
    return engine


async def beats(rows, count):
    """Waits until it has compared itself with its feed so many times."""
    follower = rows._follower
    for _ in range(count):
        last = follower._current_at
        await follower.changed.until(lambda last=last: follower._current_at != last)


async def test_it_is_filled_once_its_own_rows_are_and_then_asks_nothing(world):
    world.tune(replicas={"heartbeat_seconds": 0.02})
    engine = await set_up(world)
    waiting = world.engine().replica("v", until_filled=True)

    async def rows_on_entering():
        async with waiting:
            return len(waiting), waiting.filled

    async with asyncio.TaskGroup() as tasks, world.engine().replica("v") as rows:
        entering = tasks.create_task(rows_on_entering())
        assert (rows.solid, rows.filled) == (True, False)
        with pytest.raises(WaitTimeoutError, match="was not filled within"):
            await rows.until_filled(timeout=0.01)
        held = world.faults.hold_writes(VIEW_WRITE)
        with world.faults.hold_feed("v/replica"):
            async with engine.running():
                await held.wait()
                await beats(rows, 2)
                assert (rows.filled, waiting.loaded) == (False, False)
                await held.release()
                await until(lambda: rows.filled)
                assert (len(rows), await entering) == (10, (10, True))

        await rows.until_filled()
        await beats(rows, 2)
        world.server.queries.clear()
        await beats(rows, 15)
        assert not world.server.queries.matching(LOOKS)


async def test_it_knows_a_second_fill_a_new_table_and_a_swap(world):
    engine = await set_up(world)
    async with world.engine().replica("v") as rows:
        async with engine.running():
            await rows.until_filled()
        await world.sql("DELETE FROM v")
        await until(lambda: not rows)
        async with world.engine(ORDERS, {"job.scan.rate": 10}).running() as slow:
            await until(lambda: rows)
            assert rows.filled is False or len(rows) == 10
            await slow.set_scan_rate("v", 10**6)
            await rows.until_filled()
            assert len(rows) == 10

            seen = set()

            async def watch():
                while True:
                    seen.add(rows.filled)
                    await rows._follower.changed.wait()

            watcher = asyncio.create_task(watch())
            await slow.rebuild("v", recreate_feeds=True)
            await set_status(world, 1, "swapped")
            await until(lambda: rows[1]["status"] == "swapped")
            await rows.until_filled()
            watcher.cancel()
            assert seen == {True}

        await world.sql("DROP TABLE v")
        await engine.setup()
        await engine.setup_replica("v")
        await until(lambda: not rows)
        assert rows.filled is False


async def test_a_plain_table_and_a_view_of_the_java_tool_are_filled(world):
    await create(world)
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64, status Text, name Text, PRIMARY KEY (id))", f"UPSERT INTO v {JOINED}")
    async with world.engine().replica("t", until_filled=True) as rows:
        world.server.queries.clear()
        await put(world, 1, 1)
        await becomes_its_table(world, rows)
        assert (rows.filled, world.server.queries.matching(LOOKS)) == (True, [])
    engine = world.engine(ORDERS)
    await engine.setup()
    await engine.setup_replica("v")
    async with engine.replica("v", until_filled=True) as rows, engine.running():
        await engine.caught_up()
        await rows.until_filled()
        assert len(rows) == 10
    with pytest.raises(ConfigError, match="until_filled must be True or False"):
        engine.replica("v", until_filled=30)


async def test_it_works_without_the_control_tables_but_cannot_wait(world):
    engine = await set_up(world)
    with world.faults.fail_queries(LOOKS, "UNAUTHORIZED", times=None):
        with pytest.raises(ReplicaError, match=r"Cannot tell whether v is filled.*UNAUTHORIZED"):
            await engine.replica("v", until_filled=True).__aenter__()
        async with engine.replica("v") as rows:
            assert (rows.solid, rows.filled) == (True, None)


def test_a_table_that_the_record_does_not_name_is_filled_only_if_a_rebuild_has_swapped_it_in():
    row = ViewRow(ViewRecord(StoredDefinition("", ""), (), "h", "old", {}))
    new = Table("/local/v", (), (), identity="new")
    assert not fill_of(row, new, may_be_adopted=True).is_done
    assert fill_of(row, attrs.evolve(new, rebuild_id="1"), may_be_adopted=False).is_done
