"""What happens to the tables and the handler while a rebuild is under way, or before its rollback."""

import pytest
from prometheus_client import CollectorRegistry

from materializer import MaterializerError
from tests.cluster.support import SETTINGS
from tests.rebuild.test_rebuilding import tables
from tests.rebuild.test_scheduling import reaches
from tests.shop import WITH_ITEMS, handler_status, set_status, stock
from tests.world import script, until

AGE = "UPDATE `mv/rebuilds` SET updated_at = Timestamp('2020-01-01T00:00:00Z')"
PLAIN = "SELECT o.id AS id, o.status AS status FROM orders AS o"
CODED = PLAIN.replace("SELECT", "SELECT o.code AS code,")
OLD, NEW = script(v=PLAIN), script(v=CODED)


async def test_rows_that_come_to_collide_stop_the_swap_and_setups_request_goes_with_it(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    new = world.engine(script(v=WITH_ITEMS))
    async with world.running(OLD) as owner:
        await new.rebuild("v", hold=True)
        await new.setup()
        await world.sql("UPSERT INTO items (id, order_id) VALUES (2, 1)")
        with pytest.raises(MaterializerError, match=r"collide under the key \(id\), for example at \[1\]"):
            await new.swap_rebuild("v")
        await owner.caught_up()
        assert len(await world.rows("v")) == 10


async def test_a_rollback_works_while_the_handler_is_blocked(world):
    await stock(world)
    sibling = "SELECT i.id AS id, i.title AS title FROM items AS i"
    old = script(v=PLAIN, w=sibling)
    async with world.running(old) as owner:
        await world.engine(script(v=CODED, w=sibling)).rebuild("v")
        await world.sql("ALTER TABLE items DROP COLUMN title", "ALTER TABLE orders DROP COLUMN code")
        await world.sql("DELETE FROM orders WHERE id = 2", "UPSERT INTO items (id) VALUES (1)")
        await handler_status(owner, lambda status: status.state == "blocked")
        assert (await world.engine().rollback_rebuild("v")).phase == "done"
        assert await world.differences(OLD) == {}
        await set_status(world, 1, "paid")
        await world.sql("ALTER TABLE items ADD COLUMN title Text")
        await world.assert_converges(owner, old)


async def test_a_rollback_to_a_key_under_which_rows_now_collide_is_refused(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    joined = script(v=WITH_ITEMS)
    async with world.running(joined, {"view.v.key": "id"}) as owner:
        await world.engine(joined, {"view.v.key": "id, item"}).rebuild("v")
        await world.sql("UPSERT INTO items (id, order_id) VALUES (2, 1)")
        with pytest.raises(MaterializerError, match="collide"):
            await owner.rollback_rebuild("v")
        await world.assert_converges(owner)
        assert await tables(world) == ["v", "v_old"]


async def test_it_goes_on_when_its_handler_moves_to_another_runner(world):
    await stock(world, orders=100)
    first, second = world.engine(OLD, SETTINGS), world.engine(OLD, SETTINGS)
    await first.setup()
    await first.start_job("h")
    leaving, new = first.running_cluster(), world.engine(NEW)
    await leaving.__aenter__()
    await first.caught_up()
    await new.rebuild("v", rate=2, wait=False)
    async with second.running_cluster():
        await reaches(new, lambda status: status.rows_done)
        await leaving.__aexit__(None, None, None)
        await set_status(world, 1, "paid")
        await second.caught_up()
        await second.resume_rebuild("v", rate=100_000)
        await reaches(new, lambda status: status.phase == "done")
        await set_status(world, 99, "paid")
        await world.assert_converges(second, NEW)


async def test_nobody_waits_for_a_view_that_has_left_its_handler_nor_for_a_blocked_one(world):
    await stock(world)
    async with world.running(script(a=PLAIN, v=PLAIN)) as engine:
        await engine.rebuild("a", rate=1, wait=False)
    await world.sql(AGE)
    async with world.running(OLD) as engine:
        assert (await engine.rebuild("v", rate=1, wait=False)).waiting is None
        await world.sql("ALTER TABLE orders DROP COLUMN status", "DELETE FROM orders WHERE id = 1")
        await handler_status(engine, lambda status: status.state == "blocked")
        await world.sql(AGE)
        with pytest.raises(MaterializerError, match="h is blocked, so the rebuild waits"):
            await engine.wait_for_rebuild("v")


async def test_the_parked_keys_of_a_cancelled_rebuild_leave_the_metrics(world):
    def parked():
        return sum(s.value for metric in registry.collect() for s in metric.samples if s.name == "ydbmv_parked_keys")

    await stock(world)
    registry, new = CollectorRegistry(), world.engine(script(v=CODED.replace("o.code", "#[ Unwrap(o.code) ]#")))
    async with world.running(OLD, registry=registry):
        await new.rebuild("v", hold=True)
        await world.sql("UPDATE orders SET code = NULL WHERE id = 1")
        await until(parked)
        await new.cancel_rebuild("v")
        await until(lambda: not parked())
