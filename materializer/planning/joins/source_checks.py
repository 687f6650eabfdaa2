"""Checks of a part against the tables that it reads."""

from collections.abc import Iterator, Mapping

from materializer.language.syntax import ColumnRef, Equality, Opaque, Part, Source, View
from materializer.planning import opaque
from materializer.planning.conversion import comparable
from materializer.planning.findings import Finding, finding, listed, suggestion
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import literal_type
from materializer.planning.outputs import output_names, written_names
from materializer.planning.schema import Table, Type

_RESERVED_ALIASES = ("sys_keys", "sys_const")


def check_sources(part: Part, tables: Mapping[str, Table]) -> Iterator[Finding]:
    """The problems of a part's joins, columns and expressions. A source that is not among `tables` is passed over."""
    by_alias = {source.alias: tables[source.table] for source in part.sources if source.table in tables}
    for source in part.sources:
        if source.alias in _RESERVED_ALIASES:
            message = f"the alias {source.alias} is used by the generated queries"
            yield finding("reserved-alias", source.position, message, "choose another alias")
        for equality in source.on:
            yield from _check_equality(source, equality, by_alias)
    for reference in _column_references(part):
        if table := by_alias.get(reference.alias):
            yield from check_column(reference, table)
    for expression in part.opaques():
        yield from _check_expression(expression)


def check_column(reference: ColumnRef, table: Table) -> Iterator[Finding]:
    if not table.column(reference.column):
        names = [column.name for column in table.columns]
        message = f"table {table.path} has no column {reference.column}.{suggestion(reference.column, names)}"
        yield finding("unknown-column", reference.position, message, f"use one of {listed(names)}, or add it")


def _column_references(part: Part) -> list[ColumnRef]:
    """The columns that the outputs, COMPUTE ON and the ON clauses name."""
    references = [output.expression for output in part.outputs if isinstance(output.expression, ColumnRef)]
    references += [reference for expression in part.opaques() for reference in expression.reads]
    sides = [side for source in part.sources for each in source.on for side in (each.left, each.right)]
    return references + [side for side in sides if isinstance(side, ColumnRef)]


def _check_expression(expression: Opaque) -> Iterator[Finding]:
    if not opaque.is_self_contained(expression):
        message = "the text is not one expression: it has an unmatched bracket or a semicolon"
        yield finding("bad-expression", expression.position, message)
    if opaque.has_subquery(expression):
        message = "changes to a table that is read inside an expression never reach the view"
        yield finding("unwatched-subquery", expression.position, message, "join the table instead")
    if opaque.has_window(expression):
        message = "a window function reads other rows, but is computed only over the rows that change together"
        yield finding("window-function", expression.position, message, "compute it when reading the view")
    if opaque.is_volatile(expression):
        message = "this expression changes by itself, but a row is recomputed only when its sources change"
        yield finding("volatile-expression", expression.position, message, "compute it when reading the view")


def _check_equality(source: Source, equality: Equality, tables: Mapping[str, Table]) -> Iterator[Finding]:
    sides = (equality.left, equality.right)
    own_sides = [side for side in sides if isinstance(side, ColumnRef) and side.alias == source.alias]
    if len(own_sides) != 1:
        message = f"exactly one side of this equality must be a column of {source.alias}, the table being joined"
        yield finding("illegal-join", equality.position, message, "move it to WHERE #[ ]#, or leave out ASYNC")
        return
    types: list[Type] = []
    for side in sides:
        if isinstance(side, Opaque):
            continue
        if not isinstance(side, ColumnRef):
            types.append(literal_type(side, in_join=True))
        elif side.alias in tables and (column := tables[side.alias].column(side.column)):
            types.append(column.type)
    if len(types) == 2 and not comparable(*types):
        message = f"{types[0].name} cannot be compared with {types[1].name}"
        yield finding("join-type-mismatch", equality.position, message, "join columns of the same kind of type")


def check_upstream(part: BoundPart, views: Mapping[str, View]) -> Iterator[Finding]:
    """The columns that the part reads from other views, which do not write them. `views` are by their paths."""
    for alias, join in part.joins.items():
        if (view := views.get(join.table.path)) and output_names(view):
            for name in sorted(part.used_columns(alias).difference(written_names(view, join.table))):
                message = f"{name} is not an output of the view {view.name}, so nothing keeps that column up to date"
                yield finding("unwritten-column", join.source.position, message, "read one of its outputs instead")
