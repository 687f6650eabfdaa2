"""`LocalServer.execute` and `LocalServer.migrate`."""

import datetime
import uuid
from decimal import Decimal

import pytest

from materializer import ConfigError, DatabaseError, DefinitionError
from materializer.testing import LocalServer

TABLE = "CREATE TABLE t (id Int64 NOT NULL, name Text, PRIMARY KEY (id));\n"


@pytest.fixture
async def local(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with LocalServer(users={"root": "unused"}, check_rights=True) as server:
        yield server


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


async def names(server, table="t"):
    return [row["name"] for row in await server.execute(f"SELECT id, name FROM `{table}` ORDER BY id")]


async def test_plain_values_go_in_and_come_back(local):
    columns = {
        "Uint64": 2**64 - 1,
        "Uint32": 7,
        "Int64": -(2**63),
        "Bool": True,
        "Double": 0.5,
        "Utf8": "'); DROP TABLE t; -- ё",
        "String": b"\xff\0",
        "Decimal(12,2)": Decimal("-0.50"),
        "Decimal(22,9)": Decimal("1E+3"),
        "Date": datetime.date(2024, 2, 29),
        "Timestamp": datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC),
        "Interval": datetime.timedelta(seconds=-1),
        "Uuid": uuid.UUID(int=0x0102030405060708090A0B0C0D0E0F10),
        "Int8": None,
    }
    row = {f"c{at}": value for at, value in enumerate(columns.values())}
    declared = ", ".join(f"c{at} {kind}" for at, kind in enumerate(columns))
    assert await local.execute(f"CREATE TABLE t ({declared}, PRIMARY KEY (c0))") == []
    await local.execute(f"UPSERT INTO t ({', '.join(row)}) VALUES (${', $'.join(row)})", row)
    assert await local.execute("SELECT 1; SELECT * FROM t") == [row]
    await local.execute(
        "UPSERT INTO t SELECT * FROM AS_TABLE($rows)", {"$rows": [{"c0": 1, "c1": None}, {"c0": 2, "c1": 5}]}
    )
    query = "SELECT c0, c1 FROM t WHERE c0 IN $ids ORDER BY c0"
    assert await local.execute(query, {"ids": [1, 2]}) == [{"c0": 1, "c1": None}, {"c0": 2, "c1": 5}]
    assert await local.execute(query, {"ids": []}) == []
    nested = {"a": [(1, datetime.date(2020, 1, 1))], "b": None}
    assert await local.execute("SELECT $x AS x", {"x": nested}) == [{"x": nested}]
    declaring = "DECLARE $a AS Uint8; DECLARE $b AS Json?; DECLARE $c AS DyNumber; SELECT $a AS a, $b AS b, $c AS c"
    assert await local.execute(declaring, {"a": 1, "b": "[]", "c": 5}) == [{"a": 1, "b": "[]", "c": Decimal(5)}]


async def test_a_bad_query_or_parameter_is_named(local):
    for yql, parameters, message in [
        ("SELEC 1", None, "Unexpected token"),
        ("SELECT * FROM nowhere", None, "Cannot find table"),
        ("SELECT $x", None, r"Unknown name: \$x"),
        ("SELECT $x", {"x": {1}}, r"\$x cannot be sent: YQL has no type for \{1\}"),
        ("SELECT $x", {"x": 2**64}, "out of range"),
        ("SELECT $x", {"x": [1, "a"]}, "Cannot infer common type"),
        ("DECLARE $x AS Uint8; SELECT $x", {"x": 256}, "256 is not a valid Uint8"),
        ("DECLARE $x AS Struct<a: Int32?>; SELECT $x", {"x": {"b": 1}}, "is not a valid Struct"),
    ]:
        with pytest.raises(DatabaseError, match=message):
            await local.execute(yql, parameters)


async def test_each_tools_migrations_are_run_with_their_rows(local, tmp_path, monkeypatch):
    monkeypatch.setenv("FLYWAY_PLACEHOLDERS_WHO", "flyway")
    insert = "INSERT INTO t (id, name) VALUES ({}, {});\n".format
    files = {
        "goose/2_t.sql": f"\ufeff-- +goose Up\r\n{TABLE}-- +goose Down\r\nDROP TABLE t;",
        "goose/10_seed.sql": "-- +goose Up\n" + insert(1, "'a;${b}'"),
        "flyway/V1__seed.sql": insert(2, "'${who}'"),
        "flyway/U1__seed.sql": "DELETE FROM t;",
        "liquibase.sql": f"--liquibase formatted sql\n--changeset a:1 failOnError:false\n{insert(1, 'NULL')}"
        f"--changeset a:2 dbms:h2\n{insert(9, 'NULL')}--changeset a:3\n" + insert(3, "'liquibase'"),
        "plain.sql": f"PRAGMA TablePathPrefix('/local/app');\n{TABLE}$name = 'named'u;\n{insert(1, '$name')}",
    }
    write(tmp_path, files)
    for _ in range(2):
        await local.migrate("goose")
        await local.migrate([tmp_path / "flyway", "liquibase.sql", "plain.sql"])
        assert await names(local) == ["a;${b}", "flyway", "liquibase"]
        assert await names(local, "app/t") == ["named"]


async def test_what_cannot_be_run_is_an_error_with_its_place(local, tmp_path):
    await local.execute(TABLE)
    changelog = "<databaseChangeLog><changeSet><loadData file='a.csv'/></changeSet><include file='1.sql'/>"
    cases = [
        ({"1.sql": "$a = 1;\n\nSELECT 1,\n  FROM FROM;"}, r"1.sql:3:1: .*line 4: Unexpected token"),
        ({"1.sql": "\nINSERT INTO t (id, nme) VALUES (1, 'a');"}, "1.sql:2:1: .*No such column: nme"),
        ({"1.sql": "CREATE TOPIC events;"}, "1.sql:1:1: .*does not implement"),
        ({"1.sql": "SELECT 'a;"}, "1.sql:1:8: .*never closed"),
        ({"1.sql": "--!syntax_pg\nSELECT 1"}, "1.sql:1:1: .*syntax_pg"),
        ({"V1__a.sql": "UPSERT INTO t (id, name) VALUES (1, '${who}');"}, r"V1__a.sql:1:1: .*value of \$\{who\}"),
        ({"1.sql": "CREATE MATERIALIZED VIEW v AS SELECT id FROM t;"}, "a definition, not a migration"),
        ({"1.sql": "SELECT 1;", "2_seed.go": ""}, "2_seed.go:1:1: .*not YQL"),
        ({"1.sql": "SELECT 1;", "log.xml": changelog + "</databaseChangeLog>"}, "log.xml:1:1: .*not YQL"),
    ]
    for at, (files, message) in enumerate(cases):
        write(folder := tmp_path / f"case{at}", files)
        with pytest.raises(DefinitionError, match=message):
            await local.migrate(folder / "log.xml" if "log.xml" in files else folder)
    with pytest.raises(ConfigError, match="cannot read the migrations at nowhere"):
        await local.migrate("nowhere")
    assert await names(local) == []


async def test_a_data_folder_gets_each_statement_once(tmp_path):
    async def start(folder, files, data="data"):
        write(tmp_path / folder, files)
        async with LocalServer(data=tmp_path / data) as server:
            await server.migrate(tmp_path / folder)
            return await names(server)

    first = "INSERT INTO t (id, name) VALUES (1, 'a');\n"
    with pytest.raises(DefinitionError, match=r"V2__seed\.sql:2:1"):
        await start("m", {"V1__t.sql": TABLE, "V2__seed.sql": first + "INSERT INTO t (id, nme) VALUES (2, 'b');"})
    mended = f"-- A comment.\n{first}INSERT INTO t (id, name) VALUES (2, 'b');"
    assert await start("m", {"V2__seed.sql": mended, "R__x.sql": "UPDATE t SET name = name || 'x'u;"}) == ["ax", "bx"]
    (tmp_path / "m").rename(tmp_path / "moved")
    assert await start("moved", {}) == ["ax", "bx"]
    assert await start("moved", {"R__x.sql": "UPDATE t SET name = name || 'y'u;"}) == ["axy", "bxy"]
    with pytest.raises(DefinitionError, match=r"V2__seed\.sql:3:1: .*has changed since it was applied"):
        await start("moved", {"V2__seed.sql": mended.replace("'b'", "'c'")})
    with pytest.raises(DefinitionError, match="a statement was removed"):
        await start("moved", {"V2__seed.sql": first})

    async with LocalServer(data=tmp_path / "older") as server:
        await server.execute(TABLE)
    with pytest.raises(DefinitionError, match="made without `--schema`"):
        await start("moved", {}, data="older")
