"""The judges in `benchmarks/`, which would prove nothing if they let a wrong row pass."""

from decimal import Decimal
from types import SimpleNamespace

from benchmarks import nested, tpch


def test_tpch_has_all_its_queries():
    assert list(tpch.QUERIES) == [f"q{number}" for number in range(1, 23)]


def test_tpch_compares_multisets_and_lets_only_a_float_be_rounded():
    third = {"x": Decimal("0.333333333")}
    assert not tpch.differences([{"x": 1 / 3}], [third | {"_mv_group0": 0}])
    assert tpch.differences([{"x": 1 / 3}], [{"x": Decimal("0.333333335")}])
    assert tpch.differences([{"x": Decimal("0.3333333333")}], [third])
    assert tpch.differences([{"x": 0.0}], [{"x": None}])
    assert tpch.differences([third], [third, third])
    assert tpch.differences([third, third], [third])
    assert tpch.differences([third], [third | {"y": 1}])


def test_a_tpch_view_that_never_changes_proves_nothing():
    assert tpch.Outcome(results=[[{"x": 1}], [{"x": 1}]]).verdict == "unproved"
    assert tpch.Outcome(results=[[{"x": 1}], []]).verdict == "right"
    assert tpch.Outcome(results=[[{"x": 1}], []], faults=["extra"]).verdict == "wrong"


def test_the_cost_of_a_change_leaves_no_table_out():
    read = {"children": 1, "mv/helpers/v_members1": 2, "v": 4, "mv/jobs": 8}
    query = SimpleNamespace(rows_read=read, rows_written={"v": 1, "mv/helpers/v_members1": 1})
    assert nested.Cost.of([query, query]) == nested.Cost(data=14, control=16, written=2)
