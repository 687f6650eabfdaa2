"""What a WHERE proves about the columns of the rows that pass it. What is not plainly written proves nothing."""

import re
from collections.abc import Iterator, Sequence

import attrs

from materializer.language import yql_tokens
from materializer.language.syntax import JoinKind
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.lowered import Cell

_LITERAL = re.compile(r"""\d+(?:u?[lst]?)|(?:'[^']*'|"[^"]*")[su]?|true|false""", re.IGNORECASE)
_NO_CONJUNCTION = {"OR", "XOR", "BETWEEN", "CASE", "?"}


@attrs.frozen
class Proved:
    """The cells that are NULL in every row of the result, those that are in none, and those equal to one literal."""

    null: frozenset[Cell]
    not_null: frozenset[Cell]
    fixed: frozenset[Cell]


def proved_by(part: BoundPart) -> Proved:
    null: set[Cell] = set()
    not_null: set[Cell] = set()
    fixed: set[Cell] = set()
    for alias, join in part.joins.items():
        if join.source.kind is JoinKind.INNER:
            not_null |= {(alias, column) for column in join.columns} | {cell for _, cell in join.all_links}
    terms = _conjuncts(yql_tokens(part.part.where.text)) if part.part.where else ()
    for tokens in terms:
        if (cell := _cell(part, tokens[:3])) is None:
            continue
        match [token.upper() for token in tokens[3:]]:
            case ["IS", "NULL"]:
                null.add(cell)
            case ["IS", "NOT", "NULL"]:
                not_null.add(cell)
            case [*operator, value] if operator and set(operator) <= set("=<>!") and _LITERAL.fullmatch(value):
                not_null.add(cell)
                if set(operator) == {"="}:
                    fixed.add(cell)
    return Proved(frozenset(null), frozenset(not_null), frozenset(fixed))


def unmatched_aliases(part: BoundPart) -> set[str]:
    """The tables of which the result has no row at all, as in an anti-join: a partner would not be NULL there."""
    return {
        alias
        for alias, column in proved_by(part).null
        if column in part.joins[alias].columns or not part.cell_type((alias, column)).optional
    }


def _cell(part: BoundPart, tokens: Sequence[str]) -> Cell | None:
    match [token.strip("`") for token in tokens]:
        case [alias, ".", column] if alias in part.joins and part.joins[alias].table.column(column):
            return alias, column
    return None


def _conjuncts(tokens: Sequence[str]) -> Iterator[Sequence[str]]:
    """The terms that AND joins at the top, and within brackets that hold nothing else."""
    words = {at: tokens[at].upper() for at in _outside_brackets(tokens)}
    if not _NO_CONJUNCTION.isdisjoint(words.values()):
        return
    if cuts := [at for at, word in words.items() if word == "AND"]:
        for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True):
            yield from _conjuncts(tokens[start + 1 : end])
    elif not words and tokens[:1] == ["("]:
        if _is_one_group(tokens):
            yield from _conjuncts(tokens[1:-1])
    else:
        yield tokens


def _outside_brackets(tokens: Sequence[str]) -> Iterator[int]:
    """The positions of the tokens that are no brackets and that no brackets enclose."""
    depth = 0
    for at, token in enumerate(tokens):
        if token in ("(", "[", "{"):
            depth += 1
        if depth == 0:
            yield at
        if token in (")", "]", "}"):
            depth -= 1


def _is_one_group(tokens: Sequence[str]) -> bool:
    """Whether the first parenthesis stays open until the last token."""
    depth = 0
    for token in tokens[:-1]:
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth == 0:
            return False
    return True
