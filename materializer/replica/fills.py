"""Whether the table that a replica follows has been filled, by what is stored about its view."""

from typing import NamedTuple

from materializer.database import BRIEFLY, Database, retry
from materializer.definitions.scan_reasons import is_empty
from materializer.deployment.table import decoded
from materializer.language.syntax import View
from materializer.planning.schema import Table
from materializer.store.store import Store
from materializer.store.views import ViewRow, ViewStore


class Fill(NamedTuple):
    """How a table stands. `last_scan` is the number of the last that has ended, which tells one fill from another."""

    is_view: bool
    is_done: bool
    last_scan: int = 0


PLAIN_TABLE = Fill(is_view=False, is_done=True)


def fill_of(row: ViewRow, table: Table, *, may_be_adopted: bool) -> Fill:
    """That of a view. With no record, one that `may_be_adopted` is taken as it is by its first owner."""
    if row.record is None:
        is_done = may_be_adopted or (row.verified is not None and row.verified.table == table.identity)
    elif row.record.table == table.identity:
        is_done = row.scans.filled
    else:  # The record is yet to learn of this table. A rebuild swaps in a filled one, and any other is new.
        is_done = bool(table.rebuild_id)
    return Fill(is_view=True, is_done=is_done, last_scan=row.scans.finished)


class FillReader:
    """The reader of one table's fill. `view` is its definition, if the process has that."""

    def __init__(self, store: Store, db: Database, name: str, view: View | None) -> None:
        self._store = store
        self._db = db
        self._view = view
        self._stored = ViewStore(store.tables_in(db), name)

    async def read(self, table: Table) -> Fill:
        row = await self._stored.read()
        if row.record:
            return fill_of(row, table, may_be_adopted=False)
        if not (self._view or row.wanted or await self._is_deployed(table)):
            return PLAIN_TABLE
        has_rows = not await retry(lambda: is_empty(self._db, table), BRIEFLY)
        is_java_form = self._view is None or self._view.sql is None
        # An owner stores the record before its first write. So rows that are older than this reading are not a fill's.
        return fill_of(await self._stored.read(), table, may_be_adopted=has_rows and is_java_form)

    async def _is_deployed(self, table: Table) -> bool:
        if self._db is not self._store.db:
            return False
        state = decoded(await self._store.deployment.read()).state
        return table.path in state.views and not state.view(table.path).is_dropped
