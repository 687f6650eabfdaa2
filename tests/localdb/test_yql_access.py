"""Which rows a query reads: as in YDB, only a prefix of the key or of an index avoids a scan."""

import json
import random
import sqlite3

import pytest
import pytest_asyncio
import ydb

from tests.localdb.client import Client, drain

pytestmark = pytest.mark.asyncio(loop_scope="module")

VALUES = [None, *range(9)]
GRID = [(a, b, None if b is None else (b + (a or 0)) % 10) for a in VALUES for b in VALUES]


def sql(value):
    return "NULL" if value is None else str(value)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        await client.run("""
            CREATE TABLE t (a Int32, b Int32, c Int32, INDEX by_c GLOBAL ON (c), PRIMARY KEY (a, b));
            CREATE TABLE words (word Text, PRIMARY KEY (word));
        """)
        values = ", ".join(f"({', '.join(map(sql, row))})" for row in GRID)
        await client.run(
            f"UPSERT INTO t (a, b, c) VALUES {values}; UPSERT INTO words (word) VALUES ('ab'), ('b'), ('c')"
        )
        yield client


@pytest.mark.parametrize(
    ("rest", "read"),
    [
        ("t WHERE a = 1 AND b = 2", 1),
        ("t WHERE a = 1", 10),
        ("t WHERE a IS NULL AND b IS NULL", 1),
        ("t WHERE a IN (1, 2) AND b < 2", 4),
        ("t WHERE (a, b) IN ((1, 1), (2, 2), (99, 0))", 2),
        ("t WHERE (a, b) > (7, 7)", 11),
        ("t WHERE (a IS NULL AND b > 7) OR a BETWEEN 3 AND 4", 21),
        ("t WHERE a = Nothing(Int32?)", 0),
        ("t WHERE a IN ListMap([1, 2], ($x) -> ($x + 1))", 20),
        ("t WHERE a = (SELECT c FROM t WHERE a = 1 AND b = 1)", 11),
        ("t WHERE c = 3", 9),
        ("t VIEW by_c WHERE c = 3 AND a > 6", 2),
        ("t WHERE (a, b) > (2, 5) ORDER BY a, b LIMIT 3", 3),
        ("t WHERE a = 4 ORDER BY a DESC, b DESC LIMIT 2", 2),
        ("t WHERE a = 4 ORDER BY b DESC LIMIT 2", 10),  # IsSortKeyPrimary, in ydb/core/kqp/opt/kqp_opt.cpp
        ("t WHERE a = 4 ORDER BY c LIMIT 2", 10),
        ("t ORDER BY a LIMIT 5", 5),
        ("words WHERE word LIKE 'a%'", 1),
        ("words WHERE word = 'b'", 1),
    ],
)
async def test_a_bound_on_a_key_prefix_reads_only_its_range(db, rest, read):
    await db.run(f"SELECT * FROM {rest}")
    assert (sum(db.server.queries[-1].rows_read.values()), db.server.queries[-1].scanned) == (read, set())


@pytest.mark.parametrize(
    "rest",
    [
        "t WHERE b = 1",
        "t WHERE a = 1 OR b = 1",
        "t WHERE a + 0 = 1",
        "t WHERE a IS NOT DISTINCT FROM 1",
        "t VIEW PRIMARY KEY WHERE c = 3",
        "t ORDER BY b LIMIT 1",
    ],
)
async def test_anything_else_scans(db, rest):
    await db.run(f"SELECT * FROM {rest}")
    assert (db.server.queries[-1].rows_read, db.server.queries[-1].scanned) == ({"t": 100}, {"t"})


@pytest.mark.parametrize(
    ("join", "read"),
    [
        ("JOIN t ON t.a = k.x AND t.b = k.x", 2),
        ("LEFT JOIN t ON t.a = k.x", 20),
        ("JOIN t VIEW by_c AS t ON t.c = k.x", 18),
        ("JOIN t ON t.b = k.x WHERE t.a IS NULL", 2),
        ("JOIN t ON t.c = k.x", 100),
        ("JOIN t ON t.b = k.x", 100),
        ("FULL JOIN t ON t.a = k.x", 100),
    ],
)
async def test_a_join_looks_up_only_a_prefix_of_the_key_or_of_a_named_index(db, join, read):
    keys = [{"x": 1}, {"x": 2}], ydb.ListType(ydb.StructType().add_member("x", ydb.PrimitiveType.Int64))
    await db.run(f"SELECT t.a FROM AS_TABLE($keys) AS k {join}", keys=keys)
    assert db.server.queries[-1].rows_read == {"t": read}


async def test_a_list_parameter_is_a_key_lookup_and_the_totals_add_up(db):
    db.server.queries.clear()
    for _ in range(2):
        await db.run("DECLARE $list AS List<Int64>; SELECT * FROM t WHERE a IN $list", list=[1, 2, 2])
    assert (db.server.queries.count, db.server.queries.rows_read, db.server.queries.scans) == (2, {"t": 40}, {})


async def test_statistics_and_the_plan_tell_the_client_what_was_read(db):
    async with db.pool.checkout() as session:
        async for _ in await session.execute("SELECT * FROM t WHERE a = 1", stats_mode=ydb.QueryStatsMode.BASIC):
            pass
        [access] = session.last_query_stats.query_phases[0].table_access
        plan = json.loads(await session.explain("DECLARE $b AS Int32; SELECT * FROM t WHERE b = $b"))
    assert (access.name, access.reads.rows) == ("/local/t", 10)
    assert [(table["name"], table["reads"][0]["type"]) for table in plan["tables"]] == [("/local/t", "FullScan")]


def random_condition(rng, depth):
    if depth:
        left = random_condition(rng, depth - 1)
        right = random_condition(rng, rng.randrange(depth))
        return f"({left} {rng.choice(['AND', 'OR'])} {right})"
    column = rng.choice("aabc")
    symbol = rng.choice(["=", "=", "<", "<=", ">", ">="])
    (x, y) = rng.sample(range(9), 2)
    return rng.choice(
        [
            f"{column} {symbol} {x}",
            f"{x} {symbol} {column}",
            f"{column} IS {rng.choice(['', 'NOT'])} NULL",
            f"{column} IN ({x}, {y})",
            f"(a, b) {symbol} ({x}, {y})",
            f"(c, a) {symbol} ({x}, {sql(rng.choice(VALUES))})",
            f"NOT ({column} {symbol} {x})",
            f"{column} != {x}",
            f"{column} NOT BETWEEN {x} AND {y}",
            f"NOT (a {symbol} {x} OR {column} IS NULL)",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
async def test_ranges_lose_no_row_that_sqlite_finds_even_under_uncommitted_writes(db, seed):
    rng = random.Random(seed)
    model = sqlite3.connect(":memory:")
    model.execute("CREATE TABLE t (a, b, c)")
    model.executemany("INSERT INTO t VALUES (?, ?, ?)", GRID)
    async with db.transaction() as transaction:
        for step in range(80):
            condition = random_condition(rng, rng.randrange(3))
            if step % 10 == 9:
                write = rng.choice(["DELETE FROM t WHERE b = 3 AND", f"UPDATE t SET c = {step % 9} WHERE"])
                model.execute(f"{write} {condition}")
                await drain(transaction, f"{write} {condition}")
                continue
            order = rng.choice(["a, b", "a DESC, b DESC", "c, a, b", "b, a DESC"])
            rest = f"WHERE {condition} ORDER BY {order} LIMIT {rng.choice([3, 200])}"
            found = await drain(transaction, f"SELECT a, b, c FROM t {rng.choice(['', 'VIEW by_c'])} {rest}")
            assert found == model.execute(f"SELECT a, b, c FROM t {rest}").fetchall(), rest
        await transaction.rollback()
    model.close()
