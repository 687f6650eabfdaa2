"""Bad rows, bad records, outages and schema changes."""

import datetime
import uuid
from decimal import Decimal

import pytest

from materializer import WaitTimeoutError
from tests.shop import (
    JOINED,
    ORDERS,
    VIEW_WRITE,
    WITH_ITEMS,
    becomes,
    handler_status,
    set_status,
    status_of,
    stock,
)
from tests.world import script, until

NOT_NULL = "CREATE TABLE v (id Int64 NOT NULL, status Text NOT NULL, name Text, PRIMARY KEY (id))"
FAILING = script(v="SELECT o.id AS id, o.status AS status, #[ Unwrap(CAST(o.code AS Int32)) ]# AS n FROM orders AS o")


async def test_a_null_for_a_not_null_column_is_parked_until_its_next_change(world):
    await stock(world, orders=40)
    await world.sql(NOT_NULL)
    async with world.running(ORDERS) as engine:
        await world.sql("UPDATE orders SET status = IF(id = 7, NULL, 'paid'u)")
        [parked] = (await engine.caught_up()).parked
        assert (parked.view, parked.key) == ("v", (7,))
        assert "NULL for NOT NULL column status" in parked.error
        assert len(await world.sql("SELECT id FROM v WHERE status = 'paid'u")) == 39
        assert (await engine.status()).views["v"].parked == 1
        assert (await engine.verify("v")).failed == 1
    async with world.running(ORDERS) as engine:
        assert len(await engine.parked()) == 1
        await set_status(world, 7, "mended")
        await becomes(world, 7, "mended")
        assert await engine.parked() == []


async def test_a_key_that_fails_is_shown_as_the_user_wrote_it(world, caplog):
    day, token = datetime.date(2024, 2, 29), uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
    columns = "day Date NOT NULL, token Uuid NOT NULL, tag Bytes NOT NULL, price Decimal(22,9) NOT NULL"
    await world.sql(
        f"CREATE TABLE events ({columns}, note Text, PRIMARY KEY (day, token, tag, price))",
        f"CREATE TABLE v ({columns}, note Text NOT NULL, PRIMARY KEY (day, token, tag, price))",
        "UPSERT INTO events (day, token, tag, price)"
        f" VALUES (Date('{day}'), Uuid('{token}'), 'a', Decimal('1.5', 22, 9))",
    )
    outputs = ", ".join(f"e.{name} AS {name}" for name in ("day", "token", "tag", "price", "note"))
    async with world.running(script(v=f"SELECT {outputs} FROM events AS e")) as engine:
        [parked], [failed] = await engine.parked(), (await engine.verify("v")).examples
        assert parked.key == failed.key == (day, token, b"a", Decimal("1.5"))
        for text in (str(parked), str(failed), caplog.text):
            assert f"[2024-02-29, {token}, b'a', 1.5" in text
        assert [each.key for each in (await engine.sync_rows("events", [parked.key])).parked] == [parked.key]


async def test_a_failing_expression_is_parked_during_the_fill_and_retried(world):
    await stock(world)
    await world.sql("UPDATE orders SET code = 'x'u WHERE id IN (2, 5)")
    async with world.running(FAILING) as engine:
        assert sorted(key.key for key in await engine.parked("v")) == [(2,), (5,)]
        assert len(await world.rows("v")) == 8
        with world.faults.hold_feed("orders/feed"):
            await world.sql("UPDATE orders SET code = '2'u WHERE id = 2", "DELETE FROM orders WHERE id = 5")
            assert await engine.retry_parked("v") == []
            assert len(await world.rows("v")) == 9


@pytest.mark.parametrize(
    ("before", "after"),
    [(("Text", "'a'u"), ("Int64", "1")), (("Int64", "1000000"), ("Date", "Date('2024-01-01')"))],
)
async def test_a_key_that_was_parked_under_another_type_is_let_go(world, before, after):
    for (kind, key), value, parked in ((before, "NULL", 1), (after, "1", 0)):
        await world.sql(
            f"CREATE TABLE t (id {kind} NOT NULL, n Int32, PRIMARY KEY (id))",
            f"UPSERT INTO t (id, n) VALUES ({key}, {value})",
        )
        async with world.running(script(v="SELECT t.id AS id, #[ Unwrap(t.n) ]# AS n FROM t AS t")) as engine:
            assert (len(await engine.parked()), len(await world.rows("v"))) == (parked, 1 - parked)
        await world.sql("DROP TABLE t", "DROP TABLE v")


async def test_rows_exchange_their_unique_values(world):
    await stock(world)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, code Text, PRIMARY KEY (id), INDEX i GLOBAL UNIQUE ON (code))")
    async with world.running(script(v="SELECT o.id AS id, o.code AS code FROM orders AS o")) as engine:
        await world.sql("UPSERT INTO orders (id, code) VALUES (1, '2'u), (2, '1'u)")
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)


async def test_an_oversized_value_is_parked(world):
    await stock(world)
    definitions = script(v="SELECT o.code AS code, o.id AS id FROM orders AS o")
    async with world.running(definitions, {"view.v.key": "id, code"}) as engine:
        huge = {"$code": "x" * 1_100_000}
        await world.sql("DECLARE $code AS Utf8; UPDATE orders SET code = IF(id = 3, $code, 'ok'u)", parameters=huge)
        assert [key.key for key in (await engine.caught_up()).parked] == [(3,)]
        assert len(await world.sql("SELECT id FROM v WHERE code = 'ok'u")) == 9


async def test_an_unreadable_record_leads_to_a_scan(world, caplog):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("DELETE FROM v WHERE id = 1")
        world.faults.append_raw("orders/feed", b'{"key": ["one"], "update": {}}')
        await becomes(world, 1, "new")
        await world.assert_converges(engine)
    assert "cannot be read" in caplog.text


async def test_a_handler_stopped_past_retention_says_so_and_heals(world, caplog):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await set_status(world, 1, "paid")
    await world.sql("DELETE FROM orders WHERE id = 2")
    world.faults.expire_feed("orders/feed")
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)
    assert "dropped records before they were read" in caplog.text


async def test_a_session_that_goes_quiet_is_reopened(world):
    world.tune(database={"feed_probe_seconds": 0.2})
    await stock(world)
    async with world.running(ORDERS):
        world.faults.silence_topic_streams()
        await set_status(world, 1, "paid")
        await becomes(world, 1, "paid")


async def test_an_outage_shows_in_status_and_is_ridden_out(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.server.stop()
        status = await engine.status()
        assert status.error
        assert status.handlers["h"].cause == "retrying"
        with pytest.raises(WaitTimeoutError):
            await engine.caught_up(timeout=0.2)
        await world.server.start()
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)


async def test_a_dropped_feed_blocks_and_a_new_one_heals(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("ALTER TABLE orders DROP CHANGEFEED feed")
        blocked = await handler_status(engine, lambda handler: handler.cause == "blocked")
        assert "no changefeed feed" in blocked.detail
        await set_status(world, 1, "unseen")
        await engine.setup()
        await world.assert_converges(engine)


async def test_a_feed_that_was_added_again_while_stopped_leads_to_a_scan(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await world.sql("ALTER TABLE orders DROP CHANGEFEED feed")
    await set_status(world, 1, "unseen")
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)


async def test_a_split_partition_and_an_added_column_are_ridden_out(world):
    await stock(world, orders=30)
    async with world.running(ORDERS) as engine:
        await world.sql("UPDATE orders SET status = 'paid'u")
        world.faults.split_partition("orders/feed")
        await world.sql("ALTER TABLE orders ADD COLUMN extra Int32", "UPDATE orders SET status = 'sent'u, extra = 1")
        await world.assert_converges(engine)


async def test_a_dropped_column_blocks_parks_nothing_and_ends_in_a_scan(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("ALTER TABLE customers DROP COLUMN name")
        await set_status(world, 1, "paid")
        blocked = await handler_status(engine, lambda handler: handler.cause == "blocked")
        assert "has no column name" in blocked.detail
        assert blocked.views["v"].parked == 0
        await world.sql("ALTER TABLE customers ADD COLUMN name Text")
        await world.assert_converges(engine)


async def test_a_missing_permission_blocks_without_committing(world, caplog):
    await stock(world)
    async with world.running(ORDERS) as engine:
        with world.faults.fail_queries(VIEW_WRITE, "UNAUTHORIZED", times=None) as refusal:
            await set_status(world, 1, "paid")
            await refusal.wait(4)
            handler = (await engine.status()).handlers["h"]
            assert (handler.state, handler.views["v"].parked) == ("blocked", 0)
            assert await status_of(world, 1) == "new"
        await world.assert_converges(engine)
    assert caplog.text.count("blocked: UNAUTHORIZED") == 1


async def test_a_truncated_view_is_filled_at_the_next_start(world):
    await stock(world)
    async with world.running(ORDERS):
        pass
    await world.sql("DELETE FROM v")
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)


async def test_a_lost_lock_stops_the_writes_and_a_standby_goes_on(world):
    await stock(world)
    async with world.running(ORDERS) as first, world.engine(ORDERS).running() as second:
        owner = (await second.status()).handlers["h"].owner
        assert (await second.status()).handlers["h"].here == "standby"
        await second.caught_up()
        world.faults.expire_coordination_sessions(holding="h")
        await handler_status(second, lambda handler: handler.here == "running" and handler.owner != owner)
        await handler_status(first, lambda handler: handler.here == "standby")
        await set_status(world, 1, "paid")
        await world.assert_converges(first)


async def test_a_lookup_that_always_times_out_is_paged(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        fault = world.faults.fail_queries("LIMIT 4001", "TIMEOUT", times=None)
        await world.sql("UPDATE customers SET name = 'x'u")
        await world.assert_converges(engine)
        assert fault.hits


async def test_a_key_whose_rows_always_time_out_is_done_in_slices(world):
    await stock(world)
    await world.fill("items", 5, id="n", order_id="1l")
    async with world.running(script(v=WITH_ITEMS)) as engine:
        fault = world.faults.fail_queries("LIMIT 20001", "TIMEOUT", times=None)
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)
        assert fault.hits


async def test_a_column_that_is_back_by_the_next_start_is_still_scanned_for(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        start = world.faults.hold_writes("DELETE FROM `/local/mv/fences`")
        await world.sql("ALTER TABLE customers DROP COLUMN name", "UPDATE orders SET status = 'x'u WHERE id = 1")
        await start.wait()
        await world.sql("ALTER TABLE customers ADD COLUMN name Text")
        await start.release()
        await world.assert_converges(engine)


async def test_parked_keys_are_found_again_when_their_table_is_dropped(world):
    await stock(world)
    await world.sql(NOT_NULL, "UPDATE orders SET status = NULL WHERE id = 1")
    async with world.running(ORDERS) as engine:
        await world.sql("DROP TABLE `mv/parked`")
        assert [parked.key for parked in (await engine.caught_up()).parked] == [(1,)]


async def test_changes_are_not_lost_with_the_history_that_held_them(world):
    await stock(world)
    definitions = script(v=JOINED, batch=["customers"])
    async with world.running(definitions) as engine:
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 1")
        await until(lambda: world.rows("mv/dict_hist"))
        await world.sql("DROP TABLE `mv/dict_hist`")
        await world.assert_converges(engine)
