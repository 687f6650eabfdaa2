"""The statements that real migrations hold run, or are refused as in YDB, or are named as not implemented."""

import pytest
import pytest_asyncio

from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    async with Client.start() as client:
        yield client


@pytest_asyncio.fixture(loop_scope="module")
async def db(client):
    await client.run("DROP TABLE IF EXISTS n; DROP TABLE IF EXISTS t")
    await client.run("CREATE TABLE t (id Int64, at Timestamp, since Uint64, PRIMARY KEY (id))")
    return client


def cases(table):
    return [line.strip().split(" => ") for line in table.strip().splitlines()]


async def test_a_default_is_any_constant_expression(db):
    await db.run("""
        CREATE TABLE n (
            id Int64, a Int16 NOT NULL DEFAULT CAST(1 AS Int16), b Text DEFAULT CAST('x' AS Text) NOT NULL,
            c Int64 DEFAULT -2 * 3, d Bool DEFAULT (1 < 2), e Text DEFAULT NULL, PRIMARY KEY (id)
        );
        ALTER TABLE n ADD COLUMN f Uint8 NOT NULL DEFAULT CAST('7' AS Uint8);
    """)
    await db.run("UPSERT INTO n (id) VALUES (1),")
    assert await db.rows("SELECT a, b, c, d, e, f FROM n") == [(1, "x", -6, True, None, 7)]
    for default in ("NULL", "CAST(300 AS Uint8)"):
        with refused("GENERIC_ERROR", "Default expr g is nullable"):
            await db.run(f"ALTER TABLE n ADD COLUMN g Uint8 NOT NULL DEFAULT {default}")


@pytest.mark.parametrize(
    ("ttl", "mode", "column"),
    [
        ("Interval('PT1H') ON at", "date_type_column", "at"),
        ('INTERVAL("PT1H") DELETE ON `at`', "date_type_column", "at"),
        ("interval('PT60M') delete on since as seconds", "value_since_unix_epoch", "since"),
        ("Interval('PT3600S') ON since AS NANOSECONDS", "value_since_unix_epoch", "since"),
    ],
)
@pytest.mark.parametrize(
    ("statement", "table"),
    [
        ("ALTER TABLE t SET (TTL = {})", "t"),
        ("ALTER TABLE t SET TTL {}", "t"),
        ("CREATE TABLE n (at Date, since Uint64, PRIMARY KEY (at)) WITH (TTL = {}, KEY_BLOOM_FILTER = ENABLED)", "n"),
    ],
)
async def test_each_form_of_a_ttl(db, statement, table, ttl, mode, column):
    await db.run(statement.format(ttl))
    settings = getattr((await db.describe(table)).ttl_settings, mode)
    assert (settings.column_name, settings.expire_after_seconds) == (column, 3600)


@pytest.mark.parametrize("head", ["ALTER TABLE t SET", "CREATE TABLE n (id Int64, PRIMARY KEY (id)) WITH"])
async def test_a_partition_size_needs_splitting_by_size(db, head):
    with refused("BAD_REQUEST", "partition size is set while auto partitioning by size is disabled"):
        await db.run(f"{head} (AUTO_PARTITIONING_PARTITION_SIZE_MB = 100, AUTO_PARTITIONING_BY_SIZE = DISABLED)")
    await db.run(f"{head} (AUTO_PARTITIONING_BY_SIZE = DISABLED)")


@pytest.mark.parametrize(
    ("added", "reason"),
    [
        ("CHANGEFEED f WITH (MODE = 'KEYS_ONLY', FORMAT = 'JSON')", "CDC streams"),
        ("INDEX i GLOBAL ASYNC ON (at)", "async indexes"),
    ],
)
async def test_what_keeps_a_table_from_being_truncated(db, added, reason):
    await db.run(f"ALTER TABLE t ADD {added}")
    with refused("PRECONDITION_FAILED", f"Cannot truncate table with {reason}"):
        await db.run("TRUNCATE TABLE t")


LACKING = """
    TRUNCATE TABLE t => TRUNCATE TABLE
    UPSERT OBJECT s (TYPE SECRET) WITH value = 'x' => UPSERT OBJECT
    CREATE OR REPLACE EXTERNAL DATA SOURCE s WITH (a = 'b') => CREATE OR
    ALTER SEQUENCE s RESTART WITH 5 => ALTER SEQUENCE
    PARALLEL FOR $i IN [1] DO BEGIN SELECT 1; END DO => PARALLEL
    $n = 'n'; CREATE TABLE $n (id Int64, PRIMARY KEY (id)) => CREATE TABLE with a $name
    $n = 'n'; DROP TABLE IF EXISTS $n => DROP TABLE with a $name
    CREATE TABLE n (PRIMARY KEY (id)) AS SELECT * FROM t => CREATE TABLE ... AS
    CREATE TABLE n (id, PRIMARY KEY (id)) AS SELECT id FROM t => CREATE TABLE ... AS
    CREATE TABLE n (id Int64, PRIMARY KEY (id)) TABLESTORE s => TABLESTORE
    CREATE TABLE n (id Int64, PRIMARY KEY (id), CHANGEFEED f WITH (MODE = 'UPDATES')) => CHANGEFEED
    CREATE TABLE n (id Int64, PARTITION BY (id), PRIMARY KEY (id)) => PARTITION BY
    CREATE TABLE n (id Int64, ORDER BY (id DESC), PRIMARY KEY (id)) => ORDER BY
    CREATE TABLE n (id Int64, b Int64 GENERATED ALWAYS AS (id + 1) STORED, PRIMARY KEY (id)) => generated columns
    CREATE TABLE n (id Int64, INDEX i GLOBAL ON (id) WITH (a = 1), PRIMARY KEY (id)) => an index
    CREATE TABLE n (id Int64, INDEX i LOCAL USING bloom_filter ON (id), PRIMARY KEY (id)) => LOCAL
    CREATE TABLE n (id Int64, PRIMARY KEY (id)) WITH (PARTITION_COUNT = 4) => PARTITION_COUNT
    ALTER TABLE t SET (TTL = Interval('P1D') TO EXTERNAL DATA SOURCE s, Interval('P2D') DELETE ON at) => TTL tiers
    ALTER TABLE t ADD COLUMN c Int32 (DEFAULT 1, NOT NULL) => column options
    ALTER TABLE t ADD COLUMN c Int32 COMPRESSION(algorithm = lz4) => COMPRESSION
    ALTER TABLE t ADD STATISTICS s ON (at) => STATISTICS
    ALTER TABLE t DROP STATISTICS s => STATISTICS
    ALTER TABLE t ALTER COLUMN at SET NOT NULL => SET NOT
    ALTER TABLE t ALTER COLUMN at DROP DEFAULT => DROP DEFAULT
    ALTER TABLE t ALTER CHANGEFEED f DISABLE => ALTER CHANGEFEED ... DISABLE
    ALTER TABLE t ALTER INDEX i RESET (a) => ALTER INDEX ... RESET
    ALTER TABLE t COMPACT => COMPACT
    ALTER TOPIC `t/f` ALTER CONSUMER c RESET (important) => ALTER CONSUMER ... RESET
    $u = 'u'; GRANT SELECT ON t TO $u => a $name for a user
    DECLARE $p AS Int32 = 1 => default value in DECLARE
    DECLARE $p AS Enum<a, b> => type Enum
    DECLARE $p AS Callable<(Int32)->Int32> => type Callable
    DECLARE $p AS Struct<> => empty STRUCT
    INSERT OR REVERT INTO t (id) VALUES (1) => INSERT OR REVERT
    INSERT INTO t WITH TRUNCATE SELECT 1 AS id => table hints
    UPDATE t SET (at, since) = (NULL, 1) => assigning a tuple
    $a, $b = (1, 2) => assigning a tuple
    $s = PROCESS t => PROCESS in a subquery
    SELECT * FROM (FROM t SELECT id) => FROM in a subquery
    SELECT * FROM t WITH INLINE => table hints
    SELECT * FROM c.t => clusters
    SELECT * FROM $s() => after a $name
    SELECT * FROM $s VIEW i => after a $name
    SELECT * FROM t FLATTEN LIST BY id => FLATTEN
    SELECT * FROM ANY t AS a JOIN t AS b USING (id) => ANY
    SELECT * FROM t AS a JOIN t AS b USING ($c) => USING
    SELECT * WITHOUT IF EXISTS id FROM t => WITHOUT IF EXISTS
    SELECT id FROM t GROUP COMPACT BY id => COMPACT
    SELECT id FROM t GROUP BY id WITH combine => GROUP BY ... WITH
    SELECT id FROM t INTERSECT SELECT id FROM t => INTERSECT
    SELECT CAST(1 AS $type) => inside a type
    SELECT Nothing(List<$type>?) => inside a type
    SELECT Nothing(Int32??) => nested Optional
    SELECT $s.$name => name of a member
    SELECT <|'a': 1|> => name of a struct
    SELECT (1 AS a, 2 AS b) => a struct written as
    SELECT 1u |<< 2 => bit rotation
    SELECT 1 = 1 = TRUE => chain of equalities
    SELECT 1.5pn => PostgreSQL literals
    SELECT ($a, $b?) -> ($a) => optional arguments
    SELECT JSON_QUERY('1'j, '$' WITH ARRAY WRAPPER) => JSON_QUERY wrappers
    SELECT JSON_VALUE('1'j, '$a' PASSING 1 AS a) => PASSING
"""


@pytest.mark.parametrize(("statement", "name"), cases(LACKING))
async def test_valid_yql_that_is_not_implemented_is_named(db, statement, name):
    with refused("UNSUPPORTED", name):
        await db.run(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "SELEC 1",
        "SELECT id, FROM WHERE",
        "SELECT (1 + ) FROM t",
        "SELECT * FROM t WHERE id = = 1",
        "WITH c AS (SELECT 1) SELECT * FROM c",
        "CREATE TABLE n (id Int64 PRIMARY KEY)",
        "CREATE TABLE n (id Int64 at Date, PRIMARY KEY (id))",
        "CREATE INDEX i ON t (at)",
        "ALTER TABLE t ADD COLUMN",
        "ALTER TABLE t RENAME COLUMN at TO b",
        "ALTER TABLE t SET (TTL = Interval('P1D') DELETE)",
        "TRUNCATE t",
        "SELECT COUNT( FROM t",
        "SELECT * FROM (VALUES (1)) AS v (a) WHERE",
    ],
)
async def test_a_mistake_stays_a_syntax_error(db, statement):
    with refused("GENERIC_ERROR", "Unexpected token"):
        await db.run(statement)
