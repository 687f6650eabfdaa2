"""The FROM of a part's queries, in shapes that YDB runs as look-ups.

YQL's ON takes only equalities. A LEFT JOIN's further conditions cannot move to WHERE, since a row whose partners all
fail them must stay. So each goes into the first of these that can take it:

- One that reads only the joined table filters that in a subquery, unless it reads the first column of the index in
  use, which would cost the look-up.
- One that reads only a table which the join links to makes the sought value NULL.
- Otherwise the pairs that pass are found by an inner join, and the LEFT JOIN is to those. So is a nest of tables.

YQL computes an expression in ON as a column of the table that it reads, and never looks up a table with such a column.
So that table is looked up in a subquery first: the main table with its keys, and any other as its side of some pairs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.language.syntax import JoinKind, Opaque
from materializer.planning import opaque
from materializer.planning.access import Nulls, best_access, column_of, keyed_source, named, select
from materializer.planning.conversion import as_lookup_key
from materializer.planning.joins.join import Join, constant_key
from materializer.planning.joins.lowered import Cell, Nest
from materializer.planning.schema import Type
from materializer.planning.yql import quote

_Member = str | Nest
_MOST_ITEMS = 1000


class TooManyJoins(Exception):
    """Joins whose pairs each depend on the pairs of the one before, which doubles the query each time."""


class _Joined(NamedTuple):
    """The FROM items of one member, and the earlier tables over which their ON has an expression."""

    items: list[str]
    computed_from: set[str]


class _RowKey(NamedTuple):
    """One of the values that tell a table's rows apart. It is never NULL, which a key may be and no join matches."""

    alias: str
    yql: str
    is_computed: bool


def _subquery(query: str, alias: str) -> str:
    return f"(\n{query}\n) AS {quote(alias)}"


def _aliases(members: Sequence[_Member]) -> list[str]:
    return list(Nest(tuple(members)).aliases())


@attrs.define
class FromClause:
    """The writer of one query's FROM.

    Attributes:
        cell_gates: By cell, a condition that must hold before its value is sought.
        reads: Gives the columns that an expression reads of the table with some alias.
        used_columns: Gives all that the part reads of that table.
        substitutes: By alias, sources to read in place of tables.
        by: The main table's columns that are in `$keys`, with these `nulls`. With none, all its rows are read.
        keys: The table that has those keys.
    """

    joins: Mapping[str, Join]
    shape: Nest
    cell_gates: Mapping[Cell, Opaque]
    reads: Callable[[Opaque, str], set[str]]
    used_columns: Callable[[str], set[str]]
    substitutes: Mapping[str, str]
    by: Sequence[str]
    nulls: Nulls
    keys: str
    _constants: dict[tuple[str, int], str] = attrs.field(init=False, factory=dict)
    _constants_row: list[str] = attrs.field(init=False, factory=list)
    _written: int = attrs.field(init=False, default=0)

    def items(self) -> tuple[list[str], list[str]]:
        """FROM items, and the WHERE conditions that go with them."""
        self._constants_row = self._literals()
        return self._items(self.shape.members)

    def _literals(self) -> list[str]:
        """YQL takes no literal in ON, so literals come from a one-row subquery. These are its outputs."""
        literals: list[str] = []
        for alias, join in self.joins.items():
            for at, (column, literal) in enumerate(join.constants):
                value = constant_key(literal, self._type((alias, column)))
                self._constants[alias, at] = f"sys_const.sys_c{len(literals)}"
                literals.append(f"{value} AS sys_c{len(literals)}")
        return literals

    def _type(self, cell: Cell) -> Type:
        return self.joins[cell[0]].table.select((cell[1],))[0].type

    def _table(self, alias: str, columns: Sequence[str]) -> str:
        return self.substitutes.get(alias) or best_access(self.joins[alias].table, columns).source(alias)

    def _items(self, members: Sequence[_Member]) -> tuple[list[str], list[str]]:
        """Goes from the last member to the first, since a join decides which earlier tables must be subqueries."""
        self._written += len(members)
        if self._written > _MOST_ITEMS:
            raise TooManyJoins
        items: list[str] = []
        computed_from: set[str] = set()
        for at in range(len(members) - 1, 0, -1):
            member = members[at]
            kind, nest = ("LEFT", member) if isinstance(member, Nest) else ("INNER", Nest((member,)))
            joined = self._looked_up(kind, nest) if computed_from.isdisjoint(nest.aliases()) else None
            joined = joined or self._joined_to_pairs(kind, nest, members[:at])
            items[:0] = joined.items
            computed_from |= joined.computed_from
        start, conditions = self._start(is_subquery=members[0] in computed_from or self._joins_by_null(members))
        return start + items, conditions

    def _joins_by_null(self, members: Sequence[_Member]) -> bool:
        """Whether an inner join links to a column of the main table that is sought as NULL.

        YDB would copy that IS NULL to the joined table, and read every row that has NULL there, to join none.
        """
        sought = {(members[0], name) for name, is_null in zip(self.by, self.nulls, strict=True) if is_null}
        inner = (self.joins[member] for member in members if isinstance(member, str))
        return any(cell in sought for join in inner for _, cell in join.all_links)

    def _start(self, *, is_subquery: bool) -> tuple[list[str], list[str]]:
        main = next(iter(self.joins))
        columns = [column_of(main, name) for name in self.by]
        items, conditions = keyed_source(self._table(main, self.by), columns, self.nulls, keys=self.keys)
        if is_subquery:
            items = [_subquery(select(self._outputs(main), items, conditions), main)]
            conditions = []
        if self._constants_row:
            items[:1] = [f"(SELECT {', '.join(self._constants_row)}) AS sys_const", f"CROSS JOIN {items[0]}"]
        return items, conditions

    def _on(self, alias: str, gates: Mapping[str, Sequence[Opaque]]) -> tuple[str, set[str]]:
        """The equalities, and the tables that they compute from. `gates` are conditions, by the table they read."""
        join = self.joins[alias]
        sought = [
            (column, cell, as_lookup_key(column_of(*cell), self._type(cell), self._type((alias, column))))
            for column, cell in join.links
        ]
        sought += [(link.column, link.cell, link.forward(column_of(*link.cell))) for link in join.computed_links]
        equalities = []
        computed_from = set(gates)
        for column, cell, value in sought:
            gate = " AND ".join(map(opaque.pasted, gates.get(cell[0], ())))
            if cell in self.cell_gates:
                value = f"IF({opaque.pasted(self.cell_gates[cell])}, {value}, NULL)"
            equalities.append(f"{column_of(alias, column)} = {f'IF({gate}, {value}, NULL)' if gate else value}")
            if value != column_of(*cell):
                computed_from.add(cell[0])
        constants = enumerate(join.constants)
        equalities += [f"{column_of(alias, column)} = {self._constants[alias, at]}" for at, (column, _) in constants]
        return " AND ".join(equalities), computed_from

    def _tables_read(self, condition: Opaque) -> set[str]:
        return {alias for alias in self.joins if self.reads(condition, alias)}

    def _looked_up(self, kind: str, nest: Nest) -> _Joined | None:
        """The join that looks its one table up, unless some condition has no place in such a one."""
        [alias, *more] = nest.aliases()
        if more:
            return None
        join = self.joins[alias]
        first_column = best_access(join.table, join.columns).order[0]
        parents = {parent for _, (parent, _) in join.all_links}
        filters = []
        gates: dict[str, list[Opaque]] = {}
        for condition in nest.conditions:
            read = self._tables_read(condition)
            if read <= {alias} and first_column not in self.reads(condition, alias):
                filters.append(opaque.pasted(condition))
            elif len(read) == 1 and read <= parents:
                gates.setdefault(read.pop(), []).append(condition)
            else:
                return None
        table = self._table(alias, join.columns)
        if filters:
            table = _subquery(select(self._outputs(alias), [table], filters), alias)
        on, computed_from = self._on(alias, gates)
        return _Joined([f"{kind} JOIN {table} ON {on}"], computed_from)

    def _joined_to_pairs(self, kind: str, nest: Nest, earlier: Sequence[_Member]) -> _Joined:
        """A join for each of the nest's tables, to its side of the pairs that pass.

        A pair names its rows by their keys. The first join matches the left row by those, and the others the pair.
        """
        left = self._needed_by(nest, earlier)
        left_keys = self._row_keys(_aliases(left))
        keys = [f"{key.yql} AS sys_r{at}" for at, key in enumerate(left_keys + self._row_keys(list(nest.aliases())))]
        first = next(nest.aliases())
        items = []
        for alias in nest.aliases():
            sources, conditions = self._items([*left, *nest.members])
            conditions += [f"Likely{opaque.pasted(each)}" for each in nest.conditions]
            pairs = select([*self._outputs(alias), *keys], sources, conditions)
            sought = [f"{quote(first)}.sys_r{at}" for at in range(len(keys))]
            if alias == first:
                sought = [key.yql for key in left_keys]
            on = " AND ".join(f"{quote(alias)}.sys_r{at} = {key}" for at, key in enumerate(sought))
            items.append(f"{kind} JOIN {_subquery(pairs, alias)} ON {on}")
        return _Joined(items, {key.alias for key in left_keys if key.is_computed})

    def _needed_by(self, nest: Nest, earlier: Sequence[_Member]) -> list[_Member]:
        """The main table, and the other earlier members on which the nest's partners depend."""
        wanted = self._depended_on(nest)
        needed: list[_Member] = []
        for member in reversed(earlier[1:]):
            if not wanted.isdisjoint(_aliases([member])):
                needed.insert(0, member)
                wanted |= self._depended_on(member)
        return [earlier[0], *needed]

    def _depended_on(self, member: _Member) -> set[str]:
        nest = Nest((member,))
        linked = {parent for alias in nest.aliases() for _, (parent, _) in self.joins[alias].all_links}
        return linked.union(*map(self._tables_read, nest.all_conditions()))

    def _row_keys(self, aliases: Sequence[str]) -> list[_RowKey]:
        keys = []
        for alias in aliases:
            join = self.joins[alias]
            for column in (each for each in join.table.key_columns if each.name not in join.columns):
                value = column_of(alias, column.name)
                may_be_null = column.type.optional or join.source.kind is JoinKind.LEFT
                yql = f"COALESCE('=' || CAST({value} AS String), '')" if may_be_null else value
                keys.append(_RowKey(alias, yql, may_be_null))
        return keys

    def _outputs(self, alias: str) -> list[str]:
        table = self.joins[alias].table
        used = self.used_columns(alias).union(table.key)
        return named(alias, [column.name for column in table.columns if column.name in used])
