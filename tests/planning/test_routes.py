"""The routes of UNION ALL parts: apart, aligned or contested."""

from materializer.planning.schema import Column, Type
from tests.planning.support import PLAIN, Answer, planned, table, union

ORDER_IDS = "SELECT o.id AS id FROM orders AS o"
ITEM_IDS = "SELECT i.id AS id FROM items AS i"
SHIFTED = "SELECT #[ i.id + 100 ]# AS id FROM items AS i"
EXPRESSIONS = {
    "i.id + 100": Answer("Int64", of_key=True),
    "i.id * 2": Answer("Int64", of_key=True),
    "2 - 1": Answer("Int32", of_key=True, value=1),
}


def tagged(kind, query):
    return query.replace("SELECT", f"SELECT {kind} AS kind,")


def planned_union(*queries, key="id"):
    return planned(union(*queries), expressions=EXPRESSIONS, key=key)


def routes(result):
    return {route.name: (route.contested, route.one_lane) for route in result.plan.routes}


def test_parts_with_different_constants_in_the_key_are_apart():
    result = planned_union(tagged(1, ORDER_IDS), tagged(2, ITEM_IDS), key="kind id")
    assert routes(result) == {"a": (False, False), "b": (False, False)}
    assert [route.may_give((2, 7)) for route in result.plan.routes] == [False, True]
    assert result.plan.traits.has_unique_keys
    assert result.codes == []


def test_parts_that_give_keys_alike_are_reconciled_together_on_many_lanes():
    result = planned_union(ORDER_IDS, ITEM_IDS)
    assert routes(result) == {"a+b": (False, False)}
    assert "`/db/orders`" in result.route.rows.plain.text
    assert "`/db/items`" in result.route.rows.plain.text
    assert {walk.route for walk in result.plan.walks} == {"a+b"}
    assert not result.route.at_most_one_row
    assert not result.plan.traits.has_unique_keys
    assert result.codes == ["parts-overlap"]


def test_constants_outside_the_key_keep_nothing_apart():
    assert list(routes(planned_union(tagged(1, ORDER_IDS), tagged(2, ITEM_IDS)))) == ["a+b"]


def test_constants_are_compared_by_value_and_not_by_text():
    assert list(routes(planned_union(tagged(1, ORDER_IDS), tagged("#[ 2 - 1 ]#", ITEM_IDS), key="kind id"))) == ["a+b"]


def test_parts_that_give_one_key_from_different_units_are_contested_and_on_one_lane():
    result = planned_union(ORDER_IDS, SHIFTED)
    assert routes(result) == {"a": (True, True), "b": (True, True)}
    assert result.codes == ["parts-overlap", "parts-overlap"]
    assert result.plan.traits.obstacles_to_sharing


def test_a_contested_part_whose_keys_do_not_give_its_units_is_searched():
    result = planned_union(ORDER_IDS, SHIFTED.replace("+ 100", "* 2"))
    assert [route.needs_search for route in result.plan.routes] == [False, True]
    assert result.finding("overlap-needs-scan").problem.message.startswith("part b ")


def test_only_the_parts_that_overlap_share_a_route():
    result = planned_union(tagged(1, ORDER_IDS), tagged(2, ORDER_IDS), tagged(1, ITEM_IDS), key="kind id")
    assert routes(result) == {"a+c": (False, False), "b": (False, False)}


def test_a_part_that_overlaps_two_others_contests_both():
    result = planned_union(tagged(1, ORDER_IDS), tagged(2, ORDER_IDS), tagged("i.order_id", ITEM_IDS), key="kind id")
    assert routes(result) == dict.fromkeys("abc", (True, True))


def test_a_shared_unit_takes_null_if_any_parts_does():
    result = planned(union(ORDER_IDS, ITEM_IDS), table("items", "id Int64?", "id"))
    assert result.route.unit == (Column("id", Type("Int64", optional=True)),)


def test_a_part_writes_null_for_the_others_columns_and_leaves_unnamed_ones_alone():
    result = planned(union(PLAIN, ITEM_IDS), table("v", "mine Utf8?, code Utf8?, id Int64", "id"))
    assert [column.name for column in result.plan.columns] == ["id", "code"]
    assert result.route.rows.plain.text.count("CAST(NULL AS Utf8?) AS `code`") == 1
