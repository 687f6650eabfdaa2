"""YQL that the local server does not know: what it leaves unchecked, and how it is told from a mistake."""

import pytest

from materializer import Config
from materializer.testing import check
from tests.testing.support import DEFINITIONS, DROP_NAME, NAME_IS_GONE, places

HERE = ("not-checked", "2_next.sql:1")
MAY_BE_A_TYPO = "cannot tell whether it is a typo"
OTHER_VIEW = "CREATE ASYNC MATERIALIZED VIEW w AS SELECT c.id AS id, c.note AS note FROM customers AS c;"


def customers(entries="", tail=""):
    columns = f"id Int64 NOT NULL, name Text, note Text, seen Timestamp, {entries}"
    return f"DROP TABLE customers; CREATE TABLE customers ({columns} PRIMARY KEY (id)) {tail};"


def altered(*actions):
    return "".join(f"ALTER TABLE customers {action};" for action in actions)


CLAUSES_THAT_NO_VIEW_SEES = {
    "ttl": customers(tail="WITH (TTL = Interval('P1D') DELETE ON seen)"),
    "tiers": customers(
        tail="WITH (TTL = Interval('P1D') TO EXTERNAL DATA SOURCE s3, Interval('P9D') DELETE ON seen, STORE = ROW)"
    ),
    "settings": customers(tail="WITH (STORE_EXTERNAL_BLOBS = ENABLED, FUTURE = (1 => 2), KEY_BLOOM_FILTER = ENABLED)"),
    "placeholder": customers(
        tail="WITH (AUTO_PARTITIONING_MIN_PARTITIONS_COUNT = ${n}, TTL = Interval('${t}') ON seen)"
    ),
    "defaults": customers(
        "a Int16 NOT NULL DEFAULT CAST(1 AS Int16), b Timestamp NOT NULL DEFAULT CurrentUtcTimestamp(),"
    ),
    "options": customers(
        "a Double (DEFAULT 5.0, NOT NULL), b Text COMPRESSION(algorithm=lz4) ENCODING(DICT) NOT NULL,"
    ),
    "types": customers("a PgInt4 NOT NULL, b Vector<Float, 3>, c Geometry, INDEX i GLOBAL ON (a),")
    + altered("DROP COLUMN b", "ADD INDEX j GLOBAL ON (c)"),
    "family": customers("a Text FAMILY cold, FAMILY cold (FUTURE = 'x'),")
    + altered("ALTER COLUMN note SET FAMILY cold", "ALTER FAMILY cold SET DATA 'rot'", "ADD b Text FAMILY cold"),
    "indexes": customers(
        "INDEX a GLOBAL USING fulltext_plain ON (note) WITH (tokenizer = standard), INDEX b LOCAL USING bloom ON (id),"
    )
    + altered("RENAME INDEX a TO c", "ALTER INDEX c SET (x = 1)", "DROP INDEX c, DROP INDEX b"),
    "feed": altered("ADD CHANGEFEED feed WITH (MODE = 'NEW_AND_OLD_IMAGES', FORMAT = 'JSON', FUTURE = TRUE)")
    + "ALTER TOPIC `customers/feed` ADD CONSUMER c WITH (future = 1), SET (min_active_partitions = 2);"
    + "ALTER TOPIC `customers/feed` DROP CONSUMER c;",
    "actions": altered("ADD COLUMN a Text, SET (FUTURE = 1, TTL = ${ttl}), COMPACT, RESET (FUTURE)", "DROP COLUMN a"),
    "mixed": altered("ADD COLUMN a Text, ADD INDEX i GLOBAL ON (a)", "DROP INDEX i"),
    "unused": altered("ALTER COLUMN note SET NOT NULL", "ADD a Text GENERATED ALWAYS AS (note)", "DROP COLUMN a"),
    "new defaults": altered(
        *(
            f"ADD COLUMN c{number} {of} NOT NULL DEFAULT Future::Value()"
            for number, of in enumerate(["Bool", "Text", "Uuid", "Json", "Decimal(22,9)", "Date", "Interval", "Yson"])
        )
    ),
    "binding": "$w = SELECT a, Rank() OVER (ORDER BY a) FROM x; $d = Interval('P1D'); $e = $d;"
    + customers(tail="WITH (TTL = $e ON seen)"),
}


@pytest.mark.parametrize("migration", CLAUSES_THAT_NO_VIEW_SEES.values(), ids=CLAUSES_THAT_NO_VIEW_SEES)
async def test_an_unknown_clause_hides_nothing_else(checked, migration):
    report = await checked(migration, strict=True)
    assert (report.ok, report.complete) == (True, True), str(report)
    report = await checked(migration + DROP_NAME)
    assert NAME_IS_GONE in places(report) and report.complete, str(report)


async def test_an_unknown_action_leaves_the_others_of_its_statement_applied(checked):
    report = await checked(altered("SHRINK BY 3, DROP COLUMN name"))
    assert places(report) == [NAME_IS_GONE, HERE]
    assert "`SHRINK BY 3`" in str(report) and MAY_BE_A_TYPO in str(report)


async def test_the_columns_that_an_unknown_action_names_may_exist(checked):
    report = await checked(altered("RENAME COLUMN note TO remark"), DEFINITIONS.replace("c.name", "c.remark"))
    assert (report.ok, report.complete) == (True, False), str(report)


@pytest.mark.parametrize(
    "migration",
    [
        altered("DROP COLUMN name", "ADD COLUMN name PgText"),
        altered("ALTER COLUMN name SET NOT NULL"),
        "DROP TABLE customers; CREATE TABLE n (id Int64, name Geometry, note Text, PRIMARY KEY (id));"
        " ALTER TABLE n RENAME TO customers;",
    ],
)
async def test_an_unknown_column_concerns_only_the_views_that_use_it(checked, migration):
    report = await checked(migration, DEFINITIONS + OTHER_VIEW, ignore="unused-view")
    assert places(report) == [HERE, ("not-checked", "views.sql:1"), ("not-checked", "views.sql:4")]
    report = await checked(migration + "ALTER TABLE orders DROP COLUMN status;")
    assert places(report)[0] == ("unknown-column", "views.sql:3")


@pytest.mark.parametrize(
    "use",
    [("c.id = o.customer_id", "c.x = o.customer_id"), ("c.name", "#[ c.x + 1 ]#"), ("c.name", "#[ x + 1 ]#")],
)
async def test_the_type_that_stands_in_for_an_unknown_one_causes_no_error(checked, use):
    above = "CREATE ASYNC MATERIALIZED VIEW w AS SELECT v.id AS id FROM v AS v;"
    report = await checked(altered("ADD COLUMN x PgInt8"), DEFINITIONS.replace(*use) + above)
    assert (report.ok, report.complete) == (True, False), str(report)


async def test_every_view_uses_its_tables_keys(checked):
    table = "CREATE TABLE t (k PgInt8, a Text, PRIMARY KEY (k));"
    report = await checked(table, "CREATE ASYNC MATERIALIZED VIEW w AS SELECT t.a AS a FROM t AS t;")
    assert (report.ok, report.complete) == (True, False), str(report)


async def test_a_ttl_that_is_left_out_matters_on_a_views_table(checked):
    table = "CREATE TABLE v (id Int64 NOT NULL, status Text, name Text, at Date, PRIMARY KEY (id)) WITH (TTL = ${t});"
    assert places(await checked(table)) == [HERE]
    assert (await checked(table + "ALTER TABLE v RESET (TTL);")).complete


async def test_statements_that_cannot_affect_a_view_leave_the_check_complete(checked):
    statements = """
        PRAGMA Kikimr.Future = 'x'; PRAGMA AnsiOptionalAs; USE plato; DECLARE $x AS Dict<Int32, Text>;
        CREATE TOPIC `/Root/shop/events` (CONSUMER c WITH (future = 1)); ALTER TOPIC events ADD CONSUMER d;
        ALTER TOPIC `${stage}/events` SET (future = 1); DROP TOPIC $name;
        CREATE USER orders PASSWORD '${password}'; ALTER USER orders RENAME TO customers; CREATE GROUP g; DROP GROUP g;
        GRANT CREATE TABLE, SELECT ON `/Root/shop` TO g; REVOKE CREATE TABLE ON customers FROM g;
        CREATE SECRET s WITH (value = 'v'); UPSERT OBJECT o (TYPE SECRET) WITH value = 'v';
        CREATE EXTERNAL DATA SOURCE s3 WITH (SOURCE_TYPE = 'ObjectStorage');
        CREATE EXTERNAL TABLE files (a Text) WITH (DATA_SOURCE = 's3'); ALTER EXTERNAL TABLE files ADD COLUMN b Text;
        CREATE RESOURCE POOL p WITH (QUEUE_SIZE = 1); ALTER DATABASE `/Root/shop` OWNER TO g;
        CREATE ASYNC REPLICATION r FOR customers AS copies WITH (ENDPOINT = 'e'); DROP ASYNC REPLICATION r CASCADE;
        $f = ($m) -> { $a = 1; RETURN [<|id: $m._offset|>]; }; CREATE TRANSFER t FROM events TO orders USING $f;
        CREATE VIEW recent WITH (security_invoker = TRUE) AS SELECT * FROM orders; DROP VIEW recent;
        CREATE STREAMING QUERY q AS DO BEGIN INSERT INTO a SELECT * FROM b; END DO;
        ALTER SEQUENCE `/Root/shop/orders/_serial_column_id` RESTART WITH 5; ANALYZE orders; SHOW CREATE TABLE orders;
        ALTER BACKUP COLLECTION nightly DROP TABLE orders; BACKUP nightly; CREATE GADGET g WITH (a = 1);
        BATCH UPDATE orders SET status = 'x'u; TRUNCATE TABLE orders; COMMIT;
        EVALUATE FOR $i IN [1, 2] DO BEGIN UPSERT INTO orders (id) VALUES ($i); DROP TABLE old; END DO;
        CREATE TABLE copy (PRIMARY KEY (id)) AS SELECT * FROM orders; ALTER TABLE copy ADD COLUMN a Text;
        CREATE TABLE log (at Timestamp NOT NULL, a Shape, PRIMARY KEY (at)) CLUSTER BY (at); ALTER TABLE log SHRINK;
        CREATE TABLESTORE store (id Int64 NOT NULL, PRIMARY KEY (id)); CREATE TEMP TABLE tmp (a Int32, PRIMARY KEY (a));
        CREATE TABLE `/Root/shop/audit` (a Int32, PRIMARY KEY (a)); ALTER TABLE audit ADD COLUMN b Text;
        CREATE TABLE `${prefix}_jobs` (a Int32, PRIMARY KEY (a));
    """
    assert str(await checked(statements, strict=True)) == "0 errors, 0 warnings, 0 notes"
    assert places(await checked(statements + DROP_NAME)) == [NAME_IS_GONE]


async def test_a_table_of_another_database_is_not_the_views(checked):
    report = await checked("DROP TABLE `/Root/other/customers`;", url="grpc://127.0.0.1:1/Root/shop")
    assert (report.problems, report.complete) == ((), True)


async def test_a_table_that_a_program_may_have_made_can_be_altered(project, checked):
    assert places(await checked("ALTER TABLE jobs ADD COLUMN a Text;")) == [("bad-migration", "2_next.sql:1")]
    (project / "migrations/1_jobs.go").touch()
    assert places(await checked("ALTER TABLE jobs ADD COLUMN a Text;")) == [("not-checked", "1_jobs.go:1")]


@pytest.mark.parametrize(
    ("migration", "words"),
    [
        ("CREATE TABLE t (a Int32, PRIMARY KEY (a);", "a ( is never closed"),
        ("CREATE TOPIC t (CONSUMER c));", "a ) closes nothing"),
        ("CRAETE TABLE t (a Int32, PRIMARY KEY (a));", "Did you mean CREATE?"),
        ("ALTER TABEL customers DROP COLUMN name;", "Did you mean TABLE?"),
        ("COMMENT ON TABLE customers IS 'x';", "a typo, or newer"),
        ("CREATE UNIQUE INDEX i ON customers (name);", "with ALTER TABLE"),
        (f"CREATE TOPIC t {DROP_NAME}", "a semicolon is missing"),
        ("ALTER TABLE customers ADD COLUMN a Text\nDELETE FROM orders;", "missing before DELETE FROM"),
        ("DROP TABLE shop/customers;", "back quotes"),
        ("CREATE TABLE t (a Int32,, PRIMARY KEY (a));", "between two commas"),
        ("CREATE TABLE t (a Int32 b Text, PRIMARY KEY (a));", "a comma is missing"),
        ("CREATE TABLE t (a Int32, PRIMARY KYE (a));", "Did you mean KEY?"),
        ("CREATE TABLE t (a Int32 NOT NUL, PRIMARY KEY (a));", "Did you mean NULL?"),
        ("CREATE TABLE t (a PgInt4, PRIMARY KEY (b));", "Undefined column: b"),
        (altered("ADD COLUMN a Strng"), "Did you mean String?"),
        (altered("ADD COLUMN a Int32 DEFAULT 'x'"), "Int32"),
        (altered("ADD COLUMN a Int32 NOT NULL"), "without default"),
        (altered("ADD COLUMN note Text"), "more than once"),
        (altered("COMPACT, DROP COLUMN nothing"), "has no column nothing"),
        (altered("ALTER COLUMN nothing SET NOT NULL"), "has no column nothing"),
        (altered("SET (AUTO_PARTITIONING_BY_LOD = ENABLED)"), "Did you mean AUTO_PARTITIONING_BY_LOAD?"),
        (altered("ADD CHANGEFEED f WITH (MODE = 'NEW_IMAGES', FORMAT = 'JSON')"), "Did you mean NEW_IMAGE?"),
        (customers("INDEX i GLOBAL ON (nothing),", "WITH (FUTURE = 1)"), "Undefined column: nothing"),
    ],
)
async def test_a_mistake_in_a_migration_is_an_error(checked, migration, words):
    report = await checked(migration)
    [error] = [each for each in report.problems if each.severity == "error"]
    assert (error.code, words in error.message) == ("bad-migration", True), error.message


@pytest.mark.parametrize(
    "expression",
    [
        "o.status COLLATE binary",
        "o.id = 1 = TRUE",
        "o.id |<< 3",
        "Likely(o.id > 1)",
        "Compress::Gzip(o.status, 5)",
        "String::SplitToList(o.status, ',', TRUE AS SkipEmpty)[0]",
        "ListSort([1, 2], ($x) -> (-$x))[0]",
        "DateTime::Format('%Y', TRUE AS AlwaysWriteFractionalSeconds)(Date('2020-01-01'))",
        "{'a': 1}[o.status]",
        "FormatType(Callable<(Int32)->Int32>)",
    ],
)
async def test_an_expression_that_the_local_server_does_not_know_is_no_error(checked, expression):
    report = await checked(definitions=DEFINITIONS.replace("o.status", f"#[ {expression} ]#"), strict=True)
    assert report.ok, str(report)


async def test_an_expression_that_cannot_be_parsed_may_be_a_typo_and_its_columns_are_checked(checked):
    report = await checked(definitions=DEFINITIONS.replace("o.status", "#[ o.state RESEMBLES 'a' ]#"))
    assert places(report) == [("unknown-column", "views.sql:3"), ("not-checked", "views.sql:3")]
    assert MAY_BE_A_TYPO in report.problems[1].message


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("o.id +", "nothing follows +"),
        ("o.id > 1 AND", "nothing follows AND"),
        ("(o.id", "unmatched bracket"),
        ("CASE WHEN o.id > 1 THEN 1 ELSE 2", "no END"),
        ("CASE WHEN o.id > 1 THEM 1 ELSE 2 END", "Did you mean THEN?"),
        ("o.status = “new”", "outside quotes"),
        ("LOWER(o.status)", "Unknown builtin"),
        ("Strng::Strip(o.status)", "Did you mean String?"),
        ("o.status + 1", "Utf8"),
    ],
)
async def test_a_mistake_in_an_expression_is_an_error(checked, expression, words):
    report = await checked(definitions=DEFINITIONS.replace("o.status", f"#[ {expression} ]#"))
    assert places(report) == [("bad-expression", "views.sql:3")]
    assert words in report.problems[0].message


async def test_a_file_with_go_for_semicolons_a_cast_default_and_a_topic(tmp_path):
    table = "CREATE TABLE t (id Int64 NOT NULL, kind Int16 NOT NULL DEFAULT CAST(1 AS Int16), PRIMARY KEY (id))"
    (tmp_path / "1.sql").write_text(f"{table}\nGO\nCREATE TOPIC events\nGO\n")
    definitions = """
        CREATE ASYNC MATERIALIZED VIEW v AS SELECT t.id AS id, t.kind AS kind FROM t AS t;
        CREATE ASYNC HANDLER h PROCESS v, INPUT t CHANGEFEED f AS STREAM;"""
    report = await check(Config(definitions=definitions), schema=tmp_path, strict=True)
    assert (report.problems, report.complete) == ((), True)


async def test_common_yson_and_digest_functions_are_checked_in_full(checked):
    outputs = "#[ Yson::ConvertTo(o.doc, Optional<Int64>) ]# AS n, #[ Digest::CityHash(o.status) % 4 ]#"
    report = await checked("ALTER TABLE orders ADD COLUMN doc Json;", DEFINITIONS.replace("o.status", outputs))
    assert (report.problems, report.complete) == ((), True)
