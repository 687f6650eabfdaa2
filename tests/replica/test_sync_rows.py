"""`Materializer.sync_rows`: read-your-writes."""

import asyncio

import anyio
import pytest

from materializer import ConfigError, WaitTimeoutError
from materializer.jobs import synced_rows
from materializer.planning.schema import Column, Table, Type
from materializer.views import hint_flow
from materializer.views.parked_retries import ParkedRetries
from tests.shop import JOINED, ORDERS, VIEW_WRITE, WITH_ITEMS, handler_status, set_status, status_of, stock
from tests.world import script

OVER_V = "SELECT v.id AS id, v.status AS status, v.name AS name FROM v AS v"
OVER_BOTH = "SELECT w.id AS id, w.name AS name, o.status AS status FROM w AS w INNER JOIN orders AS o ON o.id = w.id"


@pytest.mark.parametrize(("batch", "is_owner"), [((), True), (("customers",), True), ((), False)])
async def test_no_process_waits_for_a_feed_or_a_poll_even_for_views_over_views(world, batch, is_owner):
    world.tune(jobs={"poll": 3600})
    await stock(world)
    definitions = script(v=JOINED, batch=batch) + script(handler="top", w=OVER_V, x=OVER_BOTH)
    async with world.running(definitions) as owner:
        engine = owner if is_owner else world.engine(definitions)
        with world.faults.hold_feed():
            for statement, table, keys in (
                ("UPDATE orders SET status = 'paid'u WHERE id < 2", "orders", [(0,), 1, (1,), 99]),
                ("DELETE FROM orders WHERE id = 2", "/local/orders", [(2,)]),
                ("UPDATE customers SET name = 'renamed'u WHERE id = 0", "customers", [(0,)]),
                ("DELETE FROM customers WHERE id = 1", "customers", [(1,)]),
            ):
                await world.sql(statement)
                assert await world.differences(definitions)
                assert (await engine.sync_rows(table, keys)).ok
                assert not await world.differences(definitions)


async def test_views_limits_the_wait_to_those_and_their_sources(world):
    await stock(world)
    wanted = script(v=JOINED) + script(handler="top", w=OVER_V)
    definitions = wanted + script(handler="other", x=JOINED, y="SELECT i.id AS id FROM items AS i")
    async with world.running(definitions) as owner:
        await owner.pause("other")
        with world.faults.hold_feed():
            for number, engine in enumerate((owner, world.engine())):
                await set_status(world, 1, f"paid {number}")
                assert (await engine.sync_rows("orders", [1], views=["w", "y"])).ok
                assert not await world.differences(wanted)
            await set_status(world, 1, "sent")
            await owner.sync_rows("orders", [1], views="v")
            assert list(await world.differences(wanted)) == ["w"]
            assert (await owner.sync_rows("orders", [1], views=[])).ok
            with pytest.raises(WaitTimeoutError, match="Still awaited: x"):
                await owner.sync_rows("orders", [1], views="x", timeout=0.1)
        for message, views in (("There is no view ww. Did you mean w", ["ww"]), ("a view's name or several", 5)):
            with pytest.raises(ConfigError, match=message):
                await owner.sync_rows("orders", [1], views=views)


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.2}])
async def test_keys_that_are_too_many_for_a_request_or_not_known_go_by_the_feed(world, monkeypatch):
    await stock(world)
    definitions = script(v=JOINED) + script(handler="top", w=OVER_V)
    async with world.running(definitions) as owner:
        monkeypatch.setattr(synced_rows, "_MOST_CHARACTERS", 8)
        monkeypatch.setattr(hint_flow, "_MOST_NAMED_KEYS", 3)
        for number, (engine, table, keys) in enumerate(
            (
                (world.engine(), "customers", [0, 1, 2]),  # The request is too long.
                (world.engine(), "customers", [1]),  # The reply is.
                (owner, "customers", [0]),  # It has four orders.
            )
        ):
            await world.sql(f"UPDATE customers SET name = 'renamed {number}'u WHERE id IN ({str(keys)[1:-1]})")
            await engine.sync_rows(table, keys)
            assert not await world.differences(definitions)


async def test_a_write_that_read_the_row_earlier_does_not_count(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.hold_feed():
            held = world.faults.hold_writes(VIEW_WRITE)
            await set_status(world, 1, "first")
            first = asyncio.create_task(engine.sync_rows("orders", [1]))
            await held.wait()
            await set_status(world, 1, "second")
            second = asyncio.create_task(engine.sync_rows("orders", [1]))
            await held.release()
            await second
            assert await status_of(world, 1) == "second"
            await first


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.2}])
async def test_where_keys_are_not_enough_it_waits_for_the_feed(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    definitions = script(v=WITH_ITEMS) + script(
        handler="top", w="SELECT v.id AS id, v.item AS item, v.status AS status FROM v AS v"
    )
    async with world.running(definitions) as owner:
        for engine, statement, table in (
            (owner, "UPDATE items SET order_id = 2", "items"),
            (owner, "UPDATE orders SET status = 'paid'u WHERE id = 2", "orders"),
            (world.engine(), "UPDATE orders SET status = 'sent'u WHERE id = 2", "orders"),
        ):
            await world.sql(statement)
            await engine.sync_rows(table, [1, 2])
            assert not await world.differences(definitions)


async def test_a_table_without_an_input_is_never_taken_for_synced(world):
    await stock(world)
    definitions = script(v=JOINED, w=WITH_ITEMS)
    for table in ("customers", "items"):
        definitions = definitions.replace(f", INPUT `{table}` CHANGEFEED feed AS STREAM", "")
    async with world.running(definitions) as owner:
        for number, engine in enumerate((owner, world.engine(definitions))):
            await world.sql(f"UPDATE customers SET name = 'renamed {number}'u WHERE id = 0")
            await engine.sync_rows("customers", [0])
            assert not await world.differences(definitions)
            with pytest.raises(ConfigError, match="no INPUT for items"):  # An item's key does not name its old order.
                await engine.sync_rows("items", [0])


async def test_parked_keys_bad_input_and_a_paused_handler(world):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, status Text NOT NULL, name Text, PRIMARY KEY (id))")
    async with world.running(ORDERS) as engine:
        await world.sql("UPDATE orders SET status = NULL WHERE id = 1")
        assert [each.key for each in (await engine.sync_rows("orders", [1])).parked] == [(1,)]
        for message, table, keys in (
            ("Did you mean orders", "order", [1]),
            (r"whose key is \(id\)", "orders", [(1, 2)]),
            ("not a valid Int64", "orders", ["one"]),
        ):
            with pytest.raises(ConfigError, match=message):
                await engine.sync_rows(table, keys)
        await engine.pause("h")
        assert (await engine.sync_rows("orders", [])).ok
        with pytest.raises(WaitTimeoutError, match="rows of orders did not reach the views"):
            await engine.sync_rows("orders", [1], timeout=0.1)


async def test_a_view_on_a_view_with_no_input_for_it_cannot_be_waited_for(world):
    await stock(world)
    top = "SELECT c.id AS id, v.status AS status FROM customers AS c INNER JOIN v AS v ON v.id = c.id"
    definitions = ORDERS + script(handler="top", w=top).replace(", INPUT `v` CHANGEFEED feed AS STREAM", "")
    async with world.running(definitions) as engine:
        with pytest.raises(ConfigError, match="top has no INPUT for v"):
            await engine.sync_rows("orders", [1])


@pytest.mark.parametrize("world_options", [{"cdc_delay": 0.2}])
async def test_a_table_without_an_input_is_synced_by_its_keys_though_another_source_goes_by_the_feed(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    both = "SELECT v.id AS id, v.item AS item, v.status AS copied, o.status AS status FROM v AS v"
    top = script(handler="top", w=f"{both} INNER JOIN orders AS o ON o.id = v.id")
    definitions = script(v=WITH_ITEMS) + top.replace(", INPUT `orders` CHANGEFEED feed AS STREAM", "")
    assert definitions.count("INPUT `orders`") == 1
    async with world.running(definitions) as owner:
        await set_status(world, 1, "paid")
        await owner.sync_rows("orders", [1])
        assert not await world.differences(definitions)


async def test_a_named_view_is_awaited_though_the_file_lacks_it_or_nobody_keeps_its_source(world):
    world.tune(jobs={"check_schema": 0.2})
    await stock(world)
    top = script(handler="top", w="SELECT c.id AS id, c.name AS name FROM customers AS c")
    async with world.running(script(v=JOINED, x=WITH_ITEMS) + top) as owner:
        await world.sql("ALTER TABLE items DROP COLUMN title")
        await handler_status(owner, lambda status: "blocked" in (status.views["x"].unkept or ""))
        other = world.engine(ORDERS)
        assert (await other.sync_rows("orders", [1])).ok
        with pytest.raises(WaitTimeoutError):
            await other.sync_rows("orders", [1], views="x", timeout=0.5)

        undeployed = world.engine(script(v=JOINED, customers="SELECT i.id AS id FROM items AS i") + top)
        with pytest.raises(ConfigError, match="Nobody keeps the view customers"):
            await undeployed.sync_rows("items", [1], views="w")


async def test_rows_that_exchange_unique_values_are_not_left_parked(world, monkeypatch):
    monkeypatch.setattr(ParkedRetries, "run", lambda _: anyio.sleep_forever())
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, code Text, PRIMARY KEY (id), INDEX i GLOBAL UNIQUE ON (code))")
    definitions = script(v="SELECT o.id AS id, o.code AS code FROM orders AS o") + script(
        handler="top", w="SELECT v.id AS id, v.code AS code FROM v AS v"
    )
    async with world.running(definitions):
        with world.faults.hold_feed():
            await world.sql("UPDATE orders SET code = CAST(9 - id AS Utf8)")
            assert (await world.engine().sync_rows("orders", range(10))).ok
            assert not await world.differences(definitions)


def test_keys_do_not_fit_a_table_that_has_come_back_with_another_key_of_the_same_types():
    columns = (Column("id", Type("Int64")), Column("customer_id", Type("Int64")))
    by_id, by_customer = (Table("/local/v", columns, (column.name,)) for column in columns)
    keys = synced_rows.TableKeys.of(by_id, [(1,)])
    assert (keys.fit(by_id), keys.fit(by_customer)) == (True, False)
