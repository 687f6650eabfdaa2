"""`verify` leaves right rows on the server, and finds what the comparison row by row finds.

SEED chooses the random damage. CASE tries it on the cases of tests/cases/views whose name holds that text.
"""

import os
import random
import re
from pathlib import Path

import pytest

from materializer.verify import verifier
from materializer.verify.comparison import Comparer
from materializer.verify.sifting import next_size
from materializer.view_kinds.groups.reading import GroupReader
from tests.engine.view_cases import Shop, read_cases
from tests.shop import JOINED, ORDERS, WITH_ITEMS, stock
from tests.views.grouped import SALES, helper, view
from tests.world import script

SEED = int(os.environ.get("SEED", 1))
CASE = os.environ.get("CASE")
SIFTS = "$sys_page"
VALUES = "id Int64 NOT NULL, a Utf8, b Utf8, n Int32 NOT NULL, f Double, j Json, d Decimal(22,9)"
COPY = "SELECT t.id AS id, t.a AS a, t.b AS b, t.n AS n, t.f AS f, t.j AS j, t.d AS d FROM t AS t"
DAMAGES = {
    "NULL for an empty text": "b = NULL",
    "an empty text for NULL": "a = ''u",
    "values that have changed columns": "a = b, b = a",
    "NULL for a zero that was not optional": "n = NULL",
    "a number beyond the source's type": "n = 4294967296",
    "the least float for zero": "f = 5e-324",
    "NaN for a number": "f = Double('nan')",
    "another spelling of a document": "j = Json('[ 1]')",
    "a document's null for the document": "j = Json('null')",
    "a Decimal's last digit": "d = Decimal('1.000000001', 22, 9)",
}


@pytest.fixture
def fetched(monkeypatch):
    """The units that have been compared row by row."""
    units = []
    of_units = Comparer.of_units

    def noted(self, route, some, failed):
        units.extend(some)
        return of_units(self, route, some, failed)

    monkeypatch.setattr(Comparer, "of_units", noted)
    return units


def counts(result):
    return result.missing, result.stale, result.extra, result.failed


async def filled(world, definitions, settings=None):
    """An engine that sifts in small pages, and whose views are right. It does not run, so no run has to wait."""
    world.tune(database={"sifted_rows": 7})
    async with world.running(definitions, settings):
        pass
    return world.engine(definitions, settings)


async def test_each_damaged_value_is_found_and_no_right_row_is_fetched(world, fetched):
    await world.sql(
        f"CREATE TABLE t ({VALUES}, PRIMARY KEY (id))",
        f"CREATE TABLE v ({VALUES.replace('Int32 NOT NULL', 'Int64')}, PRIMARY KEY (id))",
    )
    await world.fill("t", 40, id="n", b="''u", n="0", f="0.0", j="Json('[1]')", d="Decimal('1', 22, 9)")
    await world.sql("UPDATE t SET f = Double('nan') WHERE id = 1", "UPDATE t SET a = 'other'u WHERE id = 38")
    engine = await filled(world, script(v=COPY))
    await world.sql("UPDATE v SET f = -f WHERE id < 3")
    world.server.queries.clear()
    read = []
    result = await engine.verify("v", progress=lambda *numbers: read.append(numbers))
    assert (result.ok, result.checked, fetched, read[-1]) == (True, 40, [], (80, 80))
    assert not [query for query in world.server.queries.matching(SIFTS) if query.scanned]

    for number, change in enumerate(DAMAGES.values()):
        await world.sql(f"UPDATE v SET {change} WHERE id = {3 * number}")
    await world.sql("UPDATE v SET a = IF(id = 38, NULL, 'other'u) WHERE id IN (37, 38)")
    result = await engine.verify("v")
    assert (counts(result), result.checked) == ((0, len(DAMAGES) + 2, 0, 0), 40)
    assert sorted(fetched) == [(id,) for id in (*range(0, 3 * len(DAMAGES), 3), 37, 38)]


async def test_rows_of_one_unit_cannot_stand_in_for_each_other(world, fetched):
    await stock(world, orders=20)
    await world.fill("items", 60, id="n", order_id="n / 3", title="CAST(n AS Utf8)")
    engine = await filled(world, script(v=WITH_ITEMS))
    await world.sql(
        "UPDATE v SET title = CAST(1 - item AS Utf8) WHERE item < 2",
        "DELETE FROM v WHERE item = 30",
        "UPSERT INTO v (id, item, status, title) VALUES (10, 99, 'new'u, '30'u)",
        "DELETE FROM items WHERE order_id = 19",
    )
    assert counts(await engine.verify("v")) == (1, 2, 4, 0)
    assert sorted(fetched) == [(0,), (10,), (19,)]


async def test_extra_rows_are_found_anywhere_and_under_null_keys(world):
    await world.sql(
        "CREATE TABLE t (a Int64, b Utf8, n Int64, PRIMARY KEY (a, b))",
        "CREATE TABLE v (kind Utf8, a Int64, b Utf8, n Int64, PRIMARY KEY (kind, a, b))",
    )
    await world.fill("t", 30, a="IF(n >= 3, n / 3 * 2)", b="IF(n % 3 > 0, CAST(n AS Utf8))", n="n")
    part = "SELECT '{}'u AS kind, {t}.a AS a, {t}.b AS b, {t}.n AS n FROM t AS {t} WHERE #[ {t}.n % 5 != {} ]#"
    query = f"({part.format('x', 0, t='p')}) AS x UNION ALL ({part.format('y', 1, t='q')}) AS y"
    engine = await filled(world, script(v=query))
    assert (await engine.verify("v")).ok
    outside = "('x'u, -1, '1'u), ('x'u, 3, '4'u), ('y'u, 99, '1'u)"
    of_no_part = "('z'u, 2, '4'u), (NULL, 2, '4'u)"
    filtered_out = "('x'u, 2, '5'u), ('x'u, NULL, NULL), ('y'u, 4, NULL)"
    await world.sql(
        f"UPSERT INTO v (kind, a, b) VALUES {outside}, {of_no_part}, {filtered_out}, ('x'u, NULL, 'new'u)",
        "UPDATE v SET n = -1 WHERE kind = 'x'u AND n IN (2, 3)",
    )
    assert counts(await engine.verify("v")) == (0, 2, 9, 0)


async def test_a_row_that_cannot_be_computed_is_counted_even_in_a_column_that_is_not_compared(world, fetched):
    await world.sql(
        "CREATE TABLE t (id Int64 NOT NULL, n Int64, m Int64, PRIMARY KEY (id))",
        "CREATE TABLE v (id Int64, n Int8, at Timestamp, own Utf8, PRIMARY KEY (id))",
    )
    await world.fill("t", 20, id="n", n="n", m="n")
    at = "#[ IF(Unwrap(t.m) >= 0, CurrentUtcTimestamp()) ]# AS at"
    engine = await filled(world, script(v=f"SELECT t.id AS id, t.n AS n, {at} FROM t AS t"))
    await world.sql("UPDATE v SET own = 'named by no part'u")
    assert ((await engine.verify("v")).ok, fetched) == (True, [])
    await world.sql("UPDATE t SET m = NULL WHERE id = 18")
    assert counts(await engine.verify("v")) == (0, 0, 0, 1)
    await world.sql("UPDATE t SET n = 300, m = 1 WHERE id = 18", "UPDATE v SET n = NULL WHERE id = 18")
    assert counts(await engine.verify("v")) == (0, 0, 0, 1)


async def test_a_server_that_refuses_the_sieves_is_seldom_asked(world, monkeypatch):
    monkeypatch.setattr(verifier, "_PAGE", 10)
    await stock(world, orders=400)
    engine = await filled(world, ORDERS)
    await world.sql("DELETE FROM v WHERE id = 250", "UPSERT INTO v (id) VALUES (999)")
    refusal = world.faults.fail_queries(SIFTS, "UNSUPPORTED", times=None)
    result = await engine.verify("v", end=1000)
    assert (counts(result), result.checked) == ((1, 0, 1, 0), 400)
    assert refusal.hits == 6 + 1  # In 41 pages of units, and in one of the view's keys.


async def test_a_page_with_too_many_rows_proves_nothing_and_is_made_smaller(world, fetched):
    await stock(world, orders=30)
    await world.fill("items", 160, id="n", order_id="IF(n < 120, n / 4, 29)", title="'t'u")
    world.tune(plans={"most_rows": 20})
    engine = await filled(world, script(v=WITH_ITEMS))
    await world.sql("DELETE FROM v WHERE item IN (27, 159)")
    result = await engine.verify("v")
    assert (counts(result), result.checked, fetched) == ((2, 0, 0, 0), 160, [(6,), (29,)])


def test_a_page_grows_by_degrees_and_shrinks_at_once():
    assert [next_size(100, 8, load) for load in (0, 0.01, 0.5, 4, 1000)] == [801, 801, 200, 25, 1]


async def test_kept_rows_are_right_and_stale_ones_are_not(world):
    await stock(world, orders=20)
    left = JOINED.replace("INNER", "LEFT")
    engine = await filled(world, script(v=left).replace("`v` AS", "`v` OPTIONS SKIP_DELETES 'true' AS"))
    await world.sql("DELETE FROM orders WHERE id < 3", "UPDATE v SET status = NULL WHERE id = 19")
    assert counts(await engine.verify("v")) == (0, 1, 0, 0)


async def test_totals_are_confirmed_by_the_servers_sums_in_groups_of_any_size(world, monkeypatch):
    recounted = []
    recounts = GroupReader.recounts

    def noted(self, view, groups, **options):
        recounted.extend(groups)
        return recounts(self, view, groups, **options)

    await world.sql(SALES)
    shop = "IF(n >= 80, CAST(n % 9 AS Utf8), IF(n < 5, 'wraps'u))"
    amount = f"IF(n < 4, {2**62}, IF(n % 7 > 0, n - 50))"
    await world.fill("sales", 120, id="n", shop=shop, amount=amount, price="Decimal('0.01', 35, 2)")
    totals = "COUNT(*) AS n, AVG(amount) AS mean, SUM(price) AS price, MIN(amount) AS least, COUNT(at) AS dated"
    engine = await filled(world, view(f"SELECT shop, {totals} FROM sales GROUP BY shop"))
    monkeypatch.setattr(GroupReader, "recounts", noted)
    result = await engine.verify("v")
    assert (result.ok, result.checked, recounted) == (True, 11, [])

    members, totals = await helper(world, "members1"), await helper(world, "totals1")
    await world.sql(
        # Each member agrees with its source, so only the totals can tell. The first sum is off by 2 ** 64.
        "UPDATE sales SET amount = 0 WHERE id IN (0, 1, 2, 3)",
        f"UPDATE `{members}` SET value1 = 0 WHERE _mv_sales_id IN (0, 1, 2, 3)",
        "DELETE FROM sales WHERE id = 77",
        f"DELETE FROM `{members}` WHERE _mv_sales_id = 77",
        f"UPSERT INTO `{totals}` SELECT '~'u AS _mv_group1, row_count, state, count1, count2 FROM `{totals}` LIMIT 1",
    )
    result = await engine.verify("v")
    wrong = {(each.kind, each.key) for each in result.examples if each.helper and each.helper.endswith(totals)}
    assert wrong == {("stale", ("wraps",)), ("stale", (None,)), ("extra", ("~",))}


async def damage(world, table, chance):
    """Moves one column's values round among some rows, and deletes a row."""
    description = await world.describe(table)
    key = ", ".join(f"`{name}`" for name in description.primary_key)
    others = [column.name for column in description.columns if column.name not in description.primary_key]

    def row(columns):
        return f"SELECT {columns} FROM `{table}` ORDER BY {key} LIMIT 1 OFFSET {chance.randrange(6)}"

    if others:
        column = f"`{chance.choice(others)}`"
        taken = f"({row(key)}) AS a CROSS JOIN ({row(f'{key}, {column}')}) AS b"
        keys = ", ".join(f"a.`{name}` AS `{name}`" for name in description.primary_key)
        await world.sql(f"UPDATE `{table}` ON SELECT {keys}, b.{column} AS {column} FROM {taken}")
    await world.sql(f"DELETE FROM `{table}` ON SELECT * FROM ({row(key)})")


def cases():
    for file in sorted((Path(__file__).parents[1] / "cases" / "views").glob("*.sql")):
        found = [case for case in read_cases(file) if (CASE or "") in case.name]
        if CASE is not None:
            yield from (pytest.param(found[at : at + 8], id=found[at].name) for at in range(0, len(found), 8))
        elif file.stem in ("plain", "groups", "nested"):
            yield pytest.param(random.Random(SEED).sample(found, 3), id=file.stem)


@pytest.mark.parametrize("cases", list(cases()))
async def test_both_ways_find_the_same_after_random_damage(world, cases):
    definitions = "".join(case.definitions for case in cases)
    views = [view for case in cases for view in case.views]
    chance = random.Random(SEED)
    shop = Shop(world, definitions, SEED)
    await shop.create()
    await shop.write(12 * len(shop.rows), deletes=0)
    sifting = await filled(world, definitions, {"job.apply.threads": 1})
    world.tune(database={"sifted_rows": 0})
    fetching = world.engine(definitions)
    await shop.write(2 * len(shop.rows), deletes=0.4)
    helpers = {table for query in world.server.queries for table in query.rows_written if "/helpers/" in table}
    for table in [*views, *sorted(each for each in helpers if re.search(r"_(members|totals)\d+$", each))]:
        await damage(world, table, chance)

    found = []
    for engine in sifting, fetching:
        world.server.queries.clear()
        results = [await engine.verify(view) for view in views]
        found.append({each.view: (*counts(each), each.checked) for each in results})
        sieves = world.server.queries.matching(SIFTS)
        assert bool(sieves) == (engine is sifting)
        assert not [query.text for query in sieves if query.status.name != "SUCCESS"]
    assert found[0] == found[1]
    assert any(sum(numbers[:3]) for numbers in found[0].values())
