"""Putting a branch's tables in an order in which each can be looked up, and sorting its conditions into their places.

The conditions of inner joins and of WHERE are one pool, since it makes no difference where such a one is written. A
table takes from it the equalities by which it is looked up, and what is left filters the rows.
"""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql.branches import Block, Table
from materializer.language.sql.grouping import ONLY_GROUP
from materializer.language.syntax import ColumnRef, Equality, Expression, Number, String
from materializer.planning import schema
from materializer.planning.conversion import UNKEYABLE, is_utf8
from materializer.planning.joins.lowered import Cell, ComputedLink
from materializer.planning.lowering.expressions import CannotLower, computed
from materializer.planning.lowering.faults import Faults
from materializer.planning.lowering.inversion import computed_link, invertible
from materializer.planning.opaque import is_volatile

_INVERTIBLE = (
    "One side must be a column. The other may add a constant to a column, put text around it, CAST it with no loss,"
    " or, if its table comes first, cut a time with CAST or DATE_TRUNC.\n"
    "For any other, make the expression an output of a view of its own, and join that"
)
_FINDABLE = "compare a SUM with a column that its type can hold, or make the totals a view of their own, and join that"


@attrs.frozen
class Lookup:
    """One equality by which a table's `column` is looked up. `term` is the condition that it comes from."""

    column: str
    way: Equality | ComputedLink
    term: tree.Expression
    is_exact: bool = True

    @property
    def is_constant(self) -> bool:
        return self.sought is None

    @property
    def sought(self) -> Cell | None:
        """The earlier table's cell that decides the value, unless that is a constant."""
        if isinstance(self.way, ComputedLink):
            return self.way.cell
        return (self.way.right.alias, self.way.right.column) if isinstance(self.way.right, ColumnRef) else None


@attrs.frozen
class Placed:
    """A table with the equalities by which it is looked up. The main table has none."""

    table: Table
    lookups: tuple[Lookup, ...]


@attrs.frozen
class Arranged:
    """A block in its final order, with the conditions that no look-up stands for."""

    members: tuple["Placed | Arranged", ...]
    conditions: tuple[tree.Expression, ...]

    def tables(self) -> Iterator[Placed]:
        for member in self.members:
            yield from member.tables() if isinstance(member, Arranged) else [member]


def arranged(block: Block, tables: Mapping[str, schema.Table]) -> Arranged:
    """The main table is the first one written, unless only another leads to all the rest. `tables` are by alias."""
    arranger = _Arranger(tables, Faults.of(block, tables))
    refusals = []
    for main in (member for member in block.members if isinstance(member, Table)):
        rest = Block(tuple(member for member in block.members if member is not main), block.conditions)
        try:
            found = arranger.block(rest, {main.alias}, needs_table_first=False)
        except CannotLower as refusal:
            refusals.append(refusal)
        else:
            return Arranged((Placed(main, ()), *found.members), found.conditions)
    raise refusals[0]


def aliases_read(node: tree.Expression) -> set[str]:
    return {each.alias for each in node.nodes() if isinstance(each, tree.Column | tree.Matched)}


def _all_read(block: Block) -> set[str]:
    nested = (_all_read(member) for member in block.members if isinstance(member, Block))
    return set().union(*map(aliases_read, block.conditions), *nested)


@attrs.frozen
class _Arranger:
    """The arranging of one branch, whose `tables` are by alias."""

    tables: Mapping[str, schema.Table]
    faults: Faults

    def block(self, block: Block, earlier: set[str], *, needs_table_first: bool = True) -> Arranged:
        """Keeps the written order as far as it can."""
        earlier = set(earlier)
        pool = list(block.conditions)
        waiting = list(block.members)
        members: list[Placed | Arranged] = []
        while waiting:
            takes_blocks = bool(members) or not needs_table_first
            member, lookups = self._next(waiting, pool, earlier, takes_blocks=takes_blocks)
            waiting.remove(member)
            if isinstance(member, Block):
                members.append(self.block(member, earlier))
                earlier |= {table.alias for table in member.tables()}
            else:
                members.append(Placed(member, lookups))
                earlier.add(member.alias)
                pool = [term for term in pool if not any(each.term is term and each.is_exact for each in lookups)]
        return Arranged(tuple(members), tuple(pool))

    def _next(
        self,
        waiting: Sequence[Table | Block],
        pool: Sequence[tree.Expression],
        earlier: set[str],
        *,
        takes_blocks: bool,
    ) -> tuple[Table | Block, tuple[Lookup, ...]]:
        """The first member that can be joined now. A table that only constants lead to is the last resort."""
        by_constants = []
        for member in waiting:
            if isinstance(member, Block):
                if takes_blocks and _all_read(member) <= earlier | {table.alias for table in member.tables()}:
                    return member, ()
            elif lookups := self._lookups(member.alias, pool, earlier):
                if not all(each.is_constant for each in lookups):
                    return member, lookups
                by_constants.append((member, lookups))
        if by_constants:
            return by_constants[0]
        table = next(member for member in waiting if isinstance(member, Table))
        for lookup in self._candidates(table.alias, pool, earlier):
            if self._may_miss(table.alias, lookup):
                message = "a total is looked up here, and one that overflows or fails would pass for no match"
                raise CannotLower("join-on-expression", lookup.term.position, message, _FINDABLE)
        raise _refusal(table, pool, earlier)

    def _candidates(self, alias: str, pool: Sequence[tree.Expression], earlier: set[str]) -> list[Lookup]:
        return [each for term in pool if (each := self._lookup(alias, term, earlier))]

    def _may_miss(self, alias: str, lookup: Lookup) -> bool:
        if (cell := lookup.sought) is None:
            return False  # A constant is sought only in a key, and no total is part of one.
        kind = self.tables[cell[0]].select((cell[1],))[0].type if isinstance(lookup.way, Equality) else None
        return self.faults.may_hide_a_match((alias, lookup.column), kind)

    def _lookups(self, alias: str, pool: Sequence[tree.Expression], earlier: set[str]) -> tuple[Lookup, ...]:
        """The equalities worth looking up by. Each one more would want a wider index, and perhaps a feed's images."""
        table = self.tables[alias]
        found = [each for each in self._candidates(alias, pool, earlier) if not self._may_miss(alias, each)]
        found.sort(key=lambda each: (each.is_constant, isinstance(each.way, ComputedLink)))
        by_column = {each.column: each for each in reversed(found)}
        lookups = [each for each in found if by_column[each.column] is each]
        links = [each for each in lookups if not each.is_constant]
        keyable = [each for each in links if table.select((each.column,))[0].type.name not in UNKEYABLE]
        if by_column.keys() >= set(table.key):
            # A level's only row has a constant for its key. Without its links, each change of it would start a scan.
            further = keyable if table.key == (ONLY_GROUP,) else ()
            return (*(each for each in lookups if each.column in table.key), *further)
        constants = [each for each in lookups if each.is_constant and each.column in table.key]
        return (*(keyable or links), *constants) if links else ()

    def _lookup(self, alias: str, term: tree.Expression, earlier: set[str]) -> Lookup | None:
        if not tree.is_operation(term, "="):
            return None
        own, other = term.operands if aliases_read(term.operands[0]) == {alias} else reversed(term.operands)
        if aliases_read(own) != {alias} or not aliases_read(other) <= earlier:
            return None
        if isinstance(own, tree.Column) and (side := _plain_side(other)):
            column = ColumnRef(alias, own.name, position=own.position)
            return Lookup(own.name, Equality(column, side, position=term.position), term)
        ours = invertible(own, self._type_of)
        theirs = invertible(other, self._type_of)
        if ours and theirs and (link := computed_link(term, ours, theirs)):
            return Lookup(link.column, link, term, is_exact=ours.is_column)
        return None

    def _type_of(self, column: tree.Column) -> schema.Type:
        return self.tables[column.alias].select((column.name,))[0].type


def _plain_side(node: tree.Expression) -> Expression | None:
    match node:
        case tree.Column(alias, name):
            return ColumnRef(alias, name, position=node.position)
        case tree.Integer(value):
            return Number(value, position=node.position)
        case tree.Text(value, suffix):
            return String(value, suffix if is_utf8(value) else "s", position=node.position)
    if aliases_read(node) or any(isinstance(each, tree.Verbatim) for each in node.nodes()):
        return None
    constant = computed(node)
    return None if is_volatile(constant) else constant


def _refusal(table: Table, pool: Sequence[tree.Expression], earlier: set[str]) -> CannotLower:
    for term in pool:
        read = aliases_read(term)
        if tree.is_operation(term, "=") and table.alias in read and read & earlier:
            joined = "this subquery is linked" if table.alias.startswith("subquery") else f"{table.name} is joined"
            message = f"{joined} by an expression that cannot be looked up from both sides"
            return CannotLower("join-on-expression", term.position, message, _INVERTIBLE)
    message = f"no equality joins {table.name} to the other tables, so each change would affect every row"
    fix = f"compare a column of {table.alias} with a column of another table, or its whole key with constants"
    return CannotLower("join-without-equality", table.position, message, fix)
