"""Totals are exactly right at the edges of their types."""

import datetime as dt
import math
from decimal import Decimal

import pytest

from materializer import DefinitionError
from tests.views.grouped import SALES, after, view

LARGEST = 2**63 - 1
RECOMPUTE = "OPTIONS RECOMPUTE 'true'"


@pytest.mark.parametrize("options", ["", RECOMPUTE])
async def test_an_overflow_parks_only_its_group_and_passes(world, options):
    await world.sql(SALES, f"UPSERT INTO sales (id, shop, amount) VALUES (1, 'a', {LARGEST}), (2, 'b', 1)")
    query = "SELECT shop, SUM(amount) AS amount, SUM(price) AS price FROM sales GROUP BY shop"
    nines = "9" * 33 + ".99"
    async with world.running(view(query, options)) as engine:
        rows = await after(
            world,
            engine,
            "UPSERT INTO sales (id, shop, amount) VALUES (3, 'a', 1), (4, 'b', 1)",
            f"UPSERT INTO sales (id, shop, price) VALUES (5, 'c', Decimal('{nines}', 35, 2))",
            columns="shop, amount",
        )
        assert rows == [("a", LARGEST), ("b", 2), ("c", None)]
        await world.sql("UPSERT INTO sales (id, shop, price) VALUES (6, 'c', Decimal('0.01', 35, 2))")
        parked = {each.key: each.error for each in (await engine.caught_up()).parked}
        assert parked.keys() == {("a",), ("c",)}
        assert "a SUM overflows Int64" in parked["a",] and "a SUM overflows Decimal(35,2)" in parked["c",]
        await world.sql("UPSERT INTO sales (id, shop, amount) VALUES (7, 'a', -5)", "DELETE FROM sales WHERE id = 6")
        assert (await engine.caught_up()).ok
        rows = await world.sql("SELECT shop, amount, CAST(price AS Utf8) AS price FROM v ORDER BY shop")
        assert [tuple(row.values()) for row in rows] == [("a", LARGEST - 4, None), ("b", 2, None), ("c", None, nines)]
        assert (await engine.verify("v")).ok


async def test_an_overflow_is_not_taken_for_a_join_with_no_match(world):
    totals = "(SELECT shop, SUM(amount) AS total FROM sales GROUP BY shop) t"
    running = "(SELECT id, SUM(amount) OVER (PARTITION BY shop ORDER BY id) AS total FROM sales) t"
    failing = {
        "inner_join": f"SELECT t.shop, g.name FROM {totals} JOIN goals g ON g.id = t.total - 1",
        "in_a_nest": f"SELECT n.id, x.name FROM goals n LEFT JOIN (SELECT t.shop, g.name FROM {totals}"
        " JOIN goals g ON g.id = t.total) x ON x.shop = n.name",
        "no_partner": f"SELECT t.shop FROM {totals} WHERE NOT EXISTS (SELECT 1 FROM goals g WHERE g.id = t.total)",
        "is_in": "SELECT shop FROM sales GROUP BY shop HAVING SUM(amount) IN (SELECT id FROM goals)",
        "by_a_window": f"SELECT t.id, g.name FROM {running} LEFT JOIN goals g ON g.id = t.total",
        "by_a_wider_type": f"SELECT g.id, t.shop FROM goals g JOIN {totals} ON g.id = t.total",
    }
    exact = f"SELECT g.id, t.shop FROM goals g LEFT JOIN {totals} ON t.total = g.signed"
    await world.sql(
        SALES,
        "CREATE TABLE goals (id Uint64 NOT NULL, name Utf8, signed Int64, PRIMARY KEY (id))",
        f"UPSERT INTO goals (id, name, signed) VALUES ({LARGEST + 1}ul, 'a', {LARGEST})",
        "UPSERT INTO sales (id, shop) VALUES (0, 'a')",
    )
    with pytest.raises(DefinitionError, match="would pass for no match"):
        await world.engine(view(exact.replace("g.signed", "g.id"))).setup()
    definitions = "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};" for name, query in failing.items())
    async with world.running(definitions + view(exact), {"job.apply.threads": 1}) as engine:
        # The sum is NULL before and after, so only its fault tells of the change.
        await world.sql(f"UPSERT INTO sales (id, shop, amount) VALUES (1, 'a', {LARGEST}), (2, 'a', 1)")
        parked = (await engine.caught_up()).parked
        assert {each.view for each in parked if "a SUM overflows Int64" in each.error} == failing.keys()
        assert await world.rows("v", "shop") == [(None,)]
        assert await after(world, engine, "DELETE FROM sales WHERE id = 2", columns="shop") == [("a",)]
        assert not await engine.parked()


async def test_floats_do_not_drift_and_a_sum_returns_to_null(world):
    await world.sql(SALES, "UPSERT INTO sales (id, weight) VALUES (1, 0.1), (2, 0.2), (3, NULL)")
    query = "SELECT shop, SUM(weight) AS total, MIN(weight) AS least FROM sales GROUP BY shop"
    async with world.running(view(query)) as engine:
        for wild, total, least in (("1e300", 1e300, 0.1), ("Double('-inf')", -math.inf, -math.inf)):
            write = f"UPSERT INTO sales (id, weight) VALUES (4, {wild})"
            assert await after(world, engine, write, columns="shop, total, least") == [(None, total, least)]
        write = "UPSERT INTO sales (id, weight) VALUES (4, Double('nan'))"
        [(total, least)] = await after(world, engine, write, columns="total, least")
        assert math.isnan(total) and least == 0.1
        assert (await engine.verify("v")).ok
        assert await after(world, engine, "DELETE FROM sales WHERE id = 4", columns="total") == [(0.1 + 0.2,)]
        assert await after(world, engine, "DELETE FROM sales WHERE id < 3", columns="total, least") == [(None, None)]
        assert await after(world, engine, "DELETE FROM sales", columns="total") == []


async def test_both_zeros_are_one_group_and_so_are_all_nans(world):
    values = "(1, 0.0), (2, -0.0), (3, Double('nan')), (4, -Double('nan')), (5, -1.5), (6, NULL)"
    await world.sql(SALES, f"UPSERT INTO sales (id, weight) VALUES {values}")
    async with world.running(view("SELECT weight, COUNT(*) AS n FROM sales GROUP BY weight")) as engine:
        rows = await world.rows("v", "weight, n")
        assert {repr(weight and weight + 0): n for weight, n in rows} == {"0.0": 2, "nan": 2, "-1.5": 1, "None": 1}
        assert (await engine.verify("v")).ok


async def test_a_day_in_a_zone_has_25_hours_when_the_clocks_go_back(world):
    moments = ["10-26T21:59:59.999999", "10-26T22:00:00", "10-27T22:59:59.999999", "10-27T23:00:00"]
    values = ", ".join(f"({at}, Timestamp('2024-{moment}Z'))" for at, moment in enumerate(moments))
    await world.sql(SALES, f"UPSERT INTO sales (id, at) VALUES {values}")
    query = "SELECT DATE_TRUNC('day', at, 'Europe/Berlin') AS day, COUNT(*) AS n FROM sales GROUP BY day"
    async with world.running(view(query)):
        starts = [dt.datetime(2024, 10, 25, 22), dt.datetime(2024, 10, 26, 22), dt.datetime(2024, 10, 27, 23)]
        assert await world.rows("v", "day, n") == list(zip(starts, [1, 2, 1], strict=True))


async def test_each_type_is_grouped_ranked_and_carried(world):
    await world.sql(
        """CREATE TABLE things (
            id Uuid NOT NULL, tag String, size DyNumber, span Interval, cost Decimal(22, 9), doc Json,
            PRIMARY KEY (id))""",
        """UPSERT INTO things (id, tag, size, span, cost, doc) VALUES
            (Uuid('00000001-0000-0000-0000-000000000000'), '\\xff', DyNumber('10'), Interval('PT1S'),
             Decimal('1', 22, 9), Json('[1]')),
            (Uuid('01000000-0000-0000-0000-000000000000'), '\\xff', DyNumber('9'), Interval('PT2S'),
             Decimal('2', 22, 9), Json('[2]'))""",
    )
    outputs = """MIN(id) AS id, MAX(size) AS size, SUM(span) AS span, AVG(cost) AS mean,
        CAST(SUM(cost) AS Decimal(22, 9)) AS cost, MAX_BY(doc, cost) AS doc"""
    definitions = view(f"SELECT tag, {outputs} FROM things GROUP BY tag")
    definitions += "CREATE MATERIALIZED VIEW each AS SELECT t.*, COUNT(*) AS n FROM things t GROUP BY t.id;"
    async with world.running(definitions) as engine:
        for _ in range(2):
            assert await world.sql("SELECT * FROM v") == await world.sql(
                f"SELECT tag, {outputs} FROM things GROUP BY tag"
            )
            assert (await engine.verify("v")).ok
            await after(world, engine, "DELETE FROM things WHERE span = Interval('PT2S')", columns="tag")
        assert await world.rows("each", "cost, n") == [(Decimal(1), 1)]
        assert (await world.describe("each")).primary_key == ["id"]


async def test_a_source_row_and_a_recomputed_value_that_fail_are_parked(world):
    await world.sql(SALES, "UPSERT INTO sales (id, shop, status, amount) VALUES (1, 'a', '1', 1), (2, 'b', '2', 2)")
    outputs = "SUM(Unwrap(CAST(status AS Int64))) AS total, Unwrap(STDDEV_POP(amount)) AS spread"
    async with world.running(view(f"SELECT shop, {outputs} FROM sales GROUP BY shop")) as engine:
        await world.sql("UPSERT INTO sales (id, shop, status, amount) VALUES (3, 'a', 'x', 1), (2, 'b', '5', NULL)")
        assert {(each.part, each.key) for each in (await engine.caught_up()).parked if each.key == (3,)} == {
            ("members1", (3,))
        }
        assert {each.key for each in await engine.parked("v")} == {(3,), ("b",)}
        mend = "UPSERT INTO sales (id, status, amount) VALUES (3, '3', 3), (2, '5', 2)"
        assert await after(world, engine, mend, columns="shop, total, spread") == [("a", 4, 1.0), ("b", 5, 0.0)]
        assert not await engine.parked("v")
