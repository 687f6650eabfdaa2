import pytest

from materializer.errors import Position
from materializer.language import parse
from materializer.language.terms import term_at, terms_of_yql


@pytest.mark.parametrize(
    ("condition", "terms"),
    [
        ("a = 1 and b BETWEEN 1 AND 2 AND c", ["a = 1", "b BETWEEN 1 AND 2", "c"]),
        ("a AND b OR c", ["a AND b OR c"]),
        ("((a AND (b OR c))) AND NOT (d AND e)", ["a", "(b OR c)", "NOT (d AND e)"]),
        ("(a) = (b AND c)", ["(a) = (b AND c)"]),
        ("CASE WHEN a AND b THEN t.end ELSE c END AND d", ["CASE WHEN a AND b THEN t.end ELSE c END", "d"]),
        ("a = 'x  AND y' -- AND b\n AND /* OR */ f(c,\n  d)", ["a = 'x  AND y'", "f(c, d)"]),
    ],
)
def test_a_condition_is_cut_only_where_and_joins_it_at_the_top(condition, terms):
    assert terms_of_yql(condition) == terms


def test_a_place_leads_to_the_innermost_term():
    lines = [
        "CREATE MATERIALIZED VIEW v AS SELECT t.a FROM t JOIN u ON u.a = t.a LEFT JOIN w ON w.a = t.a",
        "WHERE t.b > 1 AND t.c IN (SELECT x.c FROM x WHERE x.d = 2) = true;",
    ]
    statement = parse("\n".join(lines), "views.sql").views["v"].sql

    def at(line, text):
        return term_at(statement, Position("views.sql", line, lines[line - 1].index(text) + 1))

    assert [at(1, "t.a"), at(1, "u.a"), at(1, "w.a")] == [None, "u.a = t.a", "w.a = t.a"]
    assert [at(2, ">"), at(2, "x.c"), at(2, "x.d")] == ["t.b > 1", None, "x.d = 2"]
    assert at(2, "SELECT") == at(2, "= true") == "t.c IN (SELECT x.c FROM x WHERE x.d = 2) = true"
