"""The JSON form of each type, the order of arrays, and documents that are too large."""

import json

from tests.views.grouped import SALES, after, view

# Each type, a literal of it, and its JSON.
FORMS = [
    ("Bool", "true", "true"),
    ("Int8", "-8t", "-8"),
    ("Int64", "Int64('-9223372036854775808')", "-9223372036854775808"),
    ("Uint64", "18446744073709551615ul", "18446744073709551615"),
    ("Float", "0.1f", "0.1"),
    ("Double", "0.30000000000000004", "0.30000000000000004"),
    ("Double", "Double('nan')", '"nan"'),
    ("Double", "Double('-inf')", '"-inf"'),
    ("Decimal(22,9)", "Decimal('-1234567890123.123456789', 22, 9)", '"-1234567890123.123456789"'),
    ("DyNumber", "DyNumber('15')", '".15e2"'),
    ("Utf8", r"'Ж\"\\\n\x01'u", r'"Ж\"\\\n\u0001"'),
    ("String", r"'\xff\x00a'", '"/wBh"'),
    ("Yson", "Yson('{a=1}')", '"e2E9MX0="'),
    ("Json", """Json('{"b": 1.10, "a": [null]}')""", '{"b": 1.10, "a": [null]}'),
    ("JsonDocument", """JsonDocument('{"a":1}')""", '{"a":1}'),
    ("Uuid", "Uuid('00112233-4455-6677-8899-aabbccddeeff')", '"00112233-4455-6677-8899-aabbccddeeff"'),
    ("Date", "Date('2024-02-29')", '"2024-02-29"'),
    ("Datetime", "Datetime('2024-02-29T10:00:00Z')", '"2024-02-29T10:00:00Z"'),
    ("Timestamp", "Timestamp('2024-02-29T10:00:00.000001Z')", '"2024-02-29T10:00:00.000001Z"'),
    ("Interval", "Interval('-P1DT0.000001S')", '"-P1DT0.000001S"'),
    ("Date32", "Date32('1900-01-01')", '"1900-01-01"'),
    ("Datetime64", "Datetime64('1900-01-01T00:00:01Z')", '"1900-01-01T00:00:01Z"'),
    ("Timestamp64", "Timestamp64('1900-01-01T00:00:00.000001Z')", '"1900-01-01T00:00:00.000001Z"'),
    ("Interval64", "Interval64('P60000D')", '"P60000D"'),
]
NOTES = "CREATE TABLE notes (id Int64 NOT NULL, book Int64, text Utf8, PRIMARY KEY (id))"


async def test_every_type_has_a_form_that_loses_nothing(world):
    names = ", ".join(f"c{at}" for at in range(len(FORMS)))
    columns = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(FORMS))
    await world.sql(
        f"CREATE TABLE t (id Int64 NOT NULL, {columns}, PRIMARY KEY (id))",
        f"UPSERT INTO t (id, {names}) VALUES (1, {', '.join(literal for _, literal, _ in FORMS)})",
        "UPSERT INTO t (id) VALUES (2)",
    )
    query = f"""SELECT id, JSON_OBJECT('z"''': JSON_ARRAY({names}), 'a' VALUE NULL, 'e': JSON_OBJECT()) AS doc FROM t"""
    async with world.running(view(query)):
        rows = await world.sql("SELECT CAST(doc AS Utf8) AS text FROM v WHERE id > 0 ORDER BY text DESC")
    arrays = [",".join(form for _, _, form in FORMS), ",".join(["null"] * len(FORMS))]
    assert [row["text"] for row in rows] == [f"""{{"z\\"'":[{array}],"a":null,"e":{{}}}}""" for array in arrays]
    assert all(json.loads(row["text"]) for row in rows)


async def test_the_sources_key_breaks_ties_whatever_the_order_of_writes(world):
    await world.sql(SALES)
    world.tune(plans={"most_rows": 4})  # So that a group is read in pages too.
    query = (
        "SELECT shop, STRING_AGG(CAST(id AS Utf8), '' ORDER BY amount DESC) AS by_amount,"
        " STRING_AGG(CAST(id AS String), '-') AS unordered FROM sales GROUP BY shop"
    )
    async with world.running(view(query)) as engine:
        writes = [f"UPSERT INTO sales (id, shop, amount) VALUES ({n}, 'a'u, {n % 2})" for n in (5, 2, 6, 3, 1, 4)]
        rows = await after(world, engine, *writes, columns="by_amount, unordered")
        assert rows == [("135246", b"1-2-3-4-5-6")]


async def test_a_row_whose_sort_key_is_too_large_for_an_index_is_parked(world):
    await world.sql(NOTES, "UPSERT INTO notes (id, book, text) VALUES (1, 1, 'a'u), (2, 1, 'b'u)")
    async with world.running(view("SELECT book, JSON_AGG(id ORDER BY text) AS doc FROM notes GROUP BY book")) as engine:
        write = "UPSERT INTO notes (id, book, text) VALUES (3, 2, CAST(String::RightPad('', 1100000, 'x') AS Utf8))"
        assert await after(world, engine, write, columns="book") == [(1,)]
        [parked] = await engine.parked("v")
        assert (parked.key, "Row key size" in parked.error) == ((3,), True)


async def test_a_document_that_is_too_large_is_parked_and_its_neighbours_go_on(world):
    await world.sql(NOTES)
    megabytes = (
        "UPSERT INTO notes (id, book, text) VALUES ({}, 1, Unwrap(CAST(String::RightPad('', 3000000, 'x') AS Utf8)))"
    )
    definitions = (
        "CREATE MATERIALIZED VIEW books AS SELECT book, JSON_ARRAYAGG(text) AS doc FROM notes GROUP BY book;"
        "CREATE MATERIALIZED VIEW copies AS SELECT id, JSON_ARRAY(text, text, text) AS doc FROM notes"
        " WHERE id IN (1, 9);"
    )

    async def sizes(table, key):
        await engine.caught_up()
        return {
            row[key]: row["n"] for row in await world.sql(f"SELECT {key}, Length(CAST(doc AS Utf8)) AS n FROM {table}")
        }

    async with world.running(definitions) as engine:
        await world.sql(
            ";".join(map(megabytes.format, (1, 2, 3))) + "; UPSERT INTO notes (id, book, text) VALUES (9, 2, 'a'u)"
        )
        assert await sizes("books", "book") == {2: 5}
        assert await sizes("copies", "id") == {9: 13}
        for name in ("books", "copies"):
            [parked] = await engine.parked(name)
            assert parked.key == (1,)
            assert "a document is larger than the 8,000,000 bytes that a cell can hold" in parked.error
        await world.sql("DELETE FROM notes WHERE id = 1")
        assert await sizes("books", "book") == {1: 6_000_007, 2: 5}
        assert not await engine.parked("books")
        assert (await engine.verify("books")).ok
