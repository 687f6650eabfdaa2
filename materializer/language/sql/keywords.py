"""Which words are keywords, and where.

Only the `RESERVED` ones always are, and those are keywords in the Java form too. Any other is a keyword just where the
grammar can take it as one, so a column may be called `end`, `order` or `date`. A new keyword thus costs no one a name.
"""

from collections.abc import Callable, Sequence

from sly.lex import Token

from materializer.language.sql.literals import INTERVAL_UNITS

# fmt: off
RESERVED = frozenset({
    "ALL", "AND", "AS", "CREATE", "FROM", "INNER", "JOIN", "LEFT", "ON", "OUTER", "SELECT", "UNION", "WHERE",
})
_CONTEXTUAL = frozenset({
    "ASC", "ASYNC", "BETWEEN", "BY", "CASE", "CAST", "COMPUTE", "DESC", "DESTINATION", "DISTINCT", "ELSE", "END",
    "ESCAPE", "EXISTS", "EXTRACT", "FILTER", "GROUP", "HAVING", "IN", "INDEX", "INTERVAL", "IS", "KEY", "LIMIT",
    "MATERIALIZED", "NOT", "NULLS", "OFFSET", "OPTIONS", "OR", "ORDER", "OVER", "PARTITION", "PRIMARY", "RECURSIVE",
    "RETURNING", "THEN", "USING", "VALUE", "VIEW", "WHEN", "WINDOW", "WITH",
})
_FAMILIES = {
    "TRUTH": "NULL TRUE FALSE",
    "NULL_TEST": "ISNULL NOTNULL",
    "MATCH": "LIKE ILIKE REGEXP RLIKE",
    "MOMENT": "DATE TIMESTAMP",
    "SET_OPERATOR": "EXCEPT INTERSECT",
    "JOIN_WORD": "ANTI ANY ASOF CROSS EXCLUSION FULL LATERAL NATURAL ONLY POSITIONAL RIGHT SEMI",
    "FRAME": "GROUPS RANGE ROWS",
}
# fmt: on
_TYPES = {word: word for word in RESERVED | _CONTEXTUAL} | {
    word: family for family, members in _FAMILIES.items() for word in members.split()
}
_NEEDED_NEXT = {
    **dict.fromkeys(("CAST", "EXISTS", "EXTRACT", "FILTER"), ("(",)),
    "OVER": ("(", "NAME", "QUOTED"),
    "WINDOW": ("NAME", "QUOTED"),
    "COMPUTE": ("ON", "EXPRESSION"),
    "INTERVAL": ("STRING", "NUMBER", "-"),
    "MOMENT": ("STRING",),
}
"""Words that stand where a name can, and so are told by the token after them."""

TOKEN_TYPES = frozenset({*_TYPES.values(), "UNIT"})


def spellings(kind: str) -> list[str]:
    """The words that a token of this type can be."""
    return [word for word, each in _TYPES.items() if each == kind]


def type_of_word(tokens: Sequence[Token], at: int, is_acceptable: Callable[[str], bool]) -> str:
    """The type of the word `tokens[at]`, once those before it have theirs. A statement ends with a semicolon."""
    word = tokens[at].value.upper()
    previous = tokens[at - 1].type if at else None
    following = tokens[at + 1]
    if word.removesuffix("S") in INTERVAL_UNITS and is_acceptable("UNIT"):
        return "UNIT"
    kind = _TYPES.get(word)
    if kind is None or previous in (".", "MODULE"):
        return "NAME"
    if word == "LEFT" and following.type == "(":
        return "NAME"
    if word in RESERVED:
        return "NAME" if previous == "AS" and not is_acceptable(kind) else kind
    needed = _NEEDED_NEXT.get(kind)
    if needed and "NAME" in needed and following.value.upper() in RESERVED:
        return "NAME"
    if following.type in (".", "MODULE") or (needed and not {following.type, following.value.upper()} & {*needed}):
        return "NAME"
    return kind if is_acceptable(kind) or not is_acceptable("NAME") else "NAME"
