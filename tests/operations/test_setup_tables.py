"""The table that `setup` chooses must hold every row and every value of the query."""

import contextlib

import pytest

from materializer import DefinitionError
from tests.shop import JOINED, ORDERS, stock
from tests.world import script


@pytest.mark.parametrize(
    ("placeholder", "kind", "value"),
    [
        ("0", "Double", "12.5"),
        ("#[ Decimal('1', 10, 2) ]#", "Decimal(22,9)", "Decimal('12.555', 22, 9)"),
        ("#[ Date('2020-01-01') ]#", "Timestamp", "Timestamp('2020-01-02T03:04:05Z')"),
    ],
)
async def test_a_placeholder_in_one_part_rounds_no_value_of_another(world, placeholder, kind, value):
    await stock(world, orders=2)
    await world.sql(
        f"CREATE TABLE payments (id Int64 NOT NULL, x {kind}, PRIMARY KEY (id))",
        f"UPSERT INTO payments (id, x) VALUES (1, {value})",
    )
    query = (
        f"(SELECT 'order'u AS kind, o.id AS id, {placeholder} AS x FROM orders AS o) AS a"
        " UNION ALL (SELECT 'payment'u AS kind, p.id AS id, p.x AS x FROM payments AS p) AS b"
    )
    async with world.running(script(v=query)) as engine:
        assert await world.sql("SELECT x FROM v WHERE kind = 'payment'u") == await world.sql("SELECT x FROM payments")
        assert len(await world.rows("v")) == 3
        assert (await engine.validate()).problems == ()


async def tagged(world, link_key):
    await stock(world, orders=2)
    await world.sql(
        "CREATE TABLE tags (id Int64 NOT NULL, name Text, PRIMARY KEY (id))",
        f"CREATE TABLE links (id Int64, order_id Int64, tag_id Int64, PRIMARY KEY ({link_key}))",
        "UPSERT INTO tags (id, name) VALUES (1, 'red'u), (2, 'blue'u)",
        "UPSERT INTO links (id, order_id, tag_id) VALUES (1, 1, 1), (2, 1, 2)",
    )


@pytest.mark.parametrize(
    ("link_key", "join", "tag"),
    [("order_id, tag_id", "INNER", "t.id"), ("id", "LEFT", "t.id"), ("id", "INNER", "l.tag_id")],
)
async def test_a_many_to_many_view_is_keyed_by_both_sides(world, link_key, join, tag):
    await tagged(world, link_key)
    query = (
        f"SELECT o.id AS id, {tag} AS tag, t.name AS name FROM orders AS o"
        f" {join} JOIN links AS l ON l.order_id = o.id {join} JOIN tags AS t ON t.id = l.tag_id"
    )
    async with world.running(script(v=query)):
        assert (await world.describe("v")).primary_key == ["id", "tag"]
        assert await world.sql("SELECT tag FROM v WHERE id = 1 ORDER BY tag") == [{"tag": 1}, {"tag": 2}]


UNTAGGED = "(SELECT o.id AS id FROM orders AS o) AS a UNION ALL (SELECT c.id AS id FROM customers AS c) AS b"


@pytest.mark.parametrize(
    ("query", "code"),
    [
        (
            "SELECT o.id AS id, l.tag_id AS tag FROM orders AS o INNER JOIN links AS l ON l.order_id = o.id",
            "duplicate-key",
        ),
        ("SELECT #[ o.id / 5 ]# AS page FROM orders AS o", "assumed-one-to-one"),
        (UNTAGGED, "parts-overlap"),
    ],
)
async def test_setup_warns_once_of_a_key_under_which_rows_may_be_lost(world, caplog, query, code):
    await tagged(world, "id")
    for _ in range(2):
        await world.engine(script(v=query)).setup()
    assert caplog.text.count(f"[{code}]") == 1


async def test_and_of_an_edit_that_brings_that_about(world, caplog):
    await stock(world)
    async with world.running(script(v="SELECT o.id AS id FROM orders AS o")):
        await world.engine(script(v=UNTAGGED)).setup()
    assert "[parts-overlap]" in caplog.text


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT #[ o.id % 4 ]# AS shard, #[ o.id + 1000 ]# AS number FROM orders AS o", ["number"]),
        (
            "(SELECT 1 AS kind, c.id AS page, #[ c.id * 5 ]# AS id FROM customers AS c) AS a"
            " UNION ALL (SELECT 2 AS kind, #[ o.id / 5 ]# AS page, o.id AS id FROM orders AS o) AS b",
            ["page", "id", "kind"],
        ),
    ],
)
async def test_an_expression_is_taken_for_the_main_key_only_if_nothing_surer_is_there(world, query, key):
    await stock(world)
    async with world.running(script(v=query)) as engine:
        assert (await world.describe("v")).primary_key == key
        await world.assert_converges(engine)


async def test_a_constant_that_its_column_rounds_is_warned_of_and_a_rebuild_mends_it(world):
    await stock(world, orders=1)
    async with world.running(script(v="SELECT o.id AS id, 1 AS rate FROM orders AS o")):
        pass
    async with world.running(script(v="SELECT o.id AS id, #[ 0.5 ]# AS rate FROM orders AS o")) as engine:
        assert [problem.code for problem in (await engine.validate()).problems] == ["loose-conversion"]
        await engine.rebuild("v")
        assert await world.rows("v", "rate") == [(0.5,)]


async def test_a_column_that_has_always_rounded_keeps_its_type_in_a_rebuild(world):
    await stock(world, orders=1)
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, rate Int32, PRIMARY KEY (id))")
    async with world.running(script(v="SELECT o.id AS id, #[ 0.5 ]# AS rate FROM orders AS o")) as engine:
        assert (await engine.plan_rebuild("v")).changes == ()


async def test_a_column_that_setup_adds_is_filled_in_a_view_that_has_no_record(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    await world.sql(f"UPSERT INTO v {JOINED}")
    async with world.running(script(v=JOINED.replace("SELECT", "SELECT o.code AS code,"))) as engine:
        await world.assert_converges(engine)


async def test_a_key_in_a_wider_decimal_still_leads_to_its_row(world):
    await world.sql(
        "CREATE TABLE t (k Decimal(10,2), n Int32, PRIMARY KEY (k))",
        "CREATE TABLE v (k Decimal(22,9), n Int32, PRIMARY KEY (k))",
        "UPSERT INTO t (k, n) VALUES (Decimal('1.5', 10, 2), 1), (Decimal('2.5', 10, 2), 2)",
    )
    async with world.running(script(v="SELECT t.k AS k, t.n AS n FROM t AS t")) as engine:
        await world.sql("DELETE FROM t WHERE n = 1")
        await engine.caught_up()
        assert await world.rows("v", "n") == [(2,)]


async def test_a_view_on_an_output_that_was_renamed_is_warned_of(world, caplog):
    await stock(world)
    top = script(w="SELECT v.id AS id, v.status AS status FROM v AS v", handler="g")
    await world.engine(ORDERS + top).setup()
    edited = world.engine(ORDERS.replace("AS status", "AS state") + top)
    await edited.setup()
    assert "status is not an output of the view v" in caplog.text
    assert [problem.code for problem in (await edited.validate()).judged(strict=True).problems] == ["unwritten-column"]


@pytest.mark.parametrize("default", ["", "DEFAULT 0"])
async def test_a_not_null_column_with_no_output_stops_setup_before_it_adds_anything(world, default):
    await stock(world)
    await world.sql(f"CREATE TABLE v (id Int64 NOT NULL, n Int64 NOT NULL {default}, PRIMARY KEY (id))")
    with contextlib.nullcontext() if default else pytest.raises(DefinitionError, match="rebuild start"):
        await world.engine(ORDERS).setup()
    assert len((await world.describe("v")).columns) == (4 if default else 2)
