"""Plain views through their life: what is inferred, what a star means as its source changes, and what is refused."""

from decimal import Decimal

import pytest

from materializer import Config, DefinitionError, Materializer
from materializer.language import parse
from materializer.store.scripts import parse_stored

PAID = """CREATE MATERIALIZED VIEW paid AS
SELECT o.*, name FROM orders o LEFT JOIN customers c ON c.id = o.customer_id WHERE o.status = 'paid';
"""


@pytest.fixture(autouse=True)
async def tables(world):
    await world.sql(
        "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, status Utf8, PRIMARY KEY (id))",
        "CREATE TABLE customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
        "UPSERT INTO orders (id, customer_id, status) VALUES (1, 1, 'paid'), (2, 1, 'paid'), (3, 1, 'new')",
        "UPSERT INTO customers (id, name) VALUES (1, 'Ann')",
    )


def view(query, name="v"):
    return f"CREATE MATERIALIZED VIEW {name} AS {query};\n"


async def actions(engine):
    return {each.view: (each.action, each.reason) for each in (await engine.plan()).changes}


async def codes(engine):
    return [each.code for each in (await engine.validate()).problems if each.severity != "note"]


async def test_explain_shows_what_was_inferred(world):
    text = await world.engine(view("SELECT name FROM orders o JOIN customers c ON c.id = customer_id")).explain("v")
    for line in (
        "handler: default, with the consumer default",
        "input: customers, by the feed materializer",
        "key: (_mv_orders_id)",
        "added column: _mv_orders_id = o.id",
        "mean (name) of customers",
    ):
        assert line in text


async def test_a_named_handler_gets_only_the_inputs_that_it_lacks():
    text = (
        PAID
        + view("SELECT id FROM orders")
        + "CREATE ASYNC HANDLER h PROCESS paid, INPUT customers CHANGEFEED f AS BATCH"
    )
    handlers = (await Materializer(Config(definitions=text, settings={"job.default.handler": "app"})).parse()).handlers
    assert {name: (each.views, each.only_adds) for name, each in handlers.items()} == {
        "h": (("paid",), False),
        "app": (("v",), True),
    }
    inputs = [(item.table, item.feed, item.batch) for item in handlers["h"].inputs]
    assert inputs == [("customers", "f", True), ("orders", "materializer", False)]


@pytest.mark.parametrize(
    ("text", "settings", "code"),
    [
        (view("SELECT id, status FROM orders", "v PRIMARY KEY (id)"), {"view.v.key": "status"}, "setting-clash"),
        (view("SELECT id, status FROM orders", "v INDEX i ON (id)"), {"view.v.index.i": "status"}, "setting-clash"),
        (view("SELECT id FROM orders", "orders"), {}, "recursive-view"),
        (view("SELECT id FROM w") + view("SELECT id FROM v", "w"), {}, "recursive-view"),
    ],
)
async def test_contradictions(world, text, settings, code):
    assert await codes(world.engine(text, settings)) == [code]


@pytest.mark.parametrize(
    ("query", "place", "words"),
    [
        ("SELECT id, 1 + COALESCE(status * 2, 0) AS x FROM orders", "* 2", "Cannot apply '*'"),
        ("SELECT id FROM orders WHERE id > 0 AND LOWER(status) = 'a'", "LOWER", "Unicode::ToLower"),
        ("SELECT id FROM orders WHERE status", "status;", "Bool"),
        ("SELECT o.id FROM orders o LEFT JOIN customers c ON c.id = o.id AND c.name > 1", "> 1", "compare"),
        ("SELECT d.x FROM (SELECT stats || 'a' AS x FROM orders) d", "stats", "Did you mean status?"),
        ("SELECT nme FROM orders o JOIN customers c ON c.id = o.id", "nme", "did you mean `name`?"),
        ("SELECT id AS `Total Amount` FROM orders", "id AS", "Latin letters"),
        ("SELECT id * 2 AS twice FROM orders WHERE twice > 1", "twice > 1", "repeat its expression"),
        ("SELECT id FROM ordrs", "ordrs", "Did you mean orders?"),
    ],
)
async def test_an_error_from_the_database_points_into_the_users_text(world, query, place, words):
    [problem] = [p for p in (await world.engine(view(query)).validate()).problems if p.code != "missing-feed"]
    assert problem.position.source_line[problem.position.column - 1 :].startswith(place)
    assert words in str(problem)


async def test_a_column_that_a_source_gains_reaches_the_view_only_by_a_deploy(world):
    async with world.running(PAID) as engine:
        await world.sql("ALTER TABLE orders ADD COLUMN note Utf8", "UPDATE orders SET note = 'n' WHERE id = 1")
        await engine.caught_up()
        assert await codes(engine) == ["outdated-names"]
        assert await actions(engine) == {"paid": ("change in place", "its definition changes, and adds note")}
        await world.engine(PAID).apply()
        assert await world.rows("paid", "id, note") == [(1, "n"), (2, None)]
        await world.sql("UPDATE orders SET note = 'm' WHERE id = 2")
        await engine.caught_up()
        assert await world.rows("paid", "id, note") == [(1, "n"), (2, "m")]
        assert await codes(engine) == []

    await world.sql("ALTER TABLE orders DROP COLUMN note")
    assert await actions(engine) == {"paid": ("rebuild", "the output note is removed or renamed")}
    await engine.apply()
    assert await world.rows("paid") == [(1, 1, "Ann", "paid"), (1, 2, "Ann", "paid")]


async def test_a_column_that_makes_a_name_ambiguous_stops_neither_the_view_nor_a_start(world):
    await world.engine(PAID).apply()
    await world.sql("ALTER TABLE orders ADD COLUMN name Utf8", "UPDATE customers SET name = 'Bo'")
    engine = world.engine(PAID)
    assert (await engine.apply()).changes[0].action == "nothing"
    async with engine.running():
        await engine.caught_up()
    assert await world.rows("paid", "name") == [("Bo",), ("Bo",)]
    assert set(await codes(engine)) == {"outdated-names"}


@pytest.mark.parametrize("handler", ["", "CREATE ASYNC HANDLER h PROCESS paid"])
async def test_an_old_file_stays_retired_though_its_star_now_means_more(world, handler):
    await world.engine(PAID + handler).apply()
    await world.engine(PAID.replace("'paid'", "'new'") + handler).apply()
    await world.sql("ALTER TABLE orders ADD COLUMN note Utf8")
    old = world.engine(PAID + handler)
    assert (await old.apply()).retired
    async with old.running():
        await old.caught_up()
    assert await world.rows("paid", "id") == [(3,)]


async def test_an_old_file_does_not_take_a_view_away_after_a_star_has_grown(world):
    old = PAID + "CREATE ASYNC HANDLER h PROCESS paid"
    new = view("SELECT id FROM customers") + old + ", PROCESS v"
    await world.engine(old).apply()
    await world.engine(new).apply()
    await world.sql("ALTER TABLE orders ADD COLUMN note Utf8")
    await world.engine(new).apply()
    assert (await world.engine(old).apply(prune=True)).retired


async def test_a_table_whose_key_would_lose_rows_is_rebuilt_and_never_written(world):
    await world.engine(view("SELECT c.id FROM customers c")).apply()
    engine = world.engine(view("SELECT c.id FROM customers c JOIN orders o ON o.customer_id = c.id"))
    with pytest.raises(DefinitionError, match="key-too-short"):
        await engine.setup()
    await engine.apply()
    assert await world.rows("v", "id") == [(1,), (1,), (1,)]
    await world.engine(view("SELECT c.id, name FROM customers c")).apply()
    assert await world.rows("v") == [(1, "Ann")]


async def test_a_view_follows_the_key_of_the_view_that_it_reads(world):
    reader = view("SELECT * FROM v", "w")
    await world.engine(reader + view("SELECT name FROM customers")).apply()
    await world.engine(reader + view("SELECT name FROM customers c JOIN orders o ON o.customer_id = c.id")).apply()
    assert await world.rows("w", "name") == [("Ann",)] * 3


async def test_a_declared_key_and_index_are_made(world):
    await world.engine(view("SELECT name, id * 2 AS n FROM customers", "v PRIMARY KEY (name) INDEX ix ON (n)")).apply()
    table = await world.describe("v")
    assert (table.primary_key, {each.name for each in table.indexes}) == (["name"], {"ix", "ydbmv__mv_customers_id"})


async def test_the_first_release_can_parse_what_is_stored_and_cannot_run_it(world):
    async with world.running(PAID):
        [row] = await world.sql("SELECT definitions FROM `mv/handlers`")
    stand_in = parse(row["definitions"]).views["paid"]
    assert stand_in.sql is None
    assert stand_in.parts[0].outputs[0].expression.column == "this view needs a newer release"
    assert dict((await parse_stored(row["definitions"])).views["paid"].sql.binding.columns)["customers"] == ("name",)


async def test_a_table_that_the_java_tool_cannot_have_filled_right_is_scanned(world):
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, PRIMARY KEY (id))", "UPSERT INTO v (id) VALUES (1), (2), (3)")
    text = """CREATE ASYNC MATERIALIZED VIEW v AS SELECT o.id AS id FROM orders AS o WHERE o.status = 'new';
        CREATE ASYNC HANDLER h PROCESS v, INPUT orders CHANGEFEED f AS STREAM"""
    async with world.running(text):
        assert await world.rows("v") == [(3,)]


async def test_the_check_of_a_migration_names_what_the_java_tool_cannot_read(world):
    java = "CREATE ASYNC MATERIALIZED VIEW {} AS SELECT o.id AS id{} FROM orders {} o;".format
    text = PAID + java("a", "", "AS") + java("b", ", o.id AS `x y`", "")
    found = (await world.engine(text).check_migration()).outstanding
    assert [each.partition(",")[0] for each in found] == [
        "view paid is in plain SQL",
        "view b has a quoted output name and an alias without AS",
    ]


async def test_a_table_with_rows_of_its_own_is_taken_over_only_on_request(world):
    mistaken = world.engine(view("SELECT id, status AS name FROM orders WHERE id > 1", "customers"))
    for deploy in (mistaken.apply, mistaken.setup):
        with pytest.raises(DefinitionError, match="foreign-table"):
            await deploy()
    assert await world.rows("customers") == [(1, "Ann")]
    await world.engine(
        view("SELECT id, status AS name FROM orders WHERE id > 1", "customers OPTIONS ADOPT 'true'")
    ).apply()
    assert await world.rows("customers") == [(2, "paid"), (3, "new")]
    assert (await mistaken.plan()).changes[0].action == "nothing"


async def test_setup_leaves_a_lost_column_to_a_rebuild(world):
    engine = world.engine(view("SELECT * FROM customers"))
    await engine.apply()
    await world.sql("ALTER TABLE customers DROP COLUMN name")
    with pytest.raises(DefinitionError, match="`materializer apply` rebuilds it"):
        await engine.setup()


async def test_other_columns_under_the_name_of_an_index_are_a_rebuild(world):
    await world.engine(view("SELECT id, status FROM orders", "v INDEX ix ON (status)")).apply()
    edited = world.engine(view("SELECT id, status FROM orders", "v INDEX ix ON (status, id)"))
    assert await actions(edited) == {"v": ("rebuild", "its index ix changes to (status, id)")}


async def test_literals_take_the_types_of_a_union_and_of_a_key(world):
    await world.sql(
        "CREATE TABLE rates (day Date NOT NULL, rate Decimal(22,9), PRIMARY KEY (day))",
        "UPSERT INTO rates (day, rate) VALUES (Date('2024-01-01'), Decimal('0.1', 22, 9))",
    )
    query = "SELECT rate FROM customers JOIN rates ON day = '2024-01-01' UNION ALL SELECT 0.3 FROM customers"
    await world.engine(view(query)).apply()
    assert await world.rows("v", "rate") == [(Decimal("0.1"),), (Decimal("0.3"),)]
