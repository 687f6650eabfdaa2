"""A view's parts tied to real tables: their joins, the types of their outputs, and their YQL."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.language.syntax import ColumnRef, Expression, JoinKind, Literal, Number, Opaque, Part, Source, String
from materializer.planning import opaque
from materializer.planning.access import Nulls, best_access, column_of, keyed_source, select
from materializer.planning.conversion import INTEGERS, as_lookup_key, conversion, converted
from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import bytes_literal, quote

Cell = tuple[str, str]
"""A table alias and one of its columns."""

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


@attrs.frozen
class Join:
    """A source, with its ON clause as `links` to earlier tables and `constants`, both by its own column."""

    source: Source
    table: Table
    links: tuple[tuple[str, Cell], ...]
    constants: tuple[tuple[str, Literal], ...]

    @classmethod
    def of(cls, source: Source, table: Table) -> "Join":
        links = []
        constants = []
        for equality in source.on:
            own = equality.left
            other = equality.right
            if not (isinstance(own, ColumnRef) and own.alias == source.alias):
                own, other = other, own
            assert isinstance(own, ColumnRef)
            if isinstance(other, ColumnRef):
                links.append((own.column, (other.alias, other.column)))
            else:
                constants.append((own.column, other))
        return cls(source, table, tuple(links), tuple(constants))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for column, _ in (*self.links, *self.constants)))

    def is_unique_on(self, columns: Iterable[str]) -> bool:
        given = set(columns)
        unique = [index.columns for index in self.table.indexes if index.unique]
        return any(given >= set(key) for key in (self.table.key, *unique))

    @property
    def multiplies(self) -> bool:
        """Whether it may join several rows to one. The main table, which has no ON clause, does not."""
        return bool(self.source.on) and not self.is_unique_on(self.columns)


@attrs.frozen
class Answers:
    """What the server said about one part, by output name.

    `key_functions` are the opaque outputs that compile over the main key alone, and `constants` are the
    values of the view's key columns that read no column at all.
    """

    types: Mapping[str, Type] = attrs.field(factory=dict)
    key_functions: frozenset[str] = frozenset()
    constants: Mapping[str, object] = attrs.field(factory=dict)


@attrs.frozen(eq=False)
class BoundPart:
    """A part tied to its tables. `joins` are by alias, in the order written, so the main table is the first."""

    part: Part
    joins: Mapping[str, Join]
    answers: Answers = Answers()

    @classmethod
    def of(cls, part: Part, tables: Mapping[str, Table]) -> "BoundPart":
        return cls(part, {source.alias: Join.of(source, tables[source.table]) for source in part.sources})

    @property
    def main(self) -> Join:
        return self.joins[self.part.main.alias]

    @functools.cached_property
    def outputs(self) -> dict[str, Expression]:
        return {output.name: output.expression for output in self.part.outputs}

    def cell_type(self, cell: Cell) -> Type:
        return self.joins[cell[0]].table.select((cell[1],))[0].type

    def output_type(self, name: str) -> Type:
        match expression := self.outputs.get(name):
            case ColumnRef(alias, column):
                kind = self.cell_type((alias, column))
                return kind.nullable(kind.optional or self.joins[alias].source.kind is JoinKind.LEFT)
            case Number() | String():
                return literal_type(expression)
            case Opaque():
                return self.answers.types[name]
            case _:
                return Type("Null", optional=True)

    def is_stored_exactly(self, column: Column) -> bool:
        """Whether the output can go to this view column with no rounding, so that distinct values stay distinct."""
        way = conversion(self.output_type(column.name), column.type)
        return way is not None and not way.rounds

    def reads(self, expression: Opaque, alias: str) -> set[str]:
        return opaque.columns_read(expression, alias, self.joins[alias].table, set(self.joins))

    def key_columns_read(self, expression: Opaque) -> tuple[str, ...]:
        read = self.reads(expression, self.main.source.alias)
        return tuple(name for name in self.main.table.key if name in read)

    def is_constant(self, name: str) -> bool:
        expression = self.outputs.get(name)
        if isinstance(expression, Opaque):
            return name in self.answers.key_functions and not self.key_columns_read(expression)
        return not isinstance(expression, ColumnRef)

    def used_columns(self, alias: str) -> set[str]:
        """The columns of this table whose change can change the part's result."""
        cells = [(e.alias, e.column) for e in self.outputs.values() if isinstance(e, ColumnRef)]
        cells += [cell for join in self.joins.values() for _, cell in join.links]
        used = {column for owner, column in cells if owner == alias} | set(self.joins[alias].columns)
        return used.union(*(self.reads(expression, alias) for expression in self.part.opaques()))

    def raw_yql(self, name: str) -> str:
        match expression := self.outputs.get(name):
            case ColumnRef(alias, column):
                return column_of(alias, column)
            case Number() | String():
                return literal_yql(expression)
            case Opaque():
                return opaque.pasted(expression)
            case _:
                return "NULL"

    def value_yql(self, column: Column, *, strict: bool = True) -> str:
        """The part's value for a view column, in that column's type."""
        return converted(self.raw_yql(column.name), self.output_type(column.name), column, strict=strict)

    def values_yql(self, columns: Iterable[Column], *, strict: bool = True) -> list[str]:
        return [f"{self.value_yql(column, strict=strict)} AS {quote(column.name)}" for column in columns]

    def select(
        self,
        outputs: Iterable[str],
        by: Sequence[str] = (),
        nulls: Nulls = (),
        *,
        filtered: bool = True,
        substitutes: Mapping[str, str] | None = None,
    ) -> str:
        """The part as YQL, over the main rows whose columns `by` are in `$keys`, or over all of them.

        `substitutes` gives, by alias, sources to read in place of tables.
        """

        def source(join: Join, columns: Iterable[str]) -> str:
            alias = join.source.alias
            return (substitutes or {}).get(alias) or best_access(join.table, columns).source(alias)

        main, *joined = self.joins.values()
        sources, conditions = keyed_source(source(main, by), [column_of(main.source.alias, c) for c in by], nulls)
        # YQL takes no literal in ON, so literals come from a one-row subquery.
        literals: list[str] = []
        for join in joined:
            alias = join.source.alias
            on = []
            for column, cell in join.links:
                value = as_lookup_key(column_of(*cell), self.cell_type(cell), self.cell_type((alias, column)))
                on.append(f"{column_of(alias, column)} = {value}")
            for column, literal in join.constants:
                on.append(f"{column_of(alias, column)} = sys_const.sys_c{len(literals)}")
                kind = literal_type(literal, in_join=True)
                value = as_lookup_key(literal_yql(literal, in_join=True), kind, self.cell_type((alias, column)))
                literals.append(f"{value} AS sys_c{len(literals)}")
            sources.append(f"{join.source.kind.value} {source(join, join.columns)} ON {' AND '.join(on)}")
        if literals:
            sources[:1] = [f"(SELECT {', '.join(literals)}) AS sys_const", f"CROSS JOIN {sources[0]}"]
        if filtered and self.part.where:
            # Pushed below a join, a filter on a key column can turn its look-up into a scan. Likely keeps it above.
            where = opaque.pasted(self.part.where)
            conditions.append(f"Likely{where}" if by else where)
        return select(outputs, sources, conditions)
