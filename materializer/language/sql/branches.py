"""What a query is folded into: flat branches over real tables, and over groupings of other branches."""

import enum
from collections.abc import Callable, Iterator, Sequence

import attrs

from materializer.errors import Position
from materializer.language import tree

Rewrite = Callable[[tree.Expression], tree.Expression]

MEMBER = "member"
"""The alias by which a recomputed expression reads the outputs of its grouping's members."""


@attrs.frozen
class Table:
    """A table in a branch. It is a real one, unless it holds the result of a `grouping`."""

    name: str
    alias: str
    position: Position = attrs.field(eq=False)
    grouping: "Grouping | None" = None


@attrs.frozen
class Block:
    """Tables that are joined, and the conditions that their rows must pass.

    A block among the `members` is the right side of a LEFT JOIN, and has that ON among its own conditions. The first
    member is always a table.
    """

    members: tuple["Table | Block", ...]
    conditions: tuple[tree.Expression, ...]

    def tables(self) -> Iterator[Table]:
        for member in self.members:
            yield from member.tables() if isinstance(member, Block) else [member]

    def all_conditions(self) -> Iterator[tree.Expression]:
        yield from self.conditions
        for member in self.members:
            yield from member.all_conditions() if isinstance(member, Block) else ()

    def rewritten(self, rewrite: Rewrite) -> "Block":
        members = tuple(each.rewritten(rewrite) if isinstance(each, Block) else each for each in self.members)
        return Block(members, tuple(map(rewrite, self.conditions)))


@attrs.frozen
class Output:
    """One column of a branch. It has no name if it is computed and has no AS."""

    name: str | None
    expression: tree.Expression
    position: Position = attrs.field(eq=False)


@attrs.frozen
class Branch:
    """One flat SELECT. The rows of a query are those of all its branches."""

    block: Block
    outputs: tuple[Output, ...]
    position: Position = attrs.field(eq=False)

    def output(self, name: str) -> Output:
        return next(each for each in self.outputs if each.name == name)

    def nodes(self) -> Iterator[tree.Expression]:
        """Every node of its outputs and its conditions."""
        for expression in (*(output.expression for output in self.outputs), *self.block.all_conditions()):
            yield from expression.nodes()


class Function(enum.Enum):
    """An aggregate that can be folded. Others that can are written in terms of these."""

    COUNT = enum.auto()
    SUM = enum.auto()
    AVG = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()


@attrs.frozen
class Aggregate:
    """A folded aggregate, which gives the column `name`.

    Attributes:
        argument: The output of the members that it takes. COUNT(*) has none.
        by: For MIN_BY and MAX_BY, the output that chooses the member.
        cast: The type that a sum is cast to at once, if it is.
        written: The function as the query spells it.
    """

    name: str
    function: Function
    argument: str | None
    by: str | None = None
    is_distinct: bool = False
    cast: str | None = None
    written: str = attrs.field(default="", eq=False, kw_only=True)
    position: Position = attrs.field(eq=False, kw_only=True)


@attrs.frozen
class Recomputed:
    """An expression over aggregates that cannot be folded, which gives the column `name`. It reads `MEMBER`."""

    name: str
    expression: tree.Expression


@attrs.frozen
class Grouping:
    """A GROUP BY, a DISTINCT or a UNION. Its result has a row for each value of the `keys` among its members.

    Attributes:
        members: The rows that are grouped, with the keys and the aggregates' arguments as their outputs.
        keys: The outputs that are grouped by. With none there is one row, even of no members.
        carried: The outputs that the result has though they are no keys. The keys must determine them.
    """

    members: tuple[Branch, ...]
    keys: tuple[str, ...]
    carried: tuple[str, ...] = ()
    aggregates: tuple[Aggregate, ...] = ()
    recomputed: tuple[Recomputed, ...] = ()
    position: Position = attrs.field(eq=False, kw_only=True)


def with_members(branches: Sequence[Branch]) -> Iterator[Branch]:
    """The branches, and the members of every grouping that they read, however deep."""
    for branch in branches:
        yield branch
        for table in branch.block.tables():
            yield from with_members(table.grouping.members) if table.grouping else ()
