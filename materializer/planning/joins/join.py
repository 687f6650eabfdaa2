"""`Join`: one source of a part tied to its table, and the literals that an ON may hold."""

from collections.abc import Iterable

import attrs

from materializer.language.syntax import ColumnRef, Expression, JoinKind, Literal, Number, Opaque, Source
from materializer.planning.conversion import INTEGERS, as_lookup_key
from materializer.planning.joins.lowered import Cell, ComputedLink
from materializer.planning.opaque import pasted
from materializer.planning.schema import Table, Type
from materializer.planning.yql import bytes_literal

_INTEGER_SUFFIXES = {"Int32": "", "Int64": "l", "Uint64": "ul"}


def literal_type(literal: Literal, *, in_join: bool = False) -> Type:
    if isinstance(literal, Number):
        return Type(next((name for name in ("Int32", "Int64") if literal.value in INTEGERS[name]), "Uint64"))
    return Type("Utf8" if literal.suffix == "u" or (in_join and not literal.suffix) else "String")


def literal_yql(literal: Literal, *, in_join: bool = False) -> str:
    kind = literal_type(literal, in_join=in_join).name
    if isinstance(literal, Number):
        # A negative literal is a negated positive one, which may not have the same type.
        if literal.value in (INTEGERS["Int32"].start, INTEGERS["Int64"].start):
            return f"{kind}('{literal.value}')"
        return f"{literal.value}{_INTEGER_SUFFIXES[kind]}"
    text = bytes_literal(literal.value)
    return f"{text}u" if kind == "Utf8" else text


def constant_key(constant: Literal | Opaque, column: Type) -> str:
    """YQL for a constant of an ON, by which a column of this type is looked up."""
    if isinstance(constant, Opaque):
        cast = f"CAST({pasted(constant)} AS {column.name})"
        return f"IF({cast} = {pasted(constant)}, {cast}, NULL)"
    return as_lookup_key(literal_yql(constant, in_join=True), literal_type(constant, in_join=True), column)


@attrs.frozen
class Join:
    """A source, with the equalities of its ON by its own column: `links` to earlier tables, and `constants`."""

    source: Source
    table: Table
    links: tuple[tuple[str, Cell], ...]
    constants: tuple[tuple[str, Literal | Opaque], ...]
    computed_links: tuple[ComputedLink, ...] = ()

    @classmethod
    def of(cls, source: Source, table: Table, computed_links: tuple[ComputedLink, ...] = ()) -> "Join":
        links = []
        constants = []
        for equality in source.on:
            own: Expression = equality.left
            other = equality.right
            if not (isinstance(own, ColumnRef) and own.alias == source.alias):
                own, other = other, own
            assert isinstance(own, ColumnRef)
            if isinstance(other, ColumnRef):
                links.append((own.column, (other.alias, other.column)))
            else:
                constants.append((own.column, other))
        return cls(source, table, tuple(links), tuple(constants), computed_links)

    @property
    def is_main(self) -> bool:
        return self.source.kind is JoinKind.MAIN

    @property
    def all_links(self) -> tuple[tuple[str, Cell], ...]:
        """Each column with the cell that decides its value, by a copy or by an expression."""
        return (*self.links, *((link.column, link.cell) for link in self.computed_links))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for column, _ in (*self.all_links, *self.constants)))

    def is_unique_on(self, columns: Iterable[str]) -> bool:
        given = set(columns)
        unique = [index.columns for index in self.table.indexes if index.unique]
        return any(given >= set(key) for key in (self.table.key, *unique))

    @property
    def multiplies(self) -> bool:
        """Whether it may join several rows to one. The main table, which has no ON clause, does not."""
        return not self.is_main and not self.is_unique_on(self.columns)
