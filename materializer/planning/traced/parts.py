"""`TracedPart`: a part's queries over rows that have been read already.

They take each table as a parameter. So they cost the database no read, and a level's result can be one that was
computed afresh from the sources.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.language import tree
from materializer.language.syntax import ColumnRef, JoinKind, Opaque
from materializer.language.terms import terms_of_yql
from materializer.planning import opaque
from materializer.planning.access import KEYS, column_of, select
from materializer.planning.conversion import as_lookup_key, same_wire_value
from materializer.planning.groups.totals import COUNTED
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.from_clause import FromClause
from materializer.planning.joins.join import constant_key
from materializer.planning.joins.lowered import Cell, Nest, shape_of
from materializer.planning.joins.ownership import origins
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.lowering.expressions import computed
from materializer.planning.opaque import Computed
from materializer.planning.schema import Column, Key, Table
from materializer.planning.traced.wording import Wording
from materializer.planning.yql import Query, quote


class Condition(NamedTuple):
    """One term of a part's filter. `words` is None for one that only serves the way in which the view is kept."""

    yql: str
    words: str | None
    cells: tuple[Cell, ...]


class Stage(NamedTuple):
    """A part's first joins, which are to the tables in `aliases`, and the inner join that follows if one does."""

    shape: Nest
    aliases: tuple[str, ...]
    following: str | None


class TracedPart:
    """One part, which gives these `columns`. It belongs to a `route`, by whose `unit` it is parked, unless it has none.

    Attributes:
        tables: By alias, with the main table first. `names` has them as the part knows them.
        read: By alias, the columns of the table's parameter.
        main_key_copies: The outputs that hold a column of the main key, each with that column.
        constants: Those of its key columns that are the same in all its rows.
    """

    def __init__(
        self, part: BoundPart, columns: Sequence[Column], wording: Wording, route: RoutePlan | None, unit: Sequence[str]
    ) -> None:
        self._part = part
        self.wording = wording
        self.columns = tuple(columns)
        self.route = route
        self.unit = tuple(unit)
        self.position = part.part.position
        self.main = part.main.source.alias
        self.tables: dict[str, Table] = {alias: join.table for alias, join in part.joins.items()}
        self.names = {alias: join.source.table for alias, join in part.joins.items()}
        self.constants = part.answers.constants
        self.read = {
            alias: tuple(c for c in table.columns if c.name in part.used_columns(alias).union(table.key))
            for alias, table in self.tables.items()
        }
        self.cell_words = functools.cache(self._cell_words)
        self.join_words = functools.cache(self._join_words)
        self.main_alone = Nest((self.main,))
        key = self.tables[self.main].key
        self.main_key_copies = {name: column for name, column in self.copies(self.main).items() if column in key}
        self.parameters = {alias: f"rows{at}" for at, alias in enumerate(self.tables)}
        self.substitutes = {alias: f"AS_TABLE(${name}) AS {quote(alias)}" for alias, name in self.parameters.items()}

    # How its columns and tables hang together

    def is_inner(self, alias: str) -> bool:
        return self._part.joins[alias].source.kind is not JoinKind.LEFT

    def copies(self, alias: str) -> dict[str, str]:
        """The outputs that hold a column of this table as it is, each with that column."""
        found = {
            column.name: value.column
            for column in self.columns
            if isinstance(value := self._part.outputs.get(column.name), ColumnRef)
            and value.alias == alias
            and same_wire_value(self._part.cell_type((alias, value.column)), column.type)
        }
        if alias == self.main:
            found |= {name: each.reads[0] for name, each in origins(self._part, self.columns).items() if each.copy}
        return found

    def links_back(self, alias: str) -> tuple[str, dict[str, str]] | None:
        """An earlier table that this one is joined to, and for some columns of this one the equal ones of that."""
        part = self._part
        alike = [
            (column, cell)
            for column, cell in part.joins[alias].links
            if same_wire_value(part.cell_type(cell), part.cell_type((alias, column)))
        ]
        if not alike:
            return None
        parent = alike[0][1][0]
        return parent, {column: name for column, (other, name) in alike if other == parent}

    def leads_back(self, alias: str) -> bool:
        """Whether `links_back` goes all the way to the main table."""
        back = self.links_back(alias)
        return alias == self.main or (back is not None and self.leads_back(back[0]))

    def has_one_partner(self, alias: str) -> bool:
        return set(self.tables[alias].key) <= set(self.joined_by(alias))

    def joined_by(self, alias: str) -> tuple[str, ...]:
        return self._part.joins[alias].columns

    def linked_cells(self, alias: str) -> list[Cell]:
        return list(dict.fromkeys(cell for _, cell in self._part.joins[alias].all_links))

    def outputs_within(self, aliases: Sequence[str], names: Sequence[str]) -> list[Column]:
        """Those of these outputs that read no other tables."""
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in names if {alias for alias, _ in self._output_cells(name)} <= set(aliases)]

    def reads_rows(self, output: str) -> bool:
        return bool(self._output_cells(output))

    def units_giving(self, keys: Sequence[Mapping[str, object]]) -> list[Key]:
        """The only units that can give these keys, if they are whole ones and tell that."""
        if not self.route or not self.unit or any(row.keys() != set(self.route.view_key) for row in keys):
            return []
        units = [self.route.invert(tuple(row[name] for name in self.route.view_key)) for row in keys]
        return [] if None in units else list(filter(None, units))

    def is_counted(self, row: Mapping[str, object]) -> bool:
        """With SKIP_DELETES, a part gives members that its conditions leave out too."""
        return not (self.wording.view.skip_deletes and self.wording.levels) or bool(row.get(COUNTED, True))

    def _output_cells(self, name: str) -> Sequence[Cell]:
        value = self._part.outputs.get(name)
        if isinstance(value, ColumnRef):
            return [(value.alias, value.column)]
        return self._cells(value) if isinstance(value, Opaque) else ()

    def _cells(self, expression: Opaque) -> tuple[Cell, ...]:
        return tuple((alias, name) for alias in self.tables for name in sorted(self._part.reads(expression, alias)))

    @functools.cached_property
    def stages(self) -> list[Stage]:
        """Those before and after each inner join. The last has all the joins."""
        members = shape_of(self._part.part).members
        following = [*(each if isinstance(each, str) else None for each in members), None]
        counts = (
            n for n in range(1, len(members) + 1) if following[n] or n == len(members) or (n > 1 and following[n - 1])
        )
        return [Stage(shape := Nest(members[:n]), tuple(shape.aliases()), following[n]) for n in counts]

    # Its words

    def _cell_words(self, cell: Cell) -> str | None:
        return self.wording.column(self.names[cell[0]], *cell)

    def output_words(self, name: str) -> str | None:
        value = self._part.outputs.get(name)
        if isinstance(value, ColumnRef):
            return self.cell_words((value.alias, value.column))
        return None

    def _join_words(self, alias: str) -> str:
        """The equalities by which a table is joined."""
        join = self._part.joins[alias]
        terms = (self.wording.written(tree.Constant("", position=each.position)) for each in join.source.on)
        written = list(terms)
        if written and all(written) and not join.computed_links:
            return "ON " + " AND ".join(dict.fromkeys(map(str, written)))
        if join.links and not join.computed_links:
            sides = ((self.cell_words((alias, column)), self.cell_words(cell)) for column, cell in join.links)
            return "ON " + " AND ".join(f"{ours} = {theirs}" for ours, theirs in sides)
        return f"to {self.wording.table(self.names[alias])}"

    @functools.cached_property
    def conditions(self) -> list[Condition]:
        where = self._part.part.where
        counted = self._part.outputs.get(COUNTED)
        if where is None and self.wording.view.skip_deletes and isinstance(counted, Computed):
            return list(self._terms(counted.tree.operands[0]))
        if isinstance(where, Computed):
            return sorted(self._terms(where.tree), key=lambda each: each.words is not None)
        terms = (attrs.evolve(where, text=text) for text in terms_of_yql(where.text)) if where else ()
        return [Condition(opaque.pasted(term), term.text, self._cells(term)) for term in terms]

    def _terms(self, condition: tree.Expression) -> Iterator[Condition]:
        for term in tree.conjuncts(condition):
            expression = computed(term)
            words = self.wording.written(term)
            columns = [node for node in term.nodes() if isinstance(node, tree.Column)]
            # A LEFT JOIN whose rows are grouped is split in two, and this test tells the halves apart.
            is_ours = tree.is_operation(term, "IS NULL") and any(
                self._part.joins[each.alias].source.position == term.position for each in columns
            )
            if words is None and not is_ours:
                words = self.wording.expression(term, self.names)
            in_order = dict.fromkeys([*((each.alias, each.name) for each in columns), *self._cells(expression)])
            yield Condition(opaque.pasted(expression), None if is_ours else words, tuple(in_order))

    # Its queries

    def _query(self, outputs: Sequence[str], shape: Nest, most: int) -> Query:
        part = self._part
        joins = {alias: part.joins[alias] for alias in shape.aliases()}
        clause = FromClause(joins, shape, {}, part.reads, part.used_columns, self.substitutes, (), (), KEYS)
        named = [f"{value} AS sys_v{at}" for at, value in enumerate(outputs)]
        return self.over_rows(select(named, *clause.items()), tuple(joins), most)

    def over_rows(self, body: str, aliases: Sequence[str], most: int) -> Query:
        """A SELECT that reads the `substitutes` of these tables. It stops one row beyond `most`."""
        return Query(f"{body}\nLIMIT {most + 1};", {self.parameters[alias]: self.read[alias] for alias in aliases})

    def _sought(self, alias: str) -> list[str]:
        join = self._part.joins[alias]
        types = {column.name: column.type for column in join.table.columns}
        values = {name: constant_key(value, types[name]) for name, value in join.constants}
        values |= {link.column: link.forward(column_of(*link.cell)) for link in join.computed_links}
        values = {name: f"CAST({value} AS {types[name].name})" for name, value in values.items()}
        for name, cell in join.links:
            kind = self._part.cell_type(cell)
            value = as_lookup_key(column_of(*cell), kind, types[name])
            values[name] = value if kind.name == types[name].name else f"CAST({value} AS {types[name].name})"
        return [values[name] for name in join.columns]

    def sought(self, alias: str, most: int) -> Query:
        """The query for the values in `joined_by` that the earlier tables may seek in this one."""
        aliases = list(self.tables)
        earlier = aliases[: aliases.index(alias)]
        shape = Nest(tuple(each if self.is_inner(each) else Nest((each,)) for each in earlier))
        return self._query(self._sought(alias), shape, most)

    def identity(self, alias: str) -> tuple[str, ...]:
        """The columns that tell a table's rows apart, and a row from none."""
        return tuple(dict.fromkeys([*self.tables[alias].key, *self.joined_by(alias)[:1]]))

    def combinations(self, stage: Stage, outputs: Sequence[Column], most: int, *, judged: bool = False) -> Query:
        """The query for the rows that a stage joins, by the `identity` of each.

        Then come these outputs, and either what the following join seeks or, if it is `judged`, the number of the
        first condition that is not true. That counts from 1, is negative for a NULL, and 0 for none.
        """
        values = [column_of(alias, name) for alias in stage.aliases for name in self.identity(alias)]
        values += [self._part.value_yql(column, strict=False) for column in outputs]
        values += self._sought(stage.following) if stage.following else []
        values += [self._first_failure()] if judged else []
        return self._query(values, stage.shape, most)

    def _first_failure(self) -> str:
        """A condition may fail the query unless the earlier ones hold, so none is evaluated without them."""
        numbered = enumerate((each.yql for each in self.conditions), 1)
        cases = " ".join(f"WHEN {yql} IS NULL THEN -{at} WHEN NOT {yql} THEN {at}" for at, yql in numbered)
        return f"CASE {cases} ELSE 0 END" if cases else "0"

    def rows(self, most: int) -> Query:
        """The query that the view is kept by."""
        body = self._part.select(self._part.values_yql(self.columns), substitutes=self.substitutes)
        return self.over_rows(body, tuple(self.tables), most)

    def values(self, rows: Mapping[str, Sequence[Mapping[str, object]]], query: Query) -> dict[str, object]:
        """A query's parameters, from the rows of the tables by alias."""
        return {
            name: [tuple(row[column.name] for column in self.read[alias]) for row in rows[alias]]
            for alias, name in self.parameters.items()
            if name in query.parameters
        }
