"""Rows, and what becomes of them, in the user's words. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from materializer.database import python_values, value_text
from materializer.language.sql.branches import Grouping
from materializer.planning.schema import Column
from materializer.planning.traced.parts import Condition, TracedPart
from materializer.trace.reading import Row, Wanted

Joined = Mapping[str, Row | None]
"""A row for each of some tables, by alias. A LEFT JOIN may have found none."""

_LONGEST_VALUE = 200


def shown(column: Column, value: Any) -> str:
    text = value_text(python_values([column], (value,))[0])
    if isinstance(value, bool):
        return text.lower()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters)"


def assignments(columns: Iterable[Column], row: Row) -> str:
    return ", ".join(f"{column.name} = {shown(column, row[column.name])}" for column in columns)


def _values(part: TracedPart, alias: str, row: Row, names: Sequence[str]) -> str:
    """Some columns of one of a part's tables. Those of a level go by what they stand for."""
    columns = part.tables[alias].select(tuple(names))
    if part.wording.is_source(part.names[alias]):
        return assignments(columns, row)
    worded = {words: column for column in columns if (words := part.cell_words((alias, column.name)))}
    return ", ".join(f"{words} = {shown(column, row[column.name])}" for words, column in worded.items())


def row_words(part: TracedPart, alias: str, row: Row, names: Sequence[str] | None = None) -> str:
    """One row, by these columns or else by its key."""
    name = part.names[alias]
    if level := part.wording.levels.get(name):
        name = "the group" if isinstance(level, Grouping) else "the ranked row"
    values = _values(part, alias, row, part.tables[alias].key if names is None else names)
    return f"{name} ({values})" if values else name


def joined_words(part: TracedPart, joined: Joined) -> str:
    def one(alias: str) -> str:
        if (row := joined[alias]) is not None:
            return row_words(part, alias, row)
        links = _seen(part, joined, (cell for cell in part.linked_cells(alias) if joined[cell[0]] is not None))
        return f"no partner in {part.names[alias]}" + (f" ({links})" if links else "")

    return ", ".join(one(alias) for alias in joined if part.wording.is_source(part.names[alias]) or alias == part.main)


def absence(part: TracedPart, alias: str, wanted: Wanted) -> str:
    table = part.wording.table(part.names[alias])
    values = _values(part, alias, wanted.rows[0], wanted.columns) if len(wanted.values) == 1 else ""
    if not values:
        return f"no row of {table} belongs to this key"
    return f"{table} {'has no row' if part.wording.is_source(part.names[alias]) else 'have none'} with {values}"


def _seen(part: TracedPart, joined: Joined, cells: Iterable[tuple[str, str]]) -> str:
    seen: dict[str, None] = {}
    for alias, name in cells:
        row = joined[alias]
        table = part.tables[alias]
        [column] = table.select((name,))
        words = part.cell_words((alias, name))
        is_level = part.names[alias] in part.wording.levels
        subquery = f"the subquery on {part.wording.sources(part.names[alias])}"
        if is_level and row is None:
            seen[f"{subquery} finds no match"] = None
        elif is_level and row is not None and not part.is_inner(alias) and name in table.key:
            values = _values(part, alias, row, table.key)
            seen[f"{subquery} finds a row{f' with {values}' if values else ''}"] = None
        elif row is None:
            seen[f"no row of {part.names[alias]} matches"] = None
        elif words:
            within = f" in {subquery}" if is_level and not part.is_inner(alias) else ""
            seen[f"{words}{within} is {shown(column, row[name])}"] = None
    return ", ".join(seen)


def failed_join(part: TracedPart, joined: Joined, alias: str, sought: Row) -> str:
    if any(sought[name] is None for name in part.joined_by(alias)):
        why = _seen(part, joined, part.linked_cells(alias))
    else:
        why = absence(part, alias, Wanted.like([sought], list(sought)))
    return f"the join {part.join_words(alias)} finds nothing" + (f": {why}" if why else "")


def failed_condition(part: TracedPart, joined: Joined, condition: Condition, *, is_null: bool) -> str:
    seen = _seen(part, joined, condition.cells)
    # One term may have become several, of which a false one makes it false, and a NULL makes it not true.
    return f"{condition.words} is {'not true' if is_null else 'false'}" + (f": {seen}" if seen else "")
