import json
import subprocess
import sys
from pathlib import Path

import pytest

from materializer.errors import DefinitionError, Position
from materializer.language import parse
from materializer.language.grammar import StatementParser
from materializer.language.syntax import JoinKind

ROOT = Path(__file__).parents[2]
CASES = json.loads((ROOT / "tests/cases/language-cases.json").read_text(encoding="utf-8"))
VIEW = "CREATE ASYNC MATERIALIZED VIEW v AS "


def part_of(select):
    return parse(VIEW + select).views["v"].parts[0]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_verdict(case):
    if case["expect"] == "accept":
        definitions = parse(case["text"])
        assert (list(definitions.views), list(definitions.handlers)) == (case["views"], case["handlers"])
    else:
        with pytest.raises(DefinitionError) as caught:
            parse(case["text"], "mv.sql")
        assert {problem.position.file for problem in caught.value.problems} == {"mv.sql"}


def test_the_grammar_has_no_conflict():
    assert StatementParser._lrtable.sr_conflicts == []
    assert StatementParser._lrtable.rr_conflicts == []


def test_importing_the_package_does_not_build_the_parser():
    code = "import sys, materializer.language; print('sly' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"


def test_the_documented_example_gives_its_tree():
    text = (ROOT / "docs/java/java-form.md").read_text(encoding="utf-8").split("```sql\n")[1].split("```")[0]
    definitions = parse(text, "shop.sql")

    (part,) = definitions.views["shop/order_list"].parts
    assert part.alias == "default"
    assert [output.name for output in part.outputs] == ["id", "customer", "origin", "total"]
    total = part.outputs[3].expression
    assert (total.text, [read.column for read in total.reads]) == ("o.price * o.qty", ["price", "qty"])
    assert [(s.kind, s.table, s.alias) for s in part.sources] == [
        (JoinKind.MAIN, "shop/orders", "o"),
        (JoinKind.LEFT, "shop/customers", "c"),
    ]
    assert part.sources[1].position == Position("shop.sql", 5, 13)
    assert part.sources[1].on[1].right.value == b"person"
    assert part.where.text == "o.state != 0"
    handler = definitions.handlers["shop"]
    assert (handler.consumer, handler.views) == ("shop_mv", ("shop/order_list",))
    assert [(i.table, i.feed, i.batch) for i in handler.inputs] == [
        ("shop/orders", "cf", False),
        ("shop/customers", "cf", True),
    ]


@pytest.mark.parametrize(
    ("written", "value", "suffix"),
    [
        (r"'it\'s \\ \"'U", b"it's \\ \"", "u"),
        (r"'\a\b\f\n\r\t\v'", b"\a\b\f\n\r\t\v", ""),
        (r"'\xff\000\377\101'S", b"\xff\x00\xffA", "s"),
        (r"'\u044f\U0001F600я'u", "я😀я".encode(), "u"),
        (r"'\d\8\я'", "d8я".encode(), ""),
        ("'a\r\nb'", b"a\nb", ""),
    ],
)
def test_string_escapes(written, value, suffix):
    literal = part_of(f"SELECT {written} AS a FROM t AS t").outputs[0].expression
    assert (literal.value, literal.suffix) == (value, suffix)


def test_numbers():
    part = part_of(f"SELECT 0 AS a, 007 AS b, - 4 AS c, {2**64 - 1} AS d, {-(2**63)} AS e, {'0' * 5000}1 AS f FROM t t")
    assert [output.expression.value for output in part.outputs] == [0, 7, -4, 2**64 - 1, -(2**63), 1]


def test_aliases_take_their_declared_spelling():
    part = part_of("SELECT ORD.id AS id FROM t AS Ord JOIN u AS c ON C.id = ord.c WHERE COMPUTE ON oRD.x, C #[ 1 ]#")
    equality = part.sources[1].on[0]
    assert (part.outputs[0].expression.alias, equality.left.alias, equality.right.alias) == ("Ord", "c", "Ord")
    assert ([read.alias for read in part.where.reads], part.where.reads_aliases) == (["Ord"], ("c",))


def test_an_exact_spelling_of_an_alias_wins():
    part = part_of("SELECT a.x AS x, A.y AS y FROM t AS a JOIN u AS A ON A.id = a.id")
    assert [output.expression.alias for output in part.outputs] == ["a", "A"]


def test_other_sql_words_are_aliases_after_as():
    assert part_of("SELECT right.id AS id FROM group AS right").main.alias == "right"


def test_quoted_names_are_not_unescaped():
    assert part_of(r"SELECT t.id AS id FROM `a\`b\n` AS t").main.table == r"a\`b\n"


@pytest.mark.parametrize(
    ("head", "consumer"), [("h", "h"), ("`a/b/`", "b"), ("`/`", "ydb$mv"), ("`a/b` CONSUMER `c/d`", "c/d")]
)
def test_the_consumer_in_force(head, consumer):
    text = f"{VIEW} SELECT t.id AS id FROM t t; CREATE ASYNC HANDLER {head} PROCESS v PROCESS v"
    (handler,) = parse(text).handlers.values()
    assert (handler.consumer, handler.views) == (consumer, ("v",))
