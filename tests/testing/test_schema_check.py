"""What `check` makes of a schema: errors, strictness, and all that it must own up to not knowing."""

import pytest

from materializer import Config, ConfigError, Materializer
from materializer.testing import check
from tests.testing.support import DEFINITIONS, DROP_NAME, NAME_IS_GONE, places

EVERY_KIND = """
-- +goose Up
-- +goose StatementBegin
PRAGMA TablePathPrefix("/local/archive");
$day = Interval("P1D");
CREATE TABLE customers (
    id Serial, at Timestamp, sum Decimal(22,9) FAMILY cold, ok Bool DEFAULT true,
    INDEX by_at GLOBAL ASYNC ON (at) COVER (sum), PRIMARY KEY (id), FAMILY cold (COMPRESSION = "lz4")
) WITH (TTL = $day ON at, AUTO_PARTITIONING_BY_LOAD = ENABLED);
-- +goose StatementEnd
ALTER TABLE customers DROP COLUMN note, ADD COLUMN phone Text;
ALTER TABLE orders ADD INDEX a GLOBAL ON (status);
ALTER TABLE orders RENAME INDEX a TO b;
ALTER TABLE orders DROP INDEX b;
ALTER TABLE orders ADD CHANGEFEED other WITH (MODE = 'UPDATES', FORMAT = 'JSON');
ALTER TOPIC `orders/other` ADD CONSUMER c;
$rows = SELECT * FROM nowhere;
UPSERT INTO nowhere SELECT 'DROP TABLE orders;' AS x FROM $rows;
GRANT SELECT ON orders TO reader;
DROP TABLE `archive/customers`;
"""
NOW = DEFINITIONS.replace("o.status", "#[ CurrentUtcTimestamp() ]#")
HASHED = DEFINITIONS.replace("o.status", "#[ Digest::Argon2(o.status, 'salt') ]#")
NO_TYPE = "ALTER TABLE customers ADD COLUMN x PgInt4;"
HERE = ("not-checked", "2_next.sql:1")
CUSTOMERS_UNKNOWN = [("not-checked", "views.sql:6"), ("not-checked", "views.sql:9")]


async def test_sound_migrations_pass_with_what_setup_would_add(checked):
    verdict = await checked(EVERY_KIND, strict=True)
    assert (str(verdict), verdict.ok, verdict.complete) == ("0 errors, 0 warnings, 0 notes", True, True)


async def test_a_dropped_column_fails_at_the_line_that_uses_it(checked):
    verdict = await checked(DROP_NAME)
    assert (verdict.ok, places(verdict)) == (False, [NAME_IS_GONE])
    assert "table customers has no column name" in str(verdict)


async def test_a_column_dropped_from_under_an_expression(checked):
    verdict = await checked(DROP_NAME, DEFINITIONS.replace("c.name", "#[ c.name || '!'u ]#"))
    assert places(verdict) == [("bad-expression", "views.sql:4")]


async def test_a_view_table_in_the_migrations_is_the_one_that_is_checked(checked):
    verdict = await checked("CREATE TABLE v (id Int64 NOT NULL, other Int64, PRIMARY KEY (id, other));")
    assert places(verdict) == [("key-not-output", "views.sql:2")]


async def test_a_statement_that_setup_could_not_run_is_reported_with_its_reason(checked):
    verdict = await checked("ALTER TABLE orders ADD INDEX feed GLOBAL ON (status);")
    assert ("query-refused", "views.sql:8") in places(verdict)


async def test_a_refused_statement_is_one_error_which_can_be_waived_but_not_passed(checked):
    migration = "\n\nALTER TABLE customers\nDROP KOLUMN name;"
    verdict = await checked(migration)
    assert places(verdict) == [("bad-migration", "2_next.sql:3"), *CUSTOMERS_UNKNOWN]
    assert "<main>:4:" in verdict.problems[0].message
    waived = await checked(migration, ignore="bad-migration")
    assert (waived.ok, waived.complete) == (True, False)


async def test_ddl_is_not_lost_behind_a_data_statement_with_no_semicolon(checked):
    assert places(await checked(f"DELETE FROM orders\n{DROP_NAME}"))[0] == ("bad-migration", "2_next.sql:1")


async def test_strict_fails_on_a_broken_promise_unless_it_is_waived(checked):
    assert (await checked(definitions=NOW)).ok
    verdict = await checked(definitions=NOW, strict=True)
    assert (verdict.ok, places(verdict)) == (False, [("volatile-expression", "views.sql:3")])
    assert (await checked(definitions=NOW, strict=True, ignore=["volatile-expression"])).problems == ()


@pytest.mark.parametrize(("code", "words"), [("unknown-table", "an error"), ("duplicate-keys", "mean duplicate-key")])
async def test_codes_that_cannot_be_waived(checked, code, words):
    with pytest.raises(ConfigError, match=words):
        await checked(ignore=[code])


async def test_the_options_work_against_a_database_too(world, cli, project):
    await world.sql("CREATE TABLE t (id Int64, PRIMARY KEY (id))", "CREATE TABLE v (id Int64, PRIMARY KEY (id))")
    definitions = "CREATE ASYNC MATERIALIZED VIEW v AS SELECT t.id AS id FROM t AS t;"
    (project / "views.sql").write_text(definitions)
    report = await Materializer(Config(definitions_file="views.sql"), driver=world.driver).validate()
    assert report.ok and report.complete
    assert not report.judged(strict=True).ok
    assert report.judged(strict=True, ignore="unused-view").problems == ()
    with pytest.raises(ConfigError, match="there is no view absent"):
        report.judged(ignore="unused-view:absent")

    arguments = ("check", "--strict", "--url", world.url, "--definitions", "views.sql")
    assert await cli(*arguments) == (1, f"{report.judged(strict=True)}\n", "")
    assert (await cli(*arguments, "--ignore", "unused-view"))[0] == 0


@pytest.mark.parametrize(
    "migration",
    [
        "DROP TABLE customers; CREATE VIEW customers WITH (security_invoker = TRUE) AS SELECT * FROM orders;",
        "DROP TABLE customers; CREATE TABLE n (PRIMARY KEY (a)) AS SELECT 1 AS a; ALTER TABLE n RENAME TO customers;",
        "DROP TABLE customers; CREATE EXTERNAL TABLE customers (id Int64) WITH (DATA_SOURCE = 's', LOCATION = 'l');",
        "DROP TABLE customers; CREATE ASYNC REPLICATION r FOR `/far/people` AS customers WITH (ENDPOINT = 'e');",
        "--!syntax_pg\nALTER TABLE ONLY public.customers DROP COLUMN name;",
        "DROP TABLE `/Root/shop/customers`;",
        "ALTER TABLE IF EXISTS customers DROP COLUMN name;",
        "ALTER TABLE main.customers DROP COLUMN name;",
        "DROP TABLE other, customers;",
        "DROP TABLE customers; CREATE MATERIALIZED VIEW customers AS SELECT * FROM orders;",
        "PRAGMA TablePathPrefix('/Root/${stage}'); DROP TABLE customers;",
        "ALTER TABLE ${prefix}customers DROP COLUMN name;",
        f"DEFINE ACTION $a() AS {DROP_NAME} END DEFINE; DO $a();",
    ],
)
async def test_what_an_unsupported_statement_leaves_unknown_is_not_checked(checked, migration):
    verdict = await checked(migration, strict=True)
    assert sorted(set(places(verdict))) == [HERE, *CUSTOMERS_UNKNOWN]
    assert (verdict.ok, verdict.complete) == (True, False)
    assert str(verdict).endswith(f"0 warnings, 0 notes, {len(verdict.problems)} not checked")


async def test_other_tables_are_still_checked(checked):
    assert places(await checked(f"{NO_TYPE} ALTER TABLE orders DROP COLUMN status;"))[0] == (
        "unknown-column",
        "views.sql:3",
    )


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE customers ADD INDEX i GLOBAL USING vector_kmeans_tree ON (note) WITH (a = 1, b = 2);"
        " ALTER TABLE customers DROP INDEX i;",
        "ALTER TABLE customers ADD CHANGEFEED d WITH (MODE = 'NEW_IMAGE', FORMAT = 'DEBEZIUM_JSON');"
        " ALTER TOPIC `customers/d` ADD CONSUMER c;",
        "ALTER TABLE customers ALTER COLUMN note SET DEFAULT 'x'u;",
        "ALTER TABLE customers ALTER COLUMN note DROP DEFAULT; ALTER TABLE orders ALTER COLUMN id SET ENCODING(DICT);",
        "ALTER TABLE `customers/i/indexImplTable` SET (AUTO_PARTITIONING_BY_LOAD = ENABLED);",
        "CREATE TOPIC events; ALTER TOPIC events ADD CONSUMER c; CREATE USER u; PRAGMA Kikimr.Some = 'x';",
        f"{NO_TYPE} DROP TABLE customers; CREATE TABLE customers (id Int64, name Text, PRIMARY KEY (id));",
    ],
)
async def test_an_unsupported_statement_that_no_view_depends_on_hides_nothing(checked, migration):
    assert places(await checked(migration + DROP_NAME)) == [NAME_IS_GONE]


async def test_an_unsupported_feed_is_not_taken_for_the_one_that_setup_would_add(checked):
    verdict = await checked("ALTER TABLE orders ADD CHANGEFEED feed WITH (MODE='NEW_IMAGE', FORMAT='DEBEZIUM_JSON');")
    assert places(verdict) == [HERE, ("not-checked", "views.sql:8")]


@pytest.mark.parametrize(
    "migration",
    [
        "-- +goose Up\n-- +goose ENVSUB ON\nDROP TABLE `${TABLE_TO_DROP}`;",
        "$t = 'customers'; DROP TABLE $t;",
        "RESTORE nightly;",
    ],
)
async def test_a_statement_that_may_touch_any_table_leaves_all_unknown(checked, migration):
    verdict = await checked(migration)
    assert [code for code, _ in places(verdict)] == ["not-checked"] * 5


async def test_absolute_paths_are_read_by_the_url_which_is_not_connected_to(checked):
    migration = f'PRAGMA TablePathPrefix("/Root/shop"); {DROP_NAME} ALTER TABLE `/Root/shop/orders` DROP COLUMN status;'
    definitions = DEFINITIONS.replace("FROM orders", "FROM `/Root/shop/orders`")
    verdict = await checked(migration, definitions, url="grpc://127.0.0.1:1/Root/shop")
    assert places(verdict) == [("unknown-column", "views.sql:3"), NAME_IS_GONE]


async def test_an_unsupported_expression_and_the_view_built_on_it(checked):
    above = "CREATE ASYNC MATERIALIZED VIEW w AS SELECT v.id AS id FROM v AS v;"
    verdict = await checked(definitions=HASHED + above, ignore="unused-view")
    assert places(verdict) == [("not-checked", "views.sql:3"), ("not-checked", "views.sql:10")]
    assert "Digest::Argon2" in verdict.problems[0].message


async def test_an_unsupported_expression_cannot_hide_a_dropped_column(checked):
    verdict = await checked("ALTER TABLE orders DROP COLUMN status;", HASHED)
    assert places(verdict) == [("unknown-column", "views.sql:3"), ("not-checked", "views.sql:3")]


async def test_a_subquery_on_an_unknown_table(checked):
    definitions = DEFINITIONS.replace("o.status", "#[ o.id IN (SELECT a FROM n) ]#")
    verdict = await checked("CREATE TABLE n (a PgInt8, PRIMARY KEY (a));", definitions, ignore="unwatched-subquery")
    assert set(places(verdict)) == {HERE, ("not-checked", "views.sql:3")}


async def test_neither_the_database_nor_a_destination_is_connected_to(project, world):
    (project / "views.sql").write_text(DEFINITIONS.replace("VIEW v AS", "VIEW v DESTINATION far AS"))
    config = Config(world.url, definitions_file="views.sql", settings={"far.ydb.url": world.url})
    await world.sql("SELECT 1")
    with world.faults.fail_calls("ListEndpoints", "UNAVAILABLE", times=None) as discovery:
        verdict = await check(config, schema="migrations")
    assert places(verdict) == [("not-checked", "views.sql:1")]
    assert "DESTINATION far" in verdict.problems[0].message
    assert discovery.hits == 0


@pytest.mark.parametrize(
    "statements",
    [
        "ALTER TABLE customers DROP CHANGEFEED feed; ALTER TABLE customers RENAME TO was;"
        " ALTER TABLE was RENAME TO customers;",
        "ALTER TABLE orders DROP INDEX ydbmv_customer_id;",
        "ALTER TOPIC `customers/feed` SET (retention_period = Interval('P3D'));",
        "ALTER TABLE v ADD INDEX by_name GLOBAL ON (name);",
        "DROP TABLE v;",
    ],
)
async def test_a_migration_may_name_what_setup_has_made(checked, statements):
    report = await checked(statements)
    assert (report.problems, report.complete) == ((), True)


async def test_an_index_that_the_local_server_lacks_is_not_taken_for_one_of_setups(checked):
    statements = (
        "ALTER TABLE orders ADD INDEX near GLOBAL USING vector_kmeans_tree ON (status) WITH (levels = 1);"
        " ALTER TABLE orders DROP INDEX near; ALTER TABLE orders RENAME TO was; ALTER TABLE was RENAME TO orders;"
    )
    assert (await checked(statements)).ok


async def test_a_feed_that_nothing_has_made_cannot_be_dropped(checked):
    assert places(await checked("ALTER TABLE customers DROP CHANGEFEED other;")) == [("bad-migration", "2_next.sql:1")]


async def test_a_json_query_with_a_default_is_not_checked(checked):
    output = "#[ JSON_QUERY(CAST(o.status AS Json), '$.tags' EMPTY ARRAY ON EMPTY) ]#"
    report = await checked("", DEFINITIONS.replace("o.status", output))
    assert (report.ok, report.complete) == (True, False)
