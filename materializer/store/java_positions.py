"""The Java tool's table `scans_state`: each handler's places in the dictionary history, and copies of its scans'."""

import anyio

from materializer.planning.yql import Query, quote
from materializer.store.control_tables import TEXT, read_if_present
from materializer.store.fences import Fence
from materializer.store.store import Store


async def read_positions(store: Store, *, handler: str | None = None) -> dict[tuple[str, str], str]:
    """The stored keys, in the Java tool's JSON, by handler and table."""
    table = quote(store.db.path(store.scan_table))
    values = {} if handler is None else {"handler": handler}
    where = " WHERE job_name = $handler" if values else ""
    query = Query(f"SELECT job_name, table_name, key_position FROM {table}{where};", dict.fromkeys(values, TEXT))
    return {(job, name): key or "{}" for job, name, key in await read_if_present(store.db, query, values)}


class Positions:
    """One handler's rows, as its owner holds them and writes them behind the handler's fence."""

    def __init__(self, store: Store, handler: str, fence: Fence, stored: dict[tuple[str, str], str]) -> None:
        self._handler = handler
        self._fence = fence
        self._stored = {table: key for (_, table), key in stored.items()}
        self._lock = anyio.Lock()
        table = quote(store.db.path(store.scan_table))
        row = {"handler": TEXT, "table": TEXT}
        self._save = Query(
            f"UPSERT INTO {table} (job_name, table_name, updated_at, key_position)"
            " VALUES ($handler, $table, CurrentUtcTimestamp(), CAST($position AS JsonDocument));",
            {**row, "position": TEXT},
        )
        self._drop = Query(f"DELETE FROM {table} WHERE job_name = $handler AND table_name = $table;", row)

    def get(self, table: str) -> str | None:
        return self._stored.get(table)

    async def set(self, table: str, position: str | None) -> None:
        """One attempt to store a position. None deletes the row."""
        async with self._lock:
            if position == self._stored.get(table):
                return
            values = {"handler": self._handler, "table": table, "position": position}
            if position is None:
                await self._fence.write([self._drop], values)
                del self._stored[table]
            else:
                await self._fence.write([self._save], values)
                self._stored[table] = position
