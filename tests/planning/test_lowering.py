"""What plain SQL is lowered to. That the rows are right is tested against DuckDB, with a server."""

import pytest

from materializer.language import parse
from materializer.language.sql.folding import fold
from materializer.planning.joins.binding import BoundPart
from materializer.planning.lowering import parts
from materializer.planning.lowering.expressions import CannotLower
from tests.planning.support import CUSTOMERS, DOCS, ITEMS, LINES, ORDERS, REGIONS, index, table

EVENTS = table("events", "id Uuid, at Timestamp?, total Decimal(22,9)?, ref Utf8?", "id")
DAYS = table("days", "day Date, rate Double?", "day")
USERS = table("users", "id Int64, code Utf8?", "id", index("by_code", "code", unique=True))
TABLES = {each.path[4:]: each for each in (ORDERS, CUSTOMERS, REGIONS, LINES, ITEMS, DOCS, EVENTS, DAYS, USERS)}
COLUMNS = {name: [column.name for column in each.columns] for name, each in TABLES.items()}


def lowered(query, head=""):
    view = parse(f"CREATE MATERIALIZED VIEW v {head} AS {query}").views["v"]
    branches = fold(view.sql, COLUMNS).branches
    return [BoundPart.of(part, TABLES) for part in parts.lowered(view, branches, TABLES, [{}] * len(branches))]


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT status, id AS n FROM orders", "n"),
        ("SELECT status, id + 1 AS n FROM orders", "_mv_orders_id"),
        ("SELECT rev FROM docs", "_mv_docs_doc rev"),
        ("SELECT name FROM orders o JOIN customers c ON c.id = o.customer_id", "_mv_orders_id"),
        ("SELECT l.order_id FROM orders o JOIN lines l ON l.order_id = o.id", "order_id _mv_lines_n"),
        ("SELECT l.order_id FROM orders o LEFT JOIN lines l ON l.order_id = o.id", "_mv_orders_id _mv_lines_n"),
        ("SELECT o.id FROM orders o JOIN lines l ON l.order_id = o.id WHERE l.n = 1", "id"),
        ("SELECT o.id FROM orders o LEFT JOIN items i ON i.order_id = o.id WHERE i.id IS NULL", "id"),
        ("SELECT o.id FROM orders o JOIN users u ON u.code = o.code", "id _mv_users_id"),
        ("SELECT 1 AS a FROM items i JOIN items j ON j.order_id = i.order_id", "_mv_items_id _mv_items_id_2"),
        ("SELECT 'o' AS kind, id FROM orders UNION ALL SELECT 'c', id FROM customers", "id kind"),
        ("SELECT 'o' AS kind, id FROM orders UNION ALL SELECT 'o', id FROM customers", "id _mv_part"),
        ("SELECT id FROM orders UNION ALL SELECT order_id AS id FROM lines", "id _mv_key _mv_part"),
        ("SELECT code FROM orders UNION ALL SELECT ref AS code FROM events", "_mv_key _mv_key_2 _mv_part"),
    ],
)
def test_the_derived_key(query, key):
    for part in lowered(query):
        assert part.part.key == tuple(key.split())
        assert part.outputs.keys() >= set(part.part.key)


def test_a_declared_key_gets_only_the_main_key_added():
    [part] = lowered("SELECT l.title FROM orders o JOIN lines l ON l.order_id = o.id", "PRIMARY KEY (title)")
    assert list(part.outputs) == ["title", "_mv_orders_id"]


@pytest.mark.parametrize(
    ("sources", "joins"),
    [
        ("orders o, regions r, customers c WHERE r.id = c.region_id AND o.customer_id = c.id", "o: c:id r:id"),
        ("orders o JOIN customers c ON c.name = o.code AND c.id = o.customer_id AND c.region_id = 1", "o: c:id"),
        ("regions r, orders o WHERE r.id = 1", "o: r:id"),
        ("orders o JOIN days d ON d.day = '2024-01-01'", "o: d:day"),
        ("days d JOIN events o ON CAST(o.at AS Date) = d.day", "o: d:day"),
        ("orders o JOIN customers c ON c.id + 1 = o.customer_id", "o: c:id"),
        ("orders o JOIN items i ON i.order_id = o.id AND Unicode::ToLower(i.title) = o.code", "o: i:order_id"),
    ],
)
def test_the_order_of_joins_and_what_each_is_looked_up_by(sources, joins):
    [part] = lowered(f"SELECT o.id FROM {sources}")
    assert " ".join(f"{alias}:{','.join(join.columns)}" for alias, join in part.joins.items()) == joins


@pytest.mark.parametrize(
    ("sources", "code"),
    [
        ("orders o, customers c", "join-without-equality"),
        ("orders o CROSS JOIN customers c WHERE c.name = 'x' AND c.id > o.id", "join-without-equality"),
        ("orders o JOIN customers c ON Unicode::ToLower(c.name) = o.code", "join-on-expression"),
        ("orders o JOIN customers c ON c.id = CAST(o.code AS Int64)", "join-on-expression"),
        ("orders o JOIN customers c ON c.id = o.id * 2", "join-on-expression"),
        ("days d LEFT JOIN events o ON CAST(o.at AS Date) = d.day", "join-on-expression"),
        ("events o JOIN days d ON d.day = CAST(o.at + INTERVAL '3' HOUR AS Date)", "join-on-expression"),
        ("days o JOIN days d ON d.day = o.day + INTERVAL '12' HOUR", "join-on-expression"),
        ("events o WHERE o.at > '2024-13-01'", "bad-literal"),
        ("events o WHERE o.at > CURRENT_TIMESTAMP", "volatile-condition"),
        ("orders o LEFT JOIN lines l ON l.order_id = o.id AND Random(l.n) < 0.5", "volatile-condition"),
        (f"orders o WHERE {'NULLIF(' * 40}o.id{', 0)' * 40} = 1", "too-complex"),
    ],
    ids=lambda text: text[-40:],
)
def test_what_cannot_be_kept_is_refused(sources, code):
    with pytest.raises(CannotLower) as caught:
        lowered(f"SELECT 1 AS a FROM {sources}")
    assert caught.value.finding.problem.code == code


@pytest.mark.parametrize(
    ("condition", "yql"),
    [
        ("total * 1.20 > -9", "(total * Decimal('1.2', 22, 9)) > Decimal('-9', 22, 9)"),
        (
            "COALESCE(total, 0) / 3 = 0.0000000001",
            "(COALESCE(total, Decimal('0', 22, 9)) / 3) = Decimal('0.0000000001', 35, 18)",
        ),
        ("total * 0.0000000001 > 0", "(total * 0.0000000001) > Decimal('0', 22, 9)"),
        ("at > CAST('2024-02-01' AS Timestamp)", "at > CAST(Timestamp('2024-02-01T00:00:00Z') AS Timestamp)"),
        ("at >= '2024-02-01'", "at >= Timestamp('2024-02-01T00:00:00Z')"),
        ("CAST(at AS Date) = '2024-02-01'", "CAST(at AS Date) = Date('2024-02-01')"),
        ("id = 'abc'", "id = Uuid('abc')"),
        ("ref = '2024-02-01'", "ref = '2024-02-01'u"),
    ],
)
def test_a_literal_takes_the_type_beside_it_if_that_holds_it(condition, yql):
    [part] = lowered(f"SELECT id FROM events WHERE {condition}")
    assert part.part.where.text.replace("`events`.", "").replace("`", "") == yql


def test_the_columns_that_are_read_come_from_the_tree():
    [part] = lowered(
        "SELECT o.id, 'name' || c.name AS a FROM orders o"
        " LEFT JOIN customers c ON c.id = o.customer_id AND o.status = 'region_id'"
    )
    assert (part.used_columns("o"), part.used_columns("c")) == ({"id", "customer_id", "status"}, {"id", "name"})


def test_independent_conditions_do_not_multiply_the_query_and_a_long_chain_is_refused():
    def joins(parent):
        each = "LEFT JOIN items i{n} ON i{n}.order_id = {p}.id AND i{n}.id > {p}.id"
        return " ".join(each.format(n=n, p=parent(n)) for n in range(12))

    [part] = lowered(f"SELECT o.id FROM orders o {joins(lambda n: 'o')}")
    assert part.select(["1"]).count("`/db/items`") == 12
    with pytest.raises(CannotLower, match="too-complex"):
        lowered(f"SELECT o.id FROM orders o {joins(lambda n: f'i{n - 1}' if n else 'o')}")
