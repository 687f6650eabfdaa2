"""What FROM and JOIN can name: tables, subqueries, VALUES and lists."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.tables.table import Table
from materializer.localdb.values import types
from materializer.localdb.yql import coercion, projection
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, column, evaluator, pack
from materializer.localdb.yql.context import Context, Field, Scope
from materializer.localdb.yql.execution import Relation
from materializer.localdb.yql.expressions import compile_expression, constant_value
from materializer.localdb.yql.functions.registry import normalized
from materializer.localdb.yql.grouping import aggregate_calls
from materializer.localdb.yql.pushdown import Term


@attrs.frozen
class Input:
    """One source of a SELECT. `origin` is a table only if it can be read by key.

    A subquery that only filters a table and picks its columns is that table, with `terms` and `picked`.
    """

    alias: str | None
    origin: Table | Relation
    view: str | None = None
    terms: tuple[Term, ...] = ()
    picked: Mapping[str, int] | None = None
    is_parameter: bool = False

    def own_fields(self) -> tuple[Field, ...]:
        """Its columns, at the places that they have in the origin's rows."""
        if isinstance(self.origin, Table):
            columns = [(one.name, one.type) for one in self.origin.columns]
        else:
            columns = list(zip(self.origin.names, self.origin.types, strict=True))
        places = self.picked.items() if self.picked else [(name, at) for at, (name, _) in enumerate(columns)]
        return tuple(Field(self.alias, name, column(at, columns[at][1])) for name, at in places)

    def fields(self, offset: int = 0) -> tuple[Field, ...]:
        """Its columns, at the places that they have in a joined row."""
        fields = enumerate(self.own_fields(), offset)
        return tuple(Field(self.alias, field.name, column(at, field.code.type)) for at, field in fields)


def table_named(target: s.TableSource | s.Variable, context: Context) -> Table:
    name = target.path if isinstance(target, s.TableSource) else constant_value(target, context, types.STRING).decode()
    return context.compilation.table(name)


def plan_input(source: s.Source, context: Context) -> Input:
    origin = source.origin
    is_parameter = False
    if isinstance(origin, s.Variable) and isinstance((named := context.resolve(origin)).node, s.Subquery):
        relation = named.context.plan(named.node.query)
    elif isinstance(origin, s.TableSource | s.Variable):
        if source.columns:
            raise invalid("Column names after an alias are allowed only for a subquery or VALUES")
        if isinstance(origin, s.Variable):
            return Input(source.alias, table_named(origin, context))
        return Input(source.alias or origin.path, table_named(origin, context), origin.view)
    elif isinstance(origin, s.Call):
        relation = _table_function(origin, context)
        is_parameter = compile_expression(origin.arguments[0], context).parameter is not None
    elif isinstance(origin, s.Values):
        relation = plan_values(origin, context, lambda _, codes: coercion.unify(codes))
    else:
        relation = context.plan(origin)
    if source.columns:
        if len(source.columns) > len(relation.names):
            raise invalid("Derived column list size exceeds column count")
        relation = attrs.evolve(relation, names=source.columns + relation.names[len(source.columns) :])
    return Input(source.alias, relation, is_parameter=is_parameter)


def plan_joined_input(source: s.Source, context: Context) -> Input:
    return _as_table(source, context) or plan_input(source, context)


def _as_table(source: s.Source, context: Context) -> Input | None:
    """A source as a table that can be looked up, unless it groups, limits or computes."""
    query = source.origin
    if isinstance(query, s.Variable) and isinstance((named := context.resolve(query)).node, s.Subquery):
        query = named.node.query
        context = named.context
    if isinstance(query, s.TableSource | s.Variable):
        return plan_input(source, context)
    if not isinstance(query, s.Select) or query.source is None or source.columns:
        return None
    bare = s.Select(query.items, without=query.without, source=query.source, where=query.where)
    if query != bare or aggregate_calls(query):
        return None
    context = context.for_subquery()
    inner = _as_table(query.source, context)
    if inner is None:
        return None
    context = context.over(Scope(inner.own_fields()))
    outputs = projection.outputs(query, context)
    picked = {name: code.position for name, code in outputs.items() if code.position is not None}
    if not picked or len(picked) < len(outputs):
        return None
    terms = tuple(Term(node, context) for node in s.conjuncts(query.where))
    return attrs.evolve(inner, alias=source.alias, terms=inner.terms + terms, picked=picked)


def plan_values(values: s.Values, context: Context, align: Callable[[int, Sequence[Code]], list[Code]]) -> Relation:
    """Compile VALUES. `align` gives one type to the cells of the column at a position."""
    if len({len(row) for row in values.rows}) > 1:
        raise invalid("All VALUES rows must have the same number of columns")
    columns = [
        align(at, [compile_expression(cell, context) for cell in cells])
        for at, cells in enumerate(zip(*values.rows, strict=True))
    ]
    rows = evaluator(pack([pack(cells) for cells in zip(*columns, strict=True)]))
    names = tuple(f"column{at}" for at in range(len(columns)))
    return Relation(names, tuple(cells[0].type for cells in columns), lambda x: list(rows(x)))


def _table_function(node: s.Call, context: Context) -> Relation:
    if normalized(node.function) != "astable":
        raise unsupported(f"the table function {node.function}")
    if len(node.arguments) != 1:
        raise invalid("Expected single argument for AS_TABLE source")
    rows = compile_expression(node.arguments[0], context)
    if rows.type.kind != "List" or rows.type.nullable or rows.type.items[0].kind != "Struct":
        raise invalid(f"Expected a list of structs in AS_TABLE, but got: {rows.type}")
    struct = rows.type.items[0]
    if struct.nullable:
        raise invalid(f"Expected struct type, but got: {struct}")
    rows_of = evaluator(rows)
    return Relation(struct.names, struct.items, lambda x: list(rows_of(x)))
