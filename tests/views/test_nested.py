"""What subqueries and windows cost, when they park a row, and how they are mended."""

import pytest

from tests.views.grouped import SALES, after, helper, view

SHOPS = "CREATE TABLE shops (code Utf8 NOT NULL, city Utf8, PRIMARY KEY (code))"
OF_SHOP = "FROM sales s WHERE s.shop = h.code"
RANKED = "SELECT shop, id, {}() OVER (PARTITION BY shop ORDER BY amount DESC) AS place FROM sales"
TOP = f"SELECT * FROM ({RANKED.format('ROW_NUMBER')}) r WHERE place <= 3"
RUNNING = "SELECT id, SUM(amount) OVER (PARTITION BY shop ORDER BY id) AS balance FROM sales"


async def create_shops(world, sales):
    """So many sales in the shop `a`, and two in `b`."""
    await world.sql(SALES, SHOPS, "UPSERT INTO shops (code) VALUES ('a'u), ('b'u)")
    await world.fill("sales", sales + 2, id="n", shop=f"IF(n < {sales}, 'a'u, 'b'u)", amount="n")


async def cost_of(world, engine, statement):
    """The rows that a change makes the engine read outside its control tables, and those it writes to the view."""
    world.server.queries.clear()
    await world.sql(statement)
    await engine.caught_up()
    queries = world.server.queries
    read = sum(n for table, n in queries.rows_read.items() if not table.startswith("mv/") or "helpers/" in table)
    return read, queries.rows_written["v"]


@pytest.mark.parametrize(
    ("query", "writes"),
    [
        (TOP, [4, 0, 4]),  # A new first row moves two others down, and one out.
        (f"SELECT id FROM ({RANKED.format('RANK')}) r WHERE place < 4", [2, 0, 2]),
        ("SELECT id FROM sales ORDER BY amount DESC LIMIT 3", [2, 0, 2]),
        (f"SELECT code FROM shops h WHERE EXISTS (SELECT 1 {OF_SHOP})", [0, 0, 0]),
        (f"SELECT code, (SELECT COUNT(*) {OF_SHOP}) > 5 AS is_busy FROM shops h", [0, 0, 0]),
        (f"SELECT code, (SELECT id {OF_SHOP} ORDER BY amount DESC LIMIT 1) AS best FROM shops h", [1, 0, 1]),
    ],
)
async def test_a_change_costs_little_whatever_its_partition_holds(world, query, writes):
    await create_shops(world, 400)
    changes = [
        "UPSERT INTO sales (id, shop, amount) VALUES (900, 'a'u, 900)",
        "UPSERT INTO sales (id, shop, amount) VALUES (7, 'a'u, 8)",
        "DELETE FROM sales WHERE id = 900",
    ]
    async with world.running(view(query)) as engine:
        costs = [await cost_of(world, engine, change) for change in changes]
    assert max(read for read, _ in costs) < 40
    assert [written for _, written in costs] == writes


async def test_a_top_that_is_keyed_by_its_places_parks_nothing_as_rows_change_places(world):
    await create_shops(world, 400)
    async with world.running(view(TOP, "PRIMARY KEY (shop, place)")) as engine:
        assert "lanes: one" not in await engine.explain("v")
        read, written = await cost_of(world, engine, "UPSERT INTO sales (id, shop, amount) VALUES (900, 'a'u, 900)")
        assert (read < 40, written, world.server.queries.rows_written["mv/parked"]) == (True, 3, 0)
        assert (await world.rows("v", "shop, place, id"))[:3] == [("a", 1, 900), ("a", 2, 399), ("a", 3, 398)]


async def test_a_child_reads_only_its_own_parents_children(world):
    await create_shops(world, 400)
    query = f"SELECT code, (SELECT JSON_ARRAYAGG(amount ORDER BY id) {OF_SHOP}) AS amounts FROM shops h"
    async with world.running(view(query)) as engine:
        read, written = await cost_of(world, engine, "UPSERT INTO sales (id, shop, amount) VALUES (900, 'b'u, 1)")
        assert (read < 20, written) == (True, 1)
        swap = "DELETE FROM sales WHERE id = 900; UPSERT INTO sales (id, shop, amount) VALUES (900, 'b'u, 1)"
        assert (await cost_of(world, engine, swap))[1] == 0
        assert await world.sql("SELECT CAST(amounts AS Utf8) AS a FROM v WHERE code = 'b'u") == [{"a": "[400,401,1]"}]


async def test_a_scalar_subquery_with_two_rows_parks_its_key(world):
    await create_shops(world, 1)
    async with world.running(view(f"SELECT code, (SELECT amount {OF_SHOP}) AS amount FROM shops h")) as engine:
        assert await world.rows("v", "code, amount") == [("a", 0)]
        [parked] = await engine.parked("v")
        assert (parked.key, "gives several rows" in parked.error) == (("b",), True)
        assert await after(world, engine, "DELETE FROM sales WHERE id = 1", columns="code, amount") == [
            ("a", 0),
            ("b", 2),
        ]
        assert not await engine.parked("v")


async def test_a_large_partition_is_kept_and_one_beyond_the_limit_is_parked(world):
    await create_shops(world, 30)
    world.tune(plans={"most_rows": 10, "most_rows_in_a_partition": 31})

    def balances(ids):
        return sorted(((n, sum(each for each in ids if each <= n)) for n in ids), key=repr)

    async def of_first_shop(statement):
        return [row for row in await after(world, engine, statement, columns="id, balance") if row[0] not in (30, 31)]

    async with world.running(view(RUNNING)) as engine:
        assert await of_first_shop("DELETE FROM sales WHERE id = 5") == balances({*range(30)} - {5})
        assert (await engine.verify("v")).ok
        await of_first_shop("UPSERT INTO sales (id, shop, amount) VALUES (5, 'a'u, 5), (40, 'a'u, 40), (41, 'a'u, 41)")
        [parked] = await engine.parked("v")
        assert (parked.key, "more than 31 rows" in parked.error) == (("a",), True)
        assert await of_first_shop("DELETE FROM sales WHERE id = 41") == balances({*range(30), 40})
        assert not await engine.parked("v")


async def test_a_rank_keeps_all_its_ties(world):
    await create_shops(world, 30)
    async with world.running(view(f"SELECT id FROM ({RANKED.format('RANK')}) r WHERE place = 1")) as engine:
        rows = await after(world, engine, "UPDATE sales SET amount = 1 WHERE id > 0", columns="id")
        assert sorted(rows) == [(n,) for n in range(1, 32)]


async def test_a_running_sum_that_overflows_parks_only_its_row(world):
    await world.sql(SALES, f"UPSERT INTO sales (id, amount) VALUES (1, {2**63 - 1}), (2, 1), (3, -5)")
    async with world.running(view(RUNNING)) as engine:
        assert await world.rows("v", "id, balance") == [(1, 2**63 - 1), (3, 2**63 - 5)]
        [parked] = await engine.parked("v")
        assert "a SUM overflows Int64" in parked.error


async def test_verify_finds_and_mends_damage_in_each_step_and_a_rebuild_and_a_drop_take_the_helpers_along(world):
    await create_shops(world, 5)
    async with world.running(view(TOP)) as engine:
        right = await world.rows("v")
        members, windows = await helper(world, "members1"), await helper(world, "windows1")
        for table, damage in (
            (members, "UPDATE `{}` SET sort1 = '' WHERE _mv_id = 0"),
            (windows, "UPDATE `{}` SET rownumber1 = 7 WHERE _mv_id = 4"),
            (windows, "UPSERT INTO `{}` (_mv_shop, _mv_id, rownumber1) VALUES ('gone'u, 77, 1)"),
        ):
            await world.sql(damage.format(table))
            assert (await engine.verify("v")).examples[0].helper == f"/local/{table}"
            assert (await engine.verify("v", repair=True)).ok
            assert (await engine.verify("v")).ok
        await engine.rebuild("v")
        assert await world.rows("v") == right
    await engine.drop("v")
    assert not (await world.driver.scheme_client.list_directory(f"{world.database}/mv/helpers")).children


async def test_a_new_column_that_would_capture_an_outer_name_is_warned_of(world):
    await world.sql(SALES, SHOPS)
    engine = world.engine(view("SELECT code, (SELECT COUNT(*) FROM sales WHERE shop = city) AS n FROM shops"))
    await engine.setup()
    await world.sql("ALTER TABLE sales ADD COLUMN city Utf8")
    assert [problem.code for problem in (await engine.validate()).problems] == ["outdated-names"]
