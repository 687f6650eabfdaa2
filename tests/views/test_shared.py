"""Shared mode: several processes on one handler."""

import contextlib

import pytest
from prometheus_client import CollectorRegistry

from materializer import DefinitionError
from tests.shop import JOINED, ORDERS, VIEW_WRITE, set_status, stock
from tests.world import script, until

SHARED = {"job.shared": True}


def keys_done(registry):
    samples = (sample for metric in registry.collect() for sample in metric.samples)
    return sum(s.value for s in samples if s.name == "ydbmv_processing_records_total" and s.labels["type"] == "sync")


@contextlib.asynccontextmanager
async def joined(world, caplog, definitions=ORDERS):
    """One more process, once it reads its share."""
    registry, before = CollectorRegistry(), caplog.text.count("sharing the work with")
    async with world.engine(definitions, SHARED, registry=registry).running():
        await until(lambda: caplog.text.count("sharing the work with") > before)
        yield registry


async def until_it_has_worked(world, registry):
    async def works():
        await world.sql("UPDATE orders SET code = code || 'x'u, status = code")
        return keys_done(registry)

    await until(works)


async def test_three_processes_each_do_a_share_and_outlive_the_owner(world, caplog):
    await stock(world, orders=60)
    async with contextlib.AsyncExitStack() as first:
        await first.enter_async_context(world.running(ORDERS, SHARED))
        async with joined(world, caplog) as second, joined(world, caplog) as third:
            world.server.queries.clear()
            await until_it_has_worked(world, second)
            await until_it_has_worked(world, third)
            # Rows never cross the wire: whatever reads the sources also writes the view.
            assert all(
                VIEW_WRITE in query.text for query in world.server.queries.matching("INNER JOIN `/local/customers`")
            )
            await world.sql("UPDATE orders SET status = 'paid'u", "DELETE FROM customers WHERE id = 1")
            await first.aclose()
            await world.assert_converges(world.engine(ORDERS, SHARED))


async def test_a_hot_key_makes_progress_through_conflicts(world):
    await stock(world, orders=16)
    async with world.running(ORDERS, SHARED | {"job.apply.threads": 1}) as engine:
        conflicts = world.faults.fail_queries(VIEW_WRITE, "ABORTED", times=5)
        world.server.queries.clear()
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 1")
        await world.assert_converges(engine)
        assert conflicts.hits == 5
        assert len(world.server.queries.matching(VIEW_WRITE)) > 1  # One batch, split.


async def test_a_key_that_one_process_parks_another_releases(world, caplog):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, status Text NOT NULL, name Text, PRIMARY KEY (id))")
    async with world.running(ORDERS, SHARED) as engine, joined(world, caplog):
        await world.sql("UPDATE orders SET status = NULL")
        assert len((await engine.caught_up()).parked) == 10
        await world.sql("UPDATE customers SET name = 'x'u; UPDATE orders SET status = 'mended'u")

        async def none_is_parked():
            return not await engine.parked()

        await until(none_is_parked)
        await world.assert_converges(engine)


async def test_scans_repairs_and_others_requests_are_the_owners(world, caplog):
    await stock(world)
    definitions = script(
        v="SELECT o.id AS id, c.name AS status FROM orders AS o LEFT JOIN customers AS c ON c.name = 'x'"
    )
    async with world.running(definitions, SHARED) as engine, joined(world, caplog, definitions):
        for customer in range(6):
            await world.sql(f"UPSERT INTO customers (id, name) VALUES ({customer}, 'x'u)")
            await world.assert_converges(engine)
            await world.sql(f"DELETE FROM customers WHERE id = {customer}")
            await world.assert_converges(engine)
        await world.sql("UPSERT INTO v (id, status) VALUES (1, 'wrong'u), (99, NULL)")
        assert (await engine.verify("v", repair=True)).repaired == 2


async def test_a_change_of_mode_stops_the_others_writes(world, caplog):
    await stock(world)
    async with world.running(ORDERS, SHARED):
        late = world.faults.hold_writes(VIEW_WRITE)
        await set_status(world, 1, "paid")
        await late.wait()
    async with world.running(ORDERS):
        assert [status.name for status in await late.release()] != ["SUCCESS"]
        async with world.engine(ORDERS, SHARED).running() as other:
            await set_status(world, 1, "sent")
            await world.assert_converges(other)
        assert "sharing the work with" not in caplog.text


async def test_a_pause_stops_every_process(world, caplog):
    await stock(world)
    async with world.running(ORDERS, SHARED) as engine, joined(world, caplog):
        await engine.pause("h")
        await world.sql("UPDATE orders SET status = 'paid'u")
        await until(lambda: "no longer sharing" in caplog.text)
        assert await world.rows("v", "status") == [("new",)] * 10
        await engine.resume("h")
        await world.assert_converges(engine)


async def test_a_rebuild_runs_with_all_of_them(world, caplog):
    await stock(world, orders=30)
    wider = script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"))
    async with world.running(ORDERS, SHARED) as engine, joined(world, caplog) as other:
        new = world.engine(wider, SHARED | {"view.v.key": "status, id"})
        await new.rebuild("v", hold=True)
        await until_it_has_worked(world, other)
        await new.swap_rebuild("v")
        await world.sql("UPDATE orders SET status = 'paid'u")
        await world.assert_converges(engine, wider)


async def test_a_frozen_process_loses_its_partitions(world, caplog):
    await stock(world)
    settings = SHARED | {"job.coordination.timeout": 5}
    async with world.running(ORDERS, settings) as engine:
        frozen = world.driver.topic_client.reader(f"{world.database}/orders/feed", "h")
        try:
            await world.sql("UPDATE orders SET status = 'paid'u")
            await frozen.receive_message()
            await until(lambda: "from a reader that commits nothing" in caplog.text, seconds=60)
        finally:
            await frozen.close(flush=False)
        await world.assert_converges(engine)


@pytest.mark.parametrize(
    ("definitions", "key", "words"),
    [
        (ORDERS.replace("VIEW `v` AS", "VIEW `v` DESTINATION far AS"), "id", "DESTINATION"),
        (ORDERS, "status", "single lane"),
    ],
)
async def test_the_mode_is_refused_where_it_cannot_be_right(world, definitions, key, words):
    await stock(world)
    engine = world.engine(definitions, SHARED | {"far.ydb.url": world.url, "view.v.key": key})
    await engine.setup()
    [problem] = [each for each in (await engine.validate()).problems if each.severity == "error"]
    assert (problem.code, words in problem.message) == ("shared-mode-impossible", True)
    with pytest.raises(DefinitionError, match=words):
        await engine.run()
