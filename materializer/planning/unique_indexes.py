"""The unique indexes of a view's table, and what to do when one refuses a batch of rows.

Rows that are unique before and after a change can collide on the way, as when values shift or rotate. A row whose
value another row holds is *blocked*, and waits. If that other row is out of date too, the two may be waiting for each
other, so the blocked row first *vacates* its own outdated values.
"""

from collections.abc import Mapping, Sequence

import attrs

from materializer.planning.access import KeyedQuery, lookup
from materializer.planning.schema import Column, Key, Table
from materializer.planning.yql import Query, quote


@attrs.frozen(eq=False)
class UniqueIndex:
    """One unique index. Its columns are at `positions` in a view row, or None if the view does not write them.

    `given_columns` are the view's key and the written ones among those columns, which are at `given_positions` there.
    `by_value` and `by_key` give view keys, each followed by its value. `vacate` takes view keys in `parameter`;
    it is None if a row could give up its value only together with data that nothing would bring back.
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
    names = [column.name for column in written]
    planned = []
    for number, index in enumerate(target.indexes):
        if index.unique and not set(names).isdisjoint(index.columns) and not set(index.columns) >= set(target.key):
            selected = list(dict.fromkeys([*target.key, *index.columns]))
            ours = [name for name in selected if name in names]
            parameter = f"vacate{number}"
            is_all_ours = len(written) == len(target.columns)
            planned.append(
                UniqueIndex(
                    name=index.name,
                    positions=_positions(index.columns, names),
                    given_columns=target.select(tuple(ours)),
                    given_positions=_positions(index.columns, ours),
                    by_value=lookup(target, index.columns, selected),
                    by_key=lookup(target, target.key, selected),
                    value_positions=tuple(map(selected.index, index.columns)),
                    parameter=parameter,
                    vacate=_vacate(
                        target, tuple(ours[len(target.key) :]), parameter, may_delete=may_delete and is_all_ours
                    ),
                )
            )
    return tuple(planned)


def _positions(names: Sequence[str], among: Sequence[str]) -> tuple[int | None, ...]:
    return tuple(among.index(name) if name in among else None for name in names)


def _vacate(target: Table, indexed: tuple[str, ...], parameter: str, *, may_delete: bool) -> Query | None:
    """A unique index lets in any number of NULLs. Only where no column takes one is the row deleted."""
    table, keys, parameters = quote(target.path), ", ".join(map(quote, target.key)), {parameter: target.key_columns}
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
    return {
        key: taken[value] for key, value in wanted.items() if None not in value and taken.setdefault(value, key) != key
    }
