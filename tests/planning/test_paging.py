"""Pages, the variants of queries for NULLs, and slices of a unit."""

import attrs
import pytest

from materializer.planning.access import Pager, after_cursor, best_access, lookup
from materializer.planning.schema import Column, Type
from tests.planning.support import (
    DOCS,
    JOINED,
    LINES,
    PLAIN,
    WITH_LINES,
    index,
    planned,
    table,
    union,
)


def test_the_first_page_has_no_cursor_and_later_ones_compare_tuples():
    pager = Pager.of(DOCS)
    assert "WHERE" not in pager.variant(None).body
    following = pager.variant((False, False))
    assert following.body.endswith(
        "WHERE (`t`.`doc`, `t`.`rev`) > ($after0, $after1)\nORDER BY `doc`, `rev`\nLIMIT $limit;"
    )
    assert following.parameters == {"limit": Type("Uint64"), "after0": Type("Int32"), "after1": Type("Int32")}


@pytest.mark.parametrize(
    ("nulls", "condition"),
    [
        ((True, False), "((a IS NOT NULL) OR (a IS NULL AND b > $c1))"),
        ((False, True), "((a > $c0) OR (a = $c0 AND b IS NOT NULL))"),
        ((True, True), "((a IS NOT NULL) OR (a IS NULL AND b IS NOT NULL))"),
    ],
)
def test_null_in_a_cursor_sorts_first_and_is_never_compared(nulls, condition):
    assert after_cursor(["a", "b"], nulls, "c") == condition


def test_null_in_a_cursor_is_no_parameter():
    assert set(Pager.of(DOCS).variant((True, False), (False, True)).parameters) == {"limit", "after1", "until0"}


def test_a_fan_out_is_paged_in_the_order_of_its_index():
    pager = planned(JOINED).walk("c").steps[0].pager
    assert [column.name for column in pager.cursor] == ["id"]
    assert "VIEW `by_customer`" in pager.variant(None).body
    assert "WHERE `t`.`customer_id` = $value0\nORDER BY `customer_id`, `id`" in pager.variant(None).body


def test_a_look_up_joins_on_the_values_and_filters_on_the_nulls():
    query = lookup(DOCS, DOCS.key, ["body"]).variant((True, False))
    assert "ON `t`.`rev` = sys_keys.sys_k1\nWHERE `t`.`doc` IS NULL" in query.body
    assert query.parameters == {"keys": (Column("sys_k1", Type("Int32")),)}


def test_a_unit_that_is_all_null_takes_no_list_of_keys():
    rows = planned(PLAIN, table("orders", "id Int64?, code Utf8?", "id")).route.rows
    assert rows.variant((True,)).parameters == {}
    assert "WHERE `o`.`id` IS NULL" in rows.variant((True,)).body
    assert rows.variant((False,)) is rows.plain


@pytest.mark.parametrize(
    ("columns", "name", "complete"),
    [
        ("a", None, True),
        ("a b c", None, True),
        ("c", "ix", True),
        ("c a", "ix", True),
        ("c d", "ix", False),
        ("d", None, False),
    ],
)
def test_a_table_is_read_by_the_order_that_starts_with_most_of_the_columns(columns, name, complete):
    access = best_access(table("t", "a Int32, b Int32, c Int32, d Int32", "a b", index("ix", "c")), columns.split())
    assert (access.index, access.complete) == (name, complete)


@pytest.mark.parametrize("key", ["id n", "n id"])
def test_a_unit_is_sliced_where_the_view_and_the_many_side_have_one_order(key):
    slices = planned(WITH_LINES, key=key).route.slices
    assert slices.unit_positions == (0,)
    assert [column.name for column in slices.owned(None).cursor] == ["n"]
    assert set(slices.rows((False,)).parameters) == {"keys", "value0", "after0", "limit"}


@pytest.mark.parametrize(
    ("query", "key", "tables"),
    [
        pytest.param(JOINED, "id", [], id="no many side"),
        pytest.param(f"{WITH_LINES} INNER JOIN items AS i ON i.order_id = o.id", "id n", [], id="two many sides"),
        pytest.param(WITH_LINES, "id title", [], id="another order"),
        pytest.param(f"{WITH_LINES} AND l.title = 'x'", "id n", [], id="a constant in ON"),
        pytest.param(WITH_LINES.replace("= o.id", "= o.customer_id"), "id n", [], id="not joined by the unit"),
        pytest.param(WITH_LINES, "id n", [attrs.evolve(LINES, key=("n", "order_id"))], id="no index"),
        pytest.param(WITH_LINES, "", [table("v", "id Int64, n Int64, title Utf8?", "id n")], id="another type"),
        pytest.param(union(WITH_LINES, WITH_LINES), "id n", [], id="two parts"),
    ],
)
def test_other_shapes_have_no_slices(query, key, tables):
    assert planned(query, *tables, key=key).route.slices is None
