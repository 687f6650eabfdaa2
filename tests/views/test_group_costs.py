"""A change costs the same in a group of any size. `benchmarks/groups.py` measures the time and the memory."""

import pytest

from materializer.localdb.status import Status
from tests.world import script, until

SMALL, LARGE = 20, 300
MOST_ROWS = 40
TABLES = (
    "CREATE TABLE shops (id Int64 NOT NULL, name Text, PRIMARY KEY (id))",
    "CREATE TABLE sales (id Int64 NOT NULL, shop Int64, amount Int64, INDEX by_shop GLOBAL ON (shop),"
    " PRIMARY KEY (id))",
)
AGGREGATES = "COUNT(*) AS n, SUM(s.amount) AS amount, MIN(s.amount) AS least, MAX(s.amount) AS most"
BY_SHOP = f"SELECT s.shop AS shop, {AGGREGATES} FROM sales AS s GROUP BY s.shop"
WITH_NAME = (
    f"SELECT h.id AS shop, h.name AS name, {AGGREGATES} FROM sales AS s"
    " INNER JOIN shops AS h ON h.id = s.shop GROUP BY h.id"
)
FAST_FILL = {"job.scan.rate": 10**6}


async def stock(world, sizes):
    """Makes a group for each shop, and returns the ids of its sales, which are also their amounts."""
    await world.sql(*TABLES)
    await world.fill("shops", 3, id="n", name="'old'u")
    ids = {shop: range(at * LARGE, at * LARGE + size) for at, (shop, size) in enumerate(sizes.items())}
    for shop, own in ids.items():
        await world.fill("sales", len(own), own.start, id="n", shop=f"CAST({shop} AS Int64)", amount="n")
    return ids


async def rows_read_for(world, statement):
    """The rows that are read on a change's way to the view. Notices are deleted later, and many at a time."""
    log = world.server.queries
    with world.faults.hold_feed():
        await world.sql(statement)
        log.clear()
    await until(lambda: log.rows_written["v"])
    own = [query for query in log if any(map(is_data, {*query.rows_read, *query.rows_written}))]
    return sum(sum(query.rows_read.values()) for query in own if "$handled" not in query.text)


def is_data(table):
    return table in ("sales", "shops", "v") or "/helpers/" in table


async def test_a_change_reads_as_much_in_a_large_group_as_in_a_small_one(world):
    ids = await stock(world, {1: SMALL, 2: LARGE, "NULL": LARGE})
    async with world.running(script(v=BY_SHOP), FAST_FILL) as engine:
        costs = {
            shop: [
                await rows_read_for(world, f"UPDATE sales SET amount = amount + 1 WHERE id = {own[5]}"),
                await rows_read_for(world, f"DELETE FROM sales WHERE id = {own[-1]}"),
            ]
            for shop, own in ids.items()
        }
        assert costs[1] == costs[2] == costs["NULL"]
        assert max(costs[1]) <= MOST_ROWS
        await world.assert_converges(engine)


async def test_a_carried_column_costs_as_much_in_a_large_group_as_in_a_small_one(world):
    ids = await stock(world, {1: SMALL, 2: LARGE})
    async with world.running(script(v=WITH_NAME), FAST_FILL) as engine:
        costs = {
            shop: [
                await rows_read_for(world, f"DELETE FROM sales WHERE id = {own[0]}"),
                await rows_read_for(world, f"DELETE FROM sales WHERE id = {own[-1]}"),
            ]
            for shop, own in ids.items()
        }
        assert costs[1] == costs[2]
        assert max(costs[1]) <= MOST_ROWS
        await engine.caught_up()
        assert await world.rows("v", "shop, name, n") == [(1, "old", SMALL - 2), (2, "old", LARGE - 2)]


@pytest.mark.parametrize(("join", "count"), [("JOIN", "*"), ("LEFT JOIN", "s.id"), ("LEFT JOIN", "*")])
async def test_a_change_does_not_read_its_siblings_though_the_query_starts_from_their_parent(world, join, count):
    ids = await stock(world, {1: SMALL, 2: LARGE})
    query = f"SELECT h.id, h.name, COUNT({count}) AS n FROM shops h {join} sales s ON s.shop = h.id GROUP BY h.id"
    async with world.running(f"CREATE MATERIALIZED VIEW v AS {query};", FAST_FILL) as engine:
        for own in ids.values():
            assert await rows_read_for(world, f"DELETE FROM sales WHERE id = {own[5]}") <= MOST_ROWS
            await engine.caught_up()
        assert {(1, SMALL - 1), (2, LARGE - 1)} <= set(await world.rows("v", "id, n"))


async def test_lanes_that_all_change_one_group_never_conflict(world):
    await stock(world, {1: LARGE})
    async with world.running(script(v=BY_SHOP), {"job.batch.select": 20, **FAST_FILL}) as engine:
        log = world.server.queries
        with world.faults.hold_feed():
            await world.sql("UPDATE sales SET amount = -amount")
            log.clear()
        await engine.caught_up()
        assert len(log.matching("$deltas")) >= LARGE // 20
        assert [query.text for query in log if query.status is Status.ABORTED] == []
        await world.assert_converges(engine)
