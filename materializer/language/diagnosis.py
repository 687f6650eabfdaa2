"""A syntax error in the Java form: what was expected, what was found, and what was probably meant."""

import unicodedata
from collections.abc import Sequence

import attrs
from sly.lex import Token

from materializer.language.grammar import StatementParser
from materializer.language.lalr import acceptable_after
from materializer.language.script import Script, back_quoted
from materializer.language.words import KEYWORDS

_UNCLOSED = {
    "/": ("comment", "*/"),
    "#": ("expression", "]#"),
    "'": ("string", r"a single quote; inside it write \' for a quote"),
    "`": ("name", "a back quote"),
}
_DESCRIPTIONS = {"NAME": "a name", "DIGITS": "a number", "STRING": "a 'string'", "EXPRESSION": "#[ an expression ]#"}
_QUOTES = "write strings in straight single quotes, and names in back quotes"
_ADVICE_BY_TEXT = {
    "OPTIONS": "SKIP_DELETES goes before AS",
    "WITH": "SKIP_DELETES, PRIMARY KEY and INDEX go before AS, and partitioning goes in the configuration",
    "]#": "this ]# has no #[ before it; an expression ends at the first ]#, even in a string",
}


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
    if token.type == "UNCLOSED":
        report_unclosed(script, token)
        return
    expected = _expected(tokens, at)
    advice = [
        _advice(script, _Mismatch(token, tokens[max(at - 2, 0) : at], expected)),
        advice_on_dropped_text(tokens, at, first_statement=first_statement),
    ]
    message = f"expected {_listed(expected)}, but found {described(token)}"
    script.report("syntax-error", script.position(token.index), message, "\n".join(filter(None, advice)) or None)


def report_unclosed(script: Script, token: Token) -> None:
    what, closer = _UNCLOSED[token.value[0]]
    position = script.position(token.index)
    script.report(f"unclosed-{what}", position, f"this {what} is never closed", f"end it with {closer}")


def advice_on_dropped_text(tokens: Sequence[Token], at: int, *, first_statement: bool) -> str | None:
    """A warning if the Java tool took the statement to end before `tokens[at]`."""
    if ";" in _expected(tokens, at) and (not first_statement or at == len(tokens) - 2):
        return (
            "If this file ran under the Java tool, that tool silently ignored the text from here to the next `;`: "
            "remove that text to keep the same rows"
        )
    return None


def advice_on_characters(token: Token, *, is_in_a_name: bool) -> str | None:
    """Advice on quotes of other kinds, and on characters that no bare name has."""
    if token.value[:1] in tuple('"“”‘’«»'):
        return _QUOTES
    if _is_odd_character(token):
        return "remove this character, or put it in a string or a back-quoted name"
    if token.type == "FOREIGN_WORD" or (is_in_a_name and token.value in ("/", "-", "$", ".")):
        return "a name with anything but Latin letters, digits and _ needs back quotes, as in `shop/orders`"
    return None


def _expected(tokens: Sequence[Token], at: int) -> set[str]:
    return acceptable_after(StatementParser, (before.type for before in tokens[:at]))


def _listed(expected: set[str]) -> str:
    if expected >= KEYWORDS:
        return "a name"
    names = [text for kind, text in _DESCRIPTIONS.items() if kind in expected]
    names += sorted(expected & {*KEYWORDS, "OPTIONS"}) + [f"`{mark}`" for mark in ",.=();" if mark in expected]
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]


def described(token: Token) -> str:
    if not token.value:
        return "the end of the text"
    if _is_odd_character(token):
        return f"the character U+{ord(token.value):04X} {unicodedata.name(token.value, '')}".rstrip()
    return back_quoted(token.value.strip("`"))


def _is_odd_character(token: Token) -> bool:
    return token.type == "STRAY" and len(token.value) == 1 and not (token.value.isascii() and token.value.isprintable())


def _advice(script: Script, mismatch: _Mismatch) -> str | None:
    """What was probably meant. The surest signs are tried first."""
    is_by_a_name = "NAME" in mismatch.expected or mismatch.types_before[-1:] == ["NAME"]
    return (
        _advice_on_statements(mismatch)
        or advice_on_characters(mismatch.token, is_in_a_name=is_by_a_name and mismatch.touches_previous)
        or _advice_on_words(script, mismatch)
        or _advice_by_place(mismatch)
    )


def _advice_on_statements(mismatch: _Mismatch) -> str | None:
    if mismatch.expected == {"STRING"} or mismatch.previous.type == "OPTIONS":
        return "write the option's name and its value in quotes: OPTIONS SKIP_DELETES 'true'"
    if mismatch.token.type == "CREATE" and ";" in mismatch.expected:
        return "end the statement before this one with `;`"
    return _ADVICE_BY_TEXT.get(mismatch.word)


def _advice_on_words(script: Script, mismatch: _Mismatch) -> str | None:
    before = mismatch.types_before
    if mismatch.token.type == "NAME" and (guess := script.did_you_mean(mismatch.word, mismatch.expected & KEYWORDS)):
        return guess
    if before == ["AS", "FROM"]:
        return "the output before FROM has no name after its AS"
    if mismatch.expected == {"AS"} and before[:1] == ["CHANGEFEED"]:
        return "end an input with AS STREAM or AS BATCH"
    return None


def _advice_by_place(mismatch: _Mismatch) -> str | None:
    """Advice for a token that would be right somewhere else."""
    found = mismatch.token.type
    expected = mismatch.expected
    if found in KEYWORDS and "QUOTED" in expected:
        return f"{found} is a keyword: as a name it needs back quotes"
    if found == "CREATE" or "CREATE" in expected or expected == {"ASYNC"}:
        return "a statement begins with CREATE MATERIALIZED VIEW or CREATE ASYNC HANDLER"
    return None
