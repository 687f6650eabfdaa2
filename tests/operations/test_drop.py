import asyncio
import contextlib
import itertools
import json

import pytest

from materializer import ConfigError, MaterializerError
from tests.shop import JOINED, ORDERS, WITH_ITEMS, handler_status, set_status, stock
from tests.world import open_world, script, until

PLAIN = "SELECT o.id AS id, o.status AS status FROM orders AS o"
BOTH = script(v=JOINED, w=PLAIN)
ONLY_W = script(w=PLAIN)
DROP_V = "DROP TABLE `/local/v`;"
DROP_FEED = "ALTER TABLE `/local/customers` DROP CHANGEFEED `feed`;"
DROP_INDEX = "ALTER TABLE `/local/orders` DROP INDEX `ydbmv_customer_id`;"
ALL_OF_V = (DROP_V, DROP_FEED, DROP_INDEX)


async def tables(world):
    listing = await world.driver.scheme_client.list_directory(world.database)
    return {entry.name for entry in listing.children if entry.is_any_table()}


async def control_rows(world, table, columns):
    return await world.rows(f"mv/{table}", columns)


async def scans_of(world, view):
    [text] = [scans for path, scans in await control_rows(world, "views", "view_path, scans") if path.endswith(view)]
    return json.loads(text)["issued"]


async def assert_v_is_gone(world):
    assert "v" not in await tables(world)
    assert not (await world.describe("orders")).indexes
    for table in ("views", "parked", "rebuilds", "verifications"):
        assert ("/local/v",) not in await control_rows(world, table, "view_path")
    assert ("/local/v",) not in await control_rows(world, "fences", "subject")
    assert not any("`v`" in (text or "") for (text,) in await control_rows(world, "handlers", "definitions"))


async def run_once(world, definitions, settings=None):
    async with world.running(definitions, settings):
        pass


@contextlib.asynccontextmanager
async def writing(world):
    stop = asyncio.Event()

    async def write():
        for number in itertools.count():
            await set_status(world, number % 10, f"s{number}")
            if stop.is_set():
                return

    task = asyncio.create_task(write())
    try:
        yield
    finally:
        stop.set()
        await task


@pytest.mark.parametrize("settings", [{}, {"job.shared": True}], ids=["exclusive", "shared"])
async def test_a_kept_view_goes_under_writes_and_no_old_process_brings_it_back(world, settings):
    await stock(world)
    async with world.running(BOTH, settings) as old, world.engine(BOTH, settings).running() as standby:
        scans = await scans_of(world, "w")
        async with writing(world):
            planned = await world.engine().drop("v", dry_run=True)
            assert "v" in await tables(world)
            removal = await world.engine().drop("v")
            assert removal.statements == planned.statements == ALL_OF_V
            assert (removal.views, removal.left) == (("v",), ())
            for engine in (old, standby):
                await engine.sync_rows("orders", [1], timeout=10)
                assert (await engine.sync_rows("customers", [1], timeout=10)).ok  # No other view reads the table.
        await world.assert_converges(standby, ONLY_W)
    async with world.running(BOTH, settings) as restarted:
        await set_status(world, 1, "later")
        await world.assert_converges(restarted, ONLY_W)
    await assert_v_is_gone(world)
    assert await scans_of(world, "w") == scans
    assert str(await world.engine().drop("v")) == "v has been dropped already."


async def test_a_kept_table_is_scanned_when_its_view_comes_back_with_another_definition(world):
    await stock(world)
    async with world.running(BOTH) as engine:
        assert (await engine.drop("v", keep_table=True)).statements == (DROP_FEED, DROP_INDEX)
        before = await world.rows("v")
        await set_status(world, 1, "missed")
        await engine.caught_up()
        assert await world.rows("v") == before
    async with world.running(script(v=f"{JOINED} WHERE #[ o.id > 0 ]#", w=PLAIN)) as engine:
        await world.assert_converges(engine)


async def test_what_others_need_stays_and_what_is_not_ours_is_only_listed(world):
    await stock(world)
    await world.sql(
        "CREATE TABLE v (id Int64 NOT NULL, status Text, name Text, PRIMARY KEY (id))",
        "ALTER TABLE items ADD INDEX by_order GLOBAL ON (order_id)",
    )
    engine = world.engine(
        script(v=JOINED, x=WITH_ITEMS) + script(handler="g", u=JOINED).replace("g PRO", "g CONSUMER g PRO")
    )
    await engine.setup()
    await engine.setup_replica("items")
    await world.sql("ALTER TOPIC `customers/feed` ADD CONSUMER audit")
    removal = await engine.drop(["v", "x"])
    assert removal.left == (DROP_V, "ALTER TABLE `/local/items` DROP INDEX `by_order`;")
    consumers = [f"ALTER TOPIC `/local/{name}/feed` DROP CONSUMER `h`;" for name in ("customers", "orders", "items")]
    assert removal.statements == ("DROP TABLE `/local/x`;", *consumers)
    assert (await engine.drop("u")).statements == (
        "DROP TABLE `/local/u`;",
        "ALTER TOPIC `/local/customers/feed` DROP CONSUMER `g`;",
        "ALTER TABLE `/local/orders` DROP CHANGEFEED `feed`;",
        DROP_INDEX,
    )


async def test_a_left_over_view_that_cannot_be_planned_keeps_its_indexes_until_it_is_dropped_too(world):
    await stock(world)
    await run_once(world, script(v=JOINED, u=JOINED.replace("o.status", "o.code"), w=PLAIN))
    await world.engine(BOTH).setup()
    await world.sql("ALTER TABLE orders DROP COLUMN code")
    assert (await world.engine().drop("v")).statements == (DROP_V,)
    assert (await world.engine().drop("u")).statements == ("DROP TABLE `/local/u`;", DROP_FEED, DROP_INDEX)


async def test_it_refuses_an_unknown_name_a_view_that_is_read_and_one_that_is_being_rebuilt(world):
    await stock(world)
    with pytest.raises(ConfigError, match="There is no view v"):
        await world.engine().drop("v")
    async with world.running(script(base=JOINED, top="SELECT b.id AS id FROM base AS b")) as engine:
        with pytest.raises(ConfigError, match="Did you mean base"):
            await engine.drop(["top", "bse"])
        with pytest.raises(ConfigError, match="base is read by top"):
            await engine.drop("base")
        await engine.rebuild("top", hold=True)
        with pytest.raises(ConfigError, match="A rebuild of top is under way"):
            await engine.drop("top")
        await engine.swap_rebuild("top")
        assert len(await tables(world)) == 6
        removal = await engine.drop(["base", "top"])
        assert "The handler h is left with no view" in str(removal)
        assert await tables(world) == {"customers", "orders", "items"}
        assert (await engine.caught_up(timeout=10)).ok
        await handler_status(engine, lambda status: status.state == "running")


async def test_the_last_view_of_a_paused_handler_leaves_no_position_and_no_row_that_misleads(world):
    await stock(world)
    definitions = script(v=JOINED, batch=["customers"])
    async with world.running(definitions) as engine:
        await world.sql("UPSERT INTO customers (id, name) VALUES (1, 'new'u)")
        await engine.caught_up()
        assert await control_rows(world, "scans_state", "table_name") == [("customers",)]
        await engine.pause("h")
        assert DROP_FEED in (await world.engine().drop("v")).statements
    await assert_v_is_gone(world)
    assert not await control_rows(world, "scans_state", "table_name")
    assert (await world.engine(script(handler="g", w=PLAIN)).check_migration()).outstanding == ()


async def test_in_job_mode_it_says_that_an_empty_handlers_job_can_go(world):
    await stock(world)
    engine = world.engine(ORDERS)
    await engine.setup()
    async with engine.running_cluster():
        await engine.start_job("h")
        await engine.caught_up()
        assert "materializer jobs remove h" in str(await world.engine().drop("v"))
        await engine.remove_job("h")
    await assert_v_is_gone(world)


async def test_a_view_in_a_destination_is_dropped_there(world):
    await stock(world)
    async with open_world(local=True) as far:
        settings = {"far.ydb.url": far.url}
        await run_once(world, BOTH.replace("`v` AS", "`v` DESTINATION far AS"), settings)
        with pytest.raises(ConfigError, match="DESTINATION far has no database"):
            await world.engine().drop("v")
        removal = await world.engine(None, settings).drop("v")
        assert removal.statements == (f"-- in the destination far\n{DROP_V}", DROP_FEED, DROP_INDEX)
        assert not await tables(far)
        assert not await control_rows(far, "views", "view_path")


async def test_a_view_that_only_the_first_release_has_run_is_dropped_once_that_has_stopped(world):
    await stock(world)
    await run_once(world, BOTH)
    report = json.dumps({"owner": "old pod", "state": "running"})
    await world.sql("DELETE FROM `mv/meta` WHERE name != 'format'u", f"UPDATE `mv/handlers` SET report = '{report}'u")
    engine = world.engine()
    async with engine._connected() as connection, connection.resources.store.lock("h", "old pod"):
        with pytest.raises(ConfigError, match="older release"):
            await engine.drop("v")
    removal = await engine.drop("v")
    assert (removal.statements, removal.left) == ((), ALL_OF_V)
    async with world.running(BOTH) as restarted:
        await set_status(world, 1, "later")
        await world.assert_converges(restarted, ONLY_W)
    assert ("later",) not in await world.rows("v", "status")


async def test_a_drop_that_is_killed_at_each_of_its_writes_in_turn_is_finished_by_the_same_call(world):
    await stock(world)
    await run_once(world, BOTH)
    steps = [
        "UPSERT INTO `/local/mv/meta`",  # What is to be removed.
        "UPSERT INTO `/local/mv/meta`",  # The deployment.
        "UPSERT INTO `/local/mv/fences`",
        "UPSERT INTO `/local/mv/handlers`",
        "DELETE FROM `/local/mv/views`",
        "DELETE FROM `/local/mv/scans_state`",
        "DROP TABLE",
        "DROP CHANGEFEED",
        "DROP INDEX",
        "UPSERT INTO `/local/mv/meta`",  # The record of what was made.
        "DELETE FROM `/local/mv/views`",
    ]
    for step in steps:
        held = world.faults.hold_writes(step)
        drop = asyncio.create_task(world.engine().drop("v"))
        await until(lambda: held.hits or drop.done())  # noqa: B023
        assert not drop.done(), step
        drop.cancel()
        await asyncio.wait([drop])
        await held.release()
    assert (await world.engine().drop("v")).views == ("v",)
    await assert_v_is_gone(world)
    assert (await world.engine().drop("v")).views == ()
    async with world.running(BOTH) as engine:
        await world.assert_converges(engine, ONLY_W)


async def test_finishing_a_drop_leaves_what_a_later_deploy_has_come_to_need(world):
    await stock(world)
    await run_once(world, BOTH)
    with world.faults.fail_queries("DROP TABLE", "UNAUTHORIZED"), pytest.raises(MaterializerError, match="finishes"):
        await world.engine().drop("v")
    async with world.running(script(u=JOINED, w=PLAIN)) as engine:
        assert (await engine.drop("v")).statements == (DROP_V,)
        await world.assert_converges(engine)


async def test_a_blocked_view_goes_with_its_dictionary_while_the_logger_goes_on_with_another(world):
    await stock(world)
    titled = "SELECT o.id AS id, i.title AS title FROM orders AS o LEFT JOIN items AS i ON i.id = o.customer_id"
    batch = ["customers", "items"]
    async with world.running(script(v=JOINED, w=titled, batch=batch)) as engine:
        await world.sql("UPSERT INTO customers (id) VALUES (7)", "UPSERT INTO items (id, title) VALUES (1, 'a'u)")
        await engine.caught_up()
        await world.sql("ALTER TABLE customers DROP COLUMN name")
        await engine.pause("h")
        await engine.resume("h")
        await handler_status(engine, lambda status: "blocked" in (status.views["v"].unkept or ""))
        assert {DROP_V, DROP_FEED} <= set((await world.engine().drop("v")).statements)
        await world.sql("UPSERT INTO items (id, title) VALUES (1, 'b'u)")
        await world.assert_converges(engine, script(w=titled, batch=batch))
        assert await control_rows(world, "scans_state", "table_name") == [("items",)]
