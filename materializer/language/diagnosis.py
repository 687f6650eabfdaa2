"""A syntax error in the user's words: what was expected, what was found, and what was probably meant."""

import unicodedata
from collections.abc import Sequence

import attrs
from sly.lex import Token

from materializer.language.grammar import acceptable_after
from materializer.language.script import Script, back_quoted
from materializer.language.words import KEYWORDS

_UNCLOSED = {
    "/": ("comment", "*/"),
    "#": ("expression", "]#"),
    "'": ("string", r"a single quote; inside it write \' for a quote"),
    "`": ("name", "a back quote"),
}
_DESCRIPTIONS = {"NAME": "a name", "DIGITS": "a number", "STRING": "a 'string'", "EXPRESSION": "#[ an expression ]#"}
_FILTER = "put other conditions in WHERE #[ ... ]#"
_ADVICE_BY_TEXT = {
    text: advice
    for texts, advice in {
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


@attrs.frozen
class _Mismatch:
    """A token that does not fit, with the two tokens before it at most, and the types that would have fitted."""

    token: Token
    preceding: Sequence[Token]
    expected: set[str]

    @property
    def word(self) -> str:
        return str(self.token.value).upper()

    @property
    def previous(self) -> Token:
        """The token before it, or itself if it begins the statement."""
        return self.preceding[-1] if self.preceding else self.token

    @property
    def types_before(self) -> list[str]:
        return [token.type for token in self.preceding]

    @property
    def touches_previous(self) -> bool:
        return bool(self.previous.end == self.token.index)


def report_syntax_error(script: Script, tokens: Sequence[Token], at: int, *, first_statement: bool) -> None:
    """Reports `tokens[at]`, the first of one statement's tokens that does not fit."""
    token = tokens[at]
    position = script.position(token.index)
    if token.type == "UNCLOSED":
        what, closer = _UNCLOSED[token.value[0]]
        script.report(f"unclosed-{what}", position, f"this {what} is never closed", f"end it with {closer}")
        return
    expected = acceptable_after([before.type for before in tokens[:at]])
    advice = [_advice(script, _Mismatch(token, tokens[max(at - 2, 0) : at], expected))]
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
    if _is_odd_character(token):
        return f"the character U+{ord(token.value):04X} {unicodedata.name(token.value, '')}".rstrip()
    return back_quoted(token.value.strip("`"))


def _is_odd_character(token: Token) -> bool:
    return token.type == "STRAY" and not (token.value.isascii() and token.value.isprintable())


def _advice(script: Script, mismatch: _Mismatch) -> str | None:
    """What was probably meant. The surest signs are tried first."""
    return (
        _advice_on_unsupported_sql(mismatch)
        or _advice_on_literals(mismatch)
        or _advice_on_statements(mismatch)
        or _advice_on_spelling(script, mismatch)
        or _advice_on_missing_names(mismatch)
        or _advice_by_place(mismatch)
    )


def _advice_on_unsupported_sql(mismatch: _Mismatch) -> str | None:
    word = mismatch.word
    previous = mismatch.previous
    expected = mismatch.expected
    if expected == {"STRING"} or previous.type == "OPTIONS":
        return "write the option's name and its value in quotes: OPTIONS SKIP_DELETES 'true'"
    if previous.type == "WHERE" and "EXPRESSION" in expected:
        return "write the condition between marks: WHERE #[ condition ]#"
    if word == "*" and previous.type in ("SELECT", ",", "."):
        return "`*` is not supported: list the columns, each as alias.column AS name"
    if expected == {"."} and previous.value.upper() == "DISTINCT":
        return _ADVICE_BY_TEXT["DISTINCT"]
    if expected == {"AS"} and mismatch.token.type == "STRAY" and word[0] in "<>!":
        return None  # A comparison in an output, which the advice about ON does not fit.
    return _ADVICE_BY_TEXT.get(word)


def _advice_on_literals(mismatch: _Mismatch) -> str | None:
    if not mismatch.touches_previous:
        return None
    not_whole = f"a number here is whole and has no suffix; {_COMPUTED}"
    match mismatch.previous.type, mismatch.token.type:
        case "DIGITS", ".":
            return not_whole
        case "DIGITS", "NAME":
            return f"{not_whole}. The Java tool silently ignored a suffix"
        case "STRING", "STRING":
            return r"write a quote inside a string as \'"
    return None


def _advice_on_statements(mismatch: _Mismatch) -> str | None:
    found = mismatch.token.type
    previous = mismatch.previous.type
    if found == "CREATE" and ";" in mismatch.expected:
        return "end the statement before this one with `;`"
    if previous == "UNION":
        return "only UNION ALL is supported"
    if found == "UNION" or (previous == ")" and mismatch.expected == {"AS"}):
        return "name every part: (SELECT ...) AS first UNION ALL (SELECT ...) AS second"
    if found == "(" and previous in ("FROM", "JOIN"):
        return "subqueries are not supported: name a table"
    return None


def _advice_on_spelling(script: Script, mismatch: _Mismatch) -> str | None:
    token = mismatch.token
    if _is_odd_character(token):
        return "remove this character, or put it in a string or a back-quoted name"
    is_by_a_name = "NAME" in mismatch.expected or mismatch.types_before[-1:] == ["NAME"]
    is_in_a_name = is_by_a_name and mismatch.touches_previous and mismatch.word in ("/", "-", "$", ".")
    if token.type == "FOREIGN_WORD" or is_in_a_name:
        return "a name with anything but Latin letters, digits and _ needs back quotes, as in `shop/orders`"
    if token.type == "NAME":
        return script.did_you_mean(mismatch.word, mismatch.expected & KEYWORDS)
    return None


def _advice_on_missing_names(mismatch: _Mismatch) -> str | None:
    before = mismatch.types_before
    expected = mismatch.expected
    if before == ["AS", "FROM"]:
        return "the output before FROM has no name after its AS"
    if expected == {"."}:
        return f"write a column as alias.column; {_COMPUTED}"
    if expected == {"AS"} and before[:1] == ["CHANGEFEED"]:
        return "end an input with AS STREAM or AS BATCH"
    if expected == {"AS"} and mismatch.token.type != "NAME":
        return f"every output needs AS and a name; {_COMPUTED}"
    if expected == {"AS", "NAME"}:
        return "give the table an alias, as in orders AS o"
    return None


def _advice_by_place(mismatch: _Mismatch) -> str | None:
    """Advice for a token that would be right somewhere else."""
    found = mismatch.token.type
    expected = mismatch.expected
    if found in KEYWORDS and "QUOTED" in expected:
        return f"{found} is a keyword: as a name it needs back quotes"
    if found in KEYWORDS | {"QUOTED"} and expected == {"NAME", "SQL_WORD"}:
        return "an alias cannot be a keyword or be quoted: choose a plain word"
    if found == "EXPRESSION" and mismatch.previous.type in ("ON", "AND", "="):
        return f"ON takes only columns, numbers and strings: {_FILTER}"
    if found == "CREATE" or "CREATE" in expected or expected == {"ASYNC"}:
        return "a statement begins with CREATE ASYNC MATERIALIZED VIEW or CREATE ASYNC HANDLER"
    return None
