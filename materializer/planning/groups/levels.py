"""From the groupings and windowings of a folded query to *levels*, each of which is kept as members and their result.

A level of groups has keys that nothing else determines, and no DISTINCT aggregate: such a one gets a level of its own
below.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from materializer.language import tree
from materializer.language.sql.branches import (
    Aggregate,
    Block,
    Branch,
    Function,
    Grouping,
    Output,
    Table,
    Windowing,
    with_members,
)
from materializer.language.sql.grouping import ONLY_GROUP
from materializer.language.syntax import View
from materializer.planning import schema
from materializer.planning.clock.comparisons import CLOCK_NAME, with_stored_clock
from materializer.planning.groups.fetching import with_fetches_joined
from materializer.planning.groups.main_tables import without_left_joins_to_several
from materializer.planning.lowering.expressions import CannotLower

ROW_COUNT = "row_count"
_SOURCE_ROW = "is_source_row"
_TOTALS = "totals "
_WINDOWS = "windows "
"""No real table has a space in its name."""


@attrs.frozen
class Level:
    """One grouping as it is kept. Those that it reads have lower numbers.

    Attributes:
        has_one_row: Whether it has no GROUP BY, so that its one group exists even with no members.
        source_row: The output that is true just in the members that are rows of the query, if there are others.
    """

    number: int
    grouping: Grouping
    has_one_row: bool = False
    source_row: str | None = None

    @property
    def table_name(self) -> str:
        """The name by which branches read its totals."""
        return f"{_TOTALS}{self.number}"


@attrs.frozen
class WindowLevel:
    """One windowing as it is kept. One that `has_one_row` has no PARTITION BY, and takes only the first row."""

    number: int
    windowing: Windowing
    has_one_row: bool = False

    @property
    def table_name(self) -> str:
        """The name by which branches read its result."""
        return f"{_WINDOWS}{self.number}"


class Leveled(NamedTuple):
    """A query's levels, and its branches with their results in place of groupings, windowings and subqueries."""

    levels: list[Level | WindowLevel]
    branches: list[Branch]
    has_clock: bool


def is_a_result(table_name: str) -> bool:
    """Whether it is the name of a level's totals or windows."""
    return table_name.startswith((_TOTALS, _WINDOWS))


def with_levels(view: View, branches: Sequence[Branch], tables: Mapping[str, schema.Table]) -> Leveled:
    """It raises CannotLower."""
    leveller = _Leveller(tables, keeps_history=view.skip_deletes, stores_clock=view.is_plain)
    leveled = list(map(leveller.branch, branches))
    has_clock = any(table.name == CLOCK_NAME for branch in with_members(leveled) for table in branch.block.tables())
    return Leveled(list(leveller.levels.values()), leveled, has_clock)


class _Leveller:
    """The levels of one view while they are collected. Equal groupings, as of a WITH that is read twice, share one."""

    def __init__(self, tables: Mapping[str, schema.Table], *, keeps_history: bool, stores_clock: bool) -> None:
        self.levels: dict[Grouping | Windowing, Level | WindowLevel] = {}
        self._tables = tables
        self._keeps_history = keeps_history
        self._stores_clock = stores_clock

    def branch(self, branch: Branch) -> Branch:
        branch = with_fetches_joined(branch, self._tables)
        is_alone = len(branch.block.members) == 1
        branch = attrs.evolve(branch, block=self._block(branch.block, is_alone=is_alone))
        return with_stored_clock(branch) if self._stores_clock else branch

    def _block(self, block: Block, *, is_alone: bool = False) -> Block:
        members: list[Table | Block] = []
        conditions = list(block.conditions)
        for member in block.members:
            if isinstance(member, Block):
                members.append(self._block(member))
            elif source := member.grouping:
                level = self._level(source) if isinstance(source, Grouping) else self._window_level(source)
                source = level.grouping if isinstance(level, Level) else level.windowing
                members.append(attrs.evolve(member, name=level.table_name, grouping=source))
                conditions += self._conditions(level, member, is_alone=is_alone)
            else:
                members.append(member)
        return Block(tuple(members), tuple(conditions))

    def _conditions(self, level: Level | WindowLevel, table: Table, *, is_alone: bool) -> Iterator[tree.Expression]:
        if level.has_one_row and not is_alone:  # It is what lets the row be looked up.
            yield tree.operation("=", tree.Column(table.alias, ONLY_GROUP, position=table.position), 0)
        if self._keeps_history and not level.has_one_row:
            yield tree.operation(">", tree.Column(table.alias, ROW_COUNT, position=table.position), 0)

    def _window_level(self, windowing: Windowing) -> Level | WindowLevel:
        windowing = attrs.evolve(windowing, members=tuple(map(self.branch, windowing.members)))
        has_one_row = windowing.takes_one_row and not windowing.partition
        if has_one_row:
            windowing = attrs.evolve(windowing, members=_in_only_group(windowing), partition=(ONLY_GROUP,))
        return self.levels.setdefault(windowing, WindowLevel(len(self.levels) + 1, windowing, has_one_row))

    def _level(self, grouping: Grouping) -> Level | WindowLevel:
        grouping = with_least_keys(grouping, self._tables)
        if self._keeps_history:  # A deleted row keeps the values that it had, so a key no longer determines them.
            grouping = attrs.evolve(grouping, keys=(*grouping.keys, *grouping.carried), carried=())
        joined = tuple(with_fetches_joined(branch, self._tables) for branch in grouping.members)
        grouping = without_left_joins_to_several(attrs.evolve(grouping, members=joined), self._tables)
        grouping = attrs.evolve(grouping, members=tuple(map(self.branch, grouping.members)))
        has_one_row = not grouping.keys
        if has_one_row:
            grouping = attrs.evolve(grouping, members=_in_only_group(grouping), keys=(ONLY_GROUP,))
        source_row = None
        if any(each.is_distinct for each in grouping.aggregates):
            grouping, source_row = self._without_distinct(grouping)
        return self._numbered(grouping, has_one_row=has_one_row, source_row=source_row)

    def _numbered(
        self, grouping: Grouping, *, has_one_row: bool = False, source_row: str | None = None
    ) -> Level | WindowLevel:
        return self.levels.setdefault(grouping, Level(len(self.levels) + 1, grouping, has_one_row, source_row))

    def _without_distinct(self, grouping: Grouping) -> tuple[Grouping, str | None]:
        """A grouping that has a member for each distinct value of each such argument, beside the query's own rows."""
        at = grouping.position
        grouped = (*grouping.keys, *grouping.carried)
        distinct = {
            each.argument or "": f"distinct_{each.argument}" for each in grouping.aggregates if each.is_distinct
        }
        others = [each for each in grouping.aggregates if not each.is_distinct]
        has_source_rows = bool(others or grouping.recomputed or grouping.collected)
        arguments = [name for name in _arguments(others, grouping) if name] + ([_SOURCE_ROW] if has_source_rows else [])
        names = (*grouped, *dict.fromkeys(arguments), *distinct.values())

        def giving(block: Block, values: Mapping[str, tree.Expression]) -> Branch:
            outputs = (values.get(name) or tree.Constant("NULL", position=at) for name in names)
            return Branch(
                block, tuple(Output(n, value, value.position) for n, value in zip(names, outputs, strict=True)), at
            )

        members = []
        for branch in grouping.members if has_source_rows else ():
            values = {each.name or "": each.expression for each in branch.outputs}
            members.append(giving(branch.block, {**values, _SOURCE_ROW: tree.Constant("true", position=at)}))
        for argument, name in distinct.items():
            pairs = tuple(_narrowed(branch, (*grouped, argument)) for branch in grouping.members)
            values_of_groups = Grouping(pairs, (*grouping.keys, argument), grouping.carried, position=at)
            below = self._numbered(values_of_groups)
            table = Table(below.table_name, "pairs", at, values_of_groups)
            block = Block((table,), tuple(self._conditions(below, table, is_alone=True)))
            columns = {**{each: each for each in grouped}, name: argument}
            members.append(giving(block, {n: tree.Column(table.alias, c, position=at) for n, c in columns.items()}))

        def plain(aggregate: Aggregate) -> Aggregate:
            if aggregate.is_distinct:
                return attrs.evolve(aggregate, argument=distinct[aggregate.argument or ""], is_distinct=False)
            counts_rows = aggregate.function is Function.COUNT and aggregate.argument is None
            return attrs.evolve(aggregate, argument=_SOURCE_ROW) if counts_rows else aggregate

        aggregates = tuple(map(plain, grouping.aggregates))
        return attrs.evolve(
            grouping, members=tuple(members), aggregates=aggregates
        ), _SOURCE_ROW if has_source_rows else None


def _arguments(aggregates: Sequence[Aggregate], grouping: Grouping) -> Iterator[str | None]:
    for aggregate in aggregates:
        yield from (aggregate.argument, aggregate.by)
    for recomputed in grouping.recomputed:
        yield from (node.name for node in recomputed.expression.nodes() if isinstance(node, tree.Column))
    for collected in grouping.collected:
        yield from (collected.argument, *(each.name for each in collected.order))


def _narrowed(branch: Branch, names: Sequence[str]) -> Branch:
    return attrs.evolve(branch, outputs=tuple(map(branch.output, names)))


def _in_only_group(source: Grouping | Windowing) -> tuple[Branch, ...]:
    zero = Output(ONLY_GROUP, tree.Integer(0, position=source.position), source.position)
    return tuple(attrs.evolve(branch, outputs=(zero, *branch.outputs)) for branch in source.members)


def with_least_keys(grouping: Grouping, tables: Mapping[str, schema.Table]) -> Grouping:
    """The grouping, with the keys that a table's primary key among them determines as carried outputs.

    It raises CannotLower if an output is carried that nothing determines.
    """
    first = grouping.members[0]
    alike = [name for name in grouping.keys if len({each.output(name).expression for each in grouping.members}) == 1]
    cells = {(e.alias, e.name): name for name in alike if isinstance(e := first.output(name).expression, tree.Column)}
    deciding: set[str] = set()
    fixed: set[str] = set()
    for table in first.block.tables():
        key = table.grouping.keys if table.grouping else tables[table.name].key
        is_in_all = all(table in each.block.tables() for each in grouping.members)
        if (
            key
            and is_in_all
            and cells.keys() >= {(table.alias, name) for name in key}
            and _has_telling_key(table, first, tables)
        ):
            fixed.add(table.alias)
            deciding.update(cells[table.alias, name] for name in key)

    def is_determined(name: str) -> bool:
        nodes = [node for branch in grouping.members for node in branch.output(name).expression.nodes()]
        aliases = {node.alias for node in nodes if isinstance(node, tree.Column | tree.Matched)}
        return bool(aliases) and aliases <= fixed and not any(isinstance(node, tree.Alternative) for node in nodes)

    for name in grouping.carried:
        if not is_determined(name):
            raise _not_grouped(first.output(name))
    demoted = [name for name in alike if name not in deciding and is_determined(name)]
    keys = tuple(name for name in grouping.keys if name not in demoted)
    return attrs.evolve(grouping, keys=keys, carried=(*demoted, *grouping.carried))


def _has_telling_key(table: Table, branch: Branch, tables: Mapping[str, schema.Table]) -> bool:
    """After a LEFT JOIN, a key that may be NULL does not tell a row that has such a key from no row at all."""
    if table in branch.block.members:
        return True
    return not table.grouping and not any(column.type.optional for column in tables[table.name].key_columns)


def _not_grouped(output: Output) -> CannotLower:
    column = next((node.name for node in output.expression.nodes() if isinstance(node, tree.Column)), None)
    what = f"the column {column}" if column else "this value"
    message = f"{what} is neither grouped by nor inside an aggregate, so a group may have several values of it"
    fix = "add it to GROUP BY, group by its table's primary key, or write SOME(...) around it"
    return CannotLower("bad-grouping", output.position, message, fix)
