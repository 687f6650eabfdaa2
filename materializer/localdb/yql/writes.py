"""INSERT, UPSERT, REPLACE, UPDATE and DELETE. Statuses follow YDB's `yql_kikimr_type_ann.cpp`."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.localdb.status import Status, YdbError, invalid
from materializer.localdb.tables.changes import Action, Batch
from materializer.localdb.tables.columns import Column
from materializer.localdb.tables.table import Table
from materializer.localdb.tables.transaction import conflict
from materializer.localdb.values import types
from materializer.localdb.values.types import Row
from materializer.localdb.yql import coercion, explain, projection
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.code import Code, column, emit, literal
from materializer.localdb.yql.context import Context, Scope
from materializer.localdb.yql.execution import Execution, Producer, Relation
from materializer.localdb.yql.sources import Input, plan_values, table_named

_ACTIONS = {"REPLACE": Action.RESET, "DELETE": Action.ERASE}


def plan_write(statement: s.Write | s.WriteWhere, context: Context) -> Relation:
    """Compile a write into a relation, running which makes the writes.

    Its rows are those of RETURNING, and without that it has no columns.
    """
    table = table_named(statement.table, context)
    if isinstance(statement, s.WriteWhere):
        given = _selected_rows(statement, table, context)
    else:
        given = _given_rows(statement, table, context)
    _check_columns(statement.verb, table, dict(zip(given.names, given.types, strict=True)))
    rows = _full_rows(statement.verb, table, given)
    if statement.verb == "INSERT":
        rows = _only_new(table, rows)
    elif statement.verb == "UPDATE" and isinstance(statement, s.Write):
        rows = _only_existing(table, rows)
    action = _ACTIONS.get(statement.verb, Action.UPDATE)
    written = frozenset(
        range(len(table.columns)) if action is Action.RESET else map(table.positions.__getitem__, given.names)
    )
    returns = bool(statement.returning)

    def write(x: Execution) -> list[Row]:
        batch = Batch(action, written, rows(x))
        erased = _stored(table, batch.rows, x) if returns and action is Action.ERASE else []
        x.transaction.write(table, batch)
        (x.usage.rows_deleted if action is Action.ERASE else x.usage.rows_updated)[table.name] += len(batch.rows)
        return _stored(table, batch.rows, x) if returns and action is not Action.ERASE else erased

    plan = given.plan
    if statement.verb == "INSERT" or (statement.verb == "UPDATE" and isinstance(statement, s.Write)):
        key = [table.columns[at].name for at in table.key]
        plan = explain.lookup(table.entry.path, key, sorted(key), plan, joining=False)
    plan = explain.write(table.entry.path, given.names, plan, erases=action is Action.ERASE)
    if not returns:
        return Relation((), (), write, plan=plan)
    outputs = projection.outputs(s.Select(statement.returning), context.over(Scope(Input(None, table).fields())))
    codes = list(outputs.values())
    return Relation(tuple(outputs), tuple(code.type for code in codes), projection.project(write, codes), plan=plan)


def _column(table: Table, name: str) -> Column:
    if name not in table.positions:
        raise invalid(f"No such column: {name} in table {table.entry.path}")
    return table.columns[table.positions[name]]


def _fitted(code: Code, target: Column) -> Code:
    """A value in a column's type. Its optionality is kept, for `_check_columns` to judge."""
    converted = coercion.try_convert(code, target.type.required.optional_if(code.type.nullable))
    if converted is None:
        raise invalid(f"Failed to convert '{target.name}': {code.type} to {target.type}")
    return converted


def _given_rows(statement: s.Write, table: Table, context: Context) -> Relation:
    names = statement.columns
    if names and (duplicate := types.first_duplicate(names)):
        raise invalid(f"Duplicated member: {duplicate}")
    if isinstance(statement.rows, s.Values):
        if names is None:
            raise invalid(f"{statement.verb} ... VALUES requires specification of table columns")
        if any(len(row) != len(names) for row in statement.rows.rows):
            raise invalid(f"VALUES have a different number of columns than the {len(names)} that are named")

        def align(at: int, cells: Sequence[Code]) -> list[Code]:
            return coercion.unify([_fitted(cell, _column(table, names[at])) for cell in cells])

        return attrs.evolve(plan_values(statement.rows, context, align), names=names)
    relation = context.plan(statement.rows)
    if names and len(names) != len(relation.names):
        raise invalid(f"SELECT have {len(relation.names)} columns, {statement.verb} expects: {len(names)}")
    return attrs.evolve(relation, names=names or relation.names)


def _selected_rows(statement: s.WriteWhere, table: Table, context: Context) -> Relation:
    key = [table.columns[at].name for at in table.key]
    for assignment in statement.assignments:
        if assignment.name in key:
            raise invalid(f"Cannot update primary key column: {assignment.name}")
        if assignment.name not in table.positions:
            raise YdbError(
                Status.BAD_REQUEST, f"Column '{assignment.name}' does not exist in table '{table.entry.path}'."
            )
    items = (*map(s.Name, key), *statement.assignments)
    return context.plan(s.Select(items, source=s.Source(statement.table), where=statement.where))


def _check_columns(verb: str, table: Table, given: Mapping[str, types.Type]) -> None:
    adds_rows = verb not in ("UPDATE", "DELETE")
    for at in table.key:
        key = table.columns[at]
        if key.name not in given and not (adds_rows and (key.serial or key.default is not None)):
            raise YdbError(
                Status.PRECONDITION_FAILED, f"Missing key column in input: {key.name} for table: {table.entry.path}"
            )
    for target in table.columns:
        if adds_rows and target.must_be_given and target.name not in given:
            message = f"Missing not null column in input: {target.name}. All not null columns should be initialized"
            raise YdbError(Status.BAD_REQUEST, message)
    for name, of in given.items():
        if of.nullable and not _column(table, name).type.nullable:
            if verb == "DELETE":
                raise invalid(f"Failed to convert '{name}': {of} to {_column(table, name).type}")
            raise YdbError(Status.BAD_REQUEST, f"Can't set NULL or optional value to not null column: {name}")


def _full_rows(verb: str, table: Table, given: Relation) -> Producer:
    cells = {}
    for at, (name, of) in enumerate(zip(given.names, given.types, strict=True)):
        cells[name] = _fitted(given.literals.get(at) or column(at, of), _column(table, name))
    for target in table.columns:
        if target.name not in cells:
            generated = target.serial and verb not in ("UPDATE", "DELETE")
            cells[target.name] = (
                emit("{}({})", target.type, table.next_serial, target)
                if generated
                else literal(target.default, target.type)
            )
    return projection.project(given.rows, [cells[target.name] for target in table.columns], len(given.names))


def _stored(table: Table, rows: Sequence[Row], x: Execution) -> list[Row]:
    found = x.transaction.view(table).look_up(table.primary, dict.fromkeys(map(table.primary.entry_of, rows)))
    x.usage.rows_read[table.name] += len(found)
    return found


def _only_new(table: Table, source: Producer) -> Producer:
    def rows(x: Execution) -> list[Row]:
        found = source(x)
        if len(set(map(table.primary.entry_of, found))) < len(found):
            raise conflict("Duplicated keys found.")
        if _stored(table, found, x):
            raise conflict()
        return found

    return rows


def _only_existing(table: Table, source: Producer) -> Producer:
    def rows(x: Execution) -> list[Row]:
        found = source(x)
        existing = set(map(table.primary.entry_of, _stored(table, found, x)))
        return [row for row in found if table.primary.entry_of(row) in existing]

    return rows
