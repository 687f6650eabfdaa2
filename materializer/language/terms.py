"""The terms of conditions, as their author wrote them. A term is what AND joins at the top of a WHERE, ON or HAVING."""

import re
from collections.abc import Iterator, Sequence

from materializer.errors import Position
from materializer.language.opaque import token_matches
from materializer.language.tree import Statement

_Tokens = Sequence[re.Match[str]]

_OPENERS = ("(", "[", "{", "CASE")
_CLOSERS = (")", "]", "}", "END")
_CLAUSES = ("WHERE", "ON", "HAVING")
_ENDINGS = (*_CLAUSES, ",", "JOIN", "INNER", "LEFT", "CROSS", "GROUP", "ORDER", "LIMIT", "UNION", "WINDOW")


def terms_of_yql(condition: str) -> list[str]:
    """Each is YQL that can stand alone."""
    return [_text(term) for term in _terms(list(token_matches(condition)))]


def term_at(statement: Statement, position: Position) -> str | None:
    """The innermost term that holds this place, on one line. None for the other clauses of a subquery within it."""
    if (start := statement.start) is None or position.line < start.line:
        return None
    lines = statement.text.split("\n")[: position.line - start.line]
    index = sum(len(line) + 1 for line in lines) + position.column - (1 if lines else start.column)
    terms = (term for clause in _conditions(list(token_matches(statement.text))) for term in _terms(clause))
    holding = [term for term in terms if term[0].start() <= index < term[-1].end()]
    term = min(holding, key=len, default=())
    return _text(term) if term and not _is_in_a_subquery(term, index) else None


def _is_in_a_subquery(term: _Tokens, index: int) -> bool:
    """Its first word stands for the subquery as a whole."""
    opened: list[int] = []
    for _, word, depth in _words([token for token in term if token.start() < index]):
        opened = [each for each in opened if each <= depth] + [depth] * (word in ("SELECT", "WITH"))
    return bool(opened)


def _words(tokens: _Tokens) -> Iterator[tuple[int, str, int]]:
    """Each token's number, its word and its depth. A bracket is at the depth of what surrounds it."""
    depth = 0
    for at, token in enumerate(tokens):
        is_name = at > 0 and tokens[at - 1][0] in (".", "$", "::")
        word = "" if is_name else token[0].upper()
        depth -= word in _CLOSERS
        yield at, word, depth
        depth += word in _OPENERS


def _conditions(tokens: _Tokens) -> Iterator[_Tokens]:
    for at, word, _ in _words(tokens):
        if word in _CLAUSES and tokens[at - 1][0].upper() not in ("(", "COMPUTE"):  # FILTER's is part of a value.
            rest = tokens[at + 1 :]
            ends = (end for end, each, depth in _words(rest) if depth < 0 or (depth == 0 and each in _ENDINGS))
            yield rest[: next(ends, len(rest))]


def _terms(tokens: _Tokens) -> list[_Tokens]:
    top = [(at, word) for at, word, depth in _words(tokens) if depth == 0]
    words = [word for _, word in top]
    if words == ["(", ")"] and len(inner := _terms(tokens[1:-1])) > 1:
        return inner
    if "OR" in words or "XOR" in words or "SELECT" in words:
        return [tokens]
    cuts = []
    is_in_between = False
    for at, word in top:
        if word == "AND" and not is_in_between:
            cuts.append(at)
        elif word in ("AND", "BETWEEN"):
            is_in_between = word == "BETWEEN"
    if not cuts:
        return [tokens] if tokens else []
    bounds = zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
    return [term for before, end in bounds for term in _terms(tokens[before + 1 : end])]


def _text(tokens: _Tokens) -> str:
    """With no comments, and one space for any gap."""
    gaps = (at > 0 and tokens[at - 1].end() < token.start() for at, token in enumerate(tokens))
    return "".join(" " * has_gap + token[0] for has_gap, token in zip(gaps, tokens, strict=True))
