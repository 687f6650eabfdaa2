"""What names mean while a query is compiled."""

from collections.abc import Callable, Mapping

import attrs

from materializer.localdb.namespace import absolute
from materializer.localdb.protos import value_pb
from materializer.localdb.status import Status, YdbError, invalid
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.table import Table
from materializer.localdb.values import wire
from materializer.localdb.values.types import Type
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, emit
from materializer.localdb.yql.execution import Relation

_CANNOT_FIND_TABLE = 2003


@attrs.frozen
class Field:
    """A column in scope: the alias of its source, its name, and the code that reads it."""

    source: str | None
    name: str
    code: Code


@attrs.frozen
class Scope:
    """The columns of the current row. `labels` hide fields of the same name; `ungrouped` are out of reach."""

    fields: tuple[Field, ...] = ()
    labels: Mapping[str, Code] = attrs.Factory(dict)
    aggregates: Mapping[s.Expression, Code] = attrs.Factory(dict)
    ungrouped: tuple[Field, ...] = ()

    def has_source(self, name: str) -> bool:
        return any(field.source == name for field in (*self.fields, *self.ungrouped))

    def column(self, name: str, source: str | None = None) -> Code:
        if source is None and name in self.labels:
            return self.labels[name]
        found = [field for field in self.fields if field.name == name and source in (None, field.source)]
        if len(found) > 1:
            raise invalid(f"Column name is ambiguous: {name}")
        if found:
            return found[0].code
        if any(field.name == name and source in (None, field.source) for field in self.ungrouped):
            raise invalid(
                f"Column `{name}` must either be a key column in GROUP BY or it should be used in aggregation function"
            )
        if not self.fields and not self.ungrouped:
            raise invalid(f"Column reference '{name}' is not allowed in current scope")
        raise invalid(f"Member not found: {f'{source}.' if source else ''}{name}")


@attrs.define
class Compilation:
    """What the statements of one query share. `offered` are the parameters that need no DECLARE."""

    catalog: Catalog
    offered: Mapping[str, value_pb.TypedValue]
    plan: Callable[[s.Query, "Context"], Relation]
    parameters: dict[str, Type] = attrs.Factory(dict)
    undeclared: dict[str, Type] = attrs.Factory(dict)
    path_prefix: str = ""
    ansi_in: bool = False
    tables: set[Table] = attrs.Factory(set)  # all that the query names
    reads: list[tuple[Table, str, str]] = attrs.Factory(list)  # with the index's name and the kind of access
    reads_async_index: bool = False
    subqueries: dict[object, tuple[Relation, object]] = attrs.Factory(dict)  # of the current statement

    def path(self, name: str) -> str:
        return absolute(name if name.startswith("/") or not self.path_prefix else f"{self.path_prefix}/{name}")

    def table(self, name: str) -> Table:
        table = self.catalog.find(self.path(name))
        if table is None:
            message = f"Cannot find table 'db.[{self.path(name)}]' because it does not exist"
            raise YdbError(Status.SCHEME_ERROR, message, issue_code=_CANNOT_FIND_TABLE)
        self.tables.add(table)
        return table

    def parameter(self, name: str) -> Code:
        if name not in self.parameters:
            if name not in self.offered:
                raise invalid(f"Unknown name: {name}")
            self.parameters[name] = self.undeclared[name] = wire.read_type(self.offered[name].type)
        return emit("x.parameters[{}]", self.parameters[name], name)


@attrs.frozen
class Named:
    """The meaning of `$name = node`. It is compiled anew at each use, with the names that it could see."""

    node: s.Expression
    context: "Context"


@attrs.frozen
class Context:
    """All that an expression can refer to at one place in a query."""

    compilation: Compilation
    names: Mapping[str, Named | Code] = attrs.Factory(dict)
    scope: Scope = Scope()

    def over(self, scope: Scope) -> "Context":
        return Context(self.compilation, self.names, scope)

    def binding(self, name: str, value: Named | Code) -> "Context":
        return Context(self.compilation, {**self.names, name: value}, self.scope)

    def resolve(self, node: s.Expression) -> Named:
        """Follow `$name`s to the expression that they stand for."""
        if isinstance(node, s.Variable) and isinstance(named := self.names.get(node.name), Named):
            return named.context.resolve(named.node)
        return Named(node, self)

    def for_subquery(self) -> "Context":
        """The context of a subquery. It has no column of the outer row: YQL has no correlation."""
        names = {name: one for name, one in self.names.items() if isinstance(one, Named) or not one.uses_row}
        return Context(self.compilation, names)

    def plan(self, query: s.Query) -> Relation:
        """Compile a subquery, so that it runs once in a statement."""
        names = self.for_subquery().names
        # Names are told apart by identity; the entry keeps their meanings alive, so no id is reused.
        key = query, tuple((name, id(meaning)) for name, meaning in names.items())
        if key not in self.compilation.subqueries:
            relation = self.compilation.plan(query, Context(self.compilation, names))
            self.compilation.subqueries[key] = attrs.evolve(relation, rows=lambda x: x.once(relation.rows)), names
        return self.compilation.subqueries[key][0]
