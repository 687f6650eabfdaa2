"""The syntax tree. Nodes compare by value, which is how repeated aggregates and group keys are recognised."""

from collections.abc import Iterator
from typing import Any

import attrs

from materializer.localdb.values.types import Type


class Expression:
    __slots__ = ()


@attrs.frozen
class Literal(Expression):
    value: Any
    type: Type


@attrs.frozen
class TypeName(Expression):
    """A type with `<...>`, written where an expression can be. A simple type there is a `Name`."""

    type: Type


@attrs.frozen
class Name(Expression):
    name: str


@attrs.frozen
class Variable(Expression):
    name: str


@attrs.frozen
class Member(Expression):
    """`target.name`: a struct member, a tuple element or a qualified column."""

    target: Expression
    name: str


@attrs.frozen
class Operation(Expression):
    operator: str
    operands: tuple[Expression, ...]


class EnclosedTuple(Operation):
    """`((a, b))`. It is the same tuple everywhere but in PARTITION_AT_KEYS, where it is a list of one boundary."""


@attrs.frozen
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...] = ()
    distinct: bool = False
    star: bool = False


@attrs.frozen
class Apply(Expression):
    """A call of a lambda or of another call's result."""

    function: Expression
    arguments: tuple[Expression, ...]


@attrs.frozen
class Labelled(Expression):
    """`value AS name`, in a select list, an argument list or GROUP BY."""

    value: Expression
    name: str


@attrs.frozen
class Cast(Expression):
    value: Expression
    type: Type
    bitwise: bool = False


@attrs.frozen
class Lambda(Expression):
    parameters: tuple[str, ...]
    bindings: tuple["Binding", ...]
    body: Expression


@attrs.frozen
class JsonQuery(Expression):
    function: str
    document: Expression
    path: str
    returning: Type | None = None
    # An expression to use instead, or None to fail the query.
    on_empty: Expression | None = None
    on_error: Expression | None = None


@attrs.frozen
class Subquery(Expression):
    query: "Query"


@attrs.frozen
class Star:
    source: str | None = None
    keeps_order: bool = False


@attrs.frozen
class TableSource:
    path: str
    # An index name, "" for `VIEW PRIMARY KEY`, or None to let the server choose.
    view: str | None = None


@attrs.frozen
class Values:
    rows: tuple[tuple[Expression, ...], ...]


@attrs.frozen
class Source:
    origin: "TableSource | Variable | Call | Query | Values"
    alias: str | None = None
    columns: tuple[str, ...] | None = None


@attrs.frozen
class Join:
    kind: str
    source: Source
    on: Expression | None = None
    using: tuple[str, ...] = ()


@attrs.frozen
class SortKey:
    value: Expression
    descending: bool


@attrs.frozen
class Select:
    items: tuple[Expression | Star, ...]
    distinct: bool = False
    without: tuple[Expression, ...] = ()
    source: Source | None = None
    joins: tuple[Join, ...] = ()
    where: Expression | None = None
    group_by: tuple[Expression, ...] = ()
    having: Expression | None = None
    order_by: tuple[SortKey, ...] = ()
    limit: Expression | None = None
    offset: Expression | None = None


@attrs.frozen
class Union:
    parts: tuple["Query", ...]
    distinct: bool


Query = Select | Union


@attrs.frozen
class Declare:
    name: str
    type: Type


@attrs.frozen
class Pragma:
    name: str
    values: tuple[Expression, ...]


@attrs.frozen
class Binding:
    name: str
    value: Expression


@attrs.frozen
class Read:
    query: Query


@attrs.frozen
class Write:
    """UPSERT, REPLACE, INSERT, `UPDATE ... ON` or `DELETE ... ON`."""

    verb: str
    table: TableSource | Variable
    columns: tuple[str, ...] | None
    rows: Query | Values
    returning: tuple[Expression | Star, ...] = ()


@attrs.frozen
class WriteWhere:
    """`UPDATE ... SET` or a plain DELETE."""

    verb: str
    table: TableSource | Variable
    assignments: tuple[Labelled, ...]
    where: Expression | None
    returning: tuple[Expression | Star, ...] = ()


@attrs.frozen
class Setting:
    """`NAME = value`; a TTL also has its column and unit."""

    name: str
    value: Expression
    column: str | None = None
    unit: str | None = None


@attrs.frozen
class ColumnDefinition:
    name: str
    type: Type
    serial: bool = False
    not_null: bool = False
    default: Expression | None = None
    family: str = ""


@attrs.frozen
class IndexDefinition:
    name: str
    columns: tuple[str, ...]
    cover: tuple[str, ...]
    unique: bool
    asynchronous: bool


@attrs.frozen
class Clause:
    """One entry of a CREATE or ALTER statement, named by its keywords."""

    action: str
    name: str = ""
    names: tuple[str, ...] = ()
    settings: tuple[Setting, ...] = ()


Entry = Clause | ColumnDefinition | IndexDefinition


@attrs.frozen
class SchemeChange:
    action: str
    path: str
    entries: tuple[Entry, ...] = ()
    settings: tuple[Setting, ...] = ()
    # IF EXISTS or IF NOT EXISTS
    lenient: bool = False


@attrs.frozen
class Grant:
    permissions: tuple[str, ...]
    paths: tuple[str, ...]
    subjects: tuple[str, ...]
    revoke: bool


Statement = Declare | Pragma | Binding | Read | Write | WriteWhere | SchemeChange | Grant


def walk(node: Expression) -> Iterator[Expression]:
    """A node and everything in it that is evaluated on the same row."""
    yield node
    children: tuple[Expression | None, ...] = ()
    match node:
        case Operation(_, operands) | Call(_, operands):
            children = operands
        case Apply(function, arguments):
            children = (function, *arguments)
        case Member(inner) | Labelled(inner) | Cast(inner) | Lambda(body=inner):
            children = (inner,)
        case JsonQuery():
            children = (node.document, node.on_empty, node.on_error)
    for child in children:
        if child is not None:
            yield from walk(child)


def conjuncts(condition: Expression | None) -> list[Expression]:
    if isinstance(condition, Operation) and condition.operator == "AND":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [] if condition is None else [condition]
