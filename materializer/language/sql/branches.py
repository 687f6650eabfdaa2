"""What a query is folded into: flat branches over real tables, and over groupings of other branches."""

import enum
from collections.abc import Callable, Iterator, Sequence

import attrs

from materializer.errors import Position, Problem
from materializer.language import tree

Rewrite = Callable[[tree.Expression], tree.Expression]

MEMBER = "member"
"""The alias by which a recomputed expression reads the outputs of its grouping's members."""


@attrs.frozen
class Table:
    """A table in a branch. It is a real one, unless it holds the result of a `grouping` or a windowing."""

    name: str
    alias: str
    position: Position = attrs.field(eq=False)
    grouping: "Grouping | Windowing | None" = None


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
    """One flat SELECT. The rows of a query are those of all its branches.

    After a LIMIT, `place` is each row's number in the order.
    """

    block: Block
    outputs: tuple[Output, ...]
    position: Position = attrs.field(eq=False)
    place: tree.Expression | None = None

    def output(self, name: str) -> Output:
        return next(each for each in self.outputs if each.name == name)

    def rewritten(self, rewrite: Rewrite) -> "Branch":
        """With `rewrite` applied to each node of its outputs and its conditions."""
        outputs = tuple(attrs.evolve(each, expression=each.expression.rewritten(rewrite)) for each in self.outputs)
        return Branch(self.block.rewritten(lambda condition: condition.rewritten(rewrite)), outputs, self.position)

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
class SortColumn:
    """An output of members, as one item of an order."""

    name: str
    is_descending: bool
    nulls_first: bool


Order = tuple[SortColumn, ...]


@attrs.frozen
class Collected:
    """A JSON_ARRAYAGG or a STRING_AGG, which gives the column `name`. Only the latter has a `separator`.

    It puts together the texts in the members' output `argument` that are not NULL.
    """

    name: str
    argument: str
    separator: bytes | None
    order: Order
    is_distinct: bool
    position: Position = attrs.field(eq=False, kw_only=True)

    @property
    def written(self) -> str:
        return "JSON_ARRAYAGG" if self.separator is None else "STRING_AGG"


@attrs.frozen(cache_hash=True)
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
    collected: tuple[Collected, ...] = ()
    position: Position = attrs.field(eq=False, kw_only=True)


class Windowed(enum.Enum):
    """A window function that is no `Function`. Others are written in terms of these and those."""

    ROW_NUMBER = enum.auto()
    RANK = enum.auto()
    DENSE_RANK = enum.auto()
    PERCENT_RANK = enum.auto()
    CUME_DIST = enum.auto()
    NTILE = enum.auto()
    NTH_VALUE = enum.auto()
    LAST_VALUE = enum.auto()
    VAR_SAMP = enum.auto()
    VAR_POP = enum.auto()


RANKS = (Windowed.ROW_NUMBER, Windowed.RANK, Windowed.DENSE_RANK)


@attrs.frozen
class WindowFunction:
    """A window function, which gives the column `name`. `number` is that of NTILE or NTH_VALUE.

    The other fields are as in `Aggregate`.
    """

    name: str
    function: Windowed | Function
    frame: tree.Frame
    argument: str | None = None
    by: str | None = None
    number: int = 1
    cast: str | None = None
    written: str = attrs.field(default="", eq=False, kw_only=True)
    position: Position = attrs.field(eq=False, kw_only=True)


@attrs.frozen
class Top:
    """The first rows of a partition: those in which this one of the `RANKS` is `count` at most."""

    rank: Windowed
    count: int


@attrs.frozen(cache_hash=True)
class Windowing:
    """Window functions that share their PARTITION BY and their ORDER BY. Its result has a row for each member.

    Attributes:
        partition: The outputs of the members that are partitioned by.
        carried: Those that the result has too.
        top: The only rows that the result needs, if its reader takes no others.
    """

    members: tuple[Branch, ...]
    partition: tuple[str, ...]
    order: Order
    carried: tuple[str, ...]
    functions: tuple[WindowFunction, ...]
    top: Top | None = None
    position: Position = attrs.field(eq=False, kw_only=True)

    @property
    def takes_one_row(self) -> bool:
        """Whether a partition gives one row at most."""
        return self.top == Top(Windowed.ROW_NUMBER, 1)

    @property
    def keys(self) -> tuple[str, ...]:
        """The outputs that tell the rows of its result apart. None if that takes the keys of the members' tables."""
        return self.partition if self.takes_one_row else ()


@attrs.frozen
class Fetched(tree.Expression):
    """What a subquery is folded to: a `column` of the one row of `source` whose columns `by` equal the operands.

    It is NULL if there is no such row. Planning makes a LEFT JOIN of it. If the row stands for a scalar subquery,
    `count` is its column that must not be above 1.
    """

    source: Grouping | Windowing = attrs.field(repr=False)
    by: tuple[str, ...]
    column: str
    count: str | None = None


def with_members(branches: Sequence[Branch]) -> Iterator[Branch]:
    """The branches, and the members of every grouping and windowing that they read, however deep."""
    for branch in branches:
        yield branch
        joined = (table.grouping for table in branch.block.tables() if table.grouping)
        fetched = (node.source for node in branch.nodes() if isinstance(node, Fetched))
        for source in dict.fromkeys([*joined, *fetched]):
            yield from with_members(source.members)


def fresh_name(name: str, taken: set[str]) -> str:
    """Takes a name that is not among those yet: this one, if it is free."""
    fresh = name if name not in taken else f"{name}_{len(taken)}"
    while fresh in taken:
        fresh += "_"
    taken.add(fresh)
    return fresh


class CannotFold(Exception):
    """A problem after which there is no going on."""

    def __init__(self, code: str, position: Position, message: str, fix: str | None = None) -> None:
        self.problem = Problem(code, "error", position, message, fix)
