"""A whole query text, compiled."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.localdb.protos import value_pb
from materializer.localdb.status import invalid, unsupported
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.values import types
from materializer.localdb.yql import ddl, explain, parser
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.context import Compilation, Context, Named
from materializer.localdb.yql.execution import Relation
from materializer.localdb.yql.expressions import constant_value
from materializer.localdb.yql.select import plan_query
from materializer.localdb.yql.writes import plan_write

_WITHOUT_EFFECT = ("warning", "simplecolumns", "ansiorderbylimitinunionall", "autocommit")


@attrs.frozen
class Program:
    """A compiled query text.

    It has either `steps`, of which those with columns give a result, or `scheme_changes`, which take the user's name.
    """

    compilation: Compilation
    steps: Sequence[Relation]
    scheme_changes: Sequence[Callable[[str], None]]
    write_verbs: Sequence[str]
    plan_nodes: Sequence[explain.PlanNode]

    def is_current(self) -> bool:
        """Whether compiling the text now would give the same, for a user who may see every table."""
        return not self.scheme_changes and not any(table.retired for table in self.compilation.tables)

    def plan(self) -> str:
        """What EXPLAIN answers."""
        return explain.document(self.plan_nodes)


def compile_program(
    text: str, catalog: Catalog, offered: Mapping[str, value_pb.TypedValue], *, ansi_in: bool
) -> Program:
    try:
        return _compile(parser.parse(text), Compilation(catalog, offered, plan_query, ansi_in=ansi_in))
    except RecursionError:
        raise unsupported("expressions nested this deeply") from None


def _compile(statements: Sequence[s.Statement], compilation: Compilation) -> Program:
    context = Context(compilation)
    steps = []
    scheme_changes = []
    write_verbs = []
    plan_nodes = []
    for statement in statements:
        compilation.subqueries.clear()
        match statement:
            case s.Declare(name, declared):
                if compilation.parameters.setdefault(name, declared) != declared:
                    raise invalid(f"Parameter {name} is declared twice, with different types")
                context = context.binding(name, compilation.parameter(name))
            case s.Pragma():
                _apply_pragma(statement, context)
            case s.Binding(name, value):
                context = context.binding(name, Named(value, context))
            case s.Read(query):
                steps.append(_persistable(plan_query(query, context, top_level=True)))
                plan_nodes += _plan_nodes(steps[-1], compilation)
            case s.Write() | s.WriteWhere():
                steps.append(plan_write(statement, context))
                plan_nodes += _plan_nodes(steps[-1], compilation)
                write_verbs.append(statement.verb)
            case _:
                scheme_changes.append(ddl.plan_change(statement, context))
    if steps and scheme_changes:
        raise invalid("Queries with mixed data and scheme operations are not supported.")
    compilation.offered = {}  # The program is cached, and must not keep a request alive.
    return Program(compilation, steps, scheme_changes, write_verbs, plan_nodes)


def _persistable(result: Relation) -> Relation:
    for of in result.types:
        if types.has_resource(of) or types.has_zone(of):
            raise unsupported(f"a result of the type {of}; convert or serialize it")
    return result


def _plan_nodes(step: Relation, compilation: Compilation) -> list[explain.PlanNode]:
    subqueries = [relation.plan for relation, _ in compilation.subqueries.values()]
    return explain.statement(step.plan, subqueries, has_result=bool(step.names))


def _apply_pragma(pragma: s.Pragma, context: Context) -> None:
    name = pragma.name.lower().replace("_", "")
    if name == "tablepathprefix":
        if len(pragma.values) != 1:
            raise invalid("Expected one pragma value for TablePathPrefix")
        context.compilation.path_prefix = constant_value(pragma.values[0], context, types.STRING).decode()
    elif name.removeprefix("disable") == "ansiinforemptyornullableitemscollections":
        context.compilation.ansi_in = not name.startswith("disable")
    elif name not in _WITHOUT_EFFECT:
        raise unsupported(f"PRAGMA {pragma.name}")
