"""Joining to a branch what its subqueries have `Fetched`.

A row of a grouping or a windowing is found by a LEFT JOIN to its result. If a subquery's equalities name one row of one
table, it needs no grouping, and that table is joined instead.
"""

from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.language import tree
from materializer.language.sql.branches import (
    Block,
    Branch,
    Fetched,
    Function,
    Grouping,
    Table,
    Windowing,
    fresh_name,
)
from materializer.planning import schema
from materializer.planning.lowering.join_order import aliases_read

_TWO_ROWS = b"a subquery that must give one value gives several rows"
_ColumnOf = Callable[[str], tree.Expression]
"""Gives what stands for a column of a joined source."""


def with_fetches_joined(branch: Branch, tables: Mapping[str, schema.Table]) -> Branch:
    """`tables` are the real ones, by name."""
    if not any(isinstance(node, Fetched) for node in branch.nodes()):
        return branch
    joiner = _Joiner(tables, {table.alias for table in branch.block.tables()})
    top = joiner.opened(branch.block)
    outputs = tuple(attrs.evolve(each, expression=joiner.without_fetches(each.expression)) for each in branch.outputs)
    return Branch(top.block, outputs, branch.position)


@attrs.define
class _OpenBlock:
    """A block to which joins can still be added. `joined` has those, by their sources and what they are sought by."""

    aliases: set[str]
    members: list[Table | Block] = attrs.field(factory=list)
    conditions: list[tree.Expression] = attrs.field(factory=list)
    joined: dict[object, _ColumnOf] = attrs.field(factory=dict)

    @property
    def block(self) -> Block:
        return Block(tuple(self.members), tuple(self.conditions))


@attrs.define
class _Joiner:
    """The joining for one branch. `_open` has the block whose conditions are being read, after those around it."""

    _tables: Mapping[str, schema.Table]
    _taken: set[str]
    _open: list[_OpenBlock] = attrs.field(factory=list)

    def opened(self, block: Block) -> _OpenBlock:
        opened = _OpenBlock({table.alias for table in block.tables()})
        self._open.append(opened)
        for member in block.members:
            done = self._closed(member) if isinstance(member, Block) else member
            opened.members.append(done)
        opened.conditions += map(self.without_fetches, block.conditions)
        return opened

    def _closed(self, block: Block) -> Block:
        closed = self.opened(block).block
        self._open.pop()
        return closed

    def without_fetches(self, expression: tree.Expression) -> tree.Expression:
        return expression.rewritten(lambda node: self._column(node) if isinstance(node, Fetched) else node)

    def _column(self, fetched: Fetched) -> tree.Expression:
        """The join goes into the outermost block that has all the values which it seeks."""
        read = set().union(*map(aliases_read, fetched.operands))
        depth = max((at for at, each in enumerate(self._open) if read & each.aliases), default=0)
        inner, self._open = self._open[depth + 1 :], self._open[: depth + 1]
        home = self._open[depth]
        key = (fetched.source, fetched.by, fetched.operands)
        if key not in home.joined:
            block, home.joined[key] = self._join_to_its_table(fetched) or self._join_to_its_result(fetched)
            block = self._closed(block)
            home.members.append(block)
            for each in self._open:
                each.aliases.update(table.alias for table in block.tables())
        column = self.without_fetches(home.joined[key](fetched.column))
        self._open += inner
        return column

    def _join_to_its_result(self, fetched: Fetched) -> tuple[Block, _ColumnOf]:
        at = fetched.position
        table = Table(
            "subquery", fresh_name("subquery", self._taken), at, _without_null_keys(fetched.source, fetched.by)
        )

        def column_of(name: str) -> tree.Expression:
            return tree.Column(table.alias, name, position=at)

        def checked_column_of(name: str) -> tree.Expression:
            if fetched.count is None:
                return column_of(name)
            count = tree.call("COALESCE", column_of(fetched.count), tree.Integer(0, position=at))
            return tree.call(
                "Ensure", column_of(name), tree.operation("<=", count, 1), tree.Text(_TWO_ROWS, "s", position=at)
            )

        return Block((table,), _equalities(fetched, column_of)), checked_column_of

    def _join_to_its_table(self, fetched: Fetched) -> tuple[Block, _ColumnOf] | None:
        source = fetched.source
        if not isinstance(source, Grouping) or not _has_one_row_each(source, self._tables):
            return None
        [written] = source.members[0].block.tables()
        table = attrs.evolve(written, alias=fresh_name(written.alias, self._taken))
        rows = source.members[0].rewritten(
            lambda node: attrs.evolve(node, alias=table.alias) if isinstance(node, tree.Column) else node
        )
        aggregates = {each.name: each for each in source.aggregates}
        matched = tree.Matched(table.alias, position=fetched.position)

        def value_of(name: str) -> tree.Expression:
            return rows.output(name).expression

        def column_of(name: str) -> tree.Expression:
            output = aggregates[name].argument if name in aggregates else name
            value = value_of(output) if output else tree.Constant("1l", position=fetched.position)
            return value if isinstance(value, tree.Column) else tree.only_if(matched, value)

        return Block((table,), (*_equalities(fetched, value_of), *rows.block.conditions)), column_of


def _equalities(fetched: Fetched, column_of: _ColumnOf) -> tuple[tree.Expression, ...]:
    pairs = zip(fetched.by, fetched.operands, strict=True)
    return tuple(
        tree.Operation("=", operands=(column_of(name), value), position=value.position) for name, value in pairs
    )


def _without_null_keys(source: Grouping | Windowing, by: Sequence[str]) -> Grouping | Windowing:
    """No equality finds a group that has a NULL in its key, and that is often the largest."""

    def narrowed(branch: Branch) -> Branch:
        keys = dict.fromkeys(branch.output(name).expression for name in by)
        tests = (tree.is_not_null(key) for key in keys if isinstance(key, tree.Column))
        return attrs.evolve(branch, block=Block(branch.block.members, (*branch.block.conditions, *tests)))

    return attrs.evolve(source, members=tuple(map(narrowed, source.members)))


def _has_one_row_each(grouping: Grouping, tables: Mapping[str, schema.Table]) -> bool:
    """Whether it groups one table by its whole key, and gives only counts of its rows and their values as they are."""
    [rows, *others] = grouping.members
    [table, *joined] = rows.block.tables()
    if others or joined or table.grouping or grouping.recomputed or grouping.collected:
        return False
    for each in grouping.aggregates:
        is_count = each.function is Function.COUNT and each.argument is None
        is_first = each.by is not None and rows.output(each.by).expression == tree.constant(True, each.position)
        if not is_count and not is_first:
            return False
    grouped = [rows.output(name).expression for name in grouping.keys]
    sides = (term.operands for term in rows.block.conditions if tree.is_operation(term, "="))
    fixed = [own for pair in sides for own, other in (pair, pair[::-1]) if isinstance(other, tree.Integer | tree.Text)]
    key = set(tables[table.name].key)
    linked, constant = ({each.name for each in values if isinstance(each, tree.Column)} for values in (grouped, fixed))
    # A table that only constants lead to would cost a scan at each change.
    return bool(linked & key) and linked | constant >= key
