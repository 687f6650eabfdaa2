"""Which views a wait covers, with no database."""

from materializer.language import parse
from materializer.operations.wait_order import ViewOrder, views_reading
from tests.world import script


def copying(table):
    return f"SELECT t.id AS id FROM {table} AS t"


def path(name):
    return f"/local/{name}"


CHAIN = parse(script(a=copying("source"), b=copying("a"), c=copying("b"), other=copying("source")), "views.sql")


def test_a_wait_covers_the_views_upstream_and_takes_them_first():
    order = ViewOrder.of(CHAIN, path)
    assert order.by_level(order.with_upstream(["c"])) == [{"a"}, {"b"}, {"c"}]


def test_a_changed_row_affects_the_views_downstream():
    assert views_reading(CHAIN, "a", path) == {"b"}
    assert ViewOrder.of(CHAIN, path).with_downstream(["b"]) == {"b", "c"}
