"""`Correlation`: what links a subquery to the query around it, taken out of its conditions."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import Block, Branch, CannotFold, Fetched, Output
from materializer.language.sql.grouping import reads_row

_LINK_PREFIX = "_mv_link"
_COMPARING = ("=", "!=", "<", "<=", ">", ">=", "BETWEEN", "IN", "IS DISTINCT FROM")


def as_seen_outside(expression: tree.Expression) -> tree.Expression:
    return expression.rewritten(lambda node: node.value if isinstance(node, tree.Outer) else node)


def not_by_equalities(position: Position) -> CannotFold:
    message = "a subquery that reads the outer query in this way is not supported"
    fix = (
        "link it by equalities in its own WHERE, each with one side from either query."
        " For any other use, join the outer table inside the subquery, by its primary key"
    )
    return CannotFold("unsupported-sql", position, message, fix)


@attrs.define
class Correlation:
    """One subquery's links. They are known once its first SELECT has been folded, and all others must have the same.

    Attributes:
        is_total: Whether the subquery is one SELECT with aggregates and no GROUP BY.
        values: For each equality, its side in the outer query.
        gate: The conditions that read only the outer query. Where one fails, the subquery has no rows to go by.
    """

    is_total: bool = False
    values: tuple[tree.Expression, ...] = ()
    gate: tuple[tree.Expression, ...] = ()
    _is_known: bool = False

    def taken_from(self, branch: Branch) -> Branch:
        """The branch for all outer rows at once, with its own side of each equality as a further output."""
        links: dict[tuple[tree.Expression, tree.Expression], None] = {}
        gate = []
        others = []
        for term in branch.block.conditions:
            if link := _as_link(term):
                links[link] = None
            elif tree.has_node(term, tree.Outer) and not reads_row(term):
                gate.append(as_seen_outside(term))
            else:
                others.append(term)
        found = (tuple(as_seen_outside(outer) for _, outer in links), tuple(gate))
        if self._is_known and found != (self.values, self.gate):
            message = (
                "the parts of this subquery are linked to the outer query in different ways, which is not supported"
            )
            raise CannotFold("unsupported-sql", branch.position, message, "write a subquery for each part")
        self.values, self.gate = found
        self._is_known = True

        own_sides = {outer: own for own, outer in links}

        def in_aggregates(node: tree.Expression) -> tree.Expression:
            is_aggregate = isinstance(node, tree.Over) or (isinstance(node, tree.Call) and functions.is_aggregate(node))
            return _with_own_sides(node, own_sides) if is_aggregate else node

        block = Block(branch.block.members, tuple(others)).rewritten(lambda term: _with_own_sides(term, own_sides))
        outputs = [attrs.evolve(each, expression=each.expression.rewritten(in_aggregates)) for each in branch.outputs]
        outputs += [Output(f"{_LINK_PREFIX}{at}", own, own.position) for at, (own, _) in enumerate(links, 1)]
        return Branch(block, tuple(outputs), branch.position)

    def parted(self, outputs: Sequence[Output]) -> tuple[Sequence[Output], Sequence[Output]]:
        """Those that the subquery has written, and those that were added for its links."""
        written = len(outputs) - len(self.values)
        return outputs[:written], outputs[written:]

    def check_total(self, position: Position) -> bool:
        """For a SELECT with aggregates and no GROUP BY: whether its row of no rows must be made up outside."""
        is_correlated = bool(self.values or self.gate)
        if is_correlated and not self.is_total:
            message = "in a correlated subquery, a total under a UNION, a window or an OFFSET is not supported"
            raise CannotFold("unsupported-sql", position, message, "make the total a subquery of its own")
        return is_correlated


def _as_link(term: tree.Expression) -> tuple[tree.Expression, tree.Expression] | None:
    """Of an equality between the two queries, the subquery's side and the other."""
    for own, outer in (term.operands, term.operands[::-1]) if tree.is_operation(term, "=") else ():
        is_own = reads_row(own) and not tree.has_node(own, tree.Outer)
        if is_own and tree.has_node(outer, tree.Outer) and not reads_row(outer):
            return own, outer
    return None


def _with_own_sides(
    expression: tree.Expression, own_sides: Mapping[tree.Expression, tree.Expression]
) -> tree.Expression:
    """Where an outer value is only compared, the subquery's value that equals it will do, whatever their types."""

    def replaced(node: tree.Expression) -> tree.Expression:
        if isinstance(node, Fetched) or tree.is_operation(node, *_COMPARING):
            return attrs.evolve(node, operands=tuple(own_sides.get(each, each) for each in node.operands))
        return node

    return expression.rewritten(replaced) if own_sides else expression
