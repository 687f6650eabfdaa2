"""What can be told about an expression with no server: from its tree if it has one, or else from its tokens."""

import functools
import itertools
import re

import attrs

from materializer.language import yql_tokens
from materializer.language.syntax import Opaque
from materializer.language.tree import Expression, Verbatim
from materializer.planning.conversion import INTEGERS, TEXTS
from materializer.planning.schema import Table, Type

_VOLATILE = re.compile(r"current_?(utc|tz)\w+|random(_?number|_?uuid)?", re.IGNORECASE)
_WHOLE_ROW = {"tablerow", "jointablerow", "weakfield"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

_COLUMN = r"(?:CAST \( )?(?:\S+ \. )?(?!\d)[\w`]+(?: AS U?Int64 \))?"
_NUMBER = r"(\d+)(?:ul|l|u)?"
_OFFSETS = [
    re.compile(rf"(?:Unwrap \( )?{form}(?: \))?", re.IGNORECASE)
    for form in (rf"{_COLUMN} ([+-]) {_NUMBER}", rf"(){_NUMBER} \+ {_COLUMN}", rf"{_COLUMN}()()")
]
_NAME = r"(?:\w+ \. )?(?!\d)[\w`]+"
_AS_TEXT = rf"(?P<cast>CAST \( {_NAME} AS (?:String|Bytes|Utf8|Text) \))"
_SPELT_OUT = re.compile(rf"(?:Unwrap \( )?(?:' \| \| )*(?:{_AS_TEXT}|{_NAME})(?: \| \| ')*(?: \))?", re.IGNORECASE)


@attrs.frozen(kw_only=True, slots=False)
class Computed(Opaque):
    """An expression that was written in plain SQL. `text` is its YQL, and `reads` are taken from its `tree`."""

    tree: Expression = attrs.field(eq=False, repr=False)

    @functools.cached_property
    def has_verbatim_text(self) -> bool:
        """Whether it holds a `#[ ]#`, which may read more columns."""
        return any(isinstance(node, Verbatim) for node in self.tree.nodes())


def pasted(expression: Opaque) -> str:
    """The expression as one operand. A trailing comment must not swallow the closing parenthesis."""
    return f"({expression.text}\n)" if "--" in expression.text else f"({expression.text})"


def is_self_contained(expression: Opaque) -> bool:
    """Whether the text stays inside the parentheses that it is pasted into."""
    expected = []
    for token in yql_tokens(expression.text):
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token in _CLOSERS.values():
            if not expected or expected.pop() != token:
                return False
        elif token == ";" and not expected:
            return False
    return not expected


def is_volatile(expression: Opaque) -> bool:
    tokens = yql_tokens(expression.text)
    return any(_VOLATILE.fullmatch(word) and after == "(" for word, after in itertools.pairwise(tokens))


def has_subquery(expression: Opaque) -> bool:
    tokens = yql_tokens(expression.text)
    return any(word.upper() == "SELECT" and before != "." for before, word in zip(["", *tokens], tokens, strict=False))


def has_window(expression: Opaque) -> bool:
    tokens = [token.upper() for token in yql_tokens(expression.text)]
    return any(word == "OVER" and before in (")", "NULLS") for before, word in itertools.pairwise(tokens))


def columns_read(expression: Opaque, alias: str, table: Table, aliases: set[str]) -> set[str]:
    """Every column of `table` that the text might read. COMPUTE ON is not trusted: nothing checks it."""
    names = {column.name for column in table.columns}
    if isinstance(expression, Computed) and not expression.has_verbatim_text:
        return {read.column for read in expression.reads if read.alias == alias} & names
    tokens = yql_tokens(expression.text)
    words = [token.strip("`") for token in tokens]
    has_escaped_name = any(token.startswith("`") and "\\" in token for token in tokens)
    if has_escaped_name or any(word.lower() in _WHOLE_ROW for word in words):
        return names
    others = aliases - {alias}
    return {
        word
        for at, word in enumerate(words)
        if word in names and not (at >= 2 and words[at - 1] == "." and words[at - 2] in others)
    }


def offset(expression: Opaque) -> int | None:
    """The number N, if the text is one column plus N: the usual way to keep UNION ALL parts apart."""
    text = " ".join(yql_tokens(expression.text))
    for form in _OFFSETS:
        if match := form.fullmatch(text):
            return int(match[1] + (match[2] or "0"))
    return None


def cast_target(expression: Opaque) -> Type | None:
    """The type to which an expression that has an `offset` casts its column, if it does."""
    match = re.search(r" AS (U?)Int64 ", " ".join(yql_tokens(expression.text)), re.IGNORECASE)
    return Type("Uint64" if match[1] else "Int64") if match else None


def is_unwrapped(expression: Opaque) -> bool:
    return yql_tokens(expression.text)[0].lower() == "unwrap"


def is_spelt_out(expression: Opaque, column: Type) -> bool:
    """Whether the text is one column of this type, as text and between constants, so that no two values give one."""
    tokens = ["'" if token[0] in "'\"" else token for token in yql_tokens(expression.text)]
    match = _SPELT_OUT.fullmatch(" ".join(tokens))
    if match is None:
        return False
    if match["cast"] is None:
        return column.name in TEXTS
    return column.name in {*INTEGERS, "Utf8", "Uuid"}
