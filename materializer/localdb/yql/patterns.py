"""LIKE, ILIKE, REGEXP, RLIKE and MATCH."""

import functools
import re

from materializer.localdb.status import invalid, terminated
from materializer.localdb.values import types
from materializer.localdb.values.types import BOOL, STRING, Type
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call, emit

_LIKES = ("LIKE", "ILIKE")
_LITERAL = "x"
_WITHOUT_EXPRESSION = re.compile(r"x*(%+x*)?|%+x+%+")


def _text(data: str | bytes) -> str:
    return data if isinstance(data, str) else data.decode(errors="surrogateescape")


def _pieces(pattern: str, escape: str) -> list[tuple[str, str]]:
    """Each character of a LIKE pattern with its role, which is `%`, `_` or `_LITERAL`."""
    pieces = []
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            pieces.append((character if character in "%_" else _LITERAL, character))
        elif escaped := next(characters, None):
            pieces.append((_LITERAL, escaped))
        else:
            raise invalid("LIKE pattern should not end with escape symbol")
    return pieces


@functools.lru_cache(maxsize=256)
def _compiled(word: str, pattern: str, escape: str) -> re.Pattern[str]:
    if word in _LIKES:
        parts = ({"%": ".*", "_": "."}.get(role) or re.escape(each) for role, each in _pieces(pattern, escape))
        return re.compile("".join(parts), re.DOTALL | (re.IGNORECASE if word == "ILIKE" else 0))
    try:
        return re.compile(pattern)
    except re.error as error:
        raise terminated(f"invalid regular expression: {error}") from None


def _matches(word: str, text: str | bytes | None, pattern: bytes, escape: str) -> bool:
    if text is None:
        return False
    compiled = _compiled(word, _text(pattern), escape)
    return (compiled.search if word in ("REGEXP", "RLIKE") else compiled.fullmatch)(_text(text)) is not None


def _escape_character(word: str, escape: Code) -> str:
    if word not in _LIKES:
        raise invalid(f"{word} and ESCAPE clauses should not be used together")
    if not escape.is_literal or escape.type != STRING:
        raise invalid("ESCAPE clause requires String literal argument")
    if len(escape.value) != 1 or not escape.value.isascii():
        raise invalid("ESCAPE clause requires a single ASCII character")
    if escape.value in b"%_\\":
        raise invalid("'%', '_' and '\\' are currently not supported in ESCAPE clause")
    return _text(escape.value)


def _roles(word: str, pattern: Code, escape: str) -> str | None:
    """The roles of a pattern's characters, if it is one that YDB takes apart as it compiles the query."""
    if word not in _LIKES or not pattern.is_literal:
        return None
    text = _text(pattern.value)
    roles = "".join(role for role, _ in _pieces(text, escape))
    return roles if word == "LIKE" or text.lower() == text.upper() else None


def _result_type(text: Type, roles: str | None) -> Type:
    """Optional if a test of the prefix or the suffix is joined to the regular expression."""
    has_affix = roles and (roles.startswith(_LITERAL) or ("_" in roles and roles.endswith(_LITERAL)))
    return BOOL.optional_if(text.nullable and bool(has_affix))


def match(word: str, text: Code, pattern: Code, escape: Code | None = None) -> Code:
    """NULL fails to match a regular expression. It gives NULL only with a pattern so simple that YDB needs none."""
    if text.type.kind not in types.STRINGS | {"Json", "Yson", "Null"}:
        raise invalid(f"Expected String or Utf8, but got: {text.type}")
    pattern = coercion.convert(pattern, STRING)
    character = _escape_character(word, escape) if escape else ""
    roles = _roles(word, pattern, character)
    if roles is not None and _WITHOUT_EXPRESSION.fullmatch(roles):
        return call(_matches, BOOL, word, text, pattern, character)
    return emit("{}({}, {}, {}, {})", _result_type(text.type, roles), _matches, word, text, pattern, character)
