"""Definitions, and the Java form's tree, to which plain SQL is lowered. Positions take no part in comparisons."""

import enum
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from materializer.errors import Position
from materializer.language.tree import Statement, TableName


def _position() -> Any:
    return attrs.field(eq=False, repr=False, kw_only=True)


@attrs.frozen
class ColumnRef:
    """A column, as `alias.column`. The alias is spelt as in FROM or JOIN, whatever its case at the place of use."""

    alias: str
    column: str
    position: Position = _position()


@attrs.frozen
class Number:
    """A whole number."""

    value: int
    position: Position = _position()


@attrs.frozen
class String:
    """A quoted literal. `value` has its escapes resolved; `suffix` is `u`, `s` or empty."""

    value: bytes
    suffix: str
    position: Position = _position()


@attrs.frozen
class Opaque:
    """An expression in YQL between `#[` and `]#`, trimmed. `reads` and `reads_aliases` are its COMPUTE ON list."""

    text: str
    reads: tuple[ColumnRef, ...] = ()
    reads_aliases: tuple[str, ...] = ()
    position: Position = _position()


Literal = Number | String
Expression = ColumnRef | Number | String | Opaque


@attrs.frozen
class Output:
    """One column of a part: `expression AS name`."""

    expression: Expression
    name: str
    position: Position = _position()


@attrs.frozen
class Equality:
    """One condition of a join's ON. Only lowering gives it an `Opaque`, which then reads no column."""

    left: ColumnRef | Literal
    right: Expression
    position: Position = _position()


class JoinKind(enum.Enum):
    """The way that a source enters its part. The value is the keyword that introduces it."""

    MAIN = "FROM"
    INNER = "INNER JOIN"
    LEFT = "LEFT JOIN"


@attrs.frozen
class Source:
    """A table after FROM or JOIN. The position is that of the table's name."""

    table: str
    alias: str
    kind: JoinKind
    on: tuple[Equality, ...] = ()
    position: Position = _position()


@attrs.frozen
class Part:
    """One SELECT of a view. Its first source is the main table."""

    alias: str
    outputs: tuple[Output, ...]
    sources: tuple[Source, ...]
    where: Opaque | None = None
    position: Position = _position()

    @property
    def main(self) -> Source:
        return self.sources[0]

    def opaques(self) -> Iterator[Opaque]:
        yield from (output.expression for output in self.outputs if isinstance(output.expression, Opaque))
        if self.where:
            yield self.where


@attrs.frozen
class View:
    """A view's definition. With `skip_deletes`, no row is ever deleted from its table.

    It has either `parts`, if the Java form's grammar can read it, or else `sql`. That grammar takes a little more
    than the Java tool does, and `beyond_java` names what the text has of that.
    `shadow_of` is the view that it is being built to replace, if it is a rebuild's shadow.
    """

    name: str
    parts: tuple[Part, ...]
    destination: str | None = None
    skip_deletes: bool = False
    sql: Statement | None = None
    beyond_java: tuple[str, ...] = attrs.field(default=(), eq=False)
    shadow_of: str | None = attrs.field(default=None, eq=False)
    position: Position = _position()

    @property
    def is_plain(self) -> bool:
        """Whether it was written without ASYNC, so that its handler, its inputs and its key are inferred."""
        return self.sql is not None and not self.sql.is_async

    @functools.cached_property
    def tables(self) -> tuple[TableName, ...]:
        """The tables that it reads, as it spells them. One may be there several times."""
        if self.sql:
            return self.sql.tables
        sources = (source for part in self.parts for source in part.sources)
        return tuple(TableName(source.table, source.alias, position=source.position) for source in sources)


@attrs.frozen
class Input:
    """A table whose feed a handler reads. `batch` is AS BATCH, which makes the table a dictionary."""

    table: str
    feed: str
    batch: bool = False
    is_inferred: bool = attrs.field(default=False, eq=False)
    position: Position = _position()


@attrs.frozen
class Handler:
    """A handler's definition. `consumer` is that of the CONSUMER clause, or else the one derived from the name.

    A file `only_adds` views to the default handler, which may have others from other files.
    """

    name: str
    consumer: str
    views: tuple[str, ...]
    inputs: tuple[Input, ...]
    only_adds: bool = False
    position: Position = _position()


@attrs.frozen
class Definitions:
    """The parsed definitions. The names are public, but the syntax trees that they lead to are not.

    Attributes:
        views: The views by name, in the order written.
        handlers: The handlers by name, in the order written.
    """

    views: Mapping[str, View]
    handlers: Mapping[str, Handler]
