"""Checks of a view's table against its outputs and its settings."""

import re
from collections.abc import Iterator, Sequence

from materializer.config import ViewSettings
from materializer.errors import Position
from materializer.language.script import back_quoted
from materializer.language.syntax import ColumnRef, View
from materializer.planning import ddl
from materializer.planning.conversion import INTEGERS, STORABLE, UNKEYABLE, Conversion, conversion, holds
from materializer.planning.findings import Finding, finding, listed, suggestion
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.filters import proved_by
from materializer.planning.joins.table_design import design_columns
from materializer.planning.outputs import ADDED_PREFIX
from materializer.planning.schema import Column, Index, Table, Type

_REBUILD = "rebuild the view with `materializer apply`"
_COLUMN_NAME = re.compile(r"(?!__ydb_)[A-Za-z0-9_-]+")


def check_table_design(view: View, table: Table, settings: ViewSettings) -> Iterator[Finding]:
    """The problems that keep `setup` from creating the table that was designed."""
    if not table.key:
        message = f"view {view.name} has no table, and its outputs do not hold the main table's key"
        fix = f"select the main table's key columns, or set view.{view.name}.key in the configuration"
        yield finding("no-view-key", view.position, message, fix)
    for name in table.key:
        if (column := table.column(name)) and column.type.name in UNKEYABLE:
            message = f"the key of view {view.name} holds {name}, but a {column.type.name} cannot be in a key"
            yield finding("bad-view-setting", view.position, message)
    names = [column.name for column in table.columns]
    for name in dict.fromkeys(name for columns in (settings.key, *settings.indexes.values()) for name in columns):
        if name not in names:
            message = f"a key or index of {view.name} names {name}, which is not its column.{suggestion(name, names)}"
            yield finding(
                "bad-view-setting", view.sql.places.get(name, view.position) if view.sql else view.position, message
            )


def foreign_table(view: View, table: Table) -> Finding:
    message = f"{table.path} holds rows that no view has written, and this one would overwrite and delete them"
    fix = "give the view another name. If the table is meant for it, add OPTIONS ADOPT 'true' before AS"
    return finding("foreign-table", view.position, message, fix)


def check_new_names(parts: Sequence[BoundPart], stored: Table | None) -> Iterator[Finding]:
    """The outputs that lack a column, and whose names YDB does not take for one."""
    for output in (output for part in parts for output in part.part.outputs):
        if not (stored and stored.column(output.name)) and not _COLUMN_NAME.fullmatch(output.name):
            message = f"YDB has no column names such as {back_quoted(output.name)}"
            yield finding("bad-column-name", output.position, message, "use Latin letters, digits, _ and -")


def check_target(parts: Sequence[BoundPart], target: Table) -> Iterator[Finding]:
    """The problems of storing the outputs in their columns. `target` has the columns that would be added to it."""
    for part in parts:
        for name in target.key:
            if name not in part.outputs:
                message = f"{name} is in the key of {target.path}, but this SELECT has no such output"
                fix = _REBUILD if name.startswith(ADDED_PREFIX) else f"add an output named {name}, or {_REBUILD}"
                yield finding("key-not-output", part.part.position, message, fix)
        positions = {output.name: output.position for output in part.part.outputs}
        for column in target.select(tuple(dict.fromkeys(name for each in parts for name in each.outputs))):
            yield from _check_output(part, column, target, positions.get(column.name, part.part.position))


def _check_output(part: BoundPart, column: Column, target: Table, position: Position) -> Iterator[Finding]:
    kind = part.output_type(column.name)
    what = f"output {column.name} is {kind.name}, and the column of {target.path} is {column.type.name}"
    way = conversion(kind, column.type)
    if kind.name == "Null" and way is None:
        message = f"this SELECT gives only NULL for {column.name}, which is NOT NULL in {target.path}"
        yield finding("type-mismatch", position, message, "give it a value, or make the column nullable")
    elif way is None or (target.awaits_setup and kind.family not in STORABLE | {"Null"}):
        fix = "CAST it to the type that the column has, or should have; the parts of a UNION ALL must agree"
        yield finding("type-mismatch", position, f"{what}: such a value cannot be stored there", fix)
    elif not holds(kind, column.type) and _is_loose(way, kind, constant=part.is_constant(column.name)):
        message = f"{what}: {'; '.join(_effects(way))}"
        yield finding("loose-conversion", position, message, "CAST it, or match the types")
    if way and kind.optional and not column.type.optional and not _is_never_null(part, column.name):
        message = f"output {column.name} can be NULL, and the column is NOT NULL: such a row is parked"
        yield finding("null-into-not-null", position, message, "use COALESCE, or make the column nullable")


def _is_loose(way: Conversion, kind: Type, *, constant: bool) -> bool:
    """Whether the conversion deserves a warning."""
    if constant:  # One that does not fit fails at the first row, but one that is rounded would pass unseen.
        return way.rounds and kind.name not in INTEGERS
    return way.fallible or way.rounds


def _effects(way: Conversion) -> Iterator[str]:
    if way.rounds:
        yield "values are rounded"
    if way.caveat:
        yield way.caveat
    yield "a row whose value does not fit is parked"


def _is_never_null(part: BoundPart, name: str) -> bool:
    output = part.outputs.get(name)
    return isinstance(output, ColumnRef) and (output.alias, output.column) in proved_by(part).not_null


def check_missing_columns(view: View, parts: Sequence[BoundPart], target: Table) -> Iterator[Finding]:
    named = {name for part in parts for name in part.outputs}
    spare = [column.name for column in target.columns if column.name not in named]
    for column in design_columns(parts):
        if not target.column(column.name):
            position = next(o.position for part in parts for o in part.part.outputs if o.name == column.name)
            message = f"table {target.path} has no column {column.name}.{suggestion(column.name, spare)}"
            statement = ddl.add_column(target, column)
            yield finding("missing-view-column", position, message, ddl=[statement], destination=view.destination)


def check_settings(view: View, target: Table, settings: ViewSettings) -> Iterator[Finding]:
    """The differences between an existing table and the view's settings."""
    if settings.key and settings.key != target.key:
        message = f"the key of {view.name} is set to {listed(settings.key)}, but its table has {listed(target.key)}"
        yield finding("unused-view-setting", view.position, message, "apply it with `materializer rebuild start`")
    for name, columns in settings.indexes.items():
        if not all(map(target.column, columns)):  # It may be meant for a definition that is only proposed.
            message = f"view.{view.name}.index.{name} is on {listed(columns)}, which {target.path} does not have"
            yield finding("unused-view-setting", view.position, message)
        elif any(index.name == name and index.columns != columns for index in target.indexes):
            message = f"the index {name} of {view.name} is set to {listed(columns)}, and its table has it otherwise"
            yield finding("unused-view-setting", view.position, message, "apply it with `materializer rebuild start`")
        elif all(index.name != name for index in target.indexes):
            message = f"table {target.path} lacks the configured index {name}"
            statement = ddl.add_index(target, Index(name, columns))
            yield finding("missing-view-index", view.position, message, ddl=[statement], destination=view.destination)
