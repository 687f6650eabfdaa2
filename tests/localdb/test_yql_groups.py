"""The tables and the reads that keep a grouped view: each touches only the rows that it needs."""

import uuid

import pytest
import pytest_asyncio
import ydb

from tests.localdb.client import Client, drain, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")

PARAMETERS = "DECLARE $g AS Int32; DECLARE $flag AS Bool;"
VALUES = {"g": (1, ydb.PrimitiveType.Int32), "flag": True}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        await client.run("""
            CREATE TABLE m (
                id Int32 NOT NULL, g Int32, x Int32, flag Bool, note Text, PRIMARY KEY (id),
                INDEX ix GLOBAL ON (g, x), INDEX flagged GLOBAL ON (g, flag, x)
            )
        """)
        await client.run("""
            UPSERT INTO m SELECT * FROM AS_TABLE(ListMap(ListFromRange(0, 300), ($i) -> (<|
                id: $i, g: IF($i >= 100, $i / 100), x: IF($i % 10 != 0, $i % 100), flag: $i % 100 < 50,
                note: CAST($i AS Utf8)
            |>)))
        """)
        yield client


@pytest.mark.parametrize("column", ["id", "note"])
@pytest.mark.parametrize(
    ("index", "group", "order", "found"),
    [
        ("ix", "t.g = $g", "g DESC, x DESC, id DESC", 199),
        ("ix", "t.g = $g", "g, x, id", 101),
        ("ix", "t.g IS NULL", "g DESC, x DESC, id DESC", 99),
        ("ix", "t.g IS NULL", "g, x, id", 1),
        ("flagged", "t.g = $g AND t.flag = $flag", "g DESC, flag DESC, x DESC, id DESC", 149),
        ("flagged", "t.g IS NULL AND t.flag = $flag", "g, flag, x, id", 1),
    ],
)
async def test_the_extreme_of_a_group_is_one_row_of_its_index(db, index, group, order, found, column):
    columns = f"t.{column} AS found, t.x AS x, t.g AS g, t.id AS id" + ", t.flag AS flag" * (index == "flagged")
    text = f"SELECT {columns} FROM m VIEW {index} AS t WHERE {group} AND t.x IS NOT NULL ORDER BY {order} LIMIT 1"
    [row] = await db.rows(PARAMETERS + text, **VALUES)
    assert (int(row[0]), db.server.queries[-1].rows_read) == (found, {"m": 1})


async def test_an_extreme_sees_the_writes_of_its_transaction(db):
    async with db.transaction() as transaction:
        await drain(transaction, "DELETE FROM m WHERE id = 199")
        text = "SELECT id FROM m VIEW ix WHERE g = 1 AND x IS NOT NULL ORDER BY g DESC, x DESC, id DESC LIMIT 1"
        assert (await drain(transaction, text), db.server.queries[-1].rows_read) == ([(198,)], {"m": 1})
        await transaction.rollback()


async def test_a_limit_does_not_stop_a_read_that_is_filtered_by_a_column_outside_the_index_key(db):
    assert await db.rows("SELECT id FROM m VIEW ix WHERE g = 1 AND flag ORDER BY g, x, id LIMIT 1") == [(100,)]
    assert db.server.queries[-1].rows_read == {"m": 100}


async def test_a_prefix_of_an_index_is_order_enough_for_a_limit(db):
    text = "SELECT t.g AS g FROM m VIEW ix AS t WHERE t.g > $g ORDER BY g LIMIT 3"
    assert (await db.rows(PARAMETERS + text, **VALUES), db.server.queries[-1].rows_read) == ([(2,)] * 3, {"m": 3})


@pytest.mark.parametrize(
    ("key", "rest", "row"),
    [
        ("member.g", "GROUP BY member.g", (1, 99)),
        ("member.g", "WHERE member.flag GROUP BY member.g", (1, 49)),
        ("0", "", (0, 99)),
    ],
)
async def test_a_group_is_aggregated_over_a_lookup(db, key, rest, row):
    members = """
        SELECT t.g AS g, t.x AS v, t.flag AS flag
        FROM AS_TABLE([<|g: 1|>]) AS sys_keys INNER JOIN m VIEW ix AS t ON t.g = sys_keys.g
    """
    assert await db.rows(f"SELECT {key} AS g, (MAX(member.v)) AS r FROM ({members}) AS member {rest}") == [row]
    assert (db.server.queries[-1].rows_read, db.server.queries[-1].scanned) == ({"m": 100}, set())


async def test_ensure_takes_its_message_from_the_row(db):
    with refused("PRECONDITION_FAILED", "fault 123"):
        await db.run("SELECT Ensure(x, note IS NULL, COALESCE('fault 'u || note, ''u)) FROM m WHERE id = 123")


def wide_table(key, index):
    names = [f"c{at}" for at in range(21)]
    columns = ", ".join(f"{name} Int32" for name in names)
    return f"CREATE TABLE wide ({columns}, PRIMARY KEY ({', '.join(names[:key])}), INDEX i GLOBAL ON {index})"


@pytest.mark.parametrize(
    ("key", "index", "status", "fragment"),
    [
        (21, "(c1)", "SCHEME_ERROR", "the limit is 20"),
        (20, "(c20)", "SCHEME_ERROR", "Too many keys indexed"),
        (2, "(c0, c1)", "BAD_REQUEST", "not the same ones"),
        (2, "(c2) COVER (c0)", "BAD_REQUEST", "cannot cover"),
        (2, "(c2) COVER (c2)", "BAD_REQUEST", "cannot cover"),
        (2, "(c2) COVER (c3, c3)", "BAD_REQUEST", "more than once"),
    ],
)
async def test_the_limits_of_keys_and_indexes(db, key, index, status, fragment):
    with refused(status, fragment):
        await db.run(wide_table(key, index))


async def test_a_key_column_counts_once_in_an_index(db):
    await db.run(wide_table(19, "(c20, c1)"))
    await db.run("DROP TABLE wide")


@pytest.mark.parametrize(
    ("of", "ascending"),
    [
        ("Bool", ["false", "true"]),
        ("Decimal(22, 9)", ["-2", "1.5", "10"]),
        ("Interval", ["-PT1S", "PT2S", "PT10S"]),
        ("DyNumber", ["-.1e2", ".2e1", ".1e2"]),
        ("Uuid", [str(uuid.UUID(bytes_le=bytes(15 - at) + b"\1" + bytes(at))) for at in range(16)]),
    ],
)
async def test_the_order_of_a_key_and_of_an_index_in_a_new_folder(db, of, ascending):
    table = f"`new/{of[:4]}/t`"
    await db.run(f"CREATE TABLE {table} (k {of}, v {of}, PRIMARY KEY (k), INDEX i GLOBAL ON (v))")
    rows = ", ".join(f"(CAST('{text}' AS {of}), CAST('{text}' AS {of}))" for text in reversed(ascending))
    await db.run(f"UPSERT INTO {table} (k, v) VALUES {rows}")
    for rest in "ORDER BY k", "VIEW i ORDER BY v":
        assert await db.ordered(f"SELECT CAST(k AS Utf8) FROM {table} {rest}") == [(text,) for text in ascending]
