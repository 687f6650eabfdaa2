"""Quoting, and queries with typed parameters. All user text reaches YQL through here."""

import functools
from collections.abc import Mapping

import attrs

from materializer.planning.schema import Column, Type

RowList = tuple[Column, ...]
"""The type of a `List<Struct<...>>` parameter."""


def _escape(text: str, mark: str) -> str:
    return "".join(_escape_character(character, mark) for character in text)


def _escape_character(character: str, mark: str) -> str:
    if character in (mark, "\\"):
        return f"\\{character}"
    if character < " " or character == "\x7f":
        return f"\\x{ord(character):02x}"
    return character


@functools.lru_cache(maxsize=4096)
def quote(name: str) -> str:
    return f"`{_escape(name, '`')}`"


def bytes_literal(data: bytes) -> str:
    return "'" + "".join(_escape(chr(b), "'") if b < 0x80 else f"\\x{b:02x}" for b in data) + "'"


def _declared(kind: Type | RowList) -> str:
    if isinstance(kind, Type):
        return str(kind)
    return f"List<Struct<{', '.join(f'{quote(column.name)}: {column.type}' for column in kind)}>>"


@attrs.frozen(eq=False)
class Query:
    """YQL and the types of its parameters, whose names are given without the `$`.

    The client gives up reading the result of one that `is_bounded` as soon as that is too large to hold.
    """

    body: str
    parameters: Mapping[str, Type | RowList] = attrs.field(factory=dict)
    is_bounded: bool = False

    @functools.cached_property
    def bounded(self) -> "Query":
        return attrs.evolve(self, is_bounded=True)

    @functools.cached_property
    def text(self) -> str:
        # YDB 24.4 refuses a parameter that is not declared.
        declarations = (f"DECLARE ${name} AS {_declared(kind)};\n" for name, kind in self.parameters.items())
        return "".join(declarations) + self.body
