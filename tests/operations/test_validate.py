"""Each problem that `validate` finds against a database: its code, its place, and a fix that works."""

import pytest

from materializer import ConfigError
from tests.shop import JOINED, ORDERS, TABLES, WITH_ITEMS, handler_status
from tests.world import script, until

VIEW = "CREATE TABLE v (id Int64 NOT NULL, status Text, name Text, PRIMARY KEY (id))"
PLAIN = "SELECT o.id AS id, o.status AS status FROM orders AS o"


def feed(table):
    return f"ALTER TABLE {table} ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = 'KEYS_ONLY')"


def with_output(output):
    return script(v=PLAIN.replace("o.status AS status", output))


CASES = {
    "unknown-table": (script(v=PLAIN.replace("orders", "order")), [], "Did you mean orders"),
    "unknown-column": (with_output("o.statos AS status"), [], "Did you mean status"),
    "bad-expression": (with_output("#[ o.statos || 'x' ]# AS status"), [], "Did you mean status"),
    "illegal-join": (script(v=JOINED + " AND o.id = 1"), [], "exactly one side"),
    "join-type-mismatch": (script(v=JOINED + " AND c.name = o.id"), [], "cannot be compared"),
    "type-mismatch": (
        with_output("#[ Date('2020-01-01') ]# AS status"),
        [VIEW.replace("status Text", "status Uuid")],
        "Uuid",
    ),
    "key-not-output": (script(v="SELECT o.status AS status FROM orders AS o"), [VIEW], "no such output"),
    "no-view-key": (script(v="SELECT o.status AS status FROM orders AS o"), [], "view.v.key"),
    "missing-view-table": (ORDERS, [], "CREATE TABLE"),
    "missing-view-column": (with_output("o.code AS code"), [VIEW], "ADD COLUMN"),
    "missing-feed": (ORDERS, [], "KEYS_ONLY"),
    "missing-consumer": (ORDERS, [feed("orders")], "ADD CONSUMER"),
    "shared-view": (
        ORDERS + "CREATE ASYNC HANDLER g PROCESS v, INPUT orders CHANGEFEED feed AS STREAM;",
        [],
        "both write",
    ),
    "shared-consumer": (ORDERS + script(w=PLAIN, handler="g CONSUMER h"), [], "own CONSUMER"),
    "missing-input": (
        ORDERS.replace(", INPUT `customers` CHANGEFEED feed AS STREAM", ""),
        [],
        "no INPUT for customers",
    ),
    "duplicate-key": (
        script(v=WITH_ITEMS.replace("i.id AS item, ", "").replace("AS title", "AS name")),
        [VIEW],
        "i.id",
    ),
    "missing-index": (ORDERS, [], "ADD INDEX"),
    "async-index": (ORDERS, ["ALTER TABLE orders ADD INDEX ix GLOBAL ASYNC ON (customer_id)"], "GLOBAL SYNC"),
    "missing-view-index": (ORDERS, [VIEW.replace("KEY (id)", "KEY (status, id)")], "ADD INDEX"),
    "unknown-ownership": (script(v="SELECT o.customer_id AS id FROM orders AS o"), [VIEW], "o.id AS o_id"),
    "feed-without-old-images": (script(v=WITH_ITEMS), [feed("items")], "NEW_AND_OLD_IMAGES"),
    "null-into-not-null": (ORDERS, [VIEW.replace("status Text", "status Text NOT NULL")], "parked"),
    "loose-conversion": (ORDERS, [VIEW.replace("status Text", "status Int32")], "parked"),
    "volatile-expression": (with_output("#[ CurrentUtcDate() ]# AS status"), [], "by itself"),
    "window-function": (with_output("#[ MAX(o.status) OVER (PARTITION BY o.code) ]# AS status"), [], "other rows"),
    "assumed-one-to-one": (script(v="SELECT #[ o.id * 2 ]# AS id FROM orders AS o"), [], "assumed"),
}
RUN_BY_THE_JAVA_TOOL = set(list(CASES)[list(CASES).index("shared-consumer") :])


@pytest.mark.parametrize("code", CASES)
async def test_a_problem_has_its_code_place_and_reason(world, code):
    definitions, statements, words = CASES[code]
    await world.sql(*TABLES, *statements)
    engine = world.engine(definitions)
    problem = next(problem for problem in (await engine.validate()).problems if problem.code == code)
    assert words in str(problem)
    assert problem.position.source_line in definitions.splitlines()
    assert (problem.severity != "error") == (code in RUN_BY_THE_JAVA_TOOL)
    if "materializer apply`, or:" in (problem.fix or ""):
        await world.sql(*problem.fix.split("\n", 1)[1].split(";")[:-1])
        assert problem not in (await engine.validate()).problems


@pytest.mark.parametrize("key", ["code", "at"])
async def test_neither_a_nullable_unique_column_nor_a_rounded_one_makes_a_key_unique(world, key):
    await world.sql(
        TABLES[1],
        "CREATE TABLE events (id Int64 NOT NULL, at Timestamp NOT NULL, code Text,"
        " INDEX by_code GLOBAL UNIQUE SYNC ON (code), PRIMARY KEY (id, at))",
        f"CREATE TABLE v (id Int64 NOT NULL, code Text, at Date, PRIMARY KEY (id, {key}))",
    )
    query = "SELECT o.id AS id, e.code AS code, e.at AS at FROM orders AS o INNER JOIN events AS e ON e.id = o.id"
    assert "duplicate-key" in [problem.code for problem in (await world.engine(script(v=query)).validate()).problems]


async def test_a_configured_handler_that_is_not_defined(world):
    await world.sql(*TABLES)
    report = await world.engine(ORDERS, {"job.handlers": "hh, ydbmv$dictionary"}).validate()
    [problem] = [problem for problem in report.problems if problem.code == "unknown-handler"]
    assert "Did you mean h?" in problem.message


async def test_a_syntax_error_is_a_problem_too(world):
    report = await world.engine("CREATE ASYNC MATERIALIZED VIEW v AS SELECT").validate()
    assert (report.ok, [problem.code for problem in report.problems]) == (False, ["syntax-error"])


async def test_generate_gives_the_ddl_and_the_queries(world):
    await world.sql(*TABLES)
    text = await world.engine(ORDERS).generate()
    assert "CREATE TABLE `/local/v`".replace("/local", world.database) in text
    assert "VIEW PRIMARY KEY AS `c`" in text


async def codes(world, query, *statements):
    await world.sql(*TABLES, *statements)
    engine = world.engine(script(v=query))
    await engine.setup()
    return [problem.code for problem in (await engine.validate()).problems]


ANY_ITEM = "SELECT o.id AS id, i.title AS status FROM orders AS o LEFT JOIN items AS i ON i.order_id = o.id"


@pytest.mark.parametrize(
    ("condition", "is_unique"),
    [
        ("i.order_id IS NULL", True),
        ("(o.status = 'new'u AND (i.id IS NULL))", True),
        ("i.id = 7 AND o.id > 0", True),
        ("i.title IS NULL", False),
        ("i.id IS NULL OR o.id = 1", False),
        ("NOT (i.id IS NULL AND o.id = 1)", False),
        ("(i.id IS NULL) = (o.id = 1)", False),
        ("i.id >= 7", False),
    ],
)
async def test_a_filter_can_prove_that_a_key_is_unique(world, condition, is_unique):
    found = await codes(world, f"{ANY_ITEM} WHERE #[ {condition} ]#", VIEW)
    assert found == ([] if is_unique else ["duplicate-key"])


@pytest.mark.parametrize(
    "tail", ["WHERE #[ o.status IS NOT NULL ]#", "INNER JOIN customers AS c ON c.id = o.id AND c.name = o.status"]
)
async def test_an_output_that_is_never_null_fits_a_not_null_column(world, tail):
    assert await codes(world, f"{PLAIN} {tail}", VIEW.replace("status Text", "status Text NOT NULL")) == []


async def test_a_warning_is_waived_for_one_view(world):
    await world.sql(*TABLES)
    engine = world.engine(script(v=ANY_ITEM, w=ANY_ITEM))
    await engine.setup()
    report = await engine.validate()
    [left] = report.judged(strict=True, ignore="duplicate-key:v").problems
    assert (left.code, left.view, left.severity) == ("duplicate-key", "w", "error")
    assert report.judged(strict=True, ignore=["duplicate-key:v", "duplicate-key:w"]).ok
    with pytest.raises(ConfigError, match=r"there is no view vv\. Did you mean v"):
        report.judged(strict=True).judged(ignore="duplicate-key:vv")


@pytest.mark.parametrize("world_options", [{"expire_rows": True}])
async def test_a_ttl_on_the_view_loses_rows_and_fails_a_strict_check(world):
    view = "CREATE TABLE v (id Int64 NOT NULL, at Timestamp, PRIMARY KEY (id)) WITH (TTL = Interval('PT1H') ON at)"
    await world.sql(*TABLES, view, "UPSERT INTO orders (id) VALUES (1)")
    query = "SELECT o.id AS id, #[ Timestamp('2020-01-01T00:00:00Z') ]# AS at FROM orders AS o"
    async with world.running(script(v=query)) as engine:

        async def has_expired():
            return not await world.rows("v")

        await until(has_expired)
        report = await engine.validate()
    assert (report.ok, report.judged(strict=True).ok) == (True, False)
    assert "RESET (TTL)" in report.problems[0].fix


async def test_a_column_table_is_a_warning_and_blocks_where_ydb_refuses_its_writes(world):
    assert await codes(world, PLAIN, f"{VIEW} WITH (STORE = COLUMN)") == ["column-table"]
    async with world.engine(script(v=PLAIN)).running() as engine:
        assert (
            "column and row tables" in (await handler_status(engine, lambda status: status.cause == "blocked")).detail
        )
