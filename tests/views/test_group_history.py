"""With SKIP_DELETES, deleted rows stay counted."""

import pytest

from materializer import DefinitionError
from tests.views.grouped import SALES, after, helper, view

KEEPING = "OPTIONS SKIP_DELETES 'true'"
PAID = """SELECT shop, COUNT(*) AS n, MAX(amount) AS most, COUNT(DISTINCT amount) AS kinds
FROM sales WHERE status = 'paid' GROUP BY shop"""
FIRST_SALES = (
    "UPSERT INTO sales (id, shop, status, amount) VALUES (1, 'a', 'paid', 9), (2, 'a', 'paid', 2), (3, 'b', 'paid', 1)"
)


async def codes(engine):
    return {problem.code for problem in (await engine.validate()).problems}


async def test_a_deleted_row_stays_counted_and_an_updated_one_moves(world):
    await world.sql(SALES, FIRST_SALES)
    columns = "shop, n, most, kinds"
    async with world.running(view(PAID, KEEPING)) as engine:
        rows = await after(world, engine, "DELETE FROM sales WHERE id = 1", columns=columns)
        assert rows == [("a", 2, 9, 2), ("b", 1, 1, 1)]
        rows = await after(world, engine, "UPDATE sales SET shop = 'a', amount = 2 WHERE id = 3", columns=columns)
        assert rows == [("a", 3, 9, 2)]
        rows = await after(world, engine, "UPDATE sales SET status = 'refunded'", columns=columns)
        assert rows == [("a", 1, 9, 1)]
        await engine.scan("v")
        assert await world.rows("v", columns) == rows
        assert (await engine.verify("v")).ok
        await world.sql(f"DELETE FROM `{await helper(world, 'totals2')}`")
        assert (await engine.verify("v", repair=True)).repaired
        assert await world.rows("v", columns) == rows


async def test_a_scan_keeps_the_values_of_a_deleted_partner(world):
    shops = "CREATE TABLE shops (code Utf8 NOT NULL, city Utf8, PRIMARY KEY (code))"
    await world.sql(SALES, FIRST_SALES, shops, "UPSERT INTO shops (code, city) VALUES ('a', 'Oslo'), ('b', 'Rome')")
    query = "SELECT h.city, SUM(s.amount) AS amount FROM sales s LEFT JOIN shops h ON h.code = s.shop GROUP BY h.city"
    async with world.running(view(query, KEEPING)) as engine:
        rows = await after(world, engine, "DELETE FROM shops WHERE code = 'a'", columns="city, amount")
        await engine.scan("v")
        assert rows == await world.rows("v", "city, amount") == [("Oslo", 11), ("Rome", 1)]
        assert (await engine.verify("v")).ok


async def test_only_a_delete_leaves_a_row_counted_that_the_joins_no_longer_give(world):
    shops = "CREATE TABLE shops (code Utf8 NOT NULL, city Utf8, PRIMARY KEY (code))"
    await world.sql(SALES, FIRST_SALES, shops, "UPSERT INTO shops (code, city) VALUES ('a', 'Oslo'), ('b', 'Rome')")
    queries = {
        "v": "SELECT h.code, h.city, SUM(s.amount) AS amount FROM sales s JOIN shops h ON code = s.shop GROUP BY 1, 2",
        "named": """SELECT h.city, t.amount FROM (SELECT shop, SUM(amount) AS amount FROM sales GROUP BY shop) t
            JOIN shops h ON h.code = t.shop""",
        "listed": "SELECT h.city, COUNT(s.id) AS amount FROM shops h LEFT JOIN sales s ON s.shop = h.code GROUP BY 1",
    }
    definitions = "".join(f"CREATE MATERIALIZED VIEW {name} {KEEPING} AS {query};" for name, query in queries.items())
    async with world.running(definitions) as engine:

        async def views_after(*statements):
            await after(world, engine, *statements, columns="city")
            return [dict(await world.rows(name, "city, amount")) for name in queries]

        moved = await views_after("UPDATE sales SET shop = 'gone' WHERE id = 3")
        assert moved == [{"Oslo": 11}, {"Oslo": 11}, {"Oslo": 2, "Rome": 0}]
        await views_after("DELETE FROM sales WHERE id = 1")
        renamed = await views_after("UPDATE shops SET city = 'Bern' WHERE code = 'a'")
        assert renamed == [{"Oslo": 9, "Bern": 2}, {"Bern": 11}, {"Oslo": 1, "Bern": 1, "Rome": 0}]
        closed = await views_after("DELETE FROM shops WHERE code = 'a'", "UPDATE sales SET amount = 3 WHERE id = 2")
        assert closed == [{"Oslo": 9, "Bern": 3}, {}, renamed[2]]
        await engine.scan("v")
        assert dict(await world.rows("v", "city, amount")) == closed[0] and (await engine.verify("v")).ok
        assert (await views_after("UPDATE sales SET shop = NULL WHERE id = 2"))[0] == {"Oslo": 9}


async def test_history_outlasts_the_table_that_a_rebuild_has_made(world):
    await world.sql(SALES, FIRST_SALES)
    query = "SELECT shop, COUNT(*) AS n FROM sales GROUP BY shop"
    await world.engine(view(query)).apply()
    engine = world.engine(view(query, KEEPING))
    await engine.apply()
    await world.sql("DELETE FROM sales", "DROP TABLE v")
    await engine.apply()
    assert await world.rows("v", "shop, n") == [("a", 2), ("b", 1)]


async def test_history_is_never_lost_in_silence(world):
    await world.sql(SALES, FIRST_SALES)
    async with world.running(view(PAID, KEEPING)):
        pass
    assert "history-lost" in await codes(world.engine(view(PAID.replace("MAX", "MIN"), KEEPING)))
    assert "history-lost" in await codes(world.engine(view(PAID.replace("MAX(amount)", "MAX(-amount)"), KEEPING)))
    assert "history-lost" not in await codes(world.engine(view(PAID.replace("'paid'", "'sent'"), KEEPING)))
    await world.sql(f"DROP TABLE `{await helper(world, 'members2')}`")
    engine = world.engine(view(PAID, KEEPING))
    with pytest.raises(DefinitionError, match="the only copy of the deleted rows"):
        await engine.setup()
    with pytest.raises(DefinitionError, match="the only copy of the deleted rows"):
        async with engine.running():
            pass
    assert await world.rows("v", "shop, n") == [("a", 2), ("b", 1)]


async def test_a_ttl_that_would_erase_history_is_a_warning(world):
    await world.sql(f"{SALES} WITH (TTL = Interval('P30D') ON at)")
    assert "source-ttl" in await codes(world.engine(view(PAID)))
    assert "source-ttl" not in await codes(world.engine(view(PAID, KEEPING)))
