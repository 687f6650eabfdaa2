"""SELECT: joins, grouping, unions, and what YDB refuses in them."""

import pytest
import pytest_asyncio

from materializer.localdb.values import wire
from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        await client.run("""
            CREATE TABLE a (id Int32 NOT NULL, k Int32, price Decimal(22, 9), PRIMARY KEY (id));
            CREATE TABLE b (k Int32, name Text NOT NULL, PRIMARY KEY (k));
        """)
        await client.run("""
            UPSERT INTO a (id, k, price)
            VALUES (1, 10, Decimal('1.5', 22, 9)), (2, 10, NULL), (3, 30, NULL), (4, NULL, NULL);
            UPSERT INTO b (k, name) VALUES (10, 'ten'), (20, 'twenty'), (NULL, 'null');
        """)
        yield client


async def columns(db, text):
    [result] = await db.run(text)
    return [f"{column.name} {wire.read_type(column.type)}" for column in result.columns]


MATCHED = [(1, "ten"), (2, "ten")]
ONLY_IN_A = [(3, None), (4, None)]
ONLY_IN_B = [(None, "null"), (None, "twenty")]


@pytest.mark.parametrize(
    ("kind", "outputs", "expected"),
    [
        ("INNER", "a.id, b.name", MATCHED),
        ("LEFT", "a.id, b.name", MATCHED + ONLY_IN_A),
        ("RIGHT", "a.id, b.name", MATCHED + ONLY_IN_B),
        ("FULL OUTER", "a.id, b.name", MATCHED + ONLY_IN_A + ONLY_IN_B),
        ("EXCLUSION", "a.id, b.name", ONLY_IN_A + ONLY_IN_B),
        ("LEFT SEMI", "a.id", [(1,), (2,)]),
        ("LEFT ONLY", "a.id", [(3,), (4,)]),
        ("RIGHT SEMI", "b.name", [("ten",)]),
        ("RIGHT ONLY", "b.name", [("null",), ("twenty",)]),
    ],
)
async def test_null_joins_nothing_in_any_kind_of_join(db, kind, outputs, expected):
    assert await db.rows(f"SELECT {outputs} FROM a {kind} JOIN b ON b.k = a.k") == expected


async def test_the_outer_side_of_a_join_becomes_optional(db):
    found = await columns(db, "SELECT a.id, b.name AS name FROM a LEFT JOIN b USING (k)")
    assert found == ["a.id Int32", "name Optional<Utf8>"]


async def test_a_constant_reaches_a_join_through_a_one_row_subquery(db):
    text = """
        SELECT m.id, b.name FROM (SELECT 20 AS k) AS const CROSS JOIN AS_TABLE([<|id: 1|>, <|id: 9|>]) AS keys
        INNER JOIN a VIEW PRIMARY KEY AS m ON m.id = keys.id LEFT JOIN b VIEW PRIMARY KEY AS b ON b.k = const.k
    """
    assert await db.rows(text) == [(1, "twenty")]


async def test_a_side_of_on_may_be_an_expression_over_one_source(db):
    assert await db.rows("SELECT a.id FROM a JOIN b ON a.id * 10 = b.k") == [(1,), (2,)]


async def test_a_star_gives_columns_in_the_order_of_their_names(db):
    assert await columns(db, "SELECT * WITHOUT k FROM (SELECT k, name, 1 AS id FROM b)") == ["id Int32", "name Utf8"]


async def test_union_all_matches_columns_by_name_and_fills_in_null(db):
    text = "SELECT 2 AS y, 1 AS x UNION ALL SELECT 3l AS x ORDER BY x DESC"
    assert await columns(db, text) == ["y Optional<Int32>", "x Int64"]
    assert await db.ordered(text) == [(None, 3), (2, 1)]


async def test_union_distinct_and_group_by_take_nulls_as_equal(db):
    expected = [(10,), (20,), (30,), (None,)]
    both = "(SELECT k FROM a UNION ALL SELECT k FROM b)"
    assert await db.rows("SELECT k FROM a UNION SELECT k FROM b") == expected
    assert await db.rows(f"SELECT DISTINCT k FROM {both}") == expected
    assert await db.rows(f"SELECT k FROM {both} GROUP BY k") == expected


async def test_aggregates_skip_null_and_widen_their_types(db):
    text = "SELECT COUNT(*) AS n, COUNT(DISTINCT k) AS ks, SUM(k) AS s, AVG(id) AS mean, SUM(price) AS p FROM a"
    assert await db.rows(text) == [(4, 2, 50, 2.5, 1.5)]
    assert await db.rows(text + " WHERE id > 9") == [(0, 0, None, None, None)]
    assert await columns(db, text) == [
        "n Uint64",
        "ks Uint64",
        "s Optional<Int64>",
        "mean Optional<Double>",
        "p Optional<Decimal(35,9)>",
    ]


async def test_a_group_key_expression_is_named_in_group_by(db):
    text = "SELECT odd, MAX_BY(k, id) AS k FROM a GROUP BY id % 2 AS odd HAVING MIN(id) < 9 ORDER BY SUM(id) DESC"
    assert await db.ordered(text) == [(0, None), (1, 30)]


async def test_null_sorts_first(db):
    assert await db.ordered("SELECT id FROM a ORDER BY k, id DESC LIMIT 2 OFFSET 1") == [(2,), (1,)]
    assert await db.ordered("SELECT k FROM b ORDER BY k DESC") == [(20,), (10,), (None,)]


async def test_named_queries_and_subqueries(db):
    text = "$keys = SELECT k FROM b; $most = SELECT MAX(id) FROM a; SELECT id FROM a WHERE k IN $keys OR id = $most"
    assert await db.rows(text) == [(1,), (2,), (4,)]
    assert await db.rows("SELECT x FROM (VALUES (1, 2), (3, 4)) AS t (x, y) WHERE EXISTS (SELECT 1)") == [(1,), (3,)]


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("SELECT a.id FROM a JOIN b ON b.k = 1", "must depend on exactly one JOIN input"),
        ("SELECT a.id FROM a JOIN b ON b.k = a.k + b.k", "must depend on exactly one JOIN input"),
        ("SELECT a.id FROM a JOIN b ON b.k = a.k OR b.k = a.id", "conjunction of equality predicates"),
        ("SELECT a.id FROM a JOIN b ON b.k < a.k", "conjunction of equality predicates"),
        ("SELECT a.id FROM a JOIN b ON b.k = a.k AND b.name IS NULL", "conjunction of equality predicates"),
        ("SELECT a.id FROM a JOIN b ON b.k = id", "requires correlation name"),
        ("SELECT a.id FROM a JOIN b ON a.k = a.id", "different correlation names"),
        ("SELECT a.id FROM a JOIN b ON b.k = a.k JOIN b AS c ON a.k = b.k", "rightmost"),
        ("SELECT a.id FROM a JOIN a ON a.k = a.k", "duplicate correlation name"),
        ("SELECT a.id FROM a CROSS JOIN (SELECT 1 AS x)", "missing correlation name"),
        ("SELECT a.id FROM a JOIN b USING (k) JOIN b AS c USING (k)", "USING"),
        ("SELECT * FROM a JOIN b ON a.k = b.k", "Duplicated member: k"),
        ("SELECT k FROM a JOIN b ON a.k = b.k", "ambiguous"),
        ("SELECT b.name FROM a LEFT SEMI JOIN b ON a.k = b.k", "not found"),
        ("SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k)", "not found"),
        ("SELECT ListMap([1], ($x) -> ($x + id)) FROM a", "not allowed"),
        ("WITH t AS (SELECT 1) SELECT * FROM t", "Unexpected token"),
        ("SELECT id FROM a ORDER BY 1", "constant"),
        ("SELECT id FROM a GROUP BY k", "GROUP BY"),
        ("SELECT k * 2 FROM a GROUP BY k * 2", "GROUP BY"),
        ("SELECT id FROM a WHERE COUNT(*) > 1", "not allowed here"),
        ("SELECT id FROM a WHERE k", "Expected Bool"),
        ("SELECT ID FROM a", "Member not found"),
        ("SELECT rowid FROM a", "Member not found"),
    ],
)
async def test_what_sqlite_would_accept_and_ydb_does_not(db, text, fragment):
    with refused("GENERIC_ERROR", fragment):
        await db.run(text)


@pytest.mark.parametrize("source", ["A", "a VIEW missing"])
async def test_an_unknown_table_or_index_is_a_scheme_error(db, source):
    with refused("SCHEME_ERROR"):
        await db.run(f"SELECT * FROM {source}")


async def test_a_table_name_cannot_be_a_parameter(db):
    with refused("UNSUPPORTED"):
        await db.run("DECLARE $t AS String; SELECT * FROM $t", t=b"a")
