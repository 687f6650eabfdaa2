"""Hot queries stay look-ups, and no query joins a whole table."""

import pytest

from materializer import MaterializerError
from materializer.planning.joins import binding
from tests.shop import JOINED, WITH_ITEMS, stock
from tests.world import script

SMALL_JOINS = pytest.mark.parametrize("world_options", [{"join_limit_bytes": 2000}])
NO_MAIN_KEY = script(
    v="SELECT o.code AS code, c.name AS name FROM orders AS o INNER JOIN customers AS c ON c.id = o.customer_id"
)


def scans_of_user_tables(world):
    return {table for table in world.server.queries.scans if not table.startswith("mv/")}


async def codes(engine):
    return [problem.code for problem in (await engine.validate()).problems]


@pytest.mark.parametrize(
    "condition", ["o.customer_id != 0", "c.id NOT BETWEEN 7 AND 9", "o.id < 3 OR o.id > 5", "c.id IN (1, 2, 3, 4, 5)"]
)
async def test_a_filter_on_a_key_costs_no_scan(world, condition):
    await stock(world, orders=200, customers=50)
    async with world.running(script(v=f"{JOINED} WHERE #[ {condition} ]#")) as engine:
        assert await codes(engine) == []
        world.server.queries.clear()
        await world.sql("UPSERT INTO orders (id, customer_id) VALUES (1, 2)", "DELETE FROM customers WHERE id = 3")
        await engine.caught_up()
        assert world.server.queries.rows_read["customers"] + world.server.queries.rows_read["orders"] < 25
        await world.assert_converges(engine)


async def test_a_main_key_that_is_null_reads_no_partner(world):
    await world.sql(
        "CREATE TABLE a (id Int64, PRIMARY KEY (id))", "CREATE TABLE b (id Int64, a_id Int64, PRIMARY KEY (id))"
    )
    await world.fill("b", 50, id="n")
    async with world.running(
        script(v="SELECT a.id AS id, b.id AS b_id FROM a AS a JOIN b AS b ON b.a_id = a.id")
    ) as engine:
        world.server.queries.clear()
        await world.sql("UPSERT INTO a (id) VALUES (NULL)")
        await engine.caught_up()
        assert world.server.queries.rows_read["b"] == 0
        await world.assert_converges(engine)


async def test_check_warns_when_the_servers_plan_scans(world, monkeypatch):
    await stock(world)
    engine = world.engine(script(v=f"{JOINED} WHERE #[ o.customer_id != 0 ]#"))
    await engine.setup()
    select = binding.BoundPart.select
    monkeypatch.setattr(
        binding.BoundPart, "select", lambda *given, **more: select(*given, **more).replace("Likely", "")
    )
    [problem] = (await engine.validate()).problems
    assert (problem.code, problem.severity, problem.view) == ("table-scan", "warning", "v")
    assert problem.message.endswith("/customers")


DAY = "CAST(CAST(n AS Uint16) AS Date)"
VALUES = {
    "String": "CAST(n AS String)",
    "Utf8": "CAST(n AS Utf8)",
    "Date": DAY,
    "Timestamp": f"CAST({DAY} AS Timestamp)",
    "Int64": "n",
    "Decimal(22,9)": "CAST(n AS Decimal(22,9))",
}
JOINS_NOTHING = {
    "String": "'\\xff'",
    "Timestamp": "Timestamp('1970-01-02T00:00:01Z')",
    "Decimal(22,9)": "Decimal('1.5', 22, 9)",
    "Int64": "1000000000000000l",
}


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("types", [("String", "Utf8"), ("Timestamp", "Date"), ("Decimal(22,9)", "Int64")])
async def test_a_join_of_unlike_types_is_a_look_up_both_ways(world, types, flipped):
    own, theirs = reversed(types) if flipped else types
    await world.sql(
        f"CREATE TABLE m (id Int64 NOT NULL, k {own}, PRIMARY KEY (id))",
        f"CREATE TABLE d (k {theirs}, name Text, PRIMARY KEY (k))",
    )
    await world.fill("m", 40, id="n", k=VALUES[own])
    await world.fill("d", 40, k=VALUES[theirs], name="CAST(n AS Utf8)")
    await world.sql(f"UPSERT INTO m (id, k) VALUES (99, {JOINS_NOTHING.get(own, 'NULL')})")
    definitions = script(v="SELECT m.id AS id, d.name AS name FROM m AS m INNER JOIN d AS d ON d.k = m.k")
    async with world.running(definitions) as engine:
        assert await codes(engine) == []
        world.server.queries.clear()
        await world.fill("d", 1, first=1, k=VALUES[theirs], name="'changed'u")
        await world.sql(f"UPSERT INTO d (k, name) VALUES ({JOINS_NOTHING.get(theirs, 'NULL')}, 'stray'u)")
        await engine.caught_up()
        assert scans_of_user_tables(world) == set()
        assert await world.rows("v") == sorted(((n, "changed" if n == 1 else str(n)) for n in range(40)), key=repr)


async def test_asking_for_the_types_of_expressions_reads_no_row(world):
    await stock(world)
    await world.fill("items", 100, id="n", order_id="n % 10")
    query = WITH_ITEMS.replace("i.title AS", "#[ i.title || o.code ]# AS")
    world.server.queries.clear()
    assert "missing-index" in await codes(world.engine(script(v=query)))
    assert not world.server.queries.rows_read


@SMALL_JOINS
async def test_a_view_larger_than_a_join_may_be_is_filled_verified_and_scanned(world):
    await stock(world, orders=600)
    async with world.running(NO_MAIN_KEY, {"view.v.key": "code"}) as engine:
        await world.assert_converges(engine)
        await world.sql("DELETE FROM orders WHERE id IN (5, 599)", "DELETE FROM v WHERE code = '300'u")
        result = await engine.verify("v")
        assert (result.extra, result.missing, result.stale) == (2, 1, 0)
        await engine.scan("v")
        await world.assert_converges(engine)


@SMALL_JOINS
async def test_a_rebuild_of_such_a_view_finds_collisions_and_split_points(world):
    await stock(world, orders=600)
    rekeyed = script(v=JOINED.replace("o.id AS id", "o.id AS id, o.code AS code"))
    settings = {"view.v.key": "code", "view.v.partitioning.count": 3}
    async with world.running(script(v=JOINED)):
        await world.sql("UPSERT INTO orders (id, code) VALUES (590, '7'u)")
        engine = world.engine(rekeyed, settings)
        with pytest.raises(MaterializerError, match=r"'7'"):
            await engine.rebuild("v")
        await world.sql("UPSERT INTO orders (id, code) VALUES (590, '590'u)")
        assert any("PARTITION_AT_KEYS" in each for each in (await engine.plan_rebuild("v")).statements)
        await engine.rebuild("v")
        await world.assert_converges(engine)


@SMALL_JOINS
async def test_a_key_whose_rows_are_too_many_for_a_join_is_sliced(world):
    await stock(world)
    await world.fill("items", 400, id="n", order_id="1l", title="CAST(n AS Utf8)")
    query = (
        "SELECT o.id AS id, i.id AS item, i.title AS title, c.name AS name FROM orders AS o"
        " INNER JOIN items AS i ON i.order_id = o.id INNER JOIN customers AS c ON c.id = o.customer_id"
    )
    async with world.running(script(v=query)) as engine:
        await world.sql("UPDATE customers SET name = 'renamed'u")
        assert (await engine.caught_up()).ok
        await world.assert_converges(engine)
        assert (await engine.verify("v")).ok
