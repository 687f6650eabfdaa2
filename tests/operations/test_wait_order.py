"""Which views a wait covers, with no database."""

from materializer.language import parse
from materializer.operations.wait_order import ViewOrder, outdates_a_wait, views_reading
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


def test_a_wait_begins_again_after_a_new_view_source_or_handler_but_not_after_a_removal():
    before = parse(script(a=copying("source"), b=copying("source")), "views.sql")

    def outdates(**changes):
        return outdates_a_wait(before, parse(script(**changes), "views.sql"), path)

    assert outdates(a=copying("source"), b=copying("source"), c=copying("source"))
    assert outdates(a=copying("source"), b=copying("elsewhere"))
    assert outdates(a=copying("source"), b=copying("source"), handler="renamed")
    assert not outdates(a=copying("source"))
