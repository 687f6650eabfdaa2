"""The way from a change in each source to its units."""

import attrs

from materializer.config import FeedSettings
from materializer.language import parse
from materializer.planning.handler_checks import check_walks, needs_images
from materializer.planning.schema import Feed, FeedMode
from tests.planning.support import (
    CUSTOMERS,
    ITEMS,
    JOINED,
    LINES,
    WITH_LINES,
    planned,
    table,
)

WITH_REGION = f"{JOINED} LEFT JOIN regions AS r ON r.id = c.region_id"
WITH_ITEMS = "SELECT o.id AS id, i.id AS item FROM orders AS o INNER JOIN items AS i ON i.order_id = o.id"
ON_CONSTANT = "SELECT o.id AS id, r.name AS name FROM orders AS o LEFT JOIN regions AS r ON r.id = 5"


def look_ups(walk):
    return [(step.alias, step.by, step.access.index, step.outputs) for step in walk.steps]


def watched(query, changed, *, mode=FeedMode.NEW_AND_OLD_IMAGES, batch=False):
    """Whether the one input of a handler needs images, and the codes of its problems."""
    source = attrs.evolve(changed, feeds=(Feed("feed", mode),))
    plan = planned(query, source).plan
    item = f"INPUT `{source.path}` CHANGEFEED feed AS {'BATCH' if batch else 'STREAM'}"
    text = f"CREATE ASYNC MATERIALIZED VIEW v AS {query}; CREATE ASYNC HANDLER h PROCESS v, {item};"
    handler = parse(text).handlers["h"]
    findings = check_walks(handler, plan, {source.path: handler.inputs[0]}, lambda _: FeedSettings())
    return needs_images(handler.inputs[0], source, [plan]), [each.problem.code for each in findings]


def test_a_change_of_the_main_table_is_its_own_unit():
    walk = planned(JOINED).walk("o")
    assert (walk.columns, walk.steps, walk.starts_at_units) == (("id",), (), True)


def test_a_table_whose_key_holds_the_unit_needs_no_look_up_and_no_images():
    walk = planned(WITH_LINES).walk("l")
    assert (walk.columns, walk.steps, walk.starts_at_units, walk.current) == (("order_id",), (), False, None)
    assert watched(WITH_LINES, LINES, mode=FeedMode.KEYS_ONLY) == (False, [])


def test_a_partner_finds_its_main_rows_through_an_index():
    walk = planned(JOINED).walk("c")
    assert (walk.columns, look_ups(walk)) == (("id",), [("o", ("customer_id",), "by_customer", ("id",))])
    assert walk.steps[0].query.plain.text.endswith("LIMIT 11;")
    assert walk.resolves_keys_cheaply


def test_a_walk_goes_parent_by_parent_and_keeps_nulls_only_in_units():
    walk = planned(WITH_REGION).walk("r")
    assert look_ups(walk) == [
        ("c", ("region_id",), "by_region", ("id",)),
        ("o", ("customer_id",), "by_customer", ("id",)),
    ]
    assert [step.keeps_nulls for step in walk.steps] == [False, True]


def test_a_parent_that_would_only_repeat_the_values_is_not_read():
    walk = planned(f"{JOINED} LEFT JOIN regions AS r ON r.id = c.id").walk("r")
    assert [step.alias for step in walk.steps] == ["o"]


def test_the_parent_with_most_links_is_walked_through():
    query = f"{JOINED} LEFT JOIN items AS i ON i.order_id = o.id AND i.title = o.code AND i.id = c.region_id"
    walk = planned(query).walk("i")
    assert (walk.columns, walk.steps) == (("order_id",), ())


def test_a_link_of_another_type_is_looked_up():
    walk = planned(WITH_LINES, table("lines", "order_id Int32, n Int32, title Utf8?", "order_id n")).walk("l")
    assert look_ups(walk) == [("o", ("id",), None, ("id",))]


def test_a_table_joined_by_a_non_key_column_needs_old_images():
    walk = planned(WITH_ITEMS).walk("i")
    assert (walk.image_columns, walk.steps) == (("order_id",), ())
    assert (walk.current.by, walk.current.outputs) == (("id",), ("order_id",))
    assert watched(WITH_ITEMS, ITEMS) == (True, [])
    assert watched(WITH_ITEMS, ITEMS, mode=FeedMode.NEW_IMAGE) == (True, ["feed-without-old-images"])


def test_a_batch_table_joined_by_a_non_key_column_takes_a_scan():
    assert watched(WITH_ITEMS, ITEMS, batch=True) == (True, ["batch-sweep"])
    assert watched(JOINED, CUSTOMERS, batch=True) == (True, [])


def test_a_table_joined_only_on_constants_leads_to_no_unit():
    result = planned(f"{ON_CONSTANT} LEFT JOIN customers AS c ON c.id = r.id")
    assert (result.walk("r").columns, result.walk("r").constants) == (None, ((0, 5),))
    assert result.walk("c").columns is None
    assert watched(ON_CONSTANT, table("regions", "id Int64, name Utf8?", "id")) == (False, ["join-on-constants"])


def test_a_walk_with_no_index_is_a_problem():
    query = JOINED.replace("c.id = o.customer_id", "c.name = o.code")
    assert not planned(query).walk("c").steps[0].access.complete
    assert watched(query, CUSTOMERS) == (True, ["missing-index"])


def test_the_used_columns_are_those_of_outputs_joins_and_filters():
    result = planned(f"{JOINED} WHERE #[ o.status = 'paid' ]#")
    assert result.walk("o").used_columns == {"id", "customer_id", "status"}
    assert result.walk("c").used_columns == {"id", "name"}
