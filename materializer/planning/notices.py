"""`Notices`: the table in which a step says which of its rows it has changed."""

from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import Query, quote

NOTICES = Table("", (Column("id", Type("Utf8")), Column("changes", Type("String"))), ("id",))


def upsert_of(table: Table, parameter: str, columns: tuple[Column, ...]) -> Query:
    return Query(f"UPSERT INTO {quote(table.path)} SELECT * FROM AS_TABLE(${parameter});", {parameter: columns})


def delete_of(table: Table, parameter: str) -> Query:
    body = f"DELETE FROM {quote(table.path)} ON SELECT * FROM AS_TABLE(${parameter});"
    return Query(body, {parameter: table.key_columns})


class Notices:
    """One such table, and its statements. `subject` is the name by which later steps read the changed one."""

    def __init__(self, table: Table, subject: str) -> None:
        self.table = table
        self.subject = subject
        self.add = upsert_of(table, "notices", NOTICES.columns)
        self.delete = delete_of(table, "handled")
