"""BulkUpsert: rows that come as a value and bypass YQL, so no type is converted."""

from collections.abc import Mapping, Sequence

from materializer.localdb.protos import value_pb
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.changes import Action, Batch
from materializer.localdb.tables.table import Table
from materializer.localdb.values import wire
from materializer.localdb.values.keys import picker
from materializer.localdb.values.types import Row, Type


def batch_of(table: Table, value: value_pb.TypedValue) -> Batch:
    """The write that a list of structs stands for."""
    of, rows = wire.read_typed(value)
    if of.kind != "List" or of.items[0].kind != "Struct":
        raise YdbError(Status.BAD_REQUEST, f"Expected a list of structs, but got: {of}")
    if any(not index.asynchronous for index in table.indexes.values()):
        raise YdbError(Status.SCHEME_ERROR, "Only async-indexed tables are supported by BulkUpsert")
    given = of.items[0].members
    _check_types(table, given)
    places = {name: at for at, name in enumerate(given)}
    _check_required_columns(table, places, rows)
    # A column that is not given is read from the NULL that is put after each row.
    widen = picker([places.get(column.name, len(places)) for column in table.columns])
    written = frozenset(table.positions[name] for name in given)
    return Batch(Action.UPDATE, written, [widen((*row, None)) for row in rows])


def _check_types(table: Table, given: Mapping[str, Type]) -> None:
    for name, member in given.items():
        if name not in table.positions:
            raise YdbError(Status.SCHEME_ERROR, f"Unknown column: {name}")
        expected = table.columns[table.positions[name]].type
        if member.required != expected.required:
            raise YdbError(
                Status.SCHEME_ERROR, f"Type mismatch, got type {member} for column {name}, but expected {expected}"
            )


def _check_required_columns(table: Table, places: Mapping[str, int], rows: Sequence[Row]) -> None:
    for at, column in enumerate(table.columns):
        if column.name not in places and (at in table.key or not column.type.nullable):
            kind = "key" if at in table.key else "not null"
            raise YdbError(Status.SCHEME_ERROR, f"Missing {kind} columns: {column.name}")
        if not column.type.nullable and any(row[places[column.name]] is None for row in rows):
            raise YdbError(Status.BAD_REQUEST, f"Received NULL value for not null column: {column.name}")
