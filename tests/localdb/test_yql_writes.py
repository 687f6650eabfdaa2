"""The writing statements."""

import pytest

from tests.localdb.client import refused

EVERYTHING = "SELECT id, name, n FROM t"


@pytest.fixture(autouse=True)
async def table(db):
    await db.run("CREATE TABLE t (id Int32, name Text NOT NULL, n Int16, INDEX by_n GLOBAL ON (n), PRIMARY KEY (id))")
    await db.run("INSERT INTO t (id, name, n) VALUES (1, 'one', 1), (NULL, 'null', 0)")


async def test_upsert_keeps_omitted_columns_and_replace_resets_them(db):
    await db.run("UPSERT INTO t SELECT 'new' AS name, 1 AS id; REPLACE INTO t (id, name) VALUES (NULL, 'reset')")
    assert await db.rows(EVERYTHING) == [(1, "new", 1), (None, "reset", None)]


async def test_update_on_and_delete_on_address_rows_by_key(db):
    await db.run("UPDATE t ON (id, n) VALUES (1, 5), (2, 5); DELETE FROM t ON SELECT NULL AS id, 9s AS n")
    assert await db.rows(EVERYTHING) == [(1, "one", 5)]
    assert await db.rows("SELECT n FROM t VIEW by_n") == [(5,)]


async def test_a_query_sees_its_own_writes(db):
    before, returned, after = await db.run(
        "SELECT n FROM t WHERE id = 1; UPDATE t SET n = n + 1s WHERE id = 1 RETURNING name, n;"
        "SELECT id FROM t VIEW by_n WHERE n = 2"
    )
    assert (before.rows, returned.rows, after.rows) == ([{"n": 1}], [{"name": "one", "n": 2}], [{"id": 1}])


async def test_a_failed_ensure_fails_the_whole_transaction(db):
    with refused("PRECONDITION_FAILED", "fenced"):
        await db.run("DELETE FROM t; SELECT Ensure(COUNT(*), COUNT(*) == 1u, 'fenced') FROM t WHERE id = 7")
    assert len(await db.rows(EVERYTHING)) == 2


async def test_types_and_keys_are_checked_even_with_no_rows(db):
    for text, status, fragment in [
        ("UPSERT INTO t SELECT 1 AS id, Just('x'u) AS name WHERE FALSE", "BAD_REQUEST", "optional value to not null"),
        ("UPDATE t SET name = NULL", "BAD_REQUEST", "optional value to not null"),
        ("UPSERT INTO t (id, n) VALUES (1, 2)", "BAD_REQUEST", "Missing not null column"),
        ("UPDATE t SET other = 1", "BAD_REQUEST", "does not exist"),
        ("UPSERT INTO t (name) VALUES ('x')", "PRECONDITION_FAILED", "Missing key column"),
        ("DELETE FROM t ON SELECT 1s AS n", "PRECONDITION_FAILED", "Missing key column"),
        ("INSERT INTO t (id, name) VALUES (NULL, 'x')", "PRECONDITION_FAILED", "Conflict with existing key"),
        ("INSERT INTO t (id, name) VALUES (5, 'x'), (5, 'y')", "PRECONDITION_FAILED", "Duplicated keys"),
        ("UPSERT INTO t (id, name, other) VALUES (1, 'x', 1)", "GENERIC_ERROR", "No such column"),
        ("DELETE FROM t ON SELECT 1 AS id, 1 AS other", "GENERIC_ERROR", "No such column"),
        ("UPDATE t SET id = 2", "GENERIC_ERROR", "primary key"),
        ("UPDATE t SET n = id", "GENERIC_ERROR", "Failed to convert"),
        ("UPDATE t SET n = 70000", "GENERIC_ERROR", "Failed to convert"),
        ("UPDATE t SET name = 'a' || 'b'", "GENERIC_ERROR", "Failed to convert"),
        ("UPDATE t SET n = '1'", "GENERIC_ERROR", "Failed to convert"),
        ("INSERT INTO t (id, name) VALUES (1, 'x') ON CONFLICT DO NOTHING", "GENERIC_ERROR", "Unexpected token"),
    ]:
        with refused(status, fragment):
            await db.run(text)
    assert await db.rows(EVERYTHING) == [(1, "one", 1), (None, "null", 0)]


async def test_a_unique_index_allows_many_nulls_and_one_of_anything_else(db):
    await db.run("CREATE TABLE u (id Int32, code Text, INDEX by_code GLOBAL UNIQUE ON (code), PRIMARY KEY (id))")
    await db.run("UPSERT INTO u (id, code) VALUES (1, 'a'), (2, NULL), (3, NULL), (1, 'a')")
    with refused("PRECONDITION_FAILED"):
        await db.run("UPDATE u SET code = 'a' WHERE id = 2")
    assert await db.rows("SELECT id FROM u WHERE code = 'a'") == [(1,)]


async def test_serial_and_default_fill_only_new_rows(db):
    await db.run("CREATE TABLE d (id Serial, state Text NOT NULL DEFAULT 'new', n Int32, PRIMARY KEY (id))")
    await db.run("INSERT INTO d (n) VALUES (7), (7); UPDATE d SET state = 'done' WHERE id = 1")
    await db.run("UPSERT INTO d (id, n) VALUES (1, 8)")
    assert await db.rows("SELECT id, state, n FROM d") == [(1, "done", 8), (2, "new", 7)]


async def test_a_key_is_at_most_a_megabyte_also_in_an_index(db):
    await db.run("CREATE TABLE k (id String, a String, b String, PRIMARY KEY (id), INDEX ix GLOBAL ON (a))")
    half = b"x" * 524_801
    await db.run("UPSERT INTO k (id, b) VALUES ($half, $half)", half=half)
    for write in ("(id) VALUES ($half || $half)", "(id, a) VALUES ($half, $half)"):
        with refused("BAD_REQUEST", "Row key size of 1049602 bytes"):
            await db.run(f"UPSERT INTO k {write}", half=half)
