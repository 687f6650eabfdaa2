import pytest

from materializer.errors import DefinitionError
from materializer.language import limits, parse

VIEW = "CREATE ASYNC MATERIALIZED VIEW v AS "
SELECT = "SELECT o.id AS id FROM orders AS o"
JOIN = f"{SELECT} JOIN clients AS c ON c.id = o.client"


def problems_of(text):
    with pytest.raises(DefinitionError) as caught:
        parse(text, "mv.sql")
    return caught.value.problems


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_error_shows_its_place(newline):
    (problem,) = problems_of(f"\ufeff-- заказы{newline}{VIEW}{newline}  SELECT o.id AS id FORM orders AS o;")
    assert str(problem) == (
        "mv.sql:3:21: error: expected FROM or `,`, but found `FORM` [syntax-error]\n"
        "      SELECT o.id AS id FORM orders AS o;\n"
        "                        ^\n"
        "  fix: did you mean `FROM`?"
    )


@pytest.mark.parametrize(
    ("body", "code", "hint"),
    [
        (f"{SELECT} GROUP BY ROLLUP(o.id)", "unsupported-sql", "ROLLUP is not supported"),
        ("SELECT id AS id FROM orders GROUP BY 2", "bad-grouping", "there is no output number 2"),
        ("SELECT c.id AS id FROM orders RIGHT JOIN clients c ON c.id = 1", "unsupported-sql", "swap the tables"),
        (f"{SELECT} FULL JOIN c AS c ON c.id = 1", "unsupported-sql", "FULL JOIN is not supported"),
        (f"{JOIN} OR c.id = 1", "join-without-equality", "OR is not supported"),
        (f'{JOIN} AND c.a = "x"', "double-quotes", "`x` for a name, or 'x'"),
        (f"{SELECT} {VIEW}", "syntax-error", "end the statement before"),
        (f"{SELECT} WHERE COUNT(*) > 1", "bad-grouping", "put the condition in HAVING"),
        ("SELECT MAX(COUNT(*)) AS n FROM orders AS o", "bad-grouping", "cannot stand in another"),
        ("SELECT o.id AS FROM orders AS o", "syntax-error", "no name after its AS"),
        ("SELECT o.id AS id FROM shop/orders AS o", "syntax-error", "back quotes"),
        ("SELECT o.id AS id FROM заказы AS o", "syntax-error", "back quotes"),
        ("SELECT o.id AS id FROM left AS o", "syntax-error", "LEFT is a keyword"),
        ("SELECT o.id AS id FROM (SELECT 1) AS o", "unsupported-sql", "a SELECT without FROM"),
    ],
)
def test_hints(body, code, hint):
    (problem,) = problems_of(VIEW + body)
    assert problem.code == code
    assert hint in str(problem)


@pytest.mark.parametrize(
    "body",
    [
        f"{JOIN} AND c.a <= 1",
        f"{JOIN} AND c.a = #[ 1 ]#",
        f"{JOIN} AND c.a = 1u",
        f"{SELECT} WHERE o.id = 1",
        f"{SELECT} UNION ALL {SELECT}",
        "SELECT * FROM orders AS o",
        "SELECT o.* FROM orders AS o",
        "SELECT id AS id FROM orders AS o",
        "SELECT o.a + 1 AS n FROM orders AS o",
        "SELECT 1.5 AS n FROM orders AS o",
        "SELECT o.id AS id FROM input AS o",
        "SELECT batch.id AS id FROM orders AS batch",
    ],
)
def test_what_the_java_form_lacks_is_read_as_plain_sql_with_nothing_inferred(body):
    view = parse(VIEW + body).views["v"]
    assert view.sql.is_async
    assert not view.is_plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CREATE ASYNC", "expected HANDLER or MATERIALIZED, but found the end of the text"),
        (f"{VIEW} SELECT o.;", "expected a name, but found `;`"),
        (f"{VIEW}({SELECT};", "expected INNER, JOIN, LEFT, WHERE or `)`, but found `;`"),
        ("CREATE\u200b", "expected ASYNC or MATERIALIZED, but found the character U+200B ZERO WIDTH SPACE"),
    ],
)
def test_what_was_expected(text, message):
    assert [problem.message for problem in problems_of(text)] == [message]


def test_text_that_the_java_tool_dropped_is_called_so():
    first, second = problems_of(f"{VIEW}{JOIN} OR c.id = 1;\n{VIEW}{JOIN} OR c.id = 1;")
    assert "Java" not in first.fix
    assert "silently ignored the text from here" in second.fix


def test_every_check_is_reported_together():
    problems = problems_of(
        f"""{VIEW}(SELECT ordr.id AS id,
              #[ /* nothing */ ]# AS id
            FROM orders AS ord
            JOIN a AS a ON a.id = b.id
            JOIN b AS b ON b.id = ord.id
            JOIN c AS b ON b.id = ord.id) AS p
            UNION ALL ({SELECT}) AS p;
        {VIEW}{SELECT};
        CREATE ASYNC HANDLER `YDBMV$h` PROCESS v;
        CREATE ASYNC HANDLER h PROCESS V, INPUT t CHANGEFEED f AS BATCH,
            INPUT t CHANGEFEED g AS STREAM;
        CREATE ASYNC HANDLER h PROCESS v"""
    )
    assert [(problem.position.line, problem.code) for problem in problems] == [
        (1, "unknown-alias"),
        (2, "empty-expression"),
        (2, "duplicate-output"),
        (4, "alias-joined-later"),
        (6, "duplicate-alias"),
        (7, "duplicate-part"),
        (8, "duplicate-view"),
        (9, "reserved-handler-name"),
        (10, "unknown-view"),
        (11, "duplicate-input"),
        (12, "duplicate-handler"),
    ]
    assert (problems[0].fix, problems[8].fix) == ("did you mean `ord`?", "did you mean `v`?")


def test_a_view_that_does_not_parse_is_not_called_unknown():
    assert [p.code for p in problems_of(f"{VIEW} SELECT; CREATE ASYNC HANDLER h PROCESS v")] == ["syntax-error"]


@pytest.mark.parametrize(
    ("output", "code"),
    [
        (r"'\x4'", "bad-string"),
        (r"'\0'", "bad-string"),
        (r"'\ud800'", "bad-string"),
        (r"'\UFFFFFFFF'", "bad-string"),
        (r"'\xff'u", "bad-string"),
        ("'\udcff'", "bad-encoding"),
        (str(2**64), "number-out-of-range"),
        (str(-(2**63) - 1), "number-out-of-range"),
        ("9" * 5000, "number-out-of-range"),
        ("o.``", "empty-name"),
        ("#[ 'a ]#", "unclosed-expression"),
        ("#[ 1 /* a ]#", "unclosed-expression"),
        ("#[ 1", "unclosed-expression"),
        ("'a", "unclosed-string"),
        ("o.`a", "unclosed-name"),
        ("/* a", "unclosed-comment"),
        (f"'{'a' * (limits.MAX_LITERAL_LENGTH + 1)}'", "too-long"),
        (f"#[{'a' * (limits.MAX_LITERAL_LENGTH + 1)}]#", "too-long"),
        (f"o.{'a' * (limits.MAX_NAME_LENGTH + 1)}", "too-long"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_bad_values(output, code):
    assert [p.code for p in problems_of(f"{VIEW} SELECT {output} AS x FROM orders AS o")] == [code]


def test_the_limit_on_joins():
    joins = [f" JOIN t AS t{n} ON t{n}.id = o.id" for n in range(limits.MAX_JOINS + 1)]
    assert len(parse(VIEW + SELECT + "".join(joins[:-1])).views["v"].parts[0].sources) == 101
    assert [p.code for p in problems_of(VIEW + SELECT + "".join(joins))] == ["too-many-joins"]


def test_the_limit_on_parts():
    parts = [f"({SELECT}) AS p{n}" for n in range(limits.MAX_PARTS + 1)]
    assert len(parse(VIEW + " UNION ALL ".join(parts[:-1])).views["v"].parts) == 250
    assert [p.code for p in problems_of(VIEW + " UNION ALL ".join(parts))] == ["too-many-parts"]


def test_the_limits_on_text_and_statements():
    assert "limit is 8,000,000" in problems_of(" " * (limits.MAX_TEXT_LENGTH + 1))[0].message
    assert "more than 200,000" in problems_of("*" * (limits.MAX_STATEMENT_TOKENS + 1))[0].message


def test_the_limit_on_problems():
    assert [p.code for p in problems_of("x;" * 10_000)] == ["syntax-error"] * 100 + ["too-many-problems"]
