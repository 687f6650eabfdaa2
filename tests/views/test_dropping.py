"""A change to columns that no view uses costs no read of the sources, and no other change is mistaken for one."""

import pytest

from tests.shop import JOINED, ORDERS, WITH_ITEMS, stock
from tests.world import script, until

TOUCH = "UPDATE orders SET code = 'touched'u"


async def cost_of(world, engine, *statements):
    """The rows that the engine reads from `orders` and writes to `v` for these changes."""
    with world.faults.hold_feed():
        await world.sql(*statements)
        world.server.queries.clear()
    await engine.caught_up()
    return world.server.queries.rows_read["orders"], world.server.queries.rows_written["v"]


async def test_only_changes_to_used_columns_are_followed(world):
    await stock(world)
    await world.sql("ALTER TABLE customers ADD COLUMN extra Json")
    async with world.running(ORDERS, {"job.feed.mode": "NEW_AND_OLD_IMAGES"}) as engine:
        same_values = "UPDATE orders SET status = 'new'u"
        assert await cost_of(world, engine, TOUCH, same_values, "UPDATE customers SET extra = Json('1')") == (0, 0)
        output, link = "UPDATE orders SET status = NULL WHERE id = 1", "UPDATE orders SET customer_id = 0 WHERE id = 2"
        come, go = "UPSERT INTO orders (id, customer_id) VALUES (50, 1)", "DELETE FROM orders WHERE id = 3"
        assert await cost_of(world, engine, TOUCH, output, link, come, go) == (3, 4)
        await world.assert_converges(engine)


async def test_a_table_that_is_joined_by_other_columns_is_spared_too(world):
    await stock(world)
    await world.sql("ALTER TABLE items ADD COLUMN note Text", "UPSERT INTO items (id, order_id) VALUES (1, 1)")
    async with world.running(script(v=WITH_ITEMS)) as engine:
        assert await cost_of(world, engine, "UPDATE items SET note = 'x'u") == (0, 0)
        assert await cost_of(world, engine, "UPDATE items SET order_id = 2") == (2, 2)


@pytest.mark.parametrize(
    "views",
    [
        {"v": JOINED + " WHERE #[ o.code != 'hidden'u ]#"},
        {"v": JOINED, "w": "SELECT o.id AS id, o.code AS code FROM orders AS o"},
        {"v": "SELECT o.id AS id, #[ CurrentUtcTimestamp() ]# AS seen FROM orders AS o"},
        {"v": "SELECT o.id AS id FROM orders AS o WHERE #[ o.customer_id IN (SELECT id FROM customers) ]#"},
    ],
    ids=["a filter", "another view", "a volatile expression", "a subquery"],
)
async def test_a_change_is_followed_if_anything_may_depend_on_it(world, views):
    await stock(world)
    definitions = "".join(f"CREATE ASYNC MATERIALIZED VIEW {name} AS {query};" for name, query in views.items())
    clauses = [f"PROCESS {name}" for name in views]
    clauses += [f"INPUT {table} CHANGEFEED feed AS STREAM" for table in ("orders", "customers") if table in definitions]
    async with world.running(f"{definitions} CREATE ASYNC HANDLER h {', '.join(clauses)};") as engine:
        assert (await cost_of(world, engine, TOUCH))[1] == 10


async def test_a_json_null_that_becomes_null_is_followed(world):
    await world.sql(
        "CREATE TABLE orders (id Int64 NOT NULL, body Json, PRIMARY KEY (id))",
        "UPSERT INTO orders (id, body) VALUES (1, Json('null'))",
    )
    async with world.running(script(v="SELECT o.id AS id, o.body AS body FROM orders AS o")) as engine:
        assert await cost_of(world, engine, "UPDATE orders SET body = NULL") == (1, 1)
    assert await world.sql("SELECT id FROM v WHERE body IS NULL") == [{"id": 1}]


async def test_a_column_that_only_a_shadow_uses_is_followed(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        successor = world.engine(script(v=JOINED.replace(" FROM", ", o.code AS code FROM")))
        await successor.rebuild("v", hold=True)
        await world.sql(TOUCH)
        await engine.caught_up()
        [shadow] = [name for name in world.server.queries.rows_written if name.startswith("v_new")]
        assert set(await world.rows(shadow, "code")) == {("touched",)}


async def test_dropped_records_are_not_committed_behind_a_moved_fence(world):
    await stock(world)
    async with world.running(ORDERS):
        await world.sql("UPDATE `mv/fences` SET token = 'another owner'u")
        world.server.queries.clear()
        await world.sql(TOUCH)
        refused = await until(lambda: [q for q in world.server.queries if q.status.name != "SUCCESS"])
    assert "the fence has moved" in refused[0].text
