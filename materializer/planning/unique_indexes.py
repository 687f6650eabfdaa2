"""The unique indexes of a view's table, and what to do when one refuses a batch of rows.

Rows that are unique before and after a change can collide on the way, as when values shift or rotate. A row whose
value another row holds is *blocked*, and waits. If that other row is stale too, the two may be waiting for each
other, so the blocked row first *vacates* its own stale values.
"""

from collections.abc import Mapping, Sequence

import attrs

from materializer.planning.access import KeyedQuery, lookup
from materializer.planning.schema import Column, Index, Key, Table
from materializer.planning.yql import Query, quote


@attrs.frozen(eq=False)
class UniqueIndex:
    """A unique index of a view's table, with the queries that find who has a value and that give one up.

    Attributes:
        positions: Where each of its columns is in a view row, or None if the view does not write it.
        given_columns: The view's key, and then the other columns of the index that the view writes.
        given_positions: Where each of its columns is in `given_columns`, or None.
        by_value: The query from values to the view keys that have them, each followed by its value.
        by_key: The same from view keys.
        value_positions: Where each of its columns is in the rows of those two queries.
        vacate: The statement that gives up the values of the view keys in `parameter`. It is None if a row could give
            up its value only together with data that nothing would bring back.
    """

    name: str
    positions: tuple[int | None, ...]
    given_columns: tuple[Column, ...]
    given_positions: tuple[int | None, ...]
    by_value: KeyedQuery
    by_key: KeyedQuery
    value_positions: tuple[int, ...]
    parameter: str
    vacate: Query | None


def plan_unique_indexes(target: Table, written: Sequence[Column], *, may_delete: bool) -> tuple[UniqueIndex, ...]:
    """The unique indexes in which rows can collide: those on a written column that do not hold the whole key."""
    names = {column.name for column in written}
    writes_every_column = len(written) == len(target.columns)
    return tuple(
        _unique_index(target, index, written, f"vacate{number}", may_delete=may_delete and writes_every_column)
        for number, index in enumerate(target.indexes)
        if index.unique and not names.isdisjoint(index.columns) and not set(index.columns) >= set(target.key)
    )


def _unique_index(
    target: Table, index: Index, written: Sequence[Column], parameter: str, *, may_delete: bool
) -> UniqueIndex:
    names = [column.name for column in written]
    selected = list(dict.fromkeys([*target.key, *index.columns]))
    given = tuple(name for name in selected if name in names)
    return UniqueIndex(
        name=index.name,
        positions=_positions(index.columns, names),
        given_columns=target.select(given),
        given_positions=_positions(index.columns, given),
        by_value=lookup(target, index.columns, selected),
        by_key=lookup(target, target.key, selected),
        value_positions=tuple(map(selected.index, index.columns)),
        parameter=parameter,
        vacate=_vacate(target, given[len(target.key) :], parameter, may_delete=may_delete),
    )


def _positions(names: Sequence[str], among: Sequence[str]) -> tuple[int | None, ...]:
    return tuple(among.index(name) if name in among else None for name in names)


def _vacate(target: Table, indexed: tuple[str, ...], parameter: str, *, may_delete: bool) -> Query | None:
    """The statement that sets one of the `indexed` columns to NULL, of which a unique index lets in any number.

    Only where no column takes one is the row deleted.
    """
    table = quote(target.path)
    keys = ", ".join(map(quote, target.key))
    parameters = {parameter: target.key_columns}
    for column in target.select(indexed):
        if column.type.optional:
            null = f"CAST(NULL AS {column.type}) AS {quote(column.name)}"
            return Query(f"UPDATE {table} ON SELECT {keys}, {null} FROM AS_TABLE(${parameter});", parameters)
    return Query(f"DELETE FROM {table} ON SELECT * FROM AS_TABLE(${parameter});", parameters) if may_delete else None


def blockers(wanted: Mapping[Key, Key], holders: Mapping[Key, Key]) -> dict[Key, Key]:
    """For each view key that cannot have its `wanted` value, the key that has it. `holders` are keys by value.

    A free value goes to the first that wants it.
    """
    taken = dict(holders)
    blocked = {}
    for key, value in wanted.items():
        if None not in value and (holder := taken.setdefault(value, key)) != key:
            blocked[key] = holder
    return blocked
