"""The last `verify` of a view, if it found rows that are still wrong. `status` shows it until they are known right."""

import attrs

from materializer.database import BRIEFLY, Database, retry
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.schema import TEXT, read_if_present
from materializer.store.views import ViewRow, from_json, to_json

_SCOPE = "failed"
"""The row's place in the table `verifications`, whose other scopes are hashes."""


@attrs.frozen
class FailedVerify:
    """`at` is Unix time. `table` is the identity of the view's table, and `last_scan` the last one begun by then."""

    at: float
    summary: str
    table: str
    last_scan: int

    def stands(self, row: ViewRow) -> bool:
        """It is over once a rebuild has replaced the table, or a scan that began later has ended."""
        return row.scans.finished <= self.last_scan and (row.record is None or row.record.table == self.table)


class FailedVerifyStore:
    """One view's row."""

    def __init__(self, context: Context, db: Database, view: str) -> None:
        self._db = db
        self._table = context.control_table(db, "verifications")
        self._key = {"view_path": db.path(view)}
        self._where = f"WHERE view_path = $view_path AND scope = '{_SCOPE}'u;"

    async def read(self) -> FailedVerify | None:
        query = Query(f"SELECT progress FROM {self._table} {self._where}", {"view_path": TEXT})
        rows = await read_if_present(self._db, query, self._key)
        return from_json(rows[0][0], FailedVerify) if rows else None

    async def write(self, failure: FailedVerify) -> None:
        query = Query(
            f"UPSERT INTO {self._table} (view_path, scope, progress) VALUES ($view_path, '{_SCOPE}'u, $failure);",
            {"view_path": TEXT, "failure": TEXT},
        )
        await retry(lambda: self._db.write(query, {**self._key, "failure": to_json(failure)}), BRIEFLY)

    async def clear(self) -> None:
        query = Query(f"DELETE FROM {self._table} {self._where}", {"view_path": TEXT})
        await retry(lambda: self._db.write(query, self._key), BRIEFLY)
