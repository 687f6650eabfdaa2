"""`Correlation`: what links a subquery to the query around it, taken out of its conditions."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree
from materializer.language.sql import functions
from materializer.language.sql.branches import Block, Branch, CannotFold, Fetched, Output
from materializer.language.sql.grouping import reads_row
from materializer.language.sql.outer_copies import Copies, copies_for
from materializer.language.sql.scope import Scope

_LINK_PREFIX = "_mv_link"


def _as_seen_outside(expression: tree.Expression) -> tree.Expression:
    return expression.rewritten(lambda node: node.value if isinstance(node, tree.Outer) else node)


class NotByEqualities(CannotFold):
    """An outer value that is left in the rows which a subquery groups."""

    def __init__(self, position: Position) -> None:
        message = "here a subquery can read this value of the outer query only in an equality of its own WHERE"
        fix = (
            "join its table once more inside the subquery. That is done for you only in the subquery's own SELECT, and"
            " only for a real table whose key is NOT NULL, and that is not on the right of a LEFT JOIN"
        )
        super().__init__("unsupported-sql", position, message, fix)


@attrs.define
class Correlation:
    """One subquery's links. They are known once its first SELECT has been folded, and all others must have the same.

    Attributes:
        is_total: Whether the subquery is one SELECT with aggregates and no GROUP BY.
        copied_from: The outer query, if the subquery is to read copies of its tables.
        values: For each equality, its side in the outer query.
        gate: The conditions that read only the outer query. Where one fails, the subquery has no rows to go by.
    """

    is_total: bool = False
    copied_from: Scope | None = None
    values: tuple[tree.Expression, ...] = ()
    gate: tuple[tree.Expression, ...] = ()
    _is_known: bool = False
    _copies: Copies | None = None
    _own_sides: Mapping[tree.Expression, tree.Expression] = attrs.field(factory=dict)

    def taken_from(self, branch: Branch) -> Branch:
        """The branch for all outer rows at once, with its own side of each link as a further output."""
        gate = [term for term in branch.block.conditions if tree.has_node(term, tree.Outer) and not reads_row(term)]
        block = Block(branch.block.members, tuple(term for term in branch.block.conditions if term not in gate))
        links: dict[tuple[tree.Expression, tree.Expression], None] = {}
        if self.copied_from:
            self._copies = copies = _copies_in(attrs.evolve(branch, block=block), self.copied_from)
            block = block.rewritten(self.with_copies)
            block = Block(block.members + copies.block.members, block.conditions + copies.block.conditions)
            links = {(own, tree.Outer(key, position=key.position)): None for own, key in copies.links}
        links |= dict.fromkeys(filter(None, map(_as_link, block.conditions)))
        self._settle([outer for _, outer in links], gate, branch.position)
        self._own_sides = {outer: own for own, outer in links}

        # Not in the ON of a LEFT JOIN, where the links do not hold yet.
        block = Block(
            block.members, tuple(self._with_own_sides(term) for term in block.conditions if not _as_link(term))
        )
        outputs = [attrs.evolve(each, expression=self.as_output(each.expression)) for each in branch.outputs]
        outputs += [Output(f"{_LINK_PREFIX}{at}", own, own.position) for at, (own, _) in enumerate(links, 1)]
        return Branch(block, tuple(outputs), branch.position)

    def with_copies(self, expression: tree.Expression) -> tree.Expression:
        """An expression of the branch that was last taken from, with the outer values that its copies give."""

        def copied(node: tree.Expression) -> tree.Expression:
            return (self._copies and isinstance(node, tree.Outer) and self._copies.of(node.value)) or node

        return expression.rewritten(copied)

    def as_output(self, expression: tree.Expression) -> tree.Expression:
        """The same for an output or for HAVING. Outside its aggregates, a total must do without any row of its own."""

        def in_aggregates(node: tree.Expression) -> tree.Expression:
            is_aggregate = isinstance(node, tree.Over) or (isinstance(node, tree.Call) and functions.is_aggregate(node))
            return self._with_own_sides(self.with_copies(node)) if is_aggregate else node

        return (expression if self.is_total else self.with_copies(expression)).rewritten(in_aggregates)

    def _with_own_sides(self, expression: tree.Expression) -> tree.Expression:
        """Where an outer value is only compared, the subquery's value that equals it will do, whatever their types."""

        def replaced(node: tree.Expression) -> tree.Expression:
            if isinstance(node, Fetched) or tree.is_operation(node, *tree.COMPARING):
                return attrs.evolve(node, operands=tuple(self._own_sides.get(each, each) for each in node.operands))
            return node

        return expression.rewritten(replaced)

    def _settle(self, values: Sequence[tree.Expression], gate: Sequence[tree.Expression], position: Position) -> None:
        found = (tuple(map(_as_seen_outside, values)), tuple(map(_as_seen_outside, gate)))
        if self._is_known and found != (self.values, self.gate):
            message = (
                "the parts of this subquery are linked to the outer query in different ways, which is not supported"
            )
            raise CannotFold("unsupported-sql", position, message, "write a subquery for each part")
        self.values, self.gate = found
        self._is_known = True

    def parted(self, outputs: Sequence[Output]) -> tuple[Sequence[Output], Sequence[Output]]:
        """Those that the subquery has written, and those that were added for its links."""
        written = len(outputs) - len(self.values)
        return outputs[:written], outputs[written:]

    def as_conditions(self, links: Sequence[Output]) -> list[tree.Expression]:
        """What has been taken out, over the outputs that were added for it."""
        pairs = zip(links, self.values, strict=True)
        equalities = (
            tree.operation("=", link.expression, tree.Outer(value, position=value.position)) for link, value in pairs
        )
        return [*equalities, *(tree.Outer(term, position=term.position) for term in self.gate)]

    def check_total(self, position: Position) -> bool:
        """For a SELECT with aggregates and no GROUP BY: whether its row of no rows must be made up outside."""
        is_correlated = bool(self.values or self.gate)
        if is_correlated and not self.is_total:
            message = "a correlated total under a UNION, a window, an OFFSET or another SELECT is not supported"
            raise CannotFold("unsupported-sql", position, message, "make the total a subquery of its own")
        return is_correlated


def _as_link(term: tree.Expression) -> tuple[tree.Expression, tree.Expression] | None:
    """Of an equality between the two queries, the subquery's side and the other."""
    for own, outer in (term.operands, term.operands[::-1]) if tree.is_operation(term, "=") else ():
        is_own = reads_row(own) and not tree.has_node(own, tree.Outer)
        if is_own and tree.has_node(outer, tree.Outer) and not reads_row(outer):
            return own, outer
    return None


def _copies_in(branch: Branch, outer: Scope) -> Copies:
    values = [node.value for node in branch.nodes() if isinstance(node, tree.Outer)]
    linked = [_as_seen_outside(side) for _, side in filter(None, map(_as_link, branch.block.conditions))]
    return copies_for(values, linked, outer, {table.alias for table in branch.block.tables()})
