"""DDL, and the Table service."""

import pytest
import ydb

from materializer.localdb.values import wire
from tests.localdb.client import Client, refused


async def make(db, *names):
    for name in names:
        await db.run(f"CREATE TABLE `{name}` (id Int32, name Text, PRIMARY KEY (id))")
        await db.run(f"UPSERT INTO `{name}` (id, name) VALUES (1, '{name}')")


async def rename(db, *moves):
    items = [ydb.RenameItem(f"/local/{source}", f"/local/{target}", *rest) for source, target, *rest in moves]
    await db.driver.table_client.rename_tables(items)


async def test_a_description_has_all_that_the_ddl_said(db):
    await db.run("""
        PRAGMA TablePathPrefix('/local/dir');
        CREATE TABLE t (
            id Uint64 NOT NULL, at Timestamp, body Text FAMILY cold,
            INDEX by_at GLOBAL ASYNC ON (at) COVER (body), PRIMARY KEY (id), FAMILY cold (COMPRESSION = 'lz4')
        ) WITH (PARTITION_AT_KEYS = (10, 20), AUTO_PARTITIONING_BY_LOAD = ENABLED, TTL = Interval('PT1H') ON at);
        ALTER TABLE t ADD CHANGEFEED f
            WITH (FORMAT = 'JSON', MODE = 'UPDATES', RESOLVED_TIMESTAMPS = Interval('PT0.5S'));
        ALTER TABLE t SET (AUTO_PARTITIONING_MAX_PARTITIONS_COUNT = 9);
    """)
    await db.run("UPSERT INTO `dir/t` (id) VALUES (1), (10), (11)")
    table = await db.describe(
        "dir/t", include_shard_key_bounds=True, include_table_stats=True, include_partition_stats=True
    )
    [index] = table.indexes
    [feed] = table.changefeeds
    assert (table.self.name, table.self.type, table.primary_key) == ("t", table.self.TABLE, ["id"])
    # Nullability shows only in the type, and fractions of a second are dropped from a barrier interval.
    assert [(str(wire.read_type(c.type)), c.HasField("not_null")) for c in table.columns[:2]] == [
        ("Uint64", False),
        ("Optional<Timestamp>", False),
    ]
    assert (feed.state, feed.HasField("resolved_timestamps_interval")) == (feed.STATE_ENABLED, False)
    assert (index.WhichOneof("type"), index.data_columns) == ("global_async_index", ["body"])
    assert [wire.read_typed(bound)[1] for bound in table.shard_key_bounds] == [(10,), (20,)]
    assert [shard.rows_estimate for shard in table.table_stats.partition_stats] == [1, 2, 0]
    assert table.ttl_settings.date_type_column.expire_after_seconds == 3600
    assert table.partitioning_settings.max_partitions_count == 9


async def test_what_a_table_cannot_be(db):
    await make(db, "t")
    for text, status in [
        ("CREATE TABLE x (id Int32)", "GENERIC_ERROR"),
        ("CREATE TABLE x (id Int32, PRIMARY KEY (other))", "GENERIC_ERROR"),
        ("CREATE TABLE x (id Int32, PRIMARY KEY (id)) WITH (COLOUR = 1)", "GENERIC_ERROR"),
        ("CREATE TABLE t (id Int32, PRIMARY KEY (id))", "GENERIC_ERROR"),
        ("CREATE TABLE x (id Double, PRIMARY KEY (id))", "SCHEME_ERROR"),
        ("CREATE TABLE x (id Int32 FAMILY f, PRIMARY KEY (id), FAMILY f (COMPRESSION = 'lz4'))", "SCHEME_ERROR"),
        ("CREATE TABLE x (`a b` Int32, PRIMARY KEY (`a b`))", "SCHEME_ERROR"),
        ("CREATE TABLE x (id Int32, PRIMARY KEY (id)) WITH (UNIFORM_PARTITIONS = 4)", "SCHEME_ERROR"),
        ("CREATE TABLE x (id Int32, j Json, INDEX ix GLOBAL ON (j), PRIMARY KEY (id))", "BAD_REQUEST"),
        ("ALTER TABLE t ADD INDEX ix GLOBAL UNIQUE ON (name)", "BAD_REQUEST"),
        ("ALTER TABLE t ADD COLUMN n Int32 NOT NULL", "BAD_REQUEST"),
        ("ALTER TABLE t DROP COLUMN id", "BAD_REQUEST"),
        ("DROP TABLE x", "SCHEME_ERROR"),
        ("CREATE VIEW x AS SELECT 1", "UNSUPPORTED"),
    ]:
        with refused(status):
            await db.run(text)
    await db.run("DROP TABLE IF EXISTS x; CREATE TABLE IF NOT EXISTS t (other Int32, PRIMARY KEY (other))")
    assert [table.name for table in db.server.state.catalog.tables] == ["t"]


async def test_most_keywords_are_also_column_names(db):
    await db.run("CREATE TABLE t (key Int32, family Text, index Int32, date Date, PRIMARY KEY (key))")
    assert [column.name for column in (await db.describe("t")).columns] == ["key", "family", "index", "date"]


async def test_a_column_table_has_no_feeds(db):
    await db.run("CREATE TABLE c (id Int32 NOT NULL, PRIMARY KEY (id)) PARTITION BY HASH (id) WITH (STORE = COLUMN)")
    with refused("SCHEME_ERROR"):
        await db.run("ALTER TABLE c ADD CHANGEFEED f WITH (FORMAT = 'JSON', MODE = 'UPDATES')")
    entry = (await db.describe("c")).self
    assert entry.type == entry.COLUMN_TABLE


async def test_alterations_keep_the_rows_and_outlive_a_restart(tmp_path):
    async with Client.start(data=tmp_path) as db:
        await make(db, "t")
        await db.run("""
            ALTER TABLE t ADD COLUMN n Int32 DEFAULT 5, DROP COLUMN name;
            ALTER TABLE t ADD INDEX old GLOBAL ON (n);
            ALTER TABLE t RENAME INDEX old TO by_n;
            ALTER TABLE t RENAME TO u;
        """)
        await db.run("UPSERT INTO u (id) VALUES (2)")
        assert await db.rows("SELECT * FROM u VIEW by_n WHERE n = 5") == [(1, 5), (2, 5)]
    async with Client.start(data=tmp_path) as db:
        assert await db.rows("SELECT * FROM u VIEW by_n WHERE n = 5") == [(1, 5), (2, 5)]


async def test_a_repeated_query_follows_each_change_to_its_table(db):
    query = "SELECT t.* FROM (SELECT 1 AS id) AS k JOIN a AS t ON t.id = k.id WHERE t.id IN (SELECT id FROM c)"
    await make(db, "a", "b", "c")
    assert await db.rows(query) == [(1, "a")]
    await db.run("ALTER TABLE a DROP COLUMN name")
    assert await db.rows(query) == [(1,)]
    await rename(db, ("b", "a", True))
    assert await db.rows(query) == [(1, "b")]
    await db.run("DROP TABLE c")
    with refused("SCHEME_ERROR", "Cannot find table"):
        await db.rows(query)


async def test_renames_apply_in_order_and_a_table_keeps_its_identity(db):
    await make(db, "live", "new")
    identity = (await db.describe("new")).self.created_at
    await rename(db, ("live", "old"), ("new", "live"))
    assert await db.rows("SELECT name FROM live") == [("new",)]
    assert (await db.describe("live")).self.created_at == identity
    await rename(db, ("old", "live", True))
    assert await db.rows("SELECT name FROM live") == [("live",)]


@pytest.mark.parametrize(
    ("move", "status"),
    [
        (("b", "fed"), "SCHEME_ERROR"),
        (("b", "absent", True), "SCHEME_ERROR"),
        (("b", "no/directory"), "SCHEME_ERROR"),
        (("fed", "c"), "PRECONDITION_FAILED"),
    ],
)
async def test_a_refused_rename_moves_nothing(db, move, status):
    await make(db, "a", "fed")
    await db.run("ALTER TABLE fed ADD CHANGEFEED f WITH (FORMAT = 'JSON', MODE = 'UPDATES')")
    with refused(status):
        await rename(db, ("a", "b"), move)
    assert await db.rows("SELECT name FROM a") == [("a",)]


async def test_a_copy_has_the_rows_and_indexes_but_no_feeds(db):
    await make(db, "t")
    await db.run("""
        ALTER TABLE t ADD INDEX by_name GLOBAL ON (name);
        ALTER TABLE t ADD CHANGEFEED f WITH (FORMAT = 'JSON', MODE = 'UPDATES');
    """)
    await db.driver.table_client.copy_tables([("/local/t", "/local/copy")])
    await db.run("DELETE FROM t")
    assert await db.rows("SELECT name FROM copy VIEW by_name") == [("t",)]
    assert not (await db.describe("copy")).changefeeds


async def test_attributes_are_altered_alone_and_an_empty_value_deletes_one(db):
    column = ydb.Column("id", ydb.OptionalType(ydb.PrimitiveType.Int32))
    description = (
        ydb.TableDescription().with_column(column).with_primary_key("id").with_attributes({"a": "1", "b": "2"})
    )
    await db.driver.table_client.create_table("/local/t", description)
    await db.table_call("AlterTable", path="/local/t", alter_attributes={"a": "", "c": "3"})
    with refused("UNSUPPORTED", "Mixed alter"):
        await db.table_call("AlterTable", path="/local/t", alter_attributes={"a": "1"}, drop_columns=["id"])
    with refused("BAD_REQUEST"):
        await db.table_call("AlterTable", path="/local/t", alter_attributes={"a": "x" * 4097})
    assert (await db.driver.table_client.describe_table("/local/t")).attributes == {"b": "2", "c": "3"}


async def test_bulk_upsert_emits_records_and_is_refused_under_a_synchronous_index(db):
    await make(db, "t")
    await db.run("ALTER TABLE t ADD CHANGEFEED f WITH (FORMAT = 'JSON', MODE = 'NEW_IMAGE')")
    columns = ydb.BulkUpsertColumns().add_column("id", ydb.PrimitiveType.Int32)
    await db.driver.table_client.bulk_upsert("/local/t", [{"id": 1}], columns)
    assert db.records("t/f") == [{"key": [1], "update": {}, "newImage": {"name": "t"}}]
    await db.run("ALTER TABLE t ADD INDEX by_name GLOBAL ON (name)")
    with refused("SCHEME_ERROR", "async-indexed"):
        await db.driver.table_client.bulk_upsert("/local/t", [{"id": 2}], columns)


async def test_the_table_service_cuts_a_result_at_1000_rows(db):
    session = await db.driver.table_client.session().create()
    await session.execute_scheme("CREATE TABLE t (id Int32, PRIMARY KEY (id))")
    fill = await session.prepare(
        "DECLARE $n AS Int32; UPSERT INTO t SELECT * FROM AS_TABLE(ListMap(ListFromRange(0, $n), ($i) -> (<|id: $i|>)))"
    )
    transaction = session.transaction()
    await transaction.execute(fill, {"$n": 1001})
    await transaction.commit()
    with pytest.raises(ydb.TruncatedResponseError):
        await session.transaction().execute("SELECT * FROM t", commit_tx=True)
    await session.delete()


async def test_an_index_whose_build_outlasts_its_statement_is_unusable_and_locks_its_table(db):
    async def status():
        [index] = (await db.describe("slow")).indexes
        return index.Status.Name(index.status)

    await db.run("CREATE TABLE slow (k Int32, n Int32, PRIMARY KEY (k))")
    with db.server.faults.hold_index_builds() as fault:
        with refused("TIMEOUT"):
            await db.run("ALTER TABLE slow ADD INDEX i GLOBAL ON (n)")
        assert (fault.hits, await status()) == (1, "STATUS_BUILDING")
        await db.run("UPSERT INTO slow (k, n) VALUES (1, 2)")
        assert await db.rows("SELECT k FROM slow WHERE n = 2") == [(1,)]
        with pytest.raises(ydb.Error, match="index"):
            await db.run("SELECT k FROM slow VIEW i")
        for change in "ALTER TABLE slow ADD COLUMN m Int32", "ALTER TABLE slow RENAME TO fast", "DROP TABLE slow":
            with refused("OVERLOADED", "has been locked"):
                await db.run(change)
    assert await status() == "STATUS_READY"
    assert await db.rows("SELECT k FROM slow VIEW i WHERE n = 2") == [(1,)]


async def test_a_table_that_does_not_split_by_size_has_no_partition_size(db):
    both = "AUTO_PARTITIONING_BY_SIZE = DISABLED, AUTO_PARTITIONING_PARTITION_SIZE_MB = 100"
    with refused("BAD_REQUEST", "partition size is set while"):
        await db.run(f"CREATE TABLE sized (k Int32, PRIMARY KEY (k)) WITH ({both})")
    await db.run("CREATE TABLE sized (k Int32, PRIMARY KEY (k)) WITH (AUTO_PARTITIONING_BY_SIZE = DISABLED)")
    assert (await db.describe("sized")).partitioning_settings.partition_size_mb == 0
    with refused("BAD_REQUEST", "partition size is set while"):
        await db.run(f"ALTER TABLE sized SET ({both})")
    await db.run("ALTER TABLE sized SET (AUTO_PARTITIONING_BY_SIZE = ENABLED)")
    assert (await db.describe("sized")).partitioning_settings.partition_size_mb == 2048


async def test_a_plain_table_has_the_default_column_family(db):
    await db.run("CREATE TABLE plain (k Int32, PRIMARY KEY (k))")
    assert [family.name for family in (await db.describe("plain")).column_families] == ["default"]


@pytest.mark.parametrize(
    ("sequence", "values"),
    [
        ({"start_value": 12}, [12, 13, 14]),
        ({"increment": -2}, [-1, -3, -5]),
        ({"min_value": 5, "max_value": 6, "cycle": True}, [5, 6, 5]),
        ({"start_value": 12, "set_val": {"next_value": 20, "next_used": True}}, [21, 22, 23]),
    ],
)
async def test_a_serial_column_follows_the_settings_of_its_sequence(db, sequence, values):
    number = {"type_id": "INT32"}
    columns = [{"name": "k", "type": number}, {"name": "n", "type": number, "from_sequence": sequence}]
    await db.table_call("CreateTable", path="/local/counted", columns=columns, primary_key=["k"])
    await db.run("INSERT INTO counted (k) VALUES (1), (2), (3)")
    assert await db.rows("SELECT k, n FROM counted") == list(enumerate(values, 1))
