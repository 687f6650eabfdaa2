"""The table that `setup` designs for a view: its key, its types and its indexes."""

import pytest

from materializer.planning.joins.table_design import common_type
from materializer.planning.schema import Type
from tests.planning.support import (
    JOINED,
    PLAIN,
    WITH_LINES,
    Answer,
    index,
    planned,
    table,
    union,
)


def types(target):
    return {column.name: str(column.type) for column in target.columns}


@pytest.mark.parametrize(
    ("query", "key"),
    [
        (JOINED, "id"),
        ("SELECT d.body AS body, d.rev AS r, d.doc AS d FROM docs AS d", "d r"),
        (WITH_LINES, "id n"),
        (
            union("SELECT 1 AS kind, o.id AS id FROM orders AS o", "SELECT 2 AS kind, i.id AS id FROM items AS i"),
            "id kind",
        ),
        (union("SELECT 1 AS kind, o.id AS id FROM orders AS o", "SELECT 1 AS kind, i.id AS id FROM items AS i"), "id"),
    ],
)
def test_the_key_is_the_main_key_and_whatever_tells_its_rows_apart(query, key):
    assert planned(query).plan.target.key == tuple(key.split())


def test_the_key_behind_a_link_table_serves_for_the_links_own():
    links = table("links", "order_id Int64, item_id Int64", "order_id item_id")
    query = (
        "SELECT o.id AS id, i.id AS item FROM orders AS o INNER JOIN links AS l ON l.order_id = o.id"
        " INNER JOIN items AS i ON i.id = l.item_id"
    )
    assert planned(query, links).plan.target.key == ("id", "item")


def test_a_copy_of_the_main_key_is_preferred_to_a_function_of_it():
    query = "SELECT #[ o.id + 1 ]# AS following, o.id AS id FROM orders AS o"
    assert planned(query, expressions={"o.id + 1": Answer("Int64", of_key=True)}).plan.target.key == ("id",)


def test_the_settings_give_the_key_and_indexes_that_ownership_may_use():
    plan = planned(PLAIN, key="code", indexes={"mine": ("id",)}).plan
    assert (plan.target.key, plan.target.indexes) == (("code",), (index("mine", "id"),))
    assert (plan.natural_table.key, plan.natural_table.indexes) == (("id",), ())


def test_a_column_has_the_type_of_its_output_and_takes_null_after_a_left_join():
    query = (
        "SELECT o.id AS id, c.id AS customer, 1 AS small, 5000000000 AS large, 'x' AS bytes, 'x'u AS word,"
        " #[ LENGTH(o.code) ]# AS size FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer_id"
    )
    assert types(planned(query, expressions={"LENGTH(o.code)": Answer("Uint32?")}).plan.target) == {
        "id": "Int64",
        "customer": "Int64?",
        "small": "Int32",
        "large": "Int64",
        "bytes": "String",
        "word": "Utf8",
        "size": "Uint32?",
    }


def test_a_column_holds_the_values_of_every_part_and_null_if_one_lacks_it():
    query = union(
        "SELECT o.id AS id, 1 AS n, 1 AS extra FROM orders AS o", "SELECT i.id AS id, i.id AS n FROM items AS i"
    )
    assert types(planned(query).plan.target) == {"id": "Int64", "n": "Int64", "extra": "Int32?"}


def test_a_column_that_an_existing_table_lacks_is_added_as_nullable():
    result = planned("SELECT o.id AS id, 1 AS n FROM orders AS o", table("v", "id Int64", "id"))
    assert result.finding("missing-view-column").ddl == ("ALTER TABLE `/db/v` ADD COLUMN `n` Int32;",)
    assert (types(result.plan.target), result.plan.target.awaits_setup) == ({"id": "Int64", "n": "Int32?"}, True)


@pytest.mark.parametrize(
    ("types", "common"),
    [
        ("Int32 Uint32", "Int64"),
        ("Int32 Double", "Double"),
        ("Int32 Float", "Double"),
        ("Int8 Float", "Float"),
        ("Int64 Float", "Double"),
        ("Int32 Decimal(10,2)", "Decimal(22,9)"),
        ("Int64 Decimal(22,9)", "Decimal(22,9)"),
        ("Decimal(10,2) Decimal(5,4)", "Decimal(22,9)"),
        ("Decimal(35,0) Decimal(22,9)", "Decimal(22,9)"),
        ("Int32 Uint64", "Uint64"),
        ("Int64 Decimal(5,2)", "Decimal(22,9)"),
        ("Date Timestamp", "Timestamp"),
        ("Date32 Timestamp", "Timestamp64"),
        ("Interval Interval64", "Interval64"),
        ("Int32 Utf8", "Utf8"),
        ("Utf8 String", "String"),
        ("Bool Int32", "Int32"),
    ],
)
def test_the_type_of_a_unions_column_does_not_depend_on_the_order_of_the_parts(types, common):
    parts = [Type(name) for name in types.split()]
    assert common_type(parts).name == common_type(parts[::-1]).name == common
