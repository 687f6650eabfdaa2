"""Scans: when they start, and how they resume, yield and stop."""

import asyncio

import pytest

from materializer import MaterializerError
from tests.shop import ORDERS, WITH_ITEMS, becomes, handler_status, set_status, stock
from tests.world import script, until

SLOW = {"job.scan.rate": 100}


def scanning(rows):
    return lambda handler: (scan := handler.views["v"].scan) and scan.done >= rows


async def test_an_interrupted_fill_goes_on_from_its_place_and_lets_changes_pass(world):
    await stock(world, orders=2000)
    engine = world.engine(ORDERS, SLOW)
    await engine.setup()
    async with engine.running():
        await set_status(world, 1999, "paid")
        await becomes(world, 1999, "paid")
        handler = await handler_status(engine, scanning(40))
        assert (handler.cause, handler.views["v"].filled) == ("scan", False)
        assert handler.views["v"].scan.eta_seconds > 10
    world.server.queries.clear()
    async with world.running(ORDERS) as engine:
        assert world.server.queries.rows_written["v"] <= 2000 - 40 + 1
        await world.assert_converges(engine)
        view = (await engine.status()).views["v"]
        assert view.filled and view.verified_at and not view.scan


async def test_scan_runs_the_handler_if_nobody_does_and_mends_both_ways(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await world.sql("DELETE FROM v WHERE id = 1", "UPSERT INTO v (id, status) VALUES (2, 'x'u), (99, 'x'u)")
    engine = world.engine()
    await engine.scan("v")
    assert await world.differences(ORDERS) == {}
    assert (await engine.status()).handlers["h"].cause == "no owner"


async def test_a_scan_can_be_re_rated_and_stopped_from_another_process(world):
    await stock(world, orders=500)
    async with world.running(ORDERS):
        other, seen = world.engine(), []
        scan = asyncio.create_task(other.scan("v", rate=5, progress=seen.append))
        await until(lambda: seen and seen[-1].done)
        assert (seen[-1].rate_limit, seen[-1].total) == (5, 1000)
        assert await other.set_scan_rate("v", 10)
        await until(lambda: seen[-1].rate_limit == 10)
        assert await other.stop_scan("v")
        with pytest.raises(MaterializerError, match="was stopped"):
            await scan
        assert not await other.stop_scan("v")


async def test_a_stopped_fill_keeps_its_place_and_says_so(world):
    await stock(world, orders=500)
    engine = world.engine(ORDERS, {"job.scan.rate": 20})
    await engine.setup()
    async with engine.running():
        await handler_status(engine, scanning(1))
        await engine.stop_scan("v")
        view = (await engine.status()).views["v"]
        assert view.scan.state == "stopped" and "materializer scan v" in view.advice
        await engine.scan("v", rate=100_000)
        await world.assert_converges(engine)


async def test_a_change_during_a_scan_brings_another_pass(world):
    await stock(world, orders=200)
    query = "SELECT o.id AS id, c.name AS status FROM orders AS o LEFT JOIN customers AS c ON c.id = 1"
    async with world.running(script(v=query)) as engine:
        await engine.scan("v", rate=100, wait=False)
        await handler_status(engine, scanning(20))
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 1")
        await handler_status(engine, lambda handler: handler.views["v"].scan.another_follows)
        await engine.set_scan_rate("v", None)
        await world.assert_converges(engine)


async def test_a_row_that_cannot_match_the_constant_costs_no_scan(world):
    await stock(world)
    query = "SELECT o.id AS id, c.name AS name FROM orders AS o LEFT JOIN customers AS c ON c.id = 1"
    async with world.running(script(v=query)) as engine:
        world.server.queries.clear()
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 2")
        await engine.caught_up()
        assert world.server.queries.rows_written["v"] == 0


async def test_without_old_images_the_scan_waits_for_its_period_and_survives_a_restart(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    await world.sql("ALTER TABLE items ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')")
    definitions = script(v=WITH_ITEMS)
    async with world.running(definitions) as engine:
        await world.sql("UPDATE items SET order_id = 2")
        await becomes(world, 2, "new")
        assert (await engine.status()).views["v"].scan.state == "waiting"
        assert len(await world.rows("v")) == 2
    async with world.running(definitions):
        assert await world.rows("v", "id, item") == [(2, 1)]


async def test_a_failed_look_for_extra_rows_is_repeated(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("UPSERT INTO v (id) VALUES (99)")
        fault = world.faults.fail_queries(lambda text: "FROM `/local/v`" in text and "$limit" in text, "INTERNAL_ERROR")
        await engine.scan("v")
        assert (fault.hits, await world.differences(ORDERS)) == (1, {})
