"""What surrounds a running view, on views that group: waits, status, metrics, other databases and other processes."""

import asyncio
import contextlib

import pytest
from prometheus_client import CollectorRegistry

from materializer import DefinitionError
from tests.operations.grouped import (
    BY_NAME,
    BY_STATUS,
    NAMED,
    assert_holds,
    drop_helpers,
    handled,
    helpers,
    plain,
)
from tests.shop import handler_status, set_status, stock
from tests.world import open_world, script, until

OVER_V = "SELECT n, COUNT(*) AS groups FROM v GROUP BY n"
DOUBLED = "SELECT status, SUM(customer_id) AS total FROM orders GROUP BY status"
HUGE = 2**63 - 1


async def view_status(engine, view="v", handler="default"):
    return (await engine.status()).handlers[handler].views[view]


async def test_sync_rows_waits_for_the_totals_and_for_no_feed(world):
    await stock(world)
    views = {"v": BY_NAME, "w": NAMED}
    async with world.running(plain(**views)) as engine:
        with world.faults.hold_feed():
            for statement, table, keys in (
                ("UPDATE orders SET customer_id = 1 WHERE id < 4", "orders", [0, 1, 2, 3]),
                ("DELETE FROM orders WHERE id = 5", "orders", [5]),
                ("UPDATE customers SET name = 'c2'u WHERE id = 0", "customers", [0]),
                ("DELETE FROM customers WHERE id = 1", "customers", [1]),
            ):
                await world.sql(statement)
                assert (await engine.sync_rows(table, keys)).ok
                await assert_holds(world, **views)
            await world.sql("UPDATE orders SET customer_id = 0 WHERE id = 2")
            assert (await world.engine().sync_rows("orders", [2])).ok
            await assert_holds(world, **views)


async def test_a_first_fill_is_not_shown_as_filled_and_is_waited_for(world):
    await stock(world, orders=50)
    engine = world.engine(plain(v=BY_STATUS, w=OVER_V), {"job.scan.rate": 2})
    await engine.setup()
    async with engine.running():
        [totals, _] = [name for name in await helpers(world) if name.endswith("totals1")]
        await until(lambda: world.rows(totals))
        status = await handler_status(engine, lambda status: status.views["v"].scan.total >= 50, "default")
        assert not status.views["v"].filled and status.views["v"].scan.state == "running"
        await set_status(world, 1, "paid")
        syncing = asyncio.create_task(engine.sync_rows("orders", [1]))
        assert not await world.rows("v")
        await engine.set_scan_rate("v", 10_000)
        assert (await syncing).ok
        await assert_holds(world, v=BY_STATUS, w=OVER_V)
        assert (await view_status(engine)).filled


async def test_a_destination_has_the_rows_and_the_parked_keys_but_no_helpers(world):
    await stock(world)
    registry = CollectorRegistry()
    async with open_world(local=True) as far:
        definitions = plain("DESTINATION far", v=DOUBLED)
        async with world.running(definitions, {"far.ydb.url": far.url}, registry=registry) as engine:
            await assert_holds(world, far, v=DOUBLED)
            assert (len(await helpers(world)), await helpers(far)) == (4, [])
            await world.sql(f"UPDATE orders SET customer_id = {HUGE} WHERE id < 2")
            [parked] = (await engine.caught_up()).parked
            assert (parked.view, parked.key) == ("v", ("new",))
            assert (len(await far.rows("mv/parked")), await world.rows("mv/parked")) == (1, [])
            assert (await view_status(engine)).parked == 1
            await world.sql("DELETE FROM orders WHERE id < 2")
            assert (await engine.caught_up()).ok
            await engine.rebuild("v")
            await assert_holds(world, far, v=DOUBLED)
            steps = {
                tuple(sample.labels[name] for name in ("target", "alias", "type", "source"))
                for family in registry.collect()
                for sample in family.samples
                if sample.name == "ydbmv_processing_records_total"
            }
        assert {each[1:] for each in steps if each[0] == "v" and each[2] == "sync"} == {
            ("members1", "sync", "orders"),
            ("totals1", "sync", "totals 1"),
            ("totals1.recount", "sync", "totals 1"),
            ("default", "sync", "totals 1"),
        }
        await engine.drop("v")
        assert not await helpers(world)


async def test_a_batch_input_moves_rows_between_groups_and_the_sampler_mends_totals(world):
    await stock(world)
    query = BY_NAME.replace("orders o", "orders AS o").replace("customers c", "customers AS c")
    async with world.running(script(v=query, batch=["customers"]), {"job.sampler.rate": 1000}) as engine:
        await world.sql("UPDATE customers SET name = 'c1'u WHERE id = 0", "DELETE FROM customers WHERE id = 2")
        await engine.caught_up()
        await assert_holds(world, v=query)
        [members] = [name for name in await helpers(world) if name.endswith("members1")]
        [totals] = [name for name in await helpers(world) if name.endswith("totals1")]
        await world.sql(f"DELETE FROM `{members}`", f"DELETE FROM `{totals}`", "DELETE FROM v")

        async def is_mended():
            return await world.rows("v", "name, n") == [("c1", 7)] and len(await world.rows(members)) == 7

        await until(is_mended)


async def test_it_moves_to_another_handler_with_its_helpers(world):
    await stock(world)
    async with world.running(handled(v=BY_NAME, w=BY_STATUS)):
        before = await helpers(world)
        engine = world.engine(handled(w=BY_STATUS) + handled("other", v=BY_NAME))
        assert [each.action for each in (await engine.plan()).changes] == ["nothing", "move"]
        await engine.apply()
        async with engine.running(["other"]):
            await world.sql("DELETE FROM orders WHERE id < 4")
            await engine.caught_up(["h", "other"])
            await assert_holds(world, v=BY_NAME, w=BY_STATUS)
    assert await helpers(world) == before


async def test_shared_mode_is_refused_by_name(world):
    await stock(world)
    engine = world.engine(plain(v=BY_STATUS), {"job.shared": True})
    await world.engine(plain(v=BY_STATUS)).setup()
    [problem] = (await engine.validate()).problems
    assert problem.code == "shared-mode-impossible" and "it groups rows" in problem.message
    with pytest.raises(DefinitionError, match="it groups rows"):
        async with engine.running():
            await engine.caught_up(timeout=10)


async def test_helpers_that_are_dropped_are_made_and_filled_again(world):
    await stock(world)
    world.tune(jobs={"check_schema": 0.2, "check_blocked": 0.2})
    views = {"v": BY_NAME, "w": BY_STATUS, "x": NAMED}
    engines = [world.engine(plain(**views)) for _ in range(2)]
    await engines[0].setup()
    await drop_helpers(world)
    async with contextlib.AsyncExitStack() as stack:
        for engine in engines:
            await stack.enter_async_context(engine.running())
        await world.engine(plain(**views)).setup()
        await engine.caught_up()
        await assert_holds(world, **views)
        made = await helpers(world)
        for number, ending in enumerate(("", "deltas1")):
            await drop_helpers(world, ending)
            await world.sql(f"DELETE FROM orders WHERE id = {number}")
            await engine.caught_up()
            await assert_holds(world, **views)
        assert await helpers(world) == made and not (await engine.validate()).problems
        await handler_status(engine, lambda status: status.state == "running" and not status.cause, "default")
