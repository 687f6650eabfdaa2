import re

import pytest

from materializer.errors import DefinitionError
from materializer.language import fingerprint, limits, parse, render_view
from materializer.language.sql import keywords
from materializer.language.sql.folding import fold
from materializer.language.sql.grammar import SqlParser
from materializer.language.words import KEYWORDS
from materializer.planning.lowering.expressions import computed

VIEW = "CREATE MATERIALIZED VIEW v AS "
PINNED = "ac65e028162534305f18c77f57ce3b205cfa87e1f0c87598b53866c682a637cc"
COLUMNS = {"orders": ["id", "customer_id", "status"], "customers": ["id", "name"], "lines": ["id", "n"]}


def view_of(query):
    return parse(VIEW + query).views["v"]


def yql_of(expression):
    [branch] = fold(view_of(f"SELECT {expression} AS x FROM t").sql).branches
    return computed(branch.outputs[0].expression).text.replace("`t`.", "").replace("`", "")


def problem_of(text):
    with pytest.raises(DefinitionError) as caught:
        parse(text)
    [problem] = caught.value.problems
    return problem


def pointed_at(problem):
    return problem.position.source_line[problem.position.column - 1 :]


def test_the_grammar_has_no_conflict():
    assert (SqlParser._lrtable.sr_conflicts, SqlParser._lrtable.rr_conflicts) == ([], [])


@pytest.mark.parametrize(
    ("written", "yql"),
    [
        ("NOT a = 1 AND b OR c", "((NOT (a = 1)) AND b) OR c"),
        ("a OR b AND c OR d", "a OR (b AND c) OR d"),
        ("(a OR b) AND c", "(a OR b) AND c"),
        ("a + b * -c - 1", "(a + (b * (- c))) - 1"),
        ("a - -1", "a - (-1)"),
        ("a || b + 1 || c", "a || (b + 1) || c"),
        ("a || b ?? c || d", "((a || b) ?? c) || d"),
        ("a = b IS NOT NULL", "(a = b) IS NOT NULL"),
        ("NOT a IS TRUE", "NOT (COALESCE(a, false))"),
        ("a IS NOT DISTINCT FROM b", "NOT (a IS DISTINCT FROM b)"),
        ("a NOT BETWEEN 1 AND 2 AND b", "(NOT (a BETWEEN 1 AND 2)) AND b"),
        ("a IN (1, 2)", "a IN (1, 2)"),
        ("a NOT IN (1, NULL)", "NOT ((a = 1) OR (a = NULL))"),
        ("a NOT LIKE 'x_'", "NOT (IF((a IS NOT NULL), a LIKE 'x_', NULL))"),
        ("a <> b", "a != b"),
        ("a ISNULL", "a IS NULL"),
        ("CASE a WHEN 1 THEN 'x' END", "CASE a WHEN 1 THEN 'x'u ELSE NULL END"),
        ("NULLIF(a, 0)", "IF(a = 0, NULL, a)"),
        ("CAST(a AS bigint)", "CAST(a AS Int64)"),
        ("CAST(a AS NUMERIC(10, 2))", "CAST(a AS Decimal(10,2))"),
        ("'it''s' || '\\'' || 'x's || '\\xff'", r"'it\'s'u || '\''u || 'x' || '\xff'"),
        ("1. + .5e1 + 7UL + 0xFF + 007", "(((1.0 + 0.5e1) + 7ul) + 0xff) + 7"),
        ("DATE '2024-02-29'", "Date('2024-02-29')"),
        ("TIMESTAMP '2024-01-01 03:00+03:00'", "Timestamp('2024-01-01T00:00:00Z')"),
        ("INTERVAL '1 day 30 minutes'", "Interval('PT88200S')"),
        ("INTERVAL -2 HOURS", "Interval('-PT7200S')"),
        ("DateTime::Format('%Y')(a)", "DateTime::Format('%Y')(a)"),
        ("String::SplitToList(a, ',', true AS SkipEmpty)[0]", "String::SplitToList(a, ',', TRUE AS SkipEmpty)[0]"),
        ("JSON_VALUE(a, '$.b' RETURNING Int64)", "JSON_VALUE(a, '$.b' RETURNING Int64)"),
        ("EXTRACT(year FROM a)", "CAST(DateTime::GetYear(a) AS Int32)"),
        ("2 * #[ t.a + 1 ]#", "2 * (a + 1)"),
    ],
)
def test_expressions_mean_what_standard_sql_says(written, yql):
    assert yql_of(written) == yql


@pytest.mark.parametrize("word", sorted({word for kind in keywords.TOKEN_TYPES for word in keywords.spellings(kind)}))
def test_a_keyword_stays_a_name_wherever_the_java_form_has_it_as_one(word):
    name = word.lower()
    place = "t" if word in keywords.RESERVED else name
    text = f"CREATE MATERIALIZED VIEW {place} AS SELECT {place}.{name} AS {name} FROM {place} AS {place} WHERE 1 = 1"
    [branch] = fold(parse(text).views[place].sql).branches
    [output] = branch.outputs
    assert (output.name, output.expression.alias, output.expression.name) == (name, place, name)
    assert keywords.RESERVED <= KEYWORDS


def test_common_words_are_bare_columns():
    names = ["date", "timestamp", "end", "order", "key", "index", "filter", "interval", "desc", "day", "input", "range"]
    query = f"SELECT {', '.join(names)} FROM t WHERE CASE WHEN end > date THEN order END = 1"
    assert fold(view_of(query).sql).output_names == names


@pytest.mark.parametrize(
    ("query", "code", "place", "words"),
    [
        ('SELECT "id" FROM t', "double-quotes", '"id"', "`id` for a name, or 'id'"),
        ("SELECT a FROM t RIGHT OUTER JOIN u ON u.a = t.a", "unsupported-sql", "RIGHT", "RIGHT JOIN is not"),
        ("SELECT a FROM t FULL JOIN u USING (a)", "unsupported-sql", "FULL", "FULL JOIN is not"),
        ("SELECT a FROM t NATURAL LEFT JOIN u", "unsupported-sql", "NATURAL", "USING"),
        ("SELECT a FROM t LEFT SEMI JOIN u ON u.a = t.a", "unsupported-sql", "LEFT", "LEFT SEMI JOIN is not"),
        ("SELECT t.a FROM t JOIN u ON u.a < t.a", "join-without-equality", "< t.a", "needs an equality"),
        ("WITH RECURSIVE r AS (SELECT a FROM t) SELECT a FROM r", "unsupported-sql", "RECURSIVE", "RECURSIVE is not"),
        ("SELECT a FROM t INTERSECT SELECT a FROM u", "unsupported-sql", "INTERSECT", "INTERSECT is not"),
        ("SELECT a FROM t UNION ALL SELECT b FROM u", "union-mismatch", "b FROM", "`b AS a`"),
        ("SELECT a FROM t UNION ALL SELECT a, b FROM u", "union-mismatch", "SELECT a, b", "2 outputs"),
        ("SELECT a, a FROM t", "duplicate-output", "a FROM", "two outputs `a`"),
        ("SELECT t.a FROM t JOIN t ON t.a = t.b", "duplicate-alias", "JOIN", "two tables"),
        ("SELECT ordr.id FROM orders ord", "unknown-alias", "ordr", "did you mean `ord`?"),
        ("SELECT orders.id FROM orders o", "unknown-alias", "orders.id", "goes by its alias o"),
        ("SELECT d.nme FROM (SELECT name FROM t) d", "unknown-column", "d.nme", "did you mean `name`?"),
        ("SELECT a FORM t", "syntax-error", "t", "did you mean `FROM`?"),
        ("SELECT a FROM t WHERE", "syntax-error", "", "expected an expression, but found the end of the text"),
        ("SELECT a::text FROM t", "syntax-error", "::", "CAST(value AS type)"),
        ("SELECT a FROM t WHERE (a, b) = (1, 2)", "syntax-error", ", b", "a row of values"),
        ("SELECT CAST(a AS Utf9) FROM t", "unknown-type", "Utf9", "did you mean `Utf8`?"),
        ("SELECT DATE '2023-02-29' FROM t", "bad-literal", "'2023", "no date"),
        ("SELECT INTERVAL '1' MONTH FROM t", "bad-literal", "INTERVAL", "ShiftMonths"),
        ("SELECT 1st FROM t", "bad-literal", "1st", "no number"),
        ("SELECT a REGEXP '\\d+' FROM t", "bad-string", "\\d", "`\\\\d` to keep"),
        ("SELECT DATE_TRUNC('fortnight', a) FROM t", "bad-call", "DATE_TRUNC", "second, minute"),
        ("SELECT DATE_TRUNC('day', a, 'europe/berlin') FROM t", "bad-call", "DATE_TRUNC", "`Europe/Berlin`?"),
        ("SELECT a LIKE '%\\_%' FROM t", "bad-string", "\\_", "ESCAPE '!'"),
        ("SELECT a FROM t WITH NO DATA", "syntax-error", "NO", "always filled"),
        ("SELECT a AT TIME ZONE 'UTC' FROM t", "syntax-error", "TIME", "DATE_TRUNC"),
        ("SELECT a FROM t WHERE a = ANY(ARRAY[1])", "unsupported-sql", "ANY", "IN (...)"),
        ("SELECT (SELECT u.a, u.b FROM u) FROM t", "bad-subquery", "SELECT u.a", "it gives 2"),
        (
            "SELECT (SELECT SUM(u.a * s.b) FROM u) FROM t LEFT JOIN s ON s.a = t.a",
            "unsupported-sql",
            "s.b",
            "LEFT JOIN",
        ),
        ("SELECT RANK() OVER w FROM t", "unknown-alias", "RANK", "no window of this name"),
        ("SELECT RANK() OVER (w ORDER BY b) FROM t WINDOW w AS (ORDER BY a)", "syntax-error", "w ORDER", "only add"),
        (
            "SELECT (SELECT COUNT(*) FROM u WHERE u.a = t.a LIMIT 0) FROM t",
            "unsupported-sql",
            "SELECT C",
            "total under",
        ),
        ("SELECT DISTINCT a FROM t ORDER BY b LIMIT 1", "bad-subquery", "b LIMIT", "sorted by their outputs"),
        ("SELECT a FROM t ORDER BY 2 LIMIT 1", "unknown-column", "2 LIMIT", "no such output"),
        ("SELECT a FROM t LIMIT b", "unsupported-sql", "b", "no plain number"),
        ("SELECT a FROM t WHERE RANK() OVER (ORDER BY a) = 1", "bad-grouping", "RANK", "cannot stand in WHERE"),
        ("SELECT SUM(RANK() OVER (ORDER BY a)) FROM t", "bad-grouping", "SUM", "in an aggregate"),
        ("SELECT MEDIAN(a) OVER () FROM t", "unsupported-sql", "MEDIAN", "the window function MEDIAN"),
        ("SELECT COUNT(DISTINCT a) OVER () FROM t", "unsupported-sql", "COUNT", "DISTINCT"),
        ("SELECT LAG(a, b) OVER () FROM t", "bad-call", "LAG", "a literal number"),
        ("SELECT SUM(a) OVER (ORDER BY a, b RANGE 2 PRECEDING) FROM t", "bad-call", "SUM", "one value after"),
        ("SELECT SUM(a) OVER (ORDER BY b ROWS INTERVAL '1' DAY PRECEDING) FROM t", "bad-call", "SUM", "is a RANGE"),
        ("SELECT SUM(a) OVER (ROWS 1 PRECEDING EXCLUDE TIES) FROM t", "unsupported-sql", "SUM", "the frame"),
        ("SELECT JSON_OBJECT(a, b) FROM t", "bad-call", "JSON_OBJECT", "literal names"),
        ("SELECT JSON_OBJECT('x': a, 'x' : b) FROM t", "bad-call", "'x' :", "twice"),
        ("SELECT COALESCE('x': a) FROM t", "syntax-error", ": a", "only JSON_OBJECT"),
        ("SELECT STRING_AGG(a, b) FROM t", "bad-call", "STRING_AGG", "a literal separator"),
        ("SELECT SUM(a ORDER BY b) FROM t", "unsupported-sql", "SUM", "ORDER BY in SUM"),
        ("SELECT a FROM (SELECT a FROM t ORDER BY b) d LIMIT 2", "bad-subquery", "SELECT a FROM (", "does not reach"),
        ("SELECT JSON_AGG(a) FROM (SELECT a FROM t ORDER BY b) d", "bad-subquery", "JSON_AGG", "does not reach"),
        ("SELECT a FROM t WHERE a = ANY (SELECT a FROM u)", "syntax-error", "SELECT a FROM u", "write IN"),
        ("SELECT NULLIF(a) FROM t", "bad-call", "NULLIF", "two values"),
    ],
)
def test_an_error_points_at_its_cause(query, code, place, words):
    problem = problem_of(VIEW + query)
    assert problem.code == code
    assert pointed_at(problem).startswith(place)
    assert words in str(problem)


def test_an_ambiguous_column_lists_its_tables():
    folded = fold(view_of("SELECT id FROM orders o JOIN customers ON customers.id = o.customer_id").sql, COLUMNS)
    [problem] = folded.problems
    assert (problem.code, problem.fix) == ("ambiguous-column", "write o.id or customers.id")
    assert "orders (o) and customers" in problem.message


@pytest.mark.parametrize(
    ("query", "names", "used"),
    [
        ("SELECT status, 1 + 1 FROM orders", ["status", "column1"], {}),
        ("SELECT * FROM lines JOIN customers USING (id)", ["id", "n", "name"], None),
        ("SELECT c.*, n FROM lines JOIN customers c USING (id)", ["id", "name", "n"], None),
        ("SELECT name FROM orders o, customers c", ["name"], {"orders": (), "customers": ("name",)}),
        ("WITH orders (a) AS (SELECT id, status FROM orders) SELECT * FROM orders", ["a", "status"], {}),
        ("SELECT id, n FROM lines UNION ALL SELECT id, 0 FROM orders", ["id", "n"], {}),
    ],
)
def test_names(query, names, used):
    sql = view_of(query).sql
    folded = fold(sql, COLUMNS)
    assert folded.output_names == names
    assert used in (None, folded.used_columns)
    assert sql.has_open_names == bool(folded.used_columns)
    assert fold(sql, folded.used_columns).branches == folded.branches


def test_a_view_reads_the_tables_of_the_queries_that_it_reads():
    query = "WITH a AS (SELECT x FROM t), unread AS (SELECT x FROM u), t AS (SELECT x FROM w) SELECT a.x FROM a, t"
    assert [table.name for table in view_of(query).tables] == ["t", "w"]


def test_the_head_of_a_statement_is_rendered_back():
    head = "CREATE MATERIALIZED VIEW `a/b` (k) PRIMARY KEY (k), INDEX ix ON (n, k) INDEX key ON (n) DESTINATION far"
    view = parse(f"{head} OPTIONS SKIP_DELETES 'true' AS SELECT id, n FROM lines -- the end").views["a/b"]
    assert (view.sql.key, view.sql.indexes) == (("k",), (("ix", ("n", "k")), ("key", ("n",))))
    assert (view.destination, view.skip_deletes) == ("far", True)
    assert parse(render_view(view)).views["a/b"] == view


def test_the_fingerprint_goes_by_words_and_never_changes():
    view = view_of("SELECT o.id AS n, COALESCE(x, 'a') y FROM orders AS o LEFT OUTER JOIN t ON t.id = o.id")
    same = "select o.`id` n,\ncoalesce(x,'a') as y /* ! */ from `orders` o left join t on t.id=o.id"
    assert fingerprint(view) == fingerprint(view_of(same)) == PINNED
    others = [same.replace(*edit) for edit in (("'a'", "'A'"), (" n,", " N,"), ("left ", ""))]
    others = {fingerprint(view_of(each)) for each in others}
    keyed = parse(f"CREATE MATERIALIZED VIEW v PRIMARY KEY (n) AS {same}").views["v"]
    indexed = parse(f"CREATE MATERIALIZED VIEW v INDEX ix ON (n) AS {same}").views["v"]
    assert len({*others, fingerprint(keyed), fingerprint(view)}) == 5
    assert fingerprint(indexed) == fingerprint(view)


def chained(link, count):
    links = [link.format(n=n, m=n - 1) for n in range(1, count)]
    return f"WITH q0 AS (SELECT x FROM t), {', '.join(links)} SELECT x FROM q{count - 1}"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT {'(' * 5000}a{')' * 5000} FROM t",
        f"SELECT {'NOT ' * 5000}a FROM t",
        f"SELECT {'- ' * 5000}a FROM t",
        f"SELECT {'CASE WHEN a THEN ' * 5000}1{' END' * 5000} FROM t",
        f"SELECT {'a + ' * 5000}a FROM t",
        f"SELECT {'f(a)' + '(a)' * 5000} FROM t",
        f"{'SELECT a FROM (' * 500}SELECT a FROM t{')' * 500}",
        chained("q{n} AS (SELECT x + x AS x FROM q{m})", 40),
        chained("q{n} AS (SELECT x FROM q{m})", 90),
        chained("q{n} AS (SELECT x FROM q{m} UNION ALL SELECT x FROM q{m})", 40),
        chained("q{n} AS (SELECT x FROM t)", 200),
    ],
    ids=lambda query: re.sub(r"\W+", "_", query[:50]),
)
def test_what_is_too_deep_or_would_explode_is_refused(query):
    assert problem_of(VIEW + query).code == "too-complex"


def test_what_is_long_or_just_within_the_limits_is_accepted():
    depth = limits.MAX_NESTING - 1
    assert yql_of(f"{'f(' * depth}a{')' * depth}").count("f(") == depth
    assert yql_of(" OR ".join(["a = 1"] * 3000)).count("OR") == 2999
    assert view_of(f"{'SELECT a FROM (' * depth}SELECT a FROM t{')' * depth}").tables
    assert problem_of(VIEW + chained("q{n} AS (SELECT a.x FROM q{m} a, q{m} b)", 40)).code == "too-many-joins"
