"""When a join looks its right side up, how large its left side may be, and what EXPLAIN says of it."""

import json
import random
import sqlite3

import pytest
import pytest_asyncio
import ydb

from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")

LIMIT = 5000
TOO_LARGE = "Intermediate data materialization exceeded size limit"
ORDERS = [(n, None if n == 19 else n % 10, "я" * 150) for n in range(20)]
LINES = [(a, b, (a + b) % 7) for a in range(10) for b in range(5)]
KEYS = "AS_TABLE($keys) AS k"
TO_CUSTOMER = f"{KEYS} JOIN orders AS o ON o.id = k.x JOIN customers AS c ON c.id = o.customer"


def keys(*values):
    return [{"x": x} for x in values], ydb.ListType(ydb.StructType().add_member("x", ydb.PrimitiveType.Int64))


def values(rows):
    return ", ".join(repr(tuple(row)).replace("None", "NULL") for row in rows)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start(join_limit_bytes=LIMIT) as client:
        await client.run("""
            CREATE TABLE orders (id Int64, customer Int64, note Text, PRIMARY KEY (id));
            CREATE TABLE customers (id Int64 NOT NULL, name Text, PRIMARY KEY (id));
            CREATE TABLE lines (a Int64, b Int64, c Int64, INDEX by_c GLOBAL ON (c), PRIMARY KEY (a, b));
            CREATE TABLE texts (id Text, PRIMARY KEY (id));
            CREATE TABLE blobs (id Bytes, PRIMARY KEY (id));
            CREATE TABLE days (id Date, PRIMARY KEY (id));
            CREATE TABLE facts (id Int64 NOT NULL, PRIMARY KEY (id)) WITH (STORE = COLUMN);
        """)
        await client.run(f"""
            UPSERT INTO orders (id, customer, note) VALUES {values(ORDERS)};
            UPSERT INTO customers (id, name) VALUES {values((n, f"c{n}") for n in range(10))};
            UPSERT INTO lines (a, b, c) VALUES {values(LINES)};
        """)
        yield client


async def cost(db, rest, table):
    await db.run(f"SELECT 1 FROM {rest}", keys=keys(1, 2))
    return db.server.queries[-1].rows_read[table], table in db.server.queries[-1].scanned


@pytest.mark.parametrize(
    ("condition", "read"),
    [
        ("o.customer != 0", 9),
        ("c.id != 0", 9),
        ("NOT (o.customer = 0)", 9),
        ("o.customer NOT BETWEEN 4 AND 6", 7),
        ("o.customer < 3 OR o.customer > 8", 4),
        ("o.customer = 1 OR o.customer > 8", 2),
    ],
)
async def test_ranges_on_a_join_column_lose_the_lookup_unless_they_are_likely(db, condition, read):
    assert await cost(db, f"{TO_CUSTOMER} WHERE {condition}", "customers") == (read, True)
    assert await cost(db, f"{TO_CUSTOMER} WHERE Likely({condition})", "customers") == (2, False)


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("ON l.a = k.x WHERE l.a > 1", (5, False)),
        ("ON l.a = k.x WHERE l.a BETWEEN 1 AND 8", (10, False)),
        ("ON l.a = k.x WHERE l.a IS NOT NULL AND l.c != 1", (10, False)),
        ("ON l.a = k.x WHERE l.a NOT IN (7, 8)", (10, False)),
        ("ON l.a = k.x WHERE l.a != 0 OR l.c = 1", (10, False)),
        ("ON l.b = k.x WHERE l.a IN (1, 2, 3)", (6, False)),
        ("ON l.b = k.x WHERE l.a = 1 OR l.a = 2", (4, False)),
        ("ON l.b = k.x WHERE l.a = 1 AND l.b != 0", (2, False)),
        ("ON l.a = k.x AND l.b = k.x WHERE l.a IN (2, 3)", (1, False)),
        ("ON l.b = k.x WHERE l.a IN (1, 2, 3, 4)", (20, True)),
        ("ON l.b = k.x WHERE l.a IN ListMap([1], ($n) -> ($n))", (5, True)),
        ("ON l.a = k.x WHERE l.a = 7", (5, True)),
        ("ON l.a = k.x WHERE l.a = 7 AND l.b = 1", (1, False)),
        ("ON l.b = k.x WHERE Likely(l.a = 1)", (50, True)),
        ("ON l.a = k.x AND l.c + 0 = k.x", (50, True)),
    ],
)
async def test_a_lookup_takes_one_interval_or_up_to_three_points(db, rest, expected):
    assert await cost(db, f"{KEYS} JOIN lines AS l {rest}", "lines") == expected


async def test_a_filter_is_not_copied_to_the_right_side_of_a_left_join(db):
    rest = TO_CUSTOMER.replace("JOIN customers", "LEFT JOIN customers")
    assert await cost(db, f"{rest} WHERE o.customer != 0", "customers") == (2, False)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("SELECT * FROM lines", (10, False)),
        ("SELECT b, a FROM lines WHERE c != 3", (10, False)),
        ("SELECT z AS a FROM (SELECT a AS z FROM lines)", (10, False)),
        ("SELECT c AS a FROM lines VIEW by_c", (15, False)),
        ("SELECT a FROM lines WHERE a != 3", (45, True)),
        ("SELECT a FROM lines GROUP BY a", (50, True)),
        ("SELECT DISTINCT a FROM lines", (50, True)),
        ("SELECT a, b + 1 AS d FROM lines", (50, True)),
        ("SELECT a FROM lines LIMIT 40", (40, False)),
    ],
)
async def test_a_subquery_is_looked_up_only_if_it_just_filters_and_picks(db, right, expected):
    assert await cost(db, f"{KEYS} LEFT JOIN ({right}) AS l ON l.a = k.x", "lines") == expected


@pytest.mark.parametrize(
    ("value", "rest", "scanned"),
    [
        ("'a'u", "blobs AS t ON t.id = k.x", False),
        ("'a'", "texts AS t ON t.id = k.x", True),
        ("'a'u", "texts AS t ON t.id = k.x WHERE t.id LIKE 'a%'", True),
        ("'a'u", "texts AS t ON t.id = k.x WHERE t.id LIKE '%a'", False),
        ("1.0", "customers AS t ON t.id = k.x", False),
        ("Decimal('1', 22, 0)", "customers AS t ON t.id = k.x", True),
        ("Date('2020-01-01')", "days AS t ON t.id = k.x", False),
        ("Timestamp('2020-01-01T00:00:00Z')", "days AS t ON t.id = k.x", True),
        ("1l", "facts AS t ON t.id = k.x", True),
    ],
)
async def test_types_prefixes_and_the_store_decide_too(db, value, rest, scanned):
    await db.run(f"SELECT 1 FROM (SELECT {value} AS x) AS k JOIN {rest}")
    assert bool(db.server.queries[-1].scanned) == scanned


async def test_an_expression_in_a_later_on_loses_the_lookup_of_the_table_that_it_reads(db):
    orders = f"{KEYS} JOIN orders AS o ON o.id = k.x"
    joined = f"{orders} JOIN customers AS c ON c.id = o.customer + 1"
    assert await cost(db, joined, "orders") == (20, True)
    assert await cost(db, joined, "customers") == (2, False)
    apart = f"(SELECT o.customer + 1 AS next FROM {orders}) AS o JOIN customers AS c ON c.id = o.next"
    assert await cost(db, apart, "orders") == (2, False)
    assert await cost(db, apart, "customers") == (2, False)


async def test_a_left_semi_join_looks_up_its_left_table(db):
    assert await cost(db, f"lines AS l LEFT SEMI JOIN {KEYS} ON l.a = k.x", "lines") == (10, False)


async def test_a_term_that_can_fail_sees_only_joined_rows(db):
    query = "SELECT COUNT(*) FROM orders AS o JOIN customers AS c ON c.id = o.customer WHERE Unwrap(o.customer) < 5"
    assert await db.rows(query) == [(10,)]


async def test_likely_gives_back_a_condition(db):
    assert await db.rows("SELECT Likely(true), Likely(1 < Nothing(Int32?))") == [(True, None)]
    with refused("GENERIC_ERROR", "Bool"):
        await db.run("SELECT Likely(1)")


@pytest.mark.parametrize("seed", range(2))
async def test_moved_filters_give_the_rows_that_sqlite_finds(db, seed):
    rng = random.Random(seed)
    model = sqlite3.connect(":memory:")
    model.executescript(f"""
        CREATE TABLE orders (id, customer, note); INSERT INTO orders VALUES {values(ORDERS)};
        CREATE TABLE lines (a, b, c); INSERT INTO lines VALUES {values(LINES)};
    """)
    tests = ["= {}", "!= {}", "> {}", "IS NULL", "IS NOT NULL", "IN ({}, {})", "NOT BETWEEN {} AND {}"]

    def term():
        column = rng.choice(["o.id", "o.customer", "l.a", "l.b", "p.id", "p.customer"])
        return f"{column} {rng.choice(tests).format(*sorted(rng.sample(range(6), 2)))}"

    for _ in range(100):
        first, second = rng.choices(["INNER", "INNER", "LEFT"], k=2)
        lines = rng.choice(["lines", "(SELECT b, a FROM lines WHERE c != 2)"])
        on = rng.choice(["l.a = o.customer", "l.b = o.id", "l.a = o.customer AND l.b = o.id"])
        where = " AND ".join(rng.choice([term(), term(), f"({term()} OR {term()})"]) for _ in range(rng.randint(1, 3)))
        query = f"""SELECT o.id, l.a, l.b, p.id FROM orders AS o {first} JOIN {lines} AS l ON {on}
            {second} JOIN orders AS p ON p.id = {rng.choice(["l.a", "o.customer"])} WHERE {where}"""
        assert await db.rows(query) == sorted(model.execute(query), key=repr), query
    model.close()


async def test_the_left_side_of_a_lookup_join_is_limited_in_the_bytes_of_its_used_columns(db):
    joined = "FROM orders AS o JOIN customers AS c ON c.id = o.customer"
    with refused("PRECONDITION_FAILED", f"{TOO_LARGE} (6152 > {LIMIT})"):
        await db.run(f"SELECT o.note {joined} LIMIT 1")
    with refused("PRECONDITION_FAILED", TOO_LARGE):
        await db.run(f"SELECT o.id {joined} WHERE Likely(o.note != '')")
    assert len(await db.rows(f"SELECT o.id {joined} WHERE o.note != ''")) == 19
    assert len(await db.rows(f"SELECT o.note {joined} WHERE o.customer + 0 < 5")) == 10
    assert len(await db.rows(f"SELECT o.note {joined.replace('c.id', 'c.id + 0')}")) == 19


async def test_a_bare_parameter_is_not_limited(db):
    many = keys(*range(LIMIT))
    assert len(await db.rows(f"SELECT c.id FROM {KEYS} JOIN customers AS c ON c.id = k.x", keys=many)) == 10
    with refused("PRECONDITION_FAILED", TOO_LARGE):
        await db.run(f"SELECT c.id FROM {KEYS} JOIN customers AS c ON c.id = k.x + 1", keys=many)


async def explain(db, text):
    declared = "DECLARE $id AS Int64; DECLARE $ids AS List<Int64>; DECLARE $keys AS List<Struct<x: Int64>>;"
    async with db.pool.checkout() as session:
        return json.loads(await session.explain(declared + text))


def table_nodes(node):
    """The node type and the table of each node that has one, from the top down."""
    tables = [one["Table"] for one in (node, *node.get("Operators", ())) if "Table" in one]
    below = [found for child in node.get("Plans", ()) for found in table_nodes(child)]
    return [(node["Node Type"], table) for table in tables] + below


@pytest.mark.parametrize(
    ("rest", "node", "read"),
    [
        ("", "TableFullScan", {"type": "FullScan", "scan_by": ["a (-∞, +∞)", "b (-∞, +∞)"]}),
        (
            "ORDER BY a DESC LIMIT 5",
            "TableFullScan",
            {"type": "FullScan", "scan_by": ["a (-∞, +∞)", "b (-∞, +∞)"], "limit": "5", "reverse": True},
        ),
        ("WHERE a = $id AND b = 2", "TablePointLookup", {"type": "Lookup", "lookup_by": ["a ($id)", "b (2)"]}),
        (
            "WHERE a = 1 AND b > 2 AND b <= 4",
            "TableRangeScan",
            {"type": "Scan", "lookup_by": ["a (1)"], "scan_by": ["b (2, 4]"]},
        ),
        ("WHERE a != 1", "TableRangeScan", {"type": "Scan", "scan_by": ["a (-∞, 1)", "a (1, +∞)"]}),
        ("WHERE a IN (1, 2)", "TableRangeScan", {"type": "Scan", "scan_by": ["a [1, 1]", "a [2, 2]"]}),
        ("WHERE a IN $ids", "TableRangeScan", {"type": "Scan"}),
    ],
)
async def test_the_plan_of_a_read(db, rest, node, read):
    plan = await explain(db, f"SELECT a, b FROM lines {rest}")
    assert plan["tables"] == [{"name": "/local/lines", "reads": [read | {"columns": ["a", "b"]}]}]
    assert table_nodes(plan["Plan"]) == [(node, "lines")]


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        (f"SELECT 1 FROM {TO_CUSTOMER}", [("TableLookupJoin", "customers"), ("TableLookupJoin", "orders")]),
        (
            f"SELECT 1 FROM {TO_CUSTOMER} WHERE c.id != 1",
            [("TableLookupJoin", "orders"), ("TableRangeScan", "customers")],
        ),
        (f"SELECT l.a FROM {KEYS} JOIN lines AS l ON l.c = k.x", [("TableFullScan", "lines")]),
        (
            f"SELECT l.a FROM {KEYS} JOIN lines VIEW by_c AS l ON l.c = k.x",
            [("TableLookupJoin", "lines/by_c/indexImplTable")],
        ),
        (f"SELECT l.a FROM lines AS l LEFT SEMI JOIN {KEYS} ON l.a = k.x", [("TableLookup", "lines")]),
        ("SELECT (SELECT MAX(id) FROM orders)", [("TableFullScan", "orders")]),
        ("DELETE FROM orders WHERE id = $id", [("Delete", "orders"), ("TablePointLookup", "orders")]),
        ("INSERT INTO orders (id) VALUES (1)", [("Upsert", "orders"), ("TableLookup", "orders")]),
    ],
)
async def test_the_plan_has_a_node_for_each_use_of_a_table(db, text, nodes):
    assert table_nodes((await explain(db, text))["Plan"]) == nodes


async def test_the_plan_lists_lookups_and_writes_by_table(db):
    plan = await explain(
        db, f"UPSERT INTO customers SELECT k.x AS id, o.note AS name FROM {TO_CUSTOMER.split(' JOIN c')[0]}"
    )
    assert plan["tables"] == [
        {"name": "/local/customers", "writes": [{"type": "MultiUpsert", "columns": ["id", "name"]}]},
        {"name": "/local/orders", "reads": [{"type": "Lookup", "lookup_by": ["id"], "columns": ["id", "note"]}]},
    ]
