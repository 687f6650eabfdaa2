"""Waiting keys are merged, work goes in batches of a size that the server can take, and texts stay the same."""

import asyncio

import pytest
from prometheus_client import CollectorRegistry

from tests.shop import ORDERS, VIEW_WRITE, handler_status, set_status, stock
from tests.world import FAST_SERVER, until

ONE_LANE = {"job.apply.threads": 1}
COMPUTE, DELETE = "AS `status`", "DELETE FROM `/local/v`"


async def backlog(world, engine, *statements):
    """Makes the changes reach the engine at once, and leaves only its work on them in the log."""
    with world.faults.hold_feed():
        await world.sql(*statements)
        await asyncio.sleep(10 * FAST_SERVER["cdc_delay"])  # Every record is due by then, whatever the load.
        world.server.queries.clear()
    await engine.caught_up()
    return world.server.queries


def write_sizes(log):
    return [query.rows_written["v"] for query in log.matching(VIEW_WRITE) if query.rows_written["v"]]


async def test_waiting_keys_are_merged(world):
    await stock(world)
    registry = CollectorRegistry()
    labels = {"handler": "h", "consumer": "h", "topic": "/local/orders/feed"}
    async with world.running(ORDERS, ONE_LANE, registry=registry) as engine:
        held = world.faults.hold_writes(VIEW_WRITE)
        await set_status(world, 0, "paid")
        await held.wait()
        for turn in range(20):
            await set_status(world, 1, f"turn {turn}")
        await until(lambda: registry.get_sample_value("ydbmv_cdc_records_submitted_total", labels) == 21)
        world.server.queries.clear()
        await held.release()
        await engine.caught_up()
        assert write_sizes(world.server.queries) == [1, 1]
        await world.assert_converges(engine)


async def test_a_delete_is_sent_only_for_keys_that_give_no_row(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        log = await backlog(world, engine, "UPDATE orders SET status = 'paid'u")
        assert (log.matching(DELETE), log.rows_written["v"], log.rows_read["v"]) == ([], 10, 0)
        log = await backlog(world, engine, "DELETE FROM orders WHERE id = 1")
        assert (len(log.matching(DELETE)), log.matching(VIEW_WRITE)) == (1, [])


@pytest.mark.parametrize("world_options", [{"partitions": 1}])
async def test_hints_are_resolved_and_written_in_batches(world):
    await stock(world, orders=600, customers=300)
    async with world.running(ORDERS, ONE_LANE) as engine:
        log = await backlog(world, engine, "UPDATE customers SET name = 'renamed'u")
        assert [query.rows_read["orders"] for query in log if query.rows_read["orders"]] == [600, 600]
        assert (write_sizes(log), log.scans["orders"]) == ([500, 100], 0)


async def test_lanes_overlap_with_each_other_and_never_within_one(world):
    await stock(world, orders=40)
    async with world.running(ORDERS, {"job.batch.select": 2}) as engine:
        held = world.faults.hold_writes(VIEW_WRITE, times=None)
        world.server.queries.clear()
        await world.sql("UPDATE orders SET status = 'paid'u")
        await held.wait(4)
        await handler_status(engine, lambda status: status.queued >= 32)
        assert (held.hits, len(world.server.queries.matching(COMPUTE))) == (4, 4)
        held.lift()
        await held.release()
        await world.assert_converges(engine)


@pytest.mark.parametrize("world_options", [{"partitions": 1}])
async def test_batches_shrink_and_grow_back(world):
    await stock(world, orders=120)
    async with world.running(ORDERS, ONE_LANE | {"job.batch.select": 16}) as engine:

        async def sizes_after(status, times):
            fault = world.faults.fail_queries(COMPUTE, status, times=times)
            log = await backlog(world, engine, f"UPDATE orders SET status = '{status} {times}'u")
            assert fault.hits == times
            return write_sizes(log)

        assert await sizes_after("ABORTED", 1) == [16] * 7 + [8]
        too_large = "PRECONDITION_FAILED"
        for status, times in ("TIMEOUT", 1), ("ABORTED", 2), (too_large, 1):
            assert await sizes_after(status, times) == [8, 8, 8, 10, 12, 14, 16, 16, 16, 12], status


async def test_query_texts_do_not_depend_on_keys_or_lanes(world):
    await stock(world, orders=100)
    async with world.running(ORDERS) as engine:
        texts = []
        for keys in "= 1", "> 1":
            changes = (f"UPDATE {each} = 'x'u WHERE id {keys}" for each in ("orders SET status", "customers SET name"))
            log = await backlog(world, engine, *changes)
            texts.append({query.text for query in log if query.rows_read["orders"] or query.rows_written["v"]})
        assert texts[0] == texts[1]
        assert len(texts[0]) == 3
