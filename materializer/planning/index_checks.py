"""Checks that a table has the index which a query needs."""

from collections.abc import Iterator, Sequence

from materializer.language.syntax import Source, View
from materializer.planning import ddl
from materializer.planning.access import Access, leading
from materializer.planning.conversion import UNKEYABLE
from materializer.planning.findings import Finding, finding, listed
from materializer.planning.schema import Table


def check_index(source: Source, access: Access, columns: Sequence[str], purpose: str) -> Iterator[Finding]:
    if not access.complete:
        cost = "more rows than it needs" if leading(access.order, columns) else "the whole table"
        yield missing_index("missing-index", source, access.table, columns, f"{purpose} reads {cost}", None)


def missing_index(
    code: str, place: Source | View, table: Table, columns: Sequence[str], cost: str, destination: str | None
) -> Finding:
    """The problem of a table that has no usable index on `columns`, with the DDL for one if it can have one."""
    message = f"table {table.path} has no synchronous index on {listed(columns)}, so {cost}"
    for index in table.indexes:
        if len(leading(index.columns, columns)) == len(set(columns)):
            if index.synchronous:
                return finding(code, place.position, message, f"wait until the index {index.name} is built")
            code = "async-index"
            message += f". {index.name} is asynchronous: it lags, and is never read"
    possible = not table.column_store and all(c.type.name not in UNKEYABLE for c in table.select(tuple(columns)))
    statements = [ddl.add_index(table, ddl.new_index(table, columns))] if possible else []
    return finding(code, place.position, message, ddl=statements, destination=destination)
