import pytest

from materializer.language import fingerprint, parse, yql_tokens

TEXT = """CREATE ASYNC MATERIALIZED VIEW v DESTINATION far AS
  SELECT o.id AS id, 'я'u AS tag, COMPUTE ON o.a #[ String::Strip(o.a || ' x'u) ]# AS a
  FROM orders AS o LEFT JOIN clients AS c ON c.id = o.client AND c.kind = -1
  WHERE #[ o.total >= 1.5e3 ]#"""


def fingerprint_of(text):
    (view,) = parse(text).views.values()
    return fingerprint(view)


def test_the_fingerprint_never_changes():
    # Users' databases hold these: a new value would make every view look redefined.
    assert fingerprint_of(TEXT) == "22dc0eb5591833482da0e437817cc1c7bcad8ec90f7145d7568734b33b95e187"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", " -- note\r\n\t"),
        ("LEFT JOIN clients AS c", "left outer join `clients` c"),
        ("COMPUTE ON o.a", "COMPUTE ON c, o.b"),
        ("COMPUTE ON o.a", ""),
        ("o.a || ", "o . a/* why */||\n"),
        ("'я'u", r"'\u044f'U"),
        ("o.id", "O.id"),
    ],
)
def test_layout_is_no_change(old, new):
    assert old in TEXT
    assert fingerprint_of(TEXT.replace(old, new)) == fingerprint_of(TEXT)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("' x'", "'  x'"),
        ("'я'u", "'я's"),
        ("LEFT ", ""),
        ("-1", "1"),
        (">=", ">"),
        ("AS tag", "AS label"),
        ("orders", "Orders"),
        ("o.client", "o.payer"),
        ("DESTINATION far", ""),
    ],
)
def test_meaning_is_a_change(old, new):
    assert fingerprint_of(TEXT.replace(old, new)) != fingerprint_of(TEXT)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("o.`a b`>=$x -- it's\n/* ' */", ["o", ".", "`a b`", ">", "=", "$", "x"]),
        (r"""'a\' --'u "/*"j ''""", [r"'a\' --'u", '"/*"j', "''"]),
        ("@@a ' @@@@ b@@j||@@@@", ["@@a ' @@@@ b@@j", "|", "|", "@@@@"]),
        ("1ul+1.5e-3f-0xFEu-2. t.0.x", ["1ul", "+", "1.5e-3f", "-", "0xFEu", "-", "2.", "t", ".", "0", ".", "x"]),
        ("Math::Pi():a_1", ["Math", "::", "Pi", "(", ")", ":", "a_1"]),
        ("a 'never closed", ["a", "'never closed"]),
        (" -- only a comment", []),
    ],
)
def test_yql_tokens(text, tokens):
    assert yql_tokens(text) == tokens
