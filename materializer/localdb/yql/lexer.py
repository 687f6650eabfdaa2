"""Text to tokens, and the values of literal tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import numbers, types
from materializer.localdb.values.escapes import unescape
from materializer.localdb.yql.syntax import Literal

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<word>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<quoted>`(?:[^`\\]|\\.|``)*`)
    |(?P<VARIABLE>\$(?:[A-Za-z_][A-Za-z0-9_]*|`[^`]+`))
    |(?P<STRING>(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:@@.*?@@)+@?)(?i:[suyj]|p[tbv]?)?)
    |(?P<REAL>(?<![.])[0-9]+(?:\.[0-9]*(?:[eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)(?i:f|p(?:f[48]|n)?)?)
    |(?P<INTEGER>(?i:(?:0x[0-9a-f]+|0o[0-7]+|0b[01]+|[0-9]+)[pu]?[lstibn]?))
    |(?P<mark><\||\|>|\|\||<<|>>|<=|>=|<>|!=|==|\?\?|::|->|.)""",
    re.VERBOSE | re.DOTALL,
)
_INTEGER = re.compile(r"(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[0-9]+)(u?[lst]?|p[a-z]?)")
_SUFFIX_BITS = {"l": 64, "s": 16, "t": 8}


class Lexeme(NamedTuple):
    """One token of a query's text. `kind` is the name of the group in `_TOKEN` that matched."""

    kind: str
    text: str
    offset: int


def scan(text: str) -> Iterator[Lexeme]:
    for match in _TOKEN.finditer(text):
        if match.lastgroup and match.lastgroup != "space":
            yield Lexeme(match.lastgroup, match.group(), match.start())


def unquote_name(text: str) -> str:
    return unescape(text[1:-1].encode()).decode(errors="replace")


def string_literal(text: str) -> tuple[bytes, str]:
    """The content of a string token, and the name of the type that its suffix gives."""
    end = text.rindex(text[0]) + 1
    suffix = text[end:].lower()
    if suffix.startswith("p"):
        raise unsupported("PostgreSQL literals")
    kind = {"": "String", "s": "String", "u": "Utf8", "y": "Yson", "j": "Json"}[suffix]
    if text[0] == "@":
        return text[2 : end - 2].replace("@@@@", "@@").encode(), kind
    return unescape(text[1 : end - 1].encode()), kind


def integer_literal(text: str) -> Literal:
    match = _INTEGER.fullmatch(text.lower())
    if match is None or len(text) > 80:
        raise invalid(f"Failed to parse number from string: {text}")
    digits, suffix = match.groups()
    if suffix.startswith("p"):
        raise unsupported("PostgreSQL literals")
    value = int(digits) if digits.isdigit() else int(digits, 0)
    if not suffix:
        kinds = ["Int32", "Int64", "Uint64"]
    elif suffix == "u":
        kinds = ["Uint32", "Uint64"]
    else:
        kinds = [f"{'Uint' if suffix[0] == 'u' else 'Int'}{_SUFFIX_BITS[suffix[-1]]}"]
    for kind in kinds:
        greatest = types.BOUNDS[kind][1]
        # One past the end, so that the least signed value can be written with a minus.
        if len(kinds) == 1 and types.is_signed(kind):
            greatest += 1
        if value <= greatest:
            return Literal(value, types.Type(kind))
    raise invalid(f"Failed to parse number from string: {text}, number limit overflow")


def real_literal(text: str) -> Literal:
    if "p" in text.lower():
        raise unsupported("PostgreSQL literals")
    if text[-1] in "fF":
        return Literal(numbers.to_float32(float(text[:-1])), types.FLOAT)
    return Literal(float(text), types.DOUBLE)
