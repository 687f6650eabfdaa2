"""The order of views, and the remembering of the server's answers."""

import socket

import attrs
import pytest

from materializer.planning.dependencies import upstream_views, view_levels
from materializer.planning.handler_checks import check_script
from materializer.planning.schema import Column, Type
from tests.planning.support import (
    ORDERS,
    PLAIN,
    Answer,
    MemoryCatalog,
    definitions,
    finished,
    new_planner,
    planned,
    table,
    union,
)

PATH = MemoryCatalog().path
DOUBLED = "SELECT o.id AS id, #[ Twice::Of(o.id) ]# AS twice FROM orders AS o"
TWICE = {"Twice::Of(o.id)": Answer("Int64", of_key=True)}


def reading(name):
    return f"SELECT t.id AS id FROM `{name}` AS t"


def test_a_view_comes_after_those_that_it_reads():
    views = definitions(
        top=union(reading("middle"), reading("base")), middle=reading("/db/base"), base=PLAIN, other=PLAIN
    )
    assert list(map(sorted, view_levels(views, PATH))) == [["base", "other"], ["middle"], ["top"]]


def test_a_view_in_a_destination_is_not_the_table_of_its_name():
    views = definitions(top=reading("base"), base=PLAIN)
    moved = {**views.views, "base": attrs.evolve(views.views["base"], destination="other")}
    assert upstream_views(attrs.evolve(views, views=moved), PATH) == {"top": set(), "base": set()}


def test_views_in_a_circle_are_reported_and_still_ordered():
    views = definitions(a=reading("b"), b=reading("a"), own=reading("own"))
    assert sorted(name for level in view_levels(views, PATH) for name in level) == ["a", "b", "own"]
    assert "view-cycle" in [found.problem.code for _, found in check_script(views, PATH, "dict")]


def test_a_view_reads_another_as_setup_would_make_it():
    views = definitions(base=PLAIN, top=reading("base")).views.values()
    planner = new_planner(MemoryCatalog(), views)
    for view in views:
        [found] = finished(planner.plan(view))
        assert found.problem.code == "missing-view-table"
        assert found.ddl[0].startswith(f"CREATE TABLE `/db/{view.name}`")
    assert planner.plans["top"].dependencies.tables == (planner.plans["base"].target,)


def test_a_column_that_the_other_view_does_not_write_is_a_warning():
    views = definitions(base=PLAIN, top="SELECT b.id AS id, b.mine AS mine FROM base AS b").views
    planner = new_planner(MemoryCatalog(table("base", "id Int64, code Utf8?, mine Utf8?", "id")), views.values())
    assert "unwritten-column" in [found.problem.code for found in finished(planner.plan(views["top"]))]


def questions(remembered, *tables):
    """The queries that the server is asked about in one planning."""
    catalog = MemoryCatalog(table("v", "id Int64, twice Int64", "id"), *tables, expressions=TWICE)
    assert planned(DOUBLED, catalog=catalog, remembered=remembered).plan
    return catalog.asked


def test_a_second_planning_asks_the_server_nothing():
    remembered = {}
    assert questions(remembered)
    assert questions(remembered) == []
    assert questions(remembered, attrs.evolve(ORDERS, estimated_rows=5, shards=2)) == []


@pytest.mark.parametrize("change", [{"indexes": ()}, {"columns": (*ORDERS.columns, Column("new", Type("Bool")))}])
def test_only_the_queries_on_a_changed_table_are_asked_about_again(change):
    remembered = {}
    on_orders = [text for text in questions(remembered) if "/db/orders" in text]
    assert on_orders
    assert questions(remembered, attrs.evolve(ORDERS, **change)) == on_orders


def test_a_refusal_is_not_remembered():
    remembered = {}
    refusing = MemoryCatalog(refusals={"Twice::Of": "not loaded"})
    assert planned(DOUBLED, catalog=refusing, remembered=remembered).codes == ["bad-expression"]
    assert planned(DOUBLED, expressions=TWICE, remembered=remembered).codes == []


def test_a_socket_fails_a_test_in_this_folder():
    with pytest.raises(pytest.fail.Exception, match="opened a socket"):
        socket.socket()
