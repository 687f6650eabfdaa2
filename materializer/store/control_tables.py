"""`ControlTables`: the way to the engine's own tables in one database."""

import re
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import BRIEFLY, Database, Key, retry
from materializer.errors import DatabaseError
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query, RowList, quote

TEXT = Type("Utf8")
BOOL = Type("Bool")
COUNT = Type("Uint64")
MOMENT = Type("Timestamp")

Write = tuple[Query, Mapping[str, object]]
"""A statement with its values, to be run in someone else's transaction."""


def together(writes: Sequence[Write]) -> tuple[list[Query], dict[str, object]]:
    """The statements of one transaction, and all their values."""
    return [query for query, _ in writes], {name: value for _, values in writes for name, value in values.items()}


@attrs.frozen
class ControlTables:
    """The control tables in one database's `folder`. `query_seconds` limits the data path's queries."""

    db: Database
    folder: str
    query_seconds: float

    def path(self, name: str) -> str:
        return self.db.path(f"{self.folder}/{name}")

    def quoted(self, name: str) -> str:
        return quote(self.path(name))


def looking_up(tables: ControlTables, name: str, by: Sequence[str], outputs: Sequence[str]) -> Query:
    """The query for the rows of a control table that have the texts of a row of `$wanted` in the columns `by`."""
    columns = ", ".join(f"t.{column} AS {column}" for column in outputs)
    equalities = " AND ".join(f"t.{column} = k.{column}" for column in by)
    body = f"SELECT {columns} FROM AS_TABLE($wanted) AS k INNER JOIN {tables.quoted(name)} AS t ON {equalities};"
    return Query(body, {"wanted": text_columns(*by)})


def text_columns(*names: str) -> RowList:
    return tuple(Column(name, TEXT) for name in names)


async def table_exists(db: Database, path: str) -> bool:
    return await retry(lambda: db.describe_table(path), BRIEFLY) is not None


async def read_if_present(db: Database, query: Query, values: Mapping[str, object] | None = None) -> list[Key]:
    """The rows of a query on a control table, which is as good as empty until something has run."""
    try:
        [rows] = await retry(lambda: db.read(query, values or {}), BRIEFLY)
    except DatabaseError as error:
        if error.status != "SCHEME_ERROR":
            raise
        # YDB says the same of a table that we may not describe, and only a description tells the two apart.
        if table := re.search(r"\b(?:FROM|JOIN) `([^`\\]+)`", query.body):
            await table_exists(db, table[1])
        return []
    return rows.tuples()
