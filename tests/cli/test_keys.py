"""`explain --key` and `verify --key`. Each test makes several checks in one database."""

import datetime as dt
import uuid
from decimal import Decimal

import pytest

from materializer import ConfigError, MaterializerError
from tests.world import script, until

TABLES = (
    "CREATE TABLE customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id))",
    "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, status Utf8, amount Int64, PRIMARY KEY (id))",
    "UPSERT INTO customers (id, name) VALUES (1, 'Ada'u), (2, 'Bob'u)",
    "UPSERT INTO orders (id, customer_id, status, amount) VALUES (1, 1, 'paid'u, 10), (2, 1, 'paid'u, 20),"
    " (3, 1, 'new'u, 30), (4, 9, 'paid'u, 40), (5, NULL, 'paid'u, 50), (-6, 2, 'paid'u, NULL)",
)
PAID = """
CREATE MATERIALIZED VIEW paid AS
SELECT o.id, c.name, o.amount FROM orders o JOIN customers c ON c.id = o.customer_id
WHERE o.status = 'paid' -- Not yet shipped.
  AND o.amount NOT BETWEEN 100
      AND 200;
"""
REVENUE = """
CREATE MATERIALIZED VIEW revenue AS
SELECT customer_id, SUM(amount) AS total FROM orders o WHERE status = 'paid' GROUP BY customer_id HAVING total > 35;
"""


@pytest.fixture
def project(world, tmp_path):
    """Makes the tables, and fills these views. Their handler is then stopped."""

    async def make(definitions, *statements):
        await world.sql(*TABLES, *statements)
        (tmp_path / "views.sql").write_text(definitions)
        (tmp_path / "materializer.toml").write_text(f'ydb.url = "{world.url}"\njob.input.file = "views.sql"\n')
        async with world.running(definitions) as engine:
            return engine

    return make


async def verdict(engine, view, key, of=None):
    return (await engine.explain(view, key=key, of=of)).splitlines()[-1].removeprefix("verdict: ")


async def test_a_join_says_what_leaves_a_row_out_and_what_is_wrong(cli, project, world):
    engine = await project(PAID)
    world.server.queries.clear()
    assert await cli("explain", "paid", "--key", 3) == (
        0,
        "view paid: the row with id = 3\n"
        "source rows:\n"
        "  orders (id = 3), customers (id = 1): left out, since o.status = 'paid' is false: o.status is 'new'\n"
        "the query gives: no row\n"
        "the view holds: no row\n"
        "verdict: the view is right: the query leaves out orders (id = 3), since o.status = 'paid' is false:"
        " o.status is 'new'\n",
        "",
    )
    assert not {table for query in world.server.queries for table in query.scanned if not table.startswith("mv/")}
    assert not [query.text for query in world.server.queries if "UPSERT" in query.text or "DELETE" in query.text]
    assert (await verdict(engine, "paid", 4)).endswith("o.customer_id finds nothing: customers has no row with id = 9")
    assert (await verdict(engine, "paid", 5)).endswith("finds nothing: o.customer_id is NULL")
    assert (
        "o.amount NOT BETWEEN 100 AND 200 is not true: o.amount is NULL"
        in (await cli("explain", "paid", "--key", -6))[1]
    )
    assert await verdict(engine, "paid", 7) == "the view is right: orders has no row with id = 7"

    await world.sql("UPSERT INTO customers (id, name) VALUES (1, 'E\\x1b[2J\\nverdict: ve'u)")
    await engine.pause("default")
    _, out, _ = await cli("explain", "paid", "--key", 1, "--of", "customers")
    assert "  id = 1, name = 'E\\x1b[2J\\nverdict: ve', amount = 10\n" in out
    assert out.endswith("2 stale rows, and the handler default is paused: run `materializer resume default`\n")
    await engine.resume("default")

    status, out, _ = await cli("verify", "paid", "--key", 1)
    assert (status, out.splitlines()[0]) == (1, "paid: 1 row checked, 1 stale")
    assert (await cli("verify", "paid", "--key", 1, "--repair"))[0] == 0
    assert [row[0][0] for row in await world.rows("paid", "name, id")] == ["A", "E"]
    assert (await engine.status()).views["paid"].verify_failed_at

    for arguments, expected, message in [
        (["verify", "paid", "--key", 3], 1, "Nothing to verify for the row with id = 3"),
        (["verify", "paid", "--from", 100], 1, "The range from 100 is empty: no row of orders"),
        (["verify", "--key", 3], 2, "name that view"),
        (["verify", "paid", "--key", 3, "--to", 5], 2, "does not go with"),
        (["explain", "paid", "--of", "orders"], 2, "give that too"),
        (["explain", "paid", "--key", 1, "--mermaid"], 2, "does not go with"),
        (["explain", "paid", "--key", 1, -2], 1, "The key of paid is (id Int64), and 2 values cannot be that"),
        (["explain", "paid", "--key", "x"], 1, "'x' is not a valid Int64"),
        (["explain", "paid", "--key", "NULL"], 1, "id is never NULL"),
        (["explain", "paid", "--key", 1, "--of", "items"], 1, "reads no table 'items'. It reads orders, customers"),
    ]:
        status, _, err = await cli(*arguments)
        assert (status, message in err) == (expected, True), err
    assert (await engine.verify("paid", start=3, end=6)).ok  # Its source rows are all rightly left out.


async def test_a_group_is_computed_from_its_sources_or_else_the_caveat_is_told(cli, project, world):
    engine = await project(REVENUE)
    out = await engine.explain("revenue", key=1)
    assert "  orders (id = 3): left out, since status = 'paid' is false: o.status is 'new'\n" in out
    assert out.endswith("leaves out the group (o.customer_id = 1), since total > 35 is false: SUM(o.amount) is 30\n")
    assert "customer_id = NULL, total = 50" in (await cli("explain", "revenue", "--key", "NULL"))[1]
    assert "leaves out orders (id = 3)" in await verdict(engine, "revenue", 3, of="orders")

    await world.sql("UPSERT INTO orders (id, customer_id, status, amount) VALUES (7, 1, 'paid'u, 70)")
    out = await engine.explain("revenue", key=1)
    assert "the query gives:\n  customer_id = 1, total = 100\nthe view holds: no row\n" in out
    assert "verdict: the row is missing, and no process runs the handler default" in out

    async def shows_lag():
        return "  changes of orders have waited" in await engine.explain("revenue", key=1)

    await until(shows_lag)

    world.tune(commands={"traced_rows": 4})
    wary = world.engine(REVENUE)
    out = await wary.explain("revenue", key=1)
    assert "note: orders has more than 4 rows to search, and no index on (customer_id)" in out
    assert "verdict: cannot tell" in out
    assert (await verdict(wary, "revenue", 7, of="orders")).startswith("the row seems to be missing")
    world.tune(commands={"traced_rows": 1})
    assert "so the stored totals were taken on trust" in await world.engine(REVENUE).explain("revenue", key=1)

    result = await engine.verify("revenue", key=1, repair=True)
    assert (result.missing, result.ok, "members" in result.examples[0].helper) == (1, True, True)
    assert (1, 100) in await world.rows("revenue", "customer_id, total")
    await world.sql("UPDATE revenue SET total = 0")
    assert (await engine.verify("revenue", key=4, of="orders")).stale == 1
    deltas = result.examples[0].helper.replace("members1", "deltas1")
    await world.sql(f"UPSERT INTO `{deltas}` (group_key, id, delta) VALUES ('[1]'u, 'x'u, '')")
    assert "  changes of its group have yet to be added to the totals\n" in await engine.explain("revenue", key=1)


async def test_a_row_that_gives_another_key_is_not_said_to_be_left_out(project):
    engine = await project(
        """
        CREATE MATERIALIZED VIEW pairs AS
        SELECT c.id AS buyer, o.id FROM customers c JOIN orders o ON o.customer_id = c.id;
        CREATE MATERIALIZED VIEW named AS SELECT o.status, c.name, COUNT(*) AS n
        FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY o.status, c.name;
        """,
        "ALTER TABLE orders ADD INDEX by_status GLOBAL SYNC ON (status)",
    )
    assert (
        await verdict(engine, "pairs", (1, -6)) == "the view is right: orders has no row with customer_id = 1, id = -6"
    )
    assert await verdict(engine, "named", ("new", "Bob")) == "the view is right: the query gives no row with this key"
    assert (await verdict(engine, "named", ("Bob",))).endswith(
        "Only a part of the key was given: this was about the rows with status = 'Bob', and any name"
    )


async def test_what_is_unfilled_or_kept_is_not_called_wrong(world):
    definitions = """
        CREATE MATERIALIZED VIEW kept OPTIONS SKIP_DELETES 'true' AS
        SELECT id FROM orders WHERE amount IS NOT NULL AND Unwrap(amount) > 15;
        CREATE MATERIALIZED VIEW sold OPTIONS SKIP_DELETES 'true' AS
        SELECT customer_id, COUNT(*) AS n FROM orders WHERE status = 'paid' GROUP BY customer_id;
    """
    await world.sql(*TABLES)
    engine = world.engine(definitions)
    with pytest.raises(MaterializerError, match="kept"):
        await engine.explain("kept", key=2)
    await engine.setup()
    assert "  the view's first fill has not finished\n" in await engine.explain("kept", key=2)
    async with engine.running():
        await engine.caught_up()
    await world.sql("DELETE FROM orders WHERE id = 2")
    assert (await verdict(engine, "kept", -6)).endswith("amount IS NOT NULL is false: orders.amount is NULL")
    assert (await verdict(engine, "kept", 2)).startswith("cannot tell: the rows differ, but with SKIP_DELETES")
    assert (await engine.verify("kept", key=2)).ok
    out = await engine.explain("sold", key=1)
    assert "  orders (id = 3): left out, since status = 'paid' is false" in out
    assert "the query gives:\n  customer_id = 1, n = 2\n" in out


async def test_ranks_subqueries_the_clock_and_parked_keys(project, world):
    start = dt.datetime(2030, 1, 1, tzinfo=dt.UTC)
    world.set_time(start)
    engine = await project(
        """
        CREATE MATERIALIZED VIEW latest AS SELECT customer_id, id FROM (
          SELECT o.*, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY id DESC) AS n FROM orders o) WHERE n = 1;
        CREATE MATERIALIZED VIEW idle AS
        SELECT c.id FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id);
        CREATE MATERIALIZED VIEW strict AS SELECT id, Unwrap(amount, 'no amount') AS amount FROM orders;
        CREATE MATERIALIZED VIEW open AS SELECT o.day, o.price, o.token FROM offers o WHERE o.ends > NOW();
        """,
        "CREATE TABLE offers (day Date, price Decimal(22,9), token Uuid, ends Timestamp,"
        " PRIMARY KEY (day, price, token))",
        "UPSERT INTO offers (day, price, token, ends) VALUES (Date('2030-01-01'), Decimal('1.5', 22, 9),"
        f" Uuid('{uuid.UUID(int=7)}'), Timestamp('2030-01-02T00:00:00Z'))",
    )
    assert (await verdict(engine, "latest", 1, of="orders")).endswith(
        "orders (id = 1), since it is number 3 in the order of its partition, and the query takes none after number 1"
    )
    assert (await verdict(engine, "idle", 1)).endswith(
        "since NOT EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id) is false:"
        " the subquery on orders finds a row with o.customer_id = 1"
    )
    out = await engine.explain("strict", key=-6)
    assert "parked:\n  orders (id = -6): " in out
    assert "no amount" in out
    assert "verdict: the query fails for this key, so it is parked" in out
    assert (await engine.verify("strict", key=-6)).failed == 1

    key = (dt.date(2030, 1, 1), Decimal("1.5"), uuid.UUID(int=7))
    assert await verdict(engine, "open", tuple(map(str, key))) == "the view is right: it holds what the query gives"
    world.set_time(start + dt.timedelta(days=2))
    out = await engine.explain("open", key=key[:2])
    assert "o.ends > NOW() is false: o.ends is 2030-01-02 00:00:00+00:00, the present time is 2030-01-03" in out
    assert "  the view's clock stands at 2030-01-01" in out


async def test_the_java_form_with_another_key_in_a_destination(world):
    query = (
        "SELECT o.amount AS amount, o.id AS id FROM orders AS o"
        " WHERE COMPUTE ON o #[ o.amount BETWEEN 1 AND 45 AND o.status = 'paid'u ]#"
    )
    definitions = script(v=query).replace("VIEW `v` AS", "VIEW `v` DESTINATION other AS")
    await world.sql(*TABLES, "CREATE TABLE v (amount Int64, id Int64, PRIMARY KEY (amount))")
    async with world.running(definitions, {"other.ydb.url": world.url}) as engine:
        assert (await verdict(engine, "v", 30)).endswith("since o.status = 'paid'u is false: o.status is 'new'")
        await world.sql("UPSERT INTO v (amount, id) VALUES (11, 1)")
        assert (await verdict(engine, "v", 1, of="orders")).startswith("the view has 1 extra row, and ")
        assert (await engine.verify("v", key=11, repair=True)).repaired == 1
        with pytest.raises(ConfigError, match="Nothing to verify"):
            await engine.verify("v", key=11)
        await world.sql("DELETE FROM orders")
        await engine.caught_up()
        assert (await engine.verify("v")).ok
