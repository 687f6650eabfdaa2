"""The problems of bad definitions."""

import pytest

from materializer.language import parse
from materializer.planning.catalog import NotChecked
from materializer.planning.handler_checks import check_coverage, check_script
from materializer.planning.query_plans import reads_have_limits, scanned_tables
from tests.planning.support import JOINED, PLAIN, Answer, MemoryCatalog, planned, table


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        ("SELECT o.id AS id FROM ordres AS o", "unknown-table", "Did you mean orders?"),
        ("SELECT o.id AS id, o.staus AS s FROM orders AS o", "unknown-column", "Did you mean status?"),
        (JOINED.replace("o.customer_id", "o.customer"), "unknown-column", "Did you mean customer_id?"),
        (JOINED.replace("o.customer_id", "o.code"), "join-type-mismatch", "Int64 cannot be compared with Utf8"),
        (f"{JOINED} AND o.id = 1", "illegal-join", "must be a column of c"),
        (f"{JOINED} AND c.id = c.region_id", "illegal-join", "must be a column of c"),
        ("SELECT sys_keys.id AS id FROM orders AS sys_keys", "reserved-alias", "sys_keys"),
        (f"{PLAIN} WHERE #[ true) OR (true ]#", "bad-expression", "unmatched bracket"),
        ("SELECT d.doc AS doc FROM docs AS d", "no-view-key", "do not hold the main table's key"),
    ],
)
def test_an_error_in_the_query_leaves_no_plan(query, code, words):
    result = planned(query)
    assert (result.plan, result.codes) == (None, [code])
    assert result.finding(code).is_error
    assert words in result.finding(code).problem.message


@pytest.mark.parametrize(
    ("target", "code", "has_plan"),
    [
        (table("v", "other Int64, id Int64, code Utf8?", "other"), "key-not-output", False),
        (table("v", "id Uuid, code Utf8?", "id"), "type-mismatch", False),
        (table("v", "id Int32, code Utf8?", "id"), "loose-conversion", True),
        (table("v", "id Int64, code Utf8", "id"), "null-into-not-null", True),
        (table("v", "id Int64, code Utf8?", "id", has_ttl=True), "view-ttl", True),
        (table("v", "id Int64, code Utf8?", "id", column_store=True), "column-table", True),
    ],
)
def test_a_table_that_does_not_suit_the_query(target, code, has_plan):
    result = planned(PLAIN, target)
    assert (result.codes, result.plan is not None) == ([code], has_plan)


def test_a_filter_can_prove_that_a_column_is_not_null():
    assert planned(f"{PLAIN} WHERE #[ o.code IS NOT NULL ]#", table("v", "id Int64, code Utf8", "id")).codes == []


def test_settings_that_do_not_suit_the_view():
    assert "Did you mean code?" in planned(PLAIN, key="cod").finding("bad-view-setting").problem.message
    assert planned(PLAIN, table("v", "id Int64, code Utf8?", "id"), key="code").codes == ["unused-view-setting"]


@pytest.mark.parametrize(
    ("text", "code"),
    [("o.id IN (SELECT id FROM items)", "unwatched-subquery"), ("ROW_NUMBER() OVER () > 1", "window-function")],
)
def test_an_expression_that_reads_other_rows_is_a_warning(text, code):
    result = planned(f"SELECT o.id AS id, #[ {text} ]# AS x FROM orders AS o", expressions={text: Answer("Bool")})
    assert result.codes == [code]
    assert result.plan


def test_a_refusal_points_at_the_expression_at_fault():
    query = "SELECT o.id AS id,\n#[ o.code ]# AS good,\n#[ o.staus ]# AS bad FROM orders AS o"
    catalog = MemoryCatalog(expressions={"o.code": Answer("Utf8?")}, refusals={"o.staus": "Member not found"})
    problem = planned(query, catalog=catalog).finding("bad-expression").problem
    assert problem.position.line == 3
    assert problem.message.endswith("Member not found. Table /db/orders has no column staus. Did you mean status?")


def test_a_refused_write_is_an_error():
    catalog = MemoryCatalog(table("v", "id Int64, code Utf8?, mine Utf8", "id"), refusals={"UPSERT": "no value"})
    result = planned(PLAIN, catalog=catalog)
    assert result.plan is None
    assert result.finding("query-refused").problem.message == "mine of /db/v is NOT NULL, and has no output: no value"


def test_a_scan_in_the_servers_plan_is_reported_once_unless_an_index_is_missing():
    server_plan = '{"tables": [{"name": "/db/customers", "reads": [{"type": "FullScan"}]}]}'
    catalog = MemoryCatalog(table("v", "id Int64, name Utf8?", "id"), server_plan=server_plan)
    assert planned(JOINED, catalog=catalog).codes == ["table-scan"]
    by_name = planned(JOINED.replace("c.id = o.customer_id", "c.name = o.code"), catalog=catalog)
    assert by_name.codes == ["missing-index", "duplicate-key"]


def test_what_a_catalog_cannot_answer_is_not_checked():
    class Offline(MemoryCatalog):
        async def evaluate(self, query):
            raise NotChecked("there is no server")

    result = planned(f"{PLAIN} WHERE #[ Udf::Is(o.code) ]#", catalog=Offline())
    assert (result.plan, result.codes) == (None, ["not-checked"])


def script_problems(handlers):
    text = "".join(f"CREATE ASYNC MATERIALIZED VIEW {name} AS {PLAIN};" for name in "vw")
    for name, consumer, view in handlers:
        text += f"CREATE ASYNC HANDLER {name} CONSUMER {consumer} PROCESS {view}, INPUT orders CHANGEFEED f AS STREAM;"
    return [(names, found.problem.code) for names, found in check_script(parse(text), MemoryCatalog().path, "dict")]


def test_handlers_share_no_view_and_no_consumer():
    assert script_problems([("g", "one", "v"), ("h", "two", "w")]) == []
    assert script_problems([("g", "one", "v"), ("h", "one", "w")]) == [({"g", "h"}, "shared-consumer")]
    assert script_problems([("g", "one", "v"), ("h", "two", "v")]) == [
        ({"g", "h"}, "shared-view"),
        (set(), "unused-view"),
    ]


def test_the_inputs_of_a_handler_are_the_sources_of_its_views():
    inputs = "INPUT orders CHANGEFEED f AS STREAM, INPUT items CHANGEFEED f AS STREAM"
    parsed = parse(f"CREATE ASYNC MATERIALIZED VIEW v AS {JOINED}; CREATE ASYNC HANDLER h PROCESS v, {inputs};")
    missing, unused = check_coverage(parsed.handlers["h"], [parsed.views["v"]], MemoryCatalog().path)
    assert (missing.problem.code, missing.view, unused.problem.code) == ("missing-input", "v", "unused-input")
    assert "customers" in missing.problem.message
    assert "items" in unused.problem.message


def test_a_plan_tells_scans_from_look_ups_by_a_prefix():
    plan = """{"tables": [
        {"name": "/db/whole/ix/indexImplTable", "reads": [{"type": "FullScan", "scan_by": ["a (-∞, +∞)"]}]},
        {"name": "/db/ranges", "reads": [{"type": "Lookup"}, {"type": "Scan", "scan_by": ["a (0, +∞)"]}]},
        {"name": "/db/prefix", "reads": [{"type": "Scan"}]},
        {"name": "/db/written", "writes": [{"type": "MultiUpsert"}]}]}"""
    assert scanned_tables(plan) == ["/db/whole", "/db/ranges"]
    assert scanned_tables("") == []


def test_a_limit_on_an_index_bounds_the_look_ups_that_follow_it():
    plan = """{"tables": [
        {"name": "/db/t", "reads": [{"type": "Lookup"}]},
        {"name": "/db/t/ix/indexImplTable", "reads": [{"type": "Scan", "limit": "3"}]}]}"""
    assert reads_have_limits(plan)
    assert not reads_have_limits(plan.replace(', "limit": "3"', ""))
