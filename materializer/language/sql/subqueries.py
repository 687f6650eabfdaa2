"""From a folded subquery to an expression of the query around it.

The subquery's rows are grouped by their side of its equalities, so that an outer row has one group at most. The
expression then reads values that are `Fetched` from that group.
"""

from collections.abc import Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import first_rows, functions, grouping, windowing
from materializer.language.sql.branches import (
    Aggregate,
    Branch,
    CannotFold,
    Fetched,
    Function,
    Grouping,
    Output,
    Table,
    Windowed,
    Windowing,
    with_members,
)
from materializer.language.sql.correlation import Correlation, NotByEqualities

_Use = tree.SubqueryUse


def simplified(subquery: tree.Subquery) -> tuple[tree.Query, Correlation]:
    """Its query, less the clauses that cannot change what is taken from it, and a correlation to fold that with."""
    query = first_rows.without_brackets(subquery.query)
    count, offset = first_rows.counts_of(query.limit) if query.limit else (1, 0)
    keeps_first_row = count > 0 and offset == 0
    if subquery.use is _Use.EXISTS and keeps_first_row:
        query = attrs.evolve(query, order_by=(), limit=None)
    [first, *others] = query.terms
    select = first.body
    if others or not isinstance(select, tree.Select) or not keeps_first_row:
        return query, Correlation()
    is_total = grouping.is_grouped(select) and not select.group_by and not windowing.has_windows(select)
    if is_total:
        query = attrs.evolve(query, order_by=(), limit=None)
    if is_total or (subquery.use is not _Use.VALUE and not query.limit):
        query = attrs.evolve(query, terms=(attrs.evolve(first, body=attrs.evolve(select, distinct=None)),))
    return query, Correlation(is_total)


def as_expression(subquery: tree.Subquery, branches: Sequence[Branch], correlation: Correlation) -> tree.Expression:
    """`branches` are those of its `simplified` query. It raises CannotFold."""
    rows = _Rows(branches, correlation, subquery.position)
    if subquery.use is _Use.EXISTS:
        return rows.exist()
    if (width := len(correlation.parted(branches[0].outputs)[0])) != 1:
        message = f"this subquery must give one column, and it gives {width}"
        raise CannotFold("bad-subquery", subquery.position, message, "for several values, give one JSON_OBJECT")
    if subquery.use is _Use.VALUE:
        return rows.value()
    return rows.hold(subquery.operands[0], minds_null=subquery.use is _Use.IN)


@attrs.frozen
class _Row:
    """The one row of a source that belongs to an outer row, if there is one and the `gate` holds.

    `count` is as in `Fetched`.
    """

    source: Grouping | Windowing
    by: tuple[str, ...]
    values: tuple[tree.Expression, ...]
    gate: tuple[tree.Expression, ...]
    position: Position
    count: str | None = None

    def __attrs_post_init__(self) -> None:
        for branch in with_members(self.source.members):
            if outer := next((node for node in branch.nodes() if isinstance(node, tree.Outer)), None):
                raise NotByEqualities(outer.position)

    def column(self, name: str) -> tree.Expression:
        """A count is 0 where there is no row, and anything else is NULL."""
        value: tree.Expression = Fetched(
            self.source, self.by, name, self.count, operands=self.values, position=self.position
        )
        if self.gate:
            value = tree.only_if(tree.all_of(self.gate), value)
        return tree.call("COALESCE", value, tree.Integer(0, position=self.position)) if self._counts(name) else value

    def exists(self) -> tree.Expression:
        """It reads a column that never changes, so that only the row's coming and going concerns its reader."""
        if self.by:
            return tree.is_not_null(self.column(self.by[0]))
        assert isinstance(self.source, Windowing)
        number = next(each for each in self.source.functions if each.function is Windowed.ROW_NUMBER)
        return tree.is_not_null(self.column(number.name))

    def evaluated(self, expression: tree.Expression) -> tree.Expression:
        """An expression over the source's columns and the outer query, as one of the outer query."""

        def outside(node: tree.Expression) -> tree.Expression:
            if isinstance(node, tree.Column):
                return self.column(node.name)
            return node.value if isinstance(node, tree.Outer) else node

        return expression.rewritten(outside)

    def _counts(self, name: str) -> bool:
        if not isinstance(self.source, Grouping):
            return False
        folded = (each.name for each in self.source.aggregates if each.function is Function.COUNT)
        recomputed = (
            each.name
            for each in self.source.recomputed
            if isinstance(each.expression, tree.Call) and functions.normal_name(each.expression) in ("count", "countif")
        )
        return name in (*folded, *recomputed)


@attrs.frozen
class _Rows:
    """A subquery's rows for all outer rows at once. Each branch ends in the outputs for its links."""

    branches: Sequence[Branch]
    correlation: Correlation
    position: Position

    def exist(self) -> tree.Expression:
        if found := self._only_row():
            return self._truth(found[1])
        return self._group([[] for _ in self.branches], []).exists()

    def value(self) -> tree.Expression:
        if found := self._only_row():
            row, conditions = found
            value = row.evaluated(self._own_value)
            is_null_if_absent = (
                isinstance(self._own_value, tree.Column)
                and isinstance(value, Fetched)
                and row.by
                and conditions == [row.exists()]
            )
            return tree.only_if(tree.all_of(conditions), value) if conditions and not is_null_if_absent else value
        return self._value_of_one_row()

    def hold(self, sought: tree.Expression, *, minds_null: bool) -> tree.Expression:
        """IN. Unless it is true, it is NULL if either side has a NULL, and the subquery any row."""
        at = self.position
        if found := self._only_row():
            row, conditions = found
            is_equal = tree.operation("=", sought, row.evaluated(self._own_value))
            return tree.Case(operands=(self._truth(conditions), is_equal, tree.constant(False, at)), position=at)
        values = [branch.outputs[0].expression for branch in self.branches]
        if found := self._only_row(sought):
            is_among = self._truth(found[1])
        else:
            is_among = self._group([[each] for each in values], [sought]).exists()
        if not minds_null:
            return is_among
        one, zero = (tree.Integer(number, position=at) for number in (1, 0))
        is_null = [[tree.Case(operands=(tree.operation("IS NULL", each), one, zero), position=at)] for each in values]
        has_null, has_others = (self._group(is_null, [flag]).exists() for flag in (one, zero))
        is_unknown = tree.operation(
            "OR", has_null, tree.operation("AND", tree.operation("IS NULL", sought), has_others)
        )
        true, null, false = (tree.constant(each, at) for each in (True, None, False))
        return tree.Case(operands=(is_among, true, is_unknown, null, false), position=at)

    @property
    def _own_value(self) -> tree.Expression:
        return self.branches[0].outputs[0].expression

    def _truth(self, conditions: Sequence[tree.Expression]) -> tree.Expression:
        return tree.operation("IS TRUE", tree.all_of(conditions or [tree.constant(True, self.position)]))

    def _only_row(self, sought: tree.Expression | None = None) -> tuple[_Row, list[tree.Expression]] | None:
        """The row, and the conditions on which there is one, if the subquery's own keys allow no second.

        With `sought`, it is the row that has that value.
        """
        [branch, *others] = self.branches
        [table, *joined] = branch.block.members
        source = table.grouping if isinstance(table, Table) else None
        if others or joined or source is None or (isinstance(source, Windowing) and not source.takes_one_row):
            return None
        outputs = [*self.correlation.parted(branch.outputs)[1], *branch.outputs[: 1 if sought else 0]]
        by = tuple(each.expression.name for each in outputs if isinstance(each.expression, tree.Column))
        if len(by) < len(outputs) or set(by) != set(source.keys):
            return None
        values = (*self.correlation.values, *filter(None, [sought]))
        conditions = list(branch.block.conditions)
        if self.correlation.is_total:
            row = _Row(source, by, values, self.correlation.gate, self.position)
            return row, list(map(row.evaluated, conditions))
        if isinstance(source, Grouping) and not by:  # A total in a derived table has its row whatever the gate.
            row = _Row(source, by, values, (), self.position)
            return row, [*self.correlation.gate, *map(row.evaluated, conditions)]
        row = _Row(source, by, values, self.correlation.gate, self.position)
        return row, [row.exists(), *map(row.evaluated, conditions)]

    def _group(
        self,
        keys: Sequence[Sequence[tree.Expression]],
        sought: Sequence[tree.Expression],
        arguments: Sequence[Sequence[Output]] = (),
        aggregates: Sequence[Aggregate] = (),
    ) -> _Row:
        """The group of the rows whose further `keys` have the `sought` values. Those and `arguments` are by branch."""
        at = self.position
        values = [*self.correlation.values, *sought]
        constant = [] if values else [tree.Integer(0, position=at)]
        names = tuple(f"{grouping.GROUP_PREFIX}{number}" for number in range(1, len(values or constant) + 1))
        members = []
        for number, branch in enumerate(self.branches):
            links = (each.expression for each in self.correlation.parted(branch.outputs)[1])
            grouped = zip(names, [*links, *keys[number], *constant], strict=True)
            outputs = [Output(name, key, key.position) for name, key in grouped]
            members.append(attrs.evolve(branch, outputs=(*outputs, *(arguments[number] if arguments else ()))))
        source = Grouping(tuple(members), names, aggregates=tuple(aggregates), position=at)
        return _Row(source, names, tuple(values or constant), self.correlation.gate, at)

    def _value_of_one_row(self) -> tree.Expression:
        """The value in the group's first row. It fails the outer row if the group has a second."""
        at = self.position
        pieces = [[branch.outputs[0].expression] for branch in self.branches]
        if len(pieces) == 1:
            pieces = [list(dict.fromkeys(_own_pieces(self._own_value)))]
        names = [f"value{number}" for number in range(1, len(pieces[0]) + 1)]
        any_row = Output("value0", tree.constant(True, at), at)
        arguments = [[any_row, *(Output(n, v, v.position) for n, v in zip(names, own, strict=True))] for own in pieces]
        firsts = [Aggregate(f"first_{name}", Function.MIN, name, any_row.name, position=at) for name in names]
        count = Aggregate("count1", Function.COUNT, None, position=at)
        row = attrs.evolve(self._group([[] for _ in pieces], [], arguments, [count, *firsts]), count=count.name)
        columns = {piece: row.column(first.name) for piece, first in zip(pieces[0], firsts, strict=True)}

        def outside(node: tree.Expression) -> tree.Expression:
            if isinstance(node, tree.Outer):
                return node.value
            return columns.get(node) or attrs.evolve(node, operands=tuple(map(outside, node.operands)))

        return columns.get(self._own_value) or tree.only_if(row.exists(), outside(self._own_value))


def _own_pieces(value: tree.Expression) -> list[tree.Expression]:
    """The largest parts of a value that read the subquery's row and not the outer one."""
    if tree.has_node(value, tree.Outer):
        return [piece for operand in value.operands for piece in _own_pieces(operand)]
    return [value] if grouping.reads_row(value) else []
