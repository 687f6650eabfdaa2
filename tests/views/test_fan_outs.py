"""Changes that very many view rows depend on, with limits so small that a hundred rows are very many."""

import pytest

from tests.shop import ORDERS, WITH_ITEMS, becomes, set_status, stock
from tests.world import script


@pytest.fixture
def small_limits(world):
    world.tune(plans={"most_rows": 20, "fan_out": 10})


@pytest.mark.parametrize("key", ["id, item", "status, id, item", "item"])
async def test_a_key_with_more_rows_than_fit_in_memory_is_done_in_slices(world, small_limits, key):
    await stock(world)
    await world.fill("items", 130, id="n", order_id="IF(n < 100, 1, n % 10)")
    async with world.running(script(v=WITH_ITEMS), {"view.v.key": key}) as engine:
        await world.assert_converges(engine)
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)
        await world.sql("DELETE FROM items WHERE id BETWEEN 5 AND 60", "DELETE FROM v WHERE item = 70")
        await world.assert_converges(engine)
        await world.sql("DELETE FROM v WHERE item = 80")
        assert (await engine.verify("v")).missing == 1
        await world.sql("DELETE FROM orders WHERE id = 1")
        await world.assert_converges(engine)


@pytest.mark.parametrize("key", ["id, item", "item"])
async def test_each_slice_reads_only_its_own_rows(world, small_limits, key):
    await stock(world, orders=2)
    await world.fill("items", 60, id="n", order_id="1l")
    async with world.running(script(v=WITH_ITEMS), {"view.v.key": key}) as engine:
        world.server.queries.clear()
        await set_status(world, 1, "paid")
        await engine.caught_up()
        slices = world.server.queries.matching("$after0")
        assert len(slices) > 20
        assert max(sum(query.rows_read.values()) for query in slices) <= 12
        assert (await engine.verify("v")).checked == 60
        await world.assert_converges(engine)


async def test_slices_of_a_left_join_with_a_filter_and_nulls_in_the_key(world, small_limits):
    await stock(world, orders=3)
    await world.sql("CREATE TABLE lines (order_id Int64, a Int64, b Text, buyer Int64, PRIMARY KEY (order_id, a, b))")
    a, b = "IF(n >= 6, n / 6)", "IF(n % 6 > 0, CAST(n AS Utf8))"
    await world.fill("lines", 48, order_id="1l", a=a, b=b, buyer="n % 4")
    query = (
        "SELECT o.id AS id, l.a AS a, l.b AS b, o.status AS status, c.name AS name FROM orders AS o"
        " LEFT JOIN lines AS l ON l.order_id = o.id LEFT JOIN customers AS c ON c.id = l.buyer"
        " WHERE #[ COALESCE(l.a, 0) NOT IN (2, 3) ]#"
    )
    async with world.running(script(v=query), {"view.v.key": "id, a, b"}) as engine:
        await world.assert_converges(engine)
        assert world.server.queries.matching("LIMIT $limit\n) AS `l`")
        for rest in ("a = 1", "false"):  # The extra rows go on past the last joined row, and then there is none.
            await world.fill("v", 30, id="1l", a="n + 100", b="'leftover'u")
            await world.sql(f"DELETE FROM lines WHERE NOT COALESCE({rest}, false)")
            await world.assert_converges(engine)


async def test_other_changes_pass_a_fan_out(world, small_limits):
    await stock(world, orders=60, customers=2)
    async with world.running(ORDERS) as engine:
        with world.faults.delay_queries("$value0", 3600) as stuck:
            await world.sql("UPDATE customers SET name = 'x'u WHERE id = 0")
            await stuck.wait()
            await set_status(world, 1, "paid")
            await becomes(world, 1, "paid")
            handler = (await engine.status()).handlers["h"]
            assert (handler.cause, handler.detail) == ("fan-out", "fan-out from customers")
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)
