"""The table `verifications`: the places of interrupted runs of `verify`, and each view's last failed one."""

from typing import TypeVar

import attrs

from materializer.database import BRIEFLY, retry
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, read_if_present
from materializer.store.stored_json import from_json, to_json
from materializer.store.views import ViewRow

T = TypeVar("T")

FAILED_SCOPE = "failed"
"""The scope of the row that holds a `FailedVerify`. The other scopes are hashes."""


@attrs.frozen
class FailedVerify:
    """A `verify` that found wrong rows, at the Unix time `at`.

    `table` is the identity of the view's table, and `last_scan` the number of the last scan begun by then.
    """

    at: float
    summary: str
    table: str
    last_scan: int

    def stands(self, row: ViewRow) -> bool:
        """Whether it still counts. It is over once a rebuild has replaced the table, or a later scan has ended."""
        return row.scans.finished <= self.last_scan and (row.record is None or row.record.table == self.table)


class VerificationStore:
    """One row of the table `verifications`, which holds a JSON text for each view and scope."""

    def __init__(self, tables: ControlTables, view: str, scope: str) -> None:
        self._db = tables.db
        self._key = {"view_path": tables.db.path(view), "scope": scope}
        table = tables.quoted("verifications")
        key = dict.fromkeys(self._key, TEXT)
        where = "WHERE view_path = $view_path AND scope = $scope;"
        self._select = Query(f"SELECT progress FROM {table} {where}", key)
        self._delete = Query(f"DELETE FROM {table} {where}", key)
        self._upsert = Query(
            f"UPSERT INTO {table} (view_path, scope, progress) VALUES ($view_path, $scope, $progress);",
            {**key, "progress": TEXT},
        )

    async def read(self, kind: type[T]) -> T | None:
        rows = await read_if_present(self._db, self._select, self._key)
        return from_json(rows[0][0], kind) if rows else None

    async def write(self, value: object) -> None:
        """One attempt."""
        await self._db.write(self._upsert, {**self._key, "progress": to_json(value)})

    async def delete(self) -> None:
        await retry(lambda: self._db.write(self._delete, self._key), BRIEFLY)
