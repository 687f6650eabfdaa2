"""A syntax error in the user's words: what was expected, what was found, and what was probably meant."""

import unicodedata
from collections.abc import Sequence

from sly.lex import Token

from materializer.language.grammar import acceptable_after
from materializer.language.source import Script, shown
from materializer.language.words import KEYWORDS

_UNCLOSED = {
    "/": ("comment", "*/"),
    "#": ("expression", "]#"),
    "'": ("string", r"a single quote; inside it write \' for a quote"),
    "`": ("name", "a back quote"),
}
_DESCRIPTIONS = {"NAME": "a name", "DIGITS": "a number", "STRING": "a 'string'", "EXPRESSION": "#[ an expression ]#"}
_FILTER = "put other conditions in WHERE #[ ... ]#"
_HINTS_BY_TEXT = {
    text: hint
    for texts, hint in {
        "GROUP HAVING": "GROUP BY is not supported: keep the rows in the view, and aggregate when reading it",
        "DISTINCT": "DISTINCT is not supported: a view has one row for each value of its primary key",
        "ORDER LIMIT OFFSET": "a view is a table, with no order or limit: sort and limit when reading it",
        "RIGHT": "RIGHT JOIN is not supported: swap the tables and write LEFT JOIN",
        "FULL CROSS NATURAL ANY SEMI ANTI ONLY EXCLUSION": "only INNER JOIN and LEFT JOIN are supported",
        "USING": "write the join's condition as ON a.column = b.column",
        "EXCEPT INTERSECT": "parts can be combined only by UNION ALL",
        "OR": f"OR is not supported in ON: use a UNION ALL part for each case, or {_FILTER}",
        "< > <= >= <> != IN IS LIKE BETWEEN": f"ON takes only equalities joined by AND: {_FILTER}",
        "OPTIONS WITH": "SKIP_DELETES goes before AS; a view's key, indexes and partitioning go in the configuration",
        '" “ ” ‘ ’ « »': "write strings in straight single quotes, and names in back quotes",
        "]#": "this ]# has no #[ before it; an expression ends at the first ]#, even in a string",
    }.items()
    for text in texts.split()
}
_COMPUTED = "write any other YQL as #[ expression ]# AS name"


def report_syntax_error(script: Script, tokens: Sequence[Token], at: int, *, first_statement: bool) -> None:
    """`tokens` are one statement's, and `tokens[at]` is the first that does not fit."""
    token = tokens[at]
    position = script.position(token.index)
    if token.type == "UNCLOSED":
        what, closer = _UNCLOSED[token.value[0]]
        script.report(f"unclosed-{what}", position, f"this {what} is never closed", f"end it with {closer}")
        return
    expected = acceptable_after([before.type for before in tokens[:at]])
    advice = [_hint(script, tokens, at, expected)]
    if ";" in expected and (not first_statement or at == len(tokens) - 2):
        advice.append(
            "If this file ran under the Java tool, that tool silently ignored the text from here to the next `;`: "
            "remove that text to keep the same rows"
        )
    message = f"expected {_listed(expected)}, but found {_described(token)}"
    script.report("syntax-error", position, message, "\n".join(filter(None, advice)) or None)


def _listed(expected: set[str]) -> str:
    if expected >= KEYWORDS:
        return "a name"
    names = [text for kind, text in _DESCRIPTIONS.items() if kind in expected]
    names += sorted(expected & {*KEYWORDS, "OPTIONS"}) + [f"`{mark}`" for mark in ",.=();" if mark in expected]
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]


def _described(token: Token) -> str:
    if not token.value:
        return "the end of the text"
    if token.type == "STRAY" and not (token.value.isascii() and token.value.isprintable()):
        return f"the character U+{ord(token.value):04X} {unicodedata.name(token.value, '')}".rstrip()
    return shown(token.value.strip("`"))


def _hint(script: Script, tokens: Sequence[Token], at: int, expected: set[str]) -> str | None:
    token, previous = tokens[at], tokens[max(at - 1, 0)]
    word, before = token.value.upper(), [earlier.type for earlier in tokens[max(at - 2, 0) : at]]
    touches = previous.end == token.index

    if expected == {"STRING"} or previous.type == "OPTIONS":
        return "write the option's name and its value in quotes: OPTIONS SKIP_DELETES 'true'"
    if previous.type == "WHERE" and "EXPRESSION" in expected:
        return "write the condition between marks: WHERE #[ condition ]#"
    if word == "*" and previous.type in ("SELECT", ",", "."):
        return "`*` is not supported: list the columns, each as alias.column AS name"
    if expected == {"."} and previous.value.upper() == "DISTINCT":
        return _HINTS_BY_TEXT["DISTINCT"]
    if word in _HINTS_BY_TEXT and not (expected == {"AS"} and token.type == "STRAY" and word[0] in "<>!"):
        return _HINTS_BY_TEXT[word]
    if touches and previous.type == "DIGITS" and token.type in ("NAME", "."):
        dropped = ". The Java tool silently ignored a suffix" if token.type == "NAME" else ""
        return f"a number here is whole and has no suffix; {_COMPUTED}{dropped}"
    if touches and previous.type == token.type == "STRING":
        return r"write a quote inside a string as \'"
    if token.type == "CREATE" and ";" in expected:
        return "end the statement before this one with `;`"
    if previous.type == "UNION":
        return "only UNION ALL is supported"
    if token.type == "UNION" or (previous.type == ")" and expected == {"AS"}):
        return "name every part: (SELECT ...) AS first UNION ALL (SELECT ...) AS second"
    if token.type == "(" and previous.type in ("FROM", "JOIN"):
        return "subqueries are not supported: name a table"
    if token.type == "STRAY" and not (token.value.isascii() and token.value.isprintable()):
        return "remove this character, or put it in a string or a back-quoted name"
    if token.type == "FOREIGN_WORD" or (
        touches and word in ("/", "-", "$", ".") and "NAME" in expected | {*before[-1:]}
    ):
        return "a name with anything but Latin letters, digits and _ needs back quotes, as in `shop/orders`"
    if token.type == "NAME" and (guess := script.did_you_mean(word, expected & KEYWORDS)):
        return guess
    return _hint_by_place(token, before, expected)


def _hint_by_place(token: Token, before: list[str], expected: set[str]) -> str | None:
    if before == ["AS", "FROM"]:
        return "the output before FROM has no name after its AS"
    if expected == {"."}:
        return f"write a column as alias.column; {_COMPUTED}"
    if expected == {"AS"} and token.type != "NAME" and before[:1] != ["CHANGEFEED"]:
        return f"every output needs AS and a name; {_COMPUTED}"
    if expected == {"AS"} and before[:1] == ["CHANGEFEED"]:
        return "end an input with AS STREAM or AS BATCH"
    if expected == {"AS", "NAME"}:
        return "give the table an alias, as in orders AS o"
    if token.type in KEYWORDS and "QUOTED" in expected:
        return f"{token.type} is a keyword: as a name it needs back quotes"
    if token.type in KEYWORDS | {"QUOTED"} and expected == {"NAME", "SQL_WORD"}:
        return "an alias cannot be a keyword or be quoted: choose a plain word"
    if token.type == "EXPRESSION" and before[-1:] in (["ON"], ["AND"], ["="]):
        return f"ON takes only columns, numbers and strings: {_FILTER}"
    if token.type == "CREATE" or "CREATE" in expected or expected == {"ASYNC"}:
        return "a statement begins with CREATE ASYNC MATERIALIZED VIEW or CREATE ASYNC HANDLER"
    return None
