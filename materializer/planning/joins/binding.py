"""A view's parts tied to real tables: their joins, the types of their outputs, and their YQL."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from materializer.language.syntax import ColumnRef, Expression, JoinKind, Number, Opaque, Part, String
from materializer.planning import opaque
from materializer.planning.access import KEYS, Nulls, column_of, select
from materializer.planning.conversion import conversion, converted
from materializer.planning.joins.from_clause import FromClause
from materializer.planning.joins.join import Join, literal_type, literal_yql
from materializer.planning.joins.lowered import Cell, LoweredPart, shape_of, with_conditions_only_in
from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import quote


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
        links = part.links if isinstance(part, LoweredPart) else {}
        return cls(part, {s.alias: Join.of(s, tables[s.table], links.get(s.alias, ())) for s in part.sources})

    @property
    def main(self) -> Join:
        return self.joins[self.part.main.alias]

    @property
    def multiplies(self) -> bool:
        """Whether one key of its main table may give several rows."""
        return any(join.multiplies for join in self.joins.values())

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

    def columns_read(self, name: str) -> tuple[ColumnRef, ...]:
        """Those that an output of plain SQL reads."""
        output = self.outputs[name]
        if isinstance(output, ColumnRef):
            return (output,)
        return output.reads if isinstance(output, Opaque) else ()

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
        cells += [cell for join in self.joins.values() for _, cell in join.all_links]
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
        keys: str = KEYS,
    ) -> str:
        """The part as YQL, over the main rows whose columns `by` are in `$keys`, or over all of them.

        One that is not `filtered` has only the joins' equalities.
        `substitutes` gives, by alias, sources to read in place of tables, and `keys` one in place of `$keys`.
        """
        shape = shape_of(self.part if filtered else with_conditions_only_in(self.part, lambda _: False))
        gates = self.part.gates if isinstance(self.part, LoweredPart) else {}
        clause = FromClause(self.joins, shape, gates, self.reads, self.used_columns, substitutes or {}, by, nulls, keys)
        sources, conditions = clause.items()
        if filtered and self.part.where:
            # Pushed below a join, a filter on a key column can turn its look-up into a scan. Likely keeps it above.
            where = opaque.pasted(self.part.where)
            conditions.append(f"Likely{where}" if by else where)
        return select(outputs, sources, conditions)
