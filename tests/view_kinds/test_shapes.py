"""Shapes of views beyond the ordinary scenarios."""

import pytest

from tests.shop import JOINED, ORDERS, WITH_ITEMS, set_status, stock
from tests.world import script, until

BY_CODE = script(v="SELECT o.code AS code, o.id AS id, o.status AS status FROM orders AS o")


@pytest.mark.parametrize("key", ["id", "id, status", "status, id", "code"])
async def test_no_query_for_a_change_scans_a_table(world, key):
    await stock(world, orders=50)
    query = JOINED.replace("SELECT", "SELECT o.code AS code,")
    async with world.running(script(v=query), {"view.v.key": key}) as engine:
        world.server.queries.clear()
        await set_status(world, 1, "paid")
        await world.sql("UPDATE customers SET name = 'x'u WHERE id = 2", "DELETE FROM orders WHERE id = 3")
        await engine.caught_up()
        assert not world.server.queries.scans
        await world.assert_converges(engine)


async def test_a_retired_revision_does_not_delete_the_live_one(world):
    await world.sql("CREATE TABLE docs (doc Int32, rev Int32, live Int32, body Text, PRIMARY KEY (doc, rev))")
    definitions = script(v="SELECT d.doc AS doc, d.body AS body FROM docs AS d WHERE #[ d.live = 1 ]#")
    async with world.running(definitions, {"view.v.key": "doc"}) as engine:
        await world.sql("UPSERT INTO docs (doc, rev, live, body) VALUES (1, 1, 0, 'old'u), (1, 2, 1, 'new'u)")
        await engine.caught_up()
        await world.sql("DELETE FROM docs WHERE rev = 1")
        await engine.caught_up()
        assert await world.rows("v", "doc, body") == [(1, "new")]


async def test_a_passing_duplicate_loses_no_row(world):
    await stock(world)
    async with world.running(BY_CODE, {"view.v.key": "code"}) as engine:
        await world.sql("UPDATE orders SET code = '1'u WHERE id = 2")
        [parked] = (await engine.caught_up()).parked
        assert "gives the view key" in parked.error
        await world.sql("DELETE FROM orders WHERE id = 2")
        await until(lambda: world.sql("SELECT * FROM v WHERE code = '1'u AND id = 1"))
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)


async def test_where_no_column_holds_the_main_key_a_scan_removes_extra_rows(world):
    await stock(world)
    definitions = script(v="SELECT o.code AS code, o.status AS status FROM orders AS o")
    async with world.running(definitions, {"view.v.key": "code"}) as engine:
        await world.sql("DELETE FROM orders WHERE id = 2", "UPDATE orders SET code = NULL WHERE id = 3")
        assert (await engine.verify("v")).extra == 2
        await engine.scan("v")
        await world.assert_converges(engine)


async def test_a_part_writes_null_for_the_others_columns_and_spares_unnamed_ones(world):
    await stock(world, orders=1)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, status Text, title Text, note Text, PRIMARY KEY (id))")
    parts = "(SELECT o.id AS id, o.status AS status FROM orders AS o) AS a"
    parts += " UNION ALL (SELECT i.id AS id, i.title AS title FROM items AS i) AS b"
    async with world.running(script(v=parts)) as engine:
        await world.sql("UPDATE v SET note = 'mine'u")
        await world.sql("DELETE FROM orders; UPSERT INTO items (id, title) VALUES (0, 't'u)")
        await engine.caught_up()
        assert await world.rows("v", "id, status, title, note") == [(0, None, "t", "mine")]


@pytest.mark.parametrize("one_handler", [True, False])
async def test_a_view_on_a_view_is_caught_up_after_its_source(world, one_handler):
    await stock(world)
    top = "SELECT x.id AS id, x.name AS name FROM v AS x WHERE #[ x.status = 'paid'u ]#"
    definitions = script(top=top, v=JOINED) if one_handler else script(top=top, handler="g") + ORDERS
    async with world.running(definitions) as engine:
        await set_status(world, 4, "paid")
        await engine.caught_up("h" if one_handler else "g")
        assert await world.rows("top", "id, name") == [(4, "c1")]


async def test_a_scan_pages_through_keys_with_nulls(world):
    await world.sql("CREATE TABLE t (a Int32, b Text, PRIMARY KEY (a, b))")
    rows = ", ".join(f"({a}, {b})" for a in ("NULL", "1", "2") for b in ("NULL", "''u", "'x'u"))
    await world.sql(f"UPSERT INTO t (a, b) VALUES {rows}", "CREATE TABLE v (a Int32, b Text, PRIMARY KEY (a, b))")
    await world.sql("UPSERT INTO v (a, b) VALUES (NULL, 'y'u), (3, NULL), (3, 'y'u)")
    async with world.running(script(v="SELECT t.a AS a, t.b AS b FROM t AS t")) as engine:
        await engine.scan("v", rate=14)  # Pages of two keys.
        await world.assert_converges(engine)


async def test_users_text_stays_text(world):
    await world.sql(
        "CREATE TABLE `a b/т` (`select` Int32, `x-y` Text, PRIMARY KEY (`select`))".replace("a b/т", "a-b/t.1")
    )
    await world.sql(r"UPSERT INTO `a-b/t.1` (`select`, `x-y`) VALUES (1, '\'; DROP TABLE v; --'u), (2, 'other'u)")
    query = (
        r"SELECT order.`select` AS key, 'it\'s `$x` -- /*'u AS note FROM `a-b/t.1` AS order"
        r" INNER JOIN `a-b/t.1` AS j ON j.`select` = order.`select` AND j.`x-y` = '\'; DROP TABLE v; --'"
    )
    async with world.running(script(v=query)):
        assert await world.sql("SELECT * FROM v") == [{"key": 1, "note": "it's `$x` -- /*"}]


BUCKETED = "SELECT #[ o.id % 2 ]# AS bucket, o.code AS code, o.status AS status FROM orders AS o"


async def test_a_bucket_at_the_head_of_the_key_is_not_taken_for_the_main_key(world):
    await stock(world)
    definitions = script(v=BUCKETED.replace("SELECT", "SELECT o.id AS id,"))
    async with world.running(definitions, {"view.v.key": "bucket, code"}) as engine:
        await world.sql("UPDATE orders SET code = 'z'u WHERE id = 1")
        await world.assert_converges(engine)


async def test_a_function_at_the_head_of_the_key_narrows_the_read_until_there_is_an_index(world):
    await stock(world)
    definitions = script(v=BUCKETED.replace("SELECT", "SELECT o.id AS id,"))
    await world.engine(definitions, {"view.v.key": "bucket, code"}).setup()
    await world.sql("ALTER TABLE v DROP INDEX ydbmv_id")
    async with world.engine(definitions).running() as engine:
        await engine.caught_up()
        world.server.queries.clear()
        await world.sql("UPDATE orders SET code = 'z'u WHERE id = 1")
        await engine.caught_up()
        assert not world.server.queries.scans["v"]
        await world.assert_converges(engine)


async def test_a_repair_does_not_pass_a_view_whose_key_is_not_one_to_one_after_all(world):
    await stock(world)
    async with world.running(script(v=BUCKETED), {"view.v.key": "bucket, code", "job.apply.threads": 1}) as engine:
        assert "deletes another's view rows" in str(await engine.validate())
        await set_status(world, 1, "paid")
        await engine.caught_up()
        assert not (await engine.verify("v", repair=True)).ok


async def test_an_extra_row_is_found_under_a_key_that_holds_the_main_key_twice(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (2, 3)")
    async with world.running(script(v=WITH_ITEMS.replace("i.id AS", "i.order_id AS")), {"view.v.key": "id, item"}) as m:
        await world.sql("UPSERT INTO v (id, item) VALUES (3, 2)")
        assert (await m.verify("v")).extra == 1
        await m.scan("v")
        await world.assert_converges(m)


async def test_a_new_dictionary_row_that_is_all_null(world):
    await world.sql("CREATE TABLE t (id Int32, x Int32, PRIMARY KEY (id))", "UPSERT INTO t (id, x) VALUES (1, 1)")
    async with world.running(script(v="SELECT t.id AS id, t.x AS x FROM t AS t", batch=["t"])) as engine:
        await world.sql("UPSERT INTO t (id, x) VALUES (NULL, NULL)")
        await world.assert_converges(engine)


async def test_a_view_on_a_view_whose_destination_is_the_same_database(world):
    await stock(world)
    first, settings = script(u=JOINED).replace("`u` AS", "`u` DESTINATION same AS"), {"same.ydb.url": world.url}
    await world.engine(first, settings).setup()
    second = script(v="SELECT u.id AS id, u.status AS status FROM u AS u", handler="g")
    async with world.running(first + second, settings) as engine:
        world.faults.delay_queries("UPSERT INTO `/local/u`", 0.5)
        world.faults.delay_queries("UPSERT INTO `/local/v`", 0.5)
        await set_status(world, 1, "paid")
        await world.assert_converges(engine, second)
        assert (1, "paid") in await world.rows("v", "id, status")


async def test_a_column_that_is_named_with_an_escape_is_watched(world):
    await stock(world, orders=1)
    async with world.running(script(v=r"SELECT o.id AS id, #[ o.`\x63ode` ]# AS x FROM orders AS o")) as engine:
        await world.sql("UPDATE orders SET code = 'changed'u")
        await engine.caught_up()
        assert await world.rows("v", "x") == [("changed",)]
