"""The proof that no view key is given twice, and the unique indexes of a view's table."""

import pytest

from materializer.planning.unique_indexes import blockers
from tests.planning.support import PLAIN, index, planned, table

ONE_LINE = "SELECT o.id AS id FROM orders AS o LEFT JOIN lines AS l ON l.order_id = o.id"


@pytest.mark.parametrize(
    ("rest", "is_unique"),
    [
        ("", False),
        ("AND l.n = 1", True),
        ("WHERE #[ l.n = 1 ]#", True),
        ("WHERE #[ (o.code = 'x' AND (l.n = 1)) ]#", True),
        ("WHERE #[ l.n IS NULL ]#", True),
        ("WHERE #[ l.n > 1 ]#", False),
        ("WHERE #[ l.n = 1 OR l.n = 2 ]#", False),
        ("WHERE #[ l.n = 1 AND o.id = 1 OR o.id = 2 ]#", False),
        ("WHERE #[ l.title IS NULL ]#", False),
    ],
)
def test_a_one_to_many_join_gives_duplicates_unless_something_picks_one_row(rest, is_unique):
    result = planned(f"{ONE_LINE} {rest}")
    assert result.plan.traits.has_unique_keys == is_unique
    assert result.codes == ([] if is_unique else ["duplicate-key"])


def test_the_fix_for_duplicates_names_the_rest_of_the_partners_key():
    assert planned(ONE_LINE).finding("duplicate-key").problem.fix.startswith("put l.n in the view's key")


def test_a_partners_key_tells_the_main_row_that_it_joins():
    query = "SELECT i.id AS item, o.id AS id FROM orders AS o INNER JOIN items AS i ON i.order_id = o.id"
    assert planned(query, key="item").plan.traits.has_unique_keys
    assert not planned(query.replace("INNER", "LEFT"), key="item").plan.traits.has_unique_keys


@pytest.mark.parametrize(
    ("kind", "where", "is_unique"),
    [("Utf8", "", True), ("Utf8?", "", False), ("Utf8?", "WHERE #[ o.code IS NOT NULL ]#", True)],
)
def test_a_unique_index_of_a_source_proves_nothing_about_nulls(kind, where, is_unique):
    orders = table("orders", f"id Int64, code {kind}", "id", index("by_code", "code", unique=True))
    assert planned(f"{PLAIN} {where}", orders, key="code").plan.traits.has_unique_keys == is_unique


def unique_indexes(columns, indexed="code", **options):
    target = table("v", columns, "id", index("one", indexed, unique=True))
    return planned(PLAIN, target, **options).plan.unique_indexes


def test_a_row_gives_up_a_unique_value_for_null():
    [unique] = unique_indexes("id Int64, code Utf8?")
    assert (unique.name, unique.positions, unique.value_positions) == ("one", (1,), (1,))
    assert "VIEW `one`" in unique.by_value.plain.text
    assert unique.vacate.body.startswith("UPDATE `/db/v` ON SELECT `id`, CAST(NULL AS Utf8?) AS `code`")


def test_a_row_that_cannot_take_null_is_deleted_only_if_that_loses_nothing():
    assert unique_indexes("id Int64, code Utf8")[0].vacate.body.startswith("DELETE FROM `/db/v`")
    assert unique_indexes("id Int64, code Utf8, mine Utf8?")[0].vacate is None
    assert unique_indexes("id Int64, code Utf8", skip_deletes=True)[0].vacate is None


def test_a_column_of_a_unique_index_that_the_view_does_not_write_has_no_position():
    [unique] = unique_indexes("id Int64, code Utf8?, mine Utf8?", "mine code")
    assert unique.positions == (None, 1)
    assert [column.name for column in unique.given_columns] == ["id", "code"]


@pytest.mark.parametrize("indexed", ["mine", "code id"])
def test_a_unique_index_in_which_writes_cannot_collide_is_ignored(indexed):
    assert unique_indexes("id Int64, code Utf8?, mine Utf8?", indexed) == ()


def test_a_value_goes_to_its_holder_or_else_to_the_first_that_wants_it():
    wanted = {("a",): (1,), ("b",): (2,), ("c",): (2,), ("d",): (3,), ("e",): (None,), ("f",): (None,)}
    assert blockers(wanted, {(1,): ("z",), (3,): ("d",)}) == {("a",): ("z",), ("c",): ("b",)}
