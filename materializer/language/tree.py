"""The tree of a query in plain SQL. Positions take no part in comparisons.

The grammar knows more than the engine can keep, so that the rest is refused by name and not as a syntax error.
"""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from materializer.errors import Position


def _position() -> Any:
    return attrs.field(eq=False, repr=False, kw_only=True)


def _measure(of: Callable[[Any], int]) -> Any:
    return attrs.field(init=False, eq=False, repr=False, default=attrs.Factory(of, takes_self=True))


# Expressions


@attrs.frozen(kw_only=True)
class Expression:
    """A node of an expression. All its subexpressions are `operands`, so one loop can walk or rewrite any tree.

    Folding shares subtrees, so `size`, the number of nodes once it is written out, may be far above that in memory.
    """

    operands: tuple["Expression", ...] = ()
    position: Position = _position()
    size: int = _measure(lambda self: 1 + sum(each.size for each in self.operands))
    depth: int = _measure(lambda self: 1 + max((each.depth for each in self.operands), default=0))

    def nodes(self) -> Iterator["Expression"]:
        """This node and all below it, parents first. It does not enter a subquery."""
        waiting: list[Expression] = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed(node.operands)

    def rewritten(self, rewrite: Callable[["Expression"], "Expression"]) -> "Expression":
        """The tree with `rewrite` applied to each node, after its operands."""
        if not self.operands:
            return rewrite(self)
        return rewrite(attrs.evolve(self, operands=tuple(each.rewritten(rewrite) for each in self.operands)))


@attrs.frozen
class Name(Expression):
    """A column as it is written: `name` or `qualifier.name`."""

    qualifier: str | None
    name: str


@attrs.frozen
class Column(Expression):
    """What folding makes of a name: a column of a real table, under an alias that is unique in its branch."""

    alias: str
    name: str


@attrs.frozen
class Integer(Expression):
    """A whole number with no suffix."""

    value: int


@attrs.frozen
class Text(Expression):
    """A string, with its escapes resolved. `suffix` is `u`, `s` or empty."""

    value: bytes
    suffix: str = ""


@attrs.frozen
class Constant(Expression):
    """NULL, a truth value, or any other number, spelt as in YQL."""

    yql: str


@attrs.frozen
class Operation(Expression):
    """An operator with its operands. `AND`, `OR` and `||` take any number, and `-`, `+` and `~` may take one.

    `IN` has its list after its subject, `BETWEEN` its bounds, and `LIKE` its pattern and perhaps an escape.
    A negated form is a `NOT` above the plain one. `[]` is a subscript.
    """

    operator: str


@attrs.frozen
class Case(Expression):
    """A CASE. Its operands are the subject if it has one, each WHEN with its THEN, and the ELSE, which may be NULL."""

    has_subject: bool = False


@attrs.frozen
class Cast(Expression):
    """A CAST of its operand. `type` is spelt as in YQL."""

    type: str


@attrs.frozen
class Sorted(Expression):
    """One item of an ORDER BY, whose operand is the value."""

    is_descending: bool
    nulls_first: bool


class FrameUnit(enum.Enum):
    """What a frame's distances count. A *run* is all the rows that tie in the order."""

    ROWS = enum.auto()
    RUNS = enum.auto()
    NUMBERS = enum.auto()
    """The difference in the one number that is sorted by."""
    MICROSECONDS = enum.auto()


@attrs.frozen
class Frame:
    """The rows that a window function sees, as distances from the current one. None is no bound."""

    start: int | None = None
    end: int | None = 0
    unit: FrameUnit = FrameUnit.RUNS


@attrs.frozen
class Over(Expression):
    """A window function. Its operands are its `arguments`, then those of PARTITION BY, then those of ORDER BY."""

    function: str
    arity: int
    frame: Frame

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return self.operands[: self.arity]

    @property
    def window(self) -> tuple[Expression, ...]:
        return self.operands[self.arity :]


@attrs.frozen
class JsonText(Expression):
    """The text of its operand's JSON form, which is never NULL. Only the planner learns the operand's `type`."""

    type: str | None = None


@attrs.frozen
class Document(Expression):
    """A JSON_OBJECT or a JSON_ARRAY: its fixed `pieces` of text, with a `JsonText` between each two."""

    pieces: tuple[str, ...]


@attrs.frozen
class Call(Expression):
    """A call of a function, such as `COALESCE` or `String::Strip`. `COUNT(*)` has no operands.

    Attributes:
        labels: For each operand, its name if it is given as `value AS name`. Empty if none has one.
        returning: The type after RETURNING, which JSON_VALUE takes.

    An ORDER BY among its arguments is its last operands.
    """

    function: str
    labels: tuple[str | None, ...] = ()
    returning: str | None = None
    is_distinct: bool = False
    filter: Expression | None = None


@attrs.frozen
class Application(Expression):
    """A call of what its first operand gives, as in `DateTime::Format('%Y')(placed)`."""


@attrs.frozen
class Verbatim(Expression):
    """YQL between `#[` and `]#`. Folding cuts it into `pieces`, with a column that it names between each two."""

    pieces: tuple[str, ...]


class SubqueryUse(enum.Enum):
    """What an expression takes from a subquery."""

    VALUE = enum.auto()
    EXISTS = enum.auto()
    IN = enum.auto()
    IN_AS_FILTER = enum.auto()
    """IN, where NULL does the same as false. Only folding tells it apart."""


@attrs.frozen
class Subquery(Expression):
    """A query inside an expression. With IN, the operand is the value that is sought."""

    query: "Query"
    use: SubqueryUse


@attrs.frozen
class SourceOrder(Expression):
    """What a LIMIT with no ORDER BY sorts by: the order of its source, if that has one. Only folding makes one."""


@attrs.frozen
class Outer(Expression):
    """Within a subquery, a `value` of the query around it. Only folding makes one."""

    value: Expression


@attrs.frozen
class Matched(Expression):
    """Whether the LEFT JOIN that brings in this table has found a partner. Only folding makes one."""

    alias: str


@attrs.frozen
class Alternative(Expression):
    """One part's value for a column of a UNION ALL that is read from. Those with one `column` must get one type."""

    column: int


MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""Each comparison of two values, with the one that says the same if they change sides."""
COMPARING = (*MIRRORED, "BETWEEN", "IN", "IS DISTINCT FROM")


def conjuncts(condition: Expression | None) -> list[Expression]:
    """The terms that AND joins at the top."""
    if isinstance(condition, Operation) and condition.operator == "AND":
        return [term for operand in condition.operands for term in conjuncts(operand)]
    return [] if condition is None else [condition]


def is_operation(node: Expression, *operators: str) -> bool:
    return isinstance(node, Operation) and node.operator in operators


def has_node(expression: Expression, *kinds: type[Expression]) -> bool:
    return any(isinstance(node, kinds) for node in expression.nodes())


def operation(operator: str, first: Expression, *others: Expression | int) -> Operation:
    """At the place of its first operand."""
    at = first.position
    rest = (Integer(each, position=at) if isinstance(each, int) else each for each in others)
    return Operation(operator, operands=(first, *rest), position=at)


def call(function: str, first: Expression, *others: Expression) -> Call:
    return Call(function, operands=(first, *others), position=first.position)


def constant(value: bool | None, position: Position) -> Constant:
    return Constant("NULL" if value is None else str(value).lower(), position=position)


def is_not_null(value: Expression) -> Operation:
    return operation("NOT", operation("IS NULL", value))


def all_of(terms: Sequence[Expression]) -> Expression:
    """There must be at least one."""
    return operation("AND", *terms) if terms[1:] else terms[0]


def only_if(condition: Expression, value: Expression | None = None) -> Case:
    """The value, or else true, where the condition holds, and NULL elsewhere."""
    at = (value or condition).position
    return Case(operands=(condition, value or constant(True, at), constant(None, at)), position=at)


# Queries


@attrs.frozen
class Item:
    """One output of a SELECT, with the name that AS gives it."""

    expression: Expression
    name: str | None
    position: Position = _position()


@attrs.frozen
class Star:
    """`*` or `qualifier.*`."""

    qualifier: str | None
    position: Position = _position()


@attrs.frozen
class TableName:
    """A table, a view or a WITH query after FROM or JOIN."""

    name: str
    alias: str | None
    position: Position = _position()


@attrs.frozen
class NamedQuery:
    """A derived table or a WITH query. `columns` rename its first outputs."""

    query: "Query"
    name: str | None
    columns: tuple[str, ...] = ()
    position: Position = _position()


@attrs.frozen
class Join:
    """One source of a FROM. `kind` has the words before JOIN but for OUTER; for the first, and a comma, it is CROSS."""

    kind: str
    source: "TableName | NamedQuery | tuple[Join, ...]"
    on: Expression | None = None
    using: tuple[Name, ...] = ()
    position: Position = _position()


@attrs.frozen
class Clause:
    """DISTINCT, GROUP BY, HAVING or LIMIT, with what follows it."""

    expressions: tuple[Expression, ...]
    position: Position = _position()


@attrs.frozen(kw_only=True)
class Select:
    """One SELECT."""

    items: tuple[Item | Star, ...]
    joins: tuple[Join, ...]
    where: Expression | None = None
    distinct: Clause | None = None
    group_by: Clause | None = None
    having: Clause | None = None
    position: Position = _position()


@attrs.frozen
class Term:
    """One side of a set operation, with the operator before it. That of the first is UNION ALL."""

    operator: str
    body: "Select | Query"
    position: Position = _position()


@attrs.frozen(kw_only=True)
class Query:
    """SELECTs and their set operators, with the WITH before them. `recursive` is the place of that word."""

    terms: tuple[Term, ...]
    named: tuple[NamedQuery, ...] = ()
    recursive: Position | None = attrs.field(default=None, eq=False)
    order_by: tuple[Sorted, ...] = ()
    limit: Clause | None = None


# Statements


@attrs.frozen
class Binding:
    """The columns that a view's stars and unqualified names were found to mean when it was deployed.

    `columns` has them by table, as the view spells that. `label` tells this binding from others of the same text.
    """

    columns: tuple[tuple[str, tuple[str, ...]], ...]
    label: str


@attrs.frozen(kw_only=True)
class Statement:
    """What a view in plain SQL has in place of parts, which only the planner can make of it.

    Attributes:
        query: The query, under the names of the statement's list of columns.
        text: The query as it was written, which is at `start`, and `digest` a hash of its words.
        is_async: Whether it begins as the Java tool's form does. Then nothing is inferred for it.
        adopts: Whether it may take over a table that holds rows of unknown origin.
        recomputes: Whether its groups are computed afresh at each change, with no helper tables.
        places: Where its head names each column of its key and its indexes.
        tables: The first mention of each table that it reads.
        has_open_names: Whether it takes the tables' columns to tell what a star or an unqualified name means.
    """

    query: NamedQuery
    text: str = attrs.field(eq=False, repr=False)
    digest: str
    start: Position | None = attrs.field(default=None, eq=False, repr=False)
    is_async: bool = False
    key: tuple[str, ...] = ()
    indexes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    adopts: bool = False
    recomputes: bool = False
    places: Mapping[str, Position] = attrs.field(factory=dict, eq=False, repr=False)
    tables: tuple[TableName, ...] = ()
    has_open_names: bool = False
    binding: Binding | None = None
