"""A syntax error in plain SQL, in the user's words."""

from collections.abc import Sequence

from sly.lex import Token

from materializer.language.diagnosis import advice_on_characters, described, report_unclosed
from materializer.language.lalr import acceptable_after
from materializer.language.script import Script, back_quoted
from materializer.language.sql import keywords
from materializer.language.sql.grammar import SqlParser

_OPERATORS = {
    *("AND", "OR", "NOT", "IS", "IN", "BETWEEN", "MATCH", "NULL_TEST", "ESCAPE", "COMPARISON", "OPERATOR", "MODULE"),
    *("FILTER", "OVER", "UNIT", *"+-*/%.(["),
}
_UNSUPPORTED = {
    "JOIN_WORD",
    "SET_OPERATOR",
    "GROUP",
    "HAVING",
    "LIMIT",
    "RECURSIVE",
    "ORDER",
    "RETURNING",
    "VALUE",
    "WINDOW",
}
"""They are not offered, since most would be refused."""
_DESCRIPTIONS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a 'string'", "EXPRESSION": "#[ an expression ]#"}
_VERBATIM = "any other YQL goes between #[ and ]#"
_STATEMENT = "a view is CREATE MATERIALIZED VIEW name AS SELECT ..."
_ADVICE_BY_TEXT = {
    "CREATE": "end the statement before this one with `;`",
    "FLATTEN": "FLATTEN is not supported: keep the items in a table of their own",
    "OFFSET": "OFFSET comes after LIMIT",
    "FETCH": "write LIMIT n",
    "REPLACE": "a definition replaces the deployed one by itself: remove OR REPLACE",
    "::": "write CAST(value AS type)",
    "~": "write REGEXP",
    **dict.fromkeys("${@<", _VERBATIM),
}
_ADVICE_BY_NEARBY_WORD = {
    "LATERAL": "LATERAL is not supported: write a join",
    "VALUES": "VALUES is not supported: keep the rows in a table, or write a CASE",
    "AT": "for a time zone, write DATE_TRUNC(unit, time, zone) or AddTimezone(time, zone)",
    "SUBSTRING": "write Unicode::Substring(text, start, length), which counts from 0",
    "QUALIFY": "put the window function in a derived table, and filter that with WHERE",
    "POSITION": "write Unicode::Find(text, sought), which counts from 0",
}


def report_syntax_error(script: Script, tokens: Sequence[Token], at: int) -> None:
    """Reports `tokens[at]`, the first of one statement's tokens that does not fit."""
    if [each.type for each in tokens[max(at - 2, 0) : at]] == ["MODULE", "NAME"]:  # As in `id::text`.
        message = "`::` names a module's function in YQL"
        fix = "write CAST(value AS type), or Module::Function(...)"
        script.report("syntax-error", script.position(tokens[at - 2].index), message, fix)
        return
    token = tokens[at]
    position = script.position(token.index)
    if token.type == "UNCLOSED":
        report_unclosed(script, token)
    elif token.type == "DOUBLE_QUOTED":
        inside = token.value[1:-1][:40]
        message = "text in double quotes is a name in standard SQL, and a string in YQL"
        script.report("double-quotes", position, message, f"write {back_quoted(inside)} for a name, or {inside!r}")
    else:
        expected = acceptable_after(SqlParser, (before.type for before in tokens[:at]))
        message = f"expected {_listed(expected)}, but found {described(token)}"
        script.report("syntax-error", position, message, _advice(script, tokens, at, expected))


def _listed(expected: set[str]) -> str:
    if "CASE" in expected:
        return "an expression"
    names = []
    if "COMPARISON" in expected or "OPERATOR" in expected:
        names.append("an operator")
        expected = expected - _OPERATORS
    names += [text for kind, text in _DESCRIPTIONS.items() if kind in expected]
    names += _words(expected - _UNSUPPORTED)
    names += [f"`{mark}`" for mark in ",.*(]);" if mark in expected]
    names = names or _words(expected) or ["something else"]
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]


def _words(types: set[str]) -> list[str]:
    return sorted(word for kind in types for word in keywords.spellings(kind))


def _advice(script: Script, tokens: Sequence[Token], at: int, expected: set[str]) -> str | None:
    """What was probably meant. The surest signs are tried first."""
    token = tokens[at]
    word = token.value.upper()
    before = [each.value.upper() for each in tokens[max(at - 3, 0) : at]]
    is_in_a_name = at > 0 and tokens[at - 1].type == "NAME" and tokens[at - 1].end == token.index
    return (
        _advice_on_other_sql(word, before, tokens[at + 1].value.upper() if at + 1 < len(tokens) else "")
        or advice_on_characters(token, is_in_a_name=is_in_a_name)
        or _advice_on_spelling(script, tokens, at, expected)
        or _advice_by_place(token, expected)
    )


def _advice_on_other_sql(word: str, before: list[str], following: str) -> str | None:
    if (word == "SELECT" and before[-2:-1] in (["ANY"], ["SOME"])) or (word, following) == ("ALL", "("):
        return "for = ANY write IN, and for <> ALL write NOT IN; for other operators, compare with a MIN or a MAX"
    if word == "SELECT" and before[-2:] == ["ARRAY", "("]:
        return "write (SELECT JSON_ARRAYAGG(value ORDER BY ...) FROM ...)"
    if "WITHIN" in (*before[-1:], word):
        return "put the ORDER BY among the arguments, as in STRING_AGG(name, ', ' ORDER BY name)"
    if before[-2:] == ["AS", "FROM"]:
        return "the output before FROM has no name after its AS"
    if before[-3:] == ["VIEW", "IF", "NOT"]:
        return "a deployed view is left as it is, or changed to this definition: remove IF NOT EXISTS"
    if (word == "WITH" and following in ("DATA", "NO")) or (before[-1:] == ["WITH"] and word in ("DATA", "NO")):
        return "a view is always filled: remove this"
    if word == "WITH" and following == "(":
        return "partitioning goes in the configuration; PRIMARY KEY (...) and INDEX name ON (...) go before AS"
    if before == ["CREATE"] and word in ("INDEX", "UNIQUE"):
        return "an index goes in its view's statement, before AS: INDEX name ON (column, ...)"
    if phrase := next((each for each in _ADVICE_BY_NEARBY_WORD if each in (*before, word)), None):
        return _ADVICE_BY_NEARBY_WORD[phrase]
    if before[-1:] == ["-"] and word in (">", ">>"):
        return f"read JSON with JSON_VALUE(column, '$.name'); {_VERBATIM}"
    if before[-1:] == ["DISTINCT"] and word == "ON":
        return "DISTINCT ON is not supported: keep the rows whose ROW_NUMBER() OVER (PARTITION BY ...) is 1"
    return _ADVICE_BY_TEXT.get("REPLACE" if (word, following) == ("OR", "REPLACE") else word)


def _advice_on_spelling(script: Script, tokens: Sequence[Token], at: int, expected: set[str]) -> str | None:
    """A misspelt keyword is often taken for an alias, so that the error shows only at the word after it."""
    for suspect in (at, at - 1):
        if suspect > 0 and tokens[suspect].type == "NAME":
            fitting = expected if suspect == at else acceptable_after(SqlParser, (t.type for t in tokens[:suspect]))
            if guess := script.did_you_mean(tokens[suspect].value.upper(), _words(fitting)):
                return guess
    return None


def _advice_by_place(token: Token, expected: set[str]) -> str | None:
    if token.type in keywords.RESERVED and "QUOTED" in expected and "CASE" not in expected:
        return f"{token.type} is a keyword: as a name it needs back quotes"
    if token.type == "," and ")" in expected and "OPERATOR" in expected:
        return "a row of values is not supported: compare each column by itself"
    if "MATERIALIZED" in expected or "VIEW" in expected:
        return _STATEMENT
    return None
