"""Naming the right that a refused request takes. YDB's refusals give the user and the path, but not the right."""

import contextlib
import re
from collections.abc import Iterator

from materializer.errors import DatabaseError

# A wrong password and a missing right to connect have the same status, and other words.
_DENIAL = re.compile("access denied|permission denied|no access|No ReadTopic permissions", re.IGNORECASE)

RIGHTS_OF_METHODS = {
    "AlterTable": "ydb.generic.write",  # We call it only to set attributes.
    "CommitOffset": "select_row",
    "CreateNode": "create_table",
    "DescribeConsumer": "describe_schema",
    "DescribePath": "describe_schema",
    "DescribeTable": "describe_schema",
    "DescribeTopic": "describe_schema",
    "DropNode": "remove_schema",
    "ListDirectory": "describe_schema",
    "MakeDirectory": "create_directory",
    "RemoveDirectory": "remove_schema",
}
_RIGHTS_OF_STATEMENTS = {
    "ALTER TABLE": "alter_schema",
    "ALTER TOPIC": "alter_schema",
    "CREATE TABLE": "create_table",
    "DROP TABLE": "remove_schema",
}


def right_for_ddl(statement: str) -> str | None:
    return _RIGHTS_OF_STATEMENTS.get(" ".join(statement.split()[:2]))


@contextlib.contextmanager
def needing(right: str | None) -> Iterator[None]:
    """Adds the right, if it is known, to a refusal of the block's request."""
    try:
        yield
    except DatabaseError as error:
        if right and error.status == "UNAUTHORIZED" and _DENIAL.search(str(error)):
            raise DatabaseError(f"{error} (this takes the right {right})", error.status) from None
        raise
