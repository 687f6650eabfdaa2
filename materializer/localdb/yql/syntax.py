"""The syntax tree. Nodes compare by value, which is how repeated aggregates and group keys are recognised."""

from collections.abc import Iterator
from typing import Any

import attrs

from materializer.localdb.values.types import Type


class Expression:
    """The base of the nodes that have a value."""

    __slots__ = ()


@attrs.frozen
class Literal(Expression):
    """A number, a string, a Boolean or NULL."""

    value: Any
    type: Type


@attrs.frozen
class TypeName(Expression):
    """A type with `<...>`, written where an expression can be. A simple type there is a `Name`."""

    type: Type


@attrs.frozen
class Name(Expression):
    """A bare name: of a column, a source, a type or a module's function."""

    name: str


@attrs.frozen
class Variable(Expression):
    """A `$name`: a parameter, a binding or a lambda's argument."""

    name: str


@attrs.frozen
class Member(Expression):
    """A `target.name`: a struct member, a tuple element or a qualified column."""

    target: Expression
    name: str


@attrs.frozen
class Operation(Expression):
    """An operator with its operands. A tuple is `()`, a subscript `[]`, and CASE is one too."""

    operator: str
    operands: tuple[Expression, ...]


class EnclosedTuple(Operation):
    """A tuple written `((a, b))`. Only PARTITION_AT_KEYS tells it apart, as a list of one boundary."""


@attrs.frozen
class Call(Expression):
    """A call of a function by its name. `star` is for `COUNT(*)`."""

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
    """A `value AS name`, in a select list, an argument list or GROUP BY."""

    value: Expression
    name: str


@attrs.frozen
class Cast(Expression):
    """A CAST, or if `bitwise` a BITCAST."""

    value: Expression
    type: Type
    bitwise: bool = False


@attrs.frozen
class Lambda(Expression):
    """A lambda, with the bindings that come before its RETURN."""

    parameters: tuple[str, ...]
    bindings: tuple["Binding", ...]
    body: Expression


@attrs.frozen
class JsonQuery(Expression):
    """A JSON_VALUE, JSON_EXISTS or JSON_QUERY."""

    function: str
    document: Expression
    path: str
    returning: Type | None = None
    # An expression to use instead, or None to fail the query.
    on_empty: Expression | None = None
    on_error: Expression | None = None


@attrs.frozen
class Subquery(Expression):
    """A query in the place of a value."""

    query: "Query"


@attrs.frozen
class Star:
    """A `*` or `source.*` in a select list. Its columns are sorted by name, unless it `keeps_order`."""

    source: str | None = None
    keeps_order: bool = False


@attrs.frozen
class TableSource:
    """A table by its path, and the index to read it through."""

    path: str
    # An index name, "" for `VIEW PRIMARY KEY`, or None to let the server choose.
    view: str | None = None


@attrs.frozen
class Values:
    """The rows of VALUES."""

    rows: tuple[tuple[Expression, ...], ...]


@attrs.frozen
class Source:
    """What FROM or JOIN names, with its alias and the column names after that."""

    origin: "TableSource | Variable | Call | Query | Values"
    alias: str | None = None
    columns: tuple[str, ...] | None = None


@attrs.frozen
class Join:
    """One JOIN: its kind, such as `LEFT SEMI`, its right side and its condition."""

    kind: str
    source: Source
    on: Expression | None = None
    using: tuple[str, ...] = ()


@attrs.frozen
class SortKey:
    """One item of ORDER BY."""

    value: Expression
    descending: bool


@attrs.frozen
class Select:
    """A SELECT with all its clauses."""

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
    """A UNION, or unless `distinct` a UNION ALL."""

    parts: tuple["Query", ...]
    distinct: bool


Query = Select | Union


@attrs.frozen
class Declare:
    """A DECLARE statement."""

    name: str
    type: Type


@attrs.frozen
class Pragma:
    """A PRAGMA statement."""

    name: str
    values: tuple[Expression, ...]


@attrs.frozen
class Binding:
    """A `$name = value` statement."""

    name: str
    value: Expression


@attrs.frozen
class Read:
    """A query as a statement, whose rows go to the client."""

    query: Query


@attrs.frozen
class Write:
    """A write of given rows: UPSERT, REPLACE, INSERT, `UPDATE ... ON` or `DELETE ... ON`."""

    verb: str
    table: TableSource | Variable
    columns: tuple[str, ...] | None
    rows: Query | Values
    returning: tuple[Expression | Star, ...] = ()


@attrs.frozen
class WriteWhere:
    """A write of the rows that a condition picks: `UPDATE ... SET` or a plain DELETE."""

    verb: str
    table: TableSource | Variable
    assignments: tuple[Labelled, ...]
    where: Expression | None
    returning: tuple[Expression | Star, ...] = ()


@attrs.frozen
class Setting:
    """A `NAME = value` in DDL. A TTL also has its column and unit."""

    name: str
    value: Expression
    column: str | None = None
    unit: str | None = None


@attrs.frozen
class ColumnDefinition:
    """A column in CREATE TABLE or ADD COLUMN."""

    name: str
    type: Type
    serial: bool = False
    not_null: bool = False
    default: Expression | None = None
    family: str = ""


@attrs.frozen
class IndexDefinition:
    """An index in CREATE TABLE or ADD INDEX."""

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
    """A CREATE, ALTER, DROP or TRUNCATE of a table or a topic."""

    action: str
    path: str
    entries: tuple[Entry, ...] = ()
    settings: tuple[Setting, ...] = ()
    # IF EXISTS or IF NOT EXISTS
    lenient: bool = False


@attrs.frozen
class Grant:
    """A GRANT or a REVOKE."""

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
