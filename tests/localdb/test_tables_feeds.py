"""Every column type in rows, keys, change records and on disk; and the records of each feed mode."""

import pytest
from ydb._grpc.common.ydb_query_v1_pb2_grpc import QueryServiceStub

from materializer.localdb.protos import query_pb
from tests.localdb.client import Client, refused

# The type, a literal at its edge, and the value in a change record.
KEY_TYPES = [
    ("Bool", "FALSE", False),
    ("Int8", "Int8('-128')", -128),
    ("Uint16", "65535us", 65535),
    ("Int64", "Int64('-9223372036854775808')", -(2**63)),
    ("Uint64", "18446744073709551615ul", 2**64 - 1),
    ("Decimal(35,10)", f"Decimal('-{'9' * 25}.{'9' * 10}', 35, 10)", f"-{'9' * 25}.{'9' * 10}"),
    ("DyNumber", "DyNumber('1.5e100')", ".15e101"),
    ("String", r"'\x00\xff'", "AP8="),
    ("Utf8", r"'я\x00\n'u", "я\0\n"),
    ("Uuid", "Uuid('00112233-0000-6677-8899-aabbccddee00')", "00112233-0000-6677-8899-aabbccddee00"),
    ("Date", "Date('2105-12-31')", "2105-12-31T00:00:00.000000Z"),
    ("Datetime", "Datetime('1970-01-01T00:00:01Z')", "1970-01-01T00:00:01.000000Z"),
    ("Timestamp", "Timestamp('2022-12-12T00:00:00.000001Z')", "2022-12-12T00:00:00.000001Z"),
    ("Interval", "Interval('-PT0.000001S')", -1),
    ("Date32", "Date32('1969-12-31')", -1),
    ("Datetime64", "Datetime64('1969-12-31T23:59:58Z')", -2),
    ("Timestamp64", "Timestamp64('1969-12-31T23:59:59.999997Z')", -3),
    ("Interval64", "Interval64('P1D')", 86_400_000_000),
]
OTHER_TYPES = [
    ("Float", "0.1f", 0.10000000149011612),
    ("Double", "Double('nan')", "nan"),
    ("Json", """'{"a": [1, null]}'j""", {"a": [1, None]}),
    ("JsonDocument", """JsonDocument('{"a": 1.5}')""", {"a": 1.5}),
    ("Yson", "'{a=%true}'y", {"a": True}),
]


@pytest.fixture
def server_options():
    return {"partitions": 1}


async def add_feed(db, mode, options=""):
    await db.run(f"ALTER TABLE t ADD CHANGEFEED f WITH (FORMAT = 'JSON', MODE = '{mode}'{options})")


async def test_every_type_survives_a_feed_and_a_restart(tmp_path):
    columns = {f"k{at}": case for at, case in enumerate(KEY_TYPES)}
    key = ", ".join(columns)
    columns |= {f"v{at}": case for at, case in enumerate(KEY_TYPES + OTHER_TYPES)}
    as_text = f"SELECT {', '.join(f'CAST({name} AS String)' for name in columns)} FROM t"
    async with Client.start(data=tmp_path) as db:
        await db.run(f"CREATE TABLE t ({''.join(f'{n} {c[0]}, ' for n, c in columns.items())} PRIMARY KEY ({key}))")
        await add_feed(db, "NEW_IMAGE")
        await db.run(f"UPSERT INTO t ({', '.join(columns)}) VALUES ({', '.join(c[1] for c in columns.values())})")
        [record] = db.records("t/f")
        before = await db.rows(as_text)
    assert record["key"] == [case[2] for case in KEY_TYPES]
    assert record["newImage"] == {name: case[2] for name, case in columns.items() if name[0] == "v"}
    async with Client.start(data=tmp_path) as db:
        assert await db.rows(as_text) == before
        await db.run("DELETE FROM t WHERE " + " AND ".join(f"k{at} = {case[1]}" for at, case in enumerate(KEY_TYPES)))
        assert db.records("t/f") == [record, {"key": record["key"], "erase": {}}]
    async with Client.start(data=tmp_path) as db:
        assert await db.rows(as_text) == []


async def test_every_type_comes_back_as_a_parameter_unchanged(db):
    async def first_cell(session, text, **parameters):
        request = query_pb.ExecuteQueryRequest(
            session_id=session.session_id,
            exec_mode="EXEC_MODE_EXECUTE",
            query_content={"text": text},
            parameters=parameters,
        )
        [part] = [part async for part in await db.driver(request, QueryServiceStub, "ExecuteQuery")]
        return {"type": part.result_set.columns[0].type, "value": part.result_set.rows[0].items[0]}

    async with db.pool.checkout() as session:
        for name, literal, _ in KEY_TYPES + OTHER_TYPES:
            sent = await first_cell(session, f"SELECT {literal}")
            back = await first_cell(session, f"DECLARE $p AS {name}; SELECT $p", **{"$p": sent})
            assert back["value"].SerializeToString() == sent["value"].SerializeToString(), name


FIRST = {"a": 1, "b": 1}
SECOND = {"a": 2, "b": 1}
THIRD = {"a": 3, "b": None}
OLD_IMAGES = [None, FIRST, SECOND, THIRD, None]
NEW_IMAGES = [FIRST, SECOND, THIRD, None, None]


@pytest.mark.parametrize("mode", ["KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES"])
async def test_the_records_of_each_mode(db, mode):
    """REPLACE gives `reset`, and a blind delete of an absent key gives a record too."""
    await db.run("CREATE TABLE t (id Int32, a Int32, b Int32, PRIMARY KEY (id))")
    await add_feed(db, mode)
    await db.run("INSERT INTO t (id, a, b) VALUES (1, 1, 1)")
    await db.run("UPDATE t SET a = 2")
    await db.run("REPLACE INTO t (id, a) VALUES (1, 3)")
    for _ in range(2):
        await db.run("DELETE FROM t ON SELECT 1 AS id")
    written = [FIRST, {"a": 2}, THIRD, {}, {}] if mode == "UPDATES" else [{}] * 5
    expected = [
        {"key": [1], action: values}
        | ({"oldImage": old} if old and "OLD" in mode else {})
        | ({"newImage": new} if new and "NEW" in mode else {})
        for action, values, old, new in zip(
            ["update", "update", "reset", "erase", "erase"], written, OLD_IMAGES, NEW_IMAGES, strict=True
        )
    ]
    assert db.records("t/f") == expected


async def test_an_initial_scan_comes_first_and_one_commit_has_one_timestamp(db):
    await db.run("CREATE TABLE t (id Int32, a Int32, PRIMARY KEY (id))")
    await db.run("UPSERT INTO t (id, a) VALUES (NULL, 1)")
    await add_feed(db, "NEW_AND_OLD_IMAGES", ", INITIAL_SCAN = TRUE, VIRTUAL_TIMESTAMPS = TRUE")
    await db.run("UPSERT INTO t (id) VALUES (1), (2)")
    scanned, first, second = db.records("t/f")
    assert scanned.pop("ts") < first["ts"] == second["ts"]
    assert scanned == {"key": [None], "update": {}, "newImage": {"a": 1}}


async def test_a_consumer_made_by_ddl_reads_through_the_sdk(db):
    await db.run("CREATE TABLE t (id Int32, PRIMARY KEY (id))")
    await add_feed(db, "KEYS_ONLY")
    await db.run("ALTER TOPIC `t/f` ADD CONSUMER c WITH (important = true), SET (retention_period = Interval('P3D'))")
    await db.run("UPSERT INTO t (id) VALUES (1)")
    async with db.driver.topic_client.reader("t/f", "c") as reader:
        assert (await reader.receive_message()).data == b'{"update":{},"key":[1]}'
    described = await db.driver.topic_client.describe_topic("t/f")
    assert (described.retention_period.days, described.consumers[0].important) == (3, True)


async def test_a_table_has_at_most_five_feeds_and_they_cannot_be_altered(db):
    await db.run("CREATE TABLE t (id Int32, PRIMARY KEY (id))")
    statement = "ALTER TABLE t ADD CHANGEFEED f{} WITH (FORMAT = 'JSON', MODE = 'UPDATES'{});"
    await db.run("".join(statement.format(number, "") for number in range(5)))
    with refused("SCHEME_ERROR", "limit"):
        await db.run(statement.format(5, ""))
    with refused("GENERIC_ERROR", "Unknown changefeed setting"):
        await db.run(statement.format(5, ", COLOUR = 'red'"))
    with refused("GENERIC_ERROR", "not supported"):
        await db.run("ALTER TABLE t ALTER CHANGEFEED f0 SET (MODE = 'KEYS_ONLY')")
    await db.run("ALTER TABLE t DROP CHANGEFEED f0; DROP TABLE t")
    assert db.server.state.broker.topics == []
