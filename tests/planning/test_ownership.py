"""Each case of ownership, with its unit, its lanes and the traits that follow from it."""

import attrs
import pytest

from materializer.planning.joins.ownership import Ownership
from materializer.planning.plan import Traits, check_shared
from tests.planning.support import (
    JOINED,
    PLAIN,
    WITH_LINES,
    Answer,
    index,
    planned,
    table,
)

BUCKET = {"o.id / 10": Answer("Int64", of_key=True)}


def unusual_traits(result):
    """The traits that are not those of the easiest view."""
    easiest = attrs.asdict(Traits(), recurse=False)
    traits = attrs.asdict(result.plan.traits, recurse=False)
    return {name for name in traits if traits[name] != easiest[name]} - {"range_columns", "has_unique_keys"}


def test_a_key_that_copies_the_main_key_is_computed_with_no_read():
    result = planned(JOINED)
    route = result.route
    assert (route.ownership, result.unit, route.one_lane) == (Ownership.COMPUTED, ["id"], False)
    assert (route.owned, route.locate) == (None, None)
    assert route.at_most_one_row
    assert route.invert((7,)) == (7,)
    assert result.plan.traits.has_unique_keys
    assert (unusual_traits(result), result.codes) == (set(), [])


def test_a_computed_key_may_hold_constants_and_reorder_the_main_key():
    route = planned("SELECT 5 AS kind, d.rev AS r, d.doc AS d FROM docs AS d", key="kind r d").route
    unit = tuple({"doc": 1, "rev": 2}[column.name] for column in route.unit)
    assert route.ownership is Ownership.COMPUTED
    assert route.locator_values([unit]) == [(5, 2, 1)]
    assert route.invert((5, 2, 1)) == unit
    assert route.may_give((5, 2, 1))
    assert not route.may_give((6, 2, 1))


def test_a_key_that_starts_with_the_main_key_is_read_by_prefix():
    result = planned(WITH_LINES, key="id n")
    route = result.route
    assert (route.ownership, result.unit, route.one_lane) == (Ownership.PREFIX, ["id"], False)
    assert "`/db/v` VIEW PRIMARY KEY" in route.owned.plain.text
    assert not route.at_most_one_row
    assert route.rows.plain.text.endswith("LIMIT 101;")
    assert route.owned.plain.text.endswith("LIMIT 101;")
    assert (unusual_traits(result), result.codes) == (set(), [])


def test_a_key_that_holds_the_main_key_further_back_is_read_through_an_index():
    result = planned(WITH_LINES, key="n id")
    route = result.route
    assert (route.ownership, result.unit, route.one_lane) == (Ownership.INDEX, ["id"], False)
    assert "`/db/v` VIEW `ydbmv_id`" in route.owned.plain.text
    assert route.invert((3, 7)) == (7,)
    assert result.plan.traits.needed_indexes == {"ydbmv_id"}
    assert (unusual_traits(result), result.codes) == ({"needed_indexes"}, [])


def test_a_main_key_outside_the_view_key_is_read_through_an_index_on_one_lane():
    result = planned(PLAIN, key="code")
    route = result.route
    assert (route.ownership, result.unit, route.one_lane) == (Ownership.HELD, ["id"], True)
    assert "`/db/v` VIEW `ydbmv_id`" in route.owned.plain.text
    assert route.invert(("x",)) is None
    assert route.unit_positions == route.stored_unit_positions == (1,)
    assert unusual_traits(result) == {"keys_give_units", "keys_can_be_taken", "needed_indexes", "obstacles_to_sharing"}
    assert result.plan.rows_can_block_each_other
    assert [each.problem.code for each in check_shared(result.plan)] == ["shared-mode-impossible"]


def test_with_no_column_for_the_main_key_only_a_scan_removes_extra_rows():
    result = planned("SELECT o.code AS code FROM orders AS o", key="code")
    assert (result.route.ownership, result.route.one_lane, result.route.owned) == (Ownership.UNKNOWN, True, None)
    assert unusual_traits(result) == {"keys_give_units", "needs_search", "leaves_extra_rows"}
    problem = result.finding("unknown-ownership").problem
    assert (problem.severity, problem.fix) == ("warning", "add the outputs o.id AS id, and an index on them")
    assert problem.message.endswith("only a scan removes an extra row")


def test_ownership_is_no_problem_for_a_view_that_deletes_nothing():
    result = planned("SELECT o.code AS code FROM orders AS o", key="code", skip_deletes=True)
    assert "unknown-ownership" not in result.codes


def test_columns_are_matched_by_where_they_come_from_and_not_by_name():
    assert planned("SELECT o.id AS other FROM orders AS o").route.ownership is Ownership.COMPUTED
    namesake = planned("SELECT o.customer_id AS id FROM orders AS o", key="id")
    assert namesake.route.ownership is Ownership.UNKNOWN
    assert "o.id AS o_id" in namesake.finding("unknown-ownership").problem.fix


@pytest.mark.parametrize(("join", "ownership"), [("INNER", Ownership.PREFIX), ("LEFT", Ownership.UNKNOWN)])
def test_only_an_inner_join_makes_a_partners_column_the_main_key(join, ownership):
    query = f"SELECT l.order_id AS id, l.n AS n FROM orders AS o {join} JOIN lines AS l ON l.order_id = o.id"
    assert planned(query, key="id n").route.ownership is ownership


def test_a_part_of_the_main_key_is_the_unit_if_the_view_key_is_only_that():
    result = planned("SELECT d.doc AS doc, d.body AS body FROM docs AS d WHERE #[ d.live ]#", key="doc")
    assert (result.route.ownership, result.unit, result.route.one_lane) == (Ownership.COMPUTED, ["doc"], False)
    assert not result.route.at_most_one_row
    assert result.walk("d").columns == ("doc",)
    assert "with the same (doc)" in result.finding("partial-key").problem.message


def test_a_constant_key_makes_the_whole_table_one_unit():
    result = planned("SELECT 1 AS one, o.code AS code FROM orders AS o", key="one")
    assert (result.route.ownership, result.unit, result.route.present) == (Ownership.COMPUTED, [], [])
    assert result.route.locator_values([()]) == [(1,)]


def test_the_main_key_plus_a_number_is_proved_one_to_one():
    expressions = {"o.id + 100": Answer("Int64", of_key=True)}
    result = planned("SELECT #[ o.id + 100 ]# AS k FROM orders AS o", expressions=expressions)
    assert (result.route.ownership, result.codes) == (Ownership.COMPUTED, [])
    assert "(o.id + 100)" in result.route.locate.text
    assert result.route.invert((107,)) == (7,)
    assert result.route.invert((-(2**63),)) == (2**63 - 100,)  # The sum has wrapped.


def test_the_main_key_as_text_is_one_to_one_but_takes_a_search_to_invert():
    text = "'o' || CAST(o.id AS String)"
    result = planned(f"SELECT #[ {text} ]# AS k FROM orders AS o", expressions={text: Answer("String", of_key=True)})
    assert (result.route.ownership, result.codes) == (Ownership.COMPUTED, [])
    assert unusual_traits(result) == {"keys_give_units", "needs_search"}


def test_any_other_computed_key_is_assumed_one_to_one_with_a_warning():
    result = planned("SELECT #[ o.id / 10 ]# AS k FROM orders AS o", expressions=BUCKET)
    assert (result.route.ownership, result.route.one_lane) == (Ownership.COMPUTED, False)
    assert result.plan.traits.assumes_one_to_one
    assert not result.plan.traits.has_unique_keys
    assert "o.id AS id" in result.finding("assumed-one-to-one").problem.fix


def test_nothing_is_assumed_of_a_computed_key_if_the_view_holds_the_main_key():
    query = "SELECT #[ o.id / 10 ]# AS k, o.id AS id FROM orders AS o"
    result = planned(query, expressions=BUCKET, key="k")
    assert (result.route.ownership, result.route.one_lane) == (Ownership.HELD, True)
    assert not result.plan.traits.assumes_one_to_one
    assert not result.plan.traits.may_lose_rows_until_indexed
    unindexed = planned(query, table("v", "k Int64, id Int64", "k"), expressions=BUCKET)
    assert unindexed.plan.traits.may_lose_rows_until_indexed


def test_a_rounded_copy_does_not_hold_the_main_key():
    events = table("events", "moment Timestamp", "moment")
    result = planned("SELECT e.moment AS day FROM events AS e", events, table("v", "day Date", "day"))
    assert result.route.ownership is Ownership.UNKNOWN


def test_a_unit_that_does_not_fit_the_view_key_owns_nothing():
    route = planned(PLAIN, table("v", "id Int8, code Utf8?", "id")).route
    assert route.locator_values([(127,), (128,)]) == [(127,)]


def test_a_missing_index_comes_with_its_ddl_and_its_cost():
    found = planned(WITH_LINES, table("v", "id Int64, n Int32, title Utf8?", "n id")).finding("missing-view-index")
    assert found.ddl == ("ALTER TABLE `/db/v` ADD INDEX `ydbmv_id` GLOBAL SYNC ON (`id`);",)
    assert "reads the whole view" in found.problem.message


@pytest.mark.parametrize(
    ("fields", "codes"),
    [({}, []), ({"synchronous": False}, ["async-index"]), ({"ready": False}, ["missing-view-index"])],
)
def test_only_a_finished_synchronous_index_is_read(fields, codes):
    result = planned(WITH_LINES, table("v", "id Int64, n Int32, title Utf8?", "n id", index("mine", "id", **fields)))
    assert result.codes == codes
    assert ("VIEW `mine`" in result.route.owned.plain.text) == (not codes)


def test_a_volatile_column_is_not_compared():
    query = "SELECT o.id AS id, #[ CurrentUtcDate() ]# AS today FROM orders AS o"
    result = planned(query, expressions={"CurrentUtcDate()": Answer("Date")})
    assert (result.plan.traits.volatile_columns, result.plan.traits.is_steady) == ({"today"}, False)
    assert result.codes == ["volatile-expression"]
